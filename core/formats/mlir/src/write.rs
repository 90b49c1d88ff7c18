//! Writes a raised graph in the `tf` or the `tfl` dialect. Each region becomes a function.

use tensorlathe_format::TextDialect;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, Port, ValueId};
use tensorlathe_ir::Result;
use tensorlathe_mlir_syntax::NAME_ATTR;
use tensorlathe_mlir_syntax::write_text::{dense, float_text, joined, quoted, result_types, results, type_text};
use tensorlathe_tflite as tflite;

/// The attributes that number a region, and their names in the text.
const REGION_ATTRS: [(&str, &str); 7] = [
    ("then_branch", "then_branch"),
    ("else_branch", "else_branch"),
    ("then_subgraph_index", "then_branch"),
    ("else_subgraph_index", "else_branch"),
    ("cond", "cond"),
    ("body", "body"),
    ("init_subgraph_index", "session_init_function"),
];

pub fn write(raised: &Raised, dialect: TextDialect) -> Result<String> {
    let attrs = match dialect {
        TextDialect::Tfl => "tfl.description = \"Converted by Tensorlathe\", tfl.schema_version = 3 : i32",
        _ => "tf.versions = {bad_consumers = [], min_consumer = 0 : i32, producer = 561 : i32}",
    };
    let mut text = format!("module attributes {{{attrs}}} {{\n");
    Function { raised, dialect, name: "main", is_entry: true }.write(&mut text)?;
    Ok(text + "}\n")
}

struct Function<'a> {
    raised: &'a Raised,
    dialect: TextDialect,
    name: &'a str,
    /// Otherwise it is a region of another function.
    is_entry: bool,
}

fn types(raised: &Raised, ports: &[Port]) -> Vec<String> {
    ports.iter().map(|port| type_text(&raised.types[port.value.0], |_| String::new())).collect()
}

/// Declares arguments of these types, as in `%arg0: tensor<f32>` for the stem `arg`.
fn arguments(types: &[String], stem: &str) -> String {
    joined(types.iter().enumerate(), |(index, ty)| format!("%{stem}{index}: {ty}"))
}

impl Function<'_> {
    /// Writes this function, and after it one for each of its regions.
    fn write(&self, text: &mut String) -> Result<()> {
        *text += &self.header();
        self.write_body(text)?;
        for (index, raised) in self.raised.regions.iter().enumerate() {
            let name = &format!("{}_{index}", self.name);
            Function { raised, dialect: self.dialect, name, is_entry: false }.write(text)?;
        }
        Ok(())
    }

    fn ty(&self, value: ValueId) -> String {
        type_text(&self.raised.types[value.0], |_| String::new())
    }

    /// A port's type, and for the entry its name.
    fn port(&self, port: &Port) -> String {
        let ty = self.ty(port.value);
        if self.is_entry { format!("{ty} {{{NAME_ATTR} = {}}}", quoted(&port.name)) } else { ty }
    }

    fn header(&self) -> String {
        let graph = &self.raised.graph;
        let inputs: Vec<String> = graph.inputs.iter().map(|port| self.port(port)).collect();
        let outputs = joined(&graph.outputs, |port| self.port(port));
        let signature = format!("@{}({}) -> ({outputs})", self.name, arguments(&inputs, "arg"));
        if !self.is_entry {
            return format!("  func.func private {signature} {{\n");
        }
        let ports = format!("inputs = {}, outputs = {}", name_list(&graph.inputs), name_list(&graph.outputs));
        format!("  func.func {signature} attributes {{tf.entry_function = {{{ports}}}}} {{\n")
    }

    fn write_body(&self, text: &mut String) -> Result<()> {
        let graph = &self.raised.graph;
        let mut names = vec![String::new(); graph.values.len()];
        for (index, port) in graph.inputs.iter().enumerate() {
            names[port.value.0] = format!("%arg{index}");
        }
        let constant_op = if self.dialect == TextDialect::Tfl { "tfl.pseudo_const" } else { "tf.Const" };
        for (index, value) in graph.values.iter().enumerate() {
            let Some(constant) = &value.constant else { continue };
            names[index] = format!("%cst_{index}");
            let ty = self.ty(ValueId(index));
            *text += &format!("    %cst_{index} = \"{constant_op}\"() {{value = {}}} : () -> {ty}\n", dense(constant)?);
        }
        if graph.nodes.iter().any(|node| node.inputs.contains(&None) || lacks_bias(node)) {
            *text += "    %none = \"tfl.no_value\"() {value} : () -> none\n";
        }
        for (number, node) in graph.nodes.iter().enumerate() {
            *text += &self.node(number, node, &mut names);
        }
        *text += "    return ";
        if !graph.outputs.is_empty() {
            let returned = joined(&graph.outputs, |port| names[port.value.0].clone());
            *text += &format!("{returned} : {}", joined(&graph.outputs, |port| self.ty(port.value)));
        }
        *text += "\n  }\n";
        Ok(())
    }

    /// A node's text. The names of its results are added to `names`.
    fn node(&self, number: usize, node: &Node, names: &mut [String]) -> String {
        let mut inputs = node.inputs.clone();
        if lacks_bias(node) {
            inputs.push(None);
        }
        let operands = joined(&inputs, |input| input.map_or("%none".into(), |value| names[value.0].clone()));
        let operand_types = joined(&inputs, |input| input.map_or("none".into(), |value| self.ty(value)));
        let (assignment, result_names) = results(number, node.outputs.len());
        for (value, name) in node.outputs.iter().zip(result_names) {
            names[value.0] = name;
        }
        let op = self.op_name(node);
        let details = self.regions_or_attrs(node);
        let types = result_types(node.outputs.iter().map(|&value| self.ty(value)).collect());
        format!("    {assignment}\"{op}\"({operands}){details} : ({operand_types}) -> {types}\n")
    }

    fn op_name(&self, node: &Node) -> String {
        match (self.dialect, node.op.as_str()) {
            (TextDialect::Tfl, "IF") => "tf.If".into(),
            (TextDialect::Tfl, op) => format!("tfl.{}", op.to_ascii_lowercase()),
            (_, op) => format!("tf.{op}"),
        }
    }

    /// What stands between an op's operands and its type.
    fn regions_or_attrs(&self, node: &Node) -> String {
        if node.op == "WHILE" {
            let regions =
                node.attrs.iter().filter_map(|(_, attr)| attr.as_int()).map(|region| self.call(region as usize));
            return format!(" ({})", regions.collect::<Vec<_>>().join(", "));
        }
        let attrs = if self.dialect == TextDialect::Tfl { tflite::complete_options(node) } else { node.attrs.clone() };
        let mut attrs: Vec<String> = attrs.iter().map(|(name, attr)| self.attr(name, attr)).collect();
        match node.op.as_str() {
            "If" | "IF" => attrs.push("is_stateless = false".into()),
            "While" => attrs.push("is_stateless = false, shape_invariant".into()),
            _ => {}
        }
        if attrs.is_empty() { String::new() } else { format!(" {{{}}}", attrs.join(", ")) }
    }

    fn attr(&self, name: &str, attr: &Attr) -> String {
        if let Some((_, name)) = REGION_ATTRS.into_iter().find(|(in_graph, _)| *in_graph == name) {
            let function = format!("{}_{attr}", self.name);
            // This one names its function in a string, and the others by a reference.
            return if name == "session_init_function" {
                format!("{name} = \"{function}\"")
            } else {
                format!("{name} = @{function}")
            };
        }
        let is_tfl = self.dialect == TextDialect::Tfl;
        let value = match attr {
            _ if name == "weights_format" => quoted("DEFAULT"),
            Attr::Text(mode) if name == "mode" && is_tfl => format!("#tfl<mirror_pad_attr {mode}>"),
            Attr::Text(text) => quoted(text),
            Attr::Int(integer) => format!("{integer} : {}", if is_tfl { "i32" } else { "i64" }),
            Attr::Float(float) => format!("{} : f32", float_text(*float)),
            _ => attr.to_string(),
        };
        format!("{name} = {value}")
    }

    /// A region that calls a function, which is the form of loop that TensorFlow turns into a TFLite file.
    fn call(&self, region: usize) -> String {
        let callee = &self.raised.regions[region];
        let inputs = types(callee, &callee.graph.inputs);
        let outputs = types(callee, &callee.graph.outputs);
        let operands = joined(0..inputs.len(), |index| format!("%carried{index}"));
        let yielded = joined(0..outputs.len(), |index| format!("%next#{index}"));
        let count = outputs.len();
        let arguments = arguments(&inputs, "carried");
        let inputs = inputs.join(", ");
        let outputs = outputs.join(", ");
        let call = format!("%next:{count} = func.call @{}_{region}({operands}) : ({inputs}) -> ({outputs})", self.name);
        format!("{{\n    ^bb0({arguments}):\n      {call}\n      \"tfl.yield\"({yielded}) : ({outputs}) -> ()\n    }}")
    }
}

/// A file may leave this optional operand out, but the text may not.
fn lacks_bias(node: &Node) -> bool {
    node.op == "TRANSPOSE_CONV" && node.inputs.len() == 3
}

/// The ports' names in one string. Commas separate them, so a name cannot hold one.
fn name_list(ports: &[Port]) -> String {
    quoted(&ports.iter().map(|port| port.name.replace(',', "_")).collect::<Vec<_>>().join(","))
}

//! Writes a raised graph in the `tf` or the `tfl` dialect. Each region becomes a function.

use tensorlathe_format::TextDialect;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, Port};
use tensorlathe_ir::Result;
use tensorlathe_mlir_syntax::text::{dense, float_text, joined, quoted, result_types, results, type_text};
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
    Function { raised, dialect, name: "main" }.write(true, &mut text)?;
    Ok(text + "}\n")
}

struct Function<'a> {
    raised: &'a Raised,
    dialect: TextDialect,
    name: &'a str,
}

fn types(raised: &Raised, ports: &[Port]) -> Vec<String> {
    ports.iter().map(|port| type_text(&raised.types[port.value.0], |_| String::new())).collect()
}

fn arguments(types: &[String], stem: &str) -> String {
    joined(types.iter().enumerate(), |(at, ty)| format!("%{stem}{at}: {ty}"))
}

impl Function<'_> {
    fn write(&self, is_entry: bool, text: &mut String) -> Result<()> {
        let raised = self.raised;
        let graph = &self.raised.graph;
        let entry = is_entry.then_some(());
        let ty = |at: usize| type_text(&raised.types[at], |_| String::new());
        let ports = |ports: &[Port]| -> Vec<String> {
            let path = |port: &Port| {
                entry.map_or(String::new(), |()| {
                    format!(" {{{} = {}}}", tensorlathe_mlir_syntax::NAME_ATTR, quoted(&port.name))
                })
            };
            ports.iter().map(|port| ty(port.value.0) + &path(port)).collect()
        };
        let names = |ports: &[Port]| {
            quoted(&ports.iter().map(|port| port.name.replace(',', "_")).collect::<Vec<_>>().join(","))
        };
        let (visibility, attrs) = entry.map_or(("private ", String::new()), |()| {
            (
                "",
                format!(
                    " attributes {{tf.entry_function = {{inputs = {}, outputs = {}}}}}",
                    names(&graph.inputs),
                    names(&graph.outputs)
                ),
            )
        });
        let inputs = arguments(&ports(&graph.inputs), "arg");
        let outputs = ports(&graph.outputs).join(", ");
        *text += &format!("  func.func {visibility}@{}({inputs}) -> ({outputs}){attrs} {{\n", self.name);

        let mut names = vec![String::new(); graph.values.len()];
        graph.inputs.iter().enumerate().for_each(|(at, port)| names[port.value.0] = format!("%arg{at}"));
        let constant_op = if self.dialect == TextDialect::Tfl { "tfl.pseudo_const" } else { "tf.Const" };
        for (at, constant) in
            graph.values.iter().enumerate().filter_map(|(at, value)| Some((at, value.constant.as_ref()?)))
        {
            names[at] = format!("%cst_{at}");
            *text +=
                &format!("    %cst_{at} = \"{constant_op}\"() {{value = {}}} : () -> {}\n", dense(constant)?, ty(at));
        }
        if graph.nodes.iter().any(|node| node.inputs.contains(&None) || lacks_bias(node)) {
            *text += "    %none = \"tfl.no_value\"() {value} : () -> none\n";
        }
        for (number, node) in graph.nodes.iter().enumerate() {
            let inputs: Vec<_> = node.inputs.iter().copied().chain(lacks_bias(node).then_some(None)).collect();
            let operands = joined(&inputs, |input| input.map_or("%none".into(), |value| names[value.0].clone()));
            let operand_types = joined(&inputs, |input| input.map_or("none".into(), |value| ty(value.0)));
            let (left, own) = results(number, node.outputs.len());
            node.outputs.iter().zip(own).for_each(|(value, name)| names[value.0] = name);
            let types = result_types(node.outputs.iter().map(|value| ty(value.0)).collect());
            *text += &format!(
                "    {left}\"{}\"({operands}){} : ({operand_types}) -> {types}\n",
                self.op(node),
                self.details(node)
            );
        }
        let returned = joined(&graph.outputs, |port| names[port.value.0].clone());
        let types = if returned.is_empty() {
            returned.clone()
        } else {
            format!(" : {}", types(raised, &graph.outputs).join(", "))
        };
        *text += &format!("    return {returned}{types}\n  }}\n");
        for (at, raised) in raised.regions.iter().enumerate() {
            Function { raised, name: &format!("{}_{at}", self.name), ..*self }.write(false, text)?;
        }
        Ok(())
    }

    fn op(&self, node: &Node) -> String {
        match (self.dialect, node.op.as_str()) {
            (TextDialect::Tfl, "IF") => "tf.If".into(),
            (TextDialect::Tfl, op) => format!("tfl.{}", op.to_lowercase()),
            (_, op) => format!("tf.{op}"),
        }
    }

    /// An op's regions and attributes.
    fn details(&self, node: &Node) -> String {
        if node.op == "WHILE" {
            let regions = node.attrs.iter().filter_map(|(_, at)| at.as_int()).map(|at| self.call(at as usize));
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
        match (REGION_ATTRS.iter().find(|(own, _)| *own == name), attr) {
            (Some((_, name @ "session_init_function")), at) => format!("{name} = \"{}_{at}\"", self.name),
            (Some((_, name)), at) => format!("{name} = @{}_{at}", self.name),
            _ if name == "weights_format" => format!("{name} = \"DEFAULT\""),
            (_, Attr::Text(mode)) if name == "mode" && self.dialect == TextDialect::Tfl => {
                format!("{name} = #tfl<mirror_pad_attr {mode}>")
            }
            (_, Attr::Text(text)) => format!("{name} = {}", quoted(text)),
            (_, Attr::Int(n)) => {
                format!("{name} = {n} : {}", if self.dialect == TextDialect::Tfl { "i32" } else { "i64" })
            }
            (_, Attr::Float(x)) => format!("{name} = {} : f32", float_text(*x)),
            _ => format!("{name} = {attr}"),
        }
    }

    /// A region that calls a function, which is the form of loop that TensorFlow turns into a TFLite file.
    fn call(&self, at: usize) -> String {
        let callee = &self.raised.regions[at];
        let inputs = types(callee, &callee.graph.inputs);
        let outputs = types(callee, &callee.graph.outputs);
        let operands = joined(0..inputs.len(), |at| format!("%carried{at}"));
        let given = joined(0..outputs.len(), |at| format!("%next#{at}"));
        let count = outputs.len();
        let arguments = arguments(&inputs, "carried");
        let inputs = inputs.join(", ");
        let outputs = outputs.join(", ");
        let call = format!("%next:{count} = func.call @{}_{at}({operands}) : ({inputs}) -> ({outputs})", self.name);
        format!("{{\n    ^bb0({arguments}):\n      {call}\n      \"tfl.yield\"({given}) : ({outputs}) -> ()\n    }}")
    }
}

/// A file may leave this optional operand out, but the text may not.
fn lacks_bias(node: &Node) -> bool {
    node.op == "TRANSPOSE_CONV" && node.inputs.len() == 3
}

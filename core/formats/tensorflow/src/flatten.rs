//! Inlines function calls, which turns a graph and its library into one list of nodes.
//!
//! As in TensorFlow's own inliner, a function's nodes take the call's name as a prefix, and the call itself becomes
//! an `IdentityN` of the function's results.

use std::collections::HashMap;
use std::sync::LazyLock;

use tensorlathe_ir::{DType, Result, limits};
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;
use tensorlathe_tensorflow_ops::variables::writes_variable;

use crate::outputs::{defined_dtypes, first_position, guessed_dtypes};

/// One output of a node.
#[derive(Clone)]
pub struct Output {
    pub node: String,
    pub index: usize,
}

impl Output {
    /// Reads `node:1`. A name alone means the first output.
    pub fn parse(text: &str) -> Self {
        if let Some((node, index)) = text.rsplit_once(':')
            && let Ok(index) = index.parse()
        {
            return Self { node: node.to_string(), index };
        }
        Self::first_of(text)
    }

    fn first_of(node: &str) -> Self {
        Self { node: node.to_string(), index: 0 }
    }

    /// The name of its value in the source graph.
    pub fn value_name(&self) -> String {
        if self.index == 0 { self.node.clone() } else { format!("{}:{}", self.node, self.index) }
    }
}

/// A node of the flattened graph.
pub struct Flat<'a> {
    /// Its name, after those of the calls that it was inlined into.
    pub name: String,
    /// The stored op, or `IdentityN` for a call that has been inlined.
    pub op: &'a str,
    /// The node as the file stores it.
    pub node: &'a proto::Node,
    pub inputs: Vec<Output>,
    /// Its control dependencies: the nodes that must run first.
    pub after: Vec<String>,
    /// Whether it comes from the body of a function.
    pub is_inlined: bool,
}

impl<'a> Flat<'a> {
    /// What a call calls, or a gradient differentiates.
    pub fn function(&self) -> Option<&'a proto::FunctionName> {
        if let Value::Func(function) = self.node.attr.get("f")?.value.as_ref()? { Some(function) } else { None }
    }

    /// The names of the nodes that it takes inputs from or waits for.
    pub fn dependencies(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().map(|input| &input.node).chain(&self.after)
    }
}

/// A graph's functions with their signatures, and the definitions of its ops, each by name.
pub struct Library<'a> {
    functions: HashMap<&'a str, (&'a proto::Op, &'a proto::Function)>,
    ops: HashMap<&'a str, &'a proto::Op>,
    gradients: &'a [proto::Gradient],
}

impl<'a> Library<'a> {
    pub fn new(graph: &'a proto::Graph, ops: &'a [proto::Op]) -> Self {
        let mut functions = HashMap::new();
        for function in graph.library.iter().flat_map(|library| &library.function) {
            if let Some(signature) = &function.signature {
                functions.insert(signature.name.as_str(), (signature, function));
            }
        }
        let gradients = graph.library.as_ref().map_or(&[][..], |library| &library.gradient);
        Self { functions, ops: ops.iter().map(|op| (op.name.as_str(), op)).collect(), gradients }
    }

    pub fn has(&self, function: &str) -> bool {
        self.functions.contains_key(function)
    }

    pub fn flatten(&self, graph: &'a proto::Graph) -> Result<Vec<Flat<'a>>> {
        let mut flat = Vec::new();
        self.add_nodes(&graph.node, "", &|text| Ok(Output::parse(text)), &[], 0, &mut flat)?;
        Ok(flat)
    }

    /// A function's nodes, after a placeholder for each argument and before an `IdentityN` of its results.
    pub fn flatten_function(&self, name: &str) -> Result<Vec<Flat<'a>>> {
        let Some(&(signature, function)) = self.functions.get(name) else { bail!("the function {name} is missing") };
        let mut flat: Vec<Flat> = signature.input_arg.iter().map(|arg| placeholder(&arg.name)).collect();
        let mut call =
            Flat { inputs: flat.iter().map(|arg| Output::first_of(&arg.name)).collect(), ..placeholder(name) };
        self.inline(&mut call, signature, function, 0, &mut flat)?;
        flat.push(call);
        Ok(flat)
    }

    /// Appends the nodes of the main graph or of a function with these `arguments`, and inlines the calls among them.
    /// `resolve` finds the output that the text of an input names.
    fn add_nodes(
        &self,
        nodes: &'a [proto::Node],
        prefix: &str,
        resolve: &dyn Fn(&str) -> Result<Output>,
        arguments: &[proto::Arg],
        depth: usize,
        flat: &mut Vec<Flat<'a>>,
    ) -> Result<()> {
        for node in nodes {
            ensure_limit!(
                flat.len() < limits::NODES,
                "with its calls inlined, the graph is past the limit of {} nodes",
                limits::NODES
            );
            let name = format!("{prefix}{}", node.name);
            let data = node.input.iter().filter(|input| !input.starts_with('^')).map(|input| resolve(input));
            let inputs = data.collect::<Result<_>>().map_err(|error| error.at_node(&name))?;
            // A control dependency starts with `^`. One on an argument names no node.
            let controls = node.input.iter().filter_map(|input| input.strip_prefix('^'));
            let controls = controls.filter(|control| !arguments.iter().any(|argument| argument.name == *control));
            let mut entry = Flat {
                name,
                op: &node.op,
                node,
                inputs,
                after: controls.map(|control| format!("{prefix}{control}")).collect(),
                is_inlined: depth > 0,
            };
            let callee = match (entry.op, entry.function()) {
                ("PartitionedCall" | "StatefulPartitionedCall", Some(function)) => &function.name,
                ("TPUPartitionedCall", Some(function)) => {
                    // The last input only picks a core.
                    entry.inputs.pop();
                    &function.name
                }
                ("SymbolicGradient", Some(function)) => {
                    let registered = self.gradients.iter().find(|gradient| gradient.function_name == function.name);
                    registered.map_or(&node.op, |gradient| &gradient.gradient_func)
                }
                _ => &node.op,
            };
            if let Some(&(signature, function)) = self.functions.get(callee.as_str()) {
                self.inline(&mut entry, signature, function, depth, flat)?;
            }
            flat.push(entry);
        }
        Ok(())
    }

    /// Appends the nodes of `function`, and makes `call` hand on its results.
    fn inline(
        &self,
        call: &mut Flat<'a>,
        signature: &proto::Op,
        function: &'a proto::Function,
        depth: usize,
        flat: &mut Vec<Flat<'a>>,
    ) -> Result<()> {
        let name = &signature.name;
        let prefix = format!("{}/", call.name);
        ensure_limit!(depth < limits::NESTING, "calls of {name} nest past the limit of {}", limits::NESTING);
        ensure!(
            signature.input_arg.len() == call.inputs.len(),
            "node \"{}\": {name} takes {} arguments",
            call.name,
            signature.input_arg.len()
        );
        let arguments: HashMap<&str, &Output> =
            signature.input_arg.iter().map(|arg| arg.name.as_str()).zip(&call.inputs).collect();
        let nodes: HashMap<&str, &proto::Node> =
            function.node_def.iter().map(|node| (node.name.as_str(), node)).collect();
        // A function spells an input as `node:output_argument:index`, or by the name of one of its arguments.
        let find_output = |text: &str| {
            let [node_name, output_argument, index] = text.split(':').collect::<Vec<_>>()[..] else {
                return arguments.get(Output::parse(text).node.as_str()).map(|&output| output.clone());
            };
            let node = nodes.get(node_name)?;
            let index =
                first_position(node, self.definition(&node.op), output_argument).checked_add(index.parse().ok()?)?;
            Some(Output { node: format!("{prefix}{node_name}"), index })
        };
        let resolve = |text: &str| find_output(text).ok_or_else(|| invalid!("{name} has no value \"{text}\""));
        let body_start = flat.len();
        self.add_nodes(&function.node_def, &prefix, &resolve, &signature.input_arg, depth + 1, flat)?;
        // What must come before the call must come before its reads and writes.
        for inlined in flat[body_start..].iter_mut().filter(|inlined| may_touch_variables(inlined.op)) {
            inlined.after.extend_from_slice(&call.after);
        }
        let results = signature.output_arg.iter().map(|arg| resolve(function.ret.get(&arg.name).unwrap_or(&arg.name)));
        let results = results.collect::<Result<_>>()?;
        let writes = function.node_def.iter().filter(|node| writes_variable(&node.op)).map(|node| &node.name);
        call.after.extend(function.control_ret.values().chain(writes).map(|node| format!("{prefix}{node}")));
        call.op = "IdentityN";
        call.inputs = results;
        Ok(())
    }

    /// The definition of an op, or the signature of a function that is used as one.
    fn definition(&self, op: &str) -> Option<&'a proto::Op> {
        self.ops.get(op).or(self.functions.get(op).map(|(signature, _)| signature)).copied()
    }

    /// The element types of a node's outputs, as far as the file tells how many there are.
    pub fn output_dtypes(&self, flat: &Flat) -> Vec<Option<DType>> {
        match self.ops.get(flat.node.op.as_str()) {
            Some(definition) => defined_dtypes(flat.node, definition),
            None => guessed_dtypes(flat.op, flat.node, flat.inputs.len()),
        }
    }
}

fn placeholder<'a>(name: &str) -> Flat<'a> {
    static BLANK: LazyLock<proto::Node> = LazyLock::new(proto::Node::default);
    Flat { name: name.into(), op: "Placeholder", node: &BLANK, inputs: vec![], after: vec![], is_inlined: false }
}

/// One op, laid out as a function's nodes are.
pub fn flatten_op(node: &proto::Node, arguments: usize, results: usize) -> Vec<Flat<'_>> {
    let mut flat: Vec<Flat> = (0..arguments).map(|index| placeholder(&format!("x{index}"))).collect();
    let inputs = flat.iter().map(|argument| Output::first_of(&argument.name)).collect();
    flat.push(Flat { op: &node.op, node, inputs, ..placeholder("op") });
    let inputs = (0..results).map(|index| Output { node: "op".into(), index }).collect();
    flat.push(Flat { op: "IdentityN", inputs, ..placeholder("results") });
    flat
}

fn may_touch_variables(op: &str) -> bool {
    op.contains("Variable") || op.starts_with("Resource") || matches!(op, "If" | "While" | "Case")
}

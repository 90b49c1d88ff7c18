//! Turns flattened nodes, which name their inputs, into a source graph.

use std::collections::HashMap;

use tensorlathe_files::damage::ADVICE;
use tensorlathe_format::source::{Attr, CUSTOM_GRADIENT, Graph, Node, Port, RegionBudget, Size, Stored};
use tensorlathe_ir::{DType, Result, limits};
use tensorlathe_stablehlo_ops::flatten_attrs;
use tensorlathe_tensorflow_ops::attrs::attr_of;
use tensorlathe_tensorflow_ops::proto;

use crate::flatten::{Flat, Library, Output, flatten_op};
use crate::xla;

/// The attributes in which branches, loops and reductions name their functions, in the order of their regions.
const REGION_ATTRS: [&str; 6] = ["then_branch", "else_branch", "cond", "body", "branches", "computation"];

/// The flat nodes of the main graph or of one function, which can be looked up by name.
pub struct Nodes<'a> {
    library: &'a Library<'a>,
    budget: &'a RegionBudget,
    pub flat: Vec<Flat<'a>>,
    positions: HashMap<String, usize>,
}

impl<'a> Nodes<'a> {
    pub fn new(library: &'a Library<'a>, budget: &'a RegionBudget, flat: Vec<Flat<'a>>) -> Result<Self> {
        let mut positions = HashMap::new();
        for (position, node) in flat.iter().enumerate() {
            ensure!(!node.op.is_empty(), "this is not a model: node {position} has no op");
            ensure!(positions.insert(node.name.clone(), position).is_none(), "two nodes are named \"{}\"", node.name);
        }
        Ok(Self { library, budget, flat, positions })
    }

    /// The functions that a branch, a loop or a gradient names.
    fn regions(&self, node: &Node, flat: &Flat) -> Result<Vec<Graph>> {
        if let ("SymbolicGradient", Some(function)) = (flat.op, flat.function()) {
            let region = self.budget.read(|| self.differentiated(function, flat.inputs.len(), node.outputs.len()))?;
            return Ok(vec![region]);
        }
        let mut regions = Vec::new();
        for attr in REGION_ATTRS.into_iter().filter_map(|name| node.attr(name)) {
            let functions = attr.as_list().unwrap_or(std::slice::from_ref(attr));
            for function in functions.iter().filter_map(Attr::as_text) {
                regions.push(self.budget.read(|| self.region(function))?);
            }
        }
        Ok(regions)
    }

    /// A function of the library, or an op. A gradient's inputs are its arguments, and one for each of its results.
    fn differentiated(&self, function: &proto::FunctionName, inputs: usize, arguments: usize) -> Result<Graph> {
        if self.library.has(&function.name) {
            return self.region(&function.name);
        }
        let node = proto::Node { op: function.name.clone(), attr: function.attr.clone(), ..Default::default() };
        self.region_of(flatten_op(&node, arguments, inputs.saturating_sub(arguments)))
    }

    fn region(&self, function: &str) -> Result<Graph> {
        self.region_of(self.library.flatten_function(function)?)
    }

    /// The graph of nodes that start with a placeholder for each argument, and end with one that gives the results.
    fn region_of(&self, flat: Vec<Flat>) -> Result<Graph> {
        let nodes = Nodes::new(self.library, self.budget, flat)?;
        let mut graph = nodes.to_graph(&vec![true; nodes.flat.len()], &[])?;
        let ports = |node: &Node| {
            node.outputs.iter().map(|&value| Port { name: graph[value].name.clone(), value }).collect::<Vec<_>>()
        };
        let inputs = graph.nodes.iter().take_while(|node| node.op == "Placeholder").flat_map(ports).collect();
        let results = nodes.flat.len() - 1;
        graph.outputs = ports(&graph.nodes[results]);
        graph.inputs = inputs;
        graph.effects.push(results);
        Ok(graph)
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.positions
            .get(name)
            .copied()
            .ok_or_else(|| invalid!("node \"{name}\" is missing; if the file is cut short, {ADVICE}").about_node(name))
    }

    /// For each node, whether it is one of the `roots`, or one that they depend on.
    pub fn reachable<'n>(&self, roots: impl Iterator<Item = &'n str>) -> Result<Vec<bool>> {
        let mut reached = vec![false; self.flat.len()];
        let mut stack = roots.map(|name| self.position(name)).collect::<Result<Vec<_>>>()?;
        while let Some(position) = stack.pop() {
            if reached[position] {
                continue;
            }
            reached[position] = true;
            for name in self.flat[position].dependencies() {
                stack.push(self.position(name)?);
            }
        }
        Ok(reached)
    }

    /// For each node, whether `is_root` holds for it, or for one that it depends on.
    pub fn downstream(&self, is_root: &dyn Fn(&Flat) -> bool) -> Result<Vec<bool>> {
        let mut consumers = vec![vec![]; self.flat.len()];
        for (position, node) in self.flat.iter().enumerate() {
            for name in node.dependencies() {
                consumers[self.position(name)?].push(position);
            }
        }
        let mut stack: Vec<usize> = (0..self.flat.len()).filter(|&position| is_root(&self.flat[position])).collect();
        let mut reached = vec![false; self.flat.len()];
        while let Some(position) = stack.pop() {
            reached[position] = true;
            // This empties the list, so a node that is reached again adds nothing.
            stack.append(&mut consumers[position]);
        }
        Ok(reached)
    }

    /// Follows a value back through identities. Gives its producer, and which of that node's outputs it is.
    pub fn origin<'n>(&'n self, mut output: &'n Output) -> Result<(&'n Flat<'a>, usize)> {
        for _ in 0..limits::RESULTS {
            let producer = &self.flat[self.position(&output.node)?];
            match (producer.op, producer.inputs.get(output.index)) {
                ("Identity" | "IdentityN", Some(input)) => output = input,
                _ => return Ok((producer, output.index)),
            }
        }
        bail!("the identities at \"{}\" form a cycle", output.node)
    }

    /// The graph that computes `ends`, without ports.
    pub fn graph_up_to(&self, ends: &[Output]) -> Result<Graph> {
        self.to_graph(&self.reachable(ends.iter().map(|end| end.node.as_str()))?, ends)
    }

    /// The `kept` nodes as a graph that has a value for each of `ends`, and no ports yet.
    pub fn to_graph(&self, kept: &[bool], ends: &[Output]) -> Result<Graph> {
        let kept_nodes = || self.flat.iter().enumerate().filter(|(position, _)| kept[*position]);

        // The file may not say how many outputs a node has. It has at least those that are used.
        let mut dtypes: Vec<_> = self.flat.iter().map(|node| self.library.output_dtypes(node)).collect();
        for Output { node, index } in kept_nodes().flat_map(|(_, flat)| &flat.inputs).chain(ends) {
            let producer_dtypes = &mut dtypes[self.position(node)?];
            ensure!(*index < limits::RESULTS, "node \"{node}\" has no output {index}");
            producer_dtypes.resize(producer_dtypes.len().max(index + 1), None);
        }

        // A node may come before its producers, so all are added before any is connected.
        let mut graph = Graph::default();
        let mut graph_positions = vec![0; self.flat.len()];
        for (position, flat) in kept_nodes() {
            graph_positions[position] = graph.nodes.len();
            self.add_unconnected(&mut graph, flat, &dtypes[position])?;
        }
        let graph_position = |name: &str| self.position(name).map(|position| graph_positions[position]);
        for (position, flat) in kept_nodes() {
            let value_of = |input: &Output| Ok(Some(graph.nodes[graph_position(&input.node)?].outputs[input.index]));
            let inputs = flat.inputs.iter().map(value_of).collect::<Result<_>>()?;
            let node = &mut graph.nodes[graph_positions[position]];
            node.inputs = inputs;
            node.after = flat.after.iter().map(|name| graph_position(name)).collect::<Result<_>>()?;
        }

        let read_function = |name: &str| self.budget.read(|| self.region(name));
        for (position, flat) in kept_nodes().filter(|(_, flat)| flat.op == "XlaCallModule") {
            xla::open_module(&mut graph, graph_positions[position], flat.node, &read_function);
        }
        Ok(graph)
    }

    /// Adds a node with its attributes, outputs and regions, but no inputs.
    fn add_unconnected(&self, graph: &mut Graph, flat: &Flat, dtypes: &[Option<DType>]) -> Result<()> {
        let mut node = Node { name: flat.name.clone(), op: flat.op.to_string(), ..Node::default() };
        for (name, value) in &flat.node.attr {
            let attr = xla::attr_of(flat.op, name, value).unwrap_or_else(|| attr_of(value));
            node.attrs.push((name.clone(), attr.map_err(|error| error.at_node(&flat.name))?));
        }
        // The ops that steer references are read as the plain ones.
        if let Some(plain @ ("Switch" | "Merge" | "Enter" | "Exit" | "NextIteration")) = flat.op.strip_prefix("Ref") {
            node.spelling = Some(std::mem::replace(&mut node.op, plain.into()));
        }
        for (index, &dtype) in dtypes.iter().enumerate() {
            let name = Output { node: flat.name.clone(), index }.value_name();
            let value = graph.add_value(name, Stored { dtype, shape: stored_shape(&node, index) });
            if let ("Const", Some(Attr::Tensor(constant)), 0) = (flat.op, node.attr("value"), index) {
                graph[value].constant = Some(constant.clone());
            }
            node.outputs.push(value);
        }
        node.attrs.retain(|(name, _)| !is_internal_attr(name));
        if !flat.node.device.is_empty() {
            node.attrs.push(("device".into(), Attr::Text(flat.node.device.clone())));
        }
        if flat.op.starts_with("Xla") {
            flatten_attrs(&mut node.attrs);
        }
        node.regions = self.regions(&node, flat).map_err(|error| error.at_node(&flat.name))?;
        graph.add_node(node)
    }
}

/// The shape that a placeholder declares, or that the file records for a node's output.
fn stored_shape(node: &Node, output: usize) -> Option<Vec<Size>> {
    let declared = if node.op == "Placeholder" { node.attr("shape") } else { None };
    let recorded = node.attr("_output_shapes").and_then(|shapes| shapes.as_list()?.get(output));
    if let Attr::Shape(shape) = declared.or(recorded)? { shape.clone() } else { None }
}

/// Whether an attribute only serves TensorFlow's runtime.
fn is_internal_attr(name: &str) -> bool {
    name != CUSTOM_GRADIENT && (name.starts_with('_') || name == "config_proto")
}

//! Turns flattened nodes, which name their inputs, into a source graph.

use std::collections::HashMap;

use tensorlathe_format::source::{Attr, CUSTOM_GRADIENT, Graph, Node, Port, RegionBudget, Stored};
use tensorlathe_ir::{Result, limits};
use tensorlathe_tensorflow_ops::attrs::attr_of;
use tensorlathe_tensorflow_ops::proto;

use crate::flatten::{Flat, Library, Output, flatten_op};
use crate::xla;

pub struct Nodes<'a> {
    library: &'a Library<'a>,
    budget: &'a RegionBudget,
    pub flat: Vec<Flat<'a>>,
    positions: HashMap<String, usize>,
}

pub fn value_name((node, index): &Output) -> String {
    if *index == 0 { node.clone() } else { format!("{node}:{index}") }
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
            return Ok(vec![
                self.budget.read(|| self.differentiated(function, flat.inputs.len(), node.outputs.len()))?,
            ]);
        }
        let named = ["then_branch", "else_branch", "cond", "body", "branches", "computation"]
            .into_iter()
            .filter_map(|name| node.attr(name));
        let names =
            named.flat_map(|attr| attr.as_list().unwrap_or(std::slice::from_ref(attr))).filter_map(Attr::as_text);
        names.map(|name| self.budget.read(|| self.region(name))).collect()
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
            .ok_or_else(|| invalid!("node \"{name}\" is missing; the file may be cut short").about_node(name))
    }

    pub fn reachable<'n>(&self, roots: impl Iterator<Item = &'n str>) -> Result<Vec<bool>> {
        let mut reached = vec![false; self.flat.len()];
        let mut stack = roots.map(|name| self.position(name)).collect::<Result<Vec<_>>>()?;
        while let Some(at) = stack.pop() {
            if !std::mem::replace(&mut reached[at], true) {
                for name in self.flat[at].inputs.iter().map(|(name, _)| name).chain(&self.flat[at].after) {
                    stack.push(self.position(name)?);
                }
            }
        }
        Ok(reached)
    }

    /// The nodes for which `is_root` holds, and all that depend on them.
    pub fn downstream(&self, is_root: &dyn Fn(&Flat) -> bool) -> Result<Vec<bool>> {
        let mut users = vec![vec![]; self.flat.len()];
        for (at, node) in self.flat.iter().enumerate() {
            for name in node.inputs.iter().map(|(name, _)| name).chain(&node.after) {
                users[self.position(name)?].push(at);
            }
        }
        let mut stack: Vec<usize> = (0..users.len()).filter(|&at| is_root(&self.flat[at])).collect();
        let mut reached = vec![false; users.len()];
        while let Some(at) = stack.pop() {
            reached[at] = true;
            stack.append(&mut users[at]);
        }
        Ok(reached)
    }

    /// Follows a value back through identities.
    pub fn origin<'n>(&'n self, mut output: &'n Output) -> Result<(usize, usize)> {
        for _ in 0..limits::RESULTS {
            let at = self.position(&output.0)?;
            match (self.flat[at].op, self.flat[at].inputs.get(output.1)) {
                ("Identity" | "IdentityN", Some(input)) => output = input,
                _ => return Ok((at, output.1)),
            }
        }
        bail!("the identities at \"{}\" form a cycle", output.0)
    }

    /// The `kept` nodes as a graph that has a value for each of `ends`, and no ports yet.
    pub fn to_graph(&self, kept: &[bool], ends: &[Output]) -> Result<Graph> {
        let each_kept = || self.flat.iter().enumerate().filter(|(at, _)| kept[*at]);
        let mut dtypes: Vec<_> = self.flat.iter().map(|node| self.library.output_dtypes(node)).collect();
        for (name, index) in each_kept().flat_map(|(_, node)| &node.inputs).chain(ends) {
            let own = &mut dtypes[self.position(name)?];
            ensure!(*index < limits::RESULTS, "node \"{name}\" has no output {index}");
            own.resize(own.len().max(index + 1), None);
        }
        let mut graph = Graph::default();
        let mut placed = vec![0; self.flat.len()];
        for (at, flat) in each_kept() {
            let attrs = flat.node.attr.iter().map(|(name, value)| {
                Ok((name.clone(), xla::attr_of(flat.op, name, value).unwrap_or_else(|| attr_of(value))?))
            });
            let attrs = attrs.collect::<Result<_>>().map_err(|error| error.at_node(&flat.name))?;
            let mut node = Node { name: flat.name.clone(), op: flat.op.to_string(), attrs, ..Node::default() };
            if let Some(plain @ ("Switch" | "Merge" | "Enter" | "Exit" | "NextIteration")) = flat.op.strip_prefix("Ref")
            {
                node.spelling = Some(std::mem::replace(&mut node.op, plain.into()));
            }
            for (index, &dtype) in dtypes[at].iter().enumerate() {
                let declared = node.attr("shape").filter(|_| flat.op == "Placeholder");
                let recorded = node.attr("_output_shapes").and_then(|shapes| shapes.as_list()?.get(index));
                let shape = if let Some(Attr::Shape(shape)) = declared.or(recorded) { shape.clone() } else { None };
                let value = graph.add_value(value_name(&(flat.name.clone(), index)), Stored { dtype, shape });
                graph[value].constant = match (flat.op, node.attr("value"), index) {
                    ("Const", Some(Attr::Tensor(constant)), 0) => Some(constant.clone()),
                    _ => None,
                };
                node.outputs.push(value);
            }
            node.attrs.retain(|(name, _)| name == CUSTOM_GRADIENT || !name.starts_with('_') && name != "config_proto");
            if !flat.node.device.is_empty() {
                node.attrs.push(("device".into(), Attr::Text(flat.node.device.clone())));
            }
            if flat.op.starts_with("Xla") {
                tensorlathe_stablehlo_ops::flatten_attrs(&mut node.attrs);
            }
            node.regions = self.regions(&node, flat).map_err(|error| error.at_node(&flat.name))?;
            placed[at] = graph.nodes.len();
            graph.add_node(node)?;
        }
        for (at, flat) in each_kept() {
            let inputs = flat
                .inputs
                .iter()
                .map(|(name, index)| Ok(Some(graph.nodes[placed[self.position(name)?]].outputs[*index])));
            graph.nodes[placed[at]].inputs = inputs.collect::<Result<_>>()?;
            graph.nodes[placed[at]].after =
                flat.after.iter().map(|name| Ok(placed[self.position(name)?])).collect::<Result<_>>()?;
        }
        for (at, flat) in each_kept().filter(|(_, flat)| flat.op == "XlaCallModule") {
            xla::open_module(&mut graph, placed[at], flat.node, &|name| self.budget.read(|| self.region(name)));
        }
        Ok(graph)
    }
}

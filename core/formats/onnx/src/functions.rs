//! Inlines the functions that a model defines for itself. Their nodes and values take the call's name as a prefix.

use std::collections::HashMap;
use std::{iter, mem};

use tensorlathe_ir::{Result, limits};

use crate::proto;

struct Inliner<'a> {
    /// By domain, name and overload.
    functions: HashMap<(&'a str, &'a str, &'a str), &'a proto::Function>,
    /// How many nodes have been seen, calls included.
    node_count: usize,
    /// How many calls after the first have taken each prefix.
    prefixes: HashMap<String, usize>,
}

/// Replaces each call of one of the `functions` by that function's body.
pub fn inline(graph: &mut proto::Graph, functions: &[proto::Function]) -> Result<()> {
    if functions.is_empty() {
        return Ok(());
    }
    let functions =
        functions.iter().map(|function| ((function.domain(), function.name(), function.overload()), function));
    let mut inliner = Inliner { functions: functions.collect(), node_count: 0, prefixes: HashMap::new() };
    graph.node = inliner.expand(mem::take(&mut graph.node), 0)?;
    Ok(())
}

impl Inliner<'_> {
    /// The `nodes` with their calls inlined, in subgraphs too.
    fn expand(&mut self, nodes: Vec<proto::Node>, depth: usize) -> Result<Vec<proto::Node>> {
        ensure_limit!(depth < limits::NESTING, "calls nest past the limit of {}", limits::NESTING);
        let mut expanded = Vec::new();
        for mut node in nodes {
            self.node_count += 1;
            ensure_limit!(
                self.node_count <= limits::NODES,
                "with its calls inlined, the graph is past the limit of {} nodes",
                limits::NODES
            );
            if let Some(&function) = self.functions.get(&(node.domain(), node.op_type(), node.overload())) {
                let body = Call::new(&node, function, self.prefix_for(&node)).body();
                expanded.extend(self.expand(body, depth + 1)?);
            } else {
                for graph in node.attribute.iter_mut().filter_map(|attr| attr.g.as_mut()) {
                    graph.node = self.expand(mem::take(&mut graph.node), depth + 1)?;
                }
                expanded.push(node);
            }
        }
        Ok(expanded)
    }

    /// A call is named after its first output. Names of nodes need not be distinct, but those of values are.
    fn prefix_for(&mut self, call: &proto::Node) -> String {
        let stem = call.output.iter().find(|name| !name.is_empty()).map_or(call.name(), String::as_str);
        let earlier_calls = *self.prefixes.entry(stem.into()).and_modify(|count| *count += 1).or_default();
        if earlier_calls == 0 { stem.to_string() } else { format!("{stem}_{earlier_calls}") }
    }
}

/// One call, which translates the function's body into the caller's terms.
struct Call<'a> {
    node: &'a proto::Node,
    function: &'a proto::Function,
    prefix: String,
    /// The caller's names for the function's inputs and outputs.
    names: HashMap<&'a str, &'a str>,
}

impl<'a> Call<'a> {
    fn new(node: &'a proto::Node, function: &'a proto::Function, prefix: String) -> Self {
        let mut names = HashMap::new();
        for (formal, actual) in function.output.iter().zip(&node.output) {
            if !actual.is_empty() {
                names.insert(formal.as_str(), actual.as_str());
            }
        }
        // The empty name is an input that is left out.
        let arguments = node.input.iter().map(String::as_str).chain(iter::repeat(""));
        names.extend(function.input.iter().map(String::as_str).zip(arguments));
        Self { node, function, prefix, names }
    }

    /// The nodes that stand for the call.
    fn body(&self) -> Vec<proto::Node> {
        let mut body: Vec<proto::Node> =
            self.function.node.iter().map(|node| self.translate_node(node.clone())).collect();
        // An output that is also an input, or another output, already has another name.
        for (formal, actual) in self.function.output.iter().zip(&self.node.output) {
            let translated = self.translate_name(formal);
            if !actual.is_empty() && translated != *actual {
                body.push(proto::Node {
                    op_type: Some("Identity".into()),
                    input: vec![translated],
                    output: vec![actual.clone()],
                    ..Default::default()
                });
            }
        }
        body
    }

    fn translate_name(&self, name: &str) -> String {
        match self.names.get(name) {
            Some(actual) => actual.to_string(),
            None if name.is_empty() => String::new(),
            None => format!("{}/{name}", self.prefix),
        }
    }

    fn translate_node(&self, mut node: proto::Node) -> proto::Node {
        for name in node.input.iter_mut().chain(&mut node.output) {
            *name = self.translate_name(name);
        }
        node.name = node.name.filter(|name| !name.is_empty()).map(|name| format!("{}/{name}", self.prefix));
        node.attribute = node.attribute.into_iter().filter_map(|attr| self.translate_attr(attr)).collect();
        node
    }

    /// A reference takes the call's attribute, or else the function's default. With neither it is dropped.
    fn translate_attr(&self, mut attr: proto::Attribute) -> Option<proto::Attribute> {
        if !attr.ref_attr_name().is_empty() {
            let mut candidates = self.node.attribute.iter().chain(&self.function.attribute_proto);
            let referenced = candidates.find(|candidate| candidate.name() == attr.ref_attr_name())?;
            return Some(proto::Attribute { name: attr.name, ..referenced.clone() });
        }
        if let Some(graph) = &mut attr.g {
            self.translate_subgraph(graph);
        }
        Some(attr)
    }

    fn translate_subgraph(&self, graph: &mut proto::Graph) {
        let infos = graph.input.iter_mut().chain(&mut graph.output).chain(&mut graph.value_info);
        let sparse_weights = graph.sparse_initializer.iter_mut().flat_map(|tensor| &mut tensor.values);
        let weights = graph.initializer.iter_mut().chain(sparse_weights);
        let names = infos.map(|info| &mut info.name).chain(weights.map(|tensor| &mut tensor.name));
        for name in names.flatten() {
            *name = self.translate_name(name);
        }
        graph.node = mem::take(&mut graph.node).into_iter().map(|node| self.translate_node(node)).collect();
    }
}

//! Inlines the functions that a model defines for itself. Their nodes and values take the call's name as a prefix.

use std::collections::HashMap;

use tensorlathe_ir::{Result, limits};

use crate::proto;

struct Inliner<'a> {
    functions: HashMap<(&'a str, &'a str, &'a str), &'a proto::Function>,
    nodes: usize,
    /// How many calls have taken each prefix.
    prefixes: HashMap<String, usize>,
}

pub fn inline(graph: &mut proto::Graph, functions: &[proto::Function]) -> Result<()> {
    let functions =
        functions.iter().map(|function| ((function.domain(), function.name(), function.overload()), function));
    let mut inliner = Inliner { functions: functions.collect(), nodes: 0, prefixes: HashMap::new() };
    if !inliner.functions.is_empty() {
        graph.node = inliner.expand(std::mem::take(&mut graph.node), 0)?;
    }
    Ok(())
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: Vec<proto::Node>, depth: usize) -> Result<Vec<proto::Node>> {
        ensure_limit!(depth < limits::NESTING, "calls nest past the limit of {}", limits::NESTING);
        let mut expanded = Vec::new();
        for mut node in nodes {
            self.nodes += 1;
            ensure_limit!(
                self.nodes <= limits::NODES,
                "with its calls inlined, the graph is past the limit of {} nodes",
                limits::NODES
            );
            let Some(&function) = self.functions.get(&(node.domain(), node.op_type(), node.overload())) else {
                for graph in node.attribute.iter_mut().filter_map(|attr| attr.g.as_mut()) {
                    graph.node = self.expand(std::mem::take(&mut graph.node), depth + 1)?;
                }
                expanded.push(node);
                continue;
            };
            // Names of nodes need not be distinct, but those of values are.
            let prefix = node.output.iter().find(|name| !name.is_empty()).map_or(node.name(), String::as_str);
            let earlier = *self.prefixes.entry(prefix.into()).and_modify(|count| *count += 1).or_default();
            let prefix = &if earlier == 0 { prefix.to_string() } else { format!("{prefix}_{earlier}") };
            let given = function.input.iter().zip(node.input.iter().map(String::as_str).chain(std::iter::repeat("")));
            let taken =
                function.output.iter().zip(node.output.iter().map(String::as_str)).filter(|(_, name)| !name.is_empty());
            let call = Call {
                node: &node,
                function,
                prefix,
                names: taken.chain(given).map(|(own, outer)| (own.as_str(), outer)).collect(),
            };
            let mut body: Vec<proto::Node> = function.node.iter().map(|inner| call.node(inner.clone())).collect();
            for (own, outer) in function
                .output
                .iter()
                .zip(&node.output)
                .filter(|(own, outer)| !outer.is_empty() && call.name(own) != **outer)
            {
                body.push(proto::Node {
                    op_type: Some("Identity".into()),
                    input: vec![call.name(own)],
                    output: vec![outer.clone()],
                    ..Default::default()
                });
            }
            expanded.extend(self.expand(body, depth + 1)?);
        }
        Ok(expanded)
    }
}

struct Call<'a> {
    node: &'a proto::Node,
    function: &'a proto::Function,
    prefix: &'a str,
    /// The caller's names for the function's inputs and outputs.
    names: HashMap<&'a str, &'a str>,
}

impl Call<'_> {
    fn name(&self, own: &str) -> String {
        match self.names.get(own) {
            Some(outer) => outer.to_string(),
            None if own.is_empty() => String::new(),
            None => format!("{}/{own}", self.prefix),
        }
    }

    fn node(&self, mut node: proto::Node) -> proto::Node {
        node.input.iter_mut().chain(&mut node.output).for_each(|name| *name = self.name(name));
        node.name = node.name.filter(|name| !name.is_empty()).map(|name| format!("{}/{name}", self.prefix));
        node.attribute = node.attribute.into_iter().filter_map(|attr| self.attr(attr)).collect();
        node
    }

    fn attr(&self, mut attr: proto::Attribute) -> Option<proto::Attribute> {
        if !attr.ref_attr_name().is_empty() {
            let mut given = self.node.attribute.iter().chain(&self.function.attribute_proto);
            return Some(proto::Attribute {
                name: attr.name.clone(),
                ..given.find(|own| own.name() == attr.ref_attr_name())?.clone()
            });
        }
        if let Some(graph) = &mut attr.g {
            let values =
                graph.input.iter_mut().chain(&mut graph.output).chain(&mut graph.value_info).map(|info| &mut info.name);
            let sparse = graph.sparse_initializer.iter_mut().flat_map(|tensor| &mut tensor.values);
            values
                .chain(graph.initializer.iter_mut().chain(sparse).map(|tensor| &mut tensor.name))
                .flatten()
                .for_each(|name| *name = self.name(name));
            graph.node = std::mem::take(&mut graph.node).into_iter().map(|node| self.node(node)).collect();
        }
        Some(attr)
    }
}

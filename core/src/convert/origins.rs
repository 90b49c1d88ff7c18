//! The way back from a result's nodes to its source's.

use std::collections::{HashMap, HashSet};

use tensorlathe_format::raise::without_count;
use tensorlathe_format::source::{Node, Port, ValueId};

use crate::model::Model;

/// A result's node is named after the one that it comes from, with perhaps a count or a further step of a path, unless
/// it gives an output. Of several nodes that become one op, the last names it.
pub struct Origins<'a> {
    source: &'a Model,
    source_names: HashSet<&'a str>,
    /// By the names of the tensors that are the result's outputs.
    of_outputs: HashMap<&'a str, &'a str>,
    /// The source's nodes that name an op, or have been found to be part of one. The others are free.
    claimed: HashSet<String>,
    by_name: HashMap<&'a str, &'a Node>,
    producers: Vec<Option<usize>>,
}

impl<'a> Origins<'a> {
    pub fn new(source: &'a Model, result: &'a Model) -> Self {
        let primitives = &source.lowered.graph;
        let graph = &source.source.graph;
        let written = &result.source.graph;
        let origin_of_output = |(port, written_port): (&tensorlathe_ir::Port, &Port)| {
            Some((written[written_port.value].name.as_str(), &*primitives.producer(port.value)?.origin))
        };
        let origins = Self {
            source,
            source_names: graph.all_nodes().map(|node| node.name.as_str()).collect(),
            of_outputs: primitives.outputs.iter().zip(&written.outputs).filter_map(origin_of_output).collect(),
            claimed: HashSet::new(),
            by_name: graph.nodes.iter().map(|node| (node.name.as_str(), node)).collect(),
            producers: graph.producers(),
        };
        Self { claimed: written.nodes.iter().map(|node| origins.name_of(node)).collect(), ..origins }
    }

    pub fn name_of(&self, node: &Node) -> String {
        let whole = self.of_outputs.get(node.name.as_str()).copied().unwrap_or(&node.name);
        let paths = std::iter::successors(Some(whole), |path| path.rsplit_once('/').map(|(parent, _)| parent));
        let mut candidates = paths.flat_map(|path| [path, without_count(path)]);
        candidates.find(|name| self.source_names.contains(name)).unwrap_or(without_count(whole)).into()
    }

    /// The computing nodes that lead to the source's node `name` and name no op, such as a convolution whose batch
    /// normalization is folded into it. Each is given only once.
    pub fn claim_merged(&mut self, name: &str) -> Vec<String> {
        let source = self.source;
        let is_computed = |value: &&ValueId| source.lowered.values[value.0].elements.is_none();
        let mut merged = Vec::new();
        let mut pending = Vec::from_iter(self.by_name.get(name).copied());
        while let Some(node) = pending.pop() {
            for input in node.inputs.iter().flatten().filter(is_computed) {
                let Some(producer) = self.producers[input.0].map(|position| &source.source.graph.nodes[position])
                else {
                    continue;
                };
                // An input is no part of an op, and the nodes inside a loop answer for it.
                let computes = !producer.inputs.is_empty() && producer.regions.is_empty();
                if computes && self.claimed.insert(producer.name.clone()) {
                    merged.push(producer.name.clone());
                    pending.push(producer);
                }
            }
        }
        merged
    }
}

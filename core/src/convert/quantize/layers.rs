//! Relates the layers that are quantized to the source's nodes, several of which may have been fused into one layer.

use std::collections::{BTreeMap, HashMap, HashSet};

use tensorlathe_format::source::ValueId;
use tensorlathe_ir::{Graph, Result};
use tensorlathe_quantize::Report;

use crate::model::Model;
use crate::model::plan::in_scope;

/// For each source node that has no op of its own, the later node that it was fused into. Both go by name.
type Fusions<'a> = BTreeMap<&'a str, &'a str>;

impl Model {
    /// Finds the source nodes that `graph` has no op of, and where each went.
    pub(super) fn fusions(&self, graph: &Graph) -> Fusions<'_> {
        let ops = graph.nodes().iter().filter(|node| !node.operands.is_empty());
        let origins: HashSet<&str> = ops.map(|node| &*node.origin).collect();
        let varies = |value: &&ValueId| self.lowered.values[value.0].elements.is_none();

        let source = &self.source.graph;
        // For each value, the layer that its first consumer belongs to.
        let mut consuming_layers = HashMap::new();
        let mut fusions = Fusions::new();
        for node in source.order().into_iter().rev().map(|index| &source.nodes[index]) {
            let name = node.name.as_str();
            let mut layer = name;
            let has_vanished = !origins.contains(name) && !node.inputs.is_empty();
            if has_vanished
                && let Some(&later) = node.outputs.iter().filter(varies).find_map(|value| consuming_layers.get(value))
            {
                fusions.insert(name, later);
                layer = later;
            }
            for &operand in node.inputs.iter().flatten() {
                consuming_layers.insert(operand, layer);
            }
        }
        fusions
    }

    /// The layers of the nodes and name scopes that the user wants kept in float.
    pub(super) fn kept_layers(&self, names: &[String], fusions: &Fusions) -> Result<HashSet<String>> {
        let mut kept = HashSet::new();
        for name in names {
            let nodes: Vec<_> = self.source.graph.all_nodes().filter(|node| in_scope(&node.name, name)).collect();
            ensure_option!(!nodes.is_empty(), "there is no node or name scope \"{name}\" to keep in float");
            for node in nodes {
                let layer = fusions.get(node.name.as_str()).copied().unwrap_or(&node.name);
                kept.insert(layer.to_string());
            }
        }
        Ok(kept)
    }

    /// Gives each layer of the report the op that the source calls it, and the nodes that were fused into it.
    pub(super) fn name_layers(&self, report: &mut Report, fusions: &Fusions) {
        let ops: BTreeMap<_, _> = self.source.graph.all_nodes().map(|node| (&node.name, node.shown_op())).collect();
        for layer in &mut report.layers {
            if let Some(&op) = ops.get(&layer.node) {
                layer.op = op.into();
            }
            let fused = fusions.iter().filter(|(_, into)| **into == layer.node);
            layer.fused = fused.map(|(node, _)| node.to_string()).collect();
        }
    }
}

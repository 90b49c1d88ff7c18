//! Relates the layers that are quantized to the source's nodes, several of which may have been fused into one layer.

use std::collections::{BTreeMap, HashMap, HashSet};

use tensorlathe_format::source::ValueId;
use tensorlathe_ir::{Graph, Result};
use tensorlathe_quantize::{MainNodes, Report};

use crate::model::Model;
use crate::model::plan::in_scope;

/// Where the passes have put the source's nodes. A fused op has the name of the last node that went into it.
#[derive(Default)]
pub(super) struct Fusions<'a> {
    /// For each source node that has lost its op, the later node that it was fused into. Both go by name.
    layers: BTreeMap<&'a str, &'a str>,
    pub main_nodes: MainNodes,
}

/// How many of a graph's convolutions and matmuls come from each source node.
fn product_counts(graph: &Graph) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    for node in graph.nodes().iter().filter(|node| node.op.is_product()) {
        *counts.entry(&*node.origin).or_default() += 1;
    }
    counts
}

impl Model {
    /// Finds the source nodes that `graph` has no op of, and where each went. `unfused` is `graph` before the passes.
    pub(super) fn fusions(&self, unfused: &Graph, graph: &Graph) -> Fusions<'_> {
        let ops = graph.nodes().iter().filter(|node| !node.operands.is_empty());
        let origins: HashSet<&str> = ops.map(|node| &*node.origin).collect();
        let products_before = product_counts(unfused);
        let products_after = product_counts(graph);
        let has_lost_product = |name: &str| products_before.get(name) > products_after.get(name);
        let has_gained_product = |name: &str| products_after.contains_key(name) && !products_before.contains_key(name);
        let varies = |value: &&ValueId| self.lowered.values[value.0].elements.is_none();

        let source = &self.source.graph;
        // For each value, the layer that its first consumer belongs to.
        let mut consuming_layers = HashMap::<ValueId, &str>::new();
        let mut fusions = Fusions::default();
        for node in source.order().into_iter().rev().map(|index| &source.nodes[index]) {
            let name = node.name.as_str();
            let mut layer = name;
            if let Some(&later) = node.outputs.iter().filter(varies).find_map(|value| consuming_layers.get(value)) {
                // A convolution may still have an op to its name, such as a pad, or the first half of a separable one.
                let is_main = has_lost_product(name) && has_gained_product(later);
                if is_main {
                    fusions.main_nodes.entry(later.into()).or_insert_with(|| name.into());
                }
                if is_main || (!origins.contains(name) && !node.inputs.is_empty()) {
                    fusions.layers.insert(name, later);
                    layer = later;
                }
            }
            for &operand in node.inputs.iter().flatten() {
                consuming_layers.insert(operand, layer);
            }
        }
        fusions
    }

    /// The nodes that the user wants kept in float, by name, scope or op type, and the layers that hold them.
    pub(super) fn kept_layers(&self, names: &[String], fusions: &Fusions) -> Result<HashSet<String>> {
        let mut kept = HashSet::new();
        for name in names {
            let mut nodes: Vec<_> = self.source.graph.all_nodes().filter(|node| in_scope(&node.name, name)).collect();
            if nodes.is_empty() {
                nodes.extend(self.source.graph.all_nodes().filter(|node| node.shown_op() == name));
            }
            ensure_option!(
                !nodes.is_empty(),
                "there is no node or name scope \"{name}\" to keep in float, and no op of that type"
            );
            for node in nodes {
                kept.insert(node.name.clone());
                kept.extend(fusions.layers.get(node.name.as_str()).map(ToString::to_string));
            }
        }
        Ok(kept)
    }

    /// Gives each layer of the report the op that the source calls it, and all the nodes that were fused into it.
    pub(super) fn describe_layers(&self, report: &mut Report, fusions: &Fusions) {
        let source = &self.source.graph;
        let ops: BTreeMap<_, _> = source.all_nodes().map(|node| (&node.name, node.shown_op())).collect();
        let mut rows = HashMap::<String, usize>::new();
        for (row, layer) in report.layers.iter_mut().enumerate() {
            if let Some(&op) = ops.get(&layer.node) {
                layer.op = op.into();
            }
            rows.extend(layer.nodes().map(|node| (node.clone(), row)));
            layer.fused.clear();
        }
        for name in source.order().into_iter().map(|index| source.nodes[index].name.as_str()) {
            let Some(&row) = rows.get(name).or_else(|| rows.get(*fusions.layers.get(name)?)) else { continue };
            let layer = &mut report.layers[row];
            if layer.node != name {
                layer.fused.push(name.into());
            }
        }
    }
}

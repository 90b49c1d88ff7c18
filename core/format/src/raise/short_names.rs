//! Shortens the names that only help to spell a quantized op or an encoded weight out.
//!
//! One op of another format becomes a dozen nodes and constants, all named after it. In a format that repeats a name at
//! each use, those names can outweigh a small model's weights.

use std::collections::HashSet;

use tensorlathe_ir::Constant;

use super::{Raised, without_count};
use crate::source::Node;

/// Names are left whole unless they take this share of the weights' bytes.
const MOST_SHARE_OF_NAMES: f64 = 0.01;

/// In a graph that is quantized or widens its weights, renames the weights, and the values that are not the results of
/// the source's nodes. A node that computes something keeps its name. `converting_ops` quantize or dequantize.
pub fn shorten_names(raised: &mut Raised, converting_ops: &[&str]) {
    let graph = &mut raised.graph;
    let only_converts = |node: &Node| converting_ops.contains(&node.op.as_str());
    let widens_weight = |node: &Node| match node.inputs[..] {
        [Some(input)] => graph[input].constant.as_ref().is_some_and(|weight| matches!(weight.dtype().size(), 1 | 2)),
        _ => false,
    };
    let name_bytes: usize = graph.values.iter().map(|value| value.name.len()).sum();
    let constants = graph.values.iter().filter_map(|value| value.constant.as_ref());
    let weight_bytes: u64 = constants.map(Constant::byte_count).sum();
    let has_helpers = graph.nodes.iter().any(|node| only_converts(node) || widens_weight(node));
    if !has_helpers || name_bytes as f64 <= MOST_SHARE_OF_NAMES * weight_bytes as f64 {
        return;
    }

    let mut is_weight: Vec<bool> = graph.values.iter().map(|value| value.constant.is_some()).collect();
    let mut keeps_name: Vec<bool> = is_weight.iter().map(|is_weight| !is_weight).collect();
    for node in &graph.nodes {
        let decodes_weight = !node.inputs.is_empty() && node.inputs.iter().flatten().all(|input| is_weight[input.0]);
        for &output in &node.outputs {
            let name = &graph[output].name;
            is_weight[output.0] = decodes_weight;
            keeps_name[output.0] = !decodes_weight && without_count(name) == name;
        }
    }
    let only_helps = |node: &Node| only_converts(node) || is_weight[node.outputs[0].0];
    for port in graph.inputs.iter().chain(&graph.outputs) {
        keeps_name[port.value.0] = true;
    }

    // A file that was written so before has names of this form, and some of those stay.
    let kept_values = graph.values.iter().zip(&keeps_name).filter(|(_, keeps)| **keeps).map(|(value, _)| &value.name);
    let kept_nodes = graph.nodes.iter().filter(|node| !only_helps(node)).map(|node| &node.name);
    let taken: HashSet<String> = kept_values.chain(kept_nodes).cloned().collect();
    // With one length for all, the file's size does not depend on which numbers are free.
    let digits = graph.values.len().to_string().len();
    let free_names = (0_usize..).map(|number| format!("q{number:0digits$}")).filter(|name| !taken.contains(name));
    let renamed = graph.values.iter_mut().zip(keeps_name).filter(|(value, keeps)| !keeps && !value.name.is_empty());
    for ((value, _), name) in renamed.zip(free_names) {
        value.name = name;
    }
    for node in graph.nodes.iter_mut().filter(|node| only_helps(node)) {
        node.name = graph.values[node.outputs[0].0].name.clone();
    }
}

//! Names the values of a raised graph after the source's nodes, in a way that converting it again leaves as it is.

use std::collections::HashMap;

use crate::source::{Graph, Port};

const CONSTANT_SUFFIX: &str = "/constant";

/// Marks a name as that of a constant, unless an earlier conversion has.
pub fn mark_as_constant(name: &mut String) {
    if !without_count(name).ends_with(CONSTANT_SUFFIX) {
        name.push_str(CONSTANT_SUFFIX);
    }
}

/// A name without the `__2` that tells it from others, so that repeated conversions do not pile those up.
pub fn without_count(name: &str) -> &str {
    let is_count = |count: &str| !count.is_empty() && count.bytes().all(|byte| byte.is_ascii_digit());
    name.rsplit_once("__").filter(|(_, count)| is_count(count)).map_or(name, |(stem, _)| stem)
}

/// A name without the path that each conversion puts before those in a region: the name of an ONNX subgraph, or of a
/// GraphDef's function.
pub fn without_region_path(name: &str) -> &str {
    let is_region = |scope: &str| {
        let is_function =
            scope.strip_prefix("main_").is_some_and(|rest| rest.chars().all(|c| matches!(c, '0'..='9' | '_')));
        is_function || ["body", "then_branch", "else_branch"].contains(&scope)
    };
    for (slash, _) in name.rmatch_indices('/') {
        if name[..slash].rsplit('/').next().is_some_and(is_region) {
            return &name[slash + 1..];
        }
    }
    name
}

/// Drops unused nodes and constants, and gives every value and node a distinct name.
pub fn named(mut graph: Graph) -> Graph {
    let (needed_nodes, mut is_used) = graph.needed(&graph.outputs, &[], |_| false);
    let mut needed_nodes = needed_nodes.into_iter();
    graph.nodes.retain(|_| needed_nodes.next() == Some(true));
    for output in graph.nodes.iter().flat_map(|node| &node.outputs) {
        is_used[output.0] = true;
    }
    let ports: HashMap<usize, &Port> =
        graph.inputs.iter().chain(&graph.outputs).map(|port| (port.value.0, port)).collect();
    let mut taken: HashMap<String, usize> = ports.values().map(|port| (port.name.clone(), 1)).collect();
    // Of the values that come from one source node, the last takes its name. `_2` would be taken for a sibling's.
    for (index, value) in graph.values.iter_mut().enumerate().rev() {
        if let Some(port) = ports.get(&index) {
            value.name = port.name.clone();
        } else if is_used[index] {
            if value.name.is_empty() {
                value.name = "value".into();
            }
            make_distinct(&mut value.name, &mut taken);
        } else {
            value.name = String::new();
            value.constant = None;
        }
    }
    for node in &mut graph.nodes {
        node.name = graph.values[node.outputs[0].0].name.clone();
    }
    graph
}

/// Gives `name` a count if it is taken, and takes it. `taken` holds for each name the last count that was put after it.
fn make_distinct(name: &mut String, taken: &mut HashMap<String, usize>) {
    let stem = without_count(name).to_string();
    while taken.contains_key(name) {
        let count = taken.entry(stem.clone()).or_default();
        *count += 1;
        *name = format!("{stem}__{count}");
    }
    taken.insert(name.clone(), 1);
}

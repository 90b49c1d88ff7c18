//! Completes an edited frozen graph, in which everything is a node and nothing lists the inputs and outputs.
//!
//! Its inputs are its placeholders, and its outputs are the results of the nodes that no other uses, both in the
//! file's order.

use std::collections::HashSet;
use std::sync::Arc;

use tensorlathe_ir::Result;
use tensorlathe_tree::{Graph, Node, NodeId, Port, PortKind, Tensor, TensorId, unused_name};

use crate::flatten::Output;
use crate::tree_read::{GraphFile, used_nodes};

pub fn complete(files: &[Arc<GraphFile>], graph: &mut Graph) -> Result<()> {
    add_sources(graph);
    graph.outputs.retain(|port| port.kind != PortKind::Implied);
    let was_used = |node: &Node| node.origin.map(|origin| files[origin.file].was_used[origin.position]);
    // An identity uses its node, whose other results then need one too.
    while let Some(position) = first_hidden_output(graph, &was_used) {
        add_identity(graph, position);
    }
    let is_used = used_nodes(graph);
    let is_new_sink = |&id: &NodeId| !is_used[id.0] && !is_source(&graph[id]) && was_used(&graph[id]) != Some(false);
    let results = graph.order.iter().copied().filter(is_new_sink).flat_map(|id| graph[id].outputs.clone());
    let implied: Vec<TensorId> = results.filter(|&id| !graph.is_output(id) && !graph[id].stored.is_handle()).collect();
    let port = |tensor| Port { tensor, alias: None, origin: None, kind: PortKind::Implied };
    graph.outputs.extend(implied.into_iter().map(port));
    put_ports_in_order(graph);

    for id in graph.order.clone() {
        let Node { name, origin, outputs, .. } = graph[id].clone();
        let is_new_name = origin.is_none_or(|origin| files[origin.file].graph.nodes[origin.position].name != name);
        ensure_option!(
            !is_new_name || is_valid_name(&name),
            "TensorFlow takes no node named \"{name}\": a name has letters, digits and _ . - /, and starts with a letter or a digit"
        );
        for (index, result) in outputs.into_iter().enumerate() {
            graph[result].name = Output { node: name.clone(), index }.value_name();
        }
    }
    Ok(())
}

fn is_valid_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '.')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-/>".contains(letter))
}

fn is_source(node: &Node) -> bool {
    matches!(node.op.as_str(), "Const" | "Placeholder" | "PlaceholderV2" | "VariableV2")
}

/// A name like that of a tensor, for a new node.
fn node_name(graph: &Graph, stem: &str) -> String {
    unused_name(&stem.replace(':', "_"), &|name| graph.order.iter().any(|&id| graph[id].name == name))
}

/// Gives each new input and constant its node, before the first that uses it.
fn add_sources(graph: &mut Graph) {
    let producers = graph.producers();
    for id in graph.tensor_ids().filter(|id| producers[id.0].is_none()).collect::<Vec<_>>() {
        let op = match graph[id].is_constant() {
            true => "Const",
            false if graph.is_input(id) => "Placeholder",
            false => continue,
        };
        let position = graph.order.iter().position(|&user| graph[user].inputs.contains(&Some(id))).unwrap_or(0);
        let name = node_name(graph, &graph[id].name);
        graph.add_node(position, Node { name, op: op.into(), outputs: vec![id], ..Node::default() });
    }
}

/// The position of an output that a reader would not take for one.
fn first_hidden_output(graph: &Graph, was_used: &dyn Fn(&Node) -> Option<bool>) -> Option<usize> {
    let producers = graph.producers();
    let is_used = used_nodes(graph);
    graph.outputs.iter().position(|port| {
        let Some(id) = producers[port.tensor.0] else { return false };
        let node = &graph[id];
        // In a graph that also trains, the reader finds outputs that only the training uses.
        let is_as_read = port.kind == PortKind::InFile && node.origin.is_some();
        let is_found_anyway =
            is_as_read && port.origin == node.origin.map(|origin| origin.position) && was_used(node) == Some(true);
        let is_alone =
            node.outputs.len() == 1 || node.outputs.iter().all(|&result| is_as_read && graph.is_output(result));
        !is_found_anyway && (is_used[id.0] || is_source(node) || !is_alone)
    })
}

fn add_identity(graph: &mut Graph, output: usize) {
    let operand = graph.outputs[output].tensor;
    let name = node_name(graph, &format!("{}_output", graph[operand].name));
    let result =
        graph.add_tensor(Tensor { name: name.clone(), stored: graph[operand].stored.clone(), ..Tensor::default() });
    let node =
        Node { name, op: "Identity".into(), inputs: vec![Some(operand)], outputs: vec![result], ..Node::default() };
    graph.add_node(graph.order.len(), node);
    graph.outputs[output].tensor = result;
}

/// Moves the inputs' nodes to the front, and the outputs' to the back, unless they come in the ports' order.
fn put_ports_in_order(graph: &mut Graph) {
    let producers = graph.producers();
    let [inputs, outputs] = [&graph.inputs, &graph.outputs].map(|ports| {
        let mut seen = HashSet::new();
        ports.iter().filter_map(|port| producers[port.tensor.0]).filter(|&id| seen.insert(id)).collect::<Vec<_>>()
    });
    for (nodes, goes_first) in [(inputs, true), (outputs, false)] {
        if !graph.order.iter().filter(|id| nodes.contains(id)).eq(&nodes) {
            graph.order.retain(|id| !nodes.contains(id));
            let place = if goes_first { 0 } else { graph.order.len() };
            graph.order.splice(place..place, nodes);
        }
    }
}

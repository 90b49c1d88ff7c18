//! Unrolls replicated computations, so that they run on one device.
//!
//! The file holds one copy of the computation, between `TPUReplicatedInput` and `TPUReplicatedOutput` nodes. That copy
//! is the first replica. Each further one gets a copy that is lowered but not shown, and is left out if nothing uses
//! it.

use std::collections::HashMap;

use tensorlathe_format::source::{Graph, Node, Role, ValueId};
use tensorlathe_ir::Result;

/// The operand of each `TPUReplicatedOutput` for the replicas after the first, by that node's position.
type LaterResults = HashMap<usize, Vec<Option<ValueId>>>;

pub fn unroll(graph: &mut Graph) -> Result<()> {
    let ends = graph.nodes.iter().filter(|node| node.op == "TPUReplicatedOutput");
    let replica_count = ends.map(|node| node.outputs.len()).max().unwrap_or(0);
    if replica_count <= 1 {
        return Ok(());
    }
    let order = graph.order();
    let mut later_results = LaterResults::new();
    for replica in 1..replica_count {
        add_replica(graph, &order, replica, &mut later_results)?;
    }
    for (position, results) in later_results {
        separate_outputs(graph, position, &results)?;
    }
    Ok(())
}

/// Copies the nodes that depend on a replicated input. `order` lists the first replica's graph, producers first.
fn add_replica(graph: &mut Graph, order: &[usize], replica: usize, later_results: &mut LaterResults) -> Result<()> {
    let mut value_copies = HashMap::<ValueId, ValueId>::new();
    let mut node_copies = HashMap::new();
    for &position in order {
        let mut node = graph.nodes[position].clone();
        let copy_of = |input: &Option<ValueId>| input.map(|value| value_copies.get(&value).copied().unwrap_or(value));
        if node.op == "TPUReplicatedOutput" {
            later_results.entry(position).or_default().extend(node.inputs.first().map(copy_of));
        } else if node.op == "TPUReplicatedInput" {
            // A packed input has one operand for all replicas.
            let operand = node.inputs.get(replica).or(node.inputs.first());
            if let (Some(&output), Some(&Some(operand))) = (node.outputs.first(), operand) {
                value_copies.insert(output, operand);
            }
        } else if node.inputs.iter().flatten().any(|value| value_copies.contains_key(value)) {
            if matches!(node.op.as_str(), "Enter" | "Switch") {
                let name = &node.name;
                unsupported!("node \"{name}\": Switch and Merge in a replicated computation are not supported");
            }
            node.inputs = node.inputs.iter().map(copy_of).collect();
            for earlier in &mut node.after {
                *earlier = node_copies.get(earlier).copied().unwrap_or(*earlier);
            }
            for output in &mut node.outputs {
                let name = format!("{}/replica_{replica}", graph[*output].name);
                let copy = graph.add_value(name, graph[*output].stored.clone());
                value_copies.insert(*output, copy);
                *output = copy;
            }
            node_copies.insert(position, graph.nodes.len());
            graph.add_node(Node { role: Role::Lowered, ..node })?;
        }
    }
    Ok(())
}

/// Gives each output of a `TPUReplicatedOutput` a node of its own, so that one replica can be used without the others.
fn separate_outputs(graph: &mut Graph, position: usize, later_results: &[Option<ValueId>]) -> Result<()> {
    let node = graph.nodes[position].clone();
    graph.nodes[position].role = Role::Shown;
    let results = node.inputs.iter().take(1).chain(later_results);
    for (&result, &output) in results.zip(&node.outputs) {
        graph.add_node(Node {
            op: "Identity".into(),
            name: node.name.clone(),
            after: node.after.clone(),
            inputs: vec![result],
            outputs: vec![output],
            role: Role::Lowered,
            ..Node::default()
        })?;
    }
    Ok(())
}

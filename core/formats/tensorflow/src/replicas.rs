//! Unrolls replicated computations, so that they run on one device.
//!
//! The file holds one copy of the computation, between `TPUReplicatedInput` and `TPUReplicatedOutput` nodes. That copy
//! is the first replica. Each further one gets a copy that is lowered but not shown, and is left out if nothing uses it.

use std::collections::HashMap;

use tensorlathe_format::source::{Graph, Node, Role, ValueId};
use tensorlathe_ir::Result;

pub fn unroll(graph: &mut Graph) -> Result<()> {
    let is_end = |node: &Node| node.op == "TPUReplicatedOutput";
    let replicas = graph.nodes.iter().filter(|node| is_end(node)).map(|node| node.outputs.len()).max().unwrap_or(0);
    let order = if replicas > 1 { graph.order() } else { vec![] };
    let mut later_inputs = HashMap::<usize, Vec<Option<ValueId>>>::new();
    for replica in 1..replicas {
        let mut values = HashMap::<ValueId, ValueId>::new();
        let mut nodes = HashMap::new();
        for &at in &order {
            let mut node = graph.nodes[at].clone();
            let copy_of = |input: &Option<ValueId>| input.map(|value| values.get(&value).copied().unwrap_or(value));
            if is_end(&node) {
                later_inputs.entry(at).or_default().extend(node.inputs.first().map(copy_of));
            } else if node.op == "TPUReplicatedInput" {
                // A packed input has one operand for all replicas.
                let own = node.inputs.get(replica).or(node.inputs.first()).copied().flatten();
                values.extend(node.outputs.first().copied().zip(own));
            } else if node.inputs.iter().flatten().any(|value| values.contains_key(value)) {
                if matches!(node.op.as_str(), "Enter" | "Switch") {
                    unsupported!(
                        "node \"{}\": Switch and Merge in a replicated computation are not supported",
                        node.name
                    );
                }
                node.inputs = node.inputs.iter().map(copy_of).collect();
                node.after.iter_mut().for_each(|earlier| *earlier = nodes.get(earlier).copied().unwrap_or(*earlier));
                for output in &mut node.outputs {
                    let name = format!("{}/replica_{replica}", graph[*output].name);
                    let copy = graph.add_value(name, graph[*output].stored.clone());
                    values.insert(std::mem::replace(output, copy), copy);
                }
                nodes.insert(at, graph.nodes.len());
                graph.add_node(Node { role: Role::Lowered, ..node })?;
            }
        }
    }
    for (at, inputs) in later_inputs {
        // Each output gets a node of its own, so that one replica can be used without the others.
        let node = graph.nodes[at].clone();
        graph.nodes[at].role = Role::Shown;
        for (&input, &output) in node.inputs.iter().take(1).chain(&inputs).zip(&node.outputs) {
            let op = "Identity".into();
            let name = node.name.clone();
            let after = node.after.clone();
            graph.add_node(Node {
                op,
                name,
                after,
                inputs: vec![input],
                outputs: vec![output],
                role: Role::Lowered,
                ..Node::default()
            })?;
        }
    }
    Ok(())
}

//! Walks over a source graph: what produces what, in which order, and what the outputs need.

use std::collections::HashMap;
use std::{iter, mem};

use tensorlathe_ir::Result;

use super::{Graph, Node, Port, ValueId};

/// A step of the depth-first search that orders the nodes. Each holds a node's position.
enum Visit {
    Enter(usize),
    /// All that the node depends on has been visited.
    Leave(usize),
}

impl Graph {
    /// The nodes, and those of their regions.
    pub fn all_nodes(&self) -> Box<dyn Iterator<Item = &Node> + '_> {
        Box::new(
            self.nodes.iter().flat_map(|node| iter::once(node).chain(node.regions.iter().flat_map(Self::all_nodes))),
        )
    }

    /// For each value, the position of the node that gives it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (position, node) in self.nodes.iter().enumerate() {
            for value in &node.outputs {
                producers[value.0] = Some(position);
            }
        }
        producers
    }

    /// Node positions with producers before consumers, and otherwise as in the file. A loop's cycle is broken
    /// at its back edge, and any other anywhere.
    pub fn order(&self) -> Vec<usize> {
        let mut producers = self.producers();
        for producer in &mut producers {
            if producer.is_some_and(|position| self.nodes[position].op.ends_with("NextIteration")) {
                *producer = None;
            }
        }
        let mut order = Vec::new();
        let mut is_entered = vec![false; self.nodes.len()];
        let mut stack: Vec<Visit> = (0..self.nodes.len()).rev().map(Visit::Enter).collect();
        while let Some(visit) = stack.pop() {
            match visit {
                Visit::Leave(position) => order.push(position),
                Visit::Enter(position) if is_entered[position] => {}
                Visit::Enter(position) => {
                    is_entered[position] = true;
                    stack.push(Visit::Leave(position));
                    let node = &self.nodes[position];
                    let input_producers = node.inputs.iter().flatten().filter_map(|value| producers[value.0]);
                    let dependencies = input_producers.chain(node.after.iter().copied());
                    stack.extend(dependencies.rev().map(Visit::Enter));
                }
            }
        }
        order
    }

    /// Which nodes and which values `outputs` and the effects depend on, short of the values in `cuts`.
    /// Nodes for which `is_dropped` holds need nothing.
    pub fn needed(&self, outputs: &[Port], cuts: &[Port], is_dropped: fn(&Node) -> bool) -> (Vec<bool>, Vec<bool>) {
        let mut producers = self.producers();
        for cut in cuts {
            producers[cut.value.0] = None;
        }
        let mut needed_nodes = vec![false; self.nodes.len()];
        let mut needed_values = vec![false; self.values.len()];
        for port in outputs {
            needed_values[port.value.0] = true;
        }
        let mut stack = self.effects.clone();
        stack.extend(outputs.iter().filter_map(|port| producers[port.value.0]));
        while let Some(position) = stack.pop() {
            let node = &self.nodes[position];
            if !is_dropped(node) && !mem::replace(&mut needed_nodes[position], true) {
                for value in node.inputs.iter().flatten() {
                    needed_values[value.0] = true;
                    stack.extend(producers[value.0]);
                }
                stack.extend(&node.after);
            }
        }
        (needed_nodes, needed_values)
    }

    /// Finds ports by the name of an input, an output, a value or a node.
    pub fn find(&self, names: &[String]) -> Result<Vec<Port>> {
        let nodes = self.nodes.iter().filter_map(|node| Some((node.name.as_str(), *node.outputs.first()?)));
        let values = self.values.iter().enumerate().map(|(index, value)| (value.name.as_str(), ValueId(index)));
        let ports = self.inputs.iter().chain(&self.outputs).map(|port| (port.name.as_str(), port.value));
        // Where names clash, a port's wins over a value's, and that over a node's.
        let by_name: HashMap<&str, ValueId> = nodes.chain(values).chain(ports).collect();
        let find = |name: &String| {
            let entry = [name, name.trim_end_matches(":0")].into_iter().find_map(|name| by_name.get_key_value(name));
            let (name, &value) = entry.ok_or_else(|| bad_option!("the model has no tensor named \"{name}\""))?;
            Ok(Port { name: name.to_string(), value })
        };
        names.iter().map(find).collect()
    }
}

//! Walks over a graph: what gives and what uses each tensor, in which order nodes can run, and what is needed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tensorlathe_ir::Result;

use crate::graph::{Graph, NodeId, TensorId};

impl Graph {
    /// For each tensor, the node that gives it.
    pub fn producers(&self) -> Vec<Option<NodeId>> {
        let mut producers = vec![None; self.tensors.len()];
        for &id in &self.order {
            for output in &self[id].outputs {
                producers[output.0] = Some(id);
            }
        }
        producers
    }

    pub fn producer(&self, tensor: TensorId) -> Option<NodeId> {
        self.order.iter().copied().find(|&id| self[id].outputs.contains(&tensor))
    }

    /// The nodes that use a tensor, each as often as it does.
    pub fn users(&self, tensor: TensorId) -> impl Iterator<Item = NodeId> {
        self.order.iter().flat_map(move |&id| self[id].used().filter(move |&used| used == tensor).map(move |_| id))
    }

    /// The nodes that one takes operands from, or waits for.
    pub fn dependencies<'a>(&'a self, id: NodeId, producers: &'a [Option<NodeId>]) -> impl Iterator<Item = NodeId> {
        self[id].used().filter_map(|used| producers[used.0]).chain(self[id].after.iter().copied())
    }

    /// The nodes with each after all that it depends on, and otherwise as they are. It fails if they form a cycle.
    pub fn running_order(&self) -> Result<Vec<NodeId>> {
        let producers = self.producers();
        let mut followers = vec![vec![]; self.nodes.len()];
        let mut awaited = vec![0_usize; self.order.len()];
        let mut last_with_state = None;
        for (position, &id) in self.order.iter().enumerate() {
            let turn = if self[id].touches_state { last_with_state.replace(id) } else { None };
            for earlier in self.dependencies(id, &producers).filter(|&other| !self[other].closes_loop).chain(turn) {
                followers[earlier.0].push(position);
                awaited[position] += 1;
            }
        }
        let mut ready: BinaryHeap<_> = (0..awaited.len()).filter(|&at| awaited[at] == 0).map(Reverse).collect();
        let mut order = Vec::new();
        while let Some(Reverse(position)) = ready.pop() {
            order.push(self.order[position]);
            for &follower in &followers[self.order[position].0] {
                awaited[follower] -= 1;
                if awaited[follower] == 0 {
                    ready.push(Reverse(follower));
                }
            }
        }
        match awaited.iter().position(|&count| count > 0) {
            Some(stuck) => Err(bad_option!("node \"{}\" would wait for a cycle", self.node_name(self.order[stuck]))),
            None => Ok(order),
        }
    }

    /// For each node, whether the ports, the effects or the `further_roots` depend on it.
    fn needed_nodes(&self, further_roots: Vec<NodeId>) -> Vec<bool> {
        let producers = self.producers();
        let mut stack = further_roots;
        stack.extend(self.ports().filter_map(|port| producers[port.tensor.0]));
        stack.extend(self.order.iter().filter(|&&id| self[id].has_effects));
        let mut is_needed = vec![false; self.nodes.len()];
        while let Some(id) = stack.pop() {
            if !std::mem::replace(&mut is_needed[id.0], true) {
                stack.extend(self.dependencies(id, &producers));
            }
        }
        is_needed
    }

    /// For each tensor, whether a node or a port has it.
    pub fn referred_tensors(&self) -> Vec<bool> {
        let mut is_referred = vec![false; self.tensors.len()];
        let of_nodes = self.order.iter().flat_map(|&id| self[id].used().chain(self[id].outputs.iter().copied()));
        for id in of_nodes.chain(self.ports().map(|port| port.tensor)) {
            is_referred[id.0] = true;
            self[id].parts.iter().for_each(|part| is_referred[part.0] = true);
        }
        is_referred
    }

    /// Removes the nodes and the tensors that the graph needed `before` an edit, and needs no longer. What was unused
    /// all along stays, and so does all that it uses.
    pub fn drop_newly_unused(&mut self, before: &Self) {
        let was_needed = before.needed_nodes(vec![]);
        let unused = self.order.iter().copied().filter(|id| was_needed.get(id.0) == Some(&false));
        let is_needed = self.needed_nodes(unused.collect());
        self.order.retain(|id| is_needed[id.0]);
        self.drop_tensors(&before.referred_tensors());
    }

    /// Removes all that the outputs do not need, but for inputs.
    pub fn drop_all_unused(&mut self) {
        let is_needed = self.needed_nodes(vec![]);
        self.order.retain(|id| is_needed[id.0]);
        self.drop_tensors(&[]);
    }

    /// Removes the tensors that nothing refers to, unless nothing did before.
    fn drop_tensors(&mut self, was_referred: &[bool]) {
        for (position, is_referred) in self.referred_tensors().into_iter().enumerate() {
            self.tensors[position].is_removed |= !is_referred && was_referred.get(position) != Some(&false);
        }
    }
}

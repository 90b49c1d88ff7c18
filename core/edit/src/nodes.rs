//! The edits of nodes and of their wires.

use serde_json::Value as Json;
use tensorlathe_core::Result;
use tensorlathe_tree::{Naming, Node, NodeId, PortKind, Tensor, TensorId};

use crate::attributes::attribute;
use crate::draft::Draft;

impl Draft {
    pub fn set_attribute(&mut self, node: &str, name: &str, value: &Json) -> Result<()> {
        let id = self.node(node)?;
        let op = self.tree.op(&self.graph[id].op);
        let present = self.inference.attr(id, name);
        let attr = if value.is_null() {
            ensure_option!(present.is_some(), "node \"{node}\" has no attribute \"{name}\"");
            let mut listed = op.iter().flat_map(|op| &op.attributes);
            ensure_option!(!listed.any(|listed| listed.name == name && listed.is_required), "the op needs {name}");
            None
        } else {
            Some(attribute(op.as_ref(), name, present, value)?)
        };
        self.graph[id].change(name, attr);
        Ok(())
    }

    pub fn remove_node(&mut self, name: &str, operand: Option<usize>) -> Result<()> {
        let id = self.node(name)?;
        let before = self.graph.clone();
        let node = &before[id];
        let is_read = |&result: &TensorId| {
            let is_output = before.outputs.iter().any(|port| port.tensor == result && port.kind != PortKind::Implied);
            is_output || before.users(result).next().is_some()
        };
        if let Some(&input) = node.outputs.iter().find(|&&result| before.is_input(result)) {
            return Err(bad_option!("\"{}\" is an input; turn it into a constant", before[input].name));
        }
        let read_results: Vec<TensorId> = node.outputs.iter().copied().filter(is_read).collect();
        self.graph.outputs.retain(|port| port.kind != PortKind::Implied || !node.outputs.contains(&port.tensor));
        self.take_out(id);
        match read_results[..] {
            [] => {}
            [result] => self.bypass(result, self.handed_on(node, operand)?)?,
            _ => return Err(bad_option!("several results of \"{name}\" are used; rewire all but one first")),
        }
        self.graph.drop_newly_unused(&before);
        Ok(())
    }

    /// The operand that takes the place of a removed node's result.
    fn handed_on(&self, node: &Node, position: Option<usize>) -> Result<TensorId> {
        let mut operands = node.inputs.iter().flatten().copied();
        let operand = match position {
            Some(position) => node.inputs.get(position).copied().flatten(),
            None => operands.clone().find(|&operand| !self.inference.of(operand).is_constant).or(operands.next()),
        };
        operand.ok_or_else(|| bad_option!("its result is used, and it has no such operand to take that place"))
    }

    /// Takes a node out of the order. Those that waited for it wait for what it depended on.
    pub fn take_out(&mut self, id: NodeId) {
        let producers = self.graph.producers();
        let dependencies: Vec<NodeId> = self.graph.dependencies(id, &producers).collect();
        self.graph.order.retain(|&other| other != id);
        for node in self.graph.nodes.iter_mut().filter(|node| node.after.contains(&id)) {
            node.after.retain(|other| *other != id && !dependencies.contains(other));
            node.after.extend(&dependencies);
        }
    }

    /// Puts `operand` in the place of a `result` that no node gives any more. An output keeps its name.
    fn bypass(&mut self, result: TensorId, operand: TensorId) -> Result<()> {
        self.hand_over(result, operand, &self.graph.order.clone())?;
        let graph = &self.graph;
        let goes_by_node = self.traits().naming == Naming::Nodes;
        let name = if goes_by_node { graph[result].name.replace(':', "_") } else { graph[result].name.clone() };
        if graph.outputs.iter().any(|port| port.tensor == result && port.alias.is_none()) {
            let is_plain = !graph[operand].is_constant() && !graph.is_input(operand) && !graph.is_output(operand);
            // Where outputs are the nodes that nothing uses, one that others use too needs a node of its own.
            let is_only_result = |node: NodeId| graph[node].outputs.len() == 1 && graph.users(operand).next().is_none();
            if is_plain && (!goes_by_node || graph.producer(operand).is_none_or(is_only_result)) {
                self.name_tensor(operand, &name)?;
            } else if let Some(identity) = self.traits().helpers.identity {
                let name = if goes_by_node { name } else { graph.new_name(&format!("{name}/identity")) };
                let node = Node { name, op: identity.into(), inputs: vec![Some(operand)], ..Node::default() };
                self.graph.add_node_after_operands(Node { outputs: vec![result], ..node });
                return Ok(());
            }
        }
        let is_doubled = self.graph.is_output(result) && self.graph.is_output(operand);
        ensure_option!(!is_doubled, "two outputs would be one tensor; remove one of them first");
        self.move_outputs(result, operand);
        Ok(())
    }

    pub fn move_outputs(&mut self, old: TensorId, new: TensorId) {
        self.graph.outputs.iter_mut().filter(|port| port.tensor == old).for_each(|port| port.tensor = new);
    }

    /// Makes the `users` that have one tensor take another.
    pub fn hand_over(&mut self, old: TensorId, new: TensorId, users: &[NodeId]) -> Result<()> {
        self.learn_type(new);
        if self.graph.users(old).any(|user| users.contains(&user)) {
            self.check_same_scale(old, new)?;
        }
        for &id in users {
            let node = &mut self.graph[id];
            let used = node.inputs.iter_mut().flatten().chain(&mut node.captures);
            used.filter(|used| **used == old).for_each(|used| *used = new);
        }
        Ok(())
    }

    /// Integer kernels assume much of their operands' scales, such as that a bias has their product, and seldom check.
    fn check_same_scale(&self, old: TensorId, new: TensorId) -> Result<()> {
        let [old, new] = [old, new].map(|id| &self.graph[id]);
        let is_alike = old.quantization == new.quantization;
        ensure_option!(
            is_alike,
            "\"{}\" is not quantized as \"{}\" is, so it cannot take its place",
            new.name,
            old.name
        );
        Ok(())
    }

    pub fn rewire(&mut self, node: &str, position: usize, tensor: Option<&str>) -> Result<()> {
        let id = self.node(node)?;
        let new = tensor.map(|name| self.tensor(name)).transpose()?;
        let mut inputs = self.graph[id].inputs.clone();
        let op = self.tree.op(&self.graph[id].op);
        let listed = op.as_ref().and_then(|op| op.operand(position, inputs.len().max(position.saturating_add(1))));
        // A repeated operand, like one of an unknown op, can be added only right after the last.
        let is_next = position == inputs.len() && (op.is_none() || listed.is_some());
        let has_place = position < inputs.len() || is_next || listed.is_some_and(|operand| operand.is_optional);
        ensure_option!(has_place, "node \"{node}\" has no operand {position}; they count from 0");
        let is_needed = listed.is_some_and(|operand| !operand.is_optional);
        ensure_option!(new.is_some() || !is_needed, "operand {position} of \"{node}\" is not optional");
        inputs.resize(inputs.len().max(position + 1), None);
        if let (Some(old), Some(new)) = (inputs[position], new) {
            self.check_same_scale(old, new)?;
        }
        inputs[position] = new;
        inputs.iter().flatten().for_each(|&operand| self.learn_type(operand));
        self.graph[id].inputs = inputs;
        self.put_in_order()
    }

    /// Moves nodes behind their new operands, if the format needs that. It fails on a cycle.
    pub fn put_in_order(&mut self) -> Result<()> {
        let order = self.graph.running_order()?;
        if self.traits().naming != Naming::Nodes {
            self.graph.order = order;
        }
        Ok(())
    }

    /// Adds a node of one result, which an edit needs for its own ends. Its name is like `stem`.
    pub fn add_helper(&mut self, op: &str, operands: &[TensorId], stem: &str) -> (NodeId, TensorId) {
        let name = self.graph.new_name(&stem.replace(':', "_"));
        let result = self.graph.add_tensor(Tensor { name: name.clone(), ..Tensor::default() });
        operands.iter().for_each(|&operand| self.learn_type(operand));
        let inputs = operands.iter().copied().map(Some).collect();
        let name = if self.traits().naming == Naming::Tensors { String::new() } else { name };
        let node = Node { name, op: op.into(), inputs, outputs: vec![result], ..Node::default() };
        (self.graph.add_node_after_operands(node), result)
    }
}

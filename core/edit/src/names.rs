//! Finds nodes, tensors and ports by the names that the viewer shows, and renames them.

use tensorlathe_core::Result;
use tensorlathe_tree::{Graph, Naming, NodeId, Port, TensorId};

use crate::draft::Draft;

/// The only one of some things that have a name, if there is any.
fn only<T>(mut found: impl Iterator<Item = T>, kind: &str, name: &str) -> Result<Option<T>> {
    let first = found.next();
    ensure_option!(found.next().is_none(), "several {kind} are named \"{name}\"");
    Ok(first)
}

/// The position of the port that has this name. `kind` is "input" or "output".
pub fn port_named(graph: &Graph, ports: &[Port], kind: &str, name: &str) -> Result<usize> {
    let names: Vec<&str> = ports.iter().map(|port| graph.port_name(port)).collect();
    let position = |wanted: &str| names.iter().position(|listed| *listed == wanted);
    let by_tensor = || ports.iter().position(|port| graph[port.tensor].name == name);
    let found = position(name).or_else(by_tensor).or_else(|| position(name.trim_end_matches(":0")));
    found.ok_or_else(|| bad_option!("the model has no {kind} \"{name}\"; it has [{}]", names.join(", ")))
}

impl Draft {
    fn find_tensor(&self, name: &str) -> Result<Option<TensorId>> {
        let graph = &self.graph;
        if name.is_empty() {
            return Ok(None);
        }
        match graph.ports().find(|port| graph.port_name(port) == name) {
            Some(port) => Ok(Some(port.tensor)),
            None => only(graph.tensor_ids().filter(|&id| graph[id].name == name), "tensors", name),
        }
    }

    fn find_node(&self, name: &str) -> Result<Option<NodeId>> {
        let graph = &self.graph;
        let is_named = |&(position, id): &(usize, NodeId)| match self.traits().naming {
            Naming::Tensors if graph[id].outputs.is_empty() => format!("{}_{position}", graph[id].op) == name,
            _ => graph.node_name(id) == name,
        };
        only(graph.order.iter().copied().enumerate().filter(is_named).map(|(_, id)| id), "nodes", name)
    }

    /// The tensor of a port, the tensor, or the first result of the node, that has this name.
    pub fn tensor(&self, name: &str) -> Result<TensorId> {
        for spelling in [name, name.trim_end_matches(":0")] {
            if let Some(tensor) = self.find_tensor(spelling)? {
                return Ok(tensor);
            }
        }
        let result = self.find_node(name)?.and_then(|node| self.graph[node].outputs.first().copied());
        result.ok_or_else(|| bad_option!("the model's main graph has no tensor \"{name}\""))
    }

    /// The node that has this name, or that gives the tensor of this name.
    pub fn node(&self, name: &str) -> Result<NodeId> {
        if let Some(node) = self.find_node(name)? {
            return Ok(node);
        }
        let producer = self.find_tensor(name)?.and_then(|tensor| self.graph.producer(tensor));
        producer.ok_or_else(|| bad_option!("the model's main graph has no node \"{name}\"").about_node(name))
    }

    pub fn input(&self, name: &str) -> Result<TensorId> {
        Ok(self.graph.inputs[port_named(&self.graph, &self.graph.inputs, "input", name)?].tensor)
    }

    /// Fails if a tensor other than `owner`, or a port of such, has the name.
    pub fn check_tensor_name(&self, name: &str, owner: Option<TensorId>) -> Result<()> {
        let graph = &self.graph;
        ensure_option!(!name.is_empty(), "a name cannot be empty");
        let mut tensors = graph.tensor_ids().filter(|&id| graph[id].name == name);
        let mut aliased = graph.ports().filter(|port| graph.port_name(port) == name).map(|port| port.tensor);
        let is_other = |id: TensorId| Some(id) != owner;
        ensure_option!(!tensors.any(is_other) && !aliased.any(is_other), "the name \"{name}\" is taken");
        Ok(())
    }

    pub fn check_node_name(&self, name: &str, owner: Option<NodeId>) -> Result<()> {
        ensure_option!(!name.is_empty(), "a name cannot be empty");
        let is_taken = self.graph.order.iter().any(|&id| Some(id) != owner && self.graph.node_name(id) == name);
        ensure_option!(!is_taken, "the name \"{name}\" is taken");
        Ok(())
    }

    /// Renames the ports' aliases and the tensor that have this name, or else the node.
    pub fn rename(&mut self, name: &str, new_name: &str) -> Result<()> {
        let Some(tensor) = self.find_tensor(name)? else {
            let is_node = self.find_node(name)?.is_some();
            return match name.strip_suffix(":0") {
                Some(bare_name) if !is_node => self.rename(bare_name, new_name),
                _ if is_node => self.rename_node(name, new_name),
                _ => Err(bad_option!("the model's main graph has no tensor or node \"{name}\"")),
            };
        };
        self.check_tensor_name(new_name, Some(tensor))?;
        let graph = &mut self.graph;
        for alias in graph.inputs.iter_mut().chain(&mut graph.outputs).filter_map(|port| port.alias.as_mut()) {
            if alias == name {
                *alias = new_name.into();
            }
        }
        if graph[tensor].name == name { self.name_tensor(tensor, new_name) } else { Ok(()) }
    }

    pub fn rename_node(&mut self, name: &str, new_name: &str) -> Result<()> {
        let node = self.node(name)?;
        if self.traits().naming != Naming::Tensors {
            self.check_node_name(new_name, Some(node))?;
            self.graph[node].name = new_name.into();
            return Ok(());
        }
        let Some(&result) = self.graph[node].outputs.first() else {
            return Err(bad_option!("in this format a node goes by its first result, and \"{name}\" has none"));
        };
        self.check_tensor_name(new_name, Some(result))?;
        self.name_tensor(result, new_name)
    }

    /// Whether the format lets this tensor have a name of choice.
    pub fn can_name(&self, tensor: TensorId) -> bool {
        let is_first_result = |node: NodeId| self.graph[node].outputs[0] == tensor;
        self.traits().naming != Naming::Nodes || self.graph.producer(tensor).is_none_or(is_first_result)
    }

    /// Gives a tensor a name, which no other tensor may have.
    pub fn name_tensor(&mut self, tensor: TensorId, name: &str) -> Result<()> {
        ensure_option!(self.can_name(tensor), "in this format a result goes by its node's name; rename the node");
        if self.traits().naming == Naming::Nodes
            && let Some(producer) = self.graph.producer(tensor)
        {
            self.check_node_name(name, Some(producer))?;
            self.graph[producer].name = name.into();
        }
        self.graph[tensor].name = name.into();
        self.graph[tensor].is_nameless = false;
        Ok(())
    }
}

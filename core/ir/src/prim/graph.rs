//! The graph of primitives: SSA values in an arena, and nodes in an order in which they can run.

use std::collections::HashSet;
use std::sync::Arc;

use super::Prim;
use crate::{Constant, Dim, Result, Symbol, Type};

/// A value of one graph: an input, or a result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);

/// A node's position in [`Graph::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl ValueId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One use of a primitive.
#[derive(Clone, Debug)]
pub struct Node {
    pub op: Prim,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    /// The name of the source node that this came from.
    pub origin: Arc<str>,
}

impl Prim {
    /// Whether this is a convolution or a matmul, which is the main op of whatever is fused with it.
    pub fn is_product(&self) -> bool {
        matches!(self, Self::Conv(_) | Self::ConvTranspose(_) | Self::MatMul(_))
    }
}

/// An input or output, under the name that its users know.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub value: ValueId,
}

/// A variable that runs write to.
#[derive(Clone, Debug)]
pub struct State {
    pub name: String,
    pub initial: Constant,
}

impl State {
    /// The name of the output that holds its next value.
    pub fn next_name(&self) -> String {
        format!("{}_next", self.name)
    }
}

#[derive(Clone, Debug)]
struct Value {
    ty: Type,
    /// An input has none.
    producer: Option<NodeId>,
}

/// A function from input tensors to output tensors. Each value is defined once, before it is used.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    values: Vec<Value>,
    nodes: Vec<Node>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The last inputs hold their values before a run, and the last outputs after it.
    pub states: Vec<State>,
    /// How many symbols for run-time sizes have been handed out.
    pub symbols_issued: usize,
}

impl Graph {
    pub fn add_input(&mut self, name: &str, ty: Type) -> ValueId {
        let value = self.add_value(ty, None);
        self.inputs.push(Port { name: name.to_string(), value });
        value
    }

    /// Appends a node with the given result types, unchecked.
    pub fn add_node(&mut self, op: Prim, operands: &[ValueId], types: Vec<Type>, origin: Arc<str>) -> Vec<ValueId> {
        let id = NodeId(self.nodes.len() as u32);
        let results: Vec<ValueId> = types.into_iter().map(|ty| self.add_value(ty, Some(id))).collect();
        self.nodes.push(Node { op, operands: operands.to_vec(), results: results.clone(), origin });
        results
    }

    fn add_value(&mut self, ty: Type, producer: Option<NodeId>) -> ValueId {
        self.values.push(Value { ty, producer });
        ValueId(self.values.len() as u32 - 1)
    }

    /// Replaces each op by one that has the same operands and results.
    pub fn map_ops(mut self, change: impl Fn(&Prim) -> Result<Prim>) -> Result<Self> {
        for node in &mut self.nodes {
            node.op = change(&node.op)?;
        }
        Ok(self)
    }

    /// The inputs that a caller gives.
    pub fn given_inputs(&self) -> &[Port] {
        &self.inputs[..self.inputs.len() - self.states.len()]
    }

    /// The outputs that are not the next values of state.
    pub fn given_outputs(&self) -> &[Port] {
        &self.outputs[..self.outputs.len() - self.states.len()]
    }

    /// The inputs that hold the values of state before a run.
    pub fn state_inputs(&self) -> &[Port] {
        &self.inputs[self.given_inputs().len()..]
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn ty(&self, value: ValueId) -> &Type {
        &self.values[value.index()].ty
    }

    pub fn types(&self, values: &[ValueId]) -> Vec<&Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    pub(crate) fn producer_id(&self, value: ValueId) -> Option<NodeId> {
        self.values[value.index()].producer
    }

    /// The node that gives `value`. An input has none.
    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producer_id(value).map(|id| &self.nodes[id.index()])
    }

    /// The constant that `value` is, if it is one.
    pub fn constant(&self, value: ValueId) -> Option<&Constant> {
        match &self.producer(value)?.op {
            Prim::Const(constant) => Some(constant),
            _ => None,
        }
    }

    /// The number that fills a small constant.
    pub fn splat(&self, value: ValueId) -> Option<f64> {
        let values = self.constant(value)?.small()?.to_floats();
        let &first = values.first()?;
        values.iter().all(|&x| x == first).then_some(first)
    }

    /// How often each value is an operand of a live node, or an output.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let operands = self.live_nodes().into_iter().flat_map(|node| &node.operands);
        for value in operands.chain(self.outputs.iter().map(|port| &port.value)) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// The nodes that the outputs depend on, through a value or through a symbol, in order.
    pub fn live_nodes(&self) -> Vec<&Node> {
        self.needed_since(Mark::default(), &self.outputs.iter().map(|port| port.value).collect::<Vec<_>>())
    }

    /// Removes the nodes that are not [live](Self::live_nodes). Values keep their ids.
    pub fn keep_live(&mut self) {
        self.nodes = self.live_nodes().into_iter().cloned().collect();
        for value in &mut self.values {
            value.producer = None;
        }
        for (position, node) in self.nodes.iter().enumerate() {
            for result in &node.results {
                self.values[result.index()].producer = Some(NodeId(position as u32));
            }
        }
    }

    /// The nodes since `mark` that any of `values` depends on, through a value or through a symbol, in order.
    pub fn needed_since(&self, mark: Mark, values: &[ValueId]) -> Vec<&Node> {
        let mut needed: HashSet<ValueId> = values.iter().copied().collect();
        let mut symbols: HashSet<Symbol> = HashSet::new();
        // Most graphs take no size from data, and gathering the symbols is most of the work.
        let any_defines_size = self.since(mark).iter().any(|node| !node.op.defined_symbols().is_empty());
        let mut live = Vec::new();
        for node in self.since(mark).iter().rev() {
            let defines_size = node.op.defined_symbols().iter().any(|symbol| symbols.contains(symbol));
            if defines_size || node.results.iter().any(|value| needed.contains(value)) {
                needed.extend(&node.operands);
                if any_defines_size {
                    symbols.extend(self.symbols_of(node));
                }
                live.push(node);
            }
        }
        live.reverse();
        live
    }

    /// The symbols in a node's attributes and types. Rewriting the node may put any of them into an attribute.
    pub fn symbols_of(&self, node: &Node) -> Vec<Symbol> {
        let dims = node.operands.iter().chain(&node.results).flat_map(|&value| &self.ty(value).dims);
        dims.flat_map(Dim::symbols).chain(node.op.used_symbols()).collect()
    }

    /// The present point in the building of the graph.
    pub fn mark(&self) -> Mark {
        Mark { nodes: self.nodes.len(), values: self.values.len() }
    }

    /// The nodes that were added after `mark`.
    pub fn since(&self, mark: Mark) -> &[Node] {
        &self.nodes[mark.nodes..]
    }

    /// Removes the nodes since `mark`, and gives them.
    pub fn truncate(&mut self, mark: Mark) -> Vec<Node> {
        self.values.truncate(mark.values);
        self.nodes.split_off(mark.nodes)
    }
}

/// A point in the building of a graph.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    nodes: usize,
    values: usize,
}

impl Mark {
    /// Whether `value` was there at this point.
    pub fn had(self, value: ValueId) -> bool {
        value.index() < self.values
    }
}

//! The part of a file that edits change, in terms that fit every format.

use std::ops::{Index, IndexMut};

use tensorlathe_format::source::{Attr, Stored, StoredQuantization};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub usize);

/// Where an item was read: in which of the tree's files, and at which position in that file's graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub file: usize,
    pub position: usize,
}

/// The elements of a constant.
#[derive(Clone, Default)]
pub enum Data {
    #[default]
    None,
    /// Those that its origin has.
    InFile,
    New(tensorlathe_ir::Tensor),
}

#[derive(Clone, Default)]
pub struct Tensor {
    pub name: String,
    /// Whether the file gives it no name, so that `name` is made up.
    pub is_nameless: bool,
    pub origin: Option<Origin>,
    /// What is known of its type. A format writes this if it must, or if the tensor is annotated.
    pub stored: Stored,
    pub is_annotated: bool,
    /// Whether `stored` has changed since it was read.
    pub is_retyped: bool,
    /// A constant may still be the result of a node that holds it.
    pub data: Data,
    /// Why its bytes are not simply its elements, if they are not.
    pub packing: Option<&'static str>,
    pub quantization: Option<StoredQuantization>,
    /// Further tensors that it refers to, such as the scales of its blocks.
    pub parts: Vec<TensorId>,
    pub is_removed: bool,
}

impl Tensor {
    pub fn is_constant(&self) -> bool {
        !matches!(self.data, Data::None)
    }
}

#[derive(Clone, Default)]
pub struct Node {
    /// It is empty if the node has none.
    pub name: String,
    pub op: String,
    pub origin: Option<Origin>,
    /// `None` is an optional operand that is left out.
    pub inputs: Vec<Option<TensorId>>,
    pub outputs: Vec<TensorId>,
    /// Further tensors that it uses, such as those that its subgraphs take from outside. Their number never changes.
    pub captures: Vec<TensorId>,
    /// The nodes that must run first.
    pub after: Vec<NodeId>,
    /// The attributes that edits have set, or removed.
    pub changes: Vec<(String, Option<Attr>)>,
    /// Whether it runs whatever the outputs need.
    pub has_effects: bool,
    /// Whether it reads or writes state, and so keeps its turn among the others that do.
    pub touches_state: bool,
    /// Whether its result goes back to the head of a loop.
    pub closes_loop: bool,
}

impl Node {
    /// Its operands and its captures.
    pub fn used(&self) -> impl Iterator<Item = TensorId> {
        self.inputs.iter().flatten().chain(&self.captures).copied()
    }

    /// Sets an attribute, or with `None` removes it.
    pub fn change(&mut self, name: &str, value: Option<Attr>) {
        self.changes.retain(|(other, _)| other != name);
        self.changes.push((name.into(), value));
    }
}

/// An input or an output.
#[derive(Clone)]
pub struct Port {
    pub tensor: TensorId,
    /// A name of its own, which it goes by in place of its tensor's.
    pub alias: Option<String>,
    /// The position of its record among the first file's.
    pub origin: Option<usize>,
    pub kind: PortKind,
}

/// Why a tensor is a port. It matters to a format whose outputs are whatever no node uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortKind {
    InFile,
    /// An edit has asked for it.
    Chosen,
    /// An edit has left it unused.
    Implied,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WeightPlace {
    Inside,
    Outside,
}

/// A model's main graph. Ids stay valid through all edits, since nothing is taken out of `tensors` and `nodes`.
#[derive(Clone, Default)]
pub struct Graph {
    pub tensors: Vec<Tensor>,
    pub nodes: Vec<Node>,
    /// The nodes that have not been removed, as the file lists them.
    pub order: Vec<NodeId>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Whether new ports get aliases.
    pub has_aliases: bool,
    /// The entries of the metadata that edits have set, or removed, in their order.
    pub metadata: Vec<(String, Option<String>)>,
    /// Where the weights go, unless each stays where it is.
    pub weight_place: Option<WeightPlace>,
}

macro_rules! indexed {
    ($($id:ty => $list:ident of $item:ty),*) => { $(
        impl Index<$id> for Graph {
            type Output = $item;
            fn index(&self, id: $id) -> &$item { &self.$list[id.0] }
        }
        impl IndexMut<$id> for Graph {
            fn index_mut(&mut self, id: $id) -> &mut $item { &mut self.$list[id.0] }
        }
    )* };
}
indexed!(TensorId => tensors of Tensor, NodeId => nodes of Node);

/// `stem`, or if that is taken, `stem_2` and so on.
pub fn unused_name(stem: &str, is_taken: &dyn Fn(&str) -> bool) -> String {
    let mut name = stem.to_string();
    let mut number = 1;
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}_{number}");
    }
    name
}

impl Graph {
    /// The tensors that have not been removed.
    pub fn tensor_ids(&self) -> impl Iterator<Item = TensorId> {
        (0..self.tensors.len()).map(TensorId).filter(|&id| !self[id].is_removed)
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.inputs.iter().chain(&self.outputs)
    }

    pub fn is_input(&self, tensor: TensorId) -> bool {
        self.inputs.iter().any(|port| port.tensor == tensor)
    }

    pub fn is_output(&self, tensor: TensorId) -> bool {
        self.outputs.iter().any(|port| port.tensor == tensor)
    }

    pub fn port_name<'a>(&'a self, port: &'a Port) -> &'a str {
        port.alias.as_deref().unwrap_or(&self[port.tensor].name)
    }

    /// A port that an edit asks for.
    pub fn new_port(&self, tensor: TensorId) -> Port {
        let is_taken = |name: &str| self.ports().any(|port| port.tensor != tensor && self.port_name(port) == name);
        let alias = self.has_aliases.then(|| unused_name(&self[tensor].name, &is_taken));
        Port { tensor, alias, origin: None, kind: PortKind::Chosen }
    }

    /// The name that the viewer shows. A node that has none goes by its first result's, or else by its op.
    pub fn node_name(&self, id: NodeId) -> &str {
        let node = &self[id];
        let first_result = node.outputs.first().map_or("", |&output| &self[output].name);
        [node.name.as_str(), first_result].into_iter().find(|name| !name.is_empty()).unwrap_or(&node.op)
    }

    /// A name like `stem` that no tensor, node or port has.
    pub fn new_name(&self, stem: &str) -> String {
        unused_name(stem, &|name| {
            self.tensor_ids().any(|id| self[id].name == name)
                || self.order.iter().any(|&id| self[id].name == name)
                || self.ports().any(|port| self.port_name(port) == name)
        })
    }

    pub fn add_tensor(&mut self, tensor: Tensor) -> TensorId {
        self.tensors.push(tensor);
        TensorId(self.tensors.len() - 1)
    }

    pub fn add_constant(&mut self, stem: &str, elements: tensorlathe_ir::Tensor) -> TensorId {
        let stored = Stored::from(&elements.ty());
        self.add_tensor(Tensor { name: self.new_name(stem), stored, data: Data::New(elements), ..Tensor::default() })
    }

    /// Adds a node at a position in the order.
    pub fn add_node(&mut self, position: usize, node: Node) -> NodeId {
        let id = NodeId(self.nodes.len());
        self.nodes.push(node);
        self.order.insert(position, id);
        id
    }

    /// Adds a node right after the last of those that give its operands.
    pub fn add_node_after_operands(&mut self, node: Node) -> NodeId {
        let gives_operand = |&id: &NodeId| self[id].outputs.iter().any(|&output| node.inputs.contains(&Some(output)));
        let position = self.order.iter().rposition(gives_operand).map_or(0, |last| last + 1);
        self.add_node(position, node)
    }

    /// Adds the tensors and the nodes of another graph after these, and gives its inputs and its outputs.
    pub fn append(&mut self, mut other: Self) -> (Vec<Port>, Vec<Port>) {
        let tensor_count = self.tensors.len();
        let node_count = self.nodes.len();
        let parts = other.tensors.iter_mut().flat_map(|tensor| &mut tensor.parts);
        let ports = other.inputs.iter_mut().chain(&mut other.outputs).map(|port| &mut port.tensor);
        parts.chain(ports).for_each(|id| id.0 += tensor_count);
        for node in &mut other.nodes {
            let tensors = node.inputs.iter_mut().flatten().chain(&mut node.outputs).chain(&mut node.captures);
            tensors.for_each(|id| id.0 += tensor_count);
            node.after.iter_mut().for_each(|id| id.0 += node_count);
        }
        self.order.extend(other.order.iter().map(|id| NodeId(id.0 + node_count)));
        self.tensors.append(&mut other.tensors);
        self.nodes.append(&mut other.nodes);
        (other.inputs, other.outputs)
    }
}

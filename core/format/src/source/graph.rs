//! The values and the nodes of a source graph.

use std::ops::{Index, IndexMut};

use tensorlathe_ir::{Constant, Result, Type, limits};

use super::{Attrs, Stored, StoredBlocks, StoredQuantization};

/// A position among a graph's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(pub usize);

/// An input, a weight, or the result of a node.
#[derive(Clone, Debug, Default)]
pub struct Value {
    pub name: String,
    pub stored: Stored,
    /// The elements, for a weight or a constant node's result.
    pub constant: Option<Constant>,
    /// Why the elements cannot be taken at face value, where the file does not say what they stand for.
    pub encoding: Option<&'static str>,
    pub quantization: Option<Box<StoredQuantization>>,
    pub blocks: Option<Box<StoredBlocks>>,
    /// The file's name for a type of blocks, such as `Q4_K`, and the bytes of the blocks that `constant` decodes.
    pub block_type: Option<(&'static str, u64)>,
    /// The least and the greatest element that were seen in calibration, if the file tells.
    pub range: Option<[f32; 2]>,
    /// What else the file says of it, which is only shown.
    pub remarks: Vec<(&'static str, String)>,
    /// The value's real type, where it is lowered to what it stands for.
    pub shown_as: Option<Type>,
}

/// One use of one of the format's ops.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub op: String,
    /// The op's name in the file, where that is not `op`.
    pub spelling: Option<String>,
    pub attrs: Attrs,
    /// What else the file says of the node, which is shown and never lowered. One with the name of an attribute is
    /// shown in its place.
    pub remarks: Attrs,
    /// `None` is an optional input that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<ValueId>,
    /// Positions of nodes that must run first.
    pub after: Vec<usize>,
    /// The branches of a branch; or the condition and the body of a loop. Their ports go by position.
    pub regions: Vec<Graph>,
    pub role: Role,
}

impl Node {
    /// The op's name as the user knows it from the file.
    pub fn shown_op(&self) -> &str {
        self.spelling.as_ref().unwrap_or(&self.op)
    }
}

/// A reader may add a node that is lowered in place of some of the file's, which are still the ones shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Both,
    Shown,
    Lowered,
    /// An added node that is itself part of another's region.
    Neither,
}

impl Role {
    pub fn is_shown(self) -> bool {
        matches!(self, Self::Both | Self::Shown)
    }

    pub fn is_lowered(self) -> bool {
        matches!(self, Self::Both | Self::Lowered)
    }
}

/// An input or an output of a graph.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub value: ValueId,
}

/// A model's graph, or a region of one of its nodes. The nodes may come in any order.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Positions of nodes that run for their effect, whatever the outputs need.
    pub effects: Vec<usize>,
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl IndexMut<ValueId> for Graph {
    fn index_mut(&mut self, id: ValueId) -> &mut Value {
        &mut self.values[id.0]
    }
}

impl Graph {
    pub fn add_value(&mut self, name: impl Into<String>, stored: Stored) -> ValueId {
        self.values.push(Value { name: name.into(), stored, ..Value::default() });
        ValueId(self.values.len() - 1)
    }

    pub fn add_constant(&mut self, name: impl Into<String>, constant: Constant) -> ValueId {
        let id = self.add_value(name, Stored::from(&constant.ty()));
        self[id].constant = Some(constant);
        id
    }

    pub fn add_node(&mut self, node: Node) -> Result<()> {
        ensure_limit!(self.nodes.len() < limits::NODES, "the graph is past the limit of {} nodes", limits::NODES);
        let results = node.outputs.len();
        ensure_limit!(
            results <= limits::RESULTS,
            "node \"{}\" is past the limit of {} results",
            node.name,
            limits::RESULTS
        );
        self.nodes.push(node);
        Ok(())
    }
}

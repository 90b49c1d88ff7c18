//! What a format must do to be edited in place. This crate knows no format by name.
//!
//! A format's [`Tree`] holds every field of a file, known or not. It gives a [`Graph`] of what edits change: names,
//! wires, types and constants. Each item there remembers its [`Origin`]. To write, the tree copies each record that
//! the graph still has, and changes only the fields in which the two differ. The result is [`Pieces`], in which weights
//! are still ranges of the source.
//!
//! `wiring` walks and prunes a graph, [`Op`] describes what can be inserted, and [`protobuf`] is the tree of the
//! formats that are protobuf messages.

#[macro_use]
extern crate tensorlathe_ir;

mod graph;
mod ops;
mod pieces;
pub mod protobuf;
mod wiring;

use std::sync::Arc;

use tensorlathe_files::{File, Files};
use tensorlathe_format::source::Source;
use tensorlathe_ir::{DType, Result};

pub use graph::{Data, Graph, Node, NodeId, Origin, Port, PortKind, Tensor, TensorId, WeightPlace, unused_name};
pub use ops::{Attribute, Kind, Op, Operand};
pub use pieces::{Piece, PieceWriter, Pieces, Sink};

/// The records of a model's file, and of the files that have been joined to it.
pub trait Tree: Send + Sync {
    fn traits(&self) -> &'static Traits;

    /// This tree with one more file, and that file's graph. `source` is what the format's reader made of it.
    fn read(&self, main: &File, all: &Files, source: &Source) -> Result<(Arc<dyn Tree>, Graph)>;

    /// The format's ops, in the version that the first file has.
    fn ops(&self) -> Vec<Op>;

    fn op(&self, name: &str) -> Option<Op>;

    /// Brings an edited graph into a form that the format can hold. Doing so twice changes nothing more.
    fn complete(&self, _graph: &mut Graph) -> Result<()> {
        Ok(())
    }

    /// Lays out a completed graph as the file `name`.
    fn write(&self, graph: &Graph, name: &str) -> Result<Saved>;
}

/// The files of an edited model. The model's comes first.
pub struct Saved {
    pub files: Vec<SavedFile>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct SavedFile {
    /// Its path from the model's folder.
    pub name: String,
    pub pieces: Pieces,
}

/// What the logic of the edits must know of a format.
pub struct Traits {
    pub naming: Naming,
    pub has_metadata: bool,
    pub moves_weights: bool,
    /// The type of the operands that hold sizes and axes.
    pub size_dtype: DType,
    /// Whether a 0 in a reshape's target copies the operand's size.
    pub zero_copies_size: bool,
    pub helpers: Helpers,
    /// The ops that may have sizes built into constant operands. An entry may name several, with spaces between them.
    pub size_rules: &'static [(&'static str, SizeRule)],
}

/// Which of nodes and tensors have names of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Both,
    /// A node goes by its first result, and the file refers to tensors by their positions.
    Tensors,
    /// A result goes by its node, and nodes may come in any order.
    Nodes,
}

/// The format's names for the ops that edits add by themselves.
pub struct Helpers {
    pub identity: Option<&'static str>,
    pub cast: &'static str,
    /// The cast's attribute that holds the type of its result.
    pub cast_target: &'static str,
    pub shape: &'static str,
    pub gather: &'static str,
    pub mul: &'static str,
    pub add: &'static str,
    pub broadcast: &'static str,
    pub reshape: &'static str,
}

/// How a constant operand depends on the shape of the node's data. Numbers are positions among the operands.
#[derive(Clone, Copy)]
pub enum SizeRule {
    /// The second operand is the shape that the first is given.
    Reshape,
    /// An operand is the result's shape, which has the data's sizes on some axes.
    ResultShape { data: usize, shape: usize },
    /// The second operand is where a slice starts, and the third has its lengths, with -1 for the rest.
    SliceLengths,
    /// The same with the ends. A further operand may say which axes they are for.
    SliceEnds { axes: Option<usize> },
    /// The operands have the same sizes on all axes but one.
    Concatenation,
    /// Two operands are lined up by their last axes.
    Broadcasting,
    /// The second operand picks slices of the first, along the attribute `axis`.
    Gather,
}

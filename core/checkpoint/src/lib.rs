//! Weights without a graph: safetensors, PyTorch's checkpoints, GGUF and .npz, each as a list of named tensors.
//!
//! A [`Checkpoint`] is no `Model`, since it has nothing to lower or to run. A host first asks `Model::open`, and gives
//! the files to [`Checkpoint::instead_of`] if that fails. So the page fetches none of this code for a model.
//!
//! - `find` picks the checkpoint among a set of files, and `safetensors`, `pickle`, `gguf` and `npz` read one.
//! - `entry` is one tensor, whose elements stay in the file.
//! - `report` and `tree` describe a checkpoint, and `export` says how to get a graph for it.
//! - `compare` pairs the tensors of two checkpoints, and `convert` writes one as safetensors.

#[macro_use]
extern crate tensorlathe_ir;

mod checkpoint;
mod compare;
mod convert;
mod entry;
mod export;
mod find;
mod gguf;
mod npz;
mod pickle;
mod report;
mod safetensors;
mod tree;
mod wording;

pub use checkpoint::{Checkpoint, Kind};
pub use compare::{Comparison, Counts, Difference};
pub use entry::Entry;
pub use report::{Global, Query, Report, TensorInfo, Totals};
pub use tree::{ROWS_SHOWN, Row, Rows, Tree, Unfolding};
pub use wording::counted;

//! Weights without a graph: safetensors, PyTorch's checkpoints, GGUF and .npz, each as a list of named tensors.
//!
//! A [`Checkpoint`] is no `Model`, since it has nothing to lower or to run. A host first asks `Model::open`, and gives
//! the files to [`Checkpoint::instead_of`] if that fails. So the page fetches none of this code for a model.
//!
//! - `find` picks the checkpoint among a set of files, and `pickle`, `npz` and the crate of weight files read one.
//! - `report` and `tree` describe a checkpoint, and `export` says how to get a graph for it.
//! - `compare` pairs the tensors of two checkpoints, and `convert` writes one as safetensors.

#[macro_use]
extern crate tensorlathe_ir;

mod checkpoint;
mod compare;
mod convert;
mod export;
mod find;
mod npz;
mod pickle;
mod report;
mod tree;
mod wording;

pub use checkpoint::{Checkpoint, Kind};
pub use compare::{Comparison, Counts, Difference};
pub use report::{Global, Query, Report, TensorInfo, Totals};
pub use tensorlathe_weight_files::Entry;
pub use tree::{ROWS_SHOWN, Row, Rows, Tree, Unfolding};
pub use wording::counted;

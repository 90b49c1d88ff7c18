//! The intermediate representation that every model is lowered to, and the errors that every crate reports.
//!
//! A [`Graph`] is typed SSA over a few [primitives](prim). Its sizes are expressions ([`Dim`]), and its weights are
//! descriptions of data ([`Constant`]). This crate knows no file format, and has no kernels.
//!
//! - `types` holds element types, symbolic sizes and tensors, and knows nothing of graphs.
//! - [`prim`] holds the primitives with their rules, and the graphs and constants that are made of them.
//! - `error` and [`refusal`] report what went wrong, and [`limits`] says how much input is too much.
//! - [`interrupt`] lets a host stop long work.

#[macro_use]
mod error;

pub mod interrupt;
pub mod limits;
pub mod prim;
pub mod refusal;
mod types;

pub use error::{Error, ErrorKind, Result};
pub use prim::blocks::{BlockMatrix, Blocks, Grid};
pub use prim::constant::{Constant, Kernel};
pub use prim::encoding::{Encoding, PackedIntegers};
pub use prim::graph::{Graph, Mark, Node, NodeId, Port, State, ValueId};
pub use prim::packing::{Packing, pack_codes};
pub use prim::quantization::{Quantization, StoredForm};
pub use prim::verify::verify;
pub use types::{Atom, Blob, DType, Dim, Element, FileRange, Symbol, Tensor, Type, element_count, list};

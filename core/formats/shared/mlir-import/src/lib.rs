//! Turns a tree of MLIR ops into a source graph, whether its dialect is StableHLO's, TensorFlow's or TFLite's.
//!
//! This crate is shared by the StableHLO and MLIR formats, and by TensorFlow's `XlaCallModule`. Modules and functions
//! are described at <https://mlir.llvm.org/docs/Dialects/Func/>.

#[macro_use]
extern crate tensorlathe_ir;

mod entry;
mod import;
pub mod jax;

pub use entry::{ImportedEntry, entry_names, import_entry, module_of, port_attr};
pub use import::{Binding, Body, Module, values};

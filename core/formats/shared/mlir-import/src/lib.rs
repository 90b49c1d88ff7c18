//! Turns a tree of MLIR ops into a source graph, whether its dialect is StableHLO's, TensorFlow's or TFLite's.
//!
//! This crate is shared by the StableHLO and MLIR formats, and by TensorFlow's `XlaCallModule`. Modules and functions
//! are described at <https://mlir.llvm.org/docs/Dialects/Func/>.
//!
//! `module` finds the functions, and `entry` picks one and names its inputs and outputs, with `ports` and `jax`.
//! `body` walks the function's ops and inlines its calls, and `nodes` makes a node of each op that is left. `binding`
//! is what a name in the text stands for on the way.

#[macro_use]
extern crate tensorlathe_ir;

mod binding;
mod body;
mod entry;
pub mod jax;
mod module;
mod nodes;
mod ports;

pub use binding::{Binding, values};
pub use body::Body;
pub use entry::{ImportedEntry, entry_names, import_entry};
pub use module::{Module, module_of};

//! Language models that come as weights and settings, with no graph: a Hugging Face folder, or a GGUF file.
//!
//! Both are read into a [`Network`]: an [`Architecture`] from the table, its [`Settings`], and a weight for each of its
//! [`Part`]s. [`Network::source`] builds a graph of that, with the inputs and outputs that an [`Interface`] asks for.
//! What each architecture computes is defined by its model in <https://github.com/huggingface/transformers>.
//!
//! - `table` has the architectures, and `parts` the places that a weight can have in one.
//! - `graph` wires the parts that a network has, `ports` gives that its inputs, and `rules` lowers its few ops.

#[macro_use]
extern crate tensorlathe_ir;

mod graph;
mod interface;
mod network;
mod parts;
mod ports;
mod rotary;
mod rules;
mod runs;
mod settings;
mod table;
mod wiring;

pub use interface::{Cache, Interface, Logits, names};
pub use network::{Network, Origin, Weight};
pub use parts::{Part, Place};
pub use rotary::{Rotary, Scaling};
pub use rules::DIALECT;
pub use settings::{Activation, Head, Pooling, Settings};
pub use table::{ARCHITECTURES, Architecture, Norm, Sliding};

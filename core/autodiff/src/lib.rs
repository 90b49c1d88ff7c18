//! Reverse-mode differentiation of primitives. Where a function has a kink or a tie, the gradient is TensorFlow's.
//!
//! It works inside a [`Builder`](tensorlathe_builder::Builder), on nodes that are already there. Two kinds of marker
//! guide it (see the builder's `markers.rs`), and [`unmarked`] takes them out afterwards.
//!
//! `backward` walks the nodes in reverse and adds up each value's gradients. For each node, `step` picks the rule of
//! its primitive from `elementwise`, `movement`, `reductions`, `windows` or `control`. `shapes` holds what those share.
//! In every rule, `s` is the step, `x` an operand, `y` the result and `g` the result's gradient.
//!
//! `twin` rebuilds a quantized graph in floats, for gradients that are to explain it.

#[macro_use]
extern crate tensorlathe_ir;

mod backward;
mod control;
mod elementwise;
mod movement;
mod reductions;
mod shapes;
mod step;
mod twin;
mod windows;

pub use backward::{backward, through, unmarked};
pub use twin::float_twin;

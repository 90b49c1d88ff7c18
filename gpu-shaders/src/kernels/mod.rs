//! The kernels, by family. Each builds the shaders for an op and queues them on the device.
//!
//! A kernel gives `None` if it cannot do its op, which the CPU then takes, or if a shader has yet to be compiled, after
//! which it is called again. By convention `x` is the operand or the operands, and `out` is room for the result.

mod alignment;
mod attention;
mod cache;
mod elementwise;
mod expression;
mod finish;
mod gemm;
mod integer;
mod integer_product;
mod launch;
mod movement;
mod packed;
mod recurrence;
mod rotary;
mod rows;
mod search;
mod support;
mod tiling;
mod window;

pub use cache::write;
pub use launch::launch;
pub use movement::dense;
pub use support::has_kernel;

/// Some drivers end a shader's loops after 65,535 turns in all, and say nothing.
const MOST_TURNS: usize = 60_000;

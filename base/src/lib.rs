//! The IR, the CPU kernels and the executor. Use `tensorlathe-core`, which exports the stable part of this.
//!
//! They are a crate of their own so that the site can compile them for speed, and all the rest for size.

#[macro_use]
mod error;

pub mod cpu;
pub mod exec;
pub mod interrupt;
pub mod ir;
pub mod limits;
pub mod prim;
pub mod refusal;

pub use error::{Error, ErrorKind, Result};

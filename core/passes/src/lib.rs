//! Passes over the graph of primitives.
//!
//! A pass rebuilds the graph, node by node, through the builder. So every pass also folds constants, shares common
//! subexpressions and leaves out dead code, and a rule that declines leaves nothing half done.
//!
//! - `rewriting` is what passes are made of: [`rewrite`], which applies a rule to each node, and the pattern matcher.
//! - [`layers`], [`transformer`] and [`native`] put coarse ops in the place of the arithmetic that an exporter has
//!   written for them.
//! - `dilate`, `merge`, `fuse`, `layout` and `clean` simplify a graph. [`lists`] takes lists out of loops, and
//!   `cache_scatter` the transposes from around a write into a cache.
//! - [`decompose`], [`low_rank`], [`fft`] and [`widen`] express what a target lacks in ops that it has.
//! - [`quantized`] and [`half_weights`] deal with how values are stored, and [`images`] with the layout of a model's
//!   inputs and outputs. [`pictures`] puts the scaling of an input into the graph.
//! - [`integer`] puts ops on bytes in the place of quantized ones, for a run.
//! - [`Pipeline`] orders the passes of a conversion, [`kernels`] those before a run, and [`run`] takes them by name.
//!   A [`Profile`] names the runtime that a conversion is for.

#[macro_use]
extern crate tensorlathe_ir;

mod by_name;
mod cache_scatter;
mod clean;
pub mod decompose;
mod dilate;
pub mod fft;
mod fuse;
pub mod half_weights;
pub mod images;
pub mod integer;
pub mod kernels;
pub mod layers;
mod layout;
pub mod lists;
pub mod low_rank;
mod merge;
pub mod native;
mod op_names;
pub mod pictures;
mod pipeline;
mod profile;
pub mod quantized;
mod rewriting;
pub mod transformer;
pub mod widen;

pub use by_name::{PASSES, run};
pub use clean::clean;
pub use native::FusedOp;
pub use pipeline::{Change, Pipeline};
pub use profile::Profile;
pub use quantized::accumulators;
pub use rewriting::{Rewriter, any_node, everywhere, rewrite, rewrite_all};

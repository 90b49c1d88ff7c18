//! MLIR text, in TensorFlow's `tf` and `tfl` dialects and in `prim`, which is the graph of primitives.
//!
//! ```text
//! func.func @main(%x: tensor<?x4xf32, ["batch"]>) -> (tensor<?x4xf32, ["batch"]> {tensorlathe.name = "y"}) {
//!   %0 = "prim.unary"(%x) {kind = "relu"} : (tensor<?x4xf32, ["batch"]>) -> tensor<?x4xf32, ["batch"]>
//!   return %0 : tensor<?x4xf32, ["batch"]>
//! }
//! ```
//!
//! In `prim`, a type's encoding lists the expressions of its `?` sizes.

mod import;
mod lower;
mod parse;
mod parse_attrs;
mod print;
mod read;
mod syntax;
mod text;
mod write;

pub use read::{read, read_functions};
use serde::{Deserialize, Serialize};

use super::{tf, tflite};
use crate::Result;
use crate::ir::Graph;
use crate::passes::Pipeline;
use crate::source::Source;

const NAME_ATTR: &str = "tensorlathe.name";

/// A dialect of MLIR text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dialect {
    /// Tensorlathe's own primitives.
    #[default]
    Prim,
    /// TensorFlow's ops.
    Tf,
    /// TFLite's ops.
    Tfl,
}

pub const DIALECT: crate::lower::Dialect = crate::lower::Dialect {
    rules: &[],
    multi_rules: &[lower::RULES],
    shape_rules: &[],
    includes: &[&tf::DIALECT, &tflite::DIALECT],
    ..tf::DIALECT
};

/// The dialect that a source's ops are spelled in. That is `prim` for all but MLIR text.
pub fn dialect_of(source: &Source) -> Dialect {
    let has = |prefix: &str| {
        source.format == crate::Format::Mlir
            && source.graph.nodes.iter().any(|node| node.shown_op().starts_with(prefix))
    };
    [("tfl.", Dialect::Tfl), ("tf.", Dialect::Tf)]
        .into_iter()
        .find(|(prefix, _)| has(prefix))
        .map_or(Dialect::Prim, |(_, own)| own)
}

pub fn write(graph: &Graph, dialect: Dialect, pipeline: &Pipeline) -> Result<String> {
    match dialect {
        Dialect::Prim => print::print(graph),
        Dialect::Tf => write::write(&tf::raise(graph, pipeline)?, dialect),
        Dialect::Tfl => write::write(&tflite::raise(graph, pipeline)?, dialect),
    }
}

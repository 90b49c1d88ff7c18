//! MLIR text, in StableHLO, in TensorFlow's `tf` and `tfl` dialects, and in `prim`, which is the graph of primitives.
//!
//! ```text
//! func.func @main(%x: tensor<?x4xf32, ["batch"]>) -> (tensor<?x4xf32, ["batch"]> {tensorlathe.name = "y"}) {
//!   %0 = "prim.unary"(%x) {kind = "relu"} : (tensor<?x4xf32, ["batch"]>) -> tensor<?x4xf32, ["batch"]>
//!   return %0 : tensor<?x4xf32, ["batch"]>
//! }
//! ```
//!
//! In `prim`, a type's encoding lists the expressions of its `?` sizes.

pub mod import;
mod lower;
mod parse;
mod parse_attrs;
mod parse_stablehlo;
mod print;
mod read;
pub mod syntax;
pub mod text;
mod write;

pub use parse::parse;
pub use read::{module_of, port_attr, read, read_functions};
use serde::{Deserialize, Serialize};

use super::{stablehlo, tf, tflite};
use crate::Result;
use crate::ir::Graph;
use crate::passes::Pipeline;
use crate::source::Source;

pub const NAME_ATTR: &str = "tensorlathe.name";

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
    /// StableHLO, as JAX and XLA take it.
    StableHlo,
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
        matches!(source.format, crate::Format::Mlir | crate::Format::StableHlo)
            && source.graph.nodes.iter().any(|node| node.shown_op().starts_with(prefix))
    };
    [("tfl.", Dialect::Tfl), ("tf.", Dialect::Tf), ("stablehlo.", Dialect::StableHlo)]
        .into_iter()
        .find(|(prefix, _)| has(prefix))
        .map_or(Dialect::Prim, |(_, own)| own)
}

pub fn write(graph: &Graph, dialect: Dialect, pipeline: &Pipeline) -> Result<String> {
    match dialect {
        Dialect::Prim => print::print(graph),
        Dialect::StableHlo => stablehlo::write(&stablehlo::raise(graph, pipeline)?),
        Dialect::Tf => write::write(&tf::raise(graph, pipeline)?, dialect),
        Dialect::Tfl => write::write(&tflite::raise(graph, pipeline)?, dialect),
    }
}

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
//!
//! The text is a container, so this crate uses the formats whose ops it holds. Its syntax is specified at
//! <https://mlir.llvm.org/docs/LangRef/>, and the dialects at <https://www.tensorflow.org/mlir/dialects>.
//!
//! `detect` recognises a text, `read` imports it, and `lower` has the rules of `prim`. `target` picks a dialect to
//! convert to: `write` prints `tf` and `tfl`, and `write_prim` prints `prim`.

#[macro_use]
extern crate tensorlathe_ir;

mod detect;
mod lower;
mod read;
mod target;
mod write;
mod write_prim;

use tensorlathe_format::Plugin;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::FormatId;
pub use write_prim::print;

const ID: FormatId = FormatId("mlir");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::MlirReader), target: Some(&target::MlirTarget) };

static DIALECT: Dialect = Dialect {
    multi_rules: &[lower::RULES],
    includes: &[&tensorlathe_tensorflow_ops::DIALECT, &tensorlathe_tflite::DIALECT],
    is_dropped: tensorlathe_tensorflow_ops::is_dropped,
    quantized_types: Some(tensorlathe_stablehlo_ops::QUANTIZED_TYPES),
    ..Dialect::EMPTY
};

//! TensorFlow's ops: their lowering rules, and the protobuf messages that hold their attributes.
//!
//! This crate is shared, since these ops occur in TensorFlow's files, in TF.js graphs, in MLIR text and, as Flex ops,
//! in TFLite. TFLite's ops and Keras's layers also take their meaning from them, and use the rules in [`common`]. The
//! ops are specified at <https://www.tensorflow.org/api_docs/python/tf/raw_ops>.
//!
//! [`DIALECT`] gathers the rules. `lower` has those for arithmetic and arrays, each `lower_…` file has one further
//! family, and `shapes` types the ops that cannot be run. [`proto`] and [`fields`] are generated from
//! `proto/tensorflow.proto`. [`attrs`] reads attributes from those messages, and [`variables`] finds a graph's
//! variables for its reader.

#[macro_use]
extern crate tensorlathe_ir;

pub mod attrs;
pub mod common;
pub mod fields;
mod lower;
mod lower_color;
mod lower_control;
mod lower_fused;
mod lower_math;
mod lower_nn;
mod lower_quantized;
mod lower_ragged;
mod lower_ranges;
mod lower_resize;
mod lower_search;
mod lower_sparse;
pub mod lower_state;
pub mod lower_tables;
mod lower_xla;
mod shapes;
pub mod variables;
mod vocabulary;

use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::Node;

pub use crate::lower_resize::resize_bicubic;

/// The part of TensorFlow's protobuf messages that is read or written.
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

pub static DIALECT: Dialect = Dialect {
    rules: &[
        lower::RULES,
        lower_color::RULES,
        lower_control::RULES,
        lower_fused::RULES,
        lower_math::RULES,
        lower_nn::RULES,
        lower_quantized::RULES,
        lower_ranges::RULES,
        lower_resize::RULES,
        lower_search::RULES,
        lower_sparse::RULES,
        lower_state::RULES,
        lower_tables::RULES,
        lower_xla::RULES,
    ],
    multi_rules: &[
        lower::MULTI_RULES,
        lower_control::MULTI_RULES,
        lower_fused::MULTI_RULES,
        lower_math::MULTI_RULES,
        lower_nn::MULTI_RULES,
        lower_ragged::MULTI_RULES,
        lower_ranges::MULTI_RULES,
        lower_search::MULTI_RULES,
        lower_sparse::MULTI_RULES,
        lower_state::MULTI_RULES,
        lower_xla::MULTI_RULES,
    ],
    shape_rules: shapes::RULES,
    // `XlaCallModule` holds a StableHLO module, which the reader inlines.
    includes: &[&tensorlathe_stablehlo_ops::DIALECT],
    is_dropped,
    lost_checks: &["Assert", "CheckNumerics", "Print", "PrintV2"],
    quantized_types: Some(tensorlathe_stablehlo_ops::QUANTIZED_TYPES),
    vocabulary: &vocabulary::VOCABULARY,
    ..Dialect::EMPTY
};

/// Whether a node only checks or prints, and gives nothing that is needed.
pub fn is_dropped(node: &Node) -> bool {
    matches!(node.op.as_str(), "Assert" | "PrintV2")
}

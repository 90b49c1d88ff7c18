//! StableHLO's ops: their lowering rules, and the one spelling that their many versions are brought to.
//!
//! This crate is shared, since these ops occur in StableHLO's files, in MLIR text and in TensorFlow's XLA ops.
//! They are specified at <https://openxla.org/stablehlo/spec>.
//!
//! `normalize` works on parsed ops, and `annotate` on the graph that they are imported into. Each `lower_*` file has
//! the rules of one family of ops. They read attributes with `attrs`, and regions that combine elements with
//! `combiner`. `indexing` is shared by gathers and scatters, `sliding` by all windows, and `elementwise` by the math.
//! `quantized_types` wraps every rule, so that a rule sees only floats in place of quantized tensors.

#[macro_use]
extern crate tensorlathe_ir;

mod annotate;
mod attrs;
mod combiner;
mod elementwise;
mod indexing;
mod lower_calls;
mod lower_convolution;
pub mod lower_index;
pub mod lower_linear;
mod lower_math;
mod lower_matrix;
mod lower_reduce;
mod lower_scatter;
pub mod lower_shape;
mod lower_sort;
mod lower_special;
pub mod lower_window;
mod normalize;
mod quantized_types;
mod sliding;
mod vocabulary;

pub use annotate::annotate;
pub use lower_calls::ASSERTION;
pub use normalize::{flatten_attrs, normalized, short_name};
pub use quantized_types::QUANTIZED_TYPES;
use tensorlathe_format::lower::Dialect;

pub static DIALECT: Dialect = Dialect {
    rules: &[
        lower_index::RULES,
        lower_linear::RULES,
        lower_convolution::RULES,
        lower_matrix::RULES,
        lower_math::RULES,
        lower_shape::RULES,
        lower_special::RULES,
        lower_window::RULES,
    ],
    multi_rules: &[
        lower_calls::RULES,
        lower_scatter::RULES,
        lower_linear::MULTI_RULES,
        lower_reduce::RULES,
        lower_sort::RULES,
        lower_window::MULTI_RULES,
    ],
    size_assertions: &[ASSERTION],
    quantized_types: Some(QUANTIZED_TYPES),
    vocabulary: &vocabulary::VOCABULARY,
    ..Dialect::EMPTY
};

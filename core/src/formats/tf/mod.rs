//! TensorFlow: frozen graphs and SavedModels.

mod attrs;
mod checkpoint;
mod flatten;
mod frames;
mod lower;
mod lower_control;
mod lower_nn;
mod read;
mod shapes;

pub use read::{read_graph, read_saved_model};

use crate::lower::Dialect;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

pub const DIALECT: Dialect = Dialect {
    rules: &[lower::RULES, lower_control::RULES, lower_nn::RULES],
    multi_rules: lower::MULTI_RULES,
    shape_rules: shapes::RULES,
    idle_attrs: None,
    is_dropped: |node| matches!(node.op.as_str(), "Assert" | "PrintV2"),
};

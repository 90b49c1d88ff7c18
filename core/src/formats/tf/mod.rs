//! TensorFlow: frozen graphs, MetaGraphs and SavedModels.

mod attrs;
mod checkpoint;
mod flatten;
mod frames;
mod json;
mod legalize;
mod lower;
mod lower_control;
mod lower_extra;
mod lower_nn;
mod lower_quantized;
mod lower_ragged;
mod lower_ranges;
mod lower_resize;
mod lower_search;
mod lower_sparse;
pub mod lower_state;
mod nodes;
mod ports;
mod raise;
mod read;
mod replicas;
mod shapes;
mod tables;
mod text;
mod variables;
mod write;
mod xla;

pub use attrs::{read_node, read_tensor};
pub use flatten::writes_variable;
pub use lower_resize::resize_bicubic;
pub use ports::deduce_ranks;
pub use raise::raise;
pub use read::{normalized, read_graph, read_json, read_meta_graph, read_saved_model, with_own_ports};
pub use text::transcode;
pub use variables::variables_of;
pub use write::{node_name, write};

use crate::lower::Dialect;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

pub const DIALECT: Dialect = Dialect {
    rules: &[
        lower::RULES,
        lower_control::RULES,
        lower_extra::RULES,
        lower_nn::RULES,
        lower_quantized::RULES,
        lower_ranges::RULES,
        lower_resize::RULES,
        lower_search::RULES,
        lower_sparse::RULES,
        lower_state::RULES,
        tables::RULES,
        xla::RULES,
    ],
    multi_rules: &[
        lower::MULTI_RULES,
        lower_control::MULTI_RULES,
        lower_extra::MULTI_RULES,
        lower_ragged::RULES,
        lower_ranges::MULTI_RULES,
        lower_search::MULTI_RULES,
        lower_sparse::MULTI_RULES,
        lower_state::MULTI_RULES,
        xla::MULTI_RULES,
    ],
    shape_rules: shapes::RULES,
    includes: &[&super::stablehlo::DIALECT],
    idle_attrs: None,
    is_dropped: |node| matches!(node.op.as_str(), "Assert" | "PrintV2"),
    coder: Some(super::stablehlo::CODER),
};

/// A warning of the ops that only check or print values, since no result holds them.
pub fn dropped_checks(source: &crate::source::Source) -> Option<String> {
    let ops = source.graph.all_nodes().map(|node| node.op.as_str());
    let dropped: std::collections::BTreeSet<&str> =
        ops.filter(|op| matches!(*op, "Assert" | "CheckNumerics" | "Print" | "PrintV2")).collect();
    let names = Vec::from_iter(dropped).join(" and ");
    (!names.is_empty()).then(|| format!("the {names} ops are left out, so the result checks and prints nothing"))
}

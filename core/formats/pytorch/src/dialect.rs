//! The tables of the rules for PyTorch's ops.

use tensorlathe_format::lower::{Dialect, Vocabulary};
use tensorlathe_format::source::{Attr, Graph, Node};

use crate::arguments::position_of;

pub static DIALECT: Dialect = Dialect {
    rules: &[
        crate::lower_symbolic::RULES,
        // Arithmetic
        crate::lower_arithmetic::RULES,
        crate::lower_creation::RULES,
        crate::lower_functions::RULES,
        crate::lower_products::RULES,
        crate::lower_reduce::RULES,
        // Moving elements
        crate::lower_views::RULES,
        crate::lower_copies::RULES,
        crate::lower_indexing::RULES,
        crate::lower_scatter::RULES,
        crate::lower_writes::RULES,
        // Layers
        crate::lower_attention::RULES,
        crate::lower_conv::RULES,
        crate::lower_norm::RULES,
        crate::lower_pool::RULES,
        crate::lower_resize::RULES,
    ],
    multi_rules: &[
        crate::lower_control::MULTI_RULES,
        crate::state::MULTI_RULES,
        // Arithmetic
        crate::lower_reduce::MULTI_RULES,
        // Moving elements
        crate::lower_views::MULTI_RULES,
        crate::lower_copies::MULTI_RULES,
        crate::lower_indexing::MULTI_RULES,
        // Layers
        crate::lower_attention::MULTI_RULES,
        crate::lower_norm::MULTI_RULES,
        crate::lower_pool::MULTI_RULES,
    ],
    includes: &[&RARE],
    idle_attrs: Some(&[
        "self",
        "input",
        "memory_format",
        "non_blocking",
        "requires_grad",
        "cudnn_enable",
        "cudnn_enabled",
    ]),
    is_dropped: crate::lower_symbolic::is_check,
    lost_checks: crate::lower_symbolic::LOST_CHECKS,
    around_rules: Some(crate::stored_types::AROUND_RULES),
    vocabulary: &Vocabulary { special_role: argument_name, ..Vocabulary::EMPTY },
    ..Dialect::EMPTY
};

/// The ops that few models have. The page downloads their rules only for those.
static RARE: Dialect = Dialect {
    rules: &[
        // Arithmetic
        crate::lower_rare_counting::RULES,
        crate::lower_rare_distances::RULES,
        crate::lower_rare_factors::RULES,
        crate::lower_rare_linalg::RULES,
        crate::lower_rare_losses::RULES,
        crate::lower_rare_order::RULES,
        crate::lower_rare_polynomials::RULES,
        crate::lower_rare_random::RULES,
        crate::lower_rare_special::RULES,
        // Moving elements
        crate::lower_rare_tensor::RULES,
        // Layers
        crate::lower_rare_fourier::RULES,
        crate::lower_rare_images::RULES,
        crate::lower_rare_quantized::RULES,
        crate::lower_rare_stft::RULES,
    ],
    multi_rules: &[
        // Arithmetic
        crate::lower_rare_counting::MULTI_RULES,
        crate::lower_rare_factors::MULTI_RULES,
        crate::lower_rare_linalg::MULTI_RULES,
        crate::lower_rare_losses::MULTI_RULES,
        crate::lower_rare_order::MULTI_RULES,
        crate::lower_rare_special::MULTI_RULES,
        // Moving elements

        // Layers
        crate::lower_rare_quantized::MULTI_RULES,
        crate::lower_rare_recurrent::MULTI_RULES,
    ],
    ..Dialect::EMPTY
};

/// The name that the op's schema has for the input at `position`.
fn argument_name(_graph: &Graph, node: &Node, position: usize) -> Option<String> {
    let is_that_input = |attr: &Attr| position_of(attr) == Some(position);
    let holds_it = |attr: &Attr| attr.as_list().unwrap_or(std::slice::from_ref(attr)).iter().any(is_that_input);
    let (name, _) = node.attrs.iter().find(|(_, attr)| holds_it(attr))?;
    Some(if name == "self" { "input".into() } else { name.clone() })
}

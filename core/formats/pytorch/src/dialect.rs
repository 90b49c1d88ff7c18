//! The tables of the rules for PyTorch's ops.

use tensorlathe_format::lower::{Dialect, Vocabulary};
use tensorlathe_format::source::{Attr, Graph, Node};

use crate::arguments::position_of;

pub static DIALECT: Dialect = Dialect {
    rules: &[
        crate::lower_basic::RULES,
        crate::lower_symbolic::RULES,
        // Arithmetic

        // Moving elements

        // Layers
    ],
    multi_rules: &[
        crate::lower_control::MULTI_RULES,
        crate::state::MULTI_RULES,
        // Arithmetic

        // Moving elements

        // Layers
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

        // Moving elements

        // Layers
    ],
    multi_rules: &[
        // Arithmetic

        // Moving elements

        // Layers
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

//! The table of Core ML's lowering rules, and the ways in which they read a node.

use tensorlathe_format::lower::{Cx, Dialect};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Result, ValueId};

use crate::codes::dtype_of_word;
use crate::{
    lower_control, lower_elementwise, lower_images, lower_indexing, lower_layers, lower_recurrent, lower_tensor,
    lower_weights, network_dialect, vocabulary,
};

pub static DIALECT: Dialect = Dialect {
    rules: &[
        lower_control::RULES,
        lower_elementwise::RULES,
        lower_images::RULES,
        lower_indexing::RULES,
        lower_layers::RULES,
        lower_tensor::RULES,
        lower_weights::RULES,
    ],
    multi_rules: &[
        lower_control::MULTI_RULES,
        lower_images::MULTI_RULES,
        lower_indexing::MULTI_RULES,
        lower_recurrent::MULTI_RULES,
        lower_tensor::MULTI_RULES,
        lower_weights::MULTI_RULES,
    ],
    includes: &[&network_dialect::DIALECT],
    idle_attrs: Some(&["classes", "dynamic_length", "seed", "sort", "validate_indices"]),
    vocabulary: &vocabulary::VOCABULARY,
    ..Dialect::EMPTY
};

/// An attribute's integers or switches. One alone counts as a list.
pub fn integers(c: &Cx, name: &str) -> Result<Option<Vec<i64>>> {
    match c.attr(name).and_then(Attr::as_int) {
        Some(only) => Ok(Some(vec![only])),
        None => c.ints(name),
    }
}

pub fn required_integers(c: &Cx, name: &str) -> Result<Vec<i64>> {
    integers(c, name)?.ok_or_else(|| invalid!("its parameter {name} is missing"))
}

/// The axes that the node names, or else all of its first input's.
pub fn axes_or_all(c: &Cx) -> Result<Vec<i64>> {
    let rank = c.rank(c.x()?) as i64;
    Ok(integers(c, "axes")?.unwrap_or_else(|| (0..rank).collect()))
}

/// The element type that an attribute names.
pub fn dtype_named(c: &Cx, name: &str, default: &'static str) -> Result<DType> {
    let word = c.text(name, default)?;
    let Some(dtype) = dtype_of_word(word).filter(|dtype| dtype.is_numeric()) else {
        unsupported!("its {name} \"{word}\" is not supported")
    };
    Ok(dtype)
}

/// An input in the element type of the first. From iOS 17 on, a weight may have another.
pub fn like_first(c: &Cx, position: usize) -> Result<Option<ValueId>> {
    let dtype = c.dtype(c.x()?);
    c.optional(position).map(|value| c.cast(value, dtype)).transpose()
}

pub fn required_like_first(c: &Cx, position: usize) -> Result<ValueId> {
    c.cast(c.arg(position)?, c.dtype(c.x()?))
}

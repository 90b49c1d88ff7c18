//! How a rule reads a layer's arguments, masks, weights and settings from its node.
//!
//! `assembler` describes how a node's inputs are laid out.

use tensorlathe_format::lower::Cx;
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

/// The first input. Layers compute in `float32`.
pub fn float_input(c: &Cx) -> Result<ValueId> {
    c.cast(c.x()?, DType::F32)
}

fn positional_count(c: &Cx) -> Result<usize> {
    Ok(c.int("_named", c.node.inputs.len() as i64)? as usize)
}

/// The arguments that are given by position, which must all be tensors.
pub fn positional(c: &Cx) -> Result<Vec<ValueId>> {
    (0..positional_count(c)?).map(|position| c.arg(position)).collect()
}

/// The position among the node's inputs that the attribute `marker` holds, if the node has it.
pub fn marked_position(c: &Cx, marker: &str) -> Result<Option<usize>> {
    Ok(usize::try_from(c.int(marker, -1)?).ok())
}

/// Where an argument that is a tensor lies among the node's inputs, whether it is given by position or by name.
pub fn position_of(c: &Cx, position: usize, name: &str) -> Result<Option<usize>> {
    let is_positional = position < positional_count(c)? && c.optional(position).is_some();
    Ok(marked_position(c, &format!("{name}_input"))?.or(is_positional.then_some(position)))
}

/// An argument that is a tensor, whether it is given by position or by name.
pub fn argument(c: &Cx, position: usize, name: &str) -> Result<Option<ValueId>> {
    Ok(position_of(c, position, name)?.and_then(|position| c.optional(position)))
}

/// An argument that is a tensor, if it is given by name.
pub fn named_argument(c: &Cx, name: &str) -> Result<Option<ValueId>> {
    const BEYOND_ALL_POSITIONS: usize = usize::MAX;
    argument(c, BEYOND_ALL_POSITIONS, name)
}

/// The mask that is the argument `name`, or else that of the input at `position`.
pub fn mask(c: &Cx, position: usize, name: &str) -> Result<Option<ValueId>> {
    let of_input = marked_position(c, &format!("_mask{position}"))?.and_then(|position| c.optional(position));
    let Some(mask) = named_argument(c, name)?.or(of_input) else { return Ok(None) };
    c.cast(mask, DType::Bool).map(Some)
}

/// The layer's weights, of which there must be `count`.
pub fn weights(c: &Cx, count: usize) -> Result<Vec<ValueId>> {
    let positions = c.int("_weights", 0)? as usize..c.int("_state", c.node.inputs.len() as i64)? as usize;
    if c.attr("quantization").is_some() {
        unsupported!("quantized layers are not supported");
    }
    ensure!(positions.len() == count, "it needs {count} weights, but the file has {} for it", positions.len());
    positions.map(|position| c.arg(position)).collect()
}

pub fn has_bias(c: &Cx) -> Result<bool> {
    Ok(c.int("use_bias", 1)? != 0)
}

pub fn kernel_and_bias(c: &Cx) -> Result<(ValueId, Option<ValueId>)> {
    let weights = weights(c, 1 + usize::from(has_bias(c)?))?;
    Ok((weights[0], weights.get(1).copied()))
}

/// Marks settings as read. A layer is refused if its rule leaves one of its settings unread.
pub fn ignore(c: &Cx, names: &[&str]) {
    for name in names {
        c.attr(name);
    }
}

/// What a nest of lists holds, in order.
fn leaves(attr: &Attr) -> Vec<&Attr> {
    let mut leaves = Vec::new();
    let mut pending = vec![attr];
    while let Some(attr) = pending.pop() {
        match attr {
            Attr::List(items) => pending.extend(items.iter().rev()),
            _ => leaves.push(attr),
        }
    }
    leaves
}

/// A setting that is an integer, or any nest of lists of them.
pub fn integers(c: &Cx, name: &str, default: &[i64]) -> Result<Vec<i64>> {
    let Some(attr) = c.attr(name) else { return Ok(default.to_vec()) };
    let integers: Option<Vec<i64>> = leaves(attr).into_iter().map(Attr::as_int).collect();
    integers.ok_or_else(|| invalid!("its setting {name} must be integers, not {attr}"))
}

/// A setting that is a number, or any nest of lists of them, as a constant.
pub fn literal(c: &Cx, name: &str, dtype: DType) -> Result<ValueId> {
    let attr = c.attr(name).ok_or_else(|| invalid!("its setting {name} is missing"))?;
    let first_list_of_each_depth = std::iter::successors(attr.as_list(), |items| items.first()?.as_list());
    let shape: Vec<usize> = first_list_of_each_depth.map(<[Attr]>::len).collect();
    let mut values = Vec::new();
    for leaf in leaves(attr) {
        let number = leaf.as_int().map(|integer| integer as f64).or(leaf.as_float().map(f64::from));
        values.push(number.ok_or_else(|| invalid!("its setting {name} must be numbers"))?);
    }
    Ok(c.constant(Tensor::from_floats(dtype, &shape, values.into_iter())?))
}

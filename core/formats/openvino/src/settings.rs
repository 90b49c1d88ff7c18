//! What all rules use to read a node's attributes, and the operands that only set something.

use tensorlathe_format::lower::{Cx, only};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

/// The attribute that holds the number of a node's op set. Each layer of a file names one.
pub const OPSET: &str = "opset";

pub fn opset(c: &Cx) -> Result<i64> {
    c.required_int(OPSET)
}

/// The items of a list. The file spells a list of one as that item, and leaves an empty one out.
fn items<'a>(c: &Cx<'a>, name: &str) -> &'a [Attr] {
    c.attr(name).map_or(&[], |attr| attr.as_list().unwrap_or(std::slice::from_ref(attr)))
}

pub fn ints(c: &Cx, name: &str) -> Result<Vec<i64>> {
    let ints: Option<Vec<i64>> = items(c, name).iter().map(Attr::as_int).collect();
    ints.ok_or_else(|| invalid!("its attribute {name} must be a list of integers"))
}

/// A list that has `count` items, which are `default` if it is empty.
pub fn ints_or(c: &Cx, name: &str, default: i64, count: usize) -> Result<Vec<i64>> {
    let given = ints(c, name)?;
    ensure!(given.is_empty() || given.len() == count, "its attribute {name} must have {count} numbers");
    Ok(if given.is_empty() { vec![default; count] } else { given })
}

pub fn floats(c: &Cx, name: &str) -> Result<Vec<f32>> {
    let floats: Option<Vec<f32>> = items(c, name).iter().map(Attr::as_float).collect();
    floats.ok_or_else(|| invalid!("its attribute {name} must be a list of numbers"))
}

/// A choice among words, in lower case. Files have both cases.
pub fn word(c: &Cx, name: &str, default: &'static str) -> Result<String> {
    Ok(c.text(name, default)?.to_ascii_lowercase())
}

/// A switch that is on by default.
pub fn is_on(c: &Cx, name: &str) -> Result<bool> {
    Ok(c.int(name, 1)? != 0)
}

/// `x` in the type that the attribute `name` gives, which is `int64` by default.
pub fn as_index_type(c: &Cx, x: ValueId, name: &str) -> Result<ValueId> {
    c.cast(x, c.dtype_attr(name, DType::I64)?)
}

/// The one size that an input holds.
pub fn size_at(c: &Cx, position: usize) -> Result<Dim> {
    only(c.sizes_at(position)?)
}

/// The axis of the first input that another input names.
pub fn axis_at(c: &Cx, position: usize) -> Result<usize> {
    c.axis(c.x()?, c.int_at(position)?)
}

/// The axes of the first input that another input lists, or if that is left out its first `count`.
pub fn axes_at(c: &Cx, position: usize, count: usize) -> Result<Vec<usize>> {
    let axes = if c.optional(position).is_some() { c.ints_at(position)? } else { (0..count as i64).collect() };
    ensure!(axes.len() == count, "it has {} axes for {count} values", axes.len());
    axes.into_iter().map(|axis| c.axis(c.x()?, axis)).collect()
}

/// An input of one element, as a scalar.
pub fn scalar_at(c: &Cx, position: usize) -> Result<ValueId> {
    c.reshape(c.arg(position)?, vec![])
}

/// A size as an `int32` scalar.
pub fn size_value(c: &Cx, size: impl Into<Dim>) -> Result<ValueId> {
    c.sizes(DType::I32, &[], vec![size.into()])
}

/// The axes of `x` from `first` on.
pub fn axes_from(c: &Cx, x: ValueId, first: usize) -> Vec<i64> {
    (first as i64..c.rank(x) as i64).collect()
}

/// Refuses the way of broadcasting that only PaddlePaddle has.
pub fn check_broadcast(c: &Cx) -> Result<()> {
    match word(c, "auto_broadcast", "numpy")?.as_str() {
        "numpy" | "none" | "explicit" => Ok(()),
        other => unsupported!("the broadcast {other} is not supported"),
    }
}

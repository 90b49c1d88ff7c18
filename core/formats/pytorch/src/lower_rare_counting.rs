//! Lowers the ops that look elements up, count them, or find the distinct ones.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_format::source::Size;
use tensorlathe_ir::prim::{Binary, CumSum, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_reduce::with_axis;
use crate::promotion::{as_numbers, dtype_of_arguments, wide_input};

pub const RULES: &[(&str, Rule)] = &[
    ("bucketize", |c| search_sorted(c, "boundaries")),
    ("searchsorted", |c| search_sorted(c, "sorted_sequence")),
    ("isin", is_in),
    ("bincount", count_bins),
    ("histc", histogram),
];

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("_unique _unique2 unique_dim", unique), ("unique_consecutive unique_dim_consecutive", unique_consecutive)];

/// For each element, how many boundaries come before it. NaN comes after all.
fn search_sorted(c: &Cx, name: &str) -> Result<ValueId> {
    // A count does not depend on the boundaries' order.
    c.ignore(&["out_int32", "sorter"]);
    let dtype = dtype_of_arguments(c, &["self", name])?;
    let boundaries = c.get(name).tensor_as(dtype)?;
    let boundaries = if c.rank(boundaries) > 1 { c.unsqueeze(boundaries, &[-2])? } else { boundaries };
    let x = c.unsqueeze(c.get("self").tensor_as(dtype)?, &[-1])?;
    let is_right = c.get("right").flag()? | (c.get("side").or("left").text()? == "right");
    let mut is_before = c.binary(if is_right { Binary::LessEqual } else { Binary::Less }, boundaries, x)?;
    if dtype.is_float() {
        is_before = c.binary(Binary::Or, is_before, c.not_equal(x, x)?)?;
    }
    c.reduce(Reduction::Sum, c.cast(is_before, DType::I32)?, &[-1], false)
}

fn is_in(c: &Cx) -> Result<ValueId> {
    c.ignore(&["assume_unique"]);
    let sought = if c.get("element").is_given() { "element" } else { "elements" };
    let among = if c.get("test_element").is_given() { "test_element" } else { "test_elements" };
    let dtype = dtype_of_arguments(c, &[sought, among])?;
    let column = c.unsqueeze(c.get(sought).tensor_as(dtype)?, &[-1])?;
    let is_found =
        c.reduce(Reduction::Max, c.equal(column, c.flatten(c.get(among).tensor_as(dtype)?)?)?, &[-1], false)?;
    if c.get("invert").flag()? { c.unary(Unary::Not, is_found) } else { Ok(is_found) }
}

fn count_bins(c: &Cx) -> Result<ValueId> {
    let bins = c.cast(c.x()?, DType::I32)?;
    let needed = c.max(c.add(c.reduce(Reduction::Max, bins, &[0], false)?, 1.0)?, 0.0)?;
    let count = only(c.read_sizes(c.max(needed, c.get("minlength").or(0).tensor_as(DType::I32)?)?)?)?;
    let weights = match c.optional_tensor("weights")? {
        Some(weights) => c.cast(weights, c.result_dtype()?)?,
        None => c.filled(DType::I32, 1.0, c.dims(bins))?,
    };
    c.segments(weights, bins, count, Reduction::Sum)
}

/// Equal bounds stand for the range of the elements.
fn histogram(c: &Cx) -> Result<ValueId> {
    let x = c.flatten(wide_input(c)?)?;
    let count = c.get("bins").or(100).int()?;
    let mut low = c.get("min").or(0).tensor_as(c.dtype(x))?;
    let mut high = c.get("max").or(0).tensor_as(c.dtype(x))?;
    if c.get("min").or(0).float()? == c.get("max").or(0).float()? {
        let least = c.reduce(Reduction::Min, x, &[0], false)?;
        let greatest = c.reduce(Reduction::Max, x, &[0], false)?;
        let margin = c.cast(c.equal(least, greatest)?, c.dtype(x))?;
        low = c.sub(least, margin)?;
        high = c.add(greatest, margin)?;
    }
    let is_inside =
        c.binary(Binary::And, c.binary(Binary::LessEqual, low, x)?, c.binary(Binary::LessEqual, x, high)?)?;
    let place = c.div(c.mul(c.sub(x, low)?, count as f64)?, c.sub(high, low)?)?;
    let bins = c.min(c.cast(c.select(is_inside, place, 0.0)?, DType::I32)?, count as f64 - 1.0)?;
    c.segments(c.cast(is_inside, c.dtype(x))?, bins, count.into(), Reduction::Sum)
}

/// The input and its axis `dim`, or without that argument all its elements as a vector.
fn slices(c: &Cx) -> Result<(ValueId, usize)> {
    let x = as_numbers(c, c.x()?)?;
    with_axis(c, if c.get("dim").is_given() { x } else { c.flatten(x)? })
}

/// The results that are not asked for have whatever shape the file says, and nothing reads them.
fn unique_results(c: &Cx, [distinct, inverse, counts]: [ValueId; 3]) -> Result<Vec<ValueId>> {
    let has_axis = c.get("dim").optional(Argument::int)?.is_some();
    let inverse = if has_axis { inverse } else { c.reshape(inverse, c.dims(c.x()?))? };
    let mut results = vec![distinct];
    for ((result, name), stored) in
        [(inverse, "return_inverse"), (counts, "return_counts")].into_iter().zip(c.all_stored().skip(1))
    {
        let is_empty = !c.get(name).flag()? && stored.shape.as_deref().is_some_and(|shape| shape == [Size::Fixed(0)]);
        results.push(if is_empty { c.filled(DType::I64, 0.0, vec![Dim::ZERO])? } else { result });
    }
    Ok(results)
}

/// PyTorch sorts the distinct elements even if that is not asked for.
fn unique(c: &Cx) -> Result<Vec<ValueId>> {
    c.ignore(&["sorted"]);
    let (x, axis) = slices(c)?;
    let [distinct, _, inverse, counts] = c.unique_slices(x, axis, true)?;
    unique_results(c, [distinct, inverse, counts])
}

fn unique_consecutive(c: &Cx) -> Result<Vec<ValueId>> {
    let (x, axis) = slices(c)?;
    let length = c.dims(x).swap_remove(axis);
    let positions = c.iota(DType::I32, length.clone())?;
    let previous = c.gather(x, c.max(c.sub(positions, 1.0)?, 0.0)?, axis, 0)?;
    let other_axes: Vec<i64> = (0..c.rank(x) as i64).filter(|&other| other != axis as i64).collect();
    let differs = c.reduce(Reduction::Max, c.not_equal(x, previous)?, &other_axes, false)?;
    let starts_run = c.binary(Binary::Or, differs, c.equal(positions, 0.0)?)?;
    let distinct = c.compress(x, starts_run, axis)?;
    let runs = c.emit(CumSum { axis: 0, exclusive: false, reverse: false }, &[c.cast(starts_run, DType::I32)?])?;
    let inverse = c.sub(runs, 1.0)?;
    let ones = c.filled(DType::I32, 1.0, vec![length])?;
    unique_results(
        c,
        [distinct, inverse, c.segments(ones, inverse, c.dims(distinct).swap_remove(axis), Reduction::Sum)?],
    )
}

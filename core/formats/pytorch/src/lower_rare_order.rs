//! Lowers sorting, and the statistics that come from the order of elements. PyTorch puts NaN above all numbers.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{ArgReduce, Binary, NanOrder, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_arithmetic::{interpolate, on_any_type};
use crate::lower_reduce::{reduced_dims, size_as, with_axis};
use crate::promotion::{as_numbers, wide_input};

pub const RULES: &[(&str, Rule)] = &[
    ("argsort", |c| Ok(sort(c)?[1])),
    ("msort", |c| c.reshape(ascending(c, c.with_rank(c.x()?, 1)?, 0)?[0], c.dims(c.x()?))),
    ("quantile", |c| quantile(c, false)),
    ("nanquantile", |c| quantile(c, true)),
    ("cumprod", |c| scan(c, as_numbers(c, wide_input(c)?)?, &|a, b| c.mul(a, b))),
    ("logcumsumexp _logcumsumexp", |c| scan(c, wide_input(c)?, &|a, b| c.log_add_exp(a, b))),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("sort", sort),
    ("topk", top_k),
    ("kthvalue", |c| ranked(c, &|_| size_as(c, c.get("k").size()? - 1, DType::I32))),
    ("median", |c| ranked(c, &|sorted| median_rank(c, sorted, false))),
    ("nanmedian", |c| ranked(c, &|sorted| median_rank(c, sorted, true))),
    ("mode", |c| ranked(c, &|sorted| end_of_longest_run(c, sorted))),
    ("cummax", |c| running_extreme(c, Binary::Max)),
    ("cummin", |c| running_extreme(c, Binary::Min)),
];

/// The elements in a stable ascending order, and their `int32` positions.
fn ascending(c: &Cx, x: ValueId, axis: usize) -> Result<[ValueId; 2]> {
    let length = c.dims(x).swap_remove(axis);
    // A top-k descends, from NaN on. Negating its operand would still leave NaN first, so the axis is reversed instead.
    let [values, positions] = c.top_k(c.reverse(as_numbers(c, x)?, &[axis])?, length.clone(), axis, true)?;
    let positions = c.sub(size_as(c, length - 1, DType::I32)?, positions)?;
    Ok([c.reverse(values, &[axis])?, c.reverse(positions, &[axis])?])
}

fn sort(c: &Cx) -> Result<Vec<ValueId>> {
    c.ignore(&["stable"]);
    let (x, axis) = with_axis(c, as_numbers(c, c.x()?)?)?;
    let descends = c.get("descending").flag()?;
    let results = if descends { c.top_k(x, c.dims(x).swap_remove(axis), axis, true)? } else { ascending(c, x, axis)? };
    results.into_iter().map(|result| c.reshape(result, c.dims(c.x()?))).collect()
}

fn top_k(c: &Cx) -> Result<Vec<ValueId>> {
    c.ignore(&["sorted"]);
    let (x, axis) = with_axis(c, as_numbers(c, c.x()?)?)?;
    let count = c.get("k").size()?;
    let largest = c.get("largest").or(true).flag()?;
    let results = if largest || !c.dtype(x).is_float() {
        c.top_k(x, count, axis, largest)?
    } else {
        let [_, positions] = c.top_k(c.select(c.equal(x, x)?, x, f64::INFINITY)?, count, axis, false)?;
        let last = c.rank(x) - 1;
        [c.along(x, axis, |x| pick(c, x, c.move_axis(positions, axis, last)?))?, positions]
    };
    if c.rank(c.x()?) > 0 {
        return Ok(results.into());
    }
    results.into_iter().map(|result| c.reshape(result, vec![])).collect()
}

/// The elements at `positions` along the last axis.
fn pick(c: &Cx, x: ValueId, positions: ValueId) -> Result<ValueId> {
    let last = c.rank(x) - 1;
    let count = c.dims(positions).pop().unwrap_or(Dim::ONE);
    c.gather(x, c.broadcast_to(positions, [&c.dims(x)[..last], &[count]].concat())?, last, last)
}

/// The input with the axis `dim` last, or without that argument as one vector.
fn lanes(c: &Cx, x: ValueId) -> Result<ValueId> {
    let has_default_axis = c.is("kthvalue") || c.is("mode");
    let (x, axis) = with_axis(c, if c.get("dim").is_given() || has_default_axis { x } else { c.flatten(x)? })?;
    c.move_axis(x, axis, c.rank(x) - 1)
}

/// For each lane, the element whose rank `rank_of` works out from the sorted lanes, and its position.
fn ranked(c: &Cx, rank_of: &dyn Fn(ValueId) -> Result<ValueId>) -> Result<Vec<ValueId>> {
    let x = lanes(c, c.x()?)?;
    let last = c.rank(x) - 1;
    let sorted = ascending(c, x, last)?;
    let rank = rank_of(sorted[0])?;
    let dims = if c.is("kthvalue") || c.is("mode") { dims_along_one_axis(c)? } else { reduced_dims(c)? };
    let results = sorted.into_iter().take(c.node.outputs.len());
    results.map(|result| c.reshape(pick(c, result, rank)?, dims.clone())).collect()
}

/// The shape of a reduction whose axis is the last by default.
fn dims_along_one_axis(c: &Cx) -> Result<Vec<Dim>> {
    let (x, axis) = with_axis(c, c.x()?)?;
    let mut dims = c.dims(x);
    dims.remove(axis);
    if c.get("keepdim").flag()? && c.rank(c.x()?) > 0 {
        dims.insert(axis, Dim::ONE);
    }
    Ok(dims)
}

/// How many elements of each lane are not NaN, and how many there are in all.
fn counts(c: &Cx, x: ValueId) -> Result<[ValueId; 2]> {
    let numbers = c.reduce(Reduction::Sum, c.cast(c.equal(x, x)?, DType::I32)?, &[-1], true)?;
    Ok([numbers, size_as(c, c.dims(x).pop().unwrap_or(Dim::ONE), DType::I32)?])
}

/// The lower of the two in the middle. Unless NaN is ignored, the first NaN is the median.
fn median_rank(c: &Cx, sorted: ValueId, ignores_nan: bool) -> Result<ValueId> {
    let [numbers, length] = counts(c, sorted)?;
    let middle = c.div(c.max(c.sub(numbers, 1.0)?, 0.0)?, 2.0)?;
    if ignores_nan { Ok(middle) } else { c.select(c.less(numbers, length)?, numbers, middle) }
}

/// The rank of the last element in the first of the longest runs of equal ones.
fn end_of_longest_run(c: &Cx, sorted: ValueId) -> Result<ValueId> {
    let axis = c.rank(sorted) - 1;
    let ranks = c.iota(DType::I32, c.dims(sorted).swap_remove(axis))?;
    let previous = c.gather(sorted, c.max(c.sub(ranks, 1.0)?, 0.0)?, axis, 0)?;
    let starts = c.associative_scan(c.select(c.equal(sorted, previous)?, 0.0, ranks)?, axis, &|a, b| c.max(a, b))?;
    c.emit(ArgReduce { largest: true, axis, dtype: DType::I32, nan: NanOrder::Unspecified }, &[c.sub(ranks, starts)?])
}

fn quantile(c: &Cx, ignores_nan: bool) -> Result<ValueId> {
    let x = lanes(c, wide_input(c)?)?;
    let last = c.rank(x) - 1;
    let [sorted, _] = ascending(c, x, last)?;
    let shares = c.get("q").tensor_as(c.dtype(x))?;
    let [numbers, length] = counts(c, sorted)?;
    let mut rank = c.mul(c.flatten(shares)?, c.cast(c.max(c.sub(numbers, 1.0)?, 0.0)?, c.dtype(x))?)?;
    if !ignores_nan {
        rank = c.select(c.less(numbers, length)?, c.cast(numbers, c.dtype(x))?, rank)?;
    }
    let at = |rounding: Unary| pick(c, sorted, c.cast(c.unary(rounding, rank)?, DType::I32)?);
    let between = |weight| interpolate(c, at(Unary::Floor)?, at(Unary::Ceil)?, weight);
    let quantiles = match c.get("interpolation").or("linear").text()? {
        "linear" => between(c.sub(rank, c.unary(Unary::Floor, rank)?)?)?,
        "midpoint" => between(c.scalar(c.dtype(x), 0.5)?)?,
        "lower" => at(Unary::Floor)?,
        "higher" => at(Unary::Ceil)?,
        "nearest" => at(Unary::Round)?,
        other => bail!("\"{other}\" is not an interpolation"),
    };
    c.reshape(c.move_axis(quantiles, last, 0)?, [c.dims(shares), reduced_dims(c)?].concat())
}

fn scan(c: &Cx, x: ValueId, combine: &dyn Fn(ValueId, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let (lanes, axis) = with_axis(c, x)?;
    c.reshape(c.associative_scan(lanes, axis, combine)?, c.dims(x))
}

/// The extreme so far, and the last position that holds it.
fn running_extreme(c: &Cx, op: Binary) -> Result<Vec<ValueId>> {
    let extremes = scan(c, c.x()?, &|a, b| on_any_type(c, op, a, b))?;
    let (x, axis) = with_axis(c, c.x()?)?;
    let holds_extreme = c.binary(Binary::Or, c.equal(x, extremes)?, c.not_equal(x, x)?)?;
    let positions = c.lay_along(c.iota(DType::I32, c.dims(x).swap_remove(axis))?, axis, c.rank(x))?;
    let positions = scan(c, c.select(holds_extreme, positions, 0.0)?, &|a, b| c.max(a, b))?;
    Ok(vec![extremes, c.reshape(positions, c.dims(extremes))?])
}

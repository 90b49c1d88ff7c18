//! Lowers reductions and running sums.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{ArgReduce, Binary, CumSum, NanOrder, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_arithmetic::{binary, truth};
use crate::promotion::{as_numbers, promoted_input, real, wide_input, widened};

pub const RULES: &[(&str, Rule)] = &[
    ("sum", |c| reduce(c, Reduction::Sum, summand(c)?)),
    ("mean", |c| reduce(c, Reduction::Mean, promoted_input(c)?)),
    ("prod", |c| reduce(c, Reduction::Prod, as_numbers(c, promoted_input(c)?)?)),
    ("nansum", |c| reduce(c, Reduction::Sum, without_nan(c, summand(c)?)?)),
    ("nanmean", |c| {
        let x = wide_input(c)?;
        let count = reduce(c, Reduction::Sum, c.cast(c.equal(x, x)?, c.dtype(x))?)?;
        c.div(reduce(c, Reduction::Sum, without_nan(c, x)?)?, count)
    }),
    ("amax", |c| reduce(c, Reduction::Max, c.x()?)),
    ("amin", |c| reduce(c, Reduction::Min, c.x()?)),
    ("argmax", |c| extreme_position(c, true)),
    ("argmin", |c| extreme_position(c, false)),
    ("any _is_any_true", |c| quantify(c, Reduction::Max)),
    ("all _is_all_true", |c| quantify(c, Reduction::Min)),
    ("count_nonzero", |c| reduce(c, Reduction::Sum, c.cast(truth(c, c.x()?)?, DType::I32)?)),
    ("logsumexp special_logsumexp", |c| c.log_sum_exp(wide_input(c)?, &reduced_axes(c)?, keeps_dims(c)?)),
    ("sum_to_size", sum_to_size),
    ("cumsum", |c| {
        let (x, axis) = with_axis(c, summand(c)?)?;
        c.reshape(c.emit(CumSum { axis, exclusive: false, reverse: false }, &[x])?, c.dims(c.x()?))
    }),
    ("diff", differences),
    ("linalg_vector_norm frobenius_norm", |c| norm(c, c.get("ord").or(2.0).float()?)),
    ("norm", |c| norm(c, c.get("p").or(2.0).float()?)),
    ("linalg_norm linalg_matrix_norm", vector_or_matrix_norm),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("max", |c| extreme(c, true)),
    ("min", |c| extreme(c, false)),
    ("aminmax _aminmax", |c| Ok(vec![reduce(c, Reduction::Min, c.x()?)?, reduce(c, Reduction::Max, c.x()?)?])),
    ("var var_mean", |c| variance_and_mean(c).map(Vec::from)),
    ("std std_mean", |c| {
        let [variance, mean] = variance_and_mean(c)?;
        Ok(vec![c.unary(Unary::Sqrt, variance)?, mean])
    }),
];

/// `x`, and its axis `dim`, by default the last. PyTorch treats a scalar as a vector of one element here.
pub fn with_axis(c: &Cx, x: ValueId) -> Result<(ValueId, usize)> {
    let x = c.with_rank(x, 1)?;
    Ok((x, c.axis(x, c.get("dim").or(-1).int()?)?))
}

/// The first tensor's axes that `dim` names. No axes mean all, and a scalar has none, whatever `dim` says.
pub fn reduced_axes(c: &Cx) -> Result<Vec<i64>> {
    let axes = c.get("dim").optional(Argument::ints)?.unwrap_or_default();
    let rank = c.rank(c.x()?);
    Ok(if axes.is_empty() || rank == 0 { (0..rank as i64).collect() } else { axes })
}

pub fn keeps_dims(c: &Cx) -> Result<bool> {
    c.get("keepdim").flag()
}

/// The shape of a reduction's result.
pub fn reduced_dims(c: &Cx) -> Result<Vec<Dim>> {
    let axes = c.axis_set(c.x()?, &reduced_axes(c)?)?;
    let stand_in = keeps_dims(c)?.then_some(Dim::ONE);
    let reduced = |(axis, size): (usize, Dim)| if axes.contains(&axis) { stand_in.clone() } else { Some(size) };
    Ok(c.dims(c.x()?).into_iter().enumerate().filter_map(reduced).collect())
}

/// A size as a scalar.
pub fn size_as(c: &Cx, size: Dim, dtype: DType) -> Result<ValueId> {
    c.cast(c.sizes(DType::I64, &[], vec![size])?, dtype)
}

fn reduce(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &reduced_axes(c)?, keeps_dims(c)?)
}

/// What a sum adds up. Truths are counted in `int32`, for which the targets have more kernels than for `int64`.
fn summand(c: &Cx) -> Result<ValueId> {
    let x = promoted_input(c)?;
    let counts_truths = c.dtype(c.x()?) == DType::Bool && c.dtype(x) == DType::I64;
    as_numbers(c, if counts_truths { c.x()? } else { x })
}

fn without_nan(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.select(c.equal(x, x)?, x, 0.0)
}

/// For these alone, an empty list of axes reduces nothing.
fn quantify(c: &Cx, kind: Reduction) -> Result<ValueId> {
    let x = truth(c, c.x()?)?;
    let has_no_axes = c.get("dim").optional(Argument::ints)?.is_some_and(|axes| axes.is_empty());
    c.reduce(kind, x, &if has_no_axes { vec![] } else { reduced_axes(c)? }, keeps_dims(c)?)
}

fn extreme_position(c: &Cx, largest: bool) -> Result<ValueId> {
    let x = if c.get("dim").is_given() { c.x()? } else { c.flatten(c.x()?)? };
    let (x, axis) = with_axis(c, as_numbers(c, x)?)?;
    let positions = c.emit(ArgReduce { largest, axis, dtype: DType::I64, nan: NanOrder::Wins }, &[x])?;
    c.reshape(positions, reduced_dims(c)?)
}

/// The extreme of two tensors, of all elements, or along an axis and then with its positions.
fn extreme(c: &Cx, largest: bool) -> Result<Vec<ValueId>> {
    if c.get("other").is_given() {
        return Ok(vec![binary(c, if largest { Binary::Max } else { Binary::Min })?]);
    }
    let mut results = vec![reduce(c, if largest { Reduction::Max } else { Reduction::Min }, c.x()?)?];
    if c.get("dim").is_given() {
        results.push(extreme_position(c, largest)?);
    }
    Ok(results)
}

fn variance_and_mean(c: &Cx) -> Result<[ValueId; 2]> {
    let x = wide_input(c)?;
    let axes = reduced_axes(c)?;
    let by_bias = f64::from(c.get("unbiased").or(true).flag()?);
    let correction = c.get("correction").or(by_bias).float()?;
    let mean = c.reduce(Reduction::Mean, x, &axes, true)?;
    let squares = c.square(c.sub(x, mean)?)?;
    let variance = if correction == 0.0 {
        reduce(c, Reduction::Mean, squares)?
    } else {
        let dims = c.dims(x);
        let count = size_as(c, Dim::product(c.axis_set(x, &axes)?.iter().map(|&axis| &dims[axis])), c.dtype(x))?;
        c.div(reduce(c, Reduction::Sum, squares)?, c.max(c.sub(count, correction)?, 0.0)?)?
    };
    Ok([variance, c.reshape(mean, c.dims(variance))?])
}

/// Undoes a broadcast from `size`.
fn sum_to_size(c: &Cx) -> Result<ValueId> {
    let x = summand(c)?;
    let target = c.get("size").sizes()?;
    let Some(leading) = c.rank(x).checked_sub(target.len()) else { bail!("its size has more axes than its input") };
    let axes = (0..c.rank(x)).filter(|&axis| axis < leading || target[axis - leading].is(1));
    c.reshape(c.reduce(Reduction::Sum, x, &axes.map(|axis| axis as i64).collect::<Vec<_>>(), true)?, target)
}

/// Each element along `axis` but the first, and each but the last.
pub fn neighbours(c: &Cx, x: ValueId, axis: usize) -> Result<[ValueId; 2]> {
    let length = c.dims(x).swap_remove(axis);
    let pairs = (&length - 1).greatest(0);
    Ok([c.narrow(x, axis, length.least(1), &pairs)?, c.narrow(x, axis, 0, &pairs)?])
}

fn differences(c: &Cx) -> Result<ValueId> {
    let (x, axis) = with_axis(c, promoted_input(c)?)?;
    let order = c.get("n").or(1).int()?;
    let parts = [c.optional_tensor("prepend")?, Some(x), c.optional_tensor("append")?];
    if order == 0 {
        return Ok(x);
    }
    let parts = parts.into_iter().flatten().map(|part| c.cast(part, c.dtype(x))).collect::<Result<Vec<_>>>()?;
    let mut x = c.concat(&parts, axis as i64)?;
    for _ in 0..order {
        if c.dims(x)[axis].is(0) {
            break;
        }
        let [later, earlier] = neighbours(c, x, axis)?;
        x = if c.dtype(x) == DType::Bool { c.not_equal(later, earlier)? } else { c.sub(later, earlier)? };
    }
    Ok(x)
}

/// The norm of any order, of real floats.
pub fn vector_norm(c: &Cx, x: ValueId, order: f64, axes: &[i64], keep_dims: bool) -> Result<ValueId> {
    let x = c.cast(real(c, x)?, widened(c.dtype(x)))?;
    let sum = |terms| c.reduce(Reduction::Sum, terms, axes, keep_dims);
    let magnitudes = || c.unary(Unary::Abs, x);
    match order {
        0.0 => sum(c.cast(c.not_equal(x, 0.0)?, c.dtype(x))?),
        1.0 => sum(magnitudes()?),
        2.0 => c.unary(Unary::Sqrt, sum(c.square(x)?)?),
        // The norm of nothing is 0.
        f64::INFINITY => c.max(c.reduce(Reduction::Max, magnitudes()?, axes, keep_dims)?, 0.0),
        f64::NEG_INFINITY => c.reduce(Reduction::Min, magnitudes()?, axes, keep_dims),
        _ => c.pow(sum(c.pow(magnitudes()?, order)?)?, 1.0 / order),
    }
}

/// Real numbers that have the input's norms.
fn normed(c: &Cx) -> Result<ValueId> {
    c.ignore(&["dtype"]);
    let x = c.x()?;
    c.cast(if c.is_complex(x) { c.magnitude(c.complex_parts(x)?)? } else { x }, c.result_dtype()?)
}

fn norm(c: &Cx, order: f64) -> Result<ValueId> {
    vector_norm(c, normed(c)?, order, &reduced_axes(c)?, keeps_dims(c)?)
}

fn vector_or_matrix_norm(c: &Cx) -> Result<ValueId> {
    let x = normed(c)?;
    let axes = if c.is("linalg_norm") { reduced_axes(c)? } else { c.get("dim").or(vec![-2_i64, -1]).ints()? };
    let order = c.get("ord").or("fro");
    match (order.clone().text().ok(), &axes[..]) {
        (Some("fro"), _) => vector_norm(c, x, 2.0, &axes, keeps_dims(c)?),
        (Some(name), _) => unsupported!("the norm \"{name}\" needs singular values, which are not supported"),
        (None, &[rows, columns]) => {
            let norms = matrix_norm(c, x, order.float()?, [rows, columns])?;
            if keeps_dims(c)? { Ok(norms) } else { c.squeeze(norms, &c.axis_set(x, &axes)?) }
        }
        (None, _) => norm(c, order.float()?),
    }
}

/// The largest sum of a column's or a row's magnitudes, or for a negative order the least. The axes stay.
fn matrix_norm(c: &Cx, x: ValueId, order: f64, [rows, columns]: [i64; 2]) -> Result<ValueId> {
    let [summed, compared] = match order.abs() {
        1.0 => [rows, columns],
        f64::INFINITY => [columns, rows],
        _ => unsupported!("the matrix norm of order {order} needs singular values, which are not supported"),
    };
    vector_norm(c, vector_norm(c, x, 1.0, &[summed], true)?, f64::INFINITY.copysign(order), &[compared], true)
}

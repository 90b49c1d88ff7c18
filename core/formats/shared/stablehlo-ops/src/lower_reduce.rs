//! Lowers reductions, whatever their region does: <https://openxla.org/stablehlo/spec#reduce>.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{ArgReduce, Binary, NanOrder, Reduction, SliceAxis, permute};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::attrs::axes;
use crate::combiner::Combiner;
use crate::elementwise::{before_broadcast, compare};

pub const RULES: &[(&str, MultiRule)] = &[
    ("stablehlo.reduce", |c| {
        let args = c.args();
        let count = c.node.outputs.len();
        ensure!(count > 0 && args.len() >= 2 * count, "it needs a first value for each operand");
        let (operands, rest) = args.split_at(count);
        let (initial, captured) = rest.split_at(count);
        let combiner = Combiner::new(c, 0, operands, captured)?;
        reduce(c, &combiner, operands, initial, &axes(c, "dimensions", c.rank(operands[0]))?)
    }),
    ("stablehlo.map", |c| {
        let dims = c.dims(c.x()?);
        c.region(0, &c.args())?.into_iter().map(|x| c.broadcast_to(x, dims.clone())).collect()
    }),
];

/// Reduces the operands together, each from its `initial` value: with primitives that do the same if there are any, and
/// else by applying the region again and again.
pub fn reduce(
    c: &Cx,
    combiner: &Combiner,
    operands: &[ValueId],
    initial: &[ValueId],
    axes: &[usize],
) -> Result<Vec<ValueId>> {
    let dims = c.dims(operands[0]);
    let operands = combiner.cast_each(operands)?;
    let initial = combiner.cast_each(initial)?;
    let kept_axes: Vec<usize> = (0..dims.len()).filter(|axis| !axes.contains(axis)).collect();
    let result_dims = permute(&dims, &kept_axes);
    let initial_results = map_values(&initial, &|x| c.broadcast_to(x, result_dims.clone()))?;
    if axes.iter().any(|&axis| dims[axis].is(0)) {
        return Ok(initial_results);
    }
    if let Some(kind) = combiner.reduction() {
        let signed_axes: Vec<i64> = axes.iter().map(|&axis| axis as i64).collect();
        let reduced = c.reduce(kind, operands[0], &signed_axes, false)?;
        if combiner.is_neutral(kind, initial[0]) {
            return Ok(vec![reduced]);
        }
        return combiner.apply(&[initial[0], reduced]);
    }
    if let Some(results) = as_arg_reduce(c, combiner, &operands, &initial, axes)? {
        return Ok(results);
    }
    let folded = fold(c, &operands, axes, &|arguments| combiner.apply(arguments))?;
    combiner.apply(&[initial_results, folded].concat())
}

/// The extreme value and its index, if the reduction is JAX's `argmax` or `argmin`.
fn as_arg_reduce(
    c: &Cx,
    combiner: &Combiner,
    operands: &[ValueId],
    initial: &[ValueId],
    axes: &[usize],
) -> Result<Option<Vec<ValueId>>> {
    let (&[x, indices], &[axis]) = (operands, axes) else { return Ok(None) };
    let iota = c.lay_along(c.iota(c.dtype(indices), c.dims(x).swap_remove(axis))?, axis, c.rank(x))?;
    for (kind, direction) in [(Reduction::Max, "GT"), (Reduction::Min, "LT")] {
        let operands_fit = before_broadcast(c, indices)? == iota
            && combiner.is_neutral(kind, initial[0])
            && c.splat(initial[1]) == Some(0.0);
        if !operands_fit {
            continue;
        }
        for nan in [NanOrder::Wins, NanOrder::Unspecified] {
            if combiner.is(|arguments| arg_reduce_region(c, arguments, direction, nan)) {
                let numbers = if c.dtype(x) == DType::Bool { c.cast(x, DType::I32)? } else { x };
                let op = ArgReduce { largest: kind == Reduction::Max, axis, dtype: DType::I32, nan };
                let index = c.find_extreme(op, numbers, false)?;
                return Ok(Some(vec![c.reduce(kind, x, &[axis as i64], false)?, c.cast(index, c.dtype(indices))?]));
            }
        }
    }
    Ok(None)
}

/// The region that JAX writes for `argmax` or `argmin`. A tie goes to the earlier index.
fn arg_reduce_region(c: &Cx, arguments: &[ValueId], direction: &str, nan: NanOrder) -> Result<Vec<ValueId>> {
    let left = arguments[0];
    let left_index = arguments[1];
    let right = arguments[2];
    let right_index = arguments[3];
    let mut wins = compare(c, direction, left, right)?;
    if nan == NanOrder::Wins {
        wins = c.binary(Binary::Or, wins, c.not_equal(left, left)?)?;
    }
    let wins_tie = c.binary(Binary::And, c.equal(left, right)?, c.less(left_index, right_index)?)?;
    let value = c.select(wins, left, right)?;
    let index = c.select(c.binary(Binary::Or, wins, wins_tie)?, left_index, right_index)?;
    Ok(vec![value, index])
}

/// Takes the earlier elements of all operands, and then the later ones.
pub type Combine<'a> = &'a dyn Fn(&[ValueId]) -> Result<Vec<ValueId>>;

/// Combines the elements along axes that are not empty, keeping their order.
pub fn fold(c: &Cx, operands: &[ValueId], axes: &[usize], combine: Combine) -> Result<Vec<ValueId>> {
    let dims = c.dims(operands[0]);
    let (folded_axes, kept_axes): (Vec<usize>, Vec<usize>) = (0..dims.len()).partition(|axis| axes.contains(axis));
    let length = Dim::product(&permute(&dims, &folded_axes));
    let result_dims = permute(&dims, &kept_axes);
    // Each operand becomes a matrix whose rows are to be combined.
    let permutation = [folded_axes, kept_axes].concat();
    let matrix_dims = vec![length.clone(), Dim::product(&result_dims)];
    let matrices = map_values(operands, &|x| c.reshape(c.transpose(x, &permutation)?, matrix_dims.clone()))?;
    let checked_combine = |arguments: &[ValueId]| {
        let results = combine(arguments)?;
        ensure!(results.len() == operands.len(), "its region gives {} values", results.len());
        Ok(results)
    };
    let results = match length.known() {
        Some(length) => fold_in_pairs(c, matrices, length, &checked_combine)?,
        None => fold_in_loop(c, &matrices, length, &checked_combine)?,
    };
    map_values(&results, &|x| c.reshape(x, result_dims.clone()))
}

/// Combines neighbouring rows until one is left. An odd last row waits for the next round.
fn fold_in_pairs(c: &Cx, mut matrices: Vec<ValueId>, mut length: i64, combine: Combine) -> Result<Vec<ValueId>> {
    while length > 1 {
        let pair_count = length / 2;
        let every_second_row = |start: i64| {
            let range = SliceAxis { start: start.into(), size: pair_count.into(), step: 2 };
            map_values(&matrices, &|x| c.slice(x, [(0, range.clone())]))
        };
        let combined = combine(&[every_second_row(0)?, every_second_row(1)?].concat())?;
        for (matrix, pairs) in matrices.iter_mut().zip(combined) {
            let odd_row = c.narrow(*matrix, 0, 2 * pair_count, length % 2)?;
            *matrix = c.concat(&[pairs, odd_row], 0)?;
        }
        length -= pair_count;
    }
    Ok(matrices)
}

/// Combines the rows one by one, for a length that is not fixed.
fn fold_in_loop(c: &Cx, matrices: &[ValueId], length: Dim, combine: Combine) -> Result<Vec<ValueId>> {
    let first_rows = map_values(matrices, &|x| c.squeeze(c.narrow(x, 0, 0, 1)?, &[0]))?;
    let body = |step, accumulated: &[ValueId]| {
        let next_rows = map_values(matrices, &|x| c.gather(x, c.add(step, 1.0)?, 0, 0))?;
        combine(&[accumulated, &next_rows].concat())
    };
    c.repeat_counted(&(length - 1), &first_rows, &body)
}

fn map_values(values: &[ValueId], change: &dyn Fn(ValueId) -> Result<ValueId>) -> Result<Vec<ValueId>> {
    values.iter().map(|&x| change(x)).collect()
}

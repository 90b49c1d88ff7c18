//! Lowers TensorFlow's ops on ragged tensors, and those that give sparse ones. Both are sets of plain tensors.

use tensorlathe_format::lower::{Cx, MultiRule, only};
use tensorlathe_ir::prim::{Binary, CumSum, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::common::search::segment_count;
use crate::lower::out_dtype;

pub const RULES: &[(&str, MultiRule)] = &[
    ("RaggedRange", range),
    ("RaggedGather", gather),
    ("RaggedTensorToSparse", to_sparse),
    ("RaggedTensorToTensor", to_dense),
    ("SparseFillEmptyRows", fill_empty_rows),
    ("DenseToDenseSetOperation", set_operation),
    ("CTCGreedyDecoder", decode_greedily),
];

fn length(c: &Cx, x: ValueId) -> Result<Dim> {
    c.dims(x).into_iter().next().ok_or_else(|| invalid!("needs vectors, not {}", c.ty(x)))
}

fn after_zero(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.pad(x, vec![(Dim::ONE, Dim::ZERO)], PadMode::Constant, None)
}

fn running_sum(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.emit(CumSum { axis: c.axis(x, -1)?, exclusive: false, reverse: false }, &[x])
}

fn largest(c: &Cx, counts: ValueId) -> Result<Dim> {
    only(c.read_sizes(c.reduce(Reduction::Max, after_zero(c, c.flatten(counts)?)?, &[0], false)?)?)
}

fn counts_of(c: &Cx, splits: ValueId) -> Result<ValueId> {
    let (splits, rows) = (c.cast(splits, DType::I32)?, length(c, splits)? - 1);
    c.sub(c.narrow(splits, 0, 1, &rows)?, c.narrow(splits, 0, 0, &rows)?)
}

/// For rows of these lengths: where each starts, and each element's row and its place in that.
fn spread(c: &Cx, counts: ValueId) -> Result<[ValueId; 3]> {
    let splits = running_sum(c, after_zero(c, counts)?)?;
    let total = only(c.read_sizes(c.narrow(splits, 0, length(c, counts)?, 1)?)?)?;
    let starts = c.segments(c.filled(DType::I32, 1.0, c.dims(splits))?, splits, &total + 1, Reduction::Sum)?;
    let rows = c.narrow(c.sub(running_sum(c, starts)?, 1.0)?, 0, 0, &total)?;
    Ok([splits, rows, c.sub(c.iota(DType::I32, total)?, c.gather(splits, rows, 0, 0)?)?])
}

fn range(c: &Cx) -> Result<Vec<ValueId>> {
    let dtype = c.dtype(c.x()?);
    let span = c.sub(c.x()?, c.arg(1)?)?;
    let steps = c.arg(2)?;
    let negated = if dtype.is_float() {
        c.unary(Unary::Floor, c.div(span, steps)?)?
    } else {
        c.binary(Binary::FloorDiv, span, steps)?
    };
    let counts = c.with_rank(c.max(c.unary(Unary::Neg, c.cast(negated, DType::I32)?)?, 0.0)?, 1)?;
    let [splits, rows, places] = spread(c, counts)?;
    let each = |x| c.gather(c.broadcast_to(x, c.dims(counts))?, rows, 0, 0);
    let values = c.add(each(c.x()?)?, c.mul(each(steps)?, c.cast(places, dtype)?)?)?;
    Ok(vec![c.cast(splits, out_dtype(c, "Tsplits", 0, DType::I64)?)?, values])
}

fn gather(c: &Cx) -> Result<Vec<ValueId>> {
    let [levels @ .., values, indices] = &c.args()[..] else { bail!("needs splits, values and indices") };
    let dims = c.dims(*indices);
    let dtype = c.dtype(c.x()?);
    let mut results = vec![];
    for axis in 1..dims.len() {
        let width = c.sizes(dtype, &[], vec![dims[axis].clone()])?;
        results.push(c.mul(c.iota(dtype, Dim::product(&dims[..axis]) + 1)?, width)?);
    }
    let mut at = c.flatten(c.cast(*indices, DType::I32)?)?;
    for &level in levels {
        let [splits, rows, places] = spread(c, c.gather(counts_of(c, level)?, at, 0, 0)?)?;
        at = c.add(c.gather(c.cast(level, DType::I32)?, c.gather(at, rows, 0, 0)?, 0, 0)?, places)?;
        results.push(c.cast(splits, dtype)?);
    }
    // A scalar index takes the outermost level away.
    Ok(results.into_iter().skip(dims.is_empty().into()).chain([c.gather(*values, at, 0, 0)?]).collect())
}

fn to_sparse(c: &Cx) -> Result<Vec<ValueId>> {
    let [levels @ .., values] = &c.args()[..] else { bail!("needs splits and values") };
    let mut shape = vec![length(c, c.x()?)? - 1];
    let mut inner = c.dims(*values).into_iter().skip(1);
    let mut coordinates = vec![c.iota(DType::I32, shape[0].clone())?];
    let mut levels = levels.iter();
    loop {
        let counts = match levels.next() {
            Some(&level) => counts_of(c, level)?,
            None if let Some(width) = inner.next() => {
                c.broadcast_to(c.sizes(DType::I32, &[], vec![width])?, c.dims(coordinates[0]))?
            }
            None => break,
        };
        let [_, rows, places] = spread(c, counts)?;
        coordinates =
            coordinates.iter().map(|&at| c.gather(at, rows, 0, 0)).chain([Ok(places)]).collect::<Result<_>>()?;
        shape.push(largest(c, counts)?);
    }
    let kept = shape.len() + 1 - c.rank(*values).max(1);
    shape.splice(kept.., c.dims(*values).into_iter().skip(1));
    let indices = c.cast(c.stack(&coordinates, 1)?, DType::I64)?;
    Ok(vec![indices, c.flatten(*values)?, c.sizes(DType::I64, &[shape.len()], shape)?])
}

fn to_dense(c: &Cx) -> Result<Vec<ValueId>> {
    let args = c.args();
    let values = c.arg(1)?;
    let wanted = if c.rank(c.x()?) == 0 { vec![] } else { c.values_at(0)? };
    // A negative size leaves the choice to the data.
    let size = |axis: usize, own: &dyn Fn() -> Result<Dim>| match wanted.get(axis) {
        Some(size) if size.at_least(0) => Ok(size.clone()),
        Some(size) if size.known().is_none() => {
            let size = c.sizes(DType::I32, &[], vec![size.clone()])?;
            let own = c.sizes(DType::I32, &[], vec![own()?])?;
            only(c.read_sizes(c.select(c.less(size, 0.0)?, own, size)?)?)
        }
        _ => own(),
    };
    let mut levels = vec![];
    let mut rows = None;
    for (kind, &part) in c.texts("row_partition_types")?.unwrap_or_default().into_iter().zip(args.iter().skip(3)) {
        match kind {
            "FIRST_DIM_SIZE" => rows = Some(only(c.read_sizes(part)?)?),
            "ROW_SPLITS" => levels.push(counts_of(c, part)?),
            "VALUE_ROWIDS" => {
                let ids = c.cast(part, DType::I32)?;
                let count = rows.replace(length(c, ids)?).map_or_else(|| segment_count(c, ids), Ok)?;
                levels.push(c.segments(c.filled(DType::I32, 1.0, c.dims(ids))?, ids, count, Reduction::Sum)?);
            }
            other => unsupported!("partitions by {other} are not supported"),
        }
        rows = if kind == "ROW_SPLITS" {
            Some(only(c.read_sizes(c.narrow(part, 0, length(c, part)? - 1, 1)?)?)?)
        } else {
            rows
        };
    }
    // Positions count from 1, and 0 stands for the default value.
    let count = length(c, *levels.first().ok_or_else(|| invalid!("it has no row partition"))?)?;
    let mut at = c.fit(c.add(c.iota(DType::I32, count.clone())?, 1.0)?, 0, &size(0, &|| Ok(count.clone()))?)?;
    for (axis, &counts) in levels.iter().enumerate() {
        let padded = after_zero(c, counts)?;
        let places = c.iota(DType::I32, size(axis + 1, &|| largest(c, counts))?)?;
        let own = |x| c.unsqueeze(c.gather(x, at, 0, 0)?, &[-1]);
        let firsts = own(c.add(c.sub(running_sum(c, padded)?, padded)?, 1.0)?)?;
        at = c.select(c.less(places, own(padded)?)?, c.add(firsts, places)?, 0.0)?;
    }
    let mut dims = c.dims(values);
    for (axis, own) in dims.iter_mut().enumerate().skip(1) {
        *own = size(levels.len() + axis, &|| Ok(own.clone()))?;
    }
    let fitted = |x| (1..dims.len()).try_fold(x, |x, axis| c.fit(x, axis, &dims[axis]));
    let is_given = c.cast(fitted(c.filled(DType::I32, 1.0, c.dims(values))?)?, DType::Bool)?;
    let default = c.broadcast_to(c.arg(2)?, [&[Dim::ONE], dims.get(1..).unwrap_or_default()].concat())?;
    Ok(vec![c.gather(c.concat(&[default, c.select(is_given, fitted(values)?, default)?], 0)?, at, 0, 0)?])
}

fn fill_empty_rows(c: &Cx) -> Result<Vec<ValueId>> {
    let indices = c.x()?;
    let shape = c.sizes_at(2)?;
    ensure!(c.rank(indices) == 2 && !shape.is_empty(), "needs a matrix of indices, and a shape");
    let row_of = |indices| c.cast(c.squeeze(c.narrow(indices, 1, 0, 1)?, &[1])?, DType::I32);
    let ids = row_of(indices)?;
    let given = length(c, indices)?;
    let counts = c.segments(c.filled(DType::I32, 1.0, c.dims(ids))?, ids, shape[0].clone(), Reduction::Sum)?;
    let is_empty = c.equal(counts, 0.0)?;
    let added = c.fit(c.non_zero(is_empty)?, 1, &shape.len().into())?;
    let indices = c.concat(&[indices, added], 0)?;
    let values = c.concat(&[c.arg(1)?, c.broadcast_to(c.arg(3)?, vec![length(c, added)?])?], 0)?;
    let order = c.top_k(row_of(indices)?, length(c, indices)?, 0, false)?[1];
    let places = c.scatter_rows(order, order, c.iota(DType::I32, length(c, indices)?)?, None)?;
    let places = c.cast(c.narrow(places, 0, 0, given)?, DType::I64)?;
    Ok(vec![c.gather(indices, order, 0, 0)?, c.gather(values, order, 0, 0)?, is_empty, places])
}

/// The kept elements of each row, moved to its start, as a sparse tensor's indices, values and shape.
fn packed(c: &Cx, x: ValueId, is_kept: ValueId) -> Result<Vec<ValueId>> {
    let ends = running_sum(c, c.cast(is_kept, DType::I32)?)?;
    let last = c.axis(x, -1)?;
    let mut shape = c.dims(x);
    let found = c.non_zero(is_kept)?;
    let picked = |x| c.gather(c.flatten(x)?, c.linear_indices(found, &c.dims(x))?, 0, 0);
    let places = c.unsqueeze(c.cast(c.sub(picked(ends)?, 1.0)?, DType::I64)?, &[1])?;
    shape[last] = largest(c, ends)?;
    Ok(vec![
        c.concat(&[c.narrow(found, 1, 0, last)?, places], 1)?,
        picked(x)?,
        c.sizes(DType::I64, &[last + 1], shape)?,
    ])
}

/// Whether each element is the first of its row, or differs from the one before.
fn starts_run(c: &Cx, x: ValueId) -> Result<ValueId> {
    let last = c.axis(x, -1)?;
    let places = c.iota(DType::I32, c.dims(x).remove(last))?;
    let before = c.gather(x, c.max(c.sub(places, 1.0)?, 0.0)?, last, 0)?;
    c.binary(Binary::Or, c.equal(places, 0.0)?, c.not_equal(x, before)?)
}

fn set_operation(c: &Cx) -> Result<Vec<ValueId>> {
    let all = c.concat(&[c.x()?, c.arg(1)?], -1)?;
    let last = c.axis(c.x()?, -1)?;
    let sorted = c.top_k(all, c.dims(all).remove(last), last, false)?[0];
    let is_in =
        |set| c.reduce(Reduction::Max, c.equal(c.unsqueeze(sorted, &[-1])?, c.unsqueeze(set, &[-2])?)?, &[-1], false);
    let is_member = match c.text("set_operation", "")? {
        "a-b" => c.unary(Unary::Not, is_in(c.arg(1)?)?)?,
        "b-a" => c.unary(Unary::Not, is_in(c.x()?)?)?,
        "intersection" => c.binary(Binary::And, is_in(c.x()?)?, is_in(c.arg(1)?)?)?,
        "union" => c.scalar(DType::Bool, 1.0)?,
        other => bail!("\"{other}\" is not an operation on sets"),
    };
    packed(c, sorted, c.binary(Binary::And, starts_run(c, sorted)?, is_member)?)
}

fn decode_greedily(c: &Cx) -> Result<Vec<ValueId>> {
    let [steps, _, classes] = &c.dims(c.x()?)[..] else { bail!("its scores must be steps by batch by classes") };
    let scores = c.move_axis(c.x()?, 0, 1)?;
    let blank = c.int("blank_index", -1)?;
    let blank = c.sizes(DType::I32, &[], vec![if blank < 0 { classes + blank } else { blank.into() }])?;
    let is_read = c.less(c.iota(DType::I32, steps.clone())?, c.unsqueeze(c.arg(1)?, &[1])?)?;
    let best = c.arg_reduce(true, scores, 2, DType::I32, false)?;
    let mut is_kept = c.binary(Binary::And, is_read, c.not_equal(best, blank)?)?;
    if c.flag("merge_repeated")? {
        is_kept = c.binary(Binary::And, is_kept, starts_run(c, best)?)?;
    }
    let total =
        c.reduce(Reduction::Sum, c.select(is_read, c.reduce(Reduction::Max, scores, &[2], false)?, 0.0)?, &[1], true)?;
    Ok([packed(c, c.cast(best, DType::I64)?, is_kept)?, vec![c.unary(Unary::Neg, total)?]].concat())
}

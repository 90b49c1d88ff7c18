//! Lowers TensorFlow's ops on ragged tensors, and those that give sparse ones. Both are sets of plain tensors.
//!
//! A ragged tensor is its flat values, and "splits" for each ragged level: where each row starts, and where the last
//! ends. See <https://www.tensorflow.org/guide/ragged_tensor>.

use tensorlathe_format::lower::{Cx, MultiRule, only};
use tensorlathe_ir::prim::{Binary, CumSum, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::common::search::segment_count;
use crate::lower::out_dtype;

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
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

/// A size as a scalar tensor.
fn scalar_of(c: &Cx, size: Dim) -> Result<ValueId> {
    c.sizes(DType::I32, &[], vec![size])
}

fn prepend_zero(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.pad(x, vec![(Dim::ONE, Dim::ZERO)], PadMode::Constant, None)
}

fn running_sum(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.emit(CumSum { axis: c.axis(x, -1)?, exclusive: false, reverse: false }, &[x])
}

/// The largest of `counts` as a size, or 0 if there are none.
fn largest(c: &Cx, counts: ValueId) -> Result<Dim> {
    let with_zero = prepend_zero(c, c.flatten(counts)?)?;
    only(c.read_sizes(c.reduce(Reduction::Max, with_zero, &[0], false)?)?)
}

/// One element of a vector, as a size.
fn size_at(c: &Cx, vector: ValueId, position: Dim) -> Result<Dim> {
    only(c.read_sizes(c.narrow(vector, 0, position, 1)?)?)
}

/// How often each number below `count` occurs among `ids`.
fn occurrences(c: &Cx, ids: ValueId, count: Dim) -> Result<ValueId> {
    c.segments(c.filled(DType::I32, 1.0, c.dims(ids))?, ids, count, Reduction::Sum)
}

fn row_lengths_of(c: &Cx, splits: ValueId) -> Result<ValueId> {
    let splits = c.cast(splits, DType::I32)?;
    let row_count = length(c, splits)? - 1;
    c.sub(c.narrow(splits, 0, 1, &row_count)?, c.narrow(splits, 0, 0, &row_count)?)
}

/// How the flat elements of a ragged level fall into rows.
struct Partition {
    splits: ValueId,
    /// Each element's row.
    rows: ValueId,
    /// Each element's position in its row.
    columns: ValueId,
}

fn partition_of(c: &Cx, row_lengths: ValueId) -> Result<Partition> {
    let splits = running_sum(c, prepend_zero(c, row_lengths)?)?;
    let element_count = size_at(c, splits, length(c, row_lengths)?)?;
    // An element is in the last row that starts at or before it. Empty rows make several start at one place.
    let rows_starting = occurrences(c, splits, &element_count + 1)?;
    let rows = c.narrow(c.sub(running_sum(c, rows_starting)?, 1.0)?, 0, 0, &element_count)?;
    let columns = c.sub(c.iota(DType::I32, element_count)?, c.gather(splits, rows, 0, 0)?)?;
    Ok(Partition { splits, rows, columns })
}

/// A row for each start, limit and step.
fn range(c: &Cx) -> Result<Vec<ValueId>> {
    let starts = c.x()?;
    let dtype = c.dtype(starts);
    // A row's length is `ceil((limit - start) / step)`, which is `-floor((start - limit) / step)`.
    let negated_spans = c.sub(starts, c.arg(1)?)?;
    let steps = c.arg(2)?;
    let negated_lengths = if dtype.is_float() {
        c.unary(Unary::Floor, c.div(negated_spans, steps)?)?
    } else {
        c.binary(Binary::FloorDiv, negated_spans, steps)?
    };
    let row_lengths = c.unary(Unary::Neg, c.cast(negated_lengths, DType::I32)?)?;
    let row_lengths = c.with_rank(c.max(row_lengths, 0.0)?, 1)?;
    let Partition { splits, rows, columns } = partition_of(c, row_lengths)?;
    let per_element = |per_row| c.gather(c.broadcast_to(per_row, c.dims(row_lengths))?, rows, 0, 0);
    let values = c.add(per_element(starts)?, c.mul(per_element(steps)?, c.cast(columns, dtype)?)?)?;
    Ok(vec![c.cast(splits, out_dtype(c, "Tsplits", 0, DType::I64)?)?, values])
}

/// Picks outermost rows. Gives the splits of each level, and then the values.
fn gather(c: &Cx) -> Result<Vec<ValueId>> {
    let [levels @ .., values, indices] = &c.args()[..] else { bail!("needs splits, values and indices") };
    let index_dims = c.dims(*indices);
    let splits_dtype = c.dtype(c.x()?);
    let mut results = vec![];
    // Each axis of the indices after the first becomes a level whose rows are equally long.
    for axis in 1..index_dims.len() {
        let row_length = c.sizes(splits_dtype, &[], vec![index_dims[axis].clone()])?;
        results.push(c.mul(c.iota(splits_dtype, Dim::product(&index_dims[..axis]) + 1)?, row_length)?);
    }
    // The elements of the rows that are picked at one level are the rows to pick at the next.
    let mut picked = c.flatten(c.cast(*indices, DType::I32)?)?;
    for &level in levels {
        let picked_lengths = c.gather(row_lengths_of(c, level)?, picked, 0, 0)?;
        let Partition { splits, rows, columns } = partition_of(c, picked_lengths)?;
        let row_starts = c.gather(c.cast(level, DType::I32)?, c.gather(picked, rows, 0, 0)?, 0, 0)?;
        picked = c.add(row_starts, columns)?;
        results.push(c.cast(splits, splits_dtype)?);
    }
    // A scalar index takes the outermost level away.
    if index_dims.is_empty() && !results.is_empty() {
        results.remove(0);
    }
    results.push(c.gather(*values, picked, 0, 0)?);
    Ok(results)
}

/// Gives the indices, the values and the shape of a sparse tensor.
fn to_sparse(c: &Cx) -> Result<Vec<ValueId>> {
    let [levels @ .., values] = &c.args()[..] else { bail!("needs splits and values") };
    let mut shape = vec![length(c, c.x()?)? - 1];
    let mut coordinates = vec![c.iota(DType::I32, shape[0].clone())?];
    for &level in levels {
        let row_lengths = row_lengths_of(c, level)?;
        coordinates = one_level_deeper(c, &coordinates, row_lengths)?;
        shape.push(largest(c, row_lengths)?);
    }
    // The inner axes of the values are levels whose rows are equally long.
    for size in c.dims(*values).into_iter().skip(1) {
        let row_lengths = c.broadcast_to(scalar_of(c, size)?, c.dims(coordinates[0]))?;
        coordinates = one_level_deeper(c, &coordinates, row_lengths)?;
        shape.push(largest(c, row_lengths)?);
    }
    // The sizes of those axes are known, and hold even if there are no values.
    shape.splice(1 + levels.len().., c.dims(*values).into_iter().skip(1));
    let indices = c.cast(c.stack(&coordinates, 1)?, DType::I64)?;
    Ok(vec![indices, c.flatten(*values)?, c.sizes(DType::I64, &[shape.len()], shape)?])
}

/// From the coordinates of rows, a vector for each axis, to those of their elements.
fn one_level_deeper(c: &Cx, row_coordinates: &[ValueId], row_lengths: ValueId) -> Result<Vec<ValueId>> {
    let Partition { rows, columns, .. } = partition_of(c, row_lengths)?;
    let mut coordinates = Vec::new();
    for &along_axis in row_coordinates {
        coordinates.push(c.gather(along_axis, rows, 0, 0)?);
    }
    coordinates.push(columns);
    Ok(coordinates)
}

/// The inputs are the result's shape, the values, the default value, and the row partitions.
fn to_dense(c: &Cx) -> Result<Vec<ValueId>> {
    let values = c.arg(1)?;
    let requested = if c.rank(c.x()?) == 0 { vec![] } else { c.values_at(0)? };
    let size_of_axis = |axis: usize, of_data: &dyn Fn() -> Result<Dim>| dense_size(c, requested.get(axis), of_data);
    let levels = row_lengths_by_level(c)?;
    let Some(&outermost) = levels.first() else { bail!("it has no row partition") };

    // Each level adds an axis to the positions of the values. They count from 1, and 0 stands for the default value.
    let row_count = length(c, outermost)?;
    let row_numbers = c.add(c.iota(DType::I32, row_count.clone())?, 1.0)?;
    let mut positions = c.fit(row_numbers, 0, &size_of_axis(0, &|| Ok(row_count.clone()))?)?;
    for (level, &row_lengths) in levels.iter().enumerate() {
        let lengths = prepend_zero(c, row_lengths)?;
        let columns = c.iota(DType::I32, size_of_axis(level + 1, &|| largest(c, row_lengths))?)?;
        let at_positions = |per_row| c.unsqueeze(c.gather(per_row, positions, 0, 0)?, &[-1]);
        let row_starts = at_positions(c.add(c.sub(running_sum(c, lengths)?, lengths)?, 1.0)?)?;
        let is_in_row = c.less(columns, at_positions(lengths)?)?;
        positions = c.select(is_in_row, c.add(row_starts, columns)?, 0.0)?;
    }

    // The inner axes of the values are cut short, or padded with the default value.
    let mut dims = c.dims(values);
    for (axis, size) in dims.iter_mut().enumerate().skip(1) {
        *size = size_of_axis(levels.len() + axis, &|| Ok(size.clone()))?;
    }
    let fitted = |x| (1..dims.len()).try_fold(x, |x, axis| c.fit(x, axis, &dims[axis]));
    let is_given = c.cast(fitted(c.filled(DType::I32, 1.0, c.dims(values))?)?, DType::Bool)?;
    let default = c.broadcast_to(c.arg(2)?, [&[Dim::ONE], dims.get(1..).unwrap_or_default()].concat())?;
    let padded_values = c.select(is_given, fitted(values)?, default)?;
    Ok(vec![c.gather(c.concat(&[default, padded_values], 0)?, positions, 0, 0)?])
}

/// The size of one axis of a dense result. A request that is missing or negative leaves the choice to the data.
fn dense_size(c: &Cx, requested: Option<&Dim>, of_data: &dyn Fn() -> Result<Dim>) -> Result<Dim> {
    match requested {
        Some(size) if size.at_least(0) => Ok(size.clone()),
        Some(size) if size.known().is_none() => {
            let requested = scalar_of(c, size.clone())?;
            let of_data = scalar_of(c, of_data()?)?;
            only(c.read_sizes(c.select(c.less(requested, 0.0)?, of_data, requested)?)?)
        }
        _ => of_data(),
    }
}

/// The row partitions of `RaggedTensorToTensor`, whichever way each is given, as the lengths of their rows.
fn row_lengths_by_level(c: &Cx) -> Result<Vec<ValueId>> {
    let kinds = c.texts("row_partition_types")?.unwrap_or_default();
    let mut levels = vec![];
    // A level has a row for each element of the one before.
    let mut row_count = None;
    for (kind, partition) in kinds.into_iter().zip(c.args().into_iter().skip(3)) {
        let element_count = match kind {
            "FIRST_DIM_SIZE" => only(c.read_sizes(partition)?)?,
            "ROW_SPLITS" => {
                levels.push(row_lengths_of(c, partition)?);
                size_at(c, partition, length(c, partition)? - 1)?
            }
            "VALUE_ROWIDS" => {
                let ids = c.cast(partition, DType::I32)?;
                let element_count = length(c, ids)?;
                let row_count = match row_count {
                    Some(count) => count,
                    None => segment_count(c, ids)?,
                };
                levels.push(occurrences(c, ids, row_count)?);
                element_count
            }
            other => unsupported!("partitions by {other} are not supported"),
        };
        row_count = Some(element_count);
    }
    Ok(levels)
}

/// Adds an entry with the default value to each empty row of a sparse tensor.
///
/// Gives the indices, the values, which rows were empty, and where each of the given entries has gone.
fn fill_empty_rows(c: &Cx) -> Result<Vec<ValueId>> {
    let given_indices = c.x()?;
    let shape = c.sizes_at(2)?;
    ensure!(c.rank(given_indices) == 2 && !shape.is_empty(), "needs a matrix of indices, and a shape");
    let rows_of = |indices| c.cast(c.squeeze(c.narrow(indices, 1, 0, 1)?, &[1])?, DType::I32);
    let row_lengths = occurrences(c, rows_of(given_indices)?, shape[0].clone())?;
    let is_empty = c.equal(row_lengths, 0.0)?;

    let added_indices = c.fit(c.non_zero(is_empty)?, 1, &shape.len().into())?;
    let indices = c.concat(&[given_indices, added_indices], 0)?;
    let values = c.concat(&[c.arg(1)?, c.broadcast_to(c.arg(3)?, vec![length(c, added_indices)?])?], 0)?;

    let [_, order] = c.top_k(rows_of(indices)?, length(c, indices)?, 0, false)?;
    let inverse_order = c.scatter_rows(order, order, c.iota(DType::I32, length(c, indices)?)?, None)?;
    let new_positions = c.cast(c.narrow(inverse_order, 0, 0, length(c, given_indices)?)?, DType::I64)?;
    Ok(vec![c.gather(indices, order, 0, 0)?, c.gather(values, order, 0, 0)?, is_empty, new_positions])
}

/// The kept elements of each row, moved to its start, as a sparse tensor's indices, values and shape.
fn packed(c: &Cx, x: ValueId, is_kept: ValueId) -> Result<Vec<ValueId>> {
    let kept_so_far = running_sum(c, c.cast(is_kept, DType::I32)?)?;
    let last_axis = c.axis(x, -1)?;
    let kept_coordinates = c.non_zero(is_kept)?;
    let kept_of = |tensor| c.gather(c.flatten(tensor)?, c.linear_indices(kept_coordinates, &c.dims(tensor))?, 0, 0);
    let columns = c.unsqueeze(c.cast(c.sub(kept_of(kept_so_far)?, 1.0)?, DType::I64)?, &[1])?;
    let mut shape = c.dims(x);
    shape[last_axis] = largest(c, kept_so_far)?;
    let indices = c.concat(&[c.narrow(kept_coordinates, 1, 0, last_axis)?, columns], 1)?;
    Ok(vec![indices, kept_of(x)?, c.sizes(DType::I64, &[last_axis + 1], shape)?])
}

/// Whether each element is the first of its row, or differs from the one before.
fn starts_run(c: &Cx, x: ValueId) -> Result<ValueId> {
    let last_axis = c.axis(x, -1)?;
    let columns = c.iota(DType::I32, c.dims(x).remove(last_axis))?;
    let previous = c.gather(x, c.max(c.sub(columns, 1.0)?, 0.0)?, last_axis, 0)?;
    c.binary(Binary::Or, c.equal(columns, 0.0)?, c.not_equal(x, previous)?)
}

/// Each row is a set. The rows of both inputs are sorted together, and the first copy of each member is kept.
fn set_operation(c: &Cx) -> Result<Vec<ValueId>> {
    let a = c.x()?;
    let b = c.arg(1)?;
    let joined = c.concat(&[a, b], -1)?;
    let last_axis = c.axis(a, -1)?;
    let [sorted, _] = c.top_k(joined, c.dims(joined).remove(last_axis), last_axis, false)?;
    let is_in = |set| {
        let matches = c.equal(c.unsqueeze(sorted, &[-1])?, c.unsqueeze(set, &[-2])?)?;
        c.reduce(Reduction::Max, matches, &[-1], false)
    };
    let is_member = match c.text("set_operation", "")? {
        "a-b" => c.unary(Unary::Not, is_in(b)?)?,
        "b-a" => c.unary(Unary::Not, is_in(a)?)?,
        "intersection" => c.binary(Binary::And, is_in(a)?, is_in(b)?)?,
        "union" => c.scalar(DType::Bool, 1.0)?,
        other => bail!("\"{other}\" is not an operation on sets"),
    };
    packed(c, sorted, c.binary(Binary::And, starts_run(c, sorted)?, is_member)?)
}

/// The best class at each step, without blanks, as a sparse tensor. Then, for each sequence, minus the sum of its
/// scores.
fn decode_greedily(c: &Cx) -> Result<Vec<ValueId>> {
    let [steps, _, classes] = &c.dims(c.x()?)[..] else { bail!("its scores must be steps by batch by classes") };
    let scores = c.move_axis(c.x()?, 0, 1)?;
    let blank_index = c.int("blank_index", -1)?;
    let blank = scalar_of(c, if blank_index < 0 { classes + blank_index } else { blank_index.into() })?;
    let is_in_sequence = c.less(c.iota(DType::I32, steps.clone())?, c.unsqueeze(c.arg(1)?, &[1])?)?;
    let best_classes = c.arg_reduce(true, scores, 2, DType::I32, false)?;
    let mut is_kept = c.binary(Binary::And, is_in_sequence, c.not_equal(best_classes, blank)?)?;
    if c.flag("merge_repeated")? {
        is_kept = c.binary(Binary::And, is_kept, starts_run(c, best_classes)?)?;
    }
    let best_scores = c.reduce(Reduction::Max, scores, &[2], false)?;
    let total_scores = c.reduce(Reduction::Sum, c.select(is_in_sequence, best_scores, 0.0)?, &[1], true)?;
    let mut results = packed(c, c.cast(best_classes, DType::I64)?, is_kept)?;
    results.push(c.unary(Unary::Neg, total_scores)?);
    Ok(results)
}

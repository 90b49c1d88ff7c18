//! Lowers the TFLite ops that have no twin in TensorFlow: lookups, dilation and general windows.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{Binary, PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

pub const RULES: &[(&str, MultiRule)] = &[
    ("HASHTABLE_LOOKUP", look_up),
    ("EMBEDDING_LOOKUP_SPARSE", |c| Ok(vec![combine_embeddings(c)?])),
    ("DILATE", |c| Ok(vec![dilate(c)?])),
    ("REDUCE_WINDOW", |c| Ok(vec![reduce_window(c)?])),
];

/// The rows of the keys that are asked for, zeros for the missing ones, and which were found.
fn look_up(c: &Cx) -> Result<Vec<ValueId>> {
    let matches = c.cast(c.equal(c.unsqueeze(c.x()?, &[1])?, c.arg(1)?)?, DType::I32)?;
    let hits = c.reduce(Reduction::Max, matches, &[1], false)?;
    let rows = c.gather(c.arg(2)?, c.arg_reduce(true, matches, 1, DType::I32, false)?, 0, 0)?;
    let is_hit = c.lay_along(c.less(0.0, hits)?, 0, c.rank(rows))?;
    Ok(vec![c.select(is_hit, rows, 0.0)?, c.cast(hits, DType::U8)?])
}

/// Looks up a row for each id of a sparse tensor, and combines the weighted rows along that tensor's last axis.
///
/// The inputs are the ids, their indices, the sparse tensor's shape, a weight for each id, and the table.
fn combine_embeddings(c: &Cx) -> Result<ValueId> {
    let rows = c.gather(c.arg(4)?, c.x()?, 0, 0)?;
    let weights = c.arg(3)?;
    let mut outer_dims = c.sizes_at(2)?;
    ensure!(
        outer_dims.pop().is_some() && c.rank(c.arg(1)?) == 2 && c.rank(rows) > 1,
        "needs a sparse tensor of ids, and a table"
    );
    let segment_ids = c.linear_indices(c.narrow(c.arg(1)?, 1, 0, outer_dims.len())?, &outer_dims)?;
    let segment_sum = |x| c.segments(x, segment_ids, Dim::product(&outer_dims), Reduction::Sum);
    let per_row = |x| c.lay_along(x, 0, c.rank(rows));
    let sums = segment_sum(c.mul(rows, per_row(weights)?)?)?;
    let divisor = match c.text("combiner", "SUM")? {
        "SUM" => c.filled(DType::F32, 1.0, vec![Dim::ONE])?,
        "MEAN" => segment_sum(weights)?,
        "SQRTN" => c.unary(Unary::Sqrt, segment_sum(c.square(weights)?)?)?,
        other => bail!("{other} is not a combiner"),
    };
    let is_empty = c.equal(segment_sum(c.filled(DType::F32, 1.0, c.dims(weights))?)?, 0.0)?;
    let combined = c.div(sums, per_row(c.select(is_empty, 1.0, divisor)?)?)?;
    c.reshape(combined, [outer_dims, c.dims(rows).split_off(1)].concat())
}

/// An input that has a positive number for each axis of the first.
fn per_axis(c: &Cx, position: usize) -> Result<Vec<i64>> {
    let numbers = c.ints_at(position)?;
    let fits = numbers.len() == c.rank(c.x()?) && numbers.iter().all(|step| (1..=i32::MAX.into()).contains(step));
    ensure!(fits, "{} is not a positive number for each axis", list(&numbers));
    Ok(numbers)
}

/// Spreads the elements apart, and fills the gaps with the third input.
fn dilate(c: &Cx) -> Result<ValueId> {
    let dilations = per_axis(c, 1)?;
    let mut x = c.x()?;
    for (axis, dilation) in dilations.into_iter().enumerate() {
        // Each element gets its gap along a new axis, which is then merged. The gap after the last one is cut off.
        let gap = dilation - 1;
        let mut dims = c.dims(x);
        dims[axis] = &dims[axis] * dilation;
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(x) + 1];
        pads[axis + 1] = (Dim::ZERO, gap.into());
        let with_new_axis = c.unsqueeze(x, &[axis as i64 + 1])?;
        let fill = c.reshape(c.arg(2)?, vec![])?;
        let padded = c.pad(with_new_axis, pads, PadMode::Constant, Some(fill))?;
        x = c.narrow(c.reshape(padded, dims.clone())?, axis, 0, &dims[axis] - gap)?;
    }
    Ok(x)
}

/// Gathers and reduces the windows along one axis at a time. The second input is the reduction's initial value.
fn reduce_window(c: &Cx) -> Result<ValueId> {
    let is_bool = c.dtype(c.x()?) == DType::Bool;
    let (kind, op) = match c.text("reduce_function", "")? {
        "ADD" => (Reduction::Sum, Binary::Add),
        "MUL" => (Reduction::Prod, Binary::Mul),
        "MINIMUM" | "ALL" => (Reduction::Min, if is_bool { Binary::And } else { Binary::Min }),
        "MAXIMUM" | "ANY" => (Reduction::Max, if is_bool { Binary::Or } else { Binary::Max }),
        other => bail!("\"{other}\" is not a reduction"),
    };
    let sizes = per_axis(c, 2)?;
    let strides = per_axis(c, 3)?;
    let dilations = per_axis(c, 4)?;
    let mut x = c.x()?;
    for axis in (0..sizes.len()).filter(|&axis| (sizes[axis], strides[axis]) != (1, 1)) {
        let count = ((&c.dims(x)[axis] - (sizes[axis] - 1) * dilations[axis] - 1) / strides[axis] + 1).greatest(0);
        let starts = c.unsqueeze(c.mul(c.iota(DType::I32, count)?, strides[axis] as f64)?, &[1])?;
        let taps = c.add(starts, c.mul(c.iota(DType::I32, sizes[axis].into())?, dilations[axis] as f64)?)?;
        x = c.reduce(kind, c.gather(x, taps, axis, 0)?, &[axis as i64 + 1], false)?;
    }
    c.binary(op, x, c.reshape(c.arg(1)?, vec![])?)
}

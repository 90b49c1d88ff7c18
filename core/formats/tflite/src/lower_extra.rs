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
    Ok(vec![c.select(c.lay_along(c.less(0.0, hits)?, 0, c.rank(rows))?, rows, 0.0)?, c.cast(hits, DType::U8)?])
}

fn combine_embeddings(c: &Cx) -> Result<ValueId> {
    let rows = c.gather(c.arg(4)?, c.x()?, 0, 0)?;
    let weights = c.arg(3)?;
    let mut outer = c.sizes_at(2)?;
    ensure!(
        outer.pop().is_some() && c.rank(c.arg(1)?) == 2 && c.rank(rows) > 1,
        "needs a sparse tensor of ids, and a table"
    );
    let ids = c.linear_indices(c.narrow(c.arg(1)?, 1, 0, outer.len())?, &outer)?;
    let total = |x| c.segments(x, ids, Dim::product(&outer), Reduction::Sum);
    let spread = |x| c.lay_along(x, 0, c.rank(rows));
    let sums = total(c.mul(rows, spread(weights)?)?)?;
    let divisor = match c.text("combiner", "SUM")? {
        "SUM" => c.filled(DType::F32, 1.0, vec![Dim::ONE])?,
        "MEAN" => total(weights)?,
        "SQRTN" => c.unary(Unary::Sqrt, total(c.square(weights)?)?)?,
        other => bail!("{other} is not a combiner"),
    };
    let is_empty = c.equal(total(c.filled(DType::F32, 1.0, c.dims(weights))?)?, 0.0)?;
    c.reshape(
        c.div(sums, spread(c.select(is_empty, 1.0, divisor)?)?)?,
        [outer.clone(), c.dims(rows).split_off(1)].concat(),
    )
}

/// An input that has a positive number for each axis of the first.
fn per_axis(c: &Cx, position: usize) -> Result<Vec<i64>> {
    let given = c.ints_at(position)?;
    let fits = given.len() == c.rank(c.x()?) && given.iter().all(|step| (1..=i32::MAX.into()).contains(step));
    ensure!(fits, "{} is not a positive number for each axis", list(&given));
    Ok(given)
}

fn dilate(c: &Cx) -> Result<ValueId> {
    let along = |x, (axis, step): (usize, i64)| {
        let mut dims = c.dims(x);
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(x) + 1];
        dims[axis] = &dims[axis] * step;
        pads[axis + 1].1 = (step - 1).into();
        let padded =
            c.pad(c.unsqueeze(x, &[axis as i64 + 1])?, pads, PadMode::Constant, Some(c.reshape(c.arg(2)?, vec![])?))?;
        c.narrow(c.reshape(padded, dims.clone())?, axis, 0, &dims[axis] - (step - 1))
    };
    per_axis(c, 1)?.into_iter().enumerate().try_fold(c.x()?, along)
}

/// Reduces along one axis at a time.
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

//! Lowers the ops that pick, place and sort elements by indices.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Gather, GatherNd, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::dialect::dtype_named;

pub const RULES: &[(&str, Rule)] = &[
    ("gather", gather),
    ("gather_along_axis", |c| c.gather(c.flatten(c.x()?)?, element_positions(c)?, 0, 0)),
    ("gather_nd", gather_nd),
    ("scatter", scatter),
    ("scatter_along_axis", scatter_along_axis),
    ("scatter_nd", scatter_nd),
    ("non_zero", |c| c.cast(c.non_zero(c.x()?)?, DType::I32)),
    ("argsort", argsort),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("topk", top_k)];

/// Whether an index may count from the end. The ops of iOS 17, which have this parameter, do not allow that.
fn wraps(c: &Cx) -> bool {
    c.attr("validate_indices").is_none()
}

fn indices(c: &Cx) -> Result<ValueId> {
    c.cast(c.arg(1)?, DType::I32)
}

/// The node's axis, and its indices as they count from the start of that.
fn indices_along_axis(c: &Cx) -> Result<(usize, ValueId)> {
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", 0)?)?;
    Ok((axis, if wraps(c) { c.wrap_indices(indices(c)?, &c.dims(x)[axis])? } else { indices(c)? }))
}

fn batch_axes(c: &Cx) -> Result<usize> {
    let count = c.int("batch_dims", 0)?;
    let most = c.rank(c.x()?).min(c.rank(c.arg(1)?));
    ensure!((0..=most as i64).contains(&count), "it cannot have {count} batch axes");
    Ok(count as usize)
}

fn gather(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let batch = batch_axes(c)?;
    if batch == 0 {
        return c.emit(Gather { axis: c.axis(x, c.int("axis", 0)?)?, wraps: wraps(c) }, &[x, indices(c)?]);
    }
    let (axis, indices) = indices_along_axis(c)?;
    ensure!(batch <= axis, "its axis is one of the batch's");
    c.gather(x, indices, axis, batch)
}

fn element_positions(c: &Cx) -> Result<ValueId> {
    let (axis, indices) = indices_along_axis(c)?;
    c.element_positions(c.x()?, indices, axis)
}

/// The node's coordinates, which count from the start, into the axes after the first `batch`.
fn coordinates(c: &Cx, batch: usize) -> Result<ValueId> {
    let indices = indices(c)?;
    let dims = c.dims(c.x()?);
    let depth = c.dims(indices).last().and_then(Dim::known).unwrap_or(0) as usize;
    let Some(lengths) = dims[batch..].get(..depth).filter(|lengths| !lengths.is_empty()) else {
        bail!("{} does not hold coordinates into {}", c.ty(indices), c.ty(c.x()?))
    };
    if !wraps(c) {
        return Ok(indices);
    }
    c.wrap_coordinates(indices, c.sizes(DType::I32, &[depth], lengths.to_vec())?)
}

fn gather_nd(c: &Cx) -> Result<ValueId> {
    let batch = batch_axes(c)?;
    let coordinates = coordinates(c, batch)?;
    let mut dims = c.dims(coordinates);
    let rank = dims.len();
    ensure!(batch < rank, "its coordinates have only batch axes");
    dims[rank - 1] = Dim::ONE;
    let of_batch = |axis: usize| c.broadcast_to(c.positions_along(&dims[axis], axis, rank)?, dims.clone());
    let mut columns = (0..batch).map(of_batch).collect::<Result<Vec<_>>>()?;
    columns.push(coordinates);
    c.emit(GatherNd {}, &[c.x()?, c.concat(&columns, -1)?])
}

/// The updates, and how they combine with what is there.
fn updates(c: &Cx) -> Result<(ValueId, Option<Reduction>)> {
    let updates = c.arg(2)?;
    Ok(match c.text("mode", "add")? {
        "update" => (updates, None),
        "add" => (updates, Some(Reduction::Sum)),
        "sub" => (c.unary(Unary::Neg, updates)?, Some(Reduction::Sum)),
        "mul" => (updates, Some(Reduction::Prod)),
        "div" if c.dtype(updates).is_float() => (c.div(1.0, updates)?, Some(Reduction::Prod)),
        "max" => (updates, Some(Reduction::Max)),
        "min" => (updates, Some(Reduction::Min)),
        mode => unsupported!("its mode \"{mode}\" is not supported"),
    })
}

fn scatter(c: &Cx) -> Result<ValueId> {
    let (axis, indices) = indices_along_axis(c)?;
    let (updates, combine) = updates(c)?;
    let rows = c.move_axis(c.x()?, axis, 0)?;
    c.move_axis(c.scatter_rows(rows, indices, c.move_axis(updates, axis, 0)?, combine)?, 0, axis)
}

fn scatter_along_axis(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let (updates, combine) = updates(c)?;
    let positions = c.flatten(element_positions(c)?)?;
    c.reshape(c.scatter_rows(c.flatten(x)?, positions, c.flatten(updates)?, combine)?, c.dims(x))
}

fn scatter_nd(c: &Cx) -> Result<ValueId> {
    let (updates, combine) = updates(c)?;
    c.scatter(c.x()?, coordinates(c, 0)?, updates, combine)
}

fn argsort(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", -1)?)?;
    let [_, positions] = c.top_k(x, c.dims(x).swap_remove(axis), axis, !c.flag("ascending")?)?;
    c.cast(positions, DType::I32)
}

fn top_k(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let k = if c.optional(1).is_some() { only(c.sizes_at(1)?)? } else { Dim::ONE };
    let [values, positions] = c.top_k(x, k, c.axis(x, c.int("axis", -1)?)?, !c.flag("ascending")?)?;
    c.attr("return_indices");
    Ok(vec![values, c.cast(positions, dtype_named(c, "output_indices_dtype", "int32")?)?])
}

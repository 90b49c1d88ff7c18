//! Lowers the ops that give a view of a tensor: a new shape, a new order of axes, or a part.
//!
//! A write through a view is undone by applying its rule to a probe, under another op's name (see `lower_writes`). So
//! no rule here asks which op it is lowering. The ops that end in `_copy` give the same elements, and share nothing.

use tensorlathe_builder::{axis_of, clamped_range};
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_format::source::Size;
use tensorlathe_ir::prim::SliceAxis;
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::aliasing::{PART_COUNT, WRITE_BACK};
use crate::arguments::{Argument, Arguments};
use crate::layout::Layout;

pub const RULES: &[(&str, Rule)] = &[
    ("view view_copy _unsafe_view", view),
    ("reshape", |c| reshape(c, c.get("shape").sizes()?)),
    ("_reshape_alias _reshape_alias_copy", |c| {
        c.ignore(&["stride"]);
        view(c)
    }),
    ("view_as reshape_as", |c| c.reshape(c.x()?, c.dims(c.tensor("other")?))),
    ("ravel", |c| c.flatten(c.x()?)),
    ("flatten", flatten),
    ("unflatten", unflatten),
    ("squeeze squeeze_copy", squeeze),
    ("unsqueeze unsqueeze_copy", |c| c.unsqueeze(c.x()?, &[c.get("dim").int()?])),
    ("permute permute_copy", |c| c.transpose_by(c.x()?, &c.get("dims").ints()?)),
    ("transpose transpose_copy swapdims", |c| swap_axes(c, c.x()?, c.get("dim0").int()?, c.get("dim1").int()?)),
    ("swapaxes", |c| swap_axes(c, c.x()?, c.get("axis0").int()?, c.get("axis1").int()?)),
    ("t t_copy numpy_T", |c| c.transpose(c.x()?, &(0..c.rank(c.x()?)).rev().collect::<Vec<_>>())),
    ("mT", |c| swap_axes(c, c.x()?, -2, -1)),
    ("mH adjoint matrix_H", |c| {
        let swapped = swap_axes(c, c.x()?, -(c.rank(c.x()?).min(2) as i64), -1)?;
        c.conjugate(swapped)
    }),
    ("movedim moveaxis", move_axes),
    ("expand expand_copy broadcast_to", expand),
    ("expand_as", |c| c.broadcast_to(c.x()?, c.dims(c.tensor("other")?))),
    ("slice slice_copy", slice),
    ("select select_copy", select),
    ("narrow narrow_copy", narrow),
    ("diagonal diagonal_copy", |c| diagonal_between(c, 0, 1)),
    ("linalg_diagonal", |c| {
        c.ignore(&["A"]);
        diagonal_between(c, -2, -1)
    }),
    ("unfold unfold_copy", unfold),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("unbind unbind_copy", |c| c.unstack(c.x()?, c.get("dim").or(0).int()?, part_count(c)?)),
    ("split split_copy unsafe_split", |c| split(c, c.get("split_size"))),
    ("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes", |c| split(c, c.get("split_sizes"))),
    ("chunk unsafe_chunk", chunk),
    ("tensor_split", |c| tensor_split(c, c.get("dim").or(0).int()?)),
    ("hsplit", |c| tensor_split(c, i64::from(c.rank(c.x()?) > 1))),
    ("vsplit", |c| tensor_split(c, 0)),
    ("dsplit", |c| tensor_split(c, 2)),
];

/// The index of an axis. PyTorch lets a scalar pass for a vector, with the axis 0 or -1.
pub fn axis_or_scalar(c: &Cx, x: ValueId, axis: i64) -> Result<usize> {
    axis_of(axis, c.rank(x).max(1))
}

/// The result's size along `axis`, if the file has it as a number.
fn stored_size(c: &Cx, axis: usize) -> Option<Dim> {
    match c.stored().shape?.get(axis) {
        Some(&Size::Fixed(size)) if !c.is(WRITE_BACK) => Some((size as i64).into()),
        _ => None,
    }
}

/// Reshapes the first operand. The file often knows the -1 to be fixed where our sizes would not cancel.
fn reshape(c: &Cx, mut target: Vec<Dim>) -> Result<ValueId> {
    if let Some(axis) = target.iter().position(|size| size.is(-1))
        && let Some(size) = stored_size(c, axis)
    {
        target[axis] = size;
    }
    c.reshape_inferring(c.x()?, target)
}

fn view(c: &Cx) -> Result<ValueId> {
    match c.get("dtype").optional(Argument::dtype)? {
        Some(dtype) => reinterpret(c, c.x()?, dtype),
        None => reshape(c, c.get("size").sizes()?),
    }
}

/// The same bytes as elements of another type. The last axis grows or shrinks to fit.
fn reinterpret(c: &Cx, x: ValueId, to: DType) -> Result<ValueId> {
    let from = c.dtype(x);
    if from.size() == to.size() || !from.is_numeric() || !to.is_numeric() {
        return c.bitcast(x, to);
    }
    let mut dims = c.dims(x);
    let Some(length) = dims.pop() else { bail!("a scalar of {from} cannot be viewed as {to}") };
    dims.push(length * from.size() / to.size());
    if from.size() > to.size() {
        return c.reshape(c.bitcast(x, to)?, dims);
    }
    dims.push((to.size() / from.size()).into());
    c.bitcast(c.reshape(x, dims)?, to)
}

fn flatten(c: &Cx) -> Result<ValueId> {
    let x = c.with_rank(c.x()?, 1)?;
    let first = c.axis(x, c.get("start_dim").or(0).int()?)?;
    let last = c.axis(x, c.get("end_dim").or(-1).int()?)?;
    ensure!(first <= last, "its first axis, {first}, comes after its last, {last}");
    let dims = c.dims(x);
    c.reshape(x, [&dims[..first], &[Dim::product(&dims[first..=last])], &dims[last + 1..]].concat())
}

fn unflatten(c: &Cx) -> Result<ValueId> {
    let axis = c.axis(c.x()?, c.get("dim").int()?)?;
    let dims = c.dims(c.x()?);
    reshape(c, [&dims[..axis], &c.get("sizes").sizes()?, &dims[axis + 1..]].concat())
}

/// Drops those of the given axes, or of all, that have length 1. Which those are is settled when exporting.
fn squeeze(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let given = c.get("dim").optional(Argument::ints)?;
    if dims.is_empty() {
        return Ok(x);
    }
    let axes = given.map_or(Ok((0..dims.len()).collect()), |axes| c.axis_set(x, &axes))?;
    let example = Layout::of_operand(c.node).filter(|layout| layout.sizes.len() == dims.len());
    let is_unit = |axis: &usize| example.as_ref().map_or(dims[*axis].is(1), |layout| layout.sizes[*axis] == 1);
    let (dropped, kept): (Vec<usize>, Vec<usize>) = axes.into_iter().partition(is_unit);
    if let Some(size) = kept.iter().map(|&axis| &dims[axis]).find(|size| !size.differs(&Dim::ONE)) {
        c.warn(format!("it keeps the axis of length {size}, as when it was exported; PyTorch drops it when that is 1"));
    }
    c.squeeze(x, &dropped)
}

pub fn swap_axes(c: &Cx, x: ValueId, first: i64, second: i64) -> Result<ValueId> {
    let first = axis_or_scalar(c, x, first)?;
    let second = axis_or_scalar(c, x, second)?;
    let mut perm: Vec<usize> = (0..c.rank(x)).collect();
    if first != second {
        perm.swap(first, second);
    }
    c.transpose(x, &perm)
}

fn move_axes(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let sources = c.get("source").ints()?;
    let destinations = c.get("destination").ints()?;
    ensure!(sources.len() == destinations.len(), "{} cannot move to {}", list(&sources), list(&destinations));
    if c.rank(x) == 0 {
        return Ok(x);
    }
    let mut placed = vec![None; c.rank(x)];
    for (source, destination) in sources.into_iter().zip(destinations) {
        placed[c.axis(x, destination)?] = Some(c.axis(x, source)?);
    }
    let mut unmoved = (0..c.rank(x)).filter(|&axis| !placed.contains(&Some(axis)));
    c.transpose(x, &placed.iter().filter_map(|axis| axis.or_else(|| unmoved.next())).collect::<Vec<_>>())
}

/// A size of -1 keeps the operand's.
fn expand(c: &Cx) -> Result<ValueId> {
    c.ignore(&["implicit"]);
    let target = c.get("size").sizes()?;
    ensure!(target.len() >= c.rank(c.x()?), "cannot expand to {}, which has fewer axes", list(&target));
    let x = c.with_rank(c.x()?, target.len())?;
    let sizes = c.dims(x).into_iter().zip(target).map(|(from, to)| if to.is(-1) { from } else { to });
    c.broadcast_to(x, sizes.collect())
}

pub fn slice(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.get("dim").or(0).int()?)?;
    let start = c.get("start").optional(Argument::size)?;
    let end = c.get("end").optional(Argument::size)?;
    let step = c.get("step").or(1).int()?;
    ensure!(step > 0, "its step must be positive, not {step}");
    c.slice(x, [(axis, clamped_range(&c.dims(x)[axis], start.as_ref(), end.as_ref(), step)?)])
}

/// A position that counts from the end of an axis of `length` if it is negative.
fn from_start(position: Dim, length: &Dim) -> Dim {
    &position + position.is_less(0) * length
}

pub fn select(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.get("dim").int()?)?;
    let index = from_start(c.get("index").size()?, &c.dims(x)[axis]);
    c.squeeze(c.narrow(x, axis, index, 1)?, &[axis])
}

fn narrow(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.get("dim").int()?)?;
    let start = from_start(size_of(c, c.get("start"))?, &c.dims(x)[axis]);
    c.narrow(x, axis, start, c.get("length").size()?)
}

/// An integer that may also be given as a tensor of one element.
fn size_of(c: &Cx, argument: Argument) -> Result<Dim> {
    if argument.is_tensor() { only(c.read_values(argument.tensor()?)?) } else { argument.size() }
}

/// The diagonal between the node's two axes, which by default are these.
pub fn diagonal_between(c: &Cx, first: i64, second: i64) -> Result<ValueId> {
    let x = c.x()?;
    let axes = [c.axis(x, c.get("dim1").or(first).int()?)?, c.axis(x, c.get("dim2").or(second).int()?)?];
    diagonal(c, x, axes, c.get("offset").or(0).int()?)
}

/// Replaces two axes by a last one, which has the elements whose column is their row plus `offset`.
pub fn diagonal(c: &Cx, x: ValueId, axes: [usize; 2], offset: i64) -> Result<ValueId> {
    let perm: Vec<usize> = (0..c.rank(x)).filter(|axis| !axes.contains(axis)).chain(axes).collect();
    let matrices = c.transpose(x, &perm)?;
    let [batch @ .., rows, columns] = &c.dims(matrices)[..] else { bail!("needs a matrix, not {}", c.ty(x)) };
    let flat = c.reshape(matrices, [batch, &[rows * columns]].concat())?;
    let first_row = offset.min(0).saturating_neg();
    let first_column = offset.max(0);
    let size = (rows - first_row).least(columns - first_column).greatest(0);
    let start = columns * first_row + first_column;
    if let Some(step) = (columns + 1).known() {
        return c.slice(flat, [(batch.len(), SliceAxis { start, size, step })]);
    }
    let steps = c.mul(c.iota(DType::I32, size)?, c.sizes(DType::I32, &[], vec![columns + 1])?)?;
    c.gather(flat, c.add(steps, c.sizes(DType::I32, &[], vec![start])?)?, batch.len(), 0)
}

/// Windows of `size`, `step` apart. Their number takes the axis's place, and their elements go on a last axis.
fn unfold(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = axis_or_scalar(c, x, c.get("dimension").int()?)?;
    let size = c.get("size").int()?;
    let step = c.get("step").int()?;
    ensure!(size >= 0 && step > 0, "cannot take windows of {size} that are {step} apart");
    let dims = c.dims(x);
    let Some(length) = dims.get(axis) else { return c.narrow(c.with_rank(x, 1)?, 0, 0, size) };
    ensure!(!Dim::from(size).at_least(length + 1), "a window of {size} does not fit into {length}");
    let count = ((length - size) / step + 1).greatest(0);
    let windows = if size == step {
        let covered = c.narrow(x, axis, 0, &count * size)?;
        c.reshape(covered, [&dims[..axis], &[count, size.into()], &dims[axis + 1..]].concat())?
    } else {
        let starts = c.unsqueeze(c.mul(c.iota(DType::I32, count)?, step as f64)?, &[1])?;
        c.gather(x, c.add(starts, c.iota(DType::I32, size.into())?)?, axis, 0)?
    };
    c.move_axis(windows, axis + 1, dims.len())
}

/// How many parts the op gives. The export has settled that, even where the axis is free.
fn part_count(c: &Cx) -> Result<usize> {
    Ok(c.int(PART_COUNT, c.node.outputs.len() as i64)? as usize)
}

/// Parts of one `size`, but for the last, which has what is left.
fn split_by_size(c: &Cx, axis: usize, size: Dim) -> Result<Vec<ValueId>> {
    let mut sizes = vec![size; part_count(c)?.saturating_sub(1)];
    sizes.push((-1).into());
    c.split(c.x()?, axis, &sizes)
}

fn split(c: &Cx, sizes: Argument) -> Result<Vec<ValueId>> {
    let axis = c.axis(c.x()?, c.get("dim").or(0).int()?)?;
    if sizes.is_list() { c.split(c.x()?, axis, &sizes.sizes()?) } else { split_by_size(c, axis, sizes.size()?) }
}

fn chunk(c: &Cx) -> Result<Vec<ValueId>> {
    let axis = c.axis(c.x()?, c.get("dim").or(0).int()?)?;
    let chunks = c.get("chunks").int()?;
    ensure!(chunks > 0, "cannot split into {chunks} chunks");
    split_by_size(c, axis, c.dims(c.x()?)[axis].div_ceil(chunks))
}

/// Cuts an axis at given indices, or into sections of which the first ones are longer by one.
fn tensor_split(c: &Cx, axis: i64) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let axis = c.axis(x, axis)?;
    let length = c.dims(x).swap_remove(axis);
    let indices = match c.optional_tensor("tensor_indices_or_sections")? {
        Some(indices) if c.rank(indices) == 1 => Some(c.read_values(indices)?),
        _ => c.get("indices").optional(Argument::sizes)?,
    };
    let Some(indices) = indices else {
        c.ignore(&["sections"]);
        let count = part_count(c)?;
        let sizes: Vec<Dim> = (0..count).map(|part| (&length + (count - 1 - part)) / count).collect();
        return c.split(x, axis, &sizes);
    };
    let part = |number: usize| {
        let start = number.checked_sub(1).map(|previous| &indices[previous]);
        c.slice(x, [(axis, clamped_range(&length, start, indices.get(number), 1)?)])
    };
    (0..=indices.len()).map(part).collect()
}

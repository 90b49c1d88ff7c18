//! Lowers the ops that pick elements by indices or by masks, and assignment through such indices.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, CumSum, Gather, Reduction, inverse};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_arithmetic;
use crate::lower_copies::{broadcast_together, fitted};
use crate::lower_views::axis_or_scalar;

pub const RULES: &[(&str, Rule)] = &[
    ("index _unsafe_index", |c| Selection::new(c, c.x()?, &c.get("indices").optional_tensors()?)?.read(c)),
    ("index_put _index_put_impl _unsafe_index_put", index_put),
    ("index_select", index_select),
    ("embedding", |c| {
        // These only matter in training.
        c.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
        c.gather(c.tensor("weight")?, c.tensor("indices")?, 0, 0)
    }),
    ("gather", |c| {
        c.ignore(&["sparse_grad"]);
        gather_elements(c, c.x()?, c.tensor("index")?, axis_or_scalar(c, c.x()?, c.get("dim").int()?)?)
    }),
    ("take", |c| c.emit(Gather { axis: 0, wraps: true }, &[c.flatten(c.x()?)?, c.tensor("index")?])),
    ("take_along_dim", take_along),
    ("one_hot", one_hot),
    ("masked_fill", |c| c.select(mask(c)?, c.get("value").tensor_as(c.dtype(c.x()?))?, c.x()?)),
    ("masked_select", |c| {
        let both = broadcast_together(c, vec![c.x()?, mask(c)?])?;
        c.compress(c.flatten(both[0])?, c.flatten(both[1])?, 0)
    }),
    ("masked_scatter", masked_scatter),
    ("nonzero argwhere", |c| c.non_zero(is_non_zero(c, c.x()?)?)),
    ("repeat_interleave", repeat_interleave),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("nonzero_numpy", |c| coordinates(c, c.with_rank(c.x()?, 1)?)),
    ("where", |c| {
        if c.get("other").is_given() {
            return Ok(vec![lower_arithmetic::select(c)?]);
        }
        coordinates(c, c.with_rank(c.tensor("condition")?, 1)?)
    }),
];

fn mask(c: &Cx) -> Result<ValueId> {
    c.cast(c.tensor("mask")?, DType::Bool)
}

pub fn is_non_zero(c: &Cx, x: ValueId) -> Result<ValueId> {
    if c.is_complex(x) { c.not_equal(x, 0.0) } else { c.cast(x, DType::Bool) }
}

/// For each axis, where along it the elements are that are not zero.
fn coordinates(c: &Cx, x: ValueId) -> Result<Vec<ValueId>> {
    c.unstack(c.non_zero(is_non_zero(c, x)?)?, 1, c.rank(x))
}

/// Bytes as an index are a mask too.
fn is_mask(c: &Cx, index: ValueId) -> bool {
    matches!(c.dtype(index), DType::Bool | DType::U8)
}

/// What a list of indices picks from a tensor, as one index into one axis.
///
/// <https://numpy.org/doc/stable/user/basics.indexing.html#advanced-indexing>
pub struct Selection {
    /// The tensor with its indexed axes merged into one. If they were not neighbours, that one is the first.
    table: ValueId,
    axis: usize,
    indices: ValueId,
    /// Whether an index may still be negative.
    wraps: bool,
    /// The order of the tensor's axes in the table, and their sizes in that order.
    perm: Vec<usize>,
    permuted_dims: Vec<Dim>,
}

impl Selection {
    pub fn new(c: &Cx, x: ValueId, given: &[Option<ValueId>]) -> Result<Self> {
        let by_axis = indices_by_axis(c, given)?;
        let dims = c.dims(x);
        ensure!(by_axis.len() <= dims.len(), "{} has no room for {} indices", c.ty(x), by_axis.len());
        let axes: Vec<usize> = (0..by_axis.len()).filter(|&axis| by_axis[axis].is_some()).collect();
        let indices: Vec<ValueId> = by_axis.into_iter().flatten().collect();
        let Some(&first) = axes.first() else { bail!("it has no indices") };

        let are_neighbours = axes.is_sorted_by(|a, b| a + 1 == *b);
        let axis = if are_neighbours { first } else { 0 };
        let mut perm: Vec<usize> = (0..dims.len()).filter(|axis| !axes.contains(axis)).collect();
        perm.splice(axis..axis, axes.iter().copied());
        let permuted = c.transpose(x, &perm)?;
        let permuted_dims = c.dims(permuted);
        let (before, rest) = permuted_dims.split_at(axis);
        let (lengths, after) = rest.split_at(axes.len());
        let table = c.reshape(permuted, [before, &[Dim::product(lengths)], after].concat())?;
        let wraps = indices.len() == 1;
        let indices = if wraps { indices[0] } else { merged_indices(c, &indices, lengths)? };
        Ok(Self { table, axis, indices, wraps, perm, permuted_dims })
    }

    pub fn read(&self, c: &Cx) -> Result<ValueId> {
        c.emit(Gather { axis: self.axis, wraps: self.wraps }, &[self.table, self.indices])
    }

    /// The whole tensor, with `values` written over the selection or combined with it.
    pub fn write(&self, c: &Cx, values: ValueId, combine: Option<Reduction>) -> Result<ValueId> {
        let mut indices = c.cast(self.indices, DType::I32)?;
        if self.wraps {
            indices = c.wrap_indices(indices, &c.dims(self.table)[self.axis])?;
        }
        let table = scatter_slices(c, self.table, self.axis, indices, values, combine)?;
        c.transpose(c.reshape(table, self.permuted_dims.clone())?, &inverse(&self.perm))
    }
}

/// The indices of each leading axis that has some. A mask stands for the coordinates of its true elements.
fn indices_by_axis(c: &Cx, given: &[Option<ValueId>]) -> Result<Vec<Option<ValueId>>> {
    let mut by_axis = Vec::new();
    for &index in given {
        match index {
            Some(mask) if is_mask(c, mask) && c.rank(mask) == 0 => unsupported!("a scalar mask is not supported"),
            Some(mask) if is_mask(c, mask) => by_axis.extend(coordinates(c, mask)?.into_iter().map(Some)),
            _ => by_axis.push(index),
        }
    }
    Ok(by_axis)
}

/// The index into axes of these `lengths` once they are merged, from an index into each.
fn merged_indices(c: &Cx, indices: &[ValueId], lengths: &[Dim]) -> Result<ValueId> {
    let mut terms = Vec::new();
    for (axis, &index) in indices.iter().enumerate() {
        let index = c.wrap_indices(c.cast(index, DType::I32)?, &lengths[axis])?;
        let stride = Dim::product(&lengths[axis + 1..]);
        terms.push(if stride.is(1) { index } else { c.mul(index, c.sizes(DType::I32, &[], vec![stride])?)? });
    }
    c.combine(Binary::Add, &terms)
}

/// Writes `values` to the slices that a gather along `axis` would pick, or combines them with those.
pub fn scatter_slices(
    c: &Cx,
    x: ValueId,
    axis: usize,
    indices: ValueId,
    values: ValueId,
    combine: Option<Reduction>,
) -> Result<ValueId> {
    let dims = c.dims(x);
    let index_dims = c.dims(indices);
    let values = fitted(c, values, [&dims[..axis], &index_dims, &dims[axis + 1..]].concat())?;
    let values = c.reshape(values, [&dims[..axis], &[Dim::product(&index_dims)], &dims[axis + 1..]].concat())?;
    let rows = c.flatten(c.cast(indices, DType::I32)?)?;
    // Kernels do not add or multiply bools, so those are counted.
    let dtype = if combine.is_some() && c.dtype(x) == DType::Bool { DType::I32 } else { c.dtype(x) };
    let by_rows = |tensor| c.cast(c.move_axis(tensor, axis, 0)?, dtype);
    let written = c.scatter_rows(by_rows(x)?, rows, by_rows(values)?, combine)?;
    c.move_axis(c.cast(written, c.dtype(x))?, 0, axis)
}

fn index_put(c: &Cx) -> Result<ValueId> {
    c.ignore(&["unsafe"]);
    let x = c.x()?;
    let indices = c.get("indices").optional_tensors()?;
    let values = c.get("values").tensor_as(c.dtype(x))?;
    let accumulates = c.get("accumulate").flag()?;
    if !accumulates && let Some(filled) = fill_under_mask(c, x, &indices, values)? {
        return Ok(filled);
    }
    Selection::new(c, x, &indices)?.write(c, values, accumulates.then_some(Reduction::Sum))
}

/// `x[mask] = values` as a choice for each element, if all that the mask picks get the same values. No size then
/// depends on data.
fn fill_under_mask(c: &Cx, x: ValueId, indices: &[Option<ValueId>], values: ValueId) -> Result<Option<ValueId>> {
    let axis = indices.iter().take_while(|index| index.is_none()).count();
    let [mask] = indices.iter().flatten().copied().collect::<Vec<_>>()[..] else { return Ok(None) };
    let mut value_dims = c.dims(values);
    value_dims.drain(..value_dims.iter().take_while(|size| size.is(1)).count());
    if !is_mask(c, mask) || axis + c.rank(mask) + value_dims.len() > c.rank(x) {
        return Ok(None);
    }
    let is_picked = c.lay_along(c.cast(mask, DType::Bool)?, axis, c.rank(x))?;
    c.select(is_picked, c.reshape(values, value_dims)?, x).map(Some)
}

fn index_select(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = axis_or_scalar(c, x, c.get("dim").int()?)?;
    let picked = c.gather(c.with_rank(x, 1)?, c.flatten(c.tensor("index")?)?, axis, 0)?;
    if c.rank(x) == 0 { c.reshape(picked, vec![]) } else { Ok(picked) }
}

/// Each index picks one element along `axis`, and has its other coordinates in common with that element.
fn gather_elements(c: &Cx, x: ValueId, indices: ValueId, axis: usize) -> Result<ValueId> {
    let dims = c.dims(indices);
    if dims.contains(&Dim::ZERO) {
        return c.filled(c.dtype(x), 0.0, dims);
    }
    let positions = c.element_positions(c.with_rank(x, 1)?, c.with_rank(indices, 1)?, axis)?;
    c.reshape(c.gather(c.flatten(x)?, positions, 0, 0)?, dims)
}

/// Unlike those of `gather`, these indices broadcast against the tensor, and may be negative.
fn take_along(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let indices = c.tensor("indices")?;
    let Some(axis) = c.get("dim").optional(Argument::int)? else {
        return c.emit(Gather { axis: 0, wraps: true }, &[c.flatten(x)?, c.flatten(indices)?]);
    };
    let axis = c.axis(x, axis)?;
    let length = c.dims(x).swap_remove(axis);
    // The slice is taken only for its shape.
    let one_slice = c.narrow(x, axis, 0, length.least(1))?;
    let indices = broadcast_together(c, vec![c.wrap_indices(indices, &length)?, one_slice])?[0];
    let mut dims = c.dims(indices);
    dims[axis] = length;
    gather_elements(c, c.broadcast_to(x, dims)?, indices, axis)
}

fn one_hot(c: &Cx) -> Result<ValueId> {
    let indices = c.x()?;
    let mut depth = c.get("num_classes").or(-1).size()?;
    if depth.is(-1) {
        depth = only(c.read_sizes(c.reduce(Reduction::Max, c.flatten(indices)?, &[0], false)?)?)? + 1;
    }
    c.one_hot(indices, depth, -1, [c.scalar(DType::I64, 1.0)?, c.scalar(DType::I64, 0.0)?])
}

/// The running sum of a vector of integers or bools, in `int32`.
fn running_sum(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.emit(CumSum { axis: 0, exclusive: false, reverse: false }, &[c.cast(x, DType::I32)?])
}

/// The true elements of the mask take the source's elements, in order.
fn masked_scatter(c: &Cx) -> Result<ValueId> {
    let both = broadcast_together(c, vec![c.x()?, mask(c)?])?;
    let source = c.flatten(c.tensor("source")?)?;
    // The counts start from 1. Elements before the first true one pick this filler, even from an empty source.
    let from_one = c.concat(&[c.filled(c.dtype(source), 0.0, vec![Dim::ONE])?, source], 0)?;
    let taken = c.gather(from_one, running_sum(c, c.flatten(both[1])?)?, 0, 0)?;
    c.select(both[1], c.reshape(taken, c.dims(both[1]))?, both[0])
}

/// For each of `length` positions, how many of the `boundaries` are not past it. They lie from 0 to `length`.
pub fn boundaries_passed(c: &Cx, boundaries: ValueId, length: &Dim) -> Result<ValueId> {
    let ones = c.filled(DType::I32, 1.0, c.dims(boundaries))?;
    let counts = c.segments(ones, c.cast(boundaries, DType::I32)?, length + 1, Reduction::Sum)?;
    c.narrow(running_sum(c, counts)?, 0, 0, length)
}

/// Each index of the vector `repeats`, as many times as it says.
fn repeated_indices(c: &Cx, repeats: ValueId) -> Result<ValueId> {
    let total = match c.get("output_size").optional(Argument::size)? {
        Some(total) => total,
        None => only(c.read_sizes(c.reduce(Reduction::Sum, repeats, &[0], false)?)?)?,
    };
    boundaries_passed(c, running_sum(c, repeats)?, &total)
}

fn repeat_interleave(c: &Cx) -> Result<ValueId> {
    let repeats = c.get("repeats");
    if !c.get("self").is_given() {
        return repeated_indices(c, repeats.tensor()?);
    }
    let axis = c.get("dim").optional(Argument::int)?;
    let x = if axis.is_some() { c.with_rank(c.x()?, 1)? } else { c.flatten(c.x()?)? };
    let axis = c.axis(x, axis.unwrap_or(0))?;
    let mut dims = c.dims(x);
    if repeats.is_tensor() {
        let repeats = c.broadcast_to(repeats.tensor()?, vec![dims[axis].clone()])?;
        return c.gather(x, repeated_indices(c, repeats)?, axis, 0);
    }
    c.ignore(&["output_size"]);
    let times = repeats.size()?;
    let grouped_dims = [&dims[..=axis], std::slice::from_ref(&times), &dims[axis + 1..]].concat();
    dims[axis] = &dims[axis] * times;
    c.reshape(c.broadcast_to(c.unsqueeze(x, &[axis as i64 + 1])?, grouped_dims)?, dims)
}

//! Gradients of ops that move elements.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Gather, Pad, PadMode, Reduction, Slice, SliceAxis, Tile};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::shapes::sum_repeats;
use crate::step::{Gradients, Step};

/// Pads one axis with zeros.
fn pad_axis(b: &Builder, x: ValueId, axis: usize, before: Dim, after: Dim) -> Result<ValueId> {
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); b.rank(x)];
    pads[axis] = (before, after);
    b.pad(x, pads, PadMode::Constant, None)
}

/// The adjoint of a strided slice: lays the slices along an axis out `step` apart, from `start` on, among zeros. What
/// falls outside `length` is dropped.
pub fn unslice(b: &Builder, mut g: ValueId, axis: usize, start: &Dim, step: i64, length: &Dim) -> Result<ValueId> {
    let mut dims = b.dims(g);
    if step > 1 {
        let rows = b.reshape(g, vec![Dim::product(&dims[..=axis]), Dim::product(&dims[axis + 1..])])?;
        let gap = Dim::product(&dims[axis + 1..]) * (step - 1);
        dims[axis] = &dims[axis] * step;
        g = b.reshape(pad_axis(b, rows, 1, Dim::ZERO, gap)?, dims.clone())?;
    }
    let padded = pad_axis(b, g, axis, start.greatest(0), (length - start - &dims[axis]).greatest(0))?;
    b.narrow(padded, axis, (start * -1).greatest(0), length)
}

pub fn slice(s: &Step, op: &Slice, mut g: ValueId) -> Result<ValueId> {
    for (axis, (range, length)) in op.axes.iter().zip(s.dims(s.operands[0])).enumerate() {
        if *range == SliceAxis::whole(&length) {
            continue;
        }
        g = if range.step > 0 {
            unslice(s, g, axis, &range.start, range.step, &length)?
        } else {
            unslice(s, s.reverse(g, &[axis])?, axis, &range.last(), -range.step, &length)?
        };
    }
    Ok(g)
}

pub fn concat(s: &Step, axis: usize, g: ValueId) -> Result<Gradients> {
    let sizes: Vec<Dim> = s.operands.iter().map(|&part| s.dims(part).swap_remove(axis)).collect();
    Ok(s.split(g, axis, &sizes)?.into_iter().map(Some).collect())
}

pub fn pad(s: &Step, op: &Pad, mut g: ValueId) -> Result<Gradients> {
    if op.mode == PadMode::Constant {
        return constant_pad(s, op, g);
    }
    // The other modes are gathers. Padding an axis's indices shows which element each position repeats.
    for (axis, ((before, after), length)) in op.pads.iter().zip(&s.dims(s.operands[0])).enumerate() {
        if !(before + after).is(0) {
            let indices = s.iota(DType::I32, length.clone())?;
            let sources = s.pad(indices, vec![(before.clone(), after.clone())], op.mode, None)?;
            g = scatter_add_slices(s, g, sources, axis, length)?;
        }
    }
    Ok(vec![Some(g)])
}

/// The tensor gets the gradient of the interior, and the fill value gets the sum of the rest.
fn constant_pad(s: &Step, op: &Pad, g: ValueId) -> Result<Gradients> {
    let dims = s.dims(s.operands[0]);
    let ranges = op
        .pads
        .iter()
        .zip(&dims)
        .map(|((before, _), size)| SliceAxis { start: before.clone(), ..SliceAxis::whole(size) });
    let interior = s.slice(g, ranges.enumerate())?;
    let total = |x| s.reduce(Reduction::Sum, s.flatten(x)?, &[0], false);
    s.for_operands(|index| if index == 0 { Ok(interior) } else { s.sub(total(g)?, total(interior)?) })
}

pub fn tile(s: &Step, op: &Tile, mut g: ValueId) -> Result<ValueId> {
    for (axis, (repeats, length)) in op.repeats.iter().zip(s.dims(s.operands[0])).enumerate() {
        if !repeats.is(1) {
            g = sum_repeats(s, g, axis, repeats.clone(), &length)?;
        }
    }
    Ok(g)
}

/// The adjoint of a gather: adds each slice along `axis` at its index in the vector `rows`, on an axis of `length`.
fn scatter_add_slices(b: &Builder, g: ValueId, rows: ValueId, axis: usize, length: &Dim) -> Result<ValueId> {
    b.move_axis(b.segments(b.move_axis(g, axis, 0)?, rows, length.clone(), Reduction::Sum)?, 0, axis)
}

pub fn gather(s: &Step, op: &Gather, g: ValueId) -> Result<ValueId> {
    let mut dims = s.dims(s.operands[0]);
    let rows = s.flatten(s.cast(s.operands[1], DType::I32)?)?;
    let length = std::mem::replace(&mut dims[op.axis], s.dims(rows).remove(0));
    let rows = if op.wraps { s.wrap_indices(rows, &length)? } else { rows };
    scatter_add_slices(s, s.reshape(g, dims)?, rows, op.axis, &length)
}

pub fn gather_nd(s: &Step, g: ValueId) -> Result<ValueId> {
    s.scatter(s.filled(s.dtype(g), 0.0, s.dims(s.operands[0]))?, s.operands[1], g, Some(Reduction::Sum))
}

/// Adds each element of `g` at the position along `axis` that `indices` has for it. The axis gets the size `length`.
pub fn scatter_add_elements(b: &Builder, g: ValueId, indices: ValueId, axis: usize, length: &Dim) -> Result<ValueId> {
    let g = b.move_axis(g, axis, 0)?;
    let indices = b.move_axis(indices, axis, 0)?;
    let mut dims = b.dims(g);
    let width = Dim::product(&dims[1..]);
    let columns = b.lay_along(b.reshape(b.iota(DType::I32, width.clone())?, dims[1..].to_vec())?, 1, dims.len())?;
    let flat = b.add(b.mul(indices, b.sizes(DType::I32, &[], vec![width.clone()])?)?, columns)?;
    dims[0] = length.clone();
    let sums = b.segments(b.flatten(g)?, b.flatten(flat)?, length * width, Reduction::Sum)?;
    b.move_axis(b.reshape(sums, dims)?, 0, axis)
}

pub fn top_k(s: &Step, g: ValueId) -> Result<ValueId> {
    let last = s.rank(g) - 1;
    scatter_add_elements(s, g, s.results[1], last, &s.dims(s.operands[0])[last])
}

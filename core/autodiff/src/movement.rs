//! Gradients of ops that move elements.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Gather, Pad, PadMode, Reduction, Slice, SliceAxis, Tile};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::{Gradients, Step, folded};

/// Lays the slices along an axis out `step` apart, from `start` on, among zeros. What falls outside `length` is dropped.
pub fn placed(b: &Builder, g: ValueId, axis: usize, start: &Dim, step: i64, length: &Dim) -> Result<ValueId> {
    let mut dims = b.dims(g);
    let mut g = g;
    let pads = |rank: usize, at: usize, own: (Dim, Dim)| {
        (0..rank).map(|axis| if axis == at { own.clone() } else { (Dim::ZERO, Dim::ZERO) }).collect()
    };
    if step > 1 {
        let rows = b.reshape(g, vec![Dim::product(&dims[..=axis]), Dim::product(&dims[axis + 1..])])?;
        let gap = Dim::product(&dims[axis + 1..]) * (step - 1);
        dims[axis] = &dims[axis] * step;
        g = b.reshape(b.pad(rows, pads(2, 1, (Dim::ZERO, gap)), PadMode::Constant, None)?, dims.clone())?;
    }
    let margins = (start.greatest(0), (length - start - &dims[axis]).greatest(0));
    b.narrow(
        b.pad(g, pads(dims.len(), axis, margins), PadMode::Constant, None)?,
        axis,
        (start * -1).greatest(0),
        length,
    )
}

pub fn slice(s: &Step, op: &Slice, mut g: ValueId) -> Result<ValueId> {
    for (axis, (range, length)) in op.axes.iter().zip(s.dims(s.x[0])).enumerate() {
        g = match range.step {
            _ if *range == SliceAxis::whole(&length) => g,
            1.. => placed(s, g, axis, &range.start, range.step, &length)?,
            _ => placed(s, s.reverse(g, &[axis])?, axis, &range.last(), -range.step, &length)?,
        };
    }
    Ok(g)
}

pub fn concat(s: &Step, axis: usize, g: ValueId) -> Result<Gradients> {
    let sizes: Vec<Dim> = s.x.iter().map(|&own| s.dims(own).swap_remove(axis)).collect();
    Ok(s.split(g, axis, &sizes)?.into_iter().map(Some).collect())
}

pub fn pad(s: &Step, op: &Pad, g: ValueId) -> Result<Gradients> {
    let dims = s.dims(s.x[0]);
    if op.mode == PadMode::Constant {
        let inner =
            op.pads.iter().zip(&dims).map(|(own, size)| SliceAxis { start: own.0.clone(), ..SliceAxis::whole(size) });
        let inner = s.slice(g, inner.enumerate())?;
        let total = |x| s.reduce(Reduction::Sum, s.flatten(x)?, &[0], false);
        return s.each(|at| Some(if at == 0 { Ok(inner) } else { total(g).and_then(|all| s.sub(all, total(inner)?)) }));
    }
    let mut padded = op.pads.iter().zip(&dims).enumerate().filter(|(_, (own, _))| !(&own.0 + &own.1).is(0));
    let along = |g, (axis, (own, length)): (usize, (&(Dim, Dim), &Dim))| {
        let rows = s.pad(s.iota(DType::I32, length.clone())?, vec![own.clone()], op.mode, None)?;
        ungathered(s, g, rows, axis, length)
    };
    Ok(vec![Some(padded.try_fold(g, along)?)])
}

pub fn tile(s: &Step, op: &Tile, g: ValueId) -> Result<ValueId> {
    let mut tiled = op.repeats.iter().zip(s.dims(s.x[0])).enumerate().filter(|(_, (times, _))| !times.is(1));
    tiled.try_fold(g, |g, (axis, (times, length))| folded(s, g, axis, times.clone(), &length))
}

/// Adds each slice along `axis` to the one of `length` that a vector of `rows` names.
fn ungathered(b: &Builder, g: ValueId, rows: ValueId, axis: usize, length: &Dim) -> Result<ValueId> {
    b.move_axis(b.segments(b.move_axis(g, axis, 0)?, rows, length.clone(), Reduction::Sum)?, 0, axis)
}

pub fn gather(s: &Step, op: &Gather, g: ValueId) -> Result<ValueId> {
    let mut dims = s.dims(s.x[0]);
    let rows = s.flatten(s.cast(s.x[1], DType::I32)?)?;
    let length = std::mem::replace(&mut dims[op.axis], s.dims(rows).remove(0));
    let rows = if op.wraps { s.wrap_indices(rows, &length)? } else { rows };
    ungathered(s, s.reshape(g, dims)?, rows, op.axis, &length)
}

pub fn gather_nd(s: &Step, g: ValueId) -> Result<ValueId> {
    s.scatter(s.filled(s.dtype(g), 0.0, s.dims(s.x[0]))?, s.x[1], g, Some(Reduction::Sum))
}

/// Adds each element of `g` to the place along `axis` that `places` has for it. The axis gets `length` places.
pub fn sent_to(b: &Builder, g: ValueId, places: ValueId, axis: usize, length: &Dim) -> Result<ValueId> {
    let g = b.move_axis(g, axis, 0)?;
    let places = b.move_axis(places, axis, 0)?;
    let mut dims = b.dims(g);
    let width = Dim::product(&dims[1..]);
    let columns = b.lay_along(b.reshape(b.iota(DType::I32, width.clone())?, dims[1..].to_vec())?, 1, dims.len())?;
    let flat = b.add(b.mul(places, b.sizes(DType::I32, &[], vec![width.clone()])?)?, columns)?;
    dims[0] = length.clone();
    let sums = b.segments(b.flatten(g)?, b.flatten(flat)?, length * width, Reduction::Sum)?;
    b.move_axis(b.reshape(sums, dims)?, 0, axis)
}

pub fn top_k(s: &Step, g: ValueId) -> Result<ValueId> {
    let last = s.rank(g) - 1;
    sent_to(s, g, s.results[1], last, &s.dims(s.x[0])[last])
}

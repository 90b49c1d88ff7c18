//! Ops on many axes as ops on few, and windows that a target lacks as slices.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Conv, ConvTranspose, PadMode, Padding, Pool, Pooling, Prim, SliceAxis, Window};
use tensorlathe_ir::{Dim, Result, Type, ValueId};

use crate::decompose::{conv_transpose_then_crop, pool_after_pad, space_of};

/// `x` as `[before, axis, after]`.
fn three_axes(b: &Builder, x: ValueId, axis: usize) -> Result<ValueId> {
    let dims = b.dims(x);
    b.reshape(x, vec![Dim::product(&dims[..axis]), dims[axis].clone(), Dim::product(&dims[axis + 1..])])
}

/// Runs `change` on `x` as three axes, of which it may resize the middle one.
fn around(b: &Builder, x: ValueId, axis: usize, change: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let mut dims = b.dims(x);
    let changed = change(three_axes(b, x, axis)?)?;
    dims[axis] = b.dims(changed).remove(1);
    b.reshape(changed, dims)
}

/// The op with no tensor of more than four axes, if it is one that can be done so.
pub fn on_few_axes(b: &Builder, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let mut x = operands[0];
    let none = (Dim::ZERO, Dim::ZERO);
    match op {
        Prim::Slice(slice) => {
            for (axis, range) in slice.axes.iter().enumerate() {
                x = around(b, x, axis, |x| b.slice(x, [(1, range.clone())]))?;
            }
        }
        Prim::Pad(pad) => {
            for (axis, own) in pad.pads.iter().enumerate() {
                let pads = vec![none.clone(), own.clone(), none.clone()];
                x = around(b, x, axis, |x| b.pad(x, pads, pad.mode, operands.get(1).copied()))?;
            }
        }
        Prim::Reduce(reduce) => {
            for &axis in &reduce.axes {
                x = around(b, x, axis, |x| b.reduce(reduce.kind, x, &[1], true))?;
            }
        }
        Prim::Softmax(_) => x = b.emit(op.clone(), &[b.squeeze(three_axes(b, x, result.rank() - 1)?, &[2])?])?,
        Prim::Concat(concat) => {
            let parts = operands.iter().map(|&part| three_axes(b, part, concat.axis));
            x = b.concat(&parts.collect::<Result<Vec<_>>>()?, 1)?;
        }
        Prim::Transpose(transpose) => {
            let dims = b.dims(x);
            let mut order = Vec::from_iter(0..result.rank());
            for (to, axis) in transpose.perm.iter().enumerate() {
                let from = order.iter().position(|own| own == axis).unwrap_or(to);
                if from != to {
                    let size =
                        |axes: &[usize]| Dim::product(&axes.iter().map(|&at| dims[at].clone()).collect::<Vec<_>>());
                    let parts = [&order[..to], &order[to..from], &[*axis], &order[from + 1..]].map(size);
                    x = b.transpose(b.reshape(x, parts.into())?, &[0, 2, 1, 3])?;
                    order[to..=from].rotate_right(1);
                }
            }
        }
        Prim::MatMul(_) => {
            let batch = &result.dims[..result.rank() - 2];
            let flat = |&own: &ValueId| match b.dims(own).get(batch.len()..).filter(|_| b.rank(own) > 2) {
                Some(matrix) => {
                    b.reshape(b.broadcast_to(own, [batch, matrix].concat())?, [&[Dim::product(batch)], matrix].concat())
                }
                None => Ok(own),
            };
            x = b.emit(op.clone(), &operands.iter().map(flat).collect::<Result<Vec<_>>>()?)?;
        }
        _ => return Ok(None),
    }
    b.reshape(x, result.dims.clone()).map(Some)
}

/// A pooling, one axis at a time, as the maximum or the mean of one slice for each tap.
pub fn pool_by_slices(b: &Builder, pool: &Pool, mut x: ValueId, result: &[Dim]) -> Result<ValueId> {
    let window = &pool.window;
    if pool.ceil || window.padding != window.no_padding() {
        return pool_after_pad(b, pool, x, result);
    }
    if window.kernel.iter().any(|&size| size > 1024) {
        unsupported!("the target has no such pooling, and its window is too large to write out");
    }
    for (at, axis) in window.layout.spatial_axes(result.len()).enumerate() {
        let size = &result[axis];
        let step = window.strides[at];
        let tap = |tap: i64| {
            b.slice(x, [(axis, SliceAxis { start: (tap * window.dilations[at]).into(), size: size.clone(), step })])
        };
        let taps = (0..window.kernel[at]).map(tap).collect::<Result<Vec<_>>>()?;
        x = b.combine(if pool.kind == Pooling::Max { Binary::Max } else { Binary::Add }, &taps)?;
    }
    if pool.kind == Pooling::Max { Ok(x) } else { b.div(x, window.kernel.iter().product::<i64>() as f64) }
}

/// Puts `gap` zeros between the elements along an axis.
pub fn spaced(b: &Builder, x: ValueId, axis: usize, gap: i64) -> Result<ValueId> {
    around(b, x, axis, |x| {
        let mut dims = b.dims(x);
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); 4];
        dims[1] = &dims[1] * (gap + 1);
        pads[2].1 = gap.into();
        let length = &dims[1] - gap;
        b.narrow(b.reshape(b.pad(b.unsqueeze(x, &[2])?, pads, PadMode::Constant, None)?, dims)?, 1, 0, length)
    })
}

/// A transposed convolution as a plain one, with its filter reversed, over its input spaced out by the strides.
pub fn transposed_by_spacing(b: &Builder, op: &ConvTranspose, operands: &[ValueId]) -> Result<ValueId> {
    let window = &op.window;
    let mut x = operands[0];
    let is_whole =
        op.crop.iter().all(|size| size.is(0)) && op.sizes == ConvTranspose::full_sizes(window, &space_of(b, window, x));
    if !is_whole {
        return conv_transpose_then_crop(b, op, operands);
    }
    let axes = Vec::from_iter(0..window.kernel.len());
    for (&stride, axis) in window.strides.iter().zip(window.layout.spatial_axes(b.rank(x))) {
        x = spaced(b, x, axis, stride - 1)?;
    }
    let padding =
        Padding::Explicit(axes.iter().map(|&axis| (window.extent(axis) - 1, window.extent(axis) - 1)).collect());
    let conv = Conv {
        window: Window { strides: vec![1; axes.len()], padding, ..window.clone() },
        groups: op.groups,
        activation: Default::default(),
    };
    b.reshape(
        b.emit(conv, &[&[x, b.reverse(operands[1], &axes)?], &operands[2..]].concat())?,
        Prim::from(op.clone()).infer(&[&b.ty(operands[0]), &b.ty(operands[1])])?.remove(0).dims,
    )
}

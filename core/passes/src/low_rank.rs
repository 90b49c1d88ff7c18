//! Ops on many axes as ops on few, and windows that a target lacks as slices.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{
    Activation, Binary, Conv, ConvTranspose, PadMode, Padding, Pool, Pooling, Prim, SliceAxis, Window, permute,
};
use tensorlathe_ir::{Dim, Result, Type, ValueId};

use crate::decompose::{conv_transpose_then_crop, pool_after_pad, spatial_dims};

/// The longest side of a pooling's window for which a slice is written for each tap.
const MOST_TAPS: i64 = 1024;
const NO_PADDING: (Dim, Dim) = (Dim::ZERO, Dim::ZERO);

/// `x` as `[before, axis, after]`.
fn as_three_axes(b: &Builder, x: ValueId, axis: usize) -> Result<ValueId> {
    let dims = b.dims(x);
    b.reshape(x, vec![Dim::product(&dims[..axis]), dims[axis].clone(), Dim::product(&dims[axis + 1..])])
}

/// Runs `op` on `x` as `[before, axis, after]`. It may change the length of the middle axis.
fn on_three_axes(b: &Builder, x: ValueId, axis: usize, op: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let mut dims = b.dims(x);
    let result = op(as_three_axes(b, x, axis)?)?;
    dims[axis] = b.dims(result).remove(1);
    b.reshape(result, dims)
}

/// The op with no tensor of more than four axes, if it is one that can be done so.
pub fn on_few_axes(b: &Builder, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let mut x = operands[0];
    match op {
        Prim::Slice(slice) => {
            for (axis, range) in slice.axes.iter().enumerate() {
                x = on_three_axes(b, x, axis, |x| b.slice(x, [(1, range.clone())]))?;
            }
        }
        Prim::Pad(pad) => {
            let fill = operands.get(1).copied();
            for (axis, amounts) in pad.pads.iter().enumerate() {
                let pads = vec![NO_PADDING, amounts.clone(), NO_PADDING];
                x = on_three_axes(b, x, axis, |x| b.pad(x, pads, pad.mode, fill))?;
            }
        }
        Prim::Reduce(reduce) => {
            for &axis in &reduce.axes {
                x = on_three_axes(b, x, axis, |x| b.reduce(reduce.kind, x, &[1], true))?;
            }
        }
        Prim::Softmax(_) => {
            let rows = b.squeeze(as_three_axes(b, x, result.rank() - 1)?, &[2])?;
            x = b.emit(op.clone(), &[rows])?;
        }
        Prim::Concat(concat) => {
            let parts = operands.iter().map(|&part| as_three_axes(b, part, concat.axis));
            x = b.concat(&parts.collect::<Result<Vec<_>>>()?, 1)?;
        }
        Prim::Transpose(transpose) => x = transpose_axis_by_axis(b, x, &transpose.perm)?,
        Prim::MatMul(_) => {
            let batch_dims = &result.dims[..result.rank() - 2];
            let operands = operands.iter().map(|&operand| with_one_batch_axis(b, operand, batch_dims));
            x = b.emit(op.clone(), &operands.collect::<Result<Vec<_>>>()?)?;
        }
        _ => return Ok(None),
    }
    b.reshape(x, result.dims.clone()).map(Some)
}

/// The elements of `x` in their transposed order, in any shape. Each axis in turn is moved forward to its place, by a
/// transpose of four axes: those already placed, those that it passes, itself, and the rest.
fn transpose_axis_by_axis(b: &Builder, mut x: ValueId, permutation: &[usize]) -> Result<ValueId> {
    let dims = b.dims(x);
    let merged_size = |axes: &[usize]| Dim::product(&permute(&dims, axes));
    let mut order = Vec::from_iter(0..permutation.len());
    for (to, &axis) in permutation.iter().enumerate() {
        let from = order.iter().position(|&other| other == axis).unwrap_or(to);
        if from != to {
            let four_dims = [&order[..to], &order[to..from], &[axis], &order[from + 1..]].map(merged_size);
            x = b.transpose(b.reshape(x, four_dims.into())?, &[0, 2, 1, 3])?;
            order[to..=from].rotate_right(1);
        }
    }
    Ok(x)
}

/// An operand of a matmul, broadcast to `batch_dims` and with those merged. A single matrix or a bias stays as it is.
fn with_one_batch_axis(b: &Builder, operand: ValueId, batch_dims: &[Dim]) -> Result<ValueId> {
    let dims = b.dims(operand);
    if dims.len() <= 2 {
        return Ok(operand);
    }
    let Some(matrix_dims) = dims.get(batch_dims.len()..) else { return Ok(operand) };
    let broadcast = b.broadcast_to(operand, [batch_dims, matrix_dims].concat())?;
    b.reshape(broadcast, [&[Dim::product(batch_dims)], matrix_dims].concat())
}

/// A pooling, one axis at a time, as the maximum or the mean of one slice for each tap. `result` is its shape.
///
/// A pooling that pads is only split into a pad and one that does not, for the target to ask again.
pub fn pool_by_slices(b: &Builder, pool: &Pool, mut x: ValueId, result: &[Dim]) -> Result<ValueId> {
    let window = &pool.window;
    if pool.ceil || window.padding != window.no_padding() {
        return pool_after_pad(b, pool, x, result);
    }
    if window.kernel.iter().any(|&size| size > MOST_TAPS) {
        unsupported!("the target has no such pooling, and its window is too large to write out");
    }
    let is_max = pool.kind == Pooling::Max;
    for (spatial_index, axis) in window.layout.spatial_axes(result.len()).enumerate() {
        let mut taps = Vec::new();
        for tap in 0..window.kernel[spatial_index] {
            let start = (tap * window.dilations[spatial_index]).into();
            let range = SliceAxis { start, size: result[axis].clone(), step: window.strides[spatial_index] };
            taps.push(b.slice(x, [(axis, range)])?);
        }
        x = b.combine(if is_max { Binary::Max } else { Binary::Add }, &taps)?;
    }
    if is_max { Ok(x) } else { b.div(x, window.kernel.iter().product::<i64>() as f64) }
}

/// Puts `gap` zeros between the elements along an axis.
pub fn spaced(b: &Builder, x: ValueId, axis: usize, gap: i64) -> Result<ValueId> {
    on_three_axes(b, x, axis, |x| {
        let mut dims = b.dims(x);
        dims[1] = &dims[1] * (gap + 1);
        let length_without_last_gap = &dims[1] - gap;
        // The zeros go on a new axis after the middle one, and the two are then merged.
        let pads = vec![NO_PADDING, NO_PADDING, (Dim::ZERO, gap.into()), NO_PADDING];
        let padded = b.pad(b.unsqueeze(x, &[2])?, pads, PadMode::Constant, None)?;
        b.narrow(b.reshape(padded, dims)?, 1, 0, length_without_last_gap)
    })
}

/// A transposed convolution as a plain one, with its filter reversed, over its input spaced out by the strides.
///
/// One that crops is only split into an uncropped one and the crop, for the target to ask again.
pub fn transposed_by_spacing(b: &Builder, op: &ConvTranspose, operands: &[ValueId]) -> Result<ValueId> {
    let window = &op.window;
    let input = operands[0];
    let filter = operands[1];
    let is_uncropped = op.crop.iter().all(|size| size.is(0))
        && op.sizes == ConvTranspose::full_sizes(window, &spatial_dims(b, window, input));
    if !is_uncropped {
        return conv_transpose_then_crop(b, op, operands);
    }

    let mut spaced_input = input;
    for (&stride, axis) in window.strides.iter().zip(window.layout.spatial_axes(b.rank(input))) {
        spaced_input = spaced(b, spaced_input, axis, stride - 1)?;
    }
    let kernel_axes = Vec::from_iter(0..window.kernel.len());
    let full_pads = kernel_axes.iter().map(|&axis| (window.extent(axis) - 1, window.extent(axis) - 1));
    let padding = Padding::Explicit(full_pads.collect());
    let conv = Conv {
        window: Window { strides: vec![1; kernel_axes.len()], padding, ..window.clone() },
        groups: op.groups,
        activation: Activation::None,
    };
    let reversed_filter = b.reverse(filter, &kernel_axes)?;
    let convolved = b.emit(conv, &[&[spaced_input, reversed_filter], &operands[2..]].concat())?;
    let result = Prim::from(op.clone()).infer(&[&b.ty(input), &b.ty(filter)])?.remove(0);
    b.reshape(convolved, result.dims)
}

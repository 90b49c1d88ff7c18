//! Decomposes the primitives that StableHLO has no one op for.

use tensorlathe_ir::prim::{
    Activation, Binary, Conv, ConvTranspose, CumSum, DepthToSpace, Gather, Layout, MatMul, PadMode, Pool, Pooling,
    Prim, Reduce, Reduction, Slice, SliceAxis, Softmax, Unary, Window, inverse, permute,
};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose};

/// The value that replaces an op, or `None` if the op can be raised as it is.
pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    Ok(Some(match op {
        Prim::Unary(op) => return unary(r, *op, x),
        Prim::Binary(Binary::PRelu) => decompose::prelu(r, x, operands[1])?,
        // XLA clamps floats that are out of range, where the primitive wraps them.
        Prim::Cast(cast) if r.dtype(x).is_float() && cast.to.is_integer() && cast.to.size() < 4 => {
            r.cast(r.cast(x, DType::I32)?, cast.to)?
        }
        Prim::Softmax(op) => r.precisely(x, |x| softmax(r, op, x))?,
        Prim::LayerNorm(norm) => decompose::layer_norm(r, operands, norm.epsilon.0)?,
        Prim::Reduce(Reduce { kind: Reduction::Mean, axes }) => r.precisely(x, |x| mean(r, axes, x))?,
        Prim::CumSum(op) => match result.dims[op.axis].known() {
            None | Some(0) => cumulative_sum_by_mask(r, op, x)?,
            Some(_) if op.exclusive => exclusive_sum_by_shifting(r, op, x)?,
            Some(_) => return Ok(None),
        },
        Prim::Pad(pad) if pad.mode != PadMode::Constant => decompose::pad_by_copying(r, pad, x)?,
        Prim::Slice(Slice { axes }) if axes.iter().any(|range| range.step < 0) && !is_reversal(axes, &r.dims(x)) => {
            slice_then_reverse(r, axes, x)?
        }
        Prim::Tile(op) => tile(r, &op.repeats, x)?,
        Prim::Gather(gather) if gather.wraps => {
            let indices = r.wrap_indices(r.cast(operands[1], DType::I32)?, &r.dims(x)[gather.axis])?;
            r.emit(Gather { wraps: false, ..gather.clone() }, &[x, indices])?
        }
        Prim::DepthToSpace(op) => depth_to_space(r, op, x, &result.dims)?,
        Prim::Resize(resize) => decompose::resize_by_gathering(r, resize, x)?,
        Prim::MatMul(matmul) if has_bias(operands) || matmul.activation != Activation::None => {
            let product = r.emit(MatMul::default(), &operands[..2])?;
            add_bias_and_activate(r, product, operands.get(2), result.rank() - 1, matmul.activation)?
        }
        Prim::MatMul(_) if r.rank(operands[1]) > 2 => {
            let broadcast = [broadcast_batch(r, x, result)?, broadcast_batch(r, operands[1], result)?];
            if broadcast == operands {
                return Ok(None);
            }
            r.emit(op.clone(), &broadcast)?
        }
        Prim::Conv(conv) if has_bias(operands) || conv.activation != Activation::None => {
            let plain = r.emit(Conv { activation: Activation::None, ..conv.clone() }, &operands[..2])?;
            let channel_axis = conv.window.layout.channel_axis(result.rank());
            add_bias_and_activate(r, plain, operands.get(2), channel_axis, conv.activation)?
        }
        Prim::Conv(conv) if !has_fixed_pads(r, &conv.window, x) => decompose::conv_after_pad(r, conv, operands)?,
        Prim::ConvTranspose(conv)
            if has_bias(operands)
                || dilated_input_pads(conv, &decompose::spatial_dims(r, &conv.window, x)).is_none() =>
        {
            decompose::conv_transpose_then_crop(r, conv, operands)?
        }
        Prim::Pool(pool) if pool.ceil || !has_fixed_pads(r, &pool.window, x) => {
            decompose::pool_after_pad(r, pool, x, &result.dims)?
        }
        Prim::Pool(pool) if pool.kind == Pooling::Average => average_without_padding(r, pool, x)?,
        _ => return Ok(None),
    }))
}

fn unary(r: &Rewriter, op: Unary, x: ValueId) -> Result<Option<ValueId>> {
    Ok(Some(match op {
        // An unsigned integer's sign is 0 or 1.
        Unary::Sign if r.dtype(x).range().0 == 0.0 => r.min(x, 1.0)?,
        Unary::Relu => r.max(x, 0.0)?,
        Unary::Relu6 => r.clamp(x, 0.0, 6.0)?,
        Unary::LeakyRelu(slope) => decompose::prelu(r, x, r.scalar(r.dtype(x), slope.0.into())?)?,
        Unary::HardSwish => decompose::hard_swish(r, x)?,
        Unary::Gelu | Unary::GeluTanh => decompose::gelu(r, x, op == Unary::GeluTanh)?,
        Unary::Erf => r.precisely(x, |x| decompose::erf(r, x))?,
        _ => return Ok(None),
    }))
}

/// Whether a slice takes all of each axis, forward or backward.
pub fn is_reversal(axes: &[SliceAxis], dims: &[Dim]) -> bool {
    let backward = |size: &Dim| SliceAxis { start: size - 1, size: size.clone(), step: -1 };
    axes.iter().zip(dims).all(|(range, size)| *range == SliceAxis::whole(size) || *range == backward(size))
}

/// The pads of the dilated input that make a plain convolution of a transposed one, if they are fixed.
pub fn dilated_input_pads(op: &ConvTranspose, space: &[Dim]) -> Option<Vec<(i64, i64)>> {
    let mut pads = Vec::new();
    for (axis, full_size) in ConvTranspose::full_sizes(&op.window, space).into_iter().enumerate() {
        let reach = op.window.extent(axis) - 1;
        let cropped_before = op.crop[axis].known()?;
        let cropped_in_all = (full_size - &op.sizes[axis]).known()?;
        pads.push((reach - cropped_before, reach + cropped_before - cropped_in_all));
    }
    Some(pads)
}

fn has_bias(operands: &[ValueId]) -> bool {
    operands.len() == 3
}

fn has_fixed_pads(r: &Rewriter, window: &Window, x: ValueId) -> bool {
    let pads = window.pads(&decompose::spatial_dims(r, window, x));
    pads.iter().all(|(before, after)| before.known().is_some() && after.known().is_some())
}

fn add_bias_and_activate(
    r: &Rewriter,
    mut x: ValueId,
    bias: Option<&ValueId>,
    channel_axis: usize,
    activation: Activation,
) -> Result<ValueId> {
    if let Some(&bias) = bias {
        x = r.add(x, r.lay_along(bias, channel_axis, r.rank(x))?)?;
    }
    activation.unary().map_or(Ok(x), |op| r.unary(op, x))
}

/// Gives an operand of a matrix product the batch axes of its result.
fn broadcast_batch(r: &Rewriter, x: ValueId, result: &Type) -> Result<ValueId> {
    let batch_rank = result.rank() - 2;
    let matrix = r.dims(x).split_off(batch_rank);
    r.broadcast_to(x, [&result.dims[..batch_rank], &matrix].concat())
}

fn softmax(r: &Rewriter, op: &Softmax, x: ValueId) -> Result<ValueId> {
    let shifted = r.sub(x, r.reduce(Reduction::Max, x, &[-1], true)?)?;
    let exp = r.unary(Unary::Exp, shifted)?;
    let sum = r.reduce(Reduction::Sum, exp, &[-1], true)?;
    if op.log { r.sub(shifted, r.unary(Unary::Log, sum)?) } else { r.div(exp, sum) }
}

fn mean(r: &Rewriter, axes: &[usize], x: ValueId) -> Result<ValueId> {
    let count = Dim::product(&permute(&r.dims(x), axes));
    let sum = r.emit(Reduce { kind: Reduction::Sum, axes: axes.to_vec() }, &[x])?;
    r.div(sum, r.cast(r.sizes(DType::I32, &[], vec![count])?, r.dtype(x))?)
}

/// StableHLO's strides are positive.
fn slice_then_reverse(r: &Rewriter, axes: &[SliceAxis], x: ValueId) -> Result<ValueId> {
    let forward = |range: &SliceAxis| match range.step {
        ..0 if range.size.is(0) => SliceAxis::whole(&Dim::ZERO),
        ..0 => SliceAxis { start: range.last(), size: range.size.clone(), step: -range.step },
        _ => range.clone(),
    };
    let reversed_axes: Vec<usize> = (0..axes.len()).filter(|&axis| axes[axis].step < 0).collect();
    r.reverse(r.slice(x, axes.iter().map(forward).enumerate())?, &reversed_axes)
}

/// Broadcasts along a new axis before each old one, and merges the two.
fn tile(r: &Rewriter, repeats: &[Dim], mut x: ValueId) -> Result<ValueId> {
    for (axis, times) in repeats.iter().enumerate() {
        let mut stacked = r.dims(x);
        stacked.insert(axis, times.clone());
        let mut merged = r.dims(x);
        merged[axis] = &merged[axis] * times;
        x = r.reshape(r.broadcast_to(r.unsqueeze(x, &[axis as i64])?, stacked)?, merged)?;
    }
    Ok(x)
}

/// An average that counts the padding, divided by the share of each window that is not padding.
fn average_without_padding(r: &Rewriter, pool: &Pool, x: ValueId) -> Result<ValueId> {
    let space = decompose::spatial_dims(r, &pool.window, x);
    let with_padding = Pool { kind: Pooling::AverageWithPadding, ..pool.clone() };
    let average = r.emit(with_padding.clone(), &[x])?;
    if pool.window.pads(&space).iter().all(|(before, after)| (before + after).is(0)) {
        return Ok(average);
    }
    let ones = r.filled(r.dtype(x), 1.0, pool.window.layout.join(Dim::ONE, space, Dim::ONE))?;
    r.div(average, r.emit(with_padding, &[ones])?)
}

/// An exclusive sum is the inclusive one of the elements shifted by one place.
fn exclusive_sum_by_shifting(r: &Rewriter, op: &CumSum, x: ValueId) -> Result<ValueId> {
    let length = r.dims(x).swap_remove(op.axis);
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); r.rank(x)];
    pads[op.axis] = if op.reverse { (Dim::ZERO, Dim::ONE) } else { (Dim::ONE, Dim::ZERO) };
    let shifted = r.narrow(r.pad(x, pads, PadMode::Constant, None)?, op.axis, i64::from(op.reverse), length)?;
    r.emit(CumSum { exclusive: false, ..op.clone() }, &[shifted])
}

/// A window's size must be fixed, so along a free axis each sum is over a mask.
fn cumulative_sum_by_mask(r: &Rewriter, op: &CumSum, x: ValueId) -> Result<ValueId> {
    let term_index = r.iota(DType::I32, r.dims(x).swap_remove(op.axis))?;
    let sum_index = r.unsqueeze(term_index, &[1])?;
    let order = if op.exclusive { Binary::Less } else { Binary::LessEqual };
    let mask =
        if op.reverse { r.binary(order, sum_index, term_index)? } else { r.binary(order, term_index, sum_index)? };
    r.along(x, op.axis, |x| r.reduce(Reduction::Sum, r.select(mask, r.unsqueeze(x, &[-2])?, 0.0)?, &[-1], false))
}

/// With the channels last, splits off a block's rows and columns as axes, and swaps its rows with the image's width.
fn depth_to_space(r: &Rewriter, op: &DepthToSpace, x: ValueId, result: &[Dim]) -> Result<ValueId> {
    let permutation = op.layout.transpose_to(Layout::ChannelsLast, 4);
    let x = r.transpose(x, &permutation)?;
    let result = permute(result, &permutation);
    let (deep, wide) = if op.inverse { (result.clone(), r.dims(x)) } else { (r.dims(x), result.clone()) };
    let mut in_blocks = [&deep[..3], &[op.block.into(), op.block.into(), wide[3].clone()]].concat();
    if op.inverse {
        in_blocks.swap(2, 3);
    }
    let swapped = r.transpose(r.reshape(x, in_blocks)?, &[0, 1, 3, 2, 4, 5])?;
    r.transpose(r.reshape(swapped, result)?, &inverse(&permutation))
}

//! Gives products, normalisations, pools and resizes the forms that Core ML has for them. Channels come first.

use tensorlathe_ir::prim::{
    Activation, Conv, ConvTranspose, Coordinates, DepthToSpace, Float, Gather, Interpolation, LayerNorm, MatMul, Pool,
    Pooling, Prim, Resize, ResizeAxis, Rounding, TargetOp, Window,
};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};

use crate::legalize_functions::applied;

pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    let is_computed = |position: usize| operands.get(position).is_some_and(|&operand| r.as_constant(operand).is_none());
    let space = || r.dims(x).split_off(2);
    let replacement = match op {
        Prim::MatMul(product)
            if operands.len() == 3 && (is_computed(1) || is_computed(2) || r.rank(operands[1]) > 2) =>
        {
            activated(r, product.activation, r.add(r.emit(MatMul::default(), &operands[..2])?, operands[2])?)?
        }
        Prim::Conv(conv) if is_computed(2) => {
            let plain = r.emit(Conv { activation: Activation::None, ..conv.clone() }, &operands[..2])?;
            activated(r, conv.activation, with_bias(r, plain, operands[2])?)?
        }
        Prim::Conv(conv) if is_computed(1) && is_dilated(&conv.window) => with_spaced_filter(r, conv, operands)?,
        Prim::Conv(conv) if fixed_pads(&conv.window, &space()).is_none() => {
            decompose::conv_after_pad(r, conv, operands)?
        }
        Prim::ConvTranspose(conv) if is_computed(1) => low_rank::transposed_by_spacing(r, conv, operands)?,
        Prim::ConvTranspose(conv) if is_computed(2) || fixed_crops(conv, &space()).is_none() => {
            decompose::conv_transpose_then_crop(r, conv, operands)?
        }
        Prim::LayerNorm(norm) if is_computed(1) || is_computed(2) => {
            r.add(r.mul(standardized(r, norm, x)?, operands[1])?, operands[2])?
        }
        Prim::Pool(pool) if is_dilated(&pool.window) => low_rank::pool_by_slices(r, pool, x, &result.dims)?,
        Prim::Pool(pool) if !pads_natively(pool, &space()) => decompose::pool_after_pad(r, pool, x, &result.dims)?,
        Prim::Resize(resize) if Upsampling::of(resize, &r.ty(x)).is_none() => {
            decompose::resize_by_gathering(r, resize, x)?
        }
        Prim::DepthToSpace(op) if op.inverse || !result.dtype.is_float() => moved_by_transposing(r, op, x, result)?,
        Prim::DepthToSpace(op) => {
            let shuffle = TargetOp::new("pixel_shuffle").int("upscale_factor", op.block);
            r.target_op(shuffle, &[Some(with_channels_outermost(r, x, op.block)?)], vec![result.clone()])?[0]
        }
        _ => return Ok(None),
    };
    Ok(Some(replacement))
}

/// Core ML has a constant slope for each channel of an image.
pub fn is_native_prelu(r: &Rewriter, x: ValueId, slopes: ValueId, result: &Type) -> bool {
    let Some(slopes) = r.as_constant(slopes) else { return false };
    let is_by_channel = matches!(slopes.shape(), &[1, channels, 1, 1] if result.dims[1].is(channels as i64));
    result.dtype.is_float() && r.dims(x) == result.dims && (is_by_channel || slopes.count() == 1)
}

fn activated(r: &Rewriter, activation: Activation, x: ValueId) -> Result<ValueId> {
    activation.unary().map_or(Ok(x), |op| r.unary(op, x))
}

fn with_bias(r: &Rewriter, x: ValueId, bias: ValueId) -> Result<ValueId> {
    r.add(x, r.lay_along(bias, 1, r.rank(x))?)
}

fn standardized(r: &Rewriter, norm: &LayerNorm, x: ValueId) -> Result<ValueId> {
    applied(r, TargetOp::new("layer_norm").int("axes", -1).float("epsilon", norm.epsilon), &[x])
}

fn is_dilated(window: &Window) -> bool {
    window.dilations.iter().any(|&dilation| dilation > 1)
}

/// A filter that is computed cannot be dilated, and so gets zeros between its taps.
fn with_spaced_filter(r: &Rewriter, conv: &Conv, operands: &[ValueId]) -> Result<ValueId> {
    let mut operands = operands.to_vec();
    for (axis, &dilation) in conv.window.dilations.iter().enumerate() {
        operands[1] = low_rank::spaced(r, operands[1], axis, dilation - 1)?;
    }
    let kernel = r.kernel_of(operands[1])?;
    let window = Window { dilations: vec![1; kernel.len()], kernel, ..conv.window.clone() };
    r.emit(Conv { window, ..conv.clone() }, &operands)
}

/// What is added before and after each spatial axis in turn, if that does not depend on the free sizes in `space`.
pub fn fixed_pads(window: &Window, space: &[Dim]) -> Option<Vec<i64>> {
    window.pads(space).iter().flat_map(|(before, after)| [before.known(), after.known()]).collect()
}

/// What is cut off before and after each spatial axis in turn, if that is fixed and nothing is added.
pub fn fixed_crops(op: &ConvTranspose, space: &[Dim]) -> Option<Vec<i64>> {
    let full_sizes = ConvTranspose::full_sizes(&op.window, space).into_iter().enumerate();
    let crops = full_sizes.flat_map(|(axis, full)| [op.crop[axis].clone(), full - &op.crop[axis] - &op.sizes[axis]]);
    crops.map(|crop| crop.known().filter(|&crop| crop >= 0)).collect()
}

/// Core ML rounds up only in one or two axes that are padded evenly. Without padding, it would keep a last window that
/// starts past the end.
fn pads_natively(pool: &Pool, space: &[Dim]) -> bool {
    let Some(pads) = fixed_pads(&pool.window, space) else { return false };
    let (pairs, _) = pads.as_chunks::<2>();
    let windows = pool.window.strides.iter().zip(&pool.window.kernel);
    let can_round_up = space.len() <= 2
        && pairs.iter().zip(windows).all(|([before, _], (stride, size))| *before > 0 || stride <= size)
        && pool.kind != Pooling::AverageWithPadding
        && pairs.iter().all(|[before, after]| before == after);
    pairs.iter().zip(&pool.window.kernel).all(|([before, after], size)| before.max(after) < size)
        && (!pool.ceil || can_round_up)
}

/// A resize of the last two axes as Core ML has it.
pub struct Upsampling {
    pub factors: [Float; 2],
    /// For bilinear sampling, whether it aligns the corners. Otherwise the nearest pixel is repeated.
    pub aligns_corners: Option<bool>,
}

impl Upsampling {
    pub fn of(op: &Resize, input: &Type) -> Option<Self> {
        let height_axis = input.rank().checked_sub(2).filter(|&axis| axis > 0 && input.dtype.is_float())?;
        let (interpolation, coordinates, aligns_corners) = match (op.interpolation, op.coordinates) {
            (Interpolation::Nearest(_), _) => (Interpolation::Nearest(Rounding::Floor), Coordinates::Asymmetric, None),
            (Interpolation::Linear, Coordinates::AlignCorners) => (op.interpolation, op.coordinates, Some(true)),
            (Interpolation::Linear, _) => (op.interpolation, Coordinates::HalfPixel, Some(false)),
            (Interpolation::Cubic { .. }, _) => return None,
        };
        let mut factors = [Float(1.0); 2];
        for ResizeAxis { axis, size, .. } in &op.axes {
            let length = &input.dims[*axis];
            let whole = (size / length).known().filter(|&factor| length * factor == *size).map(|factor| factor as f32);
            let fractional =
                || Some(factor_between(length.known()?, size.known()?)).filter(|_| aligns_corners.is_some());
            factors[axis.checked_sub(height_axis)?] = Float(whole.or_else(fractional)?);
        }
        let axes = op.axes.iter().map(|resized| ResizeAxis { scale: None, ..resized.clone() }).collect();
        let written = Resize { axes, interpolation, coordinates, multiplies: op.multiplies };
        decompose::resizes_agree(op, &written, &input.dims).then_some(Self { factors, aligns_corners })
    }
}

/// The least factor whose product with `from` is sure to be rounded down to `to`.
fn factor_between(from: i64, to: i64) -> f32 {
    (to as f32 / from as f32).next_up()
}

/// The deep side's channels, which come as (row, column, channel), as (channel, row, column).
///
/// A source that has the second order has been given the first, by a gather or in a convolution's filter. That is
/// undone, and not followed by a further gather.
fn with_channels_outermost(r: &Rewriter, x: ValueId, block: i64) -> Result<ValueId> {
    let channels = r.dims(x).swap_remove(1);
    let all = r.reshape(r.iota(DType::I32, channels.clone())?, vec![Dim::ONE, channels.clone()])?;
    let order = r.flatten(r.shuffle_channels(all, (block * block).into())?)?;
    let is_unchanged =
        |order: ValueId| r.known_sizes(order).is_some_and(|order| (0..).zip(&order).all(|(n, at)| at.is(n)));
    match r.producer(x) {
        _ if is_unchanged(order) => Ok(x),
        Some((Prim::Gather(gather @ Gather { axis: 1, .. }), operands))
            if r.dims(operands[1]) == [channels.clone()] =>
        {
            let joined = r.gather(operands[1], order, 0, 0)?;
            let undoes = is_unchanged(joined) && r.dims(operands[0])[1] == channels;
            if undoes { Ok(operands[0]) } else { r.emit(gather, &[operands[0], joined]) }
        }
        Some((Prim::Conv(conv), mut operands))
            if conv.groups == 1 && r.as_constant(operands[1]).is_some_and(|filter| !filter.is_encoded()) =>
        {
            for weights in &mut operands[1..] {
                *weights = r.gather(*weights, order, r.rank(*weights) - 1, 0)?;
            }
            r.emit(conv, &operands)
        }
        _ => r.gather(x, order, 1, 0),
    }
}

fn moved_by_transposing(r: &Rewriter, op: &DepthToSpace, x: ValueId, result: &Type) -> Result<ValueId> {
    let block = Dim::from(op.block);
    let wide = if op.inverse { r.dims(x) } else { result.dims.clone() };
    let sizes = [wide[0].clone(), wide[1].clone(), &wide[2] / &block, block.clone(), &wide[3] / &block, block];
    // The wide side has the axes of `sizes`, and the deep side has them in this order.
    let to_deep = [0, 3, 5, 1, 2, 4];
    let moved = if op.inverse {
        r.transpose(r.reshape(x, sizes.into())?, &to_deep)?
    } else {
        let deep = r.reshape(x, tensorlathe_ir::prim::permute(&sizes, &to_deep))?;
        r.transpose(deep, &tensorlathe_ir::prim::inverse(&to_deep))?
    };
    r.reshape(moved, result.dims.clone())
}

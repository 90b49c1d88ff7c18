//! Matmuls and convolutions from bytes to bytes, and the weights of any integer product.

use tensorlathe_cpu::Multiplier;
use tensorlathe_ir::prim::{
    Activation, Arithmetic, Binary, Integer, IntegerProduct, PadMode, Padding, Prim, Rescaling,
};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use super::bytes::{Bytes, Context, Target, is_byte};
use crate::quantized::accumulators::{BYTE_REACH, LARGEST_SUM};

/// A depthwise kernel holds a padded copy of all that its windows span, so those must not be absurdly sparse.
const LONGEST_STRIDE: i64 = 64;
const WIDEST_WINDOW: i64 = 1 << 12;
/// A larger multiplier leaves no result but the bounds, and LiteRT's kernels overflow.
const LARGEST_MULTIPLIER: f64 = (1 << 20) as f64;
/// How far a bias's scale may be from that of the sums, as a share of it.
const BIAS_SCALE_TOLERANCE: f64 = 1e-5;

/// The second operand of a product, as bytes.
pub struct Weights {
    pub value: ValueId,
    /// One for each channel.
    pub scales: Vec<f32>,
    /// One for each channel, or one for all.
    pub zero_points: Vec<i32>,
    pub is_hybrid: bool,
    /// The largest that a sum of products can be.
    pub largest_sum: f64,
}

impl Weights {
    /// The bytes behind `weights`, if the kernels of `op` take them.
    pub fn of(context: &Context, op: &Prim, weights: ValueId) -> Option<Self> {
        let r = context.r;
        let dims = r.dims(weights);
        let (channels, rows) = dims.split_last()?;
        let (window, depth) = match op {
            Prim::MatMul(_) => (None, rows.last()?.clone()),
            Prim::Conv(conv) => (Some(&conv.window), Dim::product(rows)),
            Prim::ConvTranspose(conv) => (Some(&conv.window), Dim::product(rows)),
            _ => return None,
        };
        let is_too_sparse = window.is_some_and(|window| {
            (0..window.kernel.len())
                .any(|axis| window.strides[axis] > LONGEST_STRIDE || window.extent(axis) > WIDEST_WINDOW)
        });
        if is_too_sparse || depth.is(0) || channels.is(0) {
            return None;
        }
        let constant = r.as_constant(weights);
        let (value, quantization, is_hybrid) = match constant.as_ref().and_then(|constant| constant.stored_form()) {
            Some(stored) => (r.constant(stored.values.clone()), stored.quantization.clone()?, stored.is_hybrid),
            None => context.bytes_behind(weights).map(|bytes| (bytes.value, bytes.quantization(), false))?,
        };
        let (lowest, highest) = quantization.dtype.range();
        let has_byte_zero_points =
            quantization.zero_points.iter().all(|&zero_point| (lowest..=highest).contains(&(zero_point as f64)));
        if !is_byte(r.dtype(value))
            || !has_byte_zero_points
            || !(quantization.is_single() || quantization.axis == rows.len())
        {
            return None;
        }
        let mut zero_points: Vec<i32> = quantization.zero_points.iter().map(|&zero_point| zero_point as i32).collect();
        if zero_points.iter().all(|&zero_point| zero_point == zero_points[0]) {
            zero_points.truncate(1);
        }
        // Where the number of channels is free, they share a scale, and the kernels take one for all.
        let scales = quantization.scales.iter().copied().cycle().take(channels.known().unwrap_or(1) as usize).collect();
        let reach_of = |&zero_point: &i32| (f64::from(zero_point) - lowest).max(highest - f64::from(zero_point));
        let reach = zero_points.iter().map(reach_of).fold(0.0, f64::max);
        // A free depth is that of attention, and is taken to be short enough.
        let largest_sum = depth.known().unwrap_or(0) as f64 * reach * BYTE_REACH;
        Some(Self { value, scales, zero_points, is_hybrid, largest_sum })
    }
}

/// The one element or the element for each channel that `operand` holds, as a vector, if it varies along no other axis.
pub fn by_channel(context: &Context, operand: ValueId) -> Result<Option<ValueId>> {
    let dims = context.r.dims(operand);
    match dims.split_last() {
        Some((length, others)) if others.iter().all(|size| size.is(1)) => {
            context.r.reshape(operand, vec![length.clone()]).map(Some)
        }
        _ => Ok(None),
    }
}

pub fn activation_of(op: &Prim) -> Activation {
    match op {
        Prim::Conv(conv) => conv.activation,
        Prim::MatMul(matmul) => matmul.activation,
        _ => Activation::None,
    }
}

/// The floats `y` as bytes of `target`, if they are a product of bytes, and perhaps a bias.
pub fn of_bytes(context: &Context, y: ValueId, target: Target) -> Result<Option<ValueId>> {
    let r = context.r;
    let Some((mut op, mut operands)) = r.producer(y) else { return Ok(None) };
    if op == Binary::Add.into()
        && let Some((product, factors)) = r.sole_producer(operands[0])
        && product.is_product()
        && factors.len() == 2
        && activation_of(&product) == Activation::None
        && let Some(bias) = by_channel(context, operands[1])?
    {
        context.count_for(operands[0]);
        op = product;
        operands = vec![factors[0], factors[1], bias];
    }
    if !op.is_product() {
        return Ok(None);
    }
    let Some(input) = context.bytes_behind(operands[0]) else { return Ok(None) };
    let Some(weights) = Weights::of(context, &op, operands[1]) else { return Ok(None) };
    let Some(bias) = integer_bias(context, operands.get(2).copied(), &input, &weights)? else { return Ok(None) };
    // LiteRT's kernels overflow where ours do, but ONNX's ops are defined on floats.
    let largest_bias = bias.iter().map(|bias| bias.unsigned_abs()).max().unwrap_or(0);
    if context.arithmetic == Arithmetic::Float && weights.largest_sum + f64::from(largest_bias) > LARGEST_SUM {
        return Ok(None);
    }
    let Some((rescaling, multipliers)) = multipliers(context, &op, &input, &weights, target.scale)? else {
        return Ok(None);
    };

    let range = target.clamping(context, activation_of(&op).bounds()).range;
    let x = without_padding(context, &mut op, &input);
    let zero_point = r.scalar(input.dtype, input.affine.zero_point.into())?;
    let operands =
        [x, weights.value, zero_point, r.constant(multipliers), r.constant(Tensor::new(&[bias.len()], bias)?)];
    let product = IntegerProduct { op, weight_zero_points: weights.zero_points, to_bytes: Some((rescaling, range)) };
    context.emit(Integer::Product(product), &operands)
}

/// The bias in steps of the sums, if it is stored so.
fn integer_bias(
    context: &Context,
    bias: Option<ValueId>,
    input: &Bytes,
    weights: &Weights,
) -> Result<Option<Vec<i32>>> {
    let channels = weights.scales.len();
    let Some(bias) = bias else { return Ok(Some(vec![0; channels])) };
    let Some(stored) = context.r.as_constant(bias).and_then(|bias| bias.stored_form().cloned()) else {
        return Ok(None);
    };
    let Some(quantization) = stored.quantization.filter(|quantization| quantization.dtype == DType::I32) else {
        return Ok(None);
    };
    let is_of_sums = |(&weight_scale, &bias_scale): (&f32, &f32)| {
        let of_sums = f64::from(input.affine.scale) * f64::from(weight_scale);
        (f64::from(bias_scale) / of_sums - 1.0).abs() < BIAS_SCALE_TOLERANCE
    };
    let has_scale_of_sums = weights.scales.iter().zip(quantization.scales.iter().cycle()).all(is_of_sums)
        && quantization.zero_points.iter().all(|&zero_point| zero_point == 0);
    // LiteRT adds the integers, whatever their scale.
    if stored.values.count() != channels as u64 || (context.arithmetic == Arithmetic::Float && !has_scale_of_sums) {
        return Ok(None);
    }
    Ok(Some(stored.values.tensor()?.words().to_vec()))
}

/// What scales each channel's sums to steps of the result, as the source's runtime has it.
fn multipliers(
    context: &Context,
    op: &Prim,
    input: &Bytes,
    weights: &Weights,
    output_scale: f32,
) -> Result<Option<(Rescaling, Tensor)>> {
    let input_scale = input.affine.scale;
    let is_fixed_point = context.arithmetic == Arithmetic::FixedPoint;
    // LiteRT's older kernels multiply the two scales in `float32`.
    let rounds_product = is_fixed_point && (input.dtype == DType::U8 || matches!(op, Prim::MatMul(_)));
    let of_sums = |scale: f32| {
        if rounds_product { f64::from(input_scale * scale) } else { f64::from(input_scale) * f64::from(scale) }
    };
    let exact: Vec<f64> = weights.scales.iter().map(|&scale| of_sums(scale) / f64::from(output_scale)).collect();
    if !exact.iter().all(|multiplier| (0.0..LARGEST_MULTIPLIER).contains(multiplier)) {
        return Ok(None);
    }
    let channels = exact.len();
    Ok(Some(match context.arithmetic {
        Arithmetic::Float => {
            let rounded = weights.scales.iter().map(|scale| input_scale * scale / output_scale);
            (Rescaling::Single, Tensor::new(&[channels], rounded.collect())?)
        }
        Arithmetic::FloatAway | Arithmetic::FloatRatio => (Rescaling::Double, Tensor::new(&[channels], exact)?),
        Arithmetic::FixedPoint => {
            let fixed = exact.into_iter().map(Multiplier::of);
            let significands = fixed.clone().map(|multiplier| multiplier.significand);
            let words = significands.chain(fixed.map(|multiplier| multiplier.exponent)).collect();
            (Rescaling::FixedPoint, Tensor::new(&[2, channels], words)?)
        }
    }))
}

/// Makes a fixed number of zeros around a convolution's input part of its padding, and gives the bytes without them.
fn without_padding(context: &Context, op: &mut Prim, input: &Bytes) -> ValueId {
    if let Prim::Conv(conv) = op
        && let Padding::Explicit(conv_pads) = &mut conv.window.padding
        && let Some((Prim::Pad(pad), operands)) = context.r.producer(input.value)
        && pad.mode == PadMode::Constant
        && context.r.splat(operands[1]) == Some(input.affine.zero_point.into())
        && let Some(pads) =
            pad.pads.iter().map(|(before, after)| before.known().zip(after.known())).collect::<Option<Vec<_>>>()
        && let [(0, 0), spatial_pads @ .., (0, 0)] = &pads[..]
    {
        for ((before, after), (more_before, more_after)) in conv_pads.iter_mut().zip(spatial_pads) {
            *before += more_before;
            *after += more_after;
        }
        return operands[0];
    }
    input.value
}

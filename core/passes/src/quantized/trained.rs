//! Folds batch normalisation into weights that were quantized in training. Its factors go into the weights' scales, so
//! the integers stay as they were trained, but for their signs.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{Constant, DType, Quantization, Result, ValueId};

use super::accumulators::{LARGEST_BIAS, LARGEST_SUM};

/// A scale must stay positive where a factor is zero.
const LEAST_FACTOR: f32 = 1e-12;
/// A bias of more steps than this leaves too little of the accumulator for the products.
const OVERSIZED_BIAS: f64 = 0.75 * LARGEST_SUM;

/// The quantization of weights that an integer kernel takes, with a scale for each channel along their last axis.
fn per_channel_quantization(weights: &Constant) -> Option<Quantization> {
    // Integers of fewer bits would not hold what is made of them.
    let stored_form = weights.stored_form().filter(|stored| !stored.is_hybrid && stored.values.packing().is_none())?;
    let quantization = stored_form.quantization.as_ref()?;
    let axis = weights.shape().len() - 1;
    let is_symmetric = quantization.in_dtype(DType::I8)?.zero_points.iter().all(|&zero_point| zero_point == 0);
    if !is_symmetric || !(quantization.is_single() || quantization.axis == axis) {
        return None;
    }
    let channel_count = weights.shape()[axis];
    let scales = quantization.scales.iter().copied().cycle().take(channel_count).collect();
    let zero_points = vec![quantization.zero_points[0]; channel_count];
    Some(Quantization { dtype: quantization.dtype, scales, zero_points, axis })
}

/// Constant `weights` multiplied or divided by a constant `vector` along their last axis. Weights that are stored in
/// fewer bits stay so, and give `None` if they cannot.
pub fn scaled_weights(b: &Builder, op: Binary, weights: ValueId, vector: ValueId) -> Result<Option<ValueId>> {
    let scaled = b.binary(op, weights, vector)?;
    let Some(weights) = b.as_constant(weights).filter(Constant::is_encoded) else { return Ok(Some(scaled)) };
    let Some(factors) = b.as_constant(b.binary(op, 1.0, vector)?) else { return Ok(None) };
    let Some(mut quantization) = per_channel_quantization(&weights) else { return Ok(None) };
    if weights.dtype() != DType::F32 {
        return Ok(None);
    }
    let factors = factors.tensor()?;
    let factors = factors.words::<f32>();
    if negates_lowest_integer(&weights, &quantization.scales, factors)? {
        return Ok(None);
    }
    for (scale, factor) in quantization.scales.iter_mut().zip(factors.iter().cycle()) {
        *scale *= factor.abs().max(LEAST_FACTOR);
    }
    if !quantization.scales.iter().all(|scale| scale.is_normal()) {
        return Ok(None);
    }
    b.fake_quantize(scaled, &quantization).map(Some)
}

/// Whether a channel with a negative factor has a weight that is stored as -128, which has no opposite in `int8`.
fn negates_lowest_integer(weights: &Constant, scales: &[f32], factors: &[f32]) -> Result<bool> {
    if !factors.iter().any(|&factor| factor < 0.0) {
        return Ok(false);
    }
    let tensor = weights.tensor()?;
    let channels = scales.iter().zip(factors.iter().cycle());
    let mut elements = tensor.words::<f32>().iter().zip(channels.cycle());
    Ok(elements.any(|(weight, (scale, &factor))| factor < 0.0 && weight / scale < -127.5))
}

/// A convolution or a matmul of bytes, with coarser weights in the channels whose float bias would overflow 32 bits.
///
/// Those are channels that normalisation has all but switched off, so their weights add next to nothing to the bias.
pub fn with_room_for_bias(b: &Builder, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let &[x, weights, bias] = operands else { return Ok(None) };
    let Some(input) = b.quantization_under(x).filter(|input| input.bits() == 8) else { return Ok(None) };
    let Some(mut quantization) = b.as_constant(weights).as_ref().and_then(per_channel_quantization) else {
        return Ok(None);
    };
    let Some(biases) = b.as_constant(bias).filter(|bias| !bias.is_quantized()) else { return Ok(None) };

    // The scale of a bias is that of the input times that of the weights.
    let mut has_changed = false;
    for (weight_scale, bias) in quantization.scales.iter_mut().zip(biases.tensor()?.words::<f32>()) {
        let bias_in_input_steps = bias.abs() / input.scales[0];
        if bias_in_input_steps.is_finite() && f64::from(bias_in_input_steps / *weight_scale) > OVERSIZED_BIAS {
            *weight_scale = bias_in_input_steps / LARGEST_BIAS;
            has_changed = true;
        }
    }
    if !has_changed {
        return Ok(None);
    }
    b.emit(op.clone(), &[x, b.fake_quantize(weights, &quantization)?, bias]).map(Some)
}

//! Folds batch normalisation into weights that were quantized in training. Its factors go into the weights' scales, so
//! the integers stay as they were trained, but for their signs.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{Constant, DType, Quantization, Result, ValueId};

use crate::accumulators::{LARGEST_BIAS, LARGEST_SUM};

/// A scale must stay positive where a factor is zero.
const LEAST_FACTOR: f32 = 1e-12;

/// The grid of weights that an integer kernel takes, with a scale for each channel.
fn channel_quantization(weights: &Constant) -> Option<Quantization> {
    let quantization = weights.stored_form().filter(|stored_form| !stored_form.is_hybrid)?.quantization.as_ref()?;
    let axis = weights.shape().len() - 1;
    let channels = weights.shape()[axis];
    let is_symmetric = quantization.in_dtype(DType::I8)?.zeros.iter().all(|&zero| zero == 0);
    let scales = quantization.scales.iter().copied().cycle().take(channels).collect();
    let zeros = vec![quantization.zeros[0]; channels];
    (is_symmetric && (quantization.is_single() || quantization.axis == axis)).then_some(Quantization {
        dtype: quantization.dtype,
        scales,
        zeros,
        axis,
    })
}

/// Constant `weights` multiplied or divided by a constant `vector` along their last axis. Weights that are stored in
/// fewer bits stay so, and give `None` if they cannot.
pub fn scaled_weights(b: &Builder, op: Binary, weights: ValueId, vector: ValueId) -> Result<Option<ValueId>> {
    let scaled = b.binary(op, weights, vector)?;
    let Some(stored) = b.as_constant(weights).filter(|weights| weights.stored_form().is_some()) else {
        return Ok(Some(scaled));
    };
    let quantization = channel_quantization(&stored).filter(|_| stored.dtype() == DType::F32);
    let (Some(mut quantization), Some(factors)) = (quantization, b.as_constant(b.binary(op, 1.0, vector)?)) else {
        return Ok(None);
    };
    let factors = factors.tensor()?;
    let factors = factors.words::<f32>();
    if factors.iter().any(|&factor| factor < 0.0) {
        // -128 has no opposite.
        let tensor = stored.tensor()?;
        let channels = quantization.scales.iter().zip(factors.iter().cycle()).cycle();
        let mut elements = tensor.words::<f32>().iter().zip(channels);
        if elements.any(|(weight, (scale, &factor))| factor < 0.0 && weight / scale < -127.5) {
            return Ok(None);
        }
    }
    for (scale, factor) in quantization.scales.iter_mut().zip(factors.iter().cycle()) {
        *scale *= factor.abs().max(LEAST_FACTOR);
    }
    quantization.scales.iter().all(|scale| scale.is_normal()).then(|| b.rounded(scaled, &quantization)).transpose()
}

/// A convolution or a matmul of bytes, with coarser weights in the channels whose float bias would overflow 32 bits.
///
/// Those are channels that normalisation has all but switched off, so their weights add next to nothing to the bias.
pub fn with_room_for_bias(b: &Builder, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let &[x, weights, bias] = operands else { return Ok(None) };
    let input = b.quantization_under(x).filter(|quantization| quantization.bits() == 8);
    let quantization = b.as_constant(weights).as_ref().and_then(channel_quantization);
    let biases = b.as_constant(bias).filter(|bias| bias.stored_form().is_none());
    let (Some(input), Some(mut quantization), Some(biases)) = (input, quantization, biases) else { return Ok(None) };
    let mut has_changed = false;
    for (scale, bias) in quantization.scales.iter_mut().zip(biases.tensor()?.words::<f32>()) {
        let size = bias.abs() / input.scales[0];
        if size.is_finite() && f64::from(size / *scale) > 0.75 * LARGEST_SUM {
            *scale = size / LARGEST_BIAS;
            has_changed = true;
        }
    }
    has_changed.then(|| b.emit(op.clone(), &[x, b.rounded(weights, &quantization)?, bias])).transpose()
}

//! Recognises batch normalisation with stored statistics, `(x - mean) * factor + bias`, and writes it as the one
//! product and one sum that other formats give, which the `fuse` pass can fold into weights.
//!
//! `x * factor` is then rounded before the mean's share cancels it. That is harmless only where `x` is a `float32` sum
//! of products, which already has an error of that size.

use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{DType, ValueId};

use super::Recognized;
use crate::rewriting::{LARGEST_FOLDED_BIAS, Matcher, Rewriter, both_orders, largest_magnitude};

/// The elements of the mean, the factor and the bias must be smaller than this.
const PARAMETER_BOUND: f64 = 1e3;

/// Replaces `left + right`, if that ends a batch normalisation.
pub fn recognize(r: &Rewriter, left: ValueId, right: ValueId) -> Recognized {
    both_orders(left, right).into_iter().find_map(|(scaled, bias)| scaled_plus_bias(r, scaled, bias))
}

fn scaled_plus_bias(r: &Rewriter, scaled: ValueId, bias: ValueId) -> Recognized {
    let (centred, factor) = r.match_binary(scaled, Binary::Mul)?;
    let (x, mean) = r.match_binary(centred, Binary::Sub)?;
    if !(r.has_one_use(scaled) && r.has_one_use(centred) && is_float32_sum_of_products(r, x)) {
        return None;
    }
    let is_parameter = |value| r.dims(value) == r.dims(mean) && is_moderate_vector(r, value);
    if ![mean, factor, bias].into_iter().all(is_parameter) {
        return None;
    }
    let scaled_mean = r.mul(mean, factor).ok()?;
    let is_precise = largest_magnitude(r, scaled_mean).ok()? <= LARGEST_FOLDED_BIAS;
    is_precise.then(|| r.add(r.mul(x, factor)?, r.sub(bias, scaled_mean)?))
}

/// Whether `x` comes from a convolution or a matmul, maybe with a bias added.
fn is_float32_sum_of_products(r: &Rewriter, x: ValueId) -> bool {
    let unbiased = r.match_binary(x, Binary::Add).map_or(x, |(sum, _)| sum);
    let is_linear = matches!(r.producer(unbiased), Some((Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_), _)));
    is_linear && r.dtype(x) == DType::F32
}

/// Whether `value` is a constant that is not quantized, varies along one axis and has no large element.
fn is_moderate_vector(r: &Rewriter, value: ValueId) -> bool {
    let Some(constant) = r.as_constant(value) else { return false };
    let long_axis_count = constant.shape().iter().filter(|&&size| size > 1).count();
    if constant.is_quantized() || long_axis_count != 1 {
        return false;
    }
    largest_magnitude(r, value).is_ok_and(|magnitude| magnitude < PARAMETER_BOUND)
}

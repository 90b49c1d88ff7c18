//! How large the sums of a quantized op can get. Integer kernels add in 32 bits, and wrap around without an error.
//!
//! A step is the difference between two neighbouring integers, so a value in steps is that value over its scale.

use tensorlathe_ir::{Constant, DType, Dim, Quantization, Result};

pub const LARGEST_SUM: f64 = i32::MAX as f64;
/// A bias takes at most this many of its steps, which leaves its sum room in 32 bits.
pub const LARGEST_BIAS: f32 = (1 << 30) as f32;
/// The most steps that an 8-bit value lies from its zero point.
pub const BYTE_REACH: f64 = 255.0;
/// The same for a 16-bit value, whose zero point is 0.
const INT16_REACH: f64 = 32768.0;
/// No sum of this many products of bytes fills the room that a bias leaves.
const MOST_SAFE_TERMS: u64 = 1 << 15;

/// How many steps a quantization has below its zero point, and how many above.
pub fn reach(quantization: &Quantization) -> [f64; 2] {
    let (lowest, highest) = quantization.dtype.range();
    let zero_point = quantization.zero_points[0] as f64;
    [zero_point - lowest, highest - zero_point]
}

/// The sums of the magnitudes of one channel's weights, by their sign.
#[derive(Clone, Copy, Default)]
struct WeightSums {
    negative: f64,
    positive: f64,
}

/// For each slice of `weights` along `axis`, the largest magnitude that its products with inputs of this [`reach`] add
/// up to. Divided by the slice's scale, that is in the accumulator's steps. `None` is for sums too short to overflow.
pub fn largest_sums(weights: &Constant, axis: usize, [below, above]: [f64; 2]) -> Result<Option<Vec<f64>>> {
    let channel_count = weights.shape()[axis];
    if weights.count() <= MOST_SAFE_TERMS * channel_count as u64 {
        return Ok(None);
    }
    let stride: usize = weights.shape()[axis + 1..].iter().product();
    let tensor = weights.tensor()?;
    let mut sums = vec![WeightSums::default(); channel_count];
    for (run, channel) in tensor.words::<f32>().chunks(stride).zip((0..channel_count).cycle()) {
        let WeightSums { negative, positive } = &mut sums[channel];
        for &weight in run {
            let sum = if weight > 0.0 { &mut *positive } else { &mut *negative };
            *sum += f64::from(weight.abs());
        }
    }
    // A sum is most extreme where each input is at the end of its range that gives all products the same sign.
    let largest_sum = |WeightSums { negative, positive }| {
        let upward = positive * above + negative * below;
        let downward = positive * below + negative * above;
        upward.max(downward)
    };
    Ok(Some(sums.into_iter().map(largest_sum).collect()))
}

/// Whether a sum or a mean of this many values of `dtype` can overflow.
///
/// Bytes take 8 million terms to do so, and a count that is free is taken to stay below that. Otherwise no model of
/// pictures of any size could pool in integers. Values of 16 bits take only 65,536.
pub fn sum_overflows(terms: &Dim, dtype: DType) -> bool {
    let is_int16 = dtype == DType::I16;
    let reach = if is_int16 { INT16_REACH } else { BYTE_REACH };
    match terms.known() {
        Some(terms) => terms as f64 * reach > LARGEST_SUM,
        None => is_int16,
    }
}

/// Whether the product of two matrices of bytes, with this inner size, can overflow.
pub fn product_overflows(terms: i64) -> bool {
    terms as f64 * BYTE_REACH * BYTE_REACH > LARGEST_SUM
}

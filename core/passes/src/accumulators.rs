//! How large the sums of a quantized op can get. Integer kernels add in 32 bits, and wrap around without a word.

use tensorlathe_ir::{Constant, DType, Dim, Quantization, Result};

pub const LARGEST_SUM: f64 = i32::MAX as f64;
/// A bias takes at most this many of its steps, which leaves its sum room in 32 bits.
pub const LARGEST_BIAS: f32 = (1 << 30) as f32;
/// The most steps that an 8-bit value lies from its zero point.
pub const BYTE_REACH: f64 = 255.0;
/// No sum of this many products of bytes fills the room that a bias leaves.
const FEW_TERMS: u64 = 1 << 15;

/// How many steps a grid has below its zero point, and how many above.
pub fn reach(quantization: &Quantization) -> [f64; 2] {
    let (lowest, highest) = quantization.dtype.range();
    let zero = quantization.zeros[0] as f64;
    [zero - lowest, highest - zero]
}

/// For each slice of `weights` along `axis`, the largest size that its products with inputs within `reach` add up to.
/// Divided by the slice's scale, that is in the accumulator's steps. `None` is for sums too short to overflow.
pub fn largest_sums(weights: &Constant, axis: usize, [below, above]: [f64; 2]) -> Result<Option<Vec<f64>>> {
    let channels = weights.shape()[axis];
    if weights.count() <= FEW_TERMS * channels as u64 {
        return Ok(None);
    }
    let run: usize = weights.shape()[axis + 1..].iter().product();
    let tensor = weights.tensor()?;
    let mut by_sign = vec![[0.0; 2]; channels];
    for (values, channel) in tensor.words::<f32>().chunks(run).zip((0..channels).cycle()) {
        values.iter().for_each(|&weight| by_sign[channel][usize::from(weight > 0.0)] += f64::from(weight.abs()));
    }
    let largest =
        |[negative, positive]: [f64; 2]| (positive * above + negative * below).max(positive * below + negative * above);
    Ok(Some(by_sign.into_iter().map(largest).collect()))
}

/// Whether a sum or a mean of this many values of `dtype` can overflow.
///
/// Bytes take 8 million terms to do so, and a count that is free is taken to stay below that. Otherwise no model of
/// pictures of any size could pool in integers. Values of 16 bits take only 65,536.
pub fn sum_overflows(terms: &Dim, dtype: DType) -> bool {
    let is_wide = dtype == DType::I16;
    let reach = if is_wide { 32768.0 } else { BYTE_REACH };
    terms.known().map_or(is_wide, |terms| terms as f64 * reach > LARGEST_SUM)
}

/// Whether the product of two matrices of bytes, with this inner size, can overflow.
pub fn product_overflows(terms: i64) -> bool {
    terms as f64 * BYTE_REACH * BYTE_REACH > LARGEST_SUM
}

//! How large constants are, for rules that decline where folding them would lose precision.

use tensorlathe_builder::Builder;
use tensorlathe_ir::{Result, ValueId};

/// A larger bias is there to cancel a sum of its size, or to round it. Rounding it anew would show in the result.
pub const LARGEST_FOLDED_BIAS: f64 = 256.0;

/// The largest magnitude in a constant. NaN counts as infinite, and so does a value that is not constant.
pub fn largest_magnitude(b: &Builder, value: ValueId) -> Result<f64> {
    let Some(constant) = b.as_constant(value) else { return Ok(f64::INFINITY) };
    let magnitude = |element: f64| if element.is_nan() { f64::INFINITY } else { element.abs() };
    Ok(constant.tensor()?.to_floats().into_iter().map(magnitude).fold(0.0, f64::max))
}

//! Activations and layer normalisation as their formulas, and elementwise ops in another type or shape.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Prim, Unary};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};

/// Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7. Near zero, where that would be a large
/// share of the result, the Taylor series.
pub fn erf(b: &Builder, x: ValueId) -> Result<ValueId> {
    const P: f64 = 0.327_591_1;
    const COEFFICIENTS: [f64; 5] = [1.061_405_429, -1.453_152_027, 1.421_413_741, -0.284_496_736, 0.254_829_592];
    const TAYLOR_RADIUS: f64 = 0.1;

    let magnitude = b.unary(Unary::Abs, x)?;
    let square = b.square(x)?;

    // sign(x) * (1 - polynomial(t) * exp(-x²))
    let t = b.div(1.0, b.add(b.mul(magnitude, P)?, 1.0)?)?;
    let polynomial = horner(b, t, &COEFFICIENTS)?;
    let sign = b.unary(Unary::Sign, x)?;
    let gaussian = b.unary(Unary::Exp, b.unary(Unary::Neg, square)?)?;
    let far_from_zero = b.mul(sign, b.sub(1.0, b.mul(polynomial, gaussian)?)?)?;

    // 2x/√π * (1 - x²/3 + x⁴/10)
    let linear_term = b.mul(x, FRAC_2_SQRT_PI)?;
    let near_zero = b.mul(linear_term, b.add(horner(b, square, &[0.1, -1.0 / 3.0])?, 1.0)?)?;

    b.select(b.less(magnitude, TAYLOR_RADIUS)?, near_zero, far_from_zero)
}

/// A polynomial in `x` that has no constant term. The coefficients go from the highest power down to the first.
fn horner(b: &Builder, x: ValueId, coefficients: &[f64]) -> Result<ValueId> {
    let mut sum = b.mul(x, coefficients[0])?;
    for &coefficient in &coefficients[1..] {
        sum = b.mul(b.add(sum, coefficient)?, x)?;
    }
    Ok(sum)
}

/// <https://onnx.ai/onnx/operators/onnx__Gelu.html>
pub fn gelu(b: &Builder, x: ValueId, with_tanh: bool) -> Result<ValueId> {
    let gate = if with_tanh {
        let cubic = b.add(x, b.mul(b.mul(b.square(x)?, x)?, 0.044715)?)?;
        b.unary(Unary::Tanh, b.mul(cubic, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?)?
    } else {
        b.unary(Unary::Erf, b.div(x, SQRT_2)?)?
    };
    // ONNX Runtime joins these ops into one again only if the half multiplies `x`.
    b.mul(b.mul(x, 0.5)?, b.add(gate, 1.0)?)
}

pub fn hard_swish(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.mul(x, b.div(b.unary(Unary::Relu6, b.add(x, 3.0)?)?, 6.0)?)
}

pub fn prelu(b: &Builder, x: ValueId, slope: ValueId) -> Result<ValueId> {
    b.select(b.less(x, 0.0)?, b.mul(x, slope)?, x)
}

/// The operands are the input, the scale and the bias. A scale of ones and a bias of zeros are left out.
pub fn layer_norm(b: &Builder, operands: &[ValueId], epsilon: f32) -> Result<ValueId> {
    let scale = operands[1];
    let bias = operands[2];
    let normalized = b.standardize(operands[0], &[-1], epsilon.into())?;
    let scaled = if b.is_filled_with(scale, 1.0) { normalized } else { b.mul(normalized, scale)? };
    if b.is_filled_with(bias, 0.0) { Ok(scaled) } else { b.add(scaled, bias) }
}

/// Runs `op` with its operands of type `narrow` cast to `wide`, and casts what it gives to `result`.
pub fn widened(
    b: &Builder,
    op: &Prim,
    operands: &[ValueId],
    narrow: DType,
    wide: DType,
    result: DType,
) -> Result<ValueId> {
    let widen = |&x: &ValueId| if b.dtype(x) == narrow { b.cast(x, wide) } else { Ok(x) };
    let operands = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
    b.cast(b.emit(op.clone(), &operands)?, result)
}

/// Runs an elementwise op on vectors.
pub fn flattened(b: &Builder, op: &Prim, operands: &[ValueId], result: &Type) -> Result<ValueId> {
    let flatten = |&x: &ValueId| match b.ty(x).count() {
        Some(1) => b.reshape(x, vec![Dim::ONE]),
        _ => b.reshape(b.broadcast_to(x, result.dims.clone())?, vec![Dim::product(&result.dims)]),
    };
    let vectors = operands.iter().map(flatten).collect::<Result<Vec<_>>>()?;
    b.reshape(b.emit(op.clone(), &vectors)?, result.dims.clone())
}

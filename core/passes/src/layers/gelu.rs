//! Recognises GELU, which is `x * (1 + erf(x / √2)) / 2`, and its approximation by `tanh`.
//!
//! Where the graph has an `erf` op, the formula is matched. Otherwise the error function may be written as any of many
//! polynomials, in dozens of ops, so the formula is told by its values.
//!
//! <https://onnx.ai/onnx/operators/onnx__Gelu.html>

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use half::f16;
use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{Binary, Unary};
use tensorlathe_ir::{DType, Tensor, ValueId};

use super::Recognized;
use super::product::Product;
use super::tame_formula::TameFormula;
use crate::rewriting::{Matcher, Rewriter, is_near};

/// The two kinds of GELU differ by up to 5e-4.
const TOLERANCE: f64 = 1e-6;
/// Beyond this magnitude of `x`, a formula's powers may overflow, and it need not give a number.
const LARGEST_WITHOUT_OVERFLOW: f64 = 1e12;
/// How many parts the probes cut the interval between two discontinuities into.
const PARTS_OF_A_PIECE: i32 = 32;

/// Replaces `left * right` or `left / right`, as `op` says, if that is a GELU.
pub fn recognize(r: &Rewriter, op: Binary, left: ValueId, right: ValueId) -> Recognized {
    if let Some(x) = match_erf_formula(r, &Product::of_operands(r, op, left, right)) {
        return Some(r.unary(Unary::Gelu, x));
    }
    if op != Binary::Mul {
        return None;
    }
    let formula = TameFormula::of_product(r, left, right)?;
    let kind = kind_by_values(r, &formula)?;
    Some(r.unary(kind, formula.variable))
}

/// The `x` of `x * (1 + erf(x / √2)) / 2`, or of `x * (1 - erf(-x / √2)) / 2`.
fn match_erf_formula(r: &Rewriter, product: &Product) -> Option<ValueId> {
    if !is_near(product.coefficient, 0.5) {
        return None;
    }
    let (x, _) = product.two_factors()?.into_iter().find(|&(x, gate)| gate_operand(r, gate) == Some(x))?;
    Some(x)
}

/// The `x` of `1 + erf(x / √2)`, or of `1 - erf(-x / √2)`, which is `erfc(-x / √2)`.
fn gate_operand(r: &Rewriter, gate: ValueId) -> Option<ValueId> {
    let (erf, coefficient) = match r.match_binary(gate, Binary::Sub) {
        Some((one, erf)) if r.match_scalar(one) == Some(1.0) => (erf, -FRAC_1_SQRT_2),
        _ => (r.match_with_scalar(gate, Binary::Add, 1.0)?, FRAC_1_SQRT_2),
    };
    let scaled = r.match_unary(erf, Unary::Erf)?;
    let product = Product::of(r, scaled);
    if r.dtype(scaled) != DType::F16 {
        return product.factor_beside(coefficient);
    }
    // In 16 bits the constant is rounded, as a factor or as a divisor.
    let rounded = |number: f64| f16::from_f64(number).to_f64();
    let mut coefficients = [rounded(coefficient), coefficient.signum() / rounded(SQRT_2)].into_iter();
    coefficients.find_map(|coefficient| product.factor_beside(coefficient))
}

/// The kind of GELU that the formula agrees with at every probe.
fn kind_by_values(r: &Rewriter, formula: &TameFormula) -> Option<Unary> {
    let points = probes(&formula.discontinuities);
    let tensor = Tensor::new(&[points.len()], points.clone()).ok()?;
    let actual = formula.evaluate(r, &tensor).ok()?.to_floats();
    let precise_points = [tensor.cast(DType::F64).ok()?];
    [Unary::Gelu, Unary::GeluTanh].into_iter().find(|&kind| {
        let Ok(expected) = cpu::eval(&kind.into(), &precise_points) else { return false };
        let expected = expected.to_floats();
        points.iter().zip(&actual).zip(expected).all(|((&x, &actual), expected)| agrees_at(x, actual, expected))
    })
}

fn agrees_at(x: f32, actual: f64, expected: f64) -> bool {
    let magnitude = f64::from(x.abs());
    let allowed_error = TOLERANCE * expected.abs().max(magnitude.min(1.0));
    (actual - expected).abs() <= allowed_error || (magnitude > LARGEST_WITHOUT_OVERFLOW && actual.is_nan())
}

/// The points at which to compare a formula that may jump at these magnitudes. Each is taken with either sign.
fn probes(discontinuities: &[f64]) -> Vec<f32> {
    let mut jumps = discontinuities.to_vec();
    jumps.retain(|jump| (0.0..f64::from(f32::MAX)).contains(jump));
    jumps.sort_by(f64::total_cmp);

    // Closely from 0 to 12, where GELU bends.
    let mut magnitudes: Vec<f64> = (0..1200).map(|hundredths| f64::from(hundredths) / 100.0).collect();
    // At every order of magnitude from about 1e-29 to 1e36.
    magnitudes.extend((-700..=870).map(|exponent| 1.1f64.powi(exponent)));
    // At the nearest floats on either side of each jump.
    for jump in &jumps {
        magnitudes.extend((-8..=8).map(|offset| jump * (1.0 + f64::from(offset) * 5e-8)));
    }
    // Evenly between each two jumps, however close they are.
    for piece in jumps.windows(2) {
        let spacing = (piece[1] - piece[0]) / f64::from(PARTS_OF_A_PIECE);
        magnitudes.extend((1..PARTS_OF_A_PIECE).map(|part| piece[0] + spacing * f64::from(part)));
    }
    magnitudes.into_iter().flat_map(|magnitude| [magnitude as f32, -magnitude as f32]).collect()
}

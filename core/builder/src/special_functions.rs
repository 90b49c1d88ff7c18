//! The error, gamma, zeta and Bessel functions, by series that are as exact as `float32`, whatever the operand's type.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

use crate::Builder;

/// The series below are for arguments from here on. Smaller ones are first shifted up by this much.
const LARGE: i32 = 6;

/// The coefficients start with the highest power's, and end with the constant.
fn polynomial(b: &Builder, x: ValueId, coefficients: &[f64]) -> Result<ValueId> {
    let first = b.add(b.mul(x, coefficients[0])?, coefficients[1])?;
    coefficients[2..].iter().try_fold(first, |sum, &next| b.add(b.mul(sum, x)?, next))
}

/// `exp(shift) * exp(x²) * erfc(|x|)`, by the Chebyshev fit of Press and others, whose relative error is below 1.2e-7.
fn erfc_tail(b: &Builder, x: ValueId, shift: ValueId) -> Result<ValueId> {
    #[rustfmt::skip]
    const FIT: [f64; 10] = [
        0.170_872_77, -0.822_152_23, 1.488_515_87, -1.135_203_98, 0.278_868_07, -0.186_288_06, 0.096_784_18,
        0.374_091_96, 1.000_023_68, -1.265_512_23,
    ];
    let t = b.div(2.0, b.add(b.unary(Unary::Abs, x)?, 2.0)?)?;
    b.mul(t, b.unary(Unary::Exp, b.add(polynomial(b, t, &FIT)?, shift)?)?)
}

pub fn erfc(b: &Builder, x: ValueId) -> Result<ValueId> {
    let tail = erfc_tail(b, x, b.unary(Unary::Neg, b.square(x)?)?)?;
    b.select(b.less(x, 0.0)?, b.sub(2.0, tail)?, tail)
}

/// `exp(x²) * erfc(x)`.
pub fn scaled_erfc(b: &Builder, x: ValueId) -> Result<ValueId> {
    let tail = erfc_tail(b, x, b.scalar(b.dtype(x), 0.0)?)?;
    b.select(b.less(x, 0.0)?, b.sub(b.mul(b.unary(Unary::Exp, b.square(x)?)?, 2.0)?, tail)?, tail)
}

/// `x` is not negative.
pub fn inverse_erf(b: &Builder, x: ValueId) -> Result<ValueId> {
    inverse_erf_with_complement(b, x, b.sub(1.0, x)?)
}

/// Newton's method, from Winitzki's estimate. `complement` is `1 - x`, of which a caller may know more digits.
pub fn inverse_erf_with_complement(b: &Builder, x: ValueId, complement: ValueId) -> Result<ValueId> {
    const SHAPE: f64 = 0.147;
    let root = |x| b.unary(Unary::Sqrt, b.max(x, 0.0)?);
    let log = b.unary(Unary::Log, b.mul(complement, b.add(x, 1.0)?)?)?;
    let middle = b.add(b.mul(log, 0.5)?, 2.0 / (PI * SHAPE))?;
    let mut y = root(b.sub(root(b.sub(b.square(middle)?, b.div(log, SHAPE)?)?)?, middle)?)?;
    for _ in 0..2 {
        // Near 1, the complement keeps the digits that the function itself loses.
        let excess = b.select(b.less(x, 0.5)?, b.sub(b.unary(Unary::Erf, y)?, x)?, b.sub(complement, erfc(b, y)?)?)?;
        y = b.sub(y, b.mul(b.div(excess, FRAC_2_SQRT_PI)?, b.unary(Unary::Exp, b.square(y)?)?)?)?;
    }
    b.select(
        b.less(0.0, complement)?,
        y,
        b.select(b.equal(complement, 0.0)?, b.scalar(b.dtype(x), f64::INFINITY)?, f64::NAN)?,
    )
}

/// Reflects an `x` below one half to `1 - x`. Gives that plus `LARGE`, and that plus each smaller whole number, which
/// the gamma function's recurrence needs to come back down.
fn shifted_up(b: &Builder, x: ValueId) -> Result<(ValueId, Vec<ValueId>)> {
    let x = b.max(x, b.sub(1.0, x)?)?;
    Ok((b.add(x, f64::from(LARGE))?, (0..LARGE).map(|step| b.add(x, f64::from(step))).collect::<Result<_>>()?))
}

/// `π x`, less whole half turns.
fn angle(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.mul(b.sub(x, b.unary(Unary::Round, x)?)?, PI)
}

/// Stirling's series, and below one half the reflection formula. Each step is divided by `z`, so that the product of
/// the steps cannot overflow.
pub fn log_gamma(b: &Builder, x: ValueId) -> Result<ValueId> {
    let (z, steps) = shifted_up(b, x)?;
    let log = |x| b.unary(Unary::Log, x);
    let ratios = steps.iter().map(|&step| b.div(step, z)).collect::<Result<Vec<_>>>()?;
    let inverse_square = b.div(1.0, b.square(z)?)?;
    let series = b.div(polynomial(b, inverse_square, &[1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0])?, z)?;
    let leading = b.sub(b.mul(b.sub(z, 0.5 + f64::from(LARGE))?, log(z)?)?, b.sub(z, TAU.ln() / 2.0)?)?;
    let direct = b.sub(b.add(leading, series)?, log(b.combine(Binary::Mul, &ratios)?)?)?;
    let log_sine = log(b.unary(Unary::Abs, b.unary(Unary::Sin, angle(b, x)?)?)?)?;
    let reflected = b.sub(b.sub(PI.ln(), log_sine)?, direct)?;
    b.select(b.less(x, 0.5)?, reflected, direct)
}

/// The asymptotic series, and below one half the reflection formula. It is NaN at the poles.
pub fn digamma(b: &Builder, x: ValueId) -> Result<ValueId> {
    let (z, steps) = shifted_up(b, x)?;
    let inverses = steps.iter().map(|&step| b.div(1.0, step)).collect::<Result<Vec<_>>>()?;
    let series = polynomial(b, b.div(1.0, b.square(z)?)?, &[-1.0 / 252.0, 1.0 / 120.0, -1.0 / 12.0, 0.0])?;
    let leading = b.sub(b.unary(Unary::Log, z)?, b.div(0.5, z)?)?;
    let direct = b.sub(b.add(leading, series)?, b.combine(Binary::Add, &inverses)?)?;
    let angle = angle(b, x)?;
    let reflected = b.select(b.equal(angle, 0.0)?, f64::NAN, b.sub(direct, b.div(PI, b.tan(angle)?)?)?)?;
    b.select(b.less(x, 0.5)?, reflected, direct)
}

/// Hurwitz's function: the first terms, and Euler and Maclaurin's formula for the rest.
pub fn zeta(b: &Builder, s: ValueId, q: ValueId) -> Result<ValueId> {
    let power = |x| b.pow(x, b.unary(Unary::Neg, s)?);
    let z = b.add(q, f64::from(2 * LARGE))?;
    let mut terms = (0..2 * LARGE).map(|step| power(b.add(q, f64::from(step))?)).collect::<Result<Vec<_>>>()?;
    let mut tail = b.add(b.div(z, b.sub(s, 1.0)?)?, 0.5)?;
    let mut factor = b.div(s, z)?;
    // Each divisor is (2k)! over the Bernoulli number B(2k).
    for (offset, divisor) in [(1.0, 12.0), (3.0, -720.0), (5.0, 30_240.0)] {
        tail = b.add(tail, b.div(factor, divisor)?)?;
        factor = b.div(b.mul(factor, b.mul(b.add(s, offset)?, b.add(s, offset + 1.0)?)?)?, b.square(z)?)?;
    }
    terms.push(b.mul(tail, power(z)?)?);
    b.select(b.less(s, 1.0)?, f64::NAN, b.combine(Binary::Add, &terms)?)
}

/// For `n` above 0, this is `(-1)^(n + 1) n! zeta(n + 1, x)`.
pub fn polygamma(b: &Builder, n: ValueId, x: ValueId) -> Result<ValueId> {
    let order = b.add(n, 1.0)?;
    let sign = b.sub(b.mul(b.binary(Binary::FloorMod, n, 2.0)?, 2.0)?, 1.0)?;
    let general = b.mul(b.mul(sign, b.unary(Unary::Exp, log_gamma(b, order)?)?)?, zeta(b, order, x)?)?;
    b.select(b.equal(n, 0.0)?, digamma(b, x)?, general)
}

/// `exp(-x) I0(x)`, for an `x` that is not negative.
pub fn scaled_bessel_0(b: &Builder, x: ValueId) -> Result<ValueId> {
    near_or_far(b, x, bessel_integral(b, x, |_| 1.0)?, &[75.0 / 1024.0, 9.0 / 128.0, 1.0 / 8.0, 1.0])
}

/// `exp(-x) I1(x)`, for an `x` that is not negative.
pub fn scaled_bessel_1(b: &Builder, x: ValueId) -> Result<ValueId> {
    let integral = b.mul(x, bessel_integral(b, x, |t| t.sin().powi(2))?)?;
    near_or_far(b, x, integral, &[-105.0 / 1024.0, -15.0 / 128.0, -3.0 / 8.0, 1.0])
}

/// The mean of `exp(x (cos t - 1)) weight(t)` over half a turn.
fn bessel_integral(b: &Builder, x: ValueId, weight: fn(f64) -> f64) -> Result<ValueId> {
    const POINTS: usize = 24;
    let table = |value: fn(f64) -> f64| {
        let angles = (0..POINTS).map(|index| (index as f64 + 0.5) * PI / POINTS as f64);
        Tensor::from_floats(b.dtype(x), &[POINTS], angles.map(value)).map(|tensor| b.constant(tensor))
    };
    let decay = b.unary(Unary::Exp, b.mul(b.unsqueeze(x, &[-1])?, table(|t| t.cos() - 1.0)?)?)?;
    b.reduce(Reduction::Mean, b.mul(decay, table(weight)?)?, &[-1], false)
}

/// A scaled Bessel function's `integral`, or far out its asymptotic series in `1 / x`.
fn near_or_far(b: &Builder, x: ValueId, integral: ValueId, series: &[f64]) -> Result<ValueId> {
    const ASYMPTOTIC_FROM: f64 = 40.0;
    let series = polynomial(b, b.div(1.0, x)?, series)?;
    b.select(b.less(x, ASYMPTOTIC_FROM)?, integral, b.mul(series, b.unary(Unary::Rsqrt, b.mul(x, TAU)?)?)?)
}

/// The neighbours of a float's magnitude are those of its bits, read as an integer.
pub fn next_after(b: &Builder, x: ValueId, toward: ValueId) -> Result<ValueId> {
    let is_up = b.less(x, toward)?;
    let is_outward = b.binary(Binary::Or, b.equal(is_up, b.less(0.0, x)?)?, b.equal(x, 0.0)?)?;
    let step = b.select(is_outward, b.scalar(DType::I32, 1.0)?, -1.0)?;
    let magnitude = b.bitcast(b.add(b.bitcast(b.unary(Unary::Abs, x)?, DType::I32)?, step)?, b.dtype(x))?;
    let is_negative = b.less(b.select(b.equal(x, 0.0)?, toward, x)?, 0.0)?;
    let moved = b.select(is_negative, b.unary(Unary::Neg, magnitude)?, magnitude)?;
    b.keeping_nan(x, b.keeping_nan(toward, b.select(b.equal(x, toward)?, toward, moved)?)?)
}

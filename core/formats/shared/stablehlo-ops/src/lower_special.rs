//! Lowers the functions of the `chlo` dialect, and composites that stand for one function.
//!
//! Those that no primitive computes are as exact as `float32`, whatever their type.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

use crate::lower_math::{by_size, each, plain};

pub const RULES: &[(&str, Rule)] = &[
    ("chlo.acos", |c| precise(c, Builder::acos)),
    ("chlo.acosh", |c| precise(c, Builder::acosh)),
    ("chlo.asin", |c| precise(c, Builder::asin)),
    ("chlo.asinh", |c| precise(c, Builder::asinh)),
    ("chlo.atanh", |c| precise(c, Builder::atanh)),
    ("chlo.cosh", |c| precise(c, Builder::cosh)),
    ("chlo.sinh", |c| precise(c, Builder::sinh)),
    ("chlo.atan", |c| plain(c, Unary::Atan)),
    ("chlo.erf", |c| plain(c, Unary::Erf)),
    ("chlo.square", |c| each(c, |[x]| crate::lower_math::arithmetic(c, "multiply", x, x))),
    ("chlo.is_inf", |c| each(c, |[x]| c.equal(c.unary(Unary::Abs, x)?, f64::INFINITY))),
    ("chlo.erfc", |c| precise(c, erfc)),
    ("chlo.erf_inv", |c| by_size(c, |size| c.precisely(size, |size| inverse_erf(c, size)))),
    ("chlo.lgamma", |c| precise(c, log_gamma)),
    ("chlo.digamma", |c| precise(c, digamma)),
    ("chlo.bessel_i1e", |c| by_size(c, |size| c.precisely(size, |size| scaled_bessel(c, size)))),
    ("chlo.zeta", |c| each(c, |[s, q]| c.precisely(q, |q| zeta(c, c.cast(s, c.dtype(q))?, q)))),
    ("chlo.polygamma", |c| each(c, |[n, x]| c.precisely(x, |x| polygamma(c, c.cast(n, c.dtype(x))?, x)))),
    ("chlo.next_after", |c| each(c, |[x, toward]| next_after(c, x, toward))),
    ("aten.hardswish.default", |c| plain(c, Unary::HardSwish)),
    ("aten.gelu.default", |c| match c.text("approximate", "none")? {
        "none" => plain(c, Unary::Gelu),
        "tanh" => plain(c, Unary::GeluTanh),
        other => unsupported!("the approximation \"{other}\" is not supported"),
    }),
];

/// The series below are for arguments from here on. Smaller ones are first raised by this much.
const LARGE: i32 = 6;

fn precise(c: &Cx, function: fn(&Builder, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    each(c, |[x]| c.precisely(x, |x| function(c, x)))
}

/// The coefficients start with the highest power's, and end with the constant.
fn polynomial(b: &Builder, x: ValueId, coefficients: &[f64]) -> Result<ValueId> {
    let first = b.add(b.mul(x, coefficients[0])?, coefficients[1])?;
    coefficients[2..].iter().try_fold(first, |sum, &next| b.add(b.mul(sum, x)?, next))
}

/// The Chebyshev fit of Press and others, whose relative error is below 1.2e-7.
fn erfc(b: &Builder, x: ValueId) -> Result<ValueId> {
    #[rustfmt::skip]
    const FIT: [f64; 10] = [
        0.170_872_77, -0.822_152_23, 1.488_515_87, -1.135_203_98, 0.278_868_07, -0.186_288_06, 0.096_784_18,
        0.374_091_96, 1.000_023_68, -1.265_512_23,
    ];
    let t = b.div(2.0, b.add(b.unary(Unary::Abs, x)?, 2.0)?)?;
    let tail = b.mul(t, b.unary(Unary::Exp, b.sub(polynomial(b, t, &FIT)?, b.square(x)?)?)?)?;
    b.select(b.less(x, 0.0)?, b.sub(2.0, tail)?, tail)
}

/// Newton's method, from Winitzki's estimate. `x` is not negative.
fn inverse_erf(b: &Builder, x: ValueId) -> Result<ValueId> {
    const SHAPE: f64 = 0.147;
    let rest = b.sub(1.0, x)?;
    let root = |x| b.unary(Unary::Sqrt, b.max(x, 0.0)?);
    let log = b.unary(Unary::Log, b.mul(rest, b.add(x, 1.0)?)?)?;
    let middle = b.add(b.mul(log, 0.5)?, 2.0 / (PI * SHAPE))?;
    let mut y = root(b.sub(root(b.sub(b.square(middle)?, b.div(log, SHAPE)?)?)?, middle)?)?;
    for _ in 0..2 {
        let excess = b.select(b.less(x, 0.5)?, b.sub(b.unary(Unary::Erf, y)?, x)?, b.sub(rest, erfc(b, y)?)?)?;
        y = b.sub(y, b.mul(b.div(excess, FRAC_2_SQRT_PI)?, b.unary(Unary::Exp, b.square(y)?)?)?)?;
    }
    b.select(b.less(x, 1.0)?, y, b.select(b.equal(x, 1.0)?, b.scalar(b.dtype(x), f64::INFINITY)?, f64::NAN)?)
}

/// For `x` reflected about one half: that raised by `LARGE`, and each step on the way.
fn raised(b: &Builder, x: ValueId) -> Result<(ValueId, Vec<ValueId>)> {
    let x = b.max(x, b.sub(1.0, x)?)?;
    Ok((b.add(x, f64::from(LARGE))?, (0..LARGE).map(|step| b.add(x, f64::from(step))).collect::<Result<_>>()?))
}

/// `π x`, less whole half turns.
fn angle(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.mul(b.sub(x, b.unary(Unary::Round, x)?)?, PI)
}

/// Stirling's series. Each step is taken as a share of the end, so that their product cannot overflow.
fn log_gamma(b: &Builder, x: ValueId) -> Result<ValueId> {
    let (z, steps) = raised(b, x)?;
    let log = |x| b.unary(Unary::Log, x);
    let shares = steps.iter().map(|&step| b.div(step, z)).collect::<Result<Vec<_>>>()?;
    let series = b.div(polynomial(b, b.div(1.0, b.square(z)?)?, &[1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0])?, z)?;
    let main = b.sub(b.mul(b.sub(z, 0.5 + f64::from(LARGE))?, log(z)?)?, b.sub(z, TAU.ln() / 2.0)?)?;
    let right = b.sub(b.add(main, series)?, log(b.combine(Binary::Mul, &shares)?)?)?;
    let left = b.sub(b.sub(PI.ln(), log(b.unary(Unary::Abs, b.unary(Unary::Sin, angle(b, x)?)?)?)?)?, right)?;
    b.select(b.less(x, 0.5)?, left, right)
}

fn digamma(b: &Builder, x: ValueId) -> Result<ValueId> {
    let (z, steps) = raised(b, x)?;
    let inverses = steps.iter().map(|&step| b.div(1.0, step)).collect::<Result<Vec<_>>>()?;
    let series = polynomial(b, b.div(1.0, b.square(z)?)?, &[-1.0 / 252.0, 1.0 / 120.0, -1.0 / 12.0, 0.0])?;
    let main = b.sub(b.unary(Unary::Log, z)?, b.div(0.5, z)?)?;
    let right = b.sub(b.add(main, series)?, b.combine(Binary::Add, &inverses)?)?;
    let angle = angle(b, x)?;
    let left = b.select(b.equal(angle, 0.0)?, f64::NAN, b.sub(right, b.div(PI, b.tan(angle)?)?)?)?;
    b.select(b.less(x, 0.5)?, left, right)
}

/// Hurwitz's function: the first terms, and Euler and Maclaurin's formula for the rest.
fn zeta(b: &Builder, s: ValueId, q: ValueId) -> Result<ValueId> {
    let power = |x| b.pow(x, b.unary(Unary::Neg, s)?);
    let z = b.add(q, f64::from(2 * LARGE))?;
    let mut terms = (0..2 * LARGE).map(|step| power(b.add(q, f64::from(step))?)).collect::<Result<Vec<_>>>()?;
    let mut rest = b.add(b.div(z, b.sub(s, 1.0)?)?, 0.5)?;
    let mut factor = b.div(s, z)?;
    for (next, divisor) in [(1.0, 12.0), (3.0, -720.0), (5.0, 30_240.0)] {
        rest = b.add(rest, b.div(factor, divisor)?)?;
        factor = b.div(b.mul(factor, b.mul(b.add(s, next)?, b.add(s, next + 1.0)?)?)?, b.square(z)?)?;
    }
    terms.push(b.mul(rest, power(z)?)?);
    b.select(b.less(s, 1.0)?, f64::NAN, b.combine(Binary::Add, &terms)?)
}

fn polygamma(b: &Builder, n: ValueId, x: ValueId) -> Result<ValueId> {
    let next = b.add(n, 1.0)?;
    let sign = b.sub(b.mul(b.binary(Binary::FloorMod, n, 2.0)?, 2.0)?, 1.0)?;
    let general = b.mul(b.mul(sign, b.unary(Unary::Exp, log_gamma(b, next)?)?)?, zeta(b, next, x)?)?;
    b.select(b.equal(n, 0.0)?, digamma(b, x)?, general)
}

/// `exp(-x) I1(x)`: the mean of `x exp(x (cos t - 1)) sin² t` over half a turn, or far out its asymptotic series.
fn scaled_bessel(b: &Builder, x: ValueId) -> Result<ValueId> {
    const POINTS: usize = 24;
    let table = |value: fn(f64) -> f64| {
        let angles = (0..POINTS).map(|at| (at as f64 + 0.5) * PI / POINTS as f64);
        Tensor::from_floats(b.dtype(x), &[POINTS], angles.map(value)).map(|own| b.constant(own))
    };
    let decay = b.unary(Unary::Exp, b.mul(b.unsqueeze(x, &[-1])?, table(|t| t.cos() - 1.0)?)?)?;
    let near = b.mul(x, b.reduce(Reduction::Mean, b.mul(decay, table(|t| t.sin().powi(2))?)?, &[-1], false)?)?;
    let series = polynomial(b, b.div(1.0, x)?, &[-105.0 / 1024.0, -15.0 / 128.0, -3.0 / 8.0, 1.0])?;
    b.select(b.less(x, 40.0)?, near, b.mul(series, b.unary(Unary::Rsqrt, b.mul(x, TAU)?)?)?)
}

fn next_after(b: &Builder, x: ValueId, toward: ValueId) -> Result<ValueId> {
    let is_up = b.less(x, toward)?;
    let is_outward = b.binary(Binary::Or, b.equal(is_up, b.less(0.0, x)?)?, b.equal(x, 0.0)?)?;
    let step = b.select(is_outward, b.scalar(DType::I32, 1.0)?, -1.0)?;
    let size = b.bitcast(b.add(b.bitcast(b.unary(Unary::Abs, x)?, DType::I32)?, step)?, b.dtype(x))?;
    let is_negative = b.less(b.select(b.equal(x, 0.0)?, toward, x)?, 0.0)?;
    let moved = b.select(is_negative, b.unary(Unary::Neg, size)?, size)?;
    b.keeping_nan(x, b.keeping_nan(toward, b.select(b.equal(x, toward)?, toward, moved)?)?)
}

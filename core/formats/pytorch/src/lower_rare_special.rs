//! Lowers the rarer elementwise functions: inverse trigonometry, `torch.special`, and those on the bits of numbers.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, PI, SQRT_2};

use tensorlathe_builder::special_functions as special;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_arithmetic::is_finite;
use crate::promotion::{as_numbers, operands, real, wide_input, wide_operands};

/// `mvlgamma` makes a logarithm of the gamma function for each dimension.
const MOST_DIMENSIONS: i64 = 64;

pub const RULES: &[(&str, Rule)] = &[
    ("asin arcsin", |c| c.asin(wide_input(c)?)),
    ("acos arccos", |c| c.acos(wide_input(c)?)),
    ("asinh arcsinh", |c| c.asinh(wide_input(c)?)),
    ("acosh arccosh", |c| c.acosh(wide_input(c)?)),
    ("atanh arctanh", |c| c.atanh(wide_input(c)?)),
    ("atan2 arctan2", |c| wide_operands(c, "other").and_then(|[y, x]| angle(c, y, x))),
    ("hypot", hypotenuse),
    ("sinc special_sinc", |c| {
        let angle = c.mul(wide_input(c)?, PI)?;
        c.select(c.equal(angle, 0.0)?, 1.0, c.div(c.unary(Unary::Sin, angle)?, angle)?)
    }),
    ("logaddexp", |c| wide_operands(c, "other").and_then(|[a, b]| c.log_add_exp(a, b))),
    ("logaddexp2", |c| {
        let [a, b] = wide_operands(c, "other")?;
        c.mul(c.log_add_exp(c.mul(a, LN_2)?, c.mul(b, LN_2)?)?, LOG2_E)
    }),
    ("logit special_logit", logit),
    ("xlogy special_xlogy", |c| wide_operands(c, "other").and_then(|[x, y]| x_log_y(c, x, y))),
    ("special_xlog1py", |c| {
        let [x, y] = wide_operands(c, "other")?;
        c.keeping_nan(y, c.select(c.equal(x, 0.0)?, 0.0, c.mul(x, c.log1p(y)?)?)?)
    }),
    ("special_entr", |c| {
        let x = wide_input(c)?;
        c.select(c.less(x, 0.0)?, f64::NEG_INFINITY, c.unary(Unary::Neg, x_log_y(c, x, x)?)?)
    }),
    ("erfc special_erfc", |c| special::erfc(c, wide_input(c)?)),
    ("special_erfcx", |c| special::scaled_erfc(c, wide_input(c)?)),
    ("erfinv special_erfinv", |c| odd(c, &|magnitude| special::inverse_erf(c, magnitude))),
    ("special_ndtr", |c| c.mul(special::erfc(c, c.mul(wide_input(c)?, -FRAC_1_SQRT_2)?)?, 0.5)),
    ("special_log_ndtr", log_normal_probability),
    ("special_ndtri", normal_quantile),
    ("lgamma special_gammaln", |c| log_gamma(c, wide_input(c)?)),
    ("mvlgamma special_multigammaln", multivariate_log_gamma),
    ("digamma special_digamma special_psi", digamma),
    ("polygamma special_polygamma", polygamma),
    ("special_zeta", |c| wide_operands(c, "other").and_then(|[s, q]| zeta(c, s, q))),
    ("special_i0e", scaled_bessel_0),
    ("special_i1e", scaled_bessel_1),
    ("i0 special_i0 special_modified_bessel_i0", |c| unscaled(c, scaled_bessel_0(c)?)),
    ("special_i1 special_modified_bessel_i1", |c| unscaled(c, scaled_bessel_1(c)?)),
    ("heaviside", |c| {
        let [x, at_zero] = operands(c, "values")?;
        c.select(c.equal(x, 0.0)?, at_zero, c.cast(c.less(0.0, as_numbers(c, x)?)?, c.dtype(x))?)
    }),
    ("signbit", |c| has_sign_bit(c, as_numbers(c, c.x()?)?)),
    ("copysign", |c| {
        let [x, sign] = operands(c, "other")?;
        let magnitude = c.unary(Unary::Abs, x)?;
        c.select(has_sign_bit(c, sign)?, c.unary(Unary::Neg, magnitude)?, magnitude)
    }),
    ("ldexp", |c| wide_operands(c, "other").and_then(|[x, exponent]| c.mul(x, c.pow(2.0, exponent)?))),
    ("nextafter", |c| match operands(c, "other")? {
        [x, toward] if c.dtype(x) == DType::F32 => special::next_after(c, x, toward),
        _ => unsupported!("only float32 is supported"),
    }),
    ("bitwise_left_shift __lshift__", |c| shift(c, true)),
    ("bitwise_right_shift __rshift__", |c| shift(c, false)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("frexp", mantissa_and_exponent)];

/// The reciprocal tells the sign of a zero.
fn has_sign_bit(c: &Cx, x: ValueId) -> Result<ValueId> {
    if !c.dtype(x).is_float() {
        return c.less(x, 0.0);
    }
    c.less(c.select(c.equal(x, 0.0)?, c.div(1.0, x)?, x)?, 0.0)
}

/// On the horizontal axis, the signs of zeros choose between 0, π and -π.
fn angle(c: &Cx, y: ValueId, x: ValueId) -> Result<ValueId> {
    let half_turn = c.select(has_sign_bit(c, y)?, -PI, c.scalar(c.dtype(x), PI)?)?;
    let points_left = c.binary(Binary::And, c.equal(y, 0.0)?, has_sign_bit(c, x)?)?;
    c.select(points_left, half_turn, c.atan2(y, x)?)
}

/// The shorter side is measured in the longer, so that no square overflows.
fn hypotenuse(c: &Cx) -> Result<ValueId> {
    let [a, b] = wide_operands(c, "other")?;
    let sides = [c.unary(Unary::Abs, a)?, c.unary(Unary::Abs, b)?];
    let longer = c.combine(Binary::Max, &sides)?;
    let shorter = c.combine(Binary::Min, &sides)?;
    let ratio = c.select(c.equal(shorter, longer)?, 1.0, c.div(shorter, longer)?)?;
    let length = c.mul(longer, c.unary(Unary::Sqrt, c.add(c.square(ratio)?, 1.0)?)?)?;
    // An infinite side counts even beside NaN.
    sides.into_iter().try_fold(length, |length, side| c.select(c.equal(side, f64::INFINITY)?, side, length))
}

fn logit(c: &Cx) -> Result<ValueId> {
    let mut x = wide_input(c)?;
    if let Some(margin) = c.get("eps").optional(Argument::float)?.filter(|&margin| margin >= 0.0) {
        x = c.select(c.less(x, margin)?, margin, c.min(x, 1.0 - margin)?)?;
    }
    c.unary(Unary::Log, c.div(x, c.sub(1.0, x)?)?)
}

/// `x log(y)`, which is 0 where `x` is, unless `y` is NaN.
pub fn x_log_y(c: &Cx, x: ValueId, y: ValueId) -> Result<ValueId> {
    c.keeping_nan(y, c.select(c.equal(x, 0.0)?, 0.0, c.mul(x, c.unary(Unary::Log, y)?)?)?)
}

/// An odd function of the input, given its values for what is not negative.
fn odd(c: &Cx, function: &dyn Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let x = wide_input(c)?;
    c.mul(c.unary(Unary::Sign, x)?, function(c.unary(Unary::Abs, x)?)?)
}

/// Far to the left the probability itself would underflow.
fn log_normal_probability(c: &Cx) -> Result<ValueId> {
    let t = c.mul(wide_input(c)?, FRAC_1_SQRT_2)?;
    let scaled_tail = c.mul(special::scaled_erfc(c, c.unary(Unary::Abs, t)?)?, 0.5)?;
    let left = c.sub(c.unary(Unary::Log, scaled_tail)?, c.square(t)?)?;
    c.select(c.less(t, 0.0)?, left, c.log1p(c.mul(special::erfc(c, t)?, -0.5)?)?)
}

fn normal_quantile(c: &Cx) -> Result<ValueId> {
    let probability = wide_input(c)?;
    let centred = c.sub(c.mul(probability, 2.0)?, 1.0)?;
    let tails = c.mul(c.min(probability, c.sub(1.0, probability)?)?, 2.0)?;
    let magnitude = special::inverse_erf_with_complement(c, c.unary(Unary::Abs, centred)?, tails)?;
    c.mul(c.mul(c.unary(Unary::Sign, centred)?, SQRT_2)?, magnitude)
}

fn log_gamma(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.select(is_finite(c, x)?, special::log_gamma(c, x)?, c.unary(Unary::Abs, x)?)
}

fn multivariate_log_gamma(c: &Cx) -> Result<ValueId> {
    let x = wide_input(c)?;
    let count = c.get("p").int()?;
    if !(1..=MOST_DIMENSIONS).contains(&count) {
        unsupported!("only 1 to {MOST_DIMENSIONS} dimensions are supported");
    }
    let terms = (0..count).map(|index| log_gamma(c, c.sub(x, index as f64 / 2.0)?)).collect::<Result<Vec<_>>>()?;
    c.add(c.combine(Binary::Add, &terms)?, (count * (count - 1)) as f64 / 4.0 * PI.ln())
}

/// At 0, PyTorch gives the infinity of the side that the zero's sign tells.
fn digamma(c: &Cx) -> Result<ValueId> {
    let x = wide_input(c)?;
    c.select(c.equal(x, 0.0)?, c.div(-1.0, x)?, special::digamma(c, x)?)
}

/// For `n` above 0, this is `(-1)^(n + 1) n! zeta(n + 1, x)`.
fn polygamma(c: &Cx) -> Result<ValueId> {
    /// The factorials from here on are past all floats.
    const OVERFLOWING: i64 = 171;
    let order = c.get("n").int()?;
    if order == 0 {
        return digamma(c);
    }
    let x = wide_input(c)?;
    let factor: f64 = (1..=order.min(OVERFLOWING)).map(|n| -n as f64).product();
    c.mul(zeta(c, c.scalar(c.dtype(x), order as f64 + 1.0)?, x)?, -factor)
}

/// Hurwitz's function. The series is for a positive `q`, so the terms below 0 are summed by their magnitudes.
fn zeta(c: &Cx, s: ValueId, q: ValueId) -> Result<ValueId> {
    let is_positive = c.less(0.0, q)?;
    let fraction = c.sub(q, c.unary(Unary::Floor, q)?)?;
    let upper = special::zeta(c, s, c.select(is_positive, q, fraction)?)?;
    let lower = c.sub(special::zeta(c, s, c.sub(1.0, fraction)?)?, special::zeta(c, s, c.sub(1.0, q)?)?)?;
    let has_lower_terms = c.binary(Binary::And, c.less(q, 0.0)?, c.less(0.0, fraction)?)?;
    let has_lower_terms = c.binary(Binary::And, has_lower_terms, c.not_equal(s, 1.0)?)?;
    c.select(has_lower_terms, c.add(upper, c.mul(c.pow(-1.0, s)?, lower)?)?, upper)
}

fn scaled_bessel_0(c: &Cx) -> Result<ValueId> {
    special::scaled_bessel_0(c, c.unary(Unary::Abs, wide_input(c)?)?)
}

fn scaled_bessel_1(c: &Cx) -> Result<ValueId> {
    odd(c, &|magnitude| special::scaled_bessel_1(c, magnitude))
}

fn unscaled(c: &Cx, scaled: ValueId) -> Result<ValueId> {
    c.mul(scaled, c.unary(Unary::Exp, c.unary(Unary::Abs, wide_input(c)?)?)?)
}

/// A shift by a negative number, or by the type's width or more, shifts everything out.
fn shift(c: &Cx, to_left: bool) -> Result<ValueId> {
    let [x, amount] = operands(c, "other")?;
    let width = 8.0 * c.dtype(x).size() as f64;
    c.shift(x, c.cast(c.select(c.less(amount, 0.0)?, width, c.min(amount, width)?)?, DType::I32)?, to_left)
}

/// The logarithm may be off by one near a power of two, which the mantissa then shows.
fn mantissa_and_exponent(c: &Cx) -> Result<Vec<ValueId>> {
    let x = real(c, wide_input(c)?)?;
    let is_ordinary = c.binary(Binary::And, is_finite(c, x)?, c.not_equal(x, 0.0)?)?;
    let magnitude = c.select(is_ordinary, c.unary(Unary::Abs, x)?, 0.5)?;
    // A power of two is applied in halves, since the whole may be past the type's range.
    let scaled_down = |x, exponent| {
        let half = c.unary(Unary::Floor, c.mul(exponent, 0.5)?)?;
        c.div(c.div(x, c.pow(2.0, half)?)?, c.pow(2.0, c.sub(exponent, half)?)?)
    };
    let nearest = c.unary(Unary::Round, c.mul(c.unary(Unary::Log, magnitude)?, LOG2_E)?)?;
    let exponent = c.select(c.less(scaled_down(magnitude, nearest)?, 1.0)?, nearest, c.add(nearest, 1.0)?)?;
    Ok(vec![scaled_down(x, exponent)?, exponent])
}

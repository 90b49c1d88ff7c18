//! Lowers the common functions of one tensor, activations among them.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_arithmetic::truncate;
use crate::lower_reduce::{reduced_axes, with_axis};
use crate::promotion::{as_numbers, promoted_input, real, wide_input};

const SELU_ALPHA: f64 = 1.673_263_242_354_377_3;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

pub const RULES: &[(&str, Rule)] = &[
    ("abs absolute", |c| c.magnitude(c.complex_parts(c.x()?)?)),
    ("positive", |c| c.x()),
    ("neg negative", |c| unary(c, Unary::Neg)),
    ("sign sgn", sign),
    ("sqrt", |c| unary(c, Unary::Sqrt)),
    ("rsqrt", |c| unary(c, Unary::Rsqrt)),
    ("reciprocal", |c| c.div(1.0, promoted_input(c)?)),
    ("square", |c| c.square(promoted_input(c)?)),
    ("exp", |c| unary(c, Unary::Exp)),
    ("exp2 special_exp2", |c| c.pow(2.0, promoted_input(c)?)),
    ("expm1 special_expm1", |c| wide_input(c).and_then(|x| c.keeping_nan(x, c.expm1(x)?))),
    ("log", |c| unary(c, Unary::Log)),
    ("log2", log2),
    ("log10", |c| c.mul(c.unary(Unary::Log, wide_input(c)?)?, LOG10_E)),
    // LiteRT's logarithm of infinity is finite.
    ("log1p special_log1p", |c| wide_input(c).and_then(|x| c.select(c.less(x, f64::INFINITY)?, c.log1p(x)?, x))),
    ("sin", |c| unary(c, Unary::Sin)),
    ("cos", |c| unary(c, Unary::Cos)),
    ("tan", |c| c.tan(wide_input(c)?)),
    ("atan arctan", |c| unary(c, Unary::Atan)),
    ("sinh", |c| c.sinh(wide_input(c)?)),
    ("cosh", |c| c.cosh(wide_input(c)?)),
    ("tanh", |c| unary(c, Unary::Tanh)),
    ("erf special_erf", |c| unary(c, Unary::Erf)),
    ("floor", |c| unary(c, Unary::Floor)),
    ("ceil", |c| unary(c, Unary::Ceil)),
    ("round special_round", round),
    ("trunc fix", |c| truncate(c, c.x()?)),
    ("frac", |c| c.sub(c.x()?, truncate(c, c.x()?)?)),
    ("deg2rad", |c| c.mul(wide_input(c)?, 1f64.to_radians())),
    ("rad2deg", |c| c.mul(wide_input(c)?, 1f64.to_degrees())),
    ("nan_to_num", nan_to_num),
    ("relu", |c| unary(c, Unary::Relu)),
    ("relu6", |c| unary(c, Unary::Relu6)),
    ("hardtanh", hardtanh),
    ("leaky_relu", |c| c.leaky_relu(c.x()?, c.get("negative_slope").or(0.01).float()? as f32)),
    ("prelu _prelu_kernel", prelu),
    ("rrelu rrelu_with_noise rrelu_with_noise_functional", randomized_relu),
    ("elu", |c| elu(c, c.get("scale").or(1.0).float()?, c.get("input_scale").or(1.0).float()?)),
    ("celu", |c| elu(c, 1.0, 1.0 / c.get("alpha").or(1.0).float()?)),
    ("selu", |c| c.scaled_elu(c.x()?, SELU_ALPHA, SELU_SCALE)),
    ("gelu", |c| match c.get("approximate").or("none").text()? {
        "none" => unary(c, Unary::Gelu),
        "tanh" => unary(c, Unary::GeluTanh),
        other => bail!("\"{other}\" is not an approximation"),
    }),
    ("sigmoid special_expit", |c| unary(c, Unary::Sigmoid)),
    ("silu", |c| c.mul(c.x()?, c.apply(Unary::Sigmoid)?)),
    ("mish", |c| c.mish(wide_input(c)?)),
    ("hardswish", |c| unary(c, Unary::HardSwish)),
    ("hardsigmoid", |c| c.clamp(c.add(c.mul(c.x()?, 1.0 / 6.0)?, 0.5)?, 0.0, 1.0)),
    ("softplus", softplus),
    ("log_sigmoid log_sigmoid_forward", |c| log_sigmoid(c, wide_input(c)?)),
    ("hardshrink", |c| c.select(is_within_lambda(c)?, 0.0, c.x()?)),
    ("softshrink", |c| {
        let shift = c.mul(c.apply(Unary::Sign)?, c.get("lambd").or(0.5).float()?)?;
        c.select(is_within_lambda(c)?, 0.0, c.sub(c.x()?, shift)?)
    }),
    ("threshold", |c| {
        let x = c.x()?;
        let is_below = c.binary(Binary::LessEqual, x, c.get("threshold").tensor_as(c.dtype(x))?)?;
        c.select(is_below, c.get("value").tensor_as(c.dtype(x))?, x)
    }),
    ("glu", |c| {
        let halves = c.split_evenly(c.x()?, c.axis(c.x()?, c.get("dim").or(-1).int()?)?, 2)?;
        c.mul(halves[0], c.unary(Unary::Sigmoid, halves[1])?)
    }),
    ("softmax _softmax special_softmax", |c| softmax(c, &|x, axis| c.softmax(x, axis as i64, false))),
    ("log_softmax _log_softmax special_log_softmax", |c| softmax(c, &|x, axis| c.softmax(x, axis as i64, true))),
    ("_softmax_backward_data", |c| {
        c.ignore(&["input_dtype"]);
        let output = c.tensor("output")?;
        let products = c.mul(c.tensor("grad_output")?, output)?;
        c.sub(products, c.mul(output, c.reduce(Reduction::Sum, products, &reduced_axes(c)?, true)?)?)
    }),
    ("_safe_softmax", |c| softmax(c, &|x, axis| c.along(x, axis, |x| c.masked_softmax(x)))),
];

fn unary(c: &Cx, op: Unary) -> Result<ValueId> {
    c.unary(op, promoted_input(c)?)
}

/// The sign of NaN is 0.
fn sign(c: &Cx) -> Result<ValueId> {
    let x = as_numbers(c, c.x()?)?;
    let sign = c.unary(Unary::Sign, x)?;
    if c.dtype(x).is_float() { c.select(c.equal(x, x)?, sign, 0.0) } else { Ok(sign) }
}

/// Models round this down to pick a level, so it must be exact for powers of two.
fn log2(c: &Cx) -> Result<ValueId> {
    let x = wide_input(c)?;
    let estimate = c.mul(c.unary(Unary::Log, x)?, LOG2_E)?;
    let whole = c.unary(Unary::Round, estimate)?;
    let exact = c.select(c.equal(c.pow(2.0, whole)?, x)?, whole, estimate)?;
    c.with_slopes(exact, &[(x, &|| c.div(1.0, c.mul(x, LN_2)?))])
}

fn round(c: &Cx) -> Result<ValueId> {
    let decimals = c.get("decimals").or(0).float()?;
    if decimals == 0.0 {
        return unary(c, Unary::Round);
    }
    let x = wide_input(c)?;
    let power = 10f64.powf(decimals.abs());
    if decimals > 0.0 {
        c.div(c.unary(Unary::Round, c.mul(x, power)?)?, power)
    } else {
        c.mul(c.unary(Unary::Round, c.div(x, power)?)?, power)
    }
}

fn nan_to_num(c: &Cx) -> Result<ValueId> {
    let x = real(c, c.x()?)?;
    let (lowest, highest) = c.dtype(x).range();
    let for_nan = c.get("nan").or(0.0).float()?;
    let for_positive = c.get("posinf").or(highest).float()?;
    let for_negative = c.get("neginf").or(lowest).float()?;
    if !c.dtype(x).is_float() {
        return Ok(x);
    }
    let y = c.select(c.equal(x, x)?, x, for_nan)?;
    let y = c.select(c.equal(x, f64::INFINITY)?, for_positive, y)?;
    c.select(c.equal(x, f64::NEG_INFINITY)?, for_negative, y)
}

fn hardtanh(c: &Cx) -> Result<ValueId> {
    let low = c.get("min_val").or(-1.0).float()?;
    let high = c.get("max_val").or(1.0).float()?;
    if low == 0.0 && high == 6.0 { unary(c, Unary::Relu6) } else { c.clamp(c.x()?, low, high) }
}

/// A vector of slopes runs along the channels. The kernel's slopes are already shaped to broadcast.
fn prelu(c: &Cx) -> Result<ValueId> {
    let x = promoted_input(c)?;
    let slopes = c.get("weight").tensor_as(c.dtype(x))?;
    let slopes = match c.rank(x) {
        _ if c.is("_prelu_kernel") => slopes,
        0 | 1 => c.reshape(slopes, vec![Dim::ONE; c.rank(x)])?,
        rank => c.lay_along(slopes, 1, rank)?,
    };
    c.binary(Binary::PRelu, x, slopes)
}

/// Outside training, the slope is the middle of its range.
fn randomized_relu(c: &Cx) -> Result<ValueId> {
    if c.get("training").flag()? {
        unsupported!("it draws its slopes, as in training; call model.eval() before exporting");
    }
    c.ignore(&["noise"]);
    let slope = f64::midpoint(c.get("lower").or(1.0 / 8.0).float()?, c.get("upper").or(1.0 / 3.0).float()?);
    c.leaky_relu(c.x()?, slope as f32)
}

/// `scale * x` for positive `x`, and `scale * alpha * (exp(input_scale * x) - 1)` elsewhere.
fn elu(c: &Cx, scale: f64, input_scale: f64) -> Result<ValueId> {
    let alpha = c.get("alpha").or(1.0).float()?;
    if input_scale == 1.0 {
        return c.scaled_elu(c.x()?, alpha, scale);
    }
    let x = wide_input(c)?;
    let negative = c.mul(c.expm1(c.mul(c.min(x, 0.0)?, input_scale)?)?, alpha)?;
    c.mul(c.select(c.less(0.0, x)?, x, negative)?, scale)
}

fn softplus(c: &Cx) -> Result<ValueId> {
    /// From here on, `log(1 + exp(x))` rounds to `x` in `float32`.
    const LINEAR_FROM: f64 = 17.0;
    let x = wide_input(c)?;
    let beta = c.get("beta").optional(Argument::float)?.filter(|&beta| beta != 1.0);
    let threshold = c.get("threshold").or(20.0).float()?;
    let sharpened = beta.map_or(Ok(x), |beta| c.mul(x, beta))?;
    let smooth = c.softplus(sharpened)?;
    let smooth = beta.map_or(Ok(smooth), |beta| c.div(smooth, beta))?;
    if threshold >= LINEAR_FROM { Ok(smooth) } else { c.select(c.less(threshold, sharpened)?, x, smooth) }
}

pub fn log_sigmoid(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.unary(Unary::Neg, c.softplus(c.unary(Unary::Neg, x)?)?)
}

fn is_within_lambda(c: &Cx) -> Result<ValueId> {
    c.binary(Binary::LessEqual, c.apply(Unary::Abs)?, c.get("lambd").or(0.5).float()?)
}

fn softmax(c: &Cx, along: &dyn Fn(ValueId, usize) -> Result<ValueId>) -> Result<ValueId> {
    c.ignore(&["half_to_float"]);
    let (x, axis) = with_axis(c, promoted_input(c)?)?;
    c.reshape(along(x, axis)?, c.dims(c.x()?))
}

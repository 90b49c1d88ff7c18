//! Lowers arithmetic, comparisons, logic and casts.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::promotion::{as_numbers, computing_dtype, operands, promoted_input, real, wide_operands, widened};

pub const RULES: &[(&str, Rule)] = &[
    ("add", |c| sum(c, Binary::Add)),
    ("sub subtract", |c| sum(c, Binary::Sub)),
    ("rsub", |c| {
        let [x, other] = operands(c, "other")?;
        c.sub(other, scaled(c, x, "alpha")?)
    }),
    ("mul multiply", |c| binary(c, Binary::Mul)),
    ("div divide true_divide", |c| divide(c, c.get("rounding_mode").optional(Argument::text)?)),
    ("floor_divide", |c| divide(c, Some("floor"))),
    ("remainder", |c| binary(c, Binary::FloorMod)),
    ("fmod", |c| operands(c, "other").and_then(|[a, b]| c.remainder(a, b))),
    ("pow float_power", power),
    ("addcmul", |c| add_combined(c, Binary::Mul)),
    ("addcdiv", |c| add_combined(c, Binary::Div)),
    ("lerp", lerp),
    ("maximum", |c| binary(c, Binary::Max)),
    ("minimum", |c| binary(c, Binary::Min)),
    ("fmax", |c| ignoring_nan(c, Binary::Max)),
    ("fmin", |c| ignoring_nan(c, Binary::Min)),
    ("clamp clip clamp_min clamp_max", clamp),
    ("eq", |c| binary(c, Binary::Equal)),
    ("ne not_equal", |c| c.unary(Unary::Not, binary(c, Binary::Equal)?)),
    ("lt less", |c| binary(c, Binary::Less)),
    ("le less_equal", |c| binary(c, Binary::LessEqual)),
    ("gt greater", |c| operands(c, "other").and_then(|[a, b]| on_any_type(c, Binary::Less, b, a))),
    ("ge greater_equal", |c| operands(c, "other").and_then(|[a, b]| on_any_type(c, Binary::LessEqual, b, a))),
    ("isclose", is_close),
    ("allclose", |c| c.reduce(Reduction::Min, c.flatten(is_close(c)?)?, &[0], false)),
    ("isnan", |c| c.not_equal(c.x()?, c.x()?)),
    ("isinf", |c| test_floats(c, false, &|x| c.equal(c.unary(Unary::Abs, x)?, f64::INFINITY))),
    ("isposinf", |c| test_floats(c, false, &|x| c.equal(x, f64::INFINITY))),
    ("isneginf", |c| test_floats(c, false, &|x| c.equal(x, f64::NEG_INFINITY))),
    ("isfinite", |c| test_floats(c, true, &|x| is_finite(c, x))),
    ("isreal", |c| c.equal(c.both_parts(c.x()?)?[1], 0.0)),
    ("logical_not", |c| c.unary(Unary::Not, truth(c, c.x()?)?)),
    ("logical_and", |c| logical(c, Binary::BitAnd)),
    ("logical_or", |c| logical(c, Binary::BitOr)),
    ("logical_xor", |c| logical(c, Binary::BitXor)),
    ("bitwise_not", |c| if c.dtype(c.x()?) == DType::Bool { c.apply(Unary::Not) } else { c.bitwise_not(c.x()?) }),
    ("bitwise_and __and__", |c| binary(c, Binary::BitAnd)),
    ("bitwise_or __or__", |c| binary(c, Binary::BitOr)),
    ("bitwise_xor __xor__", |c| binary(c, Binary::BitXor)),
    ("to _to_copy type_as prims.convert_element_type", convert),
];

/// `op`, which on `bool` is the logic that PyTorch takes it for.
pub fn on_any_type(c: &Cx, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
    match op {
        _ if c.dtype(a) != DType::Bool => c.binary(op, a, b),
        Binary::Add | Binary::Max | Binary::BitOr => c.binary(Binary::Or, a, b),
        Binary::Mul | Binary::Min | Binary::BitAnd => c.binary(Binary::And, a, b),
        Binary::BitXor => c.not_equal(a, b),
        Binary::Equal => c.equal(a, b),
        _ => c.binary(op, as_numbers(c, a)?, as_numbers(c, b)?),
    }
}

/// `op` of the arguments `self` and `other`.
pub fn binary(c: &Cx, op: Binary) -> Result<ValueId> {
    let [a, b] = operands(c, "other")?;
    on_any_type(c, op, a, b)
}

/// `x` times the named argument, whose default is 1.
pub fn scaled(c: &Cx, x: ValueId, name: &str) -> Result<ValueId> {
    if c.get(name).or(1).float().is_ok_and(|factor| factor == 1.0) {
        return Ok(x);
    }
    on_any_type(c, Binary::Mul, x, c.get(name).tensor_as(c.dtype(x))?)
}

/// Whether each element differs from zero.
pub fn truth(c: &Cx, x: ValueId) -> Result<ValueId> {
    if c.is_complex(x) { c.not_equal(x, 0.0) } else { c.cast(x, DType::Bool) }
}

/// `where` with three operands.
pub fn select(c: &Cx) -> Result<ValueId> {
    let dtype = c.result_dtype()?;
    c.select(truth(c, c.tensor("condition")?)?, c.get("self").tensor_as(dtype)?, c.get("other").tensor_as(dtype)?)
}

/// Rounds toward zero.
pub fn truncate(c: &Cx, x: ValueId) -> Result<ValueId> {
    if !c.dtype(x).is_float() {
        return c.unary(Unary::Floor, x);
    }
    c.select(c.less(x, 0.0)?, c.unary(Unary::Ceil, x)?, c.unary(Unary::Floor, x)?)
}

fn sum(c: &Cx, op: Binary) -> Result<ValueId> {
    let [x, other] = operands(c, "other")?;
    on_any_type(c, op, x, scaled(c, other, "alpha")?)
}

fn divide(c: &Cx, rounding: Option<&str>) -> Result<ValueId> {
    let [a, b] = operands(c, "other")?;
    match rounding {
        None => c.div(a, b),
        Some("trunc") => truncate(c, c.div(a, b)?),
        Some("floor") if c.dtype(a).is_float() => wide_operands(c, "other").and_then(|[a, b]| floor_divide(c, a, b)),
        Some("floor") => c.binary(Binary::FloorDiv, a, b),
        Some(other) => bail!("\"{other}\" is not a rounding mode"),
    }
}

/// As in Python, this goes by the exact remainder: `1 // 0.1` is 9, though `1 / 0.1` rounds to 10.
fn floor_divide(c: &Cx, a: ValueId, b: ValueId) -> Result<ValueId> {
    let rest = c.remainder(a, b)?;
    let truncated = c.unary(Unary::Round, c.div(c.sub(a, rest)?, b)?)?;
    let is_negative = c.less(c.mul(rest, c.unary(Unary::Sign, b)?)?, 0.0)?;
    c.select(c.equal(b, 0.0)?, c.div(a, b)?, c.select(is_negative, c.sub(truncated, 1.0)?, truncated)?)
}

/// PyTorch has shortcuts for the common exponents.
fn power(c: &Cx) -> Result<ValueId> {
    let [base, exponent] = operands(c, "exponent")?;
    let base = as_numbers(c, base)?;
    match c.get("exponent").float().ok().filter(|_| !c.get("exponent").is_tensor()) {
        Some(1.0) => Ok(base),
        Some(2.0) => c.square(base),
        Some(3.0) => c.mul(c.square(base)?, base),
        Some(0.5) => c.unary(Unary::Sqrt, base),
        Some(-0.5) => c.unary(Unary::Rsqrt, base),
        Some(-1.0) if c.dtype(base).is_float() => c.div(1.0, base),
        _ => c.pow(base, as_numbers(c, exponent)?),
    }
}

/// `self + op(value * tensor1, tensor2)`.
fn add_combined(c: &Cx, op: Binary) -> Result<ValueId> {
    let dtype = widened(computing_dtype(c, &["self", "tensor1", "tensor2"])?);
    let first = scaled(c, c.get("tensor1").tensor_as(dtype)?, "value")?;
    c.add(c.cast(c.x()?, dtype)?, c.binary(op, first, c.get("tensor2").tensor_as(dtype)?)?)
}

/// It goes from the nearer end, so that a weight of 1 gives `end` exactly.
pub fn interpolate(c: &Cx, start: ValueId, end: ValueId, weight: ValueId) -> Result<ValueId> {
    let span = c.sub(end, start)?;
    let from_start = c.add(start, c.mul(span, weight)?)?;
    let from_end = c.sub(end, c.mul(span, c.sub(1.0, weight)?)?)?;
    match c.splat(weight) {
        Some(weight) => Ok(if weight < 0.5 { from_start } else { from_end }),
        None => c.select(c.less(weight, 0.5)?, from_start, from_end),
    }
}

fn lerp(c: &Cx) -> Result<ValueId> {
    let [start, end] = wide_operands(c, "end")?;
    interpolate(c, start, end, c.get("weight").tensor_as(c.dtype(start))?)
}

fn ignoring_nan(c: &Cx, op: Binary) -> Result<ValueId> {
    let [a, b] = operands(c, "other")?;
    c.select(c.equal(a, a)?, c.select(c.equal(b, b)?, on_any_type(c, op, a, b)?, a)?, b)
}

fn clamp(c: &Cx) -> Result<ValueId> {
    let dtype = computing_dtype(c, &["self", "min", "max"])?;
    let mut x = c.cast(c.x()?, dtype)?;
    for (name, op) in [("min", Binary::Max), ("max", Binary::Min)] {
        if c.get(name).is_given() {
            x = on_any_type(c, op, x, c.get(name).tensor_as(dtype)?)?;
        }
    }
    Ok(x)
}

pub fn is_finite(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.less(c.unary(Unary::Abs, x)?, f64::INFINITY)
}

fn is_close(c: &Cx) -> Result<ValueId> {
    let [a, b] = operands(c, "other")?;
    let mut is_same = c.equal(a, b)?;
    if c.get("equal_nan").flag()? {
        is_same = c.binary(Binary::Or, is_same, c.binary(Binary::And, c.not_equal(a, a)?, c.not_equal(b, b)?)?)?;
    }
    let as_floats = |x| if c.dtype(x).is_float() || c.is_complex(x) { Ok(x) } else { c.cast(x, DType::F32) };
    let error = c.unary(Unary::Abs, c.sub(as_floats(a)?, as_floats(b)?)?)?;
    let relative = c.mul(c.unary(Unary::Abs, as_floats(b)?)?, c.get("rtol").or(1e-5).float()?)?;
    let is_within = c.binary(Binary::LessEqual, error, c.add(relative, c.get("atol").or(1e-8).float()?)?)?;
    c.binary(Binary::Or, is_same, c.binary(Binary::And, is_finite(c, error)?, is_within)?)
}

/// Applies a test that has the same answer for all integers.
fn test_floats(c: &Cx, of_integers: bool, test: &dyn Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let x = c.x()?;
    if c.dtype(x).is_float() || c.is_complex(x) {
        return test(real(c, x)?);
    }
    c.filled(DType::Bool, f64::from(of_integers), c.dims(x))
}

fn logical(c: &Cx, op: Binary) -> Result<ValueId> {
    on_any_type(c, op, truth(c, c.x()?)?, truth(c, c.tensor("other")?)?)
}

/// Of all that these ops may change, only the element type shows in the values.
fn convert(c: &Cx) -> Result<ValueId> {
    c.ignore(&["a", "dtype", "copy", "other"]);
    match c.result_dtype()? {
        DType::Bool => truth(c, c.x()?),
        dtype if c.is_complex(c.x()?) => c.cast(c.x()?, dtype),
        _ => promoted_input(c),
    }
}

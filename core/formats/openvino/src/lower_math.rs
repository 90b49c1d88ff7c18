//! Lowers OpenVINO's elementwise ops, reductions and products.
//!
//! `Subtract` and `Multiply` also decode weights, and so are in `lower_quantized`.

use tensorlathe_builder::special_functions::inverse_erf;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Binary, CumSum, Reduction, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::settings::{axis_at, check_broadcast, is_on, scalar_at, word};

pub const RULES: &[(&str, Rule)] = &[
    ("Identity", |c| c.x()),
    ("Abs", |c| c.apply(Unary::Abs)),
    ("Negative", |c| c.apply(Unary::Neg)),
    ("Sign", |c| c.apply(Unary::Sign)),
    ("LogicalNot", |c| c.apply(Unary::Not)),
    ("Sqrt", |c| c.apply(Unary::Sqrt)),
    ("Exp", |c| c.apply(Unary::Exp)),
    ("Log", |c| c.apply(Unary::Log)),
    ("Sin", |c| c.apply(Unary::Sin)),
    ("Cos", |c| c.apply(Unary::Cos)),
    ("Tan", |c| c.tan(c.x()?)),
    ("Asin", |c| c.asin(c.x()?)),
    ("Acos", |c| c.acos(c.x()?)),
    ("Atan", |c| c.apply(Unary::Atan)),
    ("Sinh", |c| c.sinh(c.x()?)),
    ("Cosh", |c| c.cosh(c.x()?)),
    ("Tanh", |c| c.apply(Unary::Tanh)),
    ("Asinh", |c| c.asinh(c.x()?)),
    ("Acosh", |c| c.acosh(c.x()?)),
    ("Atanh", |c| c.atanh(c.x()?)),
    ("Erf", |c| c.apply(Unary::Erf)),
    ("ErfInv", |c| c.precisely(c.x()?, |x| c.mul(c.unary(Unary::Sign, x)?, inverse_erf(c, c.unary(Unary::Abs, x)?)?))),
    ("Floor", |c| c.apply(Unary::Floor)),
    ("Ceiling", |c| c.apply(Unary::Ceil)),
    ("Round", round),
    ("Clamp", clamp),
    ("Relu", |c| c.apply(Unary::Relu)),
    ("PRelu", prelu),
    ("Sigmoid", |c| c.apply(Unary::Sigmoid)),
    ("HSwish", |c| c.apply(Unary::HardSwish)),
    ("HSigmoid", |c| c.div(c.unary(Unary::Relu6, c.add(c.x()?, 3.0)?)?, 6.0)),
    ("HardSigmoid", |c| c.clamp(c.add(c.mul(c.x()?, scalar_at(c, 1)?)?, scalar_at(c, 2)?)?, 0.0, 1.0)),
    ("Gelu", |c| c.apply(if word(c, "approximation_mode", "erf")? == "tanh" { Unary::GeluTanh } else { Unary::Gelu })),
    ("Elu", |c| c.scaled_elu(c.x()?, c.float("alpha", 1.0)?, 1.0)),
    ("Selu", selu),
    ("Mish", |c| c.precisely(c.x()?, |x| c.mish(x))),
    ("SoftPlus", |c| c.softplus(c.x()?)),
    ("SoftSign", |c| c.softsign(c.x()?)),
    ("Swish", swish),
    ("IsNaN", |c| c.not_equal(c.x()?, c.x()?)),
    ("IsFinite", |c| c.less(c.apply(Unary::Abs)?, f64::INFINITY)),
    ("IsInf", is_infinite),
    ("ConvertLike", |c| c.cast(c.x()?, c.dtype(c.arg(1)?))),
    ("Add", |c| binary(c, Binary::Add)),
    ("Divide", |c| {
        let floors = is_on(c, "m_pythondiv")? && c.dtype(c.x()?).is_integer();
        binary(c, if floors { Binary::FloorDiv } else { Binary::Div })
    }),
    ("FloorMod", |c| binary(c, Binary::FloorMod)),
    ("Mod", |c| check_broadcast(c).and_then(|()| c.remainder(c.x()?, c.arg(1)?))),
    ("Power", |c| binary(c, Binary::Pow)),
    ("Maximum", |c| binary(c, Binary::Max)),
    ("Minimum", |c| binary(c, Binary::Min)),
    ("SquaredDifference", |c| c.square(binary(c, Binary::Sub)?)),
    ("Equal", |c| binary(c, Binary::Equal)),
    ("NotEqual LogicalXor Xor", |c| c.unary(Unary::Not, binary(c, Binary::Equal)?)),
    ("Less", |c| binary(c, Binary::Less)),
    ("LessEqual", |c| binary(c, Binary::LessEqual)),
    ("Greater", |c| check_broadcast(c).and_then(|()| c.apply_swapped(Binary::Less))),
    ("GreaterEqual", |c| check_broadcast(c).and_then(|()| c.apply_swapped(Binary::LessEqual))),
    ("LogicalAnd", |c| binary(c, Binary::And)),
    ("LogicalOr", |c| binary(c, Binary::Or)),
    ("BitwiseAnd", |c| binary(c, if takes_bools(c)? { Binary::And } else { Binary::BitAnd })),
    ("BitwiseOr", |c| binary(c, if takes_bools(c)? { Binary::Or } else { Binary::BitOr })),
    ("BitwiseXor", |c| {
        if takes_bools(c)? { c.unary(Unary::Not, binary(c, Binary::Equal)?) } else { binary(c, Binary::BitXor) }
    }),
    ("BitwiseNot", |c| if takes_bools(c)? { c.apply(Unary::Not) } else { c.bitwise_not(c.x()?) }),
    ("BitwiseLeftShift BitwiseRightShift", |c| {
        check_broadcast(c)?;
        c.shift(c.x()?, c.cast(c.arg(1)?, DType::I32)?, c.is("BitwiseLeftShift"))
    }),
    ("Select", |c| check_broadcast(c).and_then(|()| c.select(c.x()?, c.arg(1)?, c.arg(2)?))),
    ("ReduceSum", |c| reduce(c, Reduction::Sum, c.x()?)),
    ("ReduceMean", |c| reduce(c, Reduction::Mean, c.x()?)),
    ("ReduceProd", |c| reduce(c, Reduction::Prod, c.x()?)),
    ("ReduceMax ReduceLogicalOr", |c| reduce(c, Reduction::Max, c.x()?)),
    ("ReduceMin ReduceLogicalAnd", |c| reduce(c, Reduction::Min, c.x()?)),
    ("ReduceL1", |c| reduce(c, Reduction::Sum, c.apply(Unary::Abs)?)),
    ("ReduceL2", |c| c.precisely(c.x()?, |x| c.unary(Unary::Sqrt, reduce(c, Reduction::Sum, c.square(x)?)?))),
    ("CumSum", |c| {
        let axis = if c.optional(1).is_some() { axis_at(c, 1)? } else { 0 };
        c.emit(CumSum { axis, exclusive: c.flag("exclusive")?, reverse: c.flag("reverse")? }, &[c.x()?])
    }),
    ("MatMul", |c| c.matmul_transposed((c.x()?, c.flag("transpose_a")?), (c.arg(1)?, c.flag("transpose_b")?))),
    ("Einsum", |c| c.einsum(c.text("equation", "")?, &c.args())),
    ("Inverse", |c| c.precisely(c.x()?, |x| c.inverse(x))),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("ConvertPromoteTypes", promote)];

fn binary(c: &Cx, op: Binary) -> Result<ValueId> {
    check_broadcast(c)?;
    c.apply_binary(op)
}

fn takes_bools(c: &Cx) -> Result<bool> {
    Ok(c.dtype(c.x()?) == DType::Bool)
}

fn reduce(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &c.ints_at(1)?, c.flag("keep_dims")?)
}

fn round(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let to_even = c.apply(Unary::Round)?;
    if word(c, "mode", "half_to_even")? == "half_to_even" || !c.dtype(x).is_float() {
        return Ok(to_even);
    }
    let is_half = c.equal(c.unary(Unary::Abs, c.sub(x, to_even)?)?, 0.5)?;
    c.select(is_half, c.add(x, c.mul(c.apply(Unary::Sign)?, 0.5)?)?, to_even)
}

/// The bounds are doubles. For integers they are rounded inward, and one beyond the type's range does nothing.
fn clamp(c: &Cx) -> Result<ValueId> {
    let bound = |name: &str| match c.attr(name) {
        Some(Attr::Double(bound)) => Ok(*bound),
        Some(Attr::Int(bound)) => Ok(*bound as f64),
        Some(Attr::Float(bound)) => Ok(f64::from(*bound)),
        _ => Err(invalid!("its attribute {name} must be a number")),
    };
    let mut x = c.x()?;
    let is_float = c.dtype(x).is_float();
    let (lowest, highest) = c.dtype(x).range();
    let low = bound("min")?;
    let high = bound("max")?;
    if low >= lowest {
        x = c.max(x, if is_float { low } else { low.ceil() })?;
    }
    if high <= highest {
        x = c.min(x, if is_float { high } else { high.floor() })?;
    }
    Ok(x)
}

/// A vector of slopes runs along the channels if it has their length. Any other slope is broadcast.
fn prelu(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let mut slope = c.arg(1)?;
    if let Some(alpha) = c.splat(slope).filter(|_| c.ty(slope).count() == Some(1)) {
        return c.leaky_relu(x, alpha as f32);
    }
    if let ([length], [_, channels, .., last]) = (&c.dims(slope)[..], &c.dims(x)[..])
        && !length.differs(channels)
    {
        if length != channels && !length.differs(last) {
            unsupported!("its slopes' axis depends on whether {channels} is {length}; set the input's shape");
        }
        slope = c.lay_along(slope, 1, c.rank(x))?;
    }
    c.binary(Binary::PRelu, x, slope)
}

fn selu(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let negative = c.mul(c.apply(Unary::Elu)?, scalar_at(c, 1)?)?;
    c.mul(c.select(c.less(0.0, x)?, x, negative)?, scalar_at(c, 2)?)
}

fn swish(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let scaled = if c.optional(1).is_some() { c.mul(x, scalar_at(c, 1)?)? } else { x };
    c.mul(x, c.unary(Unary::Sigmoid, scaled)?)
}

fn is_infinite(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    match (is_on(c, "detect_negative")?, is_on(c, "detect_positive")?) {
        (true, true) => c.equal(c.apply(Unary::Abs)?, f64::INFINITY),
        (true, false) => c.equal(x, f64::NEG_INFINITY),
        (false, true) => c.equal(x, f64::INFINITY),
        (false, false) => c.filled(DType::Bool, 0.0, c.dims(x)),
    }
}

/// The attributes say how the common type is chosen, and the file stores the choice.
fn promote(c: &Cx) -> Result<Vec<ValueId>> {
    for name in ["promote_unsafe", "pytorch_scalar_promotion", "u64_integer_promotion_target"] {
        c.attr(name);
    }
    let Some(dtype) = c.stored().dtype else { unsupported!("the file does not say which type it promotes to") };
    Ok(vec![c.cast(c.x()?, dtype)?, c.cast(c.arg(1)?, dtype)?])
}

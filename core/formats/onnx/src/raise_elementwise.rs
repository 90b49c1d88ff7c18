//! Raises the unary and the binary primitives to ONNX ops.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{Activation, Binary, Unary};
use tensorlathe_ir::{Constant, DType, Result, Tensor, Type};

/// Applies the activation that is fused into a primitive. In ONNX it is a separate op.
pub fn activate(e: &Emitter, activation: Activation, x: ValueId) -> Result<ValueId> {
    match activation.unary() {
        Some(op) => unary(e, op, x, &e.ty(x)),
        None => Ok(x),
    }
}

pub fn unary(e: &Emitter, op: Unary, x: ValueId, ty: &Type) -> Result<ValueId> {
    let node = |name: &str| e.node(name, &[x], &[], ty);
    Ok(match op {
        Unary::Abs => node("Abs"),
        Unary::Neg => node("Neg"),
        Unary::Sign => node("Sign"),
        Unary::Not => node("Not"),
        Unary::Sqrt => node("Sqrt"),
        Unary::Exp => node("Exp"),
        Unary::Log => node("Log"),
        Unary::Sin => node("Sin"),
        Unary::Cos => node("Cos"),
        Unary::Atan => node("Atan"),
        Unary::Tanh => node("Tanh"),
        Unary::Sigmoid => node("Sigmoid"),
        Unary::Erf => node("Erf"),
        Unary::Floor => node("Floor"),
        Unary::Ceil => node("Ceil"),
        Unary::Round => node("Round"),
        Unary::Relu => node("Relu"),
        Unary::Elu => node("Elu"),
        Unary::HardSwish => node("HardSwish"),
        Unary::Gelu => node("Gelu"),
        Unary::GeluTanh => e.node("Gelu", &[x], &[("approximate", "tanh".into())], ty),
        Unary::Relu6 => e.node("Clip", &[x, e.scalar(ty.dtype, 0.0)?, e.scalar(ty.dtype, 6.0)?], &[], ty),
        Unary::LeakyRelu(alpha) => e.node("LeakyRelu", &[x], &[("alpha", alpha.0.into())], ty),
        // Legalizing has replaced it by a root and a division.
        Unary::Rsqrt => unsupported!("ONNX has no reciprocal square root"),
    })
}

pub fn binary(e: &Emitter, op: Binary, a: ValueId, b: ValueId, ty: &Type) -> Result<ValueId> {
    let b = if matches!(op, Binary::Add | Binary::Mul | Binary::Div) { without_axes(e, b)? } else { b };
    let node = |name: &str| e.node(name, &[a, b], &[], ty);
    Ok(match op {
        Binary::Add => node("Add"),
        Binary::Sub => node("Sub"),
        Binary::Mul => node("Mul"),
        Binary::Div => divide(e, a, b, ty)?,
        Binary::FloorDiv if ty.dtype.is_float() => e.node("Floor", &[node("Div")], &[], ty),
        Binary::FloorDiv => {
            // `Div` rounds toward zero, so it is given a multiple of the divisor.
            let multiple = e.node("Sub", &[a, node("Mod")], &[], ty);
            e.node("Div", &[multiple, b], &[], ty)
        }
        Binary::FloorMod if ty.dtype.is_float() => float_modulo(e, a, b, ty)?,
        Binary::FloorMod => node("Mod"),
        Binary::Pow => node("Pow"),
        Binary::Max => node("Max"),
        Binary::Min => node("Min"),
        Binary::PRelu => node("PRelu"),
        Binary::And => node("And"),
        Binary::Or => node("Or"),
        Binary::BitAnd => node("BitwiseAnd"),
        Binary::BitOr => node("BitwiseOr"),
        Binary::BitXor => node("BitwiseXor"),
        Binary::Equal => node("Equal"),
        Binary::Less => node("Less"),
        Binary::LessEqual => node("LessOrEqual"),
    })
}

/// A float constant of one element as a scalar, and any other value as it is. ONNX Runtime finds formulas such as GELU's
/// only if their numbers are scalars.
fn without_axes(e: &Emitter, x: ValueId) -> Result<ValueId> {
    let is_number = |constant: &Constant| {
        constant.dtype() == DType::F32 && constant.count() == 1 && constant.stored_form().is_none()
    };
    match e.as_constant(x).filter(is_number).as_ref().and_then(Constant::small) {
        Some(number) => e.scalar(DType::F32, number.to_floats()[0]),
        None => Ok(x),
    }
}

fn divide(e: &Emitter, dividend: ValueId, divisor: ValueId, ty: &Type) -> Result<ValueId> {
    let is_signed_integer = ty.dtype.name().starts_with("int");
    if is_signed_integer && e.as_ints(dividend) == Some(vec![1]) {
        // ONNX Runtime rewrites `1 / b * c` as `c / b`, even for integers. So this writes `-(-1 / b)`.
        let minus_one = e.constant(Tensor::from_ints(ty.dtype, &vec![1; e.ty(dividend).rank()], vec![-1])?);
        let negated = e.node("Div", &[minus_one, divisor], &[], ty);
        return Ok(e.node("Neg", &[negated], &[], ty));
    }
    Ok(e.node("Div", &[dividend, divisor], &[], ty))
}

/// For floats ONNX has only `fmod`, whose result has the dividend's sign. Where the divisor's differs, it is added.
fn float_modulo(e: &Emitter, dividend: ValueId, divisor: ValueId, ty: &Type) -> Result<ValueId> {
    let remainder = e.node("Mod", &[dividend, divisor], &[("fmod", true.into())], ty);
    let divisor_sign = e.node("Sign", &[divisor], &[], &e.ty(divisor));
    let product = e.node("Mul", &[remainder, divisor_sign], &[], ty);
    let zero = e.scalar(ty.dtype, 0.0)?;
    let signs_differ = e.node("Less", &[product, zero], &[], &Type::new(DType::Bool, ty.dims.clone()));
    let corrected = e.node("Add", &[remainder, divisor], &[], ty);
    Ok(e.node("Where", &[signs_differ, corrected, remainder], &[], ty))
}

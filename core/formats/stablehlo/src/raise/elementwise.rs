//! Raises elementwise primitives. StableHLO's ops do not broadcast, so each operand is first given the result's sizes.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{Binary, Unary};
use tensorlathe_ir::{DType, Result, Type};

use super::shape::broadcast;

#[derive(Clone, Copy)]
pub enum Comparison {
    Equal,
    Less,
    LessEqual,
    Greater,
}

impl Comparison {
    /// Its name as a `comparison_direction`.
    pub fn direction(self) -> &'static str {
        match self {
            Self::Equal => "EQ",
            Self::Less => "LT",
            Self::LessEqual => "LE",
            Self::Greater => "GT",
        }
    }
}

fn broadcast_operands(e: &Emitter, x: &[ValueId], ty: &Type) -> Result<Vec<ValueId>> {
    x.iter().map(|&operand| broadcast(e, operand, &ty.dims)).collect()
}

/// Emits an elementwise op that has no attributes.
pub fn apply(e: &Emitter, op: &str, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    Ok(e.node(op, &broadcast_operands(e, x, ty)?, &[], ty))
}

/// The result is boolean, and has the sizes of `ty`.
fn compare(e: &Emitter, comparison: Comparison, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let operands = broadcast_operands(e, x, ty)?;
    let direction = Attr::Text(format!("#stablehlo<comparison_direction {}>", comparison.direction()));
    Ok(e.node("compare", &operands, &[("comparison_direction", direction)], &Type::new(DType::Bool, ty.dims.clone())))
}

pub fn unary(e: &Emitter, op: Unary, x: ValueId, ty: &Type) -> Result<ValueId> {
    let name = match op {
        Unary::Abs => "abs",
        Unary::Neg => "negate",
        Unary::Sign => "sign",
        Unary::Not => "not",
        Unary::Sqrt => "sqrt",
        Unary::Rsqrt => "rsqrt",
        Unary::Exp => "exponential",
        Unary::Log => "log",
        Unary::Sin => "sine",
        Unary::Cos => "cosine",
        Unary::Tanh => "tanh",
        Unary::Sigmoid => "logistic",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "round_nearest_even",
        Unary::Atan => return apply(e, "atan2", &[x, e.scalar(ty.dtype, 1.0)?], ty),
        Unary::Elu => {
            let is_negative = compare(e, Comparison::Less, &[x, e.scalar(ty.dtype, 0.0)?], ty)?;
            let below_zero = apply(e, "exponential_minus_one", &[x], ty)?;
            return apply(e, "select", &[is_negative, below_zero, x], ty);
        }
        Unary::Erf
        | Unary::Relu
        | Unary::Relu6
        | Unary::LeakyRelu(_)
        | Unary::HardSwish
        | Unary::Gelu
        | Unary::GeluTanh => bail!("{op:?} was not decomposed"),
    };
    apply(e, name, &[x], ty)
}

pub fn binary(e: &Emitter, op: Binary, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let name = match op {
        Binary::Add => "add",
        Binary::Sub => "subtract",
        Binary::Mul => "multiply",
        Binary::Div if ty.dtype.is_float() && ty.rank() <= 1 => return exact_quotient(e, x, ty),
        Binary::Div => "divide",
        Binary::FloorDiv if ty.dtype.is_float() => return apply(e, "floor", &[exact_quotient(e, x, ty)?], ty),
        Binary::FloorDiv => {
            let multiple = apply(e, "subtract", &[x[0], floor_mod(e, x, ty)?], ty)?;
            return apply(e, "divide", &[multiple, x[1]], ty);
        }
        Binary::FloorMod => return floor_mod(e, x, ty),
        Binary::Pow => "power",
        Binary::Max => "maximum",
        Binary::Min => "minimum",
        Binary::And | Binary::BitAnd => "and",
        Binary::Or | Binary::BitOr => "or",
        Binary::BitXor => "xor",
        Binary::Equal => return compare(e, Comparison::Equal, x, ty),
        Binary::Less => return compare(e, Comparison::Less, x, ty),
        Binary::LessEqual => return compare(e, Comparison::LessEqual, x, ty),
        Binary::PRelu => bail!("{op:?} was not decomposed"),
    };
    apply(e, name, x, ty)
}

/// XLA multiplies by the reciprocal of a broadcast divisor, unless a barrier hides it. A quotient that is then rounded,
/// as a pixel's coordinate is, could come out wrong.
fn exact_quotient(e: &Emitter, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let divisor = e.node("optimization_barrier", &[broadcast(e, x[1], &ty.dims)?], &[], ty);
    apply(e, "divide", &[x[0], divisor], ty)
}

/// StableHLO's remainder has the sign of the dividend, and the primitive's has that of the divisor.
fn floor_mod(e: &Emitter, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let divisor = x[1];
    let remainder = apply(e, "remainder", x, ty)?;
    let zero = e.scalar(ty.dtype, 0.0)?;
    let is_negative = compare(e, Comparison::Less, &[remainder, zero], ty)?;
    let is_positive = compare(e, Comparison::Greater, &[remainder, zero], ty)?;
    let divisor_is_positive = compare(e, Comparison::Greater, &[divisor, zero], ty)?;
    let mask_type = Type::new(DType::Bool, ty.dims.clone());
    let signs_differ = apply(e, "select", &[divisor_is_positive, is_negative, is_positive], &mask_type)?;
    let corrected = apply(e, "add", &[remainder, divisor], ty)?;
    apply(e, "select", &[signs_differ, corrected, remainder], ty)
}

//! The WGSL for each elementwise op, on vectors of four. `#0`, `#1` and `#2` stand for the operands.
//!
//! The functions that are not WGSL's are in `functions.wgsl` and `division.wgsl`. A `bool` is held as 0 or 1.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::{Binary, Fused, Integer, Prim, Quantize, Unary};

/// The expression for an op on operands of these types, or `None` if a shader cannot compute it.
pub fn template(op: &Prim, dtypes: &[DType]) -> Option<String> {
    let dtype = dtypes[0];
    let is_float = dtype.is_float();
    let text = match op {
        Prim::Select(_) => "select(#2, #1, #0 != vec4i(0))",
        Prim::Cast(cast) => return cast_template(dtype, cast.to),
        // The third operand is the zero point, which has the result's type.
        Prim::Quantize(op) if dtypes[2] != DType::I32 => &quantize_template(op, dtypes[2], "round"),
        Prim::Fused(Fused::Integer(op)) if **op == Integer::QuantizeAway => {
            &quantize_template(&Quantize { bits: 8 }, dtypes[2], "round_away")
        }
        Prim::Dequantize(_) => "vec4f(#0 - #2) * #1",
        Prim::Unary(Unary::Not) => "1 - #0",
        Prim::Binary(Binary::And | Binary::BitAnd) => "#0 & #1",
        Prim::Binary(Binary::Or | Binary::BitOr) => "#0 | #1",
        Prim::Binary(Binary::BitXor) => "#0 ^ #1",
        Prim::Binary(Binary::Equal) if is_float => "vec4i((#0 == #1) & is_number(#0))",
        Prim::Binary(Binary::Equal) => "vec4i(#0 == #1)",
        Prim::Binary(Binary::Less) => "vec4i(#0 < #1)",
        Prim::Binary(Binary::LessEqual) => "vec4i(#0 <= #1)",
        Prim::Unary(Unary::LeakyRelu(alpha)) if alpha.0.is_finite() => {
            &format!("select(#0, #0 * {:?}f, #0 < vec4f(0.0))", alpha.0)
        }
        Prim::Unary(op) if is_float || *op == Unary::Sign => unary_template(*op)?,
        Prim::Binary(op) if is_float || matches!(op, Binary::Max | Binary::Min) => binary_template(*op)?,
        Prim::Unary(op @ (Unary::Abs | Unary::Neg)) => return wrapped(unary_template(*op)?, dtype),
        Prim::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul)) => return wrapped(binary_template(*op)?, dtype),
        _ => return None,
    };
    Some(text.into())
}

fn quantize_template(op: &Quantize, dtype: DType, rounding: &str) -> String {
    let (low, high) = op.bounds(dtype);
    format!("vec4i(clamp({rounding}(divide(#0, #1)) + vec4f(#2), vec4f({low}.0), vec4f({high}.0)))")
}

/// An integer expression that wraps around as its type does, or `None` if an `i32` cannot hold that type.
fn wrapped(text: &str, dtype: DType) -> Option<String> {
    let bits = 8 * dtype.size();
    match dtype {
        DType::I32 => Some(text.into()),
        DType::I8 | DType::I16 => Some(format!("extractBits({text}, 0u, {bits}u)")),
        DType::U8 | DType::U16 => Some(format!("({text}) & vec4i({})", (1 << bits) - 1)),
        _ => None,
    }
}

/// A 16-bit float is rounded later, by a shader of its own.
fn cast_template(from: DType, to: DType) -> Option<String> {
    match to {
        DType::F32 | DType::F16 | DType::BF16 => Some("vec4f(#0)".into()),
        DType::Bool if from.is_float() => Some("vec4i(#0 != vec4f(0.0))".into()),
        DType::Bool => Some("vec4i(#0 != vec4i(0))".into()),
        DType::I64 if !from.is_float() => Some("#0".into()),
        _ => wrapped("vec4i(#0)", to),
    }
}

fn unary_template(op: Unary) -> Option<&'static str> {
    Some(match op {
        Unary::Abs => "abs(#0)",
        Unary::Neg => "-#0",
        Unary::Sign => "sign(#0)",
        Unary::Sqrt => "square_root(#0)",
        Unary::Rsqrt => "inverseSqrt(#0)",
        Unary::Exp => "safe_exp(#0)",
        Unary::Log => "log(#0)",
        Unary::Sin => "sine(#0, 0)",
        Unary::Atan => "arctangent(#0)",
        Unary::Cos => "sine(#0, 1)",
        Unary::Tanh => "safe_tanh(#0)",
        Unary::Sigmoid => "sigmoid(#0)",
        Unary::Erf => "erf(#0)",
        Unary::Floor => "floor(#0)",
        Unary::Ceil => "ceil(#0)",
        Unary::Round => "round(#0)",
        Unary::Relu => "max(#0, vec4f(0.0))",
        Unary::Relu6 => "clamp(#0, vec4f(0.0), vec4f(6.0))",
        Unary::Elu => "select(#0, expm1(#0), #0 < vec4f(0.0))",
        Unary::HardSwish => "#0 * clamp(#0 + 3.0, vec4f(0.0), vec4f(6.0)) / 6.0",
        Unary::Gelu => "0.5 * #0 * (1.0 + erf(#0 * 0.70710678119))",
        Unary::GeluTanh => "gelu_tanh(#0)",
        Unary::Not | Unary::LeakyRelu(_) => return None,
    })
}

fn binary_template(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add => "#0 + #1",
        Binary::Sub => "#0 - #1",
        Binary::Mul => "#0 * #1",
        Binary::Div => "divide(#0, #1)",
        Binary::FloorDiv => "floor(divide(#0, #1))",
        Binary::FloorMod => "floor_mod(#0, #1)",
        Binary::Pow => "power(#0, #1)",
        Binary::Max => "max(#0, #1)",
        Binary::Min => "min(#0, #1)",
        Binary::PRelu => "select(#0, #0 * #1, #0 < vec4f(0.0))",
        _ => return None,
    })
}

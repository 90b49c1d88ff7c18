//! The names by which a report of what the passes changed counts ops. Users see them, so they must stay as they are.

use tensorlathe_ir::prim::{Binary, Prim, Unary};

/// The primitive's name, or for an elementwise op the name of its function.
pub fn kind_of(op: &Prim) -> String {
    match op {
        Prim::Unary(unary) => unary_name(*unary).into(),
        Prim::Binary(binary) => binary_name(*binary).into(),
        _ => op.name().into(),
    }
}

fn unary_name(op: Unary) -> &'static str {
    match op {
        Unary::Abs => "abs",
        Unary::Neg => "neg",
        Unary::Sign => "sign",
        Unary::Not => "not",
        Unary::Sqrt => "sqrt",
        Unary::Rsqrt => "rsqrt",
        Unary::Exp => "exp",
        Unary::Log => "log",
        Unary::Sin => "sin",
        Unary::Cos => "cos",
        Unary::Atan => "atan",
        Unary::Tanh => "tanh",
        Unary::Sigmoid => "sigmoid",
        Unary::Erf => "erf",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "round",
        Unary::Relu => "relu",
        Unary::Relu6 => "relu6",
        Unary::LeakyRelu(_) => "leakyrelu",
        Unary::Elu => "elu",
        Unary::HardSwish => "hardswish",
        Unary::Gelu => "gelu",
        Unary::GeluTanh => "gelutanh",
    }
}

fn binary_name(op: Binary) -> &'static str {
    match op {
        Binary::Add => "add",
        Binary::Sub => "sub",
        Binary::Mul => "mul",
        Binary::Div => "div",
        Binary::FloorDiv => "floordiv",
        Binary::FloorMod => "floormod",
        Binary::Pow => "pow",
        Binary::Max => "max",
        Binary::Min => "min",
        Binary::PRelu => "prelu",
        Binary::And => "and",
        Binary::Or => "or",
        Binary::BitAnd => "bitand",
        Binary::BitOr => "bitor",
        Binary::BitXor => "bitxor",
        Binary::Equal => "equal",
        Binary::Less => "less",
        Binary::LessEqual => "lessequal",
    }
}

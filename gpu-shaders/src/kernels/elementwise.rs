//! Generates one shader for a chain of elementwise ops.

use tensorlathe_core::DType;
use tensorlathe_core::exec::{Argument, DeviceTensor, Program, View, collapse};
use tensorlathe_core::prim::{Binary, Prim, Unary};

use super::float_type;
use crate::Gpu;
use crate::shader::Shader;

pub fn launch(gpu: &Gpu, program: &Program, operands: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let mut views = collapse(operands.iter().map(|x| View::broadcast(&x.shape, &out.shape)).collect());
    let (rank, row) = (views[0].shape.len(), *views[0].shape.last()?);
    // Buffers are padded to whole vectors, so a single row of any length will do.
    let is_vector = operands.iter().chain([out]).all(|x| x.dtype == DType::F32) && (rank == 1 || row % 4 == 0);
    let element = |x: &DeviceTensor, is_vector| if x.dtype == DType::F32 { float_type(is_vector) } else { "i32" };
    let mut shader = Shader::new(include_str!("../wgsl/elementwise.wgsl"));
    let mut body = String::new();
    for (at, (x, view)) in operands.iter().zip(&mut views).enumerate() {
        let (is_dense, loads_vectors) = (view.is_dense(), is_vector && view.strides[rank - 1] == 1);
        if is_vector {
            view.shape[rank - 1] = row.div_ceil(4);
            view.strides[..rank - 1].iter_mut().for_each(|stride| *stride /= if loads_vectors { 4 } else { 1 });
        }
        let position = if is_dense { "index".to_string() } else { format!("place{at}(index)") };
        body += &format!("    let x{at} = {}(in{at}[{position}]);\n", element(x, is_vector));
        shader = shader.input(&format!("in{at}"), element(x, loads_vectors), x);
        if !is_dense {
            shader = shader.view(&format!("place{at}"), view);
        }
    }
    for (at, instruction) in program.instructions.iter().enumerate() {
        let mut names = Vec::new();
        for (position, argument) in instruction.arguments.iter().enumerate() {
            names.push(match argument {
                Argument::Operand(operand) => format!("x{operand}"),
                Argument::Result(earlier) => format!("r{earlier}"),
                Argument::Number(number) => {
                    let name = format!("number{at}_{position}");
                    shader = shader.param(&name, number.0.to_bits().cast_signed());
                    format!("F(bitcast<f32>(p.{name}))")
                }
            });
        }
        body += &format!("    let r{at} = {};\n", expression(&instruction.op, &names, operands[0].dtype)?);
    }
    body += &format!("    out[index] = r{};", program.instructions.len() - 1);
    let shader = shader.set("float", float_type(is_vector)).set("body", body).output(element(out, is_vector), out);
    gpu.for_each(views[0].count(), shader)
}

/// Integers are held as `i32` whatever their type, so only ops that cannot overflow run on them.
fn expression(op: &Prim, names: &[String], dtype: DType) -> Option<String> {
    let is_float = dtype == DType::F32;
    let template = match op {
        Prim::Select(_) => "select(#2, #1, #0 != 0)",
        Prim::Cast(cast) if cast.to == DType::F32 => "f32(#0)",
        Prim::Cast(cast) if cast.to == DType::Bool => "i32(#0 != 0)",
        Prim::Cast(cast) if cast.to == DType::I32 || (cast.to == DType::I64 && !is_float) || dtype == DType::Bool => {
            "i32(#0)"
        }
        Prim::Unary(Unary::Not) => "1 - #0",
        Prim::Binary(Binary::And) => "#0 & #1",
        Prim::Binary(Binary::Or) => "#0 | #1",
        Prim::Binary(Binary::Equal) if is_float => "i32(#0 == #1 && is_number(#0))",
        Prim::Binary(Binary::Equal) => "i32(#0 == #1)",
        Prim::Binary(Binary::Less) => "i32(#0 < #1)",
        Prim::Binary(Binary::LessEqual) => "i32(#0 <= #1)",
        Prim::Unary(Unary::LeakyRelu(alpha)) if alpha.0.is_finite() => {
            &format!("select(#0, #0 * {:?}f, #0 < F(0.0))", alpha.0)
        }
        Prim::Unary(op) if is_float => unary(*op)?,
        Prim::Binary(op) if is_float => binary(*op)?,
        _ => return None,
    };
    Some(names.iter().enumerate().fold(template.to_string(), |text, (at, name)| text.replace(&format!("#{at}"), name)))
}

fn unary(op: Unary) -> Option<&'static str> {
    Some(match op {
        Unary::Abs => "abs(#0)",
        Unary::Neg => "-#0",
        Unary::Sign => "sign(#0)",
        Unary::Sqrt => "sqrt(#0)",
        Unary::Rsqrt => "inverseSqrt(#0)",
        Unary::Exp => "exp(#0)",
        Unary::Log => "log(#0)",
        Unary::Sin => "sin(one_turn(#0))",
        Unary::Atan => "atan(#0)",
        Unary::Cos => "cos(one_turn(#0))",
        Unary::Tanh => "safe_tanh(#0)",
        Unary::Sigmoid => "1.0 / (1.0 + exp(min(-#0, F(87.0))))",
        Unary::Erf => "erf(#0)",
        Unary::Floor => "floor(#0)",
        Unary::Ceil => "ceil(#0)",
        Unary::Round => "round(#0)",
        Unary::Relu => "max(#0, F(0.0))",
        Unary::Relu6 => "clamp(#0, F(0.0), F(6.0))",
        Unary::Elu => "select(#0, expm1(#0), #0 < F(0.0))",
        Unary::HardSwish => "#0 * clamp(#0 + 3.0, F(0.0), F(6.0)) / 6.0",
        Unary::Gelu => "0.5 * #0 * (1.0 + erf(#0 * 0.70710678119))",
        Unary::GeluTanh => "0.5 * #0 * (1.0 + safe_tanh(0.7978845608 * (#0 + 0.044715 * #0 * #0 * #0)))",
        Unary::Not | Unary::LeakyRelu(_) => return None,
    })
}

fn binary(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add => "#0 + #1",
        Binary::Sub => "#0 - #1",
        Binary::Mul => "#0 * #1",
        Binary::Div => "#0 / #1",
        Binary::FloorDiv => "floor(#0 / #1)",
        Binary::FloorMod => "floor_mod(#0, #1)",
        Binary::Pow => "power(#0, #1)",
        Binary::Max => "max(#0, #1)",
        Binary::Min => "min(#0, #1)",
        Binary::PRelu => "select(#0, #0 * #1, #0 < F(0.0))",
        _ => return None,
    })
}

//! Generates the code for a chain of elementwise ops, on four elements of a row at a time.

use std::fmt::Write;

use tensorlathe_ir::DType;
use tensorlathe_runtime::{Argument, DeviceTensor, Program, View, collapse};

use super::{aligns, dense, expression, steps_of};
use crate::device::Device;
use crate::memory::{layout_of, viewed};
use crate::shader::{Shader, scalar, wgsl};

pub fn launch(gpu: &Device, program: &Program, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let mut x = x.to_vec();
    let mut out = out.clone();
    // Rows are made as long as the operands allow.
    if program.padded.is_empty() {
        let (bases, views): (Vec<_>, Vec<_>) = x.iter().map(layout_of).unzip();
        let views = collapse(views.iter().map(|view| view.spread(&out.shape)).collect());
        out.shape = views[0].shape.clone();
        x = bases.into_iter().zip(views).map(|(base, view)| viewed(base, view)).collect();
    }
    let (&columns, rows) = out.shape.split_last()?;
    // Buffers are padded to whole vectors, so a single row of any length will do.
    let is_aligned = aligns(gpu, (!rows.is_empty()).then_some(columns as isize));
    let shader = Shader::new(wgsl!("elementwise")).param("columns", columns).output4(is_aligned, &out);
    let count = rows.iter().product::<usize>() * columns.div_ceil(4);
    gpu.for_each(count, define(gpu, shader, program, false, &x, is_aligned, &out)?)
}

/// Defines `fn chain(own, row, column)`. With `has_own`, that is the program's first operand, and `x` are the others.
/// With `is_aligned`, columns come in multiples of 4.
pub fn define(
    gpu: &Device,
    mut shader: Shader,
    program: &Program,
    has_own: bool,
    x: &[DeviceTensor],
    is_aligned: bool,
    out: &DeviceTensor,
) -> Option<Shader> {
    let mut body = String::from(if has_own { "let x0 = own; " } else { "" });
    for (at, x) in (usize::from(has_own)..).zip(x) {
        shader = operand(gpu, shader, at, x, program.padding_of(at).is_some(), is_aligned, &out.shape)?;
        _ = write!(body, "let x{at} = operand{at}(row, column); ");
    }
    // Only floats are fused.
    let dtypes: Vec<DType> = if has_own { vec![DType::F32] } else { x.iter().map(|x| x.dtype).collect() };
    for (at, instruction) in program.instructions.iter().enumerate() {
        let mut text = expression::template(&instruction.op, &dtypes)?;
        for (position, argument) in instruction.arguments.iter().enumerate() {
            let name = match argument {
                Argument::Operand(operand) => format!("x{operand}"),
                Argument::Result(earlier) => format!("r{earlier}"),
                Argument::Number(number) => {
                    shader = shader.float(format_args!("number{at}_{position}"), number.0);
                    format!("F(p.number{at}_{position})")
                }
            };
            text = text.replace(&format!("#{position}"), &name);
        }
        _ = write!(body, "let r{at} = {text}; ");
    }
    let result = scalar(out.dtype);
    let last = program.instructions.len() - 1;
    let chain = format!("fn chain(own: F, row: i32, column: i32) -> vec4<{result}> {{ {body}return r{last}; }}");
    Some(shader.with(wgsl!("functions")).with(wgsl!("division")).declare(chain))
}

/// Defines `fn operandN(row, column)`.
fn operand(
    gpu: &Device,
    shader: Shader,
    at: usize,
    x: &DeviceTensor,
    is_padded: bool,
    is_aligned: bool,
    shape: &[usize],
) -> Option<Shader> {
    let (base, own) = layout_of(&if is_padded { dense(gpu, x)? } else { x.clone() });
    let last = shape.len() - 1;
    let view = if is_padded { own } else { own.spread(shape) };
    let rows = View { shape: shape[..last].to_vec(), strides: view.strides[..last].to_vec(), offset: view.offset };
    let name = format!("in{at}");
    let step = view.strides[last];
    let one = scalar(x.dtype);
    let shader = shader.view(&format!("row{at}"), &collapse(vec![rows])[0]);
    let start = format!("row{at}(row)");
    let (shader, value) = match step {
        0 => (shader.input(&name, one, &base), format!("vec4({name}[{start}])")),
        // A whole row reads like a padded one, so that one shader serves both.
        1 => (
            shader.input4(&name, is_aligned && aligns(gpu, steps_of(&view)), &base),
            format!(
                "select(vec4<{one}>(), {name}({start} + select(0, column, column < p.width{at})), \
                 vec4(0, 1, 2, 3) + column < vec4(p.width{at}))"
            ),
        ),
        _ => {
            let shader = shader.input(&name, one, &base).param(format_args!("step{at}"), step);
            let picks = ["x", "y", "z", "w"].map(|lane| format!("{name}[at.{lane}]")).join(", ");
            let at_all =
                format!("let at = {start} + min(vec4(0, 1, 2, 3) + column, vec4(p.width{at} - 1)) * p.step{at};");
            let text =
                format!("fn spread{at}(row: i32, column: i32) -> vec4<{one}> {{ {at_all} return vec4({picks}); }}");
            (shader.declare(text), format!("spread{at}(row, column)"))
        }
    };
    let function = format!("fn operand{at}(row: i32, column: i32) -> vec4<{one}> {{ return {value}; }}");
    Some(shader.param(format_args!("width{at}"), view.shape[last]).declare(function))
}

/// Rounds a result to its 16-bit type. It is still held as `f32`.
pub fn round(gpu: &Device, out: &DeviceTensor) -> Option<()> {
    let shader = Shader::new(wgsl!("round")).flag("float16", out.dtype == DType::F16);
    gpu.for_each(out.shape.iter().product(), shader.output("u32", out))
}

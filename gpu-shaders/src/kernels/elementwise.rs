//! Generates the code for a chain of elementwise ops, on four elements of a row at a time.
//!
//! The chain is the WGSL function `chain(sum, row, column)`. It is a kernel by itself, which ignores `sum`, or the
//! epilogue of another kernel, whose `sum` is its first operand.

use std::fmt::Write;

use tensorlathe_ir::DType;
use tensorlathe_runtime::{Argument, DeviceTensor, Program, View, collapse};

use super::alignment::{is_aligned_length, is_aligned_view, prefers_vectors};
use super::expression;
use super::movement::dense;
use crate::device::Device;
use crate::device::memory::{layout_of, viewed};
use crate::shader::{Shader, scalar_type, wgsl};

pub fn launch(device: &Device, program: &Program, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let mut operands = x.to_vec();
    let mut out = out.clone();
    // Rows are made as long as the operands allow.
    if program.padded.is_empty() {
        let (bases, views): (Vec<_>, Vec<_>) = x.iter().map(layout_of).unzip();
        let views = collapse(views.iter().map(|view| view.spread(&out.shape)).collect());
        out.shape = views[0].shape.clone();
        operands = bases.into_iter().zip(views).map(|(base, view)| viewed(base, view)).collect();
    }

    let (&columns, outer_shape) = out.shape.split_last()?;
    // Buffers are padded to whole vectors, so a single row of any length will do.
    let is_aligned = if outer_shape.is_empty() { prefers_vectors(device) } else { is_aligned_length(device, columns) };
    let chain = Chain { device, program, is_aligned, out: &out };
    let shader = Shader::new(wgsl!("elementwise")).param("columns", columns).vector_output(is_aligned, &out);
    let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype).collect();
    let shader = chain.declare(shader, 0, &operands, &dtypes)?;
    let rows: usize = outer_shape.iter().product();
    device.for_each(rows * columns.div_ceil(4), shader)
}

/// Declares the chain of another kernel. `operands` are the program's after the first.
pub fn declare_epilogue(
    device: &Device,
    shader: Shader,
    program: &Program,
    operands: &[DeviceTensor],
    is_aligned: bool,
    out: &DeviceTensor,
) -> Option<Shader> {
    // Only floats are fused.
    Chain { device, program, is_aligned, out }.declare(shader, 1, operands, &[DType::F32])
}

/// Rounds a result to its type, if that is a 16-bit float. It is still held as `f32`.
pub fn round(device: &Device, out: &DeviceTensor) -> Option<()> {
    if !matches!(out.dtype, DType::F16 | DType::BF16) {
        return Some(());
    }
    let shader = Shader::new(wgsl!("round")).constant("IS_FLOAT16", out.dtype == DType::F16).output("u32", out);
    device.for_each(out.shape.iter().product(), shader)
}

struct Chain<'a> {
    device: &'a Device,
    program: &'a Program,
    /// Whether columns come in multiples of 4.
    is_aligned: bool,
    out: &'a DeviceTensor,
}

impl Chain<'_> {
    /// Declares `chain`, which loads the program's operands from `first_loaded` on. `dtypes` pick each op's expression.
    fn declare(
        &self,
        mut shader: Shader,
        first_loaded: usize,
        loaded: &[DeviceTensor],
        dtypes: &[DType],
    ) -> Option<Shader> {
        let mut body = String::new();
        if first_loaded > 0 {
            body += "let x0 = sum; ";
        }
        for (index, operand) in (first_loaded..).zip(loaded) {
            shader = self.declare_operand(shader, index, operand)?;
            _ = write!(body, "let x{index} = operand{index}(row, column); ");
        }

        for (step, instruction) in self.program.instructions.iter().enumerate() {
            let mut expression = expression::template(&instruction.op, dtypes)?;
            for (position, argument) in instruction.arguments.iter().enumerate() {
                let value = match argument {
                    Argument::Operand(index) => format!("x{index}"),
                    Argument::Result(earlier_step) => format!("result{earlier_step}"),
                    Argument::Number(number) => {
                        shader = shader.float_param(format_args!("number{step}_{position}"), number.0);
                        format!("vec4f(params.number{step}_{position})")
                    }
                };
                expression = expression.replace(&format!("#{position}"), &value);
            }
            _ = write!(body, "let result{step} = {expression}; ");
        }

        let scalar = scalar_type(self.out.dtype);
        let last_step = self.program.instructions.len() - 1;
        Some(shader.with(wgsl!("functions")).with(wgsl!("division")).declare(format_args!(
            "fn chain(sum: vec4f, row: i32, column: i32) -> vec4<{scalar}> {{ {body}return result{last_step}; }}"
        )))
    }

    /// Declares `fn operandN(row, column)`, which gives the four elements that line up with those of the result.
    fn declare_operand(&self, mut shader: Shader, index: usize, operand: &DeviceTensor) -> Option<Shader> {
        let (base, view) = self.operand_layout(index, operand)?;
        let last = self.out.shape.len() - 1;
        let row_starts = View {
            shape: self.out.shape[..last].to_vec(),
            strides: view.strides[..last].to_vec(),
            offset: view.offset,
        };
        let width = format!("width{index}");
        shader = shader.view(&format!("row_start{index}"), &collapse(vec![row_starts])[0]);
        shader = shader.param(&width, view.shape[last]);

        let name = format!("input{index}");
        let scalar = scalar_type(operand.dtype);
        let body = match view.strides[last] {
            // The operand is broadcast along the row.
            0 => {
                shader = shader.input(&name, scalar, &base);
                format!("return vec4({name}[start]);")
            }
            // A whole row reads like a padded one, so that one shader serves both.
            1 => {
                shader = shader.vector_input(&name, self.is_aligned && is_aligned_view(self.device, &view), &base);
                format!(
                    "let loaded = load_{name}(start + select(0, column, column < params.{width})); \
                     return select(vec4<{scalar}>(), loaded, vec4(0, 1, 2, 3) + column < vec4(params.{width}));"
                )
            }
            stride => {
                shader = shader.input(&name, scalar, &base).param(format_args!("stride{index}"), stride);
                format!(
                    "let columns = min(vec4(0, 1, 2, 3) + column, vec4(params.{width} - 1)); \
                     let positions = start + columns * params.stride{index}; \
                     return vec4({name}[positions.x], {name}[positions.y], {name}[positions.z], {name}[positions.w]);"
                )
            }
        };
        Some(shader.declare(format_args!(
            "fn operand{index}(row: i32, column: i32) -> vec4<{scalar}> {{ let start = row_start{index}(row); {body} }}"
        )))
    }

    /// An operand's data, and its view as broadcast to the result. One that is padded with zeros keeps its shorter
    /// rows.
    fn operand_layout(&self, index: usize, operand: &DeviceTensor) -> Option<(DeviceTensor, View)> {
        if self.program.padding_of(index).is_some() {
            return Some(layout_of(&dense(self.device, operand)?));
        }
        let (base, view) = layout_of(operand);
        Some((base, view.spread(&self.out.shape)))
    }
}

//! Kernels that sort or place elements by their values.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::{Reduction, Scatter};
use tensorlathe_runtime::{DeviceTensor, View};

use super::movement;
use crate::device::Device;
use crate::shader::{Access, Shader, WORK_OF_A_LOAD, scalar, wgsl};

/// The runs that a sort's first pass makes. It must be a power of two.
const FIRST_RUN: usize = 64;

pub fn top_k(gpu: &Device, x: &DeviceTensor, outs: &[DeviceTensor]) -> Option<()> {
    let length = *x.shape.last()?;
    let k = *outs[0].shape.last()?;
    let mut sorted = None;
    let mut made = FIRST_RUN;
    loop {
        let is_last = made >= length;
        let out = if is_last { outs[1].clone() } else { gpu.allocate(DType::I32, &x.shape)? };
        let mut shader = Shader::new(wgsl!("top_k"))
            .work(FIRST_RUN * WORK_OF_A_LOAD)
            .flag("float", x.dtype.is_float())
            .flag("first", sorted.is_none())
            .flag("last", is_last)
            .param("length", length)
            .param("k", k)
            .param("run", if sorted.is_none() { made } else { made / 2 })
            .input("x", "i32", x)
            .output("i32", &out);
        if let Some(sorted) = &sorted {
            shader = shader.input("sorted", "i32", sorted);
        }
        if is_last {
            return gpu.for_each(x.shape.iter().product(), shader.buffer(Access::ReadWrite, "best", "i32", &outs[0]));
        }
        gpu.for_each(x.shape.iter().product(), shader)?;
        sorted = Some(out);
        made = 2 * made;
    }
}

/// The second operand is the table of rows and updates that the host has made of the indices.
pub fn scatter(gpu: &Device, op: &Scatter, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let combined = match op.combine {
        None => "update",
        Some(Reduction::Sum | Reduction::Mean) => "value + update",
        Some(Reduction::Prod) => "value * update",
        Some(Reduction::Max) => "max(value, update)",
        Some(Reduction::Min) => "min(value, update)",
    };
    let count = x[2].shape.iter().product::<usize>();
    let updates = x[1].shape[0];
    let element = scalar(out.dtype);
    movement::copy(gpu, &x[0], View::dense(&out.shape), out)?;
    let shader = Shader::new(wgsl!("scatter")).set("combined", combined).param("updates", updates);
    let shader = shader.param("inner", count / updates).input("pairs", "vec2i", &x[1]).input("updates", element, &x[2]);
    gpu.for_each(count, shader.output(element, out))
}

pub fn histogram(gpu: &Device, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let shader = |clears| Shader::new(wgsl!("histogram")).flag("clears", clears).output("atomic<i32>", out);
    gpu.for_each(out.shape[0], shader(true))?;
    let counting = shader(false).param("bins", out.shape[0]).input("x", "f32", &x[0]).input("bins", "f32", &x[1]);
    gpu.for_each(x[0].shape.iter().product(), counting)
}

//! Chooses and queues the kernels for a task. `None` means that the GPU has no kernel for it, and the CPU takes it.

mod elementwise;
mod gemm;
mod movement;
mod rows;
mod window;

use tensorlathe_core::DType;
use tensorlathe_core::exec::{DeviceTensor, Geometry, Program, Task, View};
use tensorlathe_core::prim::{Activation, Prim};

use crate::Gpu;

pub fn launch(gpu: &Gpu, task: &Task, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let op = match task {
        Task::Fused(program) => return elementwise::launch(gpu, program, x, out),
        Task::Op(op) => op,
    };
    let first = x.first()?;
    if let Some(view) = View::of(op, &first.shape, &out.shape) {
        return movement::copy(gpu, first, view, out);
    }
    match op {
        Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_) | Prim::Cast(_) => {
            elementwise::launch(gpu, &Program::single(op, x.len()), x, out)
        }
        Prim::Concat(op) => movement::concat(gpu, x, op.axis, out),
        Prim::Pad(op) => movement::pad(gpu, op, x, out),
        Prim::Gather(op) => movement::gather(gpu, x, op.axis..op.axis + 1, out),
        Prim::GatherNd(_) => movement::gather(gpu, x, 0..*x[1].shape.last()?, out),
        _ if first.dtype != DType::F32 => None,
        Prim::Resize(op) => movement::resize(gpu, op, first, out),
        Prim::Reduce(op) => rows::reduce(gpu, op, first, out),
        Prim::ArgReduce(op) => rows::arg_reduce(gpu, op, first, out),
        Prim::CumSum(op) => rows::cumsum(gpu, op, first, out),
        Prim::Softmax(op) => rows::softmax(gpu, op, first, out),
        Prim::LayerNorm(op) => rows::layer_norm(gpu, op, x, out),
        Prim::MatMul(op) => gemm::matmul(gpu, op.activation, x, out),
        _ => {
            let geometry = Geometry::of(op, &first.shape, &out.shape).filter(is_planar)?;
            match op {
                Prim::Pool(op) => window::pool(gpu, &geometry, op.kind, first, out),
                Prim::Conv(op) if geometry.is_depthwise() => window::depthwise(gpu, &geometry, op.activation, x, out),
                Prim::Conv(op) => gemm::conv(gpu, &geometry, op.activation, x, out),
                _ => gemm::conv(gpu, &geometry, Activation::None, x, out),
            }
        }
    }
}

/// Whether a window has at most two axes, and coordinates that fit a shader's integers.
fn is_planar(geometry: &Geometry) -> bool {
    let [depth, ..] = geometry.axes;
    let is_small =
        geometry.axes.iter().all(|axis| axis.reach(axis.output, axis.kernel).max(axis.before.abs()) < 1 << 29);
    is_small && (depth.input, depth.output, depth.kernel, depth.before) == (1, 1, 1, 0)
}

fn float_type(is_vector: bool) -> &'static str {
    if is_vector { "vec4f" } else { "f32" }
}

/// The WGSL for `value`, of type `float`, after an activation.
fn activated(activation: Activation, float: &str) -> String {
    match activation {
        Activation::None => "value".into(),
        Activation::Relu => format!("max(value, {float}(0.0))"),
        Activation::Relu6 => format!("clamp(value, {float}(0.0), {float}(6.0))"),
    }
}

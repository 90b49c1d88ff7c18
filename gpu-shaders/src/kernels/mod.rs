//! Chooses and queues the kernels for a task. `None` means that the GPU has no kernel for it, and the CPU takes it.

mod elementwise;
mod expression;
mod gemm;
mod layers;
mod movement;
mod rows;
mod search;
mod window;

pub use movement::dense;
use tensorlathe_ir::prim::{Activation, Fused, Prim, Reduction};
use tensorlathe_ir::{DType, Type};
use tensorlathe_runtime::{DeviceTensor, Form, Geometry, Program, Task, View};

use crate::Tuning;
use crate::device::Device;
use crate::memory::is_held;
use crate::shader::Shader;

/// Some drivers end a shader's loops after 65,535 turns in all, and say nothing.
const MOST_TURNS: usize = 60_000;

/// A program that follows a convolution or matmul, and its further operands.
type Epilogue<'a> = Option<(&'a Program, &'a [DeviceTensor])>;

/// Whether there is a kernel for an op on operands of these types.
pub fn has_kernel(op: &Prim, operands: &[&Type]) -> bool {
    takes(op, &operands.iter().map(|ty| ty.dtype).collect::<Vec<_>>())
}

/// Integers are held as `i32` whatever their type, so wider ones only go through ops that cannot overflow.
fn takes(op: &Prim, dtypes: &[DType]) -> bool {
    let Some(&first) = dtypes.first().filter(|_| dtypes.iter().all(|&dtype| is_held(dtype))) else { return false };
    let adds = first.is_float() || first == DType::I32;
    match op {
        _ if is_elementwise(op) => expression::template(op, dtypes).is_some(),
        Prim::Reduce(op) => match op.kind {
            Reduction::Max | Reduction::Min => true,
            Reduction::Sum | Reduction::Prod => adds,
            Reduction::Mean => first.is_float(),
        },
        Prim::CumSum(_) | Prim::MatMul(_) | Prim::Conv(_) | Prim::ConvTranspose(_) => adds,
        Prim::Scatter(op) => adds || matches!(op.combine, None | Some(Reduction::Max | Reduction::Min)),
        Prim::Resize(_) | Prim::Softmax(_) | Prim::LayerNorm(_) | Prim::Pool(_) | Prim::Fused(_) => first.is_float(),
        Prim::ArgReduce(_) | Prim::TopK(_) => true,
        // It is spelled out as matrix products before it runs.
        Prim::Fourier(_) => true,
        _ => only_moves(op),
    }
}

fn is_elementwise(op: &Prim) -> bool {
    use Prim::*;
    matches!(op, Unary(_) | Binary(_) | Select(_) | Cast(_) | Quantize(_) | Dequantize(_))
}

fn only_moves(op: &Prim) -> bool {
    use Prim::*;
    matches!(op, Reshape(_) | Transpose(_) | Broadcast(_) | Slice(_) | Tile(_) | DepthToSpace(_))
        || matches!(op, Concat(_) | Pad(_) | Gather(_) | GatherNd(_))
}

pub fn launch(gpu: &Device, task: &Task, x: &[DeviceTensor], results: &[Form]) -> Option<Vec<DeviceTensor>> {
    let (x, epilogue) = task.split(x);
    let (dtype, shape) = results.first()?;
    let Some(op) = task.op() else {
        let (Task::Fused(program), out) = (task, gpu.allocate(*dtype, shape)?) else { return None };
        return elementwise::launch(gpu, program, x, &out).map(|()| vec![out]);
    };
    if !takes(op, &x.iter().map(|own| own.dtype).collect::<Vec<_>>()) {
        return None;
    }
    if let Some(view) = movement::as_view(gpu, op, &x[0], shape) {
        return Some(vec![view]);
    }
    let outs = match op {
        Prim::Fused(Fused::Attention { scale }) => return Some(vec![layers::attention(gpu, scale.0, x, shape)?]),
        Prim::Fused(Fused::Recurrence(cell)) => return layers::recurrence(gpu, *cell, x, shape),
        _ => results.iter().map(|(dtype, shape)| gpu.allocate(*dtype, shape)).collect::<Option<Vec<_>>>()?,
    };
    match op {
        _ if is_elementwise(op) => elementwise::launch(gpu, &Program::single(op, x.len()), x, &outs[0]),
        Prim::Concat(op) => movement::concat(gpu, x, op.axis, &outs[0]),
        Prim::MatMul(op) => gemm::matmul(gpu, op.activation, x, epilogue, &outs[0]),
        _ => on_dense(gpu, op, &x.iter().map(|own| dense(gpu, own)).collect::<Option<Vec<_>>>()?, epilogue, &outs),
    }?;
    if matches!(dtype, DType::F16 | DType::BF16) && !only_moves(op) {
        elementwise::round(gpu, &outs[0])?;
    }
    Some(outs)
}

/// The kernels that cannot follow strides.
fn on_dense(gpu: &Device, op: &Prim, x: &[DeviceTensor], epilogue: Epilogue, outs: &[DeviceTensor]) -> Option<()> {
    let first = &x[0];
    let out = &outs[0];
    if let Some(view) = View::of(op, &first.shape, &out.shape) {
        return movement::copy(gpu, first, view, out);
    }
    match op {
        Prim::Pad(op) => movement::pad(gpu, op, x, out),
        Prim::Gather(op) => movement::gather(gpu, x, op.axis..op.axis + 1, out),
        Prim::GatherNd(_) => movement::gather(gpu, x, 0..*x[1].shape.last()?, out),
        Prim::Resize(op) => movement::resize(gpu, op, first, out),
        Prim::Reduce(op) => rows::reduce(gpu, op, first, out),
        Prim::ArgReduce(op) => rows::arg_reduce(gpu, op, first, out),
        Prim::CumSum(op) => rows::cumsum(gpu, op, first, out),
        Prim::Softmax(op) => rows::softmax(gpu, op, first, out),
        Prim::LayerNorm(op) => rows::layer_norm(gpu, op, x, out),
        Prim::Fused(Fused::Histogram { .. }) => search::histogram(gpu, x, out),
        Prim::TopK(_) => search::top_k(gpu, first, outs),
        Prim::Scatter(op) => search::scatter(gpu, op, x, out),
        _ => {
            let geometry = Geometry::of(op, &first.shape, &out.shape).filter(has_small_coordinates)?;
            match op {
                Prim::Pool(op) => window::pool(gpu, &geometry, op.kind, first, out),
                Prim::Conv(op) if geometry.is_depthwise() => {
                    window::depthwise(gpu, &geometry, op.activation, x, epilogue, out)
                }
                Prim::Conv(op) => gemm::conv(gpu, &geometry, op.activation, x, epilogue, out),
                _ => gemm::conv(gpu, &geometry, Activation::None, x, epilogue, out),
            }
        }
    }
}

/// Whether a window's coordinates fit a shader's integers.
fn has_small_coordinates(geometry: &Geometry) -> bool {
    geometry.axes.iter().all(|axis| axis.reach(axis.output + 4, axis.kernel).max(axis.before.abs()) < 1 << 29)
}

/// Whether to load and store four elements at once, given the numbers that must then be multiples of 4.
fn aligns(gpu: &Device, numbers: impl IntoIterator<Item = isize>) -> bool {
    gpu.tuning == Tuning::Hardware && numbers.into_iter().all(|number| number % 4 == 0)
}

/// The offset and the outer strides of a view, and a number that is no multiple of 4 unless its rows are runs.
fn steps_of(view: &View) -> impl Iterator<Item = isize> {
    let last = view.shape.len() - 1;
    let outer = view.strides[..last].iter().zip(&view.shape).map(|(&stride, &n)| if n == 1 { 0 } else { stride });
    outer.chain([view.offset as isize, isize::from(view.strides[last] != 1)])
}

/// Declares `start(column)`, the bias, and `finished(sum, row, column)`, which applies the activation and the epilogue.
/// A row is one of `out`, along its last axis.
fn with_ends(
    gpu: &Device,
    shader: Shader,
    (bias, activation, epilogue): (Option<&DeviceTensor>, Activation, Epilogue),
    is_aligned: bool,
    out: &DeviceTensor,
) -> Option<Shader> {
    let (low, high) = activation.bounds();
    let shader = match bias {
        Some(bias) => shader.input4("start", is_aligned, &dense(gpu, bias)?),
        None => shader.declare("fn start(column: i32) -> V { return V(); }"),
    };
    let shader = shader.with(crate::shader::wgsl!("ends")).flag("float", out.dtype.is_float());
    let shader = shader.flag("epilogue", epilogue.is_some()).set("scalar", crate::shader::scalar(out.dtype));
    let shader = with_bound(with_bound(shader, "low", low), "high", high).output4(is_aligned, out);
    match epilogue {
        Some((program, x)) => elementwise::define(gpu, shader, program, true, x, is_aligned, out),
        None => Some(shader),
    }
}

/// Declares `p.name` and `p.has_name`. An infinite bound is left out, since WGSL may assume that no value is infinite.
fn with_bound(shader: Shader, name: &str, bound: f32) -> Shader {
    let shader = shader.param(format_args!("has_{name}"), bound.is_finite());
    shader.float(name, if bound.is_finite() { bound } else { 0.0 })
}

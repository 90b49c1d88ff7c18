//! Reductions, scans and normalisations: work along one axis.

use tensorlathe_ir::prim::{ArgReduce, CumSum, LayerNorm, NanOrder, Reduce, Reduction, Softmax};
use tensorlathe_runtime::{DeviceTensor, around, reduction_stages};

use crate::Tuning;
use crate::device::Device;
use crate::shader::{Shader, Template, WORK_OF_A_LOAD, WORKGROUP, scalar, wgsl};

/// One invocation sums at most about this many elements in a row. Beyond that float32 loses too much, and some
/// drivers end the loop.
const LONGEST_SERIAL_ROW: usize = 4096;
/// Softmax and layer norm go over a row three times.
const MOST_LOADS_OF_AN_ELEMENT: usize = 3;

fn template(kernel: Template) -> Shader {
    Shader::new(wgsl!("rows")).with(kernel)
}

/// With `may_share`, a workgroup's invocations may take a row together.
fn launch(
    gpu: &Device,
    shader: Shader,
    [outer, length, inner]: [usize; 3],
    may_share: bool,
    x: &DeviceTensor,
    out: &DeviceTensor,
) -> Option<()> {
    let pays = gpu.tuning == Tuning::Hardware && length >= WORKGROUP && (inner == 1 || outer * inner < 4096);
    let together = may_share && (pays || length > LONGEST_SERIAL_ROW);
    if length > LONGEST_SERIAL_ROW * if together { WORKGROUP * 4 } else { 4 } {
        return None;
    }
    let elements_each = if together { length.div_ceil(WORKGROUP) } else { length };
    let shader = shader
        .work(MOST_LOADS_OF_AN_ELEMENT * WORK_OF_A_LOAD * elements_each)
        .flag("together", together)
        .flag("subgroups", together && gpu.uses_subgroups())
        .set("scalar", scalar(x.dtype))
        .param("length", length)
        .param("inner", inner)
        .input("x", scalar(x.dtype), x)
        .output(scalar(out.dtype), out);
    if together { gpu.dispatch(outer * inner, shader) } else { gpu.for_each(outer * inner, shader) }
}

fn along(x: &DeviceTensor, axis: usize) -> [usize; 3] {
    around(&x.shape, axis..axis + 1)
}

pub fn reduce(gpu: &Device, op: &Reduce, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let (kind, start) = match op.kind {
        Reduction::Sum | Reduction::Mean => ("SUM", "T(0)"),
        Reduction::Prod => ("PRODUCT", "T(1)"),
        Reduction::Max => ("LARGEST", "x[base]"),
        Reduction::Min => ("SMALLEST", "x[base]"),
    };
    let (mut x, stages) = (x.clone(), reduction_stages(&x.shape, &op.axes));
    for (at, &stage) in stages.iter().enumerate() {
        let next = if at + 1 == stages.len() { out.clone() } else { gpu.allocate(x.dtype, &[stage[0], stage[2]])? };
        let is_mean = op.kind == Reduction::Mean;
        let shader = template(wgsl!("reduce")).with(wgsl!("division"));
        let shader = shader.set("kind", kind).set("start", start).flag("mean", is_mean);
        launch(gpu, shader, stage, true, &x, &next)?;
        x = next;
    }
    Some(())
}

pub fn arg_reduce(gpu: &Device, op: &ArgReduce, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let nan_wins = match op.nan {
        NanOrder::Wins => "true",
        NanOrder::Loses => "false",
        // Nothing beats a NaN that comes first, and a later one beats nothing.
        NanOrder::Unordered | NanOrder::Unspecified => "i == 0",
    };
    let lowest = x.dtype.range().0 as f32;
    let shader = template(wgsl!("arg_reduce"))
        .flag("float", x.dtype.is_float())
        .flag("nan_loses", x.dtype.is_float() && op.nan == NanOrder::Loses)
        .set("nan_wins", nan_wins)
        .set("beats", if op.largest { ">" } else { "<" })
        .float("worst", if op.largest { lowest } else { -lowest });
    launch(gpu, shader, along(x, op.axis), false, x, out)
}

pub fn cumsum(gpu: &Device, op: &CumSum, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let shader = template(wgsl!("cumsum")).flag("reverse", op.reverse).flag("exclusive", op.exclusive);
    launch(gpu, shader, along(x, op.axis), false, x, out)
}

pub fn softmax(gpu: &Device, op: &Softmax, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let shader = template(wgsl!("softmax")).with(wgsl!("exp_below")).flag("log", op.log);
    launch(gpu, shader, along(x, x.shape.len() - 1), true, x, out)
}

pub fn layer_norm(gpu: &Device, op: &LayerNorm, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let shader = template(wgsl!("layer_norm")).with(wgsl!("division")).float("epsilon", op.epsilon.0);
    launch(
        gpu,
        shader.input("scale", "f32", &x[1]).input("bias", "f32", &x[2]),
        along(out, out.shape.len() - 1),
        true,
        &x[0],
        out,
    )
}

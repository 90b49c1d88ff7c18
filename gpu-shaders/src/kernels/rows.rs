//! Reductions, scans and normalizations: work along one axis, which `rows.wgsl` calls a row.

use tensorlathe_ir::prim::{ArgReduce, CumSum, LayerNorm, NanOrder, Reduce, Reduction, RmsNorm, Softmax};
use tensorlathe_runtime::{DeviceTensor, around, reduction_stages};

use crate::device::{Device, Tuning};
use crate::shader::{Shader, WORK_OF_A_LOAD, WORKGROUP_SIZE, scalar_type, wgsl};

/// One invocation sums at most about this many elements in a row. Beyond that float32 loses too much, and some
/// drivers end the loop.
const LONGEST_SERIAL_ROW: usize = 4096;
/// A row that would give one invocation more elements than this is left to the CPU.
const MOST_ELEMENTS_EACH: usize = 4 * LONGEST_SERIAL_ROW;
/// From this many rows on, a workgroup shares a row only if it is contiguous or long.
const MANY_ROWS: usize = 4096;
/// Softmax and layer norm go over a row three times.
const MOST_LOADS_OF_AN_ELEMENT: usize = 3;

/// Whether a kernel can divide a row among a workgroup's invocations.
#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Possible,
    Impossible,
}

/// The constant in `combine.wgsl` for a reduction. A mean is a sum that is divided afterwards.
pub fn combination_name(kind: Reduction) -> &'static str {
    match kind {
        Reduction::Sum | Reduction::Mean => "SUM",
        Reduction::Prod => "PRODUCT",
        Reduction::Max => "LARGEST",
        Reduction::Min => "SMALLEST",
    }
}

/// Queues a dispatch for each stage, which reduces one run of neighbouring axes.
pub fn reduce(device: &Device, op: &Reduce, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let stages = reduction_stages(&x.shape, &op.axes);
    let mut source = x.clone();
    for (index, &stage) in stages.iter().enumerate() {
        let [outer, _, inner] = stage;
        let is_last = index + 1 == stages.len();
        let destination = if is_last { out.clone() } else { device.allocate(x.dtype, &[outer, inner])? };
        let shader = Shader::new(wgsl!("reduce"))
            .with(wgsl!("division"))
            .constant("KIND", combination_name(op.kind))
            .constant("IS_MEAN", op.kind == Reduction::Mean);
        launch(device, shader, stage, Sharing::Possible, &source, &destination)?;
        source = destination;
    }
    Some(())
}

pub fn arg_reduce(device: &Device, op: &ArgReduce, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let nan_order = match op.nan {
        NanOrder::Wins => "NAN_WINS",
        NanOrder::Loses => "NAN_LOSES",
        NanOrder::Unordered | NanOrder::Unspecified => "NAN_IS_UNORDERED",
    };
    let (lowest, _) = x.dtype.range();
    let worst = if op.largest { lowest } else { -lowest };
    let shader = Shader::new(wgsl!("arg_reduce"))
        .constant("IS_FLOAT", x.dtype.is_float())
        .constant("SEEKS_LARGEST", op.largest)
        .constant("NAN_ORDER", nan_order)
        .float_param("worst", worst as f32);
    launch(device, shader, rows_along(x, op.axis), Sharing::Impossible, x, out)
}

pub fn cumsum(device: &Device, op: &CumSum, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let shader = Shader::new(wgsl!("cumsum")).constant("IS_REVERSE", op.reverse).constant("IS_EXCLUSIVE", op.exclusive);
    launch(device, shader, rows_along(x, op.axis), Sharing::Impossible, x, out)
}

pub fn softmax(device: &Device, op: &Softmax, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let shader = Shader::new(wgsl!("softmax")).with(wgsl!("exp_below")).constant("IS_LOG", op.log);
    launch(device, shader, rows_along(x, x.shape.len() - 1), Sharing::Possible, x, out)
}

pub fn layer_norm(device: &Device, op: &LayerNorm, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let shader = Shader::new(wgsl!("layer_norm"))
        .with(wgsl!("division"))
        .float_param("epsilon", op.epsilon.0)
        .input("scale", "f32", &x[1])
        .input("bias", "f32", &x[2]);
    launch(device, shader, rows_along(out, out.shape.len() - 1), Sharing::Possible, &x[0], out)
}

pub fn rms_norm(device: &Device, op: &RmsNorm, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let shader = Shader::new(wgsl!("rms_norm")).float_param("epsilon", op.epsilon.0).input("scale", "f32", &x[1]);
    launch(device, shader, rows_along(out, out.shape.len() - 1), Sharing::Possible, &x[0], out)
}

/// A tensor's shape as `[outer, length, inner]`.
fn rows_along(x: &DeviceTensor, axis: usize) -> [usize; 3] {
    around(&x.shape, axis..axis + 1)
}

/// Completes a shader that defines `process_row`, and queues it with an invocation or a workgroup for each row.
fn launch(
    device: &Device,
    shader: Shader,
    [outer, length, inner]: [usize; 3],
    sharing: Sharing,
    x: &DeviceTensor,
    out: &DeviceTensor,
) -> Option<()> {
    let rows = outer * inner;
    let sharing_pays =
        device.tuning == Tuning::Hardware && length >= WORKGROUP_SIZE && (inner == 1 || rows < MANY_ROWS);
    let is_shared = sharing == Sharing::Possible && (sharing_pays || length > LONGEST_SERIAL_ROW);
    let elements_each = if is_shared { length.div_ceil(WORKGROUP_SIZE) } else { length };
    if elements_each > MOST_ELEMENTS_EACH {
        return None;
    }

    let shader = shader
        .with(wgsl!("rows"))
        .with(wgsl!("combine"))
        .work(MOST_LOADS_OF_AN_ELEMENT * WORK_OF_A_LOAD * elements_each)
        .alias("Scalar", scalar_type(x.dtype))
        .param("length", length)
        .param("inner", inner)
        .input("x", "Scalar", x)
        .output(scalar_type(out.dtype), out);
    if !is_shared {
        return device.for_each(rows, shader.with(wgsl!("rows_serial")));
    }
    let shader = if device.uses_subgroups() {
        shader.enable_subgroups().with(wgsl!("lanes_subgroups"))
    } else {
        shader.with(wgsl!("lanes_tree"))
    };
    device.dispatch(rows, shader.with(wgsl!("rows_workgroup")))
}

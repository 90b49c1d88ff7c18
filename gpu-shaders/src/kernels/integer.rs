//! Quantized ops on bytes, which give the very bytes that the CPU does.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::{Arithmetic, ByteRange, Integer, IntegerAverage, Prim, Reduce, Reduction};
use tensorlathe_runtime::{DeviceTensor, Geometry, Multiplier, Program, View, collapse};

use super::finish::{Epilogue, Finish};
use super::movement::dense;
use super::window::{self, Pixels};
use super::{elementwise, integer_product, rows};
use crate::device::Device;
use crate::device::memory::layout_of;
use crate::shader::{Shader, wgsl};

/// Whether there is a kernel for an op whose first operand has this type.
pub fn supports(op: &Integer, dtype: DType) -> bool {
    match op {
        // A product that would round floats to bytes first is better off with weights that it decodes.
        Integer::Product(_) => !dtype.is_float(),
        Integer::Table | Integer::Average(_) | Integer::QuantizeAway => true,
        Integer::Softmax { .. }
        | Integer::ReduceProd(_)
        | Integer::L2Normalize { .. }
        | Integer::Resize(_)
        | Integer::Range => false,
    }
}

/// `geometry` is that of the float op that `op` stands for, if it has a window.
#[inline(never)]
pub fn launch(
    device: &Device,
    op: &Integer,
    geometry: Option<&Geometry>,
    x: &[DeviceTensor],
    epilogue: Option<Epilogue>,
    out: &DeviceTensor,
) -> Option<()> {
    match op {
        Integer::Product(product) => integer_product::launch(device, product, geometry, x, epilogue, out),
        Integer::Table => look_up(device, x, out),
        Integer::Average(average) => match &average.op {
            Prim::Reduce(reduce) => mean(device, average, reduce, &dense(device, &x[0])?, out),
            _ => pool(device, average, geometry?, &dense(device, &x[0])?, out),
        },
        Integer::QuantizeAway => elementwise::launch(device, &Program::single(&op.clone().into(), x.len()), x, out),
        Integer::Softmax { .. }
        | Integer::ReduceProd(_)
        | Integer::L2Normalize { .. }
        | Integer::Resize(_)
        | Integer::Range => None,
    }
}

fn look_up(device: &Device, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let (table, bytes) = x.split_last()?;
    let mut shader = Shader::new(wgsl!("integer_table")).input("table", "i32", &dense(device, table)?);
    for (name, operand) in [("high", bytes.first().filter(|_| bytes.len() == 2)), ("low", bytes.last())] {
        let (base, view) = operand.map(layout_of).unzip();
        let view = view.map_or_else(|| View::dense(&[1]), |view| view.spread(&out.shape));
        shader = shader.view(&format!("{name}_position"), &collapse(vec![view])[0]).optional_input(
            name,
            "i32",
            base.as_ref(),
        );
    }
    device.for_each(out.shape.iter().product(), shader.output("i32", out))
}

/// Completes a shader with `integer_average.wgsl`. `divisor` is a reduction's.
fn with_averaging(shader: Shader, average: &IntegerAverage, divisor: usize) -> Shader {
    let IntegerAverage { input_scale, output_scale, .. } = average;
    let averaging = match (average.arithmetic, &average.op) {
        (Arithmetic::Float | Arithmetic::FloatAway | Arithmetic::FloatRatio, _) => "AS_FLOATS",
        (Arithmetic::FixedPoint, Prim::Pool(_)) => "LITERT_POOLING",
        (Arithmetic::FixedPoint, _) => "LITERT_REDUCTION",
    };
    let multiplier = Multiplier::of(f64::from(input_scale.0) / f64::from(output_scale.0)).over(divisor);
    with_byte_range(shader, average.output)
        .with(wgsl!("integer_average"))
        .with(wgsl!("division"))
        .constant("AVERAGING", averaging)
        .float_param("input_scale", input_scale.0)
        .float_param("output_scale", output_scale.0)
        .param("significand", multiplier.significand)
        .param("exponent", multiplier.exponent)
        .param("input_zero_point", average.input_zero_point)
}

/// Completes a shader with `integer_rescale.wgsl`.
pub fn with_byte_range(shader: Shader, range: ByteRange) -> Shader {
    shader
        .with(wgsl!("integer_rescale"))
        .param("zero_point", range.zero_point)
        .param("lowest", range.low)
        .param("highest", range.high)
}

fn mean(device: &Device, average: &IntegerAverage, op: &Reduce, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let count: usize = out.shape.iter().product();
    let terms = x.shape.iter().product::<usize>() / count;
    let divisor = if op.kind == Reduction::Mean { terms } else { 1 };
    let sums = device.allocate(DType::I32, &out.shape)?;
    rows::reduce(device, &Reduce { kind: Reduction::Sum, axes: op.axes.clone() }, x, &sums)?;
    let shader = with_averaging(Shader::new(wgsl!("integer_mean")), average, divisor)
        .param("terms", terms)
        .param("divisor", divisor)
        .input("sums", "i32", &sums)
        .output("i32", out);
    device.for_each(count, shader)
}

fn pool(
    device: &Device,
    average: &IntegerAverage,
    geometry: &Geometry,
    x: &DeviceTensor,
    out: &DeviceTensor,
) -> Option<()> {
    let Prim::Pool(pool) = &average.op else { return None };
    let shader = with_averaging(window::average_pool_shader(geometry, pool.kind), average, 1).constant("RUN_LENGTH", 1);
    let shader = Finish::NOTHING.declare(device, shader, window::has_aligned_channels(device, geometry), out)?;
    window::slide(device, geometry, 1, shader, x, Pixels::Less("params.input_zero_point"))
}

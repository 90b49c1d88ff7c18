//! Lowers TensorFlow's ops that round floats for training, and those on uniformly quantized integers.

use prost::Message;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{
    Activation, Conv, Dequantize, Layout, Padding, Quantize, Reduction, Unary, Window, inverse,
};
use tensorlathe_ir::{DType, Result, StoredForm, ValueId};

use crate::common::{linear as tensorflow_linear, tensors as tensorflow_ops};

pub const RULES: &[(&str, Rule)] = &[
    (
        "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
        tensorflow_linear::fake_quantize,
    ),
    ("QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", round_trip),
    ("UniformQuantize", |c| quantized(c, c.x()?, 1, "")),
    ("UniformDequantize", |c| dequantized(c, 0, 1, "")),
    ("UniformRequantize", |c| quantized(c, dequantized(c, 0, 1, "input_")?, 3, "output_")),
    ("UniformQuantizedClipByValue", |c| {
        let bound = |position| laid(c, c.arg(position)?, c.x()?, "quantization_axis");
        c.clamp(c.x()?, bound(1)?, bound(2)?)
    }),
    ("UniformQuantizedAdd", |c| of_two(c, |a, b| c.add(a, b))),
    ("UniformQuantizedDot", |c| of_two(c, |a, b| c.matmul(a, b))),
    ("UniformQuantizedConvolution", |c| of_two(c, |a, b| convolved(c, a, b))),
    ("UniformQuantizedDotHybrid", |c| c.matmul(c.x()?, hybrid_weights(c)?)),
    ("UniformQuantizedConvolutionHybrid", |c| convolved(c, c.x()?, hybrid_weights(c)?)),
];

/// A scalar, or a vector along the axis of `x` that an attribute names.
fn laid(c: &Cx, own: ValueId, x: ValueId, axis: &str) -> Result<ValueId> {
    match c.int(axis, -1)? {
        axis if axis < 0 || c.rank(own) == 0 => c.with_rank(own, c.rank(x)),
        axis => c.lay_along(own, c.axis(x, axis)?, c.rank(x)),
    }
}

fn round_trip(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let is_signed = c.int("signed_input", 1)? != 0;
    let bits = if c.optional(3).is_some() { c.int_at(3)? } else { c.int("num_bits", 8)? };
    if !(2..=16).contains(&bits) {
        unsupported!("cannot quantize to {bits} bits");
    }
    let is_given = c.int("range_given", c.is("QuantizeAndDequantizeV3").into())? != 0;
    let axis = c.int("axis", -1)?;
    let is_narrow = is_signed && c.flag("narrow_range")?;
    let others: Vec<i64> = (0..c.rank(x) as i64).filter(|&own| own != axis).collect();
    let bound = |position: usize, name: &str, kind| match c.optional(position) {
        _ if !is_given => c.reduce(kind, x, &others, true),
        Some(own) => laid(c, own, x, "axis"),
        None => c.scalar(c.dtype(x), c.float(name, 0.0)?),
    };
    let low = bound(1, "input_min", Reduction::Min)?;
    let high = bound(2, "input_max", Reduction::Max)?;
    tensorflow_linear::check_range(c, low, high, |low, high| low <= high)?;
    let dtype = [[DType::U8, DType::U16], [DType::I8, DType::I16]][usize::from(is_signed)][usize::from(bits > 8)];
    let (first, last) = Quantize { bits: bits as usize }.bounds(dtype);
    let mut step = c.div(high, last as f64)?;
    if is_signed {
        step = c.max(step, c.div(low, (first + i64::from(is_narrow)) as f64)?)?;
    }
    let step = c.max(step, f64::from(f32::MIN_POSITIVE))?;
    let x = match c.text("round_mode", "HALF_TO_EVEN")? {
        "HALF_UP" => c.mul(c.unary(Unary::Floor, c.add(c.div(x, step)?, 0.5)?)?, step)?,
        _ => x,
    };
    if !is_given && !is_signed {
        // Nothing is clamped then, so negative inputs stay.
        return c.mul(c.unary(Unary::Round, c.div(x, step)?)?, step);
    }
    c.rounded_by(x, [step, c.spread(c.scalar(dtype, 0.0)?, c.dims(step))?], bits as usize, is_narrow && is_given)
}

/// The operands of a `Quantize` or a `Dequantize`, whose scale is the input at `first`.
fn operands(c: &Cx, x: ValueId, first: usize, prefix: &str, dtype: DType) -> Result<[ValueId; 3]> {
    let parameter = |position| laid(c, c.arg(position)?, x, &format!("{prefix}quantization_axis"));
    Ok([x, parameter(first)?, c.cast(parameter(first + 1)?, dtype)?])
}

fn dequantized(c: &Cx, position: usize, first: usize, prefix: &str) -> Result<ValueId> {
    let q = c.arg(position)?;
    let dtype = c.dtype(c.arg(position)?);
    c.emit(Dequantize { bits: 8 * dtype.size() }, &operands(c, q, first, prefix, dtype)?)
}

fn quantized(c: &Cx, x: ValueId, first: usize, prefix: &str) -> Result<ValueId> {
    let dtype = c.dtype_attr("Tout", DType::I32)?;
    let op = Quantize { bits: 8 * dtype.size() };
    let [mut x, scale, zero] = operands(c, x, first, prefix, dtype)?;
    ensure!(dtype.is_integer() && op.bits <= 32, "cannot quantize to {dtype}");
    let (lowest, highest) = op.bounds(dtype);
    let low = c.int(&format!("{prefix}quantization_min_val"), lowest)?;
    let high = c.int(&format!("{prefix}quantization_max_val"), highest)?;
    if (low, high) != (lowest, highest) {
        x = c.clamp(x, c.real(low, scale, zero)?, c.real(high, scale, zero)?)?;
    }
    c.emit(op, &[x, scale, zero])
}

fn of_two(c: &Cx, op: impl Fn(ValueId, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    quantized(c, op(dequantized(c, 0, 2, "lhs_")?, dequantized(c, 1, 4, "rhs_")?)?, 6, "output_")
}

fn hybrid_weights(c: &Cx) -> Result<ValueId> {
    let weights = dequantized(c, 1, 2, "rhs_")?;
    let stored_form = c.as_constant(weights).and_then(|own| own.stored_form().cloned());
    stored_form.map_or(Ok(weights), |own| c.stored_form(StoredForm { is_hybrid: true, ..own }))
}

/// Which axes of a convolution's input, filter and output are which.
#[derive(Message)]
struct Axes {
    #[prost(int64, tag = 1)]
    batch: i64,
    #[prost(int64, tag = 2)]
    channels: i64,
    #[prost(int64, repeated, tag = 3)]
    space: Vec<i64>,
    #[prost(int64, tag = 4)]
    filter_inputs: i64,
    #[prost(int64, tag = 5)]
    filter_outputs: i64,
    #[prost(int64, repeated, tag = 6)]
    filter_space: Vec<i64>,
    #[prost(int64, tag = 7)]
    out_batch: i64,
    #[prost(int64, tag = 8)]
    out_channels: i64,
    #[prost(int64, repeated, tag = 9)]
    out_space: Vec<i64>,
}

fn convolved(c: &Cx, x: ValueId, filter: ValueId) -> Result<ValueId> {
    let space: Vec<i64> = (2..c.rank(x) as i64).collect();
    let count = c.rank(x).saturating_sub(2);
    let [input, kernel, output] = match c.text("dimension_numbers", "")? {
        "" => [[&[0], &space[..], &[1]].concat(), [&space[..], &[1, 0]].concat(), [&[0], &space[..], &[1]].concat()],
        text => {
            let own = Axes::decode(text.as_bytes()).map_err(|_| invalid!("its dimension_numbers are damaged"))?;
            [
                [&[own.batch], &own.space[..], &[own.channels]].concat(),
                [&own.filter_space[..], &[own.filter_inputs, own.filter_outputs]].concat(),
                [&[own.out_batch], &own.out_space[..], &[own.out_channels]].concat(),
            ]
        }
    };
    let list =
        |name| Ok::<_, tensorlathe_ir::Error>(c.ints(name)?.filter(|own| !own.is_empty()).unwrap_or(vec![1; count]));
    if c.int("batch_group_count", 1)? != 1 || list("lhs_dilation")?.iter().any(|&own| own != 1) {
        unsupported!("groups of the batch and a dilated input are not supported");
    }
    let padding = match c.text("padding", "")? {
        "EXPLICIT" => {
            Padding::Explicit(list("explicit_padding")?.chunks_exact(2).map(|own| (own[0], own[1])).collect())
        }
        _ => tensorflow_ops::padding(c, count)?,
    };
    let filter = c.transpose_by(filter, &kernel)?;
    let strides = list("window_strides")?;
    let dilations = list("rhs_dilation")?;
    let window = Window { layout: Layout::ChannelsLast, kernel: c.kernel_of(filter)?, strides, dilations, padding };
    let op = Conv { window, groups: c.int("feature_group_count", 1)?, activation: Activation::None };
    let sums = c.emit(op, &[c.transpose_by(x, &input)?, filter])?;
    ensure!(c.axis_set(sums, &output)?.len() == count + 2 && output.len() == count + 2, "its output's axes are wrong");
    c.transpose(sums, &inverse(&output.iter().map(|&axis| c.axis(sums, axis)).collect::<Result<Vec<_>>>()?))
}

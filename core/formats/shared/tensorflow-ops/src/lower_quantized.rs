//! Lowers TensorFlow's ops that round floats for training, and those on uniformly quantized integers.

use prost::Message;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{
    Activation, Conv, Dequantize, Layout, Padding, Quantize, Reduction, Unary, Window, inverse,
};
use tensorlathe_ir::{DType, Error, Result, StoredForm, ValueId};

use crate::common::{linear, tensors};

pub const RULES: &[(&str, Rule)] = &[
    ("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", linear::fake_quantize),
    ("QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", round_trip),
    ("UniformQuantize", |c| quantized(c, c.x()?, Parameters::ONLY)),
    ("UniformDequantize", |c| dequantized(c, c.x()?, Parameters::ONLY)),
    ("UniformRequantize", |c| {
        let floats = dequantized(c, c.x()?, Parameters { scale_position: 1, prefix: "input_" })?;
        quantized(c, floats, Parameters { scale_position: 3, prefix: "output_" })
    }),
    ("UniformQuantizedClipByValue", |c| {
        let bound = |position| broadcastable(c, c.arg(position)?, c.x()?, "quantization_axis");
        c.clamp(c.x()?, bound(1)?, bound(2)?)
    }),
    ("UniformQuantizedAdd", |c| in_floats(c, |a, b| c.add(a, b))),
    ("UniformQuantizedDot", |c| in_floats(c, |a, b| c.matmul(a, b))),
    ("UniformQuantizedConvolution", |c| in_floats(c, |a, b| convolved(c, a, b))),
    ("UniformQuantizedDotHybrid", |c| c.matmul(c.x()?, hybrid_weights(c)?)),
    ("UniformQuantizedConvolutionHybrid", |c| convolved(c, c.x()?, hybrid_weights(c)?)),
];

/// Where an op keeps the quantization of one of its tensors.
#[derive(Clone, Copy)]
struct Parameters {
    /// The input that is the scale. The next is the zero point.
    scale_position: usize,
    /// What the names of that tensor's attributes start with.
    prefix: &'static str,
}

impl Parameters {
    /// Those of an op that has just one quantized tensor.
    const ONLY: Self = Self { scale_position: 1, prefix: "" };

    /// The scale and the zero point, shaped to broadcast against `x`. `dtype` is that of the integers.
    fn scale_and_zero_point(self, c: &Cx, x: ValueId, dtype: DType) -> Result<[ValueId; 2]> {
        let axis_attr = format!("{}quantization_axis", self.prefix);
        let scale = broadcastable(c, c.arg(self.scale_position)?, x, &axis_attr)?;
        let zero_point = broadcastable(c, c.arg(self.scale_position + 1)?, x, &axis_attr)?;
        Ok([scale, c.cast(zero_point, dtype)?])
    }
}

/// Gives `parameter` the rank of `x`. It is a scalar, or a vector along the axis that the attribute `axis_attr` names.
fn broadcastable(c: &Cx, parameter: ValueId, x: ValueId, axis_attr: &str) -> Result<ValueId> {
    let axis = c.int(axis_attr, -1)?;
    if axis < 0 || c.rank(parameter) == 0 {
        c.with_rank(parameter, c.rank(x))
    } else {
        c.lay_along(parameter, c.axis(x, axis)?, c.rank(x))
    }
}

/// Rounds floats to multiples of a scale, which follows from a given range or else from the input's extremes.
///
/// See <https://www.tensorflow.org/api_docs/python/tf/raw_ops/QuantizeAndDequantizeV2>.
fn round_trip(c: &Cx) -> Result<ValueId> {
    let mut x = c.x()?;
    let is_signed = c.int("signed_input", 1)? != 0;
    let bits = if c.optional(3).is_some() { c.int_at(3)? } else { c.int("num_bits", 8)? };
    if !(2..=16).contains(&bits) {
        unsupported!("cannot quantize to {bits} bits");
    }
    let is_range_given = c.int("range_given", c.is("QuantizeAndDequantizeV3").into())? != 0;
    let axis = c.int("axis", -1)?;
    let is_narrow = is_signed && c.flag("narrow_range")?;
    let [low, high] = if is_range_given { given_range(c, x)? } else { measured_range(c, x, axis)? };
    linear::check_range(c, low, high, |low, high| low <= high)?;

    let dtype = match (is_signed, bits) {
        (true, ..=8) => DType::I8,
        (true, _) => DType::I16,
        (false, ..=8) => DType::U8,
        (false, _) => DType::U16,
    };
    let (lowest, highest) = Quantize { bits: bits as usize }.bounds(dtype);
    let mut scale = c.div(high, highest as f64)?;
    if is_signed {
        scale = c.max(scale, c.div(low, (lowest + i64::from(is_narrow)) as f64)?)?;
    }
    let scale = c.max(scale, f64::from(f32::MIN_POSITIVE))?;

    // The rounding below takes ties to even, and changes nothing that has been rounded here.
    if c.text("round_mode", "HALF_TO_EVEN")? == "HALF_UP" {
        x = c.mul(c.unary(Unary::Floor, c.add(c.div(x, scale)?, 0.5)?)?, scale)?;
    }
    if !is_range_given && !is_signed {
        // Nothing is clamped then, so negative inputs stay.
        return c.mul(c.unary(Unary::Round, c.div(x, scale)?)?, scale);
    }
    let zero_point = c.spread(c.scalar(dtype, 0.0)?, c.dims(scale))?;
    c.fake_quantize_by(x, [scale, zero_point], bits as usize, is_narrow && is_range_given)
}

/// The range in the op's inputs, or else in its attributes.
fn given_range(c: &Cx, x: ValueId) -> Result<[ValueId; 2]> {
    let bound = |position: usize, attr: &str| match c.optional(position) {
        Some(bound) => broadcastable(c, bound, x, "axis"),
        None => c.scalar(c.dtype(x), c.float(attr, 0.0)?),
    };
    Ok([bound(1, "input_min")?, bound(2, "input_max")?])
}

/// The extremes of each slice along `axis`, or with -1 of the whole.
fn measured_range(c: &Cx, x: ValueId, axis: i64) -> Result<[ValueId; 2]> {
    let other_axes: Vec<i64> = (0..c.rank(x) as i64).filter(|&other| other != axis).collect();
    Ok([c.reduce(Reduction::Min, x, &other_axes, true)?, c.reduce(Reduction::Max, x, &other_axes, true)?])
}

fn dequantized(c: &Cx, integers: ValueId, parameters: Parameters) -> Result<ValueId> {
    let dtype = c.dtype(integers);
    let [scale, zero_point] = parameters.scale_and_zero_point(c, integers, dtype)?;
    c.emit(Dequantize { bits: 8 * dtype.size() }, &[integers, scale, zero_point])
}

/// Quantizes to the op's result type, whose range the attributes may narrow.
fn quantized(c: &Cx, mut x: ValueId, parameters: Parameters) -> Result<ValueId> {
    let dtype = c.dtype_attr("Tout", DType::I32)?;
    let op = Quantize { bits: 8 * dtype.size() };
    let [scale, zero_point] = parameters.scale_and_zero_point(c, x, dtype)?;
    ensure!(dtype.is_integer() && op.bits <= 32, "cannot quantize to {dtype}");
    let (lowest, highest) = op.bounds(dtype);
    let low = c.int(&format!("{}quantization_min_val", parameters.prefix), lowest)?;
    let high = c.int(&format!("{}quantization_max_val", parameters.prefix), highest)?;
    if low != lowest || high != highest {
        x = c.clamp(x, c.real(low, scale, zero_point)?, c.real(high, scale, zero_point)?)?;
    }
    c.emit(op, &[x, scale, zero_point])
}

/// Dequantizes the two operands, applies `op`, and quantizes its result.
fn in_floats(c: &Cx, op: impl Fn(ValueId, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let left = dequantized(c, c.x()?, Parameters { scale_position: 2, prefix: "lhs_" })?;
    let right = dequantized(c, c.arg(1)?, Parameters { scale_position: 4, prefix: "rhs_" })?;
    quantized(c, op(left, right)?, Parameters { scale_position: 6, prefix: "output_" })
}

/// The quantized weights of an op whose other operand is float. If they are constant, they are marked as hybrid.
fn hybrid_weights(c: &Cx) -> Result<ValueId> {
    let weights = dequantized(c, c.arg(1)?, Parameters { scale_position: 2, prefix: "rhs_" })?;
    match c.as_constant(weights).and_then(|constant| constant.stored_form().cloned()) {
        Some(stored_form) => c.stored_form(StoredForm { is_hybrid: true, ..stored_form }),
        None => Ok(weights),
    }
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

/// The axes of a convolution's tensors, in the order that a channels-last `Conv` has them in.
struct AxisOrders {
    input: Vec<i64>,
    filter: Vec<i64>,
    output: Vec<i64>,
}

fn axis_orders(c: &Cx, rank: usize) -> Result<AxisOrders> {
    let serialized = c.text("dimension_numbers", "")?;
    if serialized.is_empty() {
        // By default the channels come first, and a filter has its output channels before its input channels.
        let space: Vec<i64> = (2..rank as i64).collect();
        let images = [&[0], &space[..], &[1]].concat();
        return Ok(AxisOrders { input: images.clone(), filter: [&space[..], &[1, 0]].concat(), output: images });
    }
    let axes = Axes::decode(serialized.as_bytes()).map_err(|_| invalid!("its dimension_numbers are damaged"))?;
    Ok(AxisOrders {
        input: [&[axes.batch], &axes.space[..], &[axes.channels]].concat(),
        filter: [&axes.filter_space[..], &[axes.filter_inputs, axes.filter_outputs]].concat(),
        output: [&[axes.out_batch], &axes.out_space[..], &[axes.out_channels]].concat(),
    })
}

/// Convolves floats as the op's attributes describe.
fn convolved(c: &Cx, x: ValueId, filter: ValueId) -> Result<ValueId> {
    let spatial_rank = c.rank(x).saturating_sub(2);
    let orders = axis_orders(c, c.rank(x))?;
    let ints_or_ones =
        |name| Ok::<_, Error>(c.ints(name)?.filter(|ints| !ints.is_empty()).unwrap_or(vec![1; spatial_rank]));
    if c.int("batch_group_count", 1)? != 1 || ints_or_ones("lhs_dilation")?.iter().any(|&dilation| dilation != 1) {
        unsupported!("groups of the batch and a dilated input are not supported");
    }
    let padding = if c.text("padding", "")? == "EXPLICIT" {
        Padding::Explicit(ints_or_ones("explicit_padding")?.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect())
    } else {
        tensors::padding(c, spatial_rank)?
    };
    let filter = c.transpose_by(filter, &orders.filter)?;
    let strides = ints_or_ones("window_strides")?;
    let dilations = ints_or_ones("rhs_dilation")?;
    let window = Window { layout: Layout::ChannelsLast, kernel: c.kernel_of(filter)?, strides, dilations, padding };
    let op = Conv { window, groups: c.int("feature_group_count", 1)?, activation: Activation::None };
    let result = c.emit(op, &[c.transpose_by(x, &orders.input)?, filter])?;

    let rank = spatial_rank + 2;
    let is_permutation = c.axis_set(result, &orders.output)?.len() == rank && orders.output.len() == rank;
    ensure!(is_permutation, "its output's axes are wrong");
    let permutation = orders.output.iter().map(|&axis| c.axis(result, axis)).collect::<Result<Vec<_>>>()?;
    c.transpose(result, &inverse(&permutation))
}

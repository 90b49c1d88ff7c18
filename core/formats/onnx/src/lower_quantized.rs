//! Lowers ONNX's quantized ops, and ONNX Runtime's. Each is its float op between dequantizing and quantizing.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Dequantize, Quantize, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Error, Packing, Result, Type, ValueId};

use crate::codes::dtype_or;
use crate::lower_blocks::{Blocked, numbers_of, scaled_floats};
use crate::lower_nn::{average_pool, axes_from, conv, global_pool, plus_input};

pub const RULES: &[(&str, Rule)] = &[
    ("QuantizeLinear com.microsoft.QuantizeLinear", quantize_linear),
    ("DequantizeLinear com.microsoft.DequantizeLinear", dequantize_linear),
    ("MatMulInteger", |c| c.matmul(centred(c, 0, 2, Along::Rows)?, centred(c, 1, 3, Along::Last)?)),
    ("ConvInteger", |c| conv(c, centred(c, 0, 2, Along::Last)?, centred(c, 1, 3, Along::First)?, None)),
    ("QLinearMatMul", |c| {
        let left = dequantized_input(c, [0, 1, 2], Along::Rows)?;
        let right = dequantized_input(c, [3, 4, 5], Along::Last)?;
        quantized_result(c, c.matmul(left, right)?, 6, Along::Rows)
    }),
    ("QLinearConv", |c| {
        let x = float_input(c, 0)?;
        let filter = dequantized_input(c, [3, 4, 5], Along::First)?;
        quantized_result(c, conv(c, x, filter, dequantized_bias(c, 8)?)?, 6, Along::Last)
    }),
    ("com.microsoft.QGemm", gemm),
    ("com.microsoft.QLinearAdd", |c| {
        quantized_result(c, c.add(float_input(c, 0)?, float_input(c, 3)?)?, 6, Along::Last)
    }),
    ("com.microsoft.QLinearMul", |c| {
        quantized_result(c, c.mul(float_input(c, 0)?, float_input(c, 3)?)?, 6, Along::Last)
    }),
    ("com.microsoft.QLinearSigmoid", |c| on_floats(c, |x| c.unary(Unary::Sigmoid, x))),
    ("com.microsoft.QLinearLeakyRelu", |c| on_floats(c, |x| c.leaky_relu(x, c.float("alpha", 0.01)? as f32))),
    ("com.microsoft.QLinearSoftmax", |c| on_floats(c, |x| softmax(c, x))),
    ("com.microsoft.QLinearGlobalAveragePool", |c| pool(c, |c| global_pool(c, Reduction::Mean, c.x()?))),
    ("com.microsoft.QLinearAveragePool", |c| pool(c, average_pool)),
    ("com.microsoft.QLinearConcat", concat),
    ("com.microsoft.QLinearWhere", |c| {
        let selected = c.select(c.x()?, float_input(c, 1)?, float_input(c, 4)?)?;
        quantized_result(c, selected, 7, Along::Last)
    }),
    ("com.microsoft.MatMulIntegerToFloat", |c| {
        let left = dequantized_input(c, [0, 2, 4], Along::Rows)?;
        let right = dequantized_input(c, [1, 3, 5], Along::Last)?;
        plus_input(c, c.matmul(left, right)?, 6)
    }),
    ("com.microsoft.DynamicQuantizeMatMul", dynamic_matmul),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("DynamicQuantizeLinear", |c| Ok(quantize_dynamically(c)?.into()))];

/// <https://onnx.ai/onnx/operators/onnx__QuantizeLinear.html>
fn quantize_linear(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let scale = c.arg(1)?;
    let precision = dtype_or(c, "precision", c.dtype(scale))?;
    let output_dtype = dtype_or(c, "output_dtype", DType::U8)?;
    let (dtype, bits) = match c.optional(2) {
        Some(zero_point) => {
            let (zero_point, bits) = unpacked(c, zero_point);
            (c.dtype(zero_point), bits)
        }
        None => (output_dtype, 8 * output_dtype.size()),
    };
    if !dtype.is_integer() {
        let dtype = c.optional(2).map_or(dtype, |zero_point| c.dtype(zero_point));
        return refuse_dtype(c, dtype, dtype);
    }
    let precision = if precision.is_float() { precision } else { DType::F32 };
    let (scale, zero_point) = scale_and_zero_point(c, c.cast(scale, precision)?, dtype)?;
    c.emit(Quantize { bits }, &[c.cast(x, precision)?, scale, zero_point])
}

fn dequantize_linear(c: &Cx) -> Result<ValueId> {
    let (integers, _) = unpacked(c, c.x()?);
    let dtype = c.dtype(integers);
    let scale = c.arg(1)?;
    let output_dtype = dtype_or(c, "output_dtype", c.dtype(scale))?;
    let scale = c.cast(scale, output_dtype)?;
    // Only constants of 8-bit floats have been unpacked.
    if dtype.is_float() && integers != c.x()? {
        return dequantize_floats(c, integers, scale);
    }
    if !dtype.is_integer() {
        return refuse_dtype(c, dtype, output_dtype);
    }
    if let Some(blocked) = blocked_weights(c, integers, scale)?.filter(Blocked::fill_bytes) {
        return Ok(c.constant(blocked.floats(output_dtype)?));
    }
    let (scale, zero_point) = scale_and_zero_point(c, scale, dtype)?;
    c.emit(Dequantize { bits: bits_of(c, integers)? }, &[integers, scale, zero_point])
}

/// Floats have no zero point, or one that is 0.
fn dequantize_floats(c: &Cx, numbers: ValueId, scale: ValueId) -> Result<ValueId> {
    let block_size = c.int("block_size", 0)?;
    let axis = c.int("axis", 1)?;
    if c.ty(scale).count() == Some(1) {
        return c.mul(c.cast(numbers, c.dtype(scale))?, c.reshape(scale, vec![])?);
    }
    let axis = c.axis(numbers, axis)?;
    let scale = if block_size > 0 { scale } else { c.lay_along(scale, axis, c.rank(numbers))? };
    scaled_floats(c, numbers, scale, axis, block_size)
}

/// The operands of a `DequantizeLinear` by block, if all are constants.
fn blocked_weights(c: &Cx, integers: ValueId, scale: ValueId) -> Result<Option<Blocked>> {
    let (Some(integers), Some(scales)) = (c.as_constant(integers), c.as_constant(scale)) else { return Ok(None) };
    let Ok(block_size @ 1..) = usize::try_from(c.int("block_size", 0)?) else { return Ok(None) };
    let zero_points = c.optional(2).and_then(|given| c.as_constant(given)).map(numbers_of);
    if zero_points.is_some() != c.optional(2).is_some() || scales.count() <= 1 {
        return Ok(None);
    }
    // A block that is longer than its axis would be padded to its whole size.
    let axis = c.axis(c.x()?, c.int("axis", 1)?)?;
    let block_size = block_size.min(integers.shape()[axis].next_power_of_two());
    Ok(Some(Blocked { integers, axis, block_size, scales, zero_points }))
}

/// The numbers of a constant of a type such as `int4`, or any other value as it is, with the bits that it has.
fn unpacked(c: &Cx, value: ValueId) -> (ValueId, usize) {
    if let Some(constant) = c.as_constant(value)
        && let Some(packing) = Packing::of(constant.dtype())
    {
        return (c.constant(numbers_of(constant)), packing.bits());
    }
    (value, 8 * c.dtype(value).size())
}

fn bits_of(c: &Cx, integers: ValueId) -> Result<usize> {
    let dtype = c.dtype(integers);
    if !dtype.is_integer() {
        unsupported!("{dtype} is not supported as a quantized type");
    }
    Ok(8 * dtype.size())
}

/// Refuses a node for its `quantized` type, and gives a result that still has its shape.
fn refuse_dtype(c: &Cx, quantized: DType, result: DType) -> Result<ValueId> {
    c.defer(Error::unsupported(format!("{quantized} is not supported as a quantized type")));
    c.attr("axis");
    c.attr("block_size");
    Ok(c.opaque(Type::new(result, c.dims(c.x()?))))
}

/// The scale and the zero point, laid out for the first input. A block's are repeated for each of its elements.
fn scale_and_zero_point(c: &Cx, scale: ValueId, quantized: DType) -> Result<(ValueId, ValueId)> {
    let x = c.x()?;
    let axis = c.int("axis", 1)?;
    let block_size = c.int("block_size", 0)?;
    let zero_point = match c.optional(2) {
        Some(given) => {
            let (zero_point, _) = unpacked(c, given);
            zero_point
        }
        None => c.spread(c.scalar(quantized, 0.0)?, c.dims(scale))?,
    };
    let lay_out = |parameter: ValueId| {
        if c.ty(parameter).count() == Some(1) {
            return c.reshape(parameter, vec![Dim::ONE; c.rank(x)]);
        }
        let axis = c.axis(x, axis)?;
        if block_size <= 0 {
            return c.lay_along(parameter, axis, c.rank(x));
        }
        let block_indices = c.div(c.iota(DType::I32, c.dims(x).remove(axis))?, block_size as f64)?;
        c.gather(parameter, block_indices, axis, 0)
    };
    Ok((lay_out(scale)?, lay_out(zero_point)?))
}

/// The first input as bytes whose range just holds its elements and 0, with their scale and zero point.
fn quantize_dynamically(c: &Cx) -> Result<[ValueId; 3]> {
    let x = c.x()?;
    let axes = axes_from(c, x, 0);
    let least = c.binary(Binary::Min, c.reduce(Reduction::Min, x, &axes, false)?, 0.0)?;
    let most = c.binary(Binary::Max, c.reduce(Reduction::Max, x, &axes, false)?, 0.0)?;
    let is_all_zeros = c.binary(Binary::Equal, least, most)?;
    let scale = c.select(is_all_zeros, 1.0, c.div(c.sub(most, least)?, 255.0)?)?;
    let exact_zero_point = c.clamp(c.sub(0.0, c.div(least, scale)?)?, 0.0, 255.0)?;
    let zero_point = c.cast(c.unary(Unary::Round, exact_zero_point)?, DType::U8)?;
    Ok([quantize(c, x, scale, zero_point)?, scale, zero_point])
}

/// The axis that a vector of scales or zero points runs along.
#[derive(Clone, Copy)]
enum Along {
    First,
    Rows,
    Last,
}

/// Gives a scale or a zero point the `rank` of its tensor.
fn lay_out(c: &Cx, parameter: ValueId, along: Along, rank: usize) -> Result<ValueId> {
    if c.ty(parameter).count() == Some(1) {
        return c.reshape(parameter, vec![Dim::ONE; rank]);
    }
    match along {
        Along::First if c.rank(parameter) == 1 => c.lay_along(parameter, 0, rank),
        Along::Rows if c.rank(parameter) == 1 => c.with_rank(c.unsqueeze(parameter, &[1])?, rank),
        _ => c.with_rank(parameter, rank),
    }
}

fn quantize(c: &Cx, x: ValueId, scale: ValueId, zero_point: ValueId) -> Result<ValueId> {
    let op = Quantize { bits: bits_of(c, zero_point)? };
    c.emit(op, &[x, c.with_rank(scale, c.rank(x))?, c.with_rank(zero_point, c.rank(x))?])
}

fn dequantize(c: &Cx, integers: ValueId, scale: ValueId, zero_point: Option<ValueId>, along: Along) -> Result<ValueId> {
    let zero_point = match zero_point {
        Some(zero_point) => zero_point,
        None => c.scalar(c.dtype(integers), 0.0)?,
    };
    let zero_point = lay_out(c, zero_point, along, c.rank(integers))?;
    let scale = lay_out(c, c.cast(scale, DType::F32)?, along, c.rank(integers))?;
    // One of the two may be single where the other is not.
    let dims = if c.ty(zero_point).count() == Some(1) { c.dims(scale) } else { c.dims(zero_point) };
    let op = Dequantize { bits: bits_of(c, integers)? };
    c.emit(op, &[integers, c.spread(scale, dims.clone())?, c.spread(zero_point, dims)?])
}

/// The floats of an input, given the positions of it, its scale and its zero point.
fn dequantized_input(c: &Cx, [integers, scale, zero_point]: [usize; 3], along: Along) -> Result<ValueId> {
    dequantize(c, c.arg(integers)?, c.arg(scale)?, c.optional(zero_point), along)
}

/// Like `dequantized_input`, for an input that has one scale, or one for each column.
pub fn dequantized_by_column(c: &Cx, positions: [usize; 3]) -> Result<ValueId> {
    dequantized_input(c, positions, Along::Last)
}

/// The floats of the input at `position`, which its scale and its zero point follow.
fn float_input(c: &Cx, position: usize) -> Result<ValueId> {
    dequantized_input(c, [position, position + 1, position + 2], Along::Last)
}

/// An input less its zero point, as `int32`.
fn centred(c: &Cx, position: usize, zero_point_position: usize, along: Along) -> Result<ValueId> {
    let integers = c.arg(position)?;
    let unit_scale = c.scalar(DType::F32, 1.0)?;
    c.cast(dequantize(c, integers, unit_scale, c.optional(zero_point_position), along)?, DType::I32)
}

/// The floats of the bias at `position`, if it is given. Its scale is the product of the input's and the weights'.
fn dequantized_bias(c: &Cx, position: usize) -> Result<Option<ValueId>> {
    let input_scale = c.flatten(c.arg(1)?)?;
    let weight_scale = c.arg(4)?;
    let scale = c.mul(input_scale, weight_scale)?;
    c.optional(position).map(|bias| dequantize(c, bias, scale, None, Along::Last)).transpose()
}

/// Quantizes a result. Its zero point follows its scale among the inputs, or else is 0 in the first input's type.
fn quantized_result(c: &Cx, x: ValueId, scale_position: usize, along: Along) -> Result<ValueId> {
    let zero_point = match c.optional(scale_position + 1) {
        Some(zero_point) => zero_point,
        None => c.scalar(c.dtype(c.x()?), 0.0)?,
    };
    let scale = lay_out(c, c.cast(c.arg(scale_position)?, DType::F32)?, along, c.rank(x))?;
    quantize(c, x, scale, lay_out(c, zero_point, along, c.rank(x))?)
}

/// Lowers a node that has one quantized operand, and then its result's scale and zero point.
fn on_floats(c: &Cx, op: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    quantized_result(c, op(float_input(c, 0)?)?, 3, Along::Last)
}

/// The result stays a float unless the node gives a scale for it.
fn gemm(c: &Cx) -> Result<ValueId> {
    let transposes_weights = c.flag("transB")?;
    let weights = dequantized_input(c, [3, 4, 5], if transposes_weights { Along::First } else { Along::Last })?;
    let mut y = c.matmul_transposed((float_input(c, 0)?, c.flag("transA")?), (weights, transposes_weights))?;
    if let Some(bias) = dequantized_bias(c, 6)? {
        y = c.add(y, bias)?;
    }
    let alpha = c.float("alpha", 1.0)?;
    if alpha != 1.0 {
        y = c.mul(y, alpha)?;
    }
    if c.optional(7).is_some() { quantized_result(c, y, 7, Along::Last) } else { Ok(y) }
}

/// The node says which opset's `Softmax` it stands for. Before 13, the axis is flattened with all that follow it.
fn softmax(c: &Cx, x: ValueId) -> Result<ValueId> {
    let axis = c.axis(x, c.int("axis", -1)?)?;
    if c.int("opset", 13)? >= 13 {
        return c.softmax(x, axis as i64, false);
    }
    let dims = c.dims(x);
    let rows = c.reshape(x, [&dims[..axis], &[Dim::product(&dims[axis..])]].concat())?;
    c.reshape(c.softmax(rows, -1, false)?, dims)
}

/// Applies the `rule` of a pool on floats, which takes the channels first.
fn pool(c: &Cx, rule: Rule) -> Result<ValueId> {
    on_floats(c, |x| {
        let channel_axis = c.axis(x, if c.flag("channels_last")? { -1 } else { 1 })?;
        let pooled = c.with_inputs(&[c.move_axis(x, channel_axis, 1)?], rule)?;
        c.move_axis(pooled, 1, channel_axis)
    })
}

/// The result's scale and zero point come first, and then three inputs for each part.
fn concat(c: &Cx) -> Result<ValueId> {
    let positions = (2..c.node.inputs.len()).step_by(3);
    let parts = positions.map(|position| float_input(c, position)).collect::<Result<Vec<_>>>()?;
    quantized_result(c, c.concat(&parts, c.required_int("axis")?)?, 0, Along::Last)
}

/// The input is rounded to bytes as it comes, and then multiplied by quantized weights.
fn dynamic_matmul(c: &Cx) -> Result<ValueId> {
    let [bytes, scale, zero_point] = quantize_dynamically(c)?;
    let rank = c.rank(bytes);
    let x = c.emit(Dequantize { bits: 8 }, &[bytes, c.with_rank(scale, rank)?, c.with_rank(zero_point, rank)?])?;
    let weights = dequantized_input(c, [1, 2, 3], Along::Last)?;
    plus_input(c, c.matmul(x, weights)?, 4)
}

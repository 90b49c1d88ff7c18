//! A quantized op is lowered as the float op, between dequantizing its inputs and quantizing its outputs.

use tensorlathe_builder::{Builder, reshaped};
use tensorlathe_format::lower::QuantizedTypes;
use tensorlathe_format::source::{self, Graph, Node, StoredBlocks, Value};
use tensorlathe_ir::prim::Arithmetic;
use tensorlathe_ir::{BlockMatrix, Constant, DType, Quantization, Result, StoredForm, ValueId};

use crate::lower_integer_lstm::is_integer_lstm;

pub const QUANTIZED_TYPES: QuantizedTypes =
    QuantizedTypes { decode: dequantize_inputs, encode: quantize_results, arithmetic };

/// These ops take integers as they are.
const RAW: &str = "CAST BITCAST SHAPE RANK IF WHILE Variable VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE DENSIFY";
/// These ops copy their input's integers, which then have the output's scale and zero point.
const COPYING: &str = "RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE GATHER GATHER_ND TILE REVERSE_V2 \
    BROADCAST_TO DEPTH_TO_SPACE SPACE_TO_DEPTH MAX_POOL_2D AVERAGE_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR";
/// In these ops, 32-bit and 64-bit integers are biases. Elsewhere they are sizes and indices, whatever scale they have.
const BIASED: &str = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV LSTM UNIDIRECTIONAL_SEQUENCE_LSTM";

fn is_among(node: &Node, ops: &str) -> bool {
    ops.split_whitespace().any(|op| op == node.op)
}

/// How LiteRT's reference kernel for `node` rounds.
fn arithmetic(graph: &Graph, node: &Node) -> Arithmetic {
    let is_float =
        |value: Option<source::ValueId>| value.is_none_or(|value| graph[value].stored.dtype == Some(DType::F32));
    let gives_floats = is_float(node.outputs.first().copied());
    match node.op.as_str() {
        "FULLY_CONNECTED" => Arithmetic::FloatAway,
        "CONCATENATION" => Arithmetic::FloatRatio,
        "QUANTIZE" if is_float(node.inputs.first().copied().flatten()) => Arithmetic::FloatAway,
        // These may have hybrid kernels.
        "CONV_2D" | "BATCH_MATMUL" if gives_floats => Arithmetic::FloatAway,
        _ if gives_floats || is_integer_lstm(graph, node) => Arithmetic::Float,
        _ => Arithmetic::FixedPoint,
    }
}

/// The quantization with which `node` reads or writes `value`, unless it takes the integers as they are.
fn quantization_of(node: &Node, value: &Value, dtype: DType) -> Result<Option<Quantization>> {
    let Some(stored) = &value.quantization else { return Ok(None) };
    let stands_for_floats = dtype.size() <= 2 || is_among(node, BIASED) || node.op.ends_with("QUANTIZE");
    if !stands_for_floats || is_among(node, RAW) {
        return Ok(None);
    }
    if !dtype.is_integer() {
        unsupported!("{dtype} is not supported as a quantized type");
    }
    let shape = value.stored.shape.as_deref().unwrap_or_default();
    stored.quantization(dtype, shape).map(Some).map_err(|error| error.within(format!("tensor \"{}\"", value.name)))
}

/// Replaces each quantized input by the floats that it stands for.
fn dequantize_inputs(b: &Builder, graph: &Graph, node: &Node, inputs: &mut [Option<ValueId>]) -> Result<()> {
    for (input, source_input) in inputs.iter_mut().zip(&node.inputs) {
        if let (Some(input), Some(source_input)) = (input, source_input) {
            *input = dequantized(b, graph, node, *input, &graph[*source_input])?;
        }
    }
    Ok(())
}

/// What the float op takes for `input`, which was lowered from the file's `tensor`.
fn dequantized(b: &Builder, graph: &Graph, node: &Node, input: ValueId, tensor: &Value) -> Result<ValueId> {
    if b.variable(input).is_some() && tensor.quantization.is_some() && !is_among(node, RAW) {
        if !is_integer_lstm(graph, node) {
            unsupported!("of the layers whose state is quantized, only LSTMs in one direction are supported");
        }
        return Ok(input);
    }
    let integers = unpacked(b, input);
    if let Some(blocks) = &tensor.blocks {
        let Some(integers) = b.as_constant(integers) else { unsupported!("only constants can be quantized by block") };
        return Ok(b.constant(block_floats(&integers, blocks, node.op != "DEQUANTIZE")?));
    }
    let Some(mut quantization) = quantization_of(node, tensor, b.dtype(integers))? else { return Ok(input) };
    let output = node.outputs.first().map(|&value| &graph[value]);
    if is_among(node, COPYING)
        && quantization.is_single()
        && let Some(output) = output
        && let Some(of_output) = quantization_of(node, output, quantization.dtype)?
        && of_output.is_single()
    {
        quantization = of_output;
    }
    // An op that has integer weights and gives floats runs as a hybrid kernel.
    let gives_floats = output.is_some_and(|output| output.stored.dtype == Some(DType::F32));
    if gives_floats
        && node.op != "DEQUANTIZE"
        && let Some(values) = b.as_constant(integers)
    {
        return b.stored_form(StoredForm { values, quantization: Some(quantization), is_hybrid: true });
    }
    b.dequantize(integers, &quantization)
}

/// The floats that `integers` stand for, with a scale for each block of their last axis.
#[inline(never)]
fn block_floats(integers: &Constant, blocks: &StoredBlocks, is_hybrid: bool) -> Result<Constant> {
    let StoredBlocks { block_size, scales } = blocks;
    let columns = integers.shape().last().copied().unwrap_or(0);
    let fits = integers.dtype() == DType::I8 && columns > 0 && columns.is_multiple_of(*block_size);
    ensure!(fits, "{} cannot be in blocks of {block_size}", integers.ty());
    let scales = reshaped(scales, &[(integers.count() / columns as u64) as usize, columns / block_size])?;
    let matrix = BlockMatrix { is_hybrid, ..BlockMatrix::of_integers(integers, *block_size, scales, None)? };
    reshaped(&Constant::of_blocks(DType::F32, matrix)?, integers.shape())
}

/// The integers of a constant whose type is packed, such as `int4`. Any other value stays as it is.
fn unpacked(b: &Builder, value: ValueId) -> ValueId {
    if !b.dtype(value).is_numeric()
        && let Some(constant) = b.as_constant(value)
        && let Some(stored_form) = constant.stored_form()
    {
        return b.constant(stored_form.values.clone());
    }
    value
}

/// Quantizes each float result whose tensor in the file is quantized.
fn quantize_results(b: &Builder, graph: &Graph, node: &Node, results: &mut [ValueId]) -> Result<()> {
    for (result, &output) in results.iter_mut().zip(&node.outputs) {
        if !b.dtype(*result).is_float() {
            continue;
        }
        let tensor = &graph[output];
        let dtype = tensor.stored.dtype.unwrap_or(DType::F32);
        match quantization_of(node, tensor, dtype)? {
            Some(quantization) => *result = b.quantize(*result, &quantization)?,
            None => ensure!(dtype.is_float(), "its output \"{}\" is {dtype}, and has no scale", tensor.name),
        }
    }
    Ok(())
}

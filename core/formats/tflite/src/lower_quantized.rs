//! A quantized op is lowered as the float op, between dequantizing its inputs and quantizing its outputs.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::QuantizedTypes;
use tensorlathe_format::source::{Graph, Node, Value};
use tensorlathe_ir::{DType, Quantization, Result, StoredForm, ValueId};

use crate::integer_lstm::is_integer_lstm;

pub const QUANTIZED_TYPES: QuantizedTypes = QuantizedTypes { decode, encode };

/// These take integers as they are.
const RAW: &str = "CAST BITCAST SHAPE RANK IF WHILE Variable VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE DENSIFY";
/// These give their input's integers the output's grid.
const COPYING: &str = "RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE GATHER GATHER_ND TILE REVERSE_V2 \
    BROADCAST_TO DEPTH_TO_SPACE SPACE_TO_DEPTH MAX_POOL_2D AVERAGE_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR";
/// In these, 32-bit and 64-bit integers are biases. Elsewhere they are sizes and indices, whatever scale they have.
const BIASED: &str = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV LSTM UNIDIRECTIONAL_SEQUENCE_LSTM";

fn is_among(node: &Node, ops: &str) -> bool {
    ops.split_whitespace().any(|op| op == node.op)
}

fn quantization_of(node: &Node, value: &Value, dtype: DType) -> Result<Option<Quantization>> {
    let is_taken = dtype.size() <= 2 || is_among(node, BIASED) || node.op.ends_with("QUANTIZE");
    let Some(own) = value.quantization.as_ref().filter(|_| is_taken && !is_among(node, RAW)) else { return Ok(None) };
    if !dtype.is_integer() {
        unsupported!("{dtype} is not supported as a quantized type");
    }
    let shape = value.stored.shape.as_deref().unwrap_or_default();
    own.quantization(dtype, shape).map(Some).map_err(|error| error.within(format!("tensor \"{}\"", value.name)))
}

fn decode(b: &Builder, graph: &Graph, node: &Node, inputs: &mut [Option<ValueId>]) -> Result<()> {
    let output = node.outputs.first().map(|&value| &graph[value]);
    let gives_floats = output.is_some_and(|own| own.stored.dtype == Some(DType::F32));
    for (input, stored) in inputs.iter_mut().zip(&node.inputs) {
        let (Some(input), Some(stored)) = (input, stored.map(|value| &graph[value])) else { continue };
        if b.variable(*input).is_some() && stored.quantization.is_some() && !is_among(node, RAW) {
            if !is_integer_lstm(graph, node) {
                unsupported!("of the layers whose state is quantized, only LSTMs in one direction are supported");
            }
            continue;
        }
        let unpacked = b.as_constant(*input).and_then(|own| Some(own.stored_form()?.values.clone()));
        let q = unpacked.filter(|_| !b.dtype(*input).is_numeric()).map_or(*input, |values| b.constant(values));
        let Some(mut quantization) = quantization_of(node, stored, b.dtype(q))? else { continue };
        if let Some(output) = output.filter(|_| is_among(node, COPYING) && quantization.is_single()) {
            quantization = quantization_of(node, output, quantization.dtype)?
                .filter(Quantization::is_single)
                .unwrap_or(quantization);
        }
        *input = match b.as_constant(q).filter(|_| gives_floats && node.op != "DEQUANTIZE") {
            Some(values) => b.stored_form(StoredForm { values, quantization: Some(quantization), is_hybrid: true })?,
            None => b.dequantize(q, &quantization)?,
        };
    }
    Ok(())
}

fn encode(b: &Builder, graph: &Graph, node: &Node, results: &mut [ValueId]) -> Result<()> {
    for (result, &value) in results.iter_mut().zip(&node.outputs).filter(|(own, _)| b.dtype(**own).is_float()) {
        let dtype = graph[value].stored.dtype.unwrap_or(DType::F32);
        match quantization_of(node, &graph[value], dtype)? {
            Some(quantization) => *result = b.quantize(*result, &quantization)?,
            None => ensure!(dtype.is_float(), "its output \"{}\" is {dtype}, and has no scale", graph[value].name),
        }
    }
    Ok(())
}

//! Quantized types. As the specification defines it, an op on them dequantizes, computes in floats, and quantizes.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::QuantizedTypes;
use tensorlathe_format::source::{Attr, Graph, Node, Value};
use tensorlathe_ir::prim::Arithmetic;
use tensorlathe_ir::{Quantization, Result, ValueId};

pub const QUANTIZED_TYPES: QuantizedTypes = QuantizedTypes { decode, encode, arithmetic: |_, _| Arithmetic::Float };

/// Ops that hand integers on, or read them as such.
const ON_INTEGERS: [&str; 6] = ["while", "if", "case", "optimization_barrier", "bitcast_convert", "get_dimension_size"];

/// The scale and zero point of one of a node's tensors, if the node computes on the real numbers that it stands for.
fn quantization_of(node: &Node, value: &Value) -> Result<Option<Quantization>> {
    if ON_INTEGERS.contains(&node.op.trim_start_matches("stablehlo.")) || node.op == "XlaCallModule" {
        return Ok(None);
    }
    let (Some(stored), Some(dtype)) = (&value.quantization, value.stored.dtype) else { return Ok(None) };
    if !dtype.is_integer() || !node.regions.is_empty() {
        unsupported!("this is not supported on quantized {dtype}");
    }
    let quantization = stored.quantization(dtype, value.stored.shape.as_deref().unwrap_or_default());
    quantization.map(Some).map_err(|error| error.within(format!("tensor \"{}\"", value.name)))
}

/// Dequantizes a node's quantized inputs, before its rule runs.
fn decode(b: &Builder, graph: &Graph, node: &Node, inputs: &mut [Option<ValueId>]) -> Result<()> {
    for (input, stored) in inputs.iter_mut().zip(&node.inputs) {
        let (Some(input), Some(stored)) = (input, stored) else { continue };
        if let Some(quantization) = quantization_of(node, &graph[*stored])? {
            // Text spells a constant's integers without their sign.
            *input = b.dequantize(b.cast(*input, quantization.dtype)?, &quantization)?;
        }
    }
    Ok(())
}

/// Quantizes a rule's results, and clamps them if their type has a narrower range than its integers.
fn encode(b: &Builder, graph: &Graph, node: &Node, results: &mut [ValueId]) -> Result<()> {
    for (result, &value) in results.iter_mut().zip(&node.outputs) {
        let Some(quantization) = quantization_of(node, &graph[value])? else { continue };
        *result = b.quantize(*result, &quantization)?;
        if let Some([low, high]) = node.attr("storage_range").and_then(Attr::as_list)
            && let Some((low, high)) = low.as_int().zip(high.as_int())
        {
            *result = b.clamp(*result, low as f64, high as f64)?;
        }
    }
    Ok(())
}

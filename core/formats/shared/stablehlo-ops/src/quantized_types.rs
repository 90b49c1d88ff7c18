//! Quantized types. As the specification defines it, an op on them dequantizes, computes in floats, and quantizes.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::QuantizedTypes;
use tensorlathe_format::source::{Graph, Node, Value};
use tensorlathe_ir::{Quantization, Result, ValueId};

pub const QUANTIZED_TYPES: QuantizedTypes = QuantizedTypes { decode, encode };

/// Ops that hand integers on, or read them as such.
const RAW: [&str; 6] = ["while", "if", "case", "optimization_barrier", "bitcast_convert", "get_dimension_size"];

fn quantization_of(node: &Node, value: &Value) -> Result<Option<Quantization>> {
    let is_taken = !RAW.contains(&node.op.trim_start_matches("stablehlo.")) && node.op != "XlaCallModule";
    let (Some(own), Some(dtype), true) = (&value.quantization, value.stored.dtype, is_taken) else { return Ok(None) };
    if !dtype.is_integer() || !node.regions.is_empty() {
        unsupported!("this is not supported on quantized {dtype}");
    }
    let quantization = own.quantization(dtype, value.stored.shape.as_deref().unwrap_or_default());
    quantization.map(Some).map_err(|error| error.within(format!("tensor \"{}\"", value.name)))
}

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

fn encode(b: &Builder, graph: &Graph, node: &Node, results: &mut [ValueId]) -> Result<()> {
    for (result, &value) in results.iter_mut().zip(&node.outputs) {
        let Some(quantization) = quantization_of(node, &graph[value])? else { continue };
        *result = b.quantize(*result, &quantization)?;
        let range = node.attr("storage_range").and_then(|own| own.as_list()).unwrap_or_default();
        if let [Some(low), Some(high)] = range.iter().map(|own| own.as_int()).collect::<Vec<_>>()[..] {
            *result = b.clamp(*result, low as f64, high as f64)?;
        }
    }
    Ok(())
}

//! Changes between `int8` and `uint8`. Moving the integers and the zero point by 128 leaves the values as they are.

use tensorlathe_builder::quantized_form;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Graph, Node, Quantization, Result, StoredForm, ValueId};

use super::converts_bytes;
use crate::rewriting::{Rewriter, any_node, rewrite, rewrite_all};

/// The weights of a convolution or a matmul, if they are quantized to whole bytes, and their quantization.
fn quantized_weights<'a>(graph: &'a Graph, node: &Node) -> Option<(&'a Constant, &'a Quantization)> {
    if !matches!(node.op, Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_)) {
        return None;
    }
    let weights = graph.constant(*node.operands.get(1)?)?;
    let stored_form = weights.stored_form().filter(|stored_form| stored_form.values.packing().is_none())?;
    Some((weights, stored_form.quantization.as_ref()?))
}

/// Stores `int8` weights as `uint8`. On x86 without VNNI, ONNX Runtime's sums with `int8` weights saturate.
pub fn unsigned_weights(graph: &Graph) -> Result<Graph> {
    rewrite_all(graph, |r, node, operands| {
        let Some((weights, quantization)) = quantized_weights(graph, node) else { return Ok(None) };
        let Some(unsigned) = quantization.in_dtype(DType::U8) else { return Ok(None) };
        let is_hybrid = weights.stored_form().is_some_and(|stored_form| stored_form.is_hybrid);
        let mut operands = operands.to_vec();
        operands[1] = r.stored_form(StoredForm { is_hybrid, ..quantized_form(weights, unsigned)? })?;
        r.emit_all(node.op.clone(), &operands).map(Some)
    })
}

/// Computes in `int8` what is quantized as `uint8`, unless some weights only suit TFLite's `uint8` kernels.
pub fn signed(graph: &Graph) -> Result<Graph> {
    if any_node(graph, &has_asymmetric_unsigned_weights) {
        return Ok(graph.clone());
    }
    rewrite(graph, |r, node, operands| convert_through_int8(r, &node.op, operands))
}

fn has_asymmetric_unsigned_weights(graph: &Graph, node: &Node) -> bool {
    let Some((_, quantization)) = quantized_weights(graph, node) else { return false };
    quantization.dtype == DType::U8 && quantization.is_single() && quantization.zero_points != [128]
}

/// Rounds the floats on the other side of a `Quantize` to `uint8`, or a `Dequantize` from it, to `int8`. Where the two
/// follow each other, no `uint8` is left.
fn convert_through_int8(r: &Rewriter, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    if !converts_bytes(op) {
        return Ok(None);
    }
    let Some(unsigned) = r.quantization_of(operands) else { return Ok(None) };
    if unsigned.dtype != DType::U8 || !unsigned.is_single() {
        return Ok(None);
    }
    let Some(signed) = unsigned.in_dtype(DType::I8) else { return Ok(None) };
    let x = operands[0];
    if matches!(op, Prim::Quantize(_)) {
        return r.quantize(r.fake_quantize(x, &signed)?, &unsigned).map(Some);
    }
    let floats = match r.producer(x) {
        Some((Prim::Quantize(_), quantize_operands)) if quantize_operands[1..] == operands[1..] => quantize_operands[0],
        _ => r.dequantize(x, &unsigned)?,
    };
    r.fake_quantize(floats, &signed).map(Some)
}

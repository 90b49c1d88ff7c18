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
        let is_hybrid = weights.is_hybrid();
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
    rewrite(graph, |r, node, operands| convert_through(r, &node.op, operands, DType::I8))
}

/// Computes in `uint8` what is quantized as `int8`. On x86, ONNX Runtime has integer kernels only for those, and changes
/// the sign itself only of a tensor that has one consumer.
pub fn unsigned(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| convert_through(r, &node.op, operands, DType::U8))
}

fn has_asymmetric_unsigned_weights(graph: &Graph, node: &Node) -> bool {
    let Some((_, quantization)) = quantized_weights(graph, node) else { return false };
    quantization.dtype == DType::U8 && quantization.is_single() && quantization.zero_points != [128]
}

/// Rounds to `dtype` the floats on the other side of a `Quantize` to bytes of the other sign, or of a `Dequantize` from
/// those. Where the two follow each other, no such bytes are left.
fn convert_through(r: &Rewriter, op: &Prim, operands: &[ValueId], dtype: DType) -> Result<Option<ValueId>> {
    if !converts_bytes(op) {
        return Ok(None);
    }
    let Some(given) = r.quantization_of(operands) else { return Ok(None) };
    if given.dtype == dtype || !given.is_single() {
        return Ok(None);
    }
    let Some(wanted) = given.in_dtype(dtype) else { return Ok(None) };
    let x = operands[0];
    if matches!(op, Prim::Quantize(_)) {
        return r.quantize(r.fake_quantize(x, &wanted)?, &given).map(Some);
    }
    // The integers may have been made with another scale than they are read with, as those of a tilted pooling are.
    let integers = match r.producer(x) {
        Some((quantize @ Prim::Quantize(_), quantize_operands))
            if converts_bytes(&quantize)
                && let Some(made_with) =
                    r.quantization_of(&quantize_operands).and_then(|made| made.in_dtype(dtype)) =>
        {
            r.quantize(quantize_operands[0], &made_with)?
        }
        _ => r.quantize(r.dequantize(x, &given)?, &wanted)?,
    };
    r.dequantize(integers, &wanted).map(Some)
}

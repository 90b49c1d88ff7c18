//! Brings the other ways in which a source may compute on integers into the form that targets expect.

use tensorlathe_ir::prim::{Gather, Prim};
use tensorlathe_ir::{Constant, DType, Graph, Quantization, Result, StoredForm, ValueId};

use crate::decompose;
use crate::rewriting::{Rewriter, rewrite};

/// Makes a product of integers that is then cast a product of dequantized values, and looks rows up before they are
/// dequantized.
pub fn normalize(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match &node.op {
        Prim::Cast(cast) if cast.to == DType::F32 && r.dtype(operands[0]) == DType::I32 => {
            product_in_floats(r, operands[0])
        }
        Prim::Gather(gather) => gather_then_dequantize(r, gather, operands[0], operands[1]),
        // LiteRT joins narrow integers only if they share a scale and a zero point, and these have none.
        Prim::Concat(_) if matches!(r.dtype(operands[0]), DType::I8 | DType::U8 | DType::I16) => {
            let dtype = r.dtype(operands[0]);
            decompose::widened(r, &node.op, operands, dtype, DType::I32, dtype).map(Some)
        }
        _ => Ok(None),
    })
}

/// The matmul or convolution that gives the integers `product`, in `float32`, if all its operands are quantized.
fn product_in_floats(r: &Rewriter, product: ValueId) -> Result<Option<ValueId>> {
    let Some((op @ (Prim::MatMul(_) | Prim::Conv(_)), operands)) = r.producer(product) else { return Ok(None) };
    let floats: Option<Vec<ValueId>> = operands.iter().map(|&operand| dequantized_form(r, operand)).collect();
    let Some(floats) = floats else { return Ok(None) };
    r.emit(op, &floats).map(Some)
}

/// The floats that equal `integers`, if those are a quantized constant or were cast from dequantized values.
fn dequantized_form(r: &Rewriter, integers: ValueId) -> Option<ValueId> {
    match r.producer(integers)? {
        (Prim::Const(constant), _) if constant.is_quantized() => r.cast(integers, DType::F32).ok(),
        (Prim::Cast(_), operands) => {
            let floats = operands[0];
            matches!(r.producer(floats)?, (Prim::Dequantize(_), _)).then_some(floats)
        }
        _ => None,
    }
}

/// Gathers from the integers of a quantized table, so that only what is picked has to be dequantized.
fn gather_then_dequantize(r: &Rewriter, gather: &Gather, table: ValueId, indices: ValueId) -> Result<Option<ValueId>> {
    let stored_form = r.as_constant(table).and_then(|table| table.stored_form().cloned());
    let Some(StoredForm { values: integers, quantization: Some(quantization), .. }) = stored_form else {
        return Ok(None);
    };
    // Integers of fewer bits would have to be unpacked first. A target has ops for such tables, or decodes them.
    if r.dtype(table) != DType::F32 || quantization.bits() > 8 || integers.packing().is_some() {
        return Ok(None);
    }
    let gather_from = |constant: Constant| r.emit(gather.clone(), &[r.constant(constant), indices]);
    if quantization.is_single() {
        return r.dequantize(gather_from(integers)?, &quantization).map(Some);
    }

    // Where each row has a scale and all share the zero point, the scales are gathered too.
    let gathers_scaled_rows = gather.axis == 0 && quantization.axis == 0;
    if !gathers_scaled_rows
        || quantization.zero_points.iter().any(|&zero_point| zero_point != quantization.zero_points[0])
    {
        return Ok(None);
    }
    let [scales, _] = quantization.tensors(integers.shape().len())?;
    let unit_scale = Quantization::single(quantization.dtype, 1.0, quantization.zero_points[0]);
    let unscaled = r.dequantize(gather_from(integers)?, &unit_scale)?;
    r.mul(unscaled, gather_from(scales.into())?).map(Some)
}

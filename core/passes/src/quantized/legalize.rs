//! Expresses a `Quantize` or a `Dequantize` in what a target has.

use tensorlathe_ir::prim::{Dequantize, Prim, Quantize};
use tensorlathe_ir::{Result, ValueId};

use crate::rewriting::Rewriter;

/// Replaces a `Quantize` or a `Dequantize` that has fewer bits than its type. If it is not `is_native` to the target,
/// it is replaced by its arithmetic.
pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], is_native: bool) -> Result<Option<ValueId>> {
    if !is_native {
        return r.quantization_as_arithmetic(op, operands).map(Some);
    }
    let x = operands[0];
    let scale = operands[1];
    let zero_point = operands[2];
    let dtype = r.dtype(zero_point);
    let bits = 8 * dtype.size();
    match op {
        Prim::Dequantize(dequantize) if dequantize.bits < bits => r.emit(Dequantize { bits }, operands).map(Some),
        // It is quantized to the whole type, and clamped to the narrower range. Each step of that is a quantized op.
        Prim::Quantize(quantize) if quantize.bits < bits => {
            let (lowest, highest) = quantize.bounds(dtype);
            let round = |x| r.fake_quantize_by(x, [scale, zero_point], bits, false);
            let rounded = round(x)?;
            let raised = round(r.max(rounded, r.real(lowest, scale, zero_point)?)?)?;
            let clamped = r.min(raised, r.real(highest, scale, zero_point)?)?;
            r.emit(Quantize { bits }, &[clamped, scale, zero_point]).map(Some)
        }
        _ => Ok(None),
    }
}

//! Lets the ops that only move elements move bytes.

use tensorlathe_ir::prim::{Integer, PadMode, Prim};
use tensorlathe_ir::{Result, ValueId};

use super::bytes::{Bytes, Context};
use crate::quantized::only_moves;

/// Runs a move on the bytes that its operands were dequantized from, and dequantizes its result.
pub fn before_dequantizing(context: &Context, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let r = context.r;
    let is_move = only_moves(op, Some(0.0)) || matches!(op, Prim::Concat(_) | Prim::GatherNd(_));
    if !is_move || operands.iter().all(|&operand| r.as_constant(operand).is_some()) {
        return Ok(None);
    }
    let Some(first) = context.bytes_behind(operands[0]) else { return Ok(None) };
    // A device that has no integer kernels at all would gain nothing.
    let ty = r.ty(first.value);
    if !context.has_kernel(&Integer::Table.into(), &[&ty, &ty]) || !context.has_kernel(op, &[&ty]) {
        return Ok(None);
    }
    let mut moved = operands.to_vec();
    moved[0] = first.value;
    match op {
        Prim::Concat(_) => {
            for part in &mut moved[1..] {
                let is_alike = |bytes: &Bytes| bytes.dtype == first.dtype && bytes.affine == first.affine;
                let Some(bytes) = context.bytes_behind(*part).filter(is_alike) else { return Ok(None) };
                *part = bytes.value;
            }
        }
        Prim::Pad(pad) if pad.mode == PadMode::Constant => {
            let Some(fill) = context.scalar(operands[1]).and_then(|fill| integer_for(fill, &first)) else {
                return Ok(None);
            };
            moved[1] = r.reshape(r.scalar(first.dtype, fill)?, r.dims(operands[1]))?;
        }
        Prim::Pad(_) if operands.len() > 1 => return Ok(None),
        _ => {}
    }
    r.dequantize(r.emit(op.clone(), &moved)?, &first.quantization()).map(Some)
}

/// The integer that stands for just this number among `bytes`, if there is one.
fn integer_for(number: f32, bytes: &Bytes) -> Option<f64> {
    let steps = (number / bytes.affine.scale).round();
    let integer = f64::from(steps) + f64::from(bytes.affine.zero_point);
    let (lowest, highest) = bytes.dtype.range();
    (steps * bytes.affine.scale == number && (lowest..=highest).contains(&integer)).then_some(integer)
}

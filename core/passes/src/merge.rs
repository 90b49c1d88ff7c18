//! Merges ops that move data with their neighbours.
//!
//! Pads, slices and quantized moves that follow each other become one. A gather from what was just stacked becomes the
//! part that it picks. A broadcast is dropped where an elementwise op does it by itself.

use tensorlathe_ir::prim::{Binary, Pad, PadMode, Prim, Slice, SliceAxis};
use tensorlathe_ir::{Graph, Result, Type, ValueId};

use crate::rewriting::{Matcher, Rewriter, rewrite};

pub fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        let result_type = || graph.ty(node.results[0]);
        match &node.op {
            Prim::Pad(pad) => merge_pads(r, pad, operands),
            Prim::Slice(slice) => Ok(merge_slices(r, slice, operands[0])),
            op @ (Prim::Reshape(_) | Prim::Transpose(_)) => match before_exact_requantization(r, op, operands[0]) {
                Some(x) => r.emit(op.clone(), &[x]).map(Some),
                None => Ok(None),
            },
            Prim::Gather(gather) => match gathered_part(r, gather.axis, operands[0], operands[1]) {
                Some(part) => r.reshape(r.cast(part, result_type().dtype)?, result_type().dims.clone()).map(Some),
                None => Ok(None),
            },
            Prim::Binary(Binary::PRelu) => Ok(None),
            op @ (Prim::Binary(_) | Prim::Select(_)) => drop_broadcasts(r, op, operands, result_type()),
            _ => Ok(None),
        }
    })
}

/// Makes two pads with the same constant one.
fn merge_pads(r: &Rewriter, second: &Pad, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let Some((Prim::Pad(first), first_operands)) = r.producer(operands[0]) else { return Ok(None) };
    if first.mode != PadMode::Constant || second.mode != PadMode::Constant || first_operands[1] != operands[1] {
        return Ok(None);
    }
    let mut pads = Vec::new();
    for ((before, after), (first_before, first_after)) in second.pads.iter().zip(&first.pads) {
        pads.push((before + first_before, after + first_after));
    }
    r.pad(first_operands[0], pads, PadMode::Constant, Some(operands[1])).map(Some)
}

/// Makes a slice of a slice one, if that starts at a fixed position.
fn merge_slices(r: &Rewriter, second: &Slice, x: ValueId) -> Option<ValueId> {
    let (Prim::Slice(first), first_operands) = r.producer(x)? else { return None };
    let mut axes = Vec::new();
    for (second, first) in second.axes.iter().zip(&first.axes) {
        let start = &first.start + &second.start * first.step;
        let step = first.step.checked_mul(second.step)?;
        start.known()?;
        axes.push(SliceAxis { start, step, size: second.size.clone() });
    }
    r.emit(Slice { axes }, &first_operands).ok()
}

/// What a gather at a constant index picks: the only slice along the axis, or one of the slices that were stacked along
/// it. The stack may have been cast since, and the part is from before that.
fn gathered_part(r: &Rewriter, axis: usize, table: ValueId, index: ValueId) -> Option<ValueId> {
    let index = r.match_scalar(index).filter(|&index| index >= 0.0)? as usize;
    let stack = match r.producer(table) {
        Some((Prim::Cast(_), operands)) => operands[0],
        _ => table,
    };
    let parts = match r.producer(stack) {
        Some((Prim::Concat(concat), parts)) if concat.axis == axis => parts,
        _ => vec![stack],
    };
    let part = *parts.get(index)?;
    parts.iter().all(|&part| r.dims(part)[axis].is(1)).then_some(part)
}

/// The `moved` of `x = dequantize(quantize(moved))`, if an op of the same kind as `op` gave it and it already had that
/// quantization. The pair then changes nothing, and without it the builder can merge the two moves.
fn before_exact_requantization(r: &Rewriter, op: &Prim, x: ValueId) -> Option<ValueId> {
    let (Prim::Dequantize(_), dequantize_operands) = r.producer(x)? else { return None };
    let quantization = r.quantization_under(x).filter(|quantization| quantization.is_single())?;
    let (Prim::Quantize(quantize), quantize_operands) = r.producer(dequantize_operands[0])? else { return None };
    let moved = quantize_operands[0];
    let (first_move, move_operands) = r.producer(moved)?;
    let is_exact = first_move.name() == op.name()
        && quantize.bits == quantization.bits()
        && r.quantization_of(&quantize_operands)? == quantization
        && r.quantization_under(move_operands[0])? == quantization;
    is_exact.then_some(moved)
}

/// Takes each operand of an elementwise op from before its broadcast, as long as the result keeps its type.
fn drop_broadcasts(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let keeps_result_type = |operands: &[ValueId]| {
        let types: Vec<Type> = operands.iter().map(|&operand| r.ty(operand)).collect();
        op.infer(&types.iter().collect::<Vec<_>>()).is_ok_and(|inferred| inferred[0] == *result)
    };
    let mut new_operands = operands.to_vec();
    for (position, &operand) in operands.iter().enumerate() {
        let Some((Prim::Broadcast(_), broadcast_operands)) = r.producer(operand) else { continue };
        new_operands[position] = broadcast_operands[0];
        if !keeps_result_type(&new_operands) {
            new_operands[position] = operand;
        }
    }
    if new_operands == operands {
        return Ok(None);
    }
    r.emit(op.clone(), &new_operands).map(Some)
}

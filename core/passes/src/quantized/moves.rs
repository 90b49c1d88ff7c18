//! Spreads quantization over the ops that only move elements, for which it changes no value.

use tensorlathe_ir::prim::{Interpolation, PadMode, Pooling, Prim, Quantize, Reduction};
use tensorlathe_ir::{Graph, Result, ValueId};

use super::trained;
use crate::rewriting::{Matcher, Rewriter, rewrite};

/// Whether an op's result is some of its first operand's elements, and maybe zeros. `fill` is a pad's value.
pub fn only_moves(op: &Prim, fill: Option<f64>) -> bool {
    match op {
        Prim::Pad(pad) => pad.mode != PadMode::Constant || fill == Some(0.0),
        Prim::Pool(pool) => pool.kind == Pooling::Max,
        Prim::Reduce(reduce) => matches!(reduce.kind, Reduction::Max | Reduction::Min),
        Prim::Resize(resize) => matches!(resize.interpolation, Interpolation::Nearest(_)),
        Prim::Reshape(_)
        | Prim::Transpose(_)
        | Prim::Slice(_)
        | Prim::DepthToSpace(_)
        | Prim::Gather(_)
        | Prim::Tile(_)
        | Prim::Broadcast(_) => true,
        _ => false,
    }
}

/// Whether an op only moves the elements of a tensor that is not a constant.
fn moves_activations(r: &Rewriter, op: &Prim, operands: &[ValueId]) -> bool {
    let fill = operands.get(1).and_then(|&fill| r.match_splat(fill));
    only_moves(op, fill) && r.as_constant(operands[0]).is_none()
}

/// Quantizes the ops that only move elements next to a quantized one. Layouts and decompositions add such ops.
/// Once its input is quantized, a layer also gets room for its bias.
pub fn spread(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match &node.op {
        Prim::Quantize(quantize) => spread_backward(r, quantize, operands),
        op @ (Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_)) => trained::with_room_for_bias(r, op, operands),
        op if moves_activations(r, op, operands) => spread_forward(r, op, operands),
        _ => Ok(None),
    })
}

/// Gives the result of a move the quantization of its input.
fn spread_forward(r: &Rewriter, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let Some(quantization) = r.quantization_under(operands[0]) else { return Ok(None) };
    r.fake_quantize(r.emit(op.clone(), operands)?, &quantization).map(Some)
}

/// Gives the quantization of a `Quantize` to the input of each move in the chain that leads only to it.
fn spread_backward(r: &Rewriter, quantize: &Quantize, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let Some(quantization) = r.quantization_of(operands) else { return Ok(None) };
    if !quantization.is_single() || quantization.bits() != quantize.bits || quantize.bits > 16 {
        return Ok(None);
    }
    let mut x = operands[0];
    let mut moves = vec![];
    while let Some((op, move_operands)) = r.sole_producer(x)
        && moves_activations(r, &op, &move_operands)
    {
        x = move_operands[0];
        moves.push((op, move_operands));
    }
    for (op, mut move_operands) in moves.into_iter().rev() {
        move_operands[0] = r.fake_quantize(x, &quantization)?;
        x = r.emit(op, &move_operands)?;
    }
    r.quantize(x, &quantization).map(Some)
}

//! Merges pads, slices and quantized moves that follow each other, undoes stacking for a gather, and drops broadcasts that an elementwise op does by itself.

use tensorlathe_ir::prim::{Binary, PadMode, Prim, Slice, SliceAxis};
use tensorlathe_ir::{Graph, Result, Type, ValueId};

use crate::recognize::scalar;
use crate::{Rewriter, rewrite};

pub fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match (&node.op, operands.first().and_then(|&x| r.producer(x))) {
        (Prim::Pad(outer), Some((Prim::Pad(first), inner)))
            if [outer.mode, first.mode] == [PadMode::Constant; 2] && inner[1] == operands[1] =>
        {
            let pads = outer.pads.iter().zip(&first.pads).map(|(a, b)| (&a.0 + &b.0, &a.1 + &b.1));
            r.pad(inner[0], pads.collect(), PadMode::Constant, Some(inner[1])).map(Some)
        }
        (Prim::Slice(outer), Some((Prim::Slice(first), inner))) => {
            let joined = |(outer, first): (&SliceAxis, &SliceAxis)| {
                let start = &first.start + &outer.start * first.step;
                let step = first.step.checked_mul(outer.step)?;
                Some(SliceAxis { start, step, size: outer.size.clone() }).filter(|own| own.start.known().is_some())
            };
            let axes = outer.axes.iter().zip(&first.axes).map(joined).collect::<Option<_>>();
            Ok(axes.and_then(|axes| r.emit(Slice { axes }, &inner).ok()))
        }
        (Prim::Reshape(_) | Prim::Transpose(_), Some((Prim::Dequantize(_), _))) => {
            moved_as_integers(r, &node.op, operands[0]).map(|x| r.emit(node.op.clone(), &[x])).transpose()
        }
        (Prim::Gather(gather), _) => picked_part(r, gather.axis, operands, graph.ty(node.results[0])).transpose(),
        (Prim::Binary(Binary::PRelu), _) => Ok(None),
        (Prim::Binary(_) | Prim::Select(_), _) => unbroadcast(r, &node.op, operands, graph.ty(node.results[0])),
        _ => Ok(None),
    })
}

/// A gather of the only slice along an axis, or of one of the slices that were stacked along it.
fn picked_part(r: &Rewriter, axis: usize, operands: &[ValueId], result: &Type) -> Option<Result<ValueId>> {
    let index = scalar(r, operands[1]).filter(|&index| index >= 0.0)? as usize;
    let uncast = match r.producer(operands[0]) {
        Some((Prim::Cast(_), inner)) => inner[0],
        _ => operands[0],
    };
    let parts = match r.producer(uncast) {
        Some((Prim::Concat(concat), parts)) if concat.axis == axis => parts,
        _ => vec![uncast],
    };
    let part = *parts.get(index).filter(|_| parts.iter().all(|&part| r.dims(part)[axis].is(1)))?;
    Some(r.cast(part, result.dtype).and_then(|part| r.reshape(part, result.dims.clone())))
}

/// What `x` was before it was quantized, if that changed nothing and an op of the same kind as `op` gave it.
fn moved_as_integers(r: &Rewriter, op: &Prim, x: ValueId) -> Option<ValueId> {
    let quantization = r.quantization_under(x).filter(|quantization| quantization.is_single())?;
    let (Prim::Quantize(quantize), operands) = r.producer(r.producer(x)?.1[0])? else { return None };
    let (_, source) = r.producer(operands[0]).filter(|(first, _)| first.name() == op.name())?;
    let is_exact = quantize.bits == quantization.bits()
        && r.quantization_of(&operands)? == quantization
        && r.quantization_under(source[0])? == quantization;
    is_exact.then_some(operands[0])
}

fn unbroadcast(r: &Rewriter, op: &Prim, given: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let mut operands = given.to_vec();
    for at in 0..operands.len() {
        let Some((Prim::Broadcast(_), inner)) = r.producer(given[at]) else { continue };
        operands[at] = inner[0];
        let types: Vec<Type> = operands.iter().map(|&operand| r.ty(operand)).collect();
        if !op.infer(&types.iter().collect::<Vec<_>>()).is_ok_and(|own| own[0] == *result) {
            operands[at] = given[at];
        }
    }
    (operands != given).then(|| r.emit(op.clone(), &operands)).transpose()
}

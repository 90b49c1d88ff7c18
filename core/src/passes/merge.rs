//! Merges pads and slices that follow each other, and drops broadcasts that an elementwise op does by itself.

use super::{Rewriter, rewrite};
use crate::Result;
use crate::ir::{Graph, Type, ValueId};
use crate::prim::{Binary, PadMode, Prim, Slice, SliceAxis};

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
                let (start, step) = (&first.start + &outer.start * first.step, first.step.checked_mul(outer.step)?);
                Some(SliceAxis { start, step, size: outer.size.clone() }).filter(|own| own.start.known().is_some())
            };
            let axes = outer.axes.iter().zip(&first.axes).map(joined).collect::<Option<_>>();
            Ok(axes.and_then(|axes| r.emit(Slice { axes }, &inner).ok()))
        }
        (Prim::Binary(Binary::PRelu), _) => Ok(None),
        (Prim::Binary(_) | Prim::Select(_), _) => unbroadcast(r, &node.op, operands, graph.ty(node.results[0])),
        _ => Ok(None),
    })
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

//! Replaces what a target has one op for by that op.

use tensorlathe_ir::prim::{Activation, Binary, Float, Fused, Prim, Unary};
use tensorlathe_ir::{DType, Dim, Graph, Result, Type, ValueId};

use crate::recognize::{beside, binary, scalar};
use crate::{Rewriter, recurrent, rewrite_all};

/// A fused op, and its operands.
pub type Found = (Fused, Vec<ValueId>);

/// Whether the target takes this op with these operands. The flag says that an LSTM's last cell is used.
pub type Takes<'a> = &'a dyn Fn(&Rewriter, &Found, bool) -> Result<bool>;

pub fn run(graph: &Graph, takes: Takes) -> Result<Graph> {
    let uses = graph.use_counts();
    rewrite_all(graph, |r, node, operands| {
        let found = match &node.op {
            Prim::While(op) if op.stacks == 0 => {
                let is_used = |position: usize| uses[node.results[position].index()] > 0;
                return recurrent::fuse(r, op, operands, &is_used, takes);
            }
            Prim::Unary(Unary::Log) => {
                let sum = r.sole_producer(operands[0]).and(binary(r, operands[0], Binary::Add));
                let x = sum.filter(|&(a, b)| [a, b].iter().any(|&own| scalar(r, own) == Some(1.0)));
                x.and_then(|pair| beside(r, pair, 1.0)).map(|x| (Fused::Log1p, vec![x]))
            }
            Prim::MatMul(op) if op.activation == Activation::None => attention(r, operands, graph.ty(node.results[0])),
            _ => None,
        };
        match found {
            Some(found) if takes(r, &found, false)? => {
                let fused = r.emit(Prim::Fused(found.0), &found.1)?;
                Ok(Some(vec![r.reshape(fused, graph.ty(node.results[0]).dims.clone())?]))
            }
            _ => Ok(None),
        }
    })
}

fn attention(r: &Rewriter, operands: &[ValueId], result: &Type) -> Option<Found> {
    let (&[shares, values], DType::F32, 4) = (operands, result.dtype, result.rank()) else { return None };
    let (Prim::Softmax(softmax), scores) = r.sole_producer(shares)? else { return None };
    let product = |x: ValueId| {
        let (x, scale) = match (binary(r, x, Binary::Mul), binary(r, x, Binary::Div)) {
            (Some((x, factor)), _) => (x, scalar(r, factor)?),
            (_, Some((x, divisor))) => (x, 1.0 / scalar(r, divisor)?),
            _ => (x, 1.0),
        };
        let (op, pair) = r.producer(x)?;
        (op == Prim::MatMul(Default::default()) && pair.len() == 2 && scale > 0.0)
            .then(|| (pair[0], pair[1], scale, r.dims(x)))
    };
    let ((queries, keys, scale, dims), bias) = match binary(r, scores[0], Binary::Add) {
        Some((a, b)) => product(a).map(|own| (own, Some(b))).or_else(|| Some((product(b)?, Some(a))))?,
        None => (product(scores[0])?, None),
    };
    let has_the_heads = |x: ValueId| r.rank(x) == 4 && r.dims(x)[..2] == dims[..2];
    let is_widened = r.dims(shares).iter().zip(&dims).any(|(wide, own)| own.is(1) && !wide.is(1));
    if softmax.log || is_widened || ![queries, keys, values].into_iter().all(has_the_heads) {
        return None;
    }
    let mut operands = vec![queries, r.transpose(keys, &[0, 1, 3, 2]).ok()?, values];
    if let Some(bias) = bias {
        let heads = if r.dims(bias).get(1)?.is(1) { Dim::ONE } else { dims[1].clone() };
        operands.push(r.broadcast_to(bias, vec![dims[0].clone(), heads, dims[2].clone(), dims[3].clone()]).ok()?);
    }
    Some((Fused::Attention { scale: Float(scale as f32) }, operands))
}

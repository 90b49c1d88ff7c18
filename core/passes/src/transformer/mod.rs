//! Finds a transformer's primitives where an exporter has spelled them out, and spells them out for a target that
//! lacks them.
//!
//! `attention`, `rms_norm` and `rotary` each hold a recogniser. `shared_heads` and `windows` make any attention
//! cheaper: the one undoes the repeating of key heads, and the other turns a constant mask into attributes.

mod attention;
mod rms_norm;
mod rotary;
mod shared_heads;
mod windows;

use tensorlathe_builder::{Builder, transformer_formulas};
use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{DType, Graph, Node, Result, ValueId};

use crate::rewriting::{any_node, rewrite};
use windows::ConstantMasks;

/// Whether a primitive on these operands is wanted in the place of its formula.
pub type Wants<'a> = &'a dyn Fn(&Builder, &Prim, &[ValueId]) -> bool;

/// Whether a node is one of a transformer's primitives.
pub fn is_primitive(node: &Node) -> bool {
    matches!(node.op, transformer_prims!())
}

/// Whether a graph, or a region in it, has one of a transformer's primitives for which `predicate` holds.
pub fn has_primitive(graph: &Graph, predicate: &dyn Fn(&Prim) -> bool) -> bool {
    any_node(graph, &|_, node| is_primitive(node) && predicate(&node.op))
}

/// Whether a graph has an op that marks attention or RMS normalisation. A rotary embedding is not sought without those.
pub fn may_recognize(graph: &Graph) -> bool {
    let is_softmax = |value| graph.producer(value).is_some_and(|producer| matches!(producer.op, Prim::Softmax(_)));
    let is_sum = |value| graph.producer(value).is_some_and(|producer| producer.op == Prim::Binary(Binary::Add));
    graph.nodes().iter().any(|node| match node.op {
        Prim::MatMul(_) => is_softmax(node.operands[0]),
        Prim::Unary(Unary::Sqrt | Unary::Rsqrt) | Prim::Binary(Binary::Pow) => is_sum(node.operands[0]),
        _ => matches!(node.op, Prim::Attention(_)),
    })
}

/// Whether `op` is attention whose heads share keys. Its formula is then cheaper than what exporters write.
pub fn shares_heads(b: &Builder, op: &Prim, operands: &[ValueId]) -> bool {
    matches!(op, Prim::Attention(_)) && b.dims(operands[0])[1] != b.dims(operands[1])[1]
}

/// Puts the primitives that are wanted in the place of their formulas.
#[inline(never)]
pub fn recognize(graph: &Graph, wants: Wants) -> Result<Graph> {
    let constant_masks = ConstantMasks::default();
    rewrite(graph, |r, node, operands| {
        if let Prim::Attention(op) = &node.op {
            return attention::tightened(r, op, operands, &constant_masks).map(Some);
        }
        let &[left, right] = operands else { return Ok(None) };
        let result = graph.ty(node.results[0]);
        if !result.dtype.is_float() || result.dtype == DType::F64 {
            return Ok(None);
        }
        let layer = match &node.op {
            Prim::MatMul(op) => attention::recognize(r, op, left, right, &constant_masks),
            Prim::Binary(op @ (Binary::Mul | Binary::Div)) => rms_norm::recognize(r, *op, left, right),
            Prim::Binary(Binary::Add) => rotary::by_rotated_halves(r, left, right, &result.dims)
                .or_else(|| rotary::by_rotated_neighbours(r, left, right, &result.dims)),
            Prim::Concat(op) if op.axis + 1 == result.rank() => rotary::by_stacked_parts(r, left, right, &result.dims)
                .or_else(|| rotary::by_joined_parts(r, left, right, &result.dims)),
            _ => None,
        };
        // What is not wanted is left unused, and so is dropped.
        let Some(layer) = layer.and_then(Result::ok) else { return Ok(None) };
        let is_wanted = r.producer(layer).is_some_and(|(op, operands)| wants(r, &op, &operands));
        is_wanted.then(|| r.reshape(layer, result.dims.clone())).transpose()
    })
}

/// Replaces each of a transformer's primitives by its formula, unless `keeps` says otherwise.
#[inline(never)]
pub fn decompose(graph: &Graph, keeps: &dyn Fn(&Prim) -> bool) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        let is_replaced = is_primitive(node) && !keeps(&node.op);
        is_replaced.then(|| transformer_formulas::formula(r, &node.op, operands)).transpose()
    })
}

//! Chooses ONNX's `Attention`, `TensorScatter`, `RMSNormalization` and `RotaryEmbedding` for a transformer's
//! primitives, wherever the opset has them and ONNX Runtime runs them.

use std::cell::RefCell;
use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_builder::transformer_formulas::{fitting_starts, grown_cache};
use tensorlathe_format::Conversion;
use tensorlathe_format::raise::TransformerOps;
use tensorlathe_format::source::OpVersion;
use tensorlathe_ir::prim::{CacheWrite, Prim, Rotary, TargetOp};
use tensorlathe_ir::{DType, Graph, Node, Result, ValueId};
use tensorlathe_passes::transformer::has_primitive;
use tensorlathe_passes::{Rewriter, rewrite};

use crate::legalize_attention::attention;
use crate::legalize_grouped_query::group_query_attention;
use crate::legalize_heads::{
    Attended, CACHE_OPSET, FIRST_OPSET, WINDOW_OPSET, as_int64, before_split, head_count, match_tables, spread_along,
};

/// The opset that keeps the transformer's ops of an ONNX source as single ops, if it has any that one could keep.
pub fn opset_to_keep(graph: &Graph, conversion: &Conversion) -> Option<i64> {
    if has_primitive(graph, &is_growing_cache) {
        return has_primitive(graph, &|op| matches!(op, Prim::RmsNorm(_) | Prim::Rotary(_))).then_some(FIRST_OPSET);
    }
    let OpVersion::Opset(source_opset @ FIRST_OPSET..) = conversion.source.version else { return None };
    (conversion.keeps_format && has_primitive(graph, &|_| true)).then_some(source_opset.min(WINDOW_OPSET))
}

/// Only ONNX Runtime's `GroupQueryAttention` has such a cache.
fn is_growing_cache(op: &Prim) -> bool {
    matches!(op, Prim::CacheWrite(CacheWrite { grows_to: Some(_), .. }))
}

/// The transformer's ops of one opset.
pub struct Opset(pub i64);

impl TransformerOps for Opset {
    fn wants(&self, b: &Builder, op: &Prim, operands: &[ValueId]) -> bool {
        // ONNX's op does not broadcast a batch.
        let has_one_batch = || operands[1..3].iter().all(|&x| b.dims(x)[0] == b.dims(operands[0])[0]);
        self.0 >= FIRST_OPSET && (!matches!(op, Prim::Attention(_)) || has_one_batch())
    }

    fn may_place(&self, op: &Prim) -> bool {
        let may_be_grouped_query = matches!(op, Prim::Attention(attention) if attention.has_lengths);
        self.0 >= FIRST_OPSET || may_be_grouped_query || is_growing_cache(op)
    }

    fn has_attention(&self) -> bool {
        self.0 >= FIRST_OPSET
    }

    #[inline(never)]
    fn place(&self, graph: &Graph) -> Result<Graph> {
        let opset = self.0;
        let with_runtime_ops = rewrite_with_presents(graph, &|r, node, operands| match &node.op {
            Prim::Attention(op) if opset < CACHE_OPSET => {
                group_query_attention(r, op, op.operands(operands.iter().copied())?)
            }
            _ => Ok(None),
        })?;
        if opset < FIRST_OPSET {
            return Ok(with_runtime_ops);
        }
        rewrite_with_presents(&with_runtime_ops, &|r, node, operands| {
            let has_kernel = operands.first().is_some_and(|&x| matches!(r.dtype(x), DType::F32 | DType::F16));
            let output = match &node.op {
                _ if !has_kernel => None,
                Prim::Attention(op) => return attention(r, op, op.operands(operands.iter().copied())?, opset),
                Prim::CacheWrite(op) if opset >= CACHE_OPSET => Some(tensor_scatter(r, op, operands)?),
                Prim::RmsNorm(op) => {
                    let norm = TargetOp::new("RMSNormalization").float("epsilon", op.epsilon);
                    Some(r.target_op(norm, &[Some(operands[0]), Some(operands[1])], vec![r.ty(operands[0])])?[0])
                }
                Prim::Rotary(op) => rotary(r, op, operands)?,
                _ => None,
            };
            Ok(output.map(|output| Attended { output, presents: vec![] }))
        })
    }
}

type Rule<'a> = &'a dyn Fn(&Rewriter, &Node, &[ValueId]) -> Result<Option<Attended>>;

/// Rewrites a graph, whose outputs then take the presents from the ops that give them too.
fn rewrite_with_presents(graph: &Graph, rule: Rule) -> Result<Graph> {
    let presents = RefCell::new(HashMap::new());
    let mut graph = rewrite(graph, |r, node, operands| {
        let Some(attended) = rule(r, node, operands)? else { return Ok(None) };
        presents.borrow_mut().extend(attended.presents);
        Ok(Some(attended.output))
    })?;
    for port in &mut graph.outputs {
        port.value = presents.borrow().get(&port.value).copied().unwrap_or(port.value);
    }
    Ok(graph)
}

/// <https://onnx.ai/onnx/operators/onnx__TensorScatter.html>
fn tensor_scatter(b: &Builder, op: &CacheWrite, operands: &[ValueId]) -> Result<ValueId> {
    let cache = grown_cache(b, op, operands[0])?;
    let update = operands[1];
    // A start that does not fit is an error in ONNX, so one that comes from its op needs no clamping.
    let starts =
        if op.grows_to.is_some() { fitting_starts(b, op.axis, cache, update, operands[2])? } else { operands[2] };
    let starts = spread_along(b, as_int64(b, starts)?, &[0], &b.dims(cache))?;
    let node = TargetOp::new("TensorScatter").int("axis", op.axis as i64);
    Ok(b.target_op(node, &[cache, update, starts].map(Some), vec![b.ty(cache)])?[0])
}

/// <https://onnx.ai/onnx/operators/onnx__RotaryEmbedding.html>
fn rotary(b: &Builder, op: &Rotary, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let &[x, cos, sin] = operands else { return Ok(None) };
    let dims = b.dims(x);
    let table_dims = b.dims(cos);
    let ([batch, _, tokens, width], [_, table_heads, _, pairs]) = (&dims[..], &table_dims[..]) else { return Ok(None) };
    let (Some(width), Some(pairs @ 1..)) = (width.known(), pairs.known()) else { return Ok(None) };
    if !table_heads.is(1) || width % 2 != 0 {
        return Ok(None);
    }
    let mut node = TargetOp::new("RotaryEmbedding").int("interleaved", op.interleaved.into());
    if 2 * pairs != width {
        node = node.int("rotary_embedding_dim", 2 * pairs);
    }
    let heads = head_count(b, x);
    let merged = before_split(b, x);
    if merged.is_some() {
        node = node.int("num_heads", heads);
    }
    let input = merged.unwrap_or(x);

    // The op broadcasts neither positions nor tables.
    let for_each_token = |rows: ValueId| {
        let mut full_dims = b.dims(rows);
        full_dims[..2].clone_from_slice(&[batch.clone(), tokens.clone()]);
        b.broadcast_to(rows, full_dims)
    };
    let inputs = match match_tables(b, cos, sin) {
        Some(([cos, sin], positions)) => vec![input, cos, sin, for_each_token(as_int64(b, positions)?)?],
        None => vec![input, for_each_token(b.squeeze(cos, &[1])?)?, for_each_token(b.squeeze(sin, &[1])?)?],
    };
    let inputs: Vec<Option<ValueId>> = inputs.into_iter().map(Some).collect();
    b.split_heads(b.target_op(node, &inputs, vec![b.ty(input)])?[0], heads).map(Some)
}

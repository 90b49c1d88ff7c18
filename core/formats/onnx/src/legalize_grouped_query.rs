//! Chooses ONNX Runtime's `GroupQueryAttention` for attention over a cache that grows as that op's does. No standard op
//! lets the past and the present share their memory.
//!
//! <https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md#com.microsoft.GroupQueryAttention>

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Attention, AttentionOperands, Binary, CacheWrite, Prim, SliceAxis, TargetOp};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::legalize_heads::{Attended, head_count, match_tables, spread_along};

/// The write that gives the keys or the values.
struct Write {
    past: ValueId,
    new: ValueId,
    starts: ValueId,
    total_length: Dim,
}

fn match_write(b: &Builder, present: ValueId) -> Option<Write> {
    let (Prim::CacheWrite(CacheWrite { axis: 2, grows_to }), operands) = b.producer(present)? else { return None };
    Some(Write { past: operands[0], new: operands[1], starts: operands[2], total_length: grows_to? })
}

/// The op that stands for this attention and for the writes to its cache, if there is one.
pub fn group_query_attention(
    b: &Builder,
    op: &Attention,
    operands: AttentionOperands<ValueId>,
) -> Result<Option<Attended>> {
    let AttentionOperands { queries, keys, values, mask, offsets, sinks, .. } = operands;
    let (Some(key_write), Some(value_write), Some(lengths)) =
        (match_write(b, keys), match_write(b, values), operands.lengths)
    else {
        return Ok(None);
    };
    let dims = b.dims(queries);
    let starts = b.cache_starts(lengths, &dims[2])?;
    let total_length = &key_write.total_length;
    let follows_lengths = [&key_write, &value_write].iter().all(|write| write.starts == starts)
        && value_write.total_length == *total_length
        && offsets.map_or(!op.has_window() || b.is_filled_with(starts, 0.0), |offsets| offsets == starts);
    let has_kernel = matches!(b.dtype(queries), DType::F32 | DType::F16)
        && dims[3].known().is_some_and(|depth| depth % 8 == 0)
        && b.dims(values)[3] == dims[3]
        && head_count(b, queries).min(head_count(b, keys)) > 0
        && mask.is_none_or(|mask| b.dtype(mask) != DType::Bool);
    let Some(mut node) = node_for(op).filter(|_| follows_lengths && has_kernel) else { return Ok(None) };
    node = node.int("num_heads", head_count(b, queries)).int("kv_num_heads", head_count(b, keys));

    let mut parts = [queries, key_write.new, value_write.new];
    let mut tables = [None; 2];
    if let Some(rotation) = match_rotation(b, queries, key_write.new, b.token_positions(starts, &dims[2])?) {
        node = node.int("do_rotary", 1).int("rotary_interleaved", rotation.interleaved.into());
        parts[..2].copy_from_slice(&rotation.unrotated);
        tables = rotation.tables.map(Some);
    }
    let merged = [b.merge_heads(parts[0])?, b.merge_heads(parts[1])?, b.merge_heads(parts[2])?];
    let mut inputs = match before_unpacking(b, merged) {
        Some(packed) => vec![Some(packed), None, None],
        None => merged.map(Some).to_vec(),
    };
    inputs.extend([key_write.past, value_write.past].map(|past| (!b.dims(past)[2].is(0)).then_some(past)));
    inputs.push(Some(spread_along(b, last_positions(b, lengths)?, &[0], &dims)?));
    inputs.push(Some(b.sizes(DType::I32, &[], vec![total_length.clone()])?));
    inputs.extend(tables);
    // Positions of the user's choice are left to ops of their own.
    inputs.push(None);
    inputs.push(mask.map(|mask| attention_bias(b, mask, &dims, total_length)).transpose()?);
    inputs.push(sinks);

    let results = b.target_op(node, &inputs, vec![b.ty(merged[0]), b.ty(keys), b.ty(values)])?;
    let output = b.split_heads(results[0], head_count(b, queries))?;
    Ok(Some(Attended { output, presents: vec![(keys, results[1]), (values, results[2])] }))
}

/// The op with the attributes that say what `op`'s do, if there are such.
fn node_for(op: &Attention) -> Option<TargetOp> {
    let mut node = TargetOp::new("com.microsoft.GroupQueryAttention").float("scale", op.scale);
    if let Some(cap) = op.soft_cap {
        node = node.float("softcap", cap);
    }
    match (op.behind, op.ahead) {
        // A scale of 0 would stand for the usual one.
        _ if op.scale.0 == 0.0 => None,
        (None, None) => Some(node.int("causal", 0)),
        (None, Some(0)) => Some(node),
        (Some(reach), Some(0)) => Some(node.int("local_window_size", i64::from(reach) + 1)),
        _ => None,
    }
}

/// The rotary embedding that the op can do itself.
struct Rotation {
    /// The queries and the new keys before it.
    unrotated: [ValueId; 2],
    tables: [ValueId; 2],
    interleaved: bool,
}

/// The rotation of both the queries and the keys by the rows of two tables at these `positions`.
fn match_rotation(b: &Builder, queries: ValueId, keys: ValueId, positions: ValueId) -> Option<Rotation> {
    let (Prim::Rotary(op), of_queries) = b.producer(queries)? else { return None };
    let (key_op, of_keys) = b.producer(keys)?;
    let (tables, picked_positions) = match_tables(b, of_queries[1], of_queries[2])?;
    let is_alike = key_op == Prim::Rotary(op.clone()) && of_keys[1..] == of_queries[1..];
    let has_kernel = b.dims(queries)[3].known()? % 16 == 0 && b.dims(tables[0])[1].known()? % 8 == 0;
    let rotation = Rotation { unrotated: [of_queries[0], of_keys[0]], tables, interleaved: op.interleaved };
    (is_alike && has_kernel && picked_positions == positions).then_some(rotation)
}

/// The tensor whose last axis was cut into these `parts`.
fn before_unpacking(b: &Builder, parts: [ValueId; 3]) -> Option<ValueId> {
    let packed = *b.producer(parts[0])?.1.first()?;
    let [batch, tokens, features] = <[Dim; 3]>::try_from(b.dims(packed)).ok()?;
    let mut start = Dim::ZERO;
    for part in parts {
        let (Prim::Slice(slice), operands) = b.producer(part)? else { return None };
        let size = b.dims(part).remove(2);
        let range = SliceAxis { start: start.clone(), size: size.clone(), step: 1 };
        if operands[0] != packed || slice.axes != [SliceAxis::whole(&batch), SliceAxis::whole(&tokens), range] {
            return None;
        }
        start = start + size;
    }
    (start == features).then_some(packed)
}

/// Each length less one.
fn last_positions(b: &Builder, lengths: ValueId) -> Result<ValueId> {
    match b.producer(lengths) {
        Some((Prim::Binary(Binary::Add), terms)) if b.splat(terms[1]) == Some(1.0) => Ok(terms[0]),
        _ => b.sub(lengths, 1.0),
    }
}

/// The op's bias has a row for each query, and a column for each token so far and not for the whole cache.
fn attention_bias(b: &Builder, mask: ValueId, query_dims: &[Dim], total_length: &Dim) -> Result<ValueId> {
    let mut dims = query_dims.to_vec();
    dims[3] = total_length.clone();
    // The cache may have far more room than there are tokens, so the columns are cut before the rows are repeated.
    let columns = b.narrow(spread_along(b, mask, &[3], &dims)?, 3, 0, total_length)?;
    spread_along(b, columns, &[2], &dims)
}

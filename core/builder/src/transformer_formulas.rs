//! The one decomposition of each of a transformer's primitives, for gradients and for targets that lack them.

use tensorlathe_ir::prim::{
    Attention, AttentionOperands, Binary, CacheWrite, PadMode, Prim, Reduction, Rotary, SliceAxis, Unary,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::{Builder, update};

/// The result of `op` in simpler primitives.
#[inline(never)]
pub fn formula(b: &Builder, op: &Prim, operands: &[ValueId]) -> Result<ValueId> {
    match (op, operands) {
        (Prim::Attention(op), _) => Ok(attention(b, op, op.operands(operands.iter().copied())?)?.output),
        (Prim::CacheWrite(op), &[cache, update, starts]) => cache_write(b, op, cache, update, starts),
        (Prim::RmsNorm(op), &[x, scale]) => {
            let normalized = b.precisely(x, |x| b.rms_normalize(x, &[-1], op.epsilon.0.into()))?;
            if is_all_ones(b, scale) { Ok(normalized) } else { b.mul(normalized, scale) }
        }
        (Prim::Rotary(op), &[x, cos, sin]) => b.precisely(x, |x| rotary(b, op, x, cos, sin)),
        _ => bail!("{} has no formula", op.name()),
    }
}

/// Whether a vector is known to hold only ones, at a length that may be free.
pub fn is_all_ones(b: &Builder, vector: ValueId) -> bool {
    match b.producer(vector) {
        Some((Prim::Broadcast(_), operands)) => b.is_filled_with(operands[0], 1.0),
        _ => b.is_filled_with(vector, 1.0),
    }
}

/// What attention computes on its way, for the ops that also give some of that. All but the output are
/// `[batch, heads, queries, keys]`, in at least `float32`.
pub struct AttentionStages {
    /// The scaled products of queries and keys.
    pub products: ValueId,
    pub capped: ValueId,
    /// With the mask added, and minus infinity for the hidden keys.
    pub masked: ValueId,
    pub weights: ValueId,
    pub output: ValueId,
}

/// The stages of what [`Builder::attention`] gives for the same arguments.
#[inline(never)]
pub fn attention_stages(b: &Builder, op: Attention, operands: AttentionOperands<ValueId>) -> Result<AttentionStages> {
    let (op, operands) = b.checked_attention(op, operands)?;
    attention(b, &op, op.operands(operands)?)
}

/// The heads that share their keys become further rows of one matrix of queries. So the keys and the values, which may
/// be a long cache, are never repeated.
fn attention(b: &Builder, op: &Attention, operands: AttentionOperands<ValueId>) -> Result<AttentionStages> {
    let dtype = b.dtype(operands.queries);
    let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
    let query_dims = b.dims(operands.queries);
    let key_heads = b.dims(operands.keys).remove(1);
    let with_heads = |x: ValueId, heads: &Dim, rows: &Dim| {
        let dims = b.dims(x);
        if dims[1] == *heads {
            return Ok(x);
        }
        b.reshape(x, vec![query_dims[0].clone(), heads.clone(), rows.clone(), dims[3].clone()])
    };
    let folded_rows = &query_dims[1] / &key_heads * &query_dims[2];
    let folded = |x| with_heads(x, &key_heads, &folded_rows);
    let unfolded = |x| with_heads(x, &query_dims[1], &query_dims[2]);

    let queries = b.cast(operands.queries, wide)?;
    let scaled = if op.scale.0 == 1.0 { queries } else { b.mul(queries, f64::from(op.scale.0))? };
    let products = unfolded(b.matmul_transposed((folded(scaled)?, false), (b.cast(operands.keys, wide)?, true))?)?;
    let capped = match op.soft_cap.map(|cap| f64::from(cap.0)) {
        Some(cap) => b.mul(b.unary(Unary::Tanh, b.div(products, cap)?)?, cap)?,
        None => products,
    };

    let bias = attention_bias(b, op, operands, wide)?;
    let masked = bias.map_or(Ok(capped), |bias| b.add(capped, bias))?;
    let mut logits = masked;
    let mut is_blind = None;
    // The bias is often far smaller than the scores, and all layers share it. So blind queries are found there.
    if let Some(bias) = bias.filter(|_| op.zeroes_blind_queries && may_be_blind(b, op, operands)) {
        let hides_all = b.equal(b.reduce(Reduction::Max, bias, &[-1], true)?, f64::NEG_INFINITY)?;
        logits = b.add(capped, b.select(hides_all, 0.0, bias)?)?;
        is_blind = Some(hides_all);
    }
    let zeroed = |x| is_blind.map_or(Ok(x), |is_blind| b.select(is_blind, 0.0, x));

    let weights = softmax_with_sinks(b, logits, operands.sinks)?;
    let output = unfolded(b.matmul(folded(weights)?, b.cast(operands.values, wide)?)?)?;
    Ok(AttentionStages { products, capped, masked, weights: zeroed(weights)?, output: b.cast(zeroed(output)?, dtype)? })
}

fn softmax_with_sinks(b: &Builder, logits: ValueId, sinks: Option<ValueId>) -> Result<ValueId> {
    let Some(sinks) = sinks else { return b.softmax(logits, -1, false) };
    let mut column_dims = b.dims(logits);
    let key_count = std::mem::replace(&mut column_dims[3], Dim::ONE);
    let column = b.broadcast_to(b.lay_along(b.cast(sinks, b.dtype(logits))?, 1, 4)?, column_dims)?;
    b.narrow(b.softmax(b.concat(&[logits, column], 3)?, -1, false)?, 3, 0, key_count)
}

/// The first query's position, if it is the same for all sequences and is known as an expression.
pub fn known_offset(b: &Builder, operands: AttentionOperands<ValueId>) -> Option<Dim> {
    operands.offsets.map_or(Some(Dim::ZERO), |offsets| b.known_size(offsets))
}

/// Whether there may be a query that sees neither a key nor a sink.
fn may_be_blind(b: &Builder, op: &Attention, operands: AttentionOperands<ValueId>) -> bool {
    if op.has_sinks {
        return false;
    }
    let Some(offset) = known_offset(b, operands).filter(|_| !op.has_mask && !op.has_lengths) else { return true };
    let end = &offset + &b.dims(operands.queries)[2];
    let sees_first_keys = op.ahead.is_none() || offset.at_least(0);
    let sees_last_keys = op.behind.is_none() || b.dims(operands.keys)[2].at_least(end);
    !(sees_first_keys && sees_last_keys)
}

/// What the mask, the window and the lengths together add to the scores, in four axes that broadcast.
pub fn attention_bias(
    b: &Builder,
    op: &Attention,
    operands: AttentionOperands<ValueId>,
    dtype: DType,
) -> Result<Option<ValueId>> {
    let mut conditions = window_conditions(b, op, operands)?;
    if let Some(lengths) = operands.lengths {
        let key_positions = b.positions_along(&b.dims(operands.keys)[2], 3, 4)?;
        conditions.push(b.less(key_positions, b.lay_along(lengths, 0, 4)?)?);
    }
    let mut added = None;
    match operands.mask {
        Some(mask) if b.dtype(mask) == DType::Bool => conditions.push(mask),
        Some(mask) => added = Some(b.cast(mask, dtype)?),
        None => {}
    }
    if conditions.is_empty() {
        return Ok(added);
    }
    let added = added.map_or_else(|| b.scalar(dtype, 0.0), Ok)?;
    b.select(b.combine(Binary::And, &conditions)?, added, f64::NEG_INFINITY).map(Some)
}

/// What must hold for a key to lie in a query's window. A side that is known to hide nothing is left out.
fn window_conditions(b: &Builder, op: &Attention, operands: AttentionOperands<ValueId>) -> Result<Vec<ValueId>> {
    let query_count = b.dims(operands.queries).remove(2);
    let key_count = b.dims(operands.keys).remove(2);
    let offset = known_offset(b, operands);
    let sees_all_ahead = |reach: i64| offset.as_ref().is_some_and(|offset| (offset + reach + 1).at_least(&key_count));
    let sees_all_behind =
        |reach: i64| offset.as_ref().is_some_and(|offset| Dim::from(reach + 1).at_least(offset + &query_count));
    // The bounds are worked out in `int32`, and a reach this long hides nothing of any tensor.
    let bounded = |reach: Option<u32>| reach.filter(|&reach| reach < 1 << 30).map(i64::from);
    let bound = |shift: i64| {
        let positions = b.positions_along(&query_count, 2, 4)?;
        let positions = operands.offsets.map_or(Ok(positions), |first| b.add(positions, b.lay_along(first, 0, 4)?))?;
        if shift == 0 { Ok(positions) } else { b.add(positions, shift as f64) }
    };
    let key_positions = || b.positions_along(&key_count, 3, 4);

    let mut conditions = Vec::new();
    if let Some(reach) = bounded(op.ahead).filter(|&reach| !sees_all_ahead(reach)) {
        conditions.push(b.binary(Binary::LessEqual, key_positions()?, bound(reach)?)?);
    }
    if let Some(reach) = bounded(op.behind).filter(|&reach| !sees_all_behind(reach)) {
        conditions.push(b.binary(Binary::LessEqual, bound(-reach)?, key_positions()?)?);
    }
    Ok(conditions)
}

/// The cache at the length that the op gives it.
pub fn grown_cache(b: &Builder, op: &CacheWrite, cache: ValueId) -> Result<ValueId> {
    let Some(length) = &op.grows_to else { return Ok(cache) };
    let mut dims = b.dims(cache);
    if dims[op.axis].is(0) {
        dims[op.axis] = length.clone();
        return b.filled(b.dtype(cache), 0.0, dims);
    }
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); dims.len()];
    pads[op.axis].1 = dims[op.axis].greatest(length) - &dims[op.axis];
    b.pad(cache, pads, PadMode::Constant, None)
}

/// The starts, clamped so that the update fits into the grown cache.
pub fn fitting_starts(b: &Builder, axis: usize, cache: ValueId, update: ValueId, starts: ValueId) -> Result<ValueId> {
    update::clamped(b, starts, &(&b.dims(cache)[axis] - &b.dims(update)[axis]))
}

fn cache_write(b: &Builder, op: &CacheWrite, cache: ValueId, update: ValueId, starts: ValueId) -> Result<ValueId> {
    let axis = op.axis;
    let update_dims = b.dims(update);
    let grown = grown_cache(b, op, cache)?;
    if b.dims(grown)[axis] == update_dims[axis] {
        return Ok(update);
    }
    let starts = fitting_starts(b, axis, grown, update, starts)?;
    let indexed_dims = &update_dims[..=axis];
    let mut coordinates = Vec::new();
    for (along, length) in indexed_dims.iter().enumerate() {
        let mut positions = b.positions_along(length, along, axis + 1)?;
        if along == axis {
            positions = b.add(positions, b.lay_along(starts, 0, axis + 1)?)?;
        }
        coordinates.push(b.broadcast_to(positions, indexed_dims.to_vec())?);
    }
    b.scatter(grown, b.stack(&coordinates, -1)?, update, None)
}

fn rotary(b: &Builder, op: &Rotary, x: ValueId, cos: ValueId, sin: ValueId) -> Result<ValueId> {
    let cos = b.cast(cos, b.dtype(x))?;
    let sin = b.cast(sin, b.dtype(x))?;
    let dims = b.dims(x);
    let last = dims.len() - 1;
    let pair_count = b.dims(cos).remove(last);
    let rotated_width = &pair_count * 2;
    let part = |index: i64| {
        let (start, step) = if op.interleaved { (Dim::from(index), 2) } else { (&pair_count * index, 1) };
        b.slice(x, [(last, SliceAxis { start, size: pair_count.clone(), step })])
    };
    let first = part(0)?;
    let second = part(1)?;
    let real = b.sub(b.mul(first, cos)?, b.mul(second, sin)?)?;
    let imaginary = b.add(b.mul(first, sin)?, b.mul(second, cos)?)?;
    let mut pieces = vec![real, imaginary];
    if op.interleaved {
        let rotated_dims = [&dims[..last], std::slice::from_ref(&rotated_width)].concat();
        pieces = vec![b.reshape(b.stack(&pieces, -1)?, rotated_dims)?];
    }
    pieces.push(b.narrow(x, last, &rotated_width, &dims[last] - &rotated_width)?);
    b.concat(&pieces, -1)
}

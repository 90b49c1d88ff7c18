//! Chooses ONNX's `Attention`, which takes in the splitting into heads and the joining to a past where it can.

use tensorlathe_builder::Builder;
use tensorlathe_builder::transformer_formulas::{attention_bias, known_offset};
use tensorlathe_ir::prim::{Attention, AttentionOperands, PadMode, Prim, TargetOp};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::legalize_heads::{Attended, CACHE_OPSET, WINDOW_OPSET, as_int64, before_split, head_count, spread_along};

/// The past and the new part of the keys, and those of the values, if ONNX's op can join them itself.
fn match_past(b: &Builder, op: &Attention, operands: AttentionOperands<ValueId>) -> Option<[[ValueId; 2]; 2]> {
    let parts_of = |x: ValueId| match b.producer(x)? {
        (Prim::Concat(concat), parts) if concat.axis == 2 => <[ValueId; 2]>::try_from(parts).ok(),
        _ => None,
    };
    let keys = parts_of(operands.keys)?;
    let values = parts_of(operands.values)?;
    let length = |x: ValueId| b.dims(x).remove(2);
    let starts_after_past = op.has_window() && known_offset(b, operands) == Some(length(keys[0]));
    let split_alike = (0..2).any(|part| length(keys[part]) == length(values[part]));
    let fits = if op.has_window() { starts_after_past } else { split_alike };
    let has_batch =
        [keys[0], values[0]].iter().all(|&past| !b.dims(past)[0].is(1) || b.dims(operands.queries)[0].is(1));
    (fits && has_batch && !op.has_lengths && !length(keys[0]).differs(&length(values[0]))).then_some([keys, values])
}

/// Whether the attributes of ONNX's op, its past and its lengths can say which keys each query sees.
fn can_hide_keys(b: &Builder, op: &Attention, operands: AttentionOperands<ValueId>, opset: i64) -> Result<bool> {
    let is_causal_at_most = op.behind.is_none() && op.ahead.is_none_or(|reach| reach == 0);
    if (opset < WINDOW_OPSET && !is_causal_at_most) || (opset < CACHE_OPSET && op.has_lengths) {
        return Ok(false);
    }
    Ok(match operands.lengths {
        _ if !op.has_window() => true,
        Some(lengths) => {
            let offsets = b.sub(lengths, b.for_all_sequences(&b.dims(operands.queries)[2])?)?;
            operands.offsets.map_or(b.is_filled_with(offsets, 0.0), |given| given == offsets)
        }
        None => !op.has_offsets || match_past(b, op, operands).is_some(),
    })
}

/// <https://onnx.ai/onnx/operators/onnx__Attention.html>
pub fn attention(
    b: &Builder,
    op: &Attention,
    mut operands: AttentionOperands<ValueId>,
    opset: i64,
) -> Result<Option<Attended>> {
    if op.has_sinks || op.scale.0 <= 0.0 {
        return Ok(None);
    }
    // ONNX Runtime rounds the scores and the weights of `float16`. That is put up with only to spare a cache its copy.
    if b.dtype(operands.queries) == DType::F16 && !op.has_lengths && match_past(b, op, operands).is_none() {
        return attention_in_float32(b, op, operands, opset);
    }
    let mut op = op.clone();
    if !can_hide_keys(b, &op, operands, opset)? {
        let mask = attention_bias(b, &op, operands, b.dtype(operands.queries))?;
        operands = AttentionOperands { mask, offsets: None, lengths: None, ..operands };
        op = Attention { scale: op.scale, soft_cap: op.soft_cap, ..Attention::default() };
    }
    let AttentionOperands { queries, keys, values, .. } = operands;
    let mut score_dims = b.dims(queries);
    score_dims[3] = b.dims(keys).remove(2);
    let with_batch = |x| spread_along(b, x, &[0], &score_dims);
    let past = match_past(b, &op, operands);
    let [new_keys, new_values] = past.map_or([keys, values], |parts| parts.map(|[_, new]| new));
    let mut inputs = [queries, with_batch(new_keys)?, with_batch(new_values)?];

    let mut node = TargetOp::new("Attention").float("scale", op.scale);
    if let Some(cap) = op.soft_cap {
        node = node.float("softcap", cap);
    }
    if let Some(reach) = op.ahead {
        node = if reach == 0 { node.int("is_causal", 1) } else { node.int("right_window_size", reach.into()) };
    }
    if let Some(reach) = op.behind {
        node = node.int("left_window_size", reach.into());
    }
    let heads = head_count(b, queries);
    let mut output_dims = b.dims(queries);
    output_dims[3] = b.dims(values).remove(3);
    let mut output_type = b.ty(queries).with_dims(output_dims);
    let merged_inputs = inputs.map(|x| before_split(b, x));
    if let [Some(queries), Some(keys), Some(values)] = merged_inputs {
        node = node.int("q_num_heads", heads).int("kv_num_heads", head_count(b, new_keys));
        inputs = [queries, keys, values];
        output_type.dims.remove(1);
        output_type.dims[2] = &output_type.dims[2] * heads;
    }

    let mut inputs = inputs.map(Some).to_vec();
    inputs.push(operands.mask.map(|mask| attention_mask(b, mask, &score_dims)).transpose()?);
    let mut types = vec![output_type];
    if let Some([[past_keys, _], [past_values, _]]) = past {
        inputs.extend([Some(past_keys), Some(past_values)]);
        types.extend([b.ty(keys), b.ty(values)]);
    } else if let Some(lengths) = operands.lengths {
        inputs.extend([None, None, Some(with_batch(as_int64(b, lengths)?)?)]);
    }
    let results = b.target_op(node, &inputs, types)?;
    let presents = [keys, values].into_iter().zip(results[1..].iter().copied()).collect();
    Ok(Some(Attended { output: b.split_heads(results[0], heads)?, presents }))
}

fn attention_in_float32(
    b: &Builder,
    op: &Attention,
    operands: AttentionOperands<ValueId>,
    opset: i64,
) -> Result<Option<Attended>> {
    let widened = |x: ValueId| if b.dtype(x) == DType::F16 { b.cast(x, DType::F32) } else { Ok(x) };
    let wide_operands = AttentionOperands {
        queries: widened(operands.queries)?,
        keys: widened(operands.keys)?,
        values: widened(operands.values)?,
        mask: operands.mask.map(widened).transpose()?,
        ..operands
    };
    let Some(attended) = attention(b, op, wide_operands, opset)? else { return Ok(None) };
    Ok(Some(Attended { output: b.cast(attended.output, DType::F16)?, presents: vec![] }))
}

/// ONNX's op itself hides the keys past the end of a mask. ONNX Runtime needs a row for each query.
fn attention_mask(b: &Builder, mask: ValueId, score_dims: &[Dim]) -> Result<ValueId> {
    let hiding_fill = if b.dtype(mask) == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
    let mask = match b.producer(mask) {
        Some((Prim::Pad(pad), operands))
            if pad.mode == PadMode::Constant
                && b.splat(operands[1]) == Some(hiding_fill)
                && pad.pads.iter().all(|(before, _)| before.is(0))
                && pad.pads[..3].iter().all(|(_, after)| after.is(0))
                && pad.pads[3].1.known().is_none() =>
        {
            spread_along(b, operands[0], &[2], score_dims)?
        }
        _ => spread_along(b, mask, &[2, 3], score_dims)?,
    };
    let matrix = b.before_reshape(mask);
    Ok(if b.dims(matrix) == b.dims(mask)[2..] && b.dims(mask)[..2] == [Dim::ONE; 2] { matrix } else { mask })
}

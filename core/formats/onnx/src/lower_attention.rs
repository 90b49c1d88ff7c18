//! Lowers ONNX's ops for transformers and other sequence models.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Activation, Binary, Conv, Layout, Padding, Unary, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

pub const RULES: &[(&str, Rule)] = &[
    ("RotaryEmbedding", |c| rotary(c, c.arg(1)?, c.arg(2)?, c.optional(3))),
    ("TensorScatter", tensor_scatter),
    ("GroupedMatMul", grouped_matmul),
    ("GeGLU", |c| {
        let gelu = if c.text("approximate", "none")? == "tanh" { Unary::GeluTanh } else { Unary::Gelu };
        c.mul(c.apply(gelu)?, c.arg(1)?)
    }),
    ("SwiGLU", |c| c.mul(c.mul(c.x()?, c.unary(Unary::Sigmoid, c.mul(c.x()?, c.float("alpha", 1.0)?)?)?)?, c.arg(1)?)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("Attention", attention), ("LinearAttention", linear_attention), ("CausalConvWithState", causal_conv)];

/// Turns `[batch, length, heads × width]` into `[batch, heads, length, width]`, unless it already has 4 axes.
pub fn split_heads(c: &Cx, x: ValueId, heads: i64) -> Result<ValueId> {
    match &c.dims(x)[..] {
        [_, _, _, _] => Ok(x),
        [batch, length, features] if heads > 0 => {
            let split = c.reshape(x, vec![batch.clone(), length.clone(), heads.into(), features / heads])?;
            c.move_axis(split, 2, 1)
        }
        _ => bail!("{} does not divide into {heads} heads", c.ty(x)),
    }
}

/// Undoes [`split_heads`].
pub fn merge_heads(c: &Cx, x: ValueId) -> Result<ValueId> {
    let dims = c.dims(x);
    c.reshape(c.move_axis(x, 1, 2)?, vec![dims[0].clone(), dims[2].clone(), &dims[1] * &dims[3]])
}

/// Splits keys or values into heads, and appends them to those of earlier steps.
pub fn append_to_past(c: &Cx, past: Option<ValueId>, new: ValueId, heads: i64) -> Result<ValueId> {
    let mut parts = Vec::from_iter(past);
    parts.push(split_heads(c, new, heads)?);
    c.concat(&parts, 2)
}

/// Queries times keys, times the node's `scale` or else one over the root of their width.
pub fn scores(c: &Cx, query: ValueId, key: ValueId) -> Result<ValueId> {
    let scale = match c.float("scale", 0.0)? {
        0.0 => c.cast(c.unary(Unary::Rsqrt, c.float_size(&c.dims(query)[3])?)?, c.dtype(query))?,
        scale => c.scalar(c.dtype(query), scale)?,
    };
    let scaled_query = c.mul(query, scale)?;
    let key = c.repeat_heads(key, &c.dims(query)[1])?;
    c.matmul_transposed((scaled_query, false), (key, true))
}

/// Widens floats of fewer than 32 bits.
fn widened(c: &Cx, x: ValueId) -> Result<ValueId> {
    if c.dtype(x).is_float() && c.dtype(x).size() < 4 { c.cast(x, DType::F32) } else { Ok(x) }
}

/// A size as an `int32` scalar.
fn scalar_size(c: &Cx, size: Dim) -> Result<ValueId> {
    c.sizes(DType::I32, &[], vec![size])
}

/// Multiplies each row by the matrices that its indices pick, and adds their biases.
fn grouped_matmul(c: &Cx) -> Result<ValueId> {
    let picked = |position| c.gather(c.arg(position)?, c.arg(2)?, 0, 0);
    let rows = c.unsqueeze(c.x()?, &[1, 2])?;
    let product = c.matmul_transposed((rows, false), (picked(1)?, c.flag("transB")?))?;
    let product = c.squeeze(product, &[2])?;
    if c.optional(3).is_some() { c.add(product, picked(3)?) } else { Ok(product) }
}

/// Gives the output, the keys and the values with their past, and the scores at the stage that the node asks for.
///
/// <https://onnx.ai/onnx/operators/onnx__Attention.html>
fn attention(c: &Cx) -> Result<Vec<ValueId>> {
    let query = split_heads(c, c.x()?, c.int("q_num_heads", 0)?)?;
    let key_heads = c.int("kv_num_heads", 0)?;
    let key = append_to_past(c, c.optional(4), c.arg(1)?, key_heads)?;
    let value = append_to_past(c, c.optional(5), c.arg(2)?, key_heads)?;
    let query_count = c.dims(query).remove(2);
    let key_count = c.dims(key).remove(2);

    let raw_scores = scores(c, widened(c, query)?, widened(c, key)?)?;
    let cap = c.float("softcap", 0.0)?;
    let capped = if cap > 0.0 { c.mul(c.unary(Unary::Tanh, c.div(raw_scores, cap)?)?, cap)? } else { raw_scores };
    let masked = mask_scores(c, capped, query_count, key_count)?;

    c.attr("softmax_precision");
    let weights = if masked == capped { c.softmax(masked, -1, false)? } else { c.masked_softmax(masked)? };
    let repeated_value = c.cast(c.repeat_heads(value, &c.dims(query)[1])?, c.dtype(raw_scores))?;
    let output = c.matmul(weights, repeated_value)?;
    let output = if c.rank(c.x()?) == 3 { merge_heads(c, output)? } else { output };

    let stages = [raw_scores, capped, masked, weights];
    let Some(&stage) = stages.get(c.int("qk_matmul_output_mode", 0)? as usize) else {
        bail!("it has no such output mode")
    };
    Ok(vec![c.cast(output, c.dtype(query))?, key, value, c.cast(stage, c.dtype(query))?])
}

/// Adds an `Attention` node's mask to the scores, and puts minus infinity for each key that a query may not see.
fn mask_scores(c: &Cx, mut scores: ValueId, query_count: Dim, key_count: Dim) -> Result<ValueId> {
    let dtype = c.dtype(scores);
    let key_lengths = match c.optional(6) {
        Some(lengths) => Some(c.lay_along(c.cast(lengths, DType::I32)?, 0, 4)?),
        None => None,
    };
    // The position of the first query among the keys.
    let offset = match (c.optional(4), key_lengths) {
        (Some(past_key), _) => scalar_size(c, c.dims(past_key).get(2).cloned().unwrap_or(Dim::ZERO))?,
        (None, Some(lengths)) => c.sub(lengths, scalar_size(c, query_count.clone())?)?,
        (None, None) => scalar_size(c, Dim::ZERO)?,
    };
    let key_positions = c.iota(DType::I32, key_count.clone())?;
    let query_positions = c.add(c.unsqueeze(c.iota(DType::I32, query_count)?, &[1])?, offset)?;
    let distance_ahead = c.sub(key_positions, query_positions)?;

    let mut conditions = Vec::new();
    if let Some(lengths) = key_lengths {
        conditions.push(c.less(key_positions, lengths)?);
    }
    // A negative reach has no limit.
    let right_window = c.int("right_window_size", -1)?;
    let reach_behind = c.int("left_window_size", -1)?;
    let reach_ahead = if c.flag("is_causal")? { 0 } else { right_window };
    let distance_behind = c.unary(Unary::Neg, distance_ahead)?;
    for (distance, reach) in [(distance_ahead, reach_ahead), (distance_behind, reach_behind)] {
        if reach >= 0 {
            conditions.push(c.binary(Binary::LessEqual, distance, reach as f64)?);
        }
    }
    if let Some(mask) = c.optional(3) {
        let last_axis = c.axis(mask, -1)?;
        let mask_length = c.dims(mask).pop().unwrap_or(Dim::ONE);
        if mask_length != key_count {
            conditions.push(c.less(key_positions, scalar_size(c, mask_length)?)?);
        }
        let mask = c.fit(mask, last_axis, &key_count)?;
        if c.dtype(mask) == DType::Bool {
            conditions.push(mask);
        } else {
            scores = c.add(scores, c.cast(mask, dtype)?)?;
        }
    }
    if conditions.is_empty() {
        return Ok(scores);
    }
    c.select(c.combine(Binary::And, &conditions)?, scores, f64::NEG_INFINITY)
}

/// Rotates pairs of features. `positions` picks rows of the tables. Features beyond the tables' width stay as they are.
pub fn rotary(c: &Cx, cos_table: ValueId, sin_table: ValueId, positions: Option<ValueId>) -> Result<ValueId> {
    let look_up = |table| {
        let rows = match positions {
            Some(positions) => c.gather(table, positions, 0, 0)?,
            None => table,
        };
        c.unsqueeze(rows, &[1])
    };
    let cos = look_up(cos_table)?;
    let sin = look_up(sin_table)?;
    let pair_count = c.dims(cos).pop().unwrap_or(Dim::ONE);
    let rotated_width = &pair_count * 2;
    let features = c.dims(c.x()?).pop().unwrap_or(Dim::ONE);
    c.attr("rotary_embedding_dim");
    let heads = match c.int("num_heads", 0)? {
        heads @ 1.. => heads,
        _ => (features / &rotated_width).known().unwrap_or(0),
    };
    let x = split_heads(c, c.x()?, heads)?;
    let dims = c.dims(x);

    // The two features of a pair are neighbours, or else lie in the two halves.
    let is_interleaved = c.flag("interleaved")?;
    let pair_dims = if is_interleaved { [pair_count, 2.into()] } else { [2.into(), pair_count] };
    let pair_axis = if is_interleaved { -1 } else { -2 };
    let pairs = c.reshape(c.narrow(x, 3, 0, &rotated_width)?, [&dims[..3], &pair_dims].concat())?;
    let parts = c.unstack(pairs, pair_axis, 2)?;
    let real = c.sub(c.mul(parts[0], cos)?, c.mul(parts[1], sin)?)?;
    let imaginary = c.add(c.mul(parts[0], sin)?, c.mul(parts[1], cos)?)?;
    let rotated = c.reshape(
        c.stack(&[real, imaginary], pair_axis)?,
        [&dims[..3], std::slice::from_ref(&rotated_width)].concat(),
    )?;
    let unrotated = c.narrow(x, 3, &rotated_width, &dims[3] - &rotated_width)?;
    let output = c.concat(&[rotated, unrotated], 3)?;
    if c.rank(c.x()?) == 3 { merge_heads(c, output) } else { Ok(output) }
}

/// Writes an update into a cache. Each position of the cache looks up the element of the update that lands on it.
fn tensor_scatter(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", -2)?)?;
    let cache = c.move_axis(x, axis, 1)?;
    let update = c.move_axis(c.arg(1)?, axis, 1)?;
    let cache_length = c.dims(cache).remove(1);
    let starts = match c.optional(2) {
        Some(starts) => c.cast(starts, DType::I32)?,
        None => c.filled(DType::I32, 0.0, c.dims(x)[..1].to_vec())?,
    };
    let mut sources = c.sub(c.iota(DType::I32, cache_length.clone())?, c.unsqueeze(starts, &[1])?)?;
    if c.text("mode", "linear")? == "circular" {
        sources = c.binary(Binary::FloorMod, sources, scalar_size(c, cache_length)?)?;
    }
    let last_source = c.sub(scalar_size(c, c.dims(update).remove(1))?, 1.0)?;
    let clamped = c.clamp(sources, 0.0, last_source)?;
    let is_updated = c.lay_along(c.equal(clamped, sources)?, 0, c.rank(x))?;
    let updated = c.select(is_updated, c.gather(update, clamped, 1, 1)?, cache)?;
    c.move_axis(updated, 1, axis)
}

// The positions of `LinearAttention`'s optional inputs.
const PAST_STATE: usize = 3;
const DECAY: usize = 4;
const UPDATE_RATE: usize = 5;

/// Attention as a recurrence, whose state is a matrix for each head. Gives the output, the last state, and all states.
fn linear_attention(c: &Cx) -> Result<Vec<ValueId>> {
    let query_heads = c.required_int("q_num_heads")?;
    let key_heads = c.required_int("kv_num_heads")?;
    let value_heads = match c.int("v_num_heads", 0)? {
        heads @ 1.. => heads,
        _ => key_heads,
    };
    let output_heads = Dim::from(query_heads.max(value_heads));
    c.attr("chunk_size");
    c.attr("update_rule");

    // Each sequence becomes [length, batch, heads, width].
    let sequence = |position: usize, given_heads: i64, wanted_heads: &Dim| {
        let split = split_heads(c, c.cast(c.arg(position)?, DType::F32)?, given_heads)?;
        c.move_axis(c.repeat_heads(split, wanted_heads)?, 2, 0)
    };
    let query = sequence(0, query_heads, &output_heads)?;
    let key = sequence(1, key_heads, &value_heads.into())?;
    let value = sequence(2, value_heads, &value_heads.into())?;
    let mut sequences = vec![query, key, value];
    for position in [DECAY, UPDATE_RATE] {
        if let Some(gate) = c.optional(position) {
            let gate_heads = if c.dims(gate).last() == Some(&Dim::ONE) { 1 } else { value_heads };
            sequences.push(sequence(position, gate_heads, &gate_heads.into())?);
        }
    }
    let key_dims = c.dims(key);
    let value_width = c.dims(value).remove(3);
    let zeros = c.filled(DType::F32, 0.0, [&key_dims[1..], &[value_width]].concat())?;
    let scale = match c.float("scale", 0.0)? {
        0.0 => c.unary(Unary::Rsqrt, c.float_size(&key_dims[3])?)?,
        scale => c.scalar(DType::F32, scale)?,
    };
    let first_state = match c.optional(PAST_STATE) {
        Some(past) => c.cast(past, DType::F32)?,
        None => zeros,
    };

    let gives_all_states = c.node.outputs.len() > 2;
    let step = |slices: &[ValueId], state: &[ValueId]| {
        let (next, output) = linear_attention_step(c, slices, state[0], &output_heads)?;
        let output = c.mul(output, scale)?;
        Ok(if gives_all_states { vec![next, output, next] } else { vec![next, output] })
    };
    let stack_count = if gives_all_states { 2 } else { 1 };
    let results = c.scan(&sequences, &[first_state], stack_count, &step)?;

    let output = merge_heads(c, c.move_axis(results[1], 0, 2)?)?;
    let state_dtype = c.dtype(c.optional(PAST_STATE).unwrap_or(c.x()?));
    let all_states = match results.get(2) {
        Some(&states) => Some(c.cast(c.move_axis(states, 0, 1)?, state_dtype)?),
        None => None,
    };
    let mut outputs = vec![c.cast(output, c.dtype(c.x()?))?, c.cast(results[0], state_dtype)?];
    outputs.extend(all_states);
    Ok(outputs)
}

/// The next state and the unscaled output. `slices` holds a query, a key, a value, and the gates that are given.
fn linear_attention_step(
    c: &Cx,
    slices: &[ValueId],
    mut state: ValueId,
    output_heads: &Dim,
) -> Result<(ValueId, ValueId)> {
    let query = slices[0];
    let key = slices[1];
    let mut value = slices[2];
    let gates = &slices[3..];
    let read = |vector, matrix| c.squeeze(c.matmul(c.unsqueeze(vector, &[2])?, matrix)?, &[2]);
    if c.optional(DECAY).is_some() {
        state = c.mul(state, c.unsqueeze(c.unary(Unary::Exp, gates[0])?, &[3])?)?;
    }
    if c.optional(UPDATE_RATE).is_some() {
        // The delta rule stores only a share of what the state does not already give for this key.
        value = c.mul(gates[gates.len() - 1], c.sub(value, read(key, state)?)?)?;
    }
    let outer_product = c.mul(c.unsqueeze(key, &[3])?, c.unsqueeze(value, &[2])?)?;
    let next = c.add(state, outer_product)?;
    Ok((next, read(query, c.repeat_heads(next, output_heads)?)?))
}

/// A convolution along time that is padded with the end of the previous input. Gives the end of this one too.
fn causal_conv(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let filter = c.transpose(c.arg(1)?, &[2, 1, 0])?;
    let dilation = c.int("dilation", 1)?;
    let window = Window {
        layout: Layout::ChannelsFirst,
        kernel: c.kernel_of(filter)?,
        strides: vec![1],
        dilations: vec![dilation],
        padding: Padding::Explicit(vec![(0, 0)]),
    };
    let dims = c.dims(x);
    window.validate(dims.len().saturating_sub(2))?;
    let length = &dims[2];
    let state_length = Dim::from(window.extent(0) - 1);
    let mut state_dims = dims.clone();
    state_dims[2] = state_length.clone();
    let past = match c.optional(3) {
        Some(past) => past,
        None => c.filled(c.dtype(x), 0.0, state_dims)?,
    };
    let padded = c.concat(&[past, x], 2)?;

    let conv = Conv { window, groups: c.groups_of(&dims[1], filter), activation: Activation::None };
    let mut operands = vec![padded, filter];
    operands.extend(c.optional(2));
    let output = if length.is(0) { x } else { c.emit(conv, &operands)? };
    let output = if c.text("activation", "none")? == "none" { output } else { c.silu(output)? };
    Ok(vec![output, c.narrow(padded, 2, length, state_length)?])
}

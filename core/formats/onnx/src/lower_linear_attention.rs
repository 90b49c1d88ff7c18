//! Lowers ONNX's ops for sequence models that keep a state of fixed size in place of a cache.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{Activation, Conv, Layout, Padding, Unary, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("LinearAttention", linear_attention),
    ("CausalConvWithState", causal_conv),
    ("com.microsoft.LinearAttention", |c| {
        require_defaults(c, &[("state_window", 0)])?;
        linear_attention(c)
    }),
    ("com.microsoft.CausalConvWithState", |c| {
        require_defaults(c, &[("ndim", 1), ("channels_last", 0), ("state_window", 0)])?;
        causal_conv(c)
    }),
];

/// ONNX Runtime's ops are ONNX's, as long as their further attributes have these values.
fn require_defaults(c: &Cx, defaults: &[(&str, i64)]) -> Result<()> {
    for &(name, default) in defaults {
        if c.int(name, default)? != default {
            unsupported!("its attribute {name} is supported only as {default}");
        }
    }
    Ok(())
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
        let split = c.split_heads(c.cast(c.arg(position)?, DType::F32)?, given_heads)?;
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

    let output = c.merge_heads(c.move_axis(results[1], 0, 2)?)?;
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

//! Lowers ONNX's ops for transformers and other sequence models.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Activation, Binary, Conv, Layout, Padding, Reduction, Unary, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

pub const RULES: &[(&str, Rule)] = &[
    ("RotaryEmbedding", |c| rotary(c, [c.arg(1)?, c.arg(2)?], c.optional(3))),
    ("TensorScatter", tensor_scatter),
    ("GroupedMatMul", |c| {
        let picked = |position| c.gather(c.arg(position)?, c.arg(2)?, 0, 0);
        let product = c.matmul_transposed((c.unsqueeze(c.x()?, &[1, 2])?, false), (picked(1)?, c.flag("transB")?))?;
        c.optional(3).map_or(c.squeeze(product, &[2]), |_| c.add(c.squeeze(product, &[2])?, picked(3)?))
    }),
    ("GeGLU", |c| {
        c.mul(c.apply(if c.text("approximate", "none")? == "tanh" { Unary::GeluTanh } else { Unary::Gelu })?, c.arg(1)?)
    }),
    ("SwiGLU", |c| c.mul(c.mul(c.x()?, c.unary(Unary::Sigmoid, c.mul(c.x()?, c.float("alpha", 1.0)?)?)?)?, c.arg(1)?)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("Attention", attention), ("LinearAttention", linear_attention), ("CausalConvWithState", causal_conv)];

/// `[batch, length, heads × width]` as `[batch, heads, length, width]`, which is given as it is.
pub fn split_heads(c: &Cx, x: ValueId, heads: i64) -> Result<ValueId> {
    match &c.dims(x)[..] {
        [_, _, _, _] => Ok(x),
        [batch, length, all] if heads > 0 => {
            c.move_axis(c.reshape(x, vec![batch.clone(), length.clone(), heads.into(), all / heads])?, 2, 1)
        }
        _ => bail!("{} does not divide into {heads} heads", c.ty(x)),
    }
}

pub fn merge_heads(c: &Cx, x: ValueId) -> Result<ValueId> {
    let dims = c.dims(x);
    c.reshape(c.move_axis(x, 1, 2)?, vec![dims[0].clone(), dims[2].clone(), &dims[1] * &dims[3]])
}

/// Queries times keys, times the node's `scale` or else one over the root of their width.
pub fn scores(c: &Cx, query: ValueId, key: ValueId) -> Result<ValueId> {
    let scale = match c.float("scale", 0.0)? {
        0.0 => c.cast(c.unary(Unary::Rsqrt, c.float_size(&c.dims(query)[3])?)?, c.dtype(query))?,
        scale => c.scalar(c.dtype(query), scale)?,
    };
    c.matmul_transposed((c.mul(query, scale)?, false), (c.repeat_heads(key, &c.dims(query)[1])?, true))
}

fn widened(c: &Cx, x: ValueId) -> Result<ValueId> {
    if c.dtype(x).is_float() && c.dtype(x).size() < 4 { c.cast(x, DType::F32) } else { Ok(x) }
}

fn attention(c: &Cx) -> Result<Vec<ValueId>> {
    let query = split_heads(c, c.x()?, c.int("q_num_heads", 0)?)?;
    let heads = c.int("kv_num_heads", 0)?;
    let with_past = |own: usize, past: usize| {
        c.concat(&c.optional(past).into_iter().chain([split_heads(c, c.arg(own)?, heads)?]).collect::<Vec<_>>(), 2)
    };
    let key = with_past(1, 4)?;
    let value = with_past(2, 5)?;
    let rows = c.dims(query).remove(2);
    let columns = c.dims(key).remove(2);
    let mut stages = vec![scores(c, widened(c, query)?, widened(c, key)?)?];
    let cap = c.float("softcap", 0.0)?;
    let dtype = c.dtype(stages[0]);
    stages.push(if cap > 0.0 { c.mul(c.unary(Unary::Tanh, c.div(stages[0], cap)?)?, cap)? } else { stages[0] });

    let size = |size: Dim| c.sizes(DType::I32, &[], vec![size]);
    let lengths = c.optional(6).map(|lengths| c.lay_along(c.cast(lengths, DType::I32)?, 0, 4)).transpose()?;
    let offset = match (c.optional(4), lengths) {
        (None, Some(lengths)) => c.sub(lengths, size(rows.clone())?)?,
        (past, _) => size(past.and_then(|past| c.dims(past).into_iter().nth(2)).unwrap_or(Dim::ZERO))?,
    };
    let keys = c.iota(DType::I32, columns.clone())?;
    let ahead = c.sub(keys, c.add(c.unsqueeze(c.iota(DType::I32, rows)?, &[1])?, offset)?)?;
    let mut allowed: Vec<ValueId> = lengths.map(|lengths| c.less(keys, lengths)).into_iter().collect::<Result<_>>()?;
    let right = c.int("right_window_size", -1)?;
    let left = c.int("left_window_size", -1)?;
    for (reach, distance) in
        [(if c.flag("is_causal")? { 0 } else { right }, ahead), (left, c.unary(Unary::Neg, ahead)?)]
    {
        allowed.extend((reach >= 0).then(|| c.binary(Binary::LessEqual, distance, reach as f64)).transpose()?);
    }
    let mut biased = stages[1];
    if let Some(mask) = c.optional(3) {
        let last = c.axis(mask, -1)?;
        let given = c.dims(mask).pop().unwrap_or(Dim::ONE);
        allowed.extend((given != columns).then(|| c.less(keys, size(given)?)).transpose()?);
        match c.fit(mask, last, &columns)? {
            mask if c.dtype(mask) == DType::Bool => allowed.push(mask),
            mask => biased = c.add(biased, c.cast(mask, dtype)?)?,
        }
    }
    if !allowed.is_empty() {
        biased = c.select(c.combine(Binary::And, &allowed)?, biased, f64::NEG_INFINITY)?;
    }
    c.attr("softmax_precision");
    // A row with no key gives zeros.
    let is_empty = c.equal(c.reduce(Reduction::Max, biased, &[-1], true)?, f64::NEG_INFINITY)?;
    let emptied = |x| if biased == stages[1] { Ok(x) } else { c.select(is_empty, 0.0, x) };
    let weights = emptied(c.softmax(emptied(biased)?, -1, false)?)?;
    stages.extend([biased, weights]);
    let mixed = c.matmul(weights, c.cast(c.repeat_heads(value, &c.dims(query)[1])?, dtype)?)?;
    let mixed = if c.rank(c.x()?) == 3 { merge_heads(c, mixed)? } else { mixed };
    let stage = stages
        .get(c.int("qk_matmul_output_mode", 0)? as usize)
        .ok_or_else(|| invalid!("it has no such output mode"))?;
    Ok(vec![c.cast(mixed, c.dtype(query))?, key, value, c.cast(*stage, c.dtype(query))?])
}

/// Rotates pairs of features. `positions` picks rows of the tables.
pub fn rotary(c: &Cx, tables: [ValueId; 2], positions: Option<ValueId>) -> Result<ValueId> {
    let table = |table| c.unsqueeze(positions.map_or(Ok(table), |positions| c.gather(table, positions, 0, 0))?, &[1]);
    let cos = table(tables[0])?;
    let sin = table(tables[1])?;
    let half = c.dims(cos).pop().unwrap_or(Dim::ONE);
    let all = c.dims(c.x()?).pop().unwrap_or(Dim::ONE);
    c.attr("rotary_embedding_dim");
    let heads = Some(c.int("num_heads", 0)?).filter(|&heads| heads > 0).or((all / (&half * 2)).known());
    let x = split_heads(c, c.x()?, heads.unwrap_or(0))?;
    let dims = c.dims(x);
    let is_interleaved = c.flag("interleaved")?;
    let pairs = if is_interleaved { [half.clone(), 2.into()] } else { [2.into(), half.clone()] };
    let axis = if is_interleaved { -1 } else { -2 };
    let parts = c.unstack(c.reshape(c.narrow(x, 3, 0, &half * 2)?, [&dims[..3], &pairs].concat())?, axis, 2)?;
    let turned =
        [c.sub(c.mul(parts[0], cos)?, c.mul(parts[1], sin)?)?, c.add(c.mul(parts[0], sin)?, c.mul(parts[1], cos)?)?];
    let turned = c.reshape(c.stack(&turned, axis)?, [&dims[..3], &[&half * 2]].concat())?;
    let whole = c.concat(&[turned, c.narrow(x, 3, &half * 2, &dims[3] - &half * 2)?], 3)?;
    if c.rank(c.x()?) == 3 { merge_heads(c, whole) } else { Ok(whole) }
}

fn tensor_scatter(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(c.x()?, c.int("axis", -2)?)?;
    let cache = c.move_axis(x, axis, 1)?;
    let update = c.move_axis(c.arg(1)?, axis, 1)?;
    let size = |x| c.sizes(DType::I32, &[], vec![c.dims(x).remove(1)]);
    let starts = c
        .optional(2)
        .map_or_else(|| c.filled(DType::I32, 0.0, c.dims(x)[..1].to_vec()), |starts| c.cast(starts, DType::I32))?;
    let mut sources = c.sub(c.iota(DType::I32, c.dims(cache).remove(1))?, c.unsqueeze(starts, &[1])?)?;
    if c.text("mode", "linear")? == "circular" {
        sources = c.binary(Binary::FloorMod, sources, size(cache)?)?;
    }
    let kept = c.clamp(sources, 0.0, c.sub(size(update)?, 1.0)?)?;
    c.move_axis(
        c.select(c.lay_along(c.equal(kept, sources)?, 0, c.rank(x))?, c.gather(update, kept, 1, 1)?, cache)?,
        1,
        axis,
    )
}

fn linear_attention(c: &Cx) -> Result<Vec<ValueId>> {
    let query_heads = c.required_int("q_num_heads")?;
    let key_heads = c.required_int("kv_num_heads")?;
    let heads = Some(c.int("v_num_heads", 0)?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    let output_heads = Dim::from(query_heads.max(heads));
    let _ = (c.attr("chunk_size"), c.attr("update_rule"));
    // Each sequence becomes [length, batch, heads, width].
    let sequence = |position: usize, own: i64, wanted: &Dim| {
        c.move_axis(c.repeat_heads(split_heads(c, c.cast(c.arg(position)?, DType::F32)?, own)?, wanted)?, 2, 0)
    };
    let mut sequences = vec![
        sequence(0, query_heads, &output_heads)?,
        sequence(1, key_heads, &heads.into())?,
        sequence(2, heads, &heads.into())?,
    ];
    for (position, gate) in [4, 5].into_iter().filter_map(|position| Some((position, c.optional(position)?))) {
        let own = if c.dims(gate).last() == Some(&Dim::ONE) { 1 } else { heads };
        sequences.push(sequence(position, own, &own.into())?);
    }
    let key_dims = c.dims(sequences[1]);
    let width = c.dims(sequences[2]).remove(3);
    let zeros = c.filled(DType::F32, 0.0, [&key_dims[1..], &[width]].concat())?;
    let scale = match c.float("scale", 0.0)? {
        0.0 => c.unary(Unary::Rsqrt, c.float_size(&key_dims[3])?)?,
        scale => c.scalar(DType::F32, scale)?,
    };
    let step = |slices: &[ValueId], state: &[ValueId]| {
        let read = |vector, matrix| c.squeeze(c.matmul(c.unsqueeze(vector, &[2])?, matrix)?, &[2]);
        let decayed = c
            .optional(4)
            .map_or(Ok(state[0]), |_| c.mul(state[0], c.unsqueeze(c.unary(Unary::Exp, slices[3])?, &[3])?))?;
        let corrected = |_| c.mul(slices[slices.len() - 1], c.sub(slices[2], read(slices[1], decayed)?)?);
        let update = c.optional(5).map_or(Ok(slices[2]), corrected)?;
        let next = c.add(decayed, c.mul(c.unsqueeze(slices[1], &[3])?, c.unsqueeze(update, &[2])?)?)?;
        let output = c.mul(read(slices[0], c.repeat_heads(next, &output_heads)?)?, scale)?;
        Ok([next, output, next][..c.node.outputs.len().clamp(2, 3)].to_vec())
    };
    let first = c.optional(3).map_or(Ok(zeros), |past| c.cast(past, DType::F32))?;
    let results = c.scan(&sequences, &[first], c.node.outputs.len().clamp(2, 3) - 1, &step)?;
    let output = merge_heads(c, c.move_axis(results[1], 0, 2)?)?;
    let state_dtype = c.dtype(c.optional(3).unwrap_or(c.x()?));
    let states = results.get(2).map(|&all| c.cast(c.move_axis(all, 0, 1)?, state_dtype));
    [c.cast(output, c.dtype(c.x()?)), c.cast(results[0], state_dtype)].into_iter().chain(states).collect()
}

fn causal_conv(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let filter = c.transpose(c.arg(1)?, &[2, 1, 0])?;
    let dilation = c.int("dilation", 1)?;
    let layout = Layout::ChannelsFirst;
    let kernel = c.kernel_of(filter)?;
    let padding = Padding::Explicit(vec![(0, 0)]);
    let window = Window { layout, kernel, strides: vec![1], dilations: vec![dilation], padding };
    let mut dims = c.dims(x);
    window.validate(dims.len().saturating_sub(2))?;
    let length = std::mem::replace(&mut dims[2], (window.extent(0) - 1).into());
    let joined = c.concat(&[c.optional(3).map_or_else(|| c.filled(c.dtype(x), 0.0, dims.clone()), Ok)?, x], 2)?;
    let conv = Conv { window, groups: c.groups_of(&dims[1], filter), activation: Activation::None };
    let operands: Vec<ValueId> = [joined, filter].into_iter().chain(c.optional(2)).collect();
    let output = if length.is(0) { x } else { c.emit(conv, &operands)? };
    let output = if c.text("activation", "none")? == "none" { output } else { c.silu(output)? };
    Ok(vec![output, c.narrow(joined, 2, length, &dims[2])?])
}

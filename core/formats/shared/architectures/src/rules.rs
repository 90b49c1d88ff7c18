//! Lowers the ops of a network's graph. They compute in `float32`, whatever the weights are stored as.

use tensorlathe_builder::{clamped_range, transformer_formulas};
use tensorlathe_format::lower::{Cx, Dialect, Vocabulary};
use tensorlathe_ir::prim::{Attention, AttentionOperands, Binary, CumSum, Float, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

/// What sentence-transformers keeps a count of tokens and a vector's length above, and gives padding for a maximum.
const LEAST_COUNT: f64 = 1e-9;
const LEAST_LENGTH: f64 = 1e-12;
const PADDING_FOR_MAXIMUM: f64 = -1e9;
/// What hides a key. It is finite, so that padding which sees no key at all gives no NaN.
const HIDING_BIAS: f64 = -1e30;

pub static DIALECT: Dialect = Dialect {
    rules: &[&[
        ("Add", |c| c.apply_binary(Binary::Add)),
        ("Mul", |c| c.apply_binary(Binary::Mul)),
        ("Scale", |c| c.mul(c.x()?, c.float("factor", 1.0)?)),
        ("SoftCap", soft_cap),
        ("Tanh", |c| c.apply(Unary::Tanh)),
        ("ReLU", |c| c.apply(Unary::Relu)),
        ("SiLU", |c| c.silu(c.x()?)),
        ("GELU", |c| c.apply(if c.flag("approximate")? { Unary::GeluTanh } else { Unary::Gelu })),
        ("Embedding", |c| c.gather(weight(c)?, c.x()?, 0, 0)),
        ("Linear", |c| with_bias(c, c.matmul_transposed((c.x()?, false), (weight(c)?, true))?)),
        ("RMSNorm", rms_norm),
        ("LayerNorm", |c| with_bias(c, c.mul(c.standardize(c.x()?, &[-1], c.float("epsilon", 0.0)?)?, weight(c)?)?)),
        ("L2Normalization", unit_length),
        ("Positions", positions),
        ("SplitHeads", |c| c.split_heads(c.x()?, c.required_int("heads")?)),
        ("RotaryEmbedding", |c| c.rotary(c.x()?, [c.arg(1)?, c.arg(2)?], c.flag("interleaved")?)),
        ("UpdateCache", update_cache),
        ("Attention", attend),
        ("AttentionWeights", attention_weights),
        ("LastToken", |c| c.slice(c.x()?, [(1, clamped_range(&size(c, c.x()?, 1)?, Some(&Dim::from(-1)), None, 1)?)])),
        ("PoolTokens", pool_tokens),
    ]],
    multi_rules: &[&[("Split", split), ("RotaryAngles", rotary_angles)]],
    vocabulary: &Vocabulary { roles: ROLES, ..Vocabulary::EMPTY },
    ..Dialect::EMPTY
};

const ROLES: &str = "\
Embedding: ids table
Linear: input weights bias
RMSNorm LayerNorm: input scale bias
Positions: tokens past mask start
RotaryAngles: positions > cos sin
RotaryEmbedding: input cos sin
UpdateCache: past new start mask
Attention AttentionWeights: query key value mask start
PoolTokens: input mask";

/// The size of an axis. A user's cut or shape may have left a value without it.
fn size(c: &Cx, x: ValueId, axis: i64) -> Result<Dim> {
    Ok(c.dims(x).swap_remove(c.axis(x, axis)?))
}

fn weight(c: &Cx) -> Result<ValueId> {
    c.cast(c.arg(1)?, DType::F32)
}

fn with_bias(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.optional(2).map_or(Ok(x), |bias| c.add(x, c.cast(bias, DType::F32)?))
}

fn soft_cap(c: &Cx) -> Result<ValueId> {
    let cap = c.float("cap", 1.0)?;
    c.mul(c.unary(Unary::Tanh, c.div(c.x()?, cap)?)?, cap)
}

fn rms_norm(c: &Cx) -> Result<ValueId> {
    let scale = if c.flag("adds_one")? { c.add(weight(c)?, 1.0)? } else { weight(c)? };
    with_bias(c, c.rms_norm(c.x()?, Some(scale), c.float("epsilon", 0.0)?)?)
}

fn unit_length(c: &Cx) -> Result<ValueId> {
    let length = c.unary(Unary::Sqrt, c.reduce(Reduction::Sum, c.square(c.x()?)?, &[-1], true)?)?;
    c.div(c.x()?, c.max(length, LEAST_LENGTH)?)
}

fn split(c: &Cx) -> Result<Vec<ValueId>> {
    let sizes: Vec<Dim> = c.ints("sizes")?.into_iter().flatten().map(Dim::from).collect();
    c.split(c.x()?, c.axis(c.x()?, -1)?, &sizes)
}

/// The `int32` position of each new token. With a mask, padding is not counted.
fn positions(c: &Cx) -> Result<ValueId> {
    let length = size(c, c.x()?, 1)?;
    let past = c.optional(1).map_or(Ok(Dim::ZERO), |keys| size(c, keys, 2))?;
    if let Some(mask) = c.optional(2) {
        let earlier = c.emit(CumSum { axis: 1, exclusive: true, reverse: false }, &[c.cast(mask, DType::I32)?])?;
        let past = if c.optional(1).is_some() { past } else { &size(c, mask, 1)? - &length };
        return c.narrow(earlier, 1, past, length);
    }
    if let Some(listed) = c.optional(3).filter(|&start| c.dims(start) == [length.clone()]) {
        return c.unsqueeze(listed, &[0]);
    }
    let start = c.optional(3).map_or_else(|| c.for_all_sequences(past), Ok)?;
    c.token_positions(start, &length)
}

/// The cosines and the sines `[batch, 1, length, pairs]`.
fn rotary_angles(c: &Cx) -> Result<Vec<ValueId>> {
    let vector = |numbers: Vec<f32>| Tensor::new(&[numbers.len()], numbers).map(|tensor| c.constant(tensor));
    let positions = c.cast(c.x()?, DType::F32)?;
    let mut frequencies = vector(c.floats("frequencies")?.unwrap_or_default())?;
    if let Some(long_frequencies) = c.floats("long_frequencies")? {
        let last = c.reduce(Reduction::Max, positions, &[0, 1], false)?;
        let is_short = c.binary(Binary::Less, last, c.required_int("long_from")? as f64)?;
        frequencies = c.select(is_short, frequencies, vector(long_frequencies)?)?;
    }
    let angles = c.mul(c.unsqueeze(positions, &[1, 3])?, frequencies)?;
    let magnitude = c.float("magnitude", 1.0)?;
    [Unary::Cos, Unary::Sin].into_iter().map(|wave| c.mul(c.unary(wave, angles)?, magnitude)).collect()
}

/// Where the new tokens start in a fixed cache, from the first of their `positions`.
fn first_position(c: &Cx, positions: ValueId) -> Result<ValueId> {
    c.narrow(c.flatten(positions)?, 0, 0, 1)
}

/// The same in a cache with room to spare, where `mask` covers the earlier tokens and the `new` ones.
fn start_by_mask(c: &Cx, mask: ValueId, new: ValueId) -> Result<ValueId> {
    c.cache_starts(c.for_all_sequences(size(c, mask, 1)?)?, &size(c, new, 2)?)
}

fn update_cache(c: &Cx) -> Result<ValueId> {
    let new = c.arg(1)?;
    match (c.optional(2), c.optional(3)) {
        (Some(start), _) => c.write_cache(c.x()?, new, first_position(c, start)?, None),
        (None, Some(mask)) => c.write_cache(c.x()?, new, start_by_mask(c, mask, new)?, Some(size(c, mask, 1)?)),
        (None, None) => c.concat(&c.args(), 2),
    }
}

fn attention_of(c: &Cx) -> Result<(Attention, AttentionOperands<ValueId>)> {
    let mut operands = AttentionOperands::new(c.x()?, c.arg(1)?, c.arg(2)?);
    let key_count = size(c, operands.keys, 2)?;
    let past = &key_count - &size(c, operands.queries, 2)?;
    operands.offsets = Some(c.optional(4).map_or_else(|| c.for_all_sequences(past), |start| first_position(c, start))?);
    let has_room = c.flag("has_room")?;
    match c.optional(3) {
        // Padding takes a place in the cache like any token, and a bias hides it. So it may lie on either side.
        Some(mask) if has_room => {
            operands.offsets = Some(start_by_mask(c, mask, operands.queries)?);
            operands.lengths = Some(c.for_all_sequences(size(c, mask, 1)?)?);
            let bias = c.mul(c.cast(c.equal(mask, 0.0)?, DType::F32)?, HIDING_BIAS)?;
            operands.mask = Some(c.fit(c.unsqueeze(bias, &[1, 2])?, 3, &key_count)?);
        }
        Some(mask) => {
            let shape = vec![size(c, mask, 0)?, Dim::ONE, Dim::ONE, key_count];
            operands.mask = Some(c.reshape(c.not_equal(mask, 0.0)?, shape)?);
        }
        None => {}
    }
    let soft_cap = c.float("soft_cap", 0.0)?;
    let op = Attention {
        scale: Float(c.float("scale", 1.0)? as f32),
        soft_cap: (soft_cap > 0.0).then_some(Float(soft_cap as f32)),
        behind: u32::try_from(c.int("window", 0)? - 1).ok(),
        ahead: c.flag("causal")?.then_some(0),
        // Padding before a sequence sees no key at all, and a NaN there would spread in the next layer.
        zeroes_blind_queries: operands.mask.is_some() && !has_room,
        ..Attention::default()
    };
    Ok((op, operands))
}

fn attend(c: &Cx) -> Result<ValueId> {
    let (op, operands) = attention_of(c)?;
    c.merge_heads(c.attention(op, operands)?)
}

fn attention_weights(c: &Cx) -> Result<ValueId> {
    let (op, operands) = attention_of(c)?;
    Ok(transformer_formulas::attention_stages(c, op, operands)?.weights)
}

fn pool_tokens(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let mask = c.unsqueeze(c.cast(c.arg(1)?, DType::F32)?, &[2])?;
    let sum = |values| c.reduce(Reduction::Sum, values, &[1], false);
    let count = || c.max(sum(mask)?, LEAST_COUNT);
    match c.text("mode", "mean")? {
        "first" => c.squeeze(c.narrow(x, 1, 0, 1)?, &[1]),
        "last" => {
            let from_here_on = c.emit(CumSum { axis: 1, exclusive: false, reverse: true }, &[mask])?;
            let is_last = c.mul(mask, c.cast(c.binary(Binary::Equal, from_here_on, 1.0)?, DType::F32)?)?;
            sum(c.mul(x, is_last)?)
        }
        "max" => c.reduce(Reduction::Max, c.select(c.not_equal(mask, 0.0)?, x, PADDING_FOR_MAXIMUM)?, &[1], false),
        "root_mean" => c.div(sum(c.mul(x, mask)?)?, c.unary(Unary::Sqrt, count()?)?),
        _ => c.div(sum(c.mul(x, mask)?)?, count()?),
    }
}

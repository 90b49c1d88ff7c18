//! Lowers ONNX Runtime's attention ops, but for the grouped one, and its rotary embedding.
//!
//! <https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md>

use tensorlathe_builder::transformer_formulas::attention_stages;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Attention, AttentionOperands, Binary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_attention::{append_to_past, rotary, scaled};
use crate::lower_nn::plus_input;
use crate::lower_quantized::dequantized_by_column;

pub const RULES: &[(&str, Rule)] = &[("com.microsoft.RotaryEmbedding", rotary_embedding)];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("com.microsoft.Attention", |c| {
        let projected = plus_input(c, c.matmul(c.x()?, c.arg(1)?)?, 2)?;
        let extras = Extras { mask: c.optional(3), bias: c.optional(5), past_length: c.optional(6), past: None };
        self_attention(c, projected, c.optional(4), extras)
    }),
    ("com.microsoft.QAttention", |c| {
        let product = c.matmul(dequantized_by_column(c, [0, 3, 6])?, dequantized_by_column(c, [1, 4, 7])?)?;
        let bias = c.arg(2)?;
        let projected = c.add(c.cast(product, c.dtype(bias))?, bias)?;
        self_attention(c, projected, c.optional(8), Extras { mask: c.optional(5), ..Extras::default() })
    }),
    ("com.microsoft.MultiHeadAttention", multi_head_attention),
];

/// With a mask value below this, the keys that a mask hides count for no more than those that lie ahead.
const HIDING_PENALTY: f64 = -1e30;

/// The optional inputs that these ops have in common.
#[derive(Default)]
struct Extras {
    mask: Option<ValueId>,
    bias: Option<ValueId>,
    /// The keys and the values of earlier steps.
    past: Option<[ValueId; 2]>,
    /// How much of the past is filled, where it has room for the present too.
    past_length: Option<ValueId>,
}

/// The node gives a position for each token, or only that of the first.
fn rotary_embedding(c: &Cx) -> Result<ValueId> {
    if c.flag("is_packed_batching")? && c.rank(c.arg(1)?) < 2 {
        unsupported!("a packed batch needs a position for each token");
    }
    // ONNX Runtime reads this, and does nothing with it.
    c.attr("scale");
    let mut positions = c.arg(1)?;
    let length = c.dims(c.x()?).remove(c.axis(c.x()?, -2)?);
    if c.rank(positions) < 2 {
        positions = c.add(c.with_rank(positions, 2)?, c.iota(c.dtype(positions), length)?)?;
    }
    rotary(c, [c.arg(2)?, c.arg(3)?], Some(positions))
}

/// One product has given the queries, the keys and the values. The past, and the present, stack keys on values.
fn self_attention(c: &Cx, projected: ValueId, past: Option<ValueId>, mut extras: Extras) -> Result<Vec<ValueId>> {
    if c.flag("do_rotary")? {
        unsupported!("its attribute do_rotary is not supported");
    }
    c.attr("rotary_embedding_dim");
    let features = c.axis(projected, 2)?;
    let parts = match c.ints("qkv_hidden_sizes")? {
        Some(widths) => c.split(projected, features, &Vec::from_iter(widths.into_iter().map(Dim::from)))?,
        None => c.split_evenly(projected, features, 3)?,
    };
    let Ok(parts) = parts.try_into() else { bail!("it needs queries, keys and values") };
    if let Some(past) = past {
        let halves = c.unstack(past, 0, 2)?;
        extras.past = Some([halves[0], halves[1]]);
    }
    if c.flag("past_present_share_buffer")? {
        ensure!(extras.past_length.is_some(), "a buffer that the past and the present share needs the past's length");
    } else {
        extras.past_length = None;
    }
    let results = attend(c, parts, extras)?;
    let mut outputs = vec![results[0]];
    if c.node.outputs.len() > 1 {
        outputs.push(c.stack(&results[1..3], 0)?);
    }
    Ok(outputs)
}

/// The queries, the keys and the values are given, apart or packed, and one vector holds the biases of all three.
fn multi_head_attention(c: &Cx) -> Result<Vec<ValueId>> {
    if c.optional(9).is_some_and(|beams| c.dims(beams).get(1) != Some(&Dim::ONE)) {
        unsupported!("a cache that several beams share is not supported");
    }
    // A packed input is `[batch, length, heads, parts, width]`.
    let unpacked = |packed: ValueId, count: usize| -> Result<Vec<ValueId>> {
        ensure!(c.rank(packed) == 5, "it needs queries, keys and values");
        c.unstack(packed, 3, count)?.into_iter().map(|part| c.merge_heads(c.move_axis(part, 2, 1)?)).collect()
    };
    let mut parts = match (c.optional(1), c.optional(2)) {
        (Some(keys), Some(values)) => vec![c.x()?, keys, values],
        (Some(packed), None) => [vec![c.x()?], unpacked(packed, 2)?].concat(),
        (None, _) => unpacked(c.x()?, 3)?,
    };
    if let Some(bias) = c.optional(3) {
        let mut start = Dim::ZERO;
        // Keys and values that come in heads are those of an earlier step, and have had their biases.
        for part in parts.iter_mut().filter(|part| c.rank(**part) == 3) {
            let width = c.dims(*part).remove(2);
            *part = c.add(*part, c.narrow(bias, 0, &start, &width)?)?;
            start = start + width;
        }
    }
    let past = c.optional(6).zip(c.optional(7)).map(Into::into);
    let extras = Extras { mask: c.optional(4), bias: c.optional(5), past, past_length: c.optional(8) };
    attend(c, [parts[0], parts[1], parts[2]], extras)
}

/// The output, the keys and the values with their past, and the scores if the node gives those.
fn attend(c: &Cx, [queries, keys, values]: [ValueId; 3], extras: Extras) -> Result<Vec<ValueId>> {
    let heads = c.required_int("num_heads")?;
    let (queries, scale) = scaled(c, c.split_heads(queries, heads)?)?;
    let mut operands = AttentionOperands::new(queries, keys, values);
    let [past_keys, past_values] = extras.past.map_or([None; 2], |past| past.map(Some));
    if let (Some([past_keys, past_values]), Some(past_length)) = (extras.past, extras.past_length) {
        let new_keys = c.split_heads(keys, heads)?;
        let starts = c.for_each_sequence(past_length)?;
        operands.keys = c.write_cache(past_keys, new_keys, starts, None)?;
        operands.values = c.write_cache(past_values, c.split_heads(values, heads)?, starts, None)?;
        operands.offsets = Some(starts);
        operands.lengths = Some(c.add(starts, c.for_all_sequences(&c.dims(new_keys)[2])?)?);
    } else {
        operands.keys = append_to_past(c, past_keys, keys, heads)?;
        operands.values = append_to_past(c, past_values, values, heads)?;
        operands.offsets = past_keys.map(|past| c.for_all_sequences(&c.dims(past)[2])).transpose()?;
    }

    let mut op = Attention { scale, ahead: c.flag("unidirectional")?.then_some(0), ..Attention::default() };
    let key_count = c.dims(operands.keys).remove(2);
    let penalty = c.float("mask_filter_value", -10_000.0)?;
    let dtype = c.dtype(queries);
    let penalized = |mask| c.select(kept_keys(c, mask, operands)?, c.scalar(dtype, 0.0)?, penalty);
    let mut term = extras.mask.map(penalized).transpose()?;
    let has_other_keys = c.dims(c.split_heads(keys, heads)?)[2] != c.dims(queries)[2];
    if op.ahead.is_some() && (has_other_keys || (term.is_some() && penalty < HIDING_PENALTY)) {
        term = Some(lowest_ahead(c, term.map_or_else(|| c.scalar(dtype, 0.0), Ok)?, operands)?);
        op.ahead = None;
    }
    let mut terms = Vec::from_iter(term);
    if let Some(bias) = extras.bias {
        let is_short = operands.lengths.is_some();
        terms.push(if is_short { c.fit(bias, c.axis(bias, -1)?, &key_count)? } else { bias });
    }
    operands.mask = (!terms.is_empty()).then(|| c.combine(Binary::Add, &terms)).transpose()?;

    let mut outputs = vec![c.merge_heads(c.attention(op.clone(), operands)?)?, operands.keys, operands.values];
    if c.node.outputs.len() > 3 {
        if operands.lengths.is_some() {
            unsupported!("the scores are not supported with a buffer that the past and the present share");
        }
        let (lowest, _) = dtype.range();
        outputs.push(c.cast(c.max(attention_stages(c, op, operands)?.masked, lowest)?, dtype)?);
    }
    Ok(outputs)
}

/// A causal mask just as ONNX Runtime has it, for where that differs from hiding the keys ahead. It puts the lowest
/// float into `term`, so that a query that sees only padding attends to all keys alike. The last query sees every key.
fn lowest_ahead(c: &Cx, term: ValueId, operands: AttentionOperands<ValueId>) -> Result<ValueId> {
    let query_count = c.dims(operands.queries).remove(2);
    let starts = operands.offsets.map_or_else(|| c.for_all_sequences(0), Ok)?;
    let positions = c.unsqueeze(c.token_positions(starts, &query_count)?, &[1, 3])?;
    let is_ahead = c.less(positions, c.iota(DType::I32, c.dims(operands.keys).remove(2))?)?;
    let is_before_last = c.less(c.positions_along(&query_count, 2, 4)?, c.for_all_sequences(&query_count - 1)?)?;
    let (lowest, _) = c.dtype(term).range();
    c.select(c.binary(Binary::And, is_ahead, is_before_last)?, lowest, term)
}

/// Which keys a mask keeps, in four axes that broadcast to the scores.
fn kept_keys(c: &Cx, mask: ValueId, operands: AttentionOperands<ValueId>) -> Result<ValueId> {
    let dims = c.dims(operands.queries);
    let batch = &dims[0];
    let key_count = c.dims(operands.keys).remove(2);
    let positions = c.iota(DType::I32, key_count.clone())?;
    let for_each_sequence = |start: &Dim| c.lay_along(c.narrow(mask, 0, start, batch)?, 0, 4);
    let flagged = |flags: ValueId| {
        let flags = if operands.lengths.is_some() { c.fit(flags, 3, &key_count)? } else { flags };
        c.less(0.0, flags)
    };
    match &c.dims(mask)[..] {
        // A vector holds each sequence's end. Their starts may follow, or else offsets that the ends imply.
        [count] if !count.differs(batch) => c.less(positions, c.lay_along(mask, 0, 4)?),
        [count] if !count.differs(&(batch * 2)) => {
            let has_started = c.binary(Binary::LessEqual, for_each_sequence(batch)?, positions)?;
            c.binary(Binary::And, has_started, c.less(positions, for_each_sequence(&Dim::ZERO)?)?)
        }
        [count] if !count.differs(&(batch * 3 + 2)) => c.less(positions, for_each_sequence(&Dim::ZERO)?),
        [_, _] => flagged(c.unsqueeze(mask, &[1, 2])?),
        [_, _, _] => flagged(c.unsqueeze(mask, &[1])?),
        _ => unsupported!("a mask of {} is not supported", c.ty(mask)),
    }
}

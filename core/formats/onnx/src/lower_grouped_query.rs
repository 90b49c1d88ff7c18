//! Lowers ONNX Runtime's `GroupQueryAttention`.
//!
//! Its past may be as long as the tokens so far, or a buffer with room for all that will come. The present is the
//! longer of the past and all tokens, and the new ones are written where each sequence's length says.
//!
//! <https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md#com.microsoft.GroupQueryAttention>

use tensorlathe_builder::transformer_formulas::attention_stages;
use tensorlathe_format::lower::{Cx, MultiRule, only};
use tensorlathe_ir::prim::{Attention, AttentionOperands};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_attention::{reach, scaled, soft_cap};
use crate::lower_grouped_cache::{Coding, Window};

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("com.microsoft.GroupQueryAttention", group_query_attention)];

// The positions of the inputs after the queries, the keys and the values.
const PAST_KEYS: usize = 3;
const PAST_VALUES: usize = 4;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const KEY_SCALE: usize = 12;
const VALUE_SCALE: usize = 13;
const QUERY_NORM: usize = 14;
const KEY_NORM: usize = 15;
const QUERY_LENGTHS: usize = 16;

/// Gives the output, the present keys and values, and the scores at the stage that the node asks for.
fn group_query_attention(c: &Cx) -> Result<Vec<ValueId>> {
    let [mut queries, mut keys, values] = new_tokens(c)?;
    let token_count = c.dims(queries).remove(2);
    // A layer that reads the cache of another adds no keys.
    let adds_keys = !c.dims(keys)[2].is(0);
    ensure!(!adds_keys || !c.dims(keys)[2].differs(&token_count), "it needs a key for each query, or no new keys");
    let total_length = only(c.sizes_at(TOTAL_LENGTH)?)?;
    let lengths = c.add(c.for_each_sequence(c.arg(LAST_POSITIONS)?)?, 1.0)?;
    let starts = match c.optional(QUERY_LENGTHS) {
        Some(counts) => c.sub(lengths, c.for_each_sequence(counts)?)?,
        None => c.cache_starts(lengths, &token_count)?,
    };

    queries = normalized(c, queries, QUERY_NORM, "q_norm_epsilon")?;
    keys = normalized(c, keys, KEY_NORM, "k_norm_epsilon")?;
    let interleaved = c.flag("rotary_interleaved")?;
    if c.flag("do_rotary")? {
        let tables = [c.arg(COSINES)?, c.arg(SINES)?];
        let positions = positions(c, starts, &token_count, &total_length, tables[0])?;
        queries = c.rotate_by_position(queries, tables, positions, interleaved)?;
        if adds_keys {
            keys = c.rotate_by_position(keys, tables, positions, interleaved)?;
        }
    }
    let is_windowed = c.flag("sliding_window_cache")?;
    let window = is_windowed.then(|| Window::new(c, c.arg(PAST_KEYS)?, starts, lengths, &token_count)).transpose()?;
    let step = Step { starts, total_length: &total_length, window: window.as_ref() };
    let keys = step.cached(c, keys, PAST_KEYS, Coding::of(c, "k_quant_type", KEY_SCALE, keys)?)?;
    let values = step.cached(c, values, PAST_VALUES, Coding::of(c, "v_quant_type", VALUE_SCALE, values)?)?;

    let (queries, scale) = scaled(c, queries)?;
    let mut operands = AttentionOperands::new(queries, keys.attended, values.attended);
    let capacity = c.dims(operands.keys).remove(2);
    let fitted = |bias| match &window {
        Some(window) => window.bias(c, bias),
        None => c.fit(bias, c.axis(bias, -1)?, &capacity),
    };
    operands.mask = c.optional(BIAS).map(fitted).transpose()?;
    operands.offsets = Some(window.as_ref().map_or(starts, |window| window.starts));
    operands.lengths = Some(window.as_ref().map_or(lengths, |window| window.lengths));
    operands.sinks = c.optional(SINKS);
    if c.flag("smooth_softmax")? && operands.sinks.is_none() {
        operands.sinks = Some(c.spread(c.scalar(c.dtype(queries), 0.0)?, vec![c.dims(queries).remove(1)])?);
    }
    let op = Attention {
        scale,
        soft_cap: soft_cap(c)?,
        behind: reach(c.int("local_window_size", -1)?.saturating_sub(1)),
        ahead: (c.int("causal", 1)? != 0).then_some(0),
        // Only padding can be blind, and the op's output for that is unspecified.
        zeroes_blind_queries: true,
        ..Attention::default()
    };

    let mut outputs = vec![c.merge_heads(c.attention(op.clone(), operands)?)?, keys.present, values.present];
    let stage = c.int("qk_output", 0)?;
    if stage != 0 {
        ensure!(!is_windowed, "it gives no scores for a cache that holds only a window");
        let stages = attention_stages(c, op, operands)?;
        let scores = match stage {
            1 => c.select(c.equal(stages.masked, f64::NEG_INFINITY)?, 0.0, stages.masked)?,
            2 => stages.weights,
            _ => bail!("it has no output of scores by the number {stage}"),
        };
        outputs.push(c.cast(c.narrow(scores, 3, 0, total_length)?, c.dtype(queries))?);
    }
    Ok(outputs)
}

/// Where a step's tokens go in the caches.
struct Step<'a> {
    starts: ValueId,
    total_length: &'a Dim,
    window: Option<&'a Window>,
}

/// The keys or the values, with their past.
struct Cached {
    /// The floats that the queries attend to.
    attended: ValueId,
    present: ValueId,
}

impl Step<'_> {
    /// Joins the `new` floats to the past, which is the input at `past_position`.
    fn cached(&self, c: &Cx, new: ValueId, past_position: usize, coding: Option<Coding>) -> Result<Cached> {
        let stored = coding.as_ref().map_or(Ok(new), |coding| coding.encode(c, new))?;
        let mut empty_dims = c.dims(stored);
        empty_dims[2] = Dim::ZERO;
        let past = c.optional(past_position).map_or_else(|| c.filled(c.dtype(stored), 0.0, empty_dims), Ok)?;
        ensure!(c.rank(past) == 4, "its past must have 4 axes, and is {}", c.ty(past));
        if let Some(coding) = &coding {
            coding.check(c, past)?;
        }
        let written = match self.window {
            Some(window) => window.staged(c, past, stored)?,
            None if c.dims(new)[2].is(0) => past,
            None => c.write_cache(past, stored, self.starts, Some(self.total_length.clone()))?,
        };
        Ok(Cached {
            attended: coding.map_or(Ok(written), |coding| coding.decode(c, written, c.dtype(new)))?,
            present: self.window.map_or(Ok(written), |window| window.present(c, written))?,
        })
    }
}

/// The queries, the keys and the values of this step, in heads. The first input may hold all three.
fn new_tokens(c: &Cx) -> Result<[ValueId; 3]> {
    let heads = c.required_int("num_heads")?;
    let key_heads = c.required_int("kv_num_heads")?;
    let is_sane = |count: i64| (1..=i64::from(i32::MAX)).contains(&count);
    ensure!(is_sane(heads) && is_sane(key_heads), "cannot have {heads} heads and {key_heads} key heads");
    let x = c.x()?;
    ensure!(c.rank(x) == 3, "its queries must have 3 axes, and are {}", c.ty(x));
    let parts = match c.optional(1) {
        Some(keys) => vec![x, keys, c.arg(2)?],
        None => {
            let width = &c.dims(x)[2] / (heads + 2 * key_heads);
            c.split(x, 2, &[&width * heads, &width * key_heads, &width * key_heads])?
        }
    };
    Ok([c.split_heads(parts[0], heads)?, c.split_heads(parts[1], key_heads)?, c.split_heads(parts[2], key_heads)?])
}

/// Normalises each head, if the node has a scale for that at `position`.
fn normalized(c: &Cx, x: ValueId, position: usize, epsilon_name: &str) -> Result<ValueId> {
    let epsilon = c.float(epsilon_name, c.float("qk_norm_epsilon", 1e-6)? as f32)?;
    c.optional(position).map_or(Ok(x), |scale| c.rms_norm(x, Some(scale), epsilon))
}

/// The rows of the rotary tables for the new tokens, as `[batch, tokens]`.
fn positions(c: &Cx, starts: ValueId, token_count: &Dim, total_length: &Dim, table: ValueId) -> Result<ValueId> {
    if let Some(given) = c.optional(POSITIONS) {
        // In a first prompt the tokens follow on from the very first position, whatever the others are.
        let given = c.cast(c.with_rank(given, 2)?, DType::I32)?;
        let following = c.token_positions(c.narrow(c.flatten(given)?, 0, 0, 1)?, token_count)?;
        if c.optional(QUERY_LENGTHS).is_some() {
            return Ok(given);
        }
        let is_first_prompt = c.equal(c.for_all_sequences(token_count)?, c.for_all_sequences(total_length)?)?;
        return c.select(is_first_prompt, following, given);
    }
    let positions = c.token_positions(starts, token_count)?;
    if c.optional(QUERY_LENGTHS).is_none() {
        return Ok(positions);
    }
    // The padding after a chunk may lie past the tables' end.
    c.min(positions, c.for_all_sequences(&c.dims(table)[c.axis(table, 0)?] - 1)?)
}

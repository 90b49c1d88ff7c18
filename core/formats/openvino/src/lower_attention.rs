//! Lowers OpenVINO's `ScaledDotProductAttention`, whose operands have any number of leading axes that broadcast.

use tensorlathe_builder::transformer_formulas::attention_stages;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Attention, AttentionOperands, Float, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::settings::scalar_at;

pub const RULES: &[(&str, Rule)] = &[("ScaledDotProductAttention", attention)];

const MASK: usize = 3;
const SCALE: usize = 4;
const SINKS: usize = 5;

fn attention(c: &Cx) -> Result<ValueId> {
    let [queries, keys, values] = [c.x()?, c.arg(1)?, c.arg(2)?];
    ensure!(
        [queries, keys, values].iter().all(|&x| c.rank(x) >= 3),
        "its queries, keys and values need 3 axes or more"
    );
    let leading = leading_sizes(c, [queries, keys, values])?;
    let in_four_axes = |x: ValueId, may_stay_narrow: bool| {
        let x = c.with_rank(x, leading.len() + 2)?;
        if may_stay_narrow && leading.len() <= 2 {
            return c.with_rank(x, 4);
        }
        let mut dims = c.dims(x);
        for (size, full_size) in dims.iter_mut().zip(&leading).filter(|(size, _)| size.is(1)) {
            *size = full_size.clone();
        }
        let (outer, inner) = dims.split_at(dims.len() - 3);
        c.reshape(c.broadcast_to(x, dims.clone())?, [&[Dim::product(outer)], inner].concat())
    };

    let (queries, scale) = match c.optional(SCALE).map(|scale| c.splat(scale)) {
        None => c.with_usual_scale(queries)?,
        Some(Some(scale)) => (queries, Float(scale as f32)),
        Some(None) => (c.mul(queries, scalar_at(c, SCALE)?)?, Float(1.0)),
    };
    let is_causal = c.flag("causal")?;
    // A scalar 0 stands in for the mask when only a scale is meant to be given.
    let is_idle = |mask: ValueId| is_causal || (c.dtype(mask) != DType::Bool && c.is_filled_with(mask, 0.0));
    let mask = c.optional(MASK).filter(|&mask| !is_idle(mask)).map(|mask| in_four_axes(mask, true)).transpose()?;
    let operands =
        AttentionOperands::new(in_four_axes(queries, false)?, in_four_axes(keys, false)?, in_four_axes(values, false)?);
    let operands = AttentionOperands { mask, ..operands };
    let op = Attention { scale, ahead: is_causal.then_some(0), ..Attention::default() };
    let mixed = match c.optional(SINKS) {
        Some(sinks) => with_sinks(c, op, operands, in_four_axes(sinks, true)?)?,
        None => c.attention(op, operands)?,
    };
    c.reshape(mixed, [&leading[..], &c.dims(mixed)[2..]].concat())
}

/// The sizes that the axes before the last two broadcast to.
fn leading_sizes(c: &Cx, operands: [ValueId; 3]) -> Result<Vec<Dim>> {
    let rank = operands.iter().map(|&x| c.rank(x)).max().unwrap_or_default();
    let mut leading = vec![Dim::ONE; rank - 2];
    for x in operands {
        for (full_size, size) in leading.iter_mut().zip(c.dims(c.with_rank(x, rank)?)) {
            if full_size.is(1) {
                *full_size = size;
            }
        }
    }
    Ok(leading)
}

/// Each query has the score of one more key, whose value is zero. So that key only takes its share from the others.
fn with_sinks(c: &Cx, op: Attention, operands: AttentionOperands<ValueId>, sinks: ValueId) -> Result<ValueId> {
    let stages = attention_stages(c, op, operands)?;
    let total = c.log_sum_exp(stages.masked, &[-1], true)?;
    let share = c.unary(Unary::Sigmoid, c.sub(total, c.cast(sinks, c.dtype(total))?)?)?;
    c.mul(stages.output, c.cast(share, c.dtype(stages.output))?)
}

//! Lowers Keras's attention layers.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower::{argument, has_bias, mask, masked_softmax, numbers, position_of, weights};

pub const RULES: &[(&str, MultiRule)] =
    &[("MultiHeadAttention GroupedQueryAttention", multi_head), ("Attention AdditiveAttention", single_head)];

/// Where a query may see a key, if anything limits that. The last two axes are those of `scores`.
fn allowed(c: &Cx, mut masks: Vec<ValueId>, scores: ValueId) -> Result<Option<ValueId>> {
    if c.flag("use_causal_mask")? || c.flag("causal")? {
        masks.push(c.less(c.diagonals(scores)?, 1.0)?);
    }
    (!masks.is_empty()).then(|| c.combine(Binary::And, &masks)).transpose()
}

fn multi_head(c: &Cx) -> Result<Vec<ValueId>> {
    let query_at = position_of(c, 0, "query")?.unwrap_or(0);
    let value_at = position_of(c, 1, "value")?.unwrap_or(1);
    let key_at = position_of(c, 2, "key")?.unwrap_or(value_at);
    let step = 1 + usize::from(has_bias(c)?);
    let all = weights(c, 4 * step)?;
    let query_dims = c.dims(c.arg(query_at)?);
    let inner: Vec<i64> = (1..query_dims.len() as i64 - 1).collect();
    if inner.is_empty() || numbers(c, "attention_axes", &inner)? != inner {
        unsupported!("attention is supported over all the axes between the batch and the features");
    }
    let biased = |x, at: usize| if step == 2 { c.add(x, all[at * step + 1]) } else { Ok(x) };
    // Each becomes [batch, heads, positions, width].
    let project = |at: usize, position: usize| {
        let x = c.arg(position)?;
        let dims = c.dims(c.arg(position)?);
        let [batch, positions @ .., features] = &dims[..] else { bail!("{} is not a batch of sequences", c.ty(x)) };
        let rows = c.reshape(x, vec![batch.clone(), Dim::product(positions), features.clone()])?;
        c.move_axis(biased(c.einsum("btf,fhw->bthw", &[rows, all[at * step]])?, at)?, 2, 1)
    };
    let query = project(0, query_at)?;
    let key = project(1, key_at)?;
    let value = project(2, value_at)?;
    let heads = c.dims(query).remove(1);
    let scale = c.unary(Unary::Rsqrt, c.float_size(&c.dims(query)[3])?)?;
    let scores = c.matmul_transposed((c.mul(query, scale)?, false), (c.repeat_heads(key, &heads)?, true))?;

    let mut masks = Vec::new();
    for (position, name, axes) in
        [(query_at, "query_mask", [1, 3]), (value_at, "value_mask", [1, 2]), (key_at, "key_mask", [1, 2])]
    {
        masks.extend(mask(c, position, name)?.map(|mask| c.unsqueeze(mask, &axes)).transpose()?);
    }
    if let Some(given) = argument(c, 3, "attention_mask")? {
        let given = c.with_rank(c.cast(given, DType::Bool)?, 3)?;
        masks.push(if c.rank(given) == 3 { c.unsqueeze(given, &[1])? } else { given });
    }
    if inner.len() > 1 && (!masks.is_empty() || c.flag("use_causal_mask")? || c.flag("return_attention_scores")?) {
        unsupported!("masks and scores are not supported with several axes of attention");
    }
    let allowed = allowed(c, masks, scores)?;
    // Keras 3 has a fused path, in which a query that sees no key attends to all alike.
    let is_fused = c.float("dropout", 0.0)? == 0.0 && !c.flag("return_attention_scores")?;
    let shares = match allowed.filter(|_| is_fused) {
        Some(allowed) => c.softmax(c.select(allowed, scores, -1e9)?, -1, false)?,
        None => masked_softmax(c, scores, &[-1], allowed)?,
    };
    let mixed = c.move_axis(c.matmul(shares, c.repeat_heads(value, &heads)?)?, 1, 2)?;
    let output = biased(c.einsum("bthw,hw...->bt...", &[mixed, all[3 * step]])?, 3)?;
    Ok(vec![c.reshape(output, [&query_dims[..query_dims.len() - 1], &c.dims(output)[2..]].concat())?, shares])
}

fn single_head(c: &Cx) -> Result<Vec<ValueId>> {
    let query = c.x()?;
    let value = c.arg(1)?;
    let is_additive = c.is("AdditiveAttention");
    let key = argument(c, 2, "key")?.unwrap_or(value);
    let is_joined = c.text("score_mode", "dot")? == "concat";
    let is_scaled = c.int("use_scale", is_additive.into())? != 0;
    let all = weights(c, usize::from(is_scaled) + usize::from(is_joined))?;
    let scaled = |x| if is_scaled { c.mul(x, all[0]) } else { Ok(x) };
    let pairs = || c.add(c.unsqueeze(query, &[-2])?, c.unsqueeze(key, &[-3])?);
    let scores = match () {
        () if is_additive => c.reduce(Reduction::Sum, scaled(c.unary(Unary::Tanh, pairs()?)?)?, &[-1], false)?,
        () if is_joined => c.mul(
            c.reduce(Reduction::Sum, c.unary(Unary::Tanh, scaled(pairs()?)?)?, &[-1], false)?,
            all[all.len() - 1],
        )?,
        () => scaled(c.matmul_transposed((query, false), (key, true))?)?,
    };
    let masks = mask(c, 1, "value_mask")?.map(|mask| c.unsqueeze(mask, &[-2])).into_iter().collect::<Result<_>>()?;
    let shares = masked_softmax(c, scores, &[-1], allowed(c, masks, scores)?)?;
    let output = c.matmul(shares, value)?;
    let _ = c.attr("return_attention_scores");
    Ok(vec![
        mask(c, 0, "query_mask")?.map_or(Ok(output), |mask| c.select(c.unsqueeze(mask, &[-1])?, output, 0.0))?,
        shares,
    ])
}

//! Lowers Keras's attention layers. Each gives its output, and then its attention weights.
//!
//! See <https://keras.io/api/layers/attention_layers/>.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_activations::{MASKED_LOGIT, masked_softmax};
use crate::operands::{argument, has_bias, ignore, integers, mask, position_of, weights};

pub const RULES: &[(&str, MultiRule)] =
    &[("MultiHeadAttention GroupedQueryAttention", multi_head), ("Attention AdditiveAttention", single_head)];

/// Where a query may see a key, if anything limits that. The last two axes are those of `scores`.
fn combined_mask(c: &Cx, mut masks: Vec<ValueId>, scores: ValueId) -> Result<Option<ValueId>> {
    if c.flag("use_causal_mask")? || c.flag("causal")? {
        masks.push(c.less(c.diagonals(scores)?, 1.0)?);
    }
    if masks.is_empty() {
        return Ok(None);
    }
    c.combine(Binary::And, &masks).map(Some)
}

/// One of the four dense layers inside multi-head attention.
struct Projection {
    kernel: ValueId,
    bias: Option<ValueId>,
}

impl Projection {
    /// Those of the query, the key, the value and the output.
    fn all(c: &Cx) -> Result<[Self; 4]> {
        let has_bias = has_bias(c)?;
        let stride = 1 + usize::from(has_bias);
        let weights = weights(c, 4 * stride)?;
        let starting_at = |first: usize| Self { kernel: weights[first], bias: has_bias.then(|| weights[first + 1]) };
        Ok([0, 1, 2, 3].map(|index| starting_at(index * stride)))
    }

    fn apply(&self, c: &Cx, equation: &str, x: ValueId) -> Result<ValueId> {
        let product = c.einsum(equation, &[x, self.kernel])?;
        match self.bias {
            Some(bias) => c.add(product, bias),
            None => Ok(product),
        }
    }

    /// Projects a batch of sequences to the axes of the batch, the heads, the positions and a head's width.
    fn split_into_heads(&self, c: &Cx, x: ValueId) -> Result<ValueId> {
        let dims = c.dims(x);
        let [batch, positions @ .., features] = &dims[..] else { bail!("{} is not a batch of sequences", c.ty(x)) };
        let rows = c.reshape(x, vec![batch.clone(), Dim::product(positions), features.clone()])?;
        c.move_axis(self.apply(c, "btf,fhw->bthw", rows)?, 2, 1)
    }
}

/// Where the three sequences lie among the node's inputs.
struct Positions {
    query: usize,
    value: usize,
    key: usize,
}

impl Positions {
    fn of(c: &Cx) -> Result<Self> {
        let query = position_of(c, 0, "query")?.unwrap_or(0);
        let value = position_of(c, 1, "value")?.unwrap_or(1);
        let key = position_of(c, 2, "key")?.unwrap_or(value);
        Ok(Self { query, value, key })
    }
}

fn multi_head(c: &Cx) -> Result<Vec<ValueId>> {
    let positions = Positions::of(c)?;
    let [to_query, to_key, to_value, to_output] = Projection::all(c)?;
    let query_dims = c.dims(c.arg(positions.query)?);
    let attention_axes: Vec<i64> = (1..query_dims.len() as i64 - 1).collect();
    if attention_axes.is_empty() || integers(c, "attention_axes", &attention_axes)? != attention_axes {
        unsupported!("attention is supported over all the axes between the batch and the features");
    }
    let query = to_query.split_into_heads(c, c.arg(positions.query)?)?;
    let key = to_key.split_into_heads(c, c.arg(positions.key)?)?;
    let value = to_value.split_into_heads(c, c.arg(positions.value)?)?;
    let heads = c.dims(query).remove(1);
    let scale = c.unary(Unary::Rsqrt, c.float_size(&c.dims(query)[3])?)?;
    let scores = c.matmul_transposed((c.mul(query, scale)?, false), (c.repeat_heads(key, &heads)?, true))?;

    let masks = multi_head_masks(c, &positions)?;
    if attention_axes.len() > 1
        && (!masks.is_empty() || c.flag("use_causal_mask")? || c.flag("return_attention_scores")?)
    {
        unsupported!("masks and scores are not supported with several axes of attention");
    }
    let mask = combined_mask(c, masks, scores)?;
    // Keras 3 has a fused path, in which a query that sees no key attends to all alike.
    let is_fused = c.float("dropout", 0.0)? == 0.0 && !c.flag("return_attention_scores")?;
    let attention = match mask {
        Some(mask) if is_fused => c.softmax(c.select(mask, scores, MASKED_LOGIT)?, -1, false)?,
        _ => masked_softmax(c, scores, &[-1], mask)?,
    };

    let context = c.move_axis(c.matmul(attention, c.repeat_heads(value, &heads)?)?, 1, 2)?;
    let output = to_output.apply(c, "bthw,hw...->bt...", context)?;
    let output_dims = [&query_dims[..query_dims.len() - 1], &c.dims(output)[2..]].concat();
    Ok(vec![c.reshape(output, output_dims)?, attention])
}

/// The masks that the call has, each with the axes of the batch, the heads, the queries and the keys.
fn multi_head_masks(c: &Cx, positions: &Positions) -> Result<Vec<ValueId>> {
    let mut masks = Vec::new();
    for (position, name, new_axes) in [
        (positions.query, "query_mask", [1, 3]),
        (positions.value, "value_mask", [1, 2]),
        (positions.key, "key_mask", [1, 2]),
    ] {
        if let Some(mask) = mask(c, position, name)? {
            masks.push(c.unsqueeze(mask, &new_axes)?);
        }
    }
    if let Some(mask) = argument(c, 3, "attention_mask")? {
        let mask = c.with_rank(c.cast(mask, DType::Bool)?, 3)?;
        masks.push(if c.rank(mask) == 3 { c.unsqueeze(mask, &[1])? } else { mask });
    }
    Ok(masks)
}

fn single_head(c: &Cx) -> Result<Vec<ValueId>> {
    let query = c.x()?;
    let value = c.arg(1)?;
    let key = argument(c, 2, "key")?.unwrap_or(value);
    let scores = single_head_scores(c, query, key)?;
    let mut masks = Vec::new();
    if let Some(value_mask) = mask(c, 1, "value_mask")? {
        masks.push(c.unsqueeze(value_mask, &[-2])?);
    }
    let attention = masked_softmax(c, scores, &[-1], combined_mask(c, masks, scores)?)?;
    let mut output = c.matmul(attention, value)?;
    if let Some(query_mask) = mask(c, 0, "query_mask")? {
        output = c.select(c.unsqueeze(query_mask, &[-1])?, output, 0.0)?;
    }
    ignore(c, &["return_attention_scores"]);
    Ok(vec![output, attention])
}

fn single_head_scores(c: &Cx, query: ValueId, key: ValueId) -> Result<ValueId> {
    let is_additive = c.is("AdditiveAttention");
    let is_concat = c.text("score_mode", "dot")? == "concat";
    let is_scaled = c.int("use_scale", is_additive.into())? != 0;
    let weights = weights(c, usize::from(is_scaled) + usize::from(is_concat))?;
    let scaled = |x| if is_scaled { c.mul(x, weights[0]) } else { Ok(x) };
    if !is_additive && !is_concat {
        return scaled(c.matmul_transposed((query, false), (key, true))?);
    }
    let pairwise_sums = c.add(c.unsqueeze(query, &[-2])?, c.unsqueeze(key, &[-3])?)?;
    if is_additive {
        return c.reduce(Reduction::Sum, scaled(c.unary(Unary::Tanh, pairwise_sums)?)?, &[-1], false);
    }
    let scores = c.reduce(Reduction::Sum, c.unary(Unary::Tanh, scaled(pairwise_sums)?)?, &[-1], false)?;
    c.mul(scores, weights[weights.len() - 1])
}

//! Lowers scaled dot-product attention, and the fused layers that PyTorch's transformers call in inference.
//!
//! <https://docs.pytorch.org/docs/stable/generated/torch.nn.functional.scaled_dot_product_attention.html>

use tensorlathe_builder::transformer_formulas::{AttentionStages, attention_stages};
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Attention, AttentionOperands, Float, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_norm::{normalize_features, refuse_dropout, widened};

pub const RULES: &[(&str, Rule)] = &[
    (
        "scaled_dot_product_attention _scaled_dot_product_attention_math _scaled_dot_product_flash_attention \
         _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
        |c| dot_product_attention(c)?.output(c),
    ),
    ("_transformer_encoder_layer_fwd", encoder_layer),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("_scaled_dot_product_flash_attention_for_cpu", |c| {
        let attention = dot_product_attention(c)?;
        Ok(vec![attention.output(c)?, attention.log_sum_exp(c)?])
    }),
    ("_native_multi_head_attention", multi_head_attention_and_weights),
];

/// An attention that is yet to be added.
struct Call {
    op: Attention,
    operands: AttentionOperands<ValueId>,
    /// The axes of the result before those of the queries and the features.
    leading_dims: Vec<Dim>,
}

impl Call {
    /// The tensors may have any axes before their last two, which broadcast. The last of those counts the heads.
    fn new(c: &Cx, [query, key, value]: [ValueId; 3], mask: Option<ValueId>) -> Result<Self> {
        let rank = [query, key, value].into_iter().chain(mask).map(|x| c.rank(x)).max().unwrap_or(0);
        ensure!([query, key, value].iter().all(|&x| c.rank(x) >= 2), "needs sequences of vectors");
        let full_rank = rank.max(4);
        let head_axis = full_rank - 3;
        let full_dims = |x: ValueId| c.with_rank(x, full_rank).map(|x| c.dims(x));
        let broadcast = |a: &Dim, b: &Dim| a.broadcast(b).ok_or_else(|| invalid!("{a} and {b} do not broadcast"));

        let mut leading_dims = full_dims(query)?[..=head_axis].to_vec();
        for x in [key, value].into_iter().chain(mask) {
            let dims = full_dims(x)?;
            for axis in 0..head_axis {
                leading_dims[axis] = broadcast(&leading_dims[axis], &dims[axis])?;
            }
            // Otherwise the heads of the keys divide those of the queries.
            if leading_dims[head_axis].is(1) {
                leading_dims[head_axis] = dims[head_axis].clone();
            }
        }
        let batch_dims = &leading_dims[..head_axis];
        let with_four_axes = |x: ValueId, heads: &Dim, may_share_batch: bool| -> Result<ValueId> {
            let dims = full_dims(x)?;
            let is_shared = may_share_batch && dims[..head_axis].iter().all(|size| size.is(1));
            let batch_dims = if is_shared { &dims[..head_axis] } else { batch_dims };
            let inner_dims = [std::slice::from_ref(heads), &dims[head_axis + 1..]].concat();
            let spread = c.broadcast_to(x, [batch_dims, &inner_dims].concat())?;
            c.reshape(spread, [vec![Dim::product(batch_dims)], inner_dims].concat())
        };

        // The keys and the values may have different numbers of heads, and the primitive takes one.
        let heads = &leading_dims[head_axis];
        let [key_heads, value_heads] = [full_dims(key)?.remove(head_axis), full_dims(value)?.remove(head_axis)];
        let with_shared_heads = |x: ValueId, given_heads: &Dim| {
            let x = with_four_axes(x, given_heads, true)?;
            if key_heads == value_heads { Ok(x) } else { c.repeat_heads(x, heads) }
        };
        let (queries, scale) = scaled(c, with_four_axes(query, heads, false)?)?;
        let keys = with_shared_heads(key, &key_heads)?;
        let mut operands = AttentionOperands::new(queries, keys, with_shared_heads(value, &value_heads)?);
        operands.mask = mask.map(|mask| with_four_axes(mask, &full_dims(mask)?[head_axis], true)).transpose()?;
        let leading_dims = leading_dims[full_rank - rank..].to_vec();
        Ok(Self { op: Attention { scale, ..Attention::default() }, operands, leading_dims })
    }

    /// Gives a result of four axes the leading ones of the operands.
    fn with_leading_axes(&self, c: &Cx, x: ValueId) -> Result<ValueId> {
        c.reshape(x, [&self.leading_dims[..], &c.dims(x)[2..]].concat())
    }

    fn output(&self, c: &Cx) -> Result<ValueId> {
        self.with_leading_axes(c, c.attention(self.op.clone(), self.operands)?)
    }

    fn stages(&self, c: &Cx) -> Result<AttentionStages> {
        attention_stages(c, self.op.clone(), self.operands)
    }

    /// It is 0 for a query that may see no key.
    fn log_sum_exp(&self, c: &Cx) -> Result<ValueId> {
        let result = c.log_sum_exp(self.stages(c)?.masked, &[-1], true)?;
        let result = self.with_leading_axes(c, c.select(c.equal(result, f64::NEG_INFINITY)?, 0.0, result)?)?;
        c.squeeze(result, &[c.rank(result) - 1])
    }
}

/// The queries, and the node's scale or else the usual one.
fn scaled(c: &Cx, queries: ValueId) -> Result<(ValueId, Float)> {
    if !c.get("scale").is_given() {
        return c.with_usual_scale(queries);
    }
    let scale = c.get("scale").tensor_as(c.dtype(queries))?;
    match c.splat(scale) {
        Some(scale) if c.dtype(queries) != DType::F64 => Ok((queries, Float(scale as f32))),
        _ => Ok((c.mul(queries, scale)?, Float(1.0))),
    }
}

fn dot_product_attention(c: &Cx) -> Result<Call> {
    refuse_dropout(true, c.get("dropout_p").or(0.0).float()?)?;
    c.ignore(&["enable_gqa", "compute_log_sumexp", "return_debug_mask"]);
    let mut inputs = [c.tensor("query")?, c.tensor("key")?, c.tensor("value")?];
    let mask = c.optional_tensor("attn_mask")?.or(c.optional_tensor("attn_bias")?);
    // A mask of `float32` beside 16-bit floats must not be rounded to them.
    let dtype = c.dtype(inputs[0]);
    if inputs.into_iter().chain(mask).any(|x| ![dtype, DType::Bool].contains(&c.dtype(x))) {
        let wide = c.dtype(widened(c, inputs[0])?);
        inputs = [c.cast(inputs[0], wide)?, c.cast(inputs[1], wide)?, c.cast(inputs[2], wide)?];
    }
    let mut call = Call::new(c, inputs, mask)?;
    call.op.zeroes_blind_queries = true;
    call.op.ahead = c.get("is_causal").flag()?.then_some(0);
    // This kernel aligns the last query with the last key. The others align the first ones.
    if c.is("_scaled_dot_product_flash_attention") {
        let excess = &c.dims(call.operands.keys)[2] - &c.dims(call.operands.queries)[2];
        call.operands.offsets = Some(c.for_all_sequences(excess)?);
    }
    Ok(call)
}

fn linear(c: &Cx, x: ValueId, weight: ValueId, bias: ValueId) -> Result<ValueId> {
    c.add(c.matmul_transposed((x, false), (weight, true))?, bias)
}

/// Projects queries, keys and values, each `[batch, length, features]`, attends, and projects the result.
fn multi_head_attention(c: &Cx, inputs: [ValueId; 3], heads: i64) -> Result<(ValueId, Call)> {
    c.ignore(&["embed_dim"]);
    ensure!(heads > 0 && inputs.iter().all(|&x| c.rank(x) == 3), "needs heads, and batches of sequences");
    let weights = c.tensor("qkv_weight")?;
    let biases = c.tensor("qkv_bias")?;
    let weights = c.split_evenly(weights, c.axis(weights, 0)?, 3)?;
    let biases = c.split_evenly(biases, c.axis(biases, 0)?, 3)?;
    let projected = |part: usize| c.split_heads(linear(c, inputs[part], weights[part], biases[part])?, heads);
    let call = Call::new(c, [projected(0)?, projected(1)?, projected(2)?], fused_layer_mask(c)?)?;
    let output = linear(c, c.merge_heads(call.output(c)?)?, c.tensor("proj_weight")?, c.tensor("proj_bias")?)?;
    Ok((output, call))
}

/// A fused layer hides each key whose mask is not 0, even if the mask holds floats.
fn fused_layer_mask(c: &Cx) -> Result<Option<ValueId>> {
    const KEY_PADDING: i64 = 1;
    let mask_type = c.get("mask_type").or(0).int()?;
    let Some(mut mask) = c.optional_tensor("mask")? else { return Ok(None) };
    if mask_type == KEY_PADDING && c.rank(mask) == 2 {
        mask = c.unsqueeze(mask, &[1, 2])?;
    }
    c.unary(Unary::Not, c.cast(mask, DType::Bool)?).map(Some)
}

fn multi_head_attention_and_weights(c: &Cx) -> Result<Vec<ValueId>> {
    let inputs = [c.tensor("query")?, c.tensor("key")?, c.tensor("value")?];
    let (output, call) = multi_head_attention(c, inputs, c.get("num_head").int()?)?;
    let averages = c.get("average_attn_weights").or(true).flag()?;
    if !c.get("need_weights").or(true).flag()? {
        return Ok(vec![output]);
    }
    let weights = call.stages(c)?.weights;
    Ok(vec![output, if averages { c.reduce(Reduction::Mean, weights, &[1], false)? } else { weights }])
}

/// <https://docs.pytorch.org/docs/stable/generated/torch.nn.TransformerEncoderLayer.html>
fn encoder_layer(c: &Cx) -> Result<ValueId> {
    let normalizes_first = c.get("norm_first").flag()?;
    let residual = |x: ValueId, [weight, bias]: [&str; 2], block: &dyn Fn(ValueId) -> Result<ValueId>| {
        let normalized = |x| normalize_features(c, x, c.tensor(weight)?, c.tensor(bias)?);
        if normalizes_first { c.add(x, block(normalized(x)?)?) } else { normalized(c.add(x, block(x)?)?) }
    };
    let attend = |x: ValueId| multi_head_attention(c, [x; 3], c.get("num_heads").int()?).map(|(output, _)| output);
    let feed_forward = |x: ValueId| {
        let activation = if c.get("use_gelu").flag()? { Unary::Gelu } else { Unary::Relu };
        let hidden = c.unary(activation, linear(c, x, c.tensor("ffn_weight_1")?, c.tensor("ffn_bias_1")?)?)?;
        linear(c, hidden, c.tensor("ffn_weight_2")?, c.tensor("ffn_bias_2")?)
    };
    let attended = residual(c.tensor("src")?, ["norm_weight_1", "norm_bias_1"], &attend)?;
    residual(attended, ["norm_weight_2", "norm_bias_2"], &feed_forward)
}

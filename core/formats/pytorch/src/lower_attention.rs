//! Lowers scaled dot-product attention, and the fused layers that PyTorch's transformers call in inference.
//!
//! <https://docs.pytorch.org/docs/stable/generated/torch.nn.functional.scaled_dot_product_attention.html>

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_norm::{normalize_features, refuse_dropout, widened};

pub const RULES: &[(&str, Rule)] = &[
    (
        "scaled_dot_product_attention _scaled_dot_product_attention_math _scaled_dot_product_flash_attention \
         _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
        |c| Ok(dot_product_attention(c)?.output),
    ),
    ("_transformer_encoder_layer_fwd", encoder_layer),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("_scaled_dot_product_flash_attention_for_cpu", |c| {
        let attention = dot_product_attention(c)?;
        Ok(vec![attention.output, attention.log_sum_exp(c)?])
    }),
    ("_native_multi_head_attention", multi_head_attention_and_weights),
];

struct Attention {
    output: ValueId,
    /// What the softmax takes.
    logits: ValueId,
    /// With a mask, which queries may see no key at all.
    is_blind: Option<ValueId>,
}

impl Attention {
    /// `bias` is added to the scores. A query that may see no key gives zeros.
    fn new(c: &Cx, [query, key, value]: [ValueId; 3], bias: Option<ValueId>, may_be_blind: bool) -> Result<Self> {
        let dtype = c.dtype(query);
        let scale = if c.get("scale").is_given() {
            c.get("scale").tensor_as(dtype)?
        } else {
            let width = c.float_size(c.dims(query).remove(c.axis(query, -1)?))?;
            c.unary(Unary::Rsqrt, c.cast(width, dtype)?)?
        };
        let mut logits = c.matmul_transposed((c.mul(query, scale)?, false), (key, true))?;
        let mut is_blind = None;
        if let Some(mut bias) = bias {
            // The mask is often far smaller than the scores, so such queries are found and mended there.
            if may_be_blind {
                let largest = c.reduce(Reduction::Max, c.with_rank(bias, 1)?, &[-1], true)?;
                let is_empty = c.equal(largest, f64::NEG_INFINITY)?;
                bias = c.select(is_empty, 0.0, bias)?;
                is_blind = Some(is_empty);
            }
            logits = c.add(logits, bias)?;
        }
        let output = c.matmul(c.softmax(logits, -1, false)?, value)?;
        Ok(Self { output: zero_where(c, is_blind, output)?, logits, is_blind })
    }

    fn log_sum_exp(&self, c: &Cx) -> Result<ValueId> {
        let largest = c.reduce(Reduction::Max, self.logits, &[-1], true)?;
        let sum = c.reduce(Reduction::Sum, c.unary(Unary::Exp, c.sub(self.logits, largest)?)?, &[-1], true)?;
        let result = zero_where(c, self.is_blind, c.add(largest, c.unary(Unary::Log, sum)?)?)?;
        c.squeeze(result, &[c.rank(result) - 1])
    }
}

fn zero_where(c: &Cx, condition: Option<ValueId>, x: ValueId) -> Result<ValueId> {
    condition.map_or(Ok(x), |condition| c.select(condition, 0.0, x))
}

/// 0 for the keys that may be seen, and minus infinity for the others.
fn bias_of(c: &Cx, is_seen: ValueId, dtype: DType) -> Result<ValueId> {
    c.select(is_seen, c.scalar(dtype, 0.0)?, f64::NEG_INFINITY)
}

fn dot_product_attention(c: &Cx) -> Result<Attention> {
    refuse_dropout(true, c.get("dropout_p").or(0.0).float()?)?;
    c.ignore(&["enable_gqa", "compute_log_sumexp", "return_debug_mask"]);
    let query = widened(c, c.tensor("query")?)?;
    let dtype = c.dtype(query);
    let key = with_heads_of(c, query, c.get("key").tensor_as(dtype)?)?;
    let value = with_heads_of(c, query, c.get("value").tensor_as(dtype)?)?;

    let mut biases = Vec::new();
    if let Some(mask) = c.optional_tensor("attn_mask")?.or(c.optional_tensor("attn_bias")?) {
        biases.push(if c.dtype(mask) == DType::Bool { bias_of(c, mask, dtype)? } else { c.cast(mask, dtype)? });
    }
    let has_mask = !biases.is_empty();
    if c.get("is_causal").flag()? {
        let positions = |x: ValueId| c.iota(DType::I32, c.dims(x).remove(c.axis(x, -2)?));
        let mut query_positions = c.unsqueeze(positions(query)?, &[1])?;
        // This kernel aligns the last query with the last key. The others align the first ones.
        if c.is("_scaled_dot_product_flash_attention") {
            let excess = c.dims(key).remove(c.axis(key, -2)?) - c.dims(query).remove(c.axis(query, -2)?);
            query_positions = c.add(query_positions, c.sizes(DType::I32, &[], vec![excess])?)?;
        }
        biases.push(bias_of(c, c.binary(Binary::LessEqual, positions(key)?, query_positions)?, dtype)?);
    }
    let bias = if biases.is_empty() { None } else { Some(c.combine(Binary::Add, &biases)?) };
    Attention::new(c, [query, key, value], bias, has_mask)
}

/// Repeats the heads of keys or values that groups of the query's heads share.
fn with_heads_of(c: &Cx, query: ValueId, x: ValueId) -> Result<ValueId> {
    let dims = c.dims(x);
    let ([leading @ .., own_heads, length, width], [.., heads, _, _]) = (&dims[..], &c.dims(query)[..]) else {
        return Ok(x);
    };
    let is_grouped = c.get("enable_gqa").flag()? || own_heads.differs(heads);
    if !is_grouped || own_heads == heads || own_heads.is(1) || heads.is(1) {
        return Ok(x);
    }
    let with_batch = c.reshape(x, vec![Dim::product(leading), own_heads.clone(), length.clone(), width.clone()])?;
    c.reshape(c.repeat_heads(with_batch, heads)?, [leading, &[heads.clone(), length.clone(), width.clone()]].concat())
}

fn linear(c: &Cx, x: ValueId, weight: ValueId, bias: ValueId) -> Result<ValueId> {
    c.add(c.matmul_transposed((x, false), (weight, true))?, bias)
}

/// Projects queries, keys and values, each `[batch, length, features]`, attends, and projects the result.
fn multi_head_attention(c: &Cx, inputs: [ValueId; 3], heads: i64) -> Result<Attention> {
    c.ignore(&["embed_dim"]);
    ensure!(heads > 0 && inputs.iter().all(|&x| c.rank(x) == 3), "needs heads, and batches of sequences");
    let weights = c.tensor("qkv_weight")?;
    let biases = c.tensor("qkv_bias")?;
    let weights = c.split_evenly(weights, c.axis(weights, 0)?, 3)?;
    let biases = c.split_evenly(biases, c.axis(biases, 0)?, 3)?;
    let projected = |part: usize| {
        let x = widened(c, linear(c, inputs[part], weights[part], biases[part])?)?;
        let dims = c.dims(x);
        c.move_axis(c.reshape(x, vec![dims[0].clone(), dims[1].clone(), heads.into(), &dims[2] / heads])?, 2, 1)
    };
    let query = projected(0)?;
    let bias = fused_layer_bias(c, c.dtype(query))?;
    let attention = Attention::new(c, [query, projected(1)?, projected(2)?], bias, false)?;
    let merged = c.reshape(c.move_axis(attention.output, 1, 2)?, c.dims(inputs[0]))?;
    let output = linear(c, c.cast(merged, c.dtype(inputs[0]))?, c.tensor("proj_weight")?, c.tensor("proj_bias")?)?;
    Ok(Attention { output, ..attention })
}

/// A fused layer hides each key whose mask is not 0, even if the mask holds floats.
fn fused_layer_bias(c: &Cx, dtype: DType) -> Result<Option<ValueId>> {
    const KEY_PADDING: i64 = 1;
    let mask_type = c.get("mask_type").or(0).int()?;
    let Some(mut mask) = c.optional_tensor("mask")? else { return Ok(None) };
    if mask_type == KEY_PADDING && c.rank(mask) == 2 {
        mask = c.unsqueeze(mask, &[1, 2])?;
    }
    bias_of(c, c.unary(Unary::Not, c.cast(mask, DType::Bool)?)?, dtype).map(Some)
}

fn multi_head_attention_and_weights(c: &Cx) -> Result<Vec<ValueId>> {
    let inputs = [c.tensor("query")?, c.tensor("key")?, c.tensor("value")?];
    let attention = multi_head_attention(c, inputs, c.get("num_head").int()?)?;
    let averages = c.get("average_attn_weights").or(true).flag()?;
    if !c.get("need_weights").or(true).flag()? {
        return Ok(vec![attention.output]);
    }
    let weights = c.softmax(attention.logits, -1, false)?;
    Ok(vec![attention.output, if averages { c.reduce(Reduction::Mean, weights, &[1], false)? } else { weights }])
}

/// <https://docs.pytorch.org/docs/stable/generated/torch.nn.TransformerEncoderLayer.html>
fn encoder_layer(c: &Cx) -> Result<ValueId> {
    let normalizes_first = c.get("norm_first").flag()?;
    let residual = |x: ValueId, [weight, bias]: [&str; 2], block: &dyn Fn(ValueId) -> Result<ValueId>| {
        let normalized = |x| normalize_features(c, x, c.tensor(weight)?, c.tensor(bias)?);
        if normalizes_first { c.add(x, block(normalized(x)?)?) } else { normalized(c.add(x, block(x)?)?) }
    };
    let attend = |x: ValueId| Ok(multi_head_attention(c, [x; 3], c.get("num_heads").int()?)?.output);
    let feed_forward = |x: ValueId| {
        let activation = if c.get("use_gelu").flag()? { Unary::Gelu } else { Unary::Relu };
        let hidden = c.unary(activation, linear(c, x, c.tensor("ffn_weight_1")?, c.tensor("ffn_bias_1")?)?)?;
        linear(c, hidden, c.tensor("ffn_weight_2")?, c.tensor("ffn_bias_2")?)
    };
    let attended = residual(c.tensor("src")?, ["norm_weight_1", "norm_bias_1"], &attend)?;
    residual(attended, ["norm_weight_2", "norm_bias_2"], &feed_forward)
}

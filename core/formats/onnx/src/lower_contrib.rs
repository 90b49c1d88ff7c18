//! Lowers the `com.microsoft` ops that ONNX Runtime's optimisers and exporters emit.
//!
//! <https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md>

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Float, LayerNorm, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_attention::{append_to_past, merge_heads, rotary, scores, split_heads};
use crate::lower_nn::{conv, gemm, plus_input};
use crate::lower_norm::rms_norm;

pub const RULES: &[(&str, Rule)] = &[
    ("com.microsoft.Gelu com.microsoft.BiasGelu", |c| c.unary(Unary::Gelu, sum_of_inputs(c, &[0, 1])?)),
    ("com.microsoft.FastGelu", |c| c.unary(Unary::GeluTanh, sum_of_inputs(c, &[0, 1])?)),
    ("com.microsoft.QuickGelu", |c| c.mul(c.x()?, c.unary(Unary::Sigmoid, c.mul(c.x()?, c.float("alpha", 1.702)?)?)?)),
    ("com.microsoft.Inverse", |c| c.inverse(c.x()?)),
    ("com.microsoft.GroupNorm", group_norm),
    ("com.microsoft.BiasAdd", |c| sum_of_inputs(c, &[0, 1, 2])),
    ("com.microsoft.FusedMatMul", fused_matmul),
    ("com.microsoft.FusedConv", fused_conv),
    ("com.microsoft.FusedGemm", fused_gemm),
    ("SimplifiedLayerNormalization", rms_norm),
    ("com.microsoft.RotaryEmbedding", rotary_embedding),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("com.microsoft.SkipLayerNormalization", skip_layer_norm),
    ("com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm),
    ("com.microsoft.EmbedLayerNormalization", embed),
    ("com.microsoft.Attention", self_attention),
    ("com.microsoft.MultiHeadAttention", multi_head_attention),
];

/// The sum of those of these inputs that are given.
fn sum_of_inputs(c: &Cx, positions: &[usize]) -> Result<ValueId> {
    let terms: Vec<ValueId> = positions.iter().filter_map(|&position| c.optional(position)).collect();
    c.combine(Binary::Add, &terms)
}

fn group_norm(c: &Cx) -> Result<ValueId> {
    let channel_axis = c.axis(c.x()?, if c.int("channels_last", 1)? != 0 { -1 } else { 1 })?;
    let groups = c.required_int("groups")?;
    ensure!(groups > 0 && channel_axis > 0, "cannot divide its input into {groups} groups");
    let x = c.move_axis(c.x()?, channel_axis, 1)?;
    let dims = c.dims(x);
    let grouped = c.reshape(x, vec![dims[0].clone(), groups.into(), Dim::product(&dims[1..]) / groups])?;
    let normalized = c.reshape(c.standardize(grouped, &[2], c.float("epsilon", 1e-5)?)?, dims)?;
    let per_channel = |position| c.lay_along(c.cast(c.arg(position)?, c.dtype(x))?, 1, c.rank(x));
    let scaled = c.mul(normalized, per_channel(1)?)?;
    let y = c.move_axis(c.add(scaled, per_channel(2)?)?, 1, channel_axis)?;
    if c.flag("activation")? { c.silu(y) } else { Ok(y) }
}

fn fused_matmul(c: &Cx) -> Result<ValueId> {
    // Gives an operand, and whether its matrices are transposed.
    let operand = |position: usize, batch_flag: &str, transpose_flag: &str| -> Result<(ValueId, bool)> {
        let x = c.arg(position)?;
        let x = if c.flag(batch_flag)? { c.move_axis(x, 0, c.axis(x, -2)?)? } else { x };
        Ok((x, c.flag(transpose_flag)?))
    };
    let left = operand(0, "transBatchA", "transA")?;
    let right = operand(1, "transBatchB", "transB")?;
    c.mul(c.matmul_transposed(left, right)?, c.float("alpha", 1.0)?)
}

fn fused_conv(c: &Cx) -> Result<ValueId> {
    let convolved = conv(c, c.x()?, c.arg(1)?, c.optional(2))?;
    let sum = plus_input(c, convolved, 3)?;
    activated(c, sum, &c.floats("activation_params")?.unwrap_or_default())
}

fn fused_gemm(c: &Cx) -> Result<ValueId> {
    let product = gemm(c)?;
    let alpha = c.float("activation_alpha", 0.01)? as f32;
    let beta = c.float("activation_beta", 0.5)? as f32;
    activated(c, product, &[alpha, beta])
}

/// Applies the activation that the node names.
fn activated(c: &Cx, x: ValueId, parameters: &[f32]) -> Result<ValueId> {
    match (c.text("activation", "")?, parameters) {
        ("", _) => Ok(x),
        ("Relu", _) => c.unary(Unary::Relu, x),
        ("Tanh", _) => c.unary(Unary::Tanh, x),
        ("Sigmoid", _) => c.unary(Unary::Sigmoid, x),
        ("LeakyRelu", &[alpha, ..]) => c.leaky_relu(x, alpha),
        ("Clip", &[low, high]) => c.clamp(x, f64::from(low), f64::from(high)),
        ("HardSigmoid", &[alpha, beta]) => c.clamp(c.add(c.mul(x, f64::from(alpha))?, f64::from(beta))?, 0.0, 1.0),
        (other, _) => unsupported!("the fused activation {other} is not supported"),
    }
}

/// The node gives a position for each token, or only that of the first.
fn rotary_embedding(c: &Cx) -> Result<ValueId> {
    let mut positions = c.arg(1)?;
    let length = c.dims(c.x()?).remove(c.axis(c.x()?, -2)?);
    if c.rank(positions) < 2 {
        positions = c.add(c.with_rank(positions, 2)?, c.iota(c.dtype(positions), length)?)?;
    }
    rotary(c, c.arg(2)?, c.arg(3)?, Some(positions))
}

fn layer_norm(c: &Cx, x: ValueId, scale: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let bias = match bias {
        Some(bias) => bias,
        None => c.filled(c.dtype(x), 0.0, c.dims(scale))?,
    };
    c.emit(LayerNorm { epsilon: Float(c.float("epsilon", 1e-12)? as f32) }, &[x, scale, bias])
}

/// One over the root of the mean square along the last axis.
fn inverse_rms(c: &Cx, x: ValueId) -> Result<ValueId> {
    let mean_square = c.reduce(Reduction::Mean, c.square(x)?, &[-1], true)?;
    c.unary(Unary::Rsqrt, c.add(mean_square, c.float("epsilon", 1e-12)?)?)
}

/// Normalizes the sum of an input, a skip connection and a bias. Gives that sum last.
///
/// The outputs between those two are for training. They hold the sum's mean, and one over its deviation.
fn skip_layer_norm(c: &Cx) -> Result<Vec<ValueId>> {
    let sum = sum_of_inputs(c, &[0, 1, 4])?;
    let output = layer_norm(c, sum, c.arg(2)?, c.optional(3))?;
    let mean = c.reduce(Reduction::Mean, sum, &[-1], true)?;
    Ok(vec![output, mean, inverse_rms(c, c.sub(sum, mean)?)?, sum])
}

/// Like [`skip_layer_norm`], but the mean is not subtracted.
fn skip_rms_norm(c: &Cx) -> Result<Vec<ValueId>> {
    let sum = sum_of_inputs(c, &[0, 1, 3])?;
    let output = c.mul(c.mul(sum, inverse_rms(c, sum)?)?, c.arg(2)?)?;
    let mean = c.reduce(Reduction::Mean, sum, &[-1], true)?;
    Ok(vec![output, mean, inverse_rms(c, sum)?, sum])
}

/// BERT's embedding of words, positions and segments. Gives their normalized sum, the mask's lengths, and the sum.
fn embed(c: &Cx) -> Result<Vec<ValueId>> {
    let ids = c.x()?;
    c.attr("mask_index_type");
    let [batch, length] = &c.dims(ids)[..] else { bail!("its ids must have 2 axes") };
    let positions = match c.optional(8) {
        Some(positions) => positions,
        None => c.iota(DType::I32, length.clone())?,
    };
    let mut embeddings = vec![c.gather(c.arg(2)?, ids, 0, 0)?, c.gather(c.arg(3)?, positions, 0, 0)?];
    if let Some(segments) = c.optional(1) {
        embeddings.push(c.gather(c.arg(4)?, segments, 0, 0)?);
    }
    let sum = c.combine(Binary::Add, &embeddings)?;
    let lengths = match c.optional(7) {
        Some(mask) => c.reduce(Reduction::Sum, mask, &[1], false)?,
        None => c.filled(DType::I32, 0.0, vec![batch.clone()])?,
    };
    Ok(vec![layer_norm(c, sum, c.arg(5)?, c.optional(6))?, lengths, sum])
}

/// One product gives the queries, the keys and the values. The past, and the present, stack keys on values.
fn self_attention(c: &Cx) -> Result<Vec<ValueId>> {
    let projected = plus_input(c, c.matmul(c.x()?, c.arg(1)?)?, 2)?;
    let parts = match c.ints("qkv_hidden_sizes")? {
        Some(widths) => {
            let widths: Vec<Dim> = widths.into_iter().map(Dim::from).collect();
            c.split(projected, c.axis(projected, 2)?, &widths)?
        }
        None => c.split_evenly(projected, c.axis(projected, 2)?, 3)?,
    };
    let past = c.optional(4).map(|past| c.unstack(past, 0, 2)).transpose()?;
    let past = past.map(|past| (past[0], past[1]));
    let [output, key, value] = attend(c, &parts, c.optional(3), c.optional(5), past)?;
    Ok(vec![output, c.stack(&[key, value], 0)?])
}

/// The queries, the keys and the values are given, and one vector holds the biases of all three.
fn multi_head_attention(c: &Cx) -> Result<Vec<ValueId>> {
    let mut parts = [c.x()?, c.arg(1)?, c.arg(2)?];
    if let Some(bias) = c.optional(3) {
        let widths: Vec<Dim> = parts.iter().filter_map(|&part| c.dims(part).pop()).collect();
        let biases = c.split(bias, c.axis(bias, 0)?, &widths)?;
        ensure!(biases.len() == parts.len(), "it needs queries, keys and values");
        for (part, bias) in parts.iter_mut().zip(biases) {
            *part = c.add(*part, bias)?;
        }
    }
    Ok(attend(c, &parts, c.optional(4), c.optional(5), c.optional(6).zip(c.optional(7)))?.to_vec())
}

/// The output, and the keys and values with their past. `parts` is the queries, the keys and the values.
fn attend(
    c: &Cx,
    parts: &[ValueId],
    mask: Option<ValueId>,
    score_bias: Option<ValueId>,
    past: Option<(ValueId, ValueId)>,
) -> Result<[ValueId; 3]> {
    let heads = c.required_int("num_heads")?;
    let &[query, key, value] = parts else { bail!("it needs queries, keys and values") };
    for name in ["do_rotary", "past_present_share_buffer"] {
        if c.flag(name)? {
            unsupported!("its attribute {name} is not supported");
        }
    }
    let (past_key, past_value) = past.unzip();
    let query = split_heads(c, query, heads)?;
    let key = append_to_past(c, past_key, key, heads)?;
    let value = append_to_past(c, past_value, value, heads)?;
    let raw_scores = scores(c, query, key)?;
    let mut scores = mask_scores(c, raw_scores, mask)?;
    if let Some(bias) = score_bias {
        scores = c.add(scores, bias)?;
    }
    let weights = c.softmax(scores, -1, false)?;
    let output = c.matmul(weights, c.repeat_heads(value, &c.dims(raw_scores)[1])?)?;
    Ok([merge_heads(c, output)?, key, value])
}

/// Lowers the scores of the keys that the `mask` hides, and in a causal layer of those after the query.
fn mask_scores(c: &Cx, mut scores: ValueId, mask: Option<ValueId>) -> Result<ValueId> {
    let penalty = c.float("mask_filter_value", -10_000.0)?;
    let dims = c.dims(scores);
    let dtype = c.dtype(scores);
    let key_positions = c.iota(DType::I32, dims[3].clone())?;
    if let Some(mask) = mask {
        // A mask has a length for each sequence, a flag for each key, or a flag for each query and key.
        let is_kept = match c.rank(mask) {
            1 if !c.dims(mask)[0].differs(&dims[0]) => c.less(key_positions, c.lay_along(mask, 0, 4)?)?,
            2 => c.less(0.0, c.unsqueeze(mask, &[1, 2])?)?,
            3 => c.less(0.0, c.unsqueeze(mask, &[1])?)?,
            _ => unsupported!("a mask of {} is not supported", c.ty(mask)),
        };
        scores = c.add(scores, c.select(is_kept, c.scalar(dtype, 0.0)?, penalty)?)?;
    }
    if c.flag("unidirectional")? {
        let past_length = c.sizes(DType::I32, &[], vec![&dims[3] - &dims[2]])?;
        let is_ahead = c.less(past_length, c.diagonals(scores)?)?;
        let (lowest, _) = dtype.range();
        scores = c.select(is_ahead, lowest, scores)?;
    }
    Ok(scores)
}

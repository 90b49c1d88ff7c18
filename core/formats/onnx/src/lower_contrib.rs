//! Lowers the `com.microsoft` ops that ONNX Runtime's optimisers and exporters emit.
//!
//! <https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md>

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Float, LayerNorm, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_nn::{conv, gemm, plus_input};
use crate::lower_norm::rms_norm;
use crate::lower_quantized::dequantized_by_column;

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
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("com.microsoft.SkipLayerNormalization", skip_layer_norm),
    ("com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm),
    ("com.microsoft.EmbedLayerNormalization", |c| embed(c, &|position| c.arg(position), c.optional(8))),
    ("com.microsoft.QEmbedLayerNormalization", |c| {
        // The scales of the five weights follow the mask, and then come their zero points.
        embed(c, &|position| dequantized_by_column(c, [position, position + 6, position + 11]), None)
    }),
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
    let output = c.rms_norm(sum, Some(c.arg(2)?), c.float("epsilon", 1e-12)?)?;
    let mean = c.reduce(Reduction::Mean, sum, &[-1], true)?;
    Ok(vec![output, mean, inverse_rms(c, sum)?, sum])
}

/// BERT's embedding of words, positions and segments. Gives their normalized sum, the mask's lengths, and the sum.
///
/// `weight` gives the floats of the input at a position.
fn embed(c: &Cx, weight: &dyn Fn(usize) -> Result<ValueId>, positions: Option<ValueId>) -> Result<Vec<ValueId>> {
    let ids = c.x()?;
    c.attr("mask_index_type");
    let [batch, length] = &c.dims(ids)[..] else { bail!("its ids must have 2 axes") };
    let positions = match positions {
        Some(positions) => positions,
        None => c.iota(DType::I32, length.clone())?,
    };
    let mut embeddings = vec![c.gather(weight(2)?, ids, 0, 0)?, c.gather(weight(3)?, positions, 0, 0)?];
    if let Some(segments) = c.optional(1) {
        embeddings.push(c.gather(weight(4)?, segments, 0, 0)?);
    }
    let sum = c.combine(Binary::Add, &embeddings)?;
    let lengths = match c.optional(7) {
        Some(mask) => c.reduce(Reduction::Sum, mask, &[1], false)?,
        None => c.filled(DType::I32, 0.0, vec![batch.clone()])?,
    };
    let bias = c.optional(6).map(|_| weight(6)).transpose()?;
    Ok(vec![layer_norm(c, sum, weight(5)?, bias)?, lengths, sum])
}

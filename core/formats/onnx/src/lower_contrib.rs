//! Lowers the `com.microsoft` ops that ONNX Runtime's optimisers and exporters emit.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Float, LayerNorm, Reduction, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::lower_attention::{merge_heads, rotary, scores, split_heads};
use crate::lower_nn::{conv, gemm};

pub const RULES: &[(&str, Rule)] = &[
    ("com.microsoft.Gelu com.microsoft.BiasGelu", |c| c.unary(Unary::Gelu, sum(c, &[0, 1])?)),
    ("com.microsoft.FastGelu", |c| c.unary(Unary::GeluTanh, sum(c, &[0, 1])?)),
    ("com.microsoft.QuickGelu", |c| c.mul(c.x()?, c.unary(Unary::Sigmoid, c.mul(c.x()?, c.float("alpha", 1.702)?)?)?)),
    ("com.microsoft.Inverse", |c| c.inverse(c.x()?)),
    ("com.microsoft.GroupNorm", |c| {
        let channels = c.axis(c.x()?, if c.int("channels_last", 1)? != 0 { -1 } else { 1 })?;
        let groups = c.required_int("groups")?;
        ensure!(groups > 0 && channels > 0, "cannot divide its input into {groups} groups");
        let x = c.move_axis(c.x()?, channels, 1)?;
        let grouped = c.reshape(
            x,
            vec![c.dims(x).remove(0), groups.into(), tensorlathe_ir::Dim::product(&c.dims(x)[1..]) / groups],
        )?;
        let normal = c.reshape(c.standardize(grouped, &[2], c.float("epsilon", 1e-5)?)?, c.dims(x))?;
        let each = |position| c.lay_along(c.cast(c.arg(position)?, c.dtype(x))?, 1, c.rank(x));
        let y = c.move_axis(c.add(c.mul(normal, each(1)?)?, each(2)?)?, 1, channels)?;
        if c.flag("activation")? { c.silu(y) } else { Ok(y) }
    }),
    ("com.microsoft.BiasAdd", |c| sum(c, &[0, 1, 2])),
    ("com.microsoft.FusedMatMul", |c| {
        let operand = |position: usize, side: &str| {
            let x = c.arg(position)?;
            let x = if c.flag(&format!("transBatch{side}"))? { c.move_axis(x, 0, c.axis(x, -2)?)? } else { x };
            Ok::<_, tensorlathe_ir::Error>((x, c.flag(&format!("trans{side}"))?))
        };
        c.mul(c.matmul_transposed(operand(0, "A")?, operand(1, "B")?)?, c.float("alpha", 1.0)?)
    }),
    ("com.microsoft.FusedConv", |c| {
        let convolved = conv(c, c.x()?, c.arg(1)?, c.optional(2))?;
        activated(
            c,
            c.optional(3).map_or(Ok(convolved), |addend| c.add(convolved, addend))?,
            c.floats("activation_params")?.unwrap_or_default(),
        )
    }),
    ("com.microsoft.FusedGemm", |c| {
        activated(c, gemm(c)?, vec![c.float("activation_alpha", 0.01)? as f32, c.float("activation_beta", 0.5)? as f32])
    }),
    ("SimplifiedLayerNormalization", crate::lower_nn::rms_norm),
    ("com.microsoft.RotaryEmbedding", |c| {
        let given = c.arg(1)?;
        let length = c.dims(c.x()?).remove(c.axis(c.x()?, -2)?);
        let positions =
            if c.rank(given) < 2 { c.add(c.with_rank(given, 2)?, c.iota(c.dtype(given), length)?)? } else { given };
        rotary(c, [c.arg(2)?, c.arg(3)?], Some(positions))
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("com.microsoft.SkipLayerNormalization", |c| {
        let total = sum(c, &[0, 1, 4])?;
        with_sum(c, normalized(c, total, c.arg(2)?, c.optional(3))?, total)
    }),
    ("com.microsoft.SkipSimplifiedLayerNormalization", |c| {
        let total = sum(c, &[0, 1, 3])?;
        let power = c.add(c.reduce(Reduction::Mean, c.square(total)?, &[-1], true)?, c.float("epsilon", 1e-12)?)?;
        with_sum(c, c.mul(c.mul(total, c.unary(Unary::Rsqrt, power)?)?, c.arg(2)?)?, total)
    }),
    ("com.microsoft.EmbedLayerNormalization", embed),
    ("com.microsoft.Attention", |c| {
        let all = c.matmul(c.x()?, c.arg(1)?)?;
        let all = c.optional(2).map_or(Ok(all), |bias| c.add(all, bias))?;
        let parts = match c.ints("qkv_hidden_sizes")? {
            Some(sizes) => c.split(all, c.axis(all, 2)?, &sizes.into_iter().map(Into::into).collect::<Vec<_>>())?,
            None => c.split_evenly(all, c.axis(all, 2)?, 3)?,
        };
        let past = c.optional(4).map(|past| c.unstack(past, 0, 2)).transpose()?;
        let [output, key, value] = attend(c, &parts, [c.optional(3), c.optional(5)], past)?;
        Ok(vec![output, c.stack(&[key, value], 0)?])
    }),
    ("com.microsoft.MultiHeadAttention", |c| {
        let mut parts = vec![c.x()?, c.arg(1)?, c.arg(2)?];
        if let Some(bias) = c.optional(3) {
            let widths: Vec<_> = parts.iter().filter_map(|&part| c.dims(part).pop()).collect();
            parts = c
                .split(bias, c.axis(bias, 0)?, &widths)?
                .into_iter()
                .zip(parts)
                .map(|(bias, part)| c.add(part, bias))
                .collect::<Result<_>>()?;
        }
        Ok(attend(
            c,
            &parts,
            [c.optional(4), c.optional(5)],
            c.optional(6).zip(c.optional(7)).map(|(key, value)| vec![key, value]),
        )?
        .to_vec())
    }),
];

/// The sum of those of these inputs that are given.
fn sum(c: &Cx, positions: &[usize]) -> Result<ValueId> {
    c.combine(Binary::Add, &positions.iter().filter_map(|&position| c.optional(position)).collect::<Vec<_>>())
}

fn activated(c: &Cx, x: ValueId, parameters: Vec<f32>) -> Result<ValueId> {
    match (c.text("activation", "")?, &parameters[..]) {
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

fn normalized(c: &Cx, x: ValueId, scale: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let bias = bias.map_or_else(|| c.filled(c.dtype(x), 0.0, c.dims(scale)), Ok)?;
    c.emit(LayerNorm { epsilon: Float(c.float("epsilon", 1e-12)? as f32) }, &[x, scale, bias])
}

/// The outputs between these two are for training. They hold the sum's mean, and one over its deviation.
fn with_sum(c: &Cx, output: ValueId, total: ValueId) -> Result<Vec<ValueId>> {
    let mean = c.reduce(Reduction::Mean, total, &[-1], true)?;
    let centred = if c.node.op.contains("Simplified") { total } else { c.sub(total, mean)? };
    let variance = c.add(c.reduce(Reduction::Mean, c.square(centred)?, &[-1], true)?, c.float("epsilon", 1e-12)?)?;
    Ok(vec![output, mean, c.unary(Unary::Rsqrt, variance)?, total])
}

fn embed(c: &Cx) -> Result<Vec<ValueId>> {
    let ids = c.x()?;
    let _ = c.attr("mask_index_type");
    let [batch, length] = &c.dims(ids)[..] else { bail!("its ids must have 2 axes") };
    let positions = c.optional(8).map_or_else(|| c.iota(DType::I32, length.clone()), Ok)?;
    let mut terms = vec![c.gather(c.arg(2)?, ids, 0, 0)?, c.gather(c.arg(3)?, positions, 0, 0)?];
    terms.extend(c.optional(1).map(|segments| c.gather(c.arg(4)?, segments, 0, 0)).transpose()?);
    let total = c.combine(Binary::Add, &terms)?;
    let lengths = c.optional(7).map_or_else(
        || c.filled(DType::I32, 0.0, vec![batch.clone()]),
        |mask| c.reduce(Reduction::Sum, mask, &[1], false),
    )?;
    Ok(vec![normalized(c, total, c.arg(5)?, c.optional(6))?, lengths, total])
}

/// The output, and the keys and values with their past.
fn attend(
    c: &Cx,
    parts: &[ValueId],
    [mask, bias]: [Option<ValueId>; 2],
    past: Option<Vec<ValueId>>,
) -> Result<[ValueId; 3]> {
    let ([query, key, value], heads) = (parts, c.required_int("num_heads")?) else {
        bail!("it needs queries, keys and values")
    };
    for name in ["do_rotary", "past_present_share_buffer"] {
        if c.flag(name)? {
            unsupported!("its attribute {name} is not supported");
        }
    }
    let with_past = |at: usize, own| {
        c.concat(&past.iter().map(|past| past[at]).chain([split_heads(c, own, heads)?]).collect::<Vec<_>>(), 2)
    };
    let query = split_heads(c, *query, heads)?;
    let key = with_past(0, *key)?;
    let value = with_past(1, *value)?;
    let mut scores = scores(c, query, key)?;
    let lowest = c.float("mask_filter_value", -10_000.0)?;
    let dims = c.dims(scores);
    let dtype = c.dtype(scores);
    let keys = c.iota(DType::I32, dims[3].clone())?;
    if let Some(mask) = mask {
        let is_kept = match c.rank(mask) {
            1 if !c.dims(mask)[0].differs(&dims[0]) => c.less(keys, c.lay_along(mask, 0, 4)?)?,
            2 => c.less(0.0, c.unsqueeze(mask, &[1, 2])?)?,
            3 => c.less(0.0, c.unsqueeze(mask, &[1])?)?,
            _ => unsupported!("a mask of {} is not supported", c.ty(mask)),
        };
        scores = c.add(scores, c.select(is_kept, c.scalar(dtype, 0.0)?, lowest)?)?;
    }
    if c.flag("unidirectional")? {
        let is_ahead = c.less(c.sizes(DType::I32, &[], vec![&dims[3] - &dims[2]])?, c.diagonals(scores)?)?;
        scores = c.select(is_ahead, dtype.range().0, scores)?;
    }
    let weights = c.softmax(bias.map_or(Ok(scores), |bias| c.add(scores, bias))?, -1, false)?;
    Ok([merge_heads(c, c.matmul(weights, c.repeat_heads(value, &dims[1])?)?)?, key, value])
}

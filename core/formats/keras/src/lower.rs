//! Lowers Keras's core, activation, merging, reshaping and normalising layers.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Binary, Float, LayerNorm, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};
use tensorlathe_tensorflow_ops::common::linear::fake_quantize;

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("Code", code)];

/// Layers that pass their input on, except in training.
pub const FOR_TRAINING: &str = "Dropout AlphaDropout SpatialDropout1D SpatialDropout2D SpatialDropout3D \
    GaussianDropout GaussianNoise RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast \
    RandomBrightness RandomShear RandomHue RandomSaturation RandomSharpness RandomGrayscale RandomColorJitter \
    RandomErasing RandomColorDegeneration RandomElasticTransform RandomGaussianBlur RandomInvert RandomPerspective \
    RandomPosterization RandomHeight RandomWidth RandAugment AugMix CutMix MixUp Mosaic Solarization Equalization";

pub const RULES: &[(&str, Rule)] = &[
    (FOR_TRAINING, passed_on),
    ("Identity ActivityRegularization MaxNumBoundingBoxes", passed_on),
    ("FakeQuantWithMinMaxVars", fake_quantize),
    ("TernaryDense", ternary_dense),
    ("ReversibleEmbedding", reversible_embedding),
    ("RandomFourierFeatures", |c| {
        c.attr("scale");
        let all = weights(c, 3)?;
        c.unary(Unary::Cos, c.add(c.matmul(floats(c)?, c.div(all[1], all[0])?)?, all[2])?)
    }),
    ("Dense", |c| {
        let (kernel, bias) = kernel_and_bias(c)?;
        finish(c, c.matmul(floats(c)?, kernel)?, bias)
    }),
    ("EinsumDense", einsum_dense),
    ("Embedding", |c| c.gather(weights(c, 1)?[0], c.cast(c.x()?, DType::I32)?, 0, 0)),
    ("Activation", |c| activate(c, "activation", floats(c)?)),
    ("ReLU", relu),
    ("LeakyReLU", |c| c.leaky_relu(floats(c)?, c.float("negative_slope", c.float("alpha", 0.3)? as f32)? as f32)),
    ("PReLU", |c| c.binary(Binary::PRelu, floats(c)?, weights(c, 1)?[0])),
    ("ELU", |c| c.scaled_elu(floats(c)?, c.float("alpha", 1.0)?, 1.0)),
    ("ThresholdedReLU", |c| c.select(c.less(c.float("theta", 1.0)?, c.x()?)?, c.x()?, 0.0)),
    ("Softmax", |c| masked_softmax(c, floats(c)?, &numbers(c, "axis", &[-1])?, mask(c, 0, "mask")?)),
    ("Add", |c| c.combine(Binary::Add, &merged(c)?)),
    ("Subtract", |c| c.combine(Binary::Sub, &merged(c)?)),
    ("Multiply", |c| c.combine(Binary::Mul, &merged(c)?)),
    ("Maximum", |c| c.combine(Binary::Max, &merged(c)?)),
    ("Minimum", |c| c.combine(Binary::Min, &merged(c)?)),
    ("Average", |c| c.div(c.combine(Binary::Add, &merged(c)?)?, positional(c)?.len() as f64)),
    ("Concatenate", |c| {
        let parts =
            positional(c)?.into_iter().map(|x| if c.dtype(x).is_float() { c.cast(x, DType::F32) } else { Ok(x) });
        c.concat(&parts.collect::<Result<Vec<_>>>()?, c.int("axis", -1)?)
    }),
    ("Dot", dot),
    ("Flatten", |c| {
        let is_turned = c.text("data_format", "")? == "channels_first" && c.rank(c.x()?) > 2;
        let x = if is_turned { c.move_axis(c.x()?, 1, c.rank(c.x()?) - 1)? } else { c.x()? };
        let dims = c.dims(c.x()?);
        c.reshape(x, vec![batch(c)?, Dim::product(&dims[1..])])
    }),
    ("Reshape", |c| {
        c.reshape_inferring(
            c.x()?,
            [batch(c)?].into_iter().chain(numbers(c, "target_shape", &[])?.into_iter().map(Dim::from)).collect(),
        )
    }),
    ("Permute", |c| c.transpose_by(c.x()?, &[vec![0], numbers(c, "dims", &[])?].concat())),
    ("RepeatVector", |c| {
        let dims = c.dims(c.unsqueeze(c.x()?, &[1])?);
        c.broadcast_to(c.unsqueeze(c.x()?, &[1])?, [&dims[..1], &[c.required_int("n")?.into()], &dims[2..]].concat())
    }),
    ("BatchNormalization", batch_norm),
    ("LayerNormalization", layer_norm),
    ("GroupNormalization", group_norm),
    ("RMSNormalization", |c| {
        let x = floats(c)?;
        let axes = numbers(c, "axis", &[-1])?;
        let power = c.add(c.reduce(Reduction::Mean, c.square(x)?, &axes, true)?, c.float("epsilon", 1e-6)?)?;
        c.mul(c.mul(x, c.unary(Unary::Rsqrt, power)?)?, along(c, weights(c, 1)?[0], &axes)?)
    }),
    ("UnitNormalization", |c| unit_norm(c, floats(c)?, &numbers(c, "axis", &[-1])?)),
    ("Rescaling", |c| c.add(c.mul(floats(c)?, literal(c, "scale", DType::F32)?)?, literal(c, "offset", DType::F32)?)),
    ("Normalization", normalization),
    ("Masking", |c| c.select(c.unsqueeze(mask_of_values(c)?, &[-1])?, floats(c)?, 0.0)),
    ("MaskOfValues", mask_of_values),
    ("MaskOfIds", |c| c.not_equal(c.x()?, 0.0)),
    ("MaskOfParts", |_| unsupported!("Keras's versions disagree on the mask of joined inputs whose masks differ")),
    ("State", tensorlathe_tensorflow_ops::lower_state::handle),
    ("FoldTime", |c| {
        let dims = c.dims(c.x()?);
        let (outer, rest) = dims.split_at_checked(2).ok_or_else(|| invalid!("its input has no axis of time"))?;
        c.reshape(c.x()?, [&[Dim::product(outer)], rest].concat())
    }),
    ("UnfoldTime", |c| {
        c.reshape(c.x()?, c.dims(c.arg(1)?).into_iter().take(2).chain(c.dims(c.x()?).into_iter().skip(1)).collect())
    }),
    // These two belong to keras.applications.
    ("LayerScale", |c| c.mul(c.x()?, weights(c, 1)?[0])),
    ("CustomScaleLayer", |c| c.add(c.x()?, c.mul(c.arg(1)?, c.float("scale", 1.0)?)?)),
];

/// A function that the user gives stands for the code. It takes the layer's inputs, and then its weights.
fn code(c: &Cx) -> Result<Vec<ValueId>> {
    let name = c.text("_layer", "")?;
    let Some(function) = c.decomposition_named(&[&c.node.name, name, c.node.shown_op()]) else {
        let cause = match c.text("_function", "")? {
            "" => "it is defined by code, which is never run".into(),
            function => format!("the function {function} is not supported"),
        };
        unsupported!(
            "{cause}; export the model as a SavedModel with `model.export`, or give a function named @{name} to \
             --decompose"
        )
    };
    let is_mask = |(key, _): &&(String, Attr)| key.starts_with("_mask") || key == "mask_input";
    let masks: Vec<i64> = c.node.attrs.iter().filter(is_mask).filter_map(|(_, position)| position.as_int()).collect();
    if !masks.is_empty() {
        c.warn("the function that stands for it gets no mask, and hands none on");
    }
    let positions = (0..c.node.inputs.len()).filter(|&position| !masks.contains(&(position as i64)));
    function.apply(c, &positions.filter_map(|position| c.optional(position)).collect::<Vec<_>>())
}

pub fn passed_on(c: &Cx) -> Result<ValueId> {
    c.node.attrs.iter().filter(|(name, _)| name != "training").for_each(|(name, _)| _ = c.attr(name));
    floats(c)
}

/// Without a threshold, it is half the weights' mean size, and the product is scaled by that mean.
fn ternary_dense(c: &Cx) -> Result<ValueId> {
    let (kernel, bias) = kernel_and_bias(c)?;
    let sizes = c.unary(Unary::Abs, kernel)?;
    let mean = c.reduce(Reduction::Mean, sizes, &[0, 1], true)?;
    let signs = c.unary(Unary::Sign, kernel)?;
    let kernel = match c.attr("threshold") {
        Some(_) => c.select(c.less(c.float("threshold", 0.0)?, sizes)?, signs, 0.0)?,
        None => c.select(c.less(c.mul(mean, 0.5)?, sizes)?, c.mul(signs, mean)?, 0.0)?,
    };
    finish(c, c.matmul(floats(c)?, kernel)?, bias)
}

fn reversible_embedding(c: &Cx) -> Result<ValueId> {
    c.attr("reverse_dtype");
    let is_tied = c.int("tie_weights", 1)? != 0;
    let all = weights(c, if is_tied { 1 } else { 2 })?;
    let cap = c.float("logit_soft_cap", 0.0)?;
    if !(c.flag("reverse")? || c.flag("argument_1")?) {
        return c.gather(all[0], c.cast(c.x()?, DType::I32)?, 0, 0);
    }
    let logits = c.matmul_transposed((floats(c)?, false), (all[all.len() - 1], is_tied))?;
    if cap == 0.0 { Ok(logits) } else { c.mul(c.unary(Unary::Tanh, c.div(logits, cap)?)?, cap) }
}

fn batch(c: &Cx) -> Result<Dim> {
    c.dims(c.x()?).into_iter().next().ok_or_else(|| invalid!("its input has no batch axis"))
}

/// The first input. Layers compute in `float32`.
pub fn floats(c: &Cx) -> Result<ValueId> {
    c.cast(c.x()?, DType::F32)
}

pub fn positional(c: &Cx) -> Result<Vec<ValueId>> {
    (0..c.int("_named", c.node.inputs.len() as i64)? as usize).map(|position| c.arg(position)).collect()
}

/// The position of an argument that is a tensor, whether it is given by position or by name.
pub fn position_of(c: &Cx, position: usize, name: &str) -> Result<Option<usize>> {
    let is_positional =
        (position as i64) < c.int("_named", c.node.inputs.len() as i64)? && c.optional(position).is_some();
    Ok(usize::try_from(c.int(&format!("{name}_input"), -1)?).ok().or(is_positional.then_some(position)))
}

pub fn argument(c: &Cx, position: usize, name: &str) -> Result<Option<ValueId>> {
    Ok(position_of(c, position, name)?.and_then(|position| c.optional(position)))
}

/// The mask that is the argument `name`, or else that of the input at `position`.
pub fn mask(c: &Cx, position: usize, name: &str) -> Result<Option<ValueId>> {
    let own = usize::try_from(c.int(&format!("_mask{position}"), -1)?).ok().and_then(|at| c.optional(at));
    argument(c, usize::MAX >> 1, name)?.or(own).map(|mask| c.cast(mask, DType::Bool)).transpose()
}

/// The layer's weights, which must be `count`.
pub fn weights(c: &Cx, count: usize) -> Result<Vec<ValueId>> {
    let all = c.int("_weights", 0)? as usize..c.int("_state", c.node.inputs.len() as i64)? as usize;
    if c.attr("quantization").is_some() {
        unsupported!("quantized layers are not supported");
    }
    ensure!(all.len() == count, "it needs {count} weights, but the file has {} for it", all.len());
    all.map(|position| c.arg(position)).collect()
}

pub fn has_bias(c: &Cx) -> Result<bool> {
    Ok(c.int("use_bias", 1)? != 0)
}

pub fn kernel_and_bias(c: &Cx) -> Result<(ValueId, Option<ValueId>)> {
    let all = weights(c, 1 + usize::from(has_bias(c)?))?;
    Ok((all[0], all.get(1).copied()))
}

/// Adds the bias, and applies the activation.
pub fn finish(c: &Cx, x: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    activate(c, "activation", bias.map_or(Ok(x), |bias| c.add(x, bias))?)
}

fn leaves<'a>(attr: &'a Attr, into: &mut Vec<&'a Attr>) {
    match attr {
        Attr::List(items) => items.iter().for_each(|item| leaves(item, into)),
        _ => into.push(attr),
    }
}

/// A setting that is an integer, or any nest of lists of them.
pub fn numbers(c: &Cx, name: &str, default: &[i64]) -> Result<Vec<i64>> {
    let (Some(attr), mut all) = (c.attr(name), Vec::new()) else { return Ok(default.to_vec()) };
    leaves(attr, &mut all);
    all.into_iter()
        .map(Attr::as_int)
        .collect::<Option<_>>()
        .ok_or_else(|| invalid!("its setting {name} must be integers, not {attr}"))
}

/// A setting that is a number, or any nest of lists of them, as a constant.
pub fn literal(c: &Cx, name: &str, dtype: DType) -> Result<ValueId> {
    let attr = c.attr(name).ok_or_else(|| invalid!("its setting {name} is missing"))?;
    let mut all = Vec::new();
    let shape: Vec<usize> =
        std::iter::successors(attr.as_list(), |items| items.first()?.as_list()).map(<[Attr]>::len).collect();
    leaves(attr, &mut all);
    let values: Option<Vec<f64>> =
        all.iter().map(|item| item.as_int().map(|n| n as f64).or(item.as_float().map(f64::from))).collect();
    Ok(c.constant(Tensor::from_floats(
        dtype,
        &shape,
        values.ok_or_else(|| invalid!("its setting {name} must be numbers"))?.into_iter(),
    )?))
}

pub fn activate(c: &Cx, setting: &str, x: ValueId) -> Result<ValueId> {
    match c.attr(setting) {
        None => Ok(x),
        Some(Attr::Text(name)) => activation(c, name, x),
        Some(_) => unsupported!(
            "its activation is an object and not a name; export the model as a SavedModel with `model.export`"
        ),
    }
}

pub fn activation(c: &Cx, name: &str, x: ValueId) -> Result<ValueId> {
    let size = || c.unary(Unary::Abs, x);
    match name.replace('_', "").to_lowercase().as_str() {
        "linear" => Ok(x),
        "relu" => c.unary(Unary::Relu, x),
        "relu6" => c.unary(Unary::Relu6, x),
        "leakyrelu" => c.leaky_relu(x, 0.2),
        "elu" | "celu" => c.unary(Unary::Elu, x),
        "selu" => c.scaled_elu(x, 1.673_263_242_354_377_2, 1.050_700_987_355_480_5),
        "gelu" => c.unary(Unary::Gelu, x),
        "tanh" => c.unary(Unary::Tanh, x),
        "sigmoid" => c.unary(Unary::Sigmoid, x),
        "hardsigmoid" if c.release().major < 3 => c.clamp(c.add(c.mul(x, 0.2)?, 0.5)?, 0.0, 1.0),
        "hardsigmoid" => c.div(c.unary(Unary::Relu6, c.add(x, 3.0)?)?, 6.0),
        "silu" | "swish" => c.silu(x),
        "hardsilu" | "hardswish" => c.unary(Unary::HardSwish, x),
        "mish" => c.mul(x, c.unary(Unary::Tanh, c.softplus(x)?)?),
        "softplus" => c.softplus(x),
        "softsign" => c.softsign(x),
        "exponential" | "exp" => c.unary(Unary::Exp, x),
        "softmax" => c.softmax(x, -1, false),
        "logsoftmax" => c.softmax(x, -1, true),
        "logsigmoid" => c.unary(Unary::Neg, c.softplus(c.unary(Unary::Neg, x)?)?),
        "hardtanh" => c.clamp(x, -1.0, 1.0),
        "tanhshrink" => c.sub(x, c.unary(Unary::Tanh, x)?),
        "hardshrink" => c.select(c.less(0.5, size()?)?, x, 0.0),
        "softshrink" => c.sub(x, c.clamp(x, -0.5, 0.5)?),
        "squareplus" => c.mul(c.add(x, c.unary(Unary::Sqrt, c.add(c.square(x)?, 4.0)?)?)?, 0.5),
        "glu" => {
            c.split_evenly(x, c.axis(x, -1)?, 2).and_then(|parts| c.mul(parts[0], c.unary(Unary::Sigmoid, parts[1])?))
        }
        _ => {
            unsupported!("the activation {name} is not supported; export the model as a SavedModel with `model.export`")
        }
    }
}

fn relu(c: &Cx) -> Result<ValueId> {
    let x = floats(c)?;
    let threshold = c.float("threshold", 0.0)?;
    let slope = c.float("negative_slope", 0.0)?;
    let upper = if threshold == 0.0 { c.unary(Unary::Relu, x)? } else { c.select(c.less(threshold, x)?, x, 0.0)? };
    let upper = if c.attr("max_value").is_some() { c.min(upper, c.float("max_value", 0.0)?)? } else { upper };
    if slope == 0.0 { Ok(upper) } else { c.sub(upper, c.mul(c.unary(Unary::Relu, c.sub(threshold, x)?)?, slope)?) }
}

/// In Keras 3, what the mask leaves out is zero even if that is a whole row.
pub fn masked_softmax(c: &Cx, x: ValueId, axes: &[i64], mask: Option<ValueId>) -> Result<ValueId> {
    let x = mask.map_or(Ok(x), |mask| c.select(mask, x, -1e9))?;
    let result = match axes {
        [axis] => c.softmax(x, *axis, false)?,
        _ => {
            let powers = c.unary(Unary::Exp, c.sub(x, c.reduce(Reduction::Max, x, axes, true)?)?)?;
            c.div(powers, c.reduce(Reduction::Sum, powers, axes, true)?)?
        }
    };
    mask.filter(|_| c.release().major >= 3).map_or(Ok(result), |mask| c.select(mask, result, 0.0))
}

/// Inputs of lower rank gain their axes after the batch.
fn merged(c: &Cx) -> Result<Vec<ValueId>> {
    let all = positional(c)?;
    let picks = matches!(c.node.op.as_str(), "Multiply" | "Maximum" | "Minimum");
    if picks && c.release().major >= 3 && c.node.attrs.iter().any(|(name, _)| name.starts_with("_mask")) {
        unsupported!("Keras 3's versions disagree on what it does to masked inputs");
    }
    let rank = all.iter().map(|&x| c.rank(x)).max().unwrap_or(0);
    all.into_iter()
        .map(|x| c.unsqueeze(c.cast(x, DType::F32)?, &(1..=(rank - c.rank(x)) as i64).collect::<Vec<_>>()))
        .collect()
}

fn unit_norm(c: &Cx, x: ValueId, axes: &[i64]) -> Result<ValueId> {
    c.mul(x, c.unary(Unary::Rsqrt, c.max(c.reduce(Reduction::Sum, c.square(x)?, axes, true)?, 1e-12)?)?)
}

fn dot(c: &Cx) -> Result<ValueId> {
    let axes = numbers(c, "axes", &[])?;
    let operand = |at: usize, letters: &str| {
        let x = c.arg(at)?;
        let axis = *axes.get(at).or(axes.first()).ok_or_else(|| invalid!("it has no axes"))?;
        let x = if c.flag("normalize")? { unit_norm(c, x, &[axis])? } else { x };
        let along = c.axis(x, axis)?;
        let rank = c.rank(x);
        let letter = |(at, own)| {
            if at == 0 {
                'a'
            } else if at == along {
                'b'
            } else {
                own
            }
        };
        Ok::<_, tensorlathe_ir::Error>((x, letters.chars().take(rank).enumerate().map(letter).collect::<String>()))
    };
    let (a, left) = operand(0, "cdefghijklmnopqr")?;
    let (b, right) = operand(1, "CDEFGHIJKLMNOPQR")?;
    let product =
        c.einsum(&format!("{left},{right}->a{}", format!("{left}{right}").replace(['a', 'b'], "")), &[a, b])?;
    if c.rank(product) == 1 { c.unsqueeze(product, &[1]) } else { Ok(product) }
}

fn einsum_dense(c: &Cx) -> Result<ValueId> {
    let all = weights(c, 1 + usize::from(c.attr("bias_axes").is_some()))?;
    let equation = c.text("equation", "")?;
    let product = c.einsum(equation, &[floats(c)?, all[0]])?;
    // The bias spans the axes from its first to the last, unless the output ends in axes that have no letter.
    let bias = all.get(1).map(|&bias| match equation.ends_with("...") {
        true => c.lay_along(
            bias,
            equation.rsplit('>').next().unwrap_or_default().len().saturating_sub(3 + c.rank(bias)),
            c.rank(product),
        ),
        false => Ok(bias),
    });
    finish(c, product, bias.transpose()?)
}

/// Lays a weight that spans `axes` of the first input along them.
fn along(c: &Cx, weight: ValueId, axes: &[i64]) -> Result<ValueId> {
    let axes = c.axis_set(c.x()?, axes)?;
    let mut sizes = c.dims(weight).into_iter();
    if c.rank(weight) == c.rank(c.x()?) {
        return Ok(weight);
    }
    c.reshape(
        weight,
        (0..c.rank(c.x()?))
            .map(|axis| axes.contains(&axis).then(|| sizes.next()).flatten().unwrap_or(Dim::ONE))
            .collect(),
    )
}

/// The scale and the offset, each if the layer has one, and then `others` more weights.
fn affine(c: &Cx, others: usize) -> Result<(Option<ValueId>, Option<ValueId>, Vec<ValueId>)> {
    let scales = c.int("scale", 1)? != 0;
    let centers = c.int("center", 1)? != 0;
    let mut all = weights(c, usize::from(scales) + usize::from(centers) + others)?.into_iter();
    Ok((scales.then(|| all.next()).flatten(), centers.then(|| all.next()).flatten(), all.collect()))
}

fn scaled(c: &Cx, x: ValueId, axes: &[i64]) -> Result<ValueId> {
    let (scale, offset, _) = affine(c, 0)?;
    let x = scale.map_or(Ok(x), |scale| c.mul(x, along(c, scale, axes)?))?;
    offset.map_or(Ok(x), |offset| c.add(x, along(c, offset, axes)?))
}

fn batch_norm(c: &Cx) -> Result<ValueId> {
    let (scale, offset, moments) = affine(c, 2)?;
    let axes = numbers(c, "axis", &[-1])?;
    let factor = c.unary(Unary::Rsqrt, c.add(moments[1], c.float("epsilon", 1e-3)?)?)?;
    let factor = scale.map_or(Ok(factor), |scale| c.mul(factor, scale))?;
    let shift = c.sub(offset.map_or_else(|| c.scalar(DType::F32, 0.0), Ok)?, c.mul(moments[0], factor)?)?;
    c.attr("mask_input");
    c.add(c.mul(floats(c)?, along(c, factor, &axes)?)?, along(c, shift, &axes)?)
}

fn layer_norm(c: &Cx) -> Result<ValueId> {
    let x = floats(c)?;
    let axes = numbers(c, "axis", &[-1])?;
    let epsilon = c.float("epsilon", 1e-3)?;
    match affine(c, 0)? {
        (Some(scale), Some(offset), _) if c.axis_set(x, &axes)? == [c.rank(x) - 1] => {
            c.emit(LayerNorm { epsilon: Float(epsilon as f32) }, &[x, scale, offset])
        }
        _ => scaled(c, c.standardize(x, &axes, epsilon)?, &axes),
    }
}

fn group_norm(c: &Cx) -> Result<ValueId> {
    let x = floats(c)?;
    let groups = c.int("groups", 32)?;
    let axis = c.axis(x, c.int("axis", -1)?)?;
    let dims = c.dims(x);
    if axis == 0 || mask(c, 0, "mask")?.is_some() {
        unsupported!("a mask, or groups along the batch, are not supported");
    }
    let groups = if groups < 0 { dims[axis].clone() } else { groups.into() };
    let parts = vec![
        dims[0].clone(),
        Dim::product(&dims[1..axis]),
        groups.clone(),
        &dims[axis] / groups * Dim::product(&dims[axis + 1..]),
    ];
    scaled(
        c,
        c.reshape(c.standardize(c.reshape(x, parts)?, &[1, 3], c.float("epsilon", 1e-3)?)?, dims)?,
        &[axis as i64],
    )
}

fn normalization(c: &Cx) -> Result<ValueId> {
    let x = floats(c)?;
    let axes = numbers(c, "axis", &[])?;
    let moments = if c.attr("mean").is_some() {
        vec![literal(c, "mean", DType::F32)?, literal(c, "variance", DType::F32)?]
    } else {
        weights(c, 3)?
    };
    let mean = along(c, moments[0], &axes)?;
    let deviation = along(c, c.max(c.unary(Unary::Sqrt, moments[1])?, 1e-7)?, &axes)?;
    if c.flag("invert")? { c.add(c.mul(x, deviation)?, mean) } else { c.div(c.sub(x, mean)?, deviation) }
}

fn mask_of_values(c: &Cx) -> Result<ValueId> {
    c.reduce(Reduction::Max, c.not_equal(floats(c)?, c.float("mask_value", 0.0)?)?, &[-1], false)
}

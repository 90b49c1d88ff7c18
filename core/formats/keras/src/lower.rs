//! Lowers Keras's core, merging and reshaping layers, and the nodes that the assembler adds around layers.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};
use tensorlathe_tensorflow_ops::common::linear::fake_quantize;
use tensorlathe_tensorflow_ops::lower_state;

use crate::lower_activations::add_bias_and_activate;
use crate::lower_norms::unit_norm;
use crate::operands::{float_input, ignore, integers, kernel_and_bias, literal, positional, weights};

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
    ("RandomFourierFeatures", random_fourier_features),
    ("Dense", |c| {
        let (kernel, bias) = kernel_and_bias(c)?;
        add_bias_and_activate(c, c.matmul(float_input(c)?, kernel)?, bias)
    }),
    ("EinsumDense", einsum_dense),
    ("Embedding", |c| c.gather(weights(c, 1)?[0], c.cast(c.x()?, DType::I32)?, 0, 0)),
    ("Add", |c| c.combine(Binary::Add, &merged_inputs(c)?)),
    ("Subtract", |c| c.combine(Binary::Sub, &merged_inputs(c)?)),
    ("Multiply", |c| c.combine(Binary::Mul, &merged_inputs(c)?)),
    ("Maximum", |c| c.combine(Binary::Max, &merged_inputs(c)?)),
    ("Minimum", |c| c.combine(Binary::Min, &merged_inputs(c)?)),
    ("Average", |c| c.div(c.combine(Binary::Add, &merged_inputs(c)?)?, positional(c)?.len() as f64)),
    ("Concatenate", concatenate),
    ("Dot", dot),
    ("Flatten", flatten),
    ("Reshape", |c| {
        let x = c.x()?;
        let mut dims = vec![batch(c)?];
        dims.extend(integers(c, "target_shape", &[])?.into_iter().map(Dim::from));
        c.reshape_inferring(x, dims)
    }),
    ("Permute", |c| c.transpose_by(c.x()?, &[vec![0], integers(c, "dims", &[])?].concat())),
    ("RepeatVector", |c| {
        let dims = c.dims(c.unsqueeze(c.x()?, &[1])?);
        c.broadcast_to(c.unsqueeze(c.x()?, &[1])?, [&dims[..1], &[c.required_int("n")?.into()], &dims[2..]].concat())
    }),
    ("Rescaling", |c| {
        c.add(c.mul(float_input(c)?, literal(c, "scale", DType::F32)?)?, literal(c, "offset", DType::F32)?)
    }),
    ("Masking", |c| c.select(c.unsqueeze(mask_of_values(c)?, &[-1])?, float_input(c)?, 0.0)),
    // These are no layers. The assembler adds them for masks, for state, and around `TimeDistributed`.
    ("MaskOfValues", mask_of_values),
    ("MaskOfIds", |c| c.not_equal(c.x()?, 0.0)),
    ("MaskOfParts", |_| unsupported!("Keras's versions disagree on the mask of joined inputs whose masks differ")),
    ("State", lower_state::handle),
    ("FoldTime", |c| {
        let dims = c.dims(c.x()?);
        let (outer, rest) = dims.split_at_checked(2).ok_or_else(|| invalid!("its input has no axis of time"))?;
        c.reshape(c.x()?, [&[Dim::product(outer)], rest].concat())
    }),
    ("UnfoldTime", |c| {
        let batch_and_time = c.dims(c.arg(1)?).into_iter().take(2);
        c.reshape(c.x()?, batch_and_time.chain(c.dims(c.x()?).into_iter().skip(1)).collect())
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

/// Gives the input, whatever the layer's settings. Only `training` is left unread, which refuses a call in training.
pub fn passed_on(c: &Cx) -> Result<ValueId> {
    for (name, _) in &c.node.attrs {
        if name != "training" {
            ignore(c, &[name]);
        }
    }
    // Augmentation layers cast whatever they get. The others only cast floats, so that token ids stay integers.
    let op = &c.node.op;
    let hands_on_any_type =
        op.contains("Dropout") || ["Identity", "ActivityRegularization", "GaussianNoise"].contains(&op.as_str());
    if hands_on_any_type && !c.dtype(c.x()?).is_float() { c.x() } else { float_input(c) }
}

fn random_fourier_features(c: &Cx) -> Result<ValueId> {
    ignore(c, &["scale"]);
    let weights = weights(c, 3)?;
    let kernel_scale = weights[0];
    let unscaled_kernel = weights[1];
    let bias = weights[2];
    let product = c.matmul(float_input(c)?, c.div(unscaled_kernel, kernel_scale)?)?;
    c.unary(Unary::Cos, c.add(product, bias)?)
}

fn concatenate(c: &Cx) -> Result<ValueId> {
    let mut parts = positional(c)?;
    for part in &mut parts {
        if c.dtype(*part).is_float() {
            *part = c.cast(*part, DType::F32)?;
        }
    }
    c.concat(&parts, c.int("axis", -1)?)
}

/// Keras moves the channels to the end first, so that the result is the same in either layout.
fn flatten(c: &Cx) -> Result<ValueId> {
    let is_channels_first = c.text("data_format", "")? == "channels_first";
    let mut x = c.x()?;
    let dims = c.dims(x);
    if is_channels_first && dims.len() > 2 {
        x = c.move_axis(x, 1, dims.len() - 1)?;
    }
    c.reshape(x, vec![batch(c)?, Dim::product(&dims[1..])])
}

/// Rounds each weight to -1, 0 or 1. The threshold is by default half the weights' mean magnitude, and the product is
/// then scaled by that mean.
fn ternary_dense(c: &Cx) -> Result<ValueId> {
    let (kernel, bias) = kernel_and_bias(c)?;
    let magnitudes = c.unary(Unary::Abs, kernel)?;
    let mean = c.reduce(Reduction::Mean, magnitudes, &[0, 1], true)?;
    let signs = c.unary(Unary::Sign, kernel)?;
    let kernel = match c.attr("threshold") {
        Some(_) => c.select(c.less(c.float("threshold", 0.0)?, magnitudes)?, signs, 0.0)?,
        None => c.select(c.less(c.mul(mean, 0.5)?, magnitudes)?, c.mul(signs, mean)?, 0.0)?,
    };
    add_bias_and_activate(c, c.matmul(float_input(c)?, kernel)?, bias)
}

/// Looks ids up, or in reverse projects hidden states to logits.
fn reversible_embedding(c: &Cx) -> Result<ValueId> {
    ignore(c, &["reverse_dtype"]);
    let is_tied = c.int("tie_weights", 1)? != 0;
    let tables = weights(c, if is_tied { 1 } else { 2 })?;
    let cap = c.float("logit_soft_cap", 0.0)?;
    if !(c.flag("reverse")? || c.flag("argument_1")?) {
        return c.gather(tables[0], c.cast(c.x()?, DType::I32)?, 0, 0);
    }
    let logits = c.matmul_transposed((float_input(c)?, false), (tables[tables.len() - 1], is_tied))?;
    if cap == 0.0 { Ok(logits) } else { c.mul(c.unary(Unary::Tanh, c.div(logits, cap)?)?, cap) }
}

fn batch(c: &Cx) -> Result<Dim> {
    c.dims(c.x()?).into_iter().next().ok_or_else(|| invalid!("its input has no batch axis"))
}

/// The inputs of a layer that merges them elementwise. Those of lower rank gain their axes after the batch.
fn merged_inputs(c: &Cx) -> Result<Vec<ValueId>> {
    let inputs = positional(c)?;
    let heeds_masks = c.release().major >= 3 && matches!(c.node.op.as_str(), "Multiply" | "Maximum" | "Minimum");
    if heeds_masks && c.node.attrs.iter().any(|(name, _)| name.starts_with("_mask")) {
        unsupported!("Keras 3's versions disagree on what it does to masked inputs");
    }
    let rank = inputs.iter().map(|&x| c.rank(x)).max().unwrap_or(0);
    let mut aligned = Vec::new();
    for x in inputs {
        let new_axes: Vec<i64> = (1..=(rank - c.rank(x)) as i64).collect();
        aligned.push(c.unsqueeze(c.cast(x, DType::F32)?, &new_axes)?);
    }
    Ok(aligned)
}

/// An einsum in which `a` is the batch, and `b` the axis that is summed over.
fn dot(c: &Cx) -> Result<ValueId> {
    let axes = integers(c, "axes", &[])?;
    let (left, left_subscripts) = dot_operand(c, 0, &axes, "cdefghijklmnopqr")?;
    let (right, right_subscripts) = dot_operand(c, 1, &axes, "CDEFGHIJKLMNOPQR")?;
    let free_subscripts = format!("{left_subscripts}{right_subscripts}").replace(['a', 'b'], "");
    let product = c.einsum(&format!("{left_subscripts},{right_subscripts}->a{free_subscripts}"), &[left, right])?;
    if c.rank(product) == 1 { c.unsqueeze(product, &[1]) } else { Ok(product) }
}

/// An operand of `Dot`, and its subscripts. Those of its free axes come from `letters`.
fn dot_operand(c: &Cx, position: usize, axes: &[i64], letters: &str) -> Result<(ValueId, String)> {
    let mut x = c.arg(position)?;
    let axis = *axes.get(position).or(axes.first()).ok_or_else(|| invalid!("it has no axes"))?;
    if c.flag("normalize")? {
        x = unit_norm(c, x, &[axis])?;
    }
    let summed_axis = c.axis(x, axis)?;
    let subscript = |(axis, letter)| match axis {
        0 => 'a',
        _ if axis == summed_axis => 'b',
        _ => letter,
    };
    Ok((x, letters.chars().take(c.rank(x)).enumerate().map(subscript).collect()))
}

fn einsum_dense(c: &Cx) -> Result<ValueId> {
    let weights = weights(c, 1 + usize::from(c.attr("bias_axes").is_some()))?;
    let equation = c.text("equation", "")?;
    let product = c.einsum(equation, &[float_input(c)?, weights[0]])?;
    // The bias spans the axes from its first to the last, unless the output ends in axes that have no letter.
    let bias = match weights.get(1).copied() {
        Some(bias) if equation.ends_with("...") => {
            let output_subscripts = equation.rsplit('>').next().unwrap_or_default();
            let first_axis = output_subscripts.len().saturating_sub("...".len() + c.rank(bias));
            Some(c.lay_along(bias, first_axis, c.rank(product))?)
        }
        bias => bias,
    };
    add_bias_and_activate(c, product, bias)
}

/// Whether each step has a feature that differs from the layer's `mask_value`.
fn mask_of_values(c: &Cx) -> Result<ValueId> {
    c.reduce(Reduction::Max, c.not_equal(float_input(c)?, c.float("mask_value", 0.0)?)?, &[-1], false)
}

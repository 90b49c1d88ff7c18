//! Lowers ONNX's normalizations.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Float, LayerNorm, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::codes::{code_of, dtype_of};
use crate::lower_nn::{axes_from, plus_input};

pub const RULES: &[(&str, Rule)] = &[
    ("InstanceNormalization", instance_norm),
    ("GroupNormalization", group_norm),
    ("RMSNormalization", rms_norm),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("LRN", local_response_norm),
];

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("BatchNormalization", batch_norm), ("LayerNormalization", layer_norm_and_moments)];

/// Applies the node's scale and bias along axis 1.
fn scale_and_shift(c: &Cx, x: ValueId) -> Result<ValueId> {
    let per_channel = |position| c.lay_along(c.arg(position)?, 1, c.rank(x));
    c.add(c.mul(x, per_channel(1)?)?, per_channel(2)?)
}

/// The type in which the node wants its statistics computed.
fn stash_dtype(c: &Cx) -> Result<DType> {
    Ok(dtype_of(c.int("stash_type", code_of(DType::F32).into())?))
}

/// Runs a normalization in the node's `stash_type`, where that is wider than the data.
fn in_stash_dtype(c: &Cx, x: ValueId, normalize: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let dtype = c.dtype(x);
    let stash = stash_dtype(c)?;
    let wider = if stash.size() > dtype.size() { stash } else { dtype };
    c.cast(normalize(c.cast(x, wider)?)?, dtype)
}

fn instance_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    scale_and_shift(c, c.standardize(x, &axes_from(c, x, 2), c.float("epsilon", 1e-5)?)?)
}

/// In training mode it uses the batch's moments, and also gives the new running ones.
fn batch_norm(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let is_training = c.flag("training_mode")?;
    let epsilon = c.float("epsilon", 1e-5)?;
    if !is_training && c.node.outputs.len() > 1 {
        unsupported!("the training mode that this op had before opset 14 is not supported");
    }
    let channel_axis = if c.rank(x) > 1 { 1 } else { 0 };
    c.attr("spatial");
    if !is_training {
        return Ok(vec![c.batch_norm(x, channel_axis, [c.arg(1)?, c.arg(2)?, c.arg(3)?, c.arg(4)?], epsilon)?]);
    }
    let (mean, variance) = c.moments(x, &[vec![0], axes_from(c, x, 2)].concat())?;
    let mean = c.flatten(mean)?;
    let variance = c.flatten(variance)?;
    let momentum = c.float("momentum", 0.9)?;
    let running_average = |position, of_batch| {
        let previous = c.arg(position)?;
        c.add(c.mul(previous, momentum)?, c.mul(c.cast(of_batch, c.dtype(previous))?, 1.0 - momentum)?)
    };
    let y = c.batch_norm(x, channel_axis, [c.arg(1)?, c.arg(2)?, mean, variance], epsilon)?;
    Ok(vec![y, running_average(3, mean)?, running_average(4, variance)?])
}

fn group_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let groups = c.required_int("num_groups")?;
    let epsilon = c.float("epsilon", 1e-5)?;
    let dims = c.dims(x);
    ensure!(dims.len() > 1 && groups > 0, "cannot divide {} into {groups} groups", c.ty(x));
    let grouped = c.reshape(x, vec![dims[0].clone(), groups.into(), Dim::product(&dims[1..]) / groups])?;
    let normalized = in_stash_dtype(c, grouped, |x| c.standardize(x, &[2], epsilon))?;
    // Until opset 21, scale and bias had one element for each group.
    if c.opset() < 21 {
        c.reshape(scale_and_shift(c, normalized)?, dims)
    } else {
        scale_and_shift(c, c.reshape(normalized, dims)?)
    }
}

/// The output and, if the node has further ones, the mean and one over the deviation.
fn layer_norm_and_moments(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let y = layer_norm(c)?;
    if c.node.outputs.len() < 2 {
        return Ok(vec![y]);
    }
    let axes = axes_from(c, x, c.axis(x, c.int("axis", -1)?)?);
    let (mean, variance) = c.moments(c.cast(x, stash_dtype(c)?)?, &axes)?;
    let inverse_deviation = c.unary(Unary::Rsqrt, c.add(variance, c.float("epsilon", 1e-5)?)?)?;
    Ok(vec![y, mean, inverse_deviation])
}

fn layer_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let scale = c.arg(1)?;
    let epsilon = c.float("epsilon", 1e-5)?;
    let first_axis = c.axis(x, c.int("axis", -1)?)?;
    // The primitive covers the usual case: the last axis alone, with a scale and a bias for each of its elements.
    let fits_primitive = |parameter| c.dims(parameter) == c.dims(x)[first_axis..] && c.rank(parameter) == 1;
    if stash_dtype(c)? == DType::F32 && fits_primitive(scale) && c.optional(2).is_none_or(fits_primitive) {
        let bias = match c.optional(2) {
            Some(bias) => bias,
            None => c.filled(c.dtype(x), 0.0, c.dims(scale))?,
        };
        return c.emit(LayerNorm { epsilon: Float(epsilon as f32) }, &[x, scale, bias]);
    }
    let normalized = in_stash_dtype(c, x, |x| c.standardize(x, &axes_from(c, x, first_axis), epsilon))?;
    plus_input(c, c.mul(normalized, scale)?, 2)
}

pub fn rms_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let scale = c.arg(1)?;
    let epsilon = c.float("epsilon", 1e-5)?;
    let axes = axes_from(c, x, c.axis(x, c.int("axis", -1)?)?);
    // The primitive covers the usual case: the last axis alone, with a scale for each of its elements.
    let has_vector = axes.len() == 1 && c.ty(scale) == c.ty(x).with_dims(Vec::from_iter(c.dims(x).pop()));
    if has_vector && stash_dtype(c)? != DType::F64 {
        return c.rms_norm(x, Some(scale), epsilon);
    }
    let normalized = in_stash_dtype(c, x, |x| c.rms_normalize(x, &axes, epsilon))?;
    c.mul(c.cast(normalized, c.dtype(scale))?, scale)
}

/// A slice of zeros stays as it is.
fn lp_norm(c: &Cx) -> Result<ValueId> {
    let sum = |x| c.reduce(Reduction::Sum, x, &[c.int("axis", -1)?], true);
    let norm = match c.int("p", 2)? {
        1 => sum(c.apply(Unary::Abs)?)?,
        2 => c.precisely(c.x()?, |x| c.unary(Unary::Sqrt, sum(c.square(x)?)?))?,
        p => bail!("p must be 1 or 2, not {p}"),
    };
    c.div(c.x()?, c.select(c.equal(norm, 0.0)?, 1.0, norm)?)
}

fn mean_variance_norm(c: &Cx) -> Result<ValueId> {
    let axes = c.ints("axes")?.unwrap_or(vec![0, 2, 3]);
    c.precisely(c.x()?, |x| {
        let (mean, variance) = c.moments(x, &axes)?;
        c.div(c.sub(x, mean)?, c.add(c.unary(Unary::Sqrt, variance)?, c.float("epsilon", 1e-9)?)?)
    })
}

/// ONNX's `alpha` applies to the mean of the squares in a window of channels, and the builder's to their sum.
fn local_response_norm(c: &Cx) -> Result<ValueId> {
    let size = c.required_int("size")?;
    ensure!(size > 0, "cannot have a size of {size}");
    let bias = c.float("bias", 1.0)?;
    let alpha = c.float("alpha", 1e-4)? / size as f64;
    let beta = c.float("beta", 0.75)?;
    let reach = ((size - 1) / 2, size / 2);
    c.precisely(c.x()?, |x| c.local_response(x, 1, reach, [bias, alpha, beta]))
}

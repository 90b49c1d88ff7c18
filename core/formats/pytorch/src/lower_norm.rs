//! Lowers ATen's normalization layers, and dropout.
//!
//! <https://docs.pytorch.org/docs/stable/nn.html#normalization-layers>

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::{Size, Stored};
use tensorlathe_ir::prim::{Float, LayerNorm, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;

pub const RULES: &[(&str, Rule)] = &[
    ("layer_norm", layer_norm),
    ("rms_norm _fused_rms_norm", rms_norm),
    ("group_norm", |c| group_norm(c, grouped(c, "num_groups")?)),
    ("instance_norm", instance_norm),
    ("_weight_norm _weight_norm_interface", weight_norm),
    ("dropout feature_dropout alpha_dropout feature_alpha_dropout", dropout),
    ("native_dropout_backward", |c| {
        let dtype = c.result_dtype()?;
        c.mul(c.mul(c.get("grad_output").tensor_as(dtype)?, c.get("mask").tensor_as(dtype)?)?, c.get("scale").float()?)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    (
        "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional \
         _native_batch_norm_legit_no_training _batch_norm_no_update",
        |c| batch_norm(c, c.get("training").flag()?),
    ),
    ("_batch_norm_with_update _batch_norm_with_update_functional", |c| batch_norm(c, true)),
    ("native_layer_norm", |c| {
        let [mean, inverse_deviation] = statistics(c, c.x()?, &normalized_axes(c)?)?;
        Ok(vec![layer_norm(c)?, mean, inverse_deviation])
    }),
    ("native_group_norm", |c| {
        c.ignore(&["N", "C", "HxW"]);
        let groups = grouped(c, "group")?;
        let [mean, inverse_deviation] = statistics(c, groups, &[2])?;
        Ok(vec![group_norm(c, groups)?, c.squeeze(mean, &[2])?, c.squeeze(inverse_deviation, &[2])?])
    }),
    ("native_dropout", |c| Ok(vec![dropout(c)?, c.filled(DType::Bool, 1.0, c.dims(c.x()?))?])),
];

/// PyTorch computes layers of 16-bit floats in `float32`, and rounds only their results.
pub fn widened(c: &Cx, x: ValueId) -> Result<ValueId> {
    if c.dtype(x) == DType::F64 { Ok(x) } else { c.cast(x, DType::F32) }
}

/// Refuses a node that drops elements at random, which it does in training with a `probability` above 0.
pub fn refuse_dropout(is_training: bool, probability: f64) -> Result<()> {
    if is_training && probability > 0.0 {
        unsupported!("it drops elements at random, as in training; call eval() on the module before exporting it");
    }
    Ok(())
}

fn dropout(c: &Cx) -> Result<ValueId> {
    refuse_dropout(c.get("train").or(true).flag()?, c.get("p").float()?)?;
    c.x()
}

fn epsilon(c: &Cx) -> Result<f64> {
    c.get("eps").or(1e-5).float()
}

fn axes_from(c: &Cx, x: ValueId, first: usize) -> Vec<i64> {
    (first as i64..c.rank(x) as i64).collect()
}

/// The mean and one over the deviation, whose `axes` are kept with length 1.
fn statistics(c: &Cx, x: ValueId, axes: &[i64]) -> Result<[ValueId; 2]> {
    let (mean, variance) = c.moments(widened(c, x)?, axes)?;
    Ok([mean, c.unary(Unary::Rsqrt, c.add(variance, epsilon(c)?)?)?])
}

/// Applies the node's weight and bias, if it has them. Their axes start at `axis`.
fn scale_and_shift(c: &Cx, mut x: ValueId, axis: usize) -> Result<ValueId> {
    let rank = c.rank(x);
    let dtype = c.dtype(x);
    let fitted = |parameter| c.lay_along(c.cast(parameter, dtype)?, axis, rank);
    if let Some(weight) = c.optional_tensor("weight")? {
        x = c.mul(x, fitted(weight)?)?;
    }
    if let Some(bias) = c.optional_tensor("bias")? {
        x = c.add(x, fitted(bias)?)?;
    }
    Ok(x)
}

/// The vector of this name, or else one that has `default` for each element along an `axis` of the input.
fn parameter(c: &Cx, name: &str, default: f64, axis: i64) -> Result<ValueId> {
    let x = c.x()?;
    match c.optional_tensor(name)? {
        Some(parameter) => Ok(parameter),
        None => c.filled(c.dtype(x), default, vec![c.dims(x).remove(c.axis(x, axis)?)]),
    }
}

/// The last axes, as many as `normalized_shape` has.
fn normalized_axes(c: &Cx) -> Result<Vec<i64>> {
    let x = c.x()?;
    let count = c.get("normalized_shape").sizes()?.len();
    ensure!((1..=c.rank(x)).contains(&count), "cannot normalize the last {count} axes of {}", c.ty(x));
    Ok(axes_from(c, x, c.rank(x) - count))
}

/// Layer normalization of the last axis, by the primitive.
pub fn normalize_features(c: &Cx, x: ValueId, weight: ValueId, bias: ValueId) -> Result<ValueId> {
    let mut operands = [x, weight, bias];
    if operands.iter().any(|&operand| c.dtype(operand) != c.dtype(x)) {
        operands = [widened(c, x)?, widened(c, weight)?, widened(c, bias)?];
    }
    c.emit(LayerNorm { epsilon: Float(epsilon(c)? as f32) }, &operands)
}

fn layer_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axes = normalized_axes(c)?;
    if axes.len() == 1 && c.dtype(x) != DType::F64 {
        return normalize_features(c, x, parameter(c, "weight", 1.0, -1)?, parameter(c, "bias", 0.0, -1)?);
    }
    scale_and_shift(c, c.standardize(widened(c, x)?, &axes, epsilon(c)?)?, axes[0] as usize)
}

fn rms_norm(c: &Cx) -> Result<ValueId> {
    let x = widened(c, c.x()?)?;
    let axes = normalized_axes(c)?;
    let machine_epsilon = if c.dtype(x) == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let epsilon = c.get("eps").or(machine_epsilon).float()?;
    if axes.len() == 1 {
        let scale = c.optional_tensor("weight")?.map(|weight| c.cast(weight, c.dtype(x))).transpose()?;
        return c.rms_norm(x, scale, epsilon);
    }
    let normalized = c.rms_normalize(x, &axes, epsilon)?;
    scale_and_shift(c, normalized, axes[0] as usize)
}

/// The input as `[batch, groups, all else]`. The argument `name` counts the groups.
fn grouped(c: &Cx, name: &str) -> Result<ValueId> {
    let x = c.x()?;
    let groups = c.get(name).int()?;
    let dims = c.dims(x);
    ensure!(dims.len() > 1 && groups > 0, "cannot divide {} into {groups} groups", c.ty(x));
    c.reshape(x, vec![dims[0].clone(), groups.into(), &dims[1] / groups * Dim::product(&dims[2..])])
}

fn group_norm(c: &Cx, groups: ValueId) -> Result<ValueId> {
    let normalized = c.standardize(widened(c, groups)?, &[2], epsilon(c)?)?;
    scale_and_shift(c, c.reshape(normalized, c.dims(c.x()?))?, 1)
}

fn by_running_statistics(c: &Cx) -> Result<ValueId> {
    let weight = parameter(c, "weight", 1.0, 1)?;
    let bias = parameter(c, "bias", 0.0, 1)?;
    // PyTorch lets an empty vector through, though it has no axis of channels.
    let axis = usize::from(c.dims(c.x()?) != [Dim::ZERO]);
    c.batch_norm(c.x()?, axis, [weight, bias, c.tensor("running_mean")?, c.tensor("running_var")?], epsilon(c)?)
}

/// In training, a layer writes its running statistics in place, which does not change its results.
fn warn_of_running_statistics(c: &Cx) {
    c.ignore(&["running_var"]);
    if c.get("running_mean").is_given() {
        c.warn(
            "it was exported in training mode, so it normalizes by its input's statistics, \
             and its running statistics are not updated",
        );
    }
}

fn instance_norm(c: &Cx) -> Result<ValueId> {
    c.ignore(&["momentum"]);
    if !c.get("use_input_stats").flag()? {
        return by_running_statistics(c);
    }
    warn_of_running_statistics(c);
    let x = widened(c, c.x()?)?;
    scale_and_shift(c, c.standardize(x, &axes_from(c, x, 2), epsilon(c)?)?, 1)
}

/// The output, and then what the op saves for its gradient. A functional op ends with the new running statistics.
fn batch_norm(c: &Cx, is_training: bool) -> Result<Vec<ValueId>> {
    c.ignore(&["momentum"]);
    if c.rank(c.x()?) < 2 {
        unsupported!("an input without channels is not supported");
    }
    let is_functional = c.node.op.ends_with("_functional");
    let empty = c.filled(DType::F32, 0.0, vec![Dim::ZERO])?;
    let mut results = Vec::new();
    let mut running = Vec::new();
    if is_training {
        let x = widened(c, c.x()?)?;
        let axes = [vec![0], axes_from(c, x, 2)].concat();
        results.push(scale_and_shift(c, c.standardize(x, &axes, epsilon(c)?)?, 1)?);
        for statistic in statistics(c, x, &axes)? {
            results.push(c.flatten(statistic)?);
        }
        if is_functional {
            running.extend(updated_statistics(c, x, &axes)?);
        } else {
            warn_of_running_statistics(c);
        }
    } else {
        results.push(by_running_statistics(c)?);
        // The kernels for the CPU save nothing. Those of other devices give back the running statistics.
        let saves_nothing = |stored: &Stored| stored.shape.as_deref() == Some(&[Size::Fixed(0)]);
        let inverse_deviation = c.unary(Unary::Rsqrt, c.add(widened(c, c.tensor("running_var")?)?, epsilon(c)?)?)?;
        let is_empty = c.all_stored().nth(1).is_none_or(saves_nothing);
        results.extend(if is_empty { [empty; 2] } else { [c.tensor("running_mean")?, inverse_deviation] });
        running.extend([c.tensor("running_mean")?, c.tensor("running_var")?]);
    }
    // These ops also give a buffer that only cuDNN fills.
    if c.node.op.starts_with("_batch_norm_") {
        results.push(empty);
    }
    results.extend(running);
    results.truncate(c.node.outputs.len());
    Ok(results)
}

/// The running mean and variance after a step of training. That variance is the unbiased one.
fn updated_statistics(c: &Cx, x: ValueId, axes: &[i64]) -> Result<[ValueId; 2]> {
    let (mean, variance) = c.moments(x, axes)?;
    let dims = c.dims(x);
    let count = c.cast(c.float_size(&dims[0] * Dim::product(dims.iter().skip(2)))?, c.dtype(x))?;
    let unbiased = c.mul(variance, c.div(count, c.sub(count, 1.0)?)?)?;
    let momentum = c.get("momentum").float()?;
    let updated = |name: &str, of_batch: ValueId| {
        let kept = c.mul(c.get(name).tensor_as(c.dtype(x))?, 1.0 - momentum)?;
        c.add(kept, c.mul(c.flatten(of_batch)?, momentum)?)
    };
    Ok([updated("running_mean", mean)?, updated("running_var", unbiased)?])
}

/// Gives each slice of `v` along `dim` the length `g`. A `dim` of -1 stands for the whole tensor.
fn weight_norm(c: &Cx) -> Result<ValueId> {
    let direction = widened(c, c.tensor("v")?)?;
    let kept_axis = match c.get("dim").or(0).int()? {
        -1 => None,
        axis => Some(c.axis(direction, axis)? as i64),
    };
    let mut axes = axes_from(c, direction, 0);
    axes.retain(|&axis| Some(axis) != kept_axis);
    let lengths = c.unary(Unary::Sqrt, c.reduce(Reduction::Sum, c.square(direction)?, &axes, true)?)?;
    c.mul(direction, c.div(c.get("g").tensor_as(c.dtype(direction))?, lengths)?)
}

//! Lowers Keras's layers that normalise.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Float, LayerNorm, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::operands::{float_input, ignore, integers, literal, mask, weights};

pub const RULES: &[(&str, Rule)] = &[
    ("BatchNormalization", batch_norm),
    ("LayerNormalization", layer_norm),
    ("GroupNormalization", group_norm),
    ("RMSNormalization", rms_norm),
    ("UnitNormalization", |c| unit_norm(c, float_input(c)?, &integers(c, "axis", &[-1])?)),
    ("Normalization", normalization),
];

/// Reshapes a weight that spans `axes` of the first input, so that it broadcasts against that input.
fn along(c: &Cx, weight: ValueId, axes: &[i64]) -> Result<ValueId> {
    let axes = c.axis_set(c.x()?, axes)?;
    let rank = c.rank(c.x()?);
    if c.rank(weight) == rank {
        return Ok(weight);
    }
    let mut sizes = c.dims(weight).into_iter();
    let size_of = |axis| if axes.contains(&axis) { sizes.next().unwrap_or(Dim::ONE) } else { Dim::ONE };
    c.reshape(weight, (0..rank).map(size_of).collect())
}

/// A normalising layer's weights.
struct NormWeights {
    scale: Option<ValueId>,
    offset: Option<ValueId>,
    /// The moving mean and variance, if the layer has them.
    statistics: Vec<ValueId>,
}

impl NormWeights {
    fn of(c: &Cx, statistics_count: usize) -> Result<Self> {
        let has_scale = c.int("scale", 1)? != 0;
        let has_offset = c.int("center", 1)? != 0;
        let mut weights = weights(c, usize::from(has_scale) + usize::from(has_offset) + statistics_count)?;
        let scale = has_scale.then(|| weights.remove(0));
        let offset = has_offset.then(|| weights.remove(0));
        Ok(Self { scale, offset, statistics: weights })
    }
}

/// Applies the layer's scale and offset, which span `axes`.
fn scale_and_offset(c: &Cx, mut x: ValueId, axes: &[i64]) -> Result<ValueId> {
    let NormWeights { scale, offset, .. } = NormWeights::of(c, 0)?;
    if let Some(scale) = scale {
        x = c.mul(x, along(c, scale, axes)?)?;
    }
    if let Some(offset) = offset {
        x = c.add(x, along(c, offset, axes)?)?;
    }
    Ok(x)
}

/// In inference it is one product and one sum, with constants that are folded from its weights.
fn batch_norm(c: &Cx) -> Result<ValueId> {
    let NormWeights { scale, offset, statistics } = NormWeights::of(c, 2)?;
    let mean = statistics[0];
    let variance = statistics[1];
    let axes = integers(c, "axis", &[-1])?;
    let mut factor = c.unary(Unary::Rsqrt, c.add(variance, c.float("epsilon", 1e-3)?)?)?;
    if let Some(scale) = scale {
        factor = c.mul(factor, scale)?;
    }
    let offset = match offset {
        Some(offset) => offset,
        None => c.scalar(DType::F32, 0.0)?,
    };
    let shift = c.sub(offset, c.mul(mean, factor)?)?;
    ignore(c, &["mask_input"]);
    c.add(c.mul(float_input(c)?, along(c, factor, &axes)?)?, along(c, shift, &axes)?)
}

fn layer_norm(c: &Cx) -> Result<ValueId> {
    let x = float_input(c)?;
    let axes = integers(c, "axis", &[-1])?;
    let epsilon = c.float("epsilon", 1e-3)?;
    if let NormWeights { scale: Some(scale), offset: Some(offset), .. } = NormWeights::of(c, 0)?
        && c.axis_set(x, &axes)? == [c.rank(x) - 1]
    {
        return c.emit(LayerNorm { epsilon: Float(epsilon as f32) }, &[x, scale, offset]);
    }
    scale_and_offset(c, c.standardize(x, &axes, epsilon)?, &axes)
}

fn group_norm(c: &Cx) -> Result<ValueId> {
    let x = float_input(c)?;
    let groups = c.int("groups", 32)?;
    let axis = c.axis(x, c.int("axis", -1)?)?;
    let dims = c.dims(x);
    if axis == 0 || mask(c, 0, "mask")?.is_some() {
        unsupported!("a mask, or groups along the batch, are not supported");
    }
    // A count of -1 gives each channel a group.
    let groups = if groups < 0 { dims[axis].clone() } else { groups.into() };
    let before_groups = Dim::product(&dims[1..axis]);
    let within_group = &dims[axis] / groups.clone() * Dim::product(&dims[axis + 1..]);
    let grouped = c.reshape(x, vec![dims[0].clone(), before_groups, groups, within_group])?;
    let standardized = c.standardize(grouped, &[1, 3], c.float("epsilon", 1e-3)?)?;
    scale_and_offset(c, c.reshape(standardized, dims)?, &[axis as i64])
}

fn rms_norm(c: &Cx) -> Result<ValueId> {
    let x = float_input(c)?;
    let axes = integers(c, "axis", &[-1])?;
    let mean_square = c.reduce(Reduction::Mean, c.square(x)?, &axes, true)?;
    let normalized = c.mul(x, c.unary(Unary::Rsqrt, c.add(mean_square, c.float("epsilon", 1e-6)?)?)?)?;
    c.mul(normalized, along(c, weights(c, 1)?[0], &axes)?)
}

/// Scales `x` so that its L2 norm over `axes` is 1.
pub fn unit_norm(c: &Cx, x: ValueId, axes: &[i64]) -> Result<ValueId> {
    let sum_of_squares = c.reduce(Reduction::Sum, c.square(x)?, axes, true)?;
    c.mul(x, c.unary(Unary::Rsqrt, c.max(sum_of_squares, 1e-12)?)?)
}

/// The mean and the variance are settings if the user gave them, and else the first two weights.
fn normalization(c: &Cx) -> Result<ValueId> {
    let x = float_input(c)?;
    let axes = integers(c, "axis", &[])?;
    let statistics = if c.attr("mean").is_some() {
        vec![literal(c, "mean", DType::F32)?, literal(c, "variance", DType::F32)?]
    } else {
        weights(c, 3)?
    };
    let mean = along(c, statistics[0], &axes)?;
    let deviation = along(c, c.max(c.unary(Unary::Sqrt, statistics[1])?, 1e-7)?, &axes)?;
    if c.flag("invert")? { c.add(c.mul(x, deviation)?, mean) } else { c.div(c.sub(x, mean)?, deviation) }
}

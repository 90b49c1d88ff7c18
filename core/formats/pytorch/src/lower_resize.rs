//! Lowers ATen's upsampling: to the primitive where that reads the same pixels, and otherwise to sums of taps.
//!
//! <https://docs.pytorch.org/docs/stable/generated/torch.nn.functional.interpolate.html>

use tensorlathe_builder::{Filter, Outside};
use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_ir::prim::{Coordinates, Float, Interpolation, Resize, ResizeAxis, Rounding};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_pool::spatial_rank;

pub const RULES: &[(&str, Rule)] = &[
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", |c| nearest(c, Coordinates::Asymmetric)),
    ("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", |c| {
        nearest(c, Coordinates::Centers)
    }),
    ("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", |c| interpolate(c, Interpolation::Linear)),
    ("upsample_bicubic2d", |c| interpolate(c, Interpolation::Cubic { a: Float(-0.75), exclude_outside: false })),
    ("_upsample_bilinear2d_aa", |c| antialiased(c, Filter::Triangle)),
    ("_upsample_bicubic2d_aa", |c| antialiased(c, Filter::Cubic(-0.5))),
    ("_upsample_lanczos2d_aa", |c| antialiased(c, Filter::Lanczos(3.0))),
];

/// A scale that is a multiple of one over this keeps a free size an expression.
const SCALE_DENOMINATOR: i64 = 1024;
/// Up to this sum of an output's sides, `upsample_nearest2d` ignores the scale of an axis that it keeps or doubles.
const SMALL_PICTURE: i64 = 128;

/// What one axis is resized to.
struct Target {
    axis: usize,
    length: Dim,
    size: Dim,
    /// The scale for coordinates, where it is not the ratio of the sizes.
    scale: Option<f64>,
}

impl Target {
    fn for_primitive(&self) -> ResizeAxis {
        ResizeAxis { axis: self.axis, size: self.size.clone(), scale: self.scale.map(|scale| Float(scale as f32)) }
    }

    /// How far apart the output's elements lie in the input, as PyTorch rounds it.
    fn step(&self, c: &Cx) -> Result<ValueId> {
        if c.get("align_corners").flag()? {
            let span = c.float_size((&self.length - 1) * (&self.size - 1).least(1))?;
            return c.div(span, c.float_size((&self.size - 1).greatest(1))?);
        }
        match self.scale {
            Some(scale) => c.scalar(DType::F32, 1.0 / scale),
            None => c.div(c.float_size(&self.length)?, c.float_size(&self.size)?),
        }
    }

    /// Where the output's elements lie in the input. `offset` is a half for their centres.
    fn positions(&self, c: &Cx, offset: f64) -> Result<ValueId> {
        c.mul(c.add(c.iota(DType::F32, self.size.clone())?, offset)?, self.step(c)?)
    }

    /// Filters the axis. PyTorch copies it where its size does not change, whatever its scale.
    fn filtered(&self, c: &Cx, x: ValueId, filter: Filter, stretch: ValueId) -> Result<ValueId> {
        let is_copied = c.sizes(DType::Bool, &[], vec![self.size.is_equal(&self.length)])?;
        let centres = c.sub(self.positions(c, 0.5)?, 0.5)?;
        let positions = c.select(is_copied, c.iota(DType::F32, self.size.clone())?, centres)?;
        c.resample(x, self.axis, positions, filter, stretch, Outside::Excluded)
    }
}

/// The node gives sizes, scales, or both.
fn targets(c: &Cx) -> Result<Vec<Target>> {
    let x = c.x()?;
    let count = spatial_rank(c);
    ensure!(c.rank(x) == count + 2, "needs a batch, channels and {count} spatial axes, not {}", c.ty(x));
    let scales: Vec<Option<f64>> = match c.get("scale_factors").optional(Argument::floats)? {
        Some(scales) => scales.into_iter().map(Some).collect(),
        None => {
            let names = if count == 1 { &["scales"] } else { &["scales_d", "scales_h", "scales_w"][3 - count..] };
            names.iter().map(|name| c.get(name).optional(Argument::float)).collect::<Result<_>>()?
        }
    };
    let sizes = c.get("output_size").optional(Argument::sizes)?;
    let fits = scales.len() == count && sizes.as_ref().is_none_or(|sizes| sizes.len() == count);
    ensure!(fits, "needs {count} sizes or scales");
    let aligns_corners = c.get("align_corners").flag()?;

    let mut targets = Vec::new();
    for (index, length) in c.dims(x).split_off(2).into_iter().enumerate() {
        let scale = scales[index].filter(|&scale| scale > 0.0 && scale < 1e9);
        let size = match (&sizes, scale) {
            (Some(sizes), _) => sizes[index].clone(),
            (None, Some(scale)) => scaled_size(c, &length, scale)?,
            (None, None) => bail!("needs sizes or positive scales"),
        };
        let scale = scale.filter(|&scale| !aligns_corners && !is_ratio(scale, &size, &length));
        targets.push(Target { axis: index + 2, length, size, scale });
    }
    Ok(targets)
}

/// The numerator of a scale over [`SCALE_DENOMINATOR`], if that is whole.
fn numerator_of(scale: f64) -> Option<i64> {
    let numerator = scale * SCALE_DENOMINATOR as f64;
    (numerator.fract() == 0.0).then_some(numerator as i64)
}

fn is_ratio(scale: f64, size: &Dim, length: &Dim) -> bool {
    numerator_of(scale).is_some_and(|numerator| length * numerator == size * SCALE_DENOMINATOR)
}

/// `floor(length * scale)`, in `float64`.
fn scaled_size(c: &Cx, length: &Dim, scale: f64) -> Result<Dim> {
    if let Some(numerator) = numerator_of(scale) {
        return Ok(length * numerator / SCALE_DENOMINATOR);
    }
    let length = c.cast(c.sizes(DType::I64, &[], vec![length.clone()])?, DType::F64)?;
    only(c.read_sizes(c.cast(c.mul(length, scale)?, DType::I64)?)?)
}

fn resize(c: &Cx, x: ValueId, targets: &[Target], how: Interpolation, coordinates: Coordinates) -> Result<ValueId> {
    let changed = targets.iter().filter(|target| target.size != target.length || target.scale.is_some());
    let axes: Vec<ResizeAxis> = changed.map(Target::for_primitive).collect();
    if axes.is_empty() {
        return Ok(x);
    }
    c.emit(Resize { axes, interpolation: how, coordinates, multiplies: true }, &[x])
}

fn nearest(c: &Cx, coordinates: Coordinates) -> Result<ValueId> {
    let mut x = c.x()?;
    let targets = targets(c)?;
    let sides = Dim::sum(targets.iter().map(|target| target.size.clone()));
    let has_shortcuts = c.is("upsample_nearest2d") && Dim::from(SMALL_PICTURE).at_least(sides);
    let offset = if coordinates == Coordinates::Centers { 0.5 } else { 0.0 };
    let mut by_ratio = Vec::new();
    for target in targets {
        let is_kept_or_doubled = target.size == target.length || target.size == &target.length * 2;
        if target.scale.is_none() || (has_shortcuts && is_kept_or_doubled) {
            by_ratio.push(Target { scale: None, ..target });
        } else {
            // The primitive would divide by the scale, and PyTorch multiplies by its inverse. They round differently.
            x = c.resample_nearest(x, target.axis, target.positions(c, offset)?, Rounding::Floor)?;
        }
    }
    resize(c, x, &by_ratio, Interpolation::Nearest(Rounding::Floor), coordinates)
}

fn floats(c: &Cx) -> Result<ValueId> {
    if !c.dtype(c.x()?).is_float() {
        unsupported!("interpolating integers is not supported");
    }
    c.x()
}

fn interpolate(c: &Cx, how: Interpolation) -> Result<ValueId> {
    let mut x = floats(c)?;
    let mut by_primitive = Vec::new();
    for target in targets(c)? {
        // From a scale of 1.5 on, only an axis of one element keeps its size.
        let may_keep_size =
            target.scale.is_some_and(|scale| (1.0..1.5).contains(&scale)) && !target.size.differs(&target.length);
        if how != Interpolation::Linear || !(may_keep_size || target.size == target.length) {
            by_primitive.push(target);
        } else if target.size != target.length {
            x = target.filtered(c, x, Filter::Triangle, c.scalar(DType::F32, 1.0)?)?;
        }
    }
    let coordinates = if c.get("align_corners").flag()? { Coordinates::AlignCorners } else { Coordinates::HalfPixel };
    resize(c, x, &by_primitive, how, coordinates)
}

/// Antialiasing widens the filter by the factor that an axis shrinks by.
fn antialiased(c: &Cx, filter: Filter) -> Result<ValueId> {
    let mut x = floats(c)?;
    for target in targets(c)? {
        if target.size != target.length {
            x = target.filtered(c, x, filter, c.max(target.step(c)?, 1.0)?)?;
        }
    }
    Ok(x)
}

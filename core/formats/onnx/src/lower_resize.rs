//! Lowers ONNX's resizing: to the primitive where that can express it, and otherwise to sums of taps.
//!
//! <https://onnx.ai/onnx/operators/onnx__Resize.html>

use tensorlathe_builder::{Filter, Outside};
use tensorlathe_format::lower::{Cx, only};
use tensorlathe_ir::prim::{Binary, Coordinates, Float, Interpolation, Prim, Resize, ResizeAxis, Rounding, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits};

use crate::lower_tensor::axes_or_leading;

// The coordinate modes that the primitive lacks.
const CROPS: &str = "tf_crop_and_resize";
const SYMMETRIC: &str = "half_pixel_symmetric";

/// A scale that is a multiple of one over this keeps a free size an expression.
const SCALE_DENOMINATOR: i64 = 1024;

/// What one axis is resized to.
struct Target {
    axis: usize,
    size: Dim,
    /// The `float32` scale for coordinates, where it need not be the ratio of the sizes.
    scale: Option<ValueId>,
}

pub fn resize(c: &Cx) -> Result<ValueId> {
    let interpolation = interpolation(c)?;
    let coordinates = primitive_coordinates(c)?;
    c.attr("extrapolation_value");
    let targets = targets(c)?;
    let antialiases = c.flag("antialias")? && !matches!(interpolation, Interpolation::Nearest(_));
    // With a kept aspect ratio the sizes are rounded, where the primitive's scales imply that they are cut.
    let keeps_aspect = c.text("keep_aspect_ratio_policy", "stretch")? != "stretch";
    let axes = targets.iter().map(|target| primitive_axis(c, target)).collect();
    match (coordinates, axes) {
        (Some(coordinates), Some(axes)) if !antialiases && !keeps_aspect => {
            by_primitive(c, axes, interpolation, coordinates)
        }
        _ => by_taps(c, &targets, interpolation),
    }
}

fn interpolation(c: &Cx) -> Result<Interpolation> {
    let rounding = match c.text("nearest_mode", if is_before_opset_11(c) { "floor" } else { "round_prefer_floor" })? {
        "floor" => Rounding::Floor,
        "ceil" => Rounding::Ceil,
        "round_prefer_floor" => Rounding::HalfDown,
        "round_prefer_ceil" => Rounding::HalfUp,
        other => bail!("{other} is not a nearest mode"),
    };
    let cubic = Interpolation::Cubic {
        a: Float(c.float("cubic_coeff_a", -0.75)? as f32),
        exclude_outside: c.flag("exclude_outside")?,
    };
    Ok(match c.text("mode", "nearest")? {
        "nearest" => Interpolation::Nearest(rounding),
        "linear" | "bilinear" => Interpolation::Linear,
        "cubic" => cubic,
        other => bail!("{other} is not a mode"),
    })
}

/// The node's coordinate mode, if the primitive has it.
fn primitive_coordinates(c: &Cx) -> Result<Option<Coordinates>> {
    Ok(match coordinate_mode(c)? {
        "asymmetric" => Some(Coordinates::Asymmetric),
        "half_pixel" => Some(Coordinates::HalfPixel),
        "pytorch_half_pixel" => Some(Coordinates::PytorchHalfPixel),
        "tf_half_pixel_for_nn" => Some(Coordinates::Centers),
        "align_corners" => Some(Coordinates::AlignCorners),
        SYMMETRIC | CROPS => None,
        other => bail!("{other} is not a coordinate mode"),
    })
}

/// The target as the primitive has it, unless its scale is computed.
fn primitive_axis(c: &Cx, target: &Target) -> Option<ResizeAxis> {
    let scale = match target.scale {
        Some(scale) => Some(Float(c.splat(scale)? as f32)),
        None => None,
    };
    Some(ResizeAxis { axis: target.axis, size: target.size.clone(), scale })
}

/// Whether the node has the old form, which has other defaults and no input for a region.
fn is_before_opset_11(c: &Cx) -> bool {
    c.is("Upsample") || c.opset() < 11
}

fn coordinate_mode<'a>(c: &Cx<'a>) -> Result<&'a str> {
    c.text("coordinate_transformation_mode", if is_before_opset_11(c) { "asymmetric" } else { "half_pixel" })
}

fn by_primitive(
    c: &Cx,
    mut axes: Vec<ResizeAxis>,
    interpolation: Interpolation,
    coordinates: Coordinates,
) -> Result<ValueId> {
    let x = c.x()?;
    axes.retain(|resized| resized.size != c.dims(x)[resized.axis] || resized.scale.is_some());
    axes.sort_by_key(|resized| resized.axis);
    let shrinks = |resized: &ResizeAxis| !resized.size.at_least(&c.dims(x)[resized.axis]);
    // Before opset 11, shrinking rounds up.
    let rounds_up =
        is_before_opset_11(c) && axes.iter().any(shrinks) && interpolation == Interpolation::Nearest(Rounding::Floor);
    let resize = |axes, interpolation, x| c.emit(Resize { axes, interpolation, coordinates, multiplies: false }, &[x]);
    if !rounds_up {
        return resize(axes, interpolation, x);
    }
    let (shrinking, growing) = axes.into_iter().partition(shrinks);
    let shrunk = resize(shrinking, Interpolation::Nearest(Rounding::Ceil), x)?;
    resize(growing, interpolation, shrunk)
}

/// What each axis is resized to. The node gives either sizes or scales.
fn targets(c: &Cx) -> Result<Vec<Target>> {
    let policy = c.text("keep_aspect_ratio_policy", "stretch")?;
    if c.optional(3).is_some_and(|sizes| c.ty(sizes).count() != Some(0)) {
        let sizes = c.sizes_at(3)?;
        let axes = axes_or_leading(c, 4, sizes.len())?;
        let targets = axes.into_iter().zip(sizes).map(|(axis, size)| Target { axis, size, scale: None }).collect();
        return match policy {
            "stretch" => Ok(targets),
            "not_larger" => with_aspect_ratio(c, targets, Binary::Min),
            "not_smaller" => with_aspect_ratio(c, targets, Binary::Max),
            other => bail!("{other} is not a policy for the aspect ratio"),
        };
    }
    let scales = match c.floats("scales")? {
        Some(scales) => scales.into_iter().map(|scale| c.scalar(DType::F32, scale.into())).collect::<Result<_>>()?,
        None => float_elements(c, c.arg(if is_before_opset_11(c) { 1 } else { 2 })?)?,
    };
    let axes = axes_or_leading(c, 4, scales.len())?;
    axes.into_iter().zip(scales).map(|(axis, scale)| target_of_scale(c, axis, scale)).collect()
}

/// The elements of a short vector, as `float32` scalars. Exporters join constant scales for the batch and the channels
/// to computed ones, and those stay constants.
fn float_elements(c: &Cx, vector: ValueId) -> Result<Vec<ValueId>> {
    let parts = if let Some((Prim::Concat(_), parts)) = c.producer(vector) { parts } else { vec![vector] };
    let mut elements = Vec::new();
    for part in parts {
        let Some(count) = c.ty(part).count().filter(|&count| count <= 2 * limits::RANK as u64) else {
            unsupported!("the length of its scales and of its region must be fixed")
        };
        elements.extend(c.unstack(c.cast(part, DType::F32)?, 0, count as usize)?);
    }
    Ok(elements)
}

/// A float, rounded down, as a size.
fn whole_size(c: &Cx, size: ValueId) -> Result<Dim> {
    only(c.read_sizes(c.cast(size, DType::I64)?)?)
}

fn target_of_scale(c: &Cx, axis: usize, scale: ValueId) -> Result<Target> {
    let length = c.dims(c.x()?).remove(axis);
    let constant_scale = c.splat(scale);
    if let Some(factor) = constant_scale {
        ensure!(factor > 0.0 && factor < 1e9, "cannot scale by {factor}");
    }
    let size = match constant_scale.map(|factor| factor * SCALE_DENOMINATOR as f64) {
        Some(numerator) if numerator.fract() == 0.0 && length.known().is_none() => {
            length * numerator as i64 / SCALE_DENOMINATOR
        }
        _ => whole_size(c, c.mul(c.float_size(length)?, scale)?)?,
    };
    let is_ratio_of_sizes = constant_scale.is_some_and(|factor| factor.fract() == 0.0);
    Ok(Target { axis, size, scale: if is_ratio_of_sizes { None } else { Some(scale) } })
}

/// Gives all the axes one scale, which `choose` picks from those that their sizes imply.
fn with_aspect_ratio(c: &Cx, targets: Vec<Target>, choose: Binary) -> Result<Vec<Target>> {
    let length = |target: &Target| c.float_size(c.dims(c.x()?).remove(target.axis));
    let ratios = targets.iter().map(|target| c.div(c.float_size(&target.size)?, length(target)?));
    let scale = c.combine(choose, &ratios.collect::<Result<Vec<_>>>()?)?;
    let rescaled = |target: &Target| {
        let size = whole_size(c, c.add(c.mul(scale, length(target)?)?, 0.5)?)?;
        Ok(Target { axis: target.axis, size, scale: Some(scale) })
    };
    targets.iter().map(rescaled).collect()
}

/// Antialiasing, a kept aspect ratio, the rare coordinate modes and computed scales, one axis after the other.
fn by_taps(c: &Cx, targets: &[Target], interpolation: Interpolation) -> Result<ValueId> {
    let crops = coordinate_mode(c)? == CROPS;
    let region = if crops { float_elements(c, c.arg(1)?)? } else { vec![] };
    ensure!(!crops || region.len() == 2 * targets.len(), "its region needs a start and an end for each axis");
    let outside = if c.flag("exclude_outside")? { Outside::Excluded } else { Outside::ReadsEdge };
    let mut x = c.x()?;
    let mut cropped = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        let axis = target.axis;
        let length = c.dims(x).remove(axis);
        let span = crops.then(|| [region[index], region[index + targets.len()]]);
        let is_whole = span.is_none_or(|span| span.map(|end| c.splat(end)) == [Some(0.0), Some(1.0)]);
        if target.size == length && target.scale.is_none() && is_whole {
            continue;
        }
        let scale = match target.scale {
            Some(scale) => scale,
            None => c.div(c.float_size(&target.size)?, c.float_size(&length)?)?,
        };
        let positions = positions(c, &length, &target.size, scale, span)?;
        // Antialiasing widens the filter by the factor that the axis shrinks by.
        let stretch = if c.flag("antialias")? { c.max(c.div(1.0, scale)?, 1.0)? } else { c.scalar(DType::F32, 1.0)? };
        x = match interpolation {
            Interpolation::Nearest(rounding) if is_before_opset_11(c) => {
                // Before opset 11, shrinking rounds up.
                let positions = c.select(c.less(scale, 1.0)?, c.unary(Unary::Ceil, positions)?, positions)?;
                c.resample_nearest(x, axis, positions, rounding)?
            }
            Interpolation::Nearest(rounding) => c.resample_nearest(x, axis, positions, rounding)?,
            Interpolation::Linear => c.resample(x, axis, positions, Filter::Triangle, stretch, outside)?,
            Interpolation::Cubic { a, .. } => {
                c.resample(x, axis, positions, Filter::Cubic(a.0.into()), stretch, outside)?
            }
        };
        if !is_whole {
            cropped.push((axis, positions, c.float_size(length - 1)?));
        }
    }
    let fill = c.float("extrapolation_value", 0.0)?;
    for (axis, positions, last) in cropped {
        x = c.fill_outside(x, axis, positions, last, fill)?;
    }
    Ok(x)
}

/// Where each of `size` elements lies on an axis of `length`. A crop's `span` runs from 0 at the first to 1 at
/// the last.
fn positions(c: &Cx, length: &Dim, size: &Dim, scale: ValueId, span: Option<[ValueId; 2]>) -> Result<ValueId> {
    let indices = c.iota(DType::F32, size.clone())?;
    let centers = c.div(c.add(indices, 0.5)?, scale)?;
    let last = c.float_size(length - 1)?;
    let intervals = c.float_size((size - 1).greatest(1))?;
    let is_single = c.sizes(DType::Bool, &[], vec![size.is_equal(1)])?;
    if let Some([start, end]) = span {
        let steps = c.div(c.mul(c.mul(indices, c.sub(end, start)?)?, last)?, intervals)?;
        let middle = c.mul(c.mul(c.add(start, end)?, 0.5)?, last)?;
        return c.select(is_single, middle, c.add(c.mul(start, last)?, steps)?);
    }
    match coordinate_mode(c)? {
        "asymmetric" => c.div(indices, scale),
        "align_corners" => c.div(c.mul(indices, last)?, intervals),
        "tf_half_pixel_for_nn" => Ok(centers),
        "pytorch_half_pixel" => c.select(is_single, 0.0, c.sub(centers, 0.5)?),
        SYMMETRIC => {
            // What the rounding of the size cuts off is shared between the two ends.
            let length = c.float_size(length)?;
            let cut_off = c.sub(1.0, c.div(c.float_size(size)?, c.mul(scale, length)?)?)?;
            c.sub(c.add(c.mul(c.mul(length, 0.5)?, cut_off)?, centers)?, 0.5)
        }
        _ => c.sub(centers, 0.5),
    }
}

//! Lowers the three versions of OpenVINO's `Interpolate`.

use tensorlathe_builder::{Filter, Outside};
use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_ir::prim::{Coordinates, Float, Interpolation, PadMode, Resize, ResizeAxis, Rounding};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::settings::{axes_at, ints, is_on, opset, word};

pub const RULES: &[(&str, Rule)] = &[("Interpolate", interpolate)];

/// A free size stays an expression if its scale is a multiple of one over this.
const SCALE_DENOMINATOR: f64 = 1024.0;
/// What the runtime adds to a scaled size before it rounds that down.
const SIZE_EPSILON: f64 = 1e-6;

fn interpolate(c: &Cx) -> Result<ValueId> {
    let mut x = padded(c)?;
    let mut axes = resized_axes(c, x)?;
    axes.retain(|resized| resized.size != c.dims(x)[resized.axis]);
    axes.sort_by_key(|resized| resized.axis);
    let coordinates = coordinates(c)?;
    let rounding = word(c, "nearest_mode", if opset(c)? < 4 { "simple" } else { "round_prefer_floor" })?;
    let cubic_coefficient = c.float("cube_coeff", -0.75)?;
    let antialiases = c.flag("antialias")?;
    let resize = |x, axes, interpolation| c.emit(Resize { axes, interpolation, coordinates, multiplies: false }, &[x]);
    match word(c, "mode", "nearest")?.as_str() {
        "nearest" if rounding == "simple" => {
            for resized in axes {
                let rounding = if shrinks(c, x, &resized)? { Rounding::Ceil } else { Rounding::Floor };
                x = resize(x, vec![resized], Interpolation::Nearest(rounding))?;
            }
            Ok(x)
        }
        "nearest" => resize(x, axes, Interpolation::Nearest(rounding_of(&rounding)?)),
        "linear" if antialiases && axes.iter().any(|resized| !resized.size.at_least(&c.dims(x)[resized.axis])) => {
            unsupported!("OpenVINO's runtime and its specification disagree on antialiasing, so that is not supported")
        }
        "linear" | "linear_onnx" => resize(x, axes, Interpolation::Linear),
        "cubic" => resize(x, axes, Interpolation::Cubic { a: Float(cubic_coefficient as f32), exclude_outside: false }),
        "bilinear_pillow" => antialiased(c, x, &axes, Filter::Triangle),
        "bicubic_pillow" => antialiased(c, x, &axes, Filter::Cubic(cubic_coefficient)),
        other => unsupported!("the mode {other} is not supported"),
    }
}

/// The input with its zeros around it. A list of amounts that is too short stands for zeros.
fn padded(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let befores = ints(c, "pads_begin")?;
    let afters = ints(c, "pads_end")?;
    let amount = |amounts: &[i64], axis: usize| Dim::from(amounts.get(axis).copied().unwrap_or(0));
    let pads = (0..c.rank(x)).map(|axis| (amount(&befores, axis), amount(&afters, axis))).collect();
    c.pad(x, pads, PadMode::Constant, None)
}

/// Opset 1 lists the axes in an attribute. Opset 4 has inputs for both sizes and scales, and opset 11 one for either.
fn resized_axes(c: &Cx, x: ValueId) -> Result<Vec<ResizeAxis>> {
    let has_both_inputs = (4..11).contains(&opset(c)?);
    let axes_input = if has_both_inputs { 3 } else { 2 };
    if word(c, "shape_calculation_mode", "sizes")? == "scales" {
        let scales = c.floats_at(axes_input - 1)?;
        let axes = axes_at(c, axes_input, scales.len())?;
        return axes.into_iter().zip(scales).map(|(axis, scale)| scaled_axis(c, x, axis, scale)).collect();
    }
    let sizes = c.sizes_at(1)?;
    let axes = if opset(c)? < 4 { c.axis_set(x, &ints(c, "axes")?)? } else { axes_at(c, axes_input, sizes.len())? };
    ensure!(axes.len() == sizes.len(), "it has {} axes for {} sizes", axes.len(), sizes.len());
    Ok(axes.into_iter().zip(sizes).map(|(axis, size)| ResizeAxis { axis, size, scale: None }).collect())
}

fn scaled_axis(c: &Cx, x: ValueId, axis: usize, scale: f64) -> Result<ResizeAxis> {
    ensure!(scale > 0.0 && scale < 1e9, "it cannot scale by {scale}");
    let length = c.dims(x).remove(axis);
    if length.known().is_none() && scale > 1.0 && scale < 1.5 {
        c.warn(format!(
            "it resamples by {scale} even an axis that is too short to grow, which OpenVINO leaves as it is"
        ));
    }
    let numerator = scale * SCALE_DENOMINATOR;
    let size = if numerator.fract() == 0.0 {
        length * numerator as i64 / SCALE_DENOMINATOR as i64
    } else {
        let scaled = c.add(c.mul(c.float_size(length)?, scale)?, SIZE_EPSILON)?;
        only(c.read_sizes(c.cast(scaled, DType::I64)?)?)?
    };
    Ok(ResizeAxis { axis, size, scale: (scale.fract() != 0.0).then_some(Float(scale as f32)) })
}

fn coordinates(c: &Cx) -> Result<Coordinates> {
    if opset(c)? < 4 {
        return Ok(if is_on(c, "align_corners")? { Coordinates::AlignCorners } else { Coordinates::Asymmetric });
    }
    Ok(match word(c, "coordinate_transformation_mode", "half_pixel")?.as_str() {
        "half_pixel" => Coordinates::HalfPixel,
        "pytorch_half_pixel" => Coordinates::PytorchHalfPixel,
        "asymmetric" => Coordinates::Asymmetric,
        "tf_half_pixel_for_nn" => Coordinates::Centers,
        "align_corners" => Coordinates::AlignCorners,
        other => bail!("{other} is not a coordinate mode"),
    })
}

fn rounding_of(mode: &str) -> Result<Rounding> {
    Ok(match mode {
        "round_prefer_floor" => Rounding::HalfDown,
        "round_prefer_ceil" => Rounding::HalfUp,
        "floor" => Rounding::Floor,
        "ceil" => Rounding::Ceil,
        other => bail!("{other} is not a nearest mode"),
    })
}

fn shrinks(c: &Cx, x: ValueId, resized: &ResizeAxis) -> Result<bool> {
    let length = c.dims(x).remove(resized.axis);
    match resized.scale {
        Some(scale) => Ok(scale.0 < 1.0),
        None if resized.size.at_least(&length) => Ok(false),
        None if length.at_least(&resized.size) => Ok(true),
        None => {
            unsupported!("its rounding depends on whether {length} is above {}; set the input's shape", resized.size)
        }
    }
}

/// Pillow widens the filter by the factor that an axis shrinks by. Taps outside the input have no weight.
fn antialiased(c: &Cx, mut x: ValueId, axes: &[ResizeAxis], filter: Filter) -> Result<ValueId> {
    for ResizeAxis { axis, size, scale } in axes {
        let span = match scale {
            Some(scale) => c.scalar(DType::F32, f64::from(scale.0).recip())?,
            None => c.div(c.float_size(&c.dims(x)[*axis])?, c.float_size(size)?)?,
        };
        let positions = c.sub(c.mul(c.add(c.iota(DType::F32, size.clone())?, 0.5)?, span)?, 0.5)?;
        x = c.resample(x, *axis, positions, filter, c.max(span, 1.0)?, Outside::Excluded)?;
    }
    Ok(x)
}

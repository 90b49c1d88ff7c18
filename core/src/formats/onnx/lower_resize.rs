//! Lowers ONNX's resizing.

use super::lower_tensor::axes_or_leading;
use crate::Result;
use crate::ir::{DType, Tensor, ValueId};
use crate::lower::Cx;
use crate::prim::{Binary, Coordinates, Float, Interpolation, Resize, ResizeAxis, Rounding};

pub fn resize(c: &Cx) -> Result<ValueId> {
    let (x, is_old) = (c.x()?, c.is("Upsample") || c.opset() < 11);
    let rounding = match c.text("nearest_mode", if is_old { "floor" } else { "round_prefer_floor" })? {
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
    let interpolation = match c.text("mode", "nearest")? {
        "nearest" => Interpolation::Nearest(rounding),
        "linear" | "bilinear" => Interpolation::Linear,
        "cubic" => cubic,
        other => bail!("{other} is not a mode"),
    };
    let coordinates =
        match c.text("coordinate_transformation_mode", if is_old { "asymmetric" } else { "half_pixel" })? {
            "asymmetric" => Coordinates::Asymmetric,
            "half_pixel" => Coordinates::HalfPixel,
            "pytorch_half_pixel" => Coordinates::PytorchHalfPixel,
            "tf_half_pixel_for_nn" => Coordinates::Centers,
            "align_corners" => Coordinates::AlignCorners,
            "half_pixel_symmetric" | "tf_crop_and_resize" => Coordinates::HalfPixel,
            other => bail!("{other} is not a coordinate mode"),
        };
    c.attr("extrapolation_value");
    let mut axes = with_aspect_ratio(c, resized_axes(c, is_old)?)?;
    let is_rare =
        matches!(c.text("coordinate_transformation_mode", "")?, "half_pixel_symmetric" | "tf_crop_and_resize");
    if (c.flag("antialias")? && !matches!(interpolation, Interpolation::Nearest(_))) || is_rare {
        return by_matrices(c, Resize { axes, interpolation, coordinates, multiplies: false });
    }
    axes.retain(|resized| resized.size != c.dims(x)[resized.axis] || resized.scale.is_some());
    axes.sort_by_key(|resized| resized.axis);
    let shrinks = axes.iter().any(|resized| !resized.size.at_least(&c.dims(x)[resized.axis]));
    // Before opset 11, shrinking rounds up.
    let rounds_up = is_old && shrinks && interpolation == Interpolation::Nearest(Rounding::Floor);
    let resize = |axes, interpolation, x| c.emit(Resize { axes, interpolation, coordinates, multiplies: false }, &[x]);
    if !rounds_up {
        return resize(axes, interpolation, x);
    }
    let (smaller, larger) = axes.into_iter().partition(|resized| !resized.size.at_least(&c.dims(x)[resized.axis]));
    resize(larger, interpolation, resize(smaller, Interpolation::Nearest(Rounding::Ceil), x)?)
}

fn resized_axes(c: &Cx, is_old: bool) -> Result<Vec<ResizeAxis>> {
    let dims = c.dims(c.x()?);
    let is_given = |position| c.optional(position).is_some_and(|value| c.ty(value).count() != Some(0));
    if is_given(3) {
        let sizes = c.sizes_at(3)?;
        let axes = axes_or_leading(c, 4, sizes.len())?;
        return Ok(axes.into_iter().zip(sizes).map(|(axis, size)| ResizeAxis { axis, size, scale: None }).collect());
    }
    let scales = match c.floats("scales")? {
        Some(scales) => scales,
        None => c.floats_at(if is_old { 1 } else { 2 })?.into_iter().map(|scale| scale as f32).collect(),
    };
    let scaled = |(axis, scale): (usize, f32)| {
        ensure!(scale > 0.0 && scale < 1e9, "cannot scale by {scale}");
        let in_1024ths = scale * 1024.0;
        let size = match dims[axis].known() {
            Some(length) => ((length as f32 * scale) as i64).into(),
            None if in_1024ths.fract() == 0.0 => &dims[axis] * in_1024ths as i64 / 1024,
            None => {
                let length = c.cast(c.sizes(DType::I64, &[], vec![dims[axis].clone()])?, DType::F32)?;
                c.read_sizes(c.cast(c.mul(length, f64::from(scale))?, DType::I64)?)?.remove(0)
            }
        };
        Ok(ResizeAxis { axis, size, scale: (scale.fract() != 0.0).then_some(Float(scale)) })
    };
    axes_or_leading(c, 4, scales.len())?.into_iter().zip(scales).map(scaled).collect()
}

fn with_aspect_ratio(c: &Cx, mut axes: Vec<ResizeAxis>) -> Result<Vec<ResizeAxis>> {
    let (policy, dims) = (c.text("keep_aspect_ratio_policy", "stretch")?, c.dims(c.x()?));
    if policy == "stretch" || c.optional(3).is_none() {
        return Ok(axes);
    }
    let ratio = |resized: &ResizeAxis| Some(resized.size.known()? as f32 / dims[resized.axis].known()? as f32);
    let Some(ratios) = axes.iter().map(ratio).collect::<Option<Vec<_>>>() else {
        unsupported!("keeping the aspect ratio needs fixed sizes; set the input's shape")
    };
    let scale = ratios.into_iter().reduce(if policy == "not_larger" { f32::min } else { f32::max }).unwrap_or(1.0);
    for resized in &mut axes {
        let size = (dims[resized.axis].known().unwrap_or(0) as f32 * scale).round() as i64;
        (resized.size, resized.scale) = (size.into(), Some(Float(scale)));
    }
    Ok(axes)
}

/// Antialiasing and the rare coordinate modes, as a product with a matrix along each axis.
fn by_matrices(c: &Cx, op: Resize) -> Result<ValueId> {
    let (mut x, mode) = (c.x()?, c.text("coordinate_transformation_mode", "")?);
    let region = if mode == "tf_crop_and_resize" { c.floats_at(1)? } else { vec![] };
    let (antialias, excludes, outside) =
        (c.flag("antialias")?, c.flag("exclude_outside")?, c.float("extrapolation_value", 0.0)?);
    let mut misses = Vec::new();
    for (at, resized) in op.axes.iter().enumerate() {
        let (Some(input @ 1..), Some(output @ 1..)) = (c.dims(x)[resized.axis].known(), resized.size.known()) else {
            unsupported!("this kind of resizing needs fixed sizes; set the input's shape")
        };
        let (length, size) = (input as f32, output as f32);
        let scale = resized.scale.map_or(size / length, |scale| scale.0);
        let position = |row: i64| match (
            region.get(at).zip(region.get(at + op.axes.len())),
            op.coordinate(row as f32, length, size, resized.scale),
        ) {
            (Some((start, end)), _) if output > 1 => {
                (length - 1.0) * (start + (end - start) * row as f64 / (output - 1) as f64) as f32
            }
            (Some((start, end)), _) => (length - 1.0) * (start + end) as f32 / 2.0,
            (None, at) if mode == "half_pixel_symmetric" => at + length / 2.0 * (1.0 - size / (scale * length)),
            (None, at) => at,
        };
        let positions: Vec<f32> = (0..output).map(position).collect();
        let widening = if antialias { scale.min(1.0) } else { 1.0 };
        x = c.resample(x, resized.axis, &positions, op.interpolation, widening, excludes)?;
        let is_outside =
            positions.iter().map(|at| f64::from(u8::from(!region.is_empty() && !(0.0..=length - 1.0).contains(at))));
        misses.push(c.lay_along(
            c.constant(Tensor::from_floats(DType::Bool, &[positions.len()], is_outside)?),
            resized.axis,
            c.rank(x),
        )?);
    }
    if region.is_empty() { Ok(x) } else { c.select(c.combine(Binary::Or, &misses)?, outside, x) }
}

//! Lowers ONNX's ops that interpolate images at computed positions, and the op that makes such positions.

use tensorlathe_builder::{GridInterpolation, GridPadding, GridSampling, RoiSampling};
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_nn::window;

pub const RULES: &[(&str, Rule)] = &[
    ("GridSample com.microsoft.GridSample", grid_sample),
    ("AffineGrid", affine_grid),
    ("RoiAlign", roi_align),
    ("DeformConv", deformable_conv),
];

fn grid_sample(c: &Cx) -> Result<ValueId> {
    let interpolation = match c.text("mode", "linear")? {
        "nearest" => GridInterpolation::Nearest { reflects_first: false },
        "linear" | "bilinear" => GridInterpolation::Linear,
        "cubic" | "bicubic" => GridInterpolation::Cubic,
        other => bail!("{other} is not a mode"),
    };
    let padding = match c.text("padding_mode", "zeros")? {
        "zeros" => GridPadding::Zeros,
        "reflection" => GridPadding::Reflection,
        _ => GridPadding::Border,
    };
    c.grid_sample(c.x()?, c.arg(1)?, GridSampling { interpolation, padding, aligns_corners: c.flag("align_corners")? })
}

fn affine_grid(c: &Cx) -> Result<ValueId> {
    let sizes = c.sizes_at(1)?;
    let [batch, _, space @ ..] = &sizes[..] else { bail!("it needs the size of a batch of images") };
    let lines = space.iter().map(|length| normalized_coordinates(c, length)).collect::<Result<Vec<_>>>()?;
    c.affine_grid(c.x()?, batch, &lines)
}

/// The coordinate, between -1 and 1, of each pixel along an axis of `length`.
fn normalized_coordinates(c: &Cx, length: &Dim) -> Result<ValueId> {
    let indices = || c.iota(DType::F32, length.clone());
    let half_pixels_from_centre = c.sub(c.mul(indices()?, 2.0)?, c.float_size(length - 1)?)?;
    if c.flag("align_corners")? {
        let indices = indices()?;
        let step = c.div(2.0, c.float_size((length - 1).greatest(1))?)?;
        c.sub(c.mul(indices, step)?, 1.0)
    } else {
        c.div(half_pixels_from_centre, c.float_size(length)?)
    }
}

fn roi_align(c: &Cx) -> Result<ValueId> {
    if c.text("mode", "avg")? != "avg" {
        unsupported!("runtimes disagree on this op's max mode, so it is not supported");
    }
    let default_mode = if c.opset() < 16 { "" } else { "half_pixel" };
    let sampling = RoiSampling {
        cells: [c.int("output_height", 1)?, c.int("output_width", 1)?],
        scale: c.float("spatial_scale", 1.0)?,
        sampling_ratio: c.int("sampling_ratio", 0)?,
        is_half_pixel: c.text("coordinate_transformation_mode", default_mode)? == "half_pixel",
    };
    c.roi_align([c.x()?, c.arg(1)?, c.arg(2)?], &sampling)
}

fn deformable_conv(c: &Cx) -> Result<ValueId> {
    let Some(kernel) = c.dims(c.arg(1)?).iter().skip(2).map(Dim::known).collect() else {
        bail!("needs fixed filters, and offsets for each position")
    };
    let groups = [c.int("group", 1)?, c.int("offset_group", 1)?];
    let y = c.deformable_conv([c.x()?, c.arg(1)?, c.arg(2)?], c.optional(4), &window(c, kernel)?, groups)?;
    match c.optional(3) {
        Some(bias) => c.add(y, c.lay_along(bias, 1, c.rank(y))?),
        None => Ok(y),
    }
}

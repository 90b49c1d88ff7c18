//! Lowers OpenVINO's ops that sample, pool by cells, and convert the colours of images.

use tensorlathe_builder::{GridInterpolation, GridPadding, GridSampling, RoiSampling};
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_windows::{space_under, window};
use crate::settings::{as_index_type, ints, size_value, word};

pub const RULES: &[(&str, Rule)] = &[
    ("GridSample", grid_sample),
    ("ROIAlign", roi_align),
    ("DeformableConvolution", deformable_convolution),
    ("ExtractImagePatches", patches),
    ("Col2Im", col2im),
    ("AdaptiveAvgPool", adaptive_average),
    ("NV12toRGB NV12toBGR I420toRGB I420toBGR", from_yuv),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("AdaptiveMaxPool", adaptive_max)];

fn grid_sample(c: &Cx) -> Result<ValueId> {
    let interpolation = match word(c, "mode", "bilinear")?.as_str() {
        "bilinear" => GridInterpolation::Linear,
        "bicubic" => GridInterpolation::Cubic,
        "nearest" => GridInterpolation::Nearest { reflects_first: false },
        other => bail!("{other} is not a mode"),
    };
    let padding = match word(c, "padding_mode", "zeros")?.as_str() {
        "zeros" => GridPadding::Zeros,
        "border" => GridPadding::Border,
        "reflection" => GridPadding::Reflection,
        other => bail!("{other} is not a mode of padding"),
    };
    c.grid_sample(c.x()?, c.arg(1)?, GridSampling { interpolation, padding, aligns_corners: c.flag("align_corners")? })
}

fn roi_align(c: &Cx) -> Result<ValueId> {
    if word(c, "mode", "avg")? != "avg" {
        unsupported!("only the mode avg is supported");
    }
    let alignment = word(c, "aligned_mode", "asymmetric")?;
    let boxes = if alignment == "half_pixel" { c.add(c.arg(1)?, 0.5)? } else { c.arg(1)? };
    let sampling = RoiSampling {
        cells: [c.required_int("pooled_h")?, c.required_int("pooled_w")?],
        scale: c.float("spatial_scale", 1.0)?,
        sampling_ratio: c.int("sampling_ratio", 0)?,
        is_half_pixel: alignment != "asymmetric",
    };
    c.roi_align([c.x()?, boxes, c.arg(2)?], &sampling)
}

fn deformable_convolution(c: &Cx) -> Result<ValueId> {
    if !c.flag("bilinear_interpolation_pad")? {
        unsupported!("it is supported only with bilinear_interpolation_pad");
    }
    let weights = c.arg(2)?;
    let window = window(c, c.kernel_of(c.conv_filter(weights)?)?)?;
    let groups = [c.int("group", 1)?, c.int("deformable_group", 1)?];
    c.deformable_conv([c.x()?, weights, c.arg(1)?], c.optional(3), &window, groups)
}

/// The result's channels are ordered as (row, column, channel).
fn patches(c: &Cx) -> Result<ValueId> {
    let window = window(c, ints(c, "sizes")?)?;
    space_under(c, &window)?;
    let (patches, _) = c.patches(c.x()?, &window, false, 0.0)?;
    let patches = c.move_axis(patches, c.rank(patches) - 1, 1)?;
    let mut dims = c.dims(patches);
    let taps = dims.remove(1);
    dims[1] = taps * &dims[1];
    c.reshape(patches, dims)
}

fn col2im(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let images = c.col2im(c.with_rank(x, 3)?, &window(c, c.ints_at(2)?)?, c.sizes_at(1)?)?;
    if c.rank(x) < 3 { c.squeeze(images, &[0]) } else { Ok(images) }
}

/// For each spatial axis from the last: that axis, and which of its elements each cell has. A mask has an axis for
/// the cells before that one.
fn cell_masks(c: &Cx) -> Result<Vec<(usize, ValueId)>> {
    let dims = c.dims(c.x()?);
    let counts = c.sizes_at(1)?;
    ensure!(counts.len() + 2 == dims.len(), "it needs a size for each spatial axis");
    let mut masks = Vec::new();
    for (index, count) in counts.iter().enumerate().rev() {
        let axis = index + 2;
        // Scaled by both counts, an element and a cell are spans of whole numbers, and belong together if they overlap.
        let cell_width = size_value(c, &dims[axis])?;
        let element_width = size_value(c, count)?;
        let cell_start = c.mul(c.positions_along(count, axis, dims.len() + 1)?, cell_width)?;
        let element_start = c.mul(c.positions_along(&dims[axis], axis + 1, dims.len() + 1)?, element_width)?;
        let starts_in_time = c.less(element_start, c.add(cell_start, cell_width)?)?;
        masks.push((
            axis,
            c.binary(Binary::And, starts_in_time, c.less(cell_start, c.add(element_start, element_width)?)?)?,
        ));
    }
    Ok(masks)
}

/// Reduces the elements of `x` along `axis` that each cell's `mask` has. The others count as `neutral`.
fn reduce_cells(c: &Cx, kind: Reduction, x: ValueId, axis: usize, mask: ValueId, neutral: f64) -> Result<ValueId> {
    c.reduce(kind, c.select(mask, c.unsqueeze(x, &[axis as i64])?, neutral)?, &[axis as i64 + 1], false)
}

fn adaptive_average(c: &Cx) -> Result<ValueId> {
    let masks = cell_masks(c)?;
    c.precisely(c.x()?, |mut x| {
        for &(axis, mask) in &masks {
            let members = c.reduce(Reduction::Sum, c.cast(mask, c.dtype(x))?, &[axis as i64 + 1], false)?;
            x = c.div(reduce_cells(c, Reduction::Sum, x, axis, mask, 0.0)?, members)?;
        }
        Ok(x)
    })
}

/// Also gives the index of each cell's first largest pixel, within its plane.
fn adaptive_max(c: &Cx) -> Result<Vec<ValueId>> {
    let masks = cell_masks(c)?;
    let mut x = c.x()?;
    let space = c.dims(x).split_off(2);
    let mut pixels = c.with_rank(c.reshape(c.iota(DType::I32, Dim::product(&space))?, space)?, c.rank(x))?;
    for (axis, mask) in masks {
        let largest = reduce_cells(c, Reduction::Max, x, axis, mask, f64::NEG_INFINITY)?;
        let is_largest = c.equal(c.unsqueeze(x, &[axis as i64])?, c.unsqueeze(largest, &[axis as i64 + 1])?)?;
        let is_candidate = c.binary(Binary::And, mask, is_largest)?;
        pixels = reduce_cells(c, Reduction::Min, pixels, axis, is_candidate, i32::MAX.into())?;
        x = largest;
    }
    Ok(vec![x, as_index_type(c, pixels, "index_element_type")?])
}

/// The planes Y, U and V, of which the last two have half the height and width. All have one channel, last.
fn yuv_planes(c: &Cx) -> Result<Vec<ValueId>> {
    let mut planes = c.args();
    let [batch, rows, width, _] = &c.dims(c.x()?)[..] else { bail!("its planes must have 4 axes") };
    if let [whole] = planes[..] {
        let height = rows * 2 / 3;
        let chroma = c.narrow(whole, 1, &height, rows - &height)?;
        planes = vec![c.narrow(whole, 1, 0, &height)?];
        if c.node.op.starts_with("NV12") {
            planes.push(c.reshape(chroma, vec![batch.clone(), height / 2, width / 2, 2.into()])?);
        } else {
            planes.extend(c.unstack(
                c.reshape(chroma, vec![batch.clone(), 2.into(), height / 2, width / 2, Dim::ONE])?,
                1,
                2,
            )?);
        }
    }
    if let [luma, chroma] = planes[..] {
        planes = [vec![luma], c.split_evenly(chroma, c.axis(chroma, 3)?, 2)?].concat();
    }
    Ok(planes)
}

/// The colours of ITU-R BT.601, in its narrow range.
fn from_yuv(c: &Cx) -> Result<ValueId> {
    let [y, u, v] = yuv_planes(c)?[..] else { bail!("it takes 1 to 3 planes") };
    let luma = c.mul(c.sub(c.cast(y, DType::F32)?, 16.0)?, 1.164)?;
    let enlarged = |plane| {
        let mut plane = c.sub(c.cast(plane, DType::F32)?, 128.0)?;
        for axis in [1, 2] {
            plane = c.gather(plane, c.div(c.iota(DType::I32, c.dims(y).remove(axis))?, 2.0)?, axis, 0)?;
        }
        Result::Ok(plane)
    };
    let u = enlarged(u)?;
    let v = enlarged(v)?;
    let red = c.add(luma, c.mul(v, 1.596)?)?;
    let green = c.sub(c.sub(luma, c.mul(u, 0.391)?)?, c.mul(v, 0.813)?)?;
    let blue = c.add(luma, c.mul(u, 2.018)?)?;
    let channels = if c.node.op.ends_with("RGB") { [red, green, blue] } else { [blue, green, red] };
    let picture = c.clamp(c.concat(&channels, 3)?, 0.0, 255.0)?;
    c.cast(if c.dtype(y).is_float() { picture } else { c.unary(Unary::Round, picture)? }, c.dtype(y))
}

//! Lowers the ops that sample images, cut them into windows or put those together, and torchvision's ops.
//!
//! <https://docs.pytorch.org/vision/stable/ops.html>

use tensorlathe_builder::{GridInterpolation, GridPadding, GridSampling, RoiSampling};
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Layout, Padding, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_conv::{batched, unbatched, window};

pub const RULES: &[(&str, Rule)] = &[
    ("grid_sampler grid_sampler_2d grid_sampler_3d _grid_sampler_2d_cpu_fallback", grid_sample),
    ("affine_grid_generator", affine_grid),
    ("im2col", im2col),
    ("col2im", col2im),
    ("torchvision.nms", suppress),
    ("torchvision.roi_align", roi_align),
    ("torchvision.deform_conv2d", deformable_conv),
];

/// <https://docs.pytorch.org/docs/stable/generated/torch.nn.functional.grid_sample.html>
fn grid_sample(c: &Cx) -> Result<ValueId> {
    let interpolation = match c.get("interpolation_mode").int()? {
        0 => GridInterpolation::Linear,
        1 => GridInterpolation::Nearest { reflects_first: true },
        2 => GridInterpolation::Cubic,
        other => bail!("{other} is not a mode of interpolation"),
    };
    let padding = match c.get("padding_mode").int()? {
        0 => GridPadding::Zeros,
        1 => GridPadding::Border,
        2 => GridPadding::Reflection,
        other => bail!("{other} is not a mode of padding"),
    };
    let aligns_corners = c.get("align_corners").flag()?;
    c.grid_sample(c.x()?, c.tensor("grid")?, GridSampling { interpolation, padding, aligns_corners })
}

/// Unlike in ONNX, the only pixel of an axis lies at 0, even with aligned corners.
fn affine_grid(c: &Cx) -> Result<ValueId> {
    let sizes = c.get("size").sizes()?;
    let [batch, _, space @ ..] = &sizes[..] else { bail!("it needs the size of a batch of images") };
    let aligns_corners = c.get("align_corners").flag()?;
    let line = |length: &Dim| {
        let from_centre = c.sub(c.mul(c.iota(DType::F32, length.clone())?, 2.0)?, c.float_size(length - 1)?)?;
        c.div(from_centre, c.float_size((length - i64::from(aligns_corners)).greatest(1))?)
    };
    c.affine_grid(c.tensor("theta")?, batch, &space.iter().map(line).collect::<Result<Vec<_>>>()?)
}

fn column_window(c: &Cx) -> Result<Window> {
    window(c, c.get("kernel_size").ints_for(2)?, vec![1; 2])
}

/// Gives `[batch, channels and taps, positions]`.
fn im2col(c: &Cx) -> Result<ValueId> {
    let (patches, _) = c.patches(batched(c, c.x()?, 2)?, &column_window(c)?, false, 0.0)?;
    let [batch, channels, rows, columns, taps] = &c.dims(patches)[..] else { bail!("needs images") };
    let dims = vec![batch.clone(), channels * taps, rows * columns];
    unbatched(c, c.reshape(c.move_axis(patches, 4, 2)?, dims)?, 2)
}

fn col2im(c: &Cx) -> Result<ValueId> {
    let images = c.col2im(batched(c, c.x()?, 1)?, &column_window(c)?, c.get("output_size").sizes()?)?;
    unbatched(c, images, 1)
}

fn suppress(c: &Cx) -> Result<ValueId> {
    let boxes = c.tensor("dets")?;
    let scores = c.tensor("scores")?;
    // A box whose far corner lies before its near one overlaps nothing. The primitive would turn it around.
    let corners = c.split_evenly(boxes, c.axis(boxes, 1)?, 2)?;
    let boxes = c.concat(&[corners[0], c.max(corners[0], corners[1])?], 1)?;
    let threshold = c.get("iou_threshold").tensor_as(DType::F32)?;
    c.suppress([boxes, scores, threshold], None, Dim::product(&c.dims(scores)))
}

/// Each row of `rois` is the index of an image, and then a box.
fn roi_align(c: &Cx) -> Result<ValueId> {
    let rois = c.tensor("rois")?;
    let columns = c.split(rois, c.axis(rois, 1)?, &[Dim::ONE, 4.into()])?;
    let sampling = RoiSampling {
        cells: [c.get("pooled_height").int()?, c.get("pooled_width").int()?],
        scale: c.get("spatial_scale").float()?,
        sampling_ratio: c.get("sampling_ratio").int()?,
        is_half_pixel: c.get("aligned").flag()?,
    };
    c.roi_align([c.x()?, columns[1], c.cast(c.flatten(columns[0])?, DType::I32)?], &sampling)
}

fn deformable_conv(c: &Cx) -> Result<ValueId> {
    let pair = |first: &str, second: &str| -> Result<Vec<i64>> { Ok(vec![c.get(first).int()?, c.get(second).int()?]) };
    let weights = c.tensor("weight")?;
    let window = Window {
        layout: Layout::ChannelsFirst,
        kernel: c.kernel_of(c.conv_filter(weights)?)?,
        strides: pair("stride_h", "stride_w")?,
        dilations: pair("dilation_h", "dilation_w")?,
        padding: Padding::Explicit(pair("pad_h", "pad_w")?.into_iter().map(|pad| (pad, pad)).collect()),
    };
    let mask = Some(c.tensor("mask")?);
    let mask = if c.get("use_mask").flag()? { mask } else { None };
    let groups = [c.get("groups").int()?, c.get("offset_groups").int()?];
    let y = c.deformable_conv([c.x()?, weights, c.tensor("offset")?], mask, &window, groups)?;
    c.add(y, c.lay_along(c.tensor("bias")?, 1, 4)?)
}

//! Lowers the ops that resize, sample and rearrange images, and the suppression of boxes.

use tensorlathe_builder::{GridInterpolation, GridPadding, GridSampling};
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{
    Coordinates, DepthToSpace, Interpolation, Layout, PadMode, Reduction, Resize, ResizeAxis, Rounding,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits};

use crate::dialect::required_integers;

pub const RULES: &[(&str, Rule)] = &[
    ("upsample_nearest_neighbor", |c| resized(c, scaled_sizes(c)?, NEAREST, Coordinates::Asymmetric)),
    ("upsample_bilinear", upsample_bilinear),
    ("resize_nearest_neighbor", |c| resized(c, target_sizes(c)?, NEAREST, Coordinates::Centers)),
    ("resize_bilinear", |c| resized(c, target_sizes(c)?, Interpolation::Linear, sampling_mode(c, &target_sizes(c)?)?)),
    ("resize", resize),
    ("resample", resample),
    ("crop", crop),
    ("depth_to_space space_to_depth", depth_to_space),
    ("pixel_shuffle", |c| c.shuffle_pixels(c.x()?, c.required_int("upscale_factor")?, false)),
    ("pixel_unshuffle", |c| c.shuffle_pixels(c.x()?, c.required_int("downscale_factor")?, true)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("non_maximum_suppression", suppress)];

const NEAREST: Interpolation = Interpolation::Nearest(Rounding::Floor);
/// A free size is multiplied by a scale as a fraction over this.
const SCALE_DENOMINATOR: i64 = 1 << 16;

/// Gives the last axes these `sizes`.
fn resized(c: &Cx, sizes: Vec<Dim>, interpolation: Interpolation, coordinates: Coordinates) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let first_axis = c.axis(x, -(sizes.len() as i64))?;
    let axes = (first_axis..).zip(sizes).filter(|(axis, size)| dims[*axis] != *size);
    let axes = axes.map(|(axis, size)| ResizeAxis { axis, size, scale: None }).collect();
    c.emit(Resize { axes, interpolation, coordinates, multiplies: true }, &[x])
}

fn scaled_sizes(c: &Cx) -> Result<Vec<Dim>> {
    let x = c.x()?;
    let scaled = |axis: i64, name: &str| -> Result<Dim> {
        let length = c.dims(x).swap_remove(c.axis(x, axis)?);
        let scale = c.float(name, 1.0)?;
        ensure!(scale > 0.0 && scale <= limits::AXIS as f64, "its {name} cannot be {scale}");
        Ok(match length.known() {
            Some(length) => Dim::from((scale as f32 * length as f32) as i64),
            None if scale.fract() == 0.0 => length * scale as i64,
            None => length * (scale * SCALE_DENOMINATOR as f64).ceil() as i64 / SCALE_DENOMINATOR,
        })
    };
    Ok(vec![scaled(-2, "scale_factor_height")?, scaled(-1, "scale_factor_width")?])
}

fn target_sizes(c: &Cx) -> Result<Vec<Dim>> {
    Ok(vec![c.int("target_size_height", 1)?.into(), c.int("target_size_width", 1)?.into()])
}

fn upsample_bilinear(c: &Cx) -> Result<ValueId> {
    let aligns_corners = c.int("align_corners", 1)? != 0;
    let coordinates = match (aligns_corners, c.int("half_pixel_centers", i64::from(!aligns_corners))? != 0) {
        (true, false) => Coordinates::AlignCorners,
        (false, true) => Coordinates::HalfPixel,
        (false, false) => Coordinates::Asymmetric,
        (true, true) => bail!("it cannot both align the corners and centre the pixels"),
    };
    resized(c, scaled_sizes(c)?, Interpolation::Linear, coordinates)
}

fn sampling_mode(c: &Cx, sizes: &[Dim]) -> Result<Coordinates> {
    Ok(match c.text("sampling_mode", "DEFAULT")? {
        "DEFAULT" => Coordinates::Asymmetric,
        "UNALIGN_CORNERS" => Coordinates::HalfPixel,
        "STRICT_ALIGN_CORNERS" => Coordinates::AlignCorners,
        // It differs from the strict mode only in where it takes a single sample.
        "ALIGN_CORNERS" if sizes.iter().all(|size| size.at_least(2)) => Coordinates::AlignCorners,
        mode => unsupported!("its sampling_mode \"{mode}\" is not supported"),
    })
}

/// The last of the given sizes are for the last axes, and one of 0 keeps the input's.
fn resize(c: &Cx) -> Result<ValueId> {
    let dims = c.dims(c.x()?);
    let given = c.sizes_at(1)?;
    let count = c.required_int("resized_dims")?;
    ensure!((1..=given.len().min(dims.len()) as i64).contains(&count), "it cannot resize {count} axes");
    let count = count as usize;
    let pairs = given[given.len() - count..].iter().zip(&dims[dims.len() - count..]);
    let sizes: Vec<Dim> = pairs.map(|(size, length)| if size.is(0) { length } else { size }).cloned().collect();
    let coordinates = sampling_mode(c, &sizes)?;
    match c.text("interpolation_mode", "LINEAR")? {
        "LINEAR" => resized(c, sizes, Interpolation::Linear, coordinates),
        "NEAREST_NEIGHBOR" if coordinates == Coordinates::Asymmetric => resized(c, sizes, NEAREST, coordinates),
        mode => unsupported!("its interpolation_mode \"{mode}\" is not supported with this sampling_mode"),
    }
}

fn resample(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let aligns_corners = c.flag("align_corners")?;
    let coordinates = c.cast(c.arg(1)?, c.dtype(x))?;
    let grid = match c.text("coordinates_mode", "")? {
        "normalized_minus_one_to_one" => coordinates,
        "normalized_zero_to_one" => c.sub(c.mul(coordinates, 2.0)?, 1.0)?,
        mode => unsupported!("its coordinates_mode \"{mode}\" is not supported"),
    };
    let interpolation = match c.text("sampling_mode", "")? {
        "bilinear" => GridInterpolation::Linear,
        "nearest" => GridInterpolation::Nearest { reflects_first: true },
        mode => unsupported!("its sampling_mode \"{mode}\" is not supported"),
    };
    let padding = match (c.text("padding_mode", "")?, aligns_corners) {
        ("constant", _) => GridPadding::Zeros,
        ("border", _) => GridPadding::Border,
        ("reflection", true) | ("symmetric", false) => GridPadding::Reflection,
        (mode, _) => unsupported!("its padding_mode \"{mode}\" is not supported with this align_corners"),
    };
    let outside = c.float("padding_value", 0.0)?;
    let is_shifted = matches!(padding, GridPadding::Zeros) && outside != 0.0;
    let sampling = GridSampling { interpolation, padding, aligns_corners };
    if is_shifted {
        return c.add(c.grid_sample(c.sub(x, outside)?, grid, sampling)?, outside);
    }
    c.grid_sample(x, grid, sampling)
}

fn crop(c: &Cx) -> Result<ValueId> {
    let mut x = c.x()?;
    for (axis, name) in [(-2, "crop_height"), (-1, "crop_width")] {
        let [before, after] = required_integers(c, name)?[..] else { bail!("its {name} must be two numbers") };
        let axis = c.axis(x, axis)?;
        x = c.narrow(x, axis, before, &c.dims(x)[axis] - before - after)?;
    }
    Ok(x)
}

fn depth_to_space(c: &Cx) -> Result<ValueId> {
    let block = c.required_int("block_size")?;
    c.emit(DepthToSpace { block, inverse: c.is("space_to_depth"), layout: Layout::ChannelsFirst }, &[c.x()?])
}

/// Gives the boxes, the scores and the positions of those that are kept, each padded to `max_boxes`. Before iOS 17 it
/// has a threshold for the scores and also gives the count. From then on the boxes run along the last axis.
fn suppress(c: &Cx) -> Result<Vec<ValueId>> {
    if c.flag("per_class_suppression")? {
        unsupported!("its per_class_suppression is not supported");
    }
    let has_boxes_last = c.attr("score_threshold").is_none();
    let swapped = |x: ValueId| if has_boxes_last { c.transpose(x, &[0, 2, 1]) } else { Ok(x) };
    let boxes = swapped(c.x()?)?;
    let scores = swapped(c.arg(1)?)?;
    if c.rank(boxes) != 3 || c.rank(scores) != 3 || !c.dims(boxes)[0].is(1) {
        unsupported!("only the boxes of one image are supported");
    }
    let most = Dim::from(c.required_int("max_boxes")?);
    let centres_and_sides = c.split_evenly(c.squeeze(boxes, &[0])?, 1, 2)?;
    let half_sides = c.mul(centres_and_sides[1], 0.5)?;
    let corners = c.concat(&[c.sub(centres_and_sides[0], half_sides)?, c.add(centres_and_sides[0], half_sides)?], 1)?;
    let best_scores = c.reduce(Reduction::Max, scores, &[0, 2], false)?;
    let overlap = c.scalar(DType::F32, c.float("iou_threshold", 0.5)?)?;
    // The primitive's threshold must be exceeded, and this one only reached.
    let least_score = (c.float("score_threshold", f32::NEG_INFINITY)? as f32).next_down();
    let least_score = c.scalar(DType::F32, least_score.into())?;
    let kept = c.suppress([corners, best_scores, overlap], Some(least_score), most.clone())?;

    let count = c.dims(kept).swap_remove(0);
    let padded = |x: ValueId, fill: f64| {
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(x)];
        pads[1] = (Dim::ZERO, &most - &count);
        c.pad(x, pads, PadMode::Constant, Some(c.scalar(c.dtype(x), fill)?))
    };
    Ok(vec![
        swapped(padded(c.gather(boxes, kept, 1, 0)?, 0.0)?)?,
        swapped(padded(c.gather(scores, kept, 1, 0)?, 0.0)?)?,
        padded(c.unsqueeze(kept, &[0])?, -1.0)?,
        c.sizes(DType::I32, &[1], vec![count.clone()])?,
    ])
}

//! Lowers ONNX's ops that interpolate images at computed positions, and the op that makes such positions.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Layout, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_nn::window;

pub const RULES: &[(&str, Rule)] = &[
    ("GridSample com.microsoft.GridSample", grid_sample),
    ("AffineGrid", affine_grid),
    ("RoiAlign", roi_align),
    ("DeformConv", deformable_conv),
];

// The cubic convolution kernel with `a = -0.75`, as polynomials in the distance, with the highest power first.
const CUBIC_WITHIN_ONE: [f64; 4] = [1.25, -2.25, 0.0, 1.0];
const CUBIC_BEYOND_ONE: [f64; 4] = [-0.75, 3.75, -6.0, 3.0];

/// One of the pixels along an axis that each sample is interpolated from.
struct Tap {
    index: ValueId,
    weight: ValueId,
}

/// The weighted sum, over one tap for each spatial axis, of the pixels of channels-last `images`.
///
/// `indices` has been chosen for the leading axes, and `axes` holds the taps of each remaining one.
fn interpolate(c: &Cx, images: ValueId, indices: &[ValueId], axes: &[Vec<Tap>]) -> Result<ValueId> {
    let Some((taps, later_axes)) = axes.split_first() else { return c.pick(images, indices) };
    let mut terms = Vec::new();
    for tap in taps {
        let pixels = interpolate(c, images, &[indices, &[tap.index]].concat(), later_axes)?;
        terms.push(c.mul(pixels, c.unsqueeze(tap.weight, &[-1])?)?);
    }
    c.combine(Binary::Add, &terms)
}

/// <https://onnx.ai/onnx/operators/onnx__GridSample.html>
fn grid_sample(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let ty = c.ty(x);
    let (batch, space, _) = Layout::ChannelsFirst.split(&ty)?;
    let dtype = if ty.dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let last_axis = ty.rank() - 1;
    let coordinates = c.unstack(c.cast(c.arg(1)?, dtype)?, -1, space.len())?;
    let mut axes = Vec::new();
    // The grid has the coordinate along the last axis first.
    for (coordinate, length) in coordinates.into_iter().rev().zip(space) {
        axes.push(grid_taps(c, coordinate, length)?);
    }
    let image_indices = c.lay_along(c.iota(DType::I32, batch.clone())?, 0, last_axis)?;
    let images = c.move_axis(c.cast(x, dtype)?, 1, last_axis)?;
    let samples = interpolate(c, images, &[image_indices], &axes)?;
    c.cast(c.move_axis(samples, last_axis, 1)?, ty.dtype)
}

/// The taps for a `coordinate` that runs from -1 to 1 along an axis of `length`.
fn grid_taps(c: &Cx, coordinate: ValueId, length: &Dim) -> Result<Vec<Tap>> {
    let dtype = c.dtype(coordinate);
    let aligns_corners = c.flag("align_corners")?;
    let last = c.cast(c.float_size(length - 1)?, dtype)?;
    let padding = c.text("padding_mode", "zeros")?;
    // The range runs between the centres of the outer pixels, or else between their outer edges.
    let start = if aligns_corners { 0.0 } else { -0.5 };
    let span = if aligns_corners { last } else { c.add(last, 1.0)? };
    let share_of_span = c.mul(c.add(coordinate, 1.0)?, 0.5)?;
    let position = c.add(c.mul(share_of_span, span)?, start)?;

    let tap = |mut pixel: ValueId, mut weight: ValueId| -> Result<Tap> {
        if padding == "reflection" {
            let in_period = c.binary(Binary::FloorMod, c.sub(pixel, start)?, c.max(c.mul(span, 2.0)?, 1.0)?)?;
            pixel = c.add(c.sub(span, c.unary(Unary::Abs, c.sub(in_period, span)?)?)?, start)?;
        }
        let clamped = c.clamp(pixel, 0.0, last)?;
        let index = c.cast(clamped, DType::I32)?;
        if padding == "zeros" {
            weight = c.select(c.equal(clamped, pixel)?, weight, 0.0)?;
        }
        Ok(Tap { index, weight })
    };
    let below = c.unary(Unary::Floor, position)?;
    let fraction = c.sub(position, below)?;
    match c.text("mode", "linear")? {
        "nearest" => Ok(vec![tap(c.unary(Unary::Round, position)?, c.filled(dtype, 1.0, c.dims(position))?)?]),
        "linear" | "bilinear" => Ok(vec![tap(below, c.sub(1.0, fraction)?)?, tap(c.add(below, 1.0)?, fraction)?]),
        "cubic" | "bicubic" => {
            let kernel =
                [(-1.0, CUBIC_BEYOND_ONE), (0.0, CUBIC_WITHIN_ONE), (1.0, CUBIC_WITHIN_ONE), (2.0, CUBIC_BEYOND_ONE)];
            let mut taps = Vec::new();
            for (offset, coefficients) in kernel {
                let pixel = c.add(below, offset)?;
                let distance = c.unary(Unary::Abs, c.sub(fraction, offset)?)?;
                taps.push(tap(pixel, polynomial(c, distance, &coefficients)?)?);
            }
            Ok(taps)
        }
        other => bail!("{other} is not a mode"),
    }
}

/// Horner's rule. The highest power comes first.
fn polynomial(c: &Cx, x: ValueId, coefficients: &[f64]) -> Result<ValueId> {
    let mut sum = c.scalar(c.dtype(x), coefficients[0])?;
    for &coefficient in &coefficients[1..] {
        sum = c.add(c.mul(sum, x)?, coefficient)?;
    }
    Ok(sum)
}

/// Applies each of a batch of matrices to the homogeneous coordinates of all pixels.
fn affine_grid(c: &Cx) -> Result<ValueId> {
    let sizes = c.sizes_at(1)?;
    let matrices = c.x()?;
    let [batch, _, space @ ..] = &sizes[..] else { bail!("it needs the size of a batch of images") };
    let mut columns = Vec::new();
    for (axis, length) in space.iter().enumerate().rev() {
        let line = normalized_coordinates(c, length)?;
        columns.push(c.broadcast_to(c.lay_along(line, axis, space.len())?, space.to_vec())?);
    }
    columns.push(c.filled(DType::F32, 1.0, space.to_vec())?);
    let points = c.cast(c.stack(&columns, -1)?, c.dtype(matrices))?;
    let points = c.reshape(points, vec![Dim::product(space), columns.len().into()])?;
    let transformed = c.matmul_transposed((points, false), (matrices, true))?;
    c.reshape(transformed, [std::slice::from_ref(batch), space, &[space.len().into()]].concat())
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

/// The samples of `RoiAlign` have the axes `[box, cell's row, cell's column, sample's row, sample's column]`.
const ROI_RANK: usize = 5;

/// The boxes of a `RoiAlign` node, and how it samples them.
struct Boxes {
    /// The left, top, right and bottom edges, in pixels.
    edges: Vec<ValueId>,
    /// The samples along each side of a cell. If it is not positive, there is about one for each pixel.
    sampling_ratio: i64,
    is_half_pixel: bool,
}

/// Every box gets as many samples as the largest needs, and those that it does not need are masked.
///
/// <https://onnx.ai/onnx/operators/onnx__RoiAlign.html>
fn roi_align(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let sampling_ratio = c.int("sampling_ratio", 0)?;
    ensure!(dims.len() == 4 && c.rank(c.arg(1)?) == 2, "needs a batch of images, and boxes");
    if c.text("mode", "avg")? != "avg" {
        unsupported!("runtimes disagree on this op's max mode, so it is not supported");
    }
    let default_mode = if c.opset() < 16 { "" } else { "half_pixel" };
    let is_half_pixel = c.text("coordinate_transformation_mode", default_mode)? == "half_pixel";
    let scaled = c.mul(c.cast(c.arg(1)?, DType::F32)?, c.float("spatial_scale", 1.0)?)?;
    let shifted = c.sub(scaled, if is_half_pixel { 0.5 } else { 0.0 })?;
    let boxes = Boxes { edges: c.unstack(shifted, 1, 4)?, sampling_ratio, is_half_pixel };

    let row_taps = boxes.taps(c, 0, c.int("output_height", 1)?, &dims[2])?;
    let column_taps = boxes.taps(c, 1, c.int("output_width", 1)?, &dims[3])?;
    let images = c.move_axis(c.cast(x, DType::F32)?, 1, 3)?;
    let image_indices = c.lay_along(c.arg(2)?, 0, ROI_RANK)?;
    let samples = interpolate(c, images, &[image_indices], &[row_taps, column_taps])?;
    let cells = c.reduce(Reduction::Sum, samples, &[3, 4], false)?;
    c.cast(c.move_axis(cells, 3, 1)?, c.dtype(x))
}

impl Boxes {
    /// The two taps along a spatial `axis` of `length`. Their weights include the division that makes a cell a mean.
    fn taps(&self, c: &Cx, axis: usize, cell_count: i64, length: &Dim) -> Result<Vec<Tap>> {
        let first_edge = self.edges[1 - axis];
        let last_edge = self.edges[3 - axis];
        let start = c.lay_along(first_edge, 0, ROI_RANK)?;
        let extent = c.lay_along(c.sub(last_edge, first_edge)?, 0, ROI_RANK)?;
        let extent = if self.is_half_pixel { extent } else { c.max(extent, 1.0)? };
        let cell_size = c.div(extent, cell_count as f64)?;

        let sample_count = if self.sampling_ratio > 0 {
            c.scalar(DType::F32, self.sampling_ratio as f64)?
        } else {
            c.unary(Unary::Ceil, cell_size)?
        };
        let most_samples = c.reduce(Reduction::Max, c.flatten(sample_count)?, &[0], false)?;
        let most_samples = c.read_sizes(c.cast(c.max(most_samples, 1.0)?, DType::I32)?)?.remove(0);
        let sample_indices = c.lay_along(c.iota(DType::F32, most_samples)?, 3 + axis, ROI_RANK)?;
        let cell_indices = c.lay_along(c.iota(DType::F32, cell_count.into())?, 1 + axis, ROI_RANK)?;
        let cell_start = c.add(start, c.mul(cell_indices, cell_size)?)?;
        let offset_in_cell = c.div(c.mul(c.add(sample_indices, 0.5)?, cell_size)?, c.max(sample_count, 1.0)?)?;
        let position = c.add(cell_start, offset_in_cell)?;

        let last = c.float_size(length - 1)?;
        let is_needed = c.less(sample_indices, sample_count)?;
        let is_near_image = c.equal(position, c.clamp(position, -1.0, c.add(last, 1.0)?)?)?;
        let is_counted = c.binary(Binary::And, is_needed, is_near_image)?;
        let share = c.select(is_counted, c.div(1.0, c.max(sample_count, 1.0)?)?, 0.0)?;

        let position = c.clamp(position, 0.0, last)?;
        let below = c.unary(Unary::Floor, position)?;
        let above = c.unary(Unary::Ceil, position)?;
        let weight_above = c.mul(c.sub(position, below)?, share)?;
        let weight_below = c.sub(share, weight_above)?;
        Ok(vec![Tap { index: below, weight: weight_below }, Tap { index: above, weight: weight_above }])
    }
}

/// Samples what each element of the kernel sees, as `[images and offset groups, kernel, positions, channels]`, and then
/// multiplies. <https://onnx.ai/onnx/operators/onnx__DeformConv.html>
fn deformable_conv(c: &Cx) -> Result<ValueId> {
    let ty = c.ty(c.x()?);
    let filter_dims = c.dims(c.arg(1)?);
    let offset_dims = c.dims(c.arg(2)?);
    let (batch, space, channels) = Layout::ChannelsFirst.split(&ty)?;
    let offset_groups = c.int("offset_group", 1)?;
    let groups = c.int("group", 1)?;
    let window = match filter_dims.iter().skip(2).map(Dim::known).collect() {
        Some(kernel) if offset_groups > 0 && groups > 0 && offset_dims.len() == ty.rank() => window(c, kernel)?,
        _ => bail!("needs fixed filters, and offsets for each position"),
    };
    let kernel = &filter_dims[2..];
    let output_space = &offset_dims[2..];
    let kernel_size = Dim::product(kernel);
    let position_count = Dim::product(output_space);
    let image_count = batch * offset_groups;

    let offsets = c.reshape(
        c.arg(2)?,
        vec![image_count.clone(), kernel_size.clone(), space.len().into(), position_count.clone()],
    )?;
    let mut axes = Vec::new();
    for (axis, offset) in c.unstack(offsets, 2, space.len())?.into_iter().enumerate() {
        let (pad_before, _) = &window.pads(space)[axis];
        let padded_starts = flat_coordinates(c, ty.dtype, output_space, axis, window.strides[axis])?;
        let starts = c.sub(padded_starts, c.cast(c.float_size(pad_before)?, ty.dtype)?)?;
        let within_window = flat_coordinates(c, ty.dtype, kernel, axis, window.dilations[axis])?;
        let position = c.add(c.add(starts, c.unsqueeze(within_window, &[1])?)?, offset)?;
        axes.push(linear_taps(c, position, &space[axis])?);
    }
    let images = c.reshape(c.x()?, [&[image_count.clone(), channels / offset_groups], space].concat())?;
    let images = c.move_axis(images, 1, space.len() + 1)?;
    let image_indices = c.lay_along(c.iota(DType::I32, image_count.clone())?, 0, 3)?;
    let mut samples = interpolate(c, images, &[image_indices], &axes)?;
    if let Some(mask) = c.optional(4) {
        let mask = c.reshape(mask, vec![image_count, kernel_size.clone(), position_count.clone(), Dim::ONE])?;
        samples = c.mul(samples, mask)?;
    }

    let filter_count = &filter_dims[0];
    let depth = channels / groups * kernel_size;
    let columns =
        c.reshape(c.move_axis(samples, 3, 1)?, vec![batch.clone(), groups.into(), depth.clone(), position_count])?;
    let filters = c.reshape(c.arg(1)?, vec![groups.into(), filter_count / groups, depth])?;
    let y = c.reshape(c.matmul(filters, columns)?, [&[batch.clone(), filter_count.clone()], output_space].concat())?;
    match c.optional(3) {
        Some(bias) => c.add(y, c.lay_along(bias, 1, ty.rank())?),
        None => Ok(y),
    }
}

/// For each element of a flattened shape `dims`, its index along `axis` times `step`.
fn flat_coordinates(c: &Cx, dtype: DType, dims: &[Dim], axis: usize, step: i64) -> Result<ValueId> {
    let line = c.lay_along(c.mul(c.iota(dtype, dims[axis].clone())?, step as f64)?, axis, dims.len())?;
    c.flatten(c.broadcast_to(line, dims.to_vec())?)
}

/// The pixels on both sides of `position`, along an axis of `length`. One that is outside has no weight.
fn linear_taps(c: &Cx, position: ValueId, length: &Dim) -> Result<Vec<Tap>> {
    let below = c.unary(Unary::Floor, position)?;
    let last = c.cast(c.float_size(length - 1)?, c.dtype(position))?;
    let mut taps = Vec::new();
    for pixel in [below, c.add(below, 1.0)?] {
        let clamped = c.clamp(pixel, 0.0, last)?;
        let weight = c.sub(1.0, c.unary(Unary::Abs, c.sub(position, pixel)?)?)?;
        let index = c.cast(clamped, DType::I32)?;
        taps.push(Tap { index, weight: c.select(c.equal(clamped, pixel)?, weight, 0.0)? });
    }
    Ok(taps)
}

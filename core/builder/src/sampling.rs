//! Interpolates channels-first images at computed positions, and makes such positions.

use tensorlathe_ir::prim::{Binary, Layout, Reduction, Unary, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

/// The samples of `roi_align` have the axes `[box, cell's row, cell's column, sample's row, sample's column]`.
const ROI_RANK: usize = 5;

/// How [`Builder::grid_sample`] reads an image.
#[derive(Clone, Copy)]
pub struct GridSampling {
    pub interpolation: GridInterpolation,
    pub padding: GridPadding,
    /// Whether -1 and 1 are the centres of the outer pixels, and not their outer edges.
    pub aligns_corners: bool,
}

/// How the pixels around a position are mixed.
#[derive(Clone, Copy)]
pub enum GridInterpolation {
    /// Reflecting before or after rounding gives different pixels at a tie.
    Nearest {
        reflects_first: bool,
    },
    Linear,
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub enum GridPadding {
    Zeros,
    Border,
    Reflection,
}

/// How [`Builder::roi_align`] samples a box.
pub struct RoiSampling {
    /// The rows and columns of cells.
    pub cells: [i64; 2],
    /// The factor from a box's coordinates to pixels.
    pub scale: f64,
    /// The samples along each side of a cell. If it is not positive, there is about one for each pixel.
    pub sampling_ratio: i64,
    pub is_half_pixel: bool,
}

impl Builder {
    /// Reads each image at the points of its grid, whose coordinates run from -1 to 1.
    ///
    /// <https://onnx.ai/onnx/operators/onnx__GridSample.html>
    pub fn grid_sample(&self, x: ValueId, grid: ValueId, sampling: GridSampling) -> Result<ValueId> {
        let ty = self.ty(x);
        let (batch, space, _) = Layout::ChannelsFirst.split(&ty)?;
        let dtype = if ty.dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let last_axis = ty.rank() - 1;
        let coordinates = self.unstack(self.cast(grid, dtype)?, -1, space.len())?;
        let mut axes = Vec::new();
        // The grid has the coordinate along the last axis first.
        for (coordinate, length) in coordinates.into_iter().rev().zip(space) {
            axes.push(grid_taps(self, coordinate, length, sampling)?);
        }
        let image_indices = self.lay_along(self.iota(DType::I32, batch.clone())?, 0, last_axis)?;
        let images = self.move_axis(self.cast(x, dtype)?, 1, last_axis)?;
        let samples = interpolate(self, images, &[image_indices], &axes)?;
        self.cast(self.move_axis(samples, last_axis, 1)?, ty.dtype)
    }

    /// Applies each of a batch of matrices to the homogeneous coordinates of all pixels. `lines` has the coordinates of the
    /// pixels along each spatial axis.
    pub fn affine_grid(&self, matrices: ValueId, batch: &Dim, lines: &[ValueId]) -> Result<ValueId> {
        let space: Vec<Dim> = lines.iter().flat_map(|&line| self.dims(line)).collect();
        let mut columns = Vec::new();
        for (axis, &line) in lines.iter().enumerate().rev() {
            columns.push(self.broadcast_to(self.lay_along(line, axis, space.len())?, space.clone())?);
        }
        columns.push(self.filled(DType::F32, 1.0, space.clone())?);
        let points = self.cast(self.stack(&columns, -1)?, self.dtype(matrices))?;
        let points = self.reshape(points, vec![Dim::product(&space), columns.len().into()])?;
        let transformed = self.matmul_transposed((points, false), (matrices, true))?;
        self.reshape(transformed, [std::slice::from_ref(batch), &space, &[space.len().into()]].concat())
    }

    /// The mean of each cell of each box. A box is its left, top, right and bottom edges, and `owners` has the index of its image.
    /// Every box gets as many samples as the largest needs, and those that it does not need are masked.
    ///
    /// <https://onnx.ai/onnx/operators/onnx__RoiAlign.html>
    pub fn roi_align(&self, [x, boxes, owners]: [ValueId; 3], sampling: &RoiSampling) -> Result<ValueId> {
        let dims = self.dims(x);
        ensure!(dims.len() == 4 && self.rank(boxes) == 2, "needs a batch of images, and boxes");
        let scaled = self.mul(self.cast(boxes, DType::F32)?, sampling.scale)?;
        let shifted = self.sub(scaled, if sampling.is_half_pixel { 0.5 } else { 0.0 })?;
        let edges = self.unstack(shifted, 1, 4)?;
        let row_taps = sampling.taps(self, &edges, 0, &dims[2])?;
        let column_taps = sampling.taps(self, &edges, 1, &dims[3])?;
        let images = self.move_axis(self.cast(x, DType::F32)?, 1, 3)?;
        let image_indices = self.lay_along(owners, 0, ROI_RANK)?;
        let samples = interpolate(self, images, &[image_indices], &[row_taps, column_taps])?;
        let cells = self.reduce(Reduction::Sum, samples, &[3, 4], false)?;
        self.cast(self.move_axis(cells, 3, 1)?, self.dtype(x))
    }

    /// Samples what each element of the kernel sees, as `[images and offset groups, kernel, positions, channels]`, and then
    /// multiplies. <https://onnx.ai/onnx/operators/onnx__DeformConv.html>
    pub fn deformable_conv(
        &self,
        [x, weights, offsets]: [ValueId; 3],
        mask: Option<ValueId>,
        window: &Window,
        [groups, offset_groups]: [i64; 2],
    ) -> Result<ValueId> {
        let ty = self.ty(x);
        let filter_dims = self.dims(weights);
        let offset_dims = self.dims(offsets);
        let (batch, space, channels) = Layout::ChannelsFirst.split(&ty)?;
        ensure!(
            offset_groups > 0 && groups > 0 && offset_dims.len() == ty.rank() && filter_dims.len() == ty.rank(),
            "needs fixed filters, and offsets for each position"
        );
        window.validate(space.len())?;
        let kernel = &filter_dims[2..];
        let output_space = &offset_dims[2..];
        let kernel_size = Dim::product(kernel);
        let position_count = Dim::product(output_space);
        let image_count = batch * offset_groups;

        let offsets = self.reshape(
            offsets,
            vec![image_count.clone(), kernel_size.clone(), space.len().into(), position_count.clone()],
        )?;
        let mut axes = Vec::new();
        for (axis, offset) in self.unstack(offsets, 2, space.len())?.into_iter().enumerate() {
            let (pad_before, _) = &window.pads(space)[axis];
            let padded_starts = flat_coordinates(self, ty.dtype, output_space, axis, window.strides[axis])?;
            let starts = self.sub(padded_starts, self.cast(self.float_size(pad_before)?, ty.dtype)?)?;
            let within_window = flat_coordinates(self, ty.dtype, kernel, axis, window.dilations[axis])?;
            let position = self.add(self.add(starts, self.unsqueeze(within_window, &[1])?)?, offset)?;
            axes.push(linear_taps(self, position, &space[axis])?);
        }
        let images = self.reshape(x, [&[image_count.clone(), channels / offset_groups], space].concat())?;
        let images = self.move_axis(images, 1, space.len() + 1)?;
        let image_indices = self.lay_along(self.iota(DType::I32, image_count.clone())?, 0, 3)?;
        let mut samples = interpolate(self, images, &[image_indices], &axes)?;
        if let Some(mask) = mask {
            let mask = self.reshape(mask, vec![image_count, kernel_size.clone(), position_count.clone(), Dim::ONE])?;
            samples = self.mul(samples, mask)?;
        }

        let filter_count = &filter_dims[0];
        let depth = channels / groups * kernel_size;
        let columns = self.reshape(
            self.move_axis(samples, 3, 1)?,
            vec![batch.clone(), groups.into(), depth.clone(), position_count],
        )?;
        let filters = self.reshape(weights, vec![groups.into(), filter_count / groups, depth])?;
        self.reshape(self.matmul(filters, columns)?, [&[batch.clone(), filter_count.clone()], output_space].concat())
    }
}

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
fn interpolate(b: &Builder, images: ValueId, indices: &[ValueId], axes: &[Vec<Tap>]) -> Result<ValueId> {
    let Some((taps, later_axes)) = axes.split_first() else { return b.pick(images, indices) };
    let mut terms = Vec::new();
    for tap in taps {
        let pixels = interpolate(b, images, &[indices, &[tap.index]].concat(), later_axes)?;
        terms.push(b.mul(pixels, b.unsqueeze(tap.weight, &[-1])?)?);
    }
    b.combine(Binary::Add, &terms)
}

/// The taps for a `coordinate` that runs from -1 to 1 along an axis of `length`.
fn grid_taps(b: &Builder, coordinate: ValueId, length: &Dim, sampling: GridSampling) -> Result<Vec<Tap>> {
    let dtype = b.dtype(coordinate);
    let GridSampling { interpolation, padding, aligns_corners } = sampling;
    let last = b.cast(b.float_size(length - 1)?, dtype)?;
    // The range runs between the centres of the outer pixels, or else between their outer edges.
    let start = if aligns_corners { 0.0 } else { -0.5 };
    let span = if aligns_corners { last } else { b.add(last, 1.0)? };
    let share_of_span = b.mul(b.add(coordinate, 1.0)?, 0.5)?;
    let position = b.add(b.mul(share_of_span, span)?, start)?;

    let reflected = |position: ValueId| {
        if padding != GridPadding::Reflection {
            return Ok(position);
        }
        let in_period = b.binary(Binary::FloorMod, b.sub(position, start)?, b.max(b.mul(span, 2.0)?, 1.0)?)?;
        b.add(b.sub(span, b.unary(Unary::Abs, b.sub(in_period, span)?)?)?, start)
    };
    let tap = |pixel: ValueId, mut weight: ValueId| -> Result<Tap> {
        let pixel = reflected(pixel)?;
        let clamped = b.clamp(pixel, 0.0, last)?;
        let index = b.cast(clamped, DType::I32)?;
        if padding == GridPadding::Zeros {
            weight = b.select(b.equal(clamped, pixel)?, weight, 0.0)?;
        }
        Ok(Tap { index, weight })
    };
    let below = b.unary(Unary::Floor, position)?;
    let fraction = b.sub(position, below)?;
    match interpolation {
        GridInterpolation::Nearest { reflects_first } => {
            let position = if reflects_first { reflected(position)? } else { position };
            Ok(vec![tap(b.unary(Unary::Round, position)?, b.filled(dtype, 1.0, b.dims(position))?)?])
        }
        GridInterpolation::Linear => Ok(vec![tap(below, b.sub(1.0, fraction)?)?, tap(b.add(below, 1.0)?, fraction)?]),
        GridInterpolation::Cubic => {
            let kernel =
                [(-1.0, CUBIC_BEYOND_ONE), (0.0, CUBIC_WITHIN_ONE), (1.0, CUBIC_WITHIN_ONE), (2.0, CUBIC_BEYOND_ONE)];
            let mut taps = Vec::new();
            for (offset, coefficients) in kernel {
                let pixel = b.add(below, offset)?;
                let distance = b.unary(Unary::Abs, b.sub(fraction, offset)?)?;
                taps.push(tap(pixel, polynomial(b, distance, &coefficients)?)?);
            }
            Ok(taps)
        }
    }
}

/// Horner's rule. The highest power comes first.
fn polynomial(b: &Builder, x: ValueId, coefficients: &[f64]) -> Result<ValueId> {
    let mut sum = b.scalar(b.dtype(x), coefficients[0])?;
    for &coefficient in &coefficients[1..] {
        sum = b.add(b.mul(sum, x)?, coefficient)?;
    }
    Ok(sum)
}

impl RoiSampling {
    /// The two taps along a spatial `axis` of `length`. Their weights include the division that makes a cell a mean.
    fn taps(&self, b: &Builder, edges: &[ValueId], axis: usize, length: &Dim) -> Result<Vec<Tap>> {
        let cell_count = self.cells[axis];
        let first_edge = edges[1 - axis];
        let last_edge = edges[3 - axis];
        let start = b.lay_along(first_edge, 0, ROI_RANK)?;
        let extent = b.lay_along(b.sub(last_edge, first_edge)?, 0, ROI_RANK)?;
        let extent = if self.is_half_pixel { extent } else { b.max(extent, 1.0)? };
        let cell_size = b.div(extent, cell_count as f64)?;

        let sample_count = if self.sampling_ratio > 0 {
            b.scalar(DType::F32, self.sampling_ratio as f64)?
        } else {
            b.unary(Unary::Ceil, cell_size)?
        };
        let most_samples = b.reduce(Reduction::Max, b.flatten(sample_count)?, &[0], false)?;
        let most_samples = b.read_sizes(b.cast(b.max(most_samples, 1.0)?, DType::I32)?)?.remove(0);
        let sample_indices = b.lay_along(b.iota(DType::F32, most_samples)?, 3 + axis, ROI_RANK)?;
        let cell_indices = b.lay_along(b.iota(DType::F32, cell_count.into())?, 1 + axis, ROI_RANK)?;
        let cell_start = b.add(start, b.mul(cell_indices, cell_size)?)?;
        let offset_in_cell = b.div(b.mul(b.add(sample_indices, 0.5)?, cell_size)?, b.max(sample_count, 1.0)?)?;
        let position = b.add(cell_start, offset_in_cell)?;

        let last = b.float_size(length - 1)?;
        let is_needed = b.less(sample_indices, sample_count)?;
        let is_near_image = b.equal(position, b.clamp(position, -1.0, b.add(last, 1.0)?)?)?;
        let is_counted = b.binary(Binary::And, is_needed, is_near_image)?;
        let share = b.select(is_counted, b.div(1.0, b.max(sample_count, 1.0)?)?, 0.0)?;

        let position = b.clamp(position, 0.0, last)?;
        let below = b.unary(Unary::Floor, position)?;
        let above = b.unary(Unary::Ceil, position)?;
        let weight_above = b.mul(b.sub(position, below)?, share)?;
        let weight_below = b.sub(share, weight_above)?;
        Ok(vec![Tap { index: below, weight: weight_below }, Tap { index: above, weight: weight_above }])
    }
}

/// For each element of a flattened shape `dims`, its index along `axis` times `step`.
fn flat_coordinates(b: &Builder, dtype: DType, dims: &[Dim], axis: usize, step: i64) -> Result<ValueId> {
    let line = b.lay_along(b.mul(b.iota(dtype, dims[axis].clone())?, step as f64)?, axis, dims.len())?;
    b.flatten(b.broadcast_to(line, dims.to_vec())?)
}

/// The pixels on both sides of `position`, along an axis of `length`. One that is outside has no weight.
fn linear_taps(b: &Builder, position: ValueId, length: &Dim) -> Result<Vec<Tap>> {
    let below = b.unary(Unary::Floor, position)?;
    let last = b.cast(b.float_size(length - 1)?, b.dtype(position))?;
    let mut taps = Vec::new();
    for pixel in [below, b.add(below, 1.0)?] {
        let clamped = b.clamp(pixel, 0.0, last)?;
        let weight = b.sub(1.0, b.unary(Unary::Abs, b.sub(position, pixel)?)?)?;
        let index = b.cast(clamped, DType::I32)?;
        taps.push(Tap { index, weight: b.select(b.equal(clamped, pixel)?, weight, 0.0)? });
    }
    Ok(taps)
}

//! Sampling images at computed positions.

use super::Builder;
use crate::Result;
use crate::ir::{DType, Dim, Tensor, ValueId, element_count};
use crate::prim::{Binary, Interpolation, PadMode, Reduction, Unary, Window};

impl Builder {
    pub fn float_size(&self, size: impl Into<Dim>) -> Result<ValueId> {
        self.cast(self.sizes(DType::I32, &[], vec![size.into()])?, DType::F32)
    }

    /// Reads an axis of fixed length at `positions`, by a product with a matrix. A `scale` below 1 widens the filter.
    /// Taps outside the axis read its edge, unless they are `excluded`.
    pub fn resample(
        &self,
        x: ValueId,
        axis: usize,
        positions: &[f32],
        filter: Interpolation,
        scale: f32,
        excluded: bool,
    ) -> Result<ValueId> {
        let (length, dtype) = (self.dims(x)[axis].known().unwrap_or(1).max(1), self.dtype(x));
        let shape = [length as usize, positions.len()];
        let mut matrix = vec![0.0; element_count(DType::F32, &shape)?];
        let reach = ((2.0 / scale).ceil() as i64).min(4 * length);
        for (column, &at) in positions.iter().enumerate() {
            let nearest = (at as i64).clamp(-length, 2 * length);
            let taps = (nearest - reach - 1..=nearest + reach + 1).filter(|tap| !excluded || (0..length).contains(tap));
            let weights: Vec<(i64, f32)> = taps.map(|tap| (tap, filter.weight((tap as f32 - at) * scale))).collect();
            let total = Some(weights.iter().map(|(_, weight)| weight).sum::<f32>())
                .filter(|total| *total != 0.0)
                .unwrap_or(1.0);
            weights.into_iter().for_each(|(tap, weight)| {
                matrix[tap.clamp(0, length - 1) as usize * shape[1] + column] += weight / total
            });
        }
        if !dtype.is_float() {
            unsupported!("this kind of resizing needs floats");
        }
        self.along(x, axis, |x| self.matmul(x, self.cast(self.constant(Tensor::new(&shape, matrix.clone())?), dtype)?))
    }

    /// For each position of a window over a tensor of the spatial sizes `space`, and each tap: the index of the pixel
    /// that it reads, or the count of pixels for padding. The axes are the positions, and then all taps.
    pub fn window_indices(&self, window: &Window, space: &[Dim], ceil: bool) -> Result<ValueId> {
        let (positions, pads, count) = (window.positions(space, ceil)?, window.pads(space), space.len());
        let size = |size: &Dim| self.sizes(DType::I32, &[], vec![size.clone()]);
        let (mut index, mut is_inside) = (self.scalar(DType::I32, 0.0)?, self.scalar(DType::Bool, 1.0)?);
        for (axis, length) in space.iter().enumerate() {
            let steps = |count_along: Dim, by: i64, at| {
                self.lay_along(self.mul(self.iota(DType::I32, count_along)?, by as f64)?, at, 2 * count)
            };
            let starts = self.sub(steps(positions[axis].clone(), window.strides[axis], axis)?, size(&pads[axis].0)?)?;
            let at = self.add(starts, steps(window.kernel[axis].into(), window.dilations[axis], count + axis)?)?;
            is_inside =
                self.binary(Binary::And, is_inside, self.equal(at, self.clamp(at, 0.0, size(&(length - 1))?)?)?)?;
            index = self.add(self.mul(index, size(length)?)?, at)?;
        }
        let taps = window.kernel.iter().fold(Dim::ONE, |all, &size| all * size);
        self.reshape(self.select(is_inside, index, size(&Dim::product(space))?)?, [positions, vec![taps]].concat())
    }

    /// What a window covers at each position, with `fill` for padding. An axis of taps follows the spatial axes.
    pub fn patches(&self, x: ValueId, window: &Window, ceil: bool, fill: f64) -> Result<(ValueId, ValueId)> {
        let (ty, layout) = (self.ty(x), window.layout);
        let (batch, space, channels) = layout.split(&ty)?;
        let pixels = self.reshape(x, layout.join(batch.clone(), vec![Dim::product(space)], channels.clone()))?;
        let pads = layout.join((Dim::ZERO, Dim::ZERO), vec![(Dim::ZERO, Dim::ONE)], (Dim::ZERO, Dim::ZERO));
        let padded = self.pad(pixels, pads, PadMode::Constant, Some(self.scalar(ty.dtype, fill)?))?;
        let indices = self.window_indices(window, space, ceil)?;
        Ok((self.gather(padded, indices, layout.spatial_axes(3).start, 0)?, indices))
    }

    /// For max pooling, the index of the first largest pixel under each window, within its image.
    pub fn largest_pixels(&self, x: ValueId, window: &Window, ceil: bool) -> Result<ValueId> {
        let (patches, indices) = self.patches(x, window, ceil, f64::NEG_INFINITY)?;
        let spatial = window.layout.spatial_axes(self.rank(x));
        let is_largest = self.equal(patches, self.reduce(Reduction::Max, patches, &[spatial.end as i64], true)?)?;
        let indices = self.lay_along(indices, spatial.start, self.rank(patches))?;
        self.reduce(
            Reduction::Min,
            self.select(is_largest, indices, f64::from(i32::MAX))?,
            &[spatial.end as i64],
            false,
        )
    }

    /// TensorFlow's `CropAndResize`. A box is `[y1, x1, y2, x2]`, from 0 at the first pixel to 1 at the last.
    pub fn crop_and_resize(
        &self,
        [images, boxes, owners]: [ValueId; 3],
        sizes: &[Dim],
        is_nearest: bool,
        outside: f64,
    ) -> Result<ValueId> {
        let (dims, images) = (self.dims(images), self.cast(images, DType::F32)?);
        ensure!(dims.len() == 4 && sizes.len() == 2 && self.rank(boxes) == 2, "needs images, boxes and two sizes");
        let edges = self.split(boxes, 1, &[Dim::ONE; 4])?;
        let positions = |axis: usize| {
            let (start, end, last) = (edges[axis], edges[axis + 2], self.float_size(&dims[axis + 1] - 1)?);
            let step =
                self.div(self.mul(self.sub(end, start)?, last)?, self.float_size((&sizes[axis] - 1).greatest(1))?)?;
            let spread =
                self.add(self.mul(start, last)?, self.mul(self.iota(DType::F32, sizes[axis].clone())?, step)?)?;
            let is_single = self.sizes(DType::Bool, &[], vec![sizes[axis].is_equal(1)])?;
            let at = self.select(is_single, self.mul(self.mul(self.add(start, end)?, 0.5)?, last)?, spread)?;
            let at = self.unsqueeze(at, &[2 - axis as i64])?;
            let kept = self.clamp(at, 0.0, last)?;
            Ok::<_, crate::Error>((kept, self.equal(kept, at)?))
        };
        let ((y, has_row), (x, has_column)) = (positions(0)?, positions(1)?);
        let owners = self.lay_along(owners, 0, 3)?;
        let pixel = |y, x| self.pick(images, &[owners, y, x]);
        let between = |at, value: &dyn Fn(ValueId) -> Result<ValueId>| {
            if is_nearest {
                return value(self.unary(Unary::Floor, self.add(at, 0.5)?)?);
            }
            let below = self.unary(Unary::Floor, at)?;
            let (low, high) = (value(below)?, value(self.unary(Unary::Ceil, at)?)?);
            self.add(low, self.mul(self.sub(high, low)?, self.unsqueeze(self.sub(at, below)?, &[-1])?)?)
        };
        let sampled = between(y, &|y| between(x, &|x| pixel(y, x)))?;
        self.select(self.unsqueeze(self.binary(Binary::And, has_row, has_column)?, &[-1])?, sampled, outside)
    }
}

//! Sampling images at computed positions.

use tensorlathe_ir::prim::{Binary, PadMode, Reduction, Unary, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

impl Builder {
    /// A size as a `float32` scalar.
    pub fn float_size(&self, size: impl Into<Dim>) -> Result<ValueId> {
        self.cast(self.sizes(DType::I32, &[], vec![size.into()])?, DType::F32)
    }

    /// For each position of a window over a tensor of the spatial sizes `space`, and each tap: the index of the pixel
    /// that it reads, or the count of pixels for padding. The axes are the positions, and then all taps.
    pub fn window_indices(&self, window: &Window, space: &[Dim], ceil: bool) -> Result<ValueId> {
        let positions = window.positions(space, ceil)?;
        let pads = window.pads(space);
        let spatial_rank = space.len();
        let scalar = |size: &Dim| self.sizes(DType::I32, &[], vec![size.clone()]);
        // Until the end there is one axis for the positions along each spatial axis, and then one for the taps along
        // each.
        let multiples = |count: Dim, step: i64, axis| {
            self.lay_along(self.mul(self.iota(DType::I32, count)?, step as f64)?, axis, 2 * spatial_rank)
        };
        let mut index = self.scalar(DType::I32, 0.0)?;
        let mut is_in_image = self.scalar(DType::Bool, 1.0)?;
        for (axis, length) in space.iter().enumerate() {
            let (pad_before, _) = &pads[axis];
            let starts =
                self.sub(multiples(positions[axis].clone(), window.strides[axis], axis)?, scalar(pad_before)?)?;
            let offsets = multiples(window.kernel[axis].into(), window.dilations[axis], spatial_rank + axis)?;
            let coordinates = self.add(starts, offsets)?;
            let clamped = self.clamp(coordinates, 0.0, scalar(&(length - 1))?)?;
            is_in_image = self.binary(Binary::And, is_in_image, self.equal(coordinates, clamped)?)?;
            index = self.add(self.mul(index, scalar(length)?)?, coordinates)?;
        }
        let taps = window.kernel.iter().fold(Dim::ONE, |product, &size| product * size);
        let index = self.select(is_in_image, index, scalar(&Dim::product(space))?)?;
        self.reshape(index, [positions, vec![taps]].concat())
    }

    /// What a window covers at each position, with `fill` for padding. An axis of taps follows the spatial axes.
    /// Also gives the [`Self::window_indices`].
    pub fn patches(&self, x: ValueId, window: &Window, ceil: bool, fill: f64) -> Result<(ValueId, ValueId)> {
        let ty = self.ty(x);
        let layout = window.layout;
        let (batch, space, channels) = layout.split(&ty)?;
        let pixels = self.reshape(x, layout.join(batch.clone(), vec![Dim::product(space)], channels.clone()))?;
        // One more pixel holds `fill`, and all taps in the padding read it.
        let pads = layout.join((Dim::ZERO, Dim::ZERO), vec![(Dim::ZERO, Dim::ONE)], (Dim::ZERO, Dim::ZERO));
        let padded = self.pad(pixels, pads, PadMode::Constant, Some(self.scalar(ty.dtype, fill)?))?;
        let indices = self.window_indices(window, space, ceil)?;
        Ok((self.gather(padded, indices, layout.spatial_axes(3).start, 0)?, indices))
    }

    /// For max pooling, the index of the first largest pixel under each window, within its image.
    pub fn largest_pixels(&self, x: ValueId, window: &Window, ceil: bool) -> Result<ValueId> {
        let (patches, indices) = self.patches(x, window, ceil, f64::NEG_INFINITY)?;
        let spatial = window.layout.spatial_axes(self.rank(x));
        let tap_axis = spatial.end as i64;
        let is_largest = self.equal(patches, self.reduce(Reduction::Max, patches, &[tap_axis], true)?)?;
        let indices = self.lay_along(indices, spatial.start, self.rank(patches))?;
        let candidates = self.select(is_largest, indices, f64::from(i32::MAX))?;
        self.reduce(Reduction::Min, candidates, &[tap_axis], false)
    }

    /// Adds each element of each window to the pixel that it stands for. `x` is `[batch, channels and taps, positions]`.
    pub fn col2im(&self, x: ValueId, window: &Window, space: Vec<Dim>) -> Result<ValueId> {
        let [batch, rows, positions] = &self.dims(x)[..] else { bail!("its input must have 3 axes") };
        let pixel_indices = self.window_indices(window, &space, false)?;
        let kernel_size = self.dims(pixel_indices).remove(space.len());
        let channels = rows / &kernel_size;
        let columns = self.reshape(x, vec![batch * &channels, kernel_size.clone(), positions.clone()])?;
        let pixel_indices = self.reshape(pixel_indices, vec![positions.clone(), kernel_size])?;
        // One more sum takes what falls on the padding, and is dropped.
        let pixel_count = Dim::product(&space);
        let sums =
            self.segments(self.transpose(columns, &[2, 1, 0])?, pixel_indices, &pixel_count + 1, Reduction::Sum)?;
        let pixels = self.narrow(sums, 0, 0, pixel_count)?;
        self.reshape(self.transpose(pixels, &[1, 0])?, [vec![batch.clone(), channels], space].concat())
    }

    /// TensorFlow's `CropAndResize`. A box is `[y1, x1, y2, x2]`, from 0 at the first pixel to 1 at the last.
    /// `owners` has the index of each box's image. Samples that lie off the image get the value `outside`.
    ///
    /// See <https://www.tensorflow.org/api_docs/python/tf/raw_ops/CropAndResize>.
    pub fn crop_and_resize(
        &self,
        [images, boxes, owners]: [ValueId; 3],
        sizes: &[Dim],
        is_nearest: bool,
        outside: f64,
    ) -> Result<ValueId> {
        let dims = self.dims(images);
        let images = self.cast(images, DType::F32)?;
        ensure!(dims.len() == 4 && sizes.len() == 2 && self.rank(boxes) == 2, "needs images, boxes and two sizes");
        let edges = self.split(boxes, 1, &[Dim::ONE; 4])?;
        let positions = |axis: usize| -> Result<(ValueId, ValueId)> {
            let last = self.float_size(&dims[axis + 1] - 1)?;
            let positions = self.crop_positions(edges[axis], edges[axis + 2], last, &sizes[axis])?;
            // Rows and columns broadcast together to `[boxes, rows, columns]`.
            let positions = self.unsqueeze(positions, &[2 - axis as i64])?;
            let clamped = self.clamp(positions, 0.0, last)?;
            Ok((clamped, self.equal(clamped, positions)?))
        };
        let (y, has_row) = positions(0)?;
        let (x, has_column) = positions(1)?;
        let owners = self.lay_along(owners, 0, 3)?;
        let pixel = |y, x| self.pick(images, &[owners, y, x]);
        let interpolate = |position, read: &dyn Fn(ValueId) -> Result<ValueId>| {
            if is_nearest {
                return read(self.unary(Unary::Floor, self.add(position, 0.5)?)?);
            }
            let below = self.unary(Unary::Floor, position)?;
            let low = read(below)?;
            let high = read(self.unary(Unary::Ceil, position)?)?;
            self.add(low, self.mul(self.sub(high, low)?, self.unsqueeze(self.sub(position, below)?, &[-1])?)?)
        };
        let sampled = interpolate(y, &|y| interpolate(x, &|x| pixel(y, x)))?;
        self.select(self.unsqueeze(self.binary(Binary::And, has_row, has_column)?, &[-1])?, sampled, outside)
    }

    /// For each box, `count` evenly spaced positions from `start` to `end`, on an axis whose last pixel is at `last`.
    /// A single position lies in the middle.
    fn crop_positions(&self, start: ValueId, end: ValueId, last: ValueId, count: &Dim) -> Result<ValueId> {
        let extent = self.mul(self.sub(end, start)?, last)?;
        let step = self.div(extent, self.float_size((count - 1).greatest(1))?)?;
        let spaced = self.add(self.mul(start, last)?, self.mul(self.iota(DType::F32, count.clone())?, step)?)?;
        let is_single = self.sizes(DType::Bool, &[], vec![count.is_equal(1)])?;
        let middle = self.mul(self.mul(self.add(start, end)?, 0.5)?, last)?;
        self.select(is_single, middle, spaced)
    }
}

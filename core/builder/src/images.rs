//! Sampling images at computed positions.

use tensorlathe_ir::prim::{Binary, PadMode, Reduction, Unary, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

impl Builder {
    pub fn float_size(&self, size: impl Into<Dim>) -> Result<ValueId> {
        self.cast(self.sizes(DType::I32, &[], vec![size.into()])?, DType::F32)
    }

    /// For each position of a window over a tensor of the spatial sizes `space`, and each tap: the index of the pixel
    /// that it reads, or the count of pixels for padding. The axes are the positions, and then all taps.
    pub fn window_indices(&self, window: &Window, space: &[Dim], ceil: bool) -> Result<ValueId> {
        let positions = window.positions(space, ceil)?;
        let pads = window.pads(space);
        let count = space.len();
        let size = |size: &Dim| self.sizes(DType::I32, &[], vec![size.clone()]);
        let mut index = self.scalar(DType::I32, 0.0)?;
        let mut is_inside = self.scalar(DType::Bool, 1.0)?;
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
        let ty = self.ty(x);
        let layout = window.layout;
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
        let dims = self.dims(images);
        let images = self.cast(images, DType::F32)?;
        ensure!(dims.len() == 4 && sizes.len() == 2 && self.rank(boxes) == 2, "needs images, boxes and two sizes");
        let edges = self.split(boxes, 1, &[Dim::ONE; 4])?;
        let positions = |axis: usize| {
            let start = edges[axis];
            let end = edges[axis + 2];
            let last = self.float_size(&dims[axis + 1] - 1)?;
            let step =
                self.div(self.mul(self.sub(end, start)?, last)?, self.float_size((&sizes[axis] - 1).greatest(1))?)?;
            let spread =
                self.add(self.mul(start, last)?, self.mul(self.iota(DType::F32, sizes[axis].clone())?, step)?)?;
            let is_single = self.sizes(DType::Bool, &[], vec![sizes[axis].is_equal(1)])?;
            let at = self.select(is_single, self.mul(self.mul(self.add(start, end)?, 0.5)?, last)?, spread)?;
            let at = self.unsqueeze(at, &[2 - axis as i64])?;
            let kept = self.clamp(at, 0.0, last)?;
            Ok::<_, tensorlathe_ir::Error>((kept, self.equal(kept, at)?))
        };
        let (y, has_row) = positions(0)?;
        let (x, has_column) = positions(1)?;
        let owners = self.lay_along(owners, 0, 3)?;
        let pixel = |y, x| self.pick(images, &[owners, y, x]);
        let between = |at, value: &dyn Fn(ValueId) -> Result<ValueId>| {
            if is_nearest {
                return value(self.unary(Unary::Floor, self.add(at, 0.5)?)?);
            }
            let below = self.unary(Unary::Floor, at)?;
            let low = value(below)?;
            let high = value(self.unary(Unary::Ceil, at)?)?;
            self.add(low, self.mul(self.sub(high, low)?, self.unsqueeze(self.sub(at, below)?, &[-1])?)?)
        };
        let sampled = between(y, &|y| between(x, &|x| pixel(y, x)))?;
        self.select(self.unsqueeze(self.binary(Binary::And, has_row, has_column)?, &[-1])?, sampled, outside)
    }
}

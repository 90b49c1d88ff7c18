//! Sampling images at computed positions.

use super::Builder;
use crate::Result;
use crate::ir::{DType, Dim, ValueId};
use crate::prim::{Binary, Unary};

impl Builder {
    pub fn float_size(&self, size: impl Into<Dim>) -> Result<ValueId> {
        self.cast(self.sizes(DType::I32, &[], vec![size.into()])?, DType::F32)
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

//! The normalisation layers that every format composes the same way.

use tensorlathe_ir::prim::{Layout, Padding, Pool, Pooling, Reduction, Softmax, Unary, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::{Builder, axis_of};

/// In standard deviations. Further from 0, `x * factor` and `mean * factor` would cancel to few digits.
const FARTHEST_FOLDED_MEAN: f64 = 100.0;

impl Builder {
    /// With `log`, the logarithm of the softmax.
    pub fn softmax(&self, x: ValueId, axis: i64, log: bool) -> Result<ValueId> {
        self.along(x, axis_of(axis, self.rank(x))?, |x| self.emit(Softmax { log }, &[x]))
    }

    /// Shifts and scales `x` to mean 0 and variance 1 over `axes`.
    pub fn standardize(&self, x: ValueId, axes: &[i64], epsilon: f64) -> Result<ValueId> {
        self.precisely(x, |x| {
            let centred = self.sub(x, self.reduce(Reduction::Mean, x, axes, true)?)?;
            let variance = self.reduce(Reduction::Mean, self.square(centred)?, axes, true)?;
            self.mul(centred, self.unary(Unary::Rsqrt, self.add(variance, epsilon)?)?)
        })
    }

    /// The mean and the variance over `axes`, which are kept with length 1.
    pub fn moments(&self, x: ValueId, axes: &[i64]) -> Result<(ValueId, ValueId)> {
        let mean = self.reduce(Reduction::Mean, x, axes, true)?;
        let variance = self.reduce(Reduction::Mean, self.square(self.sub(x, mean)?)?, axes, true)?;
        Ok((mean, variance))
    }

    /// Scales `x` to a mean square of 1 over `axes`.
    pub fn rms_normalize(&self, x: ValueId, axes: &[i64], epsilon: f64) -> Result<ValueId> {
        let mean_square = self.reduce(Reduction::Mean, self.square(x)?, axes, true)?;
        self.mul(x, self.unary(Unary::Rsqrt, self.add(mean_square, epsilon)?)?)
    }

    /// A softmax along the last axis, in which a row that is all minus infinity gives zeros.
    pub fn masked_softmax(&self, scores: ValueId) -> Result<ValueId> {
        let is_empty = self.equal(self.reduce(Reduction::Max, scores, &[-1], true)?, f64::NEG_INFINITY)?;
        self.select(is_empty, 0.0, self.softmax(self.select(is_empty, 0.0, scores)?, -1, false)?)
    }

    /// Batch normalisation with stored statistics: vectors of scale, offset, mean and variance along `axis`.
    pub fn batch_norm(&self, x: ValueId, axis: usize, vectors: [ValueId; 4], epsilon: f64) -> Result<ValueId> {
        let dtype = if self.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
        let [scale, offset, mean, variance] = vectors;
        let scale = self.cast(scale, dtype)?;
        let offset = self.cast(offset, dtype)?;
        let mean = self.cast(mean, dtype)?;
        let variance = self.cast(variance, dtype)?;
        let deviation = self.unary(Unary::Sqrt, self.add(variance, epsilon)?)?;
        let factor = self.div(scale, deviation)?;

        let standard_means =
            self.as_constant(self.div(mean, deviation)?).and_then(|means| Some(means.small()?.to_floats()));
        let has_far_mean = standard_means.unwrap_or_default().iter().any(|mean| mean.abs() > FARTHEST_FOLDED_MEAN);
        let along_axis = |vector| self.lay_along(vector, axis, self.rank(x));
        self.precisely(x, |x| {
            if has_far_mean {
                return self.add(self.mul(self.sub(x, along_axis(mean)?)?, along_axis(factor)?)?, along_axis(offset)?);
            }
            let scaled = self.mul(x, along_axis(factor)?)?;
            let shift = self.sub(offset, self.mul(mean, factor)?)?;
            self.add(scaled, along_axis(shift)?)
        })
    }

    /// Local response normalisation: `x / (bias + alpha * sum of squares over neighbouring channels) ^ beta`.
    /// `reach` says how many channels before and after count as neighbours.
    pub fn local_response(
        &self,
        x: ValueId,
        axis: usize,
        reach: (i64, i64),
        [bias, alpha, beta]: [f64; 3],
    ) -> Result<ValueId> {
        let (before, after) = reach;
        let size = before.saturating_add(after).saturating_add(1);
        // The sum over neighbours comes from an average pool that slides along the channels.
        let mean = self.along(self.square(x)?, axis, |squares| {
            let dims = self.dims(squares);
            let Some((channels, pixels)) = dims.split_last() else { bail!("needs channels") };
            let window = Window {
                layout: Layout::ChannelsLast,
                kernel: vec![size],
                strides: vec![1],
                dilations: vec![1],
                padding: Padding::Explicit(vec![reach]),
            };
            let rows = self.reshape(squares, vec![Dim::product(pixels), channels.clone(), Dim::ONE])?;
            let pool = Pool { kind: Pooling::AverageWithPadding, window, ceil: false };
            self.reshape(self.emit(pool, &[rows])?, dims)
        })?;
        self.div(x, self.pow(self.add(self.mul(mean, alpha * size as f64)?, bias)?, beta)?)
    }
}

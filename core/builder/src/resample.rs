//! Reads an axis between its elements, as a weighted sum of the taps around each position. Sizes and positions may
//! be computed while running, and the cost is that of the taps.

use std::f64::consts::PI;

use tensorlathe_ir::prim::{Binary, Reduction, Rounding, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

/// Closer to 0 than this, the Lanczos quotient is taken to be 1. At 0 it could not be computed.
const LANCZOS_CENTRE: f64 = 1e-3;

/// How much a tap counts, by its distance from the position that is read.
#[derive(Clone, Copy)]
pub enum Filter {
    Box,
    Triangle,
    /// Keys' cubic convolution, with its parameter `a`.
    Cubic(f64),
    /// Mitchell and Netravali's cubic, with B and C a third each.
    Mitchell,
    /// With a standard deviation of a half, and cut off at three of those.
    Gaussian,
    /// With this many lobes.
    Lanczos(f64),
}

/// What becomes of taps that lie outside the axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Outside {
    /// They read the nearest element.
    ReadsEdge,
    /// They get no weight.
    Excluded,
}

impl Filter {
    /// The distance from which on the weight is 0.
    fn radius(self) -> f64 {
        match self {
            Self::Box | Self::Triangle => 1.0,
            Self::Gaussian => 1.5,
            Self::Cubic(_) | Self::Mitchell => 2.0,
            Self::Lanczos(lobes) => lobes,
        }
    }

    /// The weights, not yet normalised, of taps at each `float32` distance.
    fn weights(self, b: &Builder, distance: ValueId) -> Result<ValueId> {
        // The coefficients start with that of the highest power.
        let polynomial = |[highest, rest @ ..]: [f64; 4]| {
            let start = b.scalar(DType::F32, highest)?;
            rest.into_iter().try_fold(start, |sum, coefficient| b.add(b.mul(sum, distance)?, coefficient))
        };
        let two_pieces = |near, far| b.select(b.less(distance, 1.0)?, polynomial(near)?, polynomial(far)?);
        let within_radius = match self {
            Self::Box => b.mul(b.add(b.unary(Unary::Sign, b.sub(0.5, distance)?)?, 1.0)?, 0.5)?,
            Self::Triangle => b.sub(1.0, distance)?,
            Self::Cubic(a) => two_pieces([a + 2.0, -a - 3.0, 0.0, 1.0], [a, -5.0 * a, 8.0 * a, -4.0 * a])?,
            Self::Mitchell => {
                two_pieces([7.0 / 6.0, -2.0, 0.0, 8.0 / 9.0], [-7.0 / 18.0, 2.0, -10.0 / 3.0, 16.0 / 9.0])?
            }
            Self::Gaussian => b.unary(Unary::Exp, b.mul(b.square(distance)?, -2.0)?)?,
            Self::Lanczos(lobes) => {
                let is_central = b.less(distance, LANCZOS_CENTRE)?;
                let angle = b.mul(b.max(distance, LANCZOS_CENTRE)?, PI)?;
                let sines = b.mul(b.unary(Unary::Sin, angle)?, b.unary(Unary::Sin, b.div(angle, lobes)?)?)?;
                b.select(is_central, 1.0, b.div(b.mul(sines, lobes)?, b.square(angle)?)?)?
            }
        };
        b.select(b.less(distance, self.radius())?, within_radius, 0.0)
    }
}

impl Builder {
    /// Reads `x` at a `float32` vector of positions along `axis`. The scalar `stretch`, which is at least 1, widens
    /// the filter against aliasing. The weights of each position add up to 1.
    pub fn resample(
        &self,
        x: ValueId,
        axis: usize,
        positions: ValueId,
        filter: Filter,
        stretch: ValueId,
        outside: Outside,
    ) -> Result<ValueId> {
        let length = self.dims(x).remove(axis);
        let positions = self.unsqueeze(positions, &[1])?;
        let reach = self.mul(stretch, filter.radius())?;
        let mut first_tap = self.unary(Unary::Ceil, self.sub(positions, reach)?)?;
        let mut tap_count = self.taps_across(self.mul(reach, 2.0)?)?;
        if outside == Outside::Excluded {
            first_tap = self.max(first_tap, 0.0)?;
            tap_count = tap_count.least(&length);
        }
        let taps = self.add(first_tap, self.iota(DType::F32, tap_count)?)?;
        let distances = self.mul(self.unary(Unary::Abs, self.sub(taps, positions)?)?, self.div(1.0, stretch)?)?;
        let mut weights = filter.weights(self, distances)?;
        if outside == Outside::Excluded {
            weights = self.select(self.less(taps, self.float_size(length)?)?, weights, 0.0)?;
        }
        let totals = self.reduce(Reduction::Sum, weights, &[1], true)?;
        let divisors = self.select(self.equal(totals, 0.0)?, 1.0, totals)?;
        self.weighted_taps(x, axis, taps, self.div(weights, divisors)?)
    }

    /// Gives `size` elements along `axis`, each the mean of what a span of `width` elements covers, in part or whole.
    pub fn resample_areas(&self, x: ValueId, axis: usize, size: Dim, width: ValueId) -> Result<ValueId> {
        let indices = self.unsqueeze(self.iota(DType::F32, size)?, &[1])?;
        let starts = self.mul(indices, width)?;
        let ends = self.mul(self.add(indices, 1.0)?, width)?;
        let taps = self.add(self.unary(Unary::Floor, starts)?, self.iota(DType::F32, self.taps_across(width)?)?)?;
        let covered = self.sub(self.min(ends, self.add(taps, 1.0)?)?, self.max(starts, taps)?)?;
        self.weighted_taps(x, axis, taps, self.div(self.max(covered, 0.0)?, width)?)
    }

    /// Reads the element that lies nearest to each position.
    pub fn resample_nearest(&self, x: ValueId, axis: usize, positions: ValueId, rounding: Rounding) -> Result<ValueId> {
        let nearest = match rounding {
            Rounding::Floor => self.unary(Unary::Floor, positions)?,
            Rounding::Ceil => self.unary(Unary::Ceil, positions)?,
            Rounding::HalfDown => self.unary(Unary::Ceil, self.sub(positions, 0.5)?)?,
            Rounding::HalfUp => self.unary(Unary::Floor, self.add(positions, 0.5)?)?,
        };
        self.gather_clamped(x, axis, nearest)
    }

    /// Puts `fill` into the slices along `axis` whose `positions` lie outside the range from 0 to `last`.
    pub fn fill_outside(
        &self,
        x: ValueId,
        axis: usize,
        positions: ValueId,
        last: ValueId,
        fill: f64,
    ) -> Result<ValueId> {
        let is_outside = self.binary(Binary::Or, self.less(positions, 0.0)?, self.less(last, positions)?)?;
        self.select(self.lay_along(is_outside, axis, self.rank(x))?, fill, x)
    }

    /// The most elements that a span of this width can touch.
    fn taps_across(&self, width: ValueId) -> Result<Dim> {
        let whole = self.cast(self.unary(Unary::Ceil, width)?, DType::I32)?;
        Ok(self.read_sizes(whole)?.remove(0) + 1)
    }

    /// Gathers at `taps`, which are whole numbers in a float type. Those outside the axis read its edge.
    fn gather_clamped(&self, x: ValueId, axis: usize, taps: ValueId) -> Result<ValueId> {
        let last = self.float_size(self.dims(x).remove(axis) - 1)?;
        self.gather(x, self.cast(self.clamp(taps, 0.0, last)?, DType::I32)?, axis, 0)
    }

    /// Adds up the taps by their weights. Both are matrices, with a row for each element of the result along `axis`.
    fn weighted_taps(&self, x: ValueId, axis: usize, taps: ValueId, weights: ValueId) -> Result<ValueId> {
        if !self.dtype(x).is_float() {
            unsupported!("this kind of resizing needs floats");
        }
        let mut dims = self.dims(x);
        ensure!(!dims[axis].is(0), "cannot resize an empty axis of {}", self.ty(x));
        // With three axes, the taps make four, which every target takes.
        let x =
            self.reshape(x, vec![Dim::product(&dims[..axis]), dims[axis].clone(), Dim::product(&dims[axis + 1..])])?;
        dims[axis] = self.dims(taps).remove(0);
        let sums = self.precisely(x, |x| {
            let weights = self.lay_along(self.cast(weights, self.dtype(x))?, 1, 4)?;
            self.reduce(Reduction::Sum, self.mul(self.gather_clamped(x, 1, taps)?, weights)?, &[2], false)
        })?;
        self.reshape(sums, dims)
    }
}

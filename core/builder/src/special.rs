//! Functions that no primitive computes, in terms of those that do.

use std::f64::consts::{FRAC_PI_2, PI};

use tensorlathe_ir::prim::{Binary, CumSum, Random, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::Builder;

/// From this magnitude on, `asinh` takes `sqrt(x² + 1)` to be `|x|`, so that the square cannot overflow.
const ASINH_LARGE: f64 = 1e9;

impl Builder {
    /// `sqrt(1 - x²)`.
    fn cosine_of_sine(&self, x: ValueId) -> Result<ValueId> {
        self.unary(Unary::Sqrt, self.mul(self.sub(1.0, x)?, self.add(x, 1.0)?)?)
    }

    /// By the half-angle formula, `2 atan(x / (1 + sqrt(1 - x²)))`.
    pub fn asin(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| {
            self.mul(self.unary(Unary::Atan, self.div(x, self.add(self.cosine_of_sine(x)?, 1.0)?)?)?, 2.0)
        })
    }

    pub fn acos(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| self.sub(FRAC_PI_2, self.asin(x)?))
    }

    /// The angle of the point `(x, y)`.
    pub fn atan2(&self, y: ValueId, x: ValueId) -> Result<ValueId> {
        let is_left = self.less(x, 0.0)?;
        let is_below = self.less(y, 0.0)?;
        let slope = self.select(self.equal(y, 0.0)?, y, self.div(y, self.unary(Unary::Abs, x)?)?)?;
        let angle = self.unary(Unary::Atan, slope)?;
        // In the left half-plane, the angle is measured back from π or -π.
        let half_turn = self.select(is_below, -PI, self.scalar(self.dtype(x), PI)?)?;
        let angle = self.select(is_left, self.sub(half_turn, angle)?, angle)?;
        let over_squared_radius = |numerator| self.div(numerator, self.add(self.square(x)?, self.square(y)?)?);
        let slope_by_y = || over_squared_radius(x);
        let slope_by_x = || over_squared_radius(self.unary(Unary::Neg, y)?);
        self.with_slopes(angle, &[(y, &slope_by_y), (x, &slope_by_x)])
    }

    /// `sign(x) * log1p(|x| + x² / (1 + sqrt(x² + 1)))`.
    pub fn asinh(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| {
            let magnitude = self.unary(Unary::Abs, x)?;
            let square = self.square(self.clamp(x, -ASINH_LARGE, ASINH_LARGE)?)?;
            let denominator = self.add(self.unary(Unary::Sqrt, self.add(square, 1.0)?)?, 1.0)?;
            let rest = self.select(self.less(magnitude, ASINH_LARGE)?, self.div(square, denominator)?, magnitude)?;
            let y = self.mul(self.unary(Unary::Sign, x)?, self.log1p(self.add(magnitude, rest)?)?)?;
            self.with_slopes(y, &[(x, &|| self.div(1.0, self.cosh(y)?))])
        })
    }

    /// `log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))`.
    pub fn acosh(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| {
            let below = self.sub(x, 1.0)?;
            let above = self.add(x, 1.0)?;
            self.log1p(self.add(below, self.mul(self.unary(Unary::Sqrt, below)?, self.unary(Unary::Sqrt, above)?)?)?)
        })
    }

    /// `(log1p(x) - log1p(-x)) / 2`.
    pub fn atanh(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| self.mul(self.sub(self.log1p(x)?, self.log1p(self.unary(Unary::Neg, x)?)?)?, 0.5))
    }

    /// `log(exp(a) + exp(b))`.
    pub fn log_add_exp(&self, a: ValueId, b: ValueId) -> Result<ValueId> {
        // The difference of equal infinities is NaN, so equal terms are treated apart.
        let gap = self.select(self.equal(a, b)?, 0.0, self.unary(Unary::Abs, self.sub(a, b)?)?)?;
        let correction = self.keeping_nan(gap, self.log1p(self.unary(Unary::Exp, self.unary(Unary::Neg, gap)?)?)?)?;
        let share = |term, other| self.unary(Unary::Sigmoid, self.sub(term, other)?);
        self.with_slopes(self.add(self.max(a, b)?, correction)?, &[(a, &|| share(a, b)), (b, &|| share(b, a))])
    }

    /// `result`, or NaN where `x` is. LiteRT's `exp` makes 0 of NaN.
    pub fn keeping_nan(&self, x: ValueId, result: ValueId) -> Result<ValueId> {
        self.select(self.equal(x, x)?, result, x)
    }

    pub fn silu(&self, x: ValueId) -> Result<ValueId> {
        self.mul(x, self.unary(Unary::Sigmoid, x)?)
    }

    /// For each row of `logits`, `count` classes drawn from their softmax.
    pub fn multinomial(&self, logits: ValueId, count: Dim, dtype: DType) -> Result<ValueId> {
        let [rows, _] = &self.dims(logits)[..] else { bail!("its logits must be a matrix") };
        let probabilities = self.unsqueeze(self.softmax(self.cast(logits, DType::F32)?, 1, false)?, &[1])?;
        let cumulative = self.emit(CumSum { axis: 2, exclusive: false, reverse: false }, &[probabilities])?;
        let draws = self.emit(Random { normal: false, dims: vec![rows.clone(), count, Dim::ONE] }, &[])?;
        // A draw's class is the number of cumulative probabilities that it has passed.
        let total = self.reduce(Reduction::Max, cumulative, &[2], true)?;
        let is_past = self.binary(Binary::LessEqual, cumulative, self.mul(draws, total)?)?;
        self.cast(self.reduce(Reduction::Sum, self.cast(is_past, DType::I32)?, &[2], false)?, dtype)
    }

    /// Shifts integers by `bits`, which are `int32` and not negative. To the right, the sign is kept.
    pub fn shift(&self, mut x: ValueId, bits: ValueId, to_left: bool) -> Result<ValueId> {
        let dtype = self.dtype(x);
        ensure!(dtype.is_integer(), "needs integers, not {}", self.ty(x));
        let width = 8 * dtype.size();
        let op = if to_left { Binary::Mul } else { Binary::FloorDiv };
        // The shift is taken in three steps, so that each factor fits the type.
        let powers = (0..width / 2).map(|exponent| 1 << exponent).collect();
        let powers = self.constant(Tensor::from_ints(dtype, &[width / 2], powers)?);
        let mut remaining = self.min(self.cast(bits, DType::I32)?, width as f64)?;
        for _ in 0..3 {
            let step = self.min(remaining, (width / 2 - 1) as f64)?;
            if self.splat(step) != Some(0.0) {
                x = self.binary(op, x, self.gather(powers, step, 0, 0)?)?;
            }
            remaining = self.sub(remaining, step)?;
        }
        // Even if no step was taken, the result has the shape that `x` and `bits` broadcast to.
        let broadcast = self.add(x, self.filled(dtype, 0.0, self.dims(bits))?)?;
        Ok(if self.ty(broadcast) == self.ty(x) { x } else { broadcast })
    }
}

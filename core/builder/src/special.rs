//! Functions that no primitive computes, in terms of those that do.

use std::f64::consts::{FRAC_PI_2, PI};

use tensorlathe_ir::prim::{Binary, CumSum, Random, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::Builder;

impl Builder {
    fn cosine_of_sine(&self, x: ValueId) -> Result<ValueId> {
        self.unary(Unary::Sqrt, self.mul(self.sub(1.0, x)?, self.add(x, 1.0)?)?)
    }

    pub fn asin(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| {
            self.mul(self.unary(Unary::Atan, self.div(x, self.add(self.cosine_of_sine(x)?, 1.0)?)?)?, 2.0)
        })
    }

    pub fn acos(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| self.sub(FRAC_PI_2, self.asin(x)?))
    }

    pub fn atan2(&self, y: ValueId, x: ValueId) -> Result<ValueId> {
        let is_left = self.less(x, 0.0)?;
        let is_below = self.less(y, 0.0)?;
        let slope = self.select(self.equal(y, 0.0)?, y, self.div(y, self.unary(Unary::Abs, x)?)?)?;
        let angle = self.unary(Unary::Atan, slope)?;
        let angle = self.select(
            is_left,
            self.sub(self.select(is_below, -PI, self.scalar(self.dtype(x), PI)?)?, angle)?,
            angle,
        )?;
        let share = |own| self.div(own, self.add(self.square(x)?, self.square(y)?)?);
        self.with_slopes(angle, &[(y, &|| share(x)), (x, &|| share(self.unary(Unary::Neg, y)?))])
    }

    pub fn asinh(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| {
            let size = self.unary(Unary::Abs, x)?;
            let square = self.square(self.clamp(x, -1e9, 1e9)?)?;
            let root = self.add(self.unary(Unary::Sqrt, self.add(square, 1.0)?)?, 1.0)?;
            let rest = self.select(self.less(size, 1e9)?, self.div(square, root)?, size)?;
            let y = self.mul(self.unary(Unary::Sign, x)?, self.log1p(self.add(size, rest)?)?)?;
            self.with_slopes(y, &[(x, &|| self.div(1.0, self.cosh(y)?))])
        })
    }

    pub fn acosh(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| {
            let below = self.sub(x, 1.0)?;
            let above = self.add(x, 1.0)?;
            self.log1p(self.add(below, self.mul(self.unary(Unary::Sqrt, below)?, self.unary(Unary::Sqrt, above)?)?)?)
        })
    }

    pub fn atanh(&self, x: ValueId) -> Result<ValueId> {
        self.precisely(x, |x| self.mul(self.sub(self.log1p(x)?, self.log1p(self.unary(Unary::Neg, x)?)?)?, 0.5))
    }

    /// `log(exp(a) + exp(b))`.
    pub fn log_add_exp(&self, a: ValueId, b: ValueId) -> Result<ValueId> {
        let gap = self.select(self.equal(a, b)?, 0.0, self.unary(Unary::Abs, self.sub(a, b)?)?)?;
        let rest = self.keeping_nan(gap, self.log1p(self.unary(Unary::Exp, self.unary(Unary::Neg, gap)?)?)?)?;
        let share = |own, other| self.unary(Unary::Sigmoid, self.sub(own, other)?);
        self.with_slopes(self.add(self.max(a, b)?, rest)?, &[(a, &|| share(a, b)), (b, &|| share(b, a))])
    }

    /// `result`, or NaN where `x` is. LiteRT's `exp` makes 0 of NaN.
    pub fn keeping_nan(&self, x: ValueId, result: ValueId) -> Result<ValueId> {
        self.select(self.equal(x, x)?, result, x)
    }

    pub fn silu(&self, x: ValueId) -> Result<ValueId> {
        self.mul(x, self.unary(Unary::Sigmoid, x)?)
    }

    /// The determinants of the matrices in the last two axes, by Gaussian elimination with row exchanges.
    pub fn determinant(&self, mut x: ValueId) -> Result<ValueId> {
        let dims = self.dims(x);
        let dtype = self.dtype(x);
        let [batch @ .., Dim::Known(size @ 1..=64), _] = &dims[..] else {
            unsupported!("needs square matrices of at most 64 rows")
        };
        let rows = batch.len();
        let mut product = self.filled(dtype, 1.0, [batch, &[Dim::ONE, Dim::ONE]].concat())?;
        for left in (1..=*size).rev() {
            let column = self.narrow(x, rows + 1, 0, 1)?;
            let best = self.arg_reduce(true, self.unary(Unary::Abs, column)?, -2, DType::I32, true)?;
            let is_best = self.equal(self.unsqueeze(self.iota(DType::I32, left.into())?, &[1])?, best)?;
            let lead = self.reduce(Reduction::Sum, self.select(is_best, x, 0.0)?, &[-2], true)?;
            let pivot = self.narrow(lead, rows + 1, 0, 1)?;
            let swapped = self.select(is_best, self.narrow(x, rows, 0, 1)?, x)?;
            product = self.mul(product, self.select(self.equal(best, 0.0)?, pivot, self.unary(Unary::Neg, pivot)?)?)?;
            let factors =
                self.div(self.narrow(swapped, rows + 1, 0, 1)?, self.select(self.equal(pivot, 0.0)?, 1.0, pivot)?)?;
            x = self.narrow(
                self.narrow(self.sub(swapped, self.mul(factors, lead)?)?, rows, 1, left - 1)?,
                rows + 1,
                1,
                left - 1,
            )?;
        }
        self.reshape(product, batch.to_vec())
    }

    /// The inverses of the matrices in the last two axes, by Gauss-Jordan elimination with row exchanges.
    pub fn inverse(&self, x: ValueId) -> Result<ValueId> {
        let dims = self.dims(x);
        let last = crate::axis_of(-2, self.rank(x))? + 1;
        let size = &dims[last];
        let rows = self.unsqueeze(self.iota(DType::I32, dims[last].clone())?, &[1])?;
        let unit = self.broadcast_to(self.cast(self.equal(self.diagonals(x)?, 0.0)?, self.dtype(x))?, dims.clone())?;
        let turn = |state: &[ValueId]| {
            let step = self.unsqueeze(state[0], &[0])?;
            let x = state[1];
            let column = |x| self.gather(x, step, last, 0);
            let is_own = self.equal(rows, step)?;
            let weights = self.select(self.less(rows, step)?, -1.0, self.unary(Unary::Abs, column(x)?)?)?;
            let is_best = self.equal(rows, self.arg_reduce(true, weights, -2, DType::I32, true)?)?;
            let lead = self.reduce(Reduction::Sum, self.select(is_best, x, 0.0)?, &[-2], true)?;
            let lead = self.div(lead, column(lead)?)?;
            let x = self.select(is_best, self.gather(x, step, last - 1, 0)?, x)?;
            let next = self.select(is_own, lead, self.sub(x, self.mul(column(x)?, lead)?)?)?;
            Ok(vec![self.add(state[0], 1.0)?, self.reshape(next, self.dims(state[1]))?])
        };
        let goes_on = |state: &[ValueId]| self.less(state[0], self.sizes(DType::I32, &[], vec![size.clone()])?);
        let start = [self.scalar(DType::I32, 0.0)?, self.concat(&[x, unit], -1)?];
        self.narrow(self.repeat_while(&start, &goes_on, &turn)?[1], last, size, size)
    }

    /// For each row of `logits`, `count` classes drawn from their softmax.
    pub fn multinomial(&self, logits: ValueId, count: Dim, dtype: DType) -> Result<ValueId> {
        let [rows, _] = &self.dims(logits)[..] else { bail!("its logits must be a matrix") };
        let shares = self.unsqueeze(self.softmax(self.cast(logits, DType::F32)?, 1, false)?, &[1])?;
        let ends = self.emit(CumSum { axis: 2, exclusive: false, reverse: false }, &[shares])?;
        let draws = self.emit(Random { normal: false, dims: vec![rows.clone(), count, Dim::ONE] }, &[])?;
        let is_past =
            self.binary(Binary::LessEqual, ends, self.mul(draws, self.reduce(Reduction::Max, ends, &[2], true)?)?)?;
        self.cast(self.reduce(Reduction::Sum, self.cast(is_past, DType::I32)?, &[2], false)?, dtype)
    }

    /// Shifts integers by `bits`, which are `int32` and not negative. To the right, the sign is kept.
    pub fn shift(&self, x: ValueId, bits: ValueId, to_left: bool) -> Result<ValueId> {
        let dtype = self.dtype(x);
        let width = 8 * self.dtype(x).size();
        ensure!(dtype.is_integer(), "needs integers, not {}", self.ty(x));
        // The shift is taken in three steps, so that each factor fits the type.
        let powers =
            self.constant(Tensor::from_ints(dtype, &[width / 2], (0..width / 2).map(|bits| 1 << bits).collect())?);
        let mut x = x;
        let mut left = self.min(self.cast(bits, DType::I32)?, width as f64)?;
        for _ in 0..3 {
            let step = self.min(left, (width / 2 - 1) as f64)?;
            if self.splat(step) != Some(0.0) {
                x = self.binary(
                    if to_left { Binary::Mul } else { Binary::FloorDiv },
                    x,
                    self.gather(powers, step, 0, 0)?,
                )?;
            }
            left = self.sub(left, step)?;
        }
        self.add(x, self.filled(dtype, 0.0, self.dims(bits))?)
            .map(|wide| if self.ty(wide) == self.ty(x) { x } else { wide })
    }
}

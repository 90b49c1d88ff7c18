//! Arithmetic with NumPy's broadcasting, and the functions that every format composes the same way.

use tensorlathe_ir::prim::{ArgReduce, Binary, Cast, Float, MatMul, NanOrder, Reduce, Reduction, Select, Unary};
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

use crate::{Builder, axis_of};

/// A value, or a number that takes the other operand's element type.
#[derive(Clone, Copy)]
pub enum Operand {
    Value(ValueId),
    Number(f64),
}

impl From<ValueId> for Operand {
    fn from(value: ValueId) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

macro_rules! binary_shorthands {
    ($($name:ident => $op:ident),*) => { $(
        pub fn $name(&self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<ValueId> {
            self.binary(Binary::$op, a.into(), b.into())
        }
    )* };
}

impl Builder {
    binary_shorthands!(add => Add, sub => Sub, mul => Mul, div => Div, max => Max, min => Min, pow => Pow);
    binary_shorthands!(less => Less, equal => Equal);

    /// Two operands as values. A number becomes a scalar of the other's element type.
    fn pair(&self, a: Operand, b: Operand) -> Result<[ValueId; 2]> {
        match (a, b) {
            (Operand::Value(a), Operand::Value(b)) => Ok([a, b]),
            (Operand::Value(a), Operand::Number(b)) => Ok([a, self.scalar(self.dtype(a), b)?]),
            (Operand::Number(a), Operand::Value(b)) => Ok([self.scalar(self.dtype(b), a)?, b]),
            (Operand::Number(_), Operand::Number(_)) => bail!("two plain numbers have no element type"),
        }
    }

    /// The operands at one rank, with leading axes of length 1 added as NumPy does.
    fn aligned(&self, operands: &[ValueId]) -> Result<Vec<ValueId>> {
        let rank = operands.iter().map(|&x| self.rank(x)).max().unwrap_or(0);
        operands.iter().map(|&x| self.with_rank(x, rank)).collect()
    }

    pub fn binary(&self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<ValueId> {
        self.emit(op, &self.aligned(&self.pair(a.into(), b.into())?)?)
    }

    pub fn select(&self, condition: ValueId, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<ValueId> {
        let [a, b] = self.pair(a.into(), b.into())?;
        self.emit(Select {}, &self.aligned(&[condition, a, b])?)
    }

    /// Integers get an equivalent of the functions that the primitive defines only for floats, where there is one.
    pub fn unary(&self, op: Unary, x: ValueId) -> Result<ValueId> {
        match op {
            Unary::Relu if self.dtype(x).is_integer() => self.max(x, 0.0),
            Unary::Relu6 if self.dtype(x).is_integer() => self.clamp(x, 0.0, 6.0),
            Unary::Floor | Unary::Ceil | Unary::Round if self.dtype(x).is_integer() => Ok(x),
            _ => self.emit(op, &[x]),
        }
    }

    pub fn cast(&self, x: ValueId, to: DType) -> Result<ValueId> {
        self.emit(Cast { to }, &[x])
    }

    pub fn clamp(&self, x: ValueId, low: impl Into<Operand>, high: impl Into<Operand>) -> Result<ValueId> {
        self.min(self.max(x, low)?, high)
    }

    /// Runs `compute` in at least `float32`. Squares and sums on the way to a result can overflow 16-bit floats.
    pub fn precisely(&self, x: ValueId, compute: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
        let dtype = self.dtype(x);
        let wide = if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype };
        let result = compute(self.cast(x, wide)?)?;
        self.cast(result, dtype)
    }

    /// Folds `op` over one or more values.
    pub fn combine(&self, op: Binary, values: &[ValueId]) -> Result<ValueId> {
        let Some((&first, rest)) = values.split_first() else { bail!("needs at least one input") };
        rest.iter().try_fold(first, |combined, &next| self.binary(op, combined, next))
    }

    /// In two's complement, this is `-1 - x`.
    pub fn bitwise_not(&self, x: ValueId) -> Result<ValueId> {
        self.sub(self.constant(Tensor::from_ints(self.dtype(x), &[], vec![-1])?), x)
    }

    pub fn square(&self, x: ValueId) -> Result<ValueId> {
        self.mul(x, x)
    }

    pub fn not_equal(&self, a: ValueId, b: impl Into<Operand>) -> Result<ValueId> {
        self.unary(Unary::Not, self.equal(a, b)?)
    }

    /// The remainder, with the sign of the dividend.
    pub fn remainder(&self, a: ValueId, b: ValueId) -> Result<ValueId> {
        let magnitude = self.binary(Binary::FloorMod, self.unary(Unary::Abs, a)?, self.unary(Unary::Abs, b)?)?;
        self.select(self.less(a, 0.0)?, self.unary(Unary::Neg, magnitude)?, magnitude)
    }

    /// `log(1 + x)`, corrected for the rounding of `1 + x`.
    pub fn log1p(&self, x: ValueId) -> Result<ValueId> {
        let sum = self.add(x, 1.0)?;
        let log = self.unary(Unary::Log, sum)?;
        let rounded = self.sub(sum, 1.0)?;
        let corrected = self.select(self.equal(sum, 1.0)?, x, self.mul(log, self.div(x, rounded)?)?)?;
        self.with_slopes(self.select(self.less(1.0, x)?, log, corrected)?, &[(x, &|| self.div(1.0, sum))])
    }

    /// `exp(x) - 1`, through `tanh` where the subtraction would cancel.
    pub fn expm1(&self, x: ValueId) -> Result<ValueId> {
        let exp = self.unary(Unary::Exp, x)?;
        let near_zero = self.mul(self.unary(Unary::Tanh, self.mul(x, 0.5)?)?, self.add(exp, 1.0)?)?;
        let y = self.select(self.less(self.unary(Unary::Abs, x)?, 0.5)?, near_zero, self.sub(exp, 1.0)?)?;
        self.with_slopes(y, &[(x, &|| Ok(exp))])
    }

    /// `log(1 + exp(x))`, as `relu(x) + log1p(exp(-|x|))` so that the exponential cannot overflow.
    pub fn softplus(&self, x: ValueId) -> Result<ValueId> {
        let small = self.unary(Unary::Exp, self.unary(Unary::Neg, self.unary(Unary::Abs, x)?)?)?;
        let y = self.add(self.unary(Unary::Relu, x)?, self.log1p(small)?)?;
        self.with_slopes(y, &[(x, &|| self.unary(Unary::Sigmoid, x))])
    }

    /// `tanh(softplus(x))` is `n / (n + 2)` for `n = exp(x) * (exp(x) + 2)`. LiteRT's `tanh` is inexact near 0.
    pub fn mish(&self, x: ValueId) -> Result<ValueId> {
        // From 20 on the quotient rounds to 1, and further on its terms would overflow.
        let exp = self.unary(Unary::Exp, self.min(x, 20.0)?)?;
        let n = self.mul(exp, self.add(exp, 2.0)?)?;
        self.mul(x, self.div(n, self.add(n, 2.0)?)?)
    }

    /// `log(sum(exp(x)))`. The largest element, if it is finite, is subtracted first so that no exponential overflows.
    pub fn log_sum_exp(&self, x: ValueId, axes: &[i64], keep_dims: bool) -> Result<ValueId> {
        let largest = self.reduce(Reduction::Max, x, axes, true)?;
        let shift = self.select(self.less(self.unary(Unary::Abs, largest)?, f64::INFINITY)?, largest, 0.0)?;
        let log = self.unary(
            Unary::Log,
            self.reduce(Reduction::Sum, self.unary(Unary::Exp, self.sub(x, shift)?)?, axes, keep_dims)?,
        )?;
        self.add(log, self.reshape(shift, self.dims(log))?)
    }

    /// `a / b`, or 0 where `b` is 0.
    pub fn div_or_zero(&self, a: ValueId, b: ValueId) -> Result<ValueId> {
        let over_b = |x| self.select(self.equal(b, 0.0)?, 0.0, self.div(x, b)?);
        let y = over_b(a)?;
        let slope_by_a = || over_b(self.scalar(self.dtype(a), 1.0)?);
        let slope_by_b = || over_b(self.unary(Unary::Neg, y)?);
        self.with_slopes(y, &[(a, &slope_by_a), (b, &slope_by_b)])
    }

    pub fn softsign(&self, x: ValueId) -> Result<ValueId> {
        self.div(x, self.add(self.unary(Unary::Abs, x)?, 1.0)?)
    }

    pub fn tan(&self, x: ValueId) -> Result<ValueId> {
        self.div(self.unary(Unary::Sin, x)?, self.unary(Unary::Cos, x)?)
    }

    pub fn sinh(&self, x: ValueId) -> Result<ValueId> {
        self.mul(self.sub(self.expm1(x)?, self.expm1(self.unary(Unary::Neg, x)?)?)?, 0.5)
    }

    pub fn cosh(&self, x: ValueId) -> Result<ValueId> {
        self.mul(self.add(self.unary(Unary::Exp, x)?, self.unary(Unary::Exp, self.unary(Unary::Neg, x)?)?)?, 0.5)
    }

    pub fn leaky_relu(&self, x: ValueId, alpha: f32) -> Result<ValueId> {
        self.unary(Unary::LeakyRelu(Float(alpha)), x)
    }

    /// `gamma * x` for positive `x`, and `gamma * alpha * (exp(x) - 1)` elsewhere.
    pub fn scaled_elu(&self, x: ValueId, alpha: f64, gamma: f64) -> Result<ValueId> {
        let elu = self.unary(Unary::Elu, x)?;
        let with_alpha = if alpha == 1.0 { elu } else { self.binary(Binary::PRelu, elu, alpha)? };
        if gamma == 1.0 { Ok(with_alpha) } else { self.mul(with_alpha, gamma) }
    }

    /// Reduces `axes`, which may be negative or repeated.
    pub fn reduce(&self, kind: Reduction, x: ValueId, axes: &[i64], keep_dims: bool) -> Result<ValueId> {
        let axes = self.axis_set(x, axes)?;
        let reduced = self.emit(Reduce { kind, axes: axes.clone() }, &[x])?;
        if keep_dims { Ok(reduced) } else { self.squeeze(reduced, &axes) }
    }

    /// The position of the largest or smallest element, where it does not matter which a NaN gives.
    pub fn arg_reduce(&self, largest: bool, x: ValueId, axis: i64, dtype: DType, keep_dims: bool) -> Result<ValueId> {
        let axis = axis_of(axis, self.rank(x))?;
        self.find_extreme(ArgReduce { largest, axis, dtype, nan: NanOrder::Unspecified }, x, keep_dims)
    }

    /// Like [`Self::arg_reduce`], for an op that says how NaN is ordered.
    pub fn find_extreme(&self, op: ArgReduce, x: ValueId, keep_dims: bool) -> Result<ValueId> {
        let axis = op.axis;
        let positions = self.emit(op, &[x])?;
        if keep_dims { Ok(positions) } else { self.squeeze(positions, &[axis]) }
    }

    /// Applies `op`, which works along the last axis, along `axis`.
    pub fn along(&self, x: ValueId, axis: usize, op: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
        let last = self.rank(x).saturating_sub(1);
        self.move_axis(op(self.move_axis(x, axis, last)?)?, last, axis)
    }

    /// NumPy's `matmul`.
    pub fn matmul(&self, a: ValueId, b: ValueId) -> Result<ValueId> {
        match (self.rank(a), self.rank(b)) {
            (0, _) | (_, 0) => bail!("cannot multiply {} by {} as matrices", self.ty(a), self.ty(b)),
            (_, 1) => {
                let product = self.matmul(a, self.unsqueeze(b, &[1])?)?;
                self.squeeze(product, &[self.rank(product) - 1])
            }
            (1, _) => {
                let product = self.matmul(self.with_rank(a, 2)?, b)?;
                self.squeeze(product, &[self.rank(product) - 2])
            }
            (_, 2) => self.emit(MatMul::default(), &[a, b]),
            _ => self.emit(MatMul::default(), &self.aligned(&[a, b])?),
        }
    }

    /// `matmul`, with the last two axes of either operand swapped first.
    pub fn matmul_transposed(&self, (a, swap_a): (ValueId, bool), (b, swap_b): (ValueId, bool)) -> Result<ValueId> {
        let swapped = |x, swap: bool| match self.rank(x) {
            rank @ 2.. if swap => self.move_axis(x, rank - 1, rank - 2),
            _ => Ok(x),
        };
        self.matmul(swapped(a, swap_a)?, swapped(b, swap_b)?)
    }
}

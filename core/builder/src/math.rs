//! Arithmetic with NumPy's broadcasting, and the functions that every format composes the same way.

use tensorlathe_ir::prim::{
    ArgReduce, Binary, Cast, Float, MatMul, NanOrder, Padding, Pool, Pooling, Reduce, Reduction, Select, Softmax,
    Unary, Window,
};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::{Builder, axis_of};

/// In standard deviations. Further from 0, `x * factor` and `mean * factor` would cancel to few digits.
const FARTHEST_FOLDED_MEAN: f64 = 100.0;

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

    fn pair(&self, a: Operand, b: Operand) -> Result<[ValueId; 2]> {
        match (a, b) {
            (Operand::Value(a), Operand::Value(b)) => Ok([a, b]),
            (Operand::Value(a), Operand::Number(b)) => Ok([a, self.scalar(self.dtype(a), b)?]),
            (Operand::Number(a), Operand::Value(b)) => Ok([self.scalar(self.dtype(b), a)?, b]),
            (Operand::Number(_), Operand::Number(_)) => bail!("two plain numbers have no element type"),
        }
    }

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
        let own = self.dtype(x);
        self.cast(compute(self.cast(x, if own.is_float() && own.size() < 4 { DType::F32 } else { own })?)?, own)
    }

    /// Folds `op` over one or more values.
    pub fn combine(&self, op: Binary, values: &[ValueId]) -> Result<ValueId> {
        let Some((&first, rest)) = values.split_first() else { bail!("needs at least one input") };
        rest.iter().try_fold(first, |all, &next| self.binary(op, all, next))
    }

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
        let size = self.binary(Binary::FloorMod, self.unary(Unary::Abs, a)?, self.unary(Unary::Abs, b)?)?;
        self.select(self.less(a, 0.0)?, self.unary(Unary::Neg, size)?, size)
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

    pub fn softplus(&self, x: ValueId) -> Result<ValueId> {
        let small = self.unary(Unary::Exp, self.unary(Unary::Neg, self.unary(Unary::Abs, x)?)?)?;
        let y = self.add(self.unary(Unary::Relu, x)?, self.log1p(small)?)?;
        self.with_slopes(y, &[(x, &|| self.unary(Unary::Sigmoid, x))])
    }

    /// `a / b`, or 0 where `b` is.
    pub fn div_or_zero(&self, a: ValueId, b: ValueId) -> Result<ValueId> {
        let over = |x| self.select(self.equal(b, 0.0)?, 0.0, self.div(x, b)?);
        let y = over(a)?;
        self.with_slopes(
            y,
            &[(a, &|| over(self.scalar(self.dtype(a), 1.0)?)), (b, &|| over(self.unary(Unary::Neg, y)?))],
        )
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
        let bent = if alpha == 1.0 { elu } else { self.binary(Binary::PRelu, elu, alpha)? };
        if gamma == 1.0 { Ok(bent) } else { self.mul(bent, gamma) }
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

    /// Batch normalisation with stored statistics: vectors of scale, offset, mean and variance along `axis`.
    pub fn batch_norm(&self, x: ValueId, axis: usize, vectors: [ValueId; 4], epsilon: f64) -> Result<ValueId> {
        let dtype = if self.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
        let [scale, offset, mean, variance] = vectors.map(|vector| self.cast(vector, dtype));
        let offset = offset?;
        let mean = mean?;
        let deviation = self.unary(Unary::Sqrt, self.add(variance?, epsilon)?)?;
        let factor = self.div(scale?, deviation)?;
        let laid = |vector| self.lay_along(vector, axis, self.rank(x));
        let distances = self.as_constant(self.div(mean, deviation)?);
        let distances = distances.and_then(|distances| Some(distances.small()?.to_floats())).unwrap_or_default();
        self.precisely(x, |x| {
            if distances.iter().any(|distance| distance.abs() > FARTHEST_FOLDED_MEAN) {
                return self.add(self.mul(self.sub(x, laid(mean)?)?, laid(factor)?)?, laid(offset)?);
            }
            self.add(self.mul(x, laid(factor)?)?, laid(self.sub(offset, self.mul(mean, factor)?)?)?)
        })
    }

    /// Local response normalisation: `x / (bias + alpha * sum of squares over neighbouring channels) ^ beta`.
    pub fn local_response(
        &self,
        x: ValueId,
        axis: usize,
        reach: (i64, i64),
        [bias, alpha, beta]: [f64; 3],
    ) -> Result<ValueId> {
        let size = reach.0.saturating_add(reach.1).saturating_add(1);
        let mean = self.along(self.square(x)?, axis, |squares| {
            let dims = self.dims(squares);
            let Some((channels, pixels)) = dims.split_last() else { bail!("needs channels") };
            let window = Window {
                layout: tensorlathe_ir::prim::Layout::ChannelsLast,
                kernel: vec![size],
                strides: vec![1],
                dilations: vec![1],
                padding: Padding::Explicit(vec![reach]),
            };
            let rows = self.reshape(squares, vec![Dim::product(pixels), channels.clone(), Dim::ONE])?;
            self.reshape(self.emit(Pool { kind: Pooling::AverageWithPadding, window, ceil: false }, &[rows])?, dims)
        })?;
        self.div(x, self.pow(self.add(self.mul(mean, alpha * size as f64)?, bias)?, beta)?)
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

    /// Einstein summation, as transposes and matrix products.
    pub fn einsum(&self, equation: &str, operands: &[ValueId]) -> Result<ValueId> {
        crate::einsum::lower(self, equation, operands)
    }
}

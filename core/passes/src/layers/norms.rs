//! Finds layer normalisation over the last axis, as JAX, Flax and Keras spell it, and then its scale and its bias.

use tensorlathe_ir::prim::{Binary, Float, LayerNorm, Prim, Reduction, Unary};
use tensorlathe_ir::{Constant, DType, Dim, Result, Tensor, ValueId};

use super::{Found, binary, reduced, scalar, unary};
use crate::Rewriter;
use crate::fuse::{LARGEST_BIAS, largest};

fn either_way((a, b): (ValueId, ValueId)) -> [(ValueId, ValueId); 2] {
    [(a, b), (b, a)]
}

/// The statistics of one tensor's rows.
struct Rows<'a> {
    r: &'a Rewriter,
    x: ValueId,
}

impl Rows<'_> {
    /// Whether a value has one element for each row, laid so as to broadcast along it.
    fn is_column(&self, value: ValueId) -> bool {
        let own = self.r.dims(value);
        let whole = self.r.dims(self.x);
        own.split_last().is_some_and(|(last, outer)| last.is(1) && whole.len() == own.len() && whole.starts_with(outer))
    }

    /// The operands of an op on statistics, which may be done in any shape that has one element for each row.
    fn operands(&self, value: ValueId, op: Binary) -> Option<(ValueId, ValueId)> {
        let r = self.r;
        let value = self.r.before_reshape(value);
        binary(r, value, op)
            .filter(|&(a, b)| [a, b].iter().all(|&own| r.dims(own) == r.dims(value) || scalar(r, own).is_some()))
    }

    fn mean_of(&self, value: ValueId) -> Option<ValueId> {
        let (x, axes) = reduced(self.r, value, Reduction::Mean)?;
        (axes == [self.r.rank(self.x) - 1]).then_some(x)
    }

    fn is_mean(&self, value: ValueId) -> bool {
        self.mean_of(value) == Some(self.x)
    }

    fn is_centred(&self, value: ValueId) -> bool {
        binary(self.r, value, Binary::Sub)
            .is_some_and(|(x, mean)| x == self.x && self.is_mean(mean) && self.is_column(mean))
    }

    /// As the mean square of the centred rows, or as the mean square less the squared mean, which may be kept from
    /// going below zero.
    fn is_variance(&self, value: ValueId) -> bool {
        let r = self.r;
        let squared = |value| binary(r, self.mean_of(value)?, Binary::Mul).filter(|(a, b)| a == b).map(|own| own.0);
        let by_moments = || {
            let floored = self.operands(value, Binary::Max).and_then(|pair| super::beside(r, pair, 0.0));
            let (second, first) = self.operands(floored.unwrap_or(value), Binary::Sub)?;
            let (a, b) = self.operands(first, Binary::Mul)?;
            Some(squared(second)? == self.x && self.is_mean(a) && self.is_mean(b))
        };
        squared(value).is_some_and(|own| self.is_centred(own)) || by_moments() == Some(true)
    }

    /// The epsilon, if `value` is `root` of the variance plus that.
    fn epsilon(&self, value: ValueId, root: Unary) -> Option<f64> {
        let sum = unary(self.r, self.r.before_reshape(value), root).filter(|_| self.is_column(value))?;
        let pair = either_way(self.operands(sum, Binary::Add)?).into_iter().find(|own| self.is_variance(own.0))?;
        scalar(self.r, pair.1)
    }

    /// The epsilon and any scale, if `value` is what the centred rows are multiplied by.
    fn factor(&self, value: ValueId) -> Option<(f64, Option<ValueId>)> {
        let scaled = |(own, scale)| Some((self.epsilon(own, Unary::Rsqrt)?, Some(vector(self.r, self.x, scale)?)));
        let bare = self.epsilon(value, Unary::Rsqrt).map(|epsilon| (epsilon, None));
        bare.or_else(|| either_way(binary(self.r, value, Binary::Mul)?).into_iter().find_map(scaled))
    }

    fn normalized(&self, (epsilon, scale): (f64, Option<ValueId>), bias: Option<ValueId>) -> Found {
        let r = self.r;
        let length = self.r.dims(self.x).pop()?.known()? as usize;
        let given = |own: Option<ValueId>, default: i64| -> Result<ValueId> {
            let filled = || Constant::splat(Tensor::from_ints(r.dtype(self.x), &[], vec![default])?, &[length]);
            own.map_or_else(|| filled().map(|own| r.constant(own)), Ok)
        };
        let norm = LayerNorm { epsilon: Float(epsilon as f32) };
        Some(given(scale, 1).and_then(|scale| r.emit(norm, &[self.x, scale, given(bias, 0)?])))
    }
}

/// A constant that is the same for all rows of `x`, as a vector.
fn vector(r: &Rewriter, x: ValueId, value: ValueId) -> Option<ValueId> {
    let length = r.dims(x).pop()?;
    let dims = r.dims(value);
    let is_row = r.as_constant(value)?.stored_form().is_none() && dims.iter().rev().skip(1).all(|size| size.is(1));
    let spread = r.spread(r.reshape(value, vec![Dim::product(&dims)]).ok()?, vec![length]).ok()?;
    r.as_constant(spread).filter(|_| is_row).map(|_| spread)
}

fn of_centred(r: &Rewriter, centred: ValueId) -> Option<Rows<'_>> {
    Some(Rows { r, x: binary(r, centred, Binary::Sub)?.0 }).filter(|rows| rows.is_centred(centred))
}

/// Gives a normalisation that has none yet a scale or a bias, which is its operand at `position`.
fn completed(r: &Rewriter, normal: ValueId, given: ValueId, position: usize) -> Found {
    let (op @ Prim::LayerNorm(_), mut operands) = r.sole_producer(normal)? else { return None };
    let is_bare = r.is_filled_with(operands[2], 0.0) && (position == 2 || r.is_filled_with(operands[1], 1.0));
    operands[position] = vector(r, normal, given).filter(|_| is_bare)?;
    Some(r.emit(op, &operands))
}

pub fn divided(r: &Rewriter, centred: ValueId, deviation: ValueId) -> Found {
    let rows = of_centred(r, centred)?;
    rows.normalized((rows.epsilon(deviation, Unary::Sqrt)?, None), None)
}

pub fn scaled(r: &Rewriter, a: ValueId, b: ValueId) -> Found {
    let whole = |centred, factor| of_centred(r, centred).and_then(|rows| rows.normalized(rows.factor(factor)?, None));
    either_way((a, b)).into_iter().find_map(|(x, factor)| whole(x, factor).or_else(|| completed(r, x, factor, 1)))
}

pub fn shifted(r: &Rewriter, a: ValueId, b: ValueId) -> Found {
    let by =
        |(x, shift)| completed(r, x, shift, 2).or_else(|| distributed(r, x, shift)).or_else(|| stored(r, x, shift));
    either_way((a, b)).into_iter().find_map(by)
}

/// `x * factor + (bias - mean * factor)`.
fn distributed(r: &Rewriter, scaled: ValueId, shift: ValueId) -> Found {
    either_way(binary(r, scaled, Binary::Mul)?).into_iter().find_map(|(x, factor)| {
        let rows = Rows { r, x };
        let times_factor =
            |value| Some(either_way(binary(r, value, Binary::Mul)?).into_iter().find(|own| own.1 == factor)?.0);
        let is_mean = |value: Option<ValueId>| value.is_some_and(|own| rows.is_mean(own) && rows.is_column(own));
        let is_negated = |value| is_mean(times_factor(value).and_then(|own| unary(r, own, Unary::Neg)));
        let added = || either_way(binary(r, shift, Binary::Add)?).into_iter().find(|own| is_negated(own.1));
        let subtracted = || binary(r, shift, Binary::Sub).filter(|own| is_mean(times_factor(own.1)));
        let factor = rows.factor(factor)?;
        let bias = if is_negated(shift) { None } else { Some(vector(r, x, added().or_else(subtracted)?.0)?) };
        rows.normalized(factor, bias)
    })
}

/// Batch normalisation with stored statistics, `(x - mean) * factor + bias`, in the two ops that other formats give.
///
/// `x * factor` is rounded before the mean's share cancels it. That is harmless only where `x` is a `float32` sum of
/// products, which already has an error of that size.
fn stored(r: &Rewriter, scaled: ValueId, bias: ValueId) -> Found {
    let (Prim::Binary(Binary::Mul), pair) = r.sole_producer(scaled)? else { return None };
    let (Prim::Binary(Binary::Sub), centred) = r.sole_producer(pair[0])? else { return None };
    let [x, mean] = centred[..] else { return None };
    let factor = pair[1];
    let unbiased = binary(r, x, Binary::Add).map_or(x, |(sum, _)| sum);
    let is_sum = matches!(r.producer(unbiased)?.0, Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_));
    let is_tame = |vector: ValueId| {
        let constant = r.as_constant(vector).filter(|constant| constant.stored_form().is_none());
        let is_along_one_axis = |constant: &Constant| constant.shape().iter().filter(|&&size| size > 1).count() == 1;
        let values = constant.filter(is_along_one_axis).and_then(|constant| constant.tensor().ok());
        r.dims(vector) == r.dims(mean) && values.is_some_and(|values| values.to_floats().iter().all(|x| x.abs() < 1e3))
    };
    let applies = is_sum && r.dtype(x) == DType::F32 && [mean, factor, bias].into_iter().all(is_tame);
    let shift = applies.then(|| r.mul(mean, factor).ok())??;
    (largest(r, shift).ok()? <= LARGEST_BIAS).then(|| r.add(r.mul(x, factor)?, r.sub(bias, shift)?))
}

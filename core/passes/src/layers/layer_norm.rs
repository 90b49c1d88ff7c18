//! Recognises layer normalisation over the last axis: `(x - mean) / sqrt(variance + epsilon) * scale + bias`.
//!
//! A model may leave out the scale or the bias. So the normalisation is replaced as soon as it is complete, with a
//! scale of ones and a bias of zeros, and a constant scale or bias that follows is then moved into it.
//!
//! <https://onnx.ai/onnx/operators/onnx__LayerNormalization.html>

use tensorlathe_ir::prim::{Binary, Float, LayerNorm, Prim, Reduction, Unary};
use tensorlathe_ir::{Constant, Dim, Result, Tensor, ValueId};

use super::Recognized;
use crate::rewriting::{Matcher, Rewriter, both_orders};

/// The positions of these among a `LayerNorm`'s operands.
const SCALE: usize = 1;
const BIAS: usize = 2;

/// Replaces `op` on `left` and `right`, if that ends a normalisation or applies its scale or its bias.
pub fn recognize(r: &Rewriter, op: Binary, left: ValueId, right: ValueId) -> Recognized {
    let mut orders = both_orders(left, right).into_iter();
    match op {
        Binary::Div => {
            let (rows, epsilon) = match_quotient(r, left, right)?;
            rows.normalize(Multiplier { epsilon, scale: None }, None)
        }
        Binary::Mul => orders.find_map(|(x, factor)| {
            centred_times_multiplier(r, x, factor).or_else(|| with_parameter(r, x, SCALE, factor))
        }),
        Binary::Add => orders.find_map(|(x, shift)| {
            with_parameter(r, x, BIAS, shift)
                .or_else(|| multiplied_out(r, x, shift))
                .or_else(|| scaled_quotient_plus_bias(r, x, shift))
        }),
        _ => None,
    }
}

/// The rows and the epsilon of `(x - mean) / sqrt(variance + epsilon)`.
fn match_quotient(r: &Rewriter, centred: ValueId, deviation: ValueId) -> Option<(Rows<'_>, f64)> {
    let rows = Rows::of_centred(r, centred)?;
    let epsilon = rows.match_root_of_variance(deviation, Unary::Sqrt)?;
    Some((rows, epsilon))
}

/// `(x - mean) * multiplier`.
fn centred_times_multiplier(r: &Rewriter, centred: ValueId, multiplier: ValueId) -> Recognized {
    let rows = Rows::of_centred(r, centred)?;
    rows.normalize(rows.match_multiplier(multiplier)?, None)
}

/// Moves a constant into a `LayerNorm` that has none yet at `position`, which is that of the scale or of the bias.
fn with_parameter(r: &Rewriter, normalized: ValueId, position: usize, parameter: ValueId) -> Recognized {
    let (op @ Prim::LayerNorm(_), mut operands) = r.sole_producer(normalized)? else { return None };
    // A scale that comes after a bias would have to scale the bias too.
    let is_vacant =
        r.is_filled_with(operands[BIAS], 0.0) && (position == BIAS || r.is_filled_with(operands[SCALE], 1.0));
    operands[position] = Rows { r, x: normalized }.constant_row(parameter)?;
    is_vacant.then(|| r.emit(op, &operands))
}

/// `x * multiplier + (bias - mean * multiplier)`. The shift may also be written with `-mean * multiplier`, and then
/// needs no bias.
fn multiplied_out(r: &Rewriter, scaled: ValueId, shift: ValueId) -> Recognized {
    r.match_commutative(scaled, Binary::Mul)?.into_iter().find_map(|(x, multiplier)| {
        let rows = Rows { r, x };
        let parameters = rows.match_multiplier(multiplier)?;
        if rows.is_negated_mean_times(shift, multiplier) {
            return rows.normalize(parameters, None);
        }
        let bias = rows.constant_row(rows.match_bias_less_mean_times(shift, multiplier)?)?;
        rows.normalize(parameters, Some(bias))
    })
}

/// The whole formula at once. Since no ones or zeros have to be made up for it, the length of a row may be free. The
/// scale and the bias need not be constants.
fn scaled_quotient_plus_bias(r: &Rewriter, scaled: ValueId, bias: ValueId) -> Recognized {
    r.match_commutative(scaled, Binary::Mul)?.into_iter().find_map(|(quotient, scale)| {
        let (centred, deviation) = r.match_binary(quotient, Binary::Div)?;
        let (rows, epsilon) = match_quotient(r, centred, deviation)?;
        let length = rows.length()?;
        let is_full_row = |value| is_row(&r.dims(value)) && r.dims(value).last() == Some(&length);
        let as_vector = |value| r.reshape(value, vec![length.clone()]);
        (is_full_row(scale) && is_full_row(bias)).then(|| rows.emit(epsilon, as_vector(scale)?, as_vector(bias)?))
    })
}

/// Whether only the last axis may be longer than 1.
fn is_row(dims: &[Dim]) -> bool {
    dims.iter().rev().skip(1).all(|size| size.is(1))
}

/// The parts of `rsqrt(variance + epsilon) * scale`, by which the centred rows are multiplied.
struct Multiplier {
    epsilon: f64,
    scale: Option<ValueId>,
}

/// The tensor `x` that may be being normalised. Its methods match the statistics of its rows.
struct Rows<'a> {
    r: &'a Rewriter,
    x: ValueId,
}

impl<'a> Rows<'a> {
    /// The `x` of `x - mean`.
    fn of_centred(r: &'a Rewriter, centred: ValueId) -> Option<Self> {
        let (x, mean) = r.match_binary(centred, Binary::Sub)?;
        let rows = Self { r, x };
        rows.is_mean_column(mean).then_some(rows)
    }

    fn length(&self) -> Option<Dim> {
        self.r.dims(self.x).pop()
    }

    /// Whether a value has one element for each row, in a shape that broadcasts along the rows.
    fn is_column(&self, value: ValueId) -> bool {
        let dims = self.r.dims(value);
        let x_dims = self.r.dims(self.x);
        let Some((last, leading)) = dims.split_last() else { return false };
        last.is(1) && x_dims.len() == dims.len() && x_dims.starts_with(leading)
    }

    /// The operands of an op on statistics. It may be done in any shape that has one element for each row, as long as
    /// it broadcasts only scalars.
    fn match_on_statistics(&self, value: ValueId, op: Binary) -> Option<(ValueId, ValueId)> {
        let r = self.r;
        let value = r.before_reshape(value);
        let (left, right) = r.match_binary(value, op)?;
        let is_aligned = |operand| r.dims(operand) == r.dims(value) || r.match_scalar(operand).is_some();
        (is_aligned(left) && is_aligned(right)).then_some((left, right))
    }

    /// The operand of a mean over the last axis.
    fn match_row_mean(&self, value: ValueId) -> Option<ValueId> {
        let (operand, axes) = self.r.match_reduction(value, Reduction::Mean)?;
        (axes == [self.r.rank(self.x) - 1]).then_some(operand)
    }

    /// The `y` of `mean(y * y)`.
    fn match_mean_square(&self, value: ValueId) -> Option<ValueId> {
        self.r.match_square(self.match_row_mean(value)?)
    }

    fn is_mean(&self, value: ValueId) -> bool {
        self.match_row_mean(value) == Some(self.x)
    }

    fn is_mean_column(&self, value: ValueId) -> bool {
        self.is_mean(value) && self.is_column(value)
    }

    fn is_variance(&self, value: ValueId) -> bool {
        self.is_mean_square_of_centred(value) || self.is_difference_of_moments(value)
    }

    /// Whether `value` is `mean((x - mean(x))²)`.
    fn is_mean_square_of_centred(&self, value: ValueId) -> bool {
        let Some(centred) = self.match_mean_square(value) else { return false };
        Rows::of_centred(self.r, centred).is_some_and(|rows| rows.x == self.x)
    }

    /// Whether `value` is `mean(x²) - mean(x)²`, which may be kept from going below zero.
    fn is_difference_of_moments(&self, value: ValueId) -> bool {
        let maximum_operands = self.match_on_statistics(value, Binary::Max);
        let unclamped = maximum_operands.and_then(|(left, right)| self.r.beside_scalar(left, right, 0.0));
        let difference = unclamped.unwrap_or(value);
        let Some((mean_square, squared_mean)) = self.match_on_statistics(difference, Binary::Sub) else { return false };
        let Some((left, right)) = self.match_on_statistics(squared_mean, Binary::Mul) else { return false };
        self.match_mean_square(mean_square) == Some(self.x) && self.is_mean(left) && self.is_mean(right)
    }

    /// The epsilon of `root(variance + epsilon)`, where `root` is `Sqrt` or `Rsqrt`.
    fn match_root_of_variance(&self, value: ValueId, root: Unary) -> Option<f64> {
        let sum = self.r.match_unary(self.r.before_reshape(value), root)?;
        if !self.is_column(value) {
            return None;
        }
        let (left, right) = self.match_on_statistics(sum, Binary::Add)?;
        let (_, epsilon) = both_orders(left, right).into_iter().find(|&(variance, _)| self.is_variance(variance))?;
        self.r.match_scalar(epsilon)
    }

    /// `rsqrt(variance + epsilon)`, maybe times a constant scale.
    fn match_multiplier(&self, value: ValueId) -> Option<Multiplier> {
        if let Some(epsilon) = self.match_root_of_variance(value, Unary::Rsqrt) {
            return Some(Multiplier { epsilon, scale: None });
        }
        self.r.match_commutative(value, Binary::Mul)?.into_iter().find_map(|(inverse_deviation, scale)| {
            let epsilon = self.match_root_of_variance(inverse_deviation, Unary::Rsqrt)?;
            Some(Multiplier { epsilon, scale: Some(self.constant_row(scale)?) })
        })
    }

    /// Whether `value` is `-mean * multiplier`.
    fn is_negated_mean_times(&self, value: ValueId, multiplier: ValueId) -> bool {
        let Some(negated) = self.r.match_with(value, Binary::Mul, multiplier) else { return false };
        self.r.match_unary(negated, Unary::Neg).is_some_and(|mean| self.is_mean_column(mean))
    }

    /// The bias of `bias - mean * multiplier`, or of `bias + -mean * multiplier`.
    fn match_bias_less_mean_times(&self, value: ValueId, multiplier: ValueId) -> Option<ValueId> {
        if let Some((bias, product)) = self.r.match_binary(value, Binary::Sub) {
            let mean = self.r.match_with(product, Binary::Mul, multiplier)?;
            return self.is_mean_column(mean).then_some(bias);
        }
        let orders = self.r.match_commutative(value, Binary::Add)?;
        let (bias, _) = orders.into_iter().find(|&(_, product)| self.is_negated_mean_times(product, multiplier))?;
        Some(bias)
    }

    /// A constant that is the same for all rows and is not quantized, as a vector of a row's length.
    fn constant_row(&self, value: ValueId) -> Option<ValueId> {
        let r = self.r;
        let length = self.length()?;
        let dims = r.dims(value);
        let is_plain_row = !r.as_constant(value)?.is_quantized() && is_row(&dims);
        let flattened = r.reshape(value, vec![Dim::product(&dims)]).ok()?;
        let vector = r.spread(flattened, vec![length]).ok()?;
        (is_plain_row && r.as_constant(vector).is_some()).then_some(vector)
    }

    /// The `LayerNorm` of rows of a fixed length, with ones and zeros for a scale and a bias that are missing.
    fn normalize(&self, multiplier: Multiplier, bias: Option<ValueId>) -> Recognized {
        let length = self.length()?.known()? as usize;
        let or_filled = |parameter: Option<ValueId>, number: i64| match parameter {
            Some(parameter) => Ok(parameter),
            None => self.filled_row(number, length),
        };
        let scale = or_filled(multiplier.scale, 1);
        Some(scale.and_then(|scale| self.emit(multiplier.epsilon, scale, or_filled(bias, 0)?)))
    }

    fn filled_row(&self, number: i64, length: usize) -> Result<ValueId> {
        let element = Tensor::from_ints(self.r.dtype(self.x), &[], vec![number])?;
        Ok(self.r.constant(Constant::splat(element, &[length])?))
    }

    fn emit(&self, epsilon: f64, scale: ValueId, bias: ValueId) -> Result<ValueId> {
        self.r.emit(LayerNorm { epsilon: Float(epsilon as f32) }, &[self.x, scale, bias])
    }
}

//! What the predictors of `ai.onnx.ml` share: their rows of features, the transforms of their scores, and their labels.
//!
//! The specification is silent on a single score, so there this does as ONNX Runtime does.

use std::f64::consts::{PI, SQRT_2};

use tensorlathe_format::lower::Cx;
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

use crate::ml_attrs::{LABELS, first_vector};

/// The first input as a matrix of `dtype`. A vector is one row.
pub fn feature_rows(c: &Cx, dtype: DType) -> Result<ValueId> {
    let x = c.x()?;
    ensure!(matches!(c.rank(x), 1 | 2) && c.dtype(x).is_numeric(), "needs rows of numbers, not {}", c.ty(x));
    c.with_rank(c.cast(x, dtype)?, 2)
}

pub fn floats(c: &Cx, dtype: DType, shape: &[usize], values: &[f64]) -> Result<ValueId> {
    Ok(c.constant(Tensor::from_floats(dtype, shape, values.iter().copied())?))
}

/// An attribute's floats. There are none if it is missing.
pub fn float_list(c: &Cx, name: &str) -> Result<Vec<f64>> {
    Ok(c.floats(name)?.unwrap_or_default().into_iter().map(f64::from).collect())
}

/// The one of these attributes that has any elements, as a vector.
pub fn vector_among(c: &Cx, names: &[&str]) -> Result<Option<Tensor>> {
    for name in names {
        c.attr(name);
    }
    first_vector(c.node, names)
}

pub fn class_labels(c: &Cx) -> Result<Tensor> {
    vector_among(c, &LABELS)?.ok_or_else(|| invalid!("it has no class labels"))
}

/// The products of each row of `x` with the `count` rows that `coefficients` holds.
pub fn products(c: &Cx, x: ValueId, coefficients: &[f64], count: usize) -> Result<ValueId> {
    let length = coefficients.len();
    ensure!(length > 0 && length.is_multiple_of(count), "its {length} numbers do not make {count} rows");
    c.matmul(x, c.transpose(floats(c, DType::F32, &[count, length / count], coefficients)?, &[1, 0])?)
}

/// The labels of the `int64` classes.
fn labelled(c: &Cx, classes: ValueId, labels: Tensor) -> Result<ValueId> {
    let are_positions = labels.values::<i64>().is_some_and(|labels| labels.iter().copied().eq(0..labels.len() as i64));
    if are_positions { Ok(classes) } else { c.gather(c.constant(labels), classes, 0, 0) }
}

/// For each row, the label of the first class that has the highest score.
pub fn best_label(c: &Cx, scores: ValueId, labels: Tensor) -> Result<ValueId> {
    labelled(c, c.arg_reduce(true, scores, 1, DType::I64, false)?, labels)
}

/// The second label where the column `is_second` is true, and the first elsewhere.
pub fn label_by(c: &Cx, is_second: ValueId, labels: Tensor) -> Result<ValueId> {
    labelled(c, c.cast(c.squeeze(is_second, &[1])?, DType::I64)?, labels)
}

/// How the first of two classes gets its score from the second's.
#[derive(Clone, Copy)]
pub enum Complement {
    FromOne,
    Negated,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which a score of 0 stays 0.
    SoftmaxZero,
    Probit,
}

/// The transforms' names, in the order of `TreeEnsemble`'s numbers.
const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::None),
    ("SOFTMAX", Transform::Softmax),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX_ZERO", Transform::SoftmaxZero),
    ("PROBIT", Transform::Probit),
];

impl Transform {
    pub fn named(c: &Cx) -> Result<Self> {
        let name = c.text("post_transform", "NONE")?;
        let found = TRANSFORMS.iter().find(|(listed, _)| *listed == name);
        found.map(|&(_, transform)| transform).ok_or_else(|| invalid!("{name} is not a post transform"))
    }

    pub fn numbered(c: &Cx) -> Result<Self> {
        let number = c.int("post_transform", 0)?;
        if matches!(number, 1 | 2) {
            c.warn("its post transform is as specified, whereas ONNX Runtime swaps the softmax and the logistic");
        }
        let found = usize::try_from(number).ok().and_then(|number| TRANSFORMS.get(number));
        found.map(|&(_, transform)| transform).ok_or_else(|| invalid!("{number} is not a post transform"))
    }

    /// Transforms each row of scores.
    pub fn apply(self, c: &Cx, scores: ValueId) -> Result<ValueId> {
        match self {
            Self::None => Ok(scores),
            Self::Softmax => c.softmax(scores, 1, false),
            Self::Logistic => c.unary(Unary::Sigmoid, scores),
            Self::SoftmaxZero => softmax_of_non_zeros(c, scores),
            Self::Probit => probit(c, scores),
        }
    }

    /// Like [`Self::apply`], where there may be a single score. Only the probit applies to that.
    pub fn of_regression(self, c: &Cx, scores: ValueId) -> Result<ValueId> {
        if c.dims(scores)[1].is(1) && self != Self::Probit {
            self.leave_out(c);
            return Ok(scores);
        }
        self.apply(c, scores)
    }

    pub fn leave_out(self, c: &Cx) {
        if self != Self::None {
            c.warn("its post transform is not applied to its single score, since ONNX Runtime does not apply it");
        }
    }

    /// The scores of two classes, from a column with that of the second.
    pub fn of_two_classes(self, c: &Cx, score: ValueId, complement: Complement) -> Result<ValueId> {
        let with_negation = |x| c.concat(&[c.unary(Unary::Neg, x)?, x], 1);
        match (self, complement) {
            (Self::Logistic, _) => c.unary(Unary::Sigmoid, with_negation(score)?),
            (Self::Probit, _) => {
                c.warn("its classes get the probit's negation and the probit, whereas ONNX Runtime writes only one");
                with_negation(probit(c, score)?)
            }
            (_, Complement::Negated) => {
                self.leave_out(c);
                with_negation(score)
            }
            (_, Complement::FromOne) => {
                self.leave_out(c);
                c.concat(&[c.sub(1.0, score)?, score], 1)
            }
        }
    }
}

fn softmax_of_non_zeros(c: &Cx, scores: ValueId) -> Result<ValueId> {
    const GREATEST_ZERO: f64 = 1e-7;
    let powers = c.unary(Unary::Exp, c.sub(scores, c.reduce(Reduction::Max, scores, &[1], true)?)?)?;
    let powers = c.select(c.less(GREATEST_ZERO, c.unary(Unary::Abs, scores)?)?, powers, 0.0)?;
    c.div(powers, c.reduce(Reduction::Sum, powers, &[1], true)?)
}

/// By Winitzki's approximation of the inverse error function, as in ONNX's reference and in ONNX Runtime.
fn probit(c: &Cx, probabilities: ValueId) -> Result<ValueId> {
    const WINITZKI: f64 = 0.147;
    let x = c.sub(c.mul(probabilities, 2.0)?, 1.0)?;
    let log = c.unary(Unary::Log, c.mul(c.sub(1.0, x)?, c.add(x, 1.0)?)?)?;
    let middle = c.add(c.mul(log, 0.5)?, 2.0 / (PI * WINITZKI))?;
    let root = c.unary(Unary::Sqrt, c.sub(c.square(middle)?, c.mul(log, 1.0 / WINITZKI)?)?)?;
    let magnitude = c.unary(Unary::Sqrt, c.unary(Unary::Abs, c.sub(root, middle)?)?)?;
    c.mul(magnitude, c.select(c.less(x, 0.0)?, c.scalar(c.dtype(x), -SQRT_2)?, SQRT_2)?)
}

//! Lowers TensorFlow's ops for linear algebra, complex numbers, signals and losses, and its rarer arithmetic.

use tensorlathe_builder::Fourier;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::common::{linear, search, tensors};
use crate::lower::out_dtype;
use crate::lower_nn::adjoint_if;

pub const RULES: &[(&str, Rule)] = &[
    ("MatrixDiag MatrixDiagV2 MatrixDiagV3", linear::diagonal_matrix),
    ("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", linear::diagonal),
    ("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", linear::set_diagonal),
    ("MatrixDeterminant", |c| c.determinant(c.x()?)),
    ("MatrixInverse", |c| c.inverse(adjoint_if(c, c.x()?, "adjoint")?)),
    ("Bitcast", |c| c.bitcast(c.x()?, out_dtype(c, "type", 0, DType::F32)?)),
    ("Bucketize", linear::bucketize),
    ("Complex", |c| c.complex((c.x()?, Some(c.arg(1)?)))),
    ("Real Imag", |c| linear::part(c, c.is("Real"))),
    ("ComplexAbs", |c| c.magnitude(c.complex_parts(c.x()?)?)),
    ("Angle", |c| c.atan2(linear::part(c, false)?, linear::part(c, true)?)),
    ("Conj", |c| c.conjugate(c.x()?)),
    ("ConjugateTranspose", |c| c.conjugate(tensors::transpose(c)?)),
    ("FFT FFT2D FFT3D", |c| fourier(c, Fourier::Forward)),
    ("IFFT IFFT2D IFFT3D", |c| fourier(c, Fourier::Inverse)),
    ("RFFT RFFT2D RFFT3D", |c| fourier(c, Fourier::FromReal)),
    ("IRFFT IRFFT2D IRFFT3D", |c| fourier(c, Fourier::ToReal)),
    ("Cumprod", |c| c.cumprod(c.x()?, c.axis(c.x()?, c.int_at(1)?)?, c.flag("exclusive")?, c.flag("reverse")?)),
    ("Roll", roll),
    ("TruncateDiv", |c| {
        let quotient = c.apply_binary(Binary::Div)?;
        c.mul(c.unary(Unary::Sign, quotient)?, c.unary(Unary::Floor, c.unary(Unary::Abs, quotient)?)?)
    }),
    ("Xlogy", |c| c.select(c.equal(c.x()?, 0.0)?, 0.0, c.mul(c.x()?, c.unary(Unary::Log, c.arg(1)?)?)?)),
    ("Xdivy", |c| c.select(c.equal(c.x()?, 0.0)?, 0.0, c.apply_binary(Binary::Div)?)),
    ("L2Loss", |c| c.mul(c.reduce(Reduction::Sum, c.square(c.flatten(c.x()?)?)?, &[0], false)?, 0.5)),
    ("RandomUniformInt", random_integers),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("SoftmaxCrossEntropyWithLogits", |c| cross_entropy(c, c.arg(1)?)),
    ("SparseSoftmaxCrossEntropyWithLogits", |c| {
        let logits = c.x()?;
        let on_and_off = [c.scalar(c.dtype(logits), 1.0)?, c.scalar(c.dtype(logits), 0.0)?];
        let labels = c.arg(1)?;
        let classes = c.dims(logits).remove(c.axis(logits, -1)?);
        cross_entropy(c, c.one_hot(labels, classes, -1, on_and_off)?)
    }),
];

fn fourier(c: &Cx, kind: Fourier) -> Result<ValueId> {
    // The op's name says how many axes it transforms, as in `FFT2D`.
    let axis_count = c.node.op.chars().find_map(|letter| letter.to_digit(10)).unwrap_or(1);
    linear::fourier(c, axis_count as usize, kind)
}

/// Along each axis, the elements that a shift pushes off the end come back at the start.
fn roll(c: &Cx) -> Result<ValueId> {
    let shifts = c.values_at(1)?;
    let axes = c.ints_at(2)?;
    let mut x = c.x()?;
    for (shift, axis) in shifts.into_iter().zip(axes) {
        let axis = c.axis(x, axis)?;
        let length = c.dims(x).remove(axis);
        let period = length.greatest(1);
        let wrapped_count = &shift - &shift / &period * &period;
        let tail = c.narrow(x, axis, &length - &wrapped_count, &wrapped_count)?;
        let head = c.narrow(x, axis, 0, &length - &wrapped_count)?;
        x = c.reshape(c.concat(&[tail, head], axis as i64)?, c.dims(x))?;
    }
    Ok(x)
}

/// Integers from the second input up to, but not including, the third.
fn random_integers(c: &Cx) -> Result<ValueId> {
    let low = c.arg(1)?;
    let span = c.sub(c.arg(2)?, low)?;
    let fractions = search::random(c, DType::F32)?;
    let offsets = c.cast(c.mul(fractions, c.cast(span, DType::F32)?)?, c.dtype(low))?;
    c.add(low, c.min(offsets, c.sub(span, 1.0)?)?)
}

/// The loss, and its gradient. `labels` holds a probability for each class.
fn cross_entropy(c: &Cx, labels: ValueId) -> Result<Vec<ValueId>> {
    let logits = c.x()?;
    let log_probabilities = c.softmax(logits, -1, true)?;
    let log_likelihood = c.reduce(Reduction::Sum, c.mul(labels, log_probabilities)?, &[-1], false)?;
    let loss = c.unary(Unary::Neg, log_likelihood)?;
    let gradient = c.sub(c.softmax(logits, -1, false)?, labels)?;
    Ok(vec![loss, gradient])
}

//! Recognises softmax and its logarithm.
//!
//! A formula is taken only if it subtracts the maximum first. Otherwise it overflows where a softmax does not.

use tensorlathe_ir::prim::{Binary, Prim, Reduction, Transpose, Unary};
use tensorlathe_ir::{Dim, ValueId};

use super::Recognized;
use crate::rewriting::{Matcher, Rewriter};

/// `exp(shifted) / sum(exp(shifted))`, where `shifted` is `logits - max(logits)`.
pub fn softmax(r: &Rewriter, numerator: ValueId, denominator: ValueId) -> Recognized {
    let sum = SumOfExponentials::of(r, denominator)?;
    let is_softmax = numerator == sum.exponentials && r.dims(denominator) == sum.reduced_dims;
    is_softmax.then(|| r.softmax(sum.logits, sum.axis as i64, false))
}

/// `shifted - log(sum(exp(shifted)))`, where `shifted` is `logits - max(logits)`.
pub fn log_softmax(r: &Rewriter, shifted: ValueId, log_sum: ValueId) -> Recognized {
    let sum = SumOfExponentials::of(r, r.match_unary(r.before_reshape(log_sum), Unary::Log)?)?;
    let is_log_softmax = shifted == sum.shifted && r.dims(log_sum) == sum.reduced_dims;
    is_log_softmax.then(|| r.softmax(sum.logits, sum.axis as i64, true))
}

/// The parts of `sum(exp(logits - max(logits)))` along one axis.
struct SumOfExponentials {
    logits: ValueId,
    shifted: ValueId,
    exponentials: ValueId,
    axis: usize,
    /// The shape in which a sum or a maximum broadcasts along the axis.
    reduced_dims: Vec<Dim>,
}

impl SumOfExponentials {
    fn of(r: &Rewriter, sum: ValueId) -> Option<Self> {
        let (exponentials, axes) = r.match_reduction(sum, Reduction::Sum)?;
        let [axis] = axes[..] else { return None };
        let shifted = r.match_unary(exponentials, Unary::Exp)?;
        let (logits, maximum) = r.match_binary(shifted, Binary::Sub)?;
        let mut reduced_dims = r.dims(exponentials);
        reduced_dims[axis] = Dim::ONE;
        let subtracts_maximum = r.dims(maximum) == reduced_dims && is_maximum_of(r, maximum, logits, axis);
        subtracts_maximum.then_some(Self { logits, shifted, exponentials, axis, reduced_dims })
    }
}

/// Whether `maximum` holds the largest of `logits` along `axis`.
fn is_maximum_of(r: &Rewriter, maximum: ValueId, logits: ValueId, axis: usize) -> bool {
    // JAX writes the maximum as `max(-inf, reduce_max(x))`, so that an empty axis has one.
    let maximum = before_relabelling(r, maximum);
    let maximum = r.match_with_scalar(maximum, Binary::Max, f64::NEG_INFINITY).unwrap_or(maximum);
    let Some((operand, axes)) = r.match_reduction(before_relabelling(r, maximum), Reduction::Max) else { return false };
    let [reduced_axis] = axes[..] else { return false };
    // The maximum may be taken of the same elements in another shape, where the axis has another number.
    length_and_stride(r, operand, reduced_axis) == length_and_stride(r, logits, axis)
        && before_relabelling(r, operand) == before_relabelling(r, logits)
}

fn length_and_stride(r: &Rewriter, x: ValueId, axis: usize) -> (Dim, Dim) {
    let dims = r.dims(x);
    (dims[axis].clone(), Dim::product(&dims[axis + 1..]))
}

/// Looks through the reshapes and transposes that leave the elements in their order.
fn before_relabelling(r: &Rewriter, mut value: ValueId) -> ValueId {
    while let Some((op, operands)) = r.producer(value) {
        match op {
            Prim::Reshape(_) => {}
            Prim::Transpose(transpose) if Transpose::keeps_order(&transpose.perm, &r.dims(operands[0])) => {}
            _ => break,
        }
        value = operands[0];
    }
    value
}

/// Rewrites `values @ softmaxᵀ` as `(softmax @ valuesᵀ)ᵀ`. JAX may write attention in the first way, and the pass for
/// attention expects the second.
pub fn as_left_operand(r: &Rewriter, matmul: &Prim, values: ValueId, transposed_weights: ValueId) -> Recognized {
    const SWAP_LAST_TWO: [usize; 4] = [0, 1, 3, 2];
    let (Prim::Transpose(transpose), operands) = r.producer(transposed_weights)? else { return None };
    let weights = operands[0];
    let is_attention = transpose.perm == SWAP_LAST_TWO && matches!(r.producer(weights)?, (Prim::Softmax(_), _));
    is_attention.then(|| {
        let product = r.emit(matmul.clone(), &[weights, r.transpose(values, &SWAP_LAST_TWO)?])?;
        r.transpose(product, &SWAP_LAST_TWO)
    })
}

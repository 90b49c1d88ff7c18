//! Recognises RMS normalisation over the last axis: `x / sqrt(mean(x²) + epsilon) * scale`.
//!
//! It is replaced as soon as it is complete, with a scale of ones, and a scale that follows is then moved into it.

use tensorlathe_builder::transformer_formulas::is_all_ones;
use tensorlathe_ir::prim::{Binary, Prim, Reduction, Unary};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::rewriting::{Matcher, Rewriter, both_orders};

/// Replaces a product or a quotient that ends a normalisation or applies its scale.
pub fn recognize(r: &Rewriter, op: Binary, left: ValueId, right: ValueId) -> Option<Result<ValueId>> {
    if op == Binary::Div {
        let root = column_of(r, right, left)?;
        return normalized(r, left, r.match_unary(root, Unary::Sqrt)?);
    }
    both_orders(left, right).into_iter().find_map(|(x, factor)| {
        let radicand = column_of(r, factor, x).and_then(|column| match_inverse_root(r, column));
        radicand.and_then(|radicand| normalized(r, x, radicand)).or_else(|| with_scale(r, x, factor))
    })
}

/// Where `value` has one element for each row of `x`, or repeats that along the rows: what holds those elements.
fn column_of(r: &Rewriter, value: ValueId, x: ValueId) -> Option<ValueId> {
    let mut column_dims = r.dims(x);
    let column = match r.producer(value)? {
        (Prim::Broadcast(op), operands) if op.dims == column_dims => operands[0],
        _ => value,
    };
    *column_dims.last_mut()? = Dim::ONE;
    (r.dims(column) == column_dims).then(|| r.before_reshape(column))
}

/// The `y` of `1 / sqrt(y)`.
fn match_inverse_root(r: &Rewriter, value: ValueId) -> Option<ValueId> {
    if let Some((base, exponent)) = r.match_binary(value, Binary::Pow) {
        return (r.match_scalar(exponent)? == -0.5).then_some(base);
    }
    match r.match_binary(value, Binary::Div) {
        Some((numerator, root)) if r.match_scalar(numerator)? == 1.0 => r.match_unary(root, Unary::Sqrt),
        _ => r.match_unary(value, Unary::Rsqrt),
    }
}

/// The `RmsNorm` of `x`, if `radicand` is `mean(x²) + epsilon`.
fn normalized(r: &Rewriter, x: ValueId, radicand: ValueId) -> Option<Result<ValueId>> {
    let is_mean_square = |value: ValueId| {
        let Some((square, axes)) = r.match_reduction(value, Reduction::Mean) else { return false };
        let power = r.match_binary(square, Binary::Pow).filter(|&(_, exponent)| r.match_scalar(exponent) == Some(2.0));
        axes == [r.rank(x) - 1] && r.match_square(square).or(power.map(|(base, _)| base)) == Some(x)
    };
    let orders = r.match_commutative(r.before_reshape(radicand), Binary::Add)?;
    let (_, epsilon) = orders.into_iter().find(|&(mean_square, _)| is_mean_square(mean_square))?;
    let epsilon = r.match_scalar(epsilon)?;
    (!may_be_centred(r, x)).then(|| r.rms_norm(x, None, epsilon))
}

/// Whether one number is subtracted from each row, as in a layer normalisation, which a later pass is to see whole.
fn may_be_centred(r: &Rewriter, x: ValueId) -> bool {
    r.match_binary(x, Binary::Sub).is_some_and(|(_, subtracted)| column_of(r, subtracted, x).is_some())
}

/// Moves a vector into an `RmsNorm` that has no scale yet.
fn with_scale(r: &Rewriter, normalized: ValueId, scale: ValueId) -> Option<Result<ValueId>> {
    let (op @ Prim::RmsNorm(_), operands) = r.sole_producer(normalized)? else { return None };
    let vector_dims = r.dims(operands[1]);
    let dims = r.dims(scale);
    let is_row = dims.ends_with(&vector_dims) && dims.iter().rev().skip(1).all(|size| size.is(1));
    (is_row && is_all_ones(r, operands[1])).then(|| r.emit(op, &[operands[0], r.reshape(scale, vector_dims)?]))
}

//! Finds the formulas for which Core ML has one op. Each is found at its last op.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Float, Prim, TargetOp, Unary};
use tensorlathe_ir::{Result, Type, ValueId};
use tensorlathe_passes::Rewriter;

/// One of Core ML's ops, whose result has the type of its first operand.
pub fn applied(b: &Builder, op: TargetOp, operands: &[ValueId]) -> Result<ValueId> {
    let inputs = Vec::from_iter(operands.iter().copied().map(Some));
    Ok(b.target_op(op, &inputs, vec![b.ty(operands[0])])?[0])
}

pub fn recognize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    if !result.dtype.is_float() {
        return Ok(None);
    }
    let (op, &[left, right]) = (op, operands) else {
        return match op {
            Prim::Unary(Unary::HardSwish) => {
                r.mul(operands[0], hard_sigmoid(r, operands[0], 1.0 / 6.0, 0.5)?).map(Some)
            }
            _ => Ok(None),
        };
    };
    let Prim::Binary(op) = op else { return Ok(None) };
    let formula = || r.binary(*op, left, right);
    for (x, other) in [(left, right), (right, left)] {
        match (op, r.producer(other)) {
            (Binary::Mul, Some((Prim::Unary(Unary::Sigmoid), inner))) if inner == [x] => {
                return applied(r, TargetOp::new("silu"), &[x]).map(Some);
            }
            // The builder shares equal ops, so a formula that is built again is the very same value.
            (Binary::Mul, Some((Prim::Binary(Binary::Div), _))) if r.mish(x)? == formula()? => {
                return r.mul(x, r.unary(Unary::Tanh, applied(r, TargetOp::new("softplus"), &[x])?)?).map(Some);
            }
            (Binary::Add, Some((Prim::Unary(Unary::Relu), inner))) if r.softplus(inner[0])? == formula()? => {
                return applied(r, TargetOp::new("softplus"), &inner).map(Some);
            }
            _ => {}
        }
    }
    match (op, with_number(r, *op, left, right)) {
        (Binary::Min | Binary::Max, Some((x, bound))) => clipped(r, x, *op, bound),
        (Binary::Div, Some((x, 6.0))) => sixth_of_relu6(r, x),
        (Binary::Mul, Some((x, factor))) if factor as f32 == 1.0 / 6.0 => sixth_of_relu6(r, x),
        _ => Ok(None),
    }
}

/// The operands of `op` as a tensor and a number, which comes second unless the order does not matter.
fn with_number(r: &Rewriter, op: Binary, left: ValueId, right: ValueId) -> Option<(ValueId, f64)> {
    let number = |value: ValueId| r.splat(value).filter(|_| r.ty(value).count() == Some(1));
    let swapped = || Some((right, number(left).filter(|_| op.commutes())?));
    number(right).map(|number| (left, number)).or_else(swapped)
}

fn made_with_number(r: &Rewriter, value: ValueId, op: Binary) -> Option<(ValueId, f64)> {
    let (_, operands) = r.producer(value).filter(|(producer, _)| *producer == Prim::Binary(op))?;
    with_number(r, op, operands[0], operands[1])
}

fn hard_sigmoid(r: &Rewriter, x: ValueId, slope: f64, offset: f64) -> Result<ValueId> {
    let op = TargetOp::new("sigmoid_hard").float("alpha", Float(slope as f32)).float("beta", Float(offset as f32));
    applied(r, op, &[x])
}

/// `relu6(x + 3) / 6`, where `rectified` is the dividend.
fn sixth_of_relu6(r: &Rewriter, rectified: ValueId) -> Result<Option<ValueId>> {
    let Some((Prim::Unary(Unary::Relu6), operands)) = r.producer(rectified) else { return Ok(None) };
    let (x, shift) = made_with_number(r, operands[0], Binary::Add).unwrap_or((operands[0], 0.0));
    hard_sigmoid(r, x, 1.0 / 6.0, shift / 6.0).map(Some)
}

/// `op` of `inner` and `bound`, if `inner` has been bounded from the other side.
fn clipped(r: &Rewriter, inner: ValueId, op: Binary, bound: f64) -> Result<Option<ValueId>> {
    let found = match (op, r.producer(inner)) {
        (Binary::Min, Some((Prim::Unary(Unary::Relu), operands))) => Some((operands[0], 0.0, bound)),
        (Binary::Min, _) => made_with_number(r, inner, Binary::Max).map(|(x, low)| (x, low, bound)),
        _ => made_with_number(r, inner, Binary::Min).map(|(x, high)| (x, bound, high)),
    };
    let Some((x, low, high)) = found.filter(|&(_, low, high)| (low as f32) < high as f32) else { return Ok(None) };
    if low == 0.0
        && high == 1.0
        && let Some((product, offset)) = made_with_number(r, x, Binary::Add)
        && let Some((x, slope)) = made_with_number(r, product, Binary::Mul)
    {
        return hard_sigmoid(r, x, slope, offset).map(Some);
    }
    applied(r, TargetOp::new("clip").float("alpha", Float(low as f32)).float("beta", Float(high as f32)), &[x])
        .map(Some)
}

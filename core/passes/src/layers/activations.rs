//! Recognises the activations that have one short formula: ReLU, ReLU6, PReLU, the sigmoid and hard-swish.

use tensorlathe_ir::ValueId;
use tensorlathe_ir::prim::{Binary, Unary};

use super::Recognized;
use super::product::Product;
use crate::rewriting::{Matcher, Rewriter, both_orders, is_near};

/// `max(x, 0)`, or `max(min(x, 6), 0)`.
pub fn relu_from_max(r: &Rewriter, left: ValueId, right: ValueId) -> Recognized {
    let operand = r.beside_scalar(left, right, 0.0)?;
    Some(match r.match_with_scalar(operand, Binary::Min, 6.0) {
        Some(x) => r.unary(Unary::Relu6, x),
        None => r.unary(Unary::Relu, operand),
    })
}

/// `min(relu(x), 6)`.
pub fn relu6_from_min(r: &Rewriter, left: ValueId, right: ValueId) -> Recognized {
    let rectified = r.beside_scalar(left, right, 6.0)?;
    let x = r.match_unary(rectified, Unary::Relu)?;
    Some(r.unary(Unary::Relu6, x))
}

/// `relu(x) + relu(-x) * factors`, where the factors are the constant slopes, negated.
pub fn prelu(r: &Rewriter, left: ValueId, right: ValueId) -> Recognized {
    both_orders(left, right).into_iter().find_map(|(above_zero, sloped)| {
        let x = r.match_unary(above_zero, Unary::Relu)?;
        let is_negated = |value: ValueId| {
            r.match_unary(value, Unary::Neg) == Some(x)
                || r.match_with(value, Binary::Mul, x).and_then(|factor| r.match_splat(factor)) == Some(-1.0)
        };
        let (_, factors) = r.match_commutative(sloped, Binary::Mul)?.into_iter().find(|&(below_zero, factors)| {
            r.as_constant(factors).is_some() && r.match_unary(below_zero, Unary::Relu).is_some_and(is_negated)
        })?;
        (r.dims(sloped) == r.dims(x)).then(|| r.binary(Binary::PRelu, x, r.unary(Unary::Neg, factors)?))
    })
}

/// `1 / (1 + exp(-x))`.
pub fn sigmoid(r: &Rewriter, numerator: ValueId, denominator: ValueId) -> Recognized {
    let exponential = r.match_with_scalar(denominator, Binary::Add, 1.0)?;
    let negated = r.match_unary(exponential, Unary::Exp)?;
    let x = r.match_unary(negated, Unary::Neg)?;
    (r.match_scalar(numerator)? == 1.0).then(|| r.unary(Unary::Sigmoid, x))
}

/// `x * relu6(x + 3) / 6` or `x * hard_sigmoid(x)`, with the factors in any order. `op` multiplies or divides.
pub fn hard_swish(r: &Rewriter, op: Binary, left: ValueId, right: ValueId) -> Recognized {
    let product = Product::of_operands(r, op, left, right);
    for (x, gate) in product.two_factors()? {
        let is_by_relu6 = is_near(product.coefficient, 1.0 / 6.0) && shifted_relu6_operand(r, gate) == Some(x);
        let is_by_hard_sigmoid = is_near(product.coefficient, 1.0) && hard_sigmoid_operand(r, gate) == Some(x);
        if is_by_relu6 || is_by_hard_sigmoid {
            return Some(r.unary(Unary::HardSwish, x));
        }
    }
    None
}

/// The `x` of `relu6(x + 3)`.
fn shifted_relu6_operand(r: &Rewriter, value: ValueId) -> Option<ValueId> {
    let shifted = r.match_unary(value, Unary::Relu6)?;
    r.match_with_scalar(shifted, Binary::Add, 3.0)
}

/// The `x` of `min(relu(x / 6 + 0.5), 1)`.
fn hard_sigmoid_operand(r: &Rewriter, value: ValueId) -> Option<ValueId> {
    let rectified = r.match_with_scalar(value, Binary::Min, 1.0)?;
    let shifted = r.match_unary(rectified, Unary::Relu)?;
    let scaled = r.match_with_scalar(shifted, Binary::Add, 0.5)?;
    Product::to_depth(r, scaled, 1).factor_beside(1.0 / 6.0)
}

//! Flattens nested multiplications, divisions and negations, so that a pattern matches however an exporter has ordered
//! and grouped the factors: `0.5 * (x * gate)`, `(x * 0.5) * gate` and `x * gate / 2` are one product.

use std::ops::RangeInclusive;

use tensorlathe_ir::ValueId;
use tensorlathe_ir::prim::{Binary, Prim, Unary};

use crate::rewriting::{Matcher, Rewriter, both_orders, is_near};

/// How many levels of ops are flattened.
const DEPTH: usize = 3;
/// Only scalars of these magnitudes join the coefficient. Extreme ones that cancel each other would still overflow or
/// underflow on the way.
const MODERATE_MAGNITUDES: RangeInclusive<f64> = 0.1..=10.0;

/// A number times some values.
pub struct Product {
    /// It is NaN where a divisor is not a number, so that no pattern matches.
    pub coefficient: f64,
    factors: Vec<ValueId>,
}

impl Product {
    pub fn of(r: &Rewriter, value: ValueId) -> Self {
        Self::to_depth(r, value, DEPTH)
    }

    /// `left * right` or `left / right`, as `op` says.
    pub fn of_operands(r: &Rewriter, op: Binary, left: ValueId, right: ValueId) -> Self {
        Self::of(r, left).combined(op, Self::of(r, right))
    }

    /// Flattens at most `depth` levels of the ops that give `value`.
    pub fn to_depth(r: &Rewriter, value: ValueId, depth: usize) -> Self {
        if let Some(number) = r.match_scalar(value)
            && MODERATE_MAGNITUDES.contains(&number.abs())
        {
            return Self { coefficient: number, factors: vec![] };
        }
        // A product with a constant tensor, such as a batch norm's scale, stays one factor.
        if depth > 0
            && let Some(product) = Self::of_producer(r, value, depth - 1)
            && !product.coefficient.is_nan()
            && product.factors.iter().all(|&factor| r.as_constant(factor).is_none())
        {
            return product;
        }
        Self { coefficient: 1.0, factors: vec![value] }
    }

    fn of_producer(r: &Rewriter, value: ValueId, operand_depth: usize) -> Option<Self> {
        let (op, operands) = r.producer(value)?;
        let operand = |position: usize| Self::to_depth(r, operands[position], operand_depth);
        match op {
            Prim::Binary(op @ (Binary::Mul | Binary::Div)) => Some(operand(0).combined(op, operand(1))),
            Prim::Unary(Unary::Neg) => {
                let product = operand(0);
                Some(Self { coefficient: -product.coefficient, ..product })
            }
            _ => None,
        }
    }

    fn combined(mut self, op: Binary, right: Self) -> Self {
        self.coefficient = match op {
            Binary::Mul => self.coefficient * right.coefficient,
            _ if right.factors.is_empty() => self.coefficient / right.coefficient,
            _ => f64::NAN,
        };
        self.factors.extend(right.factors);
        self
    }

    /// The `x` of `coefficient * x`.
    pub fn factor_beside(&self, coefficient: f64) -> Option<ValueId> {
        let [x] = self.factors[..] else { return None };
        is_near(self.coefficient, coefficient).then_some(x)
    }

    /// The factors in both orders, if there are exactly two.
    pub fn two_factors(&self) -> Option<[(ValueId, ValueId); 2]> {
        let [first, second] = self.factors[..] else { return None };
        Some(both_orders(first, second))
    }
}

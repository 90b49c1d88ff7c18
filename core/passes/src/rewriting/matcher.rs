//! The pattern matcher, which answers "is this value the result of that op, and on which operands?".
//!
//! A pattern is a plain function that walks from a result back to its operands. Each `match_…` method takes one step,
//! and gives `None` if the value was computed in some other way, so `?` ends the attempt. Matching changes nothing.
//! This finds the `x` of `1 / (1 + exp(-x))`:
//!
//! ```ignore
//! fn sigmoid_operand(r: &Rewriter, value: ValueId) -> Option<ValueId> {
//!     let (numerator, denominator) = r.match_binary(value, Binary::Div)?;
//!     // Both `1 + exponential` and `exponential + 1` match.
//!     let exponential = r.match_with_scalar(denominator, Binary::Add, 1.0)?;
//!     let negated = r.match_unary(exponential, Unary::Exp)?;
//!     let x = r.match_unary(negated, Unary::Neg)?;
//!     (r.match_scalar(numerator)? == 1.0).then_some(x)
//! }
//! ```
//!
//! The builder shares common subexpressions, so `==` on two values tells whether a pattern uses one thing twice. An op
//! whose attributes are to be read, and not compared, is taken apart by Rust's own patterns:
//! `let (Prim::Pad(pad), operands) = r.producer(value)? else { return None };`.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, MatMul, Pad, PadMode, Prim, Reduction, Unary};
use tensorlathe_ir::{Graph, ValueId};

/// The operands of a commutative op as they are written, and then swapped.
pub fn both_orders(left: ValueId, right: ValueId) -> [(ValueId, ValueId); 2] {
    [(left, right), (right, left)]
}

/// Whether a constant in a model stands for `exact`. Exporters write constants with `float32`'s precision at best.
pub fn is_near(constant: f64, exact: f64) -> bool {
    (constant - exact).abs() <= 2e-7 * exact.abs()
}

/// A graph in which patterns can be matched: one that is being built, or a finished one such as a loop's body.
pub trait Matcher {
    /// The op that gives `value`, and its operands.
    fn definition(&self, value: ValueId) -> Option<(Prim, Vec<ValueId>)>;

    /// The number that fills a small constant of any shape.
    fn match_splat(&self, value: ValueId) -> Option<f64>;

    /// The number in a constant of one element. Unlike a splat, that cannot broadcast what it is combined with.
    fn match_scalar(&self, value: ValueId) -> Option<f64>;

    /// The operands of exactly this op, with these attributes.
    fn match_op(&self, value: ValueId, op: Prim) -> Option<Vec<ValueId>> {
        let (producer, operands) = self.definition(value)?;
        (producer == op).then_some(operands)
    }

    fn match_unary(&self, value: ValueId, op: Unary) -> Option<ValueId> {
        Some(self.match_op(value, op.into())?[0])
    }

    /// The left operand and the right one.
    fn match_binary(&self, value: ValueId, op: Binary) -> Option<(ValueId, ValueId)> {
        let operands = self.match_op(value, op.into())?;
        Some((operands[0], operands[1]))
    }

    /// The operands of a commutative op, in both orders, for the caller to try each.
    fn match_commutative(&self, value: ValueId, op: Binary) -> Option<[(ValueId, ValueId); 2]> {
        let (left, right) = self.match_binary(value, op)?;
        Some(both_orders(left, right))
    }

    /// The other operand of a commutative op, if one of them is `operand`.
    fn match_with(&self, value: ValueId, op: Binary, operand: ValueId) -> Option<ValueId> {
        let (other, _) = self.match_commutative(value, op)?.into_iter().find(|&(_, right)| right == operand)?;
        Some(other)
    }

    /// The other operand of a commutative op, if one of them is exactly the scalar `number`.
    fn match_with_scalar(&self, value: ValueId, op: Binary, number: f64) -> Option<ValueId> {
        let (left, right) = self.match_binary(value, op)?;
        self.beside_scalar(left, right, number)
    }

    /// The other of two values, if one of them is exactly the scalar `number`.
    fn beside_scalar(&self, left: ValueId, right: ValueId, number: f64) -> Option<ValueId> {
        let is_number = |value| self.match_scalar(value) == Some(number);
        let (other, _) = both_orders(left, right).into_iter().find(|&(_, scalar)| is_number(scalar))?;
        Some(other)
    }

    /// The `x` of `x * x`.
    fn match_square(&self, value: ValueId) -> Option<ValueId> {
        let (left, right) = self.match_binary(value, Binary::Mul)?;
        (left == right).then_some(left)
    }

    /// The two matrices of a product that has neither a bias nor an activation.
    fn match_plain_matmul(&self, value: ValueId) -> Option<(ValueId, ValueId)> {
        let [left, right] = self.match_op(value, MatMul::default().into())?[..] else { return None };
        Some((left, right))
    }

    /// The operand and the axes of a reduction, whose result may have been reshaped since.
    fn match_reduction(&self, value: ValueId, kind: Reduction) -> Option<(ValueId, Vec<usize>)> {
        match self.definition(self.before_reshape(value))? {
            (Prim::Reduce(reduce), operands) if reduce.kind == kind => Some((operands[0], reduce.axes)),
            _ => None,
        }
    }

    /// The op and the operand of a pad with zeros.
    fn match_zero_pad(&self, value: ValueId) -> Option<(Pad, ValueId)> {
        let (Prim::Pad(pad), operands) = self.definition(value)? else { return None };
        let is_zeros = pad.mode == PadMode::Constant && self.match_splat(operands[1]) == Some(0.0);
        is_zeros.then_some((pad, operands[0]))
    }

    /// What `value` is a reshape of, or else `value` itself.
    fn before_reshape(&self, value: ValueId) -> ValueId {
        match self.definition(value) {
            Some((Prim::Reshape(_), operands)) => operands[0],
            _ => value,
        }
    }
}

impl Matcher for Builder {
    fn definition(&self, value: ValueId) -> Option<(Prim, Vec<ValueId>)> {
        self.producer(value)
    }

    fn match_splat(&self, value: ValueId) -> Option<f64> {
        self.splat(value)
    }

    fn match_scalar(&self, value: ValueId) -> Option<f64> {
        let number = self.splat(value)?;
        (self.ty(value).count() == Some(1)).then_some(number)
    }
}

impl Matcher for Graph {
    fn definition(&self, value: ValueId) -> Option<(Prim, Vec<ValueId>)> {
        self.producer(value).map(|node| (node.op.clone(), node.operands.clone()))
    }

    fn match_splat(&self, value: ValueId) -> Option<f64> {
        self.splat(value)
    }

    fn match_scalar(&self, value: ValueId) -> Option<f64> {
        let number = self.splat(value)?;
        (self.ty(value).count() == Some(1)).then_some(number)
    }
}

//! Finds activations and normalisations that exporters spell out.

use std::f64::consts::FRAC_1_SQRT_2;

use tensorlathe_ir::prim::{Binary, Float, LayerNorm, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Graph, Result, ValueId};

use crate::{Rewriter, rewrite};

pub fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        let (Prim::Binary(op), &[a, b]) = (&node.op, operands) else { return Ok(None) };
        if !r.dtype(a).is_float() {
            return Ok(None);
        }
        // Constants are matched to `float32`'s precision, and our fused kernels have no more.
        let is_coarse = r.dtype(a) != DType::F64;
        let found = match op {
            Binary::Max | Binary::Min => return relu(r, *op, a, b),
            Binary::Pow if scalar(r, b) == Some(2.0) => return r.square(a).map(Some),
            Binary::Mul | Binary::Div if is_coarse => gated(r, &Product::of(r, *op, a, b, 3)),
            Binary::Add if is_coarse => return layer_norm(r, a, b),
            _ => None,
        };
        found.map(|(op, x)| r.unary(op, x)).transpose()
    })
}

/// A constant of one element, which cannot widen what it is combined with.
pub fn scalar(r: &Rewriter, value: ValueId) -> Option<f64> {
    r.splat(value).filter(|_| r.ty(value).count() == Some(1))
}

/// Exporters write these constants with float32's precision at best.
pub fn is_near(a: f64, b: f64) -> bool {
    (a - b).abs() <= 2e-7 * b.abs()
}

pub fn unary(r: &Rewriter, value: ValueId, op: Unary) -> Option<ValueId> {
    r.producer(value).filter(|(own, _)| *own == op.into()).map(|(_, operands)| operands[0])
}

pub fn binary(r: &Rewriter, value: ValueId, op: Binary) -> Option<(ValueId, ValueId)> {
    r.producer(value).filter(|(own, _)| *own == op.into()).map(|(_, operands)| (operands[0], operands[1]))
}

/// The operand beside the very scalar `number`, in a commutative op.
pub fn beside(r: &Rewriter, (a, b): (ValueId, ValueId), number: f64) -> Option<ValueId> {
    [(a, b), (b, a)].into_iter().find(|&(_, other)| scalar(r, other) == Some(number)).map(|(x, _)| x)
}

fn relu(r: &Rewriter, op: Binary, a: ValueId, b: ValueId) -> Result<Option<ValueId>> {
    let found = if op == Binary::Max {
        beside(r, (a, b), 0.0).map(|x| match binary(r, x, Binary::Min).and_then(|pair| beside(r, pair, 6.0)) {
            Some(inner) => (Unary::Relu6, inner),
            None => (Unary::Relu, x),
        })
    } else {
        beside(r, (a, b), 6.0).and_then(|x| unary(r, x, Unary::Relu)).map(|x| (Unary::Relu6, x))
    };
    found.map(|(op, x)| r.unary(op, x)).transpose()
}

/// A number times some values.
struct Product {
    number: f64,
    factors: Vec<ValueId>,
}

impl Product {
    fn of(r: &Rewriter, op: Binary, a: ValueId, b: ValueId, depth: usize) -> Self {
        let mut left = Self::of_value(r, a, depth);
        let right = Self::of_value(r, b, depth);
        left.number = if op == Binary::Mul { left.number * right.number } else { left.number / right.number };
        if op == Binary::Div && !right.factors.is_empty() {
            left.number = f64::NAN;
        }
        left.factors.extend(right.factors);
        left
    }

    fn of_value(r: &Rewriter, value: ValueId, depth: usize) -> Self {
        // Extreme numbers that cancel each other would still overflow or underflow on the way.
        if let Some(number) = scalar(r, value).filter(|number| (0.1..=10.0).contains(&number.abs())) {
            return Self { number, factors: vec![] };
        }
        let opened = match r.producer(value).filter(|_| depth > 0) {
            Some((Prim::Binary(op @ (Binary::Mul | Binary::Div)), pair)) => {
                Some(Self::of(r, op, pair[0], pair[1], depth - 1))
            }
            Some((Prim::Unary(Unary::Neg), x)) => {
                let inner = Self::of_value(r, x[0], depth - 1);
                Some(Self { number: -inner.number, ..inner })
            }
            _ => None,
        };
        // A product with a constant tensor, such as a batch norm's scale, is one factor.
        let is_plain =
            |product: &Self| !product.number.is_nan() && product.factors.iter().all(|&f| r.as_constant(f).is_none());
        opened.filter(is_plain).unwrap_or(Self { number: 1.0, factors: vec![value] })
    }

    fn is(&self, number: f64, x: ValueId) -> bool {
        self.factors == [x] && is_near(self.number, number)
    }
}

/// Hard-swish and GELU, which are both `x` times a function of `x`.
fn gated(r: &Rewriter, product: &Product) -> Option<(Unary, ValueId)> {
    let &[a, b] = product.factors.as_slice() else { return None };
    let added = |value, number| beside(r, binary(r, value, Binary::Add)?, number);
    let erf_of = |value, x, scale| Product::of_value(r, unary(r, value, Unary::Erf)?, 3).is(scale, x).then_some(());
    [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
        let by_relu6 = || (added(unary(r, gate, Unary::Relu6)?, 3.0)? == x).then_some(());
        let by_hard_sigmoid = || {
            let line = added(unary(r, beside(r, binary(r, gate, Binary::Min)?, 1.0)?, Unary::Relu)?, 0.5)?;
            Product::of_value(r, line, 1).is(1.0 / 6.0, x).then_some(())
        };
        let by_erf = || erf_of(added(gate, 1.0)?, x, FRAC_1_SQRT_2);
        let by_erfc = || {
            let (one, erf) = binary(r, gate, Binary::Sub)?;
            erf_of(erf, x, -FRAC_1_SQRT_2).filter(|()| scalar(r, one) == Some(1.0))
        };
        match product.number {
            n if is_near(n, 1.0 / 6.0) => by_relu6().map(|()| (Unary::HardSwish, x)),
            n if is_near(n, 1.0) => by_hard_sigmoid().map(|()| (Unary::HardSwish, x)),
            n if is_near(n, 0.5) => by_erf().or_else(by_erfc).map(|()| (Unary::Gelu, x)),
            _ => None,
        }
    })
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias` over the last axis.
fn layer_norm(r: &Rewriter, scaled: ValueId, bias: ValueId) -> Result<Option<ValueId>> {
    let mean_of = |value| match r.producer(value)? {
        (Prim::Reduce(op), x) if op.kind == Reduction::Mean && op.axes == [r.rank(value) - 1] => Some(x[0]),
        _ => None,
    };
    let found = || {
        let (normal, scale) = binary(r, scaled, Binary::Mul)?;
        let (centred, deviation) = binary(r, normal, Binary::Div)?;
        let (variance, epsilon) = binary(r, unary(r, deviation, Unary::Sqrt)?, Binary::Add)?;
        let (x, mean) = binary(r, centred, Binary::Sub)?;
        let channels = r.dims(x).pop()?;
        let is_vector =
            |value| r.dims(value).split_last().is_some_and(|(n, rest)| *n == channels && rest.iter().all(|n| n.is(1)));
        let fits = mean_of(mean)? == x && binary(r, mean_of(variance)?, Binary::Mul)? == (centred, centred);
        (fits && is_vector(scale) && is_vector(bias)).then_some((x, scale, scalar(r, epsilon)?, channels))
    };
    let Some((x, scale, epsilon, channels)) = found() else { return Ok(None) };
    let vector = |value| r.reshape(value, vec![channels.clone()]);
    r.emit(LayerNorm { epsilon: Float(epsilon as f32) }, &[x, vector(scale)?, vector(bias)?]).map(Some)
}

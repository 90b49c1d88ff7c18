//! Finds GELU by its values. Its error function may be spelled as any of many polynomials, in dozens of ops.

use std::collections::{BTreeMap, BTreeSet};

use super::{Found, scalar};
use crate::ir::{DType, Tensor, ValueId};
use crate::passes::Rewriter;
use crate::prim::{Binary, Prim, Unary};
use crate::{Result, cpu};

const MOST_OPS: usize = 160;
/// The two kinds of GELU differ by up to 5e-4.
const TOLERANCE: f64 = 1e-6;

/// Elementwise ops by their results, which are in running order.
type Cone = BTreeMap<ValueId, (Prim, Vec<ValueId>)>;

pub fn gelu(r: &Rewriter, a: ValueId, b: ValueId) -> Found {
    let is_variable = |&value: &ValueId| scalar(r, value).is_none();
    let (mut open, mut cone): (BTreeSet<_>, _) = ([a, b].into_iter().filter(is_variable).collect(), Cone::new());
    let mut is_curved = false;
    // Where the ops so far all come from one value, the product is a function of that value.
    while open.len() > 1 || !is_curved {
        let value = open.pop_last().filter(|_| cone.len() < MOST_OPS)?;
        let (op, operands) = r.producer(value).filter(|(op, _)| is_smooth(op))?;
        is_curved |= matches!(op, Prim::Unary(Unary::Tanh | Unary::Exp));
        open.extend(operands.iter().copied().filter(is_variable));
        cone.insert(value, (op, operands));
    }
    let x = open.pop_last().filter(|&x| r.dtype(x) == DType::F32 && cone.len() > 4)?;
    let constants = cone.values().flat_map(|own| &own.1).filter_map(|&own| scalar(r, own));
    let far = (1..12).map(|power| 10f64.powi(power)).chain(constants.filter(|own| own.abs() < 1e12));
    let points: Vec<f32> =
        (0..1200).map(|at| f64::from(at) / 100.0).chain(far).flat_map(|x| [x as f32, -x as f32]).collect();
    let points = Tensor::new(&[points.len()], points).ok()?;
    let actual = evaluate(r, &cone, (x, &points), [a, b]).ok()?.to_floats();
    let agrees = |op: &Unary| {
        let expected = cpu::eval(&(*op).into(), &[points.cast(DType::F64).ok()?]).ok()?.to_floats();
        Some(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= TOLERANCE * b.abs().max(1.0)))
    };
    [Unary::Gelu, Unary::GeluTanh].into_iter().find(|op| agrees(op) == Some(true)).map(|op| r.unary(op, x))
}

/// Whether an op can be part of a function that has no steps between the points that it is tried at.
fn is_smooth(op: &Prim) -> bool {
    use Binary::*;
    match op {
        Prim::Unary(op) => matches!(op, Unary::Neg | Unary::Abs | Unary::Exp | Unary::Tanh),
        Prim::Binary(op) => matches!(op, Add | Sub | Mul | Div | Pow | Less | LessEqual),
        op => matches!(op, Prim::Select(_)),
    }
}

fn evaluate(r: &Rewriter, cone: &Cone, (x, points): (ValueId, &Tensor), factors: [ValueId; 2]) -> Result<Tensor> {
    let mut known = BTreeMap::from([(x, points.clone())]);
    let apply = |known: &BTreeMap<ValueId, Tensor>, op: &Prim, operands: &[ValueId]| {
        let number = |own| Tensor::from_floats(r.dtype(own), &[1], scalar(r, own).into_iter());
        let operands = operands.iter().map(|own| known.get(own).cloned().map_or_else(|| number(*own), Ok));
        cpu::eval(op, &operands.collect::<Result<Vec<_>>>()?)
    };
    for (&value, (op, operands)) in cone {
        known.insert(value, apply(&known, op, operands)?);
    }
    apply(&known, &Binary::Mul.into(), &factors)
}

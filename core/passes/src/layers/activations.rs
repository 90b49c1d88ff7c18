//! Finds GELU by its values. Its error function may be spelled as any of many polynomials, in dozens of ops.
//!
//! Values at some points say nothing of a function in general. So only tame formulas are tried: those of low degree
//! with one `exp` or `tanh`, no poles but at 0, and steps only at places that can be read off. Each piece between two
//! such places is then smooth, and is probed on its own.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

use super::{Found, scalar};
use crate::Rewriter;

const MOST_OPS: usize = 160;
/// XLA's `erfc` has a polynomial of degree 8 in `1/x²`. A far higher degree can make a narrow spike.
const HIGHEST_DEGREE: u32 = 48;
/// The two kinds of GELU differ by up to 5e-4.
const TOLERANCE: f64 = 1e-6;
/// Beyond this, a formula's powers may overflow, and it need not give a number.
const FARTHEST: f64 = 1e12;
const PROBES_OF_A_PIECE: i32 = 32;

/// Elementwise ops by their results, which are in running order.
type Cone = BTreeMap<ValueId, (Prim, Vec<ValueId>)>;

pub fn gelu(r: &Rewriter, a: ValueId, b: ValueId) -> Found {
    let (cone, x) = cone_of(r, [a, b])?;
    let points = probes(steps(r, &cone, x)?);
    let tensor = Tensor::new(&[points.len()], points.clone()).ok()?;
    let actual = evaluate(r, &cone, (x, &tensor), [a, b]).ok()?.to_floats();
    let agrees = |op: &Unary| {
        let expected = cpu::eval(&(*op).into(), &[tensor.cast(DType::F64).ok()?]).ok()?.to_floats();
        let is_close = |((&point, actual), expected): ((&f32, &f64), f64)| {
            let distance = f64::from(point.abs());
            (actual - expected).abs() <= TOLERANCE * expected.abs().max(distance.min(1.0))
                || (distance > FARTHEST && actual.is_nan())
        };
        Some(points.iter().zip(&actual).zip(expected).all(is_close))
    };
    [Unary::Gelu, Unary::GeluTanh].into_iter().find(|op| agrees(op) == Some(true)).map(|op| r.unary(op, x))
}

fn is_curve(op: &Prim) -> bool {
    matches!(op, Prim::Unary(Unary::Tanh | Unary::Exp))
}

/// The ops that give the factors of a product, and the one value that they all come from.
fn cone_of(r: &Rewriter, factors: [ValueId; 2]) -> Option<(Cone, ValueId)> {
    let is_variable = |&value: &ValueId| scalar(r, value).is_none();
    let mut open: BTreeSet<ValueId> = factors.into_iter().filter(is_variable).collect();
    let mut cone = Cone::new();
    let mut curves = 0;
    while open.len() > 1 || curves == 0 {
        let value = open.pop_last().filter(|_| cone.len() < MOST_OPS)?;
        let is_elementwise = |op: &Prim| matches!(op, Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_));
        let (op, operands) = r.producer(value).filter(|(op, _)| is_elementwise(op))?;
        curves += usize::from(is_curve(&op));
        open.extend(operands.iter().copied().filter(is_variable));
        cone.insert(value, (op, operands));
    }
    let x = open.pop_last()?;
    (r.dtype(x) == DType::F32 && curves == 1 && cone.len() > 4).then_some((cone, x))
}

/// A value whose magnitude is `factor * |x|^power`.
#[derive(Clone, Copy)]
struct Monomial {
    factor: f64,
    power: i32,
    is_signed: bool,
}

/// What is known of a value as a function of `x`.
#[derive(Clone, Copy)]
struct Form {
    degree: u32,
    monomial: Option<Monomial>,
    /// Whether it can be 0 only where `x` is.
    can_divide: bool,
}

impl Form {
    fn monomial(factor: f64, power: i32, is_signed: bool) -> Self {
        Self { degree: power.unsigned_abs(), monomial: Some(Monomial { factor, power, is_signed }), can_divide: true }
    }

    fn other(degree: u32) -> Self {
        Self { degree, monomial: None, can_divide: false }
    }

    /// The product with `other` to an integer power.
    fn times(self, other: Self, exponent: i32) -> Self {
        let Some((a, b)) = self.monomial.zip(other.monomial) else {
            return Self::other(self.degree + other.degree * exponent.unsigned_abs());
        };
        Self::monomial(a.factor * b.factor.powi(exponent), a.power + b.power * exponent, a.is_signed || b.is_signed)
    }
}

/// The magnitudes of `x` at which a formula may jump, or `None` if the formula is not tame.
fn steps(r: &Rewriter, cone: &Cone, x: ValueId) -> Option<Vec<f64>> {
    let mut forms = BTreeMap::from([(x, Form::monomial(1.0, 1, true))]);
    let mut steps = Vec::new();
    for (&value, (op, operands)) in cone {
        let constant = |value| scalar(r, value).map(|number| Form::monomial(number.abs(), 0, number < 0.0));
        let known = operands.iter().map(|&operand| forms.get(&operand).copied().or_else(|| constant(operand)));
        let form = match (op, &known.collect::<Option<Vec<_>>>()?[..]) {
            _ if is_curve(op) => Form::other(1),
            (Prim::Unary(Unary::Neg), &[a]) => a.times(Form::monomial(1.0, 0, true), 1),
            (Prim::Unary(Unary::Abs), [a]) => Form::monomial(a.monomial?.factor, a.monomial?.power, false),
            (Prim::Binary(Binary::Mul), &[a, b]) => a.times(b, 1),
            (Prim::Binary(Binary::Div), &[a, b]) if b.can_divide => a.times(b, -1),
            (Prim::Binary(Binary::Pow), &[a, _]) => {
                let exponent = scalar(r, operands[1]).filter(|exponent| [2.0, 3.0].contains(exponent))?;
                Form::monomial(1.0, 0, false).times(a, exponent as i32)
            }
            (Prim::Binary(op @ (Binary::Add | Binary::Sub)), [a, b]) => {
                let are_positive = [a, b].iter().all(|term| term.monomial.is_some_and(|term| !term.is_signed));
                Form { can_divide: *op == Binary::Add && are_positive, ..Form::other(a.degree.max(b.degree)) }
            }
            (Prim::Binary(Binary::Less | Binary::LessEqual), [a, b]) => {
                let (a, b) = a.monomial.zip(b.monomial).filter(|(a, b)| a.power != b.power)?;
                steps.push((b.factor / a.factor).powf(1.0 / f64::from(a.power - b.power)));
                Form::other(0)
            }
            (Prim::Select(_), [_, a, b]) => Form::other(a.degree.max(b.degree)),
            _ => return None,
        };
        forms.insert(value, Some(form).filter(|form| form.degree <= HIGHEST_DEGREE)?);
    }
    Some(steps)
}

/// Points of either sign: closely where GELU bends, at every magnitude, around each step, and between the steps.
fn probes(mut steps: Vec<f64>) -> Vec<f32> {
    steps.retain(|step| (0.0..f64::from(f32::MAX)).contains(step));
    steps.sort_by(f64::total_cmp);
    let bend = (0..1200).map(|at| f64::from(at) / 100.0);
    let magnitudes = (-700..=870).map(|at| 1.1f64.powi(at));
    let around = steps.iter().flat_map(|step| (-8..=8).map(move |at| step * (1.0 + f64::from(at) * 5e-8)));
    let between = steps.windows(2).flat_map(|piece| {
        let spacing = (piece[1] - piece[0]) / f64::from(PROBES_OF_A_PIECE);
        (1..PROBES_OF_A_PIECE).map(move |at| piece[0] + spacing * f64::from(at))
    });
    bend.chain(magnitudes).chain(around).chain(between).flat_map(|x| [x as f32, -x as f32]).collect()
}

fn evaluate(r: &Rewriter, cone: &Cone, (x, points): (ValueId, &Tensor), factors: [ValueId; 2]) -> Result<Tensor> {
    let mut known = BTreeMap::from([(x, points.clone())]);
    let apply = |known: &BTreeMap<ValueId, Tensor>, op: &Prim, operands: &[ValueId]| {
        let number = |value| Tensor::from_floats(r.dtype(value), &[1], scalar(r, value).into_iter());
        let operands = operands.iter().map(|value| known.get(value).cloned().map_or_else(|| number(*value), Ok));
        cpu::eval(op, &operands.collect::<Result<Vec<_>>>()?)
    };
    for (&value, (op, operands)) in cone {
        known.insert(value, apply(&known, op, operands)?);
    }
    apply(&known, &Binary::Mul.into(), &factors)
}

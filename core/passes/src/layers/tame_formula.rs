//! Elementwise formulas of one variable that can be identified by their values.
//!
//! Values at some points say nothing of a function in general. So only tame formulas are taken: those of low degree
//! with one `exp` or `tanh`, no poles but at 0, and discontinuities only at places that can be read off. Each piece
//! between two such places is then smooth, and can be probed on its own.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{DType, Result, Tensor, ValueId};

use crate::rewriting::{Matcher, Rewriter};

const FEWEST_OPS: usize = 5;
const MOST_OPS: usize = 160;
/// XLA's `erfc` has a polynomial of degree 8 in `1/x²`. A far higher degree can make a narrow spike.
const HIGHEST_DEGREE: u32 = 48;

/// Ops and their operands, by their results. The order of the results is one in which the ops can run.
type Ops = BTreeMap<ValueId, (Prim, Vec<ValueId>)>;

/// A product of two factors that are computed from one `float32` tensor and from scalars.
pub struct TameFormula {
    pub variable: ValueId,
    /// The magnitudes of the variable at which the formula may jump.
    pub discontinuities: Vec<f64>,
    /// The ops that lead from the variable to the factors.
    ops: Ops,
    factors: [ValueId; 2],
}

impl TameFormula {
    /// The formula of `left * right`, if it is tame.
    pub fn of_product(r: &Rewriter, left: ValueId, right: ValueId) -> Option<Self> {
        let factors = [left, right];
        let (ops, variable) = trace_to_variable(r, factors)?;
        let discontinuities = discontinuities_if_tame(r, &ops, variable)?;
        Some(Self { variable, discontinuities, ops, factors })
    }

    /// The formula's value at each element of the vector `points`.
    pub fn evaluate(&self, r: &Rewriter, points: &Tensor) -> Result<Tensor> {
        let mut tensors = BTreeMap::from([(self.variable, points.clone())]);
        for (&result, (op, operands)) in &self.ops {
            tensors.insert(result, evaluate_op(r, &tensors, op, operands)?);
        }
        evaluate_op(r, &tensors, &Binary::Mul.into(), &self.factors)
    }
}

/// Runs an op whose operands are each in `tensors` or a scalar.
fn evaluate_op(r: &Rewriter, tensors: &BTreeMap<ValueId, Tensor>, op: &Prim, operands: &[ValueId]) -> Result<Tensor> {
    let tensor_of = |operand: &ValueId| match tensors.get(operand) {
        Some(tensor) => Ok(tensor.clone()),
        None => Tensor::from_floats(r.dtype(*operand), &[1], r.match_scalar(*operand).into_iter()),
    };
    cpu::eval(op, &operands.iter().map(tensor_of).collect::<Result<Vec<_>>>()?)
}

fn is_transcendental(op: &Prim) -> bool {
    matches!(op, Prim::Unary(Unary::Tanh | Unary::Exp))
}

/// Walks back from the factors, latest op first, until it has passed a transcendental op and all paths have met in one
/// value. Gives the ops on the way, and that value.
fn trace_to_variable(r: &Rewriter, factors: [ValueId; 2]) -> Option<(Ops, ValueId)> {
    let is_not_scalar = |&value: &ValueId| r.match_scalar(value).is_none();
    let mut frontier: BTreeSet<ValueId> = factors.into_iter().filter(is_not_scalar).collect();
    let mut ops = Ops::new();
    let mut transcendental_count = 0;
    while frontier.len() > 1 || transcendental_count == 0 {
        let value = frontier.pop_last()?;
        let (op, operands) = r.producer(value)?;
        let is_elementwise = matches!(op, Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_));
        if !is_elementwise || ops.len() >= MOST_OPS {
            return None;
        }
        transcendental_count += usize::from(is_transcendental(&op));
        frontier.extend(operands.iter().copied().filter(is_not_scalar));
        ops.insert(value, (op, operands));
    }
    let variable = frontier.pop_last()?;
    let is_candidate = r.dtype(variable) == DType::F32 && transcendental_count == 1 && ops.len() >= FEWEST_OPS;
    is_candidate.then_some((ops, variable))
}

/// A value whose magnitude is `coefficient * |x|^power`.
#[derive(Clone, Copy)]
struct Monomial {
    coefficient: f64,
    power: i32,
    may_be_negative: bool,
}

/// What is known of a value as a function of the variable `x`.
#[derive(Clone, Copy)]
struct ConcreteType {
    degree: u32,
    monomial: Option<Monomial>,
    /// Whether it can be 0 only where `x` is, so that dividing by it adds no other pole.
    is_safe_divisor: bool,
}

impl ConcreteType {
    fn of_monomial(monomial: Monomial) -> Self {
        Self { degree: monomial.power.unsigned_abs(), monomial: Some(monomial), is_safe_divisor: true }
    }

    fn of_variable() -> Self {
        Self::of_monomial(Monomial { coefficient: 1.0, power: 1, may_be_negative: true })
    }

    fn of_number(number: f64) -> Self {
        Self::of_monomial(Monomial { coefficient: number.abs(), power: 0, may_be_negative: number < 0.0 })
    }

    /// A value of which only the degree is known.
    fn of_degree(degree: u32) -> Self {
        Self { degree, monomial: None, is_safe_divisor: false }
    }

    fn is_nonnegative_monomial(self) -> bool {
        self.monomial.is_some_and(|monomial| !monomial.may_be_negative)
    }

    /// The form of `self * other^exponent`.
    fn times(self, other: Self, exponent: i32) -> Self {
        let (Some(left), Some(right)) = (self.monomial, other.monomial) else {
            return Self::of_degree(self.degree + other.degree * exponent.unsigned_abs());
        };
        Self::of_monomial(Monomial {
            coefficient: left.coefficient * right.coefficient.powi(exponent),
            power: left.power + right.power * exponent,
            may_be_negative: left.may_be_negative || right.may_be_negative,
        })
    }
}

/// The magnitudes of the variable at which the results of `ops` may jump, or `None` if they are not tame.
fn discontinuities_if_tame(r: &Rewriter, ops: &Ops, variable: ValueId) -> Option<Vec<f64>> {
    let mut forms = BTreeMap::from([(variable, ConcreteType::of_variable())]);
    let mut discontinuities = Vec::new();
    for (&result, (op, operands)) in ops {
        let form_of = |operand: &ValueId| match forms.get(operand) {
            Some(&form) => Some(form),
            None => r.match_scalar(*operand).map(ConcreteType::of_number),
        };
        let operand_forms = operands.iter().map(form_of).collect::<Option<Vec<ConcreteType>>>()?;
        let form = match (op, &operand_forms[..]) {
            _ if is_transcendental(op) => ConcreteType::of_degree(1),
            (Prim::Unary(Unary::Neg), &[x]) => x.times(ConcreteType::of_number(-1.0), 1),
            (Prim::Unary(Unary::Abs), &[x]) => {
                ConcreteType::of_monomial(Monomial { may_be_negative: false, ..x.monomial? })
            }
            (Prim::Binary(Binary::Mul), &[left, right]) => left.times(right, 1),
            (Prim::Binary(Binary::Div), &[left, right]) if right.is_safe_divisor => left.times(right, -1),
            (Prim::Binary(Binary::Pow), &[base, _]) => {
                let exponent = r.match_scalar(operands[1]).filter(|exponent| [2.0, 3.0].contains(exponent))?;
                ConcreteType::of_number(1.0).times(base, exponent as i32)
            }
            (Prim::Binary(op @ (Binary::Add | Binary::Sub)), &[left, right]) => {
                let cannot_cancel =
                    *op == Binary::Add && left.is_nonnegative_monomial() && right.is_nonnegative_monomial();
                ConcreteType {
                    is_safe_divisor: cannot_cancel,
                    ..ConcreteType::of_degree(left.degree.max(right.degree))
                }
            }
            (Prim::Binary(Binary::Less | Binary::LessEqual), &[left, right]) => {
                discontinuities.push(crossing(left.monomial?, right.monomial?)?);
                ConcreteType::of_degree(0)
            }
            (Prim::Select(_), &[_, if_true, if_false]) => ConcreteType::of_degree(if_true.degree.max(if_false.degree)),
            _ => return None,
        };
        if form.degree > HIGHEST_DEGREE {
            return None;
        }
        forms.insert(result, form);
    }
    Some(discontinuities)
}

/// The magnitude of `x` at which two monomials of different powers are equally large.
fn crossing(left: Monomial, right: Monomial) -> Option<f64> {
    let power = left.power - right.power;
    (power != 0).then(|| (right.coefficient / left.coefficient).powf(1.0 / f64::from(power)))
}

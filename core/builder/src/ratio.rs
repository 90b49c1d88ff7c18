//! Size arithmetic that passes through floats, as in `int(ceil(float(h) / 3))`.
//!
//! Only what `float32` computes without error for sizes below 2²⁴ is followed: sums, products with short binary
//! fractions, and a division by an integer that is rounded at once.

use tensorlathe_ir::prim::{Binary, Prim, Unary};
use tensorlathe_ir::{Dim, ValueId};

use crate::Builder;
use crate::fold::{broadcast_sizes, move_sizes};

/// A constant is followed if it is a multiple of one over this power of two.
const LARGEST_CONSTANT_DENOMINATOR: i64 = 256;
/// The limit on denominators, and on the coefficients of symbols.
const LARGEST_FACTOR: i64 = 1 << 14;
/// `float32` holds every integer below this.
const EXACT_INTEGERS: f64 = (1 << 24) as f64;
const MOST_ELEMENTS: u64 = 64;
/// How many ops are visited for one value.
const MOST_OPS: usize = 48;

/// Elements as fractions with one denominator.
struct Ratios {
    numerators: Vec<Dim>,
    denominator: i64,
}

impl Ratios {
    /// Whether floats hold the fractions without error, which needs a denominator that is a power of two.
    fn is_exact(&self) -> bool {
        self.denominator.count_ones() == 1
    }

    /// The fractions that short binary `values` are.
    fn of_floats(values: &[f64]) -> Option<Self> {
        let scaled = |factor: i64| values.iter().map(move |value| value * factor as f64);
        let makes_integers = |&factor: &i64| scaled(factor).all(|x| x.fract() == 0.0 && x.abs() < EXACT_INTEGERS);
        let denominator = (0..=LARGEST_CONSTANT_DENOMINATOR.ilog2()).map(|bits| 1 << bits).find(makes_integers)?;
        Some(Self { numerators: scaled(denominator).map(|x| Dim::from(x as i64)).collect(), denominator })
    }

    /// The integers that `round` makes of the numerators.
    fn rounded(&self, round: impl Fn(&Dim) -> Dim) -> Self {
        Self { numerators: self.numerators.iter().map(round).collect(), denominator: 1 }
    }

    /// Whether the denominator is small, and each numerator is linear with small coefficients.
    fn is_simple(&self) -> bool {
        let is_simple_term = |(atoms, coefficient): &(Vec<_>, i64)| {
            atoms.is_empty() || (coefficient.abs() <= LARGEST_FACTOR && atoms.len() == 1)
        };
        let is_linear = |numerator: &Dim| !numerator.is_unwieldy() && numerator.terms().iter().all(is_simple_term);
        self.denominator <= LARGEST_FACTOR && self.numerators.iter().all(is_linear)
    }
}

impl Builder {
    /// The elements of a small float tensor, rounded toward zero, if they are known as expressions.
    pub(crate) fn truncated_sizes(&self, value: ValueId) -> Option<Vec<Dim>> {
        let mut ops_left = MOST_OPS;
        let ratios = self.ratios(value, &mut ops_left)?;
        let truncate = |n: &Dim| n.greatest(0) / ratios.denominator - (n * -1).greatest(0) / ratios.denominator;
        Some(ratios.rounded(truncate).numerators)
    }

    /// The elements of a small float tensor as fractions. Each op that is visited takes one from `ops_left`.
    fn ratios(&self, value: ValueId, ops_left: &mut usize) -> Option<Ratios> {
        *ops_left = ops_left.checked_sub(1)?;
        let ty = self.ty(value);
        let (op, operands) = self.producer(value)?;
        if ty.count()? > MOST_ELEMENTS || !ty.dtype.is_float() || ty.dtype.size() < 4 {
            return None;
        }
        let ratios = match &op {
            Prim::Const(constant) => Ratios::of_floats(&constant.small()?.to_floats())?,
            Prim::Cast(_) if !self.dtype(operands[0]).is_float() => {
                Ratios { numerators: self.known_sizes(operands[0])?, denominator: 1 }
            }
            Prim::Cast(_) => self.ratios(operands[0], ops_left)?,
            Prim::Unary(rounding @ (Unary::Floor | Unary::Ceil)) => {
                let x = self.ratios(operands[0], ops_left)?;
                x.rounded(|n| if *rounding == Unary::Floor { n / x.denominator } else { n.div_ceil(x.denominator) })
            }
            Prim::Binary(_) | Prim::Reshape(_) | Prim::Slice(_) | Prim::Concat(_) | Prim::Broadcast(_) => {
                let parts = operands.iter().map(|&x| self.ratios(x, ops_left)).collect::<Option<Vec<_>>>()?;
                let shapes = operands.iter().map(|&x| self.ty(x).shape()).collect::<Option<Vec<_>>>()?;
                combined(&op, &parts, &shapes, &ty.dims)?
            }
            _ => return None,
        };
        ratios.is_simple().then_some(ratios)
    }
}

/// The result, of shape `dims`, of a binary op or of one that only moves elements.
fn combined(op: &Prim, operands: &[Ratios], shapes: &[Vec<usize>], dims: &[Dim]) -> Option<Ratios> {
    // An inexact quotient may only be moved until it is rounded.
    if operands.len() > 1 && !operands.iter().all(Ratios::is_exact) {
        return None;
    }
    // Of powers of two, the largest is the common denominator.
    let denominator = operands.iter().map(|operand| operand.denominator).max()?;
    let expanded =
        |operand: &Ratios| operand.numerators.iter().map(|n| n * (denominator / operand.denominator)).collect();
    let numerators: Vec<Vec<Dim>> = operands.iter().map(expanded).collect();
    let Prim::Binary(op) = op else {
        return Some(Ratios { numerators: move_sizes(op, shapes, &numerators, None).ok()?, denominator });
    };
    let left = broadcast_sizes(&shapes[0], &numerators[0], dims).ok()?;
    let right = broadcast_sizes(&shapes[1], &numerators[1], dims).ok()?;
    let elementwise = |combine: fn(&Dim, &Dim) -> Dim, denominator| {
        Some(Ratios { numerators: left.iter().zip(&right).map(|(m, n)| combine(m, n)).collect(), denominator })
    };
    let uniform_divisor =
        || right.first()?.known().filter(|&divisor| divisor > 0 && right.iter().all(|n| n.is(divisor)));
    match op {
        Binary::Add => elementwise(|m, n| m + n, denominator),
        Binary::Sub => elementwise(|m, n| m - n, denominator),
        Binary::Max => elementwise(|m, n| m.greatest(n), denominator),
        Binary::Min => elementwise(|m, n| m.least(n), denominator),
        Binary::Mul => elementwise(|m, n| m * n, denominator * denominator),
        Binary::Div => elementwise(|m, _| m.clone(), uniform_divisor()?),
        Binary::FloorDiv if uniform_divisor().is_some() => elementwise(|m, n| m / n, 1),
        _ => None,
    }
}

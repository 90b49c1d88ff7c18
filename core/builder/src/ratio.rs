//! Size arithmetic that passes through floats, as in `int(ceil(float(h) / 3))`.
//!
//! Only what `float32` computes without error for sizes below 2²⁴ is followed: sums, products with short binary
//! fractions, and a division by an integer that is rounded at once.

use tensorlathe_ir::prim::{Binary, Broadcast, Prim, Unary};
use tensorlathe_ir::{Dim, ValueId};

use crate::Builder;
use crate::fold::moved;

const FINEST: i64 = 256;
const LARGEST_FACTOR: i64 = 1 << 14;
const MOST_ELEMENTS: u64 = 64;
const MOST_OPS: usize = 48;

/// Elements as fractions with one denominator.
struct Ratios {
    numerators: Vec<Dim>,
    denominator: i64,
}

impl Ratios {
    fn is_exact(&self) -> bool {
        self.denominator.count_ones() == 1
    }

    fn whole(&self, round: impl Fn(&Dim) -> Dim) -> Self {
        Self { numerators: self.numerators.iter().map(round).collect(), denominator: 1 }
    }
}

impl Builder {
    /// The elements of a small float tensor, rounded toward zero, if they are known as expressions.
    pub(crate) fn truncated_sizes(&self, value: ValueId) -> Option<Vec<Dim>> {
        let ratios = self.ratios(value, &mut MOST_OPS.clone())?;
        let truncate = |n: &Dim| n.greatest(0) / ratios.denominator - (n * -1).greatest(0) / ratios.denominator;
        Some(ratios.whole(truncate).numerators)
    }

    fn ratios(&self, value: ValueId, ops_left: &mut usize) -> Option<Ratios> {
        *ops_left = ops_left.checked_sub(1)?;
        let ty = self.ty(value);
        let (op, operands) = self.producer(value)?;
        ty.count().filter(|&count| count <= MOST_ELEMENTS && ty.dtype.is_float() && ty.dtype.size() >= 4)?;
        let ratios = match &op {
            Prim::Const(constant) => {
                let values = constant.small()?.to_floats();
                let scaled = |by: i64| values.iter().map(move |x| x * by as f64);
                let fits = |&by: &i64| scaled(by).all(|x| x.fract() == 0.0 && x.abs() < f64::from(1 << 24));
                let denominator = (0..=FINEST.ilog2()).map(|bits| 1 << bits).find(fits)?;
                Ratios { numerators: scaled(denominator).map(|x| Dim::from(x as i64)).collect(), denominator }
            }
            Prim::Cast(_) if !self.dtype(operands[0]).is_float() => {
                Ratios { numerators: self.known_sizes(operands[0])?, denominator: 1 }
            }
            Prim::Cast(_) => self.ratios(operands[0], ops_left)?,
            Prim::Unary(rounding @ (Unary::Floor | Unary::Ceil)) => {
                let x = self.ratios(operands[0], ops_left)?;
                x.whole(|n| if *rounding == Unary::Floor { n / x.denominator } else { n.div_ceil(x.denominator) })
            }
            Prim::Binary(_) | Prim::Reshape(_) | Prim::Slice(_) | Prim::Concat(_) | Prim::Broadcast(_) => {
                let parts = operands.iter().map(|&x| self.ratios(x, ops_left)).collect::<Option<Vec<_>>>()?;
                let shapes = operands.iter().map(|&x| self.ty(x).shape()).collect::<Option<Vec<_>>>()?;
                combined(&op, &parts, &shapes, &ty.dims)?
            }
            _ => return None,
        };
        let is_tame = |n: &Dim| {
            let is_small = |(atoms, times): &(Vec<_>, i64)| atoms.is_empty() || times.abs() <= LARGEST_FACTOR;
            !n.is_unwieldy() && n.terms().iter().all(|term| is_small(term) && term.0.len() <= 1)
        };
        (ratios.denominator <= LARGEST_FACTOR && ratios.numerators.iter().all(is_tame)).then_some(ratios)
    }
}

fn combined(op: &Prim, parts: &[Ratios], shapes: &[Vec<usize>], dims: &[Dim]) -> Option<Ratios> {
    let only_moves = parts.len() == 1;
    let denominator = parts.iter().map(|part| (only_moves || part.is_exact()).then_some(part.denominator));
    let denominator = denominator.collect::<Option<Vec<_>>>()?.into_iter().max()?;
    let scaled = |part: &Ratios| part.numerators.iter().map(|n| n * (denominator / part.denominator)).collect();
    let values: Vec<Vec<Dim>> = parts.iter().map(scaled).collect();
    let Prim::Binary(op) = op else {
        return Some(Ratios { numerators: moved(op, shapes, &values, None).ok()?, denominator });
    };
    let spread = |at: usize| moved(&Broadcast { dims: dims.to_vec() }.into(), &shapes[at..=at], &values[at..=at], None);
    let a = spread(0).ok()?;
    let b = spread(1).ok()?;
    let each = |combine: fn(&Dim, &Dim) -> Dim, denominator| {
        Some(Ratios { numerators: a.iter().zip(&b).map(|(m, n)| combine(m, n)).collect(), denominator })
    };
    let divisor = || b.first()?.known().filter(|&by| by > 0 && b.iter().all(|n| n.is(by)));
    match op {
        Binary::Add => each(|m, n| m + n, denominator),
        Binary::Sub => each(|m, n| m - n, denominator),
        Binary::Max => each(|m, n| m.greatest(n), denominator),
        Binary::Min => each(|m, n| m.least(n), denominator),
        Binary::Mul => each(|m, n| m * n, denominator * denominator),
        Binary::Div => each(|m, _| m.clone(), divisor()?),
        Binary::FloorDiv => divisor().and(each(|m, n| m / n, 1)),
        _ => None,
    }
}

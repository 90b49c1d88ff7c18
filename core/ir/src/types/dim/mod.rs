//! Symbolic integers: the sizes of axes, and the values of shape tensors.
//!
//! A [`Dim`] is a polynomial in canonical form over [`Atom`]s, so two sizes that algebra can show to be equal
//! compare and hash as equal. `/` always rounds down. Arithmetic saturates.

mod order;
mod symbol;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use symbol::Symbol;

use crate::limits;

/// Products with more terms than this are not multiplied out.
const MOST_TERMS: usize = 32;

/// A factor that polynomial algebra cannot look into.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Symbol(Symbol),
    Div(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// The size that these sizes broadcast to. Sorted, and without repeats.
    Broadcast(Vec<Dim>),
    /// A sum left in its parentheses.
    Group(Dim),
}

impl Atom {
    pub fn parts(&self) -> Vec<&Dim> {
        match self {
            Self::Symbol(_) => vec![],
            Self::Div(a, b) | Self::Min(a, b) | Self::Max(a, b) => vec![a, b],
            Self::Broadcast(sizes) => sizes.iter().collect(),
            Self::Group(sum) => vec![sum],
        }
    }
}

/// Sorted factors, and their coefficient.
type Term = (Vec<Atom>, i64);
/// The least and the greatest possible value.
type Bounds = (i128, i128);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sum {
    weight: usize,
    terms: Vec<Term>,
    bounds: Bounds,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dim {
    Known(i64),
    Sum(Arc<Sum>),
}

impl Dim {
    pub const ZERO: Dim = Dim::Known(0);
    pub const ONE: Dim = Dim::Known(1);

    pub fn of_shape(shape: &[usize]) -> Vec<Dim> {
        shape.iter().map(|&n| n.into()).collect()
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::ONE, |product, dim| product * dim)
    }

    /// Unlike repeated `+`, this takes no quadratic time.
    pub fn sum(dims: impl IntoIterator<Item = Dim>) -> Dim {
        let mut constant = 0i64;
        let mut terms = Vec::new();
        for dim in dims {
            match dim {
                Self::Known(n) => constant = constant.saturating_add(n),
                Self::Sum(sum) => terms.extend_from_slice(&sum.terms),
            }
        }
        if terms.is_empty() { constant.into() } else { Dim::from_terms(terms.into_iter().chain([(vec![], constant)])) }
    }

    pub fn known(&self) -> Option<i64> {
        match self {
            Self::Known(n) => Some(*n),
            Self::Sum(_) => None,
        }
    }

    pub fn is(&self, n: i64) -> bool {
        self.known() == Some(n)
    }

    /// The symbol that this is, if it is nothing more.
    pub fn symbol(&self) -> Option<&Symbol> {
        match self.atom()? {
            Atom::Symbol(symbol) => Some(symbol),
            _ => None,
        }
    }

    /// The size of the expression, written out as a tree.
    pub fn weight(&self) -> usize {
        match self {
            Self::Known(_) => 1,
            Self::Sum(sum) => sum.weight,
        }
    }

    /// Whether the expression is too big to be worth carrying further.
    pub fn is_unwieldy(&self) -> bool {
        self.weight() > 200
    }

    pub fn terms(&self) -> Vec<Term> {
        match self {
            Self::Known(0) => vec![],
            Self::Known(n) => vec![(vec![], *n)],
            Self::Sum(sum) => sum.terms.clone(),
        }
    }

    pub fn symbols(&self) -> Vec<Symbol> {
        let Self::Sum(sum) = self else { return vec![] };
        let atoms = sum.terms.iter().flat_map(|(atoms, _)| atoms);
        atoms
            .flat_map(|atom| match atom {
                Atom::Symbol(symbol) => vec![symbol.clone()],
                _ => atom.parts().into_iter().flat_map(Dim::symbols).collect(),
            })
            .collect()
    }

    /// Whether this depends on an integer from data, which may be negative.
    pub fn has_signed_symbol(&self) -> bool {
        self.symbols().iter().any(|symbol| symbol.admits(-1))
    }

    /// Whether this divides by a size that may be 0.
    pub fn may_divide_by_zero(&self) -> bool {
        let Self::Sum(sum) = self else { return false };
        sum.terms.iter().flat_map(|(atoms, _)| atoms).any(|atom| {
            matches!(atom, Atom::Div(_, divisor) if !divisor.differs(&Dim::ZERO))
                || atom.parts().into_iter().any(Dim::may_divide_by_zero)
        })
    }

    /// Replaces the symbols for which `value` has an answer, and simplifies.
    pub fn substitute(&self, value: &dyn Fn(&Symbol) -> Option<Dim>) -> Dim {
        let Self::Sum(sum) = self else { return self.clone() };
        let replace = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => value(symbol).unwrap_or_else(|| symbol.clone().into()),
            Atom::Div(a, b) => a.substitute(value) / b.substitute(value),
            Atom::Min(a, b) => a.substitute(value).least(b.substitute(value)),
            Atom::Max(a, b) => a.substitute(value).greatest(b.substitute(value)),
            Atom::Group(sum) => sum.substitute(value),
            Atom::Broadcast(sizes) => sizes.iter().fold(Dim::ONE, |all, size| {
                let size = size.substitute(value);
                all.broadcast(&size).unwrap_or(size)
            }),
        };
        let term = |(atoms, times): &Term| atoms.iter().fold(Dim::Known(*times), |all, atom| all * replace(atom));
        Dim::sum(sum.terms.iter().map(term))
    }

    pub fn div_ceil(&self, by: i64) -> Dim {
        (self + (by - 1)) / by
    }

    fn atom(&self) -> Option<&Atom> {
        let Self::Sum(sum) = self else { return None };
        match sum.terms.as_slice() {
            [(atoms, 1)] if atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    pub fn from_terms(terms: impl IntoIterator<Item = Term>) -> Dim {
        let mut merged = BTreeMap::<Vec<Atom>, i64>::new();
        for (atoms, times) in terms {
            let total = merged.entry(atoms).or_default();
            *total = total.saturating_add(times);
        }
        let terms: Vec<Term> = merged.into_iter().filter(|(_, times)| *times != 0).collect();
        match terms.as_slice() {
            [] => Dim::ZERO,
            [(atoms, n)] if atoms.is_empty() => Dim::Known(*n),
            _ => {
                let atoms = terms.iter().flat_map(|(atoms, _)| atoms);
                let weights = atoms.flat_map(|atom| atom.parts().into_iter().map(Dim::weight).chain([1]));
                let weight = weights.fold(terms.len(), usize::saturating_add);
                Dim::Sum(Arc::new(Sum { weight, bounds: order::bounds_of_sum(&terms), terms }))
            }
        }
    }

    fn plus(&self, other: &Dim) -> Dim {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) => Dim::Known(a.saturating_add(*b)),
            _ => Dim::from_terms(self.terms().into_iter().chain(other.terms())),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) => Dim::Known(a.saturating_sub(*b)),
            _ => self + other * -1,
        }
    }

    fn times(&self, other: &Dim) -> Dim {
        if let (Self::Known(a), Self::Known(b)) = (self, other) {
            return Dim::Known(a.saturating_mul(*b));
        }
        let left = self.terms();
        let right = other.terms();
        if left.len() > 1 && right.len() > 1 && left.len() * right.len() > MOST_TERMS {
            return Dim::from(Atom::Group(self.clone())) * Dim::from(Atom::Group(other.clone()));
        }
        Dim::from_terms(left.iter().flat_map(|(a, m)| {
            right.iter().map(move |(b, n)| {
                let mut atoms = [a.as_slice(), b].concat();
                atoms.sort();
                (atoms, m.saturating_mul(*n))
            })
        }))
    }

    fn over(&self, divisor: &Dim) -> Dim {
        match (self, divisor) {
            (_, Self::Known(0)) => Atom::Div(self.clone(), Dim::ZERO).into(),
            (_, Self::Known(d)) if *d < 0 => (self * -1) / d.saturating_neg(),
            (Self::Known(n), Self::Known(d)) => Dim::Known(n.div_euclid(*d)),
            (_, Self::Known(d)) => self.over_constant(*d),
            _ => self.over_expression(divisor),
        }
    }

    fn over_constant(&self, d: i64) -> Dim {
        let mut whole = vec![];
        let mut rest = vec![];
        for (atoms, times) in self.terms() {
            if atoms.is_empty() {
                whole.push((vec![], times.div_euclid(d)));
                rest.push((atoms, times.rem_euclid(d)));
            } else if times % d == 0 {
                whole.push((atoms, times / d));
            } else {
                rest.push((atoms, times));
            }
        }
        // (g*x + c) / (g*k) = (x + c/g) / k
        let common = rest.iter().filter(|(atoms, _)| !atoms.is_empty()).fold(d, |g, (_, times)| gcd(g, *times));
        let rest = Dim::from_terms(rest.into_iter().map(|(atoms, times)| (atoms, times.div_euclid(common))));
        let whole = Dim::from_terms(whole);
        let d = d / common;
        if d == 1 {
            return whole + rest;
        }
        // (x/k + y) / d = (x + k*y) / (k*d)
        for (atoms, times) in rest.terms() {
            if let ([Atom::Div(x, Dim::Known(k))], 1) = (atoms.as_slice(), times)
                && let Some(both) = k.checked_mul(d).filter(|both| (1..=limits::AXIS).contains(both))
            {
                return whole + (x + (&rest - Dim::from(atoms[0].clone())) * *k) / both;
            }
        }
        whole + Dim::from(Atom::Div(rest, Dim::Known(d)))
    }

    /// Cancels what numerator and divisor share. The divisor is not zero on a run that succeeds.
    fn over_expression(&self, divisor: &Dim) -> Dim {
        let terms = self.terms();
        let by = divisor.terms();
        let Some((leading, times)) = by.last() else { return self.clone() };
        let without = |atoms: &[Atom]| {
            let mut left = atoms.to_vec();
            for atom in leading {
                left.remove(left.iter().position(|other| other == atom)?);
            }
            Some(left)
        };
        let cancelled: Vec<Term> = terms.iter().filter_map(|(atoms, n)| Some((without(atoms)?, *n))).collect();
        if by.len() == 1 && cancelled.len() == terms.len() {
            return Dim::from_terms(cancelled) / *times;
        }
        let quotient = Dim::from_terms(cancelled) / *times;
        if &quotient * divisor == *self { quotient } else { Atom::Div(self.clone(), divisor.clone()).into() }
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

impl From<i64> for Dim {
    fn from(n: i64) -> Self {
        Dim::Known(n)
    }
}

impl From<i32> for Dim {
    fn from(n: i32) -> Self {
        Dim::Known(n.into())
    }
}

impl From<usize> for Dim {
    fn from(n: usize) -> Self {
        Dim::Known(i64::try_from(n).unwrap_or(i64::MAX))
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Atom::Symbol(symbol).into()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        let dim = Dim::from_terms([(vec![atom], 1)]);
        match dim.bounds() {
            (low, high) if low == high => i64::try_from(low).map_or(dim, Dim::Known),
            _ => dim,
        }
    }
}

macro_rules! operators {
    ($($operator:ident :: $method:ident => $by:ident),*) => { $(
        impl<T: Into<Dim>> std::ops::$operator<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim { self.$by(&other.into()) }
        }
        impl<T: Into<Dim>> std::ops::$operator<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim { self.$by(&other.into()) }
        }
    )* };
}
operators!(Add::add => plus, Sub::sub => minus, Mul::mul => times, Div::div => over);

#[cfg(test)]
mod tests;

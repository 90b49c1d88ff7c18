//! Symbolic integers: the sizes of axes, and the values of shape tensors.
//!
//! A [`Dim`] is a polynomial in canonical form over [`Atom`]s, so two sizes that algebra can show to be equal
//! compare and hash as equal. `/` always rounds down. Arithmetic saturates.
//!
//! This file holds the form. `arithmetic` computes with it, `order` compares, and `text` prints and parses.

mod arithmetic;
mod order;
mod symbol;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use symbol::Symbol;

/// An expression of more [weight](Dim::weight) than this is not worth carrying further.
const MOST_WEIGHT: usize = 200;

/// A factor that polynomial algebra cannot look into.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Symbol(Symbol),
    /// The quotient, rounded down.
    Div(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// The size that these sizes broadcast to. Sorted, and without repeats.
    Broadcast(Vec<Dim>),
    /// A sum left in its parentheses.
    Group(Dim),
}

impl Atom {
    /// The expressions directly inside this one.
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

/// A polynomial that is not a constant. Its weight and bounds follow from its terms, and are worked out once.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sum {
    weight: usize,
    /// Sorted by their factors, which differ. No coefficient is 0.
    terms: Vec<Term>,
    bounds: Bounds,
}

/// An integer that may depend on symbols.
///
/// `Ord` is only the order in which expressions are stored. [`Dim::at_least`] and its kin compare values.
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

    /// The value, if it is a constant.
    pub fn known(&self) -> Option<i64> {
        match self {
            Self::Known(n) => Some(*n),
            Self::Sum(_) => None,
        }
    }

    /// Whether this is the constant `n`.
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
        self.weight() > MOST_WEIGHT
    }

    /// The polynomial's terms. A constant is a term without factors, and 0 has no terms.
    pub fn terms(&self) -> Vec<Term> {
        match self {
            Self::Known(0) => vec![],
            Self::Known(n) => vec![(vec![], *n)],
            Self::Sum(sum) => sum.terms.clone(),
        }
    }

    /// Every symbol in the expression, as often as it occurs.
    pub fn symbols(&self) -> Vec<Symbol> {
        let Self::Sum(sum) = self else { return vec![] };
        let mut symbols = Vec::new();
        for atom in sum.terms.iter().flat_map(|(atoms, _)| atoms) {
            match atom {
                Atom::Symbol(symbol) => symbols.push(symbol.clone()),
                _ => symbols.extend(atom.parts().into_iter().flat_map(Dim::symbols)),
            }
        }
        symbols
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
            Atom::Broadcast(sizes) => sizes.iter().fold(Dim::ONE, |so_far, size| {
                let size = size.substitute(value);
                so_far.broadcast(&size).unwrap_or(size)
            }),
        };
        let term = |(atoms, coefficient): &Term| {
            atoms.iter().fold(Dim::Known(*coefficient), |product, atom| product * replace(atom))
        };
        Dim::sum(sum.terms.iter().map(term))
    }

    /// The atom that this is, if it is nothing more.
    fn atom(&self) -> Option<&Atom> {
        let Self::Sum(sum) = self else { return None };
        match sum.terms.as_slice() {
            [(atoms, 1)] if atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    /// The sum of `terms` in canonical form: like terms are merged, and those that cancel are dropped.
    pub fn from_terms(terms: impl IntoIterator<Item = Term>) -> Dim {
        let mut merged = BTreeMap::<Vec<Atom>, i64>::new();
        for (atoms, coefficient) in terms {
            let total = merged.entry(atoms).or_default();
            *total = total.saturating_add(coefficient);
        }
        let terms: Vec<Term> = merged.into_iter().filter(|(_, coefficient)| *coefficient != 0).collect();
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

/// An atom whose bounds leave it one value becomes that constant.
impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        let dim = Dim::from_terms([(vec![atom], 1)]);
        match dim.bounds() {
            (low, high) if low == high => i64::try_from(low).map_or(dim, Dim::Known),
            _ => dim,
        }
    }
}

#[cfg(test)]
mod tests;

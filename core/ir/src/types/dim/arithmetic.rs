//! `+`, `-`, `*` and `/` on sizes. Each gives its result in canonical form, and `/` rounds down.

use super::{Atom, Dim, Term};
use crate::limits;

/// Products with more terms than this are not multiplied out.
const MOST_TERMS: usize = 32;

impl Dim {
    /// The quotient by a positive number, rounded up.
    pub fn div_ceil(&self, divisor: i64) -> Dim {
        (self + (divisor - 1)) / divisor
    }

    fn plus(&self, other: &Dim) -> Dim {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) => Dim::Known(a.saturating_add(*b)),
            (Self::Known(0), addend) | (addend, Self::Known(0)) => addend.clone(),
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
        match (self, other) {
            (Self::Known(a), Self::Known(b)) => return Dim::Known(a.saturating_mul(*b)),
            (Self::Known(1), factor) | (factor, Self::Known(1)) => return factor.clone(),
            _ => {}
        }
        let left = self.terms();
        let right = other.terms();
        if left.len() > 1 && right.len() > 1 && left.len() * right.len() > MOST_TERMS {
            return Dim::from(Atom::Group(self.clone())) * Dim::from(Atom::Group(other.clone()));
        }
        let mut products = Vec::with_capacity(left.len() * right.len());
        for (left_atoms, left_coefficient) in &left {
            for (right_atoms, right_coefficient) in &right {
                let mut atoms = [left_atoms.as_slice(), right_atoms].concat();
                atoms.sort();
                products.push((atoms, left_coefficient.saturating_mul(*right_coefficient)));
            }
        }
        Dim::from_terms(products)
    }

    fn over(&self, divisor: &Dim) -> Dim {
        match (self, divisor) {
            // A division by zero has no value, so it stays as it is written.
            (_, Self::Known(0)) => Atom::Div(self.clone(), Dim::ZERO).into(),
            (_, Self::Known(divisor)) if *divisor < 0 => (self * -1) / divisor.saturating_neg(),
            (Self::Known(dividend), Self::Known(divisor)) => Dim::Known(dividend.div_euclid(*divisor)),
            (_, Self::Known(divisor)) => self.over_constant(*divisor),
            _ => self.over_expression(divisor),
        }
    }

    /// Divides by a positive number. What it divides exactly comes out of the quotient: `(4*n+m+5)/4` is `n+1+(m+1)/4`.
    fn over_constant(&self, divisor: i64) -> Dim {
        let mut whole = vec![];
        let mut rest = vec![];
        for (atoms, coefficient) in self.terms() {
            if atoms.is_empty() {
                whole.push((vec![], coefficient.div_euclid(divisor)));
                rest.push((atoms, coefficient.rem_euclid(divisor)));
            } else if coefficient % divisor == 0 {
                whole.push((atoms, coefficient / divisor));
            } else {
                rest.push((atoms, coefficient));
            }
        }
        let whole = Dim::from_terms(whole);

        // A factor that the divisor shares with every varying term cancels: (g*x + c) / (g*k) = (x + c/g) / k.
        let varying = rest.iter().filter(|(atoms, _)| !atoms.is_empty());
        let common = varying.fold(divisor, |common, (_, coefficient)| gcd(common, *coefficient));
        let rest =
            Dim::from_terms(rest.into_iter().map(|(atoms, coefficient)| (atoms, coefficient.div_euclid(common))));
        let divisor = divisor / common;
        if divisor == 1 {
            return whole + rest;
        }

        // Two divisions become one: (x/k + y) / d = (x + k*y) / (k*d).
        for (atoms, coefficient) in rest.terms() {
            if coefficient == 1
                && let [quotient @ Atom::Div(inner_dividend, Dim::Known(inner_divisor))] = atoms.as_slice()
                && let Some(both_divisors) = inner_divisor.checked_mul(divisor)
                && (1..=limits::AXIS).contains(&both_divisors)
            {
                let other_terms = &rest - Dim::from(quotient.clone());
                return whole + (inner_dividend + other_terms * *inner_divisor) / both_divisors;
            }
        }
        whole + Dim::from(Atom::Div(rest, Dim::Known(divisor)))
    }

    /// Cancels what dividend and divisor share. The divisor is not zero on a run that succeeds.
    fn over_expression(&self, divisor: &Dim) -> Dim {
        let terms = self.terms();
        let divisor_terms = divisor.terms();
        let Some((leading_atoms, leading_coefficient)) = divisor_terms.last() else { return self.clone() };
        // The quotient is guessed from the divisor's leading term alone, as in long division.
        let cancel = |(atoms, coefficient): &Term| Some((without_factors(atoms, leading_atoms)?, *coefficient));
        let cancelled: Vec<Term> = terms.iter().filter_map(cancel).collect();
        let cancels_everywhere = divisor_terms.len() == 1 && cancelled.len() == terms.len();
        let quotient = Dim::from_terms(cancelled) / *leading_coefficient;
        if cancels_everywhere || &quotient * divisor == *self {
            quotient
        } else {
            Atom::Div(self.clone(), divisor.clone()).into()
        }
    }
}

/// What is left of a product without `factors`, if it has them all.
fn without_factors(product: &[Atom], factors: &[Atom]) -> Option<Vec<Atom>> {
    let mut remaining = product.to_vec();
    for factor in factors {
        let position = remaining.iter().position(|atom| atom == factor)?;
        remaining.remove(position);
    }
    Some(remaining)
}

/// The greatest common divisor, which is never negative.
pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

/// Implements each operator for `Dim` and for `&Dim`, with anything on the right that converts to a `Dim`.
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

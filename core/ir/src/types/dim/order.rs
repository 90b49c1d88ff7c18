//! What can be said of a dimension's range, and the operations that depend on it.

use std::collections::{BTreeMap, BTreeSet};

use super::arithmetic::gcd;
use super::{Atom, Bounds, Dim, Symbol, Term};

/// How many `min`, `max` and `/` one proof may look into.
const PROOF_DEPTH: usize = 4;
/// For how many symbols of one expression the size 0 is taken apart.
const MOST_CASES: usize = 3;

/// Bounds by interval arithmetic. They hold, but need not be reached.
pub(super) fn bounds_of_sum(terms: &[Term]) -> Bounds {
    let mut low = 0i128;
    let mut high = 0i128;
    for (atoms, coefficient) in terms {
        let coefficient = i128::from(*coefficient);
        let multiply = |product, factor| corners(product, factor, i128::saturating_mul);
        let (term_low, term_high) = atoms.iter().map(bounds_of_atom).fold((coefficient, coefficient), multiply);
        low = low.saturating_add(term_low);
        high = high.saturating_add(term_high);
    }
    (low, high)
}

/// The bounds of an operation that has its extremes where both operands are at one of theirs.
fn corners((a_low, a_high): Bounds, (b_low, b_high): Bounds, combine: fn(i128, i128) -> i128) -> Bounds {
    let corners = [combine(a_low, b_low), combine(a_low, b_high), combine(a_high, b_low), combine(a_high, b_high)];
    corners.into_iter().fold((i128::MAX, i128::MIN), |(low, high), x| (low.min(x), high.max(x)))
}

fn bounds_of_atom(atom: &Atom) -> Bounds {
    let (low, high) = match atom {
        Atom::Symbol(symbol) => symbol.bounds(),
        Atom::Group(sum) => sum.bounds(),
        Atom::Min(a, b) => corners(a.bounds(), b.bounds(), i128::min),
        Atom::Max(a, b) => corners(a.bounds(), b.bounds(), i128::max),
        Atom::Div(a, b) => match b.bounds() {
            (low, high) if low >= 0 && high > 0 => corners(a.bounds(), (low.max(1), high), i128::div_euclid),
            _ => (i128::MIN, i128::MAX),
        },
        Atom::Broadcast(sizes) => {
            let widen = |(low, high): Bounds, (size_low, size_high): Bounds| (low.min(size_low), high.max(size_high));
            let (low, high) = sizes.iter().map(Dim::bounds).fold((1, 1), widen);
            (low.max(0), high)
        }
    };
    (low.max(i64::MIN.into()), high.min(i64::MAX.into()))
}

/// See [`Dim::upper_bound`].
fn upper_bound_of_atom(atom: &Atom, limit: &dyn Fn(&Symbol) -> Option<Dim>) -> Option<Dim> {
    match atom {
        // A bound on either side bounds a minimum.
        Atom::Min(a, b) => [a, b].into_iter().filter_map(|part| part.upper_bound(limit)).reduce(|a, b| a.least(b)),
        Atom::Max(a, b) => Some(a.upper_bound(limit)?.greatest(b.upper_bound(limit)?)),
        Atom::Div(dividend, divisor @ Dim::Known(1..)) => Some(dividend.upper_bound(limit)? / divisor),
        Atom::Symbol(symbol) if !symbol.is_input() => limit(symbol),
        Atom::Broadcast(sizes) => {
            sizes.iter().try_fold(Dim::ZERO, |most, size| Some(most.greatest(size.upper_bound(limit)?)))
        }
        _ => {
            let dim = Dim::from(atom.clone());
            dim.symbols().iter().all(Symbol::is_input).then_some(dim)
        }
    }
}

/// A `min` or `max` term, as `base + slope * max(gap, 0)`.
struct Clamp {
    term: Dim,
    base: Dim,
    slope: i64,
    gap: Dim,
}

impl Clamp {
    fn of(term @ (atoms, coefficient): &Term) -> Option<Self> {
        let [atom @ (Atom::Min(a, b) | Atom::Max(a, b))] = atoms.as_slice() else { return None };
        // The order is arbitrary, but the same for all clamps with this gap.
        let (a, b) = if a - b > b - a { (a, b) } else { (b, a) };
        let (base, slope) =
            if matches!(atom, Atom::Max(..)) { (b, *coefficient) } else { (a, coefficient.saturating_neg()) };
        Some(Self { term: Dim::from_terms([term.clone()]), base: base * *coefficient, slope, gap: a - b })
    }
}

/// Orders the operands of a `min` or a `max` by their form, so that it does not matter which came first.
/// A constant comes last.
fn in_canonical_order(a: &Dim, b: &Dim) -> (Dim, Dim) {
    (a.max(b).clone(), a.min(b).clone())
}

impl Dim {
    pub(super) fn bounds(&self) -> Bounds {
        match self {
            Self::Known(n) => ((*n).into(), (*n).into()),
            Self::Sum(sum) => sum.bounds,
        }
    }

    /// Whether this is provably at least `other`.
    pub fn at_least(&self, other: impl Into<Dim>) -> bool {
        let other = other.into();
        let (low, _) = self.bounds();
        let (_, other_high) = other.bounds();
        low >= other_high || (self - other).never_negative(PROOF_DEPTH)
    }

    /// Whether this is provably at least `other` where no input is empty. Nothing that computes may rely on that.
    pub fn at_least_unless_empty(&self, other: impl Into<Dim>) -> bool {
        self.with_inputs_raised().at_least(other.into().with_inputs_raised())
    }

    /// The same for [`Self::differs`].
    pub fn differs_unless_empty(&self, other: &Dim) -> bool {
        self.with_inputs_raised().differs(&other.with_inputs_raised())
    }

    /// Puts `n+1` for each input's size `n`. What holds of that for all `n` holds of this for all `n` from 1 on.
    fn with_inputs_raised(&self) -> Dim {
        self.substitute(&|symbol| symbol.is_input().then(|| Dim::from(symbol.clone()) + 1))
    }

    /// The same value in a shorter expression, if one is found by taking a size of 0 apart from the others.
    pub fn shortened(&self) -> Dim {
        let symbols: BTreeSet<Symbol> = self.symbols().into_iter().filter(Symbol::is_input).collect();
        symbols.iter().take(MOST_CASES).fold(self.clone(), Dim::shortened_in)
    }

    /// Simplifies as if `symbol` were at least 1, and keeps the result if it is shorter and also right at 0.
    fn shortened_in(self, symbol: &Symbol) -> Dim {
        let replaced = |dim: &Dim, value: Dim| dim.substitute(&|other| (other == symbol).then(|| value.clone()));
        let size = Dim::from(symbol.clone());
        let raised = replaced(&self, &size + 1);
        let unless_empty = replaced(&raised, size - 1);
        let floored = raised.at_least(0).then(|| unless_empty.greatest(0));
        let is_better = |candidate: &Dim| {
            candidate.weight() < self.weight() && replaced(candidate, Dim::ZERO) == replaced(&self, Dim::ZERO)
        };
        [Some(unless_empty), floored].into_iter().flatten().find(is_better).unwrap_or(self)
    }

    /// The most that this can be, in terms of the inputs' sizes. `limit` gives that for other symbols.
    pub fn upper_bound(&self, limit: &dyn Fn(&Symbol) -> Option<Dim>) -> Option<Dim> {
        if self.symbols().iter().all(Symbol::is_input) {
            return Some(self.clone());
        }
        let mut bounds = Vec::new();
        for (atoms, coefficient) in self.terms() {
            // Bounds on the factors bound the term only if it grows with each of them.
            let is_not_negative = |atom: &Atom| Dim::from(atom.clone()).at_least(0);
            let grows = atoms.is_empty() || (coefficient > 0 && atoms.iter().all(is_not_negative));
            if !grows {
                return None;
            }
            let mut product = Dim::from(coefficient);
            for atom in &atoms {
                product = product * upper_bound_of_atom(atom, limit)?;
            }
            bounds.push(product);
        }
        Some(Dim::sum(bounds))
    }

    /// Whether this provably differs from `other`.
    pub fn differs(&self, other: &Dim) -> bool {
        if let (Self::Known(a), Self::Known(b)) = (self, other) {
            return a != b;
        }
        self != other && (self.at_least(other + 1) || other.at_least(self + 1) || (self - other).skips_zero())
    }

    /// Whether this goes in steps that miss 0, as `2*n-1` does.
    fn skips_zero(&self) -> bool {
        let (constant, varying): (Vec<Term>, Vec<Term>) =
            self.terms().into_iter().partition(|(atoms, _)| atoms.is_empty());
        let step = varying.iter().fold(0, |step, (_, coefficient)| gcd(step, *coefficient));
        step > 1 && constant.iter().any(|(_, n)| n % step != 0)
    }

    /// Cancels clamps that set in at the same point, as in `min(n,2)+max(n-2,0)`, which is `n`.
    pub(crate) fn without_opposite_clamps(&self) -> Dim {
        let mut parts = Vec::new();
        let mut clamps = BTreeMap::<Dim, Vec<Clamp>>::new();
        for term in self.terms() {
            match Clamp::of(&term) {
                Some(clamp) => clamps.entry(clamp.gap.clone()).or_default().push(clamp),
                None => parts.push(Dim::from_terms([term])),
            }
        }
        for with_same_gap in clamps.into_values() {
            let cancels = with_same_gap.iter().map(|clamp| i128::from(clamp.slope)).sum::<i128>() == 0;
            parts.extend(with_same_gap.into_iter().map(|clamp| if cancels { clamp.base } else { clamp.term }));
        }
        Dim::sum(parts)
    }

    /// Tries to prove that this is at least 0. Where the bounds do not settle it, one `min`, `max` or `/` is replaced
    /// by what it may be, up to `depth` times over.
    fn never_negative(&self, depth: usize) -> bool {
        let (low, high) = self.bounds();
        if low >= 0 || high < 0 || depth == 0 || self.is_unwieldy() {
            return low >= 0;
        }
        let first_to_open = self.terms().into_iter().find_map(|(atoms, coefficient)| match atoms.as_slice() {
            [atom @ (Atom::Min(..) | Atom::Max(..) | Atom::Div(_, Dim::Known(1..)))] => {
                Some((atom.clone(), coefficient))
            }
            _ => None,
        });
        let Some((atom, coefficient)) = first_to_open else { return false };
        let rest = self - Dim::from_terms([(vec![atom.clone()], coefficient)]);
        let holds_for = |part: &Dim| (&rest + part * coefficient).never_negative(depth - 1);
        match (&atom, coefficient > 0) {
            (Atom::Min(a, b), true) | (Atom::Max(a, b), false) => holds_for(a) && holds_for(b),
            (Atom::Min(a, b), false) | (Atom::Max(a, b), true) => holds_for(a) || holds_for(b),
            // k*(x/k) lies in [x-k+1, x], and a multiple of k above -k is not negative.
            (Atom::Div(x, k), positive) => {
                let worst = if positive { x - k + 1 } else { x.clone() };
                (&rest * k + worst * coefficient + k - 1).never_negative(depth - 1)
            }
            _ => false,
        }
    }

    /// The smaller of two values.
    pub fn least(&self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        if other.at_least(self) {
            self.clone()
        } else if self.at_least(&other) {
            other
        } else {
            let (first, second) = in_canonical_order(self, &other);
            Atom::Min(first, second).into()
        }
    }

    /// The larger of two values.
    pub fn greatest(&self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        if self.at_least(&other) {
            self.clone()
        } else if other.at_least(self) {
            other
        } else {
            let (first, second) = in_canonical_order(self, &other);
            Atom::Max(first, second).into()
        }
    }

    /// 1 where this is less than `other`, and 0 elsewhere.
    pub fn is_less(&self, other: impl Into<Dim>) -> Dim {
        (other.into() - self).greatest(0).least(1)
    }

    /// 1 where this equals `other`, and 0 elsewhere.
    pub fn is_equal(&self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        Dim::ONE - self.is_less(&other) - other.is_less(self)
    }

    /// The simpler of two sizes that must be equal, or `None` if they cannot be.
    pub fn meet(&self, other: &Dim) -> Option<Dim> {
        if self.differs(other) {
            return None;
        }
        // A size in terms of the inputs is simpler than any that is only learnt while running.
        let cost = |size: &Dim| (!size.symbols().iter().all(Symbol::is_input), size.weight());
        let simpler = if self != other && cost(other) < cost(self) { other } else { self };
        Some(simpler.clone())
    }

    /// Whether this is 1 wherever all `sizes` are, so that it adds nothing to their broadcast.
    fn follows_from(&self, sizes: &[Dim]) -> bool {
        let is_covered = |part: &Dim| sizes.contains(part) || part.follows_from(sizes);
        match self.atom() {
            Some(Atom::Min(n, Dim::Known(1..))) => is_covered(n),
            Some(Atom::Max(a, b)) => is_covered(a) && is_covered(b),
            _ => false,
        }
    }

    /// Whether this may be -1 on purpose: it is read from a tensor, or a condition chooses it.
    pub fn may_be_marker(&self) -> bool {
        let chooses =
            |(atoms, _): &Term| atoms.iter().any(|atom| matches!(atom, Atom::Min(..) | Atom::Max(..) | Atom::Group(_)));
        self.is(-1) || self.has_signed_symbol() || (!self.at_least(0) && self.terms().iter().any(chooses))
    }

    /// Whether this is a `broadcast(…)` and nothing more.
    pub fn has_broadcast(&self) -> bool {
        matches!(self.atom(), Some(Atom::Broadcast(_)))
    }

    /// The size that two sizes broadcast to, or `None` if they cannot.
    pub fn broadcast(&self, other: &Dim) -> Option<Dim> {
        if self == other || other.is(1) {
            return Some(self.clone());
        }
        if self.is(1) {
            return Some(other.clone());
        }
        // A size that cannot be 1 is the result on every run that succeeds.
        match (self.differs(&Dim::ONE), other.differs(&Dim::ONE)) {
            (true, true) => return self.meet(other),
            (true, false) => return Some(self.clone()),
            (false, true) => return Some(other.clone()),
            (false, false) => {}
        }
        let parts = |dim: &Dim| match dim.atom() {
            Some(Atom::Broadcast(sizes)) => sizes.clone(),
            _ => vec![dim.clone()],
        };
        let candidates = [parts(self), parts(other)].concat();
        let mut sizes: Vec<Dim> = candidates.iter().filter(|size| !size.follows_from(&candidates)).cloned().collect();
        sizes.sort();
        sizes.dedup();
        Some(if sizes.len() == 1 { sizes.remove(0) } else { Atom::Broadcast(sizes).into() })
    }
}

//! What can be said of a dimension's range, and the operations that depend on it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Atom, Bounds, Dim, Symbol, Term, gcd};

/// How many `min`, `max` and `/` one proof may look into.
const PROOF_DEPTH: usize = 4;
/// For how many symbols of one expression the size 0 is taken apart.
const MOST_CASES: usize = 3;

pub(super) fn bounds_of_sum(terms: &[Term]) -> Bounds {
    terms.iter().fold((0, 0), |(low, high), (atoms, times)| {
        let start = (i128::from(*times), i128::from(*times));
        let term = atoms.iter().map(bounds_of_atom).fold(start, |a, b| corners(a, b, i128::saturating_mul));
        (low.saturating_add(term.0), high.saturating_add(term.1))
    })
}

fn corners(a: Bounds, b: Bounds, combine: fn(i128, i128) -> i128) -> Bounds {
    let all = [combine(a.0, b.0), combine(a.0, b.1), combine(a.1, b.0), combine(a.1, b.1)];
    all.into_iter().fold((i128::MAX, i128::MIN), |(low, high), x| (low.min(x), high.max(x)))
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
            let each = sizes.iter().map(Dim::bounds);
            let (low, high) = each.fold((1, 1), |(low, high), size| (low.min(size.0), high.max(size.1)));
            (low.max(0), high)
        }
    };
    (low.max(i64::MIN.into()), high.min(i64::MAX.into()))
}

/// A `min` or `max` term, as `base + slope * max(gap, 0)`.
struct Clamp {
    term: Dim,
    base: Dim,
    slope: i64,
    gap: Dim,
}

impl Clamp {
    fn of(term @ (atoms, times): &Term) -> Option<Self> {
        let [atom @ (Atom::Min(a, b) | Atom::Max(a, b))] = atoms.as_slice() else { return None };
        // The order is arbitrary, but the same for all clamps with this gap.
        let (a, b) = if a - b > b - a { (a, b) } else { (b, a) };
        let (base, slope) = if matches!(atom, Atom::Max(..)) { (b, *times) } else { (a, times.saturating_neg()) };
        Some(Self { term: Dim::from_terms([term.clone()]), base: base * *times, slope, gap: a - b })
    }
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
        self.bounds().0 >= other.bounds().1 || (self - other).never_negative(PROOF_DEPTH)
    }

    /// Whether this is provably at least `other` where no input is empty. Nothing that computes may rely on that.
    pub fn at_least_unless_empty(&self, other: impl Into<Dim>) -> bool {
        self.with_inputs_raised().at_least(other.into().with_inputs_raised())
    }

    /// The same for [`Self::differs`].
    pub fn differs_unless_empty(&self, other: &Dim) -> bool {
        self.with_inputs_raised().differs(&other.with_inputs_raised())
    }

    fn with_inputs_raised(&self) -> Dim {
        self.substitute(&|symbol| symbol.is_input().then(|| Dim::from(symbol.clone()) + 1))
    }

    /// The same value in a shorter expression, if one is found by taking a size of 0 apart from the others.
    pub fn shortened(&self) -> Dim {
        let symbols: BTreeSet<Symbol> = self.symbols().into_iter().filter(Symbol::is_input).collect();
        symbols.iter().take(MOST_CASES).fold(self.clone(), |dim, symbol| {
            let with = |dim: &Dim, value: Dim| dim.substitute(&|other| (other == symbol).then(|| value.clone()));
            let size = Dim::from(symbol.clone());
            let raised = with(&dim, &size + 1);
            let unless_empty = with(&raised, size - 1);
            let floored = raised.at_least(0).then(|| unless_empty.greatest(0));
            let fits = |other: &Dim| other.weight() < dim.weight() && with(other, Dim::ZERO) == with(&dim, Dim::ZERO);
            [Some(unless_empty), floored].into_iter().flatten().find(fits).unwrap_or(dim)
        })
    }

    /// The most that this can be, in terms of the inputs' sizes. `limit` gives that for other symbols.
    pub fn upper_bound(&self, limit: &dyn Fn(&Symbol) -> Option<Dim>) -> Option<Dim> {
        if self.symbols().iter().all(Symbol::is_input) {
            return Some(self.clone());
        }
        let of_atom = |atom: &Atom| match atom {
            Atom::Min(a, b) => [a, b].into_iter().filter_map(|part| part.upper_bound(limit)).reduce(|a, b| a.least(b)),
            Atom::Max(a, b) => Some(a.upper_bound(limit)?.greatest(b.upper_bound(limit)?)),
            Atom::Div(a, by @ Dim::Known(1..)) => Some(a.upper_bound(limit)? / by),
            Atom::Symbol(symbol) if !symbol.is_input() => limit(symbol),
            Atom::Broadcast(sizes) => {
                sizes.iter().try_fold(Dim::ZERO, |most, size| Some(most.greatest(size.upper_bound(limit)?)))
            }
            _ => Some(Dim::from(atom.clone())).filter(|dim| dim.symbols().iter().all(Symbol::is_input)),
        };
        let of_term = |(atoms, times): Term| {
            let grows = atoms.is_empty() || (times > 0 && atoms.iter().all(|atom| Dim::from(atom.clone()).at_least(0)));
            atoms.iter().try_fold(Dim::from(times), |product, atom| Some(product * of_atom(atom)?)).filter(|_| grows)
        };
        self.terms().into_iter().map(of_term).collect::<Option<Vec<_>>>().map(Dim::sum)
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
        let (constant, varying): (Vec<Term>, Vec<Term>) = self.terms().into_iter().partition(|term| term.0.is_empty());
        let step = varying.iter().fold(0, |step, (_, times)| gcd(step, *times));
        step > 1 && constant.iter().any(|(_, n)| n % step != 0)
    }

    /// Cancels clamps that set in at the same point, as in `min(n,2)+max(n-2,0)`, which is `n`.
    pub fn without_opposite_clamps(&self) -> Dim {
        let mut parts = Vec::new();
        let mut clamps = BTreeMap::<Dim, Vec<Clamp>>::new();
        for term in self.terms() {
            match Clamp::of(&term) {
                Some(clamp) => clamps.entry(clamp.gap.clone()).or_default().push(clamp),
                None => parts.push(Dim::from_terms([term])),
            }
        }
        for alike in clamps.into_values() {
            let cancels = alike.iter().map(|clamp| i128::from(clamp.slope)).sum::<i128>() == 0;
            parts.extend(alike.into_iter().map(|clamp| if cancels { clamp.base } else { clamp.term }));
        }
        Dim::sum(parts)
    }

    fn never_negative(&self, depth: usize) -> bool {
        let (low, high) = self.bounds();
        if low >= 0 || high < 0 || depth == 0 || self.is_unwieldy() {
            return low >= 0;
        }
        let opened = self.terms().into_iter().find_map(|(atoms, times)| match atoms.as_slice() {
            [atom @ (Atom::Min(..) | Atom::Max(..) | Atom::Div(_, Dim::Known(1..)))] => Some((atom.clone(), times)),
            _ => None,
        });
        let Some((atom, times)) = opened else { return false };
        let rest = self - Dim::from_terms([(vec![atom.clone()], times)]);
        let holds_for = |part: &Dim| (&rest + part * times).never_negative(depth - 1);
        match (&atom, times > 0) {
            (Atom::Min(a, b), true) | (Atom::Max(a, b), false) => holds_for(a) && holds_for(b),
            (Atom::Min(a, b), false) | (Atom::Max(a, b), true) => holds_for(a) || holds_for(b),
            // k*(x/k) lies in [x-k+1, x], and a multiple of k above -k is not negative.
            (Atom::Div(x, k), positive) => {
                let worst = if positive { x - k + 1 } else { x.clone() };
                (&rest * k + worst * times + k - 1).never_negative(depth - 1)
            }
            _ => false,
        }
    }

    pub fn least(&self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        match () {
            () if other.at_least(self) => self.clone(),
            () if self.at_least(&other) => other,
            () => Atom::Min(self.max(&other).clone(), self.min(&other).clone()).into(),
        }
    }

    pub fn greatest(&self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        match () {
            () if self.at_least(&other) => self.clone(),
            () if other.at_least(self) => other,
            () => Atom::Max(self.max(&other).clone(), self.min(&other).clone()).into(),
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
        let cost = |size: &Dim| (!size.symbols().iter().all(Symbol::is_input), size.weight());
        (!self.differs(other)).then(|| if self != other && cost(other) < cost(self) { other } else { self }.clone())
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
        let chooses = |(atoms, _): &super::Term| {
            atoms.iter().any(|atom| matches!(atom, Atom::Min(..) | Atom::Max(..) | Atom::Group(_)))
        };
        self.is(-1) || self.has_signed_symbol() || (!self.at_least(0) && self.terms().iter().any(chooses))
    }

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
        let all = [parts(self), parts(other)].concat();
        let mut sizes: Vec<Dim> = all.iter().filter(|size| !size.follows_from(&all)).cloned().collect();
        sizes.sort();
        sizes.dedup();
        Some(if sizes.len() == 1 { sizes.remove(0) } else { Atom::Broadcast(sizes).into() })
    }
}

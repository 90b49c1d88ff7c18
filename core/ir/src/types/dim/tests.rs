//! Checks the algebra of sizes against known forms, and against plain integers on random expressions.

use super::*;

#[test]
fn simplifies_to_canonical_text() {
    for (written, canonical) in [
        ("(h-1)/2+1", "(h+1)/2"),
        ("((h+1)/2+1)/2", "(h+3)/4"),
        ("(2*h+1)/4", "h/2"),
        ("(6*a*b)/(a*b)", "6"),
        ("(a*b+a)/(b+1)", "a"),
        ("2*((h+1)/2)-1", "2*((h+1)/2)-1"),
        ("min(h,h+1)", "h"),
        ("min(h/2,h)", "h/2"),
        ("max(min(h,5),0)", "min(h,5)"),
        ("broadcast(n,min(n,512))", "n"),
        ("broadcast(a,b,a,1)", "broadcast(a,b)"),
        ("broadcast(a,4)", "4"),
        ("broadcast(a,2*b)", "2*b"),
        ("min(n,1)", "min(n,1)"),
        ("broadcast(n,min(n,1))", "n"),
    ] {
        assert_eq!(written.parse::<Dim>().unwrap().to_string(), canonical, "{written}");
    }
}

/// A random expression, and its value where the symbols `a`, `_s0` and `_v0` have `values`.
fn random(rng: &mut fastrand::Rng, depth: usize, values: [i64; 3]) -> (Dim, i64) {
    if depth == 0 {
        let n = rng.i64(-6..9);
        return match rng.usize(..5) {
            0 => (Symbol::input("a").into(), values[0]),
            1 => (Symbol::size(0).into(), values[1]),
            2 => (Symbol::value(0).into(), values[2]),
            _ => (n.into(), n),
        };
    }
    let (a, x) = random(rng, depth - 1, values);
    let shallower = rng.usize(..depth);
    let (b, y) = random(rng, shallower, values);
    match rng.usize(..8) {
        0 => (a + b, x + y),
        1 => (a * b, x * y),
        2 | 3 if y != 0 => (a / b, (x as f64 / y as f64).floor() as i64),
        4 => (a.least(b), x.min(y)),
        5 => (a.greatest(b), x.max(y)),
        6 => (a.is_equal(b), i64::from(x == y)),
        _ => (a - b, x - y),
    }
}

#[test]
fn algebra_and_text_agree_with_integer_arithmetic() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let values = [rng.i64(0..12), rng.i64(0..12), rng.i64(-9..9)];
        let (dim, expected) = random(&mut rng, 4, values);
        let value = |symbol: &Symbol| ["a", "_s0", "_v0"].iter().position(|name| *name == symbol.name());
        let evaluate = |dim: &Dim| dim.substitute(&|symbol| value(symbol).map(|index| values[index].into()));
        assert_eq!(evaluate(&dim), expected.into(), "{dim} at {values:?}");
        assert_eq!(evaluate(&dim.without_opposite_clamps()), expected.into(), "{dim} without opposite clamps");
        assert_eq!(evaluate(&dim.shortened()), expected.into(), "{dim} shortened");
        assert!(!dim.differs(&expected.into()), "{dim} is {expected} at {values:?}");
        if !dim.is_unwieldy() {
            assert_eq!(evaluate(&dim.to_string().parse().unwrap()), expected.into(), "{dim} read back");
        }
    }
}

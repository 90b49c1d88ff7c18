//! Winograd's formulas for three taps along one axis, which take `N` products for `N - 2` results.
//!
//! The data and the filter are polynomials, which are multiplied at `N` points. The last point is infinity.

use crate::simd::Lanes;

/// With six products, the other points are 0, `±NEAR` and `±FAR`. These round less than the usual 1 and 2.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;
const SQUARES_PRODUCT: f32 = NEAR * NEAR * FAR * FAR;
const SQUARES_SUM: f32 = NEAR * NEAR + FAR * FAR;
const SQUARES_GAP: f32 = FAR * FAR - NEAR * NEAR;

/// `sum + factor * x`
#[inline(always)]
fn plus<L: Lanes>(sum: L, factor: f32, x: L) -> L {
    sum.add_product(L::splat(factor), x)
}

/// What a filter's three taps give at each point. `N` is 4 or 6.
#[inline(always)]
pub fn of_filter<L: Lanes, const N: usize>(taps: [L; 3]) -> [L; N] {
    let mut points = [taps[0]; N];
    points[N - 1] = taps[2];
    if N == 4 {
        let even = taps[0].add(taps[2]);
        points[1] = even.add(taps[1]);
        points[2] = even.sub(taps[1]);
        return points;
    }
    for (first, point) in [(1, NEAR), (3, FAR)] {
        let even = plus(taps[0], point * point, taps[2]);
        points[first] = plus(even, point, taps[1]);
        points[first + 1] = plus(even, -point, taps[1]);
    }
    points
}

/// What `N` neighbouring inputs give at each point.
#[inline(always)]
pub fn of_inputs<L: Lanes, const N: usize>(x: [L; N]) -> [L; N] {
    let mut points = x;
    if N == 4 {
        points[0] = x[0].sub(x[2]);
        points[1] = x[1].add(x[2]);
        points[2] = x[2].sub(x[1]);
        points[3] = x[3].sub(x[1]);
        return points;
    }
    points[0] = plus(plus(x[N - 2], -SQUARES_SUM, x[2]), SQUARES_PRODUCT, x[0]);
    points[N - 1] = plus(plus(x[N - 1], -SQUARES_SUM, x[3]), SQUARES_PRODUCT, x[1]);
    for (first, point, other) in [(1, NEAR, FAR), (3, FAR, NEAR)] {
        let even = plus(x[N - 2], -other * other, x[2]);
        let odd = plus(x[3], -other * other, x[1]);
        points[first] = plus(even, point, odd);
        points[first + 1] = plus(even, -point, odd);
    }
    points
}

/// The `N - 2` results, from the products at each point. Any further ones mean nothing.
///
/// The divisors of the interpolation are applied here, where they join factors that are needed anyway.
#[inline(always)]
pub fn results<L: Lanes, const N: usize>(products: [L; N]) -> [L; 4] {
    let near_sum = products[1].add(products[2]);
    let near_gap = products[1].sub(products[2]);
    if N == 4 {
        return [plus(products[0], 0.5, near_sum), plus(products[3], 0.5, near_gap), near_sum, near_gap];
    }
    let far_sum = products[3].add(products[N - 2]);
    let far_gap = products[3].sub(products[N - 2]);
    let near = -0.5 / (NEAR * NEAR * SQUARES_GAP);
    let far = 0.5 / (FAR * FAR * SQUARES_GAP);
    [
        plus(plus(products[0].mul(L::splat(1.0 / SQUARES_PRODUCT)), near, near_sum), far, far_sum),
        plus(near_gap.mul(L::splat(near * NEAR)), far * FAR, far_gap),
        plus(near_sum.mul(L::splat(near * NEAR * NEAR)), far * FAR * FAR, far_sum),
        plus(plus(products[N - 1], near * NEAR * NEAR * NEAR, near_gap), far * FAR * FAR * FAR, far_gap),
    ]
}

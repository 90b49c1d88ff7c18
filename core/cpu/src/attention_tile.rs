//! What both forms of attention do to a tile: a product that stays in registers, and the steps of a running softmax.

use std::f32::consts::LOG2_E;

use crate::math::{self, LN_2_HIGH, LN_2_LOW, ROUNDER};
use crate::simd::Lanes;

/// The keys in a tile. With their values and their scores, they stay in the first cache.
pub const TILE_KEYS: usize = 64;

/// Some rows of a matrix whose elements lie at any strides.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub elements: &'a [f32],
    pub row_stride: usize,
    pub column_stride: usize,
}

/// Adds `left × right` to `sums`, for `ROWS` rows and two vectors of columns. Each dot product has `steps` terms, and
/// the rows of `right` lie `right_stride` apart.
#[inline(always)]
pub fn add_products<L: Lanes, const ROWS: usize>(
    mut sums: [[L; 2]; ROWS],
    left: Strided,
    right: &[f32],
    right_stride: usize,
    steps: usize,
) -> [[L; 2]; ROWS] {
    let Some(last_step) = steps.checked_sub(1) else { return sums };
    assert!((ROWS - 1) * left.row_stride + last_step * left.column_stride < left.elements.len());
    assert!(last_step * right_stride + 2 * L::WIDTH <= right.len());
    let mut column = left.elements.as_ptr();
    let mut vectors = right.as_ptr();
    for _ in 0..steps {
        // SAFETY: the last element of each side was checked above.
        unsafe {
            let first = L::read(vectors);
            let second = L::read(vectors.add(L::WIDTH));
            for (row, sums) in sums.iter_mut().enumerate() {
                let factor = L::splat(column.add(row * left.row_stride).read());
                *sums = [sums[0].add_product(factor, first), sums[1].add_product(factor, second)];
            }
        }
        column = column.wrapping_add(left.column_stride);
        vectors = vectors.wrapping_add(right_stride);
    }
    sums
}

#[inline(always)]
pub fn load_pair<L: Lanes>(from: &[f32]) -> [L; 2] {
    [L::load(from), L::load(&from[L::WIDTH..])]
}

#[inline(always)]
pub fn store_pair<L: Lanes>([first, second]: [L; 2], to: &mut [f32]) {
    first.store(to);
    second.store(&mut to[L::WIDTH..]);
}

#[inline(always)]
pub fn cap_softly(scores: &mut [f32], cap: f32) {
    for score in scores {
        *score = cap * math::tanh(*score / cap);
    }
}

/// `exp(x)` for `x` up to 0. It keeps NaN, and gives 0 where the result would be far from a normal number.
#[inline(always)]
pub fn exp_below<L: Lanes>(x: L) -> L {
    // This leaves the exponent's field in the low bits. It is 0 for the least `x`.
    let rounder = L::splat(ROUNDER + 127.0);
    let x = x.clamp(L::splat(-88.0), L::splat(0.0));
    let rounded = rounder.add_product(x, L::splat(LOG2_E));
    let whole = rounded.sub(rounder);
    let rest = x.add_product(whole, L::splat(-LN_2_HIGH)).add_product(whole, L::splat(-LN_2_LOW));
    let mut series = L::splat(1.0 / 720.0);
    for term in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = L::splat(term).add_product(series, rest);
    }
    series.mul(rounded.shift_left(23))
}

/// A row's largest score before any key, and the sum of its weights measured against that. The score is finite, so that
/// subtracting it from that of a hidden key gives no NaN.
#[inline(always)]
pub fn first_largest_and_total(sink: f32) -> (f32, f32) {
    if sink == f32::NEG_INFINITY { (f32::MIN, 0.0) } else { (sink, 1.0) }
}

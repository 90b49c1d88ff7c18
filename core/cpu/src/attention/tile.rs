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
pub fn store<L: Lanes>(vector: L, to: &mut [f32]) {
    // SAFETY: the slice is cut to a vector's length.
    unsafe { vector.write(to[..L::WIDTH].as_mut_ptr()) }
}

#[inline(always)]
pub fn store_pair<L: Lanes>([first, second]: [L; 2], to: &mut [f32]) {
    store(first, to);
    store(second, &mut to[L::WIDTH..]);
}

#[inline(always)]
pub fn cap_softly(scores: &mut [f32], cap: f32) {
    for score in scores {
        *score = cap * math::tanh(*score / cap);
    }
}

/// Passes over a NaN in `score`, which reaches the result through its weight.
#[inline(always)]
pub fn larger(largest: f32, score: f32) -> f32 {
    if score > largest { score } else { largest }
}

/// What is subtracted from a row's scores, given the largest so far. While all are hidden, any number will do.
#[inline(always)]
pub fn shift_for(largest: f32) -> f32 {
    if largest == f32::NEG_INFINITY { 0.0 } else { largest }
}

/// `exp(x)` for `x` up to 0. It keeps NaN, and gives 0 for what would be subnormal, on which processors are slow.
#[inline(always)]
pub fn exp_below(x: f32) -> f32 {
    const LEAST: f32 = -80.0;
    let is_tiny = x < LEAST;
    let x = if is_tiny { LEAST } else { x };
    let rounded = x * LOG2_E + ROUNDER;
    let whole = rounded - ROUNDER;
    let rest = x - whole * LN_2_HIGH - whole * LN_2_LOW;
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    let series = math::polynomial(rest, [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0]);
    if is_tiny { 0.0 } else { series * power }
}

/// The sum of a row's weights before any key: that of its sink, against which the weights are then measured.
#[inline(always)]
pub fn first_total(sink: f32) -> f32 {
    exp_below(sink - shift_for(sink))
}

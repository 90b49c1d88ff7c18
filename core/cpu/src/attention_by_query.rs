//! Attention for many rows, in panels that have one query in each lane of two vectors.
//!
//! The scores and the results are held transposed. So only the queries are packed, and the softmax needs no sum or
//! maximum across lanes.

use std::ops::Range;

use crate::attention::{Block, Mask, Row, keys_seen_by};
use crate::attention_tile::{
    Strided, TILE_KEYS, add_products, cap_softly, exp_below, first_largest_and_total, load_pair, store_pair,
};
use crate::simd::{Lanes, MOST_LANES};

/// `ROWS` is how many rows of a panel the registers hold.
#[inline(always)]
pub fn attend<L: Lanes, const ROWS: usize>(block: &Block, scratch: &mut Vec<f32>, out: &mut [f32]) {
    let lanes = 2 * L::WIDTH;
    let Block { depth, width, .. } = *block;
    scratch.resize((depth + TILE_KEYS + width + 1) * lanes, 0.0);
    // Vectors that cross a line of the cache take twice as long.
    let misalignment = scratch.as_ptr().align_offset(L::WIDTH * size_of::<f32>()).min(lanes);
    let (queries, rest) = scratch[misalignment..].split_at_mut(depth * lanes);
    let (scores, rest) = rest.split_at_mut(TILE_KEYS * lanes);
    let mixtures = &mut rest[..width * lanes];

    for (panel, (rows, out)) in block.rows.chunks(lanes).zip(out.chunks_mut(lanes * width)).enumerate() {
        let mut lane_largest = [0.0; 2 * MOST_LANES];
        let mut lane_totals = [0.0; 2 * MOST_LANES];
        if rows.len() < lanes {
            queries.fill(0.0);
        }
        for (lane, row) in rows.iter().enumerate() {
            let query = &block.queries[(panel * lanes + lane) * depth..][..depth];
            for (slots, feature) in queries.chunks_exact_mut(lanes).zip(query) {
                slots[lane] = *feature;
            }
            (lane_largest[lane], lane_totals[lane]) = first_largest_and_total(row.sink);
        }
        scale_panel(queries, [L::splat(block.op.scale.0); 2]);
        mixtures.fill(0.0);
        let mut largest = load_pair::<L>(&lane_largest);
        let mut totals = load_pair::<L>(&lane_totals);

        let seen = keys_seen_by(rows);
        // Tiles end at fixed keys, so that a row's result does not depend on the rows that it shares a panel with.
        for tile_start in (seen.start / TILE_KEYS * TILE_KEYS..seen.end).step_by(TILE_KEYS) {
            let first_key = tile_start.max(seen.start);
            let keys = first_key..seen.end.min(tile_start + TILE_KEYS);
            let scores = &mut scores[..keys.len() * lanes];
            let key_rows = Strided { elements: &block.keys[first_key * depth..], row_stride: depth, column_stride: 1 };
            multiply_panel::<L, ROWS>(scores, None, key_rows, queries);
            if let Some(cap) = block.op.soft_cap {
                cap_softly(scores, cap.0);
            }
            hide::<L>(block, rows, keys, scores);
            let rescales = weigh(scores, &mut largest, &mut totals);
            let features =
                Strided { elements: &block.values[first_key * width..], row_stride: 1, column_stride: width };
            multiply_panel::<L, ROWS>(mixtures, Some(rescales), features, scores);
        }

        let one = L::splat(1.0);
        scale_panel(mixtures, [one.div(totals[0]), one.div(totals[1])]);
        store_pair(totals, &mut lane_totals);
        for (lane, out) in (0..lanes).zip(out.chunks_exact_mut(width)) {
            for (slot, mixture) in out.iter_mut().zip(mixtures.chunks_exact(lanes)) {
                *slot = mixture[lane];
            }
            if lane_totals[lane] == 0.0 {
                out.fill(block.blind_result);
            }
        }
    }
}

#[inline(always)]
fn scale_panel<L: Lanes>(panel: &mut [f32], factors: [L; 2]) {
    for row in panel.chunks_exact_mut(2 * L::WIDTH) {
        let [first, second] = load_pair::<L>(row);
        store_pair([first.mul(factors[0]), second.mul(factors[1])], row);
    }
}

/// Writes `left × right` to `out`. The last two are panels. With `rescales`, what `out` held times those is added.
#[inline(always)]
fn multiply_panel<L: Lanes, const ROWS: usize>(
    out: &mut [f32],
    rescales: Option<[L; 2]>,
    left: Strided,
    right: &[f32],
) {
    let lanes = 2 * L::WIDTH;
    let row_count = out.len() / lanes;
    let mut row = 0;
    while row < row_count {
        let left = Strided { elements: &left.elements[row * left.row_stride..], ..left };
        let out = &mut out[row * lanes..];
        // Tiles and heads mostly have a power of two of rows.
        row += match row_count - row {
            8.. if ROWS >= 8 => multiply_rows::<L, 8>(out, rescales, left, right),
            4.. => multiply_rows::<L, 4>(out, rescales, left, right),
            _ => multiply_rows::<L, 1>(out, rescales, left, right),
        };
    }
}

/// Does that for the first `ROWS` rows, and gives their number.
#[inline(always)]
fn multiply_rows<L: Lanes, const ROWS: usize>(
    out: &mut [f32],
    rescales: Option<[L; 2]>,
    left: Strided,
    right: &[f32],
) -> usize {
    let lanes = 2 * L::WIDTH;
    let out = &mut out[..ROWS * lanes];
    let mut sums = [[L::splat(0.0); 2]; ROWS];
    if let Some(rescales) = rescales {
        for (row, pair) in sums.iter_mut().enumerate() {
            let [first, second] = load_pair::<L>(&out[row * lanes..]);
            *pair = [first.mul(rescales[0]), second.mul(rescales[1])];
        }
    }
    let sums = add_products(sums, left, right, lanes, right.len() / lanes);
    for (row, pair) in sums.iter().enumerate() {
        store_pair(*pair, &mut out[row * lanes..]);
    }
    ROWS
}

/// Applies the mask to a tile's scores, and hides the keys outside each row's window.
#[inline(always)]
fn hide<L: Lanes>(block: &Block, rows: &[Row], keys: Range<usize>, scores: &mut [f32]) {
    let lanes = 2 * L::WIDTH;
    let Block { mask, mask_step, .. } = *block;
    if !matches!(mask, Mask::None) {
        // A mask for padding is the same for all queries.
        let is_shared = rows.iter().all(|row| row.mask_start == rows[0].mask_start);
        for (key, scores) in keys.clone().zip(scores.chunks_exact_mut(lanes)) {
            let shared_position = rows[0].mask_start + key * mask_step;
            match mask {
                Mask::Added(terms) if is_shared => {
                    let term = L::splat(terms[shared_position]);
                    let [first, second] = load_pair::<L>(scores);
                    store_pair([first.add(term), second.add(term)], scores);
                }
                Mask::Kept(flags) if is_shared && flags[shared_position] != 0 => {}
                _ => {
                    for (score, row) in scores.iter_mut().zip(rows) {
                        *score = mask.applied(*score, row.mask_start + key * mask_step);
                    }
                }
            }
        }
    }
    for (lane, row) in rows.iter().enumerate() {
        let mut hide_key = |key: usize| scores[(key - keys.start) * lanes + lane] = f32::NEG_INFINITY;
        (keys.start..row.keys.start.min(keys.end)).for_each(&mut hide_key);
        (row.keys.end.max(keys.start)..keys.end).for_each(&mut hide_key);
    }
}

/// Turns a tile's scores into weights, measured against each row's largest score so far, and adds those to the totals.
/// Gives the factors that bring the sums of earlier tiles to that measure.
#[inline(always)]
fn weigh<L: Lanes>(scores: &mut [f32], largest: &mut [L; 2], totals: &mut [L; 2]) -> [L; 2] {
    let earlier = *largest;
    for row in scores.chunks_exact(2 * L::WIDTH) {
        let [first, second] = load_pair::<L>(row);
        *largest = [largest[0].max(first), largest[1].max(second)];
    }
    let rescales = [exp_below(earlier[0].sub(largest[0])), exp_below(earlier[1].sub(largest[1]))];
    let mut sums = [L::splat(0.0); 2];
    for row in scores.chunks_exact_mut(2 * L::WIDTH) {
        let [first, second] = load_pair::<L>(row);
        let weights = [exp_below(first.sub(largest[0])), exp_below(second.sub(largest[1]))];
        sums = [sums[0].add(weights[0]), sums[1].add(weights[1])];
        store_pair(weights, row);
    }
    *totals = [sums[0].add_product(totals[0], rescales[0]), sums[1].add_product(totals[1], rescales[1])];
    rescales
}

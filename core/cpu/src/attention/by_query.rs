//! Attention for many rows, in panels that have one query in each lane of two vectors.
//!
//! The scores and the results are held transposed. So only the queries are packed, and the softmax needs no sum or
//! maximum across lanes.

use std::ops::Range;

use super::tile::{
    Strided, TILE_KEYS, add_products, cap_softly, exp_below, first_total, larger, load_pair, shift_for, store_pair,
};
use super::{Block, Mask, Row, keys_seen_by};
use crate::simd::Lanes;

/// The queries in the widest panel of any processor.
const MOST_LANES: usize = 32;
/// The rows of a product that are summed at once. Eight sums keep the multipliers busy, and fit all registers.
const SUMMED_ROWS: usize = 4;

#[inline(always)]
pub fn attend<L: Lanes>(block: &Block, scratch: &mut Vec<f32>, out: &mut [f32]) {
    let lanes = 2 * L::WIDTH;
    let Block { depth, width, .. } = *block;
    scratch.resize((depth + TILE_KEYS + width + 1) * lanes, 0.0);
    // Vectors that cross a line of the cache take twice as long.
    let misalignment = scratch.as_ptr().align_offset(L::WIDTH * size_of::<f32>()).min(lanes);
    let (queries, rest) = scratch[misalignment..].split_at_mut(depth * lanes);
    let (scores, rest) = rest.split_at_mut(TILE_KEYS * lanes);
    let mixtures = &mut rest[..width * lanes];

    for (panel, (rows, out)) in block.rows.chunks(lanes).zip(out.chunks_mut(lanes * width)).enumerate() {
        let mut largest = [0.0; MOST_LANES];
        let mut totals = [0.0; MOST_LANES];
        if rows.len() < lanes {
            queries.fill(0.0);
        }
        for (lane, row) in rows.iter().enumerate() {
            let query = &block.queries[(panel * lanes + lane) * depth..][..depth];
            for (slots, feature) in queries.chunks_exact_mut(lanes).zip(query) {
                slots[lane] = feature * block.op.scale.0;
            }
            largest[lane] = row.sink;
            totals[lane] = first_total(row.sink);
        }
        mixtures.fill(0.0);

        let seen = keys_seen_by(rows);
        // Tiles end at fixed keys, so that a row's result does not depend on the rows that it shares a panel with.
        for tile_start in (seen.start / TILE_KEYS * TILE_KEYS..seen.end).step_by(TILE_KEYS) {
            let first_key = tile_start.max(seen.start);
            let keys = first_key..seen.end.min(tile_start + TILE_KEYS);
            let scores = &mut scores[..keys.len() * lanes];
            scores.fill(0.0);
            let key_rows = Strided { elements: &block.keys[first_key * depth..], row_stride: depth, column_stride: 1 };
            add_to_panel::<L>(scores, key_rows, queries);
            if let Some(cap) = block.op.soft_cap {
                cap_softly(scores, cap.0);
            }
            hide::<L>(block, rows, keys, scores);
            weigh::<L>(scores, &mut largest, &mut totals, mixtures);
            let features =
                Strided { elements: &block.values[first_key * width..], row_stride: 1, column_stride: width };
            add_to_panel::<L>(mixtures, features, scores);
        }

        for (lane, out) in out.chunks_exact_mut(width).enumerate() {
            if totals[lane] == 0.0 {
                out.fill(block.blind_result);
                continue;
            }
            let factor = 1.0 / totals[lane];
            for (slot, mixture) in out.iter_mut().zip(mixtures.chunks_exact(lanes)) {
                *slot = mixture[lane] * factor;
            }
        }
    }
}

/// Adds `left × right` to `sums`. The last two are panels.
#[inline(always)]
fn add_to_panel<L: Lanes>(sums: &mut [f32], left: Strided, right: &[f32]) {
    let lanes = 2 * L::WIDTH;
    let row_count = sums.len() / lanes;
    let mut row = 0;
    while row < row_count {
        let left = Strided { elements: &left.elements[row * left.row_stride..], ..left };
        let sums = &mut sums[row * lanes..];
        row += if row + SUMMED_ROWS <= row_count {
            add_to_rows::<L, SUMMED_ROWS>(sums, left, right)
        } else {
            add_to_rows::<L, 1>(sums, left, right)
        };
    }
}

/// Does that for the first `ROWS` rows, and gives their number.
#[inline(always)]
fn add_to_rows<L: Lanes, const ROWS: usize>(sums: &mut [f32], left: Strided, right: &[f32]) -> usize {
    let lanes = 2 * L::WIDTH;
    let sums = &mut sums[..ROWS * lanes];
    let mut vectors = [[L::splat(0.0); 2]; ROWS];
    for (pair, sums) in vectors.iter_mut().zip(sums.chunks_exact(lanes)) {
        *pair = load_pair(sums);
    }
    let vectors = add_products(vectors, left, right, lanes, right.len() / lanes);
    for (pair, sums) in vectors.into_iter().zip(sums.chunks_exact_mut(lanes)) {
        store_pair(pair, sums);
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
                    let term = terms[shared_position];
                    scores.iter_mut().for_each(|score| *score += term);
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
        let before = keys.start..row.keys.start.min(keys.end);
        let after = row.keys.end.max(keys.start)..keys.end;
        for key in before.chain(after) {
            scores[(key - keys.start) * lanes + lane] = f32::NEG_INFINITY;
        }
    }
}

/// Turns a tile's scores into weights, measured against each row's largest score so far. What earlier tiles have added
/// to the totals and the mixtures is rescaled to that measure.
#[inline(always)]
fn weigh<L: Lanes>(
    scores: &mut [f32],
    largest: &mut [f32; MOST_LANES],
    totals: &mut [f32; MOST_LANES],
    mixtures: &mut [f32],
) {
    let lanes = 2 * L::WIDTH;
    let mut new_largest = *largest;
    for scores in scores.chunks_exact(lanes) {
        for lane in 0..lanes {
            new_largest[lane] = larger(new_largest[lane], scores[lane]);
        }
    }
    let mut shifts = [0.0; MOST_LANES];
    let mut rescales = [0.0; MOST_LANES];
    let mut new_totals = [0.0; MOST_LANES];
    for lane in 0..lanes {
        shifts[lane] = shift_for(new_largest[lane]);
        rescales[lane] = exp_below(largest[lane] - shifts[lane]);
    }
    for scores in scores.chunks_exact_mut(lanes) {
        for lane in 0..lanes {
            scores[lane] = exp_below(scores[lane] - shifts[lane]);
            new_totals[lane] += scores[lane];
        }
    }
    for mixture in mixtures.chunks_exact_mut(lanes) {
        for lane in 0..lanes {
            mixture[lane] *= rescales[lane];
        }
    }
    for lane in 0..lanes {
        totals[lane] = totals[lane] * rescales[lane] + new_totals[lane];
    }
    *largest = new_largest;
}

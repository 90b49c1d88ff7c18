//! Attention for a few rows, as in decoding a token. Vectors run along the features of a key or a value, and each tile
//! of the cache is fetched once for up to four rows.

use std::ops::Range;

use crate::attention::{Block, Mask, Row, keys_seen_by};
use crate::attention_tile::{
    Strided, TILE_KEYS, add_products, cap_softly, exp_below, first_largest_and_total, load_pair, store_pair,
};
use crate::simd::Lanes;

/// The rows that share one pass over the keys.
const PASS_ROWS: usize = 4;
/// How many keys ahead of its use a key is fetched.
const KEYS_AHEAD: usize = 16;

/// Whether a panel of queries would be half empty, and the features fill whole vectors.
#[inline(always)]
pub fn suits<L: Lanes>(block: &Block) -> bool {
    block.group_rows <= L::WIDTH && block.depth.is_multiple_of(L::WIDTH) && block.width.is_multiple_of(2 * L::WIDTH)
}

#[inline(always)]
pub fn attend<L: Lanes>(block: &Block, scratch: &mut Vec<f32>, out: &mut [f32]) {
    let Block { depth, width, .. } = *block;
    scratch.resize(PASS_ROWS * (depth + width + TILE_KEYS), 0.0);
    let passes = block.rows.chunks(PASS_ROWS).zip(out.chunks_mut(PASS_ROWS * width));
    for (pass, (rows, out)) in passes.enumerate() {
        let queries = &block.queries[pass * PASS_ROWS * depth..][..rows.len() * depth];
        if rows.len() == 1 {
            attend_rows::<L, 1>(block, rows, queries, scratch, out);
        } else {
            attend_rows::<L, PASS_ROWS>(block, rows, queries, scratch, out);
        }
    }
}

/// Takes up to `ROWS` rows. Those that are lacking count as queries of zeros.
#[inline(always)]
fn attend_rows<L: Lanes, const ROWS: usize>(
    block: &Block,
    rows: &[Row],
    queries: &[f32],
    scratch: &mut [f32],
    out: &mut [f32],
) {
    let Block { depth, width, .. } = *block;
    let (scaled_queries, rest) = scratch.split_at_mut(ROWS * depth);
    let (mixtures, rest) = rest.split_at_mut(ROWS * width);
    let scores = &mut rest[..ROWS * TILE_KEYS];
    scaled_queries.fill(0.0);
    scaled_queries.iter_mut().zip(queries).for_each(|(slot, feature)| *slot = feature * block.op.scale.0);
    mixtures.fill(0.0);
    let mut largest = [0.0; ROWS];
    let mut totals = [0.0; ROWS];
    for (index, row) in rows.iter().enumerate() {
        (largest[index], totals[index]) = first_largest_and_total(row.sink);
    }

    let seen = keys_seen_by(rows);
    // Tiles start at fixed keys, so that a row's result does not depend on the rows that it shares a pass with.
    for tile_start in (seen.start / TILE_KEYS * TILE_KEYS..seen.end).step_by(TILE_KEYS) {
        let keys = tile_start..seen.end.min(tile_start + TILE_KEYS);
        multiply_keys::<L, ROWS>(block, keys.clone(), scaled_queries, scores);
        let tiles = scores.as_chunks_mut::<TILE_KEYS>().0.iter_mut().zip(mixtures.chunks_exact_mut(width));
        for (index, (row, (scores, mixture))) in rows.iter().zip(tiles).enumerate() {
            hide(block, row, tile_start, scores);
            weigh::<L>(scores, &mut largest[index], &mut totals[index], mixture);
        }

        let weights = Strided { elements: scores, row_stride: TILE_KEYS, column_stride: 1 };
        for column in (0..width).step_by(2 * L::WIDTH) {
            let mut sums = [[L::splat(0.0); 2]; ROWS];
            for (index, pair) in sums.iter_mut().enumerate() {
                *pair = load_pair(&mixtures[index * width + column..]);
            }
            let sums = add_products(sums, weights, &block.values[tile_start * width + column..], width, keys.len());
            for (index, pair) in sums.into_iter().enumerate() {
                store_pair(pair, &mut mixtures[index * width + column..]);
            }
        }
    }

    for ((out, mixture), total) in out.chunks_exact_mut(width).zip(mixtures.chunks_exact(width)).zip(totals) {
        for (slot, sum) in out.iter_mut().zip(mixture) {
            *slot = if total == 0.0 { block.blind_result } else { sum / total };
        }
    }
}

/// Writes each row's dot products with the keys of a tile.
#[inline(always)]
fn multiply_keys<L: Lanes, const ROWS: usize>(block: &Block, keys: Range<usize>, queries: &[f32], out: &mut [f32]) {
    let depth = block.depth;
    let queries = queries[..ROWS * depth].as_ptr();
    for key in keys.clone().step_by(2) {
        // The last of an odd number of keys is taken twice.
        let first_key = block.keys[key * depth..][..depth].as_ptr();
        let second_key = block.keys[(key + 1).min(keys.end - 1) * depth..][..depth].as_ptr();
        let mut sums = [[L::splat(0.0); 2]; ROWS];
        let mut feature = 0;
        while feature + L::WIDTH <= depth {
            // Later keys and these values come next, and lie far away.
            for line in [0, L::WIDTH] {
                L::prefetch(first_key.wrapping_add(KEYS_AHEAD * depth + 2 * feature + line));
                L::prefetch(block.values.as_ptr().wrapping_add(key * block.width + 2 * feature + line));
            }
            // SAFETY: each key and each query was cut to `depth` floats above.
            unsafe {
                let first = L::read(first_key.add(feature));
                let second = L::read(second_key.add(feature));
                for (row, sums) in sums.iter_mut().enumerate() {
                    let query = L::read(queries.add(row * depth + feature));
                    *sums = [sums[0].add_product(query, first), sums[1].add_product(query, second)];
                }
            }
            feature += L::WIDTH;
        }
        for (row, [first, second]) in sums.into_iter().enumerate() {
            out[row * TILE_KEYS + key - keys.start..][..2].copy_from_slice(&[first.sum(), second.sum()]);
        }
    }
}

/// Caps and masks a row's scores in the tile from `first_key` on, and hides all slots but those of the keys that it sees.
#[inline(always)]
fn hide(block: &Block, row: &Row, first_key: usize, scores: &mut [f32; TILE_KEYS]) {
    let slot_of = |key: usize| key.saturating_sub(first_key).min(TILE_KEYS);
    let seen = slot_of(row.keys.start)..slot_of(row.keys.end);
    if let Some(cap) = block.op.soft_cap {
        cap_softly(scores, cap.0);
    }
    if !matches!(block.mask, Mask::None) {
        for slot in seen.clone() {
            scores[slot] = block.mask.applied(scores[slot], row.mask_start + (first_key + slot) * block.mask_step);
        }
    }
    scores[..seen.start].fill(f32::NEG_INFINITY);
    scores[seen.end..].fill(f32::NEG_INFINITY);
}

/// Turns a row's scores into weights, measured against its largest score so far. What earlier tiles have added to its
/// total and its mixture is rescaled to that measure.
#[inline(always)]
fn weigh<L: Lanes>(scores: &mut [f32; TILE_KEYS], largest: &mut f32, total: &mut f32, mixture: &mut [f32]) {
    let earlier = L::splat(*largest);
    let mut lane_largest = earlier;
    for part in scores.chunks_exact(L::WIDTH) {
        lane_largest = lane_largest.max(L::load(part));
    }
    *largest = lane_largest.largest();
    let shift = L::splat(*largest);
    let mut sums = L::splat(0.0);
    for part in scores.chunks_exact_mut(L::WIDTH) {
        let weights = exp_below(L::load(part).sub(shift));
        sums = sums.add(weights);
        weights.store(part);
    }
    let rescale = exp_below(earlier.sub(shift));
    *total = *total * rescale.largest() + sums.sum();
    for part in mixture.chunks_exact_mut(L::WIDTH) {
        L::load(part).mul(rescale).store(part);
    }
}

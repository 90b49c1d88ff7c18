//! Puts a wasm module's functions in an order that gzip packs well.
//!
//! Copies of one generic function have much the same code, but gzip only sees repeats within 32 KB.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Functions with this many callers go first, so that calls to them look alike.
pub const OFTEN: usize = 40;
/// A run of bytes that more functions than this hold says nothing of how alike two of them are.
const MOST_HOLDERS: usize = 400;
/// How much of its score a function keeps for each other that is placed after the one that it is like.
const SCORE_DECAY: f32 = 0.8;

/// The positions of `bodies` in the order to write them in. `calls_to` counts the calls to the body at a position.
pub fn for_gzip(bodies: &[&[u8]], calls_to: impl Fn(usize) -> usize) -> Vec<usize> {
    let mut order = by_likeness(bodies);
    order.sort_by_key(|&position| calls_to(position) < OFTEN);
    order
}

/// Hashes of a quarter of a body's runs of 8 bytes, which stand for the rest.
fn sampled_runs(body: &[u8]) -> BTreeSet<u64> {
    let hash = |run: &[u8; 8]| u64::from_le_bytes(*run).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    body.array_windows().map(hash).filter(|hash| hash >> 62 == 0).collect()
}

/// Gives the bodies' positions, each followed by the one that shares most with the last few.
fn by_likeness(bodies: &[&[u8]]) -> Vec<usize> {
    let runs: Vec<BTreeSet<u64>> = bodies.iter().map(|body| sampled_runs(body)).collect();
    let mut holders: HashMap<u64, Vec<usize>> = HashMap::new();
    for (position, runs_of_body) in runs.iter().enumerate() {
        for &run in runs_of_body {
            holders.entry(run).or_default().push(position);
        }
    }
    let mut unplaced: BTreeSet<usize> = (0..bodies.len()).collect();
    let mut order = vec![];
    let mut scores: BTreeMap<usize, f32> = BTreeMap::new();
    while let Some(&first_unplaced) = unplaced.first() {
        let best = scores.iter().max_by(|(_, left), (_, right)| left.total_cmp(right));
        let next = best.map_or(first_unplaced, |(&position, _)| position);
        unplaced.remove(&next);
        order.push(next);
        scores.values_mut().for_each(|score| *score *= SCORE_DECAY);
        scores.retain(|&position, score| position != next && *score > 0.01);
        let holders_of_runs = runs[next].iter().map(|run| &holders[run]);
        let sharing = holders_of_runs.filter(|holders| holders.len() <= MOST_HOLDERS).flatten();
        for &position in sharing.filter(|position| unplaced.contains(position)) {
            *scores.entry(position).or_default() += 1.0 / (runs[position].len() + 8) as f32;
        }
    }
    order
}

//! The runs of a kernel's work that one thread claims.
//!
//! Cores differ in speed, and a helper may come late. So each task has a *share* of equal pieces, which it takes from
//! the front, half of what is left at a time. It then takes pieces of other shares in the same way, from the back. A
//! thread thus keeps mostly the same rows from kernel to kernel, makes few claims, and ends when the others do.

use std::ops::Range;
use std::sync::atomic::AtomicU32;

use super::fetch_add;

/// How many shares a task looks at, with the one that it starts on. A look costs a fetch from another core's cache.
const MOST_VISITS: usize = 4;
/// A share's word counts the pieces that have been asked for from its front in these bits, and from its back above.
const FRONT_BITS: u32 = 16;

/// A share's word, in a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Asked(AtomicU32);

/// The numbers below `count`, in pieces that start at multiples of `unit`.
pub struct Shares {
    count: usize,
    unit: usize,
    pieces: usize,
    asked: Vec<Asked>,
}

/// Where the `part`th of `parts` nearly equal runs of `count` items starts.
fn start_of(part: usize, parts: usize, count: usize) -> usize {
    (count as u64 * part as u64 / parts as u64) as usize
}

impl Shares {
    /// There must be at least a unit for each of the `tasks`.
    pub fn new(count: usize, unit: usize, tasks: usize, pieces_in_share: usize) -> Self {
        let pieces = count.div_ceil(unit).min(tasks * pieces_in_share);
        Self { count, unit, pieces, asked: (0..tasks).map(|_| Asked::default()).collect() }
    }

    pub fn claims_of(&self, task: usize) -> impl Iterator<Item = Range<usize>> {
        Claimant { shares: self, task, visit: 0, left: self.pieces_of(task).len() }
    }

    fn pieces_of(&self, share: usize) -> Range<usize> {
        let start = |share: usize| start_of(share, self.asked.len(), self.pieces);
        start(share)..start(share + 1)
    }

    fn numbers_of(&self, pieces: Range<usize>) -> Range<usize> {
        let start = |piece: usize| start_of(piece, self.pieces, self.count.div_ceil(self.unit)) * self.unit;
        start(pieces.start)..start(pieces.end).min(self.count)
    }
}

struct Claimant<'a> {
    shares: &'a Shares,
    task: usize,
    /// How many shares the task has seen the end of.
    visit: usize,
    /// How many pieces it knows to have been left in the present one.
    left: usize,
}

impl Iterator for Claimant<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let tasks = self.shares.asked.len();
        while self.visit < tasks.min(MOST_VISITS) {
            let share = (self.task + self.visit) % tasks;
            let is_from_front = self.visit == 0;
            let wanted = (self.left / 2).max(1);
            let addend = if is_from_front { wanted } else { wanted << FRONT_BITS };
            let asked = fetch_add(&self.shares.asked[share].0, addend as u32) as usize;
            let all = self.shares.pieces_of(share);
            let free = all.start + asked % (1 << FRONT_BITS)..all.end.saturating_sub(asked >> FRONT_BITS);
            let count = wanted.min(free.len());
            self.left = free.len() - count;
            self.visit += usize::from(self.left == 0);
            if count > 0 {
                let first = if is_from_front { free.start } else { free.end - count };
                return Some(self.shares.numbers_of(first..first + count));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_any_order_of_claims_each_number_is_claimed_once() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let unit = rng.usize(1..30);
            let count = rng.usize(1..1000);
            let tasks = rng.usize(1..=count.div_ceil(unit).min(9));
            let shares = Shares::new(count, unit, tasks, rng.usize(1..20));
            let mut claimants: Vec<_> = (0..tasks).map(|task| shares.claims_of(task)).collect();
            let mut claimed = vec![];
            while !claimants.is_empty() {
                let turn = rng.usize(..claimants.len());
                match claimants[turn].next() {
                    Some(run) => {
                        assert!(!run.is_empty() && run.start.is_multiple_of(unit), "{run:?}");
                        claimed.extend(run);
                    }
                    None => _ = claimants.swap_remove(turn),
                }
            }
            claimed.sort_unstable();
            assert!(claimed.into_iter().eq(0..count));
        }
    }
}

//! Shares a kernel's work among threads: natively those of `pool`, and in wasm those that the host lends.
//!
//! Wasm is compiled as for one thread, so there the standard library's atomics, locks and thread-locals are plain
//! memory. A task may allocate, since the host locks the heap. Otherwise it keeps to these rules:
//!
//! - It clones and drops no `Arc` that another task sees, and so no `Tensor` that it did not make.
//! - It uses no atomic, lock, lazy value or static that changes, and reads no file.
//! - It never waits for another task, since one thread may be left to do them all.
//! - What it computes does not depend on how the work was cut. Rows and columns may be shared out, but never a sum.

mod claims;
#[cfg(target_arch = "wasm32")]
mod lent;
#[cfg(not(target_arch = "wasm32"))]
mod pool;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use claims::Shares;
#[cfg(target_arch = "wasm32")]
pub use lent::{Host, lend_threads};
#[cfg(target_arch = "wasm32")]
use lent::{fetch_add, share, thread_count};
#[cfg(not(target_arch = "wasm32"))]
use pool::{fetch_add, share, thread_count};
#[cfg(not(target_arch = "wasm32"))]
pub use pool::{limit_threads, set_threads};

/// Does the task of a number.
type Tasks<'a> = &'a (dyn Fn(usize) + Sync);

/// The runs of numbers that one thread gets to work on. None is empty, unless there are no numbers at all.
pub type Claims<'a> = &'a mut dyn Iterator<Item = Range<usize>>;
/// The runs of rows that one thread gets to fill, each with the number of its first row.
pub type Parts<'a, 'b, T> = &'a mut dyn Iterator<Item = (usize, &'b mut [T])>;

/// Less work than this, in multiply-adds, is done sooner than another thread takes it over.
const LEAST_WORK: usize = 100_000;
/// With these, threads end within a few hundredths of a kernel's time of each other.
const MOST_PIECES_IN_SHARE: usize = 32;

/// How many threads this much work is worth. Within a task that is one.
pub fn threads_for(work: usize) -> usize {
    match work / LEAST_WORK {
        most @ 2.. => thread_count().min(most),
        _ => 1,
    }
}

/// Shares out the numbers below `count`, in runs that start at multiples of `unit`. Together they cost `work`. `run` is
/// called once for each thread that this is worth.
///
/// This is neither generic nor inlined, so that a kernel's code is there only once.
#[inline(never)]
pub fn share_out(count: usize, unit: usize, work: usize, run: &(dyn Fn(Claims) + Sync)) {
    let tasks = threads_for(work).min(count.div_ceil(unit));
    if tasks < 2 {
        return run(&mut std::iter::once(0..count));
    }
    let shares = Shares::new(count, unit, tasks, (work / tasks / LEAST_WORK).min(MOST_PIECES_IN_SHARE));
    share(tasks, &|task| run(&mut shares.claims_of(task)));
}

/// What any task may raise, and the caller reads once all have ended. That much holds for plain memory too.
#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn was_raised(self) -> bool {
        self.0.into_inner()
    }
}

/// The first element of a slice that threads write to.
struct Start<T>(*mut T);

// SAFETY: no two threads are given the same element.
unsafe impl<T: Send> Sync for Start<T> {}

/// Calls `fill` on runs of whole rows of `out`, with the number of each run's first row. An element costs `work`.
pub fn each_part<T: Send>(out: &mut [T], row: usize, work: usize, fill: impl Fn(usize, &mut [T]) + Sync) {
    let start = &Start(out.as_mut_ptr());
    each_range(out.len(), row, work, &|first_row, range| {
        // SAFETY: the ranges lie within `out`, and do not overlap.
        fill(first_row, unsafe { std::slice::from_raw_parts_mut(start.0.add(range.start), range.len()) });
    });
}

#[inline(never)]
fn each_range(length: usize, row: usize, work: usize, fill: &(dyn Fn(usize, Range<usize>) + Sync)) {
    let row = row.max(1);
    share_out(length, row, length.saturating_mul(work), &|claims| {
        for range in claims {
            fill(range.start / row, range);
        }
    });
}

/// Like [`each_part`], but `fill` is called once for each thread, which can so keep its buffers from run to run.
pub fn in_parts<T: Send>(out: &mut [T], row: usize, work: usize, fill: impl Fn(Parts<T>) + Sync) {
    let start = &Start(out.as_mut_ptr());
    share_out(out.len(), row, out.len().saturating_mul(work), &|claims| {
        fill(&mut claims.map(|range| {
            // SAFETY: the ranges lie within `out`, and do not overlap.
            (range.start / row, unsafe { std::slice::from_raw_parts_mut(start.0.add(range.start), range.len()) })
        }));
    });
}

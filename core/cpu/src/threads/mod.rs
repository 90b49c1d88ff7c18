//! Shares a kernel's work among threads: natively those of `pool`, and in wasm those that the host lends.
//!
//! Wasm is compiled as for one thread, so there the standard library's atomics, locks and thread-locals are plain
//! memory. A task may allocate, since the host locks the heap. Otherwise it keeps to these rules:
//!
//! - It clones and drops no `Arc` that another task sees, and so no `Tensor` that it did not make.
//! - It uses no atomic, lock, lazy value or static that changes, and reads no file.
//! - It never waits for another task, since one thread may be left to do them all.
//! - What it computes does not depend on how the work was cut. Rows and columns may be shared out, but never a sum.

#[cfg(target_arch = "wasm32")]
mod lent;
#[cfg(not(target_arch = "wasm32"))]
mod pool;

use std::ops::Range;

#[cfg(target_arch = "wasm32")]
pub use lent::lend_threads;
#[cfg(target_arch = "wasm32")]
use lent::{share, thread_count};
#[cfg(not(target_arch = "wasm32"))]
pub use pool::{limit_threads, set_threads};
#[cfg(not(target_arch = "wasm32"))]
use pool::{share, thread_count};

/// Does the task of a number.
type Tasks<'a> = &'a (dyn Fn(usize) + Sync);

/// Less work than this, in multiply-adds, is done sooner than another thread takes it over.
const LEAST_WORK: usize = 100_000;

/// How many threads this much work is worth. Within a task that is one.
pub fn parts_for(work: usize) -> usize {
    match work / LEAST_WORK {
        most @ 2.. => thread_count().min(most),
        _ => 1,
    }
}

/// Calls `run` with each number below `count`. Each call goes to whichever thread is free.
pub fn each_task(count: usize, run: impl Fn(usize) + Sync) {
    run_tasks(count, &run);
}

/// This is neither generic nor inlined, so that a kernel's code is there only once.
#[inline(never)]
fn run_tasks(count: usize, run: Tasks) {
    if count > 1 && thread_count() > 1 { share(count, run) } else { (0..count).for_each(run) }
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
    let parts = parts_for(length.saturating_mul(work));
    if parts == 1 {
        return fill(0, 0..length);
    }
    let rows = length.div_ceil(row).div_ceil(parts);
    let step = rows * row;
    run_tasks(length.div_ceil(step), &|part| fill(part * rows, part * step..length.min((part + 1) * step)));
}

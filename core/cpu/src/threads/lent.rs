//! The threads of a wasm host. Wasm cannot start any, so there is one unless the host lends more.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Tasks;

/// Has each task below a count done once, on any threads, and returns when all have ended.
type Share = fn(usize, Tasks);

// These change only while no task runs.
static SHARE: OnceLock<Share> = OnceLock::new();
static THREAD_COUNT: AtomicUsize = AtomicUsize::new(1);

/// From now on, the kernels hand their tasks to `share`, which has `count` threads with the calling one.
pub fn lend_threads(count: usize, share: Share) {
    _ = SHARE.set(share);
    THREAD_COUNT.store(count.max(1), Ordering::Relaxed);
}

pub fn thread_count() -> usize {
    THREAD_COUNT.load(Ordering::Relaxed)
}

pub fn share(count: usize, run: Tasks) {
    let share = SHARE.get().expect("only a host lends threads");
    // A task keeps its work to itself.
    let lent = THREAD_COUNT.swap(1, Ordering::Relaxed);
    share(count, run);
    THREAD_COUNT.store(lent, Ordering::Relaxed);
}

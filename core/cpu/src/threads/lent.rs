//! The threads of a wasm host. Wasm cannot start any, so there is one unless the host lends more.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use super::Tasks;

/// What a host does for the kernels.
pub struct Host {
    /// Has each task below a count done once, on any threads, and returns when all have ended.
    pub share: fn(usize, Tasks),
    /// Adds to a word atomically, and gives what it held before.
    pub fetch_add: fn(&AtomicU32, u32) -> u32,
}

// These change only while no task runs.
static HOST: OnceLock<Host> = OnceLock::new();
static THREAD_COUNT: AtomicUsize = AtomicUsize::new(1);

/// From now on, the kernels hand their tasks to `host`, which has `count` threads with the calling one.
pub fn lend_threads(count: usize, host: Host) {
    _ = HOST.set(host);
    THREAD_COUNT.store(count.max(1), Ordering::Relaxed);
}

pub fn thread_count() -> usize {
    THREAD_COUNT.load(Ordering::Relaxed)
}

fn host() -> &'static Host {
    HOST.get().expect("only a host lends threads")
}

pub fn share(count: usize, run: Tasks) {
    // A task keeps its work to itself.
    let lent = THREAD_COUNT.swap(1, Ordering::Relaxed);
    (host().share)(count, run);
    THREAD_COUNT.store(lent, Ordering::Relaxed);
}

pub fn fetch_add(word: &AtomicU32, addend: u32) -> u32 {
    (host().fetch_add)(word, addend)
}

//! Shares a kernel's work among threads. In a browser there is one.

/// Less work than this, in multiply-adds, is done sooner than another thread wakes.
const LEAST_WORK: usize = 200_000;

/// Makes the calling thread one of `count` that the kernels use. It must come before any of them runs.
#[cfg(not(target_arch = "wasm32"))]
pub fn set_threads(count: usize) -> tensorlathe_ir::Result<()> {
    rayon::ThreadPoolBuilder::new()
        .num_threads(count)
        .use_current_thread()
        .build_global()
        .map_err(tensorlathe_ir::Error::new)
}

#[cfg(not(target_arch = "wasm32"))]
thread_local! {
    static MOST_THREADS: std::cell::Cell<usize> = const { std::cell::Cell::new(usize::MAX) };
}

/// From now on, the kernels that this thread starts use no more than `count` threads. It may come at any time.
#[cfg(not(target_arch = "wasm32"))]
pub fn limit_threads(count: usize) {
    MOST_THREADS.set(count.max(1));
}

/// How many threads this much work is worth.
pub fn parts_for(work: usize) -> usize {
    match work / LEAST_WORK {
        #[cfg(not(target_arch = "wasm32"))]
        most @ 2.. => rayon::current_num_threads().min(most).min(MOST_THREADS.get()),
        _ => 1,
    }
}

/// Calls `run` with each number below `count`, each on a thread of its own.
pub fn each_task(count: usize, run: impl Fn(usize) + Sync) {
    #[cfg(not(target_arch = "wasm32"))]
    if count > 1 {
        return rayon::iter::ParallelIterator::for_each(
            rayon::iter::IntoParallelIterator::into_par_iter(0..count),
            &run,
        );
    }
    (0..count).for_each(run);
}

/// Calls `fill` on runs of whole rows of `out`, with the number of each run's first row. An element costs `work`.
#[cfg_attr(target_arch = "wasm32", expect(unused_variables))]
pub fn each_part<T: Send>(out: &mut [T], row: usize, work: usize, fill: impl Fn(usize, &mut [T]) + Sync) {
    #[cfg(not(target_arch = "wasm32"))]
    if let parts @ 2.. = parts_for(out.len().saturating_mul(work)) {
        use rayon::prelude::*;
        let rows = out.len().div_ceil(row).div_ceil(parts);
        return out.par_chunks_mut(rows * row).enumerate().for_each(|(part, out)| fill(part * rows, out));
    }
    fill(0, out);
}

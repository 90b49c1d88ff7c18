//! Shares a kernel's work among threads. In a browser there is one.

/// Less work than this, in multiply-adds, is done sooner than another thread wakes.
#[cfg(not(target_arch = "wasm32"))]
const LEAST_WORK: usize = 200_000;

/// Makes the calling thread one of `count` that the kernels use. It must come before any of them runs.
#[cfg(not(target_arch = "wasm32"))]
pub fn set_threads(count: usize) -> crate::Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(count).use_current_thread().build_global().map_err(crate::Error::new)
}

/// Calls `fill` on runs of whole rows of `out`, with the number of each run's first row. An element costs `work`.
#[cfg_attr(target_arch = "wasm32", expect(unused_variables))]
pub fn each_part(out: &mut [f32], row: usize, work: usize, fill: impl Fn(usize, &mut [f32]) + Sync) {
    #[cfg(not(target_arch = "wasm32"))]
    if let most @ 2.. = out.len().saturating_mul(work) / LEAST_WORK {
        use rayon::prelude::*;
        let rows = out.len().div_ceil(row).div_ceil(rayon::current_num_threads().min(most));
        return out.par_chunks_mut(rows * row).enumerate().for_each(|(part, out)| fill(part * rows, out));
    }
    fill(0, out);
}

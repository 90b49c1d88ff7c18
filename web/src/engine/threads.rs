//! Lends the kernels the threads of `js/pool.js`, each of which is a worker with an instance of the engine on its memory.
//!
//! The engine is compiled as for one thread, so all that is atomic is done in JavaScript. Each call to that also makes
//! the threads see each other's writes, and the statics here are ordered by those calls alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::arch::wasm32::{memory_grow, memory_size};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use tensorlathe_cpu::Host;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "../pool.js")]
extern "C" {
    /// Has [`run_task`] called with `job` and each number below `count`, and returns when all those calls have.
    #[wasm_bindgen(js_name = shareTasks)]
    fn share_tasks(job: usize, count: usize);

    #[wasm_bindgen(js_name = addToWord)]
    fn add_to_word(address: usize, addend: u32) -> u32;

    #[wasm_bindgen(js_name = lockHeap)]
    fn lock_heap();

    #[wasm_bindgen(js_name = unlockHeap)]
    fn unlock_heap();
}

/// As much as the linker gives the first thread.
const STACK_BYTES: usize = 1 << 20;

/// Whether other threads may be at work.
static IS_SHARING: AtomicBool = AtomicBool::new(false);
/// The memory's size, as the last thread to allocate saw it.
static PAGES: AtomicUsize = AtomicUsize::new(0);

type Tasks<'a> = &'a (dyn Fn(usize) + Sync);

#[wasm_bindgen]
pub fn set_threads(count: usize) {
    tensorlathe_cpu::lend_threads(count, Host { share, fetch_add });
}

/// Sets a stack aside for a new thread, and gives the address that it grows down from.
#[wasm_bindgen]
pub fn new_stack() -> usize {
    // The stack pointer is aligned as these elements are.
    let stack = Box::leak(Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>()));
    stack.as_mut_ptr_range().end.expose_provenance()
}

#[wasm_bindgen]
pub fn run_task(job: usize, task: usize) {
    notice_growth();
    // SAFETY: `job` is the address that `share` gave, which does not return before this does.
    let run = unsafe { *std::ptr::with_exposed_provenance::<Tasks>(job) };
    run(task);
}

fn share(count: usize, run: Tasks) {
    PAGES.store(memory_size::<0>(), Ordering::Relaxed);
    IS_SHARING.store(true, Ordering::Relaxed);
    share_tasks(std::ptr::from_ref(&run).expose_provenance(), count);
    IS_SHARING.store(false, Ordering::Relaxed);
    notice_growth();
}

fn fetch_add(word: &AtomicU32, addend: u32) -> u32 {
    add_to_word(word.as_ptr().expose_provenance(), addend)
}

/// V8 tells a thread only after a while that another has grown the memory, and until then a copy into the new pages
/// traps. Growing by nothing brings it up to date.
fn notice_growth() {
    if memory_size::<0>() < PAGES.load(Ordering::Relaxed) {
        memory_grow::<0>(0);
    }
}

/// The system's allocator, which is behind a lock for as long as tasks are shared.
struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

fn alone<T>(use_heap: impl FnOnce() -> T) -> T {
    let is_sharing = IS_SHARING.load(Ordering::Relaxed);
    if is_sharing {
        lock_heap();
        notice_growth();
    }
    let result = use_heap();
    if is_sharing {
        PAGES.store(memory_size::<0>(), Ordering::Relaxed);
        unlock_heap();
    }
    result
}

// SAFETY: each call goes to the system's allocator as it is, one at a time. None is inlined, since it has many callers.
unsafe impl GlobalAlloc for Heap {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        alone(|| unsafe { System.alloc(layout) })
    }

    #[inline(never)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        alone(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        alone(|| unsafe { System.realloc(block, layout, new_size) })
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        alone(|| unsafe { System.dealloc(block, layout) });
    }
}

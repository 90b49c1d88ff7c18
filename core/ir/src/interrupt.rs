//! Lets a host stop long work, as Python does at Ctrl+C. A browser ends its worker instead.
//!
//! Work is stopped by unwinding. An error would not do, since a rule that fails may merely be taken to have declined.

#[cfg(not(target_arch = "wasm32"))]
pub use native::{Interrupted, poll, until};

/// In a browser, nothing is ever stopped here.
#[cfg(target_arch = "wasm32")]
pub fn poll() {}

#[cfg(not(target_arch = "wasm32"))]
mod native {
    use std::cell::Cell;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    thread_local! {
        static IS_TO_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
    }

    /// The work was stopped before its end.
    pub struct Interrupted;

    /// Marks a place where work may stop. Each loop that can take long has one.
    pub fn poll() {
        if IS_TO_STOP.get().is_some_and(|is_to_stop| is_to_stop()) {
            resume_unwind(Box::new(Interrupted));
        }
    }

    /// Does `work` on this thread, unless `is_to_stop` gives true on the way. That is asked very often.
    pub fn until<T>(is_to_stop: fn() -> bool, work: impl FnOnce() -> T) -> Result<T, Interrupted> {
        let outer = IS_TO_STOP.replace(Some(is_to_stop));
        let outcome = catch_unwind(AssertUnwindSafe(work));
        IS_TO_STOP.set(outer);
        outcome.map_err(|payload| if payload.is::<Interrupted>() { Interrupted } else { resume_unwind(payload) })
    }
}

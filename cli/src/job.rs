//! One piece of work: the files that it has read, and who hears of it.

use std::cell::OnceCell;
use std::rc::Rc;

use tensorlathe_core::Result;
use tensorlathe_gpu::Gpu;

use crate::console::Console;
use crate::disk::Disk;
use crate::text::printable;

/// Opened when it is first needed. Jobs that share it compile each shader once.
pub type SharedGpu = Rc<OnceCell<Result<Rc<Gpu>>>>;

pub struct Job<'a> {
    pub console: &'a dyn Console,
    pub disk: Disk,
    pub gpu: SharedGpu,
}

impl<'a> Job<'a> {
    pub fn new(console: &'a dyn Console) -> Self {
        Self { console, disk: Disk::default(), gpu: Rc::default() }
    }

    pub(crate) fn tell(&self, text: &str) {
        self.console.tell(&printable(text));
    }

    pub fn warn(&self, message: &str) {
        self.console.warn(&printable(message));
    }

    /// Takes the share that is done.
    pub fn progress(&self) -> impl Fn(f32) {
        |share| self.console.progress(share)
    }
}

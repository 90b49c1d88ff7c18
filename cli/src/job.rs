//! What every kind of work needs: a console to report to, a record of the files that it has read, and a GPU.

use std::cell::OnceCell;
use std::rc::Rc;

use tensorlathe_core::Result;
use tensorlathe_gpu::Gpu;

use crate::console::Console;
use crate::disk::Disk;
use crate::text::printable;

/// A GPU that is opened when it is first needed. Jobs that share it compile each shader once.
pub type SharedGpu = Rc<OnceCell<Result<Rc<Gpu>>>>;

/// One command, or one call from Python. Other files add a method for each kind of work.
pub struct Job<'a> {
    pub console: &'a dyn Console,
    pub disk: Disk,
    pub gpu: SharedGpu,
}

impl<'a> Job<'a> {
    pub fn new(console: &'a dyn Console) -> Self {
        Self { console, disk: Disk::default(), gpu: Rc::default() }
    }

    /// Says what was done. Like a warning, it may quote a model, so its control characters are escaped.
    pub(crate) fn tell(&self, text: &str) {
        self.console.tell(&printable(text));
    }

    pub fn warn(&self, message: &str) {
        self.console.warn(&printable(message));
    }

    /// A callback that takes the share of the work that is done, from 0 to 1.
    pub fn progress(&self) -> impl Fn(f32) {
        |share| self.console.progress(share)
    }
}

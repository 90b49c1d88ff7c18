//! Where results, remarks and progress go.

use std::cell::RefCell;
use std::io::{ErrorKind, Write, stderr, stdout};

use indicatif::{ProgressBar, ProgressFinish};
use tensorlathe_core::{Error, Result};

/// The steps of a progress bar.
const BAR_LENGTH: u64 = 1000;

pub trait Console {
    /// Shows a result.
    fn print(&self, text: &str) -> Result<()>;

    /// Says what was done.
    fn tell(&self, text: &str);

    /// Says what was dropped or assumed.
    fn warn(&self, message: &str) {
        self.tell(&format!("warning: {message}"));
    }

    /// Hears of the share of the work that is done.
    fn progress(&self, _share: f32) {}

    /// Shows help, a version or a mistake in the command line.
    fn explain_usage(&self, usage: &clap::Error) {
        let text = usage.to_string();
        if usage.use_stderr() { self.tell(text.trim_end()) } else { _ = self.print(text.trim_end()) }
    }
}

/// Standard output and standard error, either of which may be a pipe whose reader has gone.
#[derive(Default)]
pub struct Terminal {
    /// It is drawn only on a terminal, and goes when it is dropped.
    bar: RefCell<Option<ProgressBar>>,
}

impl Console for Terminal {
    /// A reader that has seen enough, as `head` soon has, is no failure.
    fn print(&self, text: &str) -> Result<()> {
        self.bar.take();
        match writeln!(stdout(), "{text}") {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Error::new(format!("cannot print: {error}"))),
            _ => Ok(()),
        }
    }

    /// If this fails, there is nowhere left to say so.
    fn tell(&self, text: &str) {
        self.bar.take();
        writeln!(stderr(), "{text}").ok();
    }

    fn progress(&self, share: f32) {
        let start = || ProgressBar::new(BAR_LENGTH).with_finish(ProgressFinish::AndClear);
        self.bar.borrow_mut().get_or_insert_with(start).set_position((share * BAR_LENGTH as f32) as u64);
    }

    fn explain_usage(&self, usage: &clap::Error) {
        usage.print().ok();
    }
}

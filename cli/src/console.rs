//! Where results, remarks and progress go.

use std::cell::RefCell;
use std::io::{ErrorKind, Write, stderr, stdout};

use indicatif::{ProgressBar, ProgressFinish};
use tensorlathe_core::{Error, Result};

/// The steps of a progress bar.
const BAR_LENGTH: u64 = 1000;

/// The command shows these on a terminal. Python turns them into warnings and callbacks, or records them.
pub trait Console {
    /// Shows a result.
    fn print(&self, text: &str) -> Result<()> {
        self.print_part(&format!("{text}\n")).map(drop)
    }

    /// Shows a part of a result at once, and tells whether anyone still reads it.
    fn print_part(&self, text: &str) -> Result<bool>;

    /// Says what was done.
    fn tell(&self, text: &str);

    /// Says what was dropped or assumed.
    fn warn(&self, message: &str) {
        self.tell(&format!("warning: {message}"));
    }

    /// Takes the share of the work that is done, from 0 to 1.
    fn progress(&self, _share: f32) {}

    /// Shows help, a version or a mistake in the command line.
    fn explain_usage(&self, usage: &clap::Error) {
        let text = usage.to_string();
        if usage.use_stderr() {
            self.tell(text.trim_end());
        } else {
            self.print(text.trim_end()).ok();
        }
    }
}

/// Standard output and standard error, either of which may be a pipe whose reader has gone.
#[derive(Default)]
pub struct Terminal {
    /// The bar is drawn only on a terminal.
    bar: RefCell<Option<ProgressBar>>,
}

impl Terminal {
    /// A bar erases itself when it is dropped.
    fn clear_bar(&self) {
        self.bar.take();
    }
}

impl Console for Terminal {
    /// A closed pipe is not an error, since a reader such as `head` closes it once it has enough.
    fn print_part(&self, text: &str) -> Result<bool> {
        self.clear_bar();
        match write!(stdout(), "{text}").and_then(|()| stdout().flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Error::new(format!("cannot print: {error}"))),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// If this fails, there is nowhere left to say so.
    fn tell(&self, text: &str) {
        self.clear_bar();
        writeln!(stderr(), "{text}").ok();
    }

    fn progress(&self, share: f32) {
        let mut bar = self.bar.borrow_mut();
        let bar = bar.get_or_insert_with(|| ProgressBar::new(BAR_LENGTH).with_finish(ProgressFinish::AndClear));
        bar.set_position((share * BAR_LENGTH as f32) as u64);
    }

    fn explain_usage(&self, usage: &clap::Error) {
        usage.print().ok();
    }
}

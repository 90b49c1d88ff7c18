//! Standard output and standard error, either of which may be a pipe whose reader has gone.

use std::io::{ErrorKind, Write, stderr, stdout};

use tensorlathe_core::{Error, Result};

use crate::text::printable;

/// Prints a result. A reader that has seen enough, as `head` soon has, is no failure.
pub fn print(text: &str) -> Result<()> {
    match writeln!(stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Error::new(format!("cannot print: {error}"))),
        _ => Ok(()),
    }
}

/// Prints a remark on standard error. If that fails, there is nowhere left to say so.
pub fn tell(text: &str) {
    writeln!(stderr(), "{}", printable(text)).ok();
}

pub fn warn(message: &str) {
    tell(&format!("warning: {message}"));
}

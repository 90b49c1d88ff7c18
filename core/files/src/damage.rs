//! The errors for a file that is cut short or damaged. Each says so in plain words, and then what to do.

use std::fmt::Display;

use tensorlathe_ir::Error;

/// What to do about such a file.
pub const ADVICE: &str = "download or copy it again";

/// For a file of `size` bytes whose contents say that it has at least `needed`. `subject` is such as "the file".
pub fn cut_short(subject: &str, size: u64, needed: u64) -> Error {
    invalid!("{subject} is cut short or damaged: it has {size} bytes, and needs at least {needed}; {ADVICE}")
}

/// For a file that a parser has refused. The parser's words come last, since they tell a user the least.
pub fn damaged(subject: &str, cause: &dyn Display) -> Error {
    invalid!("{subject} is cut short or damaged; {ADVICE} ({cause})")
}

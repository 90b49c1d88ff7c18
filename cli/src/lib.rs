//! What the `tensorlathe` command does, with files on a disk. The Python package makes the same calls.
//!
//! This is not for other programs, and changes without notice. Use `tensorlathe-core`.
//!
//! `args` describes the command line, with the options in `reading` and the accepted values in `choices`. `command`
//! carries it out as a [`Job`], and `printer` shows the result, in a form from `text`, [`json`] or [`diff`].
//!
//! Each kind of work is a method of [`Job`], in the file of its name: [`convert`], [`edit`], `quantize`, [`verify`], [`explain`],
//! [`generate`], [`divergence`], `run`, `trace`, `bench`, `place` and `serve`. [`checkpoint`] has the work on weights without a graph.
//! A job reads through [`disk`], writes through `outputs` and speaks through [`console`].
//! It gets a run's tensors from [`inputs`] and `npz`, its GPU from [`backend`], and the page from [`site`].

#![doc(hidden)]
// These panic on a closed pipe, and `console` does not.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod app;
mod args;
pub mod backend;
mod bench;
pub mod checkpoint;
mod checkpoint_text;
mod choices;
mod command;
pub mod console;
pub mod convert;
mod convert_language;
pub mod diff;
pub mod disk;
pub mod divergence;
pub mod edit;
pub mod explain;
mod firmware;
pub mod fit;
pub mod generate;
pub mod inputs;
pub mod job;
pub mod json;
mod npz;
mod outputs;
mod package;
mod picture;
mod place;
mod printer;
mod quantize;
mod reading;
mod run;
mod serve;
pub mod site;
mod text;
mod trace;
mod undoing;
pub mod verify;

use std::ffi::OsString;

pub use command::execute;
use console::Terminal;
use job::Job;

/// Runs a command line, whose first word is the program's name, and gives the exit status.
///
/// # Safety
///
/// It may set an environment variable, so no other thread may be running.
pub unsafe fn main(words: Vec<OsString>) -> u8 {
    #[cfg(all(unix, not(target_vendor = "apple")))]
    if !std::env::var_os("XDG_RUNTIME_DIR").is_some_and(|folder| std::path::Path::new(&folder).is_absolute()) {
        // Mesa's Vulkan layer looks for a Wayland socket in this folder, and prints "error: …" if none is named.
        // SAFETY: the caller has no other thread.
        unsafe { std::env::set_var("XDG_RUNTIME_DIR", "/dev/null") };
    }
    execute(words, &Job::new(&Terminal::default()))
}

//! The command, and the page that is built into it.

use std::cell::RefCell;
use std::ffi::OsString;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use pyo3::prelude::*;
use tensorlathe_cli::console::Console;
use tensorlathe_cli::job::{Job, SharedGpu};
use tensorlathe_cli::site;
use tensorlathe_core::Result;

use crate::errors::exception;
use crate::watch::{Listener, watched};

thread_local! {
    /// The GPU that this thread's commands share.
///
/// It is never dropped, since the driver may be gone by the time that the process ends this thread.
    static GPU: ManuallyDrop<SharedGpu> = ManuallyDrop::default();
}

/// What a command has written to standard output and to standard error.
#[derive(Default)]
struct Transcript {
    output: RefCell<String>,
    remarks: RefCell<String>,
}

impl Console for Transcript {
    fn print_part(&self, text: &str) -> Result<bool> {
        self.output.borrow_mut().push_str(text);
        Ok(true)
    }

    fn tell(&self, text: &str) {
        self.remarks.borrow_mut().extend([text, "\n"]);
    }
}

/// Runs the command on the real terminal, in a process that does nothing else. Gives its exit status.
#[pyfunction]
pub fn main(words: Vec<OsString>) -> u8 {
    // SAFETY: the GIL is held throughout, and `__main__` has started no thread.
    unsafe { tensorlathe_cli::main(words) }
}

/// Carries out a command line within this process, as the tests do. Gives its status, its output and its remarks.
#[pyfunction]
pub fn command(py: Python, words: Vec<OsString>) -> PyResult<(u8, String, String)> {
    watched(py, None, || {
        let transcript = Transcript::default();
        let job = Job { gpu: GPU.with(|gpu| SharedGpu::clone(gpu)), ..Job::new(&transcript) };
        let status = tensorlathe_cli::execute(words, &job);
        Ok((status, transcript.output.take(), transcript.remarks.take()))
    })
}

/// Serves the page until Ctrl+C is pressed.
#[pyfunction]
pub fn serve(py: Python, model: Option<PathBuf>, port: u16) -> PyResult<()> {
    watched(py, None, || Job::new(&Listener).serve(model.as_deref(), None, port))
}

/// The page's files, by their paths.
#[pyfunction]
pub fn site_files(py: Python) -> PyResult<Vec<(&'static str, &'static [u8])>> {
    let files = site::files().map_err(|error| exception(py, &error))?;
    Ok(files.to_vec())
}

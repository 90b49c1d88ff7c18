//! `tensorlathe._engine`: the command's jobs, for the Python code in `python/tensorlathe`.
//!
//! Options and reports cross as JSON, so that they have one definition. `_engine.pyi` has the types.
//!
//! `model`, `checkpoint` and `text` have the classes that Python wraps, and `runner` keeps a model's state between runs.
//! `edit` holds a model's edits. `command` and `targets` hold the free functions.
//! Long work goes through `watch`, which releases the GIL. `arrays`, `json` and `errors` convert what
//! crosses the border, and `runtime` lets a check call a runtime that lives in Python.

mod arrays;
mod checkpoint;
mod command;
mod edit;
mod errors;
mod json;
mod model;
mod runner;
mod runtime;
mod targets;
mod text;
mod watch;

use pyo3::prelude::*;

/// Passes make many small allocations, and weights a few huge ones. This is faster at both than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _engine {
    #[pymodule_export]
    use crate::checkpoint::Checkpoint;
    #[pymodule_export]
    use crate::command::{command, main, serve, site_files};
    #[pymodule_export]
    use crate::model::{Model, open};
    #[pymodule_export]
    use crate::targets::targets;
    #[pymodule_export]
    use crate::text::{Generator, Tokenizer};
    #[pymodule_export]
    use crate::watch::after_fork;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

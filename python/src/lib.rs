//! `tensorlathe._engine`: the command's jobs, for the Python code in `python/tensorlathe`.
//!
//! Options and reports cross as JSON, so that they have one definition. `_engine.pyi` has the types.

mod arrays;
mod command;
mod errors;
mod model;
mod runner;
mod runtime;
mod watch;

use pyo3::prelude::*;

/// Passes make many small allocations, and weights a few huge ones. This is faster at both than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _engine {
    #[pymodule_export]
    use crate::command::{command, main, serve, site_files};
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::watch::after_fork;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

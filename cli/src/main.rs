//! The `tensorlathe` command.

use std::process::ExitCode;

/// Passes make many small allocations, and weights a few huge ones. This is faster at both than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let words = std::env::args_os().collect();
    // SAFETY: no other thread has started yet.
    let status = unsafe { tensorlathe_cli::main(words) };
    ExitCode::from(status)
}

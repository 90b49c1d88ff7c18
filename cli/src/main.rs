//! The `tensorlathe` command.

use std::process::ExitCode;

/// Passes make many small allocations, and weights a few huge ones. This is faster at both than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // SAFETY: no other thread has started yet.
    unsafe { tensorlathe_cli::main(std::env::args_os().collect()) }.into()
}

//! StableHLO, as a source in portable bytecode or from `jax.export`, and as a target in text.
//!
//! It is specified at <https://openxla.org/stablehlo/spec>, and its bytecode at
//! <https://openxla.org/stablehlo/bytecode>. The ops' rules are in the shared crate `tensorlathe-stablehlo-ops`. Its
//! text is read as any MLIR text is.
//!
//! `detect` recognises a file, and `read` opens it with `export` and `bytecode`. `target` drives a conversion, in which
//! `raise` decomposes some primitives and turns the rest into ops, and `write` prints those.

#[macro_use]
extern crate tensorlathe_ir;

mod bytecode;
mod detect;
mod export;
mod raise;
mod read;
mod target;
mod target_snippets;
mod write;

// MLIR text and TensorFlow's `XlaCallModule` hold StableHLO too.
pub use raise::raise;
pub use read::{source_of, with_parsed_module};
use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;
pub use write::write;

pub const ID: FormatId = FormatId("stablehlo");
pub static PLUGIN: Plugin =
    Plugin { id: ID, reader: Some(&detect::StableHloReader), target: Some(&target::StableHloTarget) };

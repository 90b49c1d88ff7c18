//! MLIR's syntax: the tree of ops that its text and its bytecode are read into, the parser of its text, and the pieces
//! of text that its writers share.
//!
//! This crate is shared by the StableHLO and MLIR formats. The syntax is at <https://mlir.llvm.org/docs/LangRef/>.
//!
//! `syntax` is the tree. `parse` reads ops, with `parse_types`, `parse_attrs` and `parse_constants` for their parts and
//! `parse_stablehlo` for that dialect's custom forms. `write_text` spells types and constants.

#[macro_use]
extern crate tensorlathe_ir;

mod parse;
mod parse_attrs;
mod parse_constants;
mod parse_stablehlo;
mod parse_types;
pub mod syntax;
pub mod write_text;

pub use parse::parse;

/// The attribute that holds the name of a function's argument or result.
pub const NAME_ATTR: &str = "tensorlathe.name";

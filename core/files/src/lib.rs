//! The files that make up a model or its data. This crate opens none itself: the host gives it their bytes.
//!
//! A [`File`] is read range by range, and [`Files`] is the set that a user gave. [`archive`] unpacks one file into such
//! a set, and [`zip_in_place`] reads a zip's entries where they lie. A [`Cursor`] reads a header field by field.
//! [`refuse_stand_in`] recognises a failed download, and [`damage`] words the errors for one that stopped early.
//! [`Notes`] collects what was skipped or assumed, and [`checksum`] has the CRC-32C that several formats use.

#[macro_use]
extern crate tensorlathe_ir;

pub mod archive;
pub mod checksum;
mod cursor;
pub mod damage;
mod file;
mod files;
mod notes;
mod stand_in;
mod zip_entries;

pub use cursor::Cursor;
pub use file::{File, Reader, outermost};
pub use files::Files;
pub use notes::Notes;
pub use stand_in::refuse_stand_in;
pub use zip_entries::zip_in_place;

//! Core ML's models and packages.
//!
//! The file is specified at <https://apple.github.io/coremltools/mlmodel/index.html>, and an ML Program's ops at
//! <https://apple.github.io/coremltools/source/coremltools.converters.mil.mil.ops.defs.html>.
//!
//! `detect` recognises a file, and `read` finds the kind of its model. `read_program` makes a source graph of an ML
//! Program, with the constants that `read_value` gives. `dialect` gathers the `lower_*` modules, which hold a lowering
//! rule for each op.

#[macro_use]
extern crate tensorlathe_ir;

mod codes;
mod description;
mod detect;
mod dialect;
mod encodings;
mod lower_control;
mod lower_elementwise;
mod lower_images;
mod lower_indexing;
mod lower_layers;
mod lower_recurrent;
mod lower_tensor;
mod lower_weights;
mod read;
mod read_program;
mod read_value;
mod vocabulary;

/// The messages of `proto/coreml.proto`.
mod proto {
    include!(concat!(env!("OUT_DIR"), "/coreml.rs"));
}

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("coreml");

/// Core ML's row in the table of formats.
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::CoreMlReader), target: None };

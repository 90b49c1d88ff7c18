//! Core ML's models and packages.
//!
//! The file is specified at <https://apple.github.io/coremltools/mlmodel/index.html>, and an ML Program's ops at
//! <https://apple.github.io/coremltools/source/coremltools.converters.mil.mil.ops.defs.html>.
//!
//! `detect` recognises a file, and `read` finds the kind of its model. `read_program` makes a source graph of an ML
//! Program, with the constants that `read_value` gives. `dialect` gathers the `lower_*` modules, which hold a lowering
//! rule for each op.
//!
//! The `network_*` modules do the same for the older kinds of model: neural networks, and pipelines.
//!
//! `target` leads a conversion to an ML Program. `target_ports` gives the graph the inputs, outputs and states that
//! Core ML can have, `legalize` decomposes what it lacks, and `raise` chooses its ops. `target_precision` then marks
//! those that compute in `float16`, and `write` lays out the package.

#[macro_use]
extern crate tensorlathe_ir;

mod codes;
mod description;
mod detect;
mod dialect;
mod encodings;
mod legalize;
mod legalize_axes;
mod legalize_functions;
mod legalize_layers;
mod legalize_transformer;
mod lower_control;
mod lower_elementwise;
mod lower_images;
mod lower_indexing;
mod lower_layers;
mod lower_recurrent;
mod lower_tensor;
mod lower_weights;
mod network_dialect;
mod network_layers;
mod network_lower_images;
mod network_lower_indexing;
mod network_lower_math;
mod network_lower_sequences;
mod network_lower_shaping;
mod network_pipeline;
mod network_read;
mod network_settings;
mod network_weights;
mod network_wire;
mod raise;
mod raise_fusions;
mod raise_layers;
mod raise_many;
mod raise_movement;
mod raise_tidy;
mod read;
mod read_program;
mod read_value;
mod target;
mod target_limits;
mod target_ports;
mod target_precision;
mod target_quantized;
mod target_snippets;
mod vocabulary;
mod write;
mod write_block;
mod write_features;
mod write_names;
mod write_package;
mod write_palettes;
mod write_value;
mod write_weights;

/// The messages of `proto/coreml.proto`.
mod proto {
    include!(concat!(env!("OUT_DIR"), "/coreml.rs"));
}

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("coreml");

/// Core ML's row in the table of formats.
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::CoreMlReader), target: Some(&target::CoreMlTarget) };

//! TF.js models, as a source: a JSON file that lists the weights in other files.
//!
//! The JSON is a container. It holds a TensorFlow graph or a Keras configuration, which those formats' crates read.
//! The layout is described at <https://www.tensorflow.org/js/guide/save_load>.
//!
//! `detect` recognises the JSON file, and `read` finds the weights and hands the model on.

#[macro_use]
extern crate tensorlathe_ir;

mod detect;
mod read;

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("tfjs");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::TfjsReader), target: None };

//! TensorFlow's files: frozen graphs, MetaGraphs and SavedModels as sources, and frozen graphs as a target.
//!
//! They are protobuf messages, defined in <https://github.com/tensorflow/tensorflow/tree/master/tensorflow/core/protobuf>.
//! A SavedModel's folder is described at <https://www.tensorflow.org/guide/saved_model>. The ops' rules are in the
//! shared crate `tensorlathe-tensorflow-ops`.

#[macro_use]
extern crate tensorlathe_ir;

mod checkpoint;
mod detect;
mod flatten;
mod frames;
mod json;
mod legalize;
mod nodes;
mod ports;
mod raise;
mod read;
mod replicas;
mod tables;
mod target;
mod text;
mod variables;
mod write;
mod xla;

use detect::{GraphDefReader, MetaGraphReader, SavedModelReader};
// TF.js and MLIR text hold TensorFlow's graphs too.
pub use ports::deduce_ranks;
pub use raise::raise;
pub use read::{normalized, read_json, with_own_ports};
use target::GraphDefTarget;
use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

pub static GRAPH_DEF: Plugin =
    Plugin { id: FormatId("graphdef"), reader: Some(&GraphDefReader), target: Some(&GraphDefTarget) };
pub static META_GRAPH: Plugin = Plugin { id: FormatId("metagraph"), reader: Some(&MetaGraphReader), target: None };
pub static SAVED_MODEL: Plugin = Plugin { id: FormatId("savedmodel"), reader: Some(&SavedModelReader), target: None };

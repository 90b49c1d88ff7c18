//! TensorFlow's files: frozen graphs, MetaGraphs and SavedModels as sources, and frozen graphs as a target.
//!
//! They are protobuf messages, defined in
//! <https://github.com/tensorflow/tensorflow/tree/master/tensorflow/core/protobuf>. A SavedModel's folder is described
//! at <https://www.tensorflow.org/guide/saved_model>. The ops' rules are in the shared crate
//! `tensorlathe-tensorflow-ops`.
//!
//! Reading starts in `detect`, and `read` leads it through these steps:
//!
//! 1. `text` and `json` turn protobuf's other forms into its binary one.
//! 2. `flatten` inlines function calls, with what `outputs` knows of each op's outputs.
//! 3. `nodes` makes a source graph of the flat nodes, and `xla` inlines the StableHLO modules in it.
//! 4. `replicas` and `frames` add nodes that can be lowered in place of TPU replicas, `Switch` and `Merge`.
//! 5. `ports` names the inputs and outputs where no signature does.
//! 6. `variables` and `tables` find initial values, mostly in a `checkpoint`.
//!
//! Writing starts in `target`: `legalize` decomposes what TensorFlow cannot run, `raise` picks an op for each
//! primitive, and `write` encodes the result. The `tree*` modules edit a frozen graph in place.

#[macro_use]
extern crate tensorlathe_ir;

mod checkpoint;
mod checkpoint_index;
mod detect;
mod flatten;
mod frames;
mod json;
mod legalize;
mod nodes;
mod outputs;
mod ports;
mod raise;
mod read;
mod replicas;
mod shape;
mod table_files;
mod tables;
mod target;
mod target_snippets;
mod text;
mod tree;
mod tree_ports;
mod tree_read;
mod tree_write;
mod variables;
mod write;
mod write_ops;
mod xla;

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

use crate::detect::{GraphDefReader, MetaGraphReader, SavedModelReader};
// TF.js and MLIR text hold TensorFlow's graphs too.
pub use crate::ports::deduce_ranks;
pub use crate::raise::raise;
pub use crate::read::{normalized, read_json, with_deduced_ports};
use crate::target::GraphDefTarget;
pub use crate::tree::empty_tree;

pub static GRAPH_DEF: Plugin =
    Plugin { id: FormatId("graphdef"), reader: Some(&GraphDefReader), target: Some(&GraphDefTarget) };
pub static META_GRAPH: Plugin = Plugin { id: FormatId("metagraph"), reader: Some(&MetaGraphReader), target: None };
pub static SAVED_MODEL: Plugin = Plugin { id: FormatId("savedmodel"), reader: Some(&SavedModelReader), target: None };

//! ONNX, as a source and as a target.
//!
//! The file is specified at <https://onnx.ai/onnx/repo-docs/IR.html>, and its ops at <https://onnx.ai/onnx/operators/>.
//! ONNX Runtime's further ops are at <https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md>.
//!
//! `detect` recognises a file, and `read` makes a source graph of it, with the help of `skim`, `functions` and
//! `read_tensor`. `dialect` gathers the `lower_*` modules, which hold a lowering rule for each op. `target` leads a
//! conversion to ONNX: `legalize` decomposes what an opset lacks, the `raise*` modules choose ONNX's ops, and `write`
//! lays out the file. `annotations` carries what a file says of itself from the reader to the writer. The `ml_*` modules
//! read the attributes of classical models, for their rules and for the viewer.
//! The `tree*` modules edit a file in place.

#[macro_use]
extern crate tensorlathe_ir;

mod annotations;
mod codes;
mod detect;
mod dialect;
mod functions;
mod legalize;
mod legalize_attention;
mod legalize_grouped_query;
mod legalize_heads;
mod legalize_transformer;
mod lower_attention;
mod lower_blocks;
mod lower_contrib;
mod lower_contrib_attention;
mod lower_contrib_gates;
mod lower_control;
mod lower_grouped_cache;
mod lower_grouped_query;
mod lower_images;
mod lower_linear_attention;
mod lower_math;
mod lower_ml;
mod lower_ml_scores;
mod lower_ml_svm;
mod lower_ml_tables;
mod lower_ml_trees;
mod lower_ml_walk;
mod lower_nn;
mod lower_norm;
mod lower_quantized;
mod lower_recurrent;
mod lower_resize;
mod lower_sampling;
mod lower_search;
mod lower_sequence;
mod lower_signal;
mod lower_tensor;
mod ml_attrs;
mod ml_forest;
mod raise;
mod raise_blocks;
mod raise_elementwise;
mod raise_fused;
mod raise_many;
mod raise_prelu;
mod raise_quantized;
mod raise_reshape;
mod raise_spatial;
mod raise_tables;
mod read;
mod read_maps;
mod read_tensor;
mod skim;
mod sparse;
mod target;
mod target_snippets;
mod tree;
mod tree_fields;
mod tree_read;
mod tree_records;
mod tree_subgraphs;
mod tree_weights;
mod tree_write;
mod vocabulary;
mod vocabulary_weights;
mod write;

/// The messages of `proto/onnx.proto`.
mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

pub use tree::empty_tree;

const ID: FormatId = FormatId("onnx");

/// ONNX's row in the table of formats.
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::OnnxReader), target: Some(&target::OnnxTarget) };

/// The domain of the ops of classical models.
const ML_DOMAIN: &str = "ai.onnx.ml";
/// The attribute that says how many of a node's last inputs are what its subgraphs use from outside. It is in no file.
const CAPTURES: &str = "captures";
/// The attributes that hold subgraphs, in the order of a node's regions.
const REGIONS: [&str; 3] = ["then_branch", "else_branch", "body"];

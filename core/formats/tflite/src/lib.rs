//! TFLite, as a source and as a target. Its runtime is called LiteRT.
//!
//! The file's schema is <https://github.com/tensorflow/tensorflow/blob/master/tensorflow/compiler/mlir/lite/schema/schema.fbs>.
//! Its ops are at <https://www.tensorflow.org/mlir/tfl_ops>, and its integer arithmetic at
//! <https://ai.google.dev/edge/litert/models/quantization_spec>.
//!
//! - `detect` recognises a file. `read` and the `read_*` modules make a source graph of it, with the help of `sparse`,
//!   `flex`, `custom` and the `metadata*` modules. The `lower*` modules turn its ops into primitives.
//! - `target` lists the steps of a conversion. The `legalize*` modules rewrite what LiteRT cannot run, the `raise*`
//!   modules turn primitives into builtin ops, and the `write*` modules make the file.
//! - The `target_micro*` modules plan a file's memory for TFLite Micro, and write it as C++.
//! - `target_profiles` has the tables of what each device's runtime takes, and `legalize_profile` the forms for those.
//! - The `tree*` modules edit a file in place, and `trailing_zip` moves the files that follow it.
//! - `schema` and `attachments` serve both directions, and `vocabulary` names the parts of a node for the viewer.
//!
//! The page loads code by module. So the name of a module that only serves writing must start with `target`,
//! `legalize`, `raise` or `write`.

#[macro_use]
extern crate tensorlathe_ir;

mod attachments;
mod custom;
mod detect;
mod flex;
mod hash_tables;
mod legalize;
mod legalize_cache;
mod legalize_doubles;
mod legalize_hybrid;
mod legalize_profile;
mod legalize_strings;
mod legalize_suppression;
mod legalize_tables;
mod lower;
mod lower_extra;
mod lower_integer_lstm;
mod lower_lstm;
mod lower_quantized;
mod lower_recurrent;
mod metadata;
mod metadata_labels;
mod metadata_schema;
mod raise;
mod raise_blocks;
mod raise_hash_tables;
mod raise_in_place;
mod raise_integer;
mod raise_integer_inputs;
mod raise_integer_lstm;
mod raise_lean;
mod raise_lstm;
mod raise_many;
mod raise_ops;
mod raise_state;
mod raise_weights;
mod raise_windows;
mod read;
mod read_blocks;
mod read_operator;
mod read_remarks;
mod read_tensor;
mod schema;
mod sparse;
mod target;
mod target_kernels;
mod target_micro;
mod target_micro_firmware;
mod target_micro_read;
mod target_profiles;
mod target_snippets;
mod trailing_zip;
mod tree;
mod tree_bytes;
mod tree_layout;
mod tree_metadata;
mod tree_ops;
mod tree_read;
mod tree_table;
mod tree_write;
mod vocabulary;
mod write;
mod write_detection;
mod write_header;
mod write_metadata;
mod write_metadata_outputs;
mod write_metadata_tree;
mod write_sparse;
mod write_versions;
mod write_zip;

use tensorlathe_format::Plugin;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("tflite");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::TfliteReader), target: Some(&target::TfliteTarget) };

// MLIR text in the `tfl` dialect holds these ops too.
pub use raise::raise;
pub use schema::complete_options;
pub use tree::empty_tree;

pub static DIALECT: Dialect = Dialect {
    rules: &[lower::RULES, hash_tables::RULES],
    multi_rules: &[lower::MULTI_RULES, lower_extra::RULES, lower_lstm::RULES, lower_recurrent::RULES, custom::RULES],
    // A file may hold TensorFlow's ops, as Flex ops.
    includes: &[&tensorlathe_tensorflow_ops::DIALECT],
    is_dropped: tensorlathe_tensorflow_ops::is_dropped,
    quantized_types: Some(lower_quantized::QUANTIZED_TYPES),
    vocabulary: &vocabulary::VOCABULARY,
    ..Dialect::EMPTY
};

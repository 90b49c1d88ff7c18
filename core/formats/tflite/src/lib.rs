//! TFLite, as a source and as a target. Its runtime is called LiteRT.
//!
//! The file's schema is <https://github.com/tensorflow/tensorflow/blob/master/tensorflow/compiler/mlir/lite/schema/schema.fbs>.
//! Its ops are at <https://www.tensorflow.org/mlir/tfl_ops>, and its integer arithmetic at
//! <https://ai.google.dev/edge/litert/models/quantization_spec>.

#[macro_use]
extern crate tensorlathe_ir;

mod custom;
mod detect;
mod doubles;
mod flex;
mod header;
mod in_place;
mod integer;
mod integer_lstm;
mod legalize;
mod lower;
mod lower_extra;
mod lower_quantized;
mod lower_recurrent;
mod metadata;
mod raise;
mod raise_lstm;
mod raise_many;
mod read;
mod schema;
mod sparse;
mod state;
mod suppression;
mod target;
mod versions;
mod write;

use tensorlathe_format::Plugin;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("tflite");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::TfliteReader), target: Some(&target::TfliteTarget) };

// MLIR text in the `tfl` dialect holds these ops too.
pub use raise::raise;
pub use schema::complete_options;

pub static DIALECT: Dialect = Dialect {
    rules: &[lower::RULES],
    multi_rules: &[lower::MULTI_RULES, lower_extra::RULES, lower_recurrent::RULES, custom::RULES],
    // A file may hold TensorFlow's ops, as Flex ops.
    includes: &[&tensorlathe_tensorflow_ops::DIALECT],
    is_dropped: tensorlathe_tensorflow_ops::is_dropped,
    quantized_types: Some(lower_quantized::QUANTIZED_TYPES),
    ..Dialect::EMPTY
};

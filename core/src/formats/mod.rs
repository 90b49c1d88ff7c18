//! The file formats. Each folder has a reader, the lowering rules for its ops and, for a target, raising and a writer.

mod detect;
mod flatbuffer;
pub mod half_weights;
mod keras;
pub mod mlir;
pub mod onnx;
mod scanner;
pub mod stablehlo;
mod tensorflow_groups;
mod tensorflow_legal;
mod tensorflow_linear;
mod tensorflow_ops;
mod tensorflow_search;
pub mod tf;
mod tfjs;
pub mod tflite;

pub use detect::read;

use prost::encoding::{WireType, encode_key, encode_varint};

use crate::lower::Dialect;
use crate::source::{Format, Source};

pub fn dialect_of(source: &Source) -> &'static Dialect {
    // Of TF.js models, only those of layers have a version of Keras.
    dialect(if source.format == Format::Tfjs && source.opset > 0 { Format::Keras } else { source.format })
}

fn dialect(format: Format) -> &'static Dialect {
    match format {
        Format::Keras => &keras::DIALECT,
        Format::GraphDef | Format::MetaGraph | Format::SavedModel | Format::Tfjs => &tf::DIALECT,
        Format::Tflite => &tflite::DIALECT,
        Format::Onnx => &onnx::DIALECT,
        Format::Mlir => &mlir::DIALECT,
        Format::StableHlo => &stablehlo::DIALECT,
    }
}

/// Checks the sizes of a stored tensor.
fn tensor_shape(sizes: impl IntoIterator<Item = i64>) -> crate::Result<Vec<usize>> {
    sizes.into_iter().map(|size| usize::try_from(size).map_err(|_| invalid!("a tensor has the size {size}"))).collect()
}

/// What comes before the `length` bytes of a protobuf field.
fn field_head(field: u32, length: u64) -> Vec<u8> {
    let mut head = Vec::new();
    encode_key(field, WireType::LengthDelimited, &mut head);
    encode_varint(length, &mut head);
    head
}

fn damaged(error: prost::DecodeError) -> crate::Error {
    invalid!("the file is damaged, or not a model ({error})")
}

/// The names of the ops that a format has rules for. Those that only get their shapes end in `?`.
pub fn supported_ops(format: Format) -> Vec<String> {
    let mut ops = dialect(format).ops();
    // Ops that a file can borrow from another format are listed under that one.
    match format {
        Format::StableHlo => {}
        Format::Tflite => ops = Dialect { includes: &[], ..tflite::DIALECT }.ops(),
        _ => {
            let borrowed = stablehlo::DIALECT.ops();
            ops.retain(|op| !borrowed.contains(op));
        }
    }
    ops
}

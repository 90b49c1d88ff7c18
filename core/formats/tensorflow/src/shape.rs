//! A type's shape as a protobuf message. The writer needs it, and so does the reader of TF.js's weights.

use tensorlathe_ir::Type;
use tensorlathe_tensorflow_ops::proto;

const UNKNOWN_SIZE: i64 = -1;

pub fn shape_message(ty: &Type) -> proto::Shape {
    let dim = ty.dims.iter().map(|size| proto::Dimension { size: size.known().unwrap_or(UNKNOWN_SIZE) }).collect();
    proto::Shape { dim, unknown_rank: false }
}

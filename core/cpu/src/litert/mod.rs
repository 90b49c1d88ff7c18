//! The arithmetic of LiteRT's reference kernels for bytes, number by number.
//!
//! It follows <https://arxiv.org/abs/1712.05877> and <https://ai.google.dev/edge/litert/models/quantization_spec>.
//! Where those leave a rounding open, it is the one that `OpResolverType.BUILTIN_REF` shows.

mod fixed_point;
mod functions;
mod layers;
mod softmax;

pub use fixed_point::Multiplier;
pub use functions::{Affine, Function};
pub use layers::{l2_normalize, reduce_prod, resize_unsigned};
pub use softmax::Softmax;

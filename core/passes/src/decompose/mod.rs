//! Primitives in terms of simpler ones, for targets that lack them. Each target picks those that it needs.

mod elementwise;
mod pad;
mod resize;
mod windows;

pub use elementwise::{erf, flattened, gelu, hard_swish, layer_norm, prelu, widened};
pub use pad::pad_by_copying;
pub use resize::{resize_by_gathering, resizes_agree};
pub use windows::{conv_after_pad, conv_transpose_then_crop, cropped_and_biased, pool_after_pad, spatial_dims};

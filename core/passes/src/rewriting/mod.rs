//! What passes are made of. Nothing here knows of any particular pass.

mod magnitudes;
mod matcher;
mod regions;
mod rewriter;

pub use magnitudes::{LARGEST_FOLDED_BIAS, largest_magnitude};
pub use matcher::{Matcher, both_orders, is_near};
pub use regions::{any_node, everywhere};
pub use rewriter::{FoldedOrigin, Pass, Rewriter, rewrite, rewrite_all, rewrite_products};

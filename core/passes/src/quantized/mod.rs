//! Readies a quantized graph for a target. No pass here changes which integers the source's runtime computes.
//!
//! A quantized op is a float op between `Dequantize` and `Quantize`, whose weights are constants with a stored form.
//! Every other pass treats it as the float op that it is.

pub mod accumulators;
mod legalize;
mod moves;
mod normalize;
mod pools;
mod signedness;
pub(crate) mod trained;

use tensorlathe_ir::Graph;
use tensorlathe_ir::prim::{Dequantize, Prim, Quantize};

use crate::rewriting::any_node;

pub use legalize::legalize;
pub use moves::{only_moves, spread};
pub use normalize::normalize;
pub use pools::{level_pools, tilted_pools};
pub use signedness::{signed, unsigned, unsigned_weights};

/// Whether the graph, or a region in it, quantizes, dequantizes or has a quantized constant.
pub fn is_quantized(graph: &Graph) -> bool {
    any_node(graph, &|_, node| match &node.op {
        Prim::Const(constant) => constant.is_quantized(),
        op => matches!(op, Prim::Quantize(_) | Prim::Dequantize(_)),
    })
}

/// Whether the op quantizes to 8 bits, or dequantizes from them.
fn converts_bytes(op: &Prim) -> bool {
    matches!(op, Prim::Quantize(Quantize { bits: 8 }) | Prim::Dequantize(Dequantize { bits: 8 }))
}

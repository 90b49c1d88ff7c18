//! Finds the sums without weights that could overflow an integer kernel's 32 bits, and so stay in float.

use std::collections::HashSet;

use tensorlathe_ir::prim::{Pooling, Prim, Reduction};
use tensorlathe_ir::{Dim, Node, ValueId};
use tensorlathe_passes::accumulators::{product_overflows, sum_overflows};

use crate::layers::Layers;

/// The results that must not be rounded.
pub fn too_long(layers: &Layers) -> HashSet<ValueId> {
    let dtype = layers.scheme.dtype();
    let mut found = HashSet::new();
    if dtype.size() > 1 && !layers.scheme.kernels().computes_in_int16 {
        return found;
    }
    for node in &layers.nodes {
        let dims = || &layers.graph.ty(node.operands[0]).dims;
        let overflows = match &node.op {
            Prim::Reduce(op) if matches!(op.kind, Reduction::Sum | Reduction::Mean) => {
                sum_overflows(&Dim::product(op.axes.iter().map(|&axis| &dims()[axis])), dtype)
            }
            Prim::Pool(op) if op.kind != Pooling::Max => {
                sum_overflows(&op.window.kernel.iter().fold(Dim::ONE, |all, &size| all * size), dtype)
            }
            // LiteRT adds the products of 16-bit values in 64 bits.
            Prim::MatMul(_) if dtype.size() == 1 && !layers.has_weights(node) && is_long_product(layers, node) => {
                // ONNX Runtime would still multiply in integers, if both operands had just been dequantized.
                found.extend(layers.variables(node).into_iter().flat_map(|operand| moved_from(layers, operand)));
                true
            }
            _ => false,
        };
        found.extend(overflows.then(|| node.results[0]));
    }
    found
}

fn is_long_product(layers: &Layers, node: &Node) -> bool {
    // Shares add up to 1, however many there are.
    let holds_shares = |&operand: &ValueId| {
        let source = moved_from(layers, operand).last().and_then(|value| layers.graph.producer(value));
        source.is_some_and(|source| matches!(source.op, Prim::Softmax(_)))
    };
    let inner = layers.graph.ty(node.operands[0]).dims.last().and_then(Dim::known);
    inner.map_or_else(|| !node.operands.iter().any(holds_shares), product_overflows)
}

/// A value, and those that its elements were moved from.
fn moved_from<'a>(layers: &'a Layers, value: ValueId) -> impl Iterator<Item = ValueId> + 'a {
    let before = |&value: &ValueId| Some(layers.graph.producer(value).filter(|node| layers.moves(node))?.operands[0]);
    std::iter::successors(Some(value), before)
}

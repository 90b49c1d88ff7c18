//! Finds the sums without weights that could overflow an integer kernel's 32 bits, and so stay in float.

use std::collections::HashSet;

use tensorlathe_ir::prim::{Pooling, Prim, Reduction};
use tensorlathe_ir::{Dim, Node, ValueId};
use tensorlathe_passes::accumulators::{product_overflows, sum_overflows};

use crate::layers::Layers;

/// The results that must not be rounded.
pub fn too_long(layers: &Layers) -> HashSet<ValueId> {
    let dtype = layers.scheme.dtype();
    let mut in_float = HashSet::new();
    if !layers.scheme.has_8_bit_activations() && !layers.scheme.kernels().computes_in_int16 {
        return in_float;
    }
    for node in &layers.nodes {
        let dims = || &layers.graph.ty(node.operands[0]).dims;
        let overflows = match &node.op {
            Prim::Reduce(op) if matches!(op.kind, Reduction::Sum | Reduction::Mean) => {
                sum_overflows(&Dim::product(op.axes.iter().map(|&axis| &dims()[axis])), dtype)
            }
            Prim::Pool(op) if op.kind != Pooling::Max => {
                sum_overflows(&op.window.kernel.iter().fold(Dim::ONE, |count, &size| count * size), dtype)
            }
            // LiteRT adds the products of 16-bit values in 64 bits.
            Prim::MatMul(_) if dtype.size() == 1 && !layers.has_weights(node) && is_long_product(layers, node) => {
                // ONNX Runtime would still multiply in integers, if both operands had just been dequantized.
                in_float.extend(layers.variables(node).into_iter().flat_map(|operand| moved_from(layers, operand)));
                true
            }
            _ => false,
        };
        if overflows {
            in_float.insert(node.results[0]);
        }
    }
    in_float
}

/// Whether a matmul's sums could overflow. Where their length is free they could, unless they weigh by a softmax.
fn is_long_product(layers: &Layers, node: &Node) -> bool {
    // A softmax's shares add up to 1, however many there are.
    let holds_shares = |&operand: &ValueId| {
        let source = moved_from(layers, operand).last().and_then(|value| layers.graph.producer(value));
        source.is_some_and(|source| matches!(source.op, Prim::Softmax(_)))
    };
    match layers.graph.ty(node.operands[0]).dims.last().and_then(Dim::known) {
        Some(length) => product_overflows(length),
        None => !node.operands.iter().any(holds_shares),
    }
}

/// A value, and those that its elements were moved from.
fn moved_from<'a>(layers: &'a Layers, value: ValueId) -> impl Iterator<Item = ValueId> + 'a {
    std::iter::successors(Some(value), |&value| {
        let producer = layers.graph.producer(value)?;
        layers.moves(producer).then(|| producer.operands[0])
    })
}

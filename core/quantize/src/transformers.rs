//! Tells transformers from other models. One range cannot hold both the outliers and the rest of their residual sums.

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Node, ValueId};

/// No more ops than this lie between a softmax and its product with the values, such as a mask and a reshape.
const MOST_STEPS: usize = 4;

pub const NOTICE: &str = "This is a transformer, so only its matmuls, convolutions and tables were quantized, with the \
    outliers of activations moved into the weights. Its other ops stay in float. For a device that has only integer \
    kernels, ask for a whole-integer model, which is far less accurate.";

/// Whether a graph has attention, and more weights in matrices than in filters.
pub fn is_transformer(graph: &Graph) -> bool {
    let nodes = graph.live_nodes();
    let elements = |value: ValueId| graph.constant(value).map_or(0, |constant| constant.count());
    let mut in_matrices = 0;
    let mut in_filters = 0;
    for node in &nodes {
        match node.op {
            Prim::MatMul(_) => in_matrices += elements(node.operands[1]),
            Prim::Conv(_) | Prim::ConvTranspose(_) => in_filters += elements(node.operands[1]),
            _ => {}
        }
    }
    in_matrices > in_filters && nodes.iter().any(|node| attends(graph, node))
}

fn attends(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Prim::Attention(_) => true,
        Prim::MatMul(_) => {
            let factors = &node.operands[..2];
            factors.iter().all(|&factor| graph.constant(factor).is_none())
                && factors.iter().any(|&factor| follows_softmax(graph, factor, MOST_STEPS))
        }
        _ => false,
    }
}

fn follows_softmax(graph: &Graph, value: ValueId, most_steps: usize) -> bool {
    let Some(producer) = graph.producer(value) else { return false };
    if matches!(producer.op, Prim::Softmax(_)) {
        return true;
    }
    let looks_further = most_steps > 0 && !producer.op.is_product() && producer.operands.len() <= 3;
    looks_further && producer.operands.iter().any(|&operand| follows_softmax(graph, operand, most_steps - 1))
}

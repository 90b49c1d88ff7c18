//! Weights that are 16-bit floats in a graph of `float32`.
//!
//! A widened weight remembers its 16 bits as its stored form. This finds those that have lost that on the way, and
//! drops it where a weight is to be quantized.

use half::f16;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Graph, Node, Result, StoredForm};

use crate::quantized::is_quantized;
use crate::rewriting::{everywhere, rewrite};

/// With fewer elements, the op that widens a weight takes more room than it saves.
const FEWEST_ELEMENTS: u64 = 128;

/// Marks the weights that `float16` holds exactly, for the target to store so. That takes reading them all, so it is
/// only done if they would outweigh the source's `source_bytes`. Otherwise this gives `None`.
pub fn keep(graph: &Graph, source_bytes: u64) -> Result<Option<Graph>> {
    if weight_bytes(graph) <= source_bytes || is_quantized(graph) {
        return Ok(None);
    }
    everywhere(graph, &mark_weights).map(Some)
}

/// Makes plain floats of the weights that are encoded but not quantized, so that passes may change their values.
pub fn forget(graph: &Graph) -> Result<Graph> {
    everywhere(graph, &|graph| {
        rewrite(graph, |r, node, _| match &node.op {
            Prim::Const(weights)
                if weights.dtype() == DType::F32 && weights.is_encoded() && !weights.is_quantized() =>
            {
                Ok(Some(r.constant(weights.without_encoding()?)))
            }
            _ => Ok(None),
        })
    })
}

fn mark_weights(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, _| match &node.op {
        Prim::Const(weights) if is_large_float32(weights) && fits_float16(weights)? => {
            let stored_form = StoredForm { values: weights.cast(DType::F16)?, quantization: None, is_hybrid: false };
            Ok(Some(r.constant(weights.clone().with_stored_form(stored_form))))
        }
        _ => Ok(None),
    })
}

fn is_large_float32(weights: &Constant) -> bool {
    weights.dtype() == DType::F32 && !weights.is_encoded() && weights.count() >= FEWEST_ELEMENTS
}

fn fits_float16(weights: &Constant) -> Result<bool> {
    Ok(weights.tensor()?.words::<f32>().iter().all(|&weight| f16::from_f32(weight).to_f32() == weight))
}

/// The size of the constants that the graph and its regions use.
fn weight_bytes(graph: &Graph) -> u64 {
    let bytes_of = |node: &Node| match &node.op {
        Prim::Const(weights) => weights.stored_bytes(),
        op => op.regions().into_iter().map(weight_bytes).sum(),
    };
    graph.live_nodes().into_iter().map(bytes_of).sum()
}

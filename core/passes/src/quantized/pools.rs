//! Makes a quantized average pooling round in ONNX as it does in LiteRT.
//!
//! The mean of an even number of integers often lies halfway between two. LiteRT rounds it away from the integer 0, and
//! ONNX to even. A slightly different scale, which is here called tilted, tips it LiteRT's way for the values on one
//! side of the zero point.

use std::cell::RefCell;

use tensorlathe_ir::prim::{Pooling, Prim, Quantize};
use tensorlathe_ir::{Graph, Node, Quantization, Result, ValueId};

use super::converts_bytes;
use crate::rewriting::{Rewriter, rewrite};

/// The share by which a scale is tilted. It is above the error of a sum, and far below a step in 255.
const TILT: f32 = 1e-5;
/// Up to this zero point the scale is raised, so that halves above the zero point round down, as LiteRT rounds negative
/// ones. With a higher zero point the scale is lowered.
const LOW_ZERO_POINT: i64 = -64;

/// The quantizations on the two sides of an average pooling, which differ at most in their scales.
struct QuantizedPool {
    input: Quantization,
    output: Quantization,
}

impl QuantizedPool {
    /// The pooling whose result `node` quantizes to 8 bits.
    fn ending_in(r: &Rewriter, node: &Node, operands: &[ValueId]) -> Option<Self> {
        let (Prim::Pool(pool), pool_operands) = r.producer(*operands.first()?)? else { return None };
        if node.op != (Quantize { bits: 8 }).into() || pool.kind == Pooling::Max {
            return None;
        }
        let input = r.quantization_under(pool_operands[0])?;
        let output = r.quantization_of(operands)?;
        (input.dtype == output.dtype && input.zero_points == output.zero_points).then_some(Self { input, output })
    }

    fn is_within_tilt(&self) -> bool {
        (self.output.scales[0] / self.input.scales[0] - 1.0).abs() < 2.0 * TILT
    }
}

/// Tilts the scale of the result of each average pooling that keeps its input's quantization.
pub fn tilted_pools(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        let Some(QuantizedPool { input, output }) = QuantizedPool::ending_in(r, node, operands) else {
            return Ok(None);
        };
        if input != output {
            return Ok(None);
        }
        let factor = if input.zero_points[0] <= LOW_ZERO_POINT { 1.0 + TILT } else { 1.0 - TILT };
        let tilted = Quantization { scales: vec![input.scales[0] * factor], ..input };
        r.quantize(operands[0], &tilted).map(Some)
    })
}

/// Undoes [`tilted_pools`], also where later ops have taken over a tilted scale.
pub fn level_pools(graph: &Graph) -> Result<Graph> {
    let pools_so_far = RefCell::new(Vec::new());
    rewrite(graph, |r, node, operands| {
        if !converts_bytes(&node.op) {
            return Ok(None);
        }
        let mut pools = pools_so_far.borrow_mut();
        pools.extend(QuantizedPool::ending_in(r, node, operands).filter(QuantizedPool::is_within_tilt));
        let Some(quantization) = r.quantization_of(operands) else { return Ok(None) };
        let Some(pool) = pools.iter().find(|pool| pool.output == quantization) else { return Ok(None) };
        match node.op {
            Prim::Quantize(_) => r.quantize(operands[0], &pool.input).map(Some),
            _ => r.dequantize(operands[0], &pool.input).map(Some),
        }
    })
}

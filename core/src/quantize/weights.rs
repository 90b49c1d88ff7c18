//! Weights in fewer bits.

use std::collections::HashSet;

use super::Mode;
use super::layers::Scheme;
use crate::Result;
use crate::build::Builder;
use crate::ir::{Coded, Constant, DType, Graph, Grid, Node, ValueId};
use crate::passes::{quantized, rewrite_all};
use crate::prim::{Fused, Prim};
use crate::source::Format;

/// Fewer elements than this save less than they cost.
const FEWEST: u64 = 1024;

/// The greatest magnitude in each slice along `axis`.
pub fn peaks(weights: &Constant, axis: usize) -> Result<Vec<f32>> {
    let (tensor, run) = (weights.tensor()?, weights.shape()[axis + 1..].iter().product::<usize>());
    let mut peaks = vec![0.0f32; weights.shape()[axis]];
    for (values, slice) in tensor.words::<f32>().chunks(run.max(1)).zip((0..peaks.len()).cycle()) {
        peaks[slice] = values.iter().fold(peaks[slice], |most, x| x.abs().max(most));
    }
    ensure!(tensor.words::<f32>().iter().all(|x| x.is_finite()), "its weights are not all finite");
    Ok(peaks)
}

/// The symmetric grid with these scales along `axis`.
pub fn grid(scales: Vec<f32>, axis: usize, scheme: Scheme) -> Grid {
    let zeros = vec![if scheme.byte() == DType::U8 { 128 } else { 0 }; scales.len()];
    Grid { dtype: scheme.byte(), axis: if scales.len() == 1 { 0 } else { axis }, scales, zeros }
}

pub fn overflows_float16(constant: &Constant) -> bool {
    let overflows = |x: &f32| x.is_finite() && half::f16::from_f32(*x).is_infinite();
    constant.dtype() == DType::F32 && constant.tensor().is_ok_and(|own| own.words().iter().any(overflows))
}

/// If an operand is worth shrinking without ranges, the axis along which its scales run.
fn axis_of(op: &Prim, position: usize, weights: &Constant, scheme: Scheme) -> Option<usize> {
    let (rank, is_half) = (weights.shape().len(), scheme.mode == Mode::Float16);
    let is_large = weights.count() >= FEWEST;
    let axis = match (op, position) {
        _ if weights.dtype() != DType::F32 || weights.coded().is_some() || weights.count() == 0 => None,
        (Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_), 1) if is_half || is_large => Some(rank - 1),
        (Prim::Gather(op), 0) if op.axis == 0 && is_large => Some(0),
        // TFLite's own LSTM would need another kernel.
        (Prim::Fused(Fused::Lstm { .. } | Fused::Gru { .. }), 2..) if rank == 2 && scheme.to == Format::Onnx => Some(0),
        (Prim::Quantize(_) | Prim::Dequantize(_) | Prim::If(_) | Prim::While(_), _) => None,
        _ => (is_half && is_large).then_some(0),
    };
    axis.filter(|_| !is_half || !overflows_float16(weights))
}

pub fn can_shrink(graph: &Graph, node: &Node, scheme: Scheme) -> bool {
    let has_weights = |graph: &Graph, node: &Node| {
        let constants = node.operands.iter().map(|&own| graph.constant(own)).enumerate();
        constants.filter_map(|(at, own)| axis_of(&node.op, at, own?, scheme)).next().is_some()
    };
    has_weights(graph, node) || node.op.regions().iter().any(|region| quantized::has(region, &has_weights))
}

/// The node with its weights shrunk, and those in its regions whose layers are not `kept`.
pub fn shrunk(
    b: &Builder,
    op: &Prim,
    operands: &[ValueId],
    scheme: Scheme,
    kept: &HashSet<String>,
) -> Result<Vec<ValueId>> {
    let mut operands = operands.to_vec();
    for (position, operand) in operands.iter_mut().enumerate() {
        let Some(weights) = b.as_constant(*operand) else { continue };
        let Some(axis) = axis_of(op, position, &weights, scheme) else { continue };
        *operand = b.coded(if scheme.mode == Mode::Float16 {
            Coded { values: weights.mapped(DType::F16, |x| x.cast(DType::F16))?, grid: None, is_hybrid: false }
        } else {
            let scales = peaks(&weights, axis)?.into_iter().map(|peak| (peak / 127.0).max(1e-30)).collect();
            Coded { is_hybrid: true, ..Coded::rounded(&weights, grid(scales, axis, scheme))? }
        })?;
    }
    let inside = |region: &Graph| {
        rewrite_all(region, |r, node, operands| {
            (!kept.contains(&*node.origin)).then(|| shrunk(r, &node.op, operands, scheme, kept)).transpose()
        })
    };
    b.emit_all(op.map_regions(inside)?, &operands)
}

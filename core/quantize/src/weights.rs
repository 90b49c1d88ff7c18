//! Weights in fewer bits.

use std::collections::HashSet;

use tensorlathe_builder::{Builder, quantized_form};
use tensorlathe_ir::prim::{Fused, Prim, Reduction, Unary};
use tensorlathe_ir::{Constant, DType, Graph, Node, Quantization, Result, StoredForm, ValueId};
use tensorlathe_passes::accumulators::{BYTE_REACH, largest_sums};
use tensorlathe_passes::rewrite_all;

use crate::Mode;
use crate::layers::Scheme;
use crate::positions::Positions;

/// Fewer elements than this save less than they cost.
pub const FEWEST: u64 = 1024;
/// What a sum and its bias may add up to. The rest of 32 bits is left for the correction of the bias.
const LARGEST_PLANNED_SUM: f64 = 2e9;

/// The greatest magnitude in each slice along `axis`.
pub fn peaks(weights: &Constant, axis: usize) -> Result<Vec<f32>> {
    let tensor = weights.tensor()?;
    let run = weights.shape()[axis + 1..].iter().product::<usize>();
    let mut peaks = vec![0.0f32; weights.shape()[axis]];
    for (values, slice) in tensor.words::<f32>().chunks(run.max(1)).zip((0..peaks.len()).cycle()) {
        peaks[slice] = values.iter().fold(peaks[slice], |most, x| x.abs().max(most));
    }
    ensure!(tensor.words::<f32>().iter().all(|x| x.is_finite()), "its weights are not all finite");
    Ok(peaks)
}

/// For each channel of a filter, the least scale at which its sum fits 32 bits, if the sums are long enough to matter.
/// `reach` is the input's, and `biases` are in the input's steps.
pub fn scales_for_sums(filter: &Constant, reach: [f64; 2], biases: &[f32]) -> Result<Vec<f32>> {
    let axis = filter.shape().len() - 1;
    let terms = filter.count() as f64 / filter.shape()[axis] as f64;
    // Rounding adds at most half a step to a weight, and at most doubles it.
    let room = LARGEST_PLANNED_SUM - (terms * BYTE_REACH).min(LARGEST_PLANNED_SUM) / 2.0;
    let sums = largest_sums(filter, axis, reach)?.unwrap_or_default();
    let biases = biases.iter().chain(std::iter::repeat(&0.0));
    Ok(sums.into_iter().zip(biases).map(|(sum, bias)| ((sum + f64::from(bias.abs())) / room) as f32).collect())
}

/// The symmetric grid with these scales along `axis`.
pub fn quantization(scales: Vec<f32>, axis: usize, scheme: Scheme) -> Quantization {
    let zeros = vec![if scheme.byte() == DType::U8 { 128 } else { 0 }; scales.len()];
    Quantization { dtype: scheme.byte(), axis: if scales.len() == 1 { 0 } else { axis }, scales, zeros }
}

pub fn overflows_float16(constant: &Constant) -> bool {
    let overflows = |x: &f32| x.is_finite() && half::f16::from_f32(*x).is_infinite();
    constant.dtype() == DType::F32 && constant.tensor().is_ok_and(|own| own.words().iter().any(overflows))
}

/// If an operand is worth shrinking without ranges, the axis along which its scales run.
fn axis_of(op: &Prim, position: usize, weights: &Constant, scheme: Scheme) -> Option<usize> {
    let rank = weights.shape().len();
    let is_half = scheme.mode == Mode::Float16;
    let is_large = weights.count() >= FEWEST;
    let is_shrunk = weights.stored_form().is_some_and(|stored_form| is_half || stored_form.quantization.is_some());
    let axis = match (op, position) {
        _ if weights.dtype() != DType::F32 || is_shrunk || weights.count() == 0 => None,
        (Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_), 1) if is_half || is_large => Some(rank - 1),
        (Prim::Gather(op), 0) if op.axis == 0 && is_large => Some(0),
        (Prim::Fused(Fused::Lstm { .. } | Fused::Gru { .. }), 2..)
            if rank == 2 && scheme.kernels().shrinks_recurrent_weights =>
        {
            Some(0)
        }
        (Prim::Quantize(_) | Prim::Dequantize(_) | Prim::If(_) | Prim::While(_), _) => None,
        _ => (is_half && is_large).then_some(0),
    };
    axis.filter(|_| !is_half || !overflows_float16(weights))
}

/// Whether a node has constants that are worth shrinking.
pub fn has_weights(graph: &Graph, node: &Node, scheme: Scheme) -> bool {
    let constants = node.operands.iter().map(|&operand| graph.constant(operand));
    constants
        .enumerate()
        .any(|(at, constant)| constant.is_some_and(|weights| axis_of(&node.op, at, weights, scheme).is_some()))
}

/// Whether shrinking a node's constants would round positions. A runtime rounds what it multiplies by 8-bit weights.
pub fn would_round_positions(graph: &Graph, positions: &Positions, node: &Node, scheme: Scheme) -> bool {
    positions.are_constants_of(graph, node) || (scheme.mode != Mode::Float16 && positions.are_read_by(graph, node))
}

/// Whether a node, or one in its regions, has weights that may be shrunk.
pub fn can_shrink(graph: &Graph, positions: &Positions, node: &Node, scheme: Scheme) -> bool {
    let has_some = |region: &Graph| {
        let inside = positions.inside(node, region);
        inside
            .is_some_and(|inside| region.live_nodes().into_iter().any(|node| can_shrink(region, inside, node, scheme)))
    };
    (has_weights(graph, node, scheme) && !would_round_positions(graph, positions, node, scheme))
        || node.op.regions().into_iter().any(has_some)
}

/// Stores weights in fewer bits, and leaves their ops in float.
pub struct Shrinker<'a> {
    pub scheme: Scheme,
    /// The layers in regions that are left as they are.
    pub kept: &'a HashSet<String>,
    /// Whether to add the rounding that the runtime does as it goes, so that it can be measured.
    pub simulates: bool,
}

impl Shrinker<'_> {
    /// The results of a node for which `can_shrink` holds. `positions` are those of its graph.
    pub fn apply(&self, b: &Builder, positions: &Positions, node: &Node, operands: &[ValueId]) -> Result<Vec<ValueId>> {
        let mut operands = operands.to_vec();
        for position in 0..operands.len() {
            let Some(weights) = b.as_constant(operands[position]) else { continue };
            let Some(axis) = axis_of(&node.op, position, &weights, self.scheme) else { continue };
            if self.scheme.mode == Mode::Float16 {
                let values = weights.cast(DType::F16)?;
                operands[position] = b.stored_form(StoredForm { values, quantization: None, is_hybrid: false })?;
                continue;
            }
            let mut scales: Vec<f32> = peaks(&weights, axis)?.iter().map(|peak| (peak / 127.0).max(1e-30)).collect();
            if let Some(axes) = self.axes_of_one_scale(&node.op, b.rank(operands[0]), &weights) {
                let least = scales_for_sums(&weights, [0.0, BYTE_REACH], &[])?;
                scales.iter_mut().zip(least).for_each(|(scale, least)| *scale = scale.max(least));
                if self.simulates {
                    operands[0] = rounded_to_its_range(b, operands[0], &axes)?;
                }
            }
            let stored_form = quantized_form(&weights, quantization(scales, axis, self.scheme))?;
            operands[position] = b.stored_form(StoredForm { is_hybrid: true, ..stored_form })?;
        }
        let shrunk_region = |region: &Graph| {
            let Some(inside) = positions.inside(node, region) else { return Ok(region.clone()) };
            rewrite_all(region, |r, node, operands| {
                let shrinks = !self.kept.contains(&*node.origin) && can_shrink(region, inside, node, self.scheme);
                shrinks.then(|| self.apply(r, inside, node, operands)).transpose()
            })
        };
        b.emit_all(node.op.map_regions(shrunk_region)?, &operands)
    }

    /// If the runtime rounds an op's input to multiply it by 8-bit weights, the input's axes that share a scale.
    fn axes_of_one_scale(&self, op: &Prim, rank: usize, weights: &Constant) -> Option<Vec<i64>> {
        let first = self.scheme.target.first_axis_of_one_scale(op, rank, weights.shape())?;
        Some((first as i64..rank as i64).collect())
    }
}

/// Rounds to 255 steps between the least and the greatest value along `axes`.
fn rounded_to_its_range(b: &Builder, x: ValueId, axes: &[i64]) -> Result<ValueId> {
    let low = b.min(b.reduce(Reduction::Min, x, axes, true)?, 0.0)?;
    let high = b.max(b.reduce(Reduction::Max, x, axes, true)?, 0.0)?;
    let step = b.max(b.div(b.sub(high, low)?, BYTE_REACH)?, 1e-30)?;
    b.mul(b.unary(Unary::Round, b.div(x, step)?)?, step)
}

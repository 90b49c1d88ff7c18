//! Stores weights in fewer bits: which ones are worth it, and with what scales.

use std::collections::{HashMap, HashSet};

use tensorlathe_builder::{Builder, quantized_form};
use tensorlathe_ir::prim::{Fused, Prim, Reduction, Unary};
use tensorlathe_ir::{Constant, DType, Graph, Node, Quantization, Result, StoredForm, ValueId};
use tensorlathe_passes::accumulators::{BYTE_REACH, largest_sums};
use tensorlathe_passes::rewrite_all;

use crate::positions::Positions;
use crate::scheme::Scheme;
use crate::{Mode, Precision};

/// Fewer elements than this save less than they cost.
pub const FEWEST_ELEMENTS: u64 = 1024;
/// A weight is at most this many steps from its zero point, to either side.
pub const WEIGHT_REACH: f32 = 127.0;
/// What a sum and its bias may add up to. The rest of 32 bits is left for the correction of the bias.
const LARGEST_PLANNED_SUM: f64 = 2e9;

/// The greatest magnitude in each slice along `axis`.
pub fn peaks(weights: &Constant, axis: usize) -> Result<Vec<f32>> {
    let tensor = weights.tensor()?;
    let stride = weights.shape()[axis + 1..].iter().product::<usize>();
    let mut peaks = vec![0.0f32; weights.shape()[axis]];
    for (run, slice) in tensor.words::<f32>().chunks(stride.max(1)).zip((0..peaks.len()).cycle()) {
        peaks[slice] = run.iter().fold(peaks[slice], |peak, x| x.abs().max(peak));
    }
    ensure!(tensor.words::<f32>().iter().all(|x| x.is_finite()), "its weights are not all finite");
    Ok(peaks)
}

/// The scale at which each slice along `axis` just fits 8 bits.
pub fn scales_for_peaks(weights: &Constant, axis: usize) -> Result<Vec<f32>> {
    Ok(peaks(weights, axis)?.iter().map(|peak| (peak / WEIGHT_REACH).max(1e-30)).collect())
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

/// The symmetric quantization with these scales along `axis`. Its zero points are the middle of the type's range.
pub fn quantization(scales: Vec<f32>, axis: usize, scheme: Scheme) -> Quantization {
    let dtype = scheme.byte_dtype();
    let zero_point = if dtype == DType::U8 { 128 } else { 0 };
    let axis = if scales.len() == 1 { 0 } else { axis };
    Quantization { dtype, axis, zero_points: vec![zero_point; scales.len()], scales }
}

pub fn overflows_float16(constant: &Constant) -> bool {
    let overflows = |x: &f32| x.is_finite() && half::f16::from_f32(*x).is_infinite();
    constant.dtype() == DType::F32 && constant.tensor().is_ok_and(|tensor| tensor.words().iter().any(overflows))
}

/// If an operand is worth shrinking without ranges, the axis along which its scales run.
pub fn scale_axis(op: &Prim, position: usize, weights: &Constant, scheme: Scheme) -> Option<usize> {
    let to_float16 = scheme.mode == Mode::Float16;
    let is_shrunk = weights.is_quantized() || (to_float16 && weights.stored_form().is_some());
    if weights.dtype() != DType::F32 || is_shrunk || weights.count() == 0 {
        return None;
    }
    let rank = weights.shape().len();
    let is_large = weights.count() >= FEWEST_ELEMENTS;
    let axis = match (op, position) {
        (Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::MatMul(_), 1) if to_float16 || is_large => rank - 1,
        // A vector would need a scale for each element.
        (Prim::Gather(op), 0) if op.axis == 0 && is_large && rank > 1 => 0,
        (Prim::Fused(Fused::Lstm { .. } | Fused::Gru { .. }), 2..)
            if rank == 2 && scheme.kernels().shrinks_recurrent_weights =>
        {
            0
        }
        (Prim::Quantize(_) | Prim::Dequantize(_) | Prim::If(_) | Prim::While(_), _) => return None,
        // Float16 has no scales, so it suits any op's constants, and the axis does not matter.
        _ if to_float16 && is_large => 0,
        _ => return None,
    };
    if to_float16 && overflows_float16(weights) { None } else { Some(axis) }
}

/// Whether a node has constants that are worth shrinking.
pub fn has_weights(graph: &Graph, node: &Node, scheme: Scheme) -> bool {
    node.operands.iter().enumerate().any(|(position, &operand)| {
        graph.constant(operand).is_some_and(|weights| scale_axis(&node.op, position, weights, scheme).is_some())
    })
}

/// Whether shrinking a node's constants would round positions. A runtime rounds what it multiplies by 8-bit weights.
pub fn would_round_positions(graph: &Graph, positions: &Positions, node: &Node, scheme: Scheme) -> bool {
    positions.are_constants_of(graph, node) || (scheme.mode != Mode::Float16 && positions.are_read_by(graph, node))
}

/// Whether a node, or one in its regions, has weights that may be shrunk.
pub fn can_shrink(graph: &Graph, positions: &Positions, node: &Node, scheme: Scheme) -> bool {
    if has_weights(graph, node, scheme) && !would_round_positions(graph, positions, node, scheme) {
        return true;
    }
    node.op.regions().into_iter().any(|region| {
        let Some(region_positions) = positions.in_region(node, region) else { return false };
        region.live_nodes().into_iter().any(|inner| can_shrink(region, region_positions, inner, scheme))
    })
}

/// What a quantized copy of a node is made for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To be written to the file.
    File,
    /// To be measured. It includes the rounding that the runtime does as it goes.
    Simulation,
}

/// Weights as a node takes them, and the axis along which their scales would run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Operand {
    pub constant: Constant,
    pub axis: usize,
}

/// Weights that were rounded beforehand, in the modes that go by block.
#[derive(Default)]
pub struct Replacements {
    pub constants: HashMap<Operand, Constant>,
    /// The coarsest among each layer's weights.
    pub precisions: HashMap<String, Precision>,
}

/// Stores weights in fewer bits, and leaves their ops in float.
pub struct Shrinker<'a> {
    pub scheme: Scheme,
    /// The layers in regions that are left as they are.
    pub kept: &'a HashSet<String>,
    pub replacements: &'a Replacements,
    pub purpose: Purpose,
}

impl Shrinker<'_> {
    /// The results of a node for which `can_shrink` holds. `positions` are those of its graph.
    pub fn apply(&self, b: &Builder, positions: &Positions, node: &Node, operands: &[ValueId]) -> Result<Vec<ValueId>> {
        let mut operands = operands.to_vec();
        for position in 0..operands.len() {
            let Some(weights) = b.as_constant(operands[position]) else { continue };
            let Some(axis) = scale_axis(&node.op, position, &weights, self.scheme) else { continue };
            if self.scheme.mode.is_by_block() {
                if let Some(rounded) = self.replacements.constants.get(&Operand { constant: weights, axis }) {
                    operands[position] = self.replaced(b, &node.op, &mut operands[0], rounded)?;
                }
                continue;
            }
            let stored_form = if self.scheme.mode == Mode::Float16 {
                StoredForm { values: weights.cast(DType::F16)?, quantization: None, is_hybrid: false }
            } else {
                self.in_8_bits(b, &node.op, &mut operands[0], &weights, axis)?
            };
            operands[position] = b.stored_form(stored_form)?;
        }
        let op = node.op.map_regions(|region| self.shrunk_region(positions.in_region(node, region), region))?;
        b.emit_all(op, &operands)
    }

    /// Weights that are `rounded` already. A simulation also rounds `input`, if the runtime does.
    fn replaced(&self, b: &Builder, op: &Prim, input: &mut ValueId, rounded: &Constant) -> Result<ValueId> {
        if self.purpose == Purpose::Simulation
            && rounded.blocks().is_some_and(|blocks| blocks.matrix.is_hybrid)
            && let Some(input_axes) = self.axes_of_one_scale(op, b.rank(*input), rounded)
        {
            *input = rounded_to_its_range(b, *input, &input_axes)?;
        }
        Ok(b.constant(rounded.clone()))
    }

    /// Weights with a scale for each slice along `axis`. A simulation also rounds `input`, if the runtime does.
    fn in_8_bits(
        &self,
        b: &Builder,
        op: &Prim,
        input: &mut ValueId,
        weights: &Constant,
        axis: usize,
    ) -> Result<StoredForm> {
        let mut scales = scales_for_peaks(weights, axis)?;
        if let Some(input_axes) = self.axes_of_one_scale(op, b.rank(*input), weights) {
            let least_scales = scales_for_sums(weights, [0.0, BYTE_REACH], &[])?;
            for (scale, least) in scales.iter_mut().zip(least_scales) {
                *scale = scale.max(least);
            }
            if self.purpose == Purpose::Simulation {
                *input = rounded_to_its_range(b, *input, &input_axes)?;
            }
        }
        let stored_form = quantized_form(weights, quantization(scales, axis, self.scheme))?;
        Ok(StoredForm { is_hybrid: true, ..stored_form })
    }

    fn shrunk_region(&self, positions: Option<&Positions>, region: &Graph) -> Result<Graph> {
        let Some(positions) = positions else { return Ok(region.clone()) };
        rewrite_all(region, |r, node, operands| {
            if self.kept.contains(&*node.origin) || !can_shrink(region, positions, node, self.scheme) {
                return Ok(None);
            }
            self.apply(r, positions, node, operands).map(Some)
        })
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
    let scale = b.max(b.div(b.sub(high, low)?, BYTE_REACH)?, 1e-30)?;
    b.mul(b.unary(Unary::Round, b.div(x, scale)?)?, scale)
}

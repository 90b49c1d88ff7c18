//! How far apart two tensors are, and how far they may be.

use std::collections::HashSet;

use tensorlathe_ir::prim::{Prim, Unary};
use tensorlathe_ir::{Constant, DType, Graph, Node, Tensor};
use tensorlathe_passes::{any_node, quantized};

use super::Difference;
use crate::model::Model;

/// Values up to this are never taken for outliers.
const ORDINARY: f64 = 256.0;
/// Outliers stand at least this many powers of two above all other values.
const OUTLIER_GAP: usize = 7;
/// A tensor's scale is at most this many powers of two above its median.
const MOST_ABOVE_MEDIAN: usize = 10;
/// Kernels may flush numbers that are not far below this to zero.
const LEAST_SCALE: f64 = 1e-30;
/// The bits of an `f64` below its exponent.
const MANTISSA_BITS: u32 = 52;
/// The biased exponent of the magnitudes from 1/2 up to 1.
const EXPONENT_BELOW_ONE: usize = 1022;

/// How nearly two models can be expected to agree.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    /// Both models compute in 32-bit floats or wider.
    Single,
    /// The first model computes in 16-bit floats.
    Half,
    /// The first model rounds what it computes to integers. The last bit of a sum then decides a whole step.
    Quantized,
    /// One model rounds values or weights that the other does not.
    Lossy,
}

impl Precision {
    pub fn of(first: &Model, second: &Model) -> Self {
        let second_rounds_more = second.rounds() && !first.rounds();
        let is_quantized = |model: &Model| quantized::is_quantized(&model.lowered.graph);
        let is_narrowed = (second.has_narrow_weights() && !first.has_narrow_weights())
            || (is_quantized(second) && !is_quantized(first));
        if second_rounds_more || (is_narrowed && !second.holds_exact_halves_of(first)) {
            // Constants of a model that computes in 16 bits may only come about by folding.
            let are_both_half =
                !second.rounds() && first.computes_in_halves() && !quantized::is_quantized(&second.lowered.graph);
            if are_both_half { Self::Half } else { Self::Lossy }
        } else if first.rounds() {
            if second.rounds() || second.rounds_by_arithmetic() { Self::Quantized } else { Self::Lossy }
        } else if first.computes_in_halves() {
            Self::Half
        } else if first.has_narrow_weights() && second.computes_in_halves() {
            // The first only stores some weights in 16 bits, so the second rounds more.
            Self::Lossy
        } else {
            Self::Single
        }
    }

    /// The error that an output may have, as a share of its scale. `has_quantization` says that its integers stand for
    /// floats.
    pub fn output_share(self, dtype: DType, has_quantization: bool) -> f64 {
        match self {
            Self::Quantized | Self::Lossy if dtype.is_float() || has_quantization => 5e-2,
            _ if !dtype.is_float() => 0.0,
            _ if self == Self::Half || is_half(dtype) => 1e-2,
            _ => 1e-4,
        }
    }

    /// The relative error that the rounding in one layer may cause.
    pub fn rounding(self) -> f64 {
        match self {
            Self::Single => 2e-5,
            Self::Quantized => 1e-3,
            Self::Half | Self::Lossy => 1e-2,
        }
    }

    /// The error that a weight may have, relative to the largest in its tensor. An 8-bit one may be a step off.
    pub fn weight_rounding(self) -> f64 {
        if self == Self::Single { self.rounding() } else { 1e-2 }
    }

    /// The relative size of noise that is well above one op's rounding error, and well below a layer's tolerance.
    pub fn jitter(self) -> f64 {
        match self {
            Self::Single => 2e-6,
            Self::Half => 4e-3,
            Self::Quantized | Self::Lossy => 1e-4,
        }
    }

    /// The relative error past which the results of a layer differ.
    pub fn apart(self) -> f64 {
        if self == Self::Single { self.rounding() } else { 5e-2 }
    }
}

pub fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

impl Model {
    /// Whether `other` can only come near to this model, since one of them rounds.
    pub(crate) fn is_rough_beside(&self, other: &Model) -> bool {
        matches!(Precision::of(self, other), Precision::Quantized | Precision::Lossy)
    }

    /// Whether it quantizes what it computes, or has weights whose kernels do.
    fn rounds(&self) -> bool {
        any_node(&self.lowered.graph, &|graph, node| match &node.op {
            op if op.is_product() => graph.constant(node.operands[1]).is_some_and(Constant::is_hybrid),
            op => matches!(op, Prim::Quantize(_)),
        })
    }

    /// Whether it may hold quantization as arithmetic, as a format without quantized types does.
    fn rounds_by_arithmetic(&self) -> bool {
        any_node(&self.lowered.graph, &|_, node| matches!(node.op, Prim::Unary(Unary::Round | Unary::Floor)))
    }

    /// Whether any op gives 16-bit floats.
    fn computes_in_halves(&self) -> bool {
        let gives_halves = |graph: &Graph, node: &Node| {
            !matches!(node.op, Prim::Const(_)) && node.results.iter().any(|&value| is_half(graph.ty(value).dtype))
        };
        any_node(&self.lowered.graph, &gives_halves)
    }

    /// Whether it has weights that are quantized, or in `float16`.
    fn has_narrow_weights(&self) -> bool {
        quantized::is_quantized(&self.lowered.graph) || self.half_weights().next().is_some()
    }

    fn half_weights(&self) -> impl Iterator<Item = &Constant> {
        let regions = self.source.graph.all_nodes().flat_map(|node| &node.regions);
        let values = regions.chain([&self.source.graph]).flat_map(|graph| &graph.values);
        values.filter_map(|value| value.constant.as_ref()).filter(|weight| weight.dtype() == DType::F16)
    }

    /// Whether its only narrow weights are `float16` ones that hold the very numbers of `source`'s. TF.js packs weights
    /// so, and a conversion keeps them so, which loses nothing.
    fn holds_exact_halves_of(&self, source: &Model) -> bool {
        let mut exact = HashSet::new();
        add_fingerprints(&source.lowered.graph, &mut exact);
        !quantized::is_quantized(&self.lowered.graph)
            && self.half_weights().all(|weight| fingerprint(weight).is_some_and(|print| exact.contains(&print)))
    }
}

/// The count of a weight's elements and the sum of their bits, which no transpose changes.
fn fingerprint(weight: &Constant) -> Option<(u64, u64)> {
    let floats = weight.tensor().and_then(|tensor| tensor.cast(DType::F32)).ok()?;
    Some((weight.count(), floats.words::<u32>().iter().map(|&bits| u64::from(bits)).sum()))
}

fn add_fingerprints(graph: &Graph, fingerprints: &mut HashSet<(u64, u64)>) {
    for node in graph.nodes() {
        match &node.op {
            Prim::Const(weight) if weight.dtype() == DType::F32 => fingerprints.extend(fingerprint(weight)),
            op => {
                for region in op.regions() {
                    add_fingerprints(region, fingerprints);
                }
            }
        }
    }
}

/// The magnitude that errors are measured against: the largest finite one, unless that is an outlier such as a
/// mask's -1e9. Outliers raise the scale to 1, and no further.
pub fn scale(values: &[f64]) -> f64 {
    let mut largest = LEAST_SCALE;
    for value in values {
        if value.abs() > largest && value.is_finite() {
            largest = value.abs();
        }
    }
    if largest <= ORDINARY {
        return largest;
    }
    largest.min(2f64.powi(exponent_without_outliers(values) as i32))
}

/// The power of two that bounds the finite values, once those far above the rest are left out.
fn exponent_without_outliers(values: &[f64]) -> usize {
    // Bin `n` counts the magnitudes from 2^(n-1) up to 2^n, and bin 0 all that are smaller.
    let mut bins = [0usize; f64::MAX_EXP as usize + 1];
    let mut zeros = 0;
    for value in values.iter().filter(|value| value.is_finite()) {
        let biased_exponent = (value.abs().to_bits() >> MANTISSA_BITS) as usize;
        bins[biased_exponent.saturating_sub(EXPONENT_BELOW_ONE)] += 1;
        zeros += usize::from(*value == 0.0);
    }
    let highest_below = |end: usize| bins[..end].iter().rposition(|&count| count > 0);
    let mut top = highest_below(bins.len()).unwrap_or(0);
    // Equal outliers may straddle two bins.
    while top > ORDINARY.log2() as usize
        && let Some(next) = highest_below(top - 1).filter(|next| next + OUTLIER_GAP < top)
    {
        top = next;
    }
    // The median is that of the values other than 0.
    bins[0] -= zeros;
    let half = bins.iter().sum::<usize>().div_ceil(2);
    let mut counted = 0;
    let median = bins.iter().position(|count| {
        counted += count;
        counted >= half
    });
    top.min(median.unwrap_or(0) + MOST_ABOVE_MEDIAN)
}

/// The difference at the element where it weighs most.
#[derive(Clone, Copy)]
pub struct Gap {
    pub size: f64,
    /// The tensor's scale, or the element's magnitude if that is more.
    pub scale: f64,
}

impl Gap {
    /// The gap that is widest for its scale. It is infinite where a NaN or an infinity has no match.
    pub fn between(expected: &[f64], actual: &[f64], scale: f64) -> Self {
        let mut worst = Self { size: 0.0, scale };
        for (&wanted, &got) in expected.iter().zip(actual) {
            if wanted == got || (wanted.is_nan() && got.is_nan()) {
                continue;
            }
            let size = (wanted - got).abs();
            if !size.is_finite() {
                return Self { size: f64::INFINITY, scale };
            }
            let scale = if wanted.abs() > scale { wanted.abs() } else { scale };
            if size * worst.scale > worst.size * scale {
                worst = Self { size, scale };
            }
        }
        worst
    }

    pub fn relative(self) -> f64 {
        self.size / self.scale
    }
}

/// Compares an output, which may be off by `share` of its scale, or of `least_scale` if that is more.
pub fn difference(name: &str, expected: &Tensor, actual: &Tensor, share: f64, least_scale: f64) -> Difference {
    let wanted = expected.to_floats();
    let scale = scale(&wanted).max(least_scale);
    let mut gap = Gap { size: f64::INFINITY, scale };
    if expected.ty() == actual.ty() {
        gap = Gap::between(&wanted, &actual.to_floats(), scale);
        // Large 64-bit integers that differ may be the same float.
        if expected.dtype().is_integer() && expected != actual {
            gap.size = gap.size.max(1.0);
        }
        // Strings are equal or not, and never near.
        if expected.dtype() == DType::STRING {
            gap = Gap { size: f64::from(u8::from(expected != actual)), scale: 1.0 };
        }
    }
    let tolerance = if gap.scale > LEAST_SCALE || gap.size > 0.0 { share * gap.scale } else { 0.0 };
    Difference { name: name.into(), largest: gap.size, tolerance, passed: gap.size <= tolerance }
}

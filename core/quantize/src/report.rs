//! The report on a quantization: how much each layer and output suffered, and which range each tensor got.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{Result, ValueId};

use crate::errors::LayerRatios;
use crate::quantizer::Quantizer;
use crate::ranges::{BINS, Statistics};
use crate::{Agreement, Assessment, Method, Precision};

const BINS_SHOWN: usize = 64;

/// All ratios are of signal to noise, in decibels, and are measured only if there are samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub assessment: Assessment,
    pub source_bytes: u64,
    /// The size of the same conversion in float. It is 0 if there is none, as for a source that is quantized.
    pub float_bytes: u64,
    pub result_bytes: u64,
    pub samples: usize,
    /// The GPU that ran them.
    pub gpu: Option<String>,
    /// The one that chose the ranges, if any were chosen.
    pub method: Option<Method>,
    /// Each output's ratio in the written file, as read back, against the source. One with no signal has none.
    pub outputs: BTreeMap<String, f64>,
    /// How often the result picks the source's class, if an output holds classes. Of several, this is the worst.
    /// There is none if the samples were random or wrongly scaled.
    pub top_class: Option<Agreement>,
    pub layers: Vec<Layer>,
    pub tensors: Vec<Range>,
    pub causes: Vec<Cause>,
    /// The size that the file had to fit, if any.
    pub max_bytes: Option<u64>,
    /// For such a size, the best mixes of precisions at several sizes, from the smallest to the largest.
    pub curve: Vec<Tradeoff>,
}

/// What one mix of precisions gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tradeoff {
    /// The size of its file.
    pub bytes: u64,
    /// The worst output's error, as a share of that output. Without samples, it is the weights' mean error instead.
    pub error: f64,
    /// Whether it is the mix that was written.
    pub is_chosen: bool,
}

/// A source node that is quantized, or could be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// Its main node: the convolution or the sum, and not a batch norm or an activation that is fused after it.
    pub node: String,
    pub op: String,
    /// The source's other nodes that are fused into it, in running order.
    pub fused: Vec<String>,
    /// Whether it stays in float.
    pub is_kept: bool,
    /// The coarsest among its weights, in the modes that go by block.
    pub precision: Option<Precision>,
    /// Its result's ratio with this layer alone quantized.
    pub alone: Option<f64>,
    /// Its result's ratio with all layers quantized.
    pub accumulated: Option<f64>,
    /// The name of its result among the tensors.
    pub tensor: String,
}

impl Report {
    /// How many layers have each precision, as in "3 in float16, 12 in int4", in the modes that go by block.
    pub fn precisions(&self) -> Option<String> {
        let mut counts = BTreeMap::<Precision, usize>::new();
        for precision in self.layers.iter().filter_map(|layer| layer.precision) {
            *counts.entry(precision).or_default() += 1;
        }
        let parts: Vec<String> =
            counts.iter().map(|(precision, count)| format!("{count} in {}", precision.name())).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    /// What the errors of the curve are errors of.
    pub fn curve_subject(&self) -> &'static str {
        if self.samples == 0 { "the weights" } else { "the worst output" }
    }
}

impl Tradeoff {
    /// Its error in percent, to two significant digits or more.
    pub fn percent(&self) -> String {
        match 100.0 * self.error {
            0.0 => "0%".into(),
            ..0.001 => "under 0.001%".into(),
            percent => format!("{percent:.*}%", (1.0 - percent.log10().floor()).max(0.0) as usize),
        }
    }
}

impl Layer {
    /// All the source nodes that it stands for. The main one comes last.
    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        self.fused.iter().chain([&self.node])
    }
}

/// What calibration saw of a tensor, and what it chose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub name: String,
    /// The least and the greatest value seen, with zero among them.
    pub seen: [f32; 2],
    /// The least and the greatest value that its scale and zero point can express.
    pub chosen: [f32; 2],
    /// Of the values other than zero, over `seen`.
    pub histogram: Vec<u64>,
}

/// A reason why the result may be worse than hoped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// One of the words that docs/quantization.md lists, such as `mask` or `position`.
    pub kind: String,
    pub node: Option<String>,
    pub message: String,
}

impl Cause {
    pub fn new(kind: &str, node: Option<&str>, message: impl Into<String>) -> Self {
        Self { kind: kind.into(), node: node.map(Into::into), message: message.into() }
    }
}

/// `ratios` are in the order of `Layers::ends`, if there were samples to measure them on.
pub(crate) fn layers(quantizer: &Quantizer, ratios: Option<&[LayerRatios]>) -> Vec<Layer> {
    let mut layers = vec![];
    for (index, (name, last_node)) in quantizer.layers.ends().into_iter().enumerate() {
        let ratios = ratios.map(|ratios| ratios[index]);
        let is_kept = quantizer.kept.contains(name);
        // A node that finds sizes is not run a second time.
        let was_tried_alone = !is_kept && last_node.op.defined_symbols().is_empty();
        layers.push(Layer {
            node: name.into(),
            op: last_node.op.name().into(),
            fused: vec![],
            is_kept,
            precision: quantizer.replacements.precisions.get(name).copied().filter(|_| !is_kept),
            alone: if was_tried_alone { ratios.map(|ratios| ratios.alone) } else { None },
            accumulated: ratios.map(|ratios| ratios.accumulated),
            tensor: quantizer.layers.name(last_node.results[0]).into(),
        });
    }
    layers
}

pub(crate) fn tensors(quantizer: &Quantizer, statistics: &BTreeMap<ValueId, Statistics>) -> Result<Vec<Range>> {
    let mut ranges = vec![];
    for (&value, Statistics { extremes, histogram, .. }) in statistics {
        let quantization = quantizer.quantization(value)?;
        let dequantize = |integer: f64| (integer - quantization.zero_points[0] as f64) as f32 * quantization.scales[0];
        let (least, greatest) = quantization.dtype.range();
        ranges.push(Range {
            name: quantizer.layers.name(value).into(),
            seen: *extremes,
            chosen: [dequantize(least), dequantize(greatest)],
            histogram: histogram.chunks(BINS / BINS_SHOWN).map(|counts| counts.iter().sum()).collect(),
        });
    }
    Ok(ranges)
}

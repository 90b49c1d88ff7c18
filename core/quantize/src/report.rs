//! What a quantization cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{Node, Result, ValueId};

use crate::Method;
use crate::quantizer::Quantizer;
use crate::ranges::{BINS, Statistics};

const BINS_SHOWN: usize = 64;

/// All ratios are of signal to noise, in decibels, and are measured only if there are samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub source_bytes: u64,
    pub result_bytes: u64,
    pub samples: usize,
    /// The GPU that ran them.
    pub gpu: Option<String>,
    /// The one that chose the ranges, if any were chosen.
    pub method: Option<Method>,
    /// Each output's ratio in the written file, as read back, against the source. One with no signal has none.
    pub outputs: BTreeMap<String, f64>,
    pub layers: Vec<Layer>,
    pub tensors: Vec<Range>,
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub node: String,
    pub op: String,
    /// The source's nodes that are fused into it.
    pub fused: Vec<String>,
    pub is_kept: bool,
    /// With this layer alone quantized.
    pub alone: Option<f64>,
    pub accumulated: Option<f64>,
    /// The name of its result among the tensors.
    pub tensor: String,
}

impl Layer {
    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        self.fused.iter().chain([&self.node])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub name: String,
    /// The least and the greatest value seen, with zero among them.
    pub seen: [f32; 2],
    /// Those of the grid.
    pub chosen: [f32; 2],
    /// Of the values other than zero, over `seen`.
    pub histogram: Vec<u64>,
}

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

pub(crate) fn layers(quantizer: &Quantizer, ratios: Option<&[[f64; 2]]>) -> Vec<Layer> {
    let layer = |(at, (name, node)): (usize, (&str, &Node))| Layer {
        node: name.into(),
        op: node.op.name().into(),
        fused: vec![],
        is_kept: quantizer.kept.contains(name),
        alone: ratios
            .map(|own| own[at][0])
            .filter(|_| !quantizer.kept.contains(name) && node.op.defined_symbols().is_empty()),
        accumulated: ratios.map(|own| own[at][1]),
        tensor: quantizer.layers.name(node.results[0]).into(),
    };
    quantizer.layers.ends().into_iter().enumerate().map(layer).collect()
}

pub(crate) fn tensors(quantizer: &Quantizer, statistics: &BTreeMap<ValueId, Statistics>) -> Result<Vec<Range>> {
    let range = |(&value, own): (&ValueId, &Statistics)| {
        let quantization = quantizer.quantization(value)?;
        let name = quantizer.layers.name(value).into();
        let chosen = <[f64; 2]>::from(quantization.dtype.range())
            .map(|end| (end - quantization.zeros[0] as f64) as f32 * quantization.scales[0]);
        let histogram = own.histogram.chunks(BINS / BINS_SHOWN).map(|counts| counts.iter().sum()).collect();
        Ok(Range { name, seen: own.extremes, chosen, histogram })
    };
    statistics.iter().map(range).collect()
}

//! What a quantization cost, and the known causes of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::layers::{Layers, Role};
use super::quantizer::Quantizer;
use super::ranges::{BINS, Statistics};
use super::{Method, Mode, weights};
use crate::Result;
use crate::ir::{Node, ValueId};
use crate::prim::Prim;

const BINS_SHOWN: usize = 64;
/// A part of a concatenation that is this many times narrower than the whole loses three bits.
const NARROW: f32 = 8.0;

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
    /// Each output's ratio in the written file, as read back, against the source.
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
    /// One of mask, concat, bias, float16, float, noise, random and device.
    pub kind: String,
    pub node: Option<String>,
    pub message: String,
}

impl Cause {
    pub(crate) fn new(kind: &str, node: Option<&str>, message: impl Into<String>) -> Self {
        Self { kind: kind.into(), node: node.map(Into::into), message: message.into() }
    }
}

pub(super) fn layers(quantizer: &Quantizer, ratios: Option<&[[f64; 2]]>) -> Vec<Layer> {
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

pub(super) fn tensors(quantizer: &Quantizer, statistics: &BTreeMap<ValueId, Statistics>) -> Result<Vec<Range>> {
    let range = |(&value, own): (&ValueId, &Statistics)| {
        let (grid, name) = (quantizer.grid(value)?, quantizer.layers.name(value).into());
        let chosen =
            <[f64; 2]>::from(grid.dtype.range()).map(|end| (end - grid.zeros[0] as f64) as f32 * grid.scales[0]);
        let histogram = own.histogram.chunks(BINS / BINS_SHOWN).map(|counts| counts.iter().sum()).collect();
        Ok(Range { name, seen: own.extremes, chosen, histogram })
    };
    statistics.iter().map(range).collect()
}

pub(super) fn causes(quantizer: &Quantizer, statistics: &BTreeMap<ValueId, Statistics>) -> Vec<Cause> {
    let (layers, mut causes) = (quantizer.layers, vec![]);
    for &node in &layers.nodes {
        let name = layers.layer_of(node);
        let mut note = |kind: &str, message: String| causes.push(Cause::new(kind, Some(name), message));
        if let Some(result) = node.results.first().filter(|own| layers.masks.starts.contains(own)) {
            let remedy = match layers.masks.padded.contains(result) {
                true => "it pads with the lowest value of its input's range instead",
                false => "the nodes from here to where the mask takes effect stay in float",
            };
            note("mask", format!("Its constant is a mask's, and would stretch the range, so {remedy}."));
        } else if is_left_in_float(layers, node) {
            note("float", format!("This {} stays in float, for want of an integer kernel.", node.op.name()));
        }
        let overflows = |&own: &ValueId| layers.graph.constant(own).is_some_and(weights::overflows_float16);
        if layers.scheme.mode == Mode::Float16 && node.operands.iter().any(overflows) {
            note("float16", "A constant of it would overflow float16, and stays float32.".into());
        }
        if quantizer.kept.contains(name) {
            continue;
        }
        if layers.role(node) == Some(&Role::Weighted) && quantizer.widened.borrow().contains(name) {
            note("bias", "Its bias would overflow 32 bits, so its weights have coarser steps than they need.".into());
        }
        let width = |value: &ValueId| Some(statistics.get(value)?.width()).filter(|own| *own > 0.0);
        if let (Prim::Concat(_), Some(whole)) = (&node.op, node.results.first().and_then(width)) {
            let times = node.operands.iter().filter_map(width).map(|part| whole / part).fold(0.0, f32::max);
            if times >= NARROW {
                note(
                    "concat",
                    format!("It joins tensors of very different scales: one spans 1/{times:.0} of the range."),
                );
            }
        }
    }
    causes.dedup_by(|a, b| (&a.kind, &a.node) == (&b.kind, &b.node));
    causes
}

fn is_left_in_float(layers: &Layers, node: &Node) -> bool {
    let computes = !matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_) | Prim::Cast(_)) && !layers.moves(node);
    let has_floats = layers.variables(node).into_iter().any(|own| layers.is_float(own));
    layers.scheme.mode.needs_ranges()
        && (computes && has_floats && node.results.iter().any(|&own| layers.is_float(own)))
        && layers.role_of(node).is_none()
}

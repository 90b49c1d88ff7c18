//! The known causes of a poor result, and whatever else a reader of the report's figures must know.

use std::collections::{BTreeMap, HashSet};

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Node, ValueId, list};

use crate::layers::Layers;
use crate::naming::{MainNodes, main_node};
use crate::noise::Noise;
use crate::quantizer::Quantizer;
use crate::ranges::Statistics;
use crate::scheme::Role;
use crate::{Cause, Io, Mode, recurrent_integers, weights};

/// A part of a concatenation that is this many times narrower than the whole loses three bits.
const NARROW: f32 = 8.0;
/// An output whose signal-to-noise ratio is below this many decibels is largely noise.
pub const LEAST_USEFUL: f64 = 10.0;
/// A message names no more layers than this.
pub const MOST_NAMED: usize = 5;

/// The causes that lie with single layers. Each layer has each kind at most once.
pub fn of_nodes(quantizer: &Quantizer, statistics: &BTreeMap<ValueId, Statistics>) -> Vec<Cause> {
    let layers = quantizer.layers;
    let mut causes = vec![];
    let mut noted = HashSet::new();
    for node in layers.producers() {
        let layer = layers.layer_of(node);
        let mut note = |kind: &'static str, message: String| {
            if noted.insert((kind, layer)) {
                causes.push(Cause::new(kind, Some(layer), message));
            }
        };
        if let Some((kind, message)) = why_in_float(layers, node) {
            note(kind, message);
        }
        let overflows = |&operand: &ValueId| layers.graph.constant(operand).is_some_and(weights::overflows_float16);
        if layers.scheme.mode == Mode::Float16 && node.operands.iter().any(overflows) {
            note("float16", "A constant of it would overflow float16, and stays float32.".into());
        }

        if quantizer.kept.contains(layer) {
            continue;
        }
        let Some(role) = layers.role(node) else { continue };
        for (kind, coarsened) in [("bias", &quantizer.coarsened_for_bias), ("sum", &quantizer.coarsened_for_sum)] {
            if *role == Role::Weighted && coarsened.borrow().contains(layer) {
                let message =
                    format!("Its {kind} would overflow 32 bits, so its weights have coarser steps than they need.");
                note(kind, message);
            }
        }
        if *role == Role::Recurrent && recurrent_integers::is_fused(quantizer, node).is_ok_and(|is_fused| !is_fused) {
            let steps = &layers.graph.ty(node.operands[0]).dims[0];
            note("unrolled", format!("Each of its {steps} steps became some 20 integer ops, which share the weights."));
        }
        if matches!(node.op, Prim::Concat(_))
            && let Some(times) = narrowest_part(node, statistics)
            && times >= NARROW
        {
            note("concat", format!("It joins tensors of very different scales: one spans 1/{times:.0} of the range."));
        }
    }
    causes
}

/// How many times narrower than a concatenation's range the narrowest of its operands' is.
fn narrowest_part(concat: &Node, statistics: &BTreeMap<ValueId, Statistics>) -> Option<f32> {
    let width = |value: &ValueId| statistics.get(value).map(Statistics::bin_width).filter(|&width| width > 0.0);
    let whole = width(&concat.results[0])?;
    Some(concat.operands.iter().filter_map(width).map(|part| whole / part).fold(0.0, f32::max))
}

/// The kind of cause, and its message, for a node that is not quantized as others are.
fn why_in_float(layers: &Layers, node: &Node) -> Option<(&'static str, String)> {
    let Layers { graph, scheme, positions, .. } = layers;
    let result = node.results[0];
    if layers.masks.starts.contains(&result) {
        let remedy = if layers.masks.padded.contains(&result) {
            "it pads with the lowest value of its input's range instead"
        } else {
            "the nodes from here to where the mask takes effect stay in float"
        };
        return Some(("mask", format!("Its constant is a mask's, and would stretch the range, so {remedy}.")));
    }
    let computes = !matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_) | Prim::Cast(_)) && !layers.moves(node);
    let reads_floats = layers.variables(node).into_iter().any(|operand| layers.is_float(operand));
    let gives_floats = node.results.iter().any(|&result| layers.is_float(result));
    let is_in_scope = !scheme.only_products || (node.op.is_product() && layers.has_weights(node));
    let would_round = scheme.mode.needs_ranges() && is_in_scope && computes && reads_floats && gives_floats;
    let keeps_weights =
        weights::would_round_positions(graph, positions, node, *scheme) && weights::has_weights(graph, node, *scheme);
    if keeps_weights || (would_round && layers.would_round_positions(node)) {
        Some(("position", "It computes with sizes, indices or coordinates, which stay in float.".into()))
    } else if would_round && layers.long_sums.contains(&result) {
        Some(("sum", "It stays in float, since a sum here or just after it could overflow 32 bits.".into()))
    } else if would_round && scheme.is_tabled() && layers.in_formulas.contains(&result) {
        Some((
            "table",
            "It has no integer kernel. Between integer ops it becomes a table, and else stays in float.".into(),
        ))
    } else if would_round && layers.integer_role(node).is_none() {
        Some(("float", format!("This {} stays in float, for want of an integer kernel.", node.op.name())))
    } else {
        None
    }
}

/// The inputs and outputs that did not get the integer type that was asked for.
pub fn of_ports(layers: &Layers, io: Io) -> Option<Cause> {
    let ports = layers.graph.given_inputs().iter().chain(layers.graph.given_outputs());
    let with_positions = ports.filter(|port| layers.is_float(port.value) && layers.positions.contains(port.value));
    let names: Vec<&String> = with_positions.map(|port| &port.name).collect();
    let message = format!("These hold sizes, indices or coordinates, so they stay float: {}.", list(&names));
    (io != Io::Float && !names.is_empty()).then(|| Cause::new("position", None, message))
}

/// The layers that a saved calibration has no ranges for.
pub fn of_recipe(unmeasured: &HashSet<String>, main_nodes: &MainNodes) -> Option<Cause> {
    let mut names: Vec<&str> = unmeasured.iter().map(|layer| main_node(main_nodes, layer)).collect();
    names.sort_unstable();
    names.truncate(MOST_NAMED);
    let message = format!(
        "The recipe has no ranges for {} of the layers, such as {}, so they stay in float. Give calibration data to \
         quantize them.",
        unmeasured.len(),
        list(&names)
    );
    (!names.is_empty()).then(|| Cause::new("recipe", None, message))
}

/// A ratio is high for no good reason if little or nothing was quantized.
pub fn of_what_is_left(quantizer: &Quantizer, quantized: &Graph) -> Option<Cause> {
    let layers = quantizer.layers;
    if layers.members().all(|(node, _)| quantizer.kept.contains(layers.layer_of(node))) {
        let reason = match layers.members().next() {
            Some(_) => "every layer is kept in float",
            None => "the model has no op or weight that this mode takes",
        };
        return Some(Cause::new("nothing", None, format!("Nothing was quantized: {reason}.")));
    }
    let mut counts = WeightCounts::default();
    counts.add(quantized, layers.scheme.mode);
    if counts.left <= counts.shrunk || !quantizer.kept.is_empty() {
        return None;
    }
    let percent = 100 * counts.left / (counts.left + counts.shrunk);
    Some(Cause::new("weights", None, format!("{percent}% of the weights were not quantized.")))
}

/// How many elements of large float constants are left as they were, and how many are shrunk.
#[derive(Default)]
struct WeightCounts {
    left: u64,
    shrunk: u64,
}

impl WeightCounts {
    fn add(&mut self, graph: &Graph, mode: Mode) {
        for node in graph.live_nodes() {
            if let Prim::Const(constant) = &node.op
                && constant.dtype().is_float()
                && constant.count() >= weights::FEWEST_ELEMENTS
            {
                let stored = constant.stored_form().map_or(constant.dtype(), |stored_form| stored_form.values.dtype());
                if constant.is_quantized() || (stored == DType::F16 && mode == Mode::Float16) {
                    self.shrunk += constant.count();
                } else {
                    self.left += constant.count();
                }
            }
            for region in node.op.regions() {
                self.add(region, mode);
            }
        }
    }
}

/// For a model that brings its ranges from training, the layers that lack some.
pub fn of_trained(graph: &Graph) -> Vec<Cause> {
    let nodes = graph.live_nodes();
    let quantizes = nodes.iter().filter(|node| matches!(node.op, Prim::Quantize(_)));
    let rounded: HashSet<ValueId> = quantizes.map(|node| node.operands[0]).collect();
    let is_quantized_value = |value: ValueId| match graph.producer(value).map(|node| &node.op) {
        Some(Prim::Const(constant)) => constant.is_quantized(),
        op => matches!(op, Some(Prim::Dequantize(_))),
    };
    let is_in_float = |node: &&Node| {
        if !node.op.is_product() {
            return false;
        }
        let has_quantized_operands = node.operands[..2].iter().all(|&operand| is_quantized_value(operand));
        !has_quantized_operands || !rounded.contains(&node.results[0])
    };
    let message = "It stays in float, since the model lacks a range for it. Give calibration data to quantize it.";
    nodes.into_iter().filter(is_in_float).map(|node| Cause::new("float", Some(&node.origin), message)).collect()
}

/// What the outputs' `ratios` do not say by themselves.
pub fn of_outputs(noise: &BTreeMap<String, Noise>, ratios: &BTreeMap<String, f64>, remedy: &str) -> Vec<Cause> {
    let mut causes = vec![];
    if ratios.values().any(|&ratio| ratio < LEAST_USEFUL) {
        causes.push(Cause::new("noise", None, format!("An output is largely noise. {remedy}")));
    }
    for (name, noise) in noise {
        if noise.is_silent() {
            let message =
                format!("The output \"{name}\" is zero, empty or not finite on every sample, so it has no ratio.");
            causes.push(Cause::new("silent", None, message));
        } else if let Some(ratio) = noise.decibels_about_the_mean()
            && ratio < LEAST_USEFUL
            && noise.decibels() >= LEAST_USEFUL
        {
            let message =
                format!("The output \"{name}\" owes its ratio to its mean. What varies in it has {ratio:.1} dB.");
            causes.push(Cause::new("offset", None, message));
        }
    }
    causes
}

//! Cross-layer equalisation, after Nagel et al.: <https://arxiv.org/abs/1906.04721>.
//!
//! A channel that one layer produces can be scaled up, and the next layer's weights for it down, without changing what
//! the two compute. Small channels then use more of the one range that their tensor is quantized to.

use std::collections::{BTreeMap, HashMap};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Binary, PadMode, Prim, Reduction, Unary};
use tensorlathe_ir::{Graph, Node, Port, Result, Tensor};

use crate::calibrate::{by_channel, channel_axis, greatest_of_each};
use crate::layers::Layers;
use crate::probe::{Bench, Probe, Replay};
use crate::scheme::Role;
use crate::weights::peaks;

/// A channel that calibration finds small may not always be, so none is scaled up more than this.
const MOST_GAIN: f32 = 16.0;

/// A layer with weights, and all such layers that read its channels.
struct Pair<'a> {
    producer: &'a Node,
    consumers: Vec<&'a Node>,
}

/// What to divide each producer's channels by, under the name of its result.
pub async fn factors(layers: &Layers<'_>, bench: &Bench<'_>) -> Result<BTreeMap<String, Vec<f32>>> {
    let pairs = pairs(layers);
    let mut factors = BTreeMap::new();
    for (pair, channel_peaks) in pairs.iter().zip(measure_peaks(layers, &pairs, bench).await?) {
        let name = layers.name(pair.producer.results[0]).to_string();
        factors.insert(name, choose_factors(layers.graph, pair, &channel_peaks)?);
    }
    Ok(factors)
}

/// The graph with each producer's channels divided by their factors, and its consumers' weights multiplied by them.
pub fn applied(layers: &Layers, factors: &BTreeMap<String, Vec<f32>>) -> Result<Graph> {
    let graph = layers.graph;
    // Both go by a node's result. A node may be the consumer in one pair and the producer in the next.
    let mut output_factors = HashMap::new();
    let mut input_factors = HashMap::new();
    for Pair { producer, consumers } in pairs(layers) {
        let Some(factors) = factors.get(layers.name(producer.results[0])) else { continue };
        let has_one_each = graph.ty(producer.operands[1]).dims.last() == Some(&factors.len().into());
        let are_positive = factors.iter().all(|factor| factor.is_normal() && *factor > 0.0);
        ensure!(has_one_each && are_positive, "the factors of \"{}\" do not fit it", producer.origin);
        output_factors.insert(producer.results[0], factors);
        input_factors.extend(consumers.iter().map(|consumer| (consumer.results[0], factors)));
    }

    let b = &Builder::after(graph);
    let copy = Replay::new(b, layers, |node, operands| {
        let Some(result) = node.results.first() else { return Ok(None) };
        let mut operands = operands.to_vec();
        if let Some(factors) = input_factors.get(result) {
            let shape = b.ty(operands[1]).shape().unwrap_or_default();
            let per_weight = channels_read(node, &shape).into_iter().map(|channel| factors[channel]).collect();
            operands[1] = b.mul(operands[1], b.constant(Tensor::new(&shape[shape.len() - 2..], per_weight)?))?;
        }
        if let Some(&factors) = output_factors.get(result) {
            let factors = b.constant(Tensor::new(&[factors.len()], factors.clone())?);
            for weights_or_bias in &mut operands[1..] {
                *weights_or_bias = b.div(*weights_or_bias, factors)?;
            }
        }
        b.emit_all(node.op.clone(), &operands).map(Some)
    })?;
    let outputs = graph.outputs.iter().map(|port| Port { value: copy[port.value], ..port.clone() });
    let mut equalised = b.finish(outputs.collect());
    equalised.states = graph.states.clone();
    Ok(equalised)
}

fn pairs<'a>(layers: &Layers<'a>) -> Vec<Pair<'a>> {
    let producers = layers.nodes.iter().copied().filter(|node| has_float_weights(layers, node) && !is_capped(node));
    producers.filter_map(|producer| pair_of(layers, producer)).collect()
}

fn has_float_weights(layers: &Layers, node: &Node) -> bool {
    layers.role(node) == Some(&Role::Weighted)
        && layers.graph.constant(node.operands[1]).is_some_and(|weights| weights.stored_form().is_none())
}

/// A ReLU6 clips at 6 however a channel is scaled, so scaling would change its result.
fn is_capped(node: &Node) -> bool {
    match &node.op {
        Prim::Conv(op) => op.activation == Activation::Relu6,
        Prim::MatMul(op) => op.activation == Activation::Relu6,
        _ => false,
    }
}

/// Follows a layer's result to the layers with weights that read it. There is no pair if it reaches anything that
/// would notice its channels being scaled.
fn pair_of<'a>(layers: &Layers<'a>, producer: &'a Node) -> Option<Pair<'a>> {
    let graph = layers.graph;
    let axis = channel_axis(&producer.op, graph.ty(producer.results[0]).rank());
    let mut consumers = vec![];
    let mut pending = producer.results.clone();
    while let Some(value) = pending.pop() {
        if layers.is_output(value) {
            return None;
        }
        for &consumer in &layers.consumers[value.index()] {
            if layers.variables(consumer) != [value] || consumer.operands[0] != value {
                return None;
            }
            if has_float_weights(layers, consumer) && channel_axis(&consumer.op, graph.ty(value).rank()) == axis {
                consumers.push(consumer);
            } else if passes_scale_on(graph, consumer, axis) {
                pending.push(consumer.results[0]);
            } else {
                return None;
            }
        }
    }
    Some(Pair { producer, consumers })
}

/// Whether scaling a channel of a node's operand by a positive factor scales that channel of its result alike.
fn passes_scale_on(graph: &Graph, node: &Node, axis: usize) -> bool {
    match &node.op {
        Prim::Unary(Unary::Relu | Unary::LeakyRelu(_)) | Prim::Binary(Binary::PRelu) => true,
        Prim::Pool(op) => op.window.layout.channel_axis(graph.ty(node.operands[0]).rank()) == axis,
        Prim::Reduce(op) => op.kind != Reduction::Prod && !op.axes.contains(&axis),
        Prim::Pad(op) => {
            op.pads[axis] == (0.into(), 0.into())
                && (op.mode != PadMode::Constant || graph.splat(node.operands[1]) == Some(0.0))
        }
        _ => false,
    }
}

/// A filter's last two axes are `[inputs, outputs]`. For each element of those, this gives the channel that it reads.
fn channels_read(node: &Node, filter_shape: &[usize]) -> Vec<usize> {
    let groups = match &node.op {
        Prim::Conv(op) => op.groups as usize,
        Prim::ConvTranspose(op) => op.groups as usize,
        _ => 1,
    };
    let inputs_per_group = filter_shape[filter_shape.len() - 2];
    let outputs = filter_shape[filter_shape.len() - 1];
    let channel_read = |element: usize| {
        let input = element / outputs;
        let group = element % outputs / (outputs / groups);
        group * inputs_per_group + input
    };
    (0..inputs_per_group * outputs).map(channel_read).collect()
}

/// For each pair, the greatest magnitude that each of its producer's channels reaches on the samples.
async fn measure_peaks(layers: &Layers<'_>, pairs: &[Pair<'_>], bench: &Bench<'_>) -> Result<Vec<Vec<f32>>> {
    let b = &Builder::after(layers.graph);
    let copy = Replay::unchanged(b, layers)?;
    let mut reductions = vec![];
    for Pair { producer, .. } in pairs {
        let magnitudes = b.unary(Unary::Abs, copy[producer.results[0]])?;
        reductions.push(by_channel(b, Reduction::Max, producer, magnitudes)?);
    }
    greatest_of_each(Probe::new(b, layers.graph, &copy, reductions, bench)?, bench).await
}

/// Shares each channel's loss of precision between the producer's result and the consumers' weights.
fn choose_factors(graph: &Graph, pair: &Pair, channel_peaks: &[f32]) -> Result<Vec<f32>> {
    // How much of their output channel's range the weights that read each channel use, at most.
    let mut usages = vec![0.0f32; channel_peaks.len()];
    let mut is_depthwise = true;
    for consumer in &pair.consumers {
        let Some(filter) = graph.constant(consumer.operands[1]) else { continue };
        let shape = filter.shape();
        let weights = filter.tensor()?;
        let channels = channels_read(consumer, shape);
        let output_peaks = peaks(filter, shape.len() - 1)?;
        for (index, weight) in weights.words::<f32>().iter().enumerate() {
            let channel = channels[index % channels.len()];
            usages[channel] = usages[channel].max(weight.abs() / output_peaks[index % output_peaks.len()]);
        }
        is_depthwise &= shape[shape.len() - 2] == 1;
    }

    // A depthwise filter has a scale for each channel, and so loses nothing.
    let ideal_factor = |(&peak, usage): (&f32, f32)| if is_depthwise { peak } else { (peak / usage.max(1e-3)).sqrt() };
    let ideal_factors: Vec<f32> = channel_peaks.iter().zip(usages).map(ideal_factor).collect();

    // Only the factors' ratios matter, so they are all scaled until the largest channel stays as large.
    let largest_peak = channel_peaks.iter().copied().fold(1e-30, f32::max);
    let new_peaks = channel_peaks.iter().zip(&ideal_factors).map(|(peak, factor)| peak / factor);
    let growth = new_peaks.map(|peak| peak / largest_peak).fold(1e-30, f32::max);
    Ok(ideal_factors.iter().map(|factor| (factor * growth).clamp(1.0 / MOST_GAIN, MOST_GAIN)).collect())
}

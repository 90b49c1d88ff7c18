//! Measures how far quantized tensors lie from the float ones, by running both graphs on the samples.

use std::collections::{BTreeMap, HashMap};

use tensorlathe_builder::Builder;
use tensorlathe_ir::{Node, Port, Result, ValueId};

use crate::classes::{Agreement, MOST_CLASSIFIED, Tallies};
use crate::layers::Layers;
use crate::noise::{Noise, add_each};
use crate::probe::{Bench, Probe, Replay};
use crate::quantizer::Quantizer;

/// Errors are measured on no more samples than this, taken evenly from all.
pub const MOST_SAMPLES: usize = 32;

/// The signal-to-noise ratios of a layer's result, in decibels.
#[derive(Clone, Copy)]
pub struct LayerRatios {
    /// With this layer alone quantized.
    pub alone: f64,
    /// With all layers quantized.
    pub accumulated: f64,
}

/// The outputs by which a quantization is judged: the floats, if there are any.
pub fn judged_outputs<'a>(layers: &Layers<'a>) -> Vec<&'a Port> {
    let outputs = layers.graph.given_outputs();
    let has_floats = outputs.iter().any(|port| layers.is_float(port.value));
    outputs.iter().filter(|port| layers.is_float(port.value) || !has_floats).collect()
}

/// The noise of each output that is judged, by name.
pub async fn of_outputs(quantizer: &Quantizer<'_>, bench: &Bench<'_>) -> Result<BTreeMap<String, Noise>> {
    let ports = judged_outputs(quantizer.layers);
    let values: Vec<ValueId> = ports.iter().map(|port| port.value).collect();
    let mut exact = float_probe(quantizer.layers, &values, bench)?;
    let mut rough = quantized_probe(quantizer, &values, bench)?;
    let mut noises = vec![Noise::default(); values.len()];
    for sample in bench.samples.at_most(MOST_SAMPLES) {
        let sample = sample?;
        add_each(&mut noises, &exact.run(&sample, &[]).await?, &rough.run(&sample, &[]).await?);
    }
    Ok(ports.iter().map(|port| port.name.clone()).zip(noises).collect())
}

/// How often the quantized graph picks the float one's class, if an output holds classes.
pub async fn top_class(quantizer: &Quantizer<'_>, bench: &Bench<'_>) -> Result<Option<Agreement>> {
    let graph = quantizer.layers.graph;
    let mut tallies = Tallies::new(graph);
    if tallies.is_empty() {
        return Ok(None);
    }
    let values: Vec<ValueId> = graph.given_outputs().iter().map(|port| port.value).collect();
    let mut exact = float_probe(quantizer.layers, &values, bench)?;
    let mut rough = quantized_probe(quantizer, &values, bench)?;
    for sample in bench.samples.at_most(MOST_CLASSIFIED) {
        let sample = sample?;
        let exact_outputs = exact.run(&sample, &[]).await?;
        for (position, rough_output) in rough.run(&sample, &[]).await?.iter().enumerate() {
            tallies.add(&sample, position, &exact_outputs[position], rough_output);
        }
        if tallies.is_empty() {
            break;
        }
    }
    Ok(tallies.worst().map(|tally| tally.agreement))
}

/// The ratios of each layer, in the order of `Layers::ends`.
pub async fn of_layers(quantizer: &Quantizer<'_>, bench: &Bench<'_>) -> Result<Vec<LayerRatios>> {
    let layers = quantizer.layers;
    let results: Vec<ValueId> = layers.ends().into_iter().map(|(_, node)| measured_result(layers, node)).collect();
    let mut exact_and_alone = isolating_probe(quantizer, &results, bench)?;
    let mut rough = quantized_probe(quantizer, &results, bench)?;
    let mut alone_noises = vec![Noise::default(); results.len()];
    let mut accumulated_noises = alone_noises.clone();
    for sample in bench.samples.at_most(MOST_SAMPLES) {
        let sample = sample?;
        let tensors = exact_and_alone.run(&sample, &[]).await?;
        let (exact, alone) = tensors.split_at(results.len());
        add_each(&mut alone_noises, exact, alone);
        add_each(&mut accumulated_noises, exact, &rough.run(&sample, &[]).await?);
    }
    let ratios = |(alone, accumulated): (Noise, Noise)| LayerRatios {
        alone: alone.decibels(),
        accumulated: accumulated.decibels(),
    };
    Ok(alone_noises.into_iter().zip(accumulated_noises).map(ratios).collect())
}

/// A node is judged by its last float result.
fn measured_result(layers: &Layers, node: &Node) -> ValueId {
    node.results.iter().copied().rfind(|&result| layers.is_float(result)).unwrap_or(node.results[0])
}

fn float_probe<'a>(layers: &Layers, values: &[ValueId], bench: &'a Bench) -> Result<Probe<'a>> {
    let b = &Builder::after(layers.graph);
    let copy = Replay::unchanged(b, layers)?;
    Probe::new(b, layers.graph, &copy, copy.each(values), bench)
}

fn quantized_probe<'a>(quantizer: &Quantizer, values: &[ValueId], bench: &'a Bench) -> Result<Probe<'a>> {
    let layers = quantizer.layers;
    let b = &Builder::after(layers.graph);
    let copy = Replay::new(b, layers, |node, operands| quantizer.simulate(b, node, operands))?;
    Probe::new(b, layers.graph, &copy, copy.each(values), bench)
}

/// A run gives `values` in float, and then each again as its layer computes it when quantized, from exact inputs.
fn isolating_probe<'a>(quantizer: &Quantizer, values: &[ValueId], bench: &'a Bench) -> Result<Probe<'a>> {
    let layers = quantizer.layers;
    let b = &Builder::after(layers.graph);
    let copy = Replay::unchanged(b, layers)?;
    // Each result of a quantized node, with that node's layer.
    let mut simulated = HashMap::<ValueId, (&str, ValueId)>::new();
    // A second run of a node that finds sizes could find others.
    for (node, _) in layers.members().filter(|(node, _)| node.op.defined_symbols().is_empty()) {
        let layer = layers.layer_of(node);
        let within_layer = |operand: &ValueId| match simulated.get(operand) {
            Some(&(producing_layer, rough)) if producing_layer == layer => rough,
            _ => copy[*operand],
        };
        let operands: Vec<ValueId> = node.operands.iter().map(within_layer).collect();
        let rough_results = quantizer.simulate(b, node, &operands)?.unwrap_or_default();
        for (&result, rough) in node.results.iter().zip(rough_results) {
            simulated.insert(result, (layer, rough));
        }
    }
    let mut outputs = copy.each(values);
    outputs.extend(values.iter().map(|value| simulated.get(value).map_or(copy[*value], |&(_, rough)| rough)));
    Probe::new(b, layers.graph, &copy, outputs, bench)
}

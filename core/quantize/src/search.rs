//! Chooses few layers to keep in float, so that the outputs reach a signal-to-noise ratio.
//!
//! A choice is a flag for each candidate layer, which is true if the layer is quantized.

use std::collections::HashMap;

use tensorlathe_autodiff::backward;
use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Random, Reduction, Unary};
use tensorlathe_ir::{DType, Mark, Node, Result, Tensor, Type, ValueId};

use crate::errors::judged_outputs;
use crate::noise::{Noise, add_each};
use crate::probe::{Bench, Probe, Replay};
use crate::quantizer::Quantizer;

/// Each layer's harm is told from this many samples.
const FEW_SAMPLES: usize = 8;
/// A mix of precisions goes by the harms themselves, and not only by their order, so they are told from this many.
const SAMPLES_FOR_HARMS: usize = 32;
/// Whether a choice reaches the goal is told from this many.
const MOST_SAMPLES: usize = 64;
/// With more layers than this, gradients tell their harm in fewer runs than trying each does.
const FEW_LAYERS: usize = 24;
/// The search aims this many decibels higher, since other inputs fare worse than those that set the ranges.
const MARGIN: f64 = 1.0;
/// No more of the kept layers than this are tried quantized again.
const MOST_RETRIES: usize = 16;

/// The names of the layers to keep in float, besides those that the quantizer keeps.
///
/// It keeps the most harmful layers first, and then gives back each that can be spared.
pub async fn layers_to_keep(quantizer: &Quantizer<'_>, min_snr: f64, bench: &Bench<'_>) -> Result<Vec<String>> {
    let mut candidates = vec![];
    let mut kept = vec![];
    for (name, last_node) in quantizer.layers.ends().into_iter().filter(|(name, _)| !quantizer.kept.contains(*name)) {
        if last_node.op.defined_symbols().is_empty() {
            candidates.push(name);
        } else {
            // A node that finds sizes cannot run twice, so it can have no switch.
            kept.push(name.to_string());
        }
    }
    if candidates.is_empty() {
        return Ok(kept);
    }
    let count = candidates.len();
    let goal = min_snr + MARGIN;
    let quantizer = quantizer.keeping(&kept);
    let expected_trials = MOST_RETRIES / 2 + count.ilog2() as usize;
    bench.expect(count.min(FEW_LAYERS) * FEW_SAMPLES + 2 * MOST_SAMPLES * expected_trials);
    let mut trials = Trials::new(&quantizer, &candidates, bench)?;
    if trials.reaches(&vec![true; count], goal).await? {
        return Ok(kept);
    }

    let ratios_alone = match estimates_if_quicker(&quantizer, &candidates, bench).await {
        Some(ratios) => ratios,
        None => trials.ratios_alone(count, FEW_SAMPLES).await?,
    };
    let mut worst_first: Vec<usize> = (0..count).collect();
    worst_first.sort_by(|&a, &b| ratios_alone[a].total_cmp(&ratios_alone[b]));
    let kept_count = trials.fewest_to_keep(&worst_first, goal).await?;
    let mut choice = all_but(&worst_first[..kept_count], count);

    // The last layer that was kept is needed, and so is any that misses the goal by itself.
    let maybe_spare = worst_first[..kept_count - 1].iter().rev().filter(|&&layer| ratios_alone[layer] > goal);
    for &layer in maybe_spare.take(MOST_RETRIES) {
        choice[layer] = true;
        if !trials.reaches(&choice, goal).await? {
            choice[layer] = false;
        }
    }
    kept.extend((0..count).filter(|&layer| !choice[layer]).map(|layer| candidates[layer].to_string()));
    Ok(kept)
}

/// The squared error that each layer alone leaves in the outputs, as a share of their energy.
pub async fn harms_by_layer(quantizer: &Quantizer<'_>, bench: &Bench<'_>) -> Result<HashMap<String, f64>> {
    let ends = quantizer.layers.ends().into_iter().filter(|(name, _)| !quantizer.kept.contains(*name));
    let (with_switch, without): (Vec<_>, Vec<_>) = ends.partition(|(_, node)| node.op.defined_symbols().is_empty());
    let candidates: Vec<&str> = with_switch.into_iter().map(|(name, _)| name).collect();
    if candidates.is_empty() {
        return Ok(HashMap::new());
    }
    let trial_runs = (candidates.len() + 1) * bench.samples.count.min(SAMPLES_FOR_HARMS);
    bench.expect(if candidates.len() > FEW_LAYERS { MOST_SAMPLES } else { trial_runs });
    let quantizer = quantizer.keeping(&without.into_iter().map(|(name, _)| name.into()).collect::<Vec<_>>());
    let ratios = match estimates_if_quicker(&quantizer, &candidates, bench).await {
        Some(ratios) => ratios,
        None => Trials::new(&quantizer, &candidates, bench)?.ratios_alone(candidates.len(), SAMPLES_FOR_HARMS).await?,
    };
    Ok(candidates.into_iter().zip(ratios).map(|(name, ratio)| (name.into(), 10f64.powf(-ratio / 10.0))).collect())
}

/// Gradients fail on some models, and trying each layer must then do instead.
async fn estimates_if_quicker(quantizer: &Quantizer<'_>, candidates: &[&str], bench: &Bench<'_>) -> Option<Vec<f64>> {
    if candidates.len() > FEW_LAYERS { estimate_ratios(quantizer, candidates, bench).await.ok() } else { None }
}

/// The choice that quantizes each of `count` layers but those that are `kept`.
fn all_but(kept: &[usize], count: usize) -> Vec<bool> {
    let mut choice = vec![true; count];
    for &layer in kept {
        choice[layer] = false;
    }
    choice
}

/// A choice as the input of a `Switched` graph.
fn switch_settings(choice: &[bool]) -> Result<Tensor> {
    Tensor::new(&[choice.len()], choice.iter().map(|&is_quantized| f32::from(u8::from(is_quantized))).collect())
}

/// A copy of the graph with a switch for each candidate layer, so that one session serves every choice.
struct Switched {
    copy: Replay,
    /// The added input, which has a 1 for each layer that is quantized and a 0 for each other.
    switches: ValueId,
    /// Those that are judged, in the copy.
    outputs: Vec<ValueId>,
}

impl Switched {
    fn new(b: &Builder, quantizer: &Quantizer, candidates: &[&str]) -> Result<Self> {
        let layers = quantizer.layers;
        // The input is added at the first node, so that it comes after the graph's.
        let mut switches = None;
        let copy = Replay::new(b, layers, |node, operands| {
            let add_input = || b.input("switches", Type::new(DType::F32, vec![candidates.len().into()]));
            let switches = *switches.get_or_insert_with(add_input);
            let rough_results = quantizer.simulate(b, node, operands)?;
            let candidate = candidates.iter().position(|&name| name == layers.layer_of(node));
            let (Some(candidate), Some(_)) = (candidate, layers.role(node)) else { return Ok(rough_results) };
            let switch = b.narrow(switches, 0, candidate, 1)?;
            let Some(rough_results) = rough_results else { return Ok(None) };
            switched_results(b, node, operands, rough_results, switch).map(Some)
        })?;
        let outputs = judged_outputs(layers).iter().map(|port| copy[port.value]).collect();
        Ok(Self { copy, switches: switches.ok_or_else(|| invalid!("no switch"))?, outputs })
    }
}

/// Each of a node's float results as `exact + (rough - exact) * switch`. No gradient flows through the rounding.
fn switched_results(
    b: &Builder,
    node: &Node,
    operands: &[ValueId],
    rough_results: Vec<ValueId>,
    switch: ValueId,
) -> Result<Vec<ValueId>> {
    let mut results = vec![];
    for (exact, rough) in b.emit_all(node.op.clone(), operands)?.into_iter().zip(rough_results) {
        if b.dtype(exact) == DType::F32 {
            let error = b.stop_gradient(b.sub(rough, exact)?)?;
            results.push(b.add(exact, b.mul(error, b.reshape(switch, vec![])?)?)?);
        } else {
            results.push(exact);
        }
    }
    Ok(results)
}

/// Tries choices on the samples.
struct Trials<'a> {
    probe: Probe<'a>,
    bench: &'a Bench<'a>,
    output_count: usize,
}

impl<'a> Trials<'a> {
    fn new(quantizer: &Quantizer, candidates: &[&str], bench: &'a Bench) -> Result<Self> {
        let graph = quantizer.layers.graph;
        let b = &Builder::after(graph);
        let Switched { copy, outputs, .. } = Switched::new(b, quantizer, candidates)?;
        Ok(Self { output_count: outputs.len(), probe: Probe::new(b, graph, &copy, outputs, bench)?, bench })
    }

    /// For each choice, a cautious figure for the worst output's ratio.
    async fn ratios(&mut self, choices: &[Vec<bool>], most_samples: usize) -> Result<Vec<f64>> {
        let mut noises = vec![vec![Noise::default(); self.output_count]; choices.len()];
        // Each choice is a model of its own, which carries its own state from sample to sample.
        let mut exact_state = self.probe.state.clone();
        let mut states = vec![exact_state.clone(); choices.len()];
        let all_off = [switch_settings(&vec![false; choices[0].len()])?];
        for sample in self.bench.samples.at_most(most_samples) {
            let sample = sample?;
            let exact = self.probe.run_from(&mut exact_state, &sample, &all_off).await?;
            for (index, choice) in choices.iter().enumerate() {
                let rough = self.probe.run_from(&mut states[index], &sample, &[switch_settings(choice)?]).await?;
                add_each(&mut noises[index], &exact, &rough);
            }
        }
        Ok(noises.into_iter().map(|outputs| Noise::worst(outputs.into_iter().map(Noise::at_worst))).collect())
    }

    /// The ratio with each of `count` layers alone quantized.
    async fn ratios_alone(&mut self, count: usize, most_samples: usize) -> Result<Vec<f64>> {
        let only = |quantized: usize| (0..count).map(|layer| layer == quantized).collect();
        let choices: Vec<Vec<bool>> = (0..count).map(only).collect();
        self.ratios(&choices, most_samples).await
    }

    async fn reaches(&mut self, choice: &[bool], goal: f64) -> Result<bool> {
        Ok(self.ratios(&[choice.to_vec()], MOST_SAMPLES).await?[0] >= goal)
    }

    /// How many of the worst layers must stay in float, by bisection. Keeping none must have failed already.
    async fn fewest_to_keep(&mut self, worst_first: &[usize], goal: f64) -> Result<usize> {
        let mut too_few = 0;
        let mut enough = worst_first.len();
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            if self.reaches(&all_but(&worst_first[..middle], worst_first.len()), goal).await? {
                enough = middle;
            } else {
                too_few = middle;
            }
        }
        Ok(enough)
    }
}

/// The ratio with each layer alone quantized, to the first order: the mean square of its switch's gradient.
async fn estimate_ratios(quantizer: &Quantizer<'_>, candidates: &[&str], bench: &Bench<'_>) -> Result<Vec<f64>> {
    let mut probe = gradient_probe(quantizer, candidates, bench)?;
    let all_off = [switch_settings(&vec![false; candidates.len()])?];
    let sample_count = bench.samples.count.min(MOST_SAMPLES);
    let draws_per_sample = MOST_SAMPLES / sample_count;
    let mut mean_squares = vec![0.0; candidates.len()];
    for sample in bench.samples.at_most(sample_count) {
        let sample = sample?;
        for _ in 0..draws_per_sample {
            let gradient = probe.run(&sample, &all_off).await?.remove(0).to_floats();
            for (mean_square, slope) in mean_squares.iter_mut().zip(gradient) {
                *mean_square += slope * slope / (draws_per_sample * sample_count) as f64;
            }
        }
    }
    ensure!(mean_squares.iter().all(|mean_square| mean_square.is_finite()), "a gradient is not finite");
    Ok(mean_squares.into_iter().map(|mean_square| -10.0 * mean_square.log10()).collect())
}

/// A run gives the switches' gradient along a random direction of the outputs, relative to each output's norm.
fn gradient_probe<'a>(quantizer: &Quantizer, candidates: &[&str], bench: &'a Bench) -> Result<Probe<'a>> {
    let graph = quantizer.layers.graph;
    let b = &Builder::after(graph);
    b.expect_gradients();
    let Switched { copy, switches, outputs } = Switched::new(b, quantizer, candidates)?;
    let mut seeds = vec![];
    for output in outputs {
        let energy = b.add(b.reduce(Reduction::Sum, b.square(b.flatten(output)?)?, &[0], false)?, 1e-30)?;
        let direction = b.emit(Random { normal: true, dims: b.dims(output) }, &[])?;
        seeds.push((output, b.mul(direction, b.unary(Unary::Rsqrt, energy)?)?));
    }
    let gradients = backward(b, Mark::default(), &seeds, &[switches])?;
    Probe::new(b, graph, &copy, gradients, bench)
}

//! How far quantized tensors lie from the float ones.

use std::collections::{BTreeMap, HashMap};

use tensorlathe_builder::Builder;
use tensorlathe_ir::{DType, Port, Result, Tensor, ValueId};

use crate::layers::Layers;
use crate::masks::MASK;
use crate::probe::{Bench, Probe, Replay};
use crate::quantizer::Quantizer;

/// Errors are measured on no more samples than this, taken evenly from all.
pub const MOST_SAMPLES: usize = 32;
/// A ratio stays within this many decibels of zero, so that it is always a number.
const CLEANEST: f64 = 150.0;

/// The energy of a tensor and of its error, over samples.
#[derive(Clone, Copy, Default)]
pub struct Noise {
    signal: f64,
    error: f64,
    /// The sum of the squares of each sample's error.
    spread: f64,
    samples: f64,
    /// How many floats there were, and their sum.
    count: f64,
    sum: f64,
}

impl Noise {
    /// A tensor whose shape has changed is all error. Indices and truth values are right or wrong, so each counts as 1.
    pub fn add(&mut self, exact: &Tensor, rough: &Tensor) {
        let before = self.error;
        let has_the_shape = exact.shape() == rough.shape();
        if exact.dtype() == DType::Bool || (exact.dtype().is_integer() && exact.dtype().size() >= 4) {
            let equal = exact.to_ints().into_iter().zip(rough.to_ints()).filter(|(a, b)| has_the_shape && a == b);
            self.signal += exact.count() as f64;
            self.error += (exact.count().max(rough.count()) - equal.count()) as f64;
        } else if let (Ok(exact), Ok(rough)) = (exact.cast(DType::F32), rough.cast(DType::F32)) {
            let rough = rough.words::<f32>().iter().copied();
            if has_the_shape {
                self.add_numbers(exact.words(), rough);
            } else {
                self.add_numbers(exact.words(), std::iter::repeat(0.0));
                self.error += rough.filter(|x| x.is_finite()).map(|x| f64::from(x).powi(2)).sum::<f64>();
            }
        }
        self.spread += (self.error - before).powi(2);
        self.samples += 1.0;
    }

    fn add_numbers(&mut self, exact: &[f32], rough: impl Iterator<Item = f32>) {
        // A score that is masked in both would drown the others.
        let is_masked = |x: f32| f64::from(x) <= -MASK;
        let has_others = !exact.iter().copied().all(is_masked);
        for (&exact, rough) in exact.iter().zip(rough) {
            if exact.is_finite() && !(has_others && is_masked(exact) && is_masked(rough)) {
                let exact = f64::from(exact);
                self.signal += exact.powi(2);
                self.error += if rough.is_nan() { f64::INFINITY } else { (exact - f64::from(rough)).powi(2) };
                self.count += 1.0;
                self.sum += exact;
            }
        }
    }

    /// Whether there was nothing to compare: only zeros, NaN, infinities or empty tensors.
    pub fn is_silent(self) -> bool {
        self.signal == 0.0 && self.error == 0.0
    }

    /// The ratio without the signal's mean, if the signal varies.
    pub fn decibels_about_the_mean(self) -> Option<f64> {
        let signal = self.signal - self.sum.powi(2) / self.count;
        (signal > 1e-12 * self.signal).then(|| Self { signal, ..self }.decibels())
    }

    /// With three standard errors more: about the most that as many other samples would show.
    pub fn at_worst(self) -> Self {
        let variance = (self.spread - self.error.powi(2) / self.samples).max(0.0);
        Self { error: self.error + 3.0 * variance.sqrt(), ..self }
    }

    /// The signal-to-noise ratio.
    pub fn decibels(self) -> f64 {
        if self.error == 0.0 {
            CLEANEST
        } else {
            (10.0 * (self.signal / self.error).log10()).clamp(-CLEANEST, CLEANEST)
        }
    }

    /// The ratio of the worst of several outputs.
    pub fn worst(all: impl IntoIterator<Item = Self>) -> f64 {
        all.into_iter().map(Self::decibels).fold(CLEANEST, f64::min)
    }
}

pub fn add_all(noise: &mut [Noise], exact: &[Tensor], rough: &[Tensor]) {
    noise.iter_mut().zip(exact.iter().zip(rough)).for_each(|(own, (exact, rough))| own.add(exact, rough));
}

/// The outputs by which a quantization is judged: the floats, if there are any.
pub fn judged<'a>(layers: &Layers<'a>) -> Vec<&'a Port> {
    let all = layers.graph.given_outputs();
    let has_floats = all.iter().any(|port| layers.is_float(port.value));
    all.iter().filter(|port| layers.is_float(port.value) || !has_floats).collect()
}

fn probe<'a>(
    layers: &Layers,
    quantizer: Option<&Quantizer>,
    values: &[ValueId],
    bench: &'a Bench,
) -> Result<Probe<'a>> {
    let b = &Builder::after(layers.graph);
    let copy = match quantizer {
        Some(own) => Replay::new(b, own.layers, |node, operands| own.simulate(b, node, operands))?,
        None => Replay::new(b, layers, |_, _| Ok(None))?,
    };
    Probe::new(b, layers.graph, &copy, copy.all(values), bench)
}

/// The noise of each output that is judged, by name.
pub async fn of_outputs(quantizer: &Quantizer<'_>, bench: &Bench<'_>) -> Result<BTreeMap<String, Noise>> {
    let layers = quantizer.layers;
    let ports = judged(layers);
    let values: Vec<ValueId> = ports.iter().map(|port| port.value).collect();
    let mut exact = probe(layers, None, &values, bench)?;
    let mut rough = probe(layers, Some(quantizer), &values, bench)?;
    let mut noise = vec![Noise::default(); values.len()];
    for sample in bench.samples.some(MOST_SAMPLES) {
        let sample = sample?;
        add_all(&mut noise, &exact.run(&sample, &[]).await?, &rough.run(&sample, &[]).await?);
    }
    Ok(ports.iter().map(|port| port.name.clone()).zip(noise).collect())
}

/// For each layer, its result's ratio when it alone is quantized, and when all are.
pub async fn of_layers(quantizer: &Quantizer<'_>, bench: &Bench<'_>) -> Result<Vec<[f64; 2]>> {
    let layers = quantizer.layers;
    let b = &Builder::after(quantizer.layers.graph);
    let last_float = |own: &[ValueId]| own.iter().copied().rfind(|&value| layers.is_float(value)).unwrap_or(own[0]);
    let ends: Vec<ValueId> = layers.ends().into_iter().map(|(_, node)| last_float(&node.results)).collect();
    let copy = Replay::new(b, layers, |_, _| Ok(None))?;
    let mut alone = HashMap::<ValueId, (&str, ValueId)>::new();
    // A second run of a node that finds sizes could find others.
    for (node, _) in layers.members().filter(|(node, _)| node.op.defined_symbols().is_empty()) {
        let layer = layers.layer_of(node);
        let operand = |value: &ValueId| alone.get(value).filter(|own| own.0 == layer).map_or(copy[*value], |own| own.1);
        let results = quantizer.simulate(b, node, &node.operands.iter().map(operand).collect::<Vec<_>>())?;
        alone.extend(node.results.iter().zip(results.unwrap_or_default()).map(|(&old, new)| (old, (layer, new))));
    }
    let values = ends.iter().map(|value| alone.get(value).map_or(copy[*value], |own| own.1));
    let mut exact = Probe::new(b, layers.graph, &copy, copy.all(&ends).into_iter().chain(values).collect(), bench)?;
    let mut rough = probe(layers, Some(quantizer), &ends, bench)?;
    let mut noise = [(); 2].map(|()| vec![Noise::default(); ends.len()]);
    for sample in bench.samples.some(MOST_SAMPLES) {
        let sample = sample?;
        let found = exact.run(&sample, &[]).await?;
        add_all(&mut noise[0], &found, &found[ends.len()..]);
        add_all(&mut noise[1], &found, &rough.run(&sample, &[]).await?);
    }
    Ok(noise[0].iter().zip(&noise[1]).map(|(alone, all)| [alone.decibels(), all.decibels()]).collect())
}

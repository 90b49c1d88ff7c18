//! Tries the ops between layers on values that no seeded input gives them.
//!
//! A network keeps its inner values in a narrow range whatever its input is, so a wrong clamp may show only on a rare
//! picture. Here each layer that both models have passes on the same wide noise in place of its result. What each layer
//! then computes depends only on the ops since the layers before it.

use std::collections::HashMap;

use tensorlathe_ir::{Result, Tensor};

use super::recording::Recording;
use super::replay::{Start, Step, WATCHED_TURNS};
use super::tolerance::{self, Gap};
use super::twins::Culprit;

/// The noise is this many times as large as the layer's result was.
const GAIN: f64 = 4.0;
const LEAST_AMPLITUDE: f64 = 32.0;
/// Wide noise amplifies rounding errors, in a softmax above all, so only a gross difference counts.
const APART: f64 = 2e-3;

/// Uniform noise between `-amplitude` and `amplitude`, of the type of `like`.
fn noise(like: &Tensor, amplitude: f64, seed: u64) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut values = vec![0f32; like.count()];
    for value in &mut values {
        *value = amplitude as f32 * (2.0 * rng.f32() - 1.0);
    }
    Tensor::new(like.shape(), values)?.cast(like.dtype())
}

/// Runs both models under the same noise, and gives the steps of the second that differ, with their errors.
/// `pairs` gives each layer's step in the first model, by its step in the second.
fn errors(first: &Recording, second: &Start, pairs: &HashMap<usize, usize>, seed: u64) -> Result<Vec<(usize, f64)>> {
    // The noise that takes the place of a layer's result. It goes by the layer's step in the first model.
    let stand_in = |step: usize, tensor: &Tensor| {
        let sample = &first.records[step].sample;
        ensure!(sample.count == tensor.count(), "the noise has changed a size");
        noise(tensor, (GAIN * sample.scale).max(LEAST_AMPLITUDE), (seed << 32) + step as u64)
    };
    let mut expected: HashMap<usize, Option<Tensor>> = pairs.values().map(|&step| (step, None)).collect();
    let mut record = |number: usize, step: &Step, tensor: Tensor| {
        let is_on_course = first.replay.steps.get(number).is_some_and(|before| before.origin == step.origin);
        ensure!(is_on_course, "the noise has changed a branch");
        let Some(slot) = expected.get_mut(&number) else { return Ok(tensor) };
        stand_in(number, slot.insert(tensor))
    };
    first.start.run(&mut record, &mut 0)?;

    let mut errors = Vec::new();
    let mut compare = |number: usize, _: &Step, tensor: Tensor| {
        let Some(&partner) = pairs.get(&number) else { return Ok(tensor) };
        if let Some(wanted) = expected.remove(&partner).flatten()
            && wanted.bytes() != tensor.bytes()
        {
            let wanted = wanted.to_floats();
            let scale = tolerance::scale(&wanted).max(1.0);
            let error = Gap::between(&wanted, &tensor.to_floats(), scale).relative();
            // Past a type's range, right models may differ in which of infinity and NaN they give.
            if error > APART && error.is_finite() {
                errors.push((number, error));
            }
        }
        stand_in(partner, &tensor)
    };
    second.run(&mut compare, &mut 0)?;
    Ok(errors)
}

/// The first layer that differs under noise. `steps` are the second model's. Each of `layers` is a step of the second
/// model and its twin in the first.
pub fn culprit(first: &Recording, second: &Start, steps: &[Step], layers: &[(usize, usize)]) -> Option<Culprit> {
    // The turns that are not watched could let rounding errors grow without bound.
    if first.replay.effort.turns > WATCHED_TURNS {
        return None;
    }
    let pairs = unambiguous_pairs(first, layers);
    if pairs.is_empty() {
        return None;
    }
    // Noise may make an index or a size that does not run. Rounding may tip a tie, but hardly twice at one layer.
    let differing = errors(first, second, &pairs, 1).ok()?;
    if differing.is_empty() {
        return None;
    }
    let differing_again = errors(first, second, &pairs, 2).ok()?;
    let differs_again = |step: usize| differing_again.iter().any(|&(other, _)| other == step);
    let (step, error) = differing.into_iter().find(|&(step, _)| differs_again(step))?;
    let first_node = first.replay.steps[pairs[&step]].origin.clone();
    Some(Culprit { nodes: [first_node, steps[step].origin.clone()], error })
}

/// Those of `layers` whose tensor each model has just once. Where a model has a tensor twice, it is not known which of
/// the two the other's stands for.
fn unambiguous_pairs(first: &Recording, layers: &[(usize, usize)]) -> HashMap<usize, usize> {
    let fingerprint = |step: usize| {
        let sample = &first.records[step].sample;
        (sample.count, sample.values.iter().map(|value| value.to_bits()).collect::<Vec<_>>())
    };
    let is_layer = |step: usize| first.replay.steps[step].is_layer;
    // How often each tensor occurs, in both models together.
    let mut copies = HashMap::<_, usize>::new();
    let first_layers = (0..first.records.len()).filter(|&step| is_layer(step));
    for step in first_layers.chain(layers.iter().map(|&(_, twin)| twin)) {
        *copies.entry(fingerprint(step)).or_default() += 1;
    }
    layers.iter().copied().filter(|&(_, twin)| is_layer(twin) && copies[&fingerprint(twin)] == 2).collect()
}

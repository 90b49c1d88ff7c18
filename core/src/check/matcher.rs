//! Finds, for a tensor of the second model, the recorded tensor of the first that is nearest to it.
//!
//! Samples rule out most candidates cheaply. Only the few that are left are compared in full.

use std::collections::HashMap;

use tensorlathe_ir::{Result, Tensor};

use super::recording::{Recording, Sample, is_silent};
use super::replay::{Kind, Step};
use super::tolerance::{self, Gap};
use super::window;

/// Tensors whose samples are further apart than this, relative to their scale, have nothing to do with each other.
const NEAR: f64 = 0.2;
/// A tensor is compared with this many of its size, around the place of the last twin.
const MOST_CANDIDATES: usize = 192;
/// Samples may miss a difference, so this many tensors that look alike are compared in full.
const MOST_TIES: usize = 3;
/// At most one in so many quantized values may be a step off. Two rules for ties differ on an eighth of a 2×2 average.
const TIES_ONE_IN: usize = 6;

/// The first model's tensor that is nearest to one of the second's.
#[derive(Clone, Copy)]
pub struct Partner {
    pub step: usize,
    pub error: f64,
    /// Whether all elements were compared, and not just a sample.
    pub is_whole: bool,
}

impl Partner {
    /// A whole comparison beats a sampled one, and then the lesser error wins.
    fn is_better_than(self, other: Self) -> bool {
        if self.is_whole == other.is_whole { self.error < other.error } else { self.is_whole }
    }
}

/// Finds partners among the recorded tensors.
pub struct Matcher<'a> {
    first: &'a Recording,
    /// The steps that give floats, by their numbers of elements.
    by_count: HashMap<usize, Vec<usize>>,
    /// The step of the first model that was last found to be a twin.
    last_twin: usize,
    /// The error up to which a partner is a twin.
    rounding: f64,
}

impl<'a> Matcher<'a> {
    pub fn new(first: &'a Recording, rounding: f64) -> Self {
        let mut by_count = HashMap::<usize, Vec<usize>>::new();
        for (number, (record, step)) in first.records.iter().zip(&first.replay.steps).enumerate() {
            if step.is_varying && record.dtype.is_float() && !is_silent(&record.sample.values) {
                by_count.entry(record.sample.count).or_default().push(number);
            }
        }
        Self { first, by_count, last_twin: 0, rounding }
    }

    /// The partner of `tensor`, which is the result of the second model's `step`.
    pub fn partner(&mut self, step: &Step, tensor: &Tensor) -> Result<Option<Partner>> {
        if !step.is_varying || !tensor.dtype().is_float() {
            return Ok(None);
        }
        let Some(same_count) = self.by_count.get(&tensor.count()) else { return Ok(None) };
        let sample = Sample::of(tensor)?;
        let mut best: Option<Partner> = None;
        for (number, _) in self.nearest_samples(same_count, &sample).into_iter().take(MOST_TIES) {
            let record = &self.first.records[number];
            let candidate = match &record.tensor {
                Some(expected) if step.kind != Kind::Unary => {
                    Partner { step: number, error: whole_error(expected, tensor, step.kind), is_whole: true }
                }
                _ => {
                    let gap = Gap::between(&record.sample.values, &sample.values, record.sample.scale);
                    Partner { step: number, error: gap.relative(), is_whole: false }
                }
            };
            if best.is_none_or(|best| candidate.is_better_than(best)) {
                best = Some(candidate);
            }
            if candidate.is_whole && candidate.error <= self.negligible_error() {
                break;
            }
        }
        if let Some(twin) = best
            && twin.error <= self.rounding
        {
            self.last_twin = twin.step;
        }
        Ok(best)
    }

    fn negligible_error(&self) -> f64 {
        self.rounding / 10.0
    }

    /// Those of `steps` whose samples tie for being nearest to `sample`, with their distances, the nearest first.
    fn nearest_samples(&self, steps: &[usize], sample: &Sample) -> Vec<(usize, f64)> {
        let middle = steps.partition_point(|&number| number < self.last_twin);
        let nearby = window(steps.len(), middle, MOST_CANDIDATES);
        let earlier = &steps[nearby.start..middle];
        let later = &steps[middle..nearby.end];
        let mut cutoff = NEAR;
        let mut ties = Vec::new();
        // The twin most often comes next, and once it is found the others are ruled out by their first elements.
        for &number in later.iter().chain(earlier.iter().rev()) {
            if let Some(distance) = distance(&self.first.records[number].sample, sample, cutoff) {
                cutoff = cutoff.min(distance + self.negligible_error());
                ties.push((number, distance));
            }
        }
        ties.retain(|&(_, distance)| distance <= cutoff);
        ties.sort_by(|(_, left), (_, right)| left.total_cmp(right));
        ties
    }
}

/// The root mean square of the relative errors, unless it is above `cutoff`.
pub fn distance(expected: &Sample, actual: &Sample, cutoff: f64) -> Option<f64> {
    let count = expected.values.len() as f64;
    let mut squares = 0.0;
    for (&wanted, &got) in expected.values.iter().zip(&actual.values) {
        if wanted != got && !(wanted.is_nan() && got.is_nan()) {
            let error = ((wanted - got).abs() / expected.scale.max(wanted.abs())).min(1.0);
            squares += error * error;
            if squares > cutoff * cutoff * count {
                return None;
            }
        }
    }
    Some((squares / count).sqrt())
}

/// The largest relative error over all elements. A few dequantized values that are one level off count as none.
pub fn whole_error(expected: &Tensor, actual: &Tensor, kind: Kind) -> f64 {
    if expected.dtype() == actual.dtype() && expected.bytes() == actual.bytes() {
        return 0.0;
    }
    let wanted = expected.to_floats();
    let got = actual.to_floats();
    let gap = Gap::between(&wanted, &got, tolerance::scale(&wanted));
    if let Kind::Dequantized(scale) = kind {
        let flips = wanted.iter().zip(&got).filter(|(wanted, got)| (*wanted - *got).abs() > scale / 2.0).count();
        if flips > 0 && flips <= 1 + wanted.len() / TIES_ONE_IN && gap.size < 1.5 * scale {
            return 0.0;
        }
    }
    gap.relative()
}

//! Runs the second model beside a recording of the first, and finds the layer at which they differ.
//!
//! Names and ops may all differ, so tensors are paired by their values. A tensor that the first model has too, but for
//! rounding, is its *twin*. A sum that has a twin is replaced by it. So rounding errors do not build up from layer to
//! layer, and each layer can be held to a tight tolerance.
//!
//! A layer whose result is near to one of the first model's, but not its twin, is a *suspect*. Two right models may
//! have those, so it is only blamed once two further runs have shown that no later op makes up for the difference, and
//! that rounding did not cause it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorlathe_ir::{Constant, Result, Tensor};

use super::recording::{Jitter, Recording, Sample, is_silent};
use super::replay::{Kind, Replay, Start, Step};
use super::stress;
use super::tolerance::{self, Gap, Precision};

/// Tensors whose samples are further apart than this, relative to their scale, have nothing to do with each other.
const NEAR: f64 = 0.2;
/// A tensor is compared with this many of its size, around the place of the last twin.
const MOST_CANDIDATES: usize = 192;
/// Samples may miss a difference, so this many tensors that look alike are compared in full.
const MOST_TIES: usize = 3;
/// At most one in so many quantized values may be a step off. Two rules for ties differ on an eighth of a 2×2 average.
const TIES_ONE_IN: usize = 6;
/// Clearing a suspect takes a run.
const MOST_SUSPECTS: usize = 6;

/// The first model's tensor that is nearest to one of the second's.
#[derive(Clone, Copy)]
struct Partner {
    step: usize,
    error: f64,
    /// Whether all elements were compared, and not just a sample.
    is_whole: bool,
}

/// A layer that computes something else in the two models.
pub struct Culprit {
    pub nodes: [Arc<str>; 2],
    pub error: f64,
}

/// The layers that were twins on earlier sets, and so are partners however far apart they are. For each number of steps
/// that a run of the first model had, and each step of the second model, it holds the first's step.
#[derive(Default)]
pub struct Acquaintances(HashMap<(usize, usize), usize>);

pub struct Twins<'a> {
    first: &'a Recording,
    known: &'a Acquaintances,
    start: &'a Start,
    precision: Precision,
    pub replay: Replay,
    /// For each step of the second model.
    partners: Vec<Option<Partner>>,
    /// For each step of the first model, the least error of the tensors that have it as their partner.
    pub errors: Vec<f64>,
}

/// Finds partners among the recorded tensors.
struct Matcher<'a> {
    first: &'a Recording,
    /// The steps that give floats, by their numbers of elements.
    by_count: HashMap<usize, Vec<usize>>,
    last_twin: usize,
    rounding: f64,
}

/// The root mean square of the relative errors, unless it is above `most`.
fn distance(expected: &Sample, actual: &Sample, most: f64) -> Option<f64> {
    let count = expected.values.len() as f64;
    let mut squares = 0.0;
    for (&wanted, &got) in expected.values.iter().zip(&actual.values) {
        if wanted != got && !(wanted.is_nan() && got.is_nan()) {
            let error = ((wanted - got).abs() / expected.scale.max(wanted.abs())).min(1.0);
            squares += error * error;
            if squares > most * most * count {
                return None;
            }
        }
    }
    Some((squares / count).sqrt())
}

fn whole_error(expected: &Tensor, actual: &Tensor, kind: Kind) -> f64 {
    if expected.dtype() == actual.dtype() && expected.bytes() == actual.bytes() {
        return 0.0;
    }
    let wanted = expected.to_floats();
    let got = actual.to_floats();
    let gap = Gap::between(&wanted, &got, tolerance::scale(&wanted));
    if let Kind::Dequantized(step) = kind {
        let flips = wanted.iter().zip(&got).filter(|(a, b)| (*a - *b).abs() > step / 2.0).count();
        if flips > 0 && flips <= 1 + wanted.len() / TIES_ONE_IN && gap.size < 1.5 * step {
            return 0.0;
        }
    }
    gap.relative()
}

impl<'a> Matcher<'a> {
    fn new(first: &'a Recording, rounding: f64) -> Self {
        let mut by_count = HashMap::<usize, Vec<usize>>::new();
        for (at, (record, step)) in first.records.iter().zip(&first.replay.steps).enumerate() {
            if step.is_varying && record.dtype.is_float() && !is_silent(&record.sample.values) {
                by_count.entry(record.sample.count).or_default().push(at);
            }
        }
        Self { first, by_count, last_twin: 0, rounding }
    }

    fn partner(&mut self, step: &Step, tensor: &Tensor) -> Result<Option<Partner>> {
        let alike = self.by_count.get(&tensor.count()).filter(|_| step.is_varying && tensor.dtype().is_float());
        let Some(alike) = alike else { return Ok(None) };
        let sample = Sample::of(tensor)?;
        let middle = alike.partition_point(|&at| at < self.last_twin);
        let begin = middle.saturating_sub(MOST_CANDIDATES / 2).min(alike.len().saturating_sub(MOST_CANDIDATES));
        let window = &alike[begin..alike.len().min(begin + MOST_CANDIDATES)];
        // The twin most often comes next, and once it is found the others are ruled out by their first elements.
        let (earlier, later) = window.split_at(middle - begin);
        let mut most = NEAR;
        let mut ties = Vec::new();
        for &at in later.iter().chain(earlier.iter().rev()) {
            if let Some(distance) = distance(&self.first.records[at].sample, &sample, most) {
                most = most.min(distance + self.rounding / 10.0);
                ties.push((at, distance));
            }
        }
        ties.retain(|&(_, distance)| distance <= most);
        ties.sort_by(|a, b| a.1.total_cmp(&b.1));
        let mut best: Option<Partner> = None;
        for &(at, _) in ties.iter().take(MOST_TIES) {
            let record = &self.first.records[at];
            let whole = record.tensor.as_ref().filter(|_| step.kind != Kind::Unary);
            let error = match whole {
                Some(expected) => whole_error(expected, tensor, step.kind),
                None => Gap::between(&record.sample.values, &sample.values, record.sample.scale).relative(),
            };
            let found = Partner { step: at, error, is_whole: whole.is_some() };
            if best.is_none_or(|best| (!found.is_whole, found.error) < (!best.is_whole, best.error)) {
                best = Some(found);
            }
            if found.is_whole && error <= self.rounding / 10.0 {
                break;
            }
        }
        if let Some(twin) = best.filter(|best| best.error <= self.rounding) {
            self.last_twin = twin.step;
        }
        Ok(best)
    }
}

impl Acquaintances {
    fn partner(&self, first: &Recording, number: usize, tensor: &Tensor) -> Option<Partner> {
        let step = *self.0.get(&(first.records.len(), number))?;
        let expected = first.records[step].tensor.as_ref().filter(|expected| expected.count() == tensor.count())?;
        let error = whole_error(expected, tensor, Kind::Sum);
        error.is_finite().then_some(Partner { step, error, is_whole: true })
    }
}

impl<'a> Twins<'a> {
    pub fn new(first: &'a Recording, start: &'a Start, precision: Precision, known: &'a Acquaintances) -> Result<Self> {
        Self::altered(first, start, precision, known, None, None)
    }

    /// The step `repaired` is replaced by its partner, twin or not.
    fn altered(
        first: &'a Recording,
        start: &'a Start,
        precision: Precision,
        known: &'a Acquaintances,
        repaired: Option<usize>,
        mut jitter: Option<Jitter>,
    ) -> Result<Self> {
        let mut matcher = Matcher::new(first, precision.rounding());
        let mut partners = Vec::new();
        let mut errors = vec![f64::INFINITY; first.records.len()];
        let mut watcher = |number: usize, step: &Step, mut tensor: Tensor| {
            let mut partner = matcher.partner(step, &tensor)?;
            if step.is_layer && partner.is_none_or(|partner| partner.error > precision.rounding()) {
                partner = known.partner(first, number, &tensor).or(partner);
            }
            partners.push(partner);
            if let Some(partner) = partner {
                errors[partner.step] = errors[partner.step].min(partner.error);
                // What a lossy conversion loses must add up, as it does for its user.
                let is_twin = partner.error <= precision.rounding() && precision != Precision::Lossy;
                let is_replaced =
                    (is_twin && matches!(step.kind, Kind::Sum | Kind::Dequantized(_))) || repaired == Some(number);
                if let Some(twin) = first.records[partner.step].tensor.as_ref().filter(|_| is_replaced) {
                    tensor = twin.cast(tensor.dtype())?.reshaped(tensor.shape())?;
                }
            }
            match &mut jitter {
                Some(jitter) => jitter.apply(step, tensor),
                None => Ok(tensor),
            }
        };
        let replay = start.run(&mut watcher, &mut 0)?;
        Ok(Self { first, known, start, precision, replay, partners, errors })
    }

    fn twin(&self, step: usize) -> Option<Partner> {
        self.partners[step].filter(|partner| partner.error <= self.precision.rounding())
    }

    /// How many of the second model's tensors have a twin.
    pub fn count(&self) -> usize {
        (0..self.partners.len()).filter(|&step| self.twin(step).is_some()).count()
    }

    /// Those known before, and this run's. In 16 bits or quantized, right layers may be far apart on wide inputs.
    pub fn acquaintances(&self) -> Acquaintances {
        let layers = (0..self.partners.len()).filter(|&step| self.replay.steps[step].is_layer);
        let entry = |step: usize| {
            let twin = self.twin(step).filter(|twin| twin.is_whole && self.precision == Precision::Single)?;
            Some(((self.first.records.len(), step), twin.step))
        };
        Acquaintances(self.known.0.clone().into_iter().chain(layers.filter_map(entry)).collect())
    }

    /// In running order, but first those that have been twins before: their partners are beyond doubt.
    fn suspects(&self) -> Vec<(usize, Partner)> {
        let steps = &self.replay.steps;
        let whole_twin = |step: usize| self.twin(step).filter(|twin| twin.is_whole);
        let taken: HashSet<usize> = (0..steps.len()).filter_map(whole_twin).map(|twin| twin.step).collect();
        // One model may scale or shift in other steps than the other.
        let mut is_settled = vec![false; steps.len()];
        for at in (0..steps.len()).rev() {
            if steps[at].kind == Kind::Affine && (is_settled[at] || whole_twin(at).is_some()) {
                steps[at].operands.iter().for_each(|&operand| is_settled[operand] = true);
            }
        }
        let suspect = |at: usize| {
            let partner =
                self.partners[at].filter(|partner| partner.is_whole && partner.error > self.precision.apart())?;
            let are_layers = steps[at].is_layer && self.first.replay.steps[partner.step].is_layer;
            (are_layers && !is_settled[at] && !taken.contains(&partner.step)).then_some((at, partner))
        };
        let mut suspects: Vec<_> = (0..steps.len()).filter_map(suspect).collect();
        suspects.sort_by_key(|&(at, _)| !self.known.0.contains_key(&(self.first.records.len(), at)));
        suspects
    }

    /// The steps whose twins are lost in a run where something was changed.
    fn lost_in(&self, changed: &Twins) -> Vec<usize> {
        let error_now = |step: usize, twin: Partner| match changed.partners.len() == self.partners.len() {
            true => changed.partners[step].map_or(f64::INFINITY, |partner| {
                // It may have become the twin of another tensor.
                let [before, now] = [twin, partner].map(|partner| &self.first.records[partner.step].sample);
                partner.error.max(distance(before, now, 1.0).unwrap_or(1.0))
            }),
            // The run went another way, so its steps have other numbers.
            false => changed.errors[twin.step],
        };
        let is_lost = |&step: &usize| {
            self.twin(step)
                .is_some_and(|twin| error_now(step, twin) > (4.0 * twin.error).max(self.precision.rounding()))
        };
        // Classes and indices have no twins, but they agreed too.
        let outputs = self.replay.outputs.iter().zip(&changed.replay.outputs).zip(&self.replay.output_steps);
        let moved = outputs.filter(|((before, now), _)| !before.1.dtype().is_float() && before != now);
        (0..self.partners.len()).filter(is_lost).chain(moved.filter_map(|(_, step)| *step)).collect()
    }

    /// Whether the second model needs a weight as it is, to compute what the first does.
    pub fn needs(&self, replaced: &(Constant, Tensor)) -> bool {
        let start = Start { replaced: Some(replaced.clone()), ..self.start.clone() };
        let changed = Twins::new(self.first, &start, self.precision, self.known);
        changed.ok().is_none_or(|changed| !self.lost_in(&changed).is_empty())
    }

    /// The first layer that differs under wide noise, among those that are twins now and were on an earlier set.
    pub fn culprit_under_stress(&self) -> Option<Culprit> {
        let pair = |step: usize| {
            let twin = self.twin(step).filter(|twin| twin.is_whole)?;
            (self.known.0.get(&(self.first.records.len(), step)) == Some(&twin.step)).then_some((step, twin.step))
        };
        let layers: Vec<(usize, usize)> = (0..self.partners.len()).filter_map(pair).collect();
        stress::culprit(self.first, self.start, &self.replay.steps, &layers)
    }

    /// The first layer whose difference is neither made up for nor due to rounding.
    pub fn culprit(&self) -> Option<Culprit> {
        let mut suspects = self.suspects();
        if suspects.is_empty() || self.precision == Precision::Lossy {
            return None;
        }
        // A fault's error stays as it is under noise. One that comes from rounding does not.
        let jitter = |seed| Some(Jitter::new(self.precision.jitter(), seed));
        let noisy_first = Recording::new(self.first.start.clone(), jitter(1), &mut 0).ok()?;
        let noisy = Twins::altered(&noisy_first, self.start, self.precision, self.known, None, jitter(2)).ok()?;
        let is_steady = |at: usize, error: f64| {
            let again = noisy.partners.get(at).copied().flatten();
            again.is_some_and(|again| again.error <= 1.5 * error && error <= 1.5 * again.error)
        };
        suspects.retain(|&(at, partner)| is_steady(at, partner.error));

        let steps = &self.replay.steps;
        for _ in 0..MOST_SUSPECTS {
            let &(at, partner) = suspects.first()?;
            let repaired = Twins::altered(self.first, self.start, self.precision, self.known, Some(at), None);
            let mut pending = repaired.map_or(vec![at], |repaired| self.lost_in(&repaired));
            if pending.is_empty() {
                let nodes = [self.first.replay.steps[partner.step].origin.clone(), steps[at].origin.clone()];
                return Some(Culprit { nodes, error: partner.error });
            }
            // Those twins need the difference, so all that leads to them is cleared, in every turn of a loop.
            let mut cleared = HashSet::from([at]);
            while let Some(step) = pending.pop() {
                let strays = steps[step].operands.iter().filter(|&&operand| self.twin(operand).is_none());
                pending.extend(strays.filter(|&&operand| cleared.insert(operand)));
            }
            let nodes: HashSet<&str> = cleared.iter().map(|&step| &*steps[step].origin).collect();
            suspects.retain(|&(step, _)| !nodes.contains(&*steps[step].origin));
        }
        None
    }
}

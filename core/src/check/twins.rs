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

use tensorlathe_ir::{Result, Tensor};

use super::matcher::{Matcher, Partner, distance, whole_error};
use super::recording::{Jitter, Recording};
use super::replay::{Kind, Replacement, Replay, Start, Step};
use super::stress;
use super::tolerance::Precision;

/// Clearing a suspect takes a run.
const MOST_SUSPECTS: usize = 6;
/// An error is steady if noise changes it by no more than this factor.
const STEADY_FACTOR: f64 = 1.5;
/// A twin is lost if its error grows by more than this factor, and is then past rounding.
const LOST_FACTOR: f64 = 4.0;

/// A layer that computes something else in the two models.
pub struct Culprit {
    /// Its node in each model.
    pub nodes: [Arc<str>; 2],
    pub error: f64,
}

/// The layers that were twins on earlier sets, and so are partners however far apart they are.
#[derive(Clone, Default)]
pub struct Acquaintances {
    /// The first model's step, by the number of steps that its run had and the second model's step.
    twins: HashMap<(usize, usize), usize>,
}

/// A run of the second model, in which each tensor has been paired with the nearest of the first's.
pub struct Twins<'a> {
    first: &'a Recording,
    acquaintances: &'a Acquaintances,
    start: &'a Start,
    precision: Precision,
    pub replay: Replay,
    /// For each step of the second model.
    partners: Vec<Option<Partner>>,
    /// For each step of the first model, the least error of the tensors that have it as their partner.
    pub errors: Vec<f64>,
}

impl Acquaintances {
    /// The step of `first` that was the twin of the second model's step `number`, on a run of as many steps.
    fn twin_of(&self, first: &Recording, number: usize) -> Option<usize> {
        self.twins.get(&(first.records.len(), number)).copied()
    }

    /// That earlier twin as the partner of `tensor`, which is the result of step `number` now.
    fn partner(&self, first: &Recording, number: usize, tensor: &Tensor) -> Option<Partner> {
        let step = self.twin_of(first, number)?;
        let expected = first.records[step].tensor.as_ref().filter(|expected| expected.count() == tensor.count())?;
        let error = whole_error(expected, tensor, Kind::Sum);
        error.is_finite().then_some(Partner { step, error, is_whole: true })
    }
}

impl<'a> Twins<'a> {
    pub fn new(
        first: &'a Recording,
        start: &'a Start,
        precision: Precision,
        acquaintances: &'a Acquaintances,
    ) -> Result<Self> {
        Self::altered(first, start, precision, acquaintances, None, None)
    }

    /// A run with noise, or in which the step `repaired` is replaced by its partner, twin or not.
    fn altered(
        first: &'a Recording,
        start: &'a Start,
        precision: Precision,
        acquaintances: &'a Acquaintances,
        repaired: Option<usize>,
        mut jitter: Option<Jitter>,
    ) -> Result<Self> {
        let mut matcher = Matcher::new(first, precision.rounding());
        let mut partners = Vec::new();
        let mut errors = vec![f64::INFINITY; first.records.len()];
        let mut watcher = |number: usize, step: &Step, mut tensor: Tensor| {
            let mut partner = matcher.partner(step, &tensor)?;
            if step.is_layer && partner.is_none_or(|partner| partner.error > precision.rounding()) {
                partner = acquaintances.partner(first, number, &tensor).or(partner);
            }
            partners.push(partner);
            if let Some(partner) = partner {
                errors[partner.step] = errors[partner.step].min(partner.error);
                // What a lossy conversion loses must add up, as it does for its user.
                let is_twin = partner.error <= precision.rounding() && precision != Precision::Lossy;
                let is_replaced =
                    (is_twin && matches!(step.kind, Kind::Sum | Kind::Dequantized(_))) || repaired == Some(number);
                if is_replaced && let Some(twin) = &first.records[partner.step].tensor {
                    tensor = twin.cast(tensor.dtype())?.reshaped(tensor.shape())?;
                }
            }
            match &mut jitter {
                Some(jitter) => jitter.apply(step, tensor),
                None => Ok(tensor),
            }
        };
        let replay = start.run(&mut watcher, &mut 0)?;
        Ok(Self { first, acquaintances, start, precision, replay, partners, errors })
    }

    fn twin(&self, step: usize) -> Option<Partner> {
        self.partners[step].filter(|partner| partner.error <= self.precision.rounding())
    }

    /// The twin of a step, if all their elements were compared.
    fn whole_twin(&self, step: usize) -> Option<Partner> {
        self.twin(step).filter(|twin| twin.is_whole)
    }

    /// How many of the second model's tensors have a twin.
    pub fn count(&self) -> usize {
        (0..self.partners.len()).filter(|&step| self.twin(step).is_some()).count()
    }

    /// The layers that were twins before, and those that are in this run.
    pub fn acquaintances(&self) -> Acquaintances {
        let mut acquaintances = self.acquaintances.clone();
        // In 16 bits or quantized, right layers may be far apart on wide inputs.
        if self.precision != Precision::Single {
            return acquaintances;
        }
        for (number, step) in self.replay.steps.iter().enumerate() {
            if step.is_layer
                && let Some(twin) = self.whole_twin(number)
            {
                acquaintances.twins.insert((self.first.records.len(), number), twin.step);
            }
        }
        acquaintances
    }

    /// The second model's layers that are near to a layer of the first but not its twin, each with that partner.
    ///
    /// They are in running order, but first come those that have been twins before: their partners are beyond doubt.
    fn suspects(&self) -> Vec<(usize, Partner)> {
        let steps = &self.replay.steps;
        let taken: HashSet<usize> =
            (0..steps.len()).filter_map(|number| self.whole_twin(number)).map(|twin| twin.step).collect();
        // One model may scale or shift in other steps than the other.
        let mut is_settled = vec![false; steps.len()];
        for (number, step) in steps.iter().enumerate().rev() {
            if step.kind == Kind::Affine && (is_settled[number] || self.whole_twin(number).is_some()) {
                for &operand in &step.operands {
                    is_settled[operand] = true;
                }
            }
        }
        let mut suspects = Vec::new();
        for (number, step) in steps.iter().enumerate() {
            let Some(partner) = self.partners[number] else { continue };
            let differs = partner.is_whole && partner.error > self.precision.apart();
            let are_layers = step.is_layer && self.first.replay.steps[partner.step].is_layer;
            if differs && are_layers && !is_settled[number] && !taken.contains(&partner.step) {
                suspects.push((number, partner));
            }
        }
        suspects.sort_by_key(|&(number, _)| self.acquaintances.twin_of(self.first, number).is_none());
        suspects
    }

    /// The steps whose twins are lost in a run where something was changed.
    fn lost_in(&self, changed: &Twins) -> Vec<usize> {
        let mut lost = Vec::new();
        for step in 0..self.partners.len() {
            let Some(twin) = self.twin(step) else { continue };
            if self.error_in(changed, step, twin) > (LOST_FACTOR * twin.error).max(self.precision.rounding()) {
                lost.push(step);
            }
        }
        // Classes and indices have no twins, but they agreed too.
        let outputs = self.replay.outputs.iter().zip(&changed.replay.outputs);
        for (((_, before), (_, now)), &step) in outputs.zip(&self.replay.output_steps) {
            if !before.dtype().is_float() && before != now {
                lost.extend(step);
            }
        }
        lost
    }

    /// How far `step` is from its `twin` of this run, in a run where something was changed.
    fn error_in(&self, changed: &Twins, step: usize, twin: Partner) -> f64 {
        if changed.partners.len() != self.partners.len() {
            // The run went another way, so its steps have other numbers.
            return changed.errors[twin.step];
        }
        let Some(partner) = changed.partners[step] else { return f64::INFINITY };
        // It may have become the twin of another tensor.
        let before = &self.first.records[twin.step].sample;
        let now = &self.first.records[partner.step].sample;
        partner.error.max(distance(before, now, 1.0).unwrap_or(1.0))
    }

    /// Whether the second model needs a weight as it is, to compute what the first does.
    pub fn needs(&self, replaced: &Replacement) -> bool {
        let start = Start { replaced: Some(replaced.clone()), ..self.start.clone() };
        match Twins::new(self.first, &start, self.precision, self.acquaintances) {
            Ok(changed) => !self.lost_in(&changed).is_empty(),
            Err(_) => true,
        }
    }

    /// The first layer that differs under wide noise, among those that are twins now and were on an earlier set.
    pub fn culprit_under_stress(&self) -> Option<Culprit> {
        let mut layers = Vec::new();
        for step in 0..self.partners.len() {
            if let Some(twin) = self.whole_twin(step)
                && self.acquaintances.twin_of(self.first, step) == Some(twin.step)
            {
                layers.push((step, twin.step));
            }
        }
        stress::culprit(self.first, self.start, &self.replay.steps, &layers)
    }

    /// The first layer whose difference is neither made up for nor due to rounding.
    pub fn culprit(&self) -> Option<Culprit> {
        let mut suspects = self.suspects();
        if suspects.is_empty() || self.precision == Precision::Lossy {
            return None;
        }
        self.keep_steady(&mut suspects).ok()?;

        let steps = &self.replay.steps;
        for _ in 0..MOST_SUSPECTS {
            let &(suspect, partner) = suspects.first()?;
            let lost =
                match Twins::altered(self.first, self.start, self.precision, self.acquaintances, Some(suspect), None) {
                    Ok(repaired) => self.lost_in(&repaired),
                    Err(_) => vec![suspect],
                };
            if lost.is_empty() {
                let nodes = [self.first.replay.steps[partner.step].origin.clone(), steps[suspect].origin.clone()];
                return Some(Culprit { nodes, error: partner.error });
            }
            // Those twins need the difference, so all that leads to them is cleared, in every turn of a loop.
            let cleared = self.cleared_nodes(suspect, lost);
            suspects.retain(|&(step, _)| !cleared.contains(&*steps[step].origin));
        }
        None
    }

    /// Drops the suspects whose errors noise changes. A fault's error stays as it is under noise, and one that comes
    /// from rounding does not.
    fn keep_steady(&self, suspects: &mut Vec<(usize, Partner)>) -> Result<()> {
        let jitter = |seed| Some(Jitter::new(self.precision.jitter(), seed));
        let noisy_first = Recording::new(self.first.start.clone(), jitter(1), &mut 0)?;
        let noisy = Twins::altered(&noisy_first, self.start, self.precision, self.acquaintances, None, jitter(2))?;
        suspects.retain(|&(step, partner)| {
            let Some(&Some(again)) = noisy.partners.get(step) else { return false };
            again.error <= STEADY_FACTOR * partner.error && partner.error <= STEADY_FACTOR * again.error
        });
        Ok(())
    }

    /// The node of `suspect`, and those of all steps without a twin that lead to the `pending` ones.
    fn cleared_nodes(&self, suspect: usize, mut pending: Vec<usize>) -> HashSet<&str> {
        let steps = &self.replay.steps;
        let mut cleared = HashSet::from([suspect]);
        while let Some(step) = pending.pop() {
            for &operand in &steps[step].operands {
                if self.twin(operand).is_none() && cleared.insert(operand) {
                    pending.push(operand);
                }
            }
        }
        cleared.iter().map(|&step| &*steps[step].origin).collect()
    }
}

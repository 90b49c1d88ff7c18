//! Keeps count of what a check has compared: which weights reached a tensor that agreed, and which outputs
//! said anything.
//!
//! Two models that both give all zeros agree, but that proves nothing. See [`is_silent`] and [`is_telling`] for which
//! values count as evidence.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::recording::{Recording, is_silent, is_telling};
use super::weights::{Role, Weight};

/// What has been compared so far, over all sets of inputs.
#[derive(Default)]
pub struct Coverage {
    /// The first model's weights.
    pub weights: Vec<Weight>,
    /// The nodes whose results were compared, or led to some that were, and how many elements they gave.
    compared: HashMap<Arc<str>, u64>,
    /// The first finite value that each output has had.
    first_values: HashMap<String, Option<f64>>,
    /// Whether some output has said anything: it was not silent, or it changed from one run to another.
    has_spoken: bool,
    /// The layers that gave a telling result which led to nothing that was compared, in some run.
    unconfirmed: HashSet<Arc<str>>,
    /// Whether an output has had elements, of which none was finite.
    has_lost_an_output: bool,
    /// Whether the tensors from which the outputs go silent were found in both models, in any run.
    is_traced_to_outputs: bool,
}

/// What one step of a run is worth as evidence.
#[derive(Clone, Copy)]
struct Evidence {
    /// Whether its result is telling and agreed, or led to one that did.
    is_compared: bool,
    /// Whether its result is silent, though it depends on the inputs.
    is_mute: bool,
}

impl Coverage {
    /// Notes a run whose outputs agreed. `agrees` says of each step whether the other model has its tensor.
    pub fn add(&mut self, recording: &Recording, agrees: &dyn Fn(usize) -> bool) {
        let Recording { replay, records, .. } = recording;
        let mut evidence = Vec::new();
        for (number, (record, step)) in records.iter().zip(&replay.steps).enumerate() {
            evidence.push(Evidence {
                is_compared: agrees(number) && is_telling(&record.sample.values),
                is_mute: step.is_varying && is_silent(&record.sample.values),
            });
        }
        for ((name, output), &step) in replay.outputs.iter().zip(&replay.output_steps) {
            let values = output.to_floats();
            self.note_output(name, &values);
            if let Some(step) = step
                && is_telling(&values)
            {
                evidence[step] = Evidence { is_compared: true, is_mute: false };
            }
        }

        // Where outputs come from constants and sizes alone, there is nothing more to compare.
        let is_fixed = |step: &Option<usize>| step.is_none_or(|step| !replay.steps[step].is_varying);
        let is_nonzero = |value: &Option<f64>| value.is_some_and(|value| value != 0.0);
        self.has_spoken |= replay.output_steps.iter().all(is_fixed) && self.first_values.values().any(is_nonzero);

        self.is_traced_to_outputs |= agrees_up_to_silence(recording, &evidence, agrees);
        self.note_compared_nodes(recording, evidence);
    }

    fn note_output(&mut self, name: &str, values: &[f64]) {
        let finite = values.iter().copied().find(|value| value.is_finite());
        let first_value = self.first_values.entry(name.into()).or_insert(finite);
        *first_value = first_value.or(finite);
        let has_changed = finite.is_some() && finite != *first_value;
        self.has_spoken |= !is_silent(values) || has_changed;
        self.has_lost_an_output |= finite.is_none() && !values.is_empty();
    }

    /// Goes back through a run, and counts as compared whatever led to a tensor that was.
    fn note_compared_nodes(&mut self, recording: &Recording, mut evidence: Vec<Evidence>) {
        for (number, step) in recording.replay.steps.iter().enumerate().rev() {
            let sample = &recording.records[number].sample;
            let Evidence { is_compared, is_mute } = evidence[number];
            if step.is_layer && !is_compared && is_telling(&sample.values) {
                self.unconfirmed.insert(step.origin.clone());
            }
            // What leads to a silent tensor has no effect through it.
            if is_compared && !is_mute {
                *self.compared.entry(step.origin.clone()).or_default() += sample.count as u64;
                for &operand in &step.operands {
                    evidence[operand].is_compared = true;
                }
            }
        }
    }

    /// Whether every output has been empty, not finite or one and the same whole number, in every run.
    pub fn is_mute(&self) -> bool {
        !self.has_spoken
    }

    /// How many of a weight's elements had an effect on something that was compared.
    fn covered(&self, weight: &Weight) -> u64 {
        let users: HashSet<&Arc<str>> = weight.users.iter().collect();
        let given: u64 = users.into_iter().filter_map(|user| self.compared.get(user)).sum();
        match weight.role {
            Role::Table if !weight.is_shared => given.min(weight.constant.count()),
            _ if given > 0 => weight.constant.count(),
            _ => 0,
        }
    }

    /// The share of the weights' elements that were covered, if there are any weights.
    pub fn share(&self) -> Option<f64> {
        let total: u64 = self.weights.iter().map(|weight| weight.constant.count()).sum();
        let covered: u64 = self.weights.iter().map(|weight| self.covered(weight)).sum();
        (total > 0).then(|| covered as f64 / total as f64)
    }

    /// Why agreeing outputs are not enough to say that the models agree, if they are not.
    pub fn doubt(&self) -> Option<String> {
        for kernel in self.weights.iter().filter(|weight| weight.role == Role::Kernel && self.covered(weight) == 0) {
            let node = &kernel.users[0];
            if self.unconfirmed.contains(node) {
                return Some(format!(
                    "The other model has neither the result of node \"{node}\" nor any that follows from it, \
                     and the outputs do not show it."
                ));
            }
            if !kernel.is_shared {
                return Some(format!(
                    "The weights of node \"{node}\" led to nothing that was compared, and the other model has \
                     no copy of them."
                ));
            }
        }
        let has_numbers = self.first_values.values().any(Option::is_some) || !self.has_lost_an_output;
        let is_vouched_for = self.is_traced_to_outputs && has_numbers && self.share().is_some_and(|share| share > 0.0);
        if self.is_mute() && !is_vouched_for {
            return Some("On every input, each output was empty, not finite, or one and the same whole number.".into());
        }
        None
    }
}

/// Follows each output back through mute steps, and says whether the float tensors at which that ends all agree.
fn agrees_up_to_silence(recording: &Recording, evidence: &[Evidence], agrees: &dyn Fn(usize) -> bool) -> bool {
    let Recording { replay, records, .. } = recording;
    let mut is_reached = vec![false; records.len()];
    for &step in replay.output_steps.iter().flatten() {
        is_reached[step] = true;
    }
    for (number, step) in replay.steps.iter().enumerate().rev() {
        if !is_reached[number] {
            continue;
        }
        if evidence[number].is_mute {
            for &operand in &step.operands {
                is_reached[operand] = true;
            }
        } else if step.is_varying && records[number].dtype.is_float() && !agrees(number) {
            return false;
        }
    }
    true
}

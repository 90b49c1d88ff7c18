//! Keeps count of what a check has compared: which weights reached a tensor that agreed, and which outputs
//! said anything.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::recording::{Recording, is_silent, is_telling};
use super::weights::{Role, Weight};

#[derive(Default)]
pub struct Coverage {
    /// The first model's weights.
    pub weights: Vec<Weight>,
    /// The nodes whose results were compared, or led to some that were, and how many elements they gave.
    compared: HashMap<Arc<str>, u64>,
    /// The first finite value that each output has had.
    first_values: HashMap<String, Option<f64>>,
    has_spoken: bool,
    /// The layers that gave a telling result which led to nothing that was compared, in some run.
    unconfirmed: HashSet<Arc<str>>,
    /// Whether an output has had elements, of which none was finite.
    has_lost_an_output: bool,
    /// Whether the tensors from which the outputs go silent were found in both models, in any run.
    is_traced_to_outputs: bool,
}

impl Coverage {
    /// Notes a run whose outputs agreed. `agrees` says of each step whether the other model has its tensor.
    pub fn add(&mut self, recording: &Recording, agrees: &dyn Fn(usize) -> bool) {
        let Recording { replay, records, .. } = recording;
        let mut is_compared: Vec<bool> =
            (0..records.len()).map(|step| agrees(step) && is_telling(&records[step].sample.values)).collect();
        let mut is_mute: Vec<bool> = records
            .iter()
            .zip(&replay.steps)
            .map(|(record, step)| step.is_varying && is_silent(&record.sample.values))
            .collect();
        for ((name, output), &step) in replay.outputs.iter().zip(&replay.output_steps) {
            let values = output.to_floats();
            let finite = values.iter().copied().find(|value| value.is_finite());
            let earlier = self.first_values.entry(name.clone()).or_insert(finite);
            *earlier = earlier.or(finite);
            let varies = !is_silent(&values) || finite.is_some_and(|value| Some(value) != *earlier);
            self.has_spoken |= varies;
            self.has_lost_an_output |= finite.is_none() && !values.is_empty();
            if let Some(step) = step.filter(|_| is_telling(&values)) {
                is_compared[step] = true;
                is_mute[step] = false;
            }
        }

        // Where outputs come from constants and sizes alone, there is nothing more to compare.
        let is_fixed = |step: &Option<usize>| step.is_none_or(|step| !replay.steps[step].is_varying);
        let has_value = |value: &Option<f64>| value.is_some_and(|value| value != 0.0);
        self.has_spoken |= replay.output_steps.iter().all(is_fixed) && self.first_values.values().any(has_value);

        let mut leads_to_silence = vec![false; records.len()];
        replay.output_steps.iter().flatten().for_each(|&step| leads_to_silence[step] = true);
        let mut is_traced = true;
        for (at, step) in replay.steps.iter().enumerate().rev() {
            if leads_to_silence[at] && is_mute[at] {
                step.operands.iter().for_each(|&operand| leads_to_silence[operand] = true);
            } else if leads_to_silence[at] && step.is_varying && records[at].dtype.is_float() {
                is_traced &= agrees(at);
            }
            if step.is_layer && !is_compared[at] && is_telling(&records[at].sample.values) {
                self.unconfirmed.insert(step.origin.clone());
            }
            // What leads to a silent tensor has no effect through it.
            if is_compared[at] && !is_mute[at] {
                *self.compared.entry(step.origin.clone()).or_default() += records[at].sample.count as u64;
                step.operands.iter().for_each(|&operand| is_compared[operand] = true);
            }
        }
        self.is_traced_to_outputs |= is_traced;
    }

    /// Whether every output has been empty, not finite or one and the same whole number, in every run.
    pub fn is_mute(&self) -> bool {
        !self.has_spoken
    }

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
        let all: u64 = self.weights.iter().map(|weight| weight.constant.count()).sum();
        let covered: u64 = self.weights.iter().map(|weight| self.covered(weight)).sum();
        (all > 0).then(|| covered as f64 / all as f64)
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
        (self.is_mute() && !is_vouched_for)
            .then(|| "On every input, each output was empty, not finite, or one and the same whole number.".into())
    }
}

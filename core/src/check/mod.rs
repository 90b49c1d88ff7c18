//! Checks that two models compute the same. `docs/checking.md` tells how.
//!
//! The *first* model is the source, and the *second* is the one that is checked against it.
//!
//! - `search` chooses sets of inputs among the `attempts`, each of which has an `input_plan`.
//! - `replay` and its `machine` run a model op by op, and `recording` keeps the first model's run.
//! - `judge` examines each set. It has `twins` and its `matcher` compare the layers, `stress` try them on noise, and
//!   `weights` compare the weights. `pair` runs both models from end to end, and `ports` fits one's tensors to the other.
//!   `pixels` does that for a model that scales its picture itself.
//! - `audit` finds altered weights in a quantized model, from each layer's `likeness` and `surroundings`.
//! - `tolerance` says how far apart tensors may be, and `coverage` whether enough was compared for a verdict.
//! - `divergence` finds the first node that differs, by a `comparison` of each tensor's `fingerprint`.
//! - `runtimes` repeats the check in other programs, and `entries` for each of several signatures.

mod attempts;
mod audit;
mod comparison;
mod coverage;
pub mod divergence;
mod entries;
mod fingerprint;
mod input_plan;
mod judge;
mod likeness;
mod machine;
mod matcher;
mod pair;
mod pixels;
mod ports;
mod recording;
mod replay;
mod runtimes;
mod search;
mod stress;
mod surroundings;
mod tolerance;
mod twins;
mod weights;

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{Result, Tensor, list};
use tensorlathe_runtime::{Accelerator, Placement};

use crate::model::{Model, ValueInfo};
use crate::products::window;
use judge::Judge;
use pair::FIRST;
pub use pair::{Pair, input_quantization, output_quantization};
use recording::Recording;
use replay::{Fork, Start, Subject};
pub use runtimes::Runtime;
use search::{InputSet, Search};
use tolerance::Precision;

/// Tensors, with the names of their ports or variables.
type Named = Vec<(String, Tensor)>;
/// Hears of each set of inputs, by the first model's run on it, once the judge has examined it.
type AfterSet<'a> = &'a mut dyn FnMut(&mut Judge, &Recording) -> Result<()>;

/// What a check found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    Agree,
    /// An output, the result of a layer or a weight differs.
    Differ,
    /// Nothing differed, but too little could be compared to say that they agree. A note says why.
    #[default]
    Inconclusive,
}

/// The result of running two models on the same inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// Whether the verdict is that they agree.
    pub passed: bool,
    #[serde(default)]
    pub verdict: Verdict,
    /// The share of the first model's weights that led to a tensor which was compared, from 0 to 1. It is `None` if
    /// there are no weights. A check ends at the first difference, so this is then only what came before.
    #[serde(default)]
    pub coverage: Option<f64>,
    /// On how many sets of inputs the models were compared layer by layer.
    #[serde(default)]
    pub input_sets: usize,
    /// How many tensors were found in both models, over all sets.
    #[serde(default)]
    pub inner_tensors: usize,
    /// The GPU that ran them, or `None` for the CPU.
    pub gpu: Option<String>,
    /// Where the ops of both models ran, over all of `runs`.
    pub placement: Placement,
    /// The sets on which both models also ran from end to end, each on its own.
    pub runs: Vec<CheckedRun>,
    /// If the check failed, the first node of each model whose result the other does not compute.
    #[serde(default)]
    pub first_nodes: [Option<String>; 2],
    /// What else there is to know: how an inner tensor differs, where a NaN starts, or what was not compared.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The runtime in which each model gave the outputs of `runs`, unless both ran on Tensorlathe's kernels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtimes: Option<[String; 2]>,
}

/// One set of inputs on which both models ran from end to end, and how far apart their outputs were.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckedRun {
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<Difference>,
}

/// How far apart one output is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    pub name: String,
    /// The absolute difference at the element that is furthest off for its tolerance. It is infinite if the types
    /// differ, or a NaN or infinity has no match.
    pub largest: f64,
    /// The most that is allowed there: 1e-4 of the output's scale; 1e-2 for 16-bit floats; 5e-2 for what is quantized;
    /// 0 for other integers. The scale is the largest finite value, but for outliers such as a mask's -1e9.
    pub tolerance: f64,
    /// Whether it is within the tolerance, or was shown to be past it by rounding alone.
    pub passed: bool,
}

impl Check {
    /// Whether it did not pass, though nothing differed.
    #[doc(hidden)]
    pub fn is_inconclusive(&self) -> bool {
        self.verdict == Verdict::Inconclusive
    }

    /// Where the models of these names diverge, the notes, and how much was compared.
    #[doc(hidden)]
    pub fn remarks(&self, names: [&str; 2]) -> Vec<String> {
        let mut places = Vec::new();
        for (node, name) in self.first_nodes.iter().zip(names) {
            if let Some(node) = node {
                places.push(format!("node \"{node}\" of {name}"));
            }
        }
        let mut remarks = Vec::new();
        if !places.is_empty() {
            remarks.push(format!("They first differ at {}.", places.join(" and ")));
        }
        remarks.extend_from_slice(&self.notes);
        if self.verdict != Verdict::Differ {
            remarks.push(self.extent());
        }
        remarks
    }

    /// A sentence on how much was compared.
    fn extent(&self) -> String {
        let weights = match self.coverage {
            // Rounding down keeps 100% for all of them.
            Some(share) => format!("That covered {}% of the weights.", (share * 1000.0).floor() / 10.0),
            None => "There are no weights.".into(),
        };
        let sets = if self.input_sets == 1 { "1 set".into() } else { format!("{} sets", self.input_sets) };
        format!("On {sets} of inputs, {} tensors were found in both models. {weights}", self.inner_tensors)
    }
}

impl Model {
    /// Runs this model and `other` on the same inputs, and compares their outputs, their layers and their weights.
    ///
    /// Unless inputs are given, they are seeded: plain, signed and wide ones, and some that reach each branch.
    /// This model runs op by op as its file has it, so a faulty simplification in a conversion cannot hide.
    /// Of a model that was opened with several signatures, each is checked on seeded inputs.
    pub async fn compare(
        &self,
        other: &Model,
        inputs: Option<Vec<(String, Tensor)>>,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Check> {
        if self.further_entries.is_empty() || inputs.is_some() {
            return self.compare_entry(other, inputs, accelerator, progress).await;
        }
        self.compare_entries(other, accelerator, progress).await
    }

    async fn compare_entry(
        &self,
        other: &Model,
        inputs: Option<Named>,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Check> {
        let (first, notes) = self.to_compare_with(other, inputs.is_some())?;
        let mut judge = Judge::new([&first, other], accelerator);
        judge.check.notes = notes;
        first.judged(&mut judge, other, inputs, &mut |_, _| Ok(()), progress).await?;
        Ok(judge.finish())
    }

    /// This model at sizes that `other` takes too, and notes on those.
    ///
    /// Inputs that are given have their sizes already.
    fn to_compare_with(&self, other: &Model, has_inputs: bool) -> Result<(Model, Vec<String>)> {
        if has_inputs { Ok((self.clone(), vec![])) } else { self.at_sizes_of(other) }
    }

    /// Has `judge` examine the given inputs, or else seeded ones.
    async fn judged(
        &self,
        judge: &mut Judge<'_>,
        other: &Model,
        inputs: Option<Named>,
        after_set: AfterSet<'_>,
        progress: &dyn Fn(f32),
    ) -> Result<()> {
        match inputs {
            Some(inputs) => {
                self.compare_on_given(judge, pixels::rounded([self, other], inputs)?, after_set, progress).await
            }
            None => self.compare_on_seeded(judge, other, after_set, progress).await,
        }
    }

    async fn compare_on_given(
        &self,
        judge: &mut Judge<'_>,
        inputs: Named,
        after_set: AfterSet<'_>,
        progress: &dyn Fn(f32),
    ) -> Result<()> {
        let graph = Subject::new(self).graph(&inputs).map_err(|error| self.cannot_run(error))?;
        // Only a second run shows what the first wrote.
        let runs = if graph.states.is_empty() { 1 } else { 2 };
        for run in 0..runs {
            let state = judge.pair.state(FIRST)?;
            let start = Start { graph: graph.clone(), inputs: inputs.clone(), state, limit: None, replaced: None };
            let recording = Recording::new(start, None, &mut 0).map_err(|error| self.cannot_run(error))?;
            let set = InputSet { recording, is_new: true, is_daring: false };
            judge.examine(&set, &|share| progress((run as f32 + share) / runs as f32)).await?;
            after_set(judge, &set.recording)?;
            if judge.check.verdict == Verdict::Differ {
                break;
            }
        }
        Ok(())
    }

    async fn compare_on_seeded(
        &self,
        judge: &mut Judge<'_>,
        other: &Model,
        after_set: AfterSet<'_>,
        progress: &dyn Fn(f32),
    ) -> Result<()> {
        let mut search = Search::new(self, other, judge.precision).map_err(|error| self.cannot_run(error))?;
        // How many sets there will be is not known, so each takes a third of what is left.
        let mut left = 1.0;
        loop {
            let next = search.next(&judge.pair.state(FIRST)?, judge.coverage.is_mute());
            let Some(set) = next.map_err(|error| self.cannot_run(error))? else { break };
            judge.examine(&set, &|share| progress(1.0 - left * (1.0 - share / 3.0))).await?;
            after_set(judge, &set.recording)?;
            if judge.check.verdict == Verdict::Differ {
                return Ok(());
            }
            left *= 2.0 / 3.0;
            progress(1.0 - left);
        }
        let mut missed = search.one_sided().filter(|(way, _)| way.fork == Fork::Branch).map(|(way, _)| &way.node);
        if let Some(node) = missed.next() {
            let others = match missed.count() {
                0 => String::new(),
                count => format!(" and of {count} more"),
            };
            judge.note(format!("The inputs reached only one branch of node \"{node}\"{others}."));
        }
        Ok(())
    }

    /// Compares this model's outputs with some that another runtime gave.
    #[doc(hidden)]
    pub fn against(&self, ours: &[(String, Tensor)], saved: &[(String, Tensor)]) -> Result<Vec<Difference>> {
        ensure!(!saved.is_empty(), "it holds no arrays");
        let precision = Precision::of(self, self);
        // With one array on each side, the names need not match.
        let is_only_pair = ours.len() == 1 && saved.len() == 1;
        let mut differences = Vec::new();
        for (saved_name, expected) in saved {
            let Some((name, actual)) = ours.iter().find(|(name, _)| name == saved_name || is_only_pair) else {
                let names: Vec<&String> = ours.iter().map(|(name, _)| name).collect();
                return Err(bad_option!("\"{saved_name}\" is none of the outputs {}", list(&names)));
            };
            ensure_option!(
                expected.shape() == actual.shape(),
                "\"{name}\" is {}, and was saved as {}",
                actual.ty(),
                expected.ty()
            );
            let only_saved_is_float = expected.dtype().is_float() && !actual.dtype().is_float();
            let dtype = if only_saved_is_float { expected.dtype() } else { actual.dtype() };
            let has_quantization = output_quantization(&self.lowered.graph, name).is_some();
            let share = precision.output_share(actual.dtype(), has_quantization);
            differences.push(tolerance::difference(name, &expected.cast(dtype)?, &actual.cast(dtype)?, share, 0.0));
        }
        Ok(differences)
    }
}

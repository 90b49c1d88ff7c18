//! Checks that two models compute the same. `docs/checking.md` tells how.

mod coverage;
pub mod divergence;
mod judge;
mod pair;
mod recording;
mod replay;
mod runtimes;
mod search;
mod stress;
mod tolerance;
mod twins;
mod weights;

use std::rc::Rc;

use judge::Judge;
use pair::output_quantization;
use recording::Recording;
use replay::{Fork, Start, Subject};
use search::{Found, Search};
use serde::{Deserialize, Serialize};
use tensorlathe_ir::{Result, Tensor};
use tensorlathe_runtime::{Accelerator, Placement};
use tolerance::Precision;

use crate::model::{Model, ValueInfo};

pub use pair::{Pair, input_quantization};
pub use runtimes::Runtime;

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

    /// Where the models of these names part ways, the notes, and how much was compared.
    #[doc(hidden)]
    pub fn remarks(&self, names: [&str; 2]) -> Vec<String> {
        let place = |(node, name): (&Option<String>, &str)| Some(format!("node \"{}\" of {name}", node.as_ref()?));
        let places: Vec<String> = self.first_nodes.iter().zip(names).filter_map(place).collect();
        let first = (!places.is_empty()).then(|| format!("They first differ at {}.", places.join(" and ")));
        let extent = (self.verdict != Verdict::Differ).then(|| self.extent());
        first.into_iter().chain(self.notes.clone()).chain(extent).collect()
    }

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
    pub async fn compare(
        &self,
        other: &Model,
        inputs: Option<Vec<(String, Tensor)>>,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Check> {
        let mut judge = Judge::new([self, other], accelerator);
        self.judged(&mut judge, other, inputs, &mut |_, _| Ok(()), progress).await?;
        Ok(judge.finish())
    }

    async fn judged(
        &self,
        judge: &mut Judge<'_>,
        other: &Model,
        inputs: Option<Named>,
        after_set: AfterSet<'_>,
        progress: &dyn Fn(f32),
    ) -> Result<()> {
        match inputs {
            Some(inputs) => self.compare_on_given(judge, inputs, after_set, progress).await,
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
            let state = judge.pair.state(0)?;
            let start = Start { graph: graph.clone(), inputs: inputs.clone(), state, limit: None, replaced: None };
            let recording = Recording::new(start, None, &mut 0).map_err(|error| self.cannot_run(error))?;
            let found = Found { recording, is_new: true, is_daring: false };
            judge.examine(&found, &|share| progress((run as f32 + share) / runs as f32)).await?;
            after_set(judge, &found.recording)?;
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
            let found = search.next(&judge.pair.state(0)?, judge.coverage.is_mute());
            let Some(found) = found.map_err(|error| self.cannot_run(error))? else { break };
            judge.examine(&found, &|share| progress(1.0 - left * (1.0 - share / 3.0))).await?;
            after_set(judge, &found.recording)?;
            if judge.check.verdict == Verdict::Differ {
                return Ok(());
            }
            left *= 2.0 / 3.0;
            progress(1.0 - left);
        }
        let mut missed = search.one_sided().filter(|(way, _)| way.1 == Fork::Branch).map(|(way, _)| &way.0);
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
        let precision = Precision::of(self, self);
        let compare = |(name, expected): &(String, Tensor)| {
            let found = ours.iter().find(|output| output.0 == *name || (ours.len(), saved.len()) == (1, 1));
            let names = || tensorlathe_ir::list(&ours.iter().map(|output| &output.0).collect::<Vec<_>>());
            let (name, actual) = found.ok_or_else(|| bad_option!("\"{name}\" is none of the outputs {}", names()))?;
            ensure_option!(
                expected.shape() == actual.shape(),
                "\"{name}\" is {}, and was saved as {}",
                actual.ty(),
                expected.ty()
            );
            let dtype = if expected.dtype().is_float() && !actual.dtype().is_float() {
                expected.dtype()
            } else {
                actual.dtype()
            };
            let share =
                precision.output_share(actual.dtype(), output_quantization(&self.lowered.graph, name).is_some());
            Ok(tolerance::difference(name, &expected.cast(dtype)?, &actual.cast(dtype)?, share, 0.0))
        };
        ensure!(!saved.is_empty(), "it holds no arrays");
        saved.iter().map(compare).collect()
    }
}

//! The check with each model in its format's own runtime, which does not rest on our reading of the ops.

use tensorlathe_ir::{Result, Tensor};

use super::divergence::divergence_in_runtimes;
use super::judge::{Judge, all_passed};
use super::pair::{FIRST, Paired, SECOND};
use super::recording::{Jitter, Recording};
use super::replay::Step;
use super::{Check, CheckedRun, Difference, Named, Verdict};
use crate::model::{Model, ValueInfo};

/// How many noisy runs show what rounding alone can do to an output.
const NOISY_RUNS: u64 = 2;

/// Another program's way to run one model. Each run starts from the state that the file holds.
pub trait Runtime {
    fn name(&self) -> String;
    /// The model's outputs, by name.
    fn run(&self, inputs: &[(String, Tensor)]) -> Result<Vec<(String, Tensor)>>;
    /// Those of the named tensors inside the model that it can show.
    fn inner_tensors(&self, inputs: &[(String, Tensor)], names: &[&str]) -> Result<Vec<(String, Tensor)>>;
}

/// What the runtimes have given so far.
struct RuntimeCheck<'a> {
    models: [&'a Model; 2],
    runtimes: [&'a dyn Runtime; 2],
    runs: Vec<CheckedRun>,
    /// The inputs of each model on which the runtimes' outputs differ.
    differing_inputs: Option<[Named; 2]>,
}

impl Model {
    /// Like [`Model::compare`], but the outputs that are compared and reported are those of `runtimes`.
    #[doc(hidden)]
    pub async fn compare_in_runtimes(
        &self,
        other: &Model,
        inputs: Option<Vec<(String, Tensor)>>,
        runtimes: [&dyn Runtime; 2],
        progress: &dyn Fn(f32),
    ) -> Result<Check> {
        let (model, notes) = self.to_compare_with(other, inputs.is_some())?;
        let mut in_runtimes = RuntimeCheck { models: [&model, other], runtimes, runs: vec![], differing_inputs: None };
        let mut judge = Judge::new([&model, other], None);
        judge.check.notes = notes;
        model
            .judged(&mut judge, other, inputs, &mut |judge, first| in_runtimes.examine(judge, first), progress)
            .await?;
        let mut check = judge.finish();
        if let Some(inputs) = &in_runtimes.differing_inputs {
            in_runtimes.name_first_nodes(inputs, &mut check).await;
        } else if in_runtimes.runs.is_empty() && check.verdict == Verdict::Agree {
            check.verdict = Verdict::Inconclusive;
        } else if !in_runtimes.runs.is_empty() && check.verdict == Verdict::Differ {
            let note = "The outputs that the runtimes gave agree, so the difference does not show in them.";
            check.notes.push(note.into());
        }
        Ok(Check {
            passed: check.verdict == Verdict::Agree,
            runs: in_runtimes.runs,
            runtimes: Some(runtimes.map(Runtime::name)),
            ..check
        })
    }
}

impl RuntimeCheck<'_> {
    /// Runs the set of inputs that `judge` has just examined.
    fn examine(&mut self, judge: &mut Judge, first: &Recording) -> Result<()> {
        // Later sets go on from the state that the earlier ones left, which a runtime cannot be given.
        let has_state = !first.start.graph.states.is_empty();
        if has_state && judge.check.input_sets > 1 {
            judge.note("The model has state, so the runtimes ran only the first set of inputs.".into());
            return Ok(());
        }
        let given = judge.pair.initial_inputs(&first.start.inputs)?;
        let mut results = vec![];
        for (side, runtime) in self.runtimes.iter().enumerate() {
            match runtime.run(&given[side]) {
                Ok(outputs) => results.push(outputs),
                Err(error) => {
                    judge.note(format!("{} could not run {}: {error}", runtime.name(), self.models[side].name));
                    // Inputs that the source refuses say nothing. A result that refuses what it takes is wrong.
                    if side == SECOND {
                        judge.check.verdict = Verdict::Differ;
                    }
                    return Ok(());
                }
            }
        }
        let paired = judge.pair.paired(&results[FIRST], &vec![], &results[SECOND])?;
        let mut outputs: Vec<Difference> = paired.iter().map(|output| judge.difference(output)).collect();
        if !all_passed(&outputs) {
            excuse_rounding(judge, first, &mut outputs)?;
        }
        if !all_passed(&outputs) {
            judge.check.verdict = Verdict::Differ;
            self.differing_inputs = Some(given);
        }
        let describe = |(name, tensor): &(String, Tensor)| ValueInfo::new(name, (&tensor.ty()).into());
        self.runs.push(CheckedRun { inputs: first.start.inputs.iter().map(describe).collect(), outputs });
        Ok(())
    }

    /// Finds the first node of each model at which the runtimes diverge.
    ///
    /// This only explains the verdict, so a runtime that shows nothing still leads to one.
    async fn name_first_nodes(&self, inputs: &[Named; 2], check: &mut Check) {
        let sides = [FIRST, SECOND].map(|side| (self.models[side], &inputs[side][..], self.runtimes[side]));
        match divergence_in_runtimes(sides).await {
            Ok((divergence, is_shown)) => {
                check.first_nodes = divergence.first_nodes;
                for side in [FIRST, SECOND].into_iter().filter(|&side| !is_shown[side]) {
                    let runtime = self.runtimes[side].name();
                    let model = &self.models[side].name;
                    check.notes.push(format!("{runtime} shows no tensors inside {model}, so ours were used."));
                }
            }
            Err(error) => check.notes.push(format!("The first node that differs could not be sought: {error}")),
        }
    }
}

/// Passes the outputs that are no further apart than noise of the size of rounding errors moves them.
fn excuse_rounding(judge: &mut Judge, first: &Recording, outputs: &mut [Difference]) -> Result<()> {
    for seed in 0..NOISY_RUNS {
        let mut jitter = Jitter::new(judge.precision.jitter(), seed);
        let mut add_noise = |_: usize, step: &Step, tensor: Tensor| jitter.apply(step, tensor);
        let noisy = first.start.run(&mut add_noise, &mut 0)?;
        for ((name, exact), (_, shaken)) in first.replay.outputs.iter().zip(noisy.outputs) {
            let paired = Paired { name: name.clone(), expected: exact.clone(), actual: shaken };
            let moved_by_noise = judge.difference(&paired).largest;
            let Some(output) = outputs.iter_mut().find(|output| output.name == *name && !output.passed) else {
                continue;
            };
            if moved_by_noise.is_finite() && output.largest <= moved_by_noise {
                output.passed = true;
                judge.note(format!(
                    "The output \"{name}\" is past its tolerance, but by less than rounding errors can move it."
                ));
            }
        }
    }
    Ok(())
}

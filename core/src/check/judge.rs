//! Compares two models on one set of inputs after another, and comes to a verdict.
//!
//! Each set gets an *aligned* run, in which the second model's layers take their twins' results from the first, so that
//! rounding errors do not build up. Some sets also get a *plain* run, in which each model runs as its users run it.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tensorlathe_ir::{Error, Result, Tensor};
use tensorlathe_runtime::Accelerator;

use super::audit::{Audit, Fault};
use super::coverage::Coverage;
use super::divergence::{divergence, edit_between_copies};
use super::pair::{FIRST, Pair, Paired, SECOND, output_quantization};
use super::recording::{Jitter, Recording};
use super::replay::{Effort, Fork, Replay, Start, Step, Subject, Way};
use super::search::InputSet;
use super::tolerance::{self, Precision, difference};
use super::twins::{Acquaintances, Twins};
use super::weights::{self, Altered};
use super::{Check, CheckedRun, Difference, Named, Verdict};
use crate::model::{Model, ValueInfo, trace};

/// Both models run as their users run them on this many sets, and on later ones only if those have news.
const PLAIN_RUNS: usize = 2;
/// An output that saturates at 0 on some set is still measured against this share of its scale on the first.
const LEAST_SHARE_OF_SCALE: f64 = 1e-2;
/// Clearing an altered weight takes a run.
const MOST_ALTERED: usize = 6;
/// How many noisy runs may show that rounding set an output apart.
const NOISY_RUNS: u64 = 4;
/// For the coverage, tensors that are this near agree at any precision.
const LEAST_AGREEING_ERROR: f64 = 1e-4;

/// A check in progress.
pub struct Judge<'a> {
    models: [&'a Model; 2],
    accelerator: Option<Rc<dyn Accelerator>>,
    pub precision: Precision,
    pub pair: Pair<'a>,
    second: Subject<'a>,
    pub coverage: Coverage,
    /// The altered weights that have not been cleared yet.
    altered: Vec<Altered>,
    acquaintances: Rc<Acquaintances>,
    /// The choices of branches that have been tried under stress.
    stressed: HashSet<Vec<Way>>,
    /// Each output's scale on the first set.
    first_scales: HashMap<String, f64>,
    /// The findings so far.
    pub check: Check,
}

pub fn all_passed(outputs: &[Difference]) -> bool {
    outputs.iter().all(|output| output.passed)
}

impl<'a> Judge<'a> {
    pub fn new(models: [&'a Model; 2], accelerator: Option<Rc<dyn Accelerator>>) -> Self {
        let check = Check {
            passed: true,
            verdict: Verdict::Agree,
            coverage: None,
            input_sets: 0,
            inner_tensors: 0,
            gpu: accelerator.as_ref().map(|accelerator| accelerator.name()),
            placement: Default::default(),
            runs: vec![],
            first_nodes: [None, None],
            notes: vec![],
            runtimes: None,
        };
        Self {
            models,
            precision: Precision::of(models[FIRST], models[SECOND]),
            pair: Pair::new(models[FIRST], models[SECOND], accelerator.clone()),
            accelerator,
            second: Subject::new(models[SECOND]),
            coverage: Coverage::default(),
            altered: vec![],
            acquaintances: Rc::default(),
            stressed: HashSet::new(),
            first_scales: HashMap::new(),
            check,
        }
    }

    /// Adds a note, unless the check has it already.
    pub fn note(&mut self, note: String) {
        if !self.check.notes.contains(&note) {
            self.check.notes.push(note);
        }
    }

    /// How far apart an output is, and whether that is within its tolerance.
    pub fn difference(&self, Paired { name, expected, actual }: &Paired) -> Difference {
        let has_quantization = output_quantization(&self.models[FIRST].lowered.graph, name).is_some();
        let share = self.precision.output_share(expected.dtype(), has_quantization);
        let least_scale = self.first_scales.get(name).map_or(0.0, |scale| LEAST_SHARE_OF_SCALE * scale);
        difference(name, expected, actual, share, least_scale)
    }

    fn differences(&self, first: &Replay, second: &Replay) -> Result<Vec<Difference>> {
        let paired = self.pair.paired(&first.outputs, &first.state, &second.outputs)?;
        Ok(paired.iter().map(|output| self.difference(output)).collect())
    }

    /// What the second model starts from, to match the first's run.
    fn second_start(&mut self, first: &Recording) -> Result<Start> {
        let [_, inputs] = self.pair.inputs(&first.start.inputs)?;
        // What is one op in the first model may be a loop in the second, but a fault may make a loop endless.
        let limit = first.start.limit.map(|limit| Effort { work: 20 * limit.work, turns: limit.turns.max(1 << 20) });
        Ok(Start { graph: self.second.graph(&inputs)?, inputs, state: self.pair.state(SECOND)?, limit, replaced: None })
    }

    /// Compares the models on one set. If they differ, the verdict says so afterwards.
    pub async fn examine(&mut self, set: &InputSet, progress: &dyn Fn(f32)) -> Result<()> {
        let first = &set.recording;
        let other = self.models[SECOND];
        let cannot_run = |error: Error| other.cannot_run(error);
        let start = self.second_start(first).map_err(cannot_run)?;
        let acquaintances = self.acquaintances.clone();
        let twins = match Twins::new(first, &start, self.precision, &acquaintances) {
            Err(_) if set.is_daring && !set.is_new => return Ok(()),
            twins => twins.map_err(cannot_run)?,
        };
        self.check.input_sets += 1;
        self.check.inner_tensors += twins.count();
        if self.is_on_first_set() {
            self.learn_scales_and_weights(first, &start, &twins.replay)?;
        }
        let is_aligned = all_passed(&self.differences(&first.replay, &twins.replay)?);
        let mut fault = if self.is_on_first_set() { self.fault_under_rounding(first, &start).await } else { None };
        if is_aligned && fault.is_none() {
            fault = self.inner_fault(first, &twins);
        }
        let layers_agree = is_aligned && fault.is_none();

        let has_state = !first.start.graph.states.is_empty();
        if self.check.runs.len() < PLAIN_RUNS || has_state || set.is_new || !layers_agree {
            self.run_plainly(first, &start, layers_agree, progress).await?;
        }
        // Outputs that are off only in the aligned run may hide a layer that is to blame.
        if !is_aligned && fault.is_none() && self.check.verdict != Verdict::Differ {
            fault = self.inner_fault(first, &twins);
        }
        if let Some(fault) = fault {
            self.report(fault);
        }
        if self.check.verdict != Verdict::Differ {
            let apart = self.precision.apart().max(LEAST_AGREEING_ERROR);
            self.coverage.add(first, &|step| twins.errors[step] <= apart);
            self.acquaintances = Rc::new(twins.acquaintances());
        }
        Ok(())
    }

    fn is_on_first_set(&self) -> bool {
        self.check.input_sets == 1
    }

    fn learn_scales_and_weights(&mut self, first: &Recording, second: &Start, replay: &Replay) -> Result<()> {
        let paired = self.pair.paired(&first.replay.outputs, &first.replay.state, &replay.outputs)?;
        let scale = |output: Paired| (output.name, tolerance::scale(&output.expected.to_floats()));
        self.first_scales = paired.into_iter().map(scale).collect();
        (self.coverage.weights, self.altered) =
            weights::compare(&first.start.graph, &second.graph, self.precision.weight_rounding())?;
        Ok(())
    }

    /// Runs both models from end to end, and adds that run to the check. If `layers_agree`, rounding may excuse an
    /// output that is past its tolerance.
    async fn run_plainly(
        &mut self,
        first: &Recording,
        second: &Start,
        layers_agree: bool,
        progress: &dyn Fn(f32),
    ) -> Result<()> {
        let inputs = &first.start.inputs;
        let given = self.pair.inputs(inputs)?;
        let paired = self.pair.run(inputs, progress).await?;
        self.pair.share_state();
        let mut outputs: Vec<Difference> = paired.iter().map(|output| self.difference(output)).collect();
        if !all_passed(&outputs) && layers_agree {
            self.excuse_rounding(first, second, &paired, &mut outputs)?;
        }
        let differs = !all_passed(&outputs);
        let inputs = inputs.iter().map(|(name, tensor)| ValueInfo::new(name, (&tensor.ty()).into())).collect();
        self.check.runs.push(CheckedRun { inputs, outputs });
        if differs {
            self.check.verdict = Verdict::Differ;
            self.find_divergence(&given).await;
        }
        if differs || self.is_on_first_set() {
            self.find_not_finite(&paired, &given).await;
        }
        Ok(())
    }

    /// Fails the check. Where a plain run has already led to the first nodes that differ, those stay.
    fn report(&mut self, fault: Fault) {
        if self.check.verdict != Verdict::Differ || self.check.first_nodes == [None, None] {
            self.check.first_nodes = fault.nodes.map(|node| Some(node.to_string()));
        }
        self.check.verdict = Verdict::Differ;
        self.note(fault.note);
    }

    /// A fault in a quantized model that may move its tensors by less than they are allowed for rounding.
    async fn fault_under_rounding(&self, first: &Recording, second: &Start) -> Option<Fault> {
        if !matches!(self.precision, Precision::Quantized | Precision::Lossy) {
            return None;
        }
        let audit = Audit::new(self.models);
        match audit.fault() {
            None if audit.is_of_copies() => {
                edit_between_copies(self.models, [&first.start.inputs, &second.inputs]).await
            }
            fault => fault,
        }
    }

    /// Looks for an altered weight, then for a layer that differs, and then for one that differs under noise.
    fn inner_fault(&mut self, first: &Recording, twins: &Twins) -> Option<Fault> {
        if self.precision == Precision::Lossy {
            return None;
        }
        let has_run = |weight: &Altered| first.replay.steps.iter().any(|step| step.origin == weight.nodes[FIRST]);
        let (used, unused): (Vec<_>, Vec<_>) = std::mem::take(&mut self.altered).into_iter().partition(has_run);
        self.altered = unused;
        if let Some(weight) = used.iter().take(MOST_ALTERED).find(|weight| !twins.needs(&weight.repair)) {
            let count = weight.repair.weight.count();
            let note = format!(
                "A weight of node \"{}\" differs in {} of its {count} elements.",
                weight.nodes[FIRST], weight.changed
            );
            return Some(Fault { nodes: weight.nodes.clone(), note });
        }
        let Some(culprit) = twins.culprit() else { return self.fault_under_stress(first, twins) };
        let note = format!(
            "On the same operands, the result of node \"{}\" differs by {:.1e} of its scale, and {:.0e} is allowed.",
            culprit.nodes[FIRST],
            culprit.error,
            self.precision.apart()
        );
        Some(Fault { nodes: culprit.nodes, note })
    }

    /// A layer that differs under wide noise.
    ///
    /// It is sought once for each choice of branches, on a later set of the first size.
    fn fault_under_stress(&mut self, first: &Recording, twins: &Twins) -> Option<Fault> {
        let branches = first.replay.ways.keys().filter(|way| way.fork == Fork::Branch).cloned().collect();
        if self.check.input_sets <= PLAIN_RUNS || !self.stressed.insert(branches) {
            return None;
        }
        let culprit = twins.culprit_under_stress()?;
        let note = format!(
            "With wide noise in place of the layers before it, the result of node \"{}\" differs by {:.1e} of \
             its scale.",
            culprit.nodes[FIRST], culprit.error
        );
        Some(Fault { nodes: culprit.nodes, note })
    }

    /// Passes the outputs that only rounding sets apart. Each layer is known to agree.
    fn excuse_rounding(
        &mut self,
        first: &Recording,
        second: &Start,
        paired: &[Paired],
        outputs: &mut [Difference],
    ) -> Result<()> {
        if self.precision == Precision::Lossy {
            return Ok(());
        }
        let unaligned = second.run(&mut |_, _, tensor| Ok(tensor), &mut 0)?;
        let is_excused = self.due_to_rounding(first, second, &unaligned)?;
        let replayed = self.pair.paired(&first.replay.outputs, &first.replay.state, &unaligned.outputs)?;
        for (index, output) in outputs.iter_mut().enumerate() {
            if !output.passed && is_excused[index] && self.ran_as_replayed(&paired[index], &replayed[index]) {
                output.passed = true;
                self.note(format!(
                    "The output \"{}\" is past its tolerance only since the model amplifies rounding errors: layer \
                     by layer, the two agree.",
                    output.name
                ));
            }
        }
        Ok(())
    }

    /// For each output, whether rounding explains how far the `unaligned` replay of the second model is from the first.
    fn due_to_rounding(&self, first: &Recording, second: &Start, unaligned: &Replay) -> Result<Vec<bool>> {
        let without_noise = self.differences(&first.replay, unaligned)?;
        // Noise moves no tie that is exact, so in a quantized model the layers' agreement has to do.
        let is_quantized = self.precision == Precision::Quantized;
        let mut is_excused: Vec<bool> = without_noise.iter().map(|output| output.passed || is_quantized).collect();
        for seed in 0..NOISY_RUNS {
            if !is_excused.contains(&false) {
                break;
            }
            let mut jitter = Jitter::new(self.precision.jitter(), seed);
            let mut add_noise = |_: usize, step: &Step, tensor: Tensor| jitter.apply(step, tensor);
            // Either model may compute in the way that is the more sensitive, so they take turns.
            let with_noise = if seed.is_multiple_of(2) {
                self.differences(&first.start.run(&mut add_noise, &mut 0)?, unaligned)?
            } else {
                self.differences(&first.replay, &second.run(&mut add_noise, &mut 0)?)?
            };
            // A fault's error stays as it is under noise. One that comes from rounding does not.
            for ((is_excused, before), after) in is_excused.iter_mut().zip(&without_noise).zip(with_noise) {
                *is_excused |= after.largest > 2.0 * before.largest || 2.0 * after.largest < before.largest;
            }
        }
        Ok(is_excused)
    }

    /// What the replays show speaks for the plain runs only if those did the same. A size that was free in a replay may
    /// decide a shape.
    fn ran_as_replayed(&self, ran: &Paired, replayed: &Paired) -> bool {
        let has_same_types = ran.expected.ty() == replayed.expected.ty() && ran.actual.ty() == replayed.actual.ty();
        let first_model_twice =
            Paired { name: replayed.name.clone(), expected: replayed.expected.clone(), actual: ran.expected.clone() };
        has_same_types && (self.accelerator.is_some() || self.difference(&first_model_twice).passed)
    }

    /// Finds the first node of each model at which they diverge.
    ///
    /// This only explains the verdict, so a model that cannot be looked into still gets one.
    async fn find_divergence(&mut self, given: &[Named; 2]) {
        let sides = [FIRST, SECOND].map(|side| (self.models[side], &given[side][..], self.accelerator.clone()));
        let Ok(divergence) = divergence(sides).await else { return };
        self.check.first_nodes = divergence.first_nodes;
        if !divergence.remark.is_empty() {
            self.note(divergence.remark);
        } else if self.precision == Precision::Lossy && self.check.first_nodes == [None, None] {
            self.note(
                "No node differs by more than rounding explains, but the outputs are past their tolerance.".into(),
            );
        }
    }

    /// For each model that has an output with NaN or infinity, notes where those start.
    async fn find_not_finite(&mut self, paired: &[Paired], given: &[Named; 2]) {
        for (side, model) in self.models.into_iter().enumerate() {
            let is_finite =
                |output: &Paired| trace::is_finite(if side == FIRST { &output.expected } else { &output.actual });
            if !paired.iter().all(is_finite) {
                for start in trace::not_finite(model, &given[side]).await.unwrap_or_default() {
                    self.note(format!("In {}, {start}.", model.name));
                }
            }
        }
    }

    /// The check's result. Models that agree on too little get an inconclusive verdict.
    pub fn finish(mut self) -> Check {
        self.check.notes.splice(..0, self.pair.assumptions());
        if self.pair.restarts() {
            let name = &self.models[SECOND].name;
            self.note(format!("Only {name} keeps state from one run to the next, so each of its runs started afresh."));
        }
        if self.check.verdict == Verdict::Agree
            && let Some(doubt) = self.coverage.doubt()
        {
            self.check.verdict = Verdict::Inconclusive;
            self.note(doubt);
        }
        let passed = self.check.verdict == Verdict::Agree;
        Check { passed, coverage: self.coverage.share(), placement: self.pair.placement, ..self.check }
    }
}

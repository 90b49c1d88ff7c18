//! Compares two models on one set of inputs after another, and comes to a verdict.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tensorlathe_ir::{Result, Tensor};
use tensorlathe_runtime::Accelerator;

use super::coverage::Coverage;
use super::divergence::divergence;
use super::pair::{Pair, Paired, output_quantization};
use super::recording::{Jitter, Recording};
use super::replay::{Effort, Fork, Replay, Start, Step, Subject, Way};
use super::search::Found;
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
    first_scales: HashMap<String, f64>,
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
            precision: Precision::of(models[0], models[1]),
            pair: Pair::new(models[0], models[1], accelerator.clone()),
            accelerator,
            second: Subject::new(models[1]),
            coverage: Coverage::default(),
            altered: vec![],
            acquaintances: Rc::default(),
            stressed: HashSet::new(),
            first_scales: HashMap::new(),
            check,
        }
    }

    pub fn note(&mut self, note: String) {
        if !self.check.notes.contains(&note) {
            self.check.notes.push(note);
        }
    }

    pub fn difference(&self, (name, expected, actual): &Paired) -> Difference {
        let has_quantization = output_quantization(&self.models[0].lowered.graph, name).is_some();
        let least_scale = self.first_scales.get(name).map_or(0.0, |scale| LEAST_SHARE_OF_SCALE * scale);
        difference(name, expected, actual, self.precision.output_share(expected.dtype(), has_quantization), least_scale)
    }

    fn differences(&self, first: &Replay, second: &Replay) -> Result<Vec<Difference>> {
        let paired = self.pair.paired(&first.outputs, &first.state, &second.outputs)?;
        Ok(paired.iter().map(|output| self.difference(output)).collect())
    }

    fn second_start(&mut self, first: &Recording) -> Result<Start> {
        let [_, inputs] = self.pair.inputs(&first.start.inputs)?;
        // What is one op in the first model may be a loop in the second, but a fault may make a loop endless.
        let limit = first.start.limit.map(|limit| Effort { work: 20 * limit.work, turns: limit.turns.max(1 << 20) });
        Ok(Start { graph: self.second.graph(&inputs)?, inputs, state: self.pair.state(1)?, limit, replaced: None })
    }

    /// Compares the models on one set. If they differ, the verdict says so afterwards.
    pub async fn examine(&mut self, found: &Found, progress: &dyn Fn(f32)) -> Result<()> {
        let first = &found.recording;
        let is_first_set = self.check.input_sets == 0;
        let other = self.models[1];
        let cannot_run = |error: tensorlathe_ir::Error| other.cannot_run(error);
        let start = self.second_start(first).map_err(cannot_run)?;
        let known = self.acquaintances.clone();
        let twins = match Twins::new(first, &start, self.precision, &known) {
            Err(_) if found.is_daring && !found.is_new => return Ok(()),
            twins => twins.map_err(cannot_run)?,
        };
        self.check.input_sets += 1;
        self.check.inner_tensors += twins.count();
        if is_first_set {
            let scale = |(name, output): &(String, Tensor)| (name.clone(), tolerance::scale(&output.to_floats()));
            self.first_scales = first.replay.outputs.iter().map(scale).collect();
            (self.coverage.weights, self.altered) =
                weights::compare([&first.start.graph, &start.graph], self.precision.weight_rounding())?;
        }
        let aligned = self.differences(&first.replay, &twins.replay)?;
        let fault = if all_passed(&aligned) { self.inner_fault(first, &twins) } else { None };

        let has_state = !first.start.graph.states.is_empty();
        let has_news = found.is_new || fault.is_some() || !all_passed(&aligned);
        if self.check.runs.len() < PLAIN_RUNS || has_state || has_news {
            let inputs = &first.start.inputs;
            let given = self.pair.inputs(inputs)?;
            let paired = self.pair.run(inputs, progress).await?;
            self.pair.share_state();
            let mut outputs: Vec<Difference> = paired.iter().map(|output| self.difference(output)).collect();
            if !all_passed(&outputs) && all_passed(&aligned) && fault.is_none() {
                self.excuse_rounding(first, &start, &paired, &mut outputs)?;
            }
            let differs = !all_passed(&outputs);
            let inputs = inputs.iter().map(|(name, tensor)| ValueInfo::new(name, (&tensor.ty()).into())).collect();
            self.check.runs.push(CheckedRun { inputs, outputs });
            if differs {
                self.check.verdict = Verdict::Differ;
                self.find_divergence(&given).await;
            }
            if differs || is_first_set {
                self.find_not_finite(&paired, &given).await;
            }
        }
        // Outputs that are off only in the aligned run may hide a layer that is to blame.
        let is_open = !all_passed(&aligned) && self.check.verdict != Verdict::Differ;
        if let Some((nodes, note)) = if is_open { self.inner_fault(first, &twins) } else { fault } {
            if self.check.verdict != Verdict::Differ || self.check.first_nodes == [None, None] {
                self.check.first_nodes = nodes.map(Some);
            }
            self.check.verdict = Verdict::Differ;
            self.note(note);
        }
        if self.check.verdict != Verdict::Differ {
            let apart = self.precision.apart().max(1e-4);
            self.coverage.add(first, &|step| twins.errors[step] <= apart);
            self.acquaintances = Rc::new(twins.acquaintances());
        }
        Ok(())
    }

    /// The node in each model at which they differ, though their outputs do not show it, and a sentence on how.
    fn inner_fault(&mut self, first: &Recording, twins: &Twins) -> Option<([String; 2], String)> {
        if self.precision == Precision::Lossy {
            return None;
        }
        let has_run = |weight: &Altered| first.replay.steps.iter().any(|step| step.origin == weight.nodes[0]);
        let (used, unused): (Vec<_>, Vec<_>) = std::mem::take(&mut self.altered).into_iter().partition(has_run);
        self.altered = unused;
        if let Some(weight) = used.iter().take(MOST_ALTERED).find(|weight| !twins.needs(&weight.repair)) {
            let count = weight.repair.0.count();
            let note = format!(
                "A weight of node \"{}\" differs in {} of its {count} elements.",
                weight.nodes[0], weight.changed
            );
            return Some((weight.nodes.each_ref().map(ToString::to_string), note));
        }
        let Some(culprit) = twins.culprit() else { return self.fault_under_stress(first, twins) };
        let note = format!(
            "On the same operands, the result of node \"{}\" differs by {:.1e} of its scale, and {:.0e} is allowed.",
            culprit.nodes[0],
            culprit.error,
            self.precision.apart()
        );
        Some((culprit.nodes.each_ref().map(ToString::to_string), note))
    }

    /// It is sought once for each choice of branches, on a later set of the first size.
    fn fault_under_stress(&mut self, first: &Recording, twins: &Twins) -> Option<([String; 2], String)> {
        let branches = first.replay.ways.keys().filter(|way| way.1 == Fork::Branch).cloned().collect();
        if self.check.input_sets <= PLAIN_RUNS || !self.stressed.insert(branches) {
            return None;
        }
        let culprit = twins.culprit_under_stress()?;
        let note = format!(
            "With wide noise in place of the layers before it, the result of node \"{}\" differs by {:.1e} of \
             its scale.",
            culprit.nodes[0], culprit.error
        );
        Some((culprit.nodes.each_ref().map(ToString::to_string), note))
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
        let plain = second.run(&mut |_, _, tensor| Ok(tensor), &mut 0)?;
        let literal = self.differences(&first.replay, &plain)?;
        // Noise moves no tie that is exact, so in a quantized model the layers' agreement has to do.
        let is_quantized = self.precision == Precision::Quantized;
        let mut is_excused: Vec<bool> = literal.iter().map(|output| output.passed || is_quantized).collect();
        for seed in 0..4 {
            if is_excused.iter().all(|&is_excused| is_excused) {
                break;
            }
            let mut jitter = Jitter::new(self.precision.jitter(), seed);
            let mut add_noise = |_: usize, step: &Step, tensor: Tensor| jitter.apply(step, tensor);
            // Either model may have the spelling that is the more sensitive.
            let shaken = match seed % 2 {
                0 => first.start.run(&mut add_noise, &mut 0).and_then(|noisy| self.differences(&noisy, &plain)),
                _ => second.run(&mut add_noise, &mut 0).and_then(|noisy| self.differences(&first.replay, &noisy)),
            };
            // A fault's error stays as it is under noise. One that comes from rounding does not.
            for ((is_excused, before), after) in is_excused.iter_mut().zip(&literal).zip(shaken?) {
                *is_excused |= after.largest > 2.0 * before.largest || 2.0 * after.largest < before.largest;
            }
        }
        // That speaks for these runs only if they did as the replays did. A size that was free there may
        // decide a shape.
        let replayed = self.pair.paired(&first.replay.outputs, &first.replay.state, &plain.outputs)?;
        for (is_excused, (ran, replayed)) in is_excused.iter_mut().zip(paired.iter().zip(replayed)) {
            let has_same_types = ran.1.ty() == replayed.1.ty() && ran.2.ty() == replayed.2.ty();
            let source = (replayed.0, replayed.1, ran.1.clone());
            *is_excused &= has_same_types && (self.accelerator.is_some() || self.difference(&source).passed);
        }
        for (output, _) in
            outputs.iter_mut().zip(is_excused).filter(|(output, is_excused)| *is_excused && !output.passed)
        {
            output.passed = true;
            self.note(format!(
                "The output \"{}\" is past its tolerance only since the model amplifies rounding errors: layer \
                 by layer, the two agree.",
                output.name
            ));
        }
        Ok(())
    }

    /// This only explains the verdict, so a model that cannot be looked into still gets one.
    async fn find_divergence(&mut self, given: &[Named; 2]) {
        let sides = [0, 1].map(|side| (self.models[side], &given[side][..], self.accelerator.clone()));
        self.check.first_nodes = divergence(sides).await.map(|divergence| divergence.first_nodes).unwrap_or_default();
    }

    async fn find_not_finite(&mut self, paired: &[Paired], given: &[Named; 2]) {
        for (side, model) in self.models.into_iter().enumerate() {
            if !paired.iter().all(|(_, expected, actual)| trace::is_finite([expected, actual][side])) {
                for start in trace::not_finite(model, &given[side]).await.unwrap_or_default() {
                    self.note(format!("In {}, {start}.", model.name));
                }
            }
        }
    }

    pub fn finish(mut self) -> Check {
        if self.pair.restarts() {
            let name = &self.models[1].name;
            self.note(format!("Only {name} keeps state from one run to the next, so each of its runs started afresh."));
        }
        if let Some(doubt) = self.coverage.doubt().filter(|_| self.check.verdict == Verdict::Agree) {
            self.check.verdict = Verdict::Inconclusive;
            self.note(doubt);
        }
        let passed = self.check.verdict == Verdict::Agree;
        Check { passed, coverage: self.coverage.share(), placement: self.pair.placement, ..self.check }
    }
}

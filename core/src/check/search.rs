//! Chooses the inputs of a check.
//!
//! It starts from plain inputs, and goes on to signed and wide ones. While a branch has not been taken, a layer has
//! had nothing to work on or an output has said nothing, it changes one input or size at a time, and keeps what gets
//! further. Only the first model runs for that.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use tensorlathe_format::source::Size;
use tensorlathe_ir::{Error, Graph, Port, Result};

use super::attempts::{self, Attempt, Change, Hindrance};
use super::input_plan::{InputPlan, LENGTH, within};
use super::pair::{input_quantization, input_range};
use super::recording::Recording;
use super::replay::{Effort, Fork, Start, Subject, WORK_OF_AN_OP, Way};
use super::tolerance::Precision;
use super::{Named, pixels};
use crate::model::sample::{Spread, drawn_inputs};
use crate::model::{Model, Shapes};

/// The most sets that are compared.
const MOST_SETS: usize = 20;
/// The most sets that the first model is run on.
const MOST_TRIES: usize = 80;
/// The work that may go into reaching a branch or a layer, which is about ten runs of MobileNetV2.
const SEARCH_WORK: u64 = 300_000_000;
/// The work that may go into further sets, and into turning a comparison. Small models have few elements to a set.
const SPARE_WORK: u64 = 6_000_000;
/// Seeded inputs may make a loop endless, or a tensor huge.
const FIRST_LIMIT: Effort = Effort { work: 160_000_000, turns: 20_000 };
/// Later runs may take this many times the effort of the best plan's run, and `MARGIN` more.
const LIMIT_FACTOR: usize = 8;
const MARGIN: Effort = Effort { work: 70_000_000, turns: 100 };
const MOST_INPUT_ELEMENTS: u64 = 4 << 20;

/// The height that a picture with no batch axis is given.
const PICTURE_HEIGHT: u64 = 40;

/// A set of inputs, with the first model's run on it.
pub struct InputSet {
    pub recording: Recording,
    /// Whether it goes a way that no set before it did.
    pub is_new: bool,
    /// Whether it has integers that a model may not be meant for, such as a negative length.
    pub is_daring: bool,
}

/// Gives one set of inputs after another, and learns from the first model's run on each.
pub struct Search<'a> {
    model: &'a Model,
    other: &'a Model,
    subject: Subject<'a>,
    /// If the other model is lossy: for each input, the range that it was quantized for, where it was.
    ranges: Option<Vec<Option<(f64, f64)>>>,
    /// The model at the second of its sample sizes, or at the only one.
    second_size: Rc<Graph>,
    /// The sample inputs that the model's file holds.
    stored: Option<InputPlan>,
    /// The plan that has got furthest. Changes start from it.
    best: InputPlan,
    /// How many layers and loops had work with the best plan.
    best_reach: usize,
    best_effort: Effort,
    queue: VecDeque<Attempt>,
    /// The sizes and spreads of each plan that has been run.
    tried: Vec<(Shapes, Vec<Spread>)>,
    /// Whether the changes to the best plan have been queued.
    has_queued_changes: bool,
    /// The ways that the sets so far have gone. A comparison with a constant has that constant.
    ways: BTreeMap<Way, Option<f64>>,
    /// How many sets have been given out.
    sets: usize,
    work: u64,
    /// The work of the changes alone.
    search_work: u64,
    limit: Effort,
    first_inputs: Named,
    first_overflows: bool,
    first_error: Option<Error>,
}

impl<'a> Search<'a> {
    pub fn new(model: &'a Model, other: &'a Model, precision: Precision) -> Result<Self> {
        let sizes: Vec<Rc<Graph>> = model.sample_graphs()?.into_iter().map(Rc::new).collect();
        let ports = sizes[0].given_inputs();
        let plain = |sized: &Rc<Graph>| InputPlan::drawn(sized.clone(), vec![Spread::Plain; ports.len()]);
        let counterparts = model.inputs_in(other);
        let range = |port: &Port| {
            let is_float = sizes[0].ty(port.value).dtype.is_float();
            let position = model.lowered.inputs.iter().position(|input| input.name == port.name)?;
            input_range(&other.lowered.graph, &counterparts[position].filter(|_| is_float)?.name)
        };
        let mut search = Self {
            model,
            other,
            subject: Subject::new(model),
            ranges: (precision == Precision::Lossy).then(|| ports.iter().map(range).collect()),
            second_size: sizes[sizes.len() - 1].clone(),
            stored: None,
            best: plain(&sizes[0]),
            best_reach: 0,
            best_effort: Effort::default(),
            queue: sizes.iter().map(plain).map(Attempt::Needed).collect(),
            tried: vec![],
            has_queued_changes: false,
            ways: BTreeMap::new(),
            sets: 0,
            work: 0,
            search_work: 0,
            limit: FIRST_LIMIT,
            first_inputs: vec![],
            first_overflows: false,
            first_error: None,
        };
        // The file's samples may lie outside the ranges that a lossy model was calibrated for.
        if !search.is_lossy()
            && let Some((inputs, sized)) = model.stored_inputs()
        {
            search.stored = Some(InputPlan { stored: Some(inputs), ..plain(&Rc::new(sized)) });
            search.queue.extend(search.stored.clone().map(Attempt::Needed));
        }
        search.try_next(attempts::taller_pictures(model, &search.best));
        Ok(search)
    }

    /// The ways that a run went, while none went the other way, if that way has anything to compare.
    pub fn one_sided(&self) -> impl Iterator<Item = (&Way, &Option<f64>)> {
        self.ways.iter().filter(|(way, _)| !way.is_at_work() && !self.ways.contains_key(&way.opposite()))
    }

    /// The next set. `state` is what the model's variables hold, and `is_mute` says that no output has said anything.
    pub fn next(&mut self, state: &Named, is_mute: bool) -> Result<Option<InputSet>> {
        while self.sets < MOST_SETS && self.tried.len() < MOST_TRIES {
            let wants_changes = self.wants_changes(is_mute);
            if self.queue.is_empty() && wants_changes && !self.has_queued_changes {
                self.has_queued_changes = true;
                self.queue_changes();
            }
            let Some(attempt) = self.queue.pop_front() else { break };
            let set = match attempt {
                Attempt::Needed(plan) => self.try_fixed(plan, state),
                Attempt::Spare(plan) if self.work < SPARE_WORK => self.try_fixed(plan, state),
                Attempt::Change(change) if wants_changes => {
                    let work_before = self.work;
                    let set = self.try_change(change, state, is_mute);
                    self.search_work += self.work - work_before;
                    set
                }
                Attempt::Spare(_) | Attempt::Change(_) => None,
            };
            if set.is_some() {
                return Ok(set);
            }
        }
        if self.sets > 0 {
            return Ok(None);
        }
        // Nothing ran within the limit, so the model may just be slow. If it is broken, this gives the error.
        let recording = self.record(&self.best.clone(), state, None);
        self.sets = MOST_SETS;
        let recording = recording.map_err(|error| self.first_error.take().unwrap_or(error))?;
        self.ways = recording.replay.ways.clone();
        Ok(Some(InputSet { recording, is_new: true, is_daring: false }))
    }

    fn is_lossy(&self) -> bool {
        self.ranges.is_some()
    }

    /// Puts attempts at the front of the queue, in their order.
    fn try_next(&mut self, attempts: Vec<Attempt>) {
        for attempt in attempts.into_iter().rev() {
            self.queue.push_front(attempt);
        }
    }

    fn queue_changes(&mut self) {
        let thresholds = self.one_sided().filter_map(|(_, constant)| *constant).collect();
        // Values are to blame if nothing runs, or if a comparison of them goes one way. Otherwise a size decides.
        let blames_values = self.sets == 0 || self.one_sided().any(|(way, _)| way.fork == Fork::Comparison);
        let hindrance = if blames_values { Hindrance::Values } else { Hindrance::Sizes };
        self.queue.extend(attempts::changes(self.model, &self.best, thresholds, hindrance));
    }

    /// Whether something is left to reach, and there is work left to spend on reaching it.
    fn wants_changes(&self, is_mute: bool) -> bool {
        let misses_work = self.sets == 0 || is_mute || self.one_sided().any(|(way, _)| way.fork != Fork::Comparison);
        if misses_work {
            self.search_work < SEARCH_WORK
        } else {
            self.one_sided().next().is_some() && self.search_work < 2 * SPARE_WORK
        }
    }

    /// Draws the inputs of `plan`, and records the first model's run on them.
    fn record(&mut self, plan: &InputPlan, state: &Named, limit: Option<Effort>) -> Result<Recording> {
        let mut spreads = plan.spreads.clone();
        for (spread, range) in spreads.iter_mut().zip(self.ranges.iter().flatten()) {
            if let Some(range) = *range {
                *spread = within(*spread, range);
            }
        }
        for (spread, port) in spreads.iter_mut().zip(plan.sized.given_inputs()) {
            // Beside its floats, a quantized model gets no patches of extreme bytes, on which it would clip.
            if self.is_lossy() && input_quantization(&plan.sized, &port.name).is_some() {
                *spread = Spread::Plain;
            }
        }
        let seed = self.tried.len().saturating_sub(1) as u64;
        let mut inputs = drawn_inputs(&plan.sized, &spreads, &mut fastrand::Rng::with_seed(seed))?;
        // A setting that worked is kept, so that what a change does is its own doing.
        for (input, ((_, drawn), (_, first))) in inputs.iter_mut().zip(&self.first_inputs).enumerate() {
            let is_plain_float = plan.spreads[input] == Spread::Plain && plan.dtype(input).is_float();
            if is_plain_float && plan.is_setting(input) && drawn.shape() == first.shape() {
                *drawn = first.clone();
            }
        }
        let inputs = pixels::drawn([self.model, self.other], plan.stored.clone().unwrap_or(inputs), seed)?;
        let start = Start { graph: self.subject.graph(&inputs)?, inputs, state: state.clone(), limit, replaced: None };
        Recording::new(start, None, &mut self.work)
    }

    /// Runs the first model on `plan` within the limit. It gives `None` if the run fails, or is of no use.
    fn try_running(&mut self, plan: &InputPlan, state: &Named) -> Option<Recording> {
        self.tried.push((plan.shapes(), plan.spreads.clone()));
        match self.record(plan, state, Some(self.limit)) {
            // Past a type's range, right models may differ in which of infinity and NaN they give.
            Ok(recording) if self.sets > 0 && plan.is_wide() && recording.overflows && !self.first_overflows => None,
            Ok(recording) => Some(recording),
            Err(error) => {
                self.first_error.get_or_insert(error);
                None
            }
        }
    }

    /// Tries a set that is compared whether or not it gets further.
    fn try_fixed(&mut self, plan: InputPlan, state: &Named) -> Option<InputSet> {
        let recording = self.try_running(&plan, state)?;
        if self.sets == 0 {
            return Some(self.accept_first(plan, recording));
        }
        let is_new = !self.new_forks(&recording).is_empty();
        Some(self.accept(&plan, recording, is_new))
    }

    /// Tries a change to the best plan. It is compared only if it gets further.
    fn try_change(&mut self, change: Change, state: &Named, is_mute: bool) -> Option<InputSet> {
        let plan = match change {
            Change::Input(input, spread) => self.best.with(spread, |other| other == input),
            Change::Size(name, size) => self.resized(&name, size)?,
            Change::Picture(name, input) => self.resized(&name, PICTURE_HEIGHT)?.with(LENGTH, |other| other == input),
        };
        let shapes = plan.shapes();
        // An empty input may reach a branch, but nothing more can be built on it.
        let is_emptied = plan.has_empty_input() && shapes != self.best.shapes();
        if self.tried.contains(&(shapes, plan.spreads.clone())) || (is_emptied && self.sets == 0) {
            return None;
        }
        let recording = self.try_running(&plan, state)?;
        if self.sets == 0 {
            return Some(self.accept_first(plan, recording));
        }

        let new_forks = self.new_forks(&recording);
        let is_new = !new_forks.is_empty() || (is_mute && has_nonzero_output(&recording));
        let effort = recording.replay.effort;
        // From a cheaper start, a change that went past the limit may stay within it.
        let is_cheaper = effort.work > 0 && 3 * effort.work < 2 * self.best_effort.work;
        if !is_emptied && reach(&recording) >= self.best_reach && (is_new || is_cheaper) {
            self.make_best(plan.clone(), &recording);
            if is_cheaper {
                self.limit = limit_after(effort);
            }
        }
        if !is_new {
            return None;
        }
        if new_forks.iter().any(|&fork| fork != Fork::Comparison) && !self.is_lossy() {
            self.try_next(attempts::follow_ups(&plan));
        }
        Some(self.accept(&plan, recording, true))
    }

    /// The forks at which a run went a way that no set has gone yet. A layer with nothing to work on is no news.
    fn new_forks(&self, recording: &Recording) -> Vec<Fork> {
        let new_ways = recording.replay.ways.keys().filter(|way| !way.is_idle() && !self.ways.contains_key(way));
        new_ways.map(|way| way.fork).collect()
    }

    fn make_best(&mut self, plan: InputPlan, recording: &Recording) {
        self.best = plan;
        self.best_reach = reach(recording);
        self.best_effort = recording.replay.effort;
        self.has_queued_changes = false;
    }

    /// The first set that runs is the one that all later ones start from.
    fn accept_first(&mut self, plan: InputPlan, recording: Recording) -> InputSet {
        self.make_best(plan.clone(), &recording);
        self.limit = limit_after(recording.replay.effort);
        self.first_inputs = recording.start.inputs.clone();
        self.first_overflows = recording.overflows;
        self.queue = VecDeque::from([attempts::second_set(&plan, self.second_size.clone())]);
        self.queue.extend(self.stored.take().filter(|_| plan.stored.is_none()).map(Attempt::Needed));
        // A lossy model is only near to its source on inputs of the usual size.
        if !self.is_lossy() {
            self.queue.extend(attempts::other_spreads(&plan));
        }
        self.accept(&plan, recording, true)
    }

    fn accept(&mut self, plan: &InputPlan, recording: Recording, is_new: bool) -> InputSet {
        self.ways.extend(recording.replay.ways.clone());
        self.sets += 1;
        InputSet { recording, is_new, is_daring: plan.is_daring() }
    }

    /// The best plan with `size` for the free axes called `name`, if the model takes that.
    fn resized(&mut self, name: &str, size: u64) -> Option<InputPlan> {
        let mut shapes = self.best.shapes();
        for port in self.model.inputs() {
            let (_, shape) = shapes.iter_mut().find(|(input, _)| *input == port.name)?;
            for (fixed, declared) in shape.iter_mut().zip(port.shape.iter().flatten()) {
                if !matches!(declared, Size::Fixed(_)) && declared.to_string() == name {
                    *fixed = Size::Fixed(size);
                }
            }
        }
        let lowered = self.model.lower_with(shapes).ok()?;
        // Lowering is counted as work too.
        self.work += 10 * WORK_OF_AN_OP * lowered.graph.nodes().len() as u64;
        let graph = lowered.complete_graph().ok()?;
        let is_modest = graph.inputs.iter().all(|port| graph.ty(port.value).count() <= Some(MOST_INPUT_ELEMENTS));
        is_modest.then(|| InputPlan::drawn(Rc::new(graph.clone()), self.best.spreads.clone()))
    }
}

/// How many layers and loops had work in a run.
fn reach(recording: &Recording) -> usize {
    recording.replay.ways.keys().filter(|way| way.is_at_work()).count()
}

fn has_nonzero_output(recording: &Recording) -> bool {
    recording.replay.outputs.iter().any(|(_, output)| output.to_floats().iter().any(|value| value.is_normal()))
}

/// The limit for later runs, given the effort of the best plan's.
fn limit_after(effort: Effort) -> Effort {
    Effort { work: LIMIT_FACTOR as u64 * effort.work + MARGIN.work, turns: LIMIT_FACTOR * effort.turns + MARGIN.turns }
}

//! Chooses the inputs of a check.
//!
//! It starts from plain inputs, and goes on to signed and wide ones. While a branch has not been taken, a layer has
//! had nothing to work on or an output has said nothing, it changes one input or size at a time, and keeps what gets
//! further. Only the first model runs for that.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use tensorlathe_format::source::Size;
use tensorlathe_ir::{DType, Error, Graph, Result};

use super::Named;
use super::pair::input_range;
use super::recording::Recording;
use super::replay::{Effort, FEW, Fork, Start, Subject, WORK_OF_AN_OP, Way};
use super::tolerance::Precision;
use crate::model::sample::{Spread, drawn_inputs};
use crate::model::{Model, Shapes};

const MOST_SETS: usize = 20;
const MOST_TRIES: usize = 80;
/// The work that may go into reaching a branch or a layer, which is about ten runs of MobileNetV2.
const SEARCH_WORK: u64 = 300_000_000;
/// The work that may go into further sets, and into turning a comparison. Small models have few elements to a set.
const SPARE_WORK: u64 = 6_000_000;
/// Seeded inputs may make a loop endless, or a tensor huge.
const FIRST_LIMIT: Effort = Effort { work: 160_000_000, turns: 20_000 };
/// What later runs may take, beyond eight times what the best did.
const MARGIN: Effort = Effort { work: 70_000_000, turns: 100 };
const MOST_INPUT_ELEMENTS: u64 = 4 << 20;

const SIGNED: Spread = Spread::Between(-3.0, 3.0);
const PIXELS: Spread = Spread::Between(0.0, 255.0);
const NEGATIVE: Spread = Spread::Between(-4.0, 0.0);
const TINY: Spread = Spread::Between(-0.01, 0.01);
/// Values for a size, a threshold or a factor.
const SETTINGS: [f64; 6] = [16.0, 0.0, 0.5, 1.0, 2.0, -1.0];
const SIZES: [u64; 9] = [0, 1, 2, 3, 9, 40, 130, 300, 1100];

/// How to draw one set of inputs.
#[derive(Clone)]
struct InputPlan {
    /// The model at the set's sizes.
    sized: Rc<Graph>,
    spreads: Vec<Spread>,
}

enum Attempt {
    /// A set that is compared if the model runs on it.
    Needed(InputPlan),
    /// The same, while there is work to spare.
    Spare(InputPlan),
    /// A change to the best recipe yet, which is compared if it gets further.
    Input(usize, Spread),
    /// The same for all free axes of this name.
    Size(String, u64),
    /// Both at once: an axis gets a picture's height, and a setting a size in pixels.
    Picture(String, usize),
}

/// A set of inputs, with the first model's run on it.
pub struct Found {
    pub recording: Recording,
    /// Whether it goes a way that no set before it did.
    pub is_new: bool,
    /// Whether it has integers that a model may not be meant for, such as a negative length.
    pub is_daring: bool,
}

pub struct Search<'a> {
    model: &'a Model,
    subject: Subject<'a>,
    /// If the other model is lossy: for each input, the range that it was quantized for, where it was.
    ranges: Option<Vec<Option<(f64, f64)>>>,
    second_size: Rc<Graph>,
    best: InputPlan,
    /// How many layers and loops had work with the best recipe.
    best_reach: usize,
    best_effort: Effort,
    queue: VecDeque<Attempt>,
    tried: Vec<(Shapes, Vec<Spread>)>,
    /// Whether the changes to the best recipe have been queued.
    has_queued_changes: bool,
    pub ways: BTreeMap<Way, Option<f64>>,
    sets: usize,
    work: u64,
    /// The work of the changes alone.
    search_work: u64,
    limit: Effort,
    first_inputs: Named,
    first_overflows: bool,
    first_error: Option<Error>,
}

fn shapes_of(sized: &Graph) -> Shapes {
    let sizes = |shape: Vec<usize>| shape.into_iter().map(|size| Size::Fixed(size as u64)).collect();
    let shape =
        |port: &tensorlathe_ir::Port| (port.name.clone(), sizes(sized.ty(port.value).shape().unwrap_or_default()));
    sized.given_inputs().iter().map(shape).collect()
}

impl InputPlan {
    fn dtype(&self, input: usize) -> DType {
        self.sized.ty(self.sized.inputs[input].value).dtype
    }

    /// Whether an input is a few numbers that steer the work on a larger one, such as a rate or a threshold.
    fn is_setting(&self, input: usize) -> bool {
        let is_small = |input: usize| self.sized.ty(self.sized.inputs[input].value).count() <= Some(FEW as u64);
        is_small(input) && !(0..self.spreads.len()).all(is_small)
    }

    /// Whether its values are amounts. Wider integers are more often lengths, masks or codes.
    fn is_signal(&self, input: usize) -> bool {
        let dtype = self.dtype(input);
        !self.is_setting(input) && (dtype.is_float() || dtype.size() == 1)
    }

    fn with(&self, spread: Spread, applies: impl Fn(usize) -> bool) -> Self {
        let spreads = self.spreads.iter().enumerate().map(|(input, &old)| if applies(input) { spread } else { old });
        Self { sized: self.sized.clone(), spreads: spreads.collect() }
    }

    fn is_daring(&self) -> bool {
        let is_count = |input: usize| self.dtype(input).is_integer() && self.dtype(input).size() > 1;
        (0..self.spreads.len()).any(|input| is_count(input) && self.spreads[input] != Spread::Plain)
    }
}

/// Keeps a spread to what a quantized model can tell apart. It cannot agree with its source on anything else.
fn within(spread: Spread, (least, greatest): (f64, f64)) -> Spread {
    match spread {
        Spread::Plain if least <= 0.0 && (0.9..16.0).contains(&greatest) => spread,
        Spread::Exactly(value) => Spread::Exactly(value.max(least).min(greatest)),
        _ => Spread::Between(0.75 * least + 0.25 * greatest, 0.25 * least + 0.75 * greatest),
    }
}

impl<'a> Search<'a> {
    pub fn new(model: &'a Model, other: &Model, precision: Precision) -> Result<Self> {
        let sizes: Vec<Rc<Graph>> = model.sample_graphs()?.into_iter().map(Rc::new).collect();
        let ports = sizes[0].given_inputs();
        let plain = |sized: &Rc<Graph>| InputPlan { sized: sized.clone(), spreads: vec![Spread::Plain; ports.len()] };
        let range = |port: &tensorlathe_ir::Port| {
            input_range(&other.lowered.graph, &port.name).filter(|_| sizes[0].ty(port.value).dtype.is_float())
        };
        let mut search = Self {
            model,
            subject: Subject::new(model),
            ranges: (precision == Precision::Lossy).then(|| ports.iter().map(range).collect()),
            second_size: sizes[sizes.len() - 1].clone(),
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
        // A picture with no batch axis is one pixel high at the first size, and a detector finds nothing in that.
        let height = model.inputs().into_iter().find_map(|port| match &port.shape?[..] {
            [height, _, Size::Fixed(3)] if !matches!(height, Size::Fixed(_)) => Some(height.to_string()),
            _ => None,
        });
        for input in (0..ports.len()).rev() {
            if let Some(height) =
                height.clone().filter(|_| search.best.is_setting(input) && search.best.dtype(input).is_float())
            {
                search.queue.push_front(Attempt::Picture(height, input));
            }
        }
        Ok(search)
    }

    /// The ways that a run went, while none went the other way, if that way has anything to compare.
    pub fn one_sided(&self) -> impl Iterator<Item = (&Way, &Option<f64>)> {
        self.ways.iter().filter(|((node, fork, holds), _)| {
            (*fork, *holds) != (Fork::Work, true) && !self.ways.contains_key(&(node.clone(), *fork, !holds))
        })
    }

    /// The next set. `state` is what the model's variables hold, and `is_mute` says that no output has said anything.
    pub fn next(&mut self, state: &Named, is_mute: bool) -> Result<Option<Found>> {
        while self.sets < MOST_SETS && self.tried.len() < MOST_TRIES {
            let misses_work = self.sets == 0 || is_mute || self.one_sided().any(|(way, _)| way.1 != Fork::Comparison);
            let budget = if misses_work { SEARCH_WORK } else { 2 * SPARE_WORK };
            let searches = (misses_work || self.one_sided().next().is_some()) && self.search_work < budget;
            if self.queue.is_empty() && searches && !std::mem::replace(&mut self.has_queued_changes, true) {
                self.queue_changes();
            }
            let Some(attempt) = self.queue.pop_front() else { break };
            let is_change = matches!(attempt, Attempt::Input(..) | Attempt::Size(..) | Attempt::Picture(..));
            let work_before = self.work;
            let recipe = match attempt {
                Attempt::Needed(recipe) => Some(recipe),
                Attempt::Spare(recipe) => Some(recipe).filter(|_| self.work < SPARE_WORK),
                _ if !searches => None,
                Attempt::Input(input, spread) => Some(self.best.with(spread, |at| at == input)),
                Attempt::Size(name, size) => self.resized(&name, size),
                Attempt::Picture(name, input) => {
                    self.resized(&name, 40).map(|recipe| recipe.with(Spread::Exactly(16.0), |at| at == input))
                }
            };
            let found = recipe.and_then(|recipe| self.attempt(recipe, is_change, state, is_mute));
            self.search_work += if is_change { self.work - work_before } else { 0 };
            if found.is_some() {
                return Ok(found);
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
        Ok(Some(Found { recording, is_new: true, is_daring: false }))
    }

    fn record(&mut self, recipe: &InputPlan, state: &Named, limit: Option<Effort>) -> Result<Recording> {
        let mut spreads = recipe.spreads.clone();
        for (spread, range) in spreads.iter_mut().zip(self.ranges.iter().flatten()) {
            *spread = range.map_or(*spread, |range| within(*spread, range));
        }
        let seed = self.tried.len().saturating_sub(1) as u64;
        let mut inputs = drawn_inputs(&recipe.sized, &spreads, &mut fastrand::Rng::with_seed(seed))?;
        // A setting that worked is kept, so that what a change does is its own doing.
        for (input, (drawn, first)) in inputs.iter_mut().zip(&self.first_inputs).enumerate() {
            let is_plain_float = recipe.spreads[input] == Spread::Plain && recipe.dtype(input).is_float();
            if is_plain_float && recipe.is_setting(input) && drawn.1.shape() == first.1.shape() {
                drawn.1 = first.1.clone();
            }
        }
        let start = Start { graph: self.subject.graph(&inputs)?, inputs, state: state.clone(), limit, replaced: None };
        Recording::new(start, None, &mut self.work)
    }

    fn attempt(&mut self, recipe: InputPlan, is_change: bool, state: &Named, is_mute: bool) -> Option<Found> {
        let key = (shapes_of(&recipe.sized), recipe.spreads.clone());
        // An empty input may reach a branch, but nothing more can be built on it.
        let is_empty = recipe.sized.given_inputs().iter().any(|port| recipe.sized.ty(port.value).count() == Some(0));
        let is_emptied = is_change && is_empty && shapes_of(&self.best.sized) != key.0;
        if (is_change && self.tried.contains(&key)) || (is_emptied && self.sets == 0) {
            return None;
        }
        self.tried.push(key);
        let recording = self.record(&recipe, state, Some(self.limit));
        let recording = recording.map_err(|error| _ = self.first_error.get_or_insert(error)).ok()?;
        let is_first = self.sets == 0;
        // Past a type's range, right models may differ in which of infinity and NaN they give.
        let is_wide = recipe.spreads.iter().any(|&spread| spread == PIXELS || spread == Spread::Wide);
        if !is_first && is_wide && recording.overflows && !self.first_overflows {
            return None;
        }
        let ways = &recording.replay.ways;
        let is_gain = |way: &&Way| (way.1, way.2) != (Fork::Work, false) && !self.ways.contains_key(*way);
        let gains: Vec<Fork> = ways.keys().filter(is_gain).map(|way| way.1).collect();
        let speaks =
            || recording.replay.outputs.iter().any(|(_, output)| output.to_floats().iter().any(|x| x.is_normal()));
        let is_new = is_first || !gains.is_empty() || (is_mute && is_change && speaks());
        let reach = ways.keys().filter(|way| (way.1, way.2) == (Fork::Work, true)).count();
        let effort = recording.replay.effort;
        // From a cheaper start, a change that went past the limit may stay within it.
        let is_cheaper = effort.work > 0 && 3 * effort.work < 2 * self.best_effort.work;
        if is_first || (is_change && !is_emptied && reach >= self.best_reach && (is_new || is_cheaper)) {
            self.best = recipe.clone();
            self.best_reach = reach;
            self.best_effort = effort;
            self.has_queued_changes = false;
            if is_first || is_cheaper {
                self.limit = Effort { work: 8 * effort.work + MARGIN.work, turns: 8 * effort.turns + MARGIN.turns };
            }
        }
        if is_change && !is_new {
            return None;
        }
        self.ways.extend(ways.clone());
        self.sets += 1;
        if is_first {
            self.first_inputs = recording.start.inputs.clone();
            self.first_overflows = recording.overflows;
            self.queue_spreads();
        } else if is_change && gains.iter().any(|&fork| fork != Fork::Comparison) && self.ranges.is_none() {
            for spread in [Spread::Wide, SIGNED] {
                self.queue.push_front(Attempt::Needed(recipe.with(spread, |input| recipe.is_signal(input))));
            }
        }
        Some(Found { recording, is_new, is_daring: recipe.is_daring() })
    }

    /// Queues the sets that every check has, after the first.
    fn queue_spreads(&mut self) {
        let best = &self.best;
        let has_signals = (0..best.spreads.len()).any(|input| best.is_signal(input));
        let signed = best.with(SIGNED, |input| best.is_signal(input));
        let resized = InputPlan { sized: self.second_size.clone(), ..signed.clone() };
        self.queue = VecDeque::from([Attempt::Needed(resized)]);
        // A lossy model is only near to its source on inputs of the usual size.
        if self.ranges.is_some() {
            return;
        }
        // An integer beside the data is often its length, and 0 or 1 then masks nearly all of it.
        let is_length = |input: usize| best.is_setting(input) && best.dtype(input).is_integer();
        let pixels = best.with(PIXELS, |input| !best.is_setting(input)).with(Spread::Exactly(16.0), is_length);
        self.queue.push_back(Attempt::Needed(pixels));
        self.queue.push_back(Attempt::Needed(best.with(Spread::Wide, |input| best.is_signal(input) || !has_signals)));
        for spread in [SIGNED, Spread::Wide, TINY, NEGATIVE, Spread::Wide, SIGNED, Spread::Wide] {
            self.queue.push_back(Attempt::Spare(best.with(spread, |_| true)));
        }
    }

    /// Queues every change of one input or size, those most likely to get further first.
    fn queue_changes(&mut self) {
        let mut constants: Vec<f64> = self.one_sided().filter_map(|(_, constant)| *constant).collect();
        constants.sort_by(f64::total_cmp);
        constants.dedup();
        let around = |constant: &f64| [*constant, constant + 1.0, constant - 1.0];
        let bounds: Vec<f64> =
            constants.iter().filter(|constant| constant.is_finite()).take(4).flat_map(around).collect();
        let (settings, others): (Vec<usize>, Vec<usize>) =
            (0..self.best.spreads.len()).partition(|&input| self.best.is_setting(input));

        let exact = || bounds.iter().chain(&SETTINGS).map(|&value| Spread::Exactly(value));
        let mut changes = Vec::new();
        for spread in exact() {
            changes.extend(settings.iter().map(|&input| Attempt::Input(input, spread)));
        }
        let mut names: Vec<String> = vec![];
        for size in self.model.inputs().into_iter().flat_map(|port| port.shape).flatten() {
            if !matches!(size, Size::Fixed(_)) && !names.contains(&size.to_string()) {
                names.push(size.to_string());
            }
        }
        let resizes = SIZES.iter().flat_map(|&size| names.iter().map(move |name| Attempt::Size(name.clone(), size)));
        let spreads = [NEGATIVE, PIXELS, Spread::Between(-255.0, 0.0), TINY].into_iter().chain(exact());
        let redraws = spreads.flat_map(|spread| others.iter().map(move |&input| Attempt::Input(input, spread)));
        // Values are to blame if nothing runs, or if a comparison of them goes one way. Otherwise a size decides.
        if self.sets == 0 || self.one_sided().any(|(way, _)| way.1 == Fork::Comparison) {
            changes.extend(redraws.chain(resizes));
        } else {
            changes.extend(resizes.chain(redraws));
        }
        self.queue.extend(changes);
    }

    /// The best recipe with another size, if the model takes that.
    fn resized(&mut self, name: &str, size: u64) -> Option<InputPlan> {
        let mut shapes = shapes_of(&self.best.sized);
        for port in self.model.inputs() {
            let (_, shape) = shapes.iter_mut().find(|(input, _)| *input == port.name)?;
            for (fixed, declared) in shape.iter_mut().zip(port.shape.iter().flatten()) {
                if !matches!(declared, Size::Fixed(_)) && declared.to_string() == name {
                    *fixed = Size::Fixed(size);
                }
            }
        }
        let lowered = self.model.lower_with(shapes).ok()?;
        self.work += 10 * WORK_OF_AN_OP * lowered.graph.nodes().len() as u64;
        let graph = lowered.complete_graph().ok()?;
        let is_modest = graph.inputs.iter().all(|port| graph.ty(port.value).count() <= Some(MOST_INPUT_ELEMENTS));
        is_modest.then(|| InputPlan { sized: Rc::new(graph.clone()), spreads: self.best.spreads.clone() })
    }
}

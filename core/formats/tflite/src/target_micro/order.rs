//! Finds the order of the main graph's operators in which the fewest bytes are in use at once.
//!
//! What is in use after some operators depends on which they are, and not on their order. So the search goes through
//! sets of operators by size, and keeps for each the order with the lowest peak. That is exact for as long as the sets of
//! one size fit the beam. Past that, it keeps those with the lowest peaks and the fewest bytes in use.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::kernels::{aligned, scratch_buffers};
use super::program::{Operator, Program};

/// The beam is as wide as lets the search weigh about this many moves, if all operators were always ready.
const MOST_MOVES: usize = 1 << 24;
const WIDEST_BEAM: usize = 512;
/// A larger graph keeps its order.
const MOST_OPERATORS: usize = 10_000;

/// The positions of the operators, in their new order.
pub fn frugal(program: &Program) -> Option<Vec<usize>> {
    let count = program.main().operators.len();
    if !(2..=MOST_OPERATORS).contains(&count) {
        return None;
    }
    let graph = Dependencies::of(program);
    let width = (MOST_MOVES / (count * count)).clamp(1, WIDEST_BEAM);
    let mut beam = vec![graph.start()];
    let mut history: Vec<Vec<Move>> = Vec::new();
    for _ in 0..count {
        let mut moves = Vec::new();
        for (from, progress) in beam.iter().enumerate() {
            moves.extend(progress.ready.iter().map(|&step| graph.weigh(progress, from, step)));
        }
        moves.sort_by_key(|next| (next.peak, next.bytes_in_use));
        let mut seen = HashSet::new();
        moves.retain(|next| seen.len() < width && seen.insert(next.fingerprint));
        beam = moves.iter().map(|next| graph.after(&beam[next.from], next)).collect();
        history.push(moves);
    }

    let mut order = Vec::new();
    let mut chosen = 0;
    for moves in history.iter().rev() {
        let taken = moves.get(chosen)?;
        order.push(taken.step);
        chosen = taken.from;
    }
    order.reverse();
    Some(order)
}

/// An operator, as the search sees it.
struct Step {
    /// The steps that must come before it.
    needs: Vec<usize>,
    needed_by: Vec<usize>,
    /// The places that it reads or writes, each known by the tensor that holds it.
    places: Vec<usize>,
    /// Those of the places that it is the first to use.
    new_bytes: u64,
    scratch_bytes: u64,
    /// A set of steps is known by the exclusive or of these. Two sets that collide only cost the search one of them.
    fingerprint: u64,
}

#[derive(Default)]
struct Place {
    bytes: u64,
    users: Vec<usize>,
    holds_output: bool,
}

struct Dependencies {
    steps: Vec<Step>,
    /// One for each tensor.
    places: Vec<Place>,
    input_bytes: u64,
}

/// A set of steps that have run.
struct Progress {
    is_done: Vec<bool>,
    ready: Vec<usize>,
    bytes_in_use: u64,
    peak: u64,
    fingerprint: u64,
}

/// One more step, after the set at the position `from` of the beam.
struct Move {
    from: usize,
    step: usize,
    bytes_in_use: u64,
    peak: u64,
    fingerprint: u64,
}

impl Dependencies {
    fn of(program: &Program) -> Self {
        let main = program.main();
        let holders = program.place_holders();
        let bytes_of = |tensor: usize| match program.tensors[tensor].is_in_arena() && holders[tensor] == tensor {
            true => aligned(program.tensors[tensor].bytes()),
            false => 0,
        };
        let mut places: Vec<Place> =
            (0..holders.len()).map(|tensor| Place { bytes: bytes_of(tensor), ..Place::default() }).collect();
        for &output in &main.outputs {
            places[holders[output]].holds_output = true;
        }

        let mut steps: Vec<Step> = Vec::new();
        let mut producers = vec![None; holders.len()];
        let mut last_with_effects = None;
        for (position, operator) in main.operators.iter().enumerate() {
            let mut needs: Vec<usize> = operator.operands().filter_map(|tensor| producers[tensor]).collect();
            if has_effects(program, operator) {
                needs.extend(last_with_effects.replace(position));
            }
            let needs = distinct(needs);
            for &earlier in &needs {
                steps[earlier].needed_by.push(position);
            }
            let tensors = operator.operands().chain(operator.outputs.iter().copied());
            let used =
                distinct(tensors.map(|tensor| holders[tensor]).filter(|&place| places[place].bytes > 0).collect());
            for &place in &used {
                places[place].users.push(position);
            }
            for &output in &operator.outputs {
                producers[output] = Some(position);
            }
            let mut hasher = DefaultHasher::new();
            position.hash(&mut hasher);
            steps.push(Step {
                needs,
                needed_by: vec![],
                places: used,
                new_bytes: operator.outputs.iter().map(|&output| bytes_of(output)).sum(),
                scratch_bytes: scratch_buffers(program, operator).iter().sum(),
                fingerprint: hasher.finish(),
            });
        }
        let is_kept = |input: &usize| places[*input].holds_output || !places[*input].users.is_empty();
        let input_bytes = distinct(main.inputs.clone()).into_iter().filter(is_kept).map(bytes_of).sum();
        Self { steps, places, input_bytes }
    }

    fn start(&self) -> Progress {
        let least_need =
            |step: &Step| step.scratch_bytes + step.places.iter().map(|&place| self.places[place].bytes).sum::<u64>();
        Progress {
            is_done: vec![false; self.steps.len()],
            ready: (0..self.steps.len()).filter(|&step| self.steps[step].needs.is_empty()).collect(),
            bytes_in_use: self.input_bytes,
            // No order stays below this, so the search gains nothing by putting the largest step off.
            peak: self.steps.iter().map(least_need).max().unwrap_or(0),
            fingerprint: 0,
        }
    }

    fn weigh(&self, progress: &Progress, from: usize, position: usize) -> Move {
        let step = &self.steps[position];
        let is_freed = |place: &&Place| {
            !place.holds_output && place.users.iter().rev().all(|&user| user == position || progress.is_done[user])
        };
        let freed: u64 =
            step.places.iter().map(|&place| &self.places[place]).filter(is_freed).map(|place| place.bytes).sum();
        let while_running = progress.bytes_in_use + step.new_bytes;
        Move {
            from,
            step: position,
            bytes_in_use: while_running.saturating_sub(freed),
            peak: progress.peak.max(while_running + step.scratch_bytes),
            fingerprint: progress.fingerprint ^ step.fingerprint,
        }
    }

    fn after(&self, before: &Progress, taken: &Move) -> Progress {
        let Move { step, bytes_in_use, peak, fingerprint, .. } = *taken;
        let mut is_done = before.is_done.clone();
        is_done[step] = true;
        let is_ready = |&later: &usize| self.steps[later].needs.iter().all(|&earlier| is_done[earlier]);
        let still_ready = before.ready.iter().copied().filter(|&other| other != step);
        let ready = distinct(still_ready.chain(self.steps[step].needed_by.iter().copied().filter(is_ready)).collect());
        Progress { is_done, ready, bytes_in_use, peak, fingerprint }
    }
}

/// Whether it reads or changes anything but its operands and results. Such operators keep their order.
fn has_effects(program: &Program, operator: &Operator) -> bool {
    !operator.callees().is_empty()
        || operator.op.ends_with("_VARIABLE")
        || operator.operands().any(|tensor| program.tensors[tensor].is_variable)
}

fn distinct(mut positions: Vec<usize>) -> Vec<usize> {
    positions.sort_unstable();
    positions.dedup();
    positions
}

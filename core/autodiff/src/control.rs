//! Gradients of branches and loops. Their regions run again on the way back.
//!
//! A loop becomes three: one counts the turns, one records the values that each turn starts from, and one goes back.

use std::collections::HashSet;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{If, Prim, While};
use tensorlathe_ir::{DType, Dim, Graph, Result, Symbol, Type, ValueId};

use crate::backward::{distribute, through};
use crate::shapes::{gradient_or_zeros, zeros_like};
use crate::step::{Gradients, Step};

/// Copies a region into `b`, to run it again.
fn inline(b: &Builder, region: &Graph, args: &[ValueId]) -> Result<Vec<ValueId>> {
    if region.live_nodes().iter().any(|node| matches!(node.op, Prim::Random(_))) {
        unsupported!("random numbers in a branch or a loop have no gradient");
    }
    b.inline(region, args)
}

/// Puts a zero gradient for the condition, which is the first operand, before those of the others.
fn after_condition(gradients: Gradients) -> Gradients {
    [vec![None], gradients].concat()
}

/// The gradient of a branch is a branch, on the same condition, between the gradients of its regions.
pub fn branch(s: &Step, op: &If) -> Result<Gradients> {
    let condition = s.operands[0];
    let captures = &s.operands[1..];
    let needs_gradient = &s.needs_gradient[1..];
    let differentiate = |region: &Graph| {
        let gradients = through(s, captures, needs_gradient, s.result_gradients, &|args| inline(s, region, args))?;
        Ok(gradients.into_iter().flatten().collect())
    };
    let [then, otherwise] = &op.branches;
    let gradients = s.branch(condition, &|| differentiate(&then.0), &|| differentiate(&otherwise.0))?;
    Ok(after_condition(distribute(&gradients, needs_gradient)))
}

/// For each carried value, whether the loop's condition depends on it, directly or through other carried values.
///
/// The body's first output is the condition, and the carried values follow.
fn decides_condition(body: &Graph, carried: usize) -> Vec<bool> {
    let mut decides = vec![false; carried];
    let mut roots = vec![body.outputs[0].value];
    loop {
        let nodes = body.needed_since(Default::default(), &roots);
        let used: HashSet<ValueId> = nodes.iter().flat_map(|node| &node.operands).chain(&roots).copied().collect();
        let symbols: HashSet<Symbol> = nodes.iter().flat_map(|node| body.symbols_of(node)).collect();
        let changes_used_size = |index: usize| {
            let before = body.ty(body.inputs[index].value);
            let after = body.ty(body.outputs[index + 1].value);
            before != after && before.dims.iter().flat_map(Dim::symbols).any(|symbol| symbols.contains(&symbol))
        };
        let is_new =
            |&index: &usize| !decides[index] && (used.contains(&body.inputs[index].value) || changes_used_size(index));
        let Some(index) = (0..carried).find(is_new) else { return decides };
        decides[index] = true;
        roots.push(body.outputs[index + 1].value);
    }
}

/// How many turns the loop takes. Only what decides that is carried, which for a counted loop is its counter.
fn count_turns(s: &Step, body: &Graph, carried: usize) -> Result<Dim> {
    let decides = decides_condition(body, carried);
    let (condition_and_start, captures) = s.operands.split_at(1 + carried);
    // The state is the count so far, the condition, and the carried values.
    let turn = |state: &[ValueId]| {
        let values = &state[2..];
        let outputs = inline(s, body, &[values, captures].concat())?;
        let next = (0..carried).map(|index| if decides[index] { outputs[index + 1] } else { values[index] });
        Ok([s.add(state[0], 1.0)?, outputs[0]].into_iter().chain(next).collect())
    };
    let start = [&[s.scalar(DType::I32, 0.0)?], condition_and_start].concat();
    let last = s.repeat_while(&start, &|state| Ok(state[1]), &turn)?;
    Ok(s.read_sizes(last[0])?.remove(0))
}

/// The gradients of a loop's start values and captures.
pub fn repeat(s: &Step, op: &While) -> Result<Gradients> {
    let reverse = ReverseLoop::new(s, op);
    let first_sums = reverse.first_sums()?;
    let recorded = reverse.values_to_record(&op.types, &first_sums)?;
    let count = count_turns(s, reverse.body, reverse.start.len())?;
    let tapes = reverse.record(&count, &recorded)?;
    let unwind = |turns_undone, sums: &[ValueId]| {
        let turn = s.sub(s.sizes(DType::I32, &[], vec![&count - 1])?, turns_undone)?;
        let mut state = reverse.start.to_vec();
        for (&index, &tape) in recorded.iter().zip(&tapes) {
            state[index] = s.list_get(tape, turn)?;
        }
        reverse.turn_back(&state, sums)
    };
    let sums = s.repeat_counted(&count, &first_sums, &unwind)?;
    Ok(after_condition(distribute(&sums, &reverse.needs_gradient)))
}

/// The loop that goes back. It carries "sums": the gradients of the carried floats after a turn, and then what the
/// captures have gathered so far.
struct ReverseLoop<'a> {
    step: &'a Step<'a>,
    body: &'a Graph,
    start: &'a [ValueId],
    captures: &'a [ValueId],
    /// For each carried value and then each capture, whether it has a sum.
    needs_gradient: Vec<bool>,
}

impl<'a> ReverseLoop<'a> {
    fn new(s: &'a Step<'a>, op: &'a While) -> Self {
        let args = &s.operands[1..];
        let (start, captures) = args.split_at(op.types.len());
        let has_sum =
            |index: usize| s.dtype(args[index]).is_float() && (index < start.len() || s.needs_gradient[index + 1]);
        Self { step: s, body: &op.body.0, start, captures, needs_gradient: (0..args.len()).map(has_sum).collect() }
    }

    /// The sums after the loop's last turn.
    fn first_sums(&self) -> Result<Vec<ValueId>> {
        let s = self.step;
        let first_sum = |index: usize| match s.results.get(index) {
            Some(&result) => gradient_or_zeros(s, s.result_gradients[index], result),
            None => zeros_like(s, s.operands[index + 1]),
        };
        (0..self.needs_gradient.len()).filter(|&index| self.needs_gradient[index]).map(first_sum).collect()
    }

    /// The sums before the turn that starts from `state`, given those after it.
    fn turn_back(&self, state: &[ValueId], sums: &[ValueId]) -> Result<Vec<ValueId>> {
        let s = self.step;
        let carried_needs = &self.needs_gradient[..self.start.len()];
        let seeds = after_condition(distribute(sums, carried_needs));
        let args = [state, self.captures].concat();
        let gradients = through(s, &args, &self.needs_gradient, &seeds, &|args| inline(s, self.body, args))?;
        let mut next_sums: Vec<ValueId> = gradients.into_iter().flatten().collect();
        let carried_sums = carried_needs.iter().filter(|&&is_needed| is_needed).count();
        for (next, &sum) in next_sums.iter_mut().zip(sums).skip(carried_sums) {
            *next = s.add(sum, *next)?;
        }
        Ok(next_sums)
    }

    /// The indices of the carried values that the way back reads, or whose type changes.
    ///
    /// A trial turn shows which are read. A list of outputs is usually not among them.
    fn values_to_record(&self, types: &[Type], sums: &[ValueId]) -> Result<Vec<usize>> {
        let s = self.step;
        let mark = s.mark();
        let trial: Vec<ValueId> = s.results.iter().map(|&result| s.opaque(s.ty(result))).collect();
        let read = s.sources_since(mark, &self.turn_back(&trial, sums)?);
        let is_recorded = |&index: &usize| read.contains(&trial[index]) || s.ty(self.start[index]) != types[index];
        let recorded = (0..self.start.len()).filter(is_recorded).collect();
        s.undo(mark);
        Ok(recorded)
    }

    /// Runs the loop again. Gives a tape for each `recorded` value: a list of what it is at the start of each turn.
    fn record(&self, count: &Dim, recorded: &[usize]) -> Result<Vec<ValueId>> {
        let s = self.step;
        let carried = self.start.len();
        let recording_turn = |turn, state: &[ValueId]| {
            let (values, tapes) = state.split_at(carried);
            let mut next = inline(s, self.body, &[values, self.captures].concat())?.split_off(1);
            for (&index, &tape) in recorded.iter().zip(tapes) {
                next.push(s.list_set(tape, turn, values[index], false)?);
            }
            Ok(next)
        };
        let mut start = self.start.to_vec();
        start.extend(recorded.iter().map(|_| s.blank_list(count.greatest(1))));
        Ok(s.repeat_counted(count, &start, &recording_turn)?.split_off(carried))
    }
}

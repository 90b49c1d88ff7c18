//! Lowers TFLite's plain RNNs and SVDF, and holds what all its recurrent ops share.
//!
//! Their state is in variables, so it lasts from one run to the next.

use tensorlathe_builder::RecurrentCell;
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{Result, ValueId};

use crate::lower::fused_activation;

pub const RULES: &[(&str, MultiRule)] = &[
    ("RNN", |c| single_step(c, |x| rnn(c, x, FORWARD_WEIGHTS))),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", |c| Ok(vec![over_time(c, Direction::Forward, |x| rnn(c, x, FORWARD_WEIGHTS))?])),
    ("BIDIRECTIONAL_SEQUENCE_RNN", |c| {
        both_ways(c, AUXILIARY_INPUT, |x, direction| match direction {
            Direction::Forward => rnn(c, x, FORWARD_WEIGHTS),
            Direction::Backward => rnn(c, x, BACKWARD_WEIGHTS),
        })
    }),
    ("SVDF", svdf),
];

// Positions among an RNN's inputs.
const FORWARD_WEIGHTS: usize = 1;
const BACKWARD_WEIGHTS: usize = 5;
const AUXILIARY_INPUT: usize = 9;

#[derive(Clone, Copy)]
pub enum Direction {
    Forward,
    Backward,
}

/// Runs a layer on the op's input, as a sequence of one step.
pub fn single_step(c: &Cx, layer: impl Fn(ValueId) -> Result<ValueId>) -> Result<Vec<ValueId>> {
    let sequence = c.unsqueeze(c.x()?, &[0])?;
    Ok(vec![c.squeeze(layer(sequence)?, &[0])?])
}

/// Runs a layer, which takes and gives time as its first axis, on the op's input.
pub fn over_time(c: &Cx, direction: Direction, layer: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let time_axis = if c.flag("time_major")? { 0 } else { 1 };
    let sequence = c.move_axis(c.x()?, time_axis, 0)?;
    let outputs = match direction {
        Direction::Forward => layer(sequence)?,
        Direction::Backward => c.reverse(layer(c.reverse(sequence, &[0])?)?, &[0])?,
    };
    c.move_axis(outputs, 0, time_axis)
}

/// Runs a layer in each direction. Gives both outputs, or their concatenation if the op's options ask for that.
pub fn both_ways(
    c: &Cx,
    auxiliary_input: usize,
    layer: impl Fn(ValueId, Direction) -> Result<ValueId>,
) -> Result<Vec<ValueId>> {
    if nonempty_input(c, auxiliary_input).is_some() {
        unsupported!("an auxiliary input is not supported");
    }
    let mut outputs = Vec::new();
    for direction in [Direction::Forward, Direction::Backward] {
        outputs.push(over_time(c, direction, |x| layer(x, direction))?);
    }
    if c.flag("merge_outputs")? { Ok(vec![c.concat(&outputs, -1)?]) } else { Ok(outputs) }
}

/// An optional input. An empty tensor counts as none.
pub fn nonempty_input(c: &Cx, position: usize) -> Option<ValueId> {
    c.optional(position).filter(|&x| c.ty(x).count() != Some(0))
}

/// Multiplies by weights that have a row for each output.
pub fn linear(c: &Cx, x: ValueId, weights: ValueId) -> Result<ValueId> {
    c.matmul_transposed((x, false), (weights, true))
}

/// Runs a cell from the state in the variables that start at `first_variable`, and leaves the last state in them.
///
/// Each part of the state is as wide as the last axis of the matching weight in `as_wide_as_state`.
pub fn recur_from_state(
    c: &Cx,
    x: ValueId,
    first_variable: usize,
    as_wide_as_state: &[ValueId],
    cell: RecurrentCell,
) -> Result<ValueId> {
    let mut initial_state = Vec::new();
    for (position, &weight) in (first_variable..).zip(as_wide_as_state) {
        let variable = c.arg(position)?;
        let width = c.dims(weight).pop().ok_or_else(|| invalid!("its weights must have axes"))?;
        initial_state.push(c.reshape_inferring(variable, vec![(-1).into(), width])?);
    }
    let (_, last_state, outputs) = c.recur(x, &initial_state, None, cell)?;
    for (position, value) in (first_variable..).zip(last_state) {
        // A tensor that an op overwrites in each run is read as no variable.
        if c.variable(c.raw_arg(position)?).is_some() {
            c.write(c.raw_arg(position)?, c.reshape(value, c.dims(c.arg(position)?))?)?;
        }
    }
    Ok(outputs)
}

/// From `first` on, the inputs are the weights, the recurrent weights, the bias and the state.
fn rnn(c: &Cx, x: ValueId, first: usize) -> Result<ValueId> {
    let weighted = c.add(linear(c, x, c.arg(first)?)?, c.arg(first + 2)?)?;
    let recurrence = c.arg(first + 1)?;
    recur_from_state(c, weighted, first + 3, &[recurrence], &|x, state| {
        Ok(vec![fused_activation(c, c.add(x, linear(c, state[0], recurrence)?)?)?])
    })
}

/// Each filter keeps its last outputs, and weighs them over time. Each unit sums `rank` filters.
fn svdf(c: &Cx) -> Result<Vec<ValueId>> {
    const FEATURE_WEIGHTS: usize = 1;
    const TIME_WEIGHTS: usize = 2;
    const BIAS: usize = 3;
    const STATE: usize = 4;
    let newest = linear(c, c.x()?, c.arg(FEATURE_WEIGHTS)?)?;
    let rank = c.required_int("rank")?.max(1);
    let time_weights = c.arg(TIME_WEIGHTS)?;
    let ([batch, filters], [_, memory]) = (&c.dims(newest)[..], &c.dims(time_weights)[..]) else {
        bail!("its input and weights must have 2 axes")
    };

    let history = c.reshape(c.arg(STATE)?, vec![batch.clone(), filters.clone(), memory.clone()])?;
    let without_oldest = c.narrow(history, 2, 1, memory - 1)?;
    let history = c.concat(&[without_oldest, c.unsqueeze(newest, &[2])?], 2)?;
    c.write(c.raw_arg(STATE)?, c.reshape(history, c.dims(c.arg(STATE)?))?)?;

    let by_unit = c.reshape(c.mul(history, time_weights)?, vec![batch.clone(), filters / rank, memory * rank])?;
    let mut sums = c.reduce(Reduction::Sum, by_unit, &[2], false)?;
    if let Some(bias) = nonempty_input(c, BIAS) {
        sums = c.add(sums, bias)?;
    }
    Ok(vec![fused_activation(c, sums)?])
}

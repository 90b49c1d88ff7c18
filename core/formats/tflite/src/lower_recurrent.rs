//! Lowers TFLite's recurrent ops. Their state is in variables, so it lasts from one run to the next.

use tensorlathe_builder::{Lstm, RecurrentCell};
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{Quantization, Result, StoredForm, ValueId};

use crate::integer_lstm::IntegerLstm;
use crate::lower::fused;

pub const RULES: &[(&str, MultiRule)] = &[
    ("LSTM", |c| {
        if c.flag("kernel_type")? {
            unsupported!("its basic kernel is not supported");
        }
        once(c, |x| lstm(c, x, 1, 18, 20))
    }),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", |c| Ok(vec![over_time(c, false, |x| lstm(c, x, 1, 18, 20))?])),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", |c| both_ways(c, 39, |x, side| lstm(c, x, 1 + 17 * side, 35 + 2 * side, 48))),
    ("RNN", |c| once(c, |x| rnn(c, x, 1))),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", |c| Ok(vec![over_time(c, false, |x| rnn(c, x, 1))?])),
    ("BIDIRECTIONAL_SEQUENCE_RNN", |c| both_ways(c, 9, |x, side| rnn(c, x, 1 + 4 * side))),
    ("SVDF", svdf),
];

fn once(c: &Cx, layer: impl Fn(ValueId) -> Result<ValueId>) -> Result<Vec<ValueId>> {
    Ok(vec![c.squeeze(layer(c.unsqueeze(c.x()?, &[0])?)?, &[0])?])
}

fn over_time(c: &Cx, is_backward: bool, layer: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let time = usize::from(!c.flag("time_major")?);
    let turned = |x| if is_backward { c.reverse(x, &[0]) } else { Ok(x) };
    c.move_axis(turned(layer(turned(c.move_axis(c.x()?, time, 0)?)?)?)?, 0, time)
}

fn both_ways(c: &Cx, auxiliary: usize, layer: impl Fn(ValueId, usize) -> Result<ValueId>) -> Result<Vec<ValueId>> {
    if given(c, auxiliary).is_some() {
        unsupported!("an auxiliary input is not supported");
    }
    let both = vec![over_time(c, false, |x| layer(x, 0))?, over_time(c, true, |x| layer(x, 1))?];
    if c.flag("merge_outputs")? { Ok(vec![c.concat(&both, -1)?]) } else { Ok(both) }
}

fn given(c: &Cx, position: usize) -> Option<ValueId> {
    c.optional(position).filter(|&x| c.ty(x).count() != Some(0))
}

fn times(c: &Cx, x: ValueId, weights: ValueId) -> Result<ValueId> {
    c.matmul_transposed((x, false), (weights, true))
}

/// Runs a cell from the state in the variables that start at `first`, and leaves the last state in them.
fn from_state(c: &Cx, x: ValueId, first: usize, widths: &[ValueId], cell: RecurrentCell) -> Result<ValueId> {
    let width = |like: ValueId| c.dims(like).pop().ok_or_else(|| invalid!("its weights must have axes"));
    let state =
        |(at, &like): (usize, &ValueId)| c.reshape_inferring(c.arg(first + at)?, vec![(-1).into(), width(like)?]);
    let (_, last, all) = c.recur(x, &widths.iter().enumerate().map(state).collect::<Result<Vec<_>>>()?, None, cell)?;
    for (position, value) in (first..).zip(last) {
        c.write(c.passed_at(position)?, c.reshape(value, c.dims(c.arg(position)?))?)?;
    }
    Ok(all)
}

fn rnn(c: &Cx, x: ValueId, first: usize) -> Result<ValueId> {
    let weighted = c.add(times(c, x, c.arg(first)?)?, c.arg(first + 2)?)?;
    let recurrence = c.arg(first + 1)?;
    from_state(c, weighted, first + 3, &[recurrence], &|x, state| {
        Ok(vec![fused(c, c.add(x, times(c, state[0], recurrence)?)?)?])
    })
}

/// From `first` on come the gates' weights, their recurrent weights, three peepholes, the gates' biases and a projection.
fn lstm(c: &Cx, x: ValueId, first: usize, state: usize, norms: usize) -> Result<ValueId> {
    if c.flag("diagonal_recurrent_tensors")? {
        unsupported!("diagonal weights are not supported");
    }
    ensure!(
        c.rank(x) == 3 && (first..first + 8).filter_map(|at| given(c, at)).all(|own| c.rank(own) == 2),
        "its input must have 3 axes, and its weights 2"
    );
    let integers = IntegerLstm::of(c)?;
    let joined = |start: usize| {
        let parts = (start..start + 4).filter_map(|position| given(c, position));
        c.concat(&parts.map(|part| with_scale_per_row(c, part)).collect::<Result<Vec<_>>>()?, 0)
    };
    let is_normalized = given(c, norms + 1).is_some();
    let saturated = |x| integers.as_ref().map_or(Ok(x), |_| IntegerLstm::saturated(c, x));
    let mut weighted = times(c, x, joined(first)?)?;
    if !is_normalized {
        weighted = saturated(c.add(weighted, joined(first + 11)?)?)?;
    }
    let recurrence = joined(first + 4)?;
    let has_input_gate = given(c, first).is_some();
    // With layer normalisation, a gate's scale and bias come after its peephole.
    let finish = |gate: usize, x| {
        if !is_normalized {
            return saturated(x);
        }
        let x = integers.as_ref().map_or(Ok(x), |integers| integers.before_normalisation(c, gate, x))?;
        let scaled = c.mul(c.standardize(x, &[-1], 1e-8)?, c.arg(norms + gate)?)?;
        saturated(c.add(scaled, c.arg(first + 11 + gate)?)?)
    };
    // The integer kernel ignores the option.
    let squash = &|x| if integers.is_some() { c.unary(Unary::Tanh, x) } else { fused(c, x) };
    let limit = |name| c.float(name, 0.0).map(|most| Some(most).filter(|&most| most > 0.0));
    let cell_limits = limit("cell_clip")?.into_iter().chain(integers.as_ref().map(IntegerLstm::largest_cell));
    let lstm = Lstm {
        gate: &|x| c.unary(Unary::Sigmoid, x),
        candidate: squash,
        output: squash,
        peepholes: [8, 9, 10].map(|at| given(c, first + at)),
        cell_clip: cell_limits.reduce(f64::min),
    };
    let project = |hidden, projection| {
        let projected = times(c, hidden, projection)?;
        given(c, first + 16).map_or(Ok(projected), |bias| c.add(projected, bias))
    };
    let cell = |x: ValueId, state: &[ValueId]| {
        let mut parts =
            c.split_evenly(c.add(x, times(c, state[0], recurrence)?)?, 1, 3 + usize::from(has_input_gate))?;
        let input = has_input_gate.then(|| parts.remove(0));
        let mut next = c.lstm_step_with(&lstm, input, [parts[0], parts[1], parts[2]], state[1], &finish)?;
        next[0] = match (&integers, given(c, first + 15)) {
            (None, None) => next[0],
            (None, Some(projection)) => {
                let projected = project(next[0], projection)?;
                limit("proj_clip")?.map_or(Ok(projected), |most| c.clamp(projected, -most, most))?
            }
            (Some(integers), None) => integers.hidden_as_state(c, next[0])?,
            (Some(integers), Some(projection)) => {
                let projected = project(integers.rounded_hidden(c, next[0])?, projection)?;
                integers.projected_as_state(c, projected, limit("proj_clip")?)?
            }
        };
        next[1] = integers.as_ref().map_or(Ok(next[1]), |integers| integers.rounded_cell(c, next[1]))?;
        Ok(next)
    };
    let outputs = from_state(c, weighted, state, &[recurrence, c.arg(first + 14)?], &cell)?;
    integers.as_ref().map_or(Ok(outputs), |integers| integers.state_as_output(c, outputs))
}

/// Each gate's weights have a scale of their own. With it repeated for each row, they stay integers when joined.
fn with_scale_per_row(c: &Cx, weights: ValueId) -> Result<ValueId> {
    let stored_form = c.as_constant(weights).and_then(|weights| weights.stored_form().cloned());
    let Some(StoredForm { values, quantization: Some(quantization), is_hybrid: false }) = stored_form else {
        return Ok(weights);
    };
    let (&[rows, _], true) = (values.shape(), quantization.is_single()) else { return Ok(weights) };
    let quantization = Quantization {
        scales: quantization.scales.repeat(rows),
        zeros: quantization.zeros.repeat(rows),
        axis: 0,
        ..quantization
    };
    c.stored_form(StoredForm { values, quantization: Some(quantization), is_hybrid: false })
}

/// Each filter keeps its last outputs, and weighs them over time.
fn svdf(c: &Cx) -> Result<Vec<ValueId>> {
    let newest = times(c, c.x()?, c.arg(1)?)?;
    let rank = c.required_int("rank")?.max(1);
    let ([batch, filters], [_, memory]) = (&c.dims(newest)[..], &c.dims(c.arg(2)?)[..]) else {
        bail!("its input and weights must have 2 axes")
    };
    let kept =
        c.narrow(c.reshape(c.arg(4)?, vec![batch.clone(), filters.clone(), memory.clone()])?, 2, 1, memory - 1)?;
    let recent = c.concat(&[kept, c.unsqueeze(newest, &[2])?], 2)?;
    c.write(c.passed_at(4)?, c.reshape(recent, c.dims(c.arg(4)?))?)?;
    let sums = c.reduce(
        Reduction::Sum,
        c.reshape(c.mul(recent, c.arg(2)?)?, vec![batch.clone(), filters / rank, memory * rank])?,
        &[2],
        false,
    )?;
    Ok(vec![fused(c, given(c, 3).map_or(Ok(sums), |bias| c.add(sums, bias))?)?])
}

//! Lowers the recurrent layers. Each takes `[time, batch, features]`, and has its gates' weights one below the other.

use tensorlathe_builder::{Lstm, RecurrentCell};
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{Result, ValueId};

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("lstm", lstm), ("gru", gru), ("rnn", rnn)];

/// Where an LSTM's weights start among its inputs, for the one direction and for the second.
const LSTM_WEIGHTS: [usize; 2] = [3, 7];

fn activate(c: &Cx, attribute: &str, default: &'static str, x: ValueId) -> Result<ValueId> {
    match c.text(attribute, default)? {
        "sigmoid" => c.unary(Unary::Sigmoid, x),
        "tanh" => c.unary(Unary::Tanh, x),
        "relu" => c.unary(Unary::Relu, x),
        "linear" => Ok(x),
        other => unsupported!("its {attribute} \"{other}\" is not supported"),
    }
}

/// `x` times the transposed weights at one position, plus any bias at another.
fn projected(c: &Cx, x: ValueId, weights: usize, bias: Option<usize>) -> Result<ValueId> {
    let product = c.matmul_transposed((x, false), (c.arg(weights)?, true))?;
    bias.and_then(|bias| c.optional(bias)).map_or(Ok(product), |bias| c.add(product, bias))
}

fn is_reversed(c: &Cx) -> Result<bool> {
    match c.text("direction", "forward")? {
        "forward" => Ok(false),
        "reverse" => Ok(true),
        other => unsupported!("its direction \"{other}\" is not supported"),
    }
}

/// The outputs, of all steps or of the last, and then the parts of the last state.
fn run(c: &Cx, state: &[ValueId], is_reversed: bool, cell: RecurrentCell) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    ensure!(c.rank(x) == 3, "it needs steps, a batch and features, not {}", c.ty(x));
    ensure!(state.iter().all(|&part| c.rank(part) == 2), "its state must have a batch and units");
    let in_order = |steps: ValueId| if is_reversed { c.reverse(steps, &[0]) } else { Ok(steps) };
    let (last_output, last_state, outputs) = c.recur(in_order(x)?, state, None, cell)?;
    let outputs = if c.flag("output_sequence")? { in_order(outputs)? } else { c.unsqueeze(last_output, &[0])? };
    Ok([vec![outputs], last_state].concat())
}

fn lstm(c: &Cx) -> Result<Vec<ValueId>> {
    let state = [c.arg(1)?, c.arg(2)?];
    if c.text("direction", "forward")? != "bidirectional" {
        return lstm_direction(c, &state, LSTM_WEIGHTS[0], is_reversed(c)?);
    }
    let outputs = c.split_evenly(state[0], c.axis(state[0], 1)?, 2)?;
    let cells = c.split_evenly(state[1], c.axis(state[1], 1)?, 2)?;
    let forward = lstm_direction(c, &[outputs[0], cells[0]], LSTM_WEIGHTS[0], false)?;
    let backward = lstm_direction(c, &[outputs[1], cells[1]], LSTM_WEIGHTS[1], true)?;
    forward.into_iter().zip(backward).map(|(forward, backward)| c.concat(&[forward, backward], -1)).collect()
}

/// From `first` on, the inputs are the two matrices, the bias and the peepholes. The gates are input, forget, output
/// and candidate.
fn lstm_direction(c: &Cx, state: &[ValueId], first: usize, is_reversed: bool) -> Result<Vec<ValueId>> {
    let mut peepholes = [None; 3];
    if let Some(joined) = c.optional(first + 3) {
        for (peephole, part) in peepholes.iter_mut().zip(c.split_evenly(joined, c.axis(joined, 0)?, 3)?) {
            *peephole = Some(part);
        }
    }
    let lstm = Lstm {
        gate: &|x| activate(c, "recurrent_activation", "sigmoid", x),
        candidate: &|x| activate(c, "cell_activation", "tanh", x),
        output: &|x| activate(c, "activation", "tanh", x),
        peepholes,
        cell_clip: Some(c.float("clip", f32::INFINITY)?).filter(|clip| clip.is_finite()),
    };
    run(c, state, is_reversed, &|x, state| {
        let sums = c.add(projected(c, x, first, Some(first + 2))?, projected(c, state[0], first + 1, None)?)?;
        let gates = c.split_evenly(sums, 1, 4)?;
        c.lstm_step(&lstm, Some(gates[0]), [gates[1], gates[3], gates[2]], state[1])
    })
}

/// The gates are reset, candidate and update. The reset gate applies after the candidate's recurrent weights.
fn gru(c: &Cx) -> Result<Vec<ValueId>> {
    if c.flag("reset_after")? || c.optional(5).is_some() {
        unsupported!("its reset_after and input_bias are not supported");
    }
    let gate = |x| activate(c, "recurrent_activation", "sigmoid", x);
    run(c, &[c.arg(1)?], is_reversed(c)?, &|x, state| {
        let from_input = c.split_evenly(projected(c, x, 2, Some(4))?, 1, 3)?;
        let from_state = c.split_evenly(projected(c, state[0], 3, None)?, 1, 3)?;
        let reset = gate(c.add(from_input[0], from_state[0])?)?;
        let update = gate(c.add(from_input[2], from_state[2])?)?;
        let candidate = activate(c, "activation", "tanh", c.add(from_input[1], c.mul(reset, from_state[1])?)?)?;
        Ok(vec![c.add(c.mul(update, state[0])?, c.mul(c.sub(1.0, update)?, candidate)?)?])
    })
}

fn rnn(c: &Cx) -> Result<Vec<ValueId>> {
    run(c, &[c.arg(1)?], is_reversed(c)?, &|x, state| {
        let sums = c.add(projected(c, x, 2, Some(4))?, projected(c, state[0], 3, None)?)?;
        Ok(vec![activate(c, "activation", "tanh", sums)?])
    })
}

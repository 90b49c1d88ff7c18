//! Lowers Keras's recurrent layers.
//!
//! The inputs of all steps are weighted at once, and only what depends on the state is in the loop.
//! See <https://keras.io/api/layers/recurrent_layers/>.

use tensorlathe_builder::{Lstm, Skipped};
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::config::state_count;
use crate::lower_activations::activate;
use crate::lower_convolutions::{convolve, size_keeping_window};
use crate::lower_images::window;
use crate::operands::{float_input, has_bias, ignore, marked_position, mask, position_of, weights};

pub const RULES: &[(&str, MultiRule)] = &[("LSTM GRU SimpleRNN ConvLSTM1D ConvLSTM2D ConvLSTM3D", recurrent)];

/// What a step needs beside its input and its state.
struct Cell {
    recurrent_kernel: ValueId,
    /// What a GRU that resets after its product adds to the candidate's recurrent part.
    candidate_bias: Option<ValueId>,
    /// The axis of a step's input along which the gates lie.
    channel_axis: usize,
}

/// Gives the output, and then the last state.
fn recurrent(c: &Cx) -> Result<Vec<ValueId>> {
    let weights = weights(c, 2 + usize::from(has_bias(c)?))?;
    let kernel = weights[0];
    let recurrent_kernel = weights[1];
    let time_axis = if c.flag("time_major")? { 0 } else { 1 };
    let x = in_step_order(c, float_input(c)?, time_axis)?;
    let kernel_rank = c.rank(recurrent_kernel);
    ensure!(c.rank(x) == kernel_rank + 1 && kernel_rank > 1, "its input {} does not fit its weights", c.ty(x));
    let units = c.dims(recurrent_kernel).remove(kernel_rank - 2);

    let mut bias = weights.get(2).copied();
    let mut candidate_bias = None;
    if c.is("GRU") && c.flag("reset_after")? {
        let (of_input, of_candidate) = split_gru_bias(c, bias, &units)?;
        bias = Some(of_input);
        candidate_bias = Some(of_candidate);
    }
    let (weighted, channel_axis) = weighted_input(c, x, kernel, bias)?;
    let cell = Cell { recurrent_kernel, candidate_bias, channel_axis };

    let first_variable = marked_position(c, "_state")?.filter(|_| c.flag("stateful") == Ok(true));
    let skipped = if c.flag("zero_output_for_mask")? { Skipped::Zeros } else { Skipped::Repeats };
    let mask = match mask(c, 0, "mask")? {
        Some(mask) => Some((in_step_order(c, mask, time_axis)?, skipped)),
        None => None,
    };
    let mut state_dims = c.dims(weighted).split_off(1);
    state_dims[channel_axis] = units;
    let initial_state = initial_state(c, first_variable, &state_dims)?;

    let (last_output, last_state, outputs) =
        c.recur(weighted, &initial_state, mask, &|x, state| cell.step(c, x, state))?;
    if let Some(first_variable) = first_variable {
        for (position, &value) in (first_variable..).zip(&last_state) {
            c.write(c.raw_arg(position)?, value)?;
        }
    }
    ignore(c, &["return_state"]);
    let output = if c.flag("return_sequences")? { c.move_axis(outputs, 0, time_axis)? } else { last_output };
    Ok([vec![output], last_state].concat())
}

fn is_convolutional(c: &Cx) -> bool {
    c.node.op.starts_with("Conv")
}

/// Puts time first, and the steps in the order in which the layer reads them.
fn in_step_order(c: &Cx, sequence: ValueId, time_axis: usize) -> Result<ValueId> {
    let sequence = if time_axis == 0 { sequence } else { c.move_axis(sequence, time_axis, 0)? };
    if c.flag("go_backwards")? { c.reverse(sequence, &[0]) } else { Ok(sequence) }
}

/// A GRU that resets after its product has a bias for the input and one for the state. The second's parts for the two
/// gates can be added to the first. Gives that sum, and the second's part for the candidate.
fn split_gru_bias(c: &Cx, bias: Option<ValueId>, units: &Dim) -> Result<(ValueId, ValueId)> {
    let bias = match bias {
        Some(bias) => bias,
        None => c.filled(DType::F32, 0.0, vec![2.into(), units * 3])?,
    };
    let rows = c.unstack(bias, 0, 2)?;
    let of_gates = c.fit(c.narrow(rows[1], 0, 0, units * 2)?, 0, &(units * 3))?;
    Ok((c.add(rows[0], of_gates)?, c.narrow(rows[1], 0, units * 2, units)?))
}

/// Applies the kernel and the bias to every step. Also gives the axis of a step's channels.
fn weighted_input(c: &Cx, x: ValueId, kernel: ValueId, bias: Option<ValueId>) -> Result<(ValueId, usize)> {
    if is_convolutional(c) {
        return convolved_frames(c, x, kernel, bias);
    }
    let mut weighted = c.matmul(x, kernel)?;
    if let Some(bias) = bias {
        weighted = c.add(weighted, bias)?;
    }
    Ok((weighted, 1))
}

/// The state that the call passes, or else that in a stateful layer's variables, or else zeros.
fn initial_state(c: &Cx, first_variable: Option<usize>, dims: &[Dim]) -> Result<Vec<ValueId>> {
    let first_position = position_of(c, 1, "initial_state")?.or(first_variable);
    let part = |index: usize| match first_position {
        Some(first) => c.reshape(c.arg(first + index)?, dims.to_vec()),
        None => c.filled(DType::F32, 0.0, dims.to_vec()),
    };
    (0..state_count(&c.node.op)).map(part).collect()
}

impl Cell {
    /// Gives the next state. `x` is the step's weighted input.
    fn step(&self, c: &Cx, x: ValueId, state: &[ValueId]) -> Result<Vec<ValueId>> {
        let gate = &|x| activate(c, "recurrent_activation", x);
        let candidate = &|x| activate(c, "activation", x);
        let kernel = self.recurrent_kernel;
        if c.is("GRU") {
            return Ok(vec![c.gru_step(x, state[0], (kernel, self.candidate_bias), [gate, candidate])?]);
        }
        let weighted_state = if is_convolutional(c) {
            convolve(c, state[0], size_keeping_window(c, c.kernel_of(kernel)?)?, kernel, None)?
        } else {
            c.matmul(state[0], kernel)?
        };
        let sums = c.add(x, weighted_state)?;
        if c.is("SimpleRNN") {
            return Ok(vec![candidate(sums)?]);
        }
        let gates = c.split_evenly(sums, self.channel_axis, 4)?;
        let lstm = Lstm { gate, candidate, output: candidate, peepholes: [None; 3], cell_clip: None };
        c.lstm_step(&lstm, Some(gates[0]), [gates[1], gates[2], gates[3]], state[1])
    }
}

/// Convolves every frame of a sequence. Also gives the axis of a frame's channels.
fn convolved_frames(c: &Cx, x: ValueId, kernel: ValueId, bias: Option<ValueId>) -> Result<(ValueId, usize)> {
    let dims = c.dims(x);
    let window = window(c, c.kernel_of(kernel)?)?;
    let channels = window.layout.channel_axis(dims.len() - 1);
    let frames = convolve(c, c.reshape(x, [&[Dim::product(&dims[..2])], &dims[2..]].concat())?, window, kernel, bias)?;
    Ok((c.reshape(frames, [&dims[..2], &c.dims(frames)[1..]].concat())?, channels))
}

//! Lowers TFLite's LSTMs, with their optional input gate, peepholes, layer normalisation and projection.
//!
//! The inputs are listed at <https://www.tensorflow.org/mlir/tfl_ops>.

use tensorlathe_builder::Lstm;
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{Quantization, Result, StoredForm, ValueId};

use crate::lower::fused_activation;
use crate::lower_integer_lstm::IntegerLstm;
use crate::lower_recurrent::{Direction, both_ways, linear, nonempty_input, over_time, recur_from_state, single_step};

pub const RULES: &[(&str, MultiRule)] = &[
    ("LSTM", |c| {
        if c.flag("kernel_type")? {
            unsupported!("its basic kernel is not supported");
        }
        single_step(c, |x| lstm(c, x, ONE_WAY))
    }),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", |c| Ok(vec![over_time(c, Direction::Forward, |x| lstm(c, x, ONE_WAY))?])),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", |c| {
        both_ways(c, AUXILIARY_INPUT, |x, direction| match direction {
            Direction::Forward => lstm(c, x, FORWARD),
            Direction::Backward => lstm(c, x, BACKWARD),
        })
    }),
];

/// Where one direction's tensors start among an op's inputs.
#[derive(Clone, Copy)]
struct Positions {
    weights: usize,
    /// The output state, which the cell state follows.
    state: usize,
    /// The gates' scales for layer normalisation.
    norm_scales: usize,
}

const ONE_WAY: Positions = Positions { weights: 1, state: 18, norm_scales: 20 };
// A bidirectional LSTM has 48 inputs, and no layer normalisation.
const FORWARD: Positions = Positions { weights: 1, state: 35, norm_scales: 48 };
const BACKWARD: Positions = Positions { weights: 18, state: 37, norm_scales: 48 };
const AUXILIARY_INPUT: usize = 39;

/// The gates come in the order input, forget, candidate and output. An LSTM may lack the input gate.
const GATES: usize = 4;
const FORGET_GATE: usize = 1;
const OUTPUT_GATE: usize = 3;

// Offsets from `Positions::weights`.
const INPUT_WEIGHTS: usize = 0;
const RECURRENT_WEIGHTS: usize = 4;
const PEEPHOLES: [usize; 3] = [8, 9, 10];
const BIASES: usize = 11;
const PROJECTION: usize = 15;
const PROJECTION_BIAS: usize = 16;

/// Runs one direction over `x`, whose first axis is time.
fn lstm(c: &Cx, x: ValueId, positions: Positions) -> Result<ValueId> {
    if c.flag("diagonal_recurrent_tensors")? {
        unsupported!("diagonal weights are not supported");
    }
    let first = positions.weights;
    let mut matrices = (first..first + 2 * GATES).filter_map(|position| nonempty_input(c, position));
    ensure!(
        c.rank(x) == 3 && matrices.all(|matrix| c.rank(matrix) == 2),
        "its input must have 3 axes, and its weights 2"
    );
    let layer = Layer { c, positions, integers: IntegerLstm::of(c)? };

    let mut weighted = linear(c, x, layer.joined_gates(INPUT_WEIGHTS)?)?;
    if !layer.is_normalized() {
        weighted = layer.saturated(c.add(weighted, layer.joined_gates(BIASES)?)?)?;
    }
    let recurrence = layer.joined_gates(RECURRENT_WEIGHTS)?;

    // The integer kernel ignores the option that names the activation.
    let activation = &|x| if layer.integers.is_some() { c.unary(Unary::Tanh, x) } else { fused_activation(c, x) };
    let cell_limits = clip(c, "cell_clip")?.into_iter().chain(layer.integers.as_ref().map(IntegerLstm::largest_cell));
    let lstm = Lstm {
        gate: &|x| c.unary(Unary::Sigmoid, x),
        candidate: activation,
        output: activation,
        peepholes: PEEPHOLES.map(|offset| layer.weight(offset)),
        cell_clip: cell_limits.reduce(f64::min),
    };
    let step = |x: ValueId, state: &[ValueId]| layer.step(&lstm, recurrence, x, state);
    let as_wide_as_state = [recurrence, c.arg(first + BIASES + OUTPUT_GATE)?];
    let outputs = recur_from_state(c, weighted, positions.state, &as_wide_as_state, &step)?;
    match &layer.integers {
        Some(integers) => integers.state_as_output(c, outputs),
        None => Ok(outputs),
    }
}

/// The bound that the option `name` sets. A bound of 0 is none.
fn clip(c: &Cx, name: &str) -> Result<Option<f64>> {
    let bound = c.float(name, 0.0)?;
    Ok((bound > 0.0).then_some(bound))
}

/// One direction of an LSTM.
struct Layer<'a> {
    c: &'a Cx<'a>,
    positions: Positions,
    integers: Option<IntegerLstm>,
}

impl Layer<'_> {
    fn weight(&self, offset: usize) -> Option<ValueId> {
        nonempty_input(self.c, self.positions.weights + offset)
    }

    fn is_normalized(&self) -> bool {
        nonempty_input(self.c, self.positions.norm_scales + FORGET_GATE).is_some()
    }

    /// Concatenates the gates' tensors that start at `offset`.
    fn joined_gates(&self, offset: usize) -> Result<ValueId> {
        let parts = (offset..offset + GATES).filter_map(|offset| self.weight(offset));
        let parts = parts.map(|part| with_scale_per_row(self.c, part)).collect::<Result<Vec<_>>>()?;
        self.c.concat(&parts, 0)
    }

    fn saturated(&self, x: ValueId) -> Result<ValueId> {
        if self.integers.is_some() { IntegerLstm::saturated(self.c, x) } else { Ok(x) }
    }

    /// Gives the next output state and cell state. `x` is the step's input, already weighted for all gates.
    fn step(&self, lstm: &Lstm, recurrence: ValueId, x: ValueId, state: &[ValueId]) -> Result<Vec<ValueId>> {
        let c = self.c;
        let has_input_gate = self.weight(INPUT_WEIGHTS).is_some();
        let sums = c.add(x, linear(c, state[0], recurrence)?)?;
        let mut gates = c.split_evenly(sums, 1, if has_input_gate { GATES } else { GATES - 1 })?;
        let input_gate = has_input_gate.then(|| gates.remove(0));
        let before_activation = |gate: usize, x| self.before_activation(gate, x);
        let mut next =
            c.lstm_step_with(lstm, input_gate, [gates[0], gates[1], gates[2]], state[1], &before_activation)?;
        next[0] = self.output_state(next[0])?;
        if let Some(integers) = &self.integers {
            next[1] = integers.rounded_cell(c, next[1])?;
        }
        Ok(next)
    }

    /// With layer normalisation, a gate's scale and bias come after its peephole.
    fn before_activation(&self, gate: usize, mut x: ValueId) -> Result<ValueId> {
        let c = self.c;
        if self.is_normalized() {
            if let Some(integers) = &self.integers {
                x = integers.before_normalisation(c, gate, x)?;
            }
            x = c.mul(c.standardize(x, &[-1], 1e-8)?, c.arg(self.positions.norm_scales + gate)?)?;
            x = c.add(x, c.arg(self.positions.weights + BIASES + gate)?)?;
        }
        self.saturated(x)
    }

    /// Projects and clips the gated cell, if the layer has a projection.
    fn output_state(&self, hidden: ValueId) -> Result<ValueId> {
        let c = self.c;
        match (&self.integers, self.weight(PROJECTION)) {
            (None, None) => Ok(hidden),
            (None, Some(projection)) => {
                let projected = self.project(hidden, projection)?;
                match clip(c, "proj_clip")? {
                    Some(bound) => c.clamp(projected, -bound, bound),
                    None => Ok(projected),
                }
            }
            (Some(integers), None) => integers.hidden_as_state(c, hidden),
            (Some(integers), Some(projection)) => {
                let projected = self.project(integers.rounded_hidden(c, hidden)?, projection)?;
                integers.projected_as_state(c, projected, clip(c, "proj_clip")?)
            }
        }
    }

    fn project(&self, hidden: ValueId, projection: ValueId) -> Result<ValueId> {
        let projected = linear(self.c, hidden, projection)?;
        match self.weight(PROJECTION_BIAS) {
            Some(bias) => self.c.add(projected, bias),
            None => Ok(projected),
        }
    }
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
        zero_points: quantization.zero_points.repeat(rows),
        axis: 0,
        ..quantization
    };
    c.stored_form(StoredForm { values, quantization: Some(quantization), is_hybrid: false })
}

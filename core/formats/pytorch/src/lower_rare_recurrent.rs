//! Lowers ATen's recurrent layers, and their single steps.
//!
//! <https://docs.pytorch.org/docs/stable/nn.html#recurrent-layers>

use tensorlathe_builder::Lstm;
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_norm::refuse_dropout;

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("lstm gru rnn_tanh rnn_relu", layers), ("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", single_step)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Lstm,
    Gru,
    Plain(Unary),
}

impl Kind {
    fn of(c: &Cx) -> Self {
        match c.node.op.trim_end_matches("_cell") {
            "lstm" => Self::Lstm,
            "gru" => Self::Gru,
            "rnn_tanh" => Self::Plain(Unary::Tanh),
            _ => Self::Plain(Unary::Relu),
        }
    }
}

/// The weights of one direction of one layer. Each matrix is `[inputs, outputs]`.
struct Cell {
    kind: Kind,
    input_weights: ValueId,
    recurrence: ValueId,
    bias: ValueId,
    /// The bias that a GRU resets together with the product of its state.
    reset_bias: Option<ValueId>,
    /// What an LSTM multiplies its output by.
    projection: Option<ValueId>,
}

impl Cell {
    /// Both pairs have the input's part, and then the state's.
    fn new(c: &Cx, weights: [ValueId; 2], biases: [Option<ValueId>; 2], projection: Option<ValueId>) -> Result<Self> {
        let kind = Kind::of(c);
        ensure!(weights.iter().all(|&matrix| c.rank(matrix) == 2), "its weights must be matrices");
        let rows = c.dims(weights[0]).remove(0);
        // PyTorch orders a GRU's gates as reset, update, candidate. The builder has the update gate first.
        let ordered = |x: ValueId| {
            if kind != Kind::Gru {
                return Ok(x);
            }
            let gates = c.split_evenly(x, 0, 3)?;
            c.concat(&[gates[1], gates[0], gates[2]], 0)
        };
        let bias_or_zeros = |bias: Option<ValueId>| match bias {
            Some(bias) => ordered(c.reshape(bias, vec![rows.clone()])?),
            None => c.filled(c.dtype(weights[0]), 0.0, vec![rows.clone()]),
        };
        let mut recurrence_bias = bias_or_zeros(biases[1])?;
        let mut reset_bias = None;
        if kind == Kind::Gru {
            let hidden_size = &rows / 3;
            reset_bias = Some(c.narrow(recurrence_bias, 0, &hidden_size * 2, &hidden_size)?);
            recurrence_bias = c.fit(c.narrow(recurrence_bias, 0, 0, &hidden_size * 2)?, 0, &rows)?;
        }
        Ok(Self {
            kind,
            input_weights: c.transpose(ordered(weights[0])?, &[1, 0])?,
            recurrence: c.transpose(ordered(weights[1])?, &[1, 0])?,
            bias: c.add(bias_or_zeros(biases[0])?, recurrence_bias)?,
            reset_bias,
            projection: projection.map(|matrix| c.transpose(matrix, &[1, 0])).transpose()?,
        })
    }

    /// What does not depend on the state, and so can be computed for all steps at once.
    fn weighted(&self, c: &Cx, x: ValueId) -> Result<ValueId> {
        c.add(c.matmul(x, self.input_weights)?, self.bias)
    }

    /// The next state. `x` is the step's input, already weighted.
    fn step(&self, c: &Cx, x: ValueId, state: &[ValueId]) -> Result<Vec<ValueId>> {
        let sigmoid = &|x| c.unary(Unary::Sigmoid, x);
        let tanh = &|x| c.unary(Unary::Tanh, x);
        let sum = || c.add(x, c.matmul(state[0], self.recurrence)?);
        match self.kind {
            Kind::Plain(activation) => Ok(vec![c.unary(activation, sum()?)?]),
            Kind::Gru => Ok(vec![c.gru_step(x, state[0], (self.recurrence, self.reset_bias), [sigmoid, tanh])?]),
            Kind::Lstm => {
                let gates = c.split_evenly(sum()?, 1, 4)?;
                let lstm = Lstm { gate: sigmoid, candidate: tanh, output: tanh, peepholes: [None; 3], cell_clip: None };
                let mut next = c.lstm_step(&lstm, Some(gates[0]), [gates[1], gates[2], gates[3]], state[1])?;
                if let Some(projection) = self.projection {
                    next[0] = c.matmul(next[0], projection)?;
                }
                Ok(next)
            }
        }
    }
}

/// The hidden state, and for an LSTM the cell too. Each has the `rank` of the input.
fn given_state(c: &Cx, rank: usize) -> Result<Vec<ValueId>> {
    let is_lstm = Kind::of(c) == Kind::Lstm;
    let state = if is_lstm { c.get("hx").tensors()? } else { vec![c.tensor("hx")?] };
    ensure!(state.len() == 1 + usize::from(is_lstm), "an LSTM's state must have two parts");
    ensure!(state.iter().chain([&c.x()?]).all(|&x| c.rank(x) == rank), "its input and state must have {rank} axes");
    Ok(state)
}

fn single_step(c: &Cx) -> Result<Vec<ValueId>> {
    let biases = [c.optional_tensor("b_ih")?, c.optional_tensor("b_hh")?];
    let cell = Cell::new(c, [c.tensor("w_ih")?, c.tensor("w_hh")?], biases, None)?;
    cell.step(c, cell.weighted(c, c.x()?)?, &given_state(c, 2)?)
}

/// A cell for each direction of each layer. The parameters of each are two matrices, and may go on with two biases
/// and a projection.
fn cells(c: &Cx, directions: usize) -> Result<Vec<Cell>> {
    let parameters = c.get("params").tensors()?;
    let count = usize::try_from(c.get("num_layers").int()?).unwrap_or(0).saturating_mul(directions);
    let bias_count = if c.get("has_biases").flag()? { 2 } else { 0 };
    let each = parameters.len().checked_div(count).unwrap_or(0);
    let fits = (2 + bias_count..=3 + bias_count).contains(&each) && each * count == parameters.len();
    ensure!(fits, "its {} parameters do not fit its layers", parameters.len());
    let cell = |tensors: &[ValueId]| {
        let biases = [2, 3].map(|position| (bias_count > 0).then(|| tensors[position]));
        Cell::new(c, [tensors[0], tensors[1]], biases, tensors.get(2 + bias_count).copied())
    };
    parameters.chunks(each).map(cell).collect()
}

/// The last layer's outputs, and then each part of the last states of all layers and directions.
fn layers(c: &Cx) -> Result<Vec<ValueId>> {
    if c.overload() == "data" {
        unsupported!("packed sequences are not supported");
    }
    let directions = if c.get("bidirectional").flag()? { 2 } else { 1 };
    let cells = cells(c, directions)?;
    // Dropout comes between the layers.
    refuse_dropout(c.get("train").flag()? && cells.len() > directions, c.get("dropout").float()?)?;
    let first_state = given_state(c, 3)?;
    let time_axis = usize::from(c.get("batch_first").flag()?);
    let mut x = c.move_axis(c.x()?, time_axis, 0)?;
    let batch = c.dims(x).remove(1);

    let mut last_states = vec![Vec::new(); first_state.len()];
    for (layer, layer_cells) in cells.chunks(directions).enumerate() {
        let mut outputs = Vec::new();
        for (direction, cell) in layer_cells.iter().enumerate() {
            let own_part = |&part: &ValueId| {
                let slice = c.narrow(part, 0, layer * directions + direction, 1)?;
                c.reshape(slice, vec![batch.clone(), c.dims(part).remove(2)])
            };
            let state = first_state.iter().map(own_part).collect::<Result<Vec<_>>>()?;
            let in_running_order = |x| if direction == 1 { c.reverse(x, &[0]) } else { Ok(x) };
            let weighted = cell.weighted(c, in_running_order(x)?)?;
            let (_, last_state, sequence) = c.recur(weighted, &state, None, &|x, state| cell.step(c, x, state))?;
            outputs.push(in_running_order(sequence)?);
            for (parts, part) in last_states.iter_mut().zip(last_state) {
                parts.push(part);
            }
        }
        x = c.concat(&outputs, 2)?;
    }
    let mut results = vec![c.move_axis(x, 0, time_axis)?];
    for parts in last_states {
        results.push(c.stack(&parts, 0)?);
    }
    Ok(results)
}

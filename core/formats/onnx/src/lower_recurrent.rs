//! Lowers ONNX's recurrent layers. `LSTM` has all the inputs that `GRU` and `RNN` have, in the same order.
//!
//! <https://onnx.ai/onnx/operators/onnx__LSTM.html>

use tensorlathe_builder::{Lstm, Skipped};
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("LSTM GRU RNN", recurrent)];

// The positions of the inputs after the sequence.
const INPUT_WEIGHTS: usize = 1;
const RECURRENCE_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const SEQUENCE_LENGTHS: usize = 4;
const FIRST_HIDDEN: usize = 5;
const FIRST_CELL: usize = 6;
const PEEPHOLES: usize = 7;

struct Activation<'a> {
    name: &'a str,
    alpha: f64,
    beta: f64,
}

impl Activation<'_> {
    fn apply(&self, c: &Cx, x: ValueId) -> Result<ValueId> {
        let Self { name, alpha, beta } = *self;
        match name.to_ascii_lowercase().as_str() {
            "relu" => c.unary(Unary::Relu, x),
            "tanh" => c.unary(Unary::Tanh, x),
            "sigmoid" => c.unary(Unary::Sigmoid, x),
            "affine" => c.add(c.mul(x, alpha)?, beta),
            "leakyrelu" => c.leaky_relu(x, alpha as f32),
            "thresholdedrelu" => c.select(c.less(alpha, x)?, x, 0.0),
            "scaledtanh" => c.mul(c.unary(Unary::Tanh, c.mul(x, beta)?)?, alpha),
            "hardsigmoid" => c.clamp(c.add(c.mul(x, alpha)?, beta)?, 0.0, 1.0),
            "elu" => c.scaled_elu(x, alpha, 1.0),
            "softsign" => c.softsign(x),
            "softplus" => c.softplus(x),
            _ => bail!("{name} is not an activation"),
        }
    }
}

/// The activations of all directions. Each takes as many of the alphas and betas as it has.
fn activations<'a>(c: &'a Cx, defaults: &[&'a str], directions: usize) -> Result<Vec<Activation<'a>>> {
    let names = c.texts("activations")?.unwrap_or(defaults.repeat(directions));
    let needed = defaults.len() * directions;
    ensure!(names.len() >= needed, "it needs {needed} activations");
    let mut alphas = c.floats("activation_alpha")?.unwrap_or_default().into_iter().map(f64::from);
    let mut betas = c.floats("activation_beta")?.unwrap_or_default().into_iter().map(f64::from);
    let with_parameters = |name: &'a str| {
        let (alpha, beta) = match name.to_ascii_lowercase().as_str() {
            "affine" | "scaledtanh" => (alphas.next().unwrap_or(1.0), betas.next().unwrap_or(0.0)),
            "hardsigmoid" => (alphas.next().unwrap_or(0.2), betas.next().unwrap_or(0.5)),
            "leakyrelu" => (alphas.next().unwrap_or(0.01), 0.0),
            "thresholdedrelu" | "elu" => (alphas.next().unwrap_or(1.0), 0.0),
            _ => (0.0, 0.0),
        };
        Activation { name, alpha, beta }
    };
    Ok(names.into_iter().map(with_parameters).collect())
}

/// Runs each direction, and stacks their results.
fn recurrent(c: &Cx) -> Result<Vec<ValueId>> {
    let input_dims = c.dims(c.arg(INPUT_WEIGHTS)?);
    let recurrence_dims = c.dims(c.arg(RECURRENCE_WEIGHTS)?);
    let ([_, _, features], [_, _, weight_features], [_, rows, hidden_size]) =
        (&c.dims(c.x()?)[..], &input_dims[..], &recurrence_dims[..])
    else {
        bail!("its input and weights must have 3 axes")
    };
    let (gate_count, default_activations): (i64, &[&str]) = match c.node.op.as_str() {
        "LSTM" => (4, &["Sigmoid", "Tanh", "Tanh"]),
        "GRU" => (3, &["Sigmoid", "Tanh"]),
        _ => (1, &["Tanh"]),
    };
    let needed_rows = hidden_size * gate_count;
    ensure!(!features.differs(weight_features), "its weights take {weight_features} features, not {features}");
    ensure!(!rows.differs(&needed_rows), "its recurrence weights need {needed_rows} rows, not {rows}");
    c.attr("hidden_size");
    let runs_backward: &[bool] = match c.text("direction", "forward")? {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => bail!("{other} is not a direction"),
    };
    let activations = activations(c, default_activations, runs_backward.len())?;

    let mut runs = Vec::new();
    for (index, (&is_backward, activations)) in
        runs_backward.iter().zip(activations.chunks(default_activations.len())).enumerate()
    {
        runs.push(Direction { c, index, is_backward, activations, hidden_size }.run()?);
    }
    let mut results = Vec::new();
    for position in 0..runs[0].len() {
        let parts: Vec<ValueId> = runs.iter().map(|run| run[position]).collect();
        let stacked = c.stack(&parts, -3)?;
        let is_batch_first = c.flag("layout")?;
        results.push(if is_batch_first { c.move_axis(stacked, c.rank(stacked) - 2, 0)? } else { stacked });
    }
    Ok(results)
}

/// One direction of a layer.
struct Direction<'a> {
    c: &'a Cx<'a>,
    /// Its position along the first axis of the weights and the states.
    index: usize,
    is_backward: bool,
    activations: &'a [Activation<'a>],
    hidden_size: &'a Dim,
}

/// What one step needs beside its input and its state.
struct Cell {
    recurrence: ValueId,
    /// For a GRU that resets after its product with the state, the bias that is reset with that product.
    reset_bias: Option<ValueId>,
    /// The bound on what goes into an activation, or infinity.
    clip: f64,
    peepholes: Option<Vec<ValueId>>,
}

impl Direction<'_> {
    /// The outputs of all steps, and then the last state.
    fn run(&self) -> Result<Vec<ValueId>> {
        let c = self.c;
        let x = self.batch_second(c.x()?)?;
        let recurrence = c.transpose(self.part_of(c.arg(RECURRENCE_WEIGHTS)?)?, &[1, 0])?;
        let (input_bias, mut recurrence_bias) = self.biases(&c.dims(recurrence)[1])?;
        let mut reset_bias = None;
        if c.is("GRU") && c.flag("linear_before_reset")? {
            let hidden = self.hidden_size;
            reset_bias = Some(c.narrow(recurrence_bias, 0, hidden * 2, hidden)?);
            recurrence_bias = c.fit(c.narrow(recurrence_bias, 0, 0, hidden * 2)?, 0, &(hidden * 3))?;
        }
        // What does not depend on the state is computed for all steps at once.
        let sequence = self.in_running_order(x)?;
        let product = c.matmul_transposed((sequence, false), (self.part_of(c.arg(INPUT_WEIGHTS)?)?, true))?;
        let weighted = c.add(product, c.add(input_bias, recurrence_bias)?)?;

        let batch = &c.dims(x)[1];
        let mut state = vec![self.first_state(FIRST_HIDDEN, batch)?];
        if c.is("LSTM") {
            state.push(self.first_state(FIRST_CELL, batch)?);
        }
        let times = c.unsqueeze(c.iota(DType::I32, c.dims(x).remove(0))?, &[1])?;
        let mask = match c.optional(SEQUENCE_LENGTHS) {
            Some(lengths) => {
                Some((self.in_running_order(c.less(times, c.cast(lengths, DType::I32)?)?)?, Skipped::Zeros))
            }
            None => None,
        };
        let clip = c.float("clip", f32::INFINITY)?;
        let peepholes = match c.optional(PEEPHOLES) {
            Some(peepholes) => Some(c.split_evenly(self.part_of(peepholes)?, 0, 3)?),
            None => None,
        };
        let cell = Cell { recurrence, reset_bias, clip, peepholes };
        let (_, last_state, outputs) = c.recur(weighted, &state, mask, &|x, state| self.step(&cell, x, state))?;
        Ok([vec![self.in_running_order(outputs)?], last_state].concat())
    }

    /// This direction's part of an input that has an axis for the directions first.
    fn part_of(&self, x: ValueId) -> Result<ValueId> {
        self.c.squeeze(self.c.narrow(x, 0, self.index, 1)?, &[0])
    }

    /// Undoes the node's `layout`, which may put the batch first.
    fn batch_second(&self, x: ValueId) -> Result<ValueId> {
        if self.c.flag("layout")? { self.c.move_axis(x, 1, 0) } else { Ok(x) }
    }

    /// Reverses time in a backward direction.
    fn in_running_order(&self, x: ValueId) -> Result<ValueId> {
        if self.is_backward { self.c.reverse(x, &[0]) } else { Ok(x) }
    }

    fn zeros(&self, dims: Vec<Dim>) -> Result<ValueId> {
        self.c.filled(self.c.dtype(self.c.x()?), 0.0, dims)
    }

    /// The input's bias and the recurrence's, each of this `length`.
    fn biases(&self, length: &Dim) -> Result<(ValueId, ValueId)> {
        let both = match self.c.optional(BIASES) {
            Some(biases) => self.part_of(biases)?,
            None => self.zeros(vec![length * 2])?,
        };
        let halves = self.c.split_evenly(both, 0, 2)?;
        Ok((halves[0], halves[1]))
    }

    fn first_state(&self, position: usize, batch: &Dim) -> Result<ValueId> {
        let dims = vec![batch.clone(), self.hidden_size.clone()];
        match self.c.optional(position) {
            Some(given) => self.c.reshape(self.part_of(self.batch_second(given)?)?, dims),
            None => self.zeros(dims),
        }
    }

    /// The next state. `x` is the step's input, already weighted.
    fn step(&self, cell: &Cell, x: ValueId, state: &[ValueId]) -> Result<Vec<ValueId>> {
        let c = self.c;
        let clipped = |x| if cell.clip.is_finite() { c.clamp(x, -cell.clip, cell.clip) } else { Ok(x) };
        let gate = &|x| self.activations[0].apply(c, clipped(x)?);
        let candidate = &|x| self.activations[1].apply(c, clipped(x)?);
        let hidden = state[0];
        if c.is("GRU") {
            return Ok(vec![c.gru_step(x, hidden, (cell.recurrence, cell.reset_bias), [gate, candidate])?]);
        }
        let sum = c.add(x, c.matmul(hidden, cell.recurrence)?)?;
        if c.is("RNN") {
            return Ok(vec![gate(sum)?]);
        }
        if c.flag("input_forget")? {
            unsupported!("coupled input and forget gates are not supported");
        }
        // ONNX orders the gates as input, output, forget, candidate. The builder has the output gate last.
        let gates = c.split_evenly(sum, 1, 4)?;
        let peepholes = [0, 2, 1].map(|index| cell.peepholes.as_ref().map(|peepholes| peepholes[index]));
        let output = &|x| self.activations[2].apply(c, x);
        let lstm = Lstm { gate, candidate, output, peepholes, cell_clip: None };
        c.lstm_step(&lstm, Some(gates[0]), [gates[2], gates[3], gates[1]], state[1])
    }
}

//! Lowers OpenVINO's recurrent cells, and the layers that run them along a sequence.

use tensorlathe_builder::{Lstm, Skipped};
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{Prim, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::settings::{opset, word};

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("LSTMCell GRUCell RNNCell", one_step), ("LSTMSequence GRUSequence RNNSequence", sequence)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Lstm,
    Gru,
    Plain,
}

impl Kind {
    fn of(c: &Cx) -> Result<Self> {
        match c.node.op.get(..3) {
            Some("LST") if opset(c)? < 4 => unsupported!("the form that this op had before opset 4 is not supported"),
            Some("LST") => Ok(Self::Lstm),
            Some("GRU") => Ok(Self::Gru),
            _ => Ok(Self::Plain),
        }
    }

    /// How many tensors its state has. They follow the node's first input.
    fn state_count(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }
}

/// A cell's settings, and the weights of one direction.
struct Cell {
    kind: Kind,
    activations: Vec<Unary>,
    /// The bound on what goes into an activation, or 0.
    clip: f64,
    input_weights: ValueId,
    recurrence: ValueId,
    bias: ValueId,
    /// For a GRU that resets after its product with the state, the bias that is reset with that product.
    reset_bias: Option<ValueId>,
}

impl Cell {
    fn new(c: &Cx, kind: Kind, [input_weights, recurrence, mut bias]: [ValueId; 3]) -> Result<Self> {
        let ([rows, hidden], 2, 1) = (&c.dims(recurrence)[..], c.rank(input_weights), c.rank(bias)) else {
            bail!("its weights must be matrices, and its bias a vector")
        };
        let mut reset_bias = None;
        if c.flag("linear_before_reset")? {
            reset_bias = Some(c.narrow(bias, 0, rows, hidden)?);
            bias = c.narrow(bias, 0, 0, rows)?;
        }
        let recurrence = c.transpose(recurrence, &[1, 0])?;
        let clip = c.float("clip", 0.0)?;
        Ok(Self { kind, activations: activations(c, kind)?, clip, input_weights, recurrence, bias, reset_bias })
    }

    /// The part of the gates' sums that does not depend on the state.
    fn weighted(&self, c: &Cx, x: ValueId) -> Result<ValueId> {
        c.add(c.matmul_transposed((x, false), (self.input_weights, true))?, self.bias)
    }

    fn step(&self, c: &Cx, weighted: ValueId, state: &[ValueId]) -> Result<Vec<ValueId>> {
        let clipped = |x| if self.clip > 0.0 { c.clamp(x, -self.clip, self.clip) } else { Ok(x) };
        let gate = &|x| c.unary(self.activations[0], clipped(x)?);
        let candidate = &|x| c.unary(self.activations[1], clipped(x)?);
        let sums = || c.add(weighted, c.matmul(state[0], self.recurrence)?);
        match self.kind {
            Kind::Plain => Ok(vec![gate(sums()?)?]),
            Kind::Gru => {
                Ok(vec![c.gru_step(weighted, state[0], (self.recurrence, self.reset_bias), [gate, candidate])?])
            }
            Kind::Lstm => {
                // The parts are in the order forget, input, candidate, output.
                let parts = c.split_evenly(sums()?, 1, 4)?;
                let output = &|x| c.unary(self.activations[2], x);
                let lstm = Lstm { gate, candidate, output, peepholes: [None; 3], cell_clip: None };
                c.lstm_step(&lstm, Some(parts[1]), [parts[0], parts[2], parts[3]], state[1])
            }
        }
    }
}

fn activations(c: &Cx, kind: Kind) -> Result<Vec<Unary>> {
    // None of the three functions has a parameter.
    c.attr("activations_alpha");
    c.attr("activations_beta");
    let usual = match kind {
        Kind::Lstm => "sigmoid,tanh,tanh",
        Kind::Gru => "sigmoid,tanh",
        Kind::Plain => "tanh",
    };
    let function = |name: &str| match name.trim_ascii() {
        "sigmoid" => Ok(Unary::Sigmoid),
        "tanh" => Ok(Unary::Tanh),
        "relu" => Ok(Unary::Relu),
        other => Err(invalid!("{other} is not an activation")),
    };
    let functions = word(c, "activations", usual)?.split(',').map(function).collect::<Result<Vec<_>>>()?;
    let needed = usual.split(',').count();
    ensure!(functions.len() >= needed, "it needs {needed} activations");
    Ok(functions)
}

fn one_step(c: &Cx) -> Result<Vec<ValueId>> {
    let kind = Kind::of(c)?;
    let first_weight = 1 + kind.state_count();
    let state = (1..first_weight).map(|position| c.arg(position)).collect::<Result<Vec<_>>>()?;
    ensure!(c.rank(c.x()?) == 2 && state.iter().all(|&part| c.rank(part) == 2), "its input and state must be matrices");
    let cell = Cell::new(c, kind, [c.arg(first_weight)?, c.arg(first_weight + 1)?, c.arg(first_weight + 2)?])?;
    cell.step(c, cell.weighted(c, c.x()?)?, &state)
}

/// The input is `[batch, time, features]`, and the states and the results have an axis of directions after the batch.
fn sequence(c: &Cx) -> Result<Vec<ValueId>> {
    let runs_backward: &[bool] = match word(c, "direction", "forward")?.as_str() {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => bail!("{other} is not a direction"),
    };
    let mut runs = Vec::new();
    for (index, &is_backward) in runs_backward.iter().enumerate() {
        runs.push(run_direction(c, index, is_backward)?);
    }
    let stacked = |position: usize| c.stack(&runs.iter().map(|run| run[position]).collect::<Vec<_>>(), 1);
    (0..runs[0].len()).map(stacked).collect()
}

/// The outputs of all steps, and then the last state.
fn run_direction(c: &Cx, index: usize, is_backward: bool) -> Result<Vec<ValueId>> {
    let kind = Kind::of(c)?;
    let [batch, steps, _] = &c.dims(c.x()?)[..] else { bail!("its input must have 3 axes") };
    let part_of = |position: usize, axis: usize| c.squeeze(c.narrow(c.arg(position)?, axis, index, 1)?, &[axis]);
    let lengths = 1 + kind.state_count();
    let cell = Cell::new(c, kind, [part_of(lengths + 1, 0)?, part_of(lengths + 2, 0)?, part_of(lengths + 3, 0)?])?;
    let state_dims = vec![batch.clone(), c.dims(cell.recurrence).remove(0)];
    let state = (1..lengths).map(|position| c.reshape(part_of(position, 1)?, state_dims.clone()));
    let state = state.collect::<Result<Vec<_>>>()?;

    let in_running_order = |x| if is_backward { c.reverse(x, &[0]) } else { Ok(x) };
    let lengths = c.arg(lengths)?;
    let mut mask = None;
    if !is_filled_with_size(c, lengths, steps) {
        let is_inside = c.less(c.positions_along(steps, 0, 2)?, c.cast(lengths, DType::I32)?)?;
        mask = Some((in_running_order(is_inside)?, Skipped::Zeros));
    }
    let weighted = cell.weighted(c, in_running_order(c.move_axis(c.x()?, 1, 0)?)?)?;
    let (_, last_state, outputs) = c.recur(weighted, &state, mask, &|x, state| cell.step(c, x, state))?;
    Ok([vec![c.move_axis(in_running_order(outputs)?, 0, 1)?], last_state].concat())
}

/// Whether every element of `lengths` is known to be `size`.
fn is_filled_with_size(c: &Cx, lengths: ValueId, size: &Dim) -> bool {
    match (c.known_sizes(lengths), c.producer(lengths)) {
        (Some(lengths), _) => lengths.iter().all(|length| length == size),
        (None, Some((Prim::Broadcast(_) | Prim::Cast(_), operands))) => is_filled_with_size(c, operands[0], size),
        _ => false,
    }
}

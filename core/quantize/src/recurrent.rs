//! The LSTMs and GRUs that a microcontroller's target hands over whole, and the float loops that they stand for.

use tensorlathe_builder::{Builder, Lstm};
use tensorlathe_ir::prim::{Cell, Fused, Prim, Unary};
use tensorlathe_ir::{Graph, Result, ValueId};
use tensorlathe_passes::rewrite_all;

/// The positions of these among a layer's results.
pub const ALL_OUTPUTS: usize = 0;
pub const LAST_OUTPUT: usize = 1;
pub const LAST_CELL: usize = 2;

/// One gate's parameters. The matrices have a row for each unit.
#[derive(Clone, Copy)]
pub struct Gate {
    pub input_weights: ValueId,
    pub recurrent_weights: ValueId,
    pub bias: ValueId,
}

/// The operands of a [`Fused::Lstm`] or a [`Fused::Gru`], by what they are for.
pub struct RecurrentLayer {
    pub kind: Cell,
    /// `[time, batch, features]`.
    pub input: ValueId,
    /// The first output, and an LSTM's first cell.
    pub state: Vec<ValueId>,
    pub gates: Vec<Gate>,
    /// What a GRU adds to its candidate's recurrent part, if the reset gate applies after that.
    pub recurrent_bias: Option<ValueId>,
}

pub fn is_recurrent(op: &Prim) -> bool {
    matches!(op, Prim::Fused(Fused::Lstm { .. } | Fused::Gru { .. }))
}

/// The graph with a loop for each fused layer.
pub fn as_loops(graph: &Graph) -> Result<Graph> {
    rewrite_all(graph, |r, node, operands| {
        RecurrentLayer::of(&node.op, operands).map(|layer| layer.as_loop(r)).transpose()
    })
}

impl RecurrentLayer {
    pub fn of(op: &Prim, operands: &[ValueId]) -> Option<Self> {
        let (kind, state, gates, recurrent_bias) = match (op, operands) {
            (&Prim::Fused(Fused::Lstm { cell_clip }), &[_, output, cell, ref gates @ ..]) => {
                (Cell::Lstm { clip: cell_clip }, vec![output, cell], gates, None)
            }
            (&Prim::Fused(Fused::Gru { resets_after }), &[_, output, ref gates @ .., bias]) => {
                (Cell::Gru { resets_after }, vec![output], gates, resets_after.then_some(bias))
            }
            _ => return None,
        };
        let gate = |parts: &[ValueId]| Gate { input_weights: parts[0], recurrent_weights: parts[1], bias: parts[2] };
        Some(Self { kind, input: operands[0], state, gates: gates.chunks(3).map(gate).collect(), recurrent_bias })
    }

    /// Its weights and biases.
    pub fn parameters(&self) -> impl Iterator<Item = ValueId> {
        let of_gates = self.gates.iter().flat_map(|gate| [gate.input_weights, gate.recurrent_weights, gate.bias]);
        of_gates.chain(self.recurrent_bias)
    }

    /// What bounds the magnitude of an LSTM's cell.
    pub fn cell_clip(&self) -> Option<f32> {
        match self.kind {
            Cell::Lstm { clip } if clip.0 > 0.0 => Some(clip.0),
            _ => None,
        }
    }

    /// The layer's results, by a loop in float.
    pub fn as_loop(&self, b: &Builder) -> Result<Vec<ValueId>> {
        let (_, last_state, outputs) = b.recur(self.input, &self.state, None, &|x, state| self.step(b, x, state))?;
        Ok([vec![outputs], last_state].concat())
    }

    /// An LSTM's cell after each step.
    pub fn all_cells(&self, b: &Builder) -> Result<ValueId> {
        let step = |inputs: &[ValueId], state: &[ValueId]| {
            let mut next = self.step(b, inputs[0], state)?;
            next.extend(next.last().copied());
            Ok(next)
        };
        Ok(b.scan(&[self.input], &self.state, 1, &step)?[self.state.len()])
    }

    /// The next state.
    fn step(&self, b: &Builder, x: ValueId, state: &[ValueId]) -> Result<Vec<ValueId>> {
        let joined = |part: fn(&Gate) -> ValueId| b.concat(&self.gates.iter().map(part).collect::<Vec<_>>(), 0);
        let input_weights = b.transpose(joined(|gate| gate.input_weights)?, &[1, 0])?;
        let recurrent_weights = b.transpose(joined(|gate| gate.recurrent_weights)?, &[1, 0])?;
        let from_input = b.add(b.matmul(x, input_weights)?, joined(|gate| gate.bias)?)?;
        let sigmoid = &|x: ValueId| b.unary(Unary::Sigmoid, x);
        let tanh = &|x: ValueId| b.unary(Unary::Tanh, x);
        let &[output, cell] = state else {
            let recurrence = (recurrent_weights, self.recurrent_bias);
            return Ok(vec![b.gru_step(from_input, state[0], recurrence, [sigmoid, tanh])?]);
        };
        let sums = b.split_evenly(b.add(from_input, b.matmul(output, recurrent_weights)?)?, 1, self.gates.len())?;
        let cell_clip = self.cell_clip().map(f64::from);
        let lstm = Lstm { gate: sigmoid, candidate: tanh, output: tanh, peepholes: [None; 3], cell_clip };
        b.lstm_step(&lstm, Some(sums[0]), [sums[1], sums[2], sums[3]], cell)
    }
}

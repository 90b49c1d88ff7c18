//! Gives an LSTM or a GRU integers throughout: as a fused LSTM, or as the ops of each step.
//!
//! A step computes in 16 bits, since the error of its state is carried on to all later steps. So many bits need no
//! calibration but for an LSTM's cell: each other range follows from the weights and from the activations' bounds.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Cell, MatMul, Prim, Unary};
use tensorlathe_ir::{DType, Dim, Node, Quantization, Result, ValueId};
use tensorlathe_passes::accumulators::LARGEST_BIAS;

use crate::layers::Layers;
use crate::quantizer::Quantizer;
use crate::recurrent::{ALL_OUTPUTS, Gate, LAST_CELL, RecurrentLayer};
use crate::scheme::Recurrence;
use crate::weights::{Purpose, WEIGHT_REACH};

/// Past this, a sigmoid and a tanh are constant in 16 bits.
const SATURATED_SUM: f32 = 16.0;
/// A cell has room for this at least, which still leaves it steps that are far finer than the output's.
const LEAST_CELL_BOUND: f32 = 8.0;
/// The tanh of the fused LSTM takes no larger cell.
const LARGEST_FUSED_CELL: f32 = 64.0;
/// Weights that add less than this to any sum are given its scale, so that their kernel's multiplier does not vanish.
const LEAST_TERM: f32 = 1e-3;
/// Every runtime joins so many tensors in one op.
const MOST_JOINED: usize = 5;

/// The results of a recurrent `node`, on integers. `layer` has its operands in `b`.
#[inline(never)]
pub fn rounded(
    quantizer: &Quantizer,
    b: &Builder,
    node: &Node,
    mut layer: RecurrentLayer,
    purpose: Purpose,
) -> Result<Vec<ValueId>> {
    for part in &mut layer.state {
        if let Some((Prim::Broadcast(_), filling)) = b.producer(*part) {
            *part = b.spread(filling[0], b.dims(*part))?;
        }
    }
    let is_fused = is_fused(quantizer, node)?;
    let input = quantizer.quantization(node.operands[0])?;
    let output_bound = bound_of(&quantizer.quantization(node.operands[1])?).max(1.0);
    let steps = Steps {
        b,
        layer: &layer,
        input: if is_fused || input.dtype == DType::I16 { input } else { in_16_bits(bound_of(&input)) },
        output: if is_fused { quantizer.quantization(node.results[ALL_OUTPUTS])? } else { in_16_bits(output_bound) },
        cell: in_16_bits(cell_bound(quantizer, node)?),
    };
    if is_fused && purpose == Purpose::File { steps.fused(&node.op) } else { steps.one_by_one(purpose) }
}

/// Whether a recurrent node becomes the fused LSTM. That op starts from zeros, and does not give its last cell.
pub fn is_fused(quantizer: &Quantizer, node: &Node) -> Result<bool> {
    let layers = quantizer.layers;
    let Some(&last_cell) = node.results.get(LAST_CELL) else { return Ok(false) };
    Ok(layers.scheme.recurrence == Recurrence::Fused
        && layers.scheme.has_8_bit_activations()
        && node.operands[1..=2].iter().all(|&state| is_zeros(layers, state))
        && layers.consumers[last_cell.index()].is_empty()
        && !layers.is_output(last_cell)
        && cell_bound(quantizer, node)? <= LARGEST_FUSED_CELL)
}

fn is_zeros(layers: &Layers, value: ValueId) -> bool {
    match layers.graph.producer(value) {
        Some(producer) if matches!(producer.op, Prim::Broadcast(_)) => is_zeros(layers, producer.operands[0]),
        _ => layers.graph.splat(value) == Some(0.0),
    }
}

/// A power of two, with room for twice what calibration saw.
fn cell_bound(quantizer: &Quantizer, node: &Node) -> Result<f32> {
    let Some(&last_cell) = node.results.get(LAST_CELL) else { return Ok(LEAST_CELL_BOUND) };
    let seen = bound_of(&quantizer.quantization(last_cell)?).max(bound_of(&quantizer.quantization(node.operands[2])?));
    Ok((2.0 * seen).max(LEAST_CELL_BOUND).log2().ceil().exp2())
}

/// The greatest magnitude that a quantization holds.
fn bound_of(quantization: &Quantization) -> f32 {
    let (lowest, highest) = quantization.dtype.range();
    let zero_point = quantization.zero_points[0] as f64;
    (highest - zero_point).max(zero_point - lowest) as f32 * quantization.scales[0]
}

fn in_16_bits(bound: f32) -> Quantization {
    Quantization::single(DType::I16, bound / 32768.0, 0)
}

/// A layer, with the quantizations of what it takes and carries.
struct Steps<'a> {
    b: &'a Builder,
    layer: &'a RecurrentLayer,
    input: Quantization,
    output: Quantization,
    cell: Quantization,
}

/// What a gate makes of the previous output.
struct RecurrentPart {
    /// Rounded, with a column for each unit.
    weights: ValueId,
    bias: Option<ValueId>,
    /// No product with an output is larger.
    bound: f32,
}

impl Steps<'_> {
    fn largest_magnitude(&self, constant: ValueId) -> Result<f32> {
        Ok(self.elements(constant)?.into_iter().fold(0.0, |largest, x| x.abs().max(largest)))
    }

    fn elements(&self, constant: ValueId) -> Result<Vec<f32>> {
        let tensor = self.b.as_constant(constant).ok_or_else(|| invalid!("its weights are not constant"))?.tensor()?;
        ensure!(tensor.words::<f32>().iter().all(|x| x.is_finite()), "its weights are not all finite");
        Ok(tensor.words::<f32>().to_vec())
    }

    /// Weights in 8 bits with one scale, for a product with what has the quantization `operand`.
    fn rounded_weights(&self, weights: ValueId, operand: &Quantization, bias: Option<ValueId>) -> Result<ValueId> {
        let peak = self.largest_magnitude(weights)?.max(LEAST_TERM / bound_of(operand));
        let largest_bias = bias.map_or(Ok(0.0), |bias| self.largest_magnitude(bias))?;
        let scale = (peak / WEIGHT_REACH).max(largest_bias / operand.scales[0] / LARGEST_BIAS);
        self.b.fake_quantize(weights, &Quantization::single(DType::I8, scale, 0))
    }

    fn first_state(&self) -> Result<Vec<ValueId>> {
        let parts = self.layer.state.iter().zip([&self.output, &self.cell]);
        parts.map(|(&part, quantization)| self.b.fake_quantize(part, quantization)).collect()
    }

    /// The fused op on rounded operands, which the target makes one integer op of.
    fn fused(&self, op: &Prim) -> Result<Vec<ValueId>> {
        let b = self.b;
        let mut operands = vec![b.fake_quantize(self.layer.input, &self.input)?];
        operands.extend(self.first_state()?);
        for gate in &self.layer.gates {
            operands.push(self.rounded_weights(gate.input_weights, &self.input, Some(gate.bias))?);
            operands.push(self.rounded_weights(gate.recurrent_weights, &self.output, None)?);
            operands.push(gate.bias);
        }
        let outputs = b.fake_quantize(b.emit_all(op.clone(), &operands)?[ALL_OUTPUTS], &self.output)?;

        // A batch of one may as well come first, as models have it. The target then needs no reshape.
        let mut dims = b.dims(outputs);
        let last_step = &dims[0] - 1;
        let time_axis = usize::from(dims[1].is(1));
        dims.swap(0, time_axis);
        let last_output = b.squeeze(b.narrow(b.reshape(outputs, dims)?, time_axis, last_step, 1)?, &[time_axis])?;
        // Nothing uses the last cell.
        Ok(vec![outputs, last_output, last_output])
    }

    /// The steps as plain ops. A simulation has them in a loop, which is quicker to build.
    fn one_by_one(&self, purpose: Purpose) -> Result<Vec<ValueId>> {
        let b = self.b;
        let shape = b.ty(self.layer.input).shape();
        let Some(&[length, batch, features]) = shape.as_deref() else { unsupported!("its sizes must be fixed") };
        let rows = b.reshape(self.layer.input, Dim::of_shape(&[length * batch, features]))?;
        let rows = b.fake_quantize(rows, &self.input)?;
        let over_time = |rows| b.reshape(rows, [vec![length.into()], b.dims(self.layer.state[0])].concat());

        let mut parts = vec![];
        let mut from_inputs = vec![];
        for (position, gate) in self.layer.gates.iter().enumerate() {
            let is_last = position + 1 == self.layer.gates.len();
            let part = self.recurrent_part(gate, self.layer.recurrent_bias.filter(|_| is_last))?;
            let weights = b.transpose(gate.input_weights, &[1, 0])?;
            let weights = self.rounded_weights(weights, &self.input, Some(gate.bias))?;
            // Where this saturates, so does the gate, whatever the recurrent part is.
            let quantization = in_16_bits(part.bound + SATURATED_SUM);
            from_inputs.push(b.fake_quantize(b.emit(MatMul::default(), &[rows, weights, gate.bias])?, &quantization)?);
            parts.push(part);
        }
        let step = |from_input: &[ValueId], state: &[ValueId]| match self.layer.kind {
            Cell::Lstm { .. } => self.lstm_step(from_input, &parts, state),
            Cell::Gru { resets_after } => Ok(vec![self.gru_step(from_input, &parts, state[0], resets_after)?]),
        };

        let mut state = self.first_state()?;
        if purpose == Purpose::Simulation {
            let sequences = from_inputs.into_iter().map(over_time).collect::<Result<Vec<_>>>()?;
            let mut results = b.scan(&sequences, &state, 1, &|from_input, state| {
                let next = step(from_input, state)?;
                Ok([&next[..], &next[..1]].concat())
            })?;
            results.rotate_right(1);
            return Ok(results);
        }
        let mut outputs = vec![];
        for time in 0..length {
            let slices = from_inputs.iter().map(|&rows| b.narrow(rows, 0, time * batch, batch));
            state = step(&slices.collect::<Result<Vec<_>>>()?, &state)?;
            outputs.push(state[0]);
        }
        while outputs.len() > 1 {
            let joined = outputs.chunks(MOST_JOINED).map(|group| b.fake_quantize(b.concat(group, 0)?, &self.output));
            outputs = joined.collect::<Result<_>>()?;
        }
        Ok([vec![over_time(outputs[0])?], state].concat())
    }

    fn recurrent_part(&self, gate: &Gate, bias: Option<ValueId>) -> Result<RecurrentPart> {
        let rounded = self.rounded_weights(gate.recurrent_weights, &self.output, bias)?;
        let elements = self.elements(rounded)?;
        let row_sums = elements.chunks(elements.len().isqrt()).map(|row| row.iter().map(|x| x.abs()).sum::<f32>());
        let largest_bias = bias.map_or(Ok(0.0), |bias| self.largest_magnitude(bias))?;
        let bound = (row_sums.fold(0.0, f32::max) * bound_of(&self.output) + largest_bias).max(1.0);
        Ok(RecurrentPart { weights: self.b.transpose(rounded, &[1, 0])?, bias, bound })
    }

    fn product(&self, part: &RecurrentPart, output: ValueId) -> Result<ValueId> {
        let operands: Vec<ValueId> = [output, part.weights].into_iter().chain(part.bias).collect();
        self.b.fake_quantize(self.b.emit(MatMul::default(), &operands)?, &in_16_bits(part.bound))
    }

    fn binary(&self, op: Binary, left: ValueId, right: ValueId, result: &Quantization) -> Result<ValueId> {
        self.b.fake_quantize(self.b.binary(op, left, right)?, result)
    }

    fn squashed(&self, function: Unary, x: ValueId) -> Result<ValueId> {
        self.b.fake_quantize(self.b.unary(function, x)?, &in_16_bits(1.0))
    }

    fn gate(&self, function: Unary, from_input: ValueId, from_output: ValueId) -> Result<ValueId> {
        self.squashed(function, self.binary(Binary::Add, from_input, from_output, &in_16_bits(SATURATED_SUM))?)
    }

    /// The gates are input, forget, candidate and output.
    fn lstm_step(&self, from_input: &[ValueId], parts: &[RecurrentPart], state: &[ValueId]) -> Result<Vec<ValueId>> {
        let gate = |at: usize, function| self.gate(function, from_input[at], self.product(&parts[at], state[0])?);
        let added = self.binary(Binary::Mul, gate(0, Unary::Sigmoid)?, gate(2, Unary::Tanh)?, &self.cell)?;
        let kept = self.binary(Binary::Mul, gate(1, Unary::Sigmoid)?, state[1], &self.cell)?;
        let mut cell = self.binary(Binary::Add, kept, added, &self.cell)?;
        if let Some(clip) = self.layer.cell_clip().filter(|&clip| clip < bound_of(&self.cell)) {
            for (op, limit) in [(Binary::Max, -clip), (Binary::Min, clip)] {
                cell = self.binary(op, cell, self.b.scalar(DType::F32, limit.into())?, &self.cell)?;
            }
        }
        let squashed_cell = self.squashed(Unary::Tanh, cell)?;
        Ok(vec![self.binary(Binary::Mul, gate(3, Unary::Sigmoid)?, squashed_cell, &self.output)?, cell])
    }

    /// The gates are update, reset and candidate.
    fn gru_step(
        &self,
        from_input: &[ValueId],
        parts: &[RecurrentPart],
        output: ValueId,
        resets_after: bool,
    ) -> Result<ValueId> {
        let update = self.gate(Unary::Sigmoid, from_input[0], self.product(&parts[0], output)?)?;
        let reset = self.gate(Unary::Sigmoid, from_input[1], self.product(&parts[1], output)?)?;
        let from_output = if resets_after {
            self.binary(Binary::Mul, reset, self.product(&parts[2], output)?, &in_16_bits(parts[2].bound))?
        } else {
            self.product(&parts[2], self.binary(Binary::Mul, reset, output, &self.output)?)?
        };
        let candidate = self.gate(Unary::Tanh, from_input[2], from_output)?;
        let twice_as_wide = in_16_bits(2.0 * bound_of(&self.output));
        let difference = self.binary(Binary::Sub, output, candidate, &twice_as_wide)?;
        self.binary(Binary::Add, candidate, self.binary(Binary::Mul, update, difference, &twice_as_wide)?, &self.output)
    }
}

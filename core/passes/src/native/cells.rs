//! Matches the equations of an LSTM's cell and of a GRU's, from the next output back to the gates.
//!
//! <https://onnx.ai/onnx/operators/onnx__LSTM.html> and <https://onnx.ai/onnx/operators/onnx__GRU.html>

use tensorlathe_ir::prim::{Binary, Float, Fused, Unary};
use tensorlathe_ir::{Graph, ValueId};

use super::FusedOp;
use super::gates::{Gate, GateReader, Source};
use super::loop_body::LoopBody;
use crate::rewriting::Matcher;

pub struct RecurrentLayer {
    pub fused: FusedOp,
    /// The position of an LSTM's cell state among the carried values.
    pub cell: Option<usize>,
}

/// The layer whose output is the carried value at position `output`.
pub fn recognize(body: &LoopBody, output: usize) -> Option<RecurrentLayer> {
    let reader = GateReader::new(body, output);
    lstm(body, output, &reader).or_else(|| gru(body, output, &reader))
}

/// ```text
/// next_cell = clip(sigmoid(forget_gate) * cell + sigmoid(input_gate) * tanh(candidate))
/// next_output = sigmoid(output_gate) * tanh(next_cell)
/// ```
fn lstm(body: &LoopBody, output: usize, reader: &GateReader) -> Option<RecurrentLayer> {
    let graph = body.graph;
    let (output_gate, next_cell) = match_gated_tanh(graph, body.next(output))?;
    let cell = (0..body.carried_count).find(|&position| body.next(position) == next_cell)?;
    let (unclipped, clip) = match_clip(graph, next_cell).unwrap_or((next_cell, 0.0));
    let (forget_gate, (input_gate, candidate)) =
        graph.match_commutative(unclipped, Binary::Add)?.into_iter().find_map(|(kept, added)| {
            let kept_share = graph.match_with(kept, Binary::Mul, body.current(cell))?;
            Some((graph.match_unary(kept_share, Unary::Sigmoid)?, match_gated_tanh(graph, added)?))
        })?;

    let gates = [input_gate, forget_gate, candidate, output_gate].map(|gate| reader.read(gate));
    let gates: Vec<Gate> = gates.into_iter().collect::<Option<_>>()?;
    let operands = reader.fused_operands(&[output, cell], &gates)?;
    Some(RecurrentLayer { fused: (Fused::Lstm { cell_clip: Float(clip as f32) }, operands), cell: Some(cell) })
}

/// The gate and the `x` of `sigmoid(gate) * tanh(x)`.
fn match_gated_tanh(graph: &Graph, value: ValueId) -> Option<(ValueId, ValueId)> {
    graph.match_commutative(value, Binary::Mul)?.into_iter().find_map(|(share, squashed)| {
        Some((graph.match_unary(share, Unary::Sigmoid)?, graph.match_unary(squashed, Unary::Tanh)?))
    })
}

/// The `x` and the positive `clip` of `min(max(x, -clip), clip)`, or of `max(min(x, clip), -clip)`.
fn match_clip(graph: &Graph, value: ValueId) -> Option<(ValueId, f64)> {
    let match_limit = |value, op| {
        let orders = graph.match_commutative(value, op)?;
        orders.into_iter().find_map(|(x, limit)| Some((x, graph.match_splat(limit)?)))
    };
    let (x, lower, upper) = if let Some((raised, upper)) = match_limit(value, Binary::Min) {
        let (x, lower) = match_limit(raised, Binary::Max)?;
        (x, lower, upper)
    } else {
        let (lowered, lower) = match_limit(value, Binary::Max)?;
        let (x, upper) = match_limit(lowered, Binary::Min)?;
        (x, lower, upper)
    };
    (lower == -upper && upper > 0.0).then_some((x, upper))
}

/// `next_output = sigmoid(update_gate) * output + (1 - sigmoid(update_gate)) * tanh(candidate)`. The reset gate is
/// found within the candidate.
fn gru(body: &LoopBody, output: usize, reader: &GateReader) -> Option<RecurrentLayer> {
    let graph = body.graph;
    let (update_gate, candidate) =
        graph.match_commutative(body.next(output), Binary::Add)?.into_iter().find_map(|(kept, added)| {
            let kept_share = graph.match_with(kept, Binary::Mul, body.current(output))?;
            Some((graph.match_unary(kept_share, Unary::Sigmoid)?, match_candidate(graph, added, kept_share)?))
        })?;

    let candidate = reader.read(candidate)?;
    let resets_after = candidate.has_term_of(Source::OutputBeforeReset);
    let recurrent_source = if resets_after { Source::OutputBeforeReset } else { Source::ResetOutput };
    let gates = [
        reader.read(update_gate)?,
        reader.read(reader.reset_gate()?)?,
        candidate.with_recurrent_source(recurrent_source),
    ];
    let mut operands = reader.fused_operands(&[output], &gates)?;
    let [_, _, candidate] = &gates;
    operands.push(reader.bias(candidate, Source::OneBeforeReset)?);
    Some(RecurrentLayer { fused: (Fused::Gru { resets_after }, operands), cell: None })
}

/// The candidate of `(1 - kept_share) * tanh(candidate)`.
fn match_candidate(graph: &Graph, value: ValueId, kept_share: ValueId) -> Option<ValueId> {
    graph.match_commutative(value, Binary::Mul)?.into_iter().find_map(|(added_share, squashed)| {
        let (one, subtracted) = graph.match_binary(added_share, Binary::Sub)?;
        let candidate = graph.match_unary(squashed, Unary::Tanh)?;
        (graph.match_splat(one) == Some(1.0) && subtracted == kept_share).then_some(candidate)
    })
}

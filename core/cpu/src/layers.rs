//! Recurrent layers, on `float32`.

use tensorlathe_ir::prim::{Cell, Unary};
use tensorlathe_ir::{Result, Tensor};

use crate::linear::multiply;
use crate::packed::Packed;
use crate::simd::clamp;
use crate::{View, math};

fn applied(op: Unary, x: &[f32]) -> Vec<f32> {
    let mut out = vec![0.0; x.len()];
    math::unary(op, x, &mut out);
    out
}

/// Runs a recurrent layer over a sequence. Gives all outputs, and the last state.
///
/// [`Fused::Recurrence`](tensorlathe_ir::prim::Fused::Recurrence) lists the operands.
pub fn recurrence(cell: Cell, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (&[time, batch, width], &[_, units]) = (operands[0].shape(), operands[2].shape()) else {
        bail!("needs a sequence")
    };
    let pack_columns = |first: usize, count: usize| {
        let view = View { shape: vec![units, count], strides: vec![width as isize, 1], offset: first };
        Packed::new(operands[1].words(), &view, 1)
    };
    // A GRU that resets its state before the product needs its gates before it can use the candidate's columns.
    let early_columns = if cell == (Cell::Gru { resets_after: false }) { 2 * units } else { width };
    let early_weights = pack_columns(0, early_columns);
    let late_weights = pack_columns(early_columns, width - early_columns);
    let mut state = operands[2].words::<f32>().to_vec();
    // An LSTM's cell state, or the bias of a GRU's candidate.
    let mut cell_or_bias = operands[3].words::<f32>().to_vec();
    let mut outputs = Vec::with_capacity(time * batch * units);
    let mut sums = vec![];
    for inputs in operands[0].words::<f32>().chunks((batch * width).max(1)) {
        sums.clear();
        multiply(&state, batch, &early_weights, &mut sums);
        for (row, (sums, input)) in sums.chunks_mut(early_columns).zip(inputs.chunks(width)).enumerate() {
            let output = &mut state[row * units..][..units];
            match cell {
                Cell::Lstm { clip } => lstm(sums, input, clip.0, &mut cell_or_bias[row * units..][..units], output),
                Cell::Gru { .. } => gru(sums, input, &cell_or_bias, &late_weights, output),
            }
        }
        outputs.extend_from_slice(&state);
    }
    let mut results = vec![Tensor::new(&[time, batch, units], outputs)?, Tensor::new(operands[2].shape(), state)?];
    if let Cell::Lstm { .. } = cell {
        results.push(Tensor::new(operands[2].shape(), cell_or_bias)?);
    }
    Ok(results)
}

/// One time step of one sequence. `sums` is the last output times the weights, and `input` the input's share of each
/// gate. The gates are input, forget, candidate and output.
fn lstm(sums: &mut [f32], input: &[f32], clip: f32, cell: &mut [f32], output: &mut [f32]) {
    let units = cell.len();
    let limit = if clip == 0.0 { f32::INFINITY } else { clip };
    sums.iter_mut().zip(input).for_each(|(sum, x)| *sum += x);
    let gates = applied(Unary::Sigmoid, sums);
    let candidate = applied(Unary::Tanh, &sums[2 * units..][..units]);
    for (unit, cell) in cell.iter_mut().enumerate() {
        let kept = gates[units + unit] * *cell;
        let added = gates[unit] * candidate[unit];
        *cell = clamp(kept + added, -limit, limit);
    }
    let terms = applied(Unary::Tanh, cell).into_iter().zip(&gates[3 * units..]);
    output.iter_mut().zip(terms).for_each(|(output, (cell, gate))| *output = gate * cell);
}

/// One time step of one sequence. The gates are update, reset and candidate.
///
/// `late` has the candidate's columns if the reset gate applies before them, and `sums` their product otherwise.
fn gru(sums: &mut [f32], input: &[f32], bias: &[f32], late: &Packed, output: &mut [f32]) {
    let units = output.len();
    let (gates, recurrent) = sums.split_at_mut(2 * units);
    gates.iter_mut().zip(input).for_each(|(sum, x)| *sum += x);
    let gates = applied(Unary::Sigmoid, gates);
    let (update, reset) = gates.split_at(units);
    let mut candidate: Vec<f32> = recurrent.iter().zip(bias).zip(reset).map(|((x, b), gate)| gate * (x + b)).collect();
    if candidate.is_empty() {
        let reset_state: Vec<f32> = output.iter().zip(reset).map(|(x, gate)| x * gate).collect();
        multiply(&reset_state, 1, late, &mut candidate);
    }
    candidate.iter_mut().zip(&input[2 * units..]).for_each(|(sum, x)| *sum += x);
    let terms = applied(Unary::Tanh, &candidate).into_iter().zip(update);
    output.iter_mut().zip(terms).for_each(|(output, (new, kept))| *output = kept * *output + (1.0 - kept) * new);
}

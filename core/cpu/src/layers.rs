//! Attention and recurrent layers, on `float32`.

use tensorlathe_ir::prim::{Cell, Unary};
use tensorlathe_ir::{Result, Tensor};

use crate::linear::multiply;
use crate::packed::Packed;
use crate::reduce::softmax_row;
use crate::threads::each_part;
use crate::{View, math};

/// Queries whose scores stay in cache together.
const BLOCK_QUERIES: usize = 132;

pub fn attention(scale: f32, x: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let (&[_, _, queries, width], &[_, _, keys, depth]) = (shape, x[1].shape()) else { bail!("needs four axes") };
    let biases =
        x.get(3).map(|bias| (bias.words::<f32>(), View::broadcast(&bias.shape()[..2], &shape[..2]).positions()));
    let mut out = vec![0.0; shape.iter().product()];
    if keys == 0 {
        return Tensor::new(shape, out);
    }
    each_part(&mut out, queries * width, 2 * keys, |first, out| {
        let mut scores = vec![];
        let mut shares = vec![];
        let mut mixed = vec![];
        for (head, out) in (first..).zip(out.chunks_mut(queries * width)) {
            let turned = View { shape: vec![depth, keys], strides: vec![1, depth as isize], offset: 0 };
            let turned = Packed::new(&x[1].words()[head * keys * depth..], &turned, 1);
            let values = Packed::new(&x[2].words()[head * keys * width..], &View::dense(&[keys, width]), 1);
            for (start, out) in (0..).step_by(BLOCK_QUERIES).zip(out.chunks_mut(BLOCK_QUERIES * width)) {
                let rows = out.len() / width;
                multiply(&x[0].words()[(head * queries + start) * depth..], rows, &turned, &mut scores);
                match biases.as_ref().map(|(all, picks)| &all[(picks[head] * queries + start) * keys..]) {
                    Some(bias) => scores.iter_mut().zip(bias).for_each(|(score, bias)| *score = *score * scale + bias),
                    None => scores.iter_mut().for_each(|score| *score *= scale),
                }
                shares.resize(scores.len(), 0.0);
                let rows_of = scores.chunks(keys).zip(shares.chunks_mut(keys));
                rows_of.for_each(|(row, out)| softmax_row(row, out, false));
                multiply(&shares, rows, &values, &mut mixed);
                out.copy_from_slice(&mixed);
                scores.clear();
                mixed.clear();
            }
        }
    });
    Tensor::new(shape, out)
}

fn applied(op: Unary, x: &[f32]) -> Vec<f32> {
    let mut out = vec![0.0; x.len()];
    math::unary(op, x, &mut out);
    out
}

/// Gives all outputs, and the last state.
pub fn recurrence(cell: Cell, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let (&[time, batch, width], &[_, units]) = (x[0].shape(), x[2].shape()) else { bail!("needs a sequence") };
    let columns = |first: usize, count: usize| {
        let view = View { shape: vec![units, count], strides: vec![width as isize, 1], offset: first };
        Packed::new(x[1].words(), &view, 1)
    };
    let early = if cell == (Cell::Gru { resets_after: false }) { 2 * units } else { width };
    let weights = columns(0, early);
    let late = columns(early, width - early);
    let mut state = x[2].words::<f32>().to_vec();
    let mut last = x[3].words::<f32>().to_vec();
    let mut outputs = Vec::with_capacity(time * batch * units);
    let mut sums = vec![];
    for inputs in x[0].words::<f32>().chunks((batch * width).max(1)) {
        sums.clear();
        multiply(&state, batch, &weights, &mut sums);
        for (row, (sums, input)) in sums.chunks_mut(early).zip(inputs.chunks(width)).enumerate() {
            let output = &mut state[row * units..][..units];
            match cell {
                Cell::Lstm { clip } => lstm(sums, input, clip.0, &mut last[row * units..][..units], output),
                Cell::Gru { .. } => gru(sums, input, &last, &late, output),
            }
        }
        outputs.extend_from_slice(&state);
    }
    let mut results = vec![Tensor::new(&[time, batch, units], outputs)?, Tensor::new(x[2].shape(), state)?];
    if let Cell::Lstm { .. } = cell {
        results.push(Tensor::new(x[2].shape(), last)?);
    }
    Ok(results)
}

fn lstm(sums: &mut [f32], input: &[f32], clip: f32, cell: &mut [f32], output: &mut [f32]) {
    let units = cell.len();
    let limit = if clip == 0.0 { f32::INFINITY } else { clip };
    sums.iter_mut().zip(input).for_each(|(sum, x)| *sum += x);
    let gates = applied(Unary::Sigmoid, sums);
    let candidate = applied(Unary::Tanh, &sums[2 * units..][..units]);
    for (unit, cell) in cell.iter_mut().enumerate() {
        *cell = crate::simd::clamp(gates[units + unit] * *cell + gates[unit] * candidate[unit], -limit, limit);
    }
    let terms = applied(Unary::Tanh, cell).into_iter().zip(&gates[3 * units..]);
    output.iter_mut().zip(terms).for_each(|(output, (cell, gate))| *output = gate * cell);
}

/// `late` has the candidate's columns if the reset gate applies before them, and `sums` their product otherwise.
fn gru(sums: &mut [f32], input: &[f32], bias: &[f32], late: &Packed, output: &mut [f32]) {
    let units = output.len();
    let (gates, recurrent) = sums.split_at_mut(2 * units);
    gates.iter_mut().zip(input).for_each(|(sum, x)| *sum += x);
    let gates = applied(Unary::Sigmoid, gates);
    let (update, reset) = gates.split_at(units);
    let mut candidate: Vec<f32> = recurrent.iter().zip(bias).zip(reset).map(|((x, b), gate)| gate * (x + b)).collect();
    if candidate.is_empty() {
        multiply(&output.iter().zip(reset).map(|(x, gate)| x * gate).collect::<Vec<_>>(), 1, late, &mut candidate);
    }
    candidate.iter_mut().zip(&input[2 * units..]).for_each(|(sum, x)| *sum += x);
    let terms = applied(Unary::Tanh, &candidate).into_iter().zip(update);
    output.iter_mut().zip(terms).for_each(|(output, (new, kept))| *output = kept * *output + (1.0 - kept) * new);
}

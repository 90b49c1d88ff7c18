//! RMS normalisation, rotary embedding and the write to a cache.

use tensorlathe_ir::prim::{CacheWrite, Rotary};
use tensorlathe_ir::{Result, Tensor};

use crate::around;
use crate::threads::each_part;

/// What an element of either float kernel costs, in multiply-adds.
const ELEMENT_WORK: usize = 4;

/// The operands are the data and the scale.
#[inline(never)]
pub fn rms_norm(operands: &[Tensor], epsilon: f32) -> Vec<f32> {
    let x = operands[0].words::<f32>();
    let scale = operands[1].words::<f32>();
    let length = scale.len();
    let mut out = vec![0.0; x.len()];
    each_part(&mut out, length, ELEMENT_WORK, |first_row, out| {
        for (row, out) in x[first_row * length..].chunks(length).zip(out.chunks_mut(length)) {
            let factor = 1.0 / (sum_of_squares(row) / length as f32 + epsilon).sqrt();
            for (slot, (x, scale)) in out.iter_mut().zip(row.iter().zip(scale)) {
                *slot = x * factor * scale;
            }
        }
    });
    out
}

/// Sums in sixteen lanes at once, which is both faster and more exact.
fn sum_of_squares(row: &[f32]) -> f32 {
    let (whole, rest) = row.as_chunks::<16>();
    let mut lanes = [0.0; 16];
    for sixteen in whole {
        for (lane, x) in lanes.iter_mut().zip(sixteen) {
            *lane += x * x;
        }
    }
    lanes.into_iter().chain(rest.iter().map(|x| x * x)).sum()
}

/// The operands are the data, the cosines and the sines.
#[inline(never)]
pub fn rotary(op: &Rotary, operands: &[Tensor]) -> Vec<f32> {
    let shape = operands[0].shape();
    let last = shape.len() - 1;
    let width = shape[last];
    let pair_count = operands[1].shape()[last];
    let table_shape = &operands[1].shape()[..last];
    let cosines = operands[1].words::<f32>();
    let sines = operands[2].words::<f32>();
    let mut out = operands[0].words::<f32>().to_vec();
    each_part(&mut out, width, ELEMENT_WORK, |first_row, out| {
        for (number, row) in (first_row..).zip(out.chunks_mut(width)) {
            let table_row = broadcast_from(table_shape, &shape[..last], number);
            let in_table = table_row * pair_count..(table_row + 1) * pair_count;
            let angles = cosines[in_table.clone()].iter().zip(&sines[in_table]);
            if op.interleaved {
                let (pairs, _) = row.as_chunks_mut::<2>();
                pairs.iter_mut().zip(angles).for_each(|([first, second], angle)| rotate(first, second, angle));
            } else {
                let (firsts, seconds) = row.split_at_mut(pair_count);
                let pairs = firsts.iter_mut().zip(seconds);
                pairs.zip(angles).for_each(|((first, second), angle)| rotate(first, second, angle));
            }
        }
    });
    out
}

/// The position in data of shape `from` that a broadcast to the shape `to` puts at `position`.
fn broadcast_from(from: &[usize], to: &[usize], mut position: usize) -> usize {
    let mut source = 0;
    let mut stride = 1;
    for (&from, &to) in from.iter().zip(to).rev().filter(|(_, to)| **to > 1) {
        source += if from > 1 { position % to * stride } else { 0 };
        stride *= from;
        position /= to;
    }
    source
}

#[inline(always)]
fn rotate(first: &mut f32, second: &mut f32, (cos, sin): (&f32, &f32)) {
    let real = *first * cos - *second * sin;
    *second = *first * sin + *second * cos;
    *first = real;
}

/// The operands are the cache, the update and its starts. `shape` is the result's.
#[inline(never)]
pub fn cache_write(op: &CacheWrite, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let [cache, update, starts] = operands else { bail!("needs three operands") };
    let [blocks, length, inner] = around(shape, op.axis..op.axis + 1);
    let row_bytes = inner * cache.dtype().size();
    let old_bytes = cache.shape()[op.axis] * row_bytes;
    let new_bytes = update.shape()[op.axis] * row_bytes;
    let slack = length - update.shape()[op.axis];
    let starts = starts.words::<i32>();

    let mut out = Vec::with_capacity(blocks * length * row_bytes);
    for block in 0..blocks {
        let block_start = out.len();
        out.extend_from_slice(&cache.bytes()[block * old_bytes..][..old_bytes]);
        out.resize(block_start + length * row_bytes, 0);
        let sequence = block / (blocks / shape[0]);
        let start = (starts[sequence.min(starts.len() - 1)].max(0) as usize).min(slack);
        let written = &mut out[block_start + start * row_bytes..][..new_bytes];
        written.copy_from_slice(&update.bytes()[block * new_bytes..][..new_bytes]);
    }
    Tensor::from_bytes(cache.dtype(), shape, out)
}

//! Kernels that copy elements, whatever their type.

use bytemuck::Pod;
use tensorlathe_ir::prim::{Pad, Prim, Resize};
use tensorlathe_ir::{DType, Result, Tensor, element_count};

use crate::threads::each_part;
use crate::{View, around, gather_rows, pad_sources};

/// Roughly what copying one element costs, in multiply-adds.
const COPY_WORK: usize = 6;

/// Copies a view of `x` out into a tensor of `shape`. A view of the whole data in order shares that data.
pub fn copy(x: &Tensor, view: &View, shape: &[usize]) -> Result<Tensor> {
    fn words<T: Pod + Send + Sync>(x: &Tensor, view: &View, shape: &[usize]) -> Result<Tensor> {
        let mut out = vec![T::zeroed(); view.count()];
        let data = x.words();
        each_part(&mut out, 1, COPY_WORK, |first, out| view.read(data, first, out));
        Tensor::from_words(x.dtype(), shape, out)
    }
    if view.is_dense() && view.count() == x.count() {
        return x.reshaped(shape);
    }
    match x.dtype().size() {
        1 => words::<u8>(x, view, shape),
        2 => words::<u16>(x, view, shape),
        4 => words::<u32>(x, view, shape),
        _ => words::<u64>(x, view, shape),
    }
}

pub fn concat(parts: &[Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let [outer, _, _] = around(shape, axis..axis + 1);
    let mut out = Vec::with_capacity(parts.iter().map(|part| part.bytes().len()).sum());
    for row in 0..outer {
        for part in parts {
            let length = part.bytes().len() / outer;
            out.extend_from_slice(&part.bytes()[row * length..][..length]);
        }
    }
    Tensor::from_bytes(parts[0].dtype(), shape, out)
}

/// Picks rows of `[outer, length, inner]` data. A row of `None` is made of the element `fill`.
fn pick(
    x: &Tensor,
    [outer, length, inner]: [usize; 3],
    rows: &[Option<usize>],
    fill: &[u8],
    shape: &[usize],
) -> Result<Tensor> {
    let row_bytes = inner * x.dtype().size();
    let mut out = Vec::with_capacity(element_count(x.dtype(), shape)? * x.dtype().size());
    // Rows that follow one another are copied at once.
    let runs: Vec<_> = rows.chunk_by(|a, b| a.map(|row| row + 1) == *b).map(|run| (run[0], run.len())).collect();
    let longest_fill = runs.iter().filter(|(row, _)| row.is_none()).map(|&(_, count)| count).max().unwrap_or(0);
    let fill = fill.repeat(inner * longest_fill);
    for first in (0..outer).map(|block| block * length) {
        for &(row, count) in &runs {
            let from = row.map_or(&fill[..], |row| &x.bytes()[(first + row) * row_bytes..]);
            out.extend_from_slice(&from[..count * row_bytes]);
        }
    }
    Tensor::from_bytes(x.dtype(), shape, out)
}

/// Runs a `Gather` or a `GatherNd`.
pub fn gather(op: &Prim, x: &Tensor, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if let Some(words) = gather_words(op, x, indices) {
        return Tensor::from_words(x.dtype(), shape, words);
    }
    let (blocks, rows) = gather_rows(op, x.shape(), indices)?;
    pick(x, blocks, &rows.into_iter().map(Some).collect::<Vec<_>>(), &[], shape)
}

/// Picks single 32-bit elements along the last axis, if all the indices are `int32` and lie within it.
fn gather_words(op: &Prim, x: &Tensor, indices: &Tensor) -> Option<Vec<u32>> {
    let picks_words = matches!(op, Prim::Gather(op) if op.axis + 1 == x.shape().len()) && x.dtype().size() == 4;
    let indices = indices.values::<i32>().filter(|_| picks_words)?;
    let length = *x.shape().last()?;
    // A negative index becomes one past any length.
    let highest = indices.iter().fold(0, |highest, &index| highest.max(index as u32));
    if highest as usize >= length {
        return None;
    }
    let mut words = Vec::with_capacity(x.count() / length * indices.len());
    for row in x.words::<u32>().chunks(length) {
        words.extend(indices.iter().map(|&index| row[index as usize]));
    }
    Some(words)
}

/// Pads one axis after another, from the last to the first.
pub fn pad(op: &Pad, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let mut x = operands[0].clone();
    let fill = operands.get(1).map_or(&[][..], Tensor::bytes);
    for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] != operands[0].shape()[axis]) {
        let (before, _) = &op.pads[axis];
        let before = before.known().unwrap_or(0) as usize;
        let rows = pad_sources(op.mode, before, x.shape()[axis], shape[axis]);
        let padded_shape = [&x.shape()[..axis], &shape[axis..]].concat();
        x = pick(&x, around(x.shape(), axis..axis + 1), &rows, fill, &padded_shape)?;
    }
    Ok(x)
}

/// Resamples one axis after another.
pub fn resize(op: &Resize, input: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let per_position = op.taps_per_position();
    // The nearest neighbour is only copied, so it keeps its type.
    let mut x = if per_position == 1 { input.clone() } else { input.cast(DType::F32)? };
    for resized in op.axes.iter().rev() {
        let axis = resized.axis;
        let blocks @ [_, length, inner] = around(x.shape(), axis..axis + 1);
        let taps = op.taps(length, shape[axis], resized.scale);
        let resized_shape = [&x.shape()[..axis], &shape[axis..]].concat();
        if per_position == 1 {
            let rows: Vec<_> = taps.iter().map(|&(row, _)| Some(row as usize)).collect();
            x = pick(&x, blocks, &rows, &[], &resized_shape)?;
            continue;
        }
        let mut out = vec![0.0f32; element_count(DType::F32, &resized_shape)?];
        for (block, out) in x.words::<f32>().chunks(length * inner).zip(out.chunks_mut(shape[axis] * inner)) {
            for (taps, out) in taps.chunks(per_position).zip(out.chunks_mut(inner)) {
                for &(row, weight) in taps {
                    out.iter_mut().zip(&block[row as usize * inner..]).for_each(|(sum, x)| *sum += x * weight);
                }
            }
        }
        x = Tensor::new(&resized_shape, out)?;
    }
    x.cast(input.dtype())
}

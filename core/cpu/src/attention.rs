//! Attention, which goes over the keys in tiles with a running softmax, and so never holds all of a query's scores.
//!
//! The queries of all the heads that share a key head are the rows of one matrix. `attention_by_query` takes many such
//! rows at once, and `attention_by_key` the few that decoding a token has. Both read the keys and the values where they
//! lie, and only those that one of their rows may see.

use std::ops::Range;

use tensorlathe_ir::prim::Attention;
use tensorlathe_ir::{DType, Result, Tensor};

use crate::simd::{Kernel, Lanes, Vectors, dispatch};
use crate::threads::in_parts;
use crate::{View, attention_by_key, attention_by_query};

/// The most rows whose descriptions are held at once. It is a multiple of every tile's height.
const BLOCK_ROWS: usize = 256;

/// A mask's elements.
#[derive(Clone, Copy)]
pub enum Mask<'a> {
    None,
    Added(&'a [f32]),
    Kept(&'a [u8]),
}

impl Mask<'_> {
    #[inline(always)]
    pub fn applied(self, score: f32, position: usize) -> f32 {
        match self {
            Self::Added(terms) => score + terms[position],
            Self::Kept(flags) if flags[position] == 0 => f32::NEG_INFINITY,
            _ => score,
        }
    }
}

/// One query of one head.
pub struct Row {
    /// The keys that its window and its sequence's length let it see.
    pub keys: Range<usize>,
    /// Where the mask has its element for the first key of all.
    pub mask_start: usize,
    /// Minus infinity if there is none.
    pub sink: f32,
}

/// Neighbouring rows that share their keys and values.
pub struct Block<'a> {
    pub op: &'a Attention,
    pub rows: &'a [Row],
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    pub depth: usize,
    pub width: usize,
    pub mask: Mask<'a>,
    /// From one key's element of the mask to the next: 1, or 0 if they all share one.
    pub mask_step: usize,
    /// What a query gives for which every key is hidden.
    pub blind_result: f32,
    /// How many rows share these keys, in this block and in others.
    pub group_rows: usize,
}

/// The keys from the first that one of the `rows` sees to the last.
pub fn keys_seen_by(rows: &[Row]) -> Range<usize> {
    let ranges = rows.iter().map(|row| row.keys.clone()).filter(|keys| !keys.is_empty());
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// A block, room for what is computed on the way, and its part of the result, which holds zeros.
struct Work<'a>(&'a Block<'a>, &'a mut Vec<f32>, &'a mut [f32]);

impl Kernel for Work<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self(block, scratch, out) = self;
        if attention_by_key::suits::<L>(block) {
            attention_by_key::attend::<L>(block, scratch, out);
        } else {
            attention_by_query::attend::<L, ROWS>(block, scratch, out);
        }
    }
}

/// The element for a sequence, of a vector that may have one for all.
fn of_sequence(vector: Option<&Tensor>, sequence: usize) -> Option<i64> {
    let elements = vector?.words::<i32>();
    Some(elements[sequence.min(elements.len() - 1)].into())
}

/// Runs `op` on checked operands, for a result of `shape` that is not empty.
///
/// The keys and the values may have spare positions after the first `key_count`, which count for nothing.
#[inline(never)]
pub fn attention(op: &Attention, operands: &[Tensor], key_count: usize, shape: &[usize]) -> Result<Tensor> {
    let widened = |x: &Tensor| if x.dtype().is_float() { x.cast(DType::F32) } else { Ok(x.clone()) };
    let is_single = operands.iter().all(|x| x.dtype() == DType::F32 || !x.dtype().is_float());
    let widened_operands =
        if is_single { operands } else { &operands.iter().map(widened).collect::<Result<Vec<_>>>()? };
    let x = op.operands(widened_operands)?;
    let (&[batch, heads, query_count, width], &[_, key_heads, _, depth]) = (shape, x.keys.shape()) else {
        bail!("needs four axes")
    };
    ensure!(x.keys.shape()[2].min(x.values.shape()[2]) >= key_count, "has fewer than {key_count} keys");
    let mask = match x.mask {
        Some(mask) if mask.dtype() == DType::Bool => Mask::Kept(mask.bytes()),
        Some(mask) => Mask::Added(mask.words()),
        None => Mask::None,
    };
    let scores_shape = [batch, heads, query_count, key_count];
    let mask_strides = x.mask.map_or_else(|| vec![0; 4], |mask| View::broadcast(mask.shape(), &scores_shape).strides);

    let describe_row = |row: usize| {
        let sequence = row / (heads * query_count);
        let head = row / query_count % heads;
        let query = row % query_count;
        let position = query as i64 + of_sequence(x.offsets, sequence).unwrap_or(0);
        let length = of_sequence(x.lengths, sequence).unwrap_or(i64::MAX).clamp(0, key_count as i64);
        let end = op.ahead.map_or(length, |reach| (position + i64::from(reach) + 1).clamp(0, length));
        let start = op.behind.map_or(0, |reach| (position - i64::from(reach)).clamp(0, end));
        let mask_index = [sequence, head, query].into_iter().zip(&mask_strides);
        Row {
            keys: start as usize..end as usize,
            mask_start: mask_index.map(|(index, &stride)| index * stride as usize).sum(),
            sink: x.sinks.map_or(f32::NEG_INFINITY, |sinks| sinks.words()[head]),
        }
    };
    let group_rows = heads / key_heads * query_count;
    let mut out = vec![0.0; shape.iter().product()];
    // Threads claim whole panels of queries, or all the few rows that share their keys.
    let claimed_rows = group_rows.min(2 * Vectors::here().lanes);
    in_parts(&mut out, claimed_rows * width, 2 * key_count + 1, |parts| {
        let mut rows = Vec::new();
        let mut scratch = Vec::new();
        for (first, mut out) in parts {
            let mut first_row = first * claimed_rows;
            while !out.is_empty() {
                let group = first_row / group_rows;
                let row_count = (group_rows - first_row % group_rows).min(out.len() / width).min(BLOCK_ROWS);
                rows.clear();
                rows.extend((first_row..first_row + row_count).map(describe_row));
                let block = Block {
                    op,
                    rows: &rows,
                    queries: &x.queries.words()[first_row * depth..][..row_count * depth],
                    keys: matrix_of(x.keys, group),
                    values: matrix_of(x.values, group),
                    depth,
                    width,
                    mask,
                    mask_step: mask_strides[3] as usize,
                    blind_result: if op.zeroes_blind_queries || key_count == 0 { 0.0 } else { f32::NAN },
                    group_rows,
                };
                let (block_out, rest) = out.split_at_mut(row_count * width);
                dispatch(Work(&block, &mut scratch, block_out));
                out = rest;
                first_row += row_count;
            }
        }
    });
    Tensor::new(shape, out)?.cast(operands[0].dtype())
}

/// The keys or the values of one key head of one sequence. All sequences may share those of the first.
fn matrix_of(x: &Tensor, group: usize) -> &[f32] {
    let shape = x.shape();
    let size = shape[2] * shape[3];
    &x.words()[group % (shape[0] * shape[1]) * size..][..size]
}

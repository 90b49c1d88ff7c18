//! Picks the code of each weight: the nearest, or one that makes up for the errors of the codes before it.

use tensorlathe_cpu::each_part;
use tensorlathe_ir::{Result, interrupt};

use crate::dense::{Matrix, add_scaled, product};
use crate::{Feedback, Grid};

/// Rows do not depend on each other, and are rounded this many at a time.
const BAND_ROWS: usize = 256;
/// Errors reach this many columns one by one, and the others through a matrix product.
const PANEL_COLUMNS: usize = 64;
/// What a weight costs in the search for its scale, and in finding its nearest code, in multiply-adds.
const FITTING_WORK: usize = 200;
const NEAREST_WORK: usize = 30;

/// A matrix on a grid. Both fields go row by row.
pub struct Rounded<Block> {
    /// One for each weight.
    pub codes: Vec<u8>,
    pub blocks: Vec<Block>,
}

/// Rounds finite `weights`, whose rows have `columns` elements each. `feedback` must be for as many columns.
pub fn round<G: Grid>(
    grid: &G,
    weights: &[f32],
    columns: usize,
    feedback: Option<&Feedback>,
) -> Result<Rounded<G::Block>> {
    let even = vec![1.0; columns];
    let importance = feedback.map_or(&even, |feedback| &feedback.importance);
    let mut codes = vec![0; weights.len()];
    let mut blocks = vec![];
    for (weights, codes) in weights.chunks(BAND_ROWS * columns).zip(codes.chunks_mut(BAND_ROWS * columns)) {
        interrupt::poll();
        // All scales are settled first, since the columns of a block are not rounded one after another.
        let first_block = blocks.len();
        let mut fitted: Vec<Vec<G::Block>> = weights.chunks_exact(columns).map(|_| vec![]).collect();
        each_part(&mut fitted, 1, FITTING_WORK * columns, |first_row, fitted| {
            for (row, blocks) in weights[first_row * columns..].chunks_exact(columns).zip(fitted) {
                grid.fit(row, importance, blocks);
            }
        });
        blocks.extend(fitted.into_iter().flatten());
        let band = Band { grid, weights, columns, blocks: &blocks[first_block..] };
        match feedback {
            Some(feedback) => band.round_with_feedback(feedback, codes)?,
            None => each_part(codes, columns, NEAREST_WORK, |first_row, codes| band.round_to_nearest(first_row, codes)),
        }
    }
    Ok(Rounded { codes, blocks })
}

/// Some rows of weights, with their blocks.
struct Band<'a, G: Grid> {
    grid: &'a G,
    weights: &'a [f32],
    columns: usize,
    blocks: &'a [G::Block],
}

impl<G: Grid> Band<'_, G> {
    fn round_to_nearest(&self, first_row: usize, codes: &mut [u8]) {
        let block_size = self.grid.block_size();
        let blocks = &self.blocks[first_row * self.columns.div_ceil(block_size)..];
        let weights =
            self.weights[first_row * self.columns..].chunks_exact(self.columns).flat_map(|row| row.chunks(block_size));
        let codes = codes.chunks_exact_mut(self.columns).flat_map(|row| row.chunks_mut(block_size));
        for ((weights, codes), block) in weights.zip(codes).zip(blocks) {
            for (code, &weight) in codes.iter_mut().zip(weights) {
                *code = self.grid.nearest(block, weight).code;
            }
        }
    }

    fn round_with_feedback(&self, feedback: &Feedback, codes: &mut [u8]) -> Result<()> {
        let columns = self.columns;
        let rows = self.weights.len() / columns;
        let shares = Matrix { elements: &feedback.shares, width: columns };
        // `[columns, rows]`, in the feedback's order. A column holds what it owes until it is rounded, and then its errors.
        let mut errors = vec![0.0; columns * rows];
        for first in (0..columns).step_by(PANEL_COLUMNS).rev() {
            let end = columns.min(first + PANEL_COLUMNS);
            if end < columns {
                let settled = Matrix { elements: &errors, width: rows }.part(end..columns, 0..rows)?;
                let owed = product(shares.part(first..end, end..columns)?, settled)?;
                errors[first * rows..end * rows].copy_from_slice(owed.words());
            }
            for position in (first..end).rev() {
                let (owed, settled) = errors[position * rows..end * rows].split_at_mut(rows);
                let shares_of_settled = &feedback.shares[position * columns + position + 1..];
                for (errors, &share) in settled.chunks_exact(rows).zip(shares_of_settled) {
                    add_scaled(owed, share, errors);
                }
                self.round_column(feedback.order[position], owed, codes);
            }
        }
        Ok(())
    }

    /// Rounds each weight of a column with what it is `owed` added, and leaves the weight's error in place of that.
    fn round_column(&self, column: usize, owed: &mut [f32], codes: &mut [u8]) {
        let block_size = self.grid.block_size();
        let blocks = self.blocks[column / block_size..].iter().step_by(self.columns.div_ceil(block_size));
        for (row, (owed, block)) in owed.iter_mut().zip(blocks).enumerate() {
            let weight = self.weights[row * self.columns + column];
            let point = self.grid.nearest(block, weight + *owed);
            codes[row * self.columns + column] = point.code;
            *owed = weight - point.value;
        }
    }
}

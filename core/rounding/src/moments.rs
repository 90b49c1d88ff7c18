//! Adds up the products of each pair of a layer's input columns, over any number of rows.

use tensorlathe_ir::Result;

use crate::dense::{Matrix, add_scaled, product};

/// Rows wait until there are this many, since a product of few rows spends its time on adding to the sums.
const BATCH_ROWS: usize = 512;
/// The sums are symmetric, so only those from the diagonal on are computed, in strips of this many rows.
const STRIP_ROWS: usize = 192;

/// `XᵀX`, where `X` has all the rows that were added. Its memory does not grow with them.
pub struct Moments {
    pub(crate) columns: usize,
    pub(crate) row_count: usize,
    /// `[columns, columns]`. Only the diagonal and what lies above it count.
    pub(crate) sums: Vec<f32>,
    waiting_rows: Vec<f32>,
}

impl Moments {
    /// `columns` must not be 0.
    pub fn new(columns: usize) -> Self {
        Self { columns, row_count: 0, sums: vec![0.0; columns * columns], waiting_rows: vec![] }
    }

    /// The memory that the moments of this many columns take.
    pub fn bytes(columns: usize) -> usize {
        columns * (columns + BATCH_ROWS) * size_of::<f32>()
    }

    /// Takes in whole rows, one after another.
    pub fn add(&mut self, rows: &[f32]) -> Result<()> {
        for row in rows.chunks_exact(self.columns) {
            self.waiting_rows.extend_from_slice(row);
            if self.waiting_rows.len() == BATCH_ROWS * self.columns {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// All the sums, also those below the diagonal.
    pub(crate) fn symmetric(&mut self) -> Result<&[f32]> {
        self.flush()?;
        for row in 1..self.columns {
            for column in 0..row {
                self.sums[row * self.columns + column] = self.sums[column * self.columns + row];
            }
        }
        Ok(&self.sums)
    }

    /// Adds the waiting rows to the sums.
    pub(crate) fn flush(&mut self) -> Result<()> {
        let columns = self.columns;
        let row_count = self.waiting_rows.len() / columns;
        if row_count == 0 {
            return Ok(());
        }
        let batch = Matrix { elements: &self.waiting_rows, width: columns };
        for first in (0..columns).step_by(STRIP_ROWS) {
            let strip = first..columns.min(first + STRIP_ROWS);
            let left = batch.transposed_part(0..row_count, strip.clone())?;
            let products = product(left, batch.part(0..row_count, first..columns)?)?;
            for (row, terms) in strip.zip(products.words::<f32>().chunks_exact(columns - first)) {
                add_scaled(&mut self.sums[row * columns + first..], 1.0, terms);
            }
        }
        self.row_count += row_count;
        self.waiting_rows.clear();
        Ok(())
    }
}

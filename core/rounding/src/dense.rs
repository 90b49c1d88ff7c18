//! The few operations on row-major matrices of floats that rounding takes.

use std::ops::Range;

use tensorlathe_ir::prim::MatMul;
use tensorlathe_ir::{Result, Tensor, interrupt};

/// A transpose takes this many rows at a time, which stay in cache from one column to the next.
const CACHED_ROWS: usize = 32;

/// A borrowed matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub elements: &'a [f32],
    pub width: usize,
}

impl Matrix<'_> {
    /// A copy of some rows and columns.
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Result<Tensor> {
        let shape = [rows.len(), columns.len()];
        let mut copy = Vec::with_capacity(shape[0] * shape[1]);
        for row in rows {
            copy.extend_from_slice(&self.elements[row * self.width..][columns.clone()]);
        }
        Tensor::new(&shape, copy)
    }

    /// The transpose of [`Self::part`].
    pub fn transposed_part(self, rows: Range<usize>, columns: Range<usize>) -> Result<Tensor> {
        let shape = [columns.len(), rows.len()];
        let mut copy = vec![0.0; shape[0] * shape[1]];
        for first in rows.clone().step_by(CACHED_ROWS) {
            let band = &self.elements[first * self.width..rows.end.min(first + CACHED_ROWS) * self.width];
            for (column, line) in columns.clone().zip(copy.chunks_exact_mut(rows.len())) {
                for (element, &number) in
                    line[first - rows.start..].iter_mut().zip(band[column..].iter().step_by(self.width))
                {
                    *element = number;
                }
            }
        }
        Tensor::new(&shape, copy)
    }
}

/// The product of two matrices, by the CPU's kernel.
pub fn product(left: Tensor, right: Tensor) -> Result<Tensor> {
    interrupt::poll();
    tensorlathe_cpu::eval(&MatMul::default().into(), &[left, right])
}

/// `sums += factor * terms`.
pub fn add_scaled(sums: &mut [f32], factor: f32, terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

//! Works out how much of each column's rounding error the other columns can make up for.
//!
//! With the moments `H = RᵀR`, where `R` is upper triangular, errors `e` in a row of weights leave the squared error
//! `Σⱼ (Σᵢ≥ⱼ Rⱼᵢ eᵢ)²` in the layer's result. So columns are rounded from the last to the first, and each aims to
//! cancel its term. That is GPTQ's update, without the inverse of `H`.

use tensorlathe_ir::{Result, Tensor};

use crate::Moments;
use crate::dense::{Matrix, add_scaled, product};

/// This share of the columns' mean energy is added to each, so that a direction which no sample took has some.
const DAMPING: f32 = 0.01;
/// With as many rows as columns, each column's energy grows by this share. Few rows show correlations that are chance.
const SHRINKAGE: f32 = 0.15;
const MOST_SHRINKAGE: f32 = 2.0;
/// The factorization takes this many rows at a time, and leaves the rest to a matrix product.
const PANEL_ROWS: usize = 64;

/// The order in which the columns of weights are rounded, and what each takes over of the others' errors.
pub struct Feedback {
    /// The columns by rising energy. The last is rounded first, while most are left to make up for it.
    pub(crate) order: Vec<usize>,
    /// `Rⱼᵢ / Rⱼⱼ` above the diagonal, with both axes in that order.
    pub(crate) shares: Vec<f32>,
    /// For each column, what a squared error in it costs once the others have made up for it.
    pub(crate) importance: Vec<f32>,
    /// The unit of that importance.
    mean_energy: f32,
}

impl Feedback {
    /// There is none if all rows were zeros, or there were none.
    pub fn of(moments: Moments) -> Result<Option<Self>> {
        Self::shrunk_by(moments, SHRINKAGE)
    }

    pub(crate) fn shrunk_by(mut moments: Moments, shrinkage: f32) -> Result<Option<Self>> {
        moments.flush()?;
        let columns = moments.columns;
        let energies: Vec<f32> = (0..columns).map(|column| moments.sums[column * columns + column]).collect();
        let mean_energy = energies.iter().map(|energy| energy / columns as f32).sum::<f32>();
        ensure!(mean_energy.is_finite(), "the samples make its input NaN, infinite or too large to square");
        if !mean_energy.is_normal() {
            return Ok(None);
        }
        let mut order: Vec<usize> = (0..columns).collect();
        order.sort_by(|&a, &b| energies[a].total_cmp(&energies[b]));

        let mut shares = damped(&moments, &order, mean_energy, shrinkage);
        drop(moments);
        factorize(&mut shares, columns)?;
        let mut importance = vec![0.0; columns];
        for (position, row) in shares.chunks_exact_mut(columns).enumerate() {
            let diagonal = row[position];
            importance[order[position]] = diagonal * diagonal;
            for share in &mut row[position..] {
                *share /= diagonal;
            }
        }
        Ok(Some(Self { order, shares, importance, mean_energy }))
    }

    /// Rows of as many columns, times the inverse of the damped moments.
    pub(crate) fn divide(&self, rows: &[f32]) -> Result<Tensor> {
        let size = self.order.len();
        let width = rows.len() / size;
        // `[columns, rows]`, in the feedback's order.
        let mut lines = Vec::with_capacity(rows.len());
        for &column in &self.order {
            lines.extend(rows[column..].iter().step_by(size).map(|element| element / self.mean_energy));
        }
        self.substitute_forward(&mut lines, width)?;
        for (line, &column) in lines.chunks_exact_mut(width).zip(&self.order) {
            line.iter_mut().for_each(|element| *element /= self.importance[column]);
        }
        self.substitute_backward(&mut lines, width)?;
        let mut quotient = vec![0.0; rows.len()];
        for (line, &column) in lines.chunks_exact(width).zip(&self.order) {
            quotient[column..].iter_mut().step_by(size).zip(line).for_each(|(element, solved)| *element = *solved);
        }
        Tensor::new(&[width, size], quotient)
    }

    /// Multiplies by the inverse of the transposed shares.
    fn substitute_forward(&self, lines: &mut [f32], width: usize) -> Result<()> {
        let size = self.order.len();
        for first in (0..size).step_by(PANEL_ROWS) {
            let end = size.min(first + PANEL_ROWS);
            if first > 0 {
                let shares = Matrix { elements: &self.shares, width: size }.transposed_part(0..first, first..end)?;
                let known = product(shares, Matrix { elements: lines, width }.part(0..first, 0..width)?)?;
                add_scaled(&mut lines[first * width..], -1.0, known.words());
            }
            for position in first..end {
                let (solved, line) =
                    lines[first * width..(position + 1) * width].split_at_mut((position - first) * width);
                for (earlier, solved) in (first..).zip(solved.chunks_exact(width)) {
                    add_scaled(line, -self.shares[earlier * size + position], solved);
                }
            }
        }
        Ok(())
    }

    /// Multiplies by the inverse of the shares.
    fn substitute_backward(&self, lines: &mut [f32], width: usize) -> Result<()> {
        let size = self.order.len();
        for first in (0..size).step_by(PANEL_ROWS).rev() {
            let end = size.min(first + PANEL_ROWS);
            if end < size {
                let shares = Matrix { elements: &self.shares, width: size }.part(first..end, end..size)?;
                let known = product(shares, Matrix { elements: lines, width }.part(end..size, 0..width)?)?;
                add_scaled(&mut lines[first * width..], -1.0, known.words());
            }
            for position in (first..end).rev() {
                let (line, solved) = lines[position * width..end * width].split_at_mut(width);
                for (solved, &share) in solved.chunks_exact(width).zip(&self.shares[position * size + position + 1..]) {
                    add_scaled(line, -share, solved);
                }
            }
        }
        Ok(())
    }
}

/// The upper triangle of the moments in `order`, in units of `mean_energy`, with a heavier diagonal.
fn damped(moments: &Moments, order: &[usize], mean_energy: f32, shrinkage: f32) -> Vec<f32> {
    let columns = moments.columns;
    let shrinkage = (shrinkage * columns as f32 / moments.row_count as f32).min(MOST_SHRINKAGE);
    let mut matrix = vec![0.0; columns * columns];
    for (position, row) in matrix.chunks_exact_mut(columns).enumerate() {
        let first = order[position];
        for (element, &second) in row.iter_mut().zip(order).skip(position) {
            *element = moments.sums[first.min(second) * columns + first.max(second)] / mean_energy;
        }
        row[position] = row[position] * (1.0 + shrinkage) + DAMPING;
    }
    matrix
}

/// Replaces the upper triangle of a damped matrix by its Cholesky factor `R`.
fn factorize(matrix: &mut [f32], size: usize) -> Result<()> {
    for first in (0..size).step_by(PANEL_ROWS) {
        let panel = first..size.min(first + PANEL_ROWS);
        if first > 0 {
            let finished = Matrix { elements: matrix, width: size };
            let left = finished.transposed_part(0..first, panel.clone())?;
            let explained = product(left, finished.part(0..first, first..size)?)?;
            for (row, terms) in panel.clone().zip(explained.words::<f32>().chunks_exact(size - first)) {
                add_scaled(&mut matrix[row * size + first..], -1.0, terms);
            }
        }
        for row in panel.clone() {
            let (above, below) = matrix.split_at_mut((row + 1) * size);
            let pivot_row = &mut above[row * size..];
            // In exact arithmetic, no pivot is below the damping.
            let pivot = pivot_row[row].max(DAMPING).sqrt();
            for element in &mut pivot_row[row..] {
                *element /= pivot;
            }
            pivot_row[row] = pivot;
            for (later, later_row) in (row + 1..panel.end).zip(below.chunks_exact_mut(size)) {
                add_scaled(&mut later_row[later..], -pivot_row[later], &pivot_row[later..]);
            }
        }
    }
    Ok(())
}

//! Changes a matrix before it is rounded, so that it undoes what it can of the errors in the layers before it.
//!
//! Those errors turn its inputs `X` into `X̃`. The change `Δ` is that of least squares: `X̃ (W + Δ)ᵀ` comes as near as it
//! can to what the unrounded model has there. The damping of the moments keeps it small where the samples say little.

use tensorlathe_ir::{Result, Tensor};

use crate::dense::{Matrix, add_scaled, product};
use crate::{Feedback, Moments};

/// A change fits the chance in its samples more readily than rounding does, and so is held back more.
const SHRINKAGE: f32 = 0.6;
/// The moments are multiplied this many columns at a time, so that they are never copied whole.
const STRIP_COLUMNS: usize = 512;

/// The moments of a matrix's inputs, and their products with what they should lead to.
pub struct Drift {
    moments: Moments,
    /// `[width, columns]`: the transposed targets times the inputs.
    products: Vec<f32>,
}

/// How to change some matrices, and how to round them then.
pub struct Correction {
    pub feedback: Feedback,
    change: Change,
}

enum Change {
    /// Any weights change by their product with this.
    Factor(Tensor),
    /// The change of one matrix.
    Term(Tensor),
}

impl Drift {
    /// For inputs with `columns` elements, and targets with `width`.
    pub fn new(columns: usize, width: usize) -> Self {
        Self { moments: Moments::new(columns), products: vec![0.0; width * columns] }
    }

    /// Takes in rows of `inputs`, and those that the unrounded model has in their place.
    pub fn add_inputs(&mut self, inputs: &[f32], exact: &[f32]) -> Result<()> {
        let mut lacking = exact.to_vec();
        add_scaled(&mut lacking, -1.0, inputs);
        self.add(inputs, &lacking)
    }

    /// Takes in rows of `inputs`, and the `results` that the unrounded model has for them, with any `bias` added.
    ///
    /// If the results are added to a residual, `residuals` has the unrounded model's and then the rounded one's. An
    /// error counts relative to the length of its row of `sums`, so that a few rows of huge numbers, as a text's first
    /// token has them, do not outweigh all the others.
    pub fn add_results(
        &mut self,
        inputs: &[f32],
        results: &[f32],
        bias: Option<&[f32]>,
        residuals: Option<[&[f32]; 2]>,
        sums: &[f32],
    ) -> Result<()> {
        let columns = self.moments.columns;
        let width = self.products.len() / columns;
        let mut inputs = inputs.to_vec();
        let mut targets = results.to_vec();
        if let Some([exact, drifted]) = residuals {
            for ((target, exact), drifted) in targets.iter_mut().zip(exact).zip(drifted) {
                *target += exact - drifted;
            }
        }
        let rows = inputs.chunks_exact_mut(columns).zip(targets.chunks_exact_mut(width));
        for ((inputs, targets), share) in rows.zip(shares_of_rows(sums, width)) {
            add_scaled(targets, -1.0, bias.unwrap_or_default());
            for row in [inputs, targets] {
                row.iter_mut().for_each(|element| *element *= share);
            }
        }
        self.add(&inputs, &targets)
    }

    fn add(&mut self, inputs: &[f32], targets: &[f32]) -> Result<()> {
        let columns = self.moments.columns;
        let rows = inputs.len() / columns;
        let width = self.products.len() / columns;
        let left = Matrix { elements: targets, width }.transposed_part(0..rows, 0..width)?;
        let right = Matrix { elements: inputs, width: columns }.part(0..rows, 0..columns)?;
        add_scaled(&mut self.products, 1.0, product(left, right)?.words());
        self.moments.add(inputs)
    }

    /// The correction of any matrix that takes these inputs, after [`Self::add_inputs`].
    ///
    /// There is none if all inputs were zeros.
    #[inline(never)]
    pub fn of_inputs(self) -> Result<Option<Correction>> {
        self.correction(Change::Factor)
    }

    /// The correction of the `float32` matrix whose results [`Self::add_results`] was given.
    #[inline(never)]
    pub fn of_results(mut self, weights: &Tensor) -> Result<Option<Correction>> {
        let columns = self.moments.columns;
        let moments = Matrix { elements: self.moments.symmetric()?, width: columns };
        for first in (0..columns).step_by(STRIP_COLUMNS) {
            let strip = first..columns.min(first + STRIP_COLUMNS);
            let reached = product(weights.clone(), moments.part(0..columns, strip.clone())?)?;
            let reached_rows = reached.words::<f32>().chunks_exact(strip.len());
            for (row, reached) in self.products.chunks_exact_mut(columns).zip(reached_rows) {
                add_scaled(&mut row[first..], -1.0, reached);
            }
        }
        self.correction(Change::Term)
    }

    fn correction(self, kind: fn(Tensor) -> Change) -> Result<Option<Correction>> {
        let Some(feedback) = Feedback::shrunk_by(self.moments, SHRINKAGE)? else { return Ok(None) };
        let change = feedback.divide(&self.products)?;
        let is_finite = change.words::<f32>().iter().all(|element| element.is_finite());
        ensure!(is_finite, "the samples make its result NaN or infinite");
        Ok(Some(Correction { feedback, change: kind(change) }))
    }
}

/// For each row, the factor that makes it no longer than the median row.
fn shares_of_rows(rows: &[f32], width: usize) -> Vec<f32> {
    let length_of = |row: &[f32]| row.iter().map(|element| element * element).sum::<f32>().sqrt();
    let lengths: Vec<f32> = rows.chunks_exact(width).map(length_of).collect();
    let mut sorted = lengths.clone();
    sorted.sort_by(f32::total_cmp);
    let median = sorted[sorted.len() / 2];
    lengths.into_iter().map(|length| if length > median { median / length } else { 1.0 }).collect()
}

impl Correction {
    /// The rows of a `float32` matrix from `first_row` on, changed.
    pub fn applied_to(&self, weights: &Tensor, first_row: usize) -> Result<Tensor> {
        let change = match &self.change {
            Change::Factor(factor) => product(weights.clone(), factor.clone())?,
            Change::Term(term) => term.rows(first_row..first_row + weights.shape()[0])?,
        };
        let mut changed = weights.words::<f32>().to_vec();
        add_scaled(&mut changed, 1.0, change.words());
        Tensor::new(weights.shape(), changed)
    }
}

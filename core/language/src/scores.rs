//! The logits that a decoder gives for one token, and the probabilities that they stand for.

use std::ops::Range;
use std::slice::ChunksExact;

use tensorlathe_core::{DType, Result, Tensor};

/// Enough running maxima for the compiler to keep them in vectors.
const LANES: usize = 32;

/// A row of logits for each of some tokens.
pub struct Logits {
    tensor: Tensor,
    width: usize,
    rows: Range<usize>,
}

impl Logits {
    /// These rows of a run's logits. A model that gives a single row gives the last token's.
    pub fn new(tensor: &Tensor, rows: Range<usize>) -> Result<Self> {
        let width = tensor.shape().last().copied().unwrap_or(0);
        let count = tensor.count().checked_div(width).unwrap_or(0);
        ensure!(count == 1 || count >= rows.end, "its logits for {} tokens are {}", rows.end, tensor.ty());
        Ok(Self { tensor: tensor.cast(DType::F32)?, width, rows: if count == 1 { 0..1 } else { rows } })
    }

    pub fn rows(&self) -> ChunksExact<'_, f32> {
        self.tensor.words::<f32>()[self.rows.start * self.width..self.rows.end * self.width].chunks_exact(self.width)
    }

    pub fn last_row(&self) -> &[f32] {
        self.rows().next_back().unwrap_or_default()
    }
}

/// One token's logits, with the greatest found.
#[derive(Clone, Copy)]
pub struct Scores<'a> {
    pub logits: &'a [f32],
    /// The first of the most likely tokens.
    pub best: u32,
    pub greatest: f32,
}

impl<'a> Scores<'a> {
    pub fn new(logits: &'a [f32]) -> Result<Self> {
        let larger = |first: f32, second: f32| if second > first { second } else { first };
        let (blocks, rest) = logits.as_chunks::<LANES>();
        let mut maxima = [f32::NEG_INFINITY; LANES];
        for block in blocks {
            for (maximum, &logit) in maxima.iter_mut().zip(block) {
                *maximum = larger(*maximum, logit);
            }
        }
        let greatest = maxima.iter().chain(rest).copied().fold(f32::NEG_INFINITY, larger);
        match logits.iter().position(|&logit| logit == greatest) {
            Some(best) if greatest.is_finite() => Ok(Self { logits, best: best as u32, greatest }),
            _ => bail!("its logits are not finite"),
        }
    }

    /// What is taken from a logit to get the logarithm of its probability.
    pub fn log_total(&self) -> f64 {
        let total: f64 = self.logits.iter().map(|logit| f64::from((logit - self.greatest).exp())).sum();
        f64::from(self.greatest) + total.ln()
    }

    /// The most likely tokens, best first. Of equals, the lower id comes first.
    pub fn most_likely(&self, count: usize) -> Vec<u32> {
        let mut best: Vec<u32> = Vec::with_capacity(count + 1);
        let mut threshold = f32::NEG_INFINITY;
        for (id, &logit) in (0..).zip(self.logits) {
            if logit > threshold {
                best.insert(best.partition_point(|&other| self.logits[other as usize] >= logit), id);
                best.truncate(count);
                if best.len() == count {
                    threshold = best.last().map_or(f32::INFINITY, |&last| self.logits[last as usize]);
                }
            }
        }
        best
    }
}

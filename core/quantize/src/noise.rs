//! The signal-to-noise ratio of a tensor that is computed both exactly and roughly, over many samples.

use tensorlathe_ir::{DType, Tensor};

use crate::masks::LEAST_MASK;

/// A ratio stays within this many decibels of zero, so that it is always a number.
const CLEANEST: f64 = 150.0;

/// The energy of a tensor and of its error, over samples. An energy is a sum of squares.
#[derive(Clone, Copy, Default)]
pub struct Noise {
    signal: f64,
    error: f64,
    /// The sum of the squares of each sample's error, which tells how much that varies.
    squared_sample_errors: f64,
    sample_count: f64,
    /// How many exact floats there were, and their sum.
    element_count: f64,
    element_sum: f64,
}

impl Noise {
    /// Takes in one sample. A tensor whose shape has changed is all error.
    pub fn add(&mut self, exact: &Tensor, rough: &Tensor) {
        let error_before = self.error;
        let dtype = exact.dtype();
        if dtype == DType::Bool || (dtype.is_integer() && dtype.size() >= 4) {
            self.add_indices(exact, rough);
        } else if let Ok(exact) = exact.cast(DType::F32)
            && let Ok(rough) = rough.cast(DType::F32)
        {
            let rough_values = rough.words::<f32>().iter().copied();
            if exact.shape() == rough.shape() {
                self.add_numbers(exact.words(), rough_values);
            } else {
                self.add_numbers(exact.words(), std::iter::repeat(0.0));
                self.error += rough_values.filter(|x| x.is_finite()).map(|x| f64::from(x).powi(2)).sum::<f64>();
            }
        }
        self.squared_sample_errors += (self.error - error_before).powi(2);
        self.sample_count += 1.0;
    }

    /// Indices and truth values are right or wrong, so each counts as 1.
    fn add_indices(&mut self, exact: &Tensor, rough: &Tensor) {
        let right_count = if exact.shape() == rough.shape() {
            exact.to_ints().into_iter().zip(rough.to_ints()).filter(|(a, b)| a == b).count()
        } else {
            0
        };
        self.signal += exact.count() as f64;
        self.error += (exact.count().max(rough.count()) - right_count) as f64;
    }

    fn add_numbers(&mut self, exact: &[f32], rough: impl Iterator<Item = f32>) {
        let is_masked = |x: f32| f64::from(x) <= -LEAST_MASK;
        let has_unmasked = !exact.iter().copied().all(is_masked);
        for (&exact, rough) in exact.iter().zip(rough) {
            // A score that is masked in both would drown the others.
            if !exact.is_finite() || (has_unmasked && is_masked(exact) && is_masked(rough)) {
                continue;
            }
            let exact = f64::from(exact);
            self.signal += exact.powi(2);
            self.error += if rough.is_nan() { f64::INFINITY } else { (exact - f64::from(rough)).powi(2) };
            self.element_count += 1.0;
            self.element_sum += exact;
        }
    }

    /// Whether there was nothing to compare: only zeros, NaN, infinities or empty tensors.
    pub fn is_silent(self) -> bool {
        self.signal == 0.0 && self.error == 0.0
    }

    /// The signal-to-noise ratio.
    pub fn decibels(self) -> f64 {
        if self.error == 0.0 {
            return CLEANEST;
        }
        (10.0 * (self.signal / self.error).log10()).clamp(-CLEANEST, CLEANEST)
    }

    /// The size of the error as a share of the signal's, or the share of the indices that are wrong.
    pub(crate) fn relative_error(self) -> f64 {
        10f64.powf(-self.decibels() / if self.is_of_indices() { 10.0 } else { 20.0 })
    }

    /// Whether the elements were indices or truth values, which are right or wrong.
    pub(crate) fn is_of_indices(self) -> bool {
        self.element_count == 0.0 && self.signal > 0.0
    }

    /// The ratio of another signal's energy to this error.
    pub(crate) fn decibels_against(self, signal: f64) -> f64 {
        Self { signal, ..self }.decibels()
    }

    /// The ratio without the signal's mean, if the signal varies.
    pub(crate) fn decibels_about_the_mean(self) -> Option<f64> {
        let signal = self.signal - self.element_sum.powi(2) / self.element_count;
        (signal > 1e-12 * self.signal).then(|| self.decibels_against(signal))
    }

    /// With three standard errors more: about the most that as many other samples would show.
    pub(crate) fn at_worst(self) -> Self {
        let variance = (self.squared_sample_errors - self.error.powi(2) / self.sample_count).max(0.0);
        Self { error: self.error + 3.0 * variance.sqrt(), ..self }
    }

    /// The ratio of the worst of several outputs.
    pub(crate) fn worst(outputs: impl IntoIterator<Item = Self>) -> f64 {
        outputs.into_iter().map(Self::decibels).fold(CLEANEST, f64::min)
    }
}

/// Takes in one sample of several tensors.
pub fn add_each(noises: &mut [Noise], exact: &[Tensor], rough: &[Tensor]) {
    for (noise, (exact, rough)) in noises.iter_mut().zip(exact.iter().zip(rough)) {
        noise.add(exact, rough);
    }
}

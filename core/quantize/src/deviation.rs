//! How far one output of the written file lies from the source's, beside how much the source's differs between samples.

use tensorlathe_ir::Tensor;

use crate::noise::Noise;

#[derive(Default)]
pub struct Deviation {
    pub(crate) noise: Noise,
    /// The mean of each of the source's elements, over the samples so far.
    means: Vec<f64>,
    /// The sum of the squares of the source's distances from those means.
    variation: f64,
    pub(crate) sample_count: usize,
    /// Whether the output had different sizes, and so has no means.
    has_changed_size: bool,
}

impl Deviation {
    /// Takes in one sample.
    pub fn add(&mut self, exact: &Tensor, rough: &Tensor) {
        self.noise.add(exact, rough);
        if !exact.dtype().is_numeric() {
            return;
        }
        let values = exact.to_floats();
        self.sample_count += 1;
        if self.sample_count == 1 {
            self.means = values;
            return;
        }
        self.has_changed_size |= values.len() != self.means.len();
        // This is Welford's method, in which a large mean does not cancel a small variation.
        for (mean, value) in self.means.iter_mut().zip(values) {
            let distance = value - *mean;
            if distance.is_finite() {
                *mean += distance / self.sample_count as f64;
                self.variation += distance * (value - *mean);
            }
        }
    }

    /// Whether the source gave anything but one and the same tensor.
    pub(crate) fn varies(&self) -> bool {
        self.has_changed_size || self.variation > 0.0
    }

    /// The ratio to the error of what differs between samples, in decibels, where that can be told.
    pub(crate) fn decibels_of_variation(&self) -> Option<f64> {
        if self.noise.is_of_indices() {
            return None;
        }
        if self.has_changed_size || self.sample_count < 2 {
            return self.noise.decibels_about_the_mean();
        }
        Some(self.noise.decibels_against(self.variation))
    }
}

//! What is kept of a tensor so that it can be recognized in another run, perhaps in another layout.

use tensorlathe_ir::{DType, Quantization, Tensor};

/// A fingerprint holds at most this many elements in each layout.
const SAMPLES: usize = 512;
/// Magnitudes from this on are taken for a mask's, and count as 0 so that they do not hide the rest.
const MASK_MAGNITUDE: f32 = 1e8;

pub struct Fingerprint {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// The elements at fixed positions.
    sample: Vec<f32>,
    /// The elements that are at those positions once the second axis is moved last.
    transposed_sample: Vec<f32>,
    statistics: Statistics,
    /// How many elements are NaN or infinite.
    non_finite: usize,
}

/// Figures on the finite elements that do not depend on their order.
struct Statistics {
    least: f64,
    greatest: f64,
    mean: f64,
    root_mean_square: f64,
}

impl Statistics {
    /// `count` is the number of the tensor's elements, finite or not.
    fn of(values: &[f32], count: usize) -> Self {
        let mut least = f64::MAX;
        let mut greatest = f64::MIN;
        let mut sum = 0.0;
        let mut squares = 0.0;
        for x in values.iter().filter(|x| x.is_finite()).map(|&x| f64::from(x)) {
            least = least.min(x);
            greatest = greatest.max(x);
            sum += x;
            squares += x * x;
        }
        let count = count.max(1) as f64;
        Self { least, greatest, mean: sum / count, root_mean_square: (squares / count).sqrt() }
    }

    fn figures(&self) -> [f64; 4] {
        [self.least, self.greatest, self.mean, self.root_mean_square]
    }
}

impl Fingerprint {
    pub fn of(tensor: &Tensor) -> Self {
        let floats = tensor.cast(DType::F32);
        let values: &[f32] = floats.as_ref().map_or(&[], Tensor::words);
        let count = tensor.count();
        let mut rng = fastrand::Rng::with_seed(0);
        let positions: Vec<usize> = (0..values.len().min(SAMPLES))
            .map(|index| if count > SAMPLES { rng.u64(..count as u64) as usize } else { index })
            .collect();

        let shape = tensor.shape().to_vec();
        let channels = shape.get(1).copied().unwrap_or(1);
        let area = shape.iter().skip(2).product::<usize>();
        let before_transpose = |position: usize| {
            let batch = position / (channels * area);
            let pixel = position / channels % area;
            let channel = position % channels;
            (batch * channels + channel) * area + pixel
        };
        Self {
            shape,
            dtype: tensor.dtype(),
            sample: positions.iter().map(|&position| values[position]).collect(),
            transposed_sample: positions.iter().map(|&position| values[before_transpose(position)]).collect(),
            statistics: Statistics::of(values, count),
            non_finite: values.iter().filter(|value| !value.is_finite()).count(),
        }
    }

    /// Turns the fingerprint of integers into that of the floats that they stand for, with one scale for all.
    pub fn dequantize(&mut self, quantization: &Quantization) {
        let scale = f64::from(quantization.scales[0]);
        let zero_point = quantization.zero_points[0] as f64;
        let real = |integer: f64| (integer - zero_point) * scale;
        for value in self.sample.iter_mut().chain(&mut self.transposed_sample) {
            *value = real(f64::from(*value)) as f32;
        }
        let Statistics { least, greatest, mean, root_mean_square } = self.statistics;
        let mean_square = root_mean_square * root_mean_square - 2.0 * zero_point * mean + zero_point * zero_point;
        self.statistics = Statistics {
            least: real(least),
            greatest: real(greatest),
            mean: real(mean),
            root_mean_square: mean_square.max(0.0).sqrt() * scale,
        };
        self.dtype = DType::F32;
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The relative error of the statistics. It is small for the same elements in any order.
    pub fn gap(&self, other: &Self) -> f64 {
        let figures = self.statistics.figures();
        let scale = figures.iter().fold(f64::MIN_POSITIVE, |largest, figure| figure.abs().max(largest));
        let gaps = figures.iter().zip(other.statistics.figures()).map(|(ours, theirs)| (ours - theirs).abs() / scale);
        gaps.fold(if self.non_finite == other.non_finite { 0.0 } else { 1.0 }, f64::max)
    }

    /// The relative error with the elements of both in the order that they have. It is at most 1.
    pub fn distance(&self, other: &Self) -> f64 {
        self.bounded(other, relative_error(&self.sample, &other.sample))
    }

    /// The relative error if one has its channels first and the other last. It is 1 if their shapes rule that out.
    pub fn transposed_distance(&self, other: &Self) -> f64 {
        let mut error = 1f64;
        if has_channels_moved_last(&other.shape, &self.shape) {
            error = error.min(relative_error(&self.sample, &other.transposed_sample));
        }
        if has_channels_moved_last(&self.shape, &other.shape) {
            error = error.min(relative_error(&self.transposed_sample, &other.sample));
        }
        self.bounded(other, error)
    }

    /// The samples' error, raised to that of the statistics and capped at 1.
    fn bounded(&self, other: &Self, sample_error: f64) -> f64 {
        sample_error.min(1.0).max(self.gap(other).min(1.0))
    }

    /// Whether it could hardly have its values by chance.
    pub fn is_telling(&self) -> bool {
        let is_varied = self.count() == 1 || self.statistics.least < self.statistics.greatest;
        let is_round = |x: &f32| x.fract() == 0.0 || !x.is_finite();
        self.dtype.is_float() && is_varied && !self.sample.iter().all(is_round)
    }
}

/// Whether the shape `last` is `first` with its second axis moved to the end.
fn has_channels_moved_last(first: &[usize], last: &[usize]) -> bool {
    first.len() > 2 && [&first[..1], &first[2..], &first[1..2]].concat() == last
}

/// The norm of the difference, relative to the norm of `expected`.
fn relative_error(expected: &[f32], actual: &[f32]) -> f64 {
    let unmasked = |x: &f32| if x.abs() < MASK_MAGNITUDE { f64::from(*x) } else { 0.0 };
    let mut error_squares = 0.0;
    let mut expected_squares = f64::MIN_POSITIVE;
    for (wanted, got) in expected.iter().map(unmasked).zip(actual.iter().map(unmasked)) {
        error_squares += (wanted - got) * (wanted - got);
        expected_squares += wanted * wanted;
    }
    (error_squares / expected_squares).sqrt()
}

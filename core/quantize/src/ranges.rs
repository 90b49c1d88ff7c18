//! What calibration keeps of a tensor, and the range, scale and zero point that follow from it.

use tensorlathe_ir::{DType, Quantization};

use crate::Method;

pub const BINS: usize = 2048;
/// The search for the least squared error tries this many places for an end, each this share of the one before.
const CANDIDATES: i32 = 96;
const SHRINKAGE: f32 = 0.97;

/// The two ends of a range, as indices into it.
const LOW: usize = 0;
const HIGH: usize = 1;

#[derive(Clone, Default)]
pub struct Statistics {
    /// The least and the greatest value, with zero among them.
    pub extremes: [f32; 2],
    /// The mean of each sample's least value, and of its greatest.
    pub means: [f64; 2],
    /// Between the extremes. Zeros are left out, since every quantization has them.
    pub histogram: Vec<u64>,
}

impl Statistics {
    /// Takes in the least and the greatest value of one sample, of `sample_count` in all.
    pub fn add_extremes(&mut self, low: f32, high: f32, sample_count: usize) {
        self.extremes[LOW] = self.extremes[LOW].min(low);
        self.extremes[HIGH] = self.extremes[HIGH].max(high);
        self.means[LOW] += f64::from(low) / sample_count as f64;
        self.means[HIGH] += f64::from(high) / sample_count as f64;
    }

    pub fn bin_width(&self) -> f32 {
        (self.extremes[HIGH] - self.extremes[LOW]) / BINS as f32
    }

    fn lower_edge(&self, bin: usize) -> f32 {
        self.extremes[LOW] + self.bin_width() * bin as f32
    }

    /// The range that `method` chooses for activations of `dtype`. It holds zero.
    pub fn range(&self, method: Method, percentile: f64, dtype: DType) -> [f32; 2] {
        let [low, high] = match method {
            Method::Auto | Method::MinMax => self.extremes,
            Method::Average => self.means.map(|mean| mean as f32),
            Method::Percentile => self.percentile_range(percentile),
            Method::Mse => self.least_squares_range(dtype),
        };
        // Sixteen bits can spare one for the values that calibration has not seen.
        let headroom = if dtype == DType::I16 { 2.0 } else { 1.0 };
        [headroom * low.min(0.0), headroom * high.max(0.0)]
    }

    fn percentile_range(&self, percentile: f64) -> [f32; 2] {
        let most_clipped = self.histogram.iter().sum::<u64>() as f64 * (1.0 - percentile / 100.0);
        let bins_below = bins_holding(self.histogram.iter(), most_clipped);
        let bins_above = bins_holding(self.histogram.iter().rev(), most_clipped);
        [self.lower_edge(bins_below), self.lower_edge(BINS - bins_above)]
    }

    /// The range with the least `squared_error`. It moves one end at a time, with the other held.
    fn least_squares_range(&self, dtype: DType) -> [f32; 2] {
        let mut best = self.extremes;
        for end in [HIGH, LOW, HIGH] {
            let candidates = (0..CANDIDATES).map(|step| {
                let mut range = best;
                range[end] = self.extremes[end] * SHRINKAGE.powi(step);
                (self.squared_error(range, dtype), range)
            });
            if let Some((_, range)) = candidates.min_by(|(a, _), (b, _)| a.total_cmp(b)) {
                best = range;
            }
        }
        best
    }

    /// The squared error that clipping to a range and rounding within it leave together.
    fn squared_error(&self, [low, high]: [f32; 2], dtype: DType) -> f64 {
        // This is the variance of an error that is spread evenly over one step.
        let rounding = f64::from(quantization([low, high], dtype).scales[0]).powi(2) / 12.0;
        let mut error = 0.0;
        for (bin, &count) in self.histogram.iter().enumerate().filter(|(_, count)| **count > 0) {
            let centre = self.lower_edge(bin) + self.bin_width() / 2.0;
            let clipped_by = (low - centre).max(centre - high).max(0.0);
            error += count as f64 * (rounding + f64::from(clipped_by).powi(2));
        }
        error
    }
}

/// How many of the first bins hold no more than `most` values together.
fn bins_holding<'a>(counts: impl Iterator<Item = &'a u64>, most: f64) -> usize {
    let mut bins = 0;
    let mut total = 0;
    for count in counts {
        total += count;
        if total as f64 > most {
            break;
        }
        bins += 1;
    }
    bins
}

/// The scale and zero point that span a range, which must hold zero. For `int16` they are symmetric.
pub fn quantization([low, high]: [f32; 2], dtype: DType) -> Quantization {
    // A range without width would give a scale of zero.
    let [low, high] = if high - low > 1e-12 { [low, high].map(f64::from) } else { [0.0, 1.0] };
    if dtype == DType::I16 {
        return Quantization::single(dtype, (high.max(-low) / f64::from(i16::MAX)) as f32, 0);
    }
    let steps = f64::from(u8::MAX);
    let scale = (high - low) / steps;
    let (least_integer, _) = dtype.range();
    let zero_point = least_integer + (-low / scale).round().clamp(0.0, steps);
    Quantization::single(dtype, scale as f32, zero_point as i64)
}

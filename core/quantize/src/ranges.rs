//! What calibration keeps of a tensor, and the range and the grid that follow from it.

use tensorlathe_ir::{DType, Quantization};

use crate::Method;

pub const BINS: usize = 2048;

#[derive(Clone, Default)]
pub struct Statistics {
    /// The least and the greatest value, with zero among them.
    pub extremes: [f32; 2],
    /// The mean of each sample's least value, and of its greatest.
    pub means: [f64; 2],
    /// Between the extremes. Zeros are left out, since every grid has them.
    pub histogram: Vec<u64>,
}

impl Statistics {
    pub fn width(&self) -> f32 {
        (self.extremes[1] - self.extremes[0]) / BINS as f32
    }

    fn edge(&self, bin: usize) -> f32 {
        self.extremes[0] + self.width() * bin as f32
    }

    pub fn range(&self, method: Method, percentile: f64, dtype: DType) -> [f32; 2] {
        let [low, high] = match method {
            Method::Auto | Method::MinMax => self.extremes,
            Method::Average => self.means.map(|own| own as f32),
            Method::Percentile => {
                let most = self.histogram.iter().sum::<u64>() as f64 * (1.0 - percentile / 100.0);
                [
                    self.edge(outside(self.histogram.iter(), most)),
                    self.edge(BINS - outside(self.histogram.iter().rev(), most)),
                ]
            }
            Method::Mse => self.least_squares(dtype),
        };
        // Sixteen bits can spare one for the values that calibration has not seen.
        [low.min(0.0), high.max(0.0)].map(|end| if dtype == DType::I16 { 2.0 * end } else { end })
    }

    /// The range for which clipping and rounding together leave the least squared error.
    fn least_squares(&self, dtype: DType) -> [f32; 2] {
        let error = |range: &[f32; 2]| {
            let rounding = f64::from(quantization(*range, dtype).scales[0]).powi(2) / 12.0;
            let each = self.histogram.iter().enumerate().filter(|(_, count)| **count > 0).map(|(bin, &count)| {
                let x = self.edge(bin) + self.width() / 2.0;
                count as f64 * (rounding + f64::from((range[0] - x).max(x - range[1]).max(0.0)).powi(2))
            });
            each.sum::<f64>()
        };
        let mut best = self.extremes;
        for end in [1, 0, 1] {
            let tried = (0..96).map(|step| {
                let mut range = best;
                range[end] = self.extremes[end] * 0.97f32.powi(step);
                (error(&range), range)
            });
            best = tried.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(best, |own| own.1);
        }
        best
    }
}

/// How many of the first bins hold no more than `most` values.
fn outside<'a>(counts: impl Iterator<Item = &'a u64>, most: f64) -> usize {
    let sums = counts.scan(0, |sum, count| {
        *sum += count;
        Some(*sum)
    });
    sums.take_while(|&sum| sum as f64 <= most).count()
}

/// The grid that spans a range, which must hold zero. That of `int16` is symmetric.
pub fn quantization([low, high]: [f32; 2], dtype: DType) -> Quantization {
    let [low, high] = if high - low > 1e-12 { [low, high].map(f64::from) } else { [0.0, 1.0] };
    if dtype == DType::I16 {
        return Quantization::single(dtype, (high.max(-low) / 32767.0) as f32, 0);
    }
    let scale = (high - low) / 255.0;
    Quantization::single(dtype, scale as f32, (dtype.range().0 + (-low / scale).round().clamp(0.0, 255.0)) as i64)
}

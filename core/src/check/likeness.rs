//! Compares the weights of two products, output channel by output channel, allowing for what quantization rounds off.

use tensorlathe_ir::{DType, Quantization, Result, Tensor};

use crate::products::Weights;

/// The relative error of a weight that is stored in 16 bits.
const HALF_ROUNDING: f64 = 4e-3;
/// The distance between the smallest `float16` numbers.
const HALF_STEP: f64 = 6e-8;
/// A channel's gain is at least this far from 1 before it counts.
const LEAST_GAIN_ERROR: f64 = 0.03;
/// It is also this many standard errors away.
const STANDARD_ERRORS: f64 = 6.0;
/// What is left of a channel after its gain is taken out, relative to its size, if it has other weights altogether.
const DISTORTION: f64 = 0.25;
/// A layer is no longer the same layer if more than one in so many channels have other weights.
const DISTORTED_ONE_IN: usize = 4;

/// How the weights of the second model's product compare with the first's.
#[derive(Clone, Copy, PartialEq)]
pub enum Likeness {
    Identical,
    /// No weight is further off than rounding takes it.
    Rounded,
    Altered(Alteration),
    /// They differ in a way that a converter may have meant, such as a factor for each input channel.
    Unlike,
}

/// Some output channels of a layer have been scaled, zeroed or replaced.
#[derive(Clone, Copy, PartialEq)]
pub struct Alteration {
    pub altered_channels: usize,
    pub channels: usize,
    /// The least and the greatest factor by which one was multiplied. A replaced channel has 0.
    pub gains: [f64; 2],
}

impl Alteration {
    /// Whether one of the two could make up for the other, which takes a gain above 1 and a gain below it.
    pub fn may_cancel(&self, other: &Self) -> bool {
        self.gains[0].min(other.gains[0]) < 1.0 && self.gains[1].max(other.gains[1]) > 1.0
    }
}

/// A product's weights, with a factor for each channel from the ops that scale its result.
pub struct Scaled<'a> {
    pub weights: Weights<'a>,
    pub factors: &'a [f64],
}

/// One output channel's weights.
struct Channel {
    values: Vec<f64>,
    /// The distance between the numbers that the file can hold for them.
    step: f64,
}

impl Scaled<'_> {
    fn quantization(&self) -> Option<&Quantization> {
        self.weights.constant.stored_form()?.quantization.as_ref()
    }

    fn step(&self, column: usize) -> f64 {
        let constant = self.weights.constant;
        let Some(Quantization { scales, axis, .. }) = self.quantization() else {
            return if constant.dtype().is_float() { HALF_STEP } else { 1.0 };
        };
        let is_by_channel = scales.len() == self.weights.columns && *axis + 1 == constant.shape().len();
        f64::from(if is_by_channel { scales[column] } else { scales.iter().copied().fold(0.0, f32::max) })
    }

    fn channel(&self, floats: &Tensor, column: usize) -> Channel {
        let floats: &[f32] = floats.words();
        let factor = self.factors[column];
        let value = |row: usize| f64::from(floats[self.weights.position(row, column)]) * factor;
        Channel { values: (0..self.weights.rows).map(value).collect(), step: self.step(column) * factor.abs() }
    }

    pub fn likeness(&self, other: &Scaled) -> Result<Likeness> {
        // An integer product's scales come after it, and need not be constants.
        if self.weights.constant.dtype().is_float() != other.weights.constant.dtype().is_float() {
            return Ok(Likeness::Unlike);
        }
        let ours = self.weights.constant.tensor()?.cast(DType::F32)?;
        let theirs = other.weights.constant.tensor()?.cast(DType::F32)?;
        if self.factors == other.factors && ours.bytes() == theirs.bytes() {
            return Ok(Likeness::Identical);
        }
        // Weights that have been rounded to one grid have no excuse for differing.
        let share_grid = self.quantization().is_some() && self.quantization() == other.quantization();
        let mut tally = Tally::default();
        for column in 0..self.weights.columns {
            let expected = self.channel(&ours, column);
            let actual = other.channel(&theirs, column);
            let step = if share_grid && expected.step == actual.step { 0.0 } else { expected.step.max(actual.step) };
            tally.add(&expected.values, &actual.values, step);
        }
        Ok(tally.likeness(self.weights.columns))
    }
}

/// What has been found in the channels so far.
#[derive(Default)]
struct Tally {
    is_past_rounding: bool,
    /// The gain of each altered channel.
    gains: Vec<f64>,
    distorted_channels: usize,
}

impl Tally {
    /// Either channel may have been rounded to multiples of `step`.
    fn add(&mut self, expected: &[f64], actual: &[f64], step: f64) {
        let elements = || expected.iter().copied().zip(actual.iter().copied());
        let is_off = |(wanted, got): (f64, f64)| (wanted - got).abs() > 1.01 * step + HALF_ROUNDING * wanted.abs();
        if !elements().any(is_off) {
            return;
        }
        self.is_past_rounding = true;

        let rows = expected.len() as f64;
        let squares: f64 = expected.iter().map(|wanted| wanted * wanted).sum::<f64>().max(f64::MIN_POSITIVE);
        let gain = elements().map(|(wanted, got)| wanted * got).sum::<f64>() / squares;
        let residual = (elements().map(|(wanted, got)| (got - gain * wanted).powi(2)).sum::<f64>() / rows).sqrt();
        if residual > step + DISTORTION * (squares / rows).sqrt() {
            self.distorted_channels += 1;
            self.gains.push(0.0);
            return;
        }
        // Weights below a step may all be rounded to 0, which lowers the gain without any fault.
        let lost: f64 = expected.iter().filter(|wanted| wanted.abs() < step).map(|wanted| wanted * wanted).sum();
        let noise = (2.0 * step + STANDARD_ERRORS * residual) / squares.sqrt();
        if (gain - 1.0).abs() > LEAST_GAIN_ERROR + noise + lost / squares {
            self.gains.push(gain);
        }
    }

    fn likeness(&self, channels: usize) -> Likeness {
        if !self.is_past_rounding {
            return Likeness::Rounded;
        }
        if self.gains.is_empty() || self.distorted_channels * DISTORTED_ONE_IN > channels {
            return Likeness::Unlike;
        }
        let least = self.gains.iter().copied().fold(f64::MAX, f64::min);
        let greatest = self.gains.iter().copied().fold(f64::MIN, f64::max);
        Likeness::Altered(Alteration { altered_channels: self.gains.len(), channels, gains: [least, greatest] })
    }
}

//! Reads the scaling off the range that a quantized input can hold, which is that of the pictures it was calibrated on.

use tensorlathe_data::{Scaling, ScalingHint};
use tensorlathe_ir::Quantization;

/// The pictures of a calibration may lack black and white, but they cover at least this share of the levels.
const LEAST_COVERAGE: f32 = 0.75;
/// The rounding of the zero point may move a range by this share of its width, with room to spare.
const SLACK: f32 = 0.03;

#[derive(Clone, Copy)]
struct Range {
    least: f32,
    most: f32,
}

impl Range {
    fn held_by(quantization: &Quantization) -> Self {
        let real = |integer: f64| (integer - quantization.zero_points[0] as f64) as f32 * quantization.scales[0];
        let (lowest, highest) = quantization.dtype.range();
        Self { least: real(lowest), most: real(highest) }
    }

    /// From black in the channel where that is least, to white where that is greatest.
    fn given_by(hint: &ScalingHint) -> Self {
        let mut range = Self { least: f32::MAX, most: f32::MIN };
        for (mean, std) in hint.mean.iter().cycle().zip(hint.std.iter().cycle()).take(3) {
            range.least = range.least.min(-mean / std);
            range.most = range.most.max((255.0 - mean) / std);
        }
        range
    }

    fn width(self) -> f32 {
        self.most - self.least
    }

    /// The least range about 0 that holds this one.
    fn symmetric(self) -> Self {
        let most = self.most.max(-self.least);
        Self { least: -most, most }
    }

    fn holds(self, other: Self) -> bool {
        let slack = SLACK * self.width();
        other.least >= self.least - slack && other.most <= self.most + slack
    }

    /// Whether calibration on pictures of this range can give the range `found`.
    fn may_calibrate_to(self, found: Self) -> bool {
        self.holds(found) && found.width() >= LEAST_COVERAGE * self.width()
    }
}

pub fn hint(quantization: &Quantization, channels: usize) -> Option<ScalingHint> {
    let held = Range::held_by(quantization);
    let (lowest, _) = quantization.dtype.range();
    let may_be_symmetric = lowest < 0.0 && quantization.zero_points[0] == 0;
    // A symmetric quantizer gives pictures from 0 to 1 the same range as those from -1 to 1. It leaves the lowest
    // integer unused, and so it can be told from another that found pictures from -1 to 1.
    let uses_all_bytes = (127.25..129.0).contains(&quantization.scales[0].recip());
    if may_be_symmetric && !uses_all_bytes && (Range { least: -1.0, most: 1.0 }).may_calibrate_to(held) {
        return None;
    }

    let rounded = |bound: f32| (bound * 100.0).round() / 100.0 + 0.0;
    let reason = format!("its input's scale covers {} to {}", rounded(held.least), rounded(held.most));
    let candidates = candidates(&reason, channels);
    let as_it_is = |hint: &&ScalingHint| Range::given_by(hint).may_calibrate_to(held);
    let made_symmetric =
        |hint: &&ScalingHint| may_be_symmetric && Range::given_by(hint).symmetric().may_calibrate_to(held);
    candidates.iter().find(as_it_is).or_else(|| candidates.iter().find(made_symmetric)).cloned()
}

/// The scalings that are in use.
fn candidates(reason: &str, channels: usize) -> Vec<ScalingHint> {
    let named = Scaling::ALL.into_iter().filter(|scaling| scaling.mean().len() <= channels);
    let mut candidates: Vec<ScalingHint> = named.map(|scaling| ScalingHint::new(scaling, reason.into())).collect();
    for (mean, std) in [(127.5, 255.0), (128.0, 1.0)] {
        candidates.push(ScalingHint { mean: vec![mean], std: vec![std], reason: reason.into() });
    }
    candidates
}

/// Whether the input holds all the numbers that a scaling gives.
pub fn can_hold(quantization: &Quantization, hint: &ScalingHint) -> bool {
    Range::held_by(quantization).holds(Range::given_by(hint))
}

//! Reads the scaling off a rescaling or a normalization at the start of a model, whether it is a layer or plain ops.

use tensorlathe_data::{Scaling, ScalingHint};

use super::stem::Affine;

/// The first step after which the arithmetic is a known way of preparing a picture decides.
pub fn hint(steps: &[Affine]) -> Option<ScalingHint> {
    let scaling = steps.iter().find_map(|&step| prepared_from(step))?;
    Some(ScalingHint::new(scaling, "it starts by rescaling its input from that range".into()))
}

/// The only scaling of the input for which this function makes sense.
fn prepared_from(Affine { factor, offset }: Affine) -> Option<Scaling> {
    // This is the input that becomes 0.
    let origin = -offset / factor;
    let is_about = |number: f64, wanted: f64| (number / wanted - 1.0).abs() < 0.02;

    // The divisor is 255, half of that, or the deviation of the levels.
    let divides_levels = (25.0..300.0).contains(&factor.recip()) && (0.0..255.0).contains(&origin);
    let centres_levels = is_about(factor, 1.0) && (60.0..200.0).contains(&origin);
    if divides_levels || centres_levels {
        return Some(Scaling::ZeroTo255);
    }

    let restores_levels = is_about(factor, 255.0) && (0.0..0.7).contains(&origin);
    let centres_shares = (is_about(factor, 1.0) || is_about(factor, 2.0)) && (0.35..0.6).contains(&origin);
    let standardizes_shares = (2.8..7.0).contains(&factor) && (0.1..0.7).contains(&origin);
    if restores_levels || centres_shares || standardizes_shares {
        return Some(Scaling::ZeroToOne);
    }

    let undoes_centring = is_about(origin, -1.0) && (is_about(factor, 0.5) || is_about(factor, 127.5));
    undoes_centring.then_some(Scaling::MinusOneToOne)
}

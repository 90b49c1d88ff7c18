//! Reads the scaling off a model's metadata, as its reader shows it.

use tensorlathe_data::{Scaling, ScalingHint};

const REASON: &str = "its metadata says so";

pub fn hint(metadata: &[(String, String)], channels: usize) -> Option<ScalingHint> {
    let text_of = |wanted: &str| {
        let (_, text) = metadata.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted))?;
        Some(text.to_ascii_lowercase())
    };
    // These are TFLite's `NormalizationOptions`.
    if let Some(mean) = text_of("input mean").and_then(|text| numbers(&text, channels))
        && let Some(std) = text_of("input std").and_then(|text| numbers(&text, channels))
        && std.iter().all(|&deviation| deviation > 0.0)
    {
        return Some(ScalingHint { mean, std, reason: REASON.into() });
    }
    // See <https://onnx.ai/onnx/repo-docs/MetadataProps.html>.
    let scaling = match text_of("Image.NominalPixelRange").as_deref() {
        Some("nominalrange_0_255") => Some(Scaling::ZeroTo255),
        Some("normalized_0_1") => Some(Scaling::ZeroToOne),
        Some("normalized_1_1") => Some(Scaling::MinusOneToOne),
        _ => None,
    };
    Some(ScalingHint::new(scaling?, REASON.into()))
}

/// A list such as `[127.5]`, with one number or one for each channel. Equal numbers become one.
fn numbers(text: &str, channels: usize) -> Option<Vec<f32>> {
    let mut numbers = Vec::new();
    for word in text.trim_matches(['[', ']']).split(',') {
        numbers.push(word.trim().parse::<f32>().ok().filter(|number| number.is_finite())?);
    }
    if numbers.iter().all(|&number| number == numbers[0]) {
        numbers.truncate(1);
    }
    (numbers.len() == 1 || numbers.len() == channels).then_some(numbers)
}

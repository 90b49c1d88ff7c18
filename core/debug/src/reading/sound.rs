//! Reads a long vector as sound.

use tensorlathe_data::sound::data_url;
use tensorlathe_ir::{DType, Result, Tensor};

use super::Reading;
use super::scene::Scene;
use crate::feed::batch::Medium;

/// A shorter vector would be a click.
const LEAST_SAMPLES: usize = 2000;
/// A longer one is cut, to keep its URL small.
const MOST_SAMPLES: usize = 1 << 22;
/// Sound that a model makes may overshoot full scale a little.
const LOUDEST: f64 = 2.0;
/// Sound swings about 0. Its mean is at most this share of its root mean square.
const MOST_OFFSET: f64 = 0.3;
/// Neighbouring samples of speech or music are at least this strongly correlated, and those of an embedding are not.
const LEAST_CORRELATION: f64 = 0.4;
const SOUND_WORDS: [&str; 4] = ["audio", "wav", "speech", "sound"];
/// The rate of most speech synthesizers, in hertz.
const ASSUMED_RATE: u32 = 22_050;

/// The elements as samples from -1 to 1.
fn samples_of(tensor: &Tensor) -> Vec<f64> {
    let full_scale = if tensor.dtype() == DType::I16 { 32768.0 } else { 1.0 };
    tensor.to_floats().into_iter().map(|sample| sample / full_scale).collect()
}

/// A data URL and a caption. `about` is what the caption says after the length and the rate.
pub fn playable(tensor: &Tensor, rate: u32, about: &str) -> Result<(String, String)> {
    let samples = samples_of(tensor);
    let kept = &samples[..samples.len().min(MOST_SAMPLES)];
    let start = if kept.len() < samples.len() { "The first " } else { "" };
    let caption = format!("{start}{:.2} s at {rate} Hz{about}", kept.len() as f64 / f64::from(rate));
    Ok((data_url(kept, rate)?, caption))
}

pub fn reading(scene: &Scene, vector: &Tensor) -> Result<Reading> {
    let (rate, about) = rate_of(scene);
    let (url, caption) = playable(vector, rate, about)?;
    Ok(Reading::Sound { url, caption: scene.caption(&caption) })
}

/// Whether the vector called `name` looks like sound.
pub fn is_sound(scene: &Scene, name: &str, vector: &Tensor) -> bool {
    if vector.count() < LEAST_SAMPLES || !(vector.dtype().is_float() || vector.dtype() == DType::I16) {
        return false;
    }
    let samples = samples_of(vector);
    let energy: f64 = samples.iter().map(|sample| sample * sample).sum();
    let is_centred = samples.iter().sum::<f64>().abs() <= MOST_OFFSET * (energy * samples.len() as f64).sqrt();
    let is_in_range = samples.iter().all(|sample| sample.abs() <= LOUDEST);
    let is_smooth = samples.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() > LEAST_CORRELATION * energy;
    let is_named_so = SOUND_WORDS.iter().any(|word| name.to_lowercase().contains(word));
    let follows_input = scene.sample.is_some_and(|input| !input.is_picture() && input.tensor.count() == samples.len());
    is_centred && is_in_range && (is_smooth || is_named_so || follows_input)
}

/// The rate to play at, and words that say where it comes from.
fn rate_of(scene: &Scene) -> (u32, &'static str) {
    let metadata = &scene.setting.model.source.metadata;
    let stored = metadata.iter().find(|(key, _)| key == "sample_rate").and_then(|(_, rate)| rate.parse::<u16>().ok());
    match (scene.medium(), scene.setting.sample_rate, stored) {
        (Some(&Medium::Sound { rate }), ..) => (rate, ", the input's rate"),
        (_, Some(rate), _) if rate > 0 => (rate, ""),
        (.., Some(rate)) if rate > 0 => (rate.into(), ", as the model's metadata says"),
        _ => (ASSUMED_RATE, ", which is a guess, since the model does not give its rate"),
    }
}

//! The settings by which pictures become an input.

use serde::{Deserialize, Serialize};

/// How a picture gets the input's proportions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fit {
    #[default]
    Stretch,
    /// About its centre.
    Crop,
}

/// How pictures become a float input: `(pixel - mean) / std`, with pixels from 0 to 255.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Images {
    pub fit: Fit,
    /// The height and the width, where the input leaves them free. By default a picture keeps its own.
    pub size: Option<[u32; 2]>,
    /// One number, or one for each channel in the input's order.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    /// Whether the input's channels are blue, green and red, in that order.
    pub bgr: bool,
}

impl Default for Images {
    fn default() -> Self {
        Self { fit: Fit::Stretch, size: None, mean: vec![0.0], std: vec![255.0], bgr: false }
    }
}

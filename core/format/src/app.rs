//! What a conversion tells an app about the model: its purpose, its classes and how it takes pictures.

use serde::{Deserialize, Serialize};
pub use tensorlathe_passes::pictures::{PictureInput, PictureScaling, picture_input};

/// What a result is to say of itself, and how it is to take pictures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AppOptions {
    /// What the model is for.
    pub description: Option<String>,
    /// The names of its classes, from class 0 on.
    pub labels: Vec<String>,
    /// How the source takes its pictures. That is recorded in the result, or with `pixels` computed by it.
    pub scaling: Option<PictureScaling>,
    /// Makes the result take a picture's levels in this type, from 0 to 255 and with red first.
    pub pixels: Option<PixelType>,
}

/// The type of an input that takes a picture's levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PixelType {
    /// Bytes, as cameras and decoders give them.
    Uint8,
    /// The same numbers as floats.
    Float32,
}

impl AppOptions {
    /// Whether any option is set.
    #[doc(hidden)]
    pub fn is_asked(&self) -> bool {
        self.description.is_some() || !self.labels.is_empty() || self.scaling.is_some() || self.pixels.is_some()
    }

    /// The scaling that the result computes itself.
    #[doc(hidden)]
    pub fn scaling_inside(&self) -> Option<PictureScaling> {
        self.pixels.map(|_| self.scaling.clone().unwrap_or_default())
    }

    /// The scaling that the result leaves to the app, if that is known.
    #[doc(hidden)]
    pub fn scaling_left(&self) -> Option<PictureScaling> {
        match self.pixels {
            Some(_) => Some(PictureScaling { mean: vec![0.0], std: vec![1.0], bgr: false }),
            None => self.scaling.clone(),
        }
    }
}

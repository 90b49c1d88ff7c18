//! Whether a model takes pictures, and how it would have them scaled.

use tensorlathe_data::{Images, ScalingHint};

use super::Model;
use super::scaling::{Suggestion, picture_input};

impl Model {
    /// Whether an input has the shape of a picture.
    #[doc(hidden)]
    #[inline(never)]
    pub fn takes_pictures(&self) -> bool {
        picture_input(&self.lowered).is_some()
    }

    /// The scaling that the model suggests, if anything in it does.
    #[doc(hidden)]
    #[inline(never)]
    pub fn scaling_hint(&self) -> Option<ScalingHint> {
        Some(Suggestion::of(&self.source, &self.lowered)?.hint)
    }

    /// Sentences with the flags to use, if the model suggests another scaling than that of `images`.
    #[doc(hidden)]
    #[inline(never)]
    pub fn scaling_warning(&self, images: &Images) -> Option<String> {
        Suggestion::of(&self.source, &self.lowered)?.warning(images)
    }
}

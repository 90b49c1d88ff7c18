//! What the user has chosen in the Convert tab.

use serde::de::DeserializeOwned;
use tensorlathe_quantize::{Io, Mode, Recipe};
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{Convert, Overview};

use crate::state::targets;

/// Which precisions the host lets the user choose.
#[derive(Clone, Copy, PartialEq)]
pub struct Allowed {
    pub original: bool,
    pub quantized: bool,
}

/// A recipe as it was loaded.
#[derive(Clone, PartialEq)]
pub struct RecipeFile {
    pub name: String,
    pub recipe: Recipe,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The target and its options.
    pub target: Convert,
    /// The fields below count only if this holds, and the target can be quantized.
    pub wants_quantizing: bool,
    pub recipe: Recipe,
    pub recipe_file: Option<RecipeFile>,
    /// The samples to calibrate on.
    pub data: Option<FileEntries>,
}

impl Settings {
    pub fn new(overview: &Overview, allowed: Allowed) -> Self {
        let format = if allowed.original {
            targets::default_for_converting(overview)
        } else {
            targets::default_for_quantizing(overview)
        };
        let target = Convert::new(format);
        Self { target, wants_quantizing: false, recipe: Recipe::default(), recipe_file: None, data: None }
    }

    /// The mode to quantize in, or `None` to keep the model's types.
    pub fn precision(&self, overview: &Overview, allowed: Allowed) -> Option<Mode> {
        let can_quantize = targets::listing_of(overview, self.target.to).is_some_and(|target| target.can_quantize);
        let is_wanted = self.wants_quantizing || !allowed.original;
        (is_wanted && allowed.quantized && can_quantize).then_some(self.recipe.mode)
    }

    pub fn set_precision(&mut self, precision: Option<Mode>) {
        self.wants_quantizing = precision.is_some();
        if let Some(mode) = precision.filter(|&mode| mode != self.recipe.mode) {
            self.recipe.mode = mode;
            // Float is the one type of inputs and outputs that every mode has.
            self.recipe.io = Io::Float;
        }
    }

    /// Takes over a saved recipe, with its target if it has one.
    pub fn load(&mut self, file: RecipeFile) {
        if let Some(saved) = &file.recipe.target
            && let Some(format) = from_name(&saved.format)
        {
            self.target = Convert {
                opset: saved.opset,
                layout: saved.layout.as_deref().and_then(from_name),
                fuse_lstm: saved.fuse_lstm.then_some(true),
                ..Convert::new(format)
            };
        }
        self.wants_quantizing = true;
        self.recipe = file.recipe.clone();
        self.recipe_file = Some(file);
    }
}

/// The variant of an enum that is stored under this name.
fn from_name<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_wasm_bindgen::from_value(name.into()).ok()
}

//! What the user has chosen in the Convert tab.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use tensorlathe_core::{PixelType, Profile};
use tensorlathe_quantize::{ByteSize, Io, Mode, Recipe};
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{Convert, Overview};

use crate::bridge::files;
use crate::state::targets;

/// Which precisions the host lets the user choose.
#[derive(Clone, Copy, PartialEq)]
pub struct Allowed {
    pub original: bool,
    pub quantized: bool,
}

/// How the user wants the model quantized.
#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    Mode(Mode),
    /// The best mix of precisions that fits a size.
    Size,
}

/// A recipe as it was loaded.
#[derive(Clone, PartialEq)]
pub struct RecipeFile {
    pub name: String,
    pub recipe: Recipe,
}

/// A file of labels as it was read. One that holds none stays, so that the user is told so.
#[derive(Clone, PartialEq)]
pub struct LabelsFile {
    pub name: String,
    pub names: Vec<String>,
}

/// What the result is to tell an app. The scaling of pictures is among the settings that running shares.
#[derive(Clone, Default, PartialEq)]
pub struct ForApp {
    /// The other fields count only if this holds.
    pub is_wanted: bool,
    pub description: String,
    pub labels: Option<LabelsFile>,
    pub pixels: Option<PixelType>,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The target and its options.
    pub target: Convert,
    /// The keys of the signatures to write beside the open one.
    pub signatures: Vec<String>,
    pub app: ForApp,
    /// The least and the greatest of free sizes, for a target that takes those.
    pub bounds: BTreeMap<String, (i64, i64)>,
    /// The fields below count only if this holds, and the target can be quantized.
    pub wants_quantizing: bool,
    pub recipe: Recipe,
    pub recipe_file: Option<RecipeFile>,
    /// The size that was last asked for, or else one to start from.
    last_size: ByteSize,
    /// The samples to calibrate on.
    pub data: Option<FileEntries>,
}

impl Settings {
    pub fn new(overview: &Overview, model_files: &FileEntries, allowed: Allowed) -> Self {
        let format = if allowed.original {
            targets::default_for_converting(overview)
        } else {
            targets::default_for_quantizing(overview)
        };
        let target = Convert::new(targets::default_for_language(overview).unwrap_or(format));
        let last_size = size_to_start_from(files::total_bytes(model_files));
        Self {
            target,
            signatures: vec![],
            app: ForApp::default(),
            bounds: BTreeMap::new(),
            wants_quantizing: false,
            recipe: Recipe::default(),
            recipe_file: None,
            last_size,
            data: None,
        }
    }

    /// An edit may have taken the chosen target off the list, and a target may lack the mode that was chosen for another.
    pub fn fitted_to(&self, overview: &Overview) -> Self {
        let mut settings = self.clone();
        if targets::offered(overview).all(|target| target.format != self.target.to) {
            settings.target = Convert::new(targets::default_for_converting(overview));
        }
        let listing = targets::listing_of(overview, settings.target.to);
        if listing.is_some_and(|target| target.can_quantize && !target.takes_mode(self.recipe.mode)) {
            settings.recipe.io = Io::Float;
            settings.recipe.set_mode(Mode::Int8Weights);
        }
        settings
    }

    /// How to quantize, or `None` to keep the model's types.
    pub fn precision(&self, overview: &Overview, allowed: Allowed) -> Option<Aim> {
        let can_quantize = targets::listing_of(overview, self.target.to).is_some_and(|target| target.can_quantize);
        let is_wanted = self.wants_quantizing || !allowed.original;
        let is_of_graph = !targets::is_for_language(overview, self.target.to);
        (is_wanted && allowed.quantized && can_quantize && is_of_graph).then_some(self.aim())
    }

    fn aim(&self) -> Aim {
        if self.recipe.max_size.is_some() { Aim::Size } else { Aim::Mode(self.recipe.mode) }
    }

    pub fn set_precision(&mut self, precision: Option<Aim>) {
        self.wants_quantizing = precision.is_some();
        let Some(aim) = precision.filter(|&aim| aim != self.aim()) else { return };
        self.last_size = self.recipe.max_size.take().unwrap_or(self.last_size);
        // Float is the one type of inputs and outputs that every mode has.
        self.recipe.io = Io::Float;
        match aim {
            Aim::Mode(mode) => self.recipe.set_mode(mode),
            Aim::Size => {
                self.recipe.set_mode(Mode::Int4);
                self.recipe.max_size = Some(self.last_size);
                self.recipe.min_snr = None;
            }
        }
        self.suit_io_to_npu();
    }

    pub fn set_profile(&mut self, profile: Option<Profile>) {
        if self.target.profile == Some(Profile::EthosU) {
            self.recipe.io = Io::Float;
        }
        self.target.profile = profile;
        self.suit_io_to_npu();
    }

    /// An Ethos-U cannot quantize its inputs, so they are bytes unless the user then says otherwise.
    fn suit_io_to_npu(&mut self) {
        if self.target.profile == Some(Profile::EthosU) && self.recipe.mode == Mode::Int8 {
            self.recipe.io = Io::Int8;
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
                profile: saved.profile,
                fuse_lstm: saved.fuse_lstm.then_some(true),
                ..Convert::new(format)
            };
        }
        self.wants_quantizing = true;
        self.recipe = file.recipe.clone();
        self.recipe_file = Some(file);
    }
}

/// Half the source's size, to two significant digits.
fn size_to_start_from(source_bytes: u64) -> ByteSize {
    let half = (source_bytes / 2).max(1);
    ByteSize(half.next_multiple_of(10_u64.pow(half.ilog10().saturating_sub(1))))
}

/// The variant of an enum that is stored under this name.
fn from_name<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_wasm_bindgen::from_value(name.into()).ok()
}

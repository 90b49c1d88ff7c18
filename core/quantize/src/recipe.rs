//! The settings of a quantization, as a JSON file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_data::Images;
use tensorlathe_files::checksum::CHECKSUM;
use tensorlathe_format::{ImageLayout, Profile, QuantizedTarget};
use tensorlathe_ir::{DType, Error, Result};

use crate::ByteSize;
use crate::measured::Measured;

const VERSION: u64 = 2;
/// How many weights may share a scale.
pub const BLOCK_SIZES: [usize; 5] = [16, 32, 64, 128, 256];
const DEFAULT_BLOCK_SIZE: usize = 32;
const WHAT_A_RECIPE_IS: &str = "a recipe is the JSON file of settings that a quantization saves";

/// What is quantized, and to which types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Weights are stored as `float16`.
    Float16,
    /// Weights are stored in 8 bits, and the runtime quantizes what they multiply as it goes.
    Dynamic,
    /// 8-bit activations and weights.
    #[default]
    Int8,
    /// 16-bit activations and 8-bit weights.
    Int16x8,
    /// Weights are stored in 8 bits, by block, and all is computed in float.
    #[serde(rename = "int8-weights")]
    Int8Weights,
    /// Weights are stored in 4 bits, by block, and all is computed in float.
    Int4,
}

impl Mode {
    /// Its name in options and recipes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Float16 => "float16",
            Self::Dynamic => "dynamic",
            Self::Int8 => "int8",
            Self::Int16x8 => "int16x8",
            Self::Int8Weights => "int8-weights",
            Self::Int4 => "int4",
        }
    }

    /// Whether weights are rounded by block, and activations are left in float.
    pub fn is_by_block(self) -> bool {
        matches!(self, Self::Int8Weights | Self::Int4)
    }

    /// Whether activations are quantized ahead of time, which takes a range for each.
    pub fn needs_ranges(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16x8)
    }
}

/// How a tensor's range is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Whichever of the others leaves the least error in the outputs.
    #[default]
    Auto,
    /// The least and the greatest value seen.
    MinMax,
    /// The mean of each sample's least value, and of its greatest.
    Average,
    /// Clips the share of the values that `Recipe::percentile` leaves out.
    Percentile,
    /// The range with the least mean squared error.
    Mse,
}

/// The type of the inputs and outputs that were floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Io {
    #[default]
    Float,
    Int8,
    Uint8,
    Int16,
}

impl Io {
    pub(crate) fn dtype(self) -> Option<DType> {
        match self {
            Self::Float => None,
            Self::Int8 => Some(DType::I8),
            Self::Uint8 => Some(DType::U8),
            Self::Int16 => Some(DType::I16),
        }
    }
}

/// The format that a recipe was made for, and those of its options that change the ops.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecipeTarget {
    /// As in `tflite` or `onnx`.
    pub format: String,
    pub opset: Option<i64>,
    /// `nchw` or `nhwc`. Without one, images keep the source's layout.
    pub layout: Option<String>,
    #[serde(default)]
    pub fuse_lstm: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

impl RecipeTarget {
    pub fn image_layout(&self) -> Option<ImageLayout> {
        serde_json::from_value(self.layout.clone()?.into()).ok()
    }
}

/// How to quantize a model. The recipe that a quantization gives back also holds what was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    version: u64,
    /// The recipe that a quantization gives back has one. One that is written by hand, or by an earlier release, may not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<RecipeTarget>,
    pub mode: Mode,
    /// How many weights of a row share a scale, in the modes that go by block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_size: Option<usize>,
    /// The size that the file must fit. Each weight then has the mode's precision, or a finer one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<ByteSize>,
    /// Whether `Mode::Int8` quantizes every op that it can in a transformer too, for a device without floats.
    pub whole_integer: bool,
    pub io: Io,
    pub method: Method,
    /// The share of a tensor's values, in percent, that `Method::Percentile` keeps at each end.
    pub percentile: f64,
    /// Whether biases make up for the mean error that rounding the weights causes.
    pub bias_correction: bool,
    /// Whether to even out the ranges of channels between neighbouring layers first.
    pub equalise: bool,
    /// The nodes, name scopes and op types that stay in float.
    pub keep_float: Vec<String>,
    /// In decibels. Further layers stay in float until the outputs reach it.
    pub min_snr: Option<f64>,
    pub images: Images,
    /// The rate that sound is resampled to, in hertz. By default it keeps its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_rate: Option<u32>,
    /// How many random samples to calibrate on, if there is no data.
    pub random_samples: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) measured: Option<Measured>,
    /// The same for each of several signatures, by key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    signatures: BTreeMap<String, Measured>,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            version: VERSION,
            target: None,
            mode: Mode::default(),
            block_size: None,
            max_size: None,
            whole_integer: false,
            io: Io::default(),
            method: Method::default(),
            percentile: 99.99,
            bias_correction: true,
            equalise: false,
            keep_float: vec![],
            min_snr: None,
            images: Images::default(),
            sample_rate: None,
            random_samples: 0,
            measured: None,
            signatures: BTreeMap::new(),
        }
    }
}

impl Recipe {
    pub fn from_json(text: &str) -> Result<Self> {
        let without_byte_order_mark = text.trim_start_matches('\u{feff}');
        let mut value: serde_json::Value = serde_json::from_str(without_byte_order_mark).map_err(|error| {
            let fault = if error.is_eof() { "is empty or cut off" } else { "is not JSON" };
            invalid!("this is not a recipe: it {fault} (line {}); {WHAT_A_RECIPE_IS}", error.line())
        })?;
        // Other kinds of JSON file have a version too.
        let is_like_a_recipe = value.get("mode").is_some() || value.as_object().is_some_and(|fields| fields.len() == 1);
        match value["version"].as_u64() {
            Some(VERSION) => {}
            Some(1) => {
                // Its releases quantized a transformer like any other model.
                value["whole_integer"] = value.get("whole_integer").cloned().unwrap_or(true.into());
                value["version"] = VERSION.into();
            }
            Some(other) if is_like_a_recipe => {
                bail!("the recipe has version {other}, and this release reads versions 1 to {VERSION}")
            }
            _ => bail!("this is not a recipe: it has no version that this release reads; {WHAT_A_RECIPE_IS}"),
        }
        if value.get("mode").is_none() && !value["max_size"].is_null() {
            value["mode"] = Mode::Int4.name().into();
        }
        let recipe: Self = serde_json::from_value(value).map_err(|error| invalid!("this is not a recipe: {error}"))?;
        let has_odd_layout = |target: &RecipeTarget| target.layout.is_some() && target.image_layout().is_none();
        ensure!(!recipe.target.as_ref().is_some_and(has_odd_layout), "the recipe's layout must be nchw or nhwc");
        Ok(recipe)
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self).map_err(Error::new)? + "\n")
    }

    /// Changes the mode, and drops the settings that the new one does not take.
    pub fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        if !mode.is_by_block() {
            self.block_size = None;
            self.max_size = None;
        }
    }

    pub fn block_size(&self) -> usize {
        self.block_size.unwrap_or(DEFAULT_BLOCK_SIZE)
    }

    /// A word for the result's name.
    pub fn label(&self) -> &'static str {
        if self.max_size.is_some() { "mixed" } else { self.mode.name() }
    }

    /// Refuses settings that are out of range, or do not go together.
    pub(crate) fn check(&self) -> Result<()> {
        let io_fits_mode = match self.io {
            Io::Float => true,
            Io::Int8 | Io::Uint8 => self.mode == Mode::Int8,
            Io::Int16 => self.mode == Mode::Int16x8,
        };
        ensure_option!(
            io_fits_mode,
            "int8 and uint8 inputs and outputs go with the mode int8, and int16 ones with int16x8"
        );
        ensure_option!(
            self.block_size.is_none() || self.mode.is_by_block(),
            "a block size goes with the modes int4 and int8-weights"
        );
        ensure_option!(BLOCK_SIZES.contains(&self.block_size()), "the block size must be 16, 32, 64, 128 or 256");
        ensure_option!(
            self.max_size.is_none() || self.mode.is_by_block(),
            "a largest size is met by a mix of precisions for the weights alone, which does not go with the mode {}; \
             leave the mode out, or give int4 or int8-weights as the coarsest precision",
            self.mode.name()
        );
        ensure_option!(
            self.max_size.is_none() || self.min_snr.is_none(),
            "give a largest size or a least signal-to-noise ratio, not both"
        );
        ensure_option!(
            self.percentile > 50.0 && self.percentile <= 100.0,
            "the percentile must be above 50, and at most 100"
        );
        ensure_option!(self.min_snr.is_none_or(f64::is_finite), "the least signal-to-noise ratio must be a number");
        ensure_limit!(self.random_samples <= 100_000, "the random samples are past the limit of 100,000");
        Ok(())
    }

    /// Whether the result depends on anything that is measured on samples.
    pub fn needs_measuring(&self) -> bool {
        self.mode.needs_ranges() || self.min_snr.is_some()
    }

    /// Whether it has saved a calibration, and its settings need one.
    pub fn has_calibration(&self) -> bool {
        self.measured.is_some() && self.needs_measuring()
    }

    /// Whether the saved calibration is for its settings, this target, and the weights that have this checksum.
    pub fn is_calibrated_for(&self, weights: u32, target: &dyn QuantizedTarget) -> bool {
        self.measured.as_ref().is_some_and(|measured| measured.model == self.model_checksum(weights, target))
    }

    /// The settings, with what was measured for one of several signatures, or with nothing.
    pub fn of_signature(&self, key: Option<&str>) -> Self {
        let measured = key.and_then(|key| self.signatures.get(key)).cloned();
        Self { measured, signatures: BTreeMap::new(), ..self.clone() }
    }

    /// Takes in what was measured for one of several signatures.
    pub fn add_signature(&mut self, key: &str, saved: &Self) {
        self.signatures.extend(saved.measured.clone().map(|measured| (key.into(), measured)));
    }

    /// Drops the saved calibration.
    pub fn forget_calibration(&mut self) {
        self.measured = None;
    }

    /// A checksum of the weights, the target and the settings. Saved recipes hold it, so its text must never change.
    pub(crate) fn model_checksum(&self, weights: u32, target: &dyn QuantizedTarget) -> u32 {
        let text = format!("{weights} {} {}", target.kernel_traits().recipe_key, self.basis());
        CHECKSUM.checksum(text.as_bytes())
    }

    /// The settings that what is measured depends on, besides the data.
    ///
    /// Saved recipes hold a checksum of this text, so it must never change for settings that they can have.
    fn basis(&self) -> String {
        let Self { mode, method, percentile, bias_correction, equalise, min_snr, keep_float, images, .. } = self;
        let search = min_snr.map(|min_snr| (min_snr, keep_float));
        let mut settings = serde_json::json!([mode, method, percentile, bias_correction, equalise, images, search]);
        if mode.is_by_block() {
            settings = serde_json::json!([settings, self.block_size(), self.max_size.map(|size| (size, keep_float))]);
        }
        match self.sample_rate {
            Some(rate) => format!("{settings} at {rate} Hz"),
            None => settings.to_string(),
        }
    }
}

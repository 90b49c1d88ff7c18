//! The target that a recipe remembers, and what is said when a conversion has another.

use tensorlathe_format::app::{PictureScaling, PixelType};
use tensorlathe_format::{FloatPrecision, Target};
use tensorlathe_ir::Result;
use tensorlathe_quantize::{Cause, Mode, Recipe, RecipeTarget, Report};

use crate::convert::ConvertOptions;
use crate::formats::Format;

const IOS_WITH_INT8_WEIGHTS: u32 = 16;
const IOS_WITH_INT4_WEIGHTS: u32 = 18;

impl ConvertOptions {
    /// A result for an app takes its pictures as the recipe's samples were scaled, unless the options say how.
    pub(super) fn with_scaling_of(&self, recipe: &Recipe) -> Self {
        let mut options = self.clone();
        let images = &recipe.images;
        let scaling = PictureScaling { mean: images.mean.clone(), std: images.std.clone(), bgr: images.bgr };
        if self.app.is_asked() && scaling != PictureScaling::default() {
            options.app.scaling.get_or_insert(scaling);
        }
        options
    }

    /// Levels are floats while the graph is quantized, so that the ops which scale them get ranges like any others.
    pub(super) fn with_float_pixels(&self) -> Self {
        let mut options = self.clone();
        options.app.pixels = self.app.pixels.map(|_| PixelType::Float32);
        options
    }

    /// These options as a recipe stores them.
    #[doc(hidden)]
    pub fn recipe_target(&self) -> RecipeTarget {
        RecipeTarget {
            format: format!("{:?}", self.to).to_lowercase(),
            opset: self.opset,
            layout: self.layout.map(|layout| format!("{layout:?}").to_lowercase()),
            fuse_lstm: self.fuse_lstm,
            profile: self.profile,
        }
    }
}

/// Refuses a mode that the result would not have, before the report could speak of bits that no weight takes.
pub(super) fn refuse_mode_not_held(mode: Mode, options: &ConvertOptions) -> Result<()> {
    let format = options.to;
    let name = mode.name();
    ensure_option!(
        format.listing().is_some_and(|listing| listing.takes_mode(mode)),
        "{name} quantizes activations, which are written as floats for {format}; choose float16, int8-weights or int4"
    );
    ensure_option!(
        mode != Mode::Float16 || options.precision != Some(FloatPrecision::Float32),
        "{format} holds no float16 weights in a model that computes in float32"
    );
    if let Some(ios) = options.ios.filter(|_| mode.is_by_block()) {
        let needed = if mode == Mode::Int4 { IOS_WITH_INT4_WEIGHTS } else { IOS_WITH_INT8_WEIGHTS };
        ensure_option!(ios >= needed, "{name} needs iOS {needed} or later, and not {ios}");
    }
    Ok(())
}

/// The recipe for a conversion with these options. With samples, a calibration for other options is made again.
pub(super) fn settings_for(
    recipe: &Recipe,
    options: &ConvertOptions,
    weights: u32,
    has_samples: bool,
) -> Result<Recipe> {
    let mut settings = recipe.clone();
    let saved_target = settings.target.replace(options.recipe_target());
    if !has_samples {
        refuse_another_format(recipe, weights, options.to)?;
    } else if saved_target.is_some() && saved_target != settings.target {
        settings.forget_calibration();
    }
    Ok(settings)
}

/// Refuses a calibration that is for these weights and settings, but for another format.
///
/// It goes by the calibration's checksum, since recipes from earlier releases do not name their target.
fn refuse_another_format(recipe: &Recipe, weights: u32, wanted: Format) -> Result<()> {
    let is_calibrated_for = |format: &Format| {
        format.target().and_then(Target::quantized).is_some_and(|target| recipe.is_calibrated_for(weights, target))
    };
    // Asking another target makes the page download its code.
    if !recipe.has_calibration() || is_calibrated_for(&wanted) {
        return Ok(());
    }
    match Format::ALL.iter().copied().find(is_calibrated_for) {
        Some(saved) => Err(bad_option!(
            "the recipe was calibrated for {saved}, whose ops differ from {wanted}'s; convert to {saved}, or give \
             calibration data"
        )),
        None => Ok(()),
    }
}

/// Where a saved calibration lacks some layers since the options are not those that it was made with, says so.
pub(super) fn explain_missing_ranges(report: &mut Report, saved: Option<&RecipeTarget>, wanted: &RecipeTarget) {
    let Some(saved) = saved.filter(|&saved| saved != wanted) else { return };
    let mut differences = vec![];
    if saved.opset != wanted.opset {
        differences.push(saved.opset.map_or("the default opset".into(), |opset| format!("opset {opset}")));
    }
    if saved.layout != wanted.layout {
        differences.push(format!("the {} layout", saved.layout.as_deref().unwrap_or("source's")));
    }
    if saved.fuse_lstm != wanted.fuse_lstm {
        differences.push(if saved.fuse_lstm { "a fused LSTM" } else { "no fused LSTM" }.into());
    }
    if saved.profile != wanted.profile {
        differences.push(saved.profile.map_or("no profile".into(), |profile| format!("the profile {profile}")));
    }
    let lack = report.causes.iter_mut().find(|cause| cause.kind == "recipe");
    if let Some(Cause { message, .. }) = lack.filter(|_| !differences.is_empty()) {
        *message += &format!(" The recipe was calibrated with {}, which gives other ops.", differences.join(" and "));
    }
}

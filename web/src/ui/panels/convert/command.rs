//! The command line that makes the same file as the page, with the same edits and settings.

use tensorlathe_core::{PictureScaling, Profile, Size};
use tensorlathe_data::Images;
use tensorlathe_quantize::{Io, Mode, Recipe, RecipeTarget};
use tensorlathe_web::requests::{Convert, Overview};
use yew::prelude::*;

use super::settings::{RecipeFile, Settings};
use super::task::{Conversion, Quantizing};
use crate::bridge::files;
use crate::panels::media::picture_flags;
use crate::panels::shell::{command_in_folder, flag, path_argument, source_path};
use crate::state::{Edition, targets};

/// Paths in it start from the folder in which the user picked the files.
pub fn command(overview: &Overview, edition: &Edition, conversion: &Conversion, settings: &Settings) -> Html {
    let loaded = settings.recipe_file.as_ref();
    let source = source_path(&overview.name, &conversion.opening.files);
    let extension = targets::listing_of(overview, conversion.target.to).map_or("", |target| &target.extension);
    let mode = conversion.quantizing.as_ref().map(|quantizing| quantizing.recipe.label());
    let result = result_name(&overview.name, mode, extension);

    let mut text = format!("tensorlathe convert {} -o {}", path_argument(&source), path_argument(&result));
    text += &edit_flags(edition);
    text += &signature_flags(overview, conversion);
    // A loaded recipe is named if it is unchanged, or if there is no data to find its ranges again.
    let quantizing = conversion.quantizing.as_ref();
    let named_recipe = loaded.filter(|loaded| {
        quantizing.is_some_and(|quantizing| quantizing.data.is_none() || loaded.recipe == quantizing.recipe)
    });
    text += &target_flags(&conversion.target, named_recipe.and_then(|file| file.recipe.target.as_ref()));
    if let Some(quantizing) = quantizing {
        text += &quantizing_flags(quantizing, named_recipe);
        // For an Ethos-U, the command's default is integers.
        let keeps_floats = quantizing.recipe.io == Io::Float && quantizing.recipe.mode.needs_ranges();
        if keeps_floats && conversion.target.profile == Some(Profile::EthosU) && named_recipe.is_none() {
            text += &flag("io", "float");
        }
    }
    text.extend(super::ios::words_of(&conversion.extras.bounds).iter().map(|bound| flag("bound", bound)));
    text += &app_flags(conversion, settings);
    command_in_folder(&source, text)
}

/// The source's name with the target's extension. It is never the source's name itself.
fn result_name(source: &str, mode: Option<&str>, extension: &str) -> String {
    // A package is zipped as a whole, under both extensions.
    let source = source.strip_suffix(".zip").filter(|inner| inner.contains('.')).unwrap_or(source);
    let is_of_target = source.to_lowercase().ends_with(extension.trim_end_matches(".zip"));
    let stem = source.rsplit_once('.').map_or(source, |(stem, _)| stem);
    match mode {
        Some(mode) => format!("{stem}.{mode}.{extension}"),
        None if is_of_target => format!("{stem}.converted.{extension}"),
        None => format!("{stem}.{extension}"),
    }
}

/// The command's word for one of a setting's choices.
pub fn word(choice: impl std::fmt::Debug) -> String {
    format!("{choice:?}").to_lowercase()
}

fn edit_flags(Edition { options, edits, decomposition_files, .. }: &Edition) -> String {
    let mut flags = String::new();
    if let Some(member) = &options.member {
        flags += &flag("member", member);
    }
    if let Some(signature) = &options.signature {
        flags += &flag("signature", signature);
    }
    for edit in &edits.list {
        flags += &flag("edit", edit);
    }
    if !options.inputs.is_empty() {
        flags += &flag("inputs", &options.inputs.join(","));
    }
    if !options.outputs.is_empty() {
        flags += &flag("outputs", &options.outputs.join(","));
    }
    for (input, shape) in &options.shapes {
        let sizes: Vec<String> = shape.iter().map(Size::to_string).collect();
        flags += &flag("shape", &format!("{input}={}", sizes.join(",")));
    }
    for (name, size) in &options.dims {
        flags += &flag("dim", &format!("{name}={size}"));
    }
    for (input, dtype) in &options.dtypes {
        flags += &flag("dtype", &format!("{input}={}", dtype.name()));
    }
    for (old_name, new_name) in &options.renames {
        flags += &flag("rename", &format!("{old_name}={new_name}"));
    }
    for file in decomposition_files {
        flags += &flag("decompose", file);
    }
    flags
}

/// The further signatures. The open one comes first, and so is named even if it is the default.
fn signature_flags(overview: &Overview, conversion: &Conversion) -> String {
    let options = &conversion.opening.options;
    let is_unnamed = options.signature.is_none() && !options.further_signatures.is_empty();
    let open_key = overview.report.signatures.first().filter(|_| is_unnamed);
    open_key.into_iter().chain(&options.further_signatures).map(|key| flag("signature", key)).collect()
}

fn app_flags(Conversion { extras, quantizing, .. }: &Conversion, settings: &Settings) -> String {
    let app = &extras.app;
    let mut flags = String::new();
    if let Some(file) = settings.app.labels.as_ref().filter(|_| !app.labels.is_empty()) {
        flags += &flag("labels", &file.name);
    }
    if let Some(description) = &app.description {
        flags += &flag("description", description);
    }
    if let Some(pixels) = app.pixels {
        flags += &flag("pixels", &word(pixels));
    }
    let Some(PictureScaling { mean, std, bgr }) = app.scaling.clone() else { return flags };
    if quantizing.is_some() && flags.is_empty() {
        // While quantizing, a scaling alone would only say how to read the samples.
        flags += " --description=";
    }
    let data = quantizing.as_ref().and_then(|quantizing| quantizing.data.as_ref());
    if !data.is_some_and(super::data::may_hold_pictures) {
        flags += &picture_flags(&Images { mean, std, bgr, ..Images::default() });
    }
    flags
}

/// `saved` is the target of a recipe that the command names. Its options hold unless they are undone.
fn target_flags(target: &Convert, saved: Option<&RecipeTarget>) -> String {
    let mut flags = String::new();
    if let Some(opset) = target.opset {
        flags += &flag("opset", &opset.to_string());
    } else if saved.is_some_and(|saved| saved.opset.is_some()) {
        flags += " --no-opset";
    }
    if let Some(layout) = target.layout {
        flags += &flag("layout", &word(layout));
    } else if saved.is_some_and(|saved| saved.layout.is_some()) {
        flags += " --no-layout";
    }
    if let Some(profile) = target.profile {
        flags += &flag("for", profile.name());
    } else if saved.is_some_and(|saved| saved.profile.is_some()) {
        flags += " --no-for";
    }
    if let Some(ios) = target.ios {
        flags += &flag("ios", &ios.to_string());
    }
    if let Some(precision) = target.precision {
        flags += &flag("precision", &word(precision));
    }
    if target.fuse_lstm == Some(true) {
        flags += " --fuse-lstm";
    } else if saved.is_some_and(|saved| saved.fuse_lstm) {
        flags += " --no-fuse-lstm";
    }
    flags
}

fn quantizing_flags(Quantizing { recipe, data, .. }: &Quantizing, loaded: Option<&RecipeFile>) -> String {
    // A size alone asks for a mix of all precisions.
    let is_mode_implied = recipe.max_size.is_some() && recipe.mode == Mode::Int4 && loaded.is_none();
    let mut flags = if is_mode_implied { String::new() } else { flag("quantize", recipe.mode.name()) };
    if let Some(loaded) = loaded {
        flags += &flag("recipe", &loaded.name);
    }
    flags += &changed_settings(recipe, loaded.map_or(&Recipe::default(), |loaded| &loaded.recipe), data.is_some());
    let Some(data) = data else { return flags };
    for name in files::picked_names(data) {
        flags += &flag("calibration", &name);
    }
    if super::data::may_hold_pictures(data) {
        flags += &picture_flags(&recipe.images);
    }
    if let Some(rate) = recipe.sample_rate {
        flags += &flag("sample-rate", &rate.to_string());
    }
    flags
}

/// The flags that turn the settings of `base` into those of `recipe`.
fn changed_settings(recipe: &Recipe, base: &Recipe, has_data: bool) -> String {
    let mut flags = String::new();
    if recipe.max_size != base.max_size {
        flags += &recipe.max_size.map_or(" --no-max-size".into(), |size| flag("max-size", &size.to_string()));
    }
    if recipe.block_size() != base.block_size() && recipe.mode.is_by_block() {
        flags += &flag("block-size", &recipe.block_size().to_string());
    }
    if recipe.whole_integer != base.whole_integer {
        flags += if recipe.whole_integer { " --whole-integer" } else { " --no-whole-integer" };
    }
    if recipe.io != base.io {
        flags += &flag("io", &word(recipe.io));
    }
    if recipe.method != base.method {
        flags += &flag("method", &word(recipe.method));
    }
    if recipe.percentile != base.percentile {
        flags += &flag("percentile", &recipe.percentile.to_string());
    }
    if recipe.bias_correction != base.bias_correction {
        flags += if recipe.bias_correction { " --bias-correction" } else { " --no-bias-correction" };
    }
    if recipe.equalise != base.equalise {
        flags += if recipe.equalise { " --equalise" } else { " --no-equalise" };
    }
    if recipe.min_snr != base.min_snr {
        flags += &recipe.min_snr.map_or(" --no-min-snr".into(), |ratio| flag("min-snr", &ratio.to_string()));
    }
    if recipe.random_samples != base.random_samples && !has_data {
        flags += &flag("random-calibration", &recipe.random_samples.to_string());
    }
    let added = recipe.keep_float.strip_prefix(&base.keep_float[..]);
    if added.is_none() {
        flags += " --no-keep-float";
    }
    for node in added.unwrap_or(&recipe.keep_float) {
        flags += &flag("keep-float", node);
    }
    flags
}

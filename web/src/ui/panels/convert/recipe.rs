//! The choice of a precision, and the controls of a recipe.

use tensorlathe_core::TargetListing;
use tensorlathe_quantize::{BLOCK_SIZES, Io, Method, Mode, Recipe};
use yew::prelude::*;

use super::settings::{Aim, Allowed};
use crate::widgets::{Choice, named, numbers, radio_row, select, setter, switch, text};

/// How many random samples stand in for calibration data, if the user asks for that.
const RANDOM_SAMPLES: usize = 32;

const AIMS: [(&str, Aim); 7] = [
    ("float16", Aim::Mode(Mode::Float16)),
    ("int8-weights", Aim::Mode(Mode::Int8Weights)),
    ("int4", Aim::Mode(Mode::Int4)),
    ("dynamic", Aim::Mode(Mode::Dynamic)),
    ("int8", Aim::Mode(Mode::Int8)),
    ("int16x8", Aim::Mode(Mode::Int16x8)),
    ("Fit a size", Aim::Size),
];

const RANGE_METHODS: [(&str, Method); 5] = [
    ("The best of these", Method::Auto),
    ("Least and greatest", Method::MinMax),
    ("Their averages", Method::Average),
    ("Percentile", Method::Percentile),
    ("Least squared error", Method::Mse),
];

/// `why_not` says why the target cannot be quantized, if it cannot.
pub fn precision(
    chosen: Option<Aim>,
    allowed: Allowed,
    target: Option<&TargetListing>,
    why_not: Option<String>,
    on_choose: &Callback<Option<Aim>>,
) -> Html {
    let mut choices = vec![];
    if allowed.original {
        choices.push(Choice::new("Original", chosen.is_none(), None, on_choose));
    }
    for (label, aim) in AIMS {
        let mut choice = Choice::new(label, chosen == Some(aim), Some(aim), on_choose);
        let is_lacking = matches!((aim, target), (Aim::Mode(mode), Some(target)) if !target.takes_mode(mode));
        choice.on_choose.take_if(|_| why_not.is_some() || is_lacking);
        choices.push(choice);
    }
    html! {
        <>
            {radio_row("Precision", choices)}
            <p class="quiet">{why_not.as_deref().unwrap_or(what_it_does(chosen))}</p>
        </>
    }
}

fn what_it_does(precision: Option<Aim>) -> &'static str {
    let mode = match precision {
        None => return "The weights keep their types. The other choices quantize them, which makes the file smaller.",
        Some(Aim::Size) => {
            return "Each layer gets 32, 16, 8 or 4 bits, to lose the least. Samples show which need most.";
        }
        Some(Aim::Mode(mode)) => mode,
    };
    match mode {
        Mode::Int8Weights => "Weights take 8 bits, and all is computed in float. Data is optional, and cuts the loss.",
        Mode::Int4 => "Matmuls and tables take 4 bits, and other weights 8. Data is optional, and cuts the loss.",
        Mode::Float16 => "Weights take 16 bits, which halves the file. Data is needed only to measure the loss.",
        Mode::Dynamic => "Weights take 8 bits, which quarters the file. Data is needed only to measure the loss.",
        Mode::Int8 => "Weights and activations take 8 bits, as small devices need. It needs samples of real inputs.",
        Mode::Int16x8 => "Like int8, with 16-bit activations, which lose less. It needs samples of real inputs.",
    }
}

/// The field for the size to fit, if the recipe has one.
pub fn max_size(recipe: &Recipe, on_change: &Callback<Recipe>) -> Option<Html> {
    let size = recipe.max_size?;
    let on_size = setter(recipe, on_change, |recipe, size| recipe.max_size = Some(size));
    let on_text = Callback::from(move |text: String| text.parse().map(|size| on_size.emit(size)));
    Some(html! { <div class="fields">{text("Largest size", size.to_string(), on_text)}</div> })
}

/// The settings that are folded away.
pub fn advanced(recipe: &Recipe, on_change: &Callback<Recipe>) -> Html {
    let on_min_snr = setter(recipe, on_change, |recipe, ratios: Vec<f64>| recipe.min_snr = ratios.first().copied());
    let on_random = setter(recipe, on_change, |recipe, is_on| {
        recipe.random_samples = if is_on { RANDOM_SAMPLES } else { 0 };
    });
    let on_clear = setter(recipe, on_change, |recipe, _| recipe.keep_float.clear());
    let on_keep = setter(recipe, on_change, |recipe, name: String| {
        if !name.is_empty() && !recipe.keep_float.contains(&name) {
            recipe.keep_float.push(name);
        }
    });
    let on_keep = Callback::from(move |name: String| {
        on_keep.emit(name.trim().into());
        Ok(())
    });
    let last_kept = recipe.keep_float.last().cloned().unwrap_or_default();
    let block_sizes = BLOCK_SIZES.map(|size| (size.to_string(), size)).to_vec();
    let on_block_size = setter(recipe, on_change, |recipe, size| recipe.block_size = Some(size));
    html! {
        <details class="options">
            <summary>{"Settings"}</summary>
            <div class="fields">
                if recipe.mode.needs_ranges() { {calibration(recipe, on_change)} }
                if recipe.mode.is_by_block() {
                    {select("Block size", block_sizes, &recipe.block_size(), on_block_size)}
                }
                {text("Add a node or op type to leave in float", last_kept, on_keep)}
                if recipe.max_size.is_none() {
                    {numbers("Keep layers in float to reach, dB", recipe.min_snr, on_min_snr)}
                }
                {switch("Without data, use random inputs", recipe.random_samples > 0, on_random)}
            </div>
            if !recipe.keep_float.is_empty() {
                <p class="quiet">
                    {format!("Kept in float: {} ", recipe.keep_float.join(", "))}
                    <button class="link" onclick={on_clear}>{"Clear"}</button>
                </p>
            }
        </details>
    }
}

/// The settings of the modes that quantize activations, and so need their ranges.
fn calibration(recipe: &Recipe, on_change: &Callback<Recipe>) -> Html {
    let io_types = match recipe.mode {
        Mode::Int8 => named(&[("float32", Io::Float), ("int8", Io::Int8), ("uint8", Io::Uint8)]),
        _ => named(&[("float32", Io::Float), ("int16", Io::Int16)]),
    };
    let on_io = setter(recipe, on_change, |recipe, io| recipe.io = io);
    let on_method = setter(recipe, on_change, |recipe, method| recipe.method = method);
    let on_percentile = setter(recipe, on_change, |recipe, percentiles: Vec<f64>| {
        if let Some(&percentile) = percentiles.first() {
            recipe.percentile = percentile;
        }
    });
    let on_bias_correction = setter(recipe, on_change, |recipe, is_on| recipe.bias_correction = is_on);
    let on_equalise = setter(recipe, on_change, |recipe, is_on| recipe.equalise = is_on);
    let on_whole_integer = setter(recipe, on_change, |recipe, is_on| recipe.whole_integer = is_on);
    html! {
        <>
            {select("Inputs and outputs", io_types, &recipe.io, on_io)}
            {select("Ranges", named(&RANGE_METHODS), &recipe.method, on_method)}
            {numbers("Percentile", [recipe.percentile], on_percentile)}
            {switch("Correct biases", recipe.bias_correction, on_bias_correction)}
            {switch("Equalise channels", recipe.equalise, on_equalise)}
            if recipe.mode == Mode::Int8 {
                {switch("Whole-integer, even for a transformer", recipe.whole_integer, on_whole_integer)}
            }
        </>
    }
}

//! The choice of a precision, and the controls of a recipe.

use tensorlathe_quantize::{Io, Method, Mode, Recipe};
use yew::prelude::*;

use super::command::word;
use super::settings::Allowed;
use crate::widgets::{Choice, named, numbers, radio_row, select, setter, switch};

/// How many random samples stand in for calibration data, if the user asks for that.
const RANDOM_SAMPLES: usize = 32;

const MODES: [Mode; 4] = [Mode::Float16, Mode::Dynamic, Mode::Int8, Mode::Int16x8];

const RANGE_METHODS: [(&str, Method); 5] = [
    ("The best of these", Method::Auto),
    ("Least and greatest", Method::MinMax),
    ("Their averages", Method::Average),
    ("Percentile", Method::Percentile),
    ("Least squared error", Method::Mse),
];

/// `why_not` says why the target cannot be quantized, if it cannot.
pub fn precision(
    chosen: Option<Mode>,
    allowed: Allowed,
    why_not: Option<String>,
    on_choose: &Callback<Option<Mode>>,
) -> Html {
    let mut choices = vec![];
    if allowed.original {
        choices.push(Choice::new("Original", chosen.is_none(), None, on_choose));
    }
    for mode in MODES {
        let mut choice = Choice::new(&word(mode), chosen == Some(mode), Some(mode), on_choose);
        choice.on_choose.take_if(|_| why_not.is_some());
        choices.push(choice);
    }
    html! {
        <>
            {radio_row("Precision", choices)}
            <p class="quiet">{why_not.as_deref().unwrap_or(what_it_does(chosen))}</p>
        </>
    }
}

fn what_it_does(precision: Option<Mode>) -> &'static str {
    match precision {
        None => "The weights keep their types. The other choices quantize them, which makes the file smaller.",
        Some(Mode::Float16) => "Weights take 16 bits, which halves the file. Data is needed only to measure the loss.",
        Some(Mode::Dynamic) => "Weights take 8 bits, which quarters the file. Data is needed only to measure the loss.",
        Some(Mode::Int8) => {
            "Weights and activations take 8 bits, as small devices need. It needs samples of real inputs."
        }
        Some(Mode::Int16x8) => "Like int8, with 16-bit activations, which lose less. It needs samples of real inputs.",
    }
}

/// The settings that are folded away.
pub fn advanced(recipe: &Recipe, on_change: &Callback<Recipe>) -> Html {
    let on_min_snr = setter(recipe, on_change, |recipe, ratios: Vec<f64>| recipe.min_snr = ratios.first().copied());
    let on_random = setter(recipe, on_change, |recipe, is_on| {
        recipe.random_samples = if is_on { RANDOM_SAMPLES } else { 0 };
    });
    let on_clear = setter(recipe, on_change, |recipe, _| recipe.keep_float.clear());
    html! {
        <details class="options">
            <summary>{"Settings"}</summary>
            <div class="fields">
                if recipe.mode.needs_ranges() { {calibration(recipe, on_change)} }
                {numbers("Keep layers in float to reach, dB", recipe.min_snr, on_min_snr)}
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
    html! {
        <>
            {select("Inputs and outputs", io_types, &recipe.io, on_io)}
            {select("Ranges", named(&RANGE_METHODS), &recipe.method, on_method)}
            {numbers("Percentile", [recipe.percentile], on_percentile)}
            {switch("Correct biases", recipe.bias_correction, on_bias_correction)}
            {switch("Equalise channels", recipe.equalise, on_equalise)}
        </>
    }
}

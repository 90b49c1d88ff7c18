//! The controls of a recipe.

use tensorlathe_quantize::{Io, Method, Mode, Recipe};
use yew::prelude::*;

use crate::bridge::files::{self, TextFile};
use crate::panels::pictures;
use crate::widgets::{named, numbers, select, setter, switch};

/// How many random samples stand in for calibration data, if the user asks for that.
const RANDOM_SAMPLES: usize = 32;

const MODES: [(&str, Mode); 4] =
    [("float16", Mode::Float16), ("dynamic", Mode::Dynamic), ("int8", Mode::Int8), ("int16x8", Mode::Int16x8)];

const RANGE_METHODS: [(&str, Method); 5] = [
    ("The best of these", Method::Auto),
    ("Least and greatest", Method::MinMax),
    ("Their averages", Method::Average),
    ("Percentile", Method::Percentile),
    ("Least squared error", Method::Mse),
];

pub fn mode(recipe: &Recipe, on_change: &Callback<Recipe>) -> Html {
    let on_mode = setter(recipe, on_change, |recipe, mode| {
        recipe.mode = mode;
        // Float is the one type of inputs and outputs that every mode has.
        recipe.io = Io::Float;
    });
    select("Mode", named(&MODES), &recipe.mode, on_mode)
}

pub fn images(recipe: &Recipe, on_change: &Callback<Recipe>) -> Html {
    pictures::settings(&recipe.images, &setter(recipe, on_change, |recipe, images| recipe.images = images))
}

/// The settings that are folded away. `on_load` is given a saved recipe.
pub fn advanced(recipe: &Recipe, on_change: &Callback<Recipe>, on_load: Callback<TextFile>) -> Html {
    let on_min_snr = setter(recipe, on_change, |recipe, ratios: Vec<f64>| recipe.min_snr = ratios.first().copied());
    let on_sample_rate = setter(recipe, on_change, |recipe, rate| recipe.sample_rate = rate);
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
                {pictures::sample_rate(recipe.sample_rate, &on_sample_rate)}
                {switch("Without data, use random inputs", recipe.random_samples > 0, on_random)}
            </div>
            if !recipe.keep_float.is_empty() {
                <p class="quiet">
                    {format!("Kept in float: {} ", recipe.keep_float.join(", "))}
                    <button class="link" onclick={on_clear}>{"Clear"}</button>
                </p>
            }
            <label class="link">
                {"Load a recipe…"}<input type="file" onchange={files::on_pick_text(on_load)} />
            </label>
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

//! The controls of a recipe.

use tensorlathe_quantize::{Io, Method, Mode, Recipe};
use yew::prelude::*;

use crate::bridge;
use crate::panels::pictures;
use crate::widgets::{named, numbers, select, setter, switch};

const RANDOM_SAMPLES: usize = 32;

pub fn mode(recipe: &Recipe, on_change: &Callback<Recipe>) -> Html {
    let modes =
        [("float16", Mode::Float16), ("dynamic", Mode::Dynamic), ("int8", Mode::Int8), ("int16x8", Mode::Int16x8)];
    select(
        "Mode",
        named(&modes),
        &recipe.mode,
        setter(recipe, on_change, |own, mode| (own.mode, own.io) = (mode, Io::Float)),
    )
}

pub fn images(recipe: &Recipe, on_change: &Callback<Recipe>) -> Html {
    pictures::settings(&recipe.images, &setter(recipe, on_change, |recipe, images| recipe.images = images))
}

pub fn further(recipe: &Recipe, on_change: &Callback<Recipe>, on_load: Callback<(String, String)>) -> Html {
    let methods = named(&[
        ("The best of these", Method::Auto),
        ("Least and greatest", Method::MinMax),
        ("Their averages", Method::Average),
        ("Percentile", Method::Percentile),
        ("Least squared error", Method::Mse),
    ]);
    let types = match recipe.mode {
        Mode::Int8 => named(&[("float32", Io::Float), ("int8", Io::Int8), ("uint8", Io::Uint8)]),
        _ => named(&[("float32", Io::Float), ("int16", Io::Int16)]),
    };
    let on_percentile =
        setter(recipe, on_change, |own, given: Vec<f64>| own.percentile = *given.first().unwrap_or(&own.percentile));
    let on_budget = setter(recipe, on_change, |own, given: Vec<f64>| own.min_snr = given.first().copied());
    let on_correcting = setter(recipe, on_change, |own, on| own.bias_correction = on);
    let on_random = setter(recipe, on_change, |own, on: bool| own.random_samples = RANDOM_SAMPLES * usize::from(on));
    let on_sample_rate = setter(recipe, on_change, |recipe, rate| recipe.sample_rate = rate);
    let on_release = setter(recipe, on_change, |own, _| own.keep_float.clear());
    html! {
        <details class="options">
            <summary>{"Settings"}</summary>
            <div class="fields">
                if recipe.mode.needs_ranges() {
                    {select("Inputs and outputs", types, &recipe.io, setter(recipe, on_change, |own, io| own.io = io))}
                    {select("Ranges", methods, &recipe.method, setter(recipe, on_change, |own, method| own.method = method))}
                    {numbers("Percentile", [recipe.percentile], on_percentile)}
                    {switch("Correct biases", recipe.bias_correction, on_correcting)}
                    {switch("Equalise channels", recipe.equalise, setter(recipe, on_change, |own, on| own.equalise = on))}
                }
                {numbers("Keep layers in float to reach, dB", recipe.min_snr, on_budget)}
                {pictures::sample_rate(recipe.sample_rate, &on_sample_rate)}
                {switch("Without data, use random inputs", recipe.random_samples > 0, on_random)}
            </div>
            if !recipe.keep_float.is_empty() {
                <p class="quiet">
                    {format!("Kept in float: {} ", recipe.keep_float.join(", "))}
                    <button class="link" onclick={on_release}>{"Clear"}</button>
                </p>
            }
            <label class="link">{"Load a recipe…"}<input type="file" onchange={bridge::on_pick_text(on_load)} /></label>
        </details>
    }
}

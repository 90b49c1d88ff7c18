//! The controls of a recipe.

use tensorlathe_core::quantize::{Fit, Io, Method, Mode, Recipe};
use web_sys::HtmlInputElement;
use yew::prelude::*;

use crate::bridge;
use crate::widgets::{select, switch};

const RANDOM_SAMPLES: usize = 32;

fn setter<T: 'static>(recipe: &Recipe, on_change: &Callback<Recipe>, set: fn(&mut Recipe, T)) -> Callback<T> {
    let recipe = recipe.clone();
    on_change.reform(move |value| {
        let mut recipe = recipe.clone();
        set(&mut recipe, value);
        recipe
    })
}

fn named<T: Copy>(choices: &[(&str, T)]) -> Vec<(String, T)> {
    choices.iter().map(|(name, own)| (name.to_string(), *own)).collect()
}

/// A field for numbers with commas between them.
fn numbers(
    label: &'static str,
    values: impl IntoIterator<Item = impl ToString>,
    on_change: Callback<Vec<f64>>,
) -> Html {
    let value = values.into_iter().map(|own| own.to_string()).collect::<Vec<_>>().join(", ");
    let onchange = move |event: Event| {
        let (field, text): (HtmlInputElement, _) = (event.target_unchecked_into(), bridge::typed(&event));
        let words = text.split([',', ' ']).filter(|word| !word.is_empty());
        let found = words.map(|word| word.parse().ok().filter(|x: &f64| x.is_finite())).collect::<Option<Vec<_>>>();
        field.set_custom_validity(if found.is_some() { "" } else { "Give numbers, with commas between them." });
        field.report_validity();
        found.into_iter().for_each(|own| on_change.emit(own));
    };
    html! { <label class="switch">{label}<input type="text" aria-label={label} {value} {onchange} /></label> }
}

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
    fn narrow(values: Vec<f64>) -> Vec<f32> {
        values.into_iter().map(|own| own as f32).collect()
    }
    let (images, fits) = (&recipe.images, named(&[("Stretch", Fit::Stretch), ("Crop", Fit::Crop)]));
    let on_size = setter(recipe, on_change, |own, sides: Vec<f64>| {
        own.images.size = sides.first().zip(sides.last()).map(|(&height, &width)| [height as u32, width as u32]);
    });
    html! {
        <div class="fields">
            {numbers("Subtract", &images.mean, setter(recipe, on_change, |own, mean| own.images.mean = narrow(mean)))}
            {numbers("Divide by", &images.std, setter(recipe, on_change, |own, std| own.images.std = narrow(std)))}
            {select("Fit", fits, &images.fit, setter(recipe, on_change, |own, fit| own.images.fit = fit))}
            {numbers("Height and width, if free", images.size.iter().flatten(), on_size)}
            {switch("Blue comes first", images.bgr, setter(recipe, on_change, |own, bgr| own.images.bgr = bgr))}
        </div>
    }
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

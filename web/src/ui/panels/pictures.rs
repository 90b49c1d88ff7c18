//! The settings by which pictures and sound become an input.

use tensorlathe_data::{Fit, Images};
use yew::prelude::*;

use crate::widgets::{named, numbers, select, setter, switch};

/// An empty field leaves sound at its own rate.
pub fn sample_rate(rate: Option<u32>, on_change: &Callback<Option<u32>>) -> Html {
    let on_numbers = on_change.reform(|rates: Vec<f64>| rates.first().map(|&rate| rate as u32));
    numbers("Resample sound to, Hz", rate, on_numbers)
}

pub fn settings(images: &Images, on_change: &Callback<Images>) -> Html {
    let on_mean = setter(images, on_change, |images, mean| images.mean = to_f32(mean));
    let on_deviation = setter(images, on_change, |images, deviation| images.std = to_f32(deviation));
    let on_fit = setter(images, on_change, |images, fit| images.fit = fit);
    let on_size = setter(images, on_change, |images, sides: Vec<f64>| images.size = height_and_width(&sides));
    let on_bgr = setter(images, on_change, |images, is_bgr| images.bgr = is_bgr);
    html! {
        <div class="fields">
            {numbers("Subtract", &images.mean, on_mean)}
            {numbers("Divide by", &images.std, on_deviation)}
            {select("Fit", named(&[("Stretch", Fit::Stretch), ("Crop", Fit::Crop)]), &images.fit, on_fit)}
            {numbers("Height and width, if free", images.size.iter().flatten(), on_size)}
            {switch("Blue comes first", images.bgr, on_bgr)}
        </div>
    }
}

fn to_f32(values: Vec<f64>) -> Vec<f32> {
    values.into_iter().map(|value| value as f32).collect()
}

/// One number stands for a square.
fn height_and_width(sides: &[f64]) -> Option<[u32; 2]> {
    Some([*sides.first()? as u32, *sides.last()? as u32])
}

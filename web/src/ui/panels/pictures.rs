//! The settings by which pictures and sound become an input.

use tensorlathe_data::{Fit, Images};
use yew::prelude::*;

use crate::widgets::{named, numbers, select, setter, switch};

/// An empty field leaves sound at its own rate.
pub fn sample_rate(rate: Option<u32>, on_change: &Callback<Option<u32>>) -> Html {
    let on_numbers = on_change.reform(|given: Vec<f64>| given.first().map(|&rate| rate as u32));
    numbers("Resample sound to, Hz", rate, on_numbers)
}

pub fn settings(images: &Images, on_change: &Callback<Images>) -> Html {
    fn narrow(values: Vec<f64>) -> Vec<f32> {
        values.into_iter().map(|own| own as f32).collect()
    }
    let fits = named(&[("Stretch", Fit::Stretch), ("Crop", Fit::Crop)]);
    let on_size = setter(images, on_change, |own, sides: Vec<f64>| {
        own.size = sides.first().zip(sides.last()).map(|(&height, &width)| [height as u32, width as u32]);
    });
    html! {
        <div class="fields">
            {numbers("Subtract", &images.mean, setter(images, on_change, |own, mean| own.mean = narrow(mean)))}
            {numbers("Divide by", &images.std, setter(images, on_change, |own, std| own.std = narrow(std)))}
            {select("Fit", fits, &images.fit, setter(images, on_change, |own, fit| own.fit = fit))}
            {numbers("Height and width, if free", images.size.iter().flatten(), on_size)}
            {switch("Blue comes first", images.bgr, setter(images, on_change, |own, bgr| own.bgr = bgr))}
        </div>
    }
}

//! The settings by which pictures and sound become an input. Running and quantizing share them.

use tensorlathe_data::{Fit, Images, Scaling};
use tensorlathe_web::requests::{GetScaling, Open, PictureNeeds};
use yew::prelude::*;

use super::shell::flag;
use crate::bridge::{Client, Shared, use_reply};
use crate::widgets::{Choice, Command, named, numbers, radio_row, select, setter, switch};

/// What the user has set.
#[derive(Clone, Default, PartialEq)]
struct Chosen {
    images: Images,
    /// Until it is, the model's suggestion stands in for the mean and the deviation of `images`.
    is_scaling_chosen: bool,
    /// Whether the fields for those two are shown, even if they hold a scaling that has a name.
    is_custom: bool,
    sample_rate: Option<u32>,
}

/// The settings in force.
#[derive(Clone, PartialEq)]
pub struct Media {
    chosen: Chosen,
    needs: Shared<PictureNeeds>,
    on_change: Callback<Chosen>,
}

/// The settings, once the model has said what it suggests. It is asked only if they are wanted, since that takes code
/// which a plain conversion does not.
#[hook]
pub fn use_media(client: &Client, opening: &Open, is_wanted: bool) -> Option<Media> {
    let state = use_state(Chosen::default);
    let needs = use_reply(is_wanted.then(|| (client.clone(), opening.clone())), |(client, _)| {
        Box::pin(async move { Ok(client.ask(&GetScaling).await.unwrap_or_default()) })
    });
    let needs: Shared<PictureNeeds> = needs?.ok()?;
    let mut chosen = (*state).clone();
    if !chosen.is_scaling_chosen {
        let Images { mean, std, .. } = Images::default();
        chosen.images.mean = needs.hint.as_ref().map_or(mean, |hint| hint.mean.clone());
        chosen.images.std = needs.hint.as_ref().map_or(std, |hint| hint.std.clone());
    }
    Some(Media { chosen, needs, on_change: Callback::from(move |chosen| state.set(chosen)) })
}

impl Media {
    pub fn images(&self) -> &Images {
        &self.chosen.images
    }

    pub fn sample_rate(&self) -> Option<u32> {
        self.chosen.sample_rate
    }

    pub fn takes_pictures(&self) -> bool {
        self.needs.takes_pictures
    }

    /// Takes over the settings of a recipe.
    pub fn adopt(&self, images: Images, sample_rate: Option<u32>) {
        self.on_change.emit(Chosen { images, is_scaling_chosen: true, is_custom: false, sample_rate });
    }

    fn setter<T: 'static>(&self, set: fn(&mut Chosen, T)) -> Callback<T> {
        setter(&self.chosen, &self.on_change, set)
    }

    /// An empty field leaves sound at its own rate.
    pub fn sound_settings(&self, label: &'static str) -> Html {
        let on_rate =
            self.setter(|chosen, rates: Vec<f64>| chosen.sample_rate = rates.first().map(|&rate| rate as u32));
        html! { <div class="fields">{numbers(label, self.sample_rate(), on_rate)}</div> }
    }

    /// `label` names the question, and differs between the panels that ask it.
    pub fn picture_settings(&self, label: &'static str) -> Html {
        let images = self.images();
        let named_scaling = Scaling::of(images).filter(|_| !self.chosen.is_custom);
        let on_scaling = self.setter(|chosen, scaling: Option<Scaling>| {
            chosen.is_scaling_chosen = true;
            chosen.is_custom = scaling.is_none();
            if let Some(scaling) = scaling {
                chosen.images.mean = scaling.mean();
                chosen.images.std = scaling.std();
            }
        });
        let choice = |scaling: Option<Scaling>| {
            Choice::new(scaling.map_or("Custom", Scaling::label), scaling == named_scaling, scaling, &on_scaling)
        };
        let choices = Scaling::ALL.into_iter().map(Some).chain([None]).map(choice).collect();
        html! {
            <div class="fields scaling">
                <p>{"Which numbers does the model expect for a pixel?"}</p>
                {radio_row(label, choices)}
                if named_scaling.is_none() { {self.custom_scaling()} }
                {self.what_the_model_says()}
                {self.further_picture_settings()}
            </div>
        }
    }

    fn custom_scaling(&self) -> Html {
        let on_mean = self.setter(|chosen, mean| {
            chosen.images.mean = to_f32(mean);
            chosen.is_scaling_chosen = true;
        });
        let on_deviation = self.setter(|chosen, deviation| {
            chosen.images.std = to_f32(deviation);
            chosen.is_scaling_chosen = true;
        });
        let Images { mean, std, .. } = self.images();
        html! { <>{numbers("Subtract", mean, on_mean)}{numbers("Divide by", std, on_deviation)}</> }
    }

    fn what_the_model_says(&self) -> Html {
        let Some(hint) = &self.needs.hint else {
            return html! { <p class="quiet">{"The model does not say. Choose what it was trained with."}</p> };
        };
        if hint.is_met_by(self.images()) {
            return html! { <p class="quiet">{format!("The model says so: {}.", hint.reason)}</p> };
        }
        let on_restore = self.setter(|chosen, _| {
            chosen.is_scaling_chosen = false;
            chosen.is_custom = false;
        });
        html! {
            <p class="caveat">
                {format!("The model suggests another scaling: {}. ", hint.reason)}
                <button class="link" onclick={on_restore}>{"Use that one"}</button>
            </p>
        }
    }

    fn further_picture_settings(&self) -> Html {
        let images = self.images();
        let on_fit = self.setter(|chosen, fit| chosen.images.fit = fit);
        let on_size = self.setter(|chosen, sides: Vec<f64>| chosen.images.size = height_and_width(&sides));
        let on_bgr = self.setter(|chosen, is_bgr| chosen.images.bgr = is_bgr);
        html! {
            <details class="options">
                <summary>{"Size and colours"}</summary>
                <div class="fields">
                    {select("Fit", named(&[("Stretch", Fit::Stretch), ("Crop", Fit::Crop)]), &images.fit, on_fit)}
                    {numbers("Height and width, if free", images.size.iter().flatten(), on_size)}
                    {switch("Blue comes first", images.bgr, on_bgr)}
                </div>
            </details>
        }
    }

    /// The flags that give the command the same pictures.
    pub fn show_picture_flags(&self) -> Html {
        html! { <Command caption="The same as flags" text={picture_flags(self.images()).trim().to_string()} /> }
    }
}

/// The command's flags for these settings, each with a space before it. The scaling is always among them.
pub fn picture_flags(images: &Images) -> String {
    let joined = |values: &[f32]| values.iter().map(f32::to_string).collect::<Vec<_>>().join(",");
    let mut flags = flag("mean", &joined(&images.mean)) + &flag("std", &joined(&images.std));
    if images.fit == Fit::Crop {
        flags += " --fit crop";
    }
    if let Some([height, width]) = images.size {
        flags += &format!(" --image-size {height} {width}");
    }
    if images.bgr {
        flags += " --bgr";
    }
    flags
}

fn to_f32(values: Vec<f64>) -> Vec<f32> {
    values.into_iter().map(|value| value as f32).collect()
}

/// One number stands for a square.
fn height_and_width(sides: &[f64]) -> Option<[u32; 2]> {
    Some([*sides.first()? as u32, *sides.last()? as u32])
}

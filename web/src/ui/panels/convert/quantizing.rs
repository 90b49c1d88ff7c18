//! The ways into the code of quantizing, which a plain conversion does not download.
//!
//! These functions lie in the UI's part `sheets`. Each is called only once there is a [`Media`], which waits for that.

use tensorlathe_quantize::Recipe;
use tensorlathe_web::requests::{Quantize, Quantized};
use yew::prelude::*;

use super::data::Calibration;
use super::layers::Layers;
use super::report::{self, Previous};
use super::settings::{RecipeFile, Settings};
use super::target::label_of;
use super::task::{Conversion, Evidence, Measurement, Outcome, Quantizing};
use super::view::Flow;
use super::{Props, recipe};
use crate::bridge::files::{self, TextFile};
use crate::bridge::{Client, Finished, Incidental, Pending, Shared};
use crate::panels::media::Media;
use crate::state::targets;

/// Quantizes the model that `client` has open.
#[inline(never)]
pub fn quantize(
    conversion: Conversion,
    quantizing: Quantizing,
    client: Client,
    on_progress: Callback<f32>,
) -> Pending<Outcome> {
    Box::pin(async move {
        let Quantizing { recipe, data, calibrated: Incidental(calibrated) } = quantizing;
        let recipe = calibrated.unwrap_or(recipe).to_json().map_err(|error| error.to_string())?;
        let request =
            Quantize { target: conversion.target, extras: conversion.extras.clone(), recipe, data, backend: None };
        let Quantized { converted, report, recipe } = client.ask_with_progress(&request, on_progress).await?;
        let evidence = Evidence::Measured(Measurement { report, recipe }.into());
        Ok(Outcome { written: conversion.accept(converted), evidence })
    })
}

impl Flow<'_> {
    #[inline(never)]
    pub(super) fn quantizing_settings(&self, media: &Media) -> Html {
        let Props { opening, session, .. } = self.props;
        let Settings { recipe, recipe_file, data, .. } = self.settings;
        let on_recipe = self.setter(|settings, recipe| settings.recipe = recipe);
        html! {
            <>
                {for recipe::max_size(recipe, &on_recipe)}
                <Calibration client={session.client.clone()} opening={opening.clone()} data={data.clone()}
                    media={media.clone()} on_files={self.on_data()}
                    on_remove={self.setter(|settings, ()| settings.data = None)} />
                {recipe::advanced(recipe, &on_recipe)}
                <label class="link">
                    {recipe_file.as_ref().map_or("Load a recipe…".into(), |file| {
                        format!("Loaded {}. Load another recipe…", file.name)
                    })}
                    <input type="file" onchange={files::on_pick_text(self.on_recipe_file())} />
                </label>
                if let Some(error) = &self.recipe_error { <p class="caveat" role="alert">{error}</p> }
            </>
        }
    }

    /// A file that is no recipe changes no setting, and so leaves the result as it is.
    fn on_recipe_file(&self) -> Callback<TextFile> {
        let on_loaded = self.setter(Settings::load);
        let on_error = self.on_recipe_error.clone();
        let media = self.props.media.clone();
        Callback::from(move |TextFile { name, text }| match Recipe::from_json(&text) {
            Ok(recipe) => {
                if let Some(media) = &media {
                    media.adopt(recipe.images.clone(), recipe.sample_rate);
                }
                on_error.emit(None);
                on_loaded.emit(RecipeFile { name, recipe });
            }
            Err(error) => on_error.emit(Some(format!("{name}: {error}"))),
        })
    }

    #[inline(never)]
    pub(super) fn report(&self, measurement: &Measurement) -> Html {
        report::summary(&measurement.report, self.previous().as_ref())
    }

    /// The quantization before the one that is shown, if that was of the same model with the same edits.
    fn previous(&self) -> Option<Previous<'_>> {
        let Finished { task, output } = self.job.previous.as_ref().filter(|_| self.refined.is_none())?;
        let target = targets::listing_of(&self.props.overview, task.target.to)?;
        let settings = format!("{}, {}", label_of(target), task.quantizing.as_ref()?.recipe.label());
        (task.opening == self.conversion?.opening)
            .then_some(Previous { settings, report: &output.measurement()?.report })
    }

    #[inline(never)]
    pub(super) fn layers(&self, conversion: &Conversion, measurement: &Shared<Measurement>) -> Html {
        let Props { session, selected, act, .. } = self.props;
        let ticked = self.ticked.as_ref().unwrap_or(&self.settings.recipe.keep_float).clone();
        html! {
            <Layers conversion={conversion.clone()} measurement={measurement.clone()} {ticked}
                on_ticked={self.on_ticked.reform(Some)} session={session.clone()} selected={*selected}
                act={act.clone()} />
        }
    }

    /// The button that makes the ticked layers a setting, if they differ from those of the result.
    #[inline(never)]
    pub(super) fn quantize_again(&self) -> Option<Html> {
        let conversion = self.conversion?;
        let ticked = self.ticked.clone().filter(|ticked| ticked != conversion.kept_in_float())?;
        let label = format!("Quantize again, with {} ticked", ticked.len());
        let next = conversion.keeping_in_float(ticked.clone()).with_ranges_of(self.job.output.as_ref()?.measurement()?);
        let on_kept = self.setter(|settings, kept| settings.recipe.keep_float = kept);
        let start = self.job.start.clone();
        let onclick = move |_| {
            on_kept.emit(ticked.clone());
            start.emit(next.clone());
        };
        Some(html! { <button class="primary" {onclick}>{label}</button> })
    }
}

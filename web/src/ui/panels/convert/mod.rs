//! The Convert tab, which is one flow: target, precision, check, download.
//!
//! The `settings`, the model and its edits make a `task`, and the tab shows only what that very task gave. `view` lays
//! the steps out, and the other files are their parts.

mod app;
mod command;
mod curve;
mod data;
mod device;
mod ios;
mod layers;
mod memory;
mod other_file;
mod quantizing;
mod recipe;
mod report;
mod result;
mod settings;
mod signatures;
mod target;
mod task;
mod view;

use std::rc::Rc;

use tensorlathe_web::Readings;
use tensorlathe_web::requests::{Extras, Open, Overview};
use yew::prelude::*;

use super::colours::use_colours;
use super::language::ResultModel;
use super::media::Media;
use crate::bridge::{Counted, Finished, Incidental, Job, Session, use_job, use_scoped};
use crate::state::{Action, Edition, targets};
use crate::widgets::scroll_to;
pub use settings::Allowed;
use settings::Settings;
use task::{Conversion, Measurement, Quantizing};
use view::Flow;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub edition: Edition,
    pub overview: Rc<Overview>,
    pub session: Session,
    pub selected: Option<usize>,
    pub is_shown: bool,
    pub allowed: Allowed,
    /// It comes some time after `on_media_wanted` is first called.
    pub media: Option<Media>,
    pub on_media_wanted: Callback<()>,
    /// Counts the times that a conversion was asked for from outside the tab.
    pub requests: Counted<()>,
    /// It is there once the part `language` has come.
    pub language: Option<LanguageHooks>,
    pub act: Callback<Action>,
}

/// How the steps for a language model reach the Generate tab.
#[derive(Clone, PartialEq)]
pub struct LanguageHooks {
    pub on_result: Callback<Option<ResultModel>>,
    pub on_try: Option<Callback<()>>,
}

/// The task for these settings. There is none while quantizing or an app waits for its code and the settings of pictures,
/// nor for a language model, whose steps have one of their own.
fn conversion_for(props: &Props, settings: &Settings) -> Option<Conversion> {
    if targets::is_for_language(&props.overview, settings.target.to) {
        return None;
    }
    let mut quantizing = None;
    if settings.precision(&props.overview, props.allowed).is_some() {
        let media = props.media.as_ref()?;
        let mut recipe = settings.recipe.clone();
        if settings.data.is_some() {
            recipe.images = media.images().clone();
            recipe.sample_rate = media.sample_rate();
        }
        quantizing = Some(Quantizing { recipe, data: settings.data.clone(), calibrated: Incidental(None) });
    }
    let mut extras = Extras { bounds: ios::bounds_of(&props.overview, settings), ..Extras::default() };
    if settings.app.is_wanted {
        let target = targets::listing_of(&props.overview, settings.target.to)?;
        extras.app = app::options_of(&settings.app, target, props.media.as_ref()?);
    }
    let mut opening = props.opening.clone();
    opening.options.further_signatures = signatures::chosen(&props.overview, settings);
    let on_files = Incidental(props.act.reform(Action::Converted));
    Some(Conversion { opening, target: settings.target, extras, quantizing, on_files })
}

/// The result that the job under way will replace, if that only keeps other layers in float.
fn being_refined<'a>(job: &'a Job<Conversion>, conversion: Option<&Conversion>) -> Option<&'a Finished<Conversion>> {
    let previous =
        job.previous.as_ref().filter(|previous| job.is_running && previous.output.measurement().is_some())?;
    (previous.task.keeping_in_float(vec![]) == conversion?.keeping_in_float(vec![])).then_some(previous)
}

fn noise_of(Measurement { report, .. }: &Measurement) -> Option<Readings> {
    (report.samples > 0).then(|| Readings::Noise(report.layers.clone()))
}

#[component]
pub fn ConvertPanel(props: &Props) -> Html {
    let chosen = use_state(|| Settings::new(&props.overview, &props.opening.files, props.allowed));
    let settings = chosen.fitted_to(&props.overview);
    let conversion = conversion_for(props, &settings);
    let job = use_job(conversion.as_ref());
    let measurement = job.output.as_ref().and_then(|outcome| outcome.measurement().cloned());
    use_colours(measurement.clone(), noise_of, &props.act);
    let (ticked, on_ticked) = use_scoped(measurement);
    let (recipe_error, on_recipe_error) = use_scoped(settings.clone());

    let on_media_wanted = props.on_media_wanted.clone();
    let needs_media = settings.app.is_wanted || settings.precision(&props.overview, props.allowed).is_some();
    use_effect_with(needs_media, move |&needs_media| {
        if needs_media {
            on_media_wanted.emit(());
        }
    });
    let on_request =
        conversion.clone().filter(|_| job.output.is_none()).map(|task| job.start.reform(move |()| task.clone()));
    use_effect_with(props.requests.count, move |&count| {
        if let Some(start) = on_request.filter(|_| count > 0) {
            start.emit(());
        }
    });

    // A new result is scrolled into view, unless it replaces one whose table the user is working in.
    let check_step = use_node_ref();
    let refined = being_refined(&job, conversion.as_ref());
    let was_refining = use_mut_ref(|| false);
    use_effect_with((job.output.clone(), job.error.clone(), refined.is_some()), {
        let check_step = check_step.clone();
        move |(output, error, is_refining)| {
            if error.is_some() || (!was_refining.replace(*is_refining) && output.is_some()) {
                scroll_to(&check_step);
            }
        }
    });

    let on_settings = Callback::from(move |changed| chosen.set(changed));
    let bar = use_node_ref();
    let flow = Flow {
        props,
        settings: &settings,
        on_settings,
        conversion: conversion.as_ref(),
        job: &job,
        refined,
        ticked,
        on_ticked,
        recipe_error,
        on_recipe_error,
        check_step,
        bar,
    };
    flow.layout()
}

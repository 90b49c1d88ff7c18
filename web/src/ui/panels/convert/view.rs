//! How the Convert tab is laid out: its steps, which scroll, above a bar that always holds the next thing to do.

use js_sys::Promise;
use tensorlathe_quantize::Recipe;
use tensorlathe_web::FileEntries;
use yew::prelude::*;

use super::command::{command, word};
use super::data::Calibration;
use super::layers::Layers;
use super::other_file::OtherFile;
use super::report::{self, Previous};
use super::settings::{RecipeFile, Settings};
use super::target::{TargetChoice, label_of};
use super::task::{Conversion, Evidence, Measurement, Outcome};
use super::{Props, recipe, result};
use crate::bridge::files::{self, TextFile};
use crate::bridge::{Finished, Job, Shared};
use crate::panels::verdict::verdict;
use crate::state::targets;
use crate::widgets::{error_lines, progress, setter, warnings};

/// All that one rendering of the tab shows.
pub struct Flow<'a> {
    pub props: &'a Props,
    pub settings: &'a Settings,
    pub on_settings: Callback<Settings>,
    pub conversion: Option<&'a Conversion>,
    pub job: &'a Job<Conversion>,
    /// The result whose table stays, greyed, while it is made again with other layers in float.
    pub refined: Option<&'a Finished<Conversion>>,
    /// The layers to keep in float in the next run, once the user has ticked any.
    pub ticked: Option<Vec<String>>,
    pub on_ticked: Callback<Option<Vec<String>>>,
    /// Why the file that was last given as a recipe is none.
    pub recipe_error: Option<String>,
    pub on_recipe_error: Callback<Option<String>>,
    pub check_step: NodeRef,
}

impl Flow<'_> {
    pub fn layout(&self) -> Html {
        let Props { opening, edition, overview, allowed, .. } = self.props;
        let loaded = self.settings.recipe_file.as_ref();
        // While quantizing, a drop anywhere on the tab is calibration data.
        let ondrop = self.is_quantizing().then(|| files::on_drop(self.on_data()));
        html! {
            <div class="flow" {ondrop}>
                <div class="steps">
                    <section aria-label="Convert">
                        <h2 class="step">{"Target"}</h2>
                        {self.target_step()}
                        if allowed.quantized {
                            <h2 class="step">{"Precision"}</h2>
                            {self.precision_step()}
                        }
                        <div class="outcome" ref={self.check_step.clone()}>
                            <h2 class="step">{"Check"}</h2>
                            {self.check()}
                        </div>
                        {for self.conversion.map(|conversion| command(overview, edition, conversion, loaded))}
                    </section>
                    <OtherFile opening={opening.clone()} />
                </div>
                <div class="next">{self.next_step()}</div>
            </div>
        }
    }

    fn is_quantizing(&self) -> bool {
        self.settings.precision(&self.props.overview, self.props.allowed).is_some()
    }

    fn setter<T: 'static>(&self, set: fn(&mut Settings, T)) -> Callback<T> {
        setter(self.settings, &self.on_settings, set)
    }

    fn on_data(&self) -> Callback<Promise> {
        files::once_gathered(self.setter(|settings, data: FileEntries| {
            settings.data = Some(data).filter(|data| !data.entries().is_empty());
        }))
    }

    fn target_step(&self) -> Html {
        let Props { opening, overview, is_shown, allowed, act, .. } = self.props;
        html! {
            <TargetChoice opening={opening.clone()} overview={overview.clone()} is_shown={*is_shown}
                must_quantize={!allowed.original} conversion={self.settings.target} act={act.clone()}
                on_choose={self.setter(|settings, target| settings.target = target)} />
        }
    }

    fn precision_step(&self) -> Html {
        let Props { opening, overview, session, allowed, media, .. } = self.props;
        let Settings { target, recipe, recipe_file, data, .. } = self.settings;
        let unquantizable = targets::listing_of(overview, target.to).filter(|target| !target.can_quantize);
        let why_not = unquantizable.map(|target| format!("{} files cannot be quantized.", label_of(target)));
        let precision = self.settings.precision(overview, *allowed);
        html! {
            <>
                {recipe::precision(precision, *allowed, why_not, &self.setter(Settings::set_precision))}
                if let Some(media) = media.as_ref().filter(|_| precision.is_some()) {
                    <Calibration client={session.client.clone()} opening={opening.clone()} data={data.clone()}
                        media={media.clone()} on_files={self.on_data()}
                        on_remove={self.setter(|settings, ()| settings.data = None)} />
                    {recipe::advanced(recipe, &self.setter(|settings, recipe| settings.recipe = recipe))}
                    <label class="link">
                        {recipe_file.as_ref().map_or("Load a recipe…".into(), |file| {
                            format!("Loaded {}. Load another recipe…", file.name)
                        })}
                        <input type="file" onchange={files::on_pick_text(self.on_recipe_file())} />
                    </label>
                    if let Some(error) = &self.recipe_error { <p class="caveat" role="alert">{error}</p> }
                }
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

    fn check(&self) -> Html {
        let shown = match self.refined {
            Some(Finished { task, output }) => Some((task, output)),
            None => self.conversion.zip(self.job.output.as_ref()),
        };
        let what_will_happen = if self.is_quantizing() {
            "The result is measured against the source, on your data."
        } else {
            "The result and the source run on the same inputs, and are compared layer by layer."
        };
        html! {
            <>
                {for self.job.error.as_deref().map(error_lines)}
                if let Some((conversion, outcome)) = shown {
                    <div class="findings" inert={self.refined.is_some()}>{self.findings(conversion, outcome)}</div>
                } else if self.job.error.is_none() {
                    <p class="quiet">{what_will_happen}</p>
                }
            </>
        }
    }

    fn findings(&self, conversion: &Conversion, outcome: &Outcome) -> Html {
        let evidence = match &outcome.evidence {
            Evidence::Unchecked => html! { <p class="quiet">{"The file is made, and not checked yet."}</p> },
            Evidence::Checked(check) => verdict(check),
            Evidence::Measured(measurement) => report::summary(&measurement.report, self.previous().as_ref()),
        };
        html! {
            <>
                {evidence}
                {warnings(&outcome.written.warnings)}
                {result::extras(outcome, &self.props.act)}
                {for outcome.measurement().map(|measurement| self.layers(conversion, measurement))}
            </>
        }
    }

    /// The quantization before the one that is shown, if that was of the same model with the same edits.
    fn previous(&self) -> Option<Previous<'_>> {
        let Finished { task, output } = self.job.previous.as_ref().filter(|_| self.refined.is_none())?;
        let target = targets::listing_of(&self.props.overview, task.target.to)?;
        let settings = format!("{}, {}", label_of(target), word(task.quantizing.as_ref()?.recipe.mode));
        (task.opening == self.props.opening).then_some(Previous { settings, report: &output.measurement()?.report })
    }

    fn layers(&self, conversion: &Conversion, measurement: &Shared<Measurement>) -> Html {
        let Props { session, selected, act, .. } = self.props;
        let ticked = self.ticked.as_ref().unwrap_or(&self.settings.recipe.keep_float).clone();
        html! {
            <Layers conversion={conversion.clone()} measurement={measurement.clone()} {ticked}
                on_ticked={self.on_ticked.reform(Some)} session={session.clone()} selected={*selected}
                act={act.clone()} />
        }
    }

    fn next_step(&self) -> Html {
        let job = self.job;
        let doing = match &job.output {
            Some(_) => "Checking",
            None if self.is_quantizing() => "Quantizing",
            None => "Converting",
        };
        let label = if self.is_quantizing() { "Quantize and measure" } else { "Convert and check" };
        let on_start = self.conversion.cloned().map(|conversion| job.start.reform(move |_| conversion.clone()));
        let is_unchecked = job.output.as_ref().is_some_and(|outcome| matches!(outcome.evidence, Evidence::Unchecked));
        html! {
            <>
                if job.is_running {
                    {progress(doing, job.progress, &job.cancel)}
                } else if job.output.is_none() || is_unchecked {
                    <button class="primary" disabled={on_start.is_none()} onclick={on_start}>{label}</button>
                } else {
                    {for self.quantize_again()}
                }
                {for job.output.as_deref().map(result::downloads)}
            </>
        }
    }

    /// The button that makes the ticked layers a setting, if they differ from those of the result.
    fn quantize_again(&self) -> Option<Html> {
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

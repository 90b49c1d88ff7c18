//! How the Convert tab is laid out: its steps, which scroll, above a bar that always holds the next thing to do.

use js_sys::Promise;
use tensorlathe_web::FileEntries;
use yew::prelude::*;

use super::command::command;
use super::memory::MemoryFit;
use super::other_file::OtherFile;
use super::settings::Settings;
use super::target::{TargetChoice, label_of};
use super::task::{Conversion, Evidence, Outcome};
use super::{LanguageHooks, Props, recipe, result};
use crate::bridge::{Finished, Job, files};
use crate::panels::language::entry::{ConvertProps, convert_steps};
use crate::panels::shell::source_path;
use crate::panels::verdict::verdict;
use crate::state::targets;
use crate::widgets::{error_lines, progress, setter, switch, warnings};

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
    pub bar: NodeRef,
}

impl Flow<'_> {
    pub fn layout(&self) -> Html {
        let is_of_language = targets::is_for_language(&self.props.overview, self.settings.target.to);
        // While quantizing, a drop anywhere on the tab is calibration data.
        let ondrop = self.is_quantizing().then(|| files::on_drop(self.on_data()));
        html! {
            <div class="flow" {ondrop}>
                <div class="steps">
                    <section aria-label="Convert">
                        <h2 class="step">{"Target"}</h2>
                        {self.target_step()}
                        if !is_of_language { {self.device_step()} {self.ios_step()} }
                        if is_of_language { {for self.language_steps()} } else { {self.later_steps()} }
                    </section>
                    if !is_of_language { <OtherFile opening={self.props.opening.clone()} /> }
                </div>
                <div class="next" ref={self.bar.clone()}>if !is_of_language { {self.next_step()} }</div>
            </div>
        }
    }

    fn later_steps(&self) -> Html {
        let Props { edition, overview, allowed, media, .. } = self.props;
        let app = &self.settings.app;
        let on_app = self.setter(|settings, is_wanted| settings.app.is_wanted = is_wanted);
        html! {
            <>
                {for self.signatures_setting()}
                {switch("Add labels, a description or a picture's scaling", app.is_wanted, on_app)}
                if let Some(media) = media.as_ref().filter(|_| app.is_wanted) { {self.app_settings(media)} }
                if allowed.quantized {
                    <h2 class="step">{"Precision"}</h2>
                    {self.precision_step()}
                }
                <div class="outcome" ref={self.check_step.clone()}>
                    <h2 class="step">{"Check"}</h2>
                    {self.check()}
                </div>
                <MemoryFit outcome={self.job.output.clone()} />
                {for self.conversion.map(|conversion| command(overview, edition, conversion, self.settings))}
            </>
        }
    }

    /// A language model's steps fill the bar themselves. There are none until their code has come.
    fn language_steps(&self) -> Option<Html> {
        let Props { opening, overview, allowed, language, act, .. } = self.props;
        let LanguageHooks { on_result, on_try } = language.clone()?;
        Some(convert_steps(ConvertProps {
            opening: opening.clone(),
            model_name: overview.name.clone(),
            source_path: source_path(&overview.name, &opening.files),
            is_decoder: overview.language.is_decoder,
            target: self.settings.target,
            listing: targets::listing_of(overview, self.settings.target.to)?.clone(),
            allows_original: allowed.original,
            allows_quantized: allowed.quantized,
            data: self.settings.data.clone(),
            on_data: self.on_data(),
            bar: self.bar.clone(),
            on_result,
            on_try,
            act: act.clone(),
        }))
    }

    pub(super) fn is_quantizing(&self) -> bool {
        self.settings.precision(&self.props.overview, self.props.allowed).is_some()
    }

    pub(super) fn setter<T: 'static>(&self, set: fn(&mut Settings, T)) -> Callback<T> {
        setter(self.settings, &self.on_settings, set)
    }

    pub(super) fn on_data(&self) -> Callback<Promise> {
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
        let Props { overview, allowed, media, .. } = self.props;
        let listing = targets::listing_of(overview, self.settings.target.to);
        let unquantizable = listing.filter(|target| !target.can_quantize);
        let why_not = unquantizable.map(|target| format!("{} files cannot be quantized.", label_of(target)));
        let precision = self.settings.precision(overview, *allowed);
        html! {
            <>
                {recipe::precision(precision, *allowed, listing, why_not, &self.setter(Settings::set_precision))}
                if let Some(media) = media.as_ref().filter(|_| precision.is_some()) {
                    {self.quantizing_settings(media)}
                }
            </>
        }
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
            Evidence::Measured(measurement) => self.report(measurement),
        };
        html! {
            <>
                {evidence}
                if let Some(fit) = &outcome.written.fit { <p class="quiet">{&fit.summary}</p> }
                {warnings(&outcome.written.warnings)}
                {result::extras(outcome, &self.props.act)}
                {for outcome.measurement().map(|measurement| self.layers(conversion, measurement))}
            </>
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
                } else if self.is_quantizing() {
                    {for self.quantize_again()}
                }
                {for job.output.as_deref().map(result::downloads)}
            </>
        }
    }
}

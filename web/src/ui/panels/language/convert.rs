//! The steps of the Convert tab after the target, for a language model.

use js_sys::Promise;
use tensorlathe_core::{OpenOptions, TargetListing};
use tensorlathe_language::convert::{Precision, Report, TypeShare};
use tensorlathe_web::FileEntries;
use tensorlathe_web::language_requests::ConvertLanguage;
use tensorlathe_web::requests::{Convert, Open};
use web_sys::Element;
use yew::prelude::*;

use super::ResultModel;
use super::check::{Checking, OtherFile, Subject, use_check};
use super::conversion::{Conversion, Converted, command_line};
use super::precision::{self, Choices};
use crate::bridge::{Incidental, Job, files, use_job, use_scoped};
use crate::panels::snippets::snippets;
use crate::state::Action;
use crate::widgets::{Command, bytes, download_links, error_lines, progress, scroll_to, setter, warnings};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub model_name: String,
    /// The model's path in a command line.
    pub source_path: String,
    pub is_decoder: bool,
    pub target: Convert,
    pub listing: TargetListing,
    /// Which precisions the host lets the user choose.
    pub allows_original: bool,
    pub allows_quantized: bool,
    /// The files of calibration text.
    pub data: Option<FileEntries>,
    pub on_data: Callback<Promise>,
    /// The bar under the steps, which always holds the next thing to do.
    pub bar: NodeRef,
    /// Hears of the result for as long as that is shown.
    pub on_result: Callback<Option<ResultModel>>,
    /// Opens the Generate tab with the result, if the host allows that tab.
    pub on_try: Option<Callback<()>>,
    pub act: Callback<Action>,
}

impl Props {
    fn precisions(&self) -> Vec<Option<Precision>> {
        let original = self.allows_original.then_some(None);
        let others = Precision::offered(self.target.to).iter().filter(|_| self.allows_quantized);
        original.into_iter().chain(others.copied().map(Some)).collect()
    }

    /// Settings that do not apply are left out, so that they outdate no result.
    fn request(&self, choices: &Choices, pasted: &str) -> ConvertLanguage {
        let precisions = self.precisions();
        let fallback = precisions.iter().flatten().find(|precision| precision.is_rounded()).copied();
        let precision = if precisions.contains(&choices.precision) { choices.precision } else { fallback };
        let is_calibrated = precision.is_some_and(Precision::is_rounded);
        let takes_pasted = is_calibrated && self.data.is_none() && !pasted.trim().is_empty();
        ConvertLanguage {
            target: self.target,
            precision,
            block_size: None,
            context: choices.context,
            as_folder: ConvertLanguage::has_folders(&self.listing) && !choices.is_single_file,
            calibration: self.data.clone().filter(|_| is_calibrated),
            calibration_text: takes_pasted.then(|| pasted.into()),
        }
    }
}

#[component]
pub fn ConvertSteps(props: &Props) -> Html {
    let Props { opening, is_decoder, act, .. } = props;
    let (choices, on_choices) = use_scoped::<_, Choices>(props.target.to);
    let (pasted, on_paste) = use_scoped::<_, String>(());
    let request = props.request(&choices, &pasted);
    let on_files = Incidental(act.reform(Action::Converted));
    let conversion = Conversion { opening: opening.clone(), request: request.clone(), on_files };
    let job = use_job(Some(&conversion));

    let subject = job.output.as_ref().map(|converted| Subject {
        opening: opening.clone(),
        files: converted.files.clone(),
        is_decoder: *is_decoder,
        calibration: request.calibration_text.clone(),
    });
    let checking = use_check(subject, act);
    let on_result = props.on_result.clone();
    use_effect_with(job.output.clone(), move |converted| {
        on_result.emit(converted.as_deref().map(result_model));
        move || on_result.emit(None)
    });
    let check_step = use_node_ref();
    use_effect_with((job.output.is_some() || job.error.is_some(), checking.has_ended(), check_step.clone()), {
        |(has_ended, _, check_step)| _ = has_ended.then(|| scroll_to(check_step))
    });

    let command = command_line(&props.source_path, &props.model_name, &request, &props.listing);
    let pasted_remark =
        request.calibration_text.as_ref().map(|_| format!(", with the text as {}", ConvertLanguage::TEXT_FILE));
    let on_precision = setter(&choices, &on_choices, |choices, precision| choices.precision = precision);
    let is_rounded = request.precision.is_some_and(Precision::is_rounded);
    // While quantizing, a drop anywhere on these steps is calibration text.
    let ondrop = is_rounded.then(|| files::on_drop(props.on_data.clone()));
    html! {
        <div class="language" {ondrop}>
            {precision::form(&props.listing, &choices, &on_choices)}
            if props.allows_quantized {
                <h2 class="step">{"Precision"}</h2>
                {precision::precision(&props.precisions(), request.precision, &on_precision)}
                if is_rounded {
                    {precision::calibration(props.data.as_ref(), &props.on_data, pasted, on_paste)}
                }
            }
            <div class="outcome" ref={check_step}>
                <h2 class="step">{"Check"}</h2>
                {outcome(props, &job, &checking)}
            </div>
            <Command caption={format!("The same as a command{}", pasted_remark.unwrap_or_default())} text={command} />
            <OtherFile opening={opening.clone()} is_decoder={*is_decoder} act={act.clone()} />
            {for props.bar.cast::<Element>().map(|bar| create_portal(next_step(conversion, &job, &checking), bar))}
        </div>
    }
}

fn result_model(converted: &Converted) -> ResultModel {
    let opening = Open { files: converted.files.clone(), options: OpenOptions::default(), edits: Default::default() };
    ResultModel { name: converted.report.files.first().cloned().unwrap_or_default(), opening }
}

fn outcome(props: &Props, job: &Job<Conversion>, checking: &Checking) -> Html {
    let Some(converted) = &job.output else {
        let what_will_happen = match props.is_decoder {
            true => "The result and the source read the same text, and their predictions are compared.",
            false => "The result and the source run on the same inputs, and are compared layer by layer.",
        };
        return job.error.as_deref().map_or_else(|| html! { <p class="quiet">{what_will_happen}</p> }, error_lines);
    };
    let on_compare = props.act.reform({
        let FileEntries(files) = converted.files.clone();
        move |_| Action::Compare(Promise::resolve(&files))
    });
    html! {
        <>
            {checking.verdict()}
            {sizes(&converted.report)}
            {warnings(&converted.report.warnings)}
            <div class="actions">
                if let Some(on_try) = props.on_try.as_ref().filter(|_| props.is_decoder) {
                    <button onclick={on_try.reform(drop)}>{"Generate with the result"}</button>
                }
                <button onclick={on_compare}>{"Show beside the source"}</button>
            </div>
            // A folder is loaded by a library that reads its configuration, and not by its model's ports.
            if !converted.downloads.iter().any(|download| download.file.name().ends_with(".zip")) {
                {snippets(&converted.downloads)}
            }
            {checking.details()}
        </>
    }
}

fn sizes(Report { source_bytes, result_bytes, parameters, calibration_tokens, types, .. }: &Report) -> Html {
    let bits = 8.0 * *result_bytes as f64 / *parameters as f64;
    let [source, result] = [source_bytes, result_bytes].map(|&count| bytes(count as f64));
    let shares: Vec<String> = types
        .iter()
        .map(|TypeShare { name, bytes: count, .. }| format!("{} as {name}", bytes(*count as f64)))
        .collect();
    html! {
        <p class="quiet">
            {format!("{source} became {result}, which is {bits:.2} bits for each parameter")}
            if !shares.is_empty() { {format!(": {}", shares.join(", "))} }
            {"."}
            if *calibration_tokens > 0 { {format!(" It was calibrated on {calibration_tokens} tokens.")} }
        </p>
    }
}

fn next_step(conversion: Conversion, job: &Job<Conversion>, checking: &Checking) -> Html {
    let request = &conversion.request;
    let is_rounded = request.precision.is_some_and(Precision::is_rounded);
    if job.is_running {
        return progress(if is_rounded { "Quantizing" } else { "Converting" }, job.progress, &job.cancel);
    }
    let Some(converted) = &job.output else {
        let label = if is_rounded { "Quantize and check" } else { "Convert and check" };
        return html! { <button class="primary" onclick={job.start.reform(move |_| conversion.clone())}>{label}</button> };
    };
    let (class, status) = checking.status();
    html! { <>{checking.progress()}{download_links(&converted.downloads, class, status)}</> }
}

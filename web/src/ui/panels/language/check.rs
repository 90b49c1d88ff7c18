//! The check of a language model's result, or of any other file, against the open model. It starts by itself.

use tensorlathe_core::Check;
use tensorlathe_language::divergence::{Options, Report};
use tensorlathe_web::language_requests::CheckOnText;
use tensorlathe_web::requests::{Backend, Open, Verify};
use tensorlathe_web::{FileEntries, Readings};
use yew::prelude::*;

use super::findings::{self, SideBySide};
use crate::bridge::{Client, Job, Reporter, Shared, Task, files, use_job, use_scoped};
use crate::panels::colours::use_colours;
use crate::panels::verdict::{status_of, verdict};
use crate::state::Action;
use crate::widgets::{error_lines, progress, text_area};

/// What is checked against what.
#[derive(Clone, PartialEq)]
pub struct Subject {
    pub opening: Open,
    pub files: FileEntries,
    pub is_decoder: bool,
    /// The text that the files were calibrated on, if that is known.
    pub calibration: Option<String>,
}

#[derive(Clone, PartialEq)]
struct CheckTask {
    subject: Subject,
    /// Without one, the check reads a passage that it has.
    text: Option<String>,
    measures_layers: bool,
}

enum Findings {
    OnText(Shared<Report>),
    /// An encoder is checked as any model is.
    OfTensors(Box<Check>),
}

impl Findings {
    fn report(&self) -> Option<&Shared<Report>> {
        match self {
            Self::OnText(report) => Some(report),
            Self::OfTensors(_) => None,
        }
    }

    fn losses(&self) -> Option<Readings> {
        let layers = &self.report()?.layers;
        let losses = layers.iter().map(|layer| (layer.name.clone(), layer.share)).collect();
        (!layers.is_empty()).then_some(Readings::Losses(losses))
    }
}

impl Task for CheckTask {
    type Output = Findings;

    async fn run(self, client: Client, reporter: Reporter<Findings>) -> Result<Findings, String> {
        let Subject { opening, files, is_decoder, calibration } = self.subject;
        client.ask(&opening).await?;
        if !is_decoder {
            let request = Verify { files: Some(files), ..Verify::default() };
            return Ok(Findings::OfTensors(Box::new(client.ask_with_progress(&request, reporter.on_progress).await?)));
        }
        let options = Options { text: self.text, layers: self.measures_layers, calibration, ..Options::default() };
        let request = CheckOnText { files, options, backend: Some(Backend::Cpu) };
        Ok(Findings::OnText(client.ask_with_progress(&request, reporter.on_progress).await?.into()))
    }
}

/// A check, and the longer one that finds each layer's loss.
pub struct Checking {
    task: Option<CheckTask>,
    job: Job<CheckTask>,
    layers_job: Job<CheckTask>,
    /// The text that is being typed, which `on_text` makes the check's.
    draft: String,
    on_draft: Callback<String>,
    on_text: Callback<Option<String>>,
    act: Callback<Action>,
}

#[hook]
pub fn use_check(subject: Option<Subject>, act: &Callback<Action>) -> Checking {
    let (text, on_text) = use_scoped::<_, Option<String>>(());
    let (draft, on_draft) = use_scoped::<_, String>(());
    let task = subject.map(|subject| CheckTask { subject, text, measures_layers: false });
    let job = use_job(task.as_ref());
    let layers_job = use_job(task.clone().map(CheckTask::with_layers).as_ref());
    use_colours(layers_job.output.clone(), Findings::losses, act);
    let start = job.start.clone();
    use_effect_with(task.clone().filter(|_| job.output.is_none()), move |task| {
        if let Some(task) = task {
            start.emit(task.clone());
        }
    });
    Checking { task, job, layers_job, draft, on_draft, on_text, act: act.clone() }
}

impl CheckTask {
    fn with_layers(self) -> Self {
        Self { measures_layers: true, ..self }
    }
}

impl Checking {
    pub fn has_ended(&self) -> bool {
        self.job.output.is_some() || self.job.error.is_some()
    }

    /// The class of a link to the checked files, and what it says of them.
    pub fn status(&self) -> (&'static str, &'static str) {
        match self.job.output.as_deref() {
            None => ("", "unchecked"),
            Some(Findings::OnText(report)) => findings::status_of(report.grade),
            Some(Findings::OfTensors(check)) => status_of(check),
        }
    }

    pub fn progress(&self) -> Html {
        html! { if self.job.is_running { {progress("Checking", self.job.progress, &self.job.cancel)} } }
    }

    fn start_button(&self, label: &'static str, job: &Job<CheckTask>, task: Option<CheckTask>) -> Html {
        let onclick = task.map(|task| job.start.reform(move |_| task.clone()));
        html! { <div class="actions"><button {onclick}>{label}</button></div> }
    }

    pub fn verdict(&self) -> Html {
        match (self.job.output.as_deref(), &self.job.error) {
            (Some(Findings::OnText(report)), _) => findings::verdict(report),
            (Some(Findings::OfTensors(check)), _) => verdict(check),
            (None, _) if self.job.is_running => {
                html! { <p class="quiet">{"The file is there, and is being checked."}</p> }
            }
            (None, error) => html! {
                <>
                    {for error.as_deref().map(|error| error_lines(&format!("It could not be checked: {error}")))}
                    {self.start_button("Check it", &self.job, self.task.clone())}
                </>
            },
        }
    }

    /// Where the two part, what each layer loses, and the choice of another text.
    pub fn details(&self) -> Html {
        let Some(task) = self.task.as_ref().filter(|task| task.subject.is_decoder) else { return html! {} };
        let text = Some(self.draft.clone()).filter(|draft| !draft.trim().is_empty());
        let is_new = text != task.text;
        html! {
            <>
                if let Some(report) = self.job.output.as_deref().and_then(Findings::report) {
                    <SideBySide report={report.clone()} />
                    {self.layers(task)}
                }
                <details>
                    <summary>{"Check on another text"}</summary>
                    {text_area("Text to check on", "Paste a text that the result was not calibrated on", self.draft.clone(), self.on_draft.clone())}
                    <button disabled={!is_new} onclick={self.on_text.reform(move |_| text.clone())}>{"Check again"}</button>
                </details>
            </>
        }
    }

    fn layers(&self, task: &CheckTask) -> Html {
        let job = &self.layers_job;
        html! {
            <>
                <h3>{"Loss by layer"}</h3>
                if let Some(report) = job.output.as_deref().and_then(Findings::report) {
                    {findings::layers(report, &self.act)}
                } else if job.is_running {
                    {progress("Measuring the layers", job.progress, &job.cancel)}
                } else {
                    {for job.error.as_deref().map(error_lines)}
                    {self.start_button("Colour the layers by their loss", job, Some(task.clone().with_layers()))}
                }
            </>
        }
    }
}

#[derive(PartialEq, Properties)]
pub struct OtherFileProps {
    pub opening: Open,
    pub is_decoder: bool,
    pub act: Callback<Action>,
}

/// Checks a file of the user's, and leaves a conversion's result alone.
#[component]
pub fn OtherFile(OtherFileProps { opening, is_decoder, act }: &OtherFileProps) -> Html {
    let (chosen, on_chosen) = use_scoped::<_, Option<FileEntries>>(opening.clone());
    let subject = |files| Subject { opening: opening.clone(), files, is_decoder: *is_decoder, calibration: None };
    let checking = use_check(chosen.clone().map(subject), act);
    html! {
        <div class="findings" role="group" aria-label="Another file">
            <label class="link">
                {"Check another file against this model…"}
                <input type="file" multiple=true onchange={files::on_pick(files::once_gathered(on_chosen.reform(Some)))} />
            </label>
            if let Some(chosen) = &chosen {
                <p class="quiet">{format!("About {}:", files::picked_names(chosen).join(", "))}</p>
                {checking.progress()}
                {checking.verdict()}
                {checking.details()}
            }
        </div>
    }
}

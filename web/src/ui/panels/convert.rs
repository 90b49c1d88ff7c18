//! Converts the model and checks the result, or checks another file against the model.

use std::rc::Rc;

use js_sys::{Array, Promise};
use tensorlathe_core::{Change, Check};
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{Convert, Converted, Open, Overview, Verify};
use yew::prelude::*;

use super::target::TargetChoice;
use super::verdict::verdict;
use crate::bridge::files::{self, Download};
use crate::bridge::{Client, Job, JobNumber, settled};
use crate::state::{Action, Edition, convert_command, targets};
use crate::widgets::{bytes, error_lines, warnings};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub edition: Edition,
    pub overview: Rc<Overview>,
    pub act: Callback<Action>,
}

pub enum Message {
    Choose(Convert),
    Start(Subject),
    Cancel,
    FromJob(JobNumber, News),
}

/// What a job checks against the model.
pub enum Subject {
    /// The result of this conversion, which the job makes first.
    Conversion(Convert),
    /// A promise of the user's files.
    Files(Promise),
}

pub enum News {
    Progress(f32),
    Converted(Converted),
    Finished(Result<Check, String>),
}

/// A conversion's files, and what is to be said of them.
struct ConversionResult {
    downloads: Vec<Download>,
    changes: Vec<Change>,
    warnings: Vec<String>,
}

pub struct ConvertPanel {
    /// The target and the options that are chosen.
    conversion: Convert,
    job: Job,
    is_checking: bool,
    progress: Option<f32>,
    /// The files are offered as soon as they are made, while the check still runs.
    result: Option<ConversionResult>,
    check: Option<Result<Check, String>>,
}

async fn run_job(client: Client, opening: Open, subject: Subject, tell: Callback<News>) -> Result<Check, String> {
    client.ask(&opening).await?;
    let files = match subject {
        Subject::Files(files) => Some(FileEntries(settled(files).await?)),
        Subject::Conversion(conversion) => {
            let converted = client.ask_with_progress(&conversion, tell.reform(News::Progress)).await?;
            tell.emit(News::Converted(converted));
            None
        }
    };
    client.ask_with_progress(&Verify { files, backend: None }, tell.reform(News::Progress)).await
}

impl ConvertPanel {
    fn reset(&mut self) {
        self.job.stop();
        self.progress = None;
        self.result = None;
        self.check = None;
    }

    fn start(&mut self, ctx: &Context<Self>, subject: Subject) {
        self.reset();
        self.is_checking = matches!(subject, Subject::Files(_));
        let (job, client) = self.job.start();
        let tell = ctx.link().callback(move |news| Message::FromJob(job, news));
        let work = run_job(client, ctx.props().opening.clone(), subject, tell);
        ctx.link().send_future(async move { Message::FromJob(job, News::Finished(work.await)) });
    }

    fn hear(&mut self, ctx: &Context<Self>, news: News) {
        match news {
            News::Progress(share) => self.progress = Some(share),
            News::Converted(Converted { files, changes, warnings }) => {
                let downloads = files.iter().filter_map(|file| Download::of(file.into())).collect();
                self.result = Some(ConversionResult { downloads, changes, warnings });
                ctx.props().act.emit(Action::Converted(files));
                self.is_checking = true;
                self.progress = None;
            }
            News::Finished(check) => {
                self.job.stop();
                self.check = Some(check);
            }
        }
    }

    fn show_result(&self, result: &ConversionResult, act: &Callback<Action>) -> Html {
        let (class, status) = match &self.check {
            Some(Ok(check)) if check.passed => ("primary", "checked"),
            Some(Ok(check)) if check.is_inconclusive() => ("", "the check was inconclusive"),
            Some(Ok(_)) => ("danger", "failed the check"),
            _ => ("", "unchecked"),
        };
        let result_files: Array = result.downloads.iter().map(|download| &download.file).collect();
        html! {
            <>
                {warnings(&result.warnings)}
                for Download { file, url } in &result.downloads {
                    <a class={classes!("button", "download", class)} href={url.clone()} download={file.name()}>
                        {format!("Download {}", file.name())}
                        <small>{format!("{} · {status}", bytes(file.size()))}</small>
                    </a>
                }
                <button onclick={act.reform(move |_| Action::Compare(files::gather(&result_files)))}>
                    {"Show beside the source"}
                </button>
                if !result.changes.is_empty() {
                    <details class="changes">
                        <summary>{"What the passes changed"}</summary>
                        for change in &result.changes { <p class="quiet">{change.to_string()}</p> }
                    </details>
                }
            </>
        }
    }
}

impl Component for ConvertPanel {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let conversion = Convert::new(targets::default_for_converting(&ctx.props().overview));
        Self { conversion, job: Job::default(), is_checking: false, progress: None, result: None, check: None }
    }

    /// A result is for the edits that it was made with.
    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        if ctx.props().opening != old.opening {
            self.reset();
        }
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Choose(conversion) => self.conversion = conversion,
            Message::Start(subject) => self.start(ctx, subject),
            Message::Cancel => self.job.stop(),
            Message::FromJob(job, _) if self.job.is_stale(job) => return false,
            Message::FromJob(_, news) => self.hear(ctx, news),
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let Props { opening, edition, overview, act } = ctx.props();
        let conversion = self.conversion;
        let on_convert = link.callback(move |_| Message::Start(Subject::Conversion(conversion)));
        let on_other_files = link.callback(|files| Message::Start(Subject::Files(files)));
        html! {
            <section aria-label="Convert">
                <h2>{"Convert"}</h2>
                <TargetChoice opening={opening.clone()} overview={overview.clone()} {conversion}
                    on_choose={link.callback(Message::Choose)} act={act.clone()}>
                    <button class="primary" onclick={on_convert}>{"Convert"}</button>
                </TargetChoice>
                if self.job.is_running() {
                    <div class="row" role="status">
                        <span>{if self.is_checking { "Checking…" } else { "Converting…" }}</span>
                        <progress aria-label="Progress" value={self.progress.map(|share| share.to_string())} />
                        <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    </div>
                }
                if let Some(Ok(check)) = &self.check {
                    {verdict(check)}
                } else if let Some(Err(error)) = &self.check {
                    {error_lines(error)}
                }
                if let Some(result) = &self.result {
                    {self.show_result(result, act)}
                }
                <figure>
                    <figcaption class="quiet">{"The same as a command"}</figcaption>
                    <code class="command">{convert_command(overview, edition, &conversion)}</code>
                </figure>
                <label class="link">
                    {"Check another file against this model…"}
                    <input type="file" multiple=true onchange={files::on_pick(on_other_files)} />
                </label>
            </section>
        }
    }
}

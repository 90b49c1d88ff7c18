//! Converting and checking. Each job has a worker of its own, so the graph stays live, and cancelling just ends it.

use std::rc::Rc;

use js_sys::Promise;
use serde::Serialize;
use tensorlathe_core::{Change, Check, Format};
use tensorlathe_web::Overview;
use wasm_bindgen::JsCast;
use yew::prelude::*;

use super::target::TargetChoice;
use super::verdict::verdict;
use crate::bridge::{self, Client, Download, Opening, Raw, Worker};
use crate::edits::{Edition, Target};
use crate::widgets::bytes;
use crate::workspace::Action;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Opening,
    pub edition: Edition,
    pub overview: Rc<Overview>,
    pub act: Callback<Action>,
}

pub enum Message {
    Choose(Target),
    /// Convert, or check the given files.
    Start(Option<Promise>),
    Cancel,
    /// News of the job with this number.
    Job(usize, News),
}

pub enum News {
    Progress(f32),
    Converted { files: js_sys::Array, changes: Vec<Change>, warnings: Vec<String> },
    Finished(Result<Check, String>),
}

/// A conversion's files, and what is to be said of them.
struct Conversion {
    downloads: Vec<Download>,
    changes: Vec<Change>,
    warnings: Vec<String>,
}

pub struct ConvertPanel {
    target: Target,
    jobs: usize,
    worker: Option<Worker>,
    is_checking: bool,
    progress: Option<f32>,
    download: Option<Conversion>,
    outcome: Option<Result<Check, String>>,
}

#[derive(Serialize)]
struct Request {
    files: Option<Raw>,
}

async fn work(
    client: Client,
    opening: Opening,
    target: Target,
    other: Option<Promise>,
    tell: Callback<News>,
) -> Result<Check, String> {
    let mut request = Request { files: None };
    client.ask::<Raw>("open", &opening).await?;
    match other {
        Some(files) => request.files = Some(Raw(bridge::settled(files).await?)),
        None => {
            let Raw(files) = client.ask_with_progress("convert", &target, tell.reform(News::Progress)).await?;
            let changes = client.ask("changes", &()).await?;
            let warnings = client.ask("conversion_warnings", &()).await?;
            tell.emit(News::Converted { files: files.unchecked_into(), changes, warnings });
        }
    }
    client.ask_with_progress("verify", &request, tell.reform(News::Progress)).await
}

impl ConvertPanel {
    fn reset(&mut self) {
        self.jobs = self.jobs + 1;
        self.worker = None;
        self.progress = None;
        self.download = None;
        self.outcome = None;
    }
}

impl Component for ConvertPanel {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let to = if ctx.props().overview.report.format == Format::Tflite { Format::Onnx } else { Format::Tflite };
        let target = Target { to, opset: None, layout: None, fuse_lstm: false };
        Self { target, jobs: 0, worker: None, is_checking: false, progress: None, download: None, outcome: None }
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
            Message::Choose(target) => self.target = target,
            Message::Start(other) => {
                self.reset();
                self.is_checking = other.is_some();
                let job = self.jobs;
                let client = self.worker.insert(Worker::start()).0.clone();
                let tell = ctx.link().callback(move |news| Message::Job(job, news));
                let work = work(client, ctx.props().opening.clone(), self.target, other, tell);
                ctx.link().send_future(async move { Message::Job(job, News::Finished(work.await)) });
            }
            Message::Cancel => (self.jobs, self.worker) = (self.jobs + 1, None),
            Message::Job(job, _) if job != self.jobs => return false,
            Message::Job(_, News::Progress(share)) => self.progress = Some(share),
            Message::Job(_, News::Converted { files, changes, warnings }) => {
                let downloads = files.iter().filter_map(|file| Download::of(file.unchecked_into())).collect();
                self.download = Some(Conversion { downloads, changes, warnings });
                ctx.props().act.emit(Action::Converted(Raw(files.into())));
                self.is_checking = true;
                self.progress = None;
            }
            Message::Job(_, News::Finished(outcome)) => (self.worker, self.outcome) = (None, Some(outcome)),
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let Props { opening, edition, overview, act } = ctx.props();
        html! {
            <section aria-label="Convert">
                <h2>{"Convert"}</h2>
                <TargetChoice opening={opening.clone()} target={self.target} on_choose={link.callback(Message::Choose)}
                    act={act.clone()}>
                    <button class="primary" onclick={link.callback(|_| Message::Start(None))}>{"Convert"}</button>
                </TargetChoice>
                if self.worker.is_some() {
                    <div class="row" role="status">
                        <span>{if self.is_checking { "Checking…" } else { "Converting…" }}</span>
                        <progress aria-label="Progress" value={self.progress.map(|share| share.to_string())} />
                        <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    </div>
                }
                if let Some(Ok(check)) = &self.outcome {
                    {verdict(check)}
                } else if let Some(Err(error)) = &self.outcome {
                    <div class="note error" role="alert">for line in error.lines() { <p>{line.trim()}</p> }</div>
                }
                if let Some(download) = &self.download {
                    {self.download_link(download, act)}
                }
                <figure>
                    <figcaption class="quiet">{"The same as a command"}</figcaption>
                    <code class="command">{edition.command(&overview.name, &self.target)}</code>
                </figure>
                <label class="link">
                    {"Check another file against this model…"}
                    <input type="file" multiple=true
                        onchange={bridge::on_pick(link.callback(|files| Message::Start(Some(files))))} />
                </label>
            </section>
        }
    }
}

impl ConvertPanel {
    fn download_link(&self, conversion: &Conversion, act: &Callback<Action>) -> Html {
        let Conversion { downloads, changes, warnings } = conversion;
        let (class, state) = match &self.outcome {
            Some(Ok(check)) if check.passed => ("primary", "checked"),
            Some(Ok(check)) if check.is_inconclusive() => ("", "the check was inconclusive"),
            Some(Ok(_)) => ("danger", "failed the check"),
            _ => ("", "unchecked"),
        };
        let files: js_sys::Array = downloads.iter().map(|own| &own.file).collect();
        html! {
            <>
                {crate::widgets::warnings(warnings)}
                for Download { file, url } in downloads {
                    <a class={classes!("button", "download", class)} href={url.clone()} download={file.name()}>
                        {format!("Download {}", file.name())}<small>{format!("{} · {state}", bytes(file.size()))}</small>
                    </a>
                }
                <button onclick={act.reform(move |_| Action::Compare(Some(bridge::gather(&files).into())))}>
                    {"Show beside the source"}
                </button>
                if !changes.is_empty() {
                    <details class="changes">
                        <summary>{"What the passes changed"}</summary>
                        for change in changes { <p class="quiet">{change.to_string()}</p> }
                    </details>
                }
            </>
        }
    }
}

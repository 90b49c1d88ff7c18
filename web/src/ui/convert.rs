//! Converting and checking. Each job has a worker of its own, so the graph stays live, and cancelling just ends it.

use std::rc::Rc;

use js_sys::Promise;
use serde::Serialize;
use tensorlathe_core::{Change, Check, CheckedRun, Format};
use wasm_bindgen::JsCast;
use web_sys::Url;
use yew::html::Scope;
use yew::prelude::*;

use crate::bridge::{self, Client, Opening, Raw, Worker};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Rc<Opening>,
    pub format: Format,
}

pub enum Message {
    Choose(Format),
    /// Convert, or check the given files.
    Start(Option<Promise>),
    Cancel,
    /// News of the job with this number.
    Job(usize, News),
}

pub enum News {
    Progress(f32),
    Converted(web_sys::File, Vec<Change>),
    Finished(Result<Check, String>),
}

struct Download {
    file: web_sys::File,
    url: String,
    changes: Vec<Change>,
}

impl Drop for Download {
    fn drop(&mut self) {
        Url::revoke_object_url(&self.url).ok();
    }
}

pub struct ConvertPanel {
    target: Format,
    jobs: usize,
    worker: Option<Worker>,
    is_checking: bool,
    progress: Option<f32>,
    download: Option<Download>,
    outcome: Option<Result<Check, String>>,
}

#[derive(Serialize)]
struct Request {
    to: Format,
    files: Option<Raw>,
}

async fn work(
    client: Client,
    opening: Rc<Opening>,
    to: Format,
    other: Option<Promise>,
    tell: Callback<News>,
) -> Result<Check, String> {
    let mut request = Request { to, files: None };
    client.ask::<Raw>("open", &opening).await?;
    match other {
        Some(files) => request.files = Some(Raw(bridge::settled(files).await?)),
        None => {
            let Raw(file) = client.ask_with_progress("convert", &request, tell.reform(News::Progress)).await?;
            tell.emit(News::Converted(file.unchecked_into(), client.ask("changes", &()).await?));
        }
    }
    client.ask_with_progress("verify", &request, tell.reform(News::Progress)).await
}

impl ConvertPanel {
    fn reset(&mut self) {
        (self.jobs, self.worker, self.progress, self.download, self.outcome) = (self.jobs + 1, None, None, None, None);
    }
}

impl Component for ConvertPanel {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let target = if ctx.props().format == Format::Tflite { Format::Onnx } else { Format::Tflite };
        Self { target, jobs: 0, worker: None, is_checking: false, progress: None, download: None, outcome: None }
    }

    /// A result is for the shapes that it was made with.
    fn changed(&mut self, _: &Context<Self>, _: &Props) -> bool {
        self.reset();
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Choose(target) => self.target = target,
            Message::Start(other) => {
                self.reset();
                self.is_checking = other.is_some();
                let (job, client) = (self.jobs, self.worker.insert(Worker::start()).0.clone());
                let tell = ctx.link().callback(move |news| Message::Job(job, news));
                let work = work(client, ctx.props().opening.clone(), self.target, other, tell);
                ctx.link().send_future(async move { Message::Job(job, News::Finished(work.await)) });
            }
            Message::Cancel => (self.jobs, self.worker) = (self.jobs + 1, None),
            Message::Job(job, _) if job != self.jobs => return false,
            Message::Job(_, News::Progress(share)) => self.progress = Some(share),
            Message::Job(_, News::Converted(file, changes)) => {
                self.download = Url::create_object_url_with_blob(&file).ok().map(|url| Download { file, url, changes });
                (self.is_checking, self.progress) = (true, None);
            }
            Message::Job(_, News::Finished(outcome)) => (self.worker, self.outcome) = (None, Some(outcome)),
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        html! {
            <section aria-label="Convert">
                <h2>{"Convert"}</h2>
                <div class="row">
                    <div class="choices" role="radiogroup" aria-label="Target">
                        {for [Format::Tflite, Format::Onnx, Format::GraphDef].map(|to| self.choice(link, to))}
                    </div>
                    <button class="primary" onclick={link.callback(|_| Message::Start(None))}>{"Convert"}</button>
                </div>
                if self.worker.is_some() {
                    <div class="row" role="status">
                        <span>{if self.is_checking { "Checking…" } else { "Converting…" }}</span>
                        <progress aria-label="Progress" value={self.progress.map(|share| share.to_string())} />
                        <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    </div>
                }
                {for self.outcome.as_ref().map(|outcome| match outcome {
                    Ok(check) => verdict(check),
                    Err(error) => html! {
                        <div class="note error" role="alert">
                            for line in error.lines() { <p>{line.trim()}</p> }
                        </div>
                    },
                })}
                {for self.download.as_ref().map(|download| self.download_link(download))}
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
    fn choice(&self, link: &Scope<Self>, to: Format) -> Html {
        html! {
            <label>
                <input type="radio" name="target" checked={self.target == to}
                    onchange={link.callback(move |_| Message::Choose(to))} />
                {if to == Format::GraphDef { "GraphDef".into() } else { to.to_string() }}
            </label>
        }
    }

    fn download_link(&self, Download { file, url, changes }: &Download) -> Html {
        let (class, state) = match &self.outcome {
            Some(Ok(check)) if check.passed => ("primary", "checked"),
            Some(Ok(_)) => ("danger", "failed the check"),
            _ => ("", "unchecked"),
        };
        let size = if file.size() < 1e6 {
            format!("{:.1} kB", file.size() / 1e3)
        } else {
            format!("{:.1} MB", file.size() / 1e6)
        };
        html! {
            <>
                <a class={classes!("button", "download", class)} href={url.clone()} download={file.name()}>
                    {format!("Download {}", file.name())}<small>{format!("{size} · {state}")}</small>
                </a>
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

fn verdict(check: &Check) -> Html {
    let (gpu_ops, cpu_ops) = (check.placement.gpu_ops, check.placement.cpu_ops);
    let backend = match &check.gpu {
        Some(name) if cpu_ops == 0 => format!("on WebGPU ({name}): all {gpu_ops} float ops ran on the GPU."),
        Some(name) => format!("on WebGPU ({name}): {gpu_ops} float ops ran on the GPU, and {cpu_ops} on the CPU."),
        None => "on the CPU (WebAssembly SIMD), since this browser has no WebGPU.".to_string(),
    };
    html! {
        <div class="verdict">
            <p class={classes!("note", if check.passed { "passed" } else { "error" })} role="status">
                <b>{if check.passed { "Check passed " } else { "Check failed " }}</b>{backend}
            </p>
            {for check.runs.iter().map(differences)}
            <p class="quiet">
                {"Both models ran on the same seeded inputs. The tolerance is 1e-4 of an output's largest value \
                  (1e-2 for 16-bit floats, 0 for integers)."}
            </p>
        </div>
    }
}

fn differences(run: &CheckedRun) -> Html {
    let number = |x: f64| if x == 0.0 { "0".to_string() } else { format!("{x:.1e}") };
    let inputs: Vec<String> = run.inputs.iter().map(|input| input.type_text()).collect();
    html! {
        <table>
            <caption>{format!("With {}", inputs.join(", "))}</caption>
            <tr><th>{"Output"}</th><th>{"Difference"}</th><th>{"Tolerance"}</th></tr>
            for output in &run.outputs {
                <tr class={(!output.passed).then_some("differs")}>
                    <td>{&output.name}</td><td>{number(output.largest)}</td><td>{number(output.tolerance)}</td>
                </tr>
            }
        </table>
    }
}

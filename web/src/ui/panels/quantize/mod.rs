//! Quantizing, in a worker of its own.

mod data;
mod report;
mod settings;

use serde::Serialize;
use tensorlathe_core::Format;
use tensorlathe_quantize::{Recipe, Report};
use tensorlathe_web::Readings;
use wasm_bindgen::JsCast;
use yew::prelude::*;

use crate::bridge::{self, Download, Opening, Raw, Worker};
use crate::edits::Target;
use crate::session::{Session, Shared};
use crate::widgets::{bytes, select};
use crate::workspace::Action;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Opening,
    pub format: Format,
    pub session: Session,
    pub selected: Option<usize>,
    pub act: Callback<Action>,
}

pub enum Message {
    Target(Format),
    Settings(Box<Recipe>),
    /// A recipe's file name and text.
    Load((String, String)),
    Data(Option<Raw>),
    /// Keeps a node in float, or no longer, and quantizes again.
    Toggle(String),
    Start,
    Cancel,
    /// News of the job with this number.
    Progress(usize, f32),
    Finished(usize, Result<Box<Quantized>, String>),
}

/// What the engine answers.
pub struct Quantized {
    file: Raw,
    report: Report,
    recipe: String,
    warnings: Vec<String>,
}

struct Outcome {
    download: Option<Download>,
    warnings: Vec<String>,
    report: Shared<Report>,
    /// The recipe with what was measured, as JSON.
    recipe: String,
}

pub struct QuantizePanel {
    to: Format,
    recipe: Recipe,
    data: Option<Raw>,
    jobs: usize,
    worker: Option<Worker>,
    progress: Option<f32>,
    outcome: Option<Result<Outcome, String>>,
}

#[derive(Serialize)]
struct Request {
    target: Target,
    recipe: String,
    data: Option<Raw>,
}

impl QuantizePanel {
    /// A result is for the settings that it was made with.
    fn reset(&mut self) {
        self.jobs = self.jobs + 1;
        self.worker = None;
        self.progress = None;
        self.outcome = None;
    }

    fn start(&mut self, ctx: &Context<Self>) {
        self.reset();
        let job = self.jobs;
        let client = self.worker.insert(Worker::start()).0.clone();
        let opening = ctx.props().opening.clone();
        let target = Target { to: self.to, opset: None, layout: None, fuse_lstm: false };
        let request = Request { target, recipe: self.recipe.to_json().unwrap_or_default(), data: self.data.clone() };
        let progress = ctx.link().callback(move |share| Message::Progress(job, share));
        ctx.link().send_future(async move {
            let work = async {
                client.ask::<Raw>("open", &opening).await?;
                let (file, report, recipe) = client.ask_with_progress("quantize", &request, progress).await?;
                let warnings = client.ask("conversion_warnings", &()).await?;
                Ok(Box::new(Quantized { file, report, recipe, warnings }))
            };
            Message::Finished(job, work.await)
        });
    }

    fn result(&self, ctx: &Context<Self>, Outcome { download, warnings, report, recipe }: &Outcome) -> Html {
        let Props { session, selected, act, .. } = ctx.props();
        let recipe = recipe.clone();
        html! {
            <>
                {report::summary(report)}
                {crate::widgets::warnings(warnings)}
                if let Some(Download { file, url }) = download {
                    <a class="button download primary" href={url.clone()} download={file.name()}>
                        {format!("Download {}", file.name())}<small>{bytes(file.size())}</small>
                    </a>
                }
                <button onclick={move |_| bridge::save("recipe.json", &recipe.as_str().into())}>{"Save recipe"}</button>
                <report::Details report={report.clone()} session={session.clone()} selected={*selected} act={act.clone()}
                    asked={self.recipe.keep_float.clone()} on_toggle={ctx.link().callback(Message::Toggle)} />
            </>
        }
    }
}

impl Component for QuantizePanel {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let to = if ctx.props().format == Format::Onnx { Format::Onnx } else { Format::Tflite };
        Self { to, recipe: Recipe::default(), data: None, jobs: 0, worker: None, progress: None, outcome: None }
    }

    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        if ctx.props().opening != old.opening {
            self.reset();
        }
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        if matches!(
            message,
            Message::Target(_) | Message::Settings(_) | Message::Load(_) | Message::Data(_) | Message::Cancel
        ) {
            self.reset();
        }
        match message {
            Message::Target(to) => self.to = to,
            Message::Settings(recipe) => self.recipe = *recipe,
            Message::Load((name, text)) => match Recipe::from_json(&text) {
                Ok(recipe) => self.recipe = recipe,
                Err(error) => self.outcome = Some(Err(format!("{name}: {error}"))),
            },
            Message::Data(data) => self.data = data,
            Message::Toggle(node) => {
                if self.recipe.keep_float.extract_if(.., |own| *own == node).count() == 0 {
                    self.recipe.keep_float.push(node);
                }
                self.start(ctx);
            }
            Message::Start => self.start(ctx),
            Message::Cancel => {}
            Message::Progress(job, _) | Message::Finished(job, _) if job != self.jobs => return false,
            Message::Progress(_, share) => self.progress = Some(share),
            Message::Finished(_, outcome) => {
                let outcome = outcome.map(|own| {
                    let Quantized { file: Raw(file), report, recipe, warnings } = *own;
                    self.recipe = Recipe::from_json(&recipe).unwrap_or(self.recipe.clone());
                    if report.samples > 0 {
                        ctx.props().act.emit(Action::Measured(Readings::Noise(report.layers.clone())));
                    }
                    ctx.props().act.emit(Action::Converted(Raw(js_sys::Array::of1(&file).into())));
                    Outcome { download: Download::of(file.unchecked_into()), warnings, report: report.into(), recipe }
                });
                self.worker = None;
                self.outcome = Some(outcome);
            }
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let on_settings = ctx.link().callback(|own| Message::Settings(Box::new(own)));
        let targets = [Format::Tflite, Format::Onnx].map(|own| (own.to_string(), own));
        html! {
            <section aria-label="Quantize" class="quantize">
                <h2>{"Quantize"}</h2>
                <div class="row">
                    {select("To", targets.to_vec(), &self.to, link.callback(Message::Target))}
                    {settings::mode(&self.recipe, &on_settings)}
                </div>
                <data::Calibration session={ctx.props().session.clone()} data={self.data.clone()}
                    images={self.recipe.images.clone()} on_data={link.callback(Message::Data)}>
                    {settings::images(&self.recipe, &on_settings)}
                </data::Calibration>
                {settings::further(&self.recipe, &on_settings, link.callback(Message::Load))}
                <div class="row">
                    if self.worker.is_some() {
                        <progress aria-label="Progress" value={self.progress.map(|share| share.to_string())} />
                        <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    } else {
                        <button class="primary" onclick={link.callback(|_| Message::Start)}>{"Quantize and measure"}</button>
                    }
                </div>
                {match &self.outcome {
                    Some(Ok(outcome)) => self.result(ctx, outcome),
                    Some(Err(error)) => html! {
                        <div class="note error" role="alert">for line in error.lines() { <p>{line.trim()}</p> }</div>
                    },
                    None => html! {},
                }}
            </section>
        }
    }
}

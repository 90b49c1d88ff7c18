//! Quantizing, in a worker of its own.

mod data;
mod report;
mod settings;

use std::rc::Rc;

use tensorlathe_core::Format;
use tensorlathe_quantize::{Recipe, Report};
use tensorlathe_web::requests::{Convert, Converted, Open, Overview, Quantize, Quantized};
use tensorlathe_web::{FileEntries, Readings};
use yew::prelude::*;

use crate::bridge::files::{self, Download, TextFile};
use crate::bridge::{Client, Job, JobNumber, Session, Shared};
use crate::state::{Action, targets};
use crate::widgets::{bytes, error_lines, select, warnings};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub overview: Rc<Overview>,
    pub session: Session,
    pub selected: Option<usize>,
    pub act: Callback<Action>,
}

pub enum Message {
    Change(Setting),
    /// Keeps a node in float, or no longer, and quantizes again.
    ToggleFloat(String),
    Start,
    Cancel,
    Progress(JobNumber, f32),
    Finished(JobNumber, Result<Box<Quantized>, String>),
}

pub enum Setting {
    Target(Format),
    Recipe(Box<Recipe>),
    SavedRecipe(TextFile),
    Data(Option<FileEntries>),
}

struct QuantizationResult {
    download: Option<Download>,
    warnings: Vec<String>,
    report: Shared<Report>,
    /// The recipe with what was measured.
    recipe_json: String,
}

pub struct QuantizePanel {
    target: Format,
    recipe: Recipe,
    data: Option<FileEntries>,
    job: Job,
    progress: Option<f32>,
    outcome: Option<Result<QuantizationResult, String>>,
}

async fn run_job(
    client: Client,
    opening: Open,
    request: Quantize,
    on_progress: Callback<f32>,
) -> Result<Box<Quantized>, String> {
    client.ask(&opening).await?;
    client.ask_with_progress(&request, on_progress).await.map(Box::new)
}

impl QuantizePanel {
    /// A result is for the edits and the settings that it was made with, so a change of either leads here.
    fn reset(&mut self) {
        self.job.stop();
        self.progress = None;
        self.outcome = None;
    }

    fn change(&mut self, setting: Setting) {
        self.reset();
        match setting {
            Setting::Target(target) => self.target = target,
            Setting::Recipe(recipe) => self.recipe = *recipe,
            Setting::SavedRecipe(TextFile { name, text }) => match Recipe::from_json(&text) {
                Ok(recipe) => self.recipe = recipe,
                Err(error) => self.outcome = Some(Err(format!("{name}: {error}"))),
            },
            Setting::Data(data) => self.data = data,
        }
    }

    fn toggle_float(&mut self, node: String) {
        if self.recipe.keep_float.contains(&node) {
            self.recipe.keep_float.retain(|kept| *kept != node);
        } else {
            self.recipe.keep_float.push(node);
        }
    }

    fn start(&mut self, ctx: &Context<Self>) {
        self.reset();
        let (job, client) = self.job.start();
        let request = Quantize {
            target: Convert::new(self.target),
            recipe: self.recipe.to_json().unwrap_or_default(),
            data: self.data.clone(),
            backend: None,
        };
        let on_progress = ctx.link().callback(move |share| Message::Progress(job, share));
        let work = run_job(client, ctx.props().opening.clone(), request, on_progress);
        ctx.link().send_future(async move { Message::Finished(job, work.await) });
    }

    /// Takes over the recipe with what was measured, and tells the workspace of the result.
    fn accept(&mut self, quantized: Quantized, act: &Callback<Action>) -> QuantizationResult {
        let Quantized { converted: Converted { files, warnings, .. }, report, recipe: recipe_json } = quantized;
        if let Ok(recipe) = Recipe::from_json(&recipe_json) {
            self.recipe = recipe;
        }
        if report.samples > 0 {
            act.emit(Action::Measured(Readings::Noise(report.layers.clone())));
        }
        let download = Download::of(files.get(0).into());
        act.emit(Action::Converted(files));
        QuantizationResult { download, warnings, report: report.into(), recipe_json }
    }

    fn show_result(&self, ctx: &Context<Self>, result: &QuantizationResult) -> Html {
        let Props { session, selected, act, .. } = ctx.props();
        let recipe_json = result.recipe_json.clone();
        let on_save = move |_| files::save("recipe.json", &recipe_json.as_str().into());
        html! {
            <>
                {report::summary(&result.report)}
                {warnings(&result.warnings)}
                if let Some(Download { file, url }) = &result.download {
                    <a class="button download primary" href={url.clone()} download={file.name()}>
                        {format!("Download {}", file.name())}<small>{bytes(file.size())}</small>
                    </a>
                }
                <button onclick={on_save}>{"Save recipe"}</button>
                <report::Details report={result.report.clone()} session={session.clone()} selected={*selected}
                    kept_by_user={self.recipe.keep_float.clone()} on_toggle={ctx.link().callback(Message::ToggleFloat)}
                    act={act.clone()} />
            </>
        }
    }
}

impl Component for QuantizePanel {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let target = targets::default_for_quantizing(&ctx.props().overview);
        Self { target, recipe: Recipe::default(), data: None, job: Job::default(), progress: None, outcome: None }
    }

    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        if ctx.props().opening != old.opening {
            self.reset();
        }
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Change(setting) => self.change(setting),
            Message::ToggleFloat(node) => {
                self.toggle_float(node);
                self.start(ctx);
            }
            Message::Start => self.start(ctx),
            Message::Cancel => self.reset(),
            Message::Progress(job, _) | Message::Finished(job, _) if self.job.is_stale(job) => return false,
            Message::Progress(_, share) => self.progress = Some(share),
            Message::Finished(_, outcome) => {
                self.outcome = Some(outcome.map(|quantized| self.accept(*quantized, &ctx.props().act)));
                self.job.stop();
            }
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let on_change = link.callback(Message::Change);
        let on_recipe = on_change.reform(|recipe| Setting::Recipe(Box::new(recipe)));
        let target_choices = targets::choices(targets::quantizing(&ctx.props().overview));
        html! {
            <section aria-label="Quantize" class="quantize">
                <h2>{"Quantize"}</h2>
                <div class="row">
                    {select("To", target_choices, &self.target, on_change.reform(Setting::Target))}
                    {settings::mode(&self.recipe, &on_recipe)}
                </div>
                <data::Calibration session={ctx.props().session.clone()} data={self.data.clone()}
                    images={self.recipe.images.clone()} on_data={on_change.reform(Setting::Data)}>
                    {settings::images(&self.recipe, &on_recipe)}
                </data::Calibration>
                {settings::advanced(&self.recipe, &on_recipe, on_change.reform(Setting::SavedRecipe))}
                <div class="row">
                    if self.job.is_running() {
                        <progress aria-label="Progress" value={self.progress.map(|share| share.to_string())} />
                        <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    } else {
                        <button class="primary" onclick={link.callback(|_| Message::Start)}>
                            {"Quantize and measure"}
                        </button>
                    }
                </div>
                {match &self.outcome {
                    Some(Ok(result)) => self.show_result(ctx, result),
                    Some(Err(error)) => error_lines(error),
                    None => html! {},
                }}
            </section>
        }
    }
}

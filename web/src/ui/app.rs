//! The frame of the page: opening models, messages, and the theme.

use std::rc::Rc;

use gloo_events::EventListener;
use js_sys::{Function, Promise};
use serde::Serialize;
use tensorlathe_core::{Format, OpenOptions, ValueInfo};
use tensorlathe_web::questions::FIRST_SIDE;
use tensorlathe_web::requests::{FileEdits, Open, Overview, Show};
use tensorlathe_web::{FileEntries, Raw, to_js};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use yew::prelude::*;

use crate::bridge::files::DownloadWatch;
use crate::bridge::{Client, Counted, Host, Session, Shared, Worker, files, load_ui_part, message_of};
use crate::checkpoint::{self, ShownCheckpoint};
use crate::welcome::Welcome;
use crate::workspace::{Opened, Shown, Workspace};

#[derive(PartialEq, Properties)]
pub struct Props {
    /// Takes each event's type and detail.
    pub listener: Function,
}

pub enum Message {
    /// The user chose these files.
    Open(Promise),
    OpenForScript {
        files: Promise,
        options: JsValue,
        load: ScriptLoad,
    },
    /// The outcome of the load with this number.
    Opened(usize, Result<Content, JsValue>),
    Cancel,
    /// The open model now has these edits, which make it what the overview says.
    Edited((Open, Rc<Overview>)),
    /// Closes the model, which leads back to the welcome.
    Close,
    /// Opens the model that was closed with its edits again, or forgets it.
    Reopen,
    ForgetClosed,
    DismissNotice,
    /// This share of the open model's weights has come from its link.
    Downloaded(f32),
    /// The element's attributes have changed.
    Configure {
        theme: Option<String>,
        panels: Option<String>,
    },
    /// A script selects a node.
    Select {
        name: String,
    },
    /// A script edits the model. The edits are JSON, and may name the files.
    Edit {
        json: String,
        files: Option<FileEntries>,
    },
    Reset {
        is_in_use: bool,
    },
    SystemPrefersDark(bool),
    SetDark(bool),
    Dragging(bool),
    /// Shows an error, or clears the one that is shown.
    Error(Option<String>),
}

/// What the files of a load hold.
pub enum Content {
    Model(Opened),
    Checkpoint(ShownCheckpoint),
}

/// The promise that a script holds of a load. It is rejected if this is dropped before it is settled.
pub struct ScriptLoad {
    pub resolve: Function,
    pub reject: Function,
}

impl ScriptLoad {
    fn settle(&self, outcome: Result<JsValue, JsValue>) {
        let called = match outcome {
            Ok(loaded) => self.resolve.call1(&JsValue::NULL, &loaded),
            Err(thrown) => self.reject.call1(&JsValue::NULL, &thrown),
        };
        called.ok();
    }
}

impl Drop for ScriptLoad {
    /// A promise that is settled already ignores this.
    fn drop(&mut self) {
        self.settle(Err("the load was cancelled".into()));
    }
}

/// The detail of the `loaded` event.
#[derive(Serialize)]
struct Loaded<'a> {
    name: &'a str,
    format: Format,
    inputs: &'a [ValueInfo],
    outputs: &'a [ValueInfo],
}

struct OpenModel {
    /// The number of its load, which gives each model a fresh workspace.
    load: usize,
    opened: Shared<Opened>,
    /// Its files and its edits.
    opening: Open,
    /// What it is with those edits.
    overview: Rc<Overview>,
    _worker: Worker,
}

/// A model that had edits when it was closed or replaced.
struct ClosedModel {
    name: String,
    opening: Open,
}

#[derive(Default)]
pub struct App {
    /// The number of the latest load. The outcome of any other is dropped.
    load: usize,
    /// The worker of a load under way. The model before it stays until the load succeeds.
    loading: Option<Worker>,
    script_load: Option<ScriptLoad>,
    /// Started ahead, so that the engine is ready by the time a file is chosen.
    spare_worker: Option<Worker>,
    model: Option<OpenModel>,
    /// What is open in place of a model, with the number of its load.
    checkpoint: Option<(usize, ShownCheckpoint, Worker)>,
    closed: Option<ClosedModel>,
    error: Option<String>,
    /// What is to be said of the last load, though it succeeded.
    notice: Option<String>,
    download_watch: Option<DownloadWatch>,
    /// The share of the weights that has come, while more is coming.
    downloaded: Option<f32>,
    is_dragging: bool,
    system_prefers_dark: bool,
    /// The element's theme, or the user's.
    is_dark: Option<bool>,
    panels: Option<String>,
    script_selection: Counted<String>,
    script_edit: Counted<(String, Option<FileEntries>)>,
    system_theme_listener: Option<EventListener>,
}

/// Opens the files in the client's engine, and fetches all that the first paint needs.
async fn open(client: Client, files: Promise, options: Option<JsValue>, edits: FileEdits) -> Result<Content, JsValue> {
    let options: OpenOptions = match options {
        Some(options) => serde_wasm_bindgen::from_value(options)?,
        None => OpenOptions::default(),
    };
    let mut models = files::separate(&JsFuture::from(files).await?).into_iter().map(FileEntries);
    let mut opening = Open { files: models.next().ok_or("there are no files")?, options, edits };
    let mut exported = files::of_link(&opening.files.0, "exported");
    // A repository's original weights give way to a file that was exported from them, unless they open as a graph.
    let has_graph = loop {
        match (client.open_or_throw(&opening).await, exported.take()) {
            (Ok(false) | Err(_), Some(link)) => opening.files.0 = JsFuture::from(files::gather(&link.into())).await?,
            (outcome, _) => break outcome?,
        }
    };
    if !has_graph {
        load_ui_part("checkpoint").await?;
        return Ok(Content::Checkpoint(checkpoint::show(client, opening, models.next()).await?));
    }
    let overview = Rc::new(client.ask(&Show).await?);
    let session = Session { client: client.clone(), side: FIRST_SIDE, edition: 0 };
    let shown = Shown { overview, picture: session.picture().await? };
    let other_files = models.next();
    let unopened = models.flat_map(|model| files::picked_names(&model).into_iter().next()).collect();
    Ok(Content::Model(Opened { client, opening, shown, other_files, unopened }))
}

impl App {
    fn host(&self, ctx: &Context<Self>) -> Host {
        Host {
            listener: ctx.props().listener.clone(),
            panels: self.panels.clone(),
            selection: self.script_selection.clone(),
            edit: self.script_edit.clone(),
        }
    }

    fn start_load(&mut self, ctx: &Context<Self>, files: Promise, options: Option<JsValue>, edits: FileEdits) {
        self.load += 1;
        self.error = None;
        self.is_dragging = false;
        let worker = self.spare_worker.take().unwrap_or_else(Worker::start);
        let client = worker.client();
        self.loading = Some(worker);
        let load = self.load;
        ctx.link().send_future(async move { Message::Opened(load, open(client, files, options, edits).await) });
    }

    fn show_model(&mut self, ctx: &Context<Self>, worker: Worker, opened: Opened) {
        let Overview { name, report, .. } = &*opened.shown.overview;
        let loaded = Loaded { name, format: report.format, inputs: &report.inputs, outputs: &report.outputs };
        self.finish_load(ctx, &opened.opening, to_js(&loaded).unwrap_or_default());
        let opening = opened.opening.clone();
        if !opened.unopened.is_empty() {
            let names = opened.unopened.join(", ");
            self.notice = Some(format!("Two models are shown at a time, so these were not opened: {names}."));
        }
        let overview = opened.shown.overview.clone();
        self.model = Some(OpenModel { load: self.load, opened: opened.into(), opening, overview, _worker: worker });
    }

    /// Closes what was open, and tells the host what takes its place.
    fn finish_load(&mut self, ctx: &Context<Self>, opening: &Open, loaded: JsValue) {
        // What a script replaces is the script's to keep.
        if self.script_load.is_some() {
            self.model = None;
        }
        self.close_model();
        self.notice = files::of_link(&opening.files.0, "remark");
        self.download_watch = Some(DownloadWatch::start(&opening.files, ctx.link().callback(Message::Downloaded)));
        let host = self.host(ctx);
        host.tell("edited", opening);
        host.tell("loaded", &Raw(loaded.clone()));
        if let Some(script_load) = self.script_load.take() {
            // Like the events, this waits until the UI is at rest, and so it comes after them.
            spawn_local(async move { script_load.settle(Ok(loaded)) });
        }
    }

    /// Edits are the user's work, so a model that has any can be opened again with them.
    fn close_model(&mut self) {
        self.notice = None;
        self.download_watch = None;
        self.downloaded = None;
        self.checkpoint = None;
        let Some(OpenModel { opened, opening, .. }) = self.model.take() else { return };
        if opening.options != OpenOptions::default() || !opening.edits.list.is_empty() {
            self.closed = Some(ClosedModel { name: opened.shown.overview.name.clone(), opening });
        }
    }

    fn fail_load(&mut self, ctx: &Context<Self>, thrown: JsValue) {
        if let Some(script_load) = self.script_load.take() {
            script_load.settle(Err(thrown.clone()));
        }
        self.show_error(ctx, Some(thrown));
    }

    fn show_error(&mut self, ctx: &Context<Self>, thrown: Option<JsValue>) {
        self.error = thrown.as_ref().map(message_of);
        self.is_dragging = false;
        if let Some(thrown) = thrown {
            self.host(ctx).tell("error", &Raw(thrown));
        }
    }

    fn reset(&mut self, is_in_use: bool) {
        *self = Self {
            load: self.load + 1,
            system_prefers_dark: self.system_prefers_dark,
            system_theme_listener: self.system_theme_listener.take(),
            spare_worker: is_in_use.then(Worker::start),
            ..Self::default()
        };
    }

    fn header(&self, ctx: &Context<Self>, is_dark: bool) -> Html {
        let on_open = ctx.link().callback(Message::Open);
        let title = self.model.as_ref().map(|model| title(&model.overview));
        let title = title.or_else(|| Some(self.checkpoint.as_ref()?.1.title.clone()));
        html! {
            <header>
                <img src={files::icon_url()} alt="" />
                <h1>{"Tensorlathe"}</h1>
                <span class="title">{for title.clone()}</span>
                if title.is_some() {
                    <button class="bare shut" aria-label="Close the model" title="Close the model"
                        onclick={ctx.link().callback(|_| Message::Close)}>{"×"}</button>
                }
                <span class="gap" />
                <label class="button">
                    {"Open file"}
                    <input type="file" multiple=true onchange={files::on_pick(on_open.clone())} />
                </label>
                <label class="button wide">
                    {"Open folder"}
                    <input type="file" webkitdirectory=true onchange={files::on_pick(on_open)} />
                </label>
                <button class="theme" aria-label="Dark theme" title="Dark theme" aria-pressed={is_dark.to_string()}
                    onclick={ctx.link().callback(move |_| Message::SetDark(!is_dark))} />
            </header>
        }
    }

    fn banners(&self, ctx: &Context<Self>) -> Html {
        html! {
            <div class="banners">
                if self.loading.is_some() {
                    <div class="banner" role="status">
                        <span>{"Opening…"}</span><progress aria-label="Opening" />
                        <button onclick={ctx.link().callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    </div>
                }
                if let Some(share) = self.downloaded {
                    <div class="banner downloading">
                        <span>{"Downloading weights…"}</span>
                        <progress aria-label="Downloading weights" value={share.to_string()} />
                    </div>
                }
                if let Some(closed) = &self.closed {
                    <div class="banner" role="status">
                        <span>{format!("{} had edits when it was closed.", closed.name)}</span>
                        <button onclick={ctx.link().callback(|_| Message::Reopen)}>{"Reopen it"}</button>
                        <button onclick={ctx.link().callback(|_| Message::ForgetClosed)}>{"Forget it"}</button>
                    </div>
                }
                if let Some(notice) = &self.notice {
                    <div class="banner" role="status">
                        <span>{notice}</span>
                        <button onclick={ctx.link().callback(|_| Message::DismissNotice)}>{"Dismiss"}</button>
                    </div>
                }
                if let Some(error) = &self.error {
                    <div class="banner error" role="alert">
                        <span>{error}</span>
                        <button onclick={ctx.link().callback(|_| Message::Error(None))}>{"Dismiss"}</button>
                    </div>
                }
            </div>
        }
    }
}

impl Component for App {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let query = web_sys::window().map(|window| window.match_media("(prefers-color-scheme: dark)"));
        let Some(Ok(Some(query))) = query else { return Self::default() };
        let listener = EventListener::new(&query, "change", {
            let link = ctx.link().clone();
            let query = query.clone();
            move |_| link.send_message(Message::SystemPrefersDark(query.matches()))
        });
        Self { system_prefers_dark: query.matches(), system_theme_listener: Some(listener), ..Self::default() }
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Open(files) => {
                self.script_load = None;
                self.start_load(ctx, files, None, FileEdits::default());
            }
            Message::OpenForScript { files, options, load } => {
                self.script_load = Some(load);
                self.start_load(ctx, files, Some(options), FileEdits::default());
            }
            Message::Opened(load, _) if load != self.load => return false,
            Message::Opened(_, outcome) => {
                let Some(worker) = self.loading.take() else { return false };
                match outcome {
                    Ok(Content::Model(opened)) => self.show_model(ctx, worker, opened),
                    Ok(Content::Checkpoint(shown)) => {
                        self.finish_load(ctx, &shown.opening, shown.loaded.clone());
                        self.checkpoint = Some((self.load, shown, worker));
                    }
                    Err(thrown) => self.fail_load(ctx, thrown),
                }
            }
            Message::Cancel => {
                self.loading = None;
                self.script_load = None;
            }
            Message::Edited((opening, overview)) => {
                self.host(ctx).tell("edited", &opening);
                if let Some(model) = &mut self.model {
                    model.opening = opening;
                    model.overview = overview;
                }
            }
            Message::Close => {
                self.close_model();
                self.error = None;
                self.spare_worker.get_or_insert_with(Worker::start);
                self.host(ctx).tell("edited", &None::<Open>);
            }
            Message::Reopen => {
                let Some(ClosedModel { opening: Open { files: FileEntries(entries), options, edits }, .. }) =
                    self.closed.take()
                else {
                    return false;
                };
                self.script_load = None;
                self.start_load(ctx, Promise::resolve(&entries), to_js(&options).ok(), edits);
            }
            Message::ForgetClosed => self.closed = None,
            Message::DismissNotice => self.notice = None,
            Message::Downloaded(share) => self.downloaded = (share < 1.0).then_some(share),
            Message::Configure { theme, panels } => {
                self.is_dark = match theme.as_deref() {
                    Some("light") => Some(false),
                    Some("dark") => Some(true),
                    _ => None,
                };
                self.panels = panels;
            }
            Message::Select { name } => self.script_selection.set(name),
            Message::Edit { json, files } => self.script_edit.set((json, files)),
            Message::Reset { is_in_use } => self.reset(is_in_use),
            Message::SystemPrefersDark(is_dark) => self.system_prefers_dark = is_dark,
            Message::SetDark(is_dark) => self.is_dark = Some(is_dark),
            Message::Dragging(is_dragging) if is_dragging == self.is_dragging => return false,
            Message::Dragging(is_dragging) => self.is_dragging = is_dragging,
            Message::Error(message) => self.show_error(ctx, message.map(JsValue::from)),
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let is_dark = self.is_dark.unwrap_or(self.system_prefers_dark);
        let ondragover = link.callback(|event: DragEvent| {
            event.prevent_default();
            Message::Dragging(true)
        });
        let ondrop = link.callback(|event: DragEvent| {
            // A panel may have taken the drop.
            if !event.default_prevented()
                && let Some(files) = files::dropped(&event)
            {
                return Message::Open(files);
            }
            Message::Dragging(false)
        });
        html! {
            <div class={classes!("app", is_dark.then_some("dark"), self.is_dragging.then_some("dragging"))}
                {ondragover} {ondrop} ondragleave={link.callback(|_| Message::Dragging(false))}>
                {self.header(ctx, is_dark)}
                {self.banners(ctx)}
                <main>
                    if let Some(model) = &self.model {
                        <Workspace key={model.load} opened={model.opened.clone()} {is_dark} host={self.host(ctx)}
                            on_error={link.callback(Message::Error)} on_edited={link.callback(Message::Edited)}
                            on_open={link.callback(Message::Open)} />
                    } else if let Some((load, shown, _)) = &self.checkpoint {
                        {(shown.view)(*load, self.host(ctx))}
                    } else {
                        <Welcome on_open={link.callback(Message::Open)} />
                    }
                </main>
            </div>
        }
    }
}

fn title(Overview { name, report, .. }: &Overview) -> Html {
    let node_count: usize = report.ops.values().chain(report.inner_ops.values()).sum();
    html! { <><b>{name}</b>{format!(" {} · {node_count} nodes", report.format)}</> }
}

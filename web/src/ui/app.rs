//! The frame of the page: opening models, messages, and the theme.

use std::rc::Rc;

use gloo_events::EventListener;
use js_sys::{Function, Promise};
use serde::Serialize;
use tensorlathe_core::{Format, ValueInfo};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::JsFuture;
use yew::prelude::*;

use crate::bridge::{self, Client, Opening, Raw, Worker};
use crate::host::{self, Host};
use crate::session::{Session, Shared};
use crate::welcome::Welcome;
use crate::workspace::{Opened, Shown, Workspace};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub listener: Function,
}

/// A script's call to open a model.
pub struct Request {
    pub options: JsValue,
    pub resolve: Function,
    pub reject: Function,
}

pub enum Message {
    Open(Promise, Option<Request>),
    /// The theme and the panels.
    Configure(Option<String>, Option<String>),
    Select(String),
    /// With whether an element shows it.
    Reset(bool),
    /// The system's theme.
    Prefer(bool),
    /// The outcome of the load with this number.
    Opened(usize, Result<Opened, JsValue>),
    Cancel,
    Dragging(bool),
    Error(Option<String>),
    Dark(bool),
}

#[derive(Default)]
pub struct App {
    loads: usize,
    /// The worker of a load under way. The model before it stays until the load succeeds.
    loading: Option<Worker>,
    /// Started ahead, so that the engine is ready by the time a file is chosen.
    spare: Option<Worker>,
    /// The open model, with the number of its load.
    model: Option<(usize, Worker, Shared<Opened>)>,
    error: Option<String>,
    is_dragging: bool,
    prefers_dark: bool,
    /// The element's theme, or the user's.
    is_dark: Option<bool>,
    panels: Option<String>,
    selection: (usize, String),
    waiter: Option<Waiter>,
    _on_theme: Option<EventListener>,
}

/// A script's promise of a load. It is rejected if this is dropped before it is settled.
struct Waiter(Request);

impl Waiter {
    fn settle(&self, outcome: Result<JsValue, JsValue>) {
        let called = match outcome {
            Ok(loaded) => self.0.resolve.call1(&JsValue::NULL, &loaded),
            Err(thrown) => self.0.reject.call1(&JsValue::NULL, &thrown),
        };
        called.ok();
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.settle(Err("the load was cancelled".into()));
    }
}

#[derive(Serialize)]
struct Loaded<'a> {
    name: &'a str,
    format: Format,
    inputs: &'a [ValueInfo],
    outputs: &'a [ValueInfo],
}

impl App {
    fn host(&self, ctx: &Context<Self>) -> Host {
        Host { listener: ctx.props().listener.clone(), panels: self.panels.clone(), selection: self.selection.clone() }
    }

    fn show_error(&mut self, ctx: &Context<Self>, thrown: Option<JsValue>) {
        self.error = thrown.as_ref().map(bridge::message_of);
        self.is_dragging = false;
        if let Some(thrown) = thrown {
            self.host(ctx).tell("error", &Raw(thrown));
        }
    }

    fn show(&mut self, ctx: &Context<Self>, worker: Worker, opened: Opened) {
        let host = self.host(ctx);
        let overview = &opened.shown.overview;
        let name = &overview.name;
        let report = &overview.report;
        let loaded = Loaded { name, format: report.format, inputs: &report.inputs, outputs: &report.outputs };
        host.tell("edited", &Opening { files: opened.files.clone(), options: opened.options.clone() });
        host.tell("loaded", &loaded);
        if let Some(waiter) = self.waiter.take() {
            let loaded = host::plain(&loaded);
            wasm_bindgen_futures::spawn_local(async move { waiter.settle(Ok(loaded)) });
        }
        self.model = Some((self.loads, worker, opened.into()));
    }
}

async fn open(client: Client, files: Promise, options: Option<JsValue>) -> Result<Opened, JsValue> {
    let options = options.map(serde_wasm_bindgen::from_value).transpose()?.unwrap_or_default();
    let mut models = bridge::separate(&JsFuture::from(files).await?).into_iter().map(Raw);
    let opening = Opening { files: models.next().ok_or("there are no files")?, options };
    client.open(&opening).await?;
    let session = Session { client, side: 0, edition: 0 };
    let overview = Rc::new(session.client.ask("show", &()).await?);
    let shown = Shown { overview, picture: session.picture().await? };
    Ok(Opened { client: session.client, files: opening.files, options: opening.options, shown, other: models.next() })
}

impl Component for App {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let Some(Ok(Some(query))) = web_sys::window().map(|own| own.match_media("(prefers-color-scheme: dark)")) else {
            return Self::default();
        };
        let link = ctx.link().clone();
        let own = query.clone();
        let on_theme = EventListener::new(&query, "change", move |_| link.send_message(Message::Prefer(own.matches())));
        Self { prefers_dark: query.matches(), _on_theme: Some(on_theme), ..Self::default() }
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Configure(theme, panels) => {
                self.is_dark =
                    theme.and_then(|own| ["light", "dark"].iter().position(|name| own == *name)).map(|at| at == 1);
                self.panels = panels;
            }
            Message::Reset(is_in_use) => {
                let loads = self.loads + 1;
                let prefers_dark = self.prefers_dark;
                let _on_theme = self._on_theme.take();
                *self =
                    Self { loads, prefers_dark, _on_theme, spare: is_in_use.then(Worker::start), ..Self::default() };
            }
            Message::Select(name) => self.selection = (self.selection.0 + 1, name),
            Message::Prefer(is_dark) => self.prefers_dark = is_dark,
            Message::Open(files, request) => {
                let options = request.as_ref().map(|request| request.options.clone());
                self.waiter = request.map(Waiter);
                self.loads = self.loads + 1;
                self.error = None;
                self.is_dragging = false;
                let load = self.loads;
                let client = self.loading.insert(self.spare.take().unwrap_or_else(Worker::start)).0.clone();
                ctx.link().send_future(async move { Message::Opened(load, open(client, files, options).await) });
            }
            Message::Opened(load, outcome) => match (self.loading.take_if(|_| load == self.loads), outcome) {
                (Some(worker), Ok(opened)) => self.show(ctx, worker, opened),
                (Some(_), Err(error)) => {
                    self.waiter.take().into_iter().for_each(|waiter| waiter.settle(Err(error.clone())));
                    self.show_error(ctx, Some(error));
                }
                (None, _) => return false,
            },
            Message::Cancel => (self.loading, self.waiter) = (None, None),
            Message::Dragging(is_dragging) => {
                return std::mem::replace(&mut self.is_dragging, is_dragging) != is_dragging;
            }
            Message::Error(message) => self.show_error(ctx, message.map(JsValue::from)),
            Message::Dark(is_dark) => self.is_dark = Some(is_dark),
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let is_dark = self.is_dark.unwrap_or(self.prefers_dark);
        let on_open = link.callback(|files| Message::Open(files, None));
        let ondragover = link.callback(|event: DragEvent| {
            event.prevent_default();
            Message::Dragging(true)
        });
        // A panel may have taken the drop.
        let ondrop = link.callback(|event: DragEvent| {
            let files = (!event.default_prevented()).then(|| bridge::dropped(&event)).flatten();
            files.map_or(Message::Dragging(false), |own| Message::Open(own, None))
        });
        html! {
            <div class={classes!("app", is_dark.then_some("dark"), self.is_dragging.then_some("dragging"))}
                {ondragover} {ondrop}
                ondragleave={link.callback(|_| Message::Dragging(false))}>
                <header>
                    <img src={bridge::icon_url()} alt="" />
                    <h1>{"Tensorlathe"}</h1>
                    <span class="title">{for self.model.as_ref().map(|(_, _, opened)| title(&opened.shown))}</span>
                    <label class="button">
                        {"Open file"}
                        <input type="file" multiple=true onchange={bridge::on_pick(on_open.clone())} />
                    </label>
                    <label class="button wide">
                        {"Open folder"}
                        <input type="file" webkitdirectory=true onchange={bridge::on_pick(on_open.clone())} />
                    </label>
                    <button class="theme" aria-label="Dark theme" title="Dark theme" aria-pressed={is_dark.to_string()}
                        onclick={link.callback(move |_| Message::Dark(!is_dark))} />
                </header>
                <div class="banners">
                    if self.loading.is_some() {
                        <div class="banner" role="status">
                            <span>{"Opening…"}</span><progress aria-label="Opening" />
                            <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                        </div>
                    }
                    if let Some(error) = &self.error {
                        <div class="banner error" role="alert">
                            <span>{error}</span>
                            <button onclick={link.callback(|_| Message::Error(None))}>{"Dismiss"}</button>
                        </div>
                    }
                </div>
                <main>
                    if let Some((load, _, opened)) = &self.model {
                        <Workspace key={*load} opened={opened.clone()} {is_dark} host={self.host(ctx)}
                            on_error={link.callback(Message::Error)} />
                    } else {
                        <Welcome {on_open} />
                    }
                </main>
            </div>
        }
    }
}

fn title(Shown { overview, .. }: &Shown) -> Html {
    let nodes: usize = overview.report.ops.values().chain(overview.report.inner_ops.values()).sum();
    html! { <><b>{&overview.name}</b>{format!(" {} · {nodes} nodes", overview.report.format)}</> }
}

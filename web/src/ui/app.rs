//! The frame of the page: opening models, messages, and the theme.

use std::rc::Rc;

use gloo_events::EventListener;
use js_sys::Promise;
use yew::prelude::*;

use crate::bridge::{self, Client, Opening, Raw, Worker};
use crate::session::{Session, Shared};
use crate::welcome::Welcome;
use crate::workspace::{Opened, Shown, Workspace};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub base: String,
}

pub enum Message {
    Open(Promise),
    /// The outcome of the load with this number.
    Opened(usize, Result<Opened, String>),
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
    is_dark: bool,
    _on_theme: Option<EventListener>,
}

async fn open(client: Client, files: Promise) -> Result<Opened, String> {
    let mut models = bridge::separate(&bridge::settled(files).await?).into_iter().map(Raw);
    let opening = Opening { files: models.next().ok_or("there are no files")?, options: Default::default() };
    client.ask::<Raw>("open", &opening).await?;
    let session = Session { client, side: 0, edition: 0 };
    let overview = Rc::new(session.client.ask("show", &()).await?);
    let shown = Shown { overview, picture: session.picture().await? };
    Ok(Opened { client: session.client, files: opening.files, shown, other: models.next() })
}

impl Component for App {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let Some(Ok(Some(query))) = web_sys::window().map(|own| own.match_media("(prefers-color-scheme: dark)")) else {
            return Self::default();
        };
        let (link, own) = (ctx.link().clone(), query.clone());
        let on_theme = EventListener::new(&query, "change", move |_| link.send_message(Message::Dark(own.matches())));
        Self { is_dark: query.matches(), spare: Some(Worker::start()), _on_theme: Some(on_theme), ..Self::default() }
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Open(files) => {
                (self.loads, self.error, self.is_dragging) = (self.loads + 1, None, false);
                let (load, client) =
                    (self.loads, self.loading.insert(self.spare.take().unwrap_or_else(Worker::start)).0.clone());
                ctx.link().send_future(async move { Message::Opened(load, open(client, files).await) });
            }
            Message::Opened(load, outcome) => match (self.loading.take_if(|_| load == self.loads), outcome) {
                (Some(worker), Ok(opened)) => self.model = Some((load, worker, opened.into())),
                (Some(_), Err(error)) => self.error = Some(error),
                (None, _) => return false,
            },
            Message::Cancel => self.loading = None,
            Message::Dragging(is_dragging) => {
                return std::mem::replace(&mut self.is_dragging, is_dragging) != is_dragging;
            }
            Message::Error(error) => (self.error, self.is_dragging) = (error, false),
            Message::Dark(is_dark) => self.is_dark = is_dark,
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let (link, is_dark) = (ctx.link(), self.is_dark);
        let on_open = link.callback(Message::Open);
        let ondragover = link.callback(|event: DragEvent| {
            event.prevent_default();
            Message::Dragging(true)
        });
        // A panel may have taken the drop.
        let ondrop = link.callback(|event: DragEvent| {
            let files = (!event.default_prevented()).then(|| bridge::dropped(&event)).flatten();
            files.map_or(Message::Dragging(false), Message::Open)
        });
        html! {
            <div class={classes!("app", is_dark.then_some("dark"), self.is_dragging.then_some("dragging"))}
                {ondragover} {ondrop}
                ondragleave={link.callback(|_| Message::Dragging(false))}>
                <header>
                    <img src={format!("{}icon.svg", ctx.props().base)} alt="" />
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
                        <Workspace key={*load} opened={opened.clone()} {is_dark}
                            on_error={link.callback(Message::Error)} />
                    } else {
                        <Welcome base={ctx.props().base.clone()} {on_open} />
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

//! The frame of the page, and the state of the open model.

use std::rc::Rc;

use js_sys::Promise;
use tensorlathe_core::view::{Detail, Picture};
use tensorlathe_core::{Report, Size};
use yew::prelude::*;

use crate::bridge::{self, Client, Opening, Options, Raw, Worker};
use crate::canvas::{GraphCanvas, Selection};
use crate::convert::ConvertPanel;
use crate::model_panel::{Ports, Problems};
use crate::node_panel::NodePanel;
use crate::search::Search;
use crate::welcome::Welcome;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub base: String,
}

/// A model as the page shows it.
pub struct Shown {
    name: String,
    report: Rc<Report>,
    picture: Rc<Picture>,
    opening: Rc<Opening>,
}

pub enum Message {
    Open(Promise),
    /// The outcome of the load with this number.
    Opened(usize, Result<Shown, String>),
    Cancel,
    SetShape(String, Option<Vec<Size>>),
    Reshaped(usize, Result<Shown, String>),
    Select(Option<Selection>),
    Detailed(usize, Option<Detail>),
    Dragging(bool),
    Dismiss,
}

#[derive(Default)]
pub struct App {
    loads: usize,
    /// The worker of a load under way. The model before it stays until the load succeeds.
    loading: Option<Worker>,
    /// The open model, with the number of its load.
    model: Option<(usize, Worker, Shown)>,
    selection: Option<Selection>,
    detail: Option<Rc<Detail>>,
    error: Option<String>,
    is_dragging: bool,
}

async fn show(client: Client, opening: Opening) -> Result<Shown, String> {
    let (name, report, picture) = client.ask("picture", &()).await?;
    Ok(Shown { name, report: Rc::new(report), picture: Rc::new(picture), opening: Rc::new(opening) })
}

async fn open(client: Client, files: Promise) -> Result<Shown, String> {
    let opening = Opening { files: Raw(bridge::settled(files).await?), options: Options::default() };
    client.ask::<Raw>("open", &opening).await?;
    show(client, opening).await
}

async fn reshape(
    client: Client,
    mut opening: Opening,
    input: String,
    shape: Option<Vec<Size>>,
) -> Result<Shown, String> {
    client.ask::<()>("setShape", &(&input, &shape)).await?;
    opening.options.shapes.remove(&input);
    opening.options.shapes.extend(shape.map(|shape| (input, shape)));
    show(client, opening).await
}

impl Component for App {
    type Message = Message;
    type Properties = Props;

    fn create(_: &Context<Self>) -> Self {
        Self::default()
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Open(files) => {
                (self.loads, self.error, self.is_dragging) = (self.loads + 1, None, false);
                let (load, client) = (self.loads, self.loading.insert(Worker::start()).0.clone());
                ctx.link().send_future(async move { Message::Opened(load, open(client, files).await) });
            }
            Message::Opened(load, outcome) => match (self.loading.take_if(|_| load == self.loads), outcome) {
                (Some(worker), Ok(shown)) => {
                    (self.model, self.selection, self.detail) = (Some((load, worker, shown)), None, None)
                }
                (Some(_), Err(error)) => self.error = Some(error),
                (None, _) => return false,
            },
            Message::Cancel => self.loading = None,
            Message::SetShape(input, shape) => {
                let Some((load, worker, shown)) = &self.model else { return false };
                let (load, reshaped) = (*load, reshape(worker.0.clone(), (*shown.opening).clone(), input, shape));
                ctx.link().send_future(async move { Message::Reshaped(load, reshaped.await) });
            }
            Message::Reshaped(load, outcome) => match (self.model.as_mut().filter(|model| model.0 == load), outcome) {
                (Some(model), Ok(shown)) => {
                    (model.2, self.error) = (shown, None);
                    ctx.link().send_message(Message::Select(self.selection));
                }
                (Some(_), Err(error)) => self.error = Some(error),
                (None, _) => return false,
            },
            Message::Select(selection) => {
                self.detail.take_if(|_| selection.map(|new| new.index) != self.selection.map(|old| old.index));
                self.selection = selection;
                if let (Some(Selection { index, .. }), Some((_, worker, _))) = (selection, &self.model) {
                    let client = worker.0.clone();
                    ctx.link().send_future(async move {
                        Message::Detailed(index, client.ask("detail", &index).await.ok().flatten())
                    });
                }
            }
            Message::Detailed(index, detail) if self.selection.is_some_and(|selection| selection.index == index) => {
                self.detail = detail.map(Rc::new)
            }
            Message::Detailed(..) => return false,
            Message::Dragging(is_dragging) => {
                return std::mem::replace(&mut self.is_dragging, is_dragging) != is_dragging;
            }
            Message::Dismiss => self.error = None,
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let on_open = link.callback(Message::Open);
        let ondragover = link.callback(|event: DragEvent| {
            event.prevent_default();
            Message::Dragging(true)
        });
        let ondrop = link.callback(|event: DragEvent| {
            event.prevent_default();
            let transfer =
                event.data_transfer().filter(|transfer| transfer.files().is_some_and(|files| files.length() > 0));
            transfer.map_or(Message::Dragging(false), |transfer| Message::Open(bridge::gather(&transfer)))
        });
        html! {
            <div class={classes!("app", self.is_dragging.then_some("dragging"))} {ondragover} {ondrop}
                ondragleave={link.callback(|_| Message::Dragging(false))}>
                <header>
                    <img src={format!("{}icon.svg", ctx.props().base)} alt="" />
                    <h1>{"Tensorlathe"}</h1>
                    <span class="title">{for self.model.as_ref().map(|(_, _, shown)| title(shown))}</span>
                    <label class="button">
                        {"Open file"}
                        <input type="file" multiple=true onchange={bridge::on_pick(on_open.clone())} />
                    </label>
                    <label class="button">
                        {"Open folder"}
                        <input type="file" webkitdirectory=true onchange={bridge::on_pick(on_open.clone())} />
                    </label>
                </header>
                if self.loading.is_some() {
                    <div class="banner" role="status">
                        <span>{"Opening…"}</span><progress aria-label="Opening" />
                        <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    </div>
                }
                if let Some(error) = &self.error {
                    <div class="banner error" role="alert">
                        <span>{error}</span><button onclick={link.callback(|_| Message::Dismiss)}>{"Dismiss"}</button>
                    </div>
                }
                if let Some((load, _, shown)) = &self.model {
                    {self.workspace(ctx, *load, shown)}
                } else {
                    <Welcome base={ctx.props().base.clone()} {on_open} />
                }
            </div>
        }
    }
}

fn title(shown: &Shown) -> Html {
    let nodes: usize = shown.report.ops.values().sum();
    html! { <><b>{&shown.name}</b>{format!(" {} · {nodes} nodes", shown.report.format)}</> }
}

impl App {
    fn workspace(&self, ctx: &Context<Self>, load: usize, shown: &Shown) -> Html {
        let Shown { report, picture, opening, .. } = shown;
        let on_select = ctx.link().callback(Message::Select);
        let on_jump = on_select.reform(|index| Some(Selection::revealing(index)));
        let selected = self.selection.and_then(|selection| picture.boxes.get(selection.index)).zip(self.detail.clone());
        html! {
            <main>
                <div class="stage" key={load}>
                    <GraphCanvas picture={picture.clone()} selection={self.selection} on_select={on_select.clone()} />
                    <div class="overlay">
                        <Search picture={picture.clone()} on_jump={on_jump.clone()} />
                        if let Some((node, detail)) = selected {
                            <NodePanel node={node.clone()} {detail} on_jump={on_jump.clone()}
                                on_close={on_select.reform(|()| None)} />
                        }
                    </div>
                </div>
                <aside key={format!("side{load}")}>
                    <Ports report={report.clone()}
                        on_shape={ctx.link().callback(|(input, shape)| Message::SetShape(input, shape))} />
                    <ConvertPanel opening={opening.clone()} format={report.format} />
                    <Problems report={report.clone()} picture={picture.clone()} {on_jump} />
                </aside>
            </main>
        }
    }
}

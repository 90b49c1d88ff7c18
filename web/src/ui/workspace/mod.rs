//! The state of the open model and of the one beside it, and what the user can do to it.

mod export;
mod view;

use std::collections::BTreeMap;
use std::rc::Rc;

use js_sys::Promise;
use tensorlathe_core::{Format, OpenOptions};
use tensorlathe_view::{Detail, Difference, Picture, Rearrangement, Style, Trace};
use tensorlathe_web::{Ask, Colouring, Overview, Packed, Readings};
use wasm_bindgen::JsValue;
use yew::prelude::*;

use crate::bridge::{self, Client, Opening, Raw};
use crate::edits::{Edit, History};
use crate::graph::{Focus, Pair};
use crate::host::Host;
use crate::session::{Session, Shared};

#[derive(Clone)]
pub struct Shown {
    pub overview: Rc<Overview>,
    pub picture: Shared<Picture>,
}

pub struct Opened {
    pub client: Client,
    pub files: Raw,
    /// Those that a script opened it with.
    pub options: OpenOptions,
    pub shown: Shown,
    /// The files of a second model that came with it.
    pub other: Option<Raw>,
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opened: Shared<Opened>,
    pub is_dark: bool,
    pub host: Host,
    pub on_error: Callback<Option<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Model,
    Costs,
    Quantize,
    Run,
    Nodes,
    Compare,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Export {
    Svg,
    Png,
    Text,
}

/// A number before an item is the side that it is on.
#[derive(Clone, PartialEq)]
pub enum Action {
    Select(usize, Vec<usize>),
    /// Selects an item, and brings it into view.
    Jump(usize, usize),
    /// Jumps to the selected item's first user, or else to its first giver.
    Walk(usize, bool),
    Toggle(usize, usize),
    RearrangeAll(Rearrangement),
    Trace(Trace),
    Colour(Colouring),
    Show(Tab),
    Edit(Edit),
    Extract,
    /// Redoes an edit, or else undoes one.
    Step(bool),
    /// The second model's files, or a promise of them.
    Compare(Option<JsValue>),
    Export(Export),
    ExportCluster(usize, Format),
    /// Jumps to the node of this name.
    Visit(usize, String),
    /// A click on a wire, by its flow. It selects the giver, and shows the tensor if the model has run.
    Wire(usize, usize),
    /// Shows one of the first model's tensors.
    Look(usize),
    Ran(bool),
    /// An array of the files that a conversion gave.
    Converted(Raw),
    /// Colours the graph by these.
    Measured(Readings),
}

pub enum Message {
    Act(Action),
    Rearranged(usize, Option<Shared<Picture>>, Style, Focus),
    /// The history that the model now follows, and the item that has the selected one's name.
    Edited(History, Shown, Option<usize>),
    Compared(Shown, Raw),
    /// A side, and a wire's giver and value.
    Traced(usize, Option<(usize, Option<usize>)>),
    Linked(usize, Vec<u32>),
    Measured(&'static [Colouring]),
    Saved,
    Done,
    Failed(String),
}

struct Side {
    shown: Shown,
    selected: Vec<usize>,
    /// With a count, so that the same focus can be asked for twice.
    focus: (usize, Focus),
    /// Each item's counterpart on the other side, or 0.
    counterparts: Shared<Vec<u32>>,
}

impl From<Shown> for Side {
    fn from(shown: Shown) -> Self {
        Self { shown, selected: vec![], focus: (0, Focus::Start), counterparts: vec![].into() }
    }
}

pub struct Workspace {
    sides: Vec<Side>,
    /// The side that was last selected on.
    active: usize,
    /// Counts the changes that make answers stale.
    edition: usize,
    history: History,
    /// Edits wait for the one before, since each builds on its result.
    edits: Option<Vec<Action>>,
    /// How many requests are under way.
    pending: usize,
    style: Style,
    trace: Trace,
    colouring: Colouring,
    /// The colourings by what has been measured of the first model since its last edit.
    measured: Vec<Colouring>,
    tab: Tab,
    /// The second model's files.
    other: Option<Raw>,
    has_run: bool,
    /// How many tensors have been asked for, and the last.
    looked_at: (usize, usize),
    pair: Pair,
    search: NodeRef,
}

impl Workspace {
    fn session(&self, ctx: &Context<Self>, side: usize) -> Session {
        Session { client: ctx.props().opened.client.clone(), side, edition: self.edition }
    }

    fn opening(&self, ctx: &Context<Self>) -> Opening {
        Opening { files: ctx.props().opened.files.clone(), options: self.history.now.options.clone() }
    }

    fn start(&mut self, ctx: &Context<Self>, work: impl Future<Output = Result<Message, String>> + 'static) {
        self.pending += 1;
        ctx.link().send_future_batch(async move { vec![work.await.unwrap_or_else(Message::Failed), Message::Done] });
    }

    fn rearrange(&mut self, ctx: &Context<Self>, side: usize, change: Rearrangement, focus: Focus) {
        let session = self.session(ctx, side);
        self.start(ctx, async move {
            let (has_changed, style) = session.ask(Ask::Rearrange(change)).await?;
            let picture = if has_changed { Some(session.picture().await?) } else { None };
            Ok(Message::Rearranged(side, picture, style, focus))
        });
    }

    /// The counterparts are selected too.
    fn select(&mut self, ctx: &Context<Self>, side: usize, items: Vec<usize>) {
        let linked =
            items.iter().filter_map(|&item| self.sides[side].counterparts.get(item)).map(|&item| item as usize);
        let linked: Vec<usize> = linked.filter(|&item| item > 0).collect();
        if let Some(other) = self.sides.get_mut(1 - side) {
            other.selected = linked.clone();
        }
        linked
            .first()
            .into_iter()
            .for_each(|&item| self.rearrange(ctx, 1 - side, Rearrangement::Reveal(item), Focus::Centre(item)));
        let session = self.session(ctx, side);
        let host = ctx.props().host.clone();
        let first = items.first().copied();
        wasm_bindgen_futures::spawn_local(async move {
            let found =
                session.ask::<(Option<Detail>, Option<Difference>)>(Ask::Detail(first.unwrap_or(usize::MAX))).await;
            let (name, op) = found.ok().and_then(|own| own.0).map(|own| (own.link.name, own.link.title)).unzip();
            host.tell("selected", &BTreeMap::from([("name", name), ("op", op)]));
        });
        self.trace = if items.is_empty() { Trace::Neighbours } else { self.trace };
        self.sides[side].selected = items;
        self.active = side;
    }

    fn follow(&mut self, ctx: &Context<Self>, history: History) {
        let session = self.session(ctx, 0);
        let before = self.opening(ctx);
        let selected = self.sides[0].selected.first().copied();
        self.edits.get_or_insert_default();
        self.start(ctx, async move {
            let (detail, _): (Option<Detail>, Option<Difference>) =
                session.ask(Ask::Detail(selected.unwrap_or(usize::MAX))).await?;
            let options = history.now.options.clone();
            if options.signature == before.options.signature {
                session.client.ask::<()>("edit", &options).await?;
            } else {
                session.client.ask::<Raw>("open", &Opening { options, ..before }).await?;
            }
            let shown =
                Shown { overview: Rc::new(session.client.ask("show", &()).await?), picture: session.picture().await? };
            let selected =
                if let Some(detail) = detail { session.ask(Ask::Find(detail.link.name)).await? } else { None };
            Ok(Message::Edited(history, shown, selected))
        });
    }

    fn link(&mut self, ctx: &Context<Self>) {
        self.edition += 1;
        for side in (0..2).filter(|_| self.sides.len() > 1).collect::<Vec<_>>() {
            let session = self.session(ctx, side);
            self.start(ctx, async move {
                Ok(Message::Linked(
                    side,
                    bytemuck::pod_collect_to_vec(&session.ask::<Packed>(Ask::Counterparts).await?.0.to_vec()),
                ))
            });
        }
    }

    fn act(&mut self, ctx: &Context<Self>, action: Action) {
        match action {
            Action::Select(side, _) | Action::Jump(side, _) | Action::Walk(side, _) | Action::Toggle(side, _)
                if side >= self.sides.len() => {}
            Action::Edit(_) | Action::Step(_) if let Some(waiting) = &mut self.edits => waiting.push(action),
            Action::Select(side, items) => self.select(ctx, side, items),
            Action::Jump(side, item) => {
                self.select(ctx, side, vec![item]);
                self.rearrange(ctx, side, Rearrangement::Reveal(item), Focus::Centre(item));
            }
            Action::Walk(side, is_down) => {
                let session = self.session(ctx, side);
                let selected = self.sides[side].selected.first().copied();
                self.start(ctx, async move {
                    let (detail, _): (Option<Detail>, Option<Difference>) =
                        session.ask(Ask::Detail(selected.unwrap_or(usize::MAX))).await?;
                    let next = detail.and_then(|own| match is_down {
                        true => own.outputs.into_iter().flat_map(|output| output.users).next(),
                        false => own.inputs.into_iter().find_map(|input| input.from),
                    });
                    Ok(Message::Act(Action::Jump(side, next.map(|link| link.item).or(selected).unwrap_or(1))))
                });
            }
            Action::Toggle(side, item) => self.rearrange(ctx, side, Rearrangement::Toggle(item), Focus::Hold(item)),
            Action::RearrangeAll(change) => {
                if let Rearrangement::Style(style) = change {
                    self.style = style;
                }
                for side in 0..self.sides.len() {
                    self.rearrange(
                        ctx,
                        side,
                        change,
                        self.sides[side].selected.first().map_or(Focus::Start, |&item| Focus::Centre(item)),
                    );
                }
            }
            Action::Trace(trace) => self.trace = trace,
            Action::Colour(colouring) => self.colouring = colouring,
            Action::Show(tab) => self.tab = tab,
            Action::Edit(edit) => {
                let edition = self.history.now.after(edit, &self.sides[0].shown.overview.report);
                if edition != self.history.now {
                    self.follow(ctx, self.history.with(edition));
                }
            }
            Action::Extract => {
                let session = self.session(ctx, 0);
                let ask = Ask::Extraction(self.sides[0].selected.clone(), self.opening(ctx).options);
                self.start(ctx, async move { Ok(Message::Act(Action::Edit(Edit::Cut(session.ask(ask).await?)))) });
            }
            Action::Step(is_forward) => {
                self.history.stepped(is_forward).into_iter().for_each(|history| self.follow(ctx, history))
            }
            Action::Compare(Some(files)) => {
                let session = self.session(ctx, 1);
                ctx.props().on_error.emit(None);
                self.start(ctx, async move {
                    let files = Raw(bridge::settled(Promise::resolve(&files)).await?);
                    let overview = Rc::new(session.client.ask("compare", &files).await?);
                    Ok(Message::Compared(Shown { overview, picture: session.picture().await? }, files))
                });
            }
            Action::Compare(None) => {
                let session = self.session(ctx, 1);
                self.sides.truncate(1);
                self.sides[0].counterparts = vec![].into();
                self.active = 0;
                self.edition = self.edition + 1;
                self.start(ctx, async move {
                    session.ask::<()>(Ask::Close).await.map(|()| Message::Act(Action::Colour(Colouring::Family)))
                });
            }
            Action::Export(export) => self.export(ctx, export),
            Action::ExportCluster(at, to) => self.export_cluster(ctx, at, to),
            Action::Wire(side, flow) => {
                let session = self.session(ctx, side);
                self.start(ctx, async move { Ok(Message::Traced(side, session.ask(Ask::Giver(flow)).await?)) });
            }
            Action::Look(value) => (self.tab, self.looked_at) = (Tab::Run, (self.looked_at.0 + 1, value)),
            Action::Converted(files) => ctx.props().host.tell("converted", &BTreeMap::from([("files", files)])),
            Action::Ran(has_run) => self.has_run = has_run,
            Action::Visit(side, name) => {
                let session = self.session(ctx, side);
                self.start(ctx, async move {
                    let item: Option<usize> = session.ask(Ask::Find(name)).await?;
                    Ok(Message::Act(item.map_or(Action::Select(side, vec![]), |item| Action::Jump(side, item))))
                });
            }
            Action::Measured(readings) => {
                let session = self.session(ctx, 0);
                let done = Message::Measured(readings.colourings());
                self.start(ctx, async move { session.ask::<()>(Ask::Keep(readings)).await.map(|()| done) });
            }
        }
    }

    fn resume_edits(&mut self, ctx: &Context<Self>) {
        self.edits.take().into_iter().flatten().for_each(|action| self.act(ctx, action));
    }
}

impl Component for Workspace {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let opened = &ctx.props().opened;
        if let Some(Raw(files)) = &opened.other {
            ctx.link().send_message(Message::Act(Action::Compare(Some(files.clone()))));
        }
        let history = History::starting_with(opened.options.clone());
        let (active, edition, edits, pending, style, trace, colouring, pair, search) = Default::default();
        let sides = vec![opened.shown.clone().into()];
        let tab = Tab::Model;
        Self {
            sides,
            active,
            edition,
            history,
            edits,
            pending,
            style,
            trace,
            colouring,
            measured: vec![],
            tab,
            other: None,
            has_run: false,
            looked_at: (0, 0),
            pair,
            search,
        }
    }

    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        if ctx.props().host.selection != old.host.selection {
            self.act(ctx, Action::Visit(0, ctx.props().host.selection.1.clone()));
        }
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Act(action) => self.act(ctx, action),
            Message::Rearranged(side, picture, style, focus) => {
                let Some(side) = self.sides.get_mut(side) else { return false };
                side.shown.picture = picture.unwrap_or(side.shown.picture.clone());
                side.focus = (side.focus.0 + 1, focus);
                self.style = style;
            }
            Message::Edited(history, shown, selected) => {
                let old = &self.history.now.options;
                let new = &history.now.options;
                let side = &mut self.sides[0];
                if (&old.inputs, &old.outputs, &old.signature) != (&new.inputs, &new.outputs, &new.signature) {
                    side.focus = (side.focus.0 + 1, selected.map_or(Focus::Start, Focus::Centre));
                }
                side.shown = shown;
                side.selected = selected.into_iter().collect();
                self.history = history;
                if std::mem::take(&mut self.measured).contains(&self.colouring) {
                    self.colouring = Colouring::Family;
                }
                ctx.props().on_error.emit(None);
                ctx.props().host.tell("edited", &self.opening(ctx));
                self.link(ctx);
                self.resume_edits(ctx);
            }
            Message::Traced(side, found) => {
                self.act(ctx, Action::Select(side, found.iter().map(|own| own.0).collect()));
                let value = found.and_then(|own| own.1).filter(|_| side == 0 && (self.has_run || self.tab == Tab::Run));
                value.into_iter().for_each(|value| self.act(ctx, Action::Look(value)));
            }
            Message::Compared(shown, files) => {
                self.other = Some(files);
                self.sides.truncate(1);
                self.sides.push(shown.into());
                self.sides[0].focus = (self.sides[0].focus.0 + 1, Focus::Start);
                self.tab = Tab::Compare;
                self.colouring = Colouring::Difference;
                self.link(ctx);
            }
            Message::Linked(side, found) => self
                .sides
                .get_mut(side)
                .into_iter()
                .zip([found])
                .for_each(|(side, found)| side.counterparts = found.into()),
            Message::Measured(colourings) => {
                self.measured.retain(|own| !colourings.contains(own));
                self.measured.extend(colourings);
                self.colouring = colourings[0];
                self.edition = self.edition + 1;
            }
            Message::Saved => {}
            Message::Done => self.pending -= 1,
            Message::Failed(error) => {
                ctx.props().on_error.emit(Some(error));
                self.resume_edits(ctx);
            }
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        view::workspace(self, ctx)
    }
}

//! The state of the open model and of the one beside it, and what each action does to that.
//!
//! An action that needs the engine starts a task, whose result comes back as a [`Message`]. The files beside this one
//! hold the two halves of each: `navigate`, `edit`, `compare` and `export`. `view` lays the state out on the page.

mod card;
mod compare;
mod edit;
mod export;
mod further_sheets;
mod navigate;
mod resizer;
mod search;
mod sheets;
mod shortcuts;
mod toolbar;
mod view;

use std::collections::BTreeMap;
use std::rc::Rc;

use gloo_events::EventListener;
use js_sys::Promise;
use tensorlathe_view::{Picture, Rearrangement, Style, Trace};
use tensorlathe_web::edit_requests::Change;
use tensorlathe_web::questions::{FIRST_SIDE, KeepReadings};
use tensorlathe_web::requests::{Open, Overview};
use tensorlathe_web::{Colouring, FileEntries, Raw, Readings};
use yew::prelude::*;

use crate::bridge::{Client, Counted, Host, Session, Shared, files, load_ui_part};
use crate::graph::{Canvases, Focus};
use crate::state::{Action, Edit, Edition, History, Tab};

/// What the engine gave to show of a model.
#[derive(Clone)]
pub struct Shown {
    pub overview: Rc<Overview>,
    pub picture: Shared<Picture>,
}

/// A model that has just been opened.
pub struct Opened {
    /// It reaches the engine that holds the model.
    pub client: Client,
    /// The model's files, and the options that a script opened it with.
    pub opening: Open,
    pub shown: Shown,
    /// The files of a second model that came with it.
    pub other_files: Option<FileEntries>,
    /// The names of any further ones.
    pub unopened: Vec<String>,
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opened: Shared<Opened>,
    pub is_dark: bool,
    pub host: Host,
    /// Shows an error, or clears the one that is shown.
    pub on_error: Callback<Option<String>>,
    /// Is given the model's files and edits after each edit, and what the model has become.
    pub on_edited: Callback<(Open, Rc<Overview>)>,
    /// Opens other files in place of this model.
    pub on_open: Callback<Promise>,
}

pub enum Message {
    Act(Action),
    /// There is no picture if it has not changed.
    Rearranged {
        side: usize,
        picture: Option<Shared<Picture>>,
        style: Style,
        focus: Focus,
    },
    /// The producer of a clicked wire, and the wire's tensor if a run can show it.
    WireTraced {
        side: usize,
        producer: Option<usize>,
        tensor: Option<usize>,
    },
    /// The model now follows `history`. `selected` is the item that has the name of the one selected before.
    Edited {
        history: History,
        shown: Shown,
        selected: Option<usize>,
    },
    /// An edit has left the model as it was.
    Unedited,
    Compared {
        shown: Shown,
        files: FileEntries,
    },
    Linked {
        side: usize,
        counterparts: Vec<u32>,
    },
    /// A part of the UI's wasm has arrived.
    PartLoaded(&'static str),
    /// A task has ended that leaves nothing to show.
    Done,
    Failed(String),
    /// Follows each task's result or failure.
    TaskEnded,
}

/// One model on the stage.
struct Side {
    shown: Shown,
    selected: Vec<usize>,
    focus: Counted<Focus>,
    /// Each item's counterpart on the other side, or 0.
    counterparts: Shared<Vec<u32>>,
}

impl Side {
    fn new(shown: Shown) -> Self {
        Self { shown, selected: vec![], focus: Counted::default(), counterparts: vec![].into() }
    }

    fn first_selected(&self) -> Option<usize> {
        self.selected.first().copied()
    }
}

/// The workspace's parts of the UI's wasm. Each brings those before it.
const NODE_CARD: &str = "card";
const CONVERT_SHEET: &str = "convert";
const FURTHER_SHEETS: &str = "sheets";
const LANGUAGE_PANELS: &str = "language";
/// It brings only the first two.
const EDITOR: &str = "edit";

pub struct Workspace {
    /// The open model, and then the one that it is compared with, if any.
    sides: Vec<Side>,
    /// The side that was last selected on.
    active_side: usize,
    /// Counts the changes that make answers stale.
    edition: usize,
    history: History,
    /// While an edit is under way, this holds those that wait for it, since each builds on the one before.
    waiting_edits: Option<Vec<Action>>,
    /// Whether the card and the Model tab show their forms for editing.
    is_editing: bool,
    running_tasks: usize,
    style: Style,
    trace: Trace,
    /// The one that was chosen. It is shown only while there is something to colour by.
    colouring: Colouring,
    /// The colourings by the results that the panels show.
    measured: Vec<Colouring>,
    tab: Tab,
    /// One of these may have failed to come. Choosing a tab or a node then asks for it again.
    asked_parts: Vec<&'static str>,
    loaded_parts: Vec<&'static str>,
    /// The second model's files.
    other_files: Option<FileEntries>,
    has_run: bool,
    /// The tensor that the Run panel was last asked to show.
    looked_at: Counted<usize>,
    /// The files that were last dropped for the Run panel.
    dropped_inputs: Counted<Option<FileEntries>>,
    conversion_requests: Counted<()>,
    canvases: Canvases,
    root: NodeRef,
    search_field: NodeRef,
    _page_keys: Option<EventListener>,
}

impl Workspace {
    fn session(&self, ctx: &Context<Self>, side: usize) -> Session {
        Session { client: ctx.props().opened.client.clone(), side, edition: self.edition }
    }

    /// What another worker needs to open the first model, with its edits.
    fn opening(&self, ctx: &Context<Self>) -> Open {
        let Edition { options, edits, .. } = self.history.now.clone();
        Open { files: ctx.props().opened.opening.files.clone(), options, edits }
    }

    fn overview(&self) -> &Rc<Overview> {
        &self.sides[FIRST_SIDE].shown.overview
    }

    fn is_comparing(&self) -> bool {
        self.sides.len() > 1
    }

    fn shown_colouring(&self) -> Colouring {
        let is_possible = match self.colouring {
            Colouring::Difference => self.is_comparing(),
            colouring => !colouring.needs_readings() || self.measured.contains(&colouring),
        };
        if is_possible { self.colouring } else { Colouring::Family }
    }

    /// Runs a task, during which the workspace is marked as busy.
    fn start(&mut self, ctx: &Context<Self>, task: impl Future<Output = Result<Message, String>> + 'static) {
        self.running_tasks += 1;
        ctx.link()
            .send_future_batch(async move { vec![task.await.unwrap_or_else(Message::Failed), Message::TaskEnded] });
    }

    fn has_selection(&self) -> bool {
        !self.sides[self.active_side].selected.is_empty()
    }

    fn has_part(&self, name: &str) -> bool {
        self.loaded_parts.contains(&name)
    }

    fn load_part(&mut self, ctx: &Context<Self>, name: &'static str) {
        if !self.asked_parts.contains(&name) && !self.has_part(name) {
            self.asked_parts.push(name);
            self.start(ctx, async move { load_ui_part(name).await.map(|()| Message::PartLoaded(name)) });
        }
    }

    fn act(&mut self, ctx: &Context<Self>, action: Action) {
        match action {
            // The second model may have been closed since the action was made.
            Action::Select { side, .. }
            | Action::Jump { side, .. }
            | Action::Walk { side, .. }
            | Action::Toggle { side, .. }
                if side >= self.sides.len() => {}
            Action::Select { side, items } => self.select(ctx, side, items),
            Action::Jump { side, item } => {
                self.select(ctx, side, vec![item]);
                self.reveal(ctx, side, item);
            }
            Action::Visit { side, name } => self.visit(ctx, side, name),
            Action::Walk { side, direction } => self.walk(ctx, side, direction),
            Action::ClickWire { side, flow } => self.trace_wire(ctx, side, flow),
            Action::Toggle { side, item } => self.rearrange(ctx, side, Rearrangement::Toggle(item), Focus::Hold(item)),
            Action::RearrangeAll(change) => self.rearrange_all(ctx, change),
            Action::Trace(trace) => self.trace = trace,
            Action::Colour(colouring) => self.colouring = colouring,
            Action::ShowTab(tab) => {
                self.tab = tab;
                self.asked_parts.clear();
            }
            Action::LoadFurtherSheets => self.load_part(ctx, FURTHER_SHEETS),

            Action::Edit(_) | Action::Step(_) | Action::RestoreWhole if let Some(waiting) = &mut self.waiting_edits => {
                waiting.push(action)
            }
            Action::Edit(edit) => self.edit(ctx, edit),
            Action::ShowEditor(is_editing) => {
                self.is_editing = is_editing;
                self.asked_parts.clear();
            }
            Action::Step(step) => self.step(ctx, step),
            Action::Extract(part) => self.extract(ctx, part),
            Action::RestoreWhole => self.restore_whole(ctx),
            Action::ConvertNow => {
                self.tab = Tab::Convert;
                self.conversion_requests.set(());
            }

            Action::Compare(files) => self.compare(ctx, files),
            Action::Drop { files, is_on_panel } => self.take_drop(ctx, files, is_on_panel),
            Action::StopComparing => self.stop_comparing(ctx),
            Action::Export(export) => self.export(ctx, export),
            Action::ExportCluster { cluster, to } => self.export_cluster(ctx, cluster, to),

            Action::LookAt { tensor } => {
                self.tab = Tab::Run;
                self.looked_at.set(tensor);
            }
            Action::HasRun(has_run) => self.has_run = has_run,
            Action::Converted(files) => {
                ctx.props().host.tell("converted", &BTreeMap::from([("files", Raw(files.into()))]));
            }
            Action::Measured(readings) => self.keep_readings(ctx, readings),
            Action::Withdraw(colourings) => self.measured.retain(|colouring| !colourings.contains(colouring)),
        }
    }

    /// A drop on the Run, the Save or the Compare panel is for that panel, wherever in it. So are inputs beside the Run panel.
    /// An adapter is for the open model, wherever it falls.
    fn take_drop(&mut self, ctx: &Context<Self>, dropped: FileEntries, is_on_panel: bool) {
        let FileEntries(entries) = &dropped;
        let to_open = files::with_base(entries, &ctx.props().opened.opening.files.0);
        match self.open_tab(ctx) {
            _ if to_open != *entries => ctx.props().on_open.emit(Promise::resolve(&to_open)),
            Some(Tab::Run) if is_on_panel || files::are_inputs(entries) => self.dropped_inputs.set(Some(dropped)),
            Some(Tab::Save) if is_on_panel => self.act(ctx, Action::Edit(Edit::File(Change::Load(dropped)))),
            Some(Tab::Compare) if is_on_panel => self.compare(ctx, Promise::resolve(entries)),
            _ => ctx.props().on_open.emit(Promise::resolve(entries)),
        }
    }

    /// The engine takes its requests in order, so it has the readings before the graph asks for their colours.
    fn keep_readings(&mut self, ctx: &Context<Self>, readings: Readings) {
        let colourings = readings.colourings();
        self.measured.extend(colourings);
        self.colouring = colourings[0];
        self.edition += 1;
        let session = self.session(ctx, FIRST_SIDE);
        self.start(ctx, async move { session.ask(KeepReadings(readings)).await.map(|()| Message::Done) });
        // The Layers view would fold the very layers that are to be told apart.
        if self.colouring == Colouring::Loss && self.style.shows_layers {
            self.rearrange_all(ctx, Rearrangement::Style(Style { shows_layers: false, ..self.style }));
        }
    }
}

impl Component for Workspace {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let opened = &ctx.props().opened;
        if let Some(FileEntries(files)) = &opened.other_files {
            ctx.link().send_message(Message::Act(Action::Compare(Promise::resolve(files))));
        }
        let search_field = NodeRef::default();
        let on_key = shortcuts::on_key(search_field.clone(), ctx.link().callback(Message::Act));
        Self {
            sides: vec![Side::new(opened.shown.clone())],
            active_side: FIRST_SIDE,
            edition: 0,
            history: History::starting_with(opened.opening.clone()),
            waiting_edits: None,
            is_editing: false,
            running_tasks: 0,
            style: opened.shown.overview.style,
            trace: Trace::default(),
            colouring: Colouring::default(),
            measured: vec![],
            tab: Tab::Model,
            asked_parts: vec![],
            loaded_parts: vec![],
            other_files: None,
            has_run: false,
            looked_at: Counted::default(),
            dropped_inputs: Counted::default(),
            conversion_requests: Counted::default(),
            canvases: Canvases::default(),
            root: NodeRef::default(),
            _page_keys: shortcuts::listen_to_page(on_key),
            search_field,
        }
    }

    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        let selection = &ctx.props().host.selection;
        if *selection != old.host.selection {
            self.visit(ctx, FIRST_SIDE, selection.value.clone());
        }
        let script_edit = &ctx.props().host.edit;
        if script_edit.count != old.host.edit.count {
            let (json, files) = script_edit.value.clone();
            self.act(ctx, Action::Edit(Edit::File(Change::Add { json, files })));
        }
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Act(action) => self.act(ctx, action),
            Message::Rearranged { side, picture, style, focus } => {
                let Some(side) = self.sides.get_mut(side) else { return false };
                if let Some(picture) = picture {
                    side.shown.picture = picture;
                }
                side.focus.set(focus);
                self.set_style(style);
            }
            Message::WireTraced { side, producer, tensor } => self.show_wire(ctx, side, producer, tensor),
            Message::Edited { history, shown, selected } => self.show_edited(ctx, history, shown, selected),
            Message::Unedited => self.finish_edit(ctx),
            Message::Compared { shown, files } => self.show_compared(ctx, shown, files),
            Message::Linked { side, counterparts } => {
                if let Some(side) = self.sides.get_mut(side) {
                    side.counterparts = counterparts.into();
                }
            }
            Message::PartLoaded(name) => self.loaded_parts.push(name),
            Message::Done => {}
            Message::Failed(error) => {
                ctx.props().on_error.emit(Some(error));
                self.resume_edits(ctx);
            }
            Message::TaskEnded => self.running_tasks -= 1,
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        self.layout(ctx)
    }

    fn rendered(&mut self, ctx: &Context<Self>, _is_first: bool) {
        if self.has_selection() {
            self.load_part(ctx, NODE_CARD);
        }
        if self.overview().language.is_network() || self.open_tab(ctx) == Some(Tab::Generate) {
            self.load_part(ctx, LANGUAGE_PANELS);
        }
        if self.is_editing {
            self.load_part(ctx, EDITOR);
        }
        match self.open_tab(ctx) {
            None | Some(Tab::Model) => {}
            Some(Tab::Save) => self.load_part(ctx, EDITOR),
            Some(Tab::Convert) => self.load_part(ctx, CONVERT_SHEET),
            Some(_) => self.load_part(ctx, FURTHER_SHEETS),
        }
    }
}

//! Runs the model on the user's input, in a worker that then stays to answer questions about that run.

mod answers;
mod feed;
mod readings;
mod view;

use std::rc::Rc;

use tensorlathe_debug::{Feed, Summary};
use tensorlathe_web::questions::FIRST_SIDE;
use tensorlathe_web::requests::{Backend, Open, Overview, Try};
use tensorlathe_web::trial::{TrialAnswer, TrialQuestion};
use tensorlathe_web::{FileEntries, Packed, Readings};
use wasm_bindgen::JsValue;
use web_sys::HtmlElement;
use yew::prelude::*;

use crate::bridge::{Counted, Worker, files};
use crate::state::Action;

/// The model that the open one is compared with.
#[derive(PartialEq)]
pub struct OtherModel {
    pub name: String,
    pub files: FileEntries,
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub overview: Rc<Overview>,
    pub other: Option<OtherModel>,
    /// The tensor that the user last asked to see, from outside this panel.
    pub looked_at: Counted<usize>,
    pub act: Callback<Action>,
}

pub enum Message {
    /// The entries of new input files. With none, all are removed.
    Files(Vec<JsValue>),
    /// Runs the model on this feed.
    Feed(Feed),
    Backend(Option<Backend>),
    Choose(Explained),
    /// A question, with the files that it needs.
    Ask(TrialQuestion, Option<FileEntries>),
    Progress(f32),
    Cancel,
    Answered {
        generation: usize,
        answer: Result<TrialAnswer, String>,
    },
}

/// What an explanation is of.
#[derive(Clone, Copy, Default)]
pub struct Explained {
    /// Its position among the outputs.
    output: usize,
    /// By default it is the greatest.
    element: Option<usize>,
}

#[derive(Default)]
pub struct RunPanel {
    /// The entries of the input files.
    entries: Vec<JsValue>,
    feed: Feed,
    backend: Option<Backend>,
    explained: Explained,
    worker: Option<Worker>,
    /// It grows with each run and each cancellation, so that an answer from before that is dropped.
    generation: usize,
    /// How many questions of this generation are not answered yet.
    unanswered: usize,
    progress: f32,
    /// What the present run gave, once it has ended.
    summary: Option<Summary>,
    /// The last answer, or the last error.
    answer: Option<Result<TrialAnswer, String>>,
    answer_box: NodeRef,
    /// Whether the answer is yet to take the focus, which brings it into view.
    is_answer_new: bool,
}

impl RunPanel {
    /// The first question starts a worker, and has it open the model.
    fn send(&mut self, ctx: &Context<Self>, question: TrialQuestion, files: Option<FileEntries>) {
        let opening = self.worker.is_none().then(|| ctx.props().opening.clone());
        let client = self.worker.get_or_insert_with(Worker::start).client();
        let request = Try { opening, question, files, backend: self.backend };
        let on_progress = ctx.link().callback(Message::Progress);
        let generation = self.generation;
        self.unanswered += 1;
        self.progress = 0.0;
        ctx.link().send_future(async move {
            Message::Answered { generation, answer: client.ask_with_progress(&request, on_progress).await }
        });
    }

    fn forget_unanswered(&mut self) {
        self.generation += 1;
        self.unanswered = 0;
    }

    fn run(&mut self, ctx: &Context<Self>) {
        self.forget_unanswered();
        self.summary = None;
        self.answer = None;
        self.send(ctx, TrialQuestion::Run(self.feed.clone()), Some(FileEntries::from_entries(&self.entries)));
    }

    /// If there is no run yet, this makes one first. The worker takes its requests in order.
    fn ask(&mut self, ctx: &Context<Self>, question: TrialQuestion, files: Option<FileEntries>) {
        if self.summary.is_none() && self.unanswered == 0 {
            self.run(ctx);
        }
        self.send(ctx, question, files);
    }

    fn cancel(&mut self, ctx: &Context<Self>) {
        self.forget_unanswered();
        self.worker = None;
        self.summary = None;
        self.answer = None;
        self.explained = Explained::default();
        ctx.props().act.emit(Action::HasRun(false));
    }

    /// A new file takes the place of those of its kind, so labels stay for the next picture.
    fn replace_files(&mut self, new_entries: Vec<JsValue>) {
        if new_entries.is_empty() {
            self.entries.clear();
        }
        let new_kinds: Vec<_> = new_entries.iter().map(feed::kind_of).collect();
        self.entries.retain(|entry| !new_kinds.contains(&feed::kind_of(entry)));
        self.entries.extend(new_entries);
    }

    fn receive(&mut self, answer: Result<TrialAnswer, String>, act: &Callback<Action>) {
        self.unanswered -= 1;
        match answer {
            Ok(TrialAnswer::Ran(summary)) => {
                self.summary = Some(summary);
                self.explained.element = None;
                act.emit(Action::HasRun(true));
            }
            Ok(TrialAnswer::File { name, bytes: Packed(bytes) }) => files::save(&name, &bytes),
            Ok(answer) => {
                show_on_graph(&answer, act);
                self.show(Ok(answer));
            }
            Err(error) => {
                // If it is the run that failed, the questions behind it would only hide its error with theirs.
                if self.summary.is_none() {
                    self.forget_unanswered();
                }
                self.show(Err(error));
            }
        }
    }

    fn show(&mut self, answer: Result<TrialAnswer, String>) {
        self.answer = Some(answer);
        self.is_answer_new = true;
    }
}

/// Colours the graph by an answer that has a figure for each node.
fn show_on_graph(answer: &TrialAnswer, act: &Callback<Action>) {
    match answer {
        TrialAnswer::Diverged { divergence, .. } => {
            act.emit(Action::Measured(Readings::Errors(divergence.errors.clone())));
            if let Some(name) = &divergence.first_nodes[FIRST_SIDE] {
                act.emit(Action::Visit { side: FIRST_SIDE, name: name.clone() });
            }
        }
        TrialAnswer::Sensitivities(sensitivities) => {
            act.emit(Action::Measured(Readings::Sensitivities(sensitivities.clone())));
        }
        _ => {}
    }
}

impl Component for RunPanel {
    type Message = Message;
    type Properties = Props;

    fn create(ctx: &Context<Self>) -> Self {
        let mut panel = Self::default();
        // Asking to see a tensor may be what opened this panel for the first time.
        let looked_at = ctx.props().looked_at;
        if looked_at.count > 0 {
            panel.ask(ctx, TrialQuestion::look_at(looked_at.value), None);
        }
        panel
    }

    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        let props = ctx.props();
        // A run is of the edits that it was made with.
        if props.opening != old.opening {
            let inputs = &props.overview.report.inputs;
            self.feed.typed.retain(|name, _| inputs.iter().any(|input| input.name == *name));
            self.cancel(ctx);
        }
        if props.looked_at != old.looked_at {
            self.ask(ctx, TrialQuestion::look_at(props.looked_at.value), None);
        }
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Files(entries) => {
                self.replace_files(entries);
                self.run(ctx);
            }
            Message::Feed(feed) => {
                self.feed = feed;
                self.run(ctx);
            }
            Message::Backend(backend) => self.backend = backend,
            Message::Choose(explained) => self.explained = explained,
            Message::Ask(question, files) => self.ask(ctx, question, files),
            Message::Progress(share) => self.progress = share,
            Message::Cancel => self.cancel(ctx),
            Message::Answered { generation, .. } if generation != self.generation => return false,
            Message::Answered { answer, .. } => self.receive(answer, &ctx.props().act),
        }
        true
    }

    fn rendered(&mut self, _: &Context<Self>, _is_first_render: bool) {
        if self.is_answer_new
            && let Some(answer_box) = self.answer_box.cast::<HtmlElement>()
        {
            self.is_answer_new = false;
            answer_box.focus().ok();
        }
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        self.layout(ctx)
    }
}

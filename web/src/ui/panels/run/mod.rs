//! Runs the model on the user's input, in a worker that then stays to answer questions about that run.

mod feed;
mod results;

use std::rc::Rc;

use tensorlathe_debug::{Explanation, Feed, Method, Summary};
use tensorlathe_web::{Answer, Overview, Question, Readings};
use yew::prelude::*;

use crate::bridge::{self, Opening, Raw, Worker};
use crate::widgets::{select, warnings};
use crate::workspace::Action;

const SHARED_READING: &str = "A check of a conversion rests on our own reading of the source. To rule a misreading \
                              out, compare with outputs that you saved from the model's own runtime on this input.";

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Opening,
    pub overview: Rc<Overview>,
    /// The name and the files of the model that it is compared with.
    pub other: Option<(String, Raw)>,
    /// With a count, so that the same tensor can be asked for twice.
    pub looked_at: (usize, usize),
    pub act: Callback<Action>,
}

pub enum Message {
    Files(Vec<Raw>),
    Feed(Feed),
    Backend(Option<&'static str>),
    /// An output, and its element to explain.
    Choose(usize, Option<usize>),
    /// With the files that it needs.
    Ask(Question, Option<Raw>),
    Progress(f32),
    Cancel,
    Answered(usize, Result<Answer, String>),
}

#[derive(Default)]
pub struct RunPanel {
    files: Vec<Raw>,
    feed: Feed,
    backend: Option<&'static str>,
    chosen: (usize, Option<usize>),
    worker: Option<Worker>,
    /// Counts the workers and the runs, so that a late answer is dropped.
    jobs: usize,
    pending: usize,
    progress: f32,
    summary: Option<Summary>,
    answer: Option<Result<Answer, String>>,
    shown: NodeRef,
    is_new: bool,
}

impl RunPanel {
    fn send(&mut self, ctx: &Context<Self>, question: Question, files: Option<Raw>) {
        let opening = self.worker.is_none().then(|| ctx.props().opening.clone());
        let client = self.worker.get_or_insert_with(Worker::start).0.clone();
        let job = self.jobs;
        let request = (opening, question, files, self.backend);
        let progress = ctx.link().callback(Message::Progress);
        self.pending = self.pending + 1;
        self.progress = 0.0;
        ctx.link().send_future(async move {
            Message::Answered(job, client.ask_with_progress("try", &request, progress).await)
        });
    }

    fn run(&mut self, ctx: &Context<Self>) {
        self.jobs = self.jobs + 1;
        self.pending = 0;
        self.answer = None;
        let files = self.files.iter().map(|own| &own.0).collect::<js_sys::Array>();
        self.send(ctx, Question::Run(self.feed.clone()), Some(Raw(files.into())));
    }

    fn answered(&mut self, ctx: &Context<Self>, answer: Result<Answer, String>) {
        let act = &ctx.props().act;
        match &answer {
            Ok(Answer::Ran(summary)) => {
                self.summary = Some(summary.clone());
                self.chosen.1 = None;
                return act.emit(Action::Ran(true));
            }
            Ok(Answer::File(name, bytes)) => return bridge::save(name, &bytes.0),
            Ok(Answer::Diverged(_, divergence)) => {
                act.emit(Action::Measured(Readings::Errors(divergence.errors.clone())));
                divergence.first_nodes[0].iter().for_each(|name| act.emit(Action::Visit(0, name.clone())));
            }
            Ok(Answer::Sensitivities(all)) => act.emit(Action::Measured(Readings::Sensitivities(all.clone()))),
            Err(_) if self.answer.is_none() && self.summary.is_none() && self.pending > 0 => self.jobs += 1,
            _ => {}
        }
        self.pending *= usize::from(self.summary.is_some());
        self.answer = Some(answer);
        self.is_new = true;
    }

    fn questions(&self, ctx: &Context<Self>, summary: &Summary) -> Html {
        let button = |label: &str, question: Question, files: Option<Raw>| {
            let onclick = ctx.link().callback(move |_| Message::Ask(question.clone(), files.clone()));
            html! { <button {onclick}>{label}</button> }
        };
        let of = summary.outputs.get(self.chosen.0).map(|own| own.name.clone());
        let explain = |method| {
            let asked = Explanation { method, of: of.clone(), element: self.chosen.1, by: None };
            button(results::method_name(method), Question::Explain(asked), None)
        };
        let outputs: Vec<_> = summary.outputs.iter().map(|own| own.name.clone()).zip(0..).collect();
        let on_saved = feed::gathering(ctx.link().callback(|files: Vec<Raw>| {
            Message::Ask(Question::Against, Some(Raw(files.iter().map(|own| &own.0).collect::<js_sys::Array>().into())))
        }));
        html! {
            <>
                <h3>{"Explain"}</h3>
                if outputs.len() > 1 {
                    {select("Output", outputs, &self.chosen.0, ctx.link().callback(|at| Message::Choose(at, None)))}
                }
                <div class="actions">
                    {for [Method::Saliency, Method::Integrated, Method::GradCam].map(explain)}
                    {button("Sensitivity", Question::Sensitivities(of.clone()), None)}
                </div>
                <h3>{"Find a fault"}</h3>
                <div class="actions">
                    {button("First NaN", Question::Starts, None)}
                    if summary.gpu.is_some() { {button("GPU against CPU", Question::Divergence, None)} }
                    if let Some((_, files)) = &ctx.props().other {
                        {button("Against the other model", Question::Divergence, Some(files.clone()))}
                    }
                    <label class="button">
                        {"Against saved outputs…"}<input type="file" multiple=true onchange={bridge::on_pick(on_saved)} />
                    </label>
                </div>
                <p class="quiet">{SHARED_READING}</p>
            </>
        }
    }
}

impl Component for RunPanel {
    type Message = Message;
    type Properties = Props;

    fn create(_: &Context<Self>) -> Self {
        Self::default()
    }

    /// A run is of the edits that it was made with.
    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        if ctx.props().opening != old.opening {
            self.feed.typed.retain(|name, _| ctx.props().overview.report.inputs.iter().any(|own| own.name == *name));
            Component::update(self, ctx, Message::Cancel);
        }
        if ctx.props().looked_at != old.looked_at {
            Component::update(self, ctx, Message::Ask(Question::Look(ctx.props().looked_at.1, [0; 2]), None));
        }
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Files(files) => {
                // A new file takes the place of those of its kind, so labels stay for the next picture.
                self.files
                    .retain(|old| !files.is_empty() && !files.iter().any(|new| feed::kind(new) == feed::kind(old)));
                self.files.extend(files);
                self.summary = None;
                self.run(ctx);
            }
            Message::Feed(feed) => {
                self.feed = feed;
                self.summary = None;
                self.run(ctx);
            }
            Message::Backend(backend) => self.backend = backend,
            Message::Choose(output, element) => self.chosen = (output, element),
            Message::Ask(question, files) => {
                if self.summary.is_none() && self.pending == 0 {
                    self.run(ctx);
                }
                self.send(ctx, question, files);
            }
            Message::Progress(share) => self.progress = share,
            Message::Cancel => {
                (self.worker, self.summary, self.answer, self.chosen) = Default::default();
                self.jobs = self.jobs + 1;
                self.pending = 0;
                ctx.props().act.emit(Action::Ran(false));
            }
            Message::Answered(job, _) if job != self.jobs => return false,
            Message::Answered(_, answer) => {
                self.pending -= 1;
                self.answered(ctx, answer);
            }
        }
        true
    }

    fn rendered(&mut self, _: &Context<Self>, _: bool) {
        if let Some(shown) = self.shown.cast::<web_sys::HtmlElement>().filter(|_| std::mem::take(&mut self.is_new)) {
            shown.focus().ok();
        }
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let Props { overview, other, act, .. } = ctx.props();
        let ask = link.callback(|question| Message::Ask(question, None));
        let feed = self.feed.clone();
        let again = Feed { seed: feed.seed + u64::from(self.summary.is_some()), ..feed.clone() };
        let backends = [("GPU, if any", None), ("CPU", Some("cpu"))].map(|(name, own)| (name.to_string(), own));
        let output = |(at, own)| {
            let on_choose = link.callback(move |element| Message::Choose(at, Some(element)));
            results::output(own, self.chosen.1.filter(|_| self.chosen.0 == at), on_choose, &ask)
        };
        let names = [overview.name.as_str(), other.as_ref().map_or("", |own| &own.0)];
        html! {
            <section aria-label="Try it">
                <h2>{"Try it"}</h2>
                <feed::Inputs inputs={overview.report.inputs.clone()} files={self.files.clone()} {feed}
                    origins={self.summary.as_ref().map(|own| own.inputs.clone()).unwrap_or_default()}
                    on_files={link.callback(Message::Files)} on_feed={link.callback(Message::Feed)} />
                <div class="row">
                    if self.pending > 0 {
                        <progress aria-label="Running" value={(self.progress > 0.0).then(|| self.progress.to_string())} />
                        <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    } else {
                        <button class="primary" onclick={link.callback(move |_| Message::Feed(again.clone()))}>{"Run the model"}</button>
                        {select("On the", backends.into(), &self.backend, link.callback(Message::Backend))}
                    }
                </div>
                if let Some(summary) = &self.summary {
                    <p class="quiet" role="status">
                        {summary.gpu.as_ref().map_or("It ran on the CPU.".into(), |own| format!("It ran on the GPU ({own})."))}
                        {" Click a wire to see its tensor."}
                    </p>
                    for note in &summary.notes { <p class="note warning">{note}</p> }
                    {warnings(&summary.warnings)}
                    {for summary.outputs.iter().enumerate().map(output)}
                    {self.questions(ctx, summary)}
                }
                <div class="weight answer" ref={self.shown.clone()} tabindex="-1">{match &self.answer {
                    Some(Ok(answer)) => results::answer(answer, names, &ask, act),
                    Some(Err(error)) => html! { <p class="note error" role="alert">{error}</p> },
                    None => html! {},
                }}</div>
            </section>
        }
    }
}

//! Times the model in a worker of its own, and lists each node's share.

use tensorlathe_core::profile::Profile;
use tensorlathe_runtime::Timing;
use tensorlathe_web::Readings;
use yew::prelude::*;

use crate::bridge::{Opening, Raw, Worker};
use crate::widgets::{bytes, warnings};
use crate::workspace::Action;

const SLOWEST_SHOWN: usize = 100;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Opening,
    pub act: Callback<Action>,
}

pub enum Message {
    /// On this backend.
    Start(&'static str),
    Cancel,
    Finished(usize, Result<Box<Profile>, String>),
}

#[derive(Default)]
pub struct ProfilePanel {
    jobs: usize,
    worker: Option<Worker>,
    outcome: Option<Result<Box<Profile>, String>>,
}

impl Component for ProfilePanel {
    type Message = Message;
    type Properties = Props;

    fn create(_: &Context<Self>) -> Self {
        Self::default()
    }

    /// A profile is for the edits that it was made with.
    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        ctx.props().opening == old.opening || Component::update(self, ctx, Message::Cancel)
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Cancel => *self = Self { jobs: self.jobs + 1, ..Self::default() },
            Message::Start(backend) => {
                let job = self.jobs + 1;
                let worker = Worker::start();
                let opening = ctx.props().opening.clone();
                let client = worker.0.clone();
                *self = Self { jobs: job, worker: Some(worker), outcome: None };
                ctx.link().send_future(async move {
                    let work = async {
                        client.ask::<Raw>("open", &opening).await?;
                        client.ask("profile", &std::collections::BTreeMap::from([("backend", backend)])).await
                    };
                    Message::Finished(job, work.await)
                });
            }
            Message::Finished(job, _) if job != self.jobs => return false,
            Message::Finished(_, mut outcome) => {
                if let Ok(own) = &mut outcome {
                    own.profile.sort_by(|a, b| b.ms.total_cmp(&a.ms));
                    ctx.props().act.emit(Action::Measured(Readings::Times(own.profile.clone())));
                }
                self.worker = None;
                self.outcome = Some(outcome);
            }
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let start = |backend| ctx.link().callback(move |_| Message::Start(backend));
        html! {
            <section aria-label="Profile">
                <h2>{"Profile"}</h2>
                <div class="actions">
                    if self.worker.is_some() {
                        <progress aria-label="Timing" />
                        <button onclick={ctx.link().callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    } else {
                        <button onclick={start("gpu")}>{"Time on the GPU"}</button>
                        <button onclick={start("cpu")}>{"Time on the CPU"}</button>
                    }
                </div>
                <div aria-live="polite">{match &self.outcome {
                    Some(Ok(profile)) => report(profile, &ctx.props().act),
                    Some(Err(error)) => html! { <p class="note error">{error}</p> },
                    None => html! {},
                }}</div>
            </section>
        }
    }
}

fn report(own: &Profile, act: &Callback<Action>) -> Html {
    let total = own.profile.iter().map(|node| node.ms).sum::<f64>();
    let run = &own.placement;
    let row = |Timing { node, op, on_gpu, ms, .. }: &Timing| {
        let name = node.clone();
        html! {
            <tr>
                <td>
                    <button class="link" title={node.clone()} onclick={act.reform(move |_| Action::Visit(0, name.clone()))}>
                        {op}
                    </button>
                </td>
                <td>{if *on_gpu { "GPU" } else { "CPU" }}</td>
                <td>{format!("{ms:.2}")}</td>
                <td>{format!("{:.1}%", ms / total.max(f64::MIN_POSITIVE) * 100.0)}</td>
            </tr>
        }
    };
    let device =
        own.gpu.as_ref().filter(|_| run.gpu_failure.is_none()).map_or("CPU".into(), |gpu| format!("GPU ({gpu})"));
    html! {
        <>
            <div class="note">
                <b>{format!("{:.2} ms on the {device}", own.median_ms)}</b>
                <p>{format!("The median of {} runs with {}. The first took {:.0} ms.", own.runs, own.inputs.join(", "), own.first_ms)}</p>
                if run.dispatches > 0 {
                    <p>{format!("Dispatches: {}. Readbacks: {}. Copied: {}.", run.dispatches, run.readbacks, bytes(run.bytes_copied as f64))}</p>
                }
                if let Some(failure) = &run.gpu_failure { <p>{format!("The CPU took over, since {failure}")}</p> }
                if run.gpu_ops > 0 && !own.profile.iter().any(|node| node.on_gpu) {
                    <p>{"This GPU has no timestamp queries, so its nodes have no times."}</p>
                }
            </div>
            {warnings(&run.warnings)}
            <table class="costs">
                <thead><tr>for name in ["Node", "On", "ms", "Share"] { <th scope="col">{name}</th> }</tr></thead>
                <tbody>{for own.profile.iter().take(SLOWEST_SHOWN).map(row)}</tbody>
            </table>
        </>
    }
}

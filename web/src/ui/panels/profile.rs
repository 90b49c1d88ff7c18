//! Times the model in a worker of its own, and lists each node's share.

use tensorlathe_core::profile::Profile;
use tensorlathe_runtime::Timing;
use tensorlathe_web::Readings;
use tensorlathe_web::questions::FIRST_SIDE;
use tensorlathe_web::requests::{Backend, Open, TimeNodes};
use yew::prelude::*;

use super::links::on_visit;
use crate::bridge::{Client, Job, JobNumber};
use crate::state::Action;
use crate::widgets::{bytes, warnings};

const SLOWEST_SHOWN: usize = 100;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub act: Callback<Action>,
}

pub enum Message {
    Start(Backend),
    Cancel,
    Finished(JobNumber, Result<Box<Profile>, String>),
}

#[derive(Default)]
pub struct ProfilePanel {
    job: Job,
    outcome: Option<Result<Box<Profile>, String>>,
}

/// The profile has the slowest node first.
async fn measure(client: Client, opening: Open, backend: Backend) -> Result<Box<Profile>, String> {
    client.ask(&opening).await?;
    let mut profile = client.ask(&TimeNodes { inputs: None, backend: Some(backend), float16: None }).await?;
    profile.profile.sort_by(|first, second| second.ms.total_cmp(&first.ms));
    Ok(Box::new(profile))
}

impl ProfilePanel {
    fn reset(&mut self) {
        self.job.stop();
        self.outcome = None;
    }
}

impl Component for ProfilePanel {
    type Message = Message;
    type Properties = Props;

    fn create(_: &Context<Self>) -> Self {
        Self::default()
    }

    /// A profile is for the edits that it was made with.
    fn changed(&mut self, ctx: &Context<Self>, old: &Props) -> bool {
        if ctx.props().opening != old.opening {
            self.reset();
        }
        true
    }

    fn update(&mut self, ctx: &Context<Self>, message: Message) -> bool {
        match message {
            Message::Start(backend) => {
                self.reset();
                let (job, client) = self.job.start();
                let work = measure(client, ctx.props().opening.clone(), backend);
                ctx.link().send_future(async move { Message::Finished(job, work.await) });
            }
            Message::Cancel => self.reset(),
            Message::Finished(job, _) if self.job.is_stale(job) => return false,
            Message::Finished(_, outcome) => {
                if let Ok(profile) = &outcome {
                    ctx.props().act.emit(Action::Measured(Readings::Times(profile.profile.clone())));
                }
                self.job.stop();
                self.outcome = Some(outcome);
            }
        }
        true
    }

    fn view(&self, ctx: &Context<Self>) -> Html {
        let start_on = |backend| ctx.link().callback(move |_| Message::Start(backend));
        html! {
            <section aria-label="Profile">
                <h2>{"Profile"}</h2>
                <div class="actions">
                    if self.job.is_running() {
                        <progress aria-label="Timing" />
                        <button onclick={ctx.link().callback(|_| Message::Cancel)}>{"Cancel"}</button>
                    } else {
                        <button onclick={start_on(Backend::Gpu)}>{"Time on the GPU"}</button>
                        <button onclick={start_on(Backend::Cpu)}>{"Time on the CPU"}</button>
                    }
                </div>
                <div aria-live="polite">{match &self.outcome {
                    Some(Ok(profile)) => html! {
                        <>
                            {summary(profile)}
                            {warnings(&profile.placement.warnings)}
                            {timing_table(&profile.profile, &ctx.props().act)}
                        </>
                    },
                    Some(Err(error)) => html! { <p class="note error">{error}</p> },
                    None => html! {},
                }}</div>
            </section>
        }
    }
}

fn summary(profile: &Profile) -> Html {
    let Profile { median_ms, first_ms, runs, placement, .. } = profile;
    let device = match &profile.gpu {
        Some(gpu) if placement.gpu_failure.is_none() => format!("GPU ({gpu})"),
        _ => "CPU".into(),
    };
    let inputs = profile.inputs.join(", ");
    let copied = bytes(placement.bytes_copied as f64);
    let traffic =
        format!("Dispatches: {}. Readbacks: {}. Copied: {copied}.", placement.dispatches, placement.readbacks);
    let lacks_gpu_times = placement.gpu_ops > 0 && !profile.profile.iter().any(|timing| timing.on_gpu);
    html! {
        <div class="note">
            <b>{format!("{median_ms:.2} ms on the {device}")}</b>
            <p>{format!("The median of {runs} runs with {inputs}. The first took {first_ms:.0} ms.")}</p>
            if placement.dispatches > 0 { <p>{traffic}</p> }
            if let Some(failure) = &placement.gpu_failure { <p>{format!("The CPU took over, since {failure}")}</p> }
            if lacks_gpu_times { <p>{"This GPU has no timestamp queries, so its nodes have no times."}</p> }
        </div>
    }
}

fn timing_table(timings: &[Timing], act: &Callback<Action>) -> Html {
    let total_ms = timings.iter().map(|timing| timing.ms).sum::<f64>().max(f64::MIN_POSITIVE);
    let row = |Timing { node, op, on_gpu, ms, .. }: &Timing| {
        let onclick = on_visit(FIRST_SIDE, node, act);
        html! {
            <tr>
                <td><button class="link" title={node.clone()} {onclick}>{op}</button></td>
                <td>{if *on_gpu { "GPU" } else { "CPU" }}</td>
                <td>{format!("{ms:.2}")}</td>
                <td>{format!("{:.1}%", ms / total_ms * 100.0)}</td>
            </tr>
        }
    };
    html! {
        <table class="costs">
            <thead><tr>for name in ["Node", "On", "ms", "Share"] { <th scope="col">{name}</th> }</tr></thead>
            <tbody>{for timings.iter().take(SLOWEST_SHOWN).map(row)}</tbody>
        </table>
    }
}

//! Times the model in a worker of its own, and lists each node's share.

use std::collections::BTreeMap;

use tensorlathe_core::profile::Profile;
use tensorlathe_runtime::Timing;
use tensorlathe_web::Readings;
use tensorlathe_web::questions::FIRST_SIDE;
use tensorlathe_web::requests::{Backend, Open, ReadInputs, TimeNodes, TimeOnInputs};
use yew::prelude::*;

use crate::bridge::{Client, Reporter, Task, use_job};
use crate::panels::colours::use_colours;
use crate::panels::links::node_link;
use crate::state::Action;
use crate::widgets::{bytes, progress, scroll_to, warnings};

const SLOWEST_SHOWN: usize = 100;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    /// The user's input. Without one, the model is timed on random inputs of a usual size.
    pub inputs: Option<ReadInputs>,
    pub threads: usize,
    pub act: Callback<Action>,
}

#[derive(Clone, PartialEq)]
struct Profiling {
    opening: Open,
    inputs: Option<ReadInputs>,
    backend: Backend,
    threads: usize,
}

impl Task for Profiling {
    type Output = Profile;

    /// The profile has the slowest node first.
    async fn run(self, client: Client, _: Reporter<Profile>) -> Result<Profile, String> {
        let Self { opening, inputs, backend, threads } = self;
        client.set_threads(threads);
        client.ask(&opening).await?;
        let mut profile = match inputs {
            Some(inputs) => client.ask(&TimeOnInputs { inputs, backend }).await?,
            None => client.ask(&TimeNodes { backend: Some(backend), float16: None, inputs: None }).await?,
        };
        profile.profile = by_node(profile.profile);
        profile.profile.sort_by(|first, second| second.ms.total_cmp(&first.ms));
        Ok(profile)
    }
}

/// Adds up the steps of each node. A quantized convolution, for one, takes several.
fn by_node(steps: Vec<Timing>) -> Vec<Timing> {
    let mut nodes: BTreeMap<(String, bool), Timing> = BTreeMap::new();
    for step in steps {
        let key = (step.node.clone(), step.on_gpu);
        nodes.entry(key).and_modify(|node| node.ms += step.ms).or_insert(step);
    }
    nodes.into_values().collect()
}

#[component]
pub fn ProfilePanel(Props { opening, inputs, threads, act }: &Props) -> Html {
    let backend = use_state(|| Backend::Cpu);
    let mut inputs = inputs.clone();
    if let Some(inputs) = &mut inputs {
        // Other random numbers take the same time.
        inputs.feed.seed = 0;
    }
    let task = Profiling { opening: opening.clone(), inputs, backend: *backend, threads: *threads };
    let job = use_job(Some(&task));
    use_colours(job.output.clone(), |profile| Some(Readings::Times(profile.profile.clone())), act);
    let findings = use_node_ref();
    use_effect_with((job.output.clone(), findings.clone()), |(profile, findings)| {
        if profile.is_some() {
            scroll_to(findings);
        }
    });
    let start_on = |chosen| {
        let backend = backend.setter();
        let task = Profiling { backend: chosen, ..task.clone() };
        job.start.reform(move |_| {
            backend.set(chosen);
            task.clone()
        })
    };
    html! {
        <section aria-label="Profile">
            <h2>{"Time"}</h2>
            if job.is_running {
                {progress("Timing", None, &job.cancel)}
            } else {
                <div class="actions">
                    <button onclick={start_on(Backend::Gpu)}>{"Time on the GPU"}</button>
                    <button onclick={start_on(Backend::Cpu)}>{"Time on the CPU"}</button>
                </div>
            }
            <div class="findings" ref={findings} aria-live="polite">
                if let Some(profile) = &job.output {
                    {summary(profile, *threads)}
                    {warnings(&profile.placement.warnings)}
                    {timing_table(&profile.profile, act)}
                }
                if let Some(error) = &job.error { <p class="note error">{error}</p> }
            </div>
        </section>
    }
}

fn summary(profile: &Profile, threads: usize) -> Html {
    let Profile { median_ms, first_ms, runs, placement, .. } = profile;
    let device = match &profile.gpu {
        Some(gpu) if placement.gpu_failure.is_none() => format!("GPU ({gpu})"),
        _ if threads == 1 => "CPU, with one thread".into(),
        _ => format!("CPU, with up to {threads} threads"),
    };
    // A browser's clock may tick only ten times in a millisecond.
    let time = if *median_ms < 0.05 { "Under 0.1 ms".into() } else { format!("{median_ms:.2} ms") };
    let inputs = profile.inputs.join(", ");
    let copied = bytes(placement.bytes_copied as f64);
    let traffic =
        format!("Dispatches: {}. Readbacks: {}. Copied: {copied}.", placement.dispatches, placement.readbacks);
    let lacks_gpu_times = placement.gpu_ops > 0 && !profile.profile.iter().any(|timing| timing.on_gpu);
    html! {
        <div class="note">
            <b>{format!("{time} on the {device}")}</b>
            <p>{format!("The median of {runs} runs with {inputs}. The first took {first_ms:.0} ms.")}</p>
            if placement.dispatches > 0 { <p>{traffic}</p> }
            if let Some(failure) = &placement.gpu_failure { <p>{format!("The CPU took over, since {failure}")}</p> }
            if lacks_gpu_times { <p>{"This GPU has no timestamp queries, so its nodes have no times."}</p> }
        </div>
    }
}

fn timing_table(timings: &[Timing], act: &Callback<Action>) -> Html {
    let total_ms = timings.iter().map(|timing| timing.ms).sum::<f64>().max(f64::MIN_POSITIVE);
    let row = |Timing { node, op, on_gpu, ms, fused, .. }: &Timing| {
        html! {
            <tr>
                <td>
                    <b>{op}</b>{" "}{node_link(FIRST_SIDE, node, node, act)}
                    if !fused.is_empty() { <small title={fused.join(", ")}>{"with "}{fused.join(", ")}</small> }
                </td>
                <td>{if *on_gpu { "GPU" } else { "CPU" }}</td>
                <td>{format!("{ms:.3}")}</td>
                <td>{format!("{:.1}%", ms / total_ms * 100.0)}</td>
            </tr>
        }
    };
    html! {
        <table class="costs">
            <thead><tr>for name in ["Node", "On", "Median, ms", "Share"] { <th scope="col">{name}</th> }</tr></thead>
            <tbody>{for timings.iter().take(SLOWEST_SHOWN).map(row)}</tbody>
        </table>
    }
}

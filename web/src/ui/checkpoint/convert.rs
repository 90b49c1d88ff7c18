//! The Convert tab of a checkpoint: it becomes safetensors, and each other target says how to export a graph.

use std::collections::BTreeMap;

use js_sys::Array;
use tensorlathe_checkpoint::{Comparison, counted};
use tensorlathe_web::checkpoint_requests::{CompareCheckpoint, Description, WriteSafetensors};
use tensorlathe_web::requests::Open;
use tensorlathe_web::{FileEntries, Raw};
use wasm_bindgen::JsCast;
use yew::prelude::*;

use super::about::{export_advice, sentence};
use super::page::Opened;
use crate::bridge::files::{self, Download};
use crate::bridge::{Client, Host, Reporter, Shared, Task, settled, use_job};
use crate::widgets::{Choice, brief, bytes, error_lines, progress, radio_row, warnings};

#[derive(Clone, PartialEq)]
struct Conversion(Open);

struct Outcome {
    download: Download,
    check: Comparison,
}

impl Task for Conversion {
    type Output = Outcome;

    async fn run(self, client: Client, reporter: Reporter<Outcome>) -> Result<Outcome, String> {
        client.ask(&self.0).await?;
        let while_writing = reporter.on_progress.reform(|share: f32| share / 2.0);
        let written = client.ask_with_progress(&WriteSafetensors { to: None }, while_writing).await?.files;
        let files = FileEntries(settled(files::gather(&written)).await?);
        let while_checking = reporter.on_progress.reform(|share: f32| 0.5 + share / 2.0);
        let check = client.ask_with_progress(&CompareCheckpoint { files }, while_checking).await?;
        let download = Download::of(written.get(0).unchecked_into()).ok_or("the browser gave no link to the result")?;
        Ok(Outcome { download, check })
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opened: Shared<Opened>,
    pub host: Host,
}

#[component]
pub fn ConvertSheet(Props { opened, host }: &Props) -> Html {
    let Description { report, conversion, graph_targets, .. } = &opened.description;
    let graph_target = use_state(|| None::<usize>);
    let task = Conversion(opened.opening.clone());
    let job = use_job(Some(&task));
    use_effect_with(job.output.clone(), {
        let host = host.clone();
        move |outcome| {
            if let Some(outcome) = outcome {
                host.tell("converted", &BTreeMap::from([("files", Raw(Array::of1(&outcome.download.file).into()))]));
            }
        }
    });
    let on_choose = Callback::from({
        let graph_target = graph_target.setter();
        move |target| graph_target.set(target)
    });
    let mut choices = vec![Choice::new("safetensors", graph_target.is_none(), None, &on_choose)];
    for (position, label) in graph_targets.iter().enumerate() {
        choices.push(Choice::new(label, *graph_target == Some(position), Some(position), &on_choose));
    }
    let steps = match (conversion, &job.output) {
        _ if graph_target.is_some() => export_advice(report),
        (Err(refusal), _) => html! { <p class="caveat">{sentence(refusal)}</p> },
        (Ok(losses), outcome) => html! {
            <>
                {warnings(losses)}
                {for job.error.as_deref().map(error_lines)}
                if let Some(outcome) = outcome {
                    {result(outcome)}
                } else if job.is_running {
                    {progress("Converting", job.progress, &job.cancel)}
                } else {
                    <button class="primary" onclick={job.start.reform(move |_| task.clone())}>{"Convert and check"}</button>
                }
            </>
        },
    };
    html! { <section aria-label="Convert"><h2>{"Target"}</h2>{radio_row("Target", choices)}{steps}</section> }
}

fn result(Outcome { download: Download { file, url }, check }: &Outcome) -> Html {
    let (tone, class, verdict) = if check.passed {
        let tensors = counted(check.counts.same, "tensor");
        ("passed", "primary", format!("Check passed. The file was read back, and is equal in every bit of {tensors}."))
    } else {
        ("error", "danger", format!("Check failed: {}.", check.summary))
    };
    html! {
        <>
            <p class={classes!("note", tone)} role="status">{verdict}</p>
            <a class={classes!("button", "download", class)} href={url.clone()} download={file.name()}>
                {brief(&format!("Download {}", file.name()))}<small>{bytes(file.size())}</small>
            </a>
        </>
    }
}

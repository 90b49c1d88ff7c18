//! The Compare tab of a checkpoint: the tensors that differ from another's.

use tensorlathe_checkpoint::{Comparison, Difference};
use tensorlathe_view::{Listing, PAGE, Status};
use tensorlathe_web::FileEntries;
use tensorlathe_web::checkpoint_requests::CompareCheckpoint;
use tensorlathe_web::requests::Open;
use yew::prelude::*;

use crate::bridge::{Client, Reporter, Task, files, use_job, use_scoped};
use crate::widgets::{brief, error_lines, pager, progress};

#[derive(Clone, PartialEq)]
struct Comparing {
    opening: Open,
    other_files: FileEntries,
}

impl Task for Comparing {
    type Output = Comparison;

    async fn run(self, client: Client, reporter: Reporter<Comparison>) -> Result<Comparison, String> {
        client.ask(&self.opening).await?;
        client.ask_with_progress(&CompareCheckpoint { files: self.other_files }, reporter.on_progress).await
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    /// A second checkpoint that was opened together with this one.
    pub first_files: Option<FileEntries>,
    /// Selects the tensor of this name.
    pub on_name: Callback<String>,
}

#[component]
pub fn CompareSheet(Props { opening, first_files, on_name }: &Props) -> Html {
    let other_files = use_state(|| first_files.clone());
    let task = (*other_files).clone().map(|other_files| Comparing { opening: opening.clone(), other_files });
    let job = use_job(task.as_ref());
    let (start, on_start) = use_scoped::<_, usize>(task.clone());
    use_effect_with(task, {
        let start_job = job.start.clone();
        move |task| task.iter().for_each(|task| start_job.emit(task.clone()))
    });
    let set_other = Callback::from({
        let other_files = other_files.setter();
        move |files| other_files.set(files)
    });
    let on_files = files::once_gathered(set_other.reform(Some));
    html! {
        <section aria-label="Compare" ondrop={files::on_drop(on_files.clone())}>
            <label class="target">
                {"Drop or choose a checkpoint to compare with"}
                <input type="file" multiple=true onchange={files::on_pick(on_files)} />
            </label>
            if let Some(other_files) = &*other_files {
                <div class="row">
                    <b class="gap">{brief(&files::picked_names(other_files).join(", "))}</b>
                    <button onclick={set_other.reform(|_| None)}>{"Stop comparing"}</button>
                </div>
            }
            if job.is_running { {progress("Comparing", job.progress, &set_other.reform(|()| None))} }
            {for job.error.as_deref().map(error_lines)}
            if let Some(Comparison { summary, notes, weights, .. }) = job.output.as_deref() {
                <p role="status">{summary}</p>
                for note in notes { <p class="caveat">{note}</p> }
                {differences(weights, start, on_start, on_name)}
            }
        </section>
    }
}

fn differences(all: &[Difference], start: usize, on_start: Callback<usize>, on_name: &Callback<String>) -> Html {
    let listing = Listing { entries: all.iter().skip(start).take(PAGE).collect::<Vec<_>>(), start, total: all.len() };
    let entry = |&Difference { status, name, change, .. }: &&Difference| {
        let word = match status {
            Status::Removed => "removed",
            Status::Added => "added",
            _ => "changed",
        };
        let selected = name.clone();
        html! {
            <li>
                <button class="entry" title={name.clone()} onclick={on_name.reform(move |_| selected.clone())}>
                    <b><i class={word} />{name}</b>{" "}<code>{word}</code>{" "}<small>{change}</small>
                </button>
            </li>
        }
    };
    html! { <><ul class="entries">{for listing.entries.iter().map(entry)}</ul>{pager(&listing, PAGE, on_start)}</> }
}

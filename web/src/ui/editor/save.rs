//! The Save tab: the list of edits, and the model's own file with nothing else changed.

use js_sys::Promise;
use tensorlathe_web::edit_requests::{Change, DescribeEdits, EditList, Save};
use yew::prelude::*;

use super::fields::{Editing, use_lasting_answer};
use crate::bridge::files::{self, Download};
use crate::bridge::{Client, Job, Reporter, Task, use_job};
use crate::panels::shell::{command_in_folder, flag, path_argument, quoted, source_path};
use crate::state::Action;
use crate::widgets::{MOST_ROWS, download_links, error_lines, progress, scroll_to, warnings};

pub struct Written {
    downloads: Vec<Download>,
    warnings: Vec<String>,
}

impl Task for Save {
    type Output = Written;

    async fn run(self, client: Client, reporter: Reporter<Written>) -> Result<Written, String> {
        let saved = client.ask_with_progress(&self, reporter.on_progress).await?;
        let downloads = saved.files.iter().map(|file| Download::of(file.into())).collect::<Option<_>>();
        Ok(Written { downloads: downloads.ok_or("the browser gives the file no link")?, warnings: saved.warnings })
    }
}

#[component]
pub fn SavePanel(editing: &Editing) -> Html {
    let Editing { session, opening, overview, .. } = editing;
    let reply = use_lasting_answer(session, opening.options.clone(), |options| DescribeEdits { options });
    let list = reply.clone().and_then(Result::ok);
    let task = list.as_ref().map(|list| Save { opening: opening.clone(), name: list.saved_name.clone() });
    let job = use_job(task.as_ref());
    let refusal = use_node_ref();
    use_effect_with((refusal.clone(), job.error.clone()), |(refusal, _)| _ = scroll_to(refusal));
    let (Some(list), Some(task)) = (list, task) else {
        return html! {
            <section aria-label="Save">
                if let Some(Err(error)) = &reply { {error_lines(error)} } else { <p class="quiet">{"Reading the file…"}</p> }
            </section>
        };
    };
    let about =
        format!("Save writes the same {} file with your edits, and changes nothing else.", overview.report.format);
    // Saving repeats the warnings of the edits, and may add some.
    let shown_warnings = job.output.as_ref().map_or(&list.warnings, |written| &written.warnings);
    html! {
        <section class="flow" aria-label="Save">
            <div class="steps">
                <section>
                    <p class="about">{about}</p>
                    if let Some(error) = &job.error { <div ref={refusal}>{error_lines(error)}</div> }
                    <h2>{format!("Edits ({})", list.sentences.len())}</h2>
                    {edit_list(editing, &list)}
                    {list_actions(editing, &list)}
                    {warnings(shown_warnings)}
                    {command(editing, &list)}
                </section>
            </div>
            <div class="next">{next_step(&job, task, list.sentences.len())}</div>
        </section>
    }
}

fn edit_list(editing: &Editing, list: &EditList) -> Html {
    let count = list.sentences.len();
    if count == 0 {
        return html! {
            <p class="quiet">
                {"There are none yet. Click a node, an input or an output in the graph, and then Edit. The Model tab has more."}
            </p>
        };
    }
    let first = count.saturating_sub(MOST_ROWS);
    html! {
        <ol class="ordered" aria-label="Edits">
            for (position, sentence) in list.sentences.iter().enumerate().skip(first) {
                <li>
                    <span class="quiet">{position + 1}</span>
                    <span class="gap">{sentence}</span>
                    <button class="bare" aria-label={format!("Remove edit {}", position + 1)} title="Remove this edit"
                        onclick={editing.on_change().reform(move |_| Change::Remove(position))}>{"×"}</button>
                </li>
            }
        </ol>
    }
}

fn list_actions(editing: &Editing, list: &EditList) -> Html {
    let json = list.json.clone();
    let on_save = move |_| files::save("edits.json", &json.as_str().into());
    let on_load = files::on_pick(files::once_gathered(editing.on_change().reform(Change::Load)));
    let source = editing.opening.files.clone();
    let on_compare = editing.act.reform(move |_| Action::Compare(Promise::resolve(&source.0)));
    let disabled = list.sentences.is_empty();
    html! {
        <>
            <div class="actions">
                <button {disabled} onclick={on_save}>{"Save the list"}</button>
                <label class="button">{"Load a list…"}<input type="file" multiple=true onchange={on_load} /></label>
                <button {disabled} onclick={on_compare}>{"Show beside the source"}</button>
            </div>
            <p class="quiet">{"A list applies to the next export of this model. Load it together with any files that it names."}</p>
        </>
    }
}

fn command(Editing { opening, overview, .. }: &Editing, list: &EditList) -> Html {
    let source = source_path(&overview.name, &opening.files);
    let mut text = format!("tensorlathe edit {} -o {}", path_argument(&source), path_argument(&list.saved_name));
    if let Some(signature) = &opening.options.signature {
        text += &flag("signature", signature);
    }
    for word in &list.words {
        text += &format!(" {}", quoted(word));
    }
    command_in_folder(&source, text)
}

fn next_step(job: &Job<Save>, task: Save, edit_count: usize) -> Html {
    if let Some(written) = &job.output {
        let status = if edit_count == 1 { "1 edit".into() } else { format!("{edit_count} edits") };
        return html! {
            <>
                if written.downloads.len() > 1 { <p class="quiet">{"Keep these files in one folder, under these names."}</p> }
                {download_links(&written.downloads, "primary", &status)}
            </>
        };
    }
    html! {
        if job.is_running {
            {progress("Saving", job.progress, &job.cancel)}
        } else {
            <button class="primary" onclick={job.start.reform(move |_| task.clone())}>{"Save the model"}</button>
        }
    }
}

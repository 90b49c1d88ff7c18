//! The last two steps of the Convert tab: what the check found, and the files to download.

use js_sys::Array;
use tensorlathe_quantize::Grade;
use yew::prelude::*;

use super::task::{Evidence, Outcome, Written};
use crate::bridge::files::{self, Download};
use crate::panels::snippets::snippets;
use crate::panels::verdict::status_of;
use crate::state::Action;
use crate::widgets::download_links;

pub fn downloads(Outcome { written, evidence }: &Outcome) -> Html {
    links_with_status(&written.downloads, evidence)
}

pub fn links_with_status(downloads: &[Download], evidence: &Evidence) -> Html {
    let (class, status) = match evidence {
        Evidence::Unchecked => ("", "unchecked"),
        Evidence::Checked(check) => status_of(check),
        Evidence::Measured(measurement) => match measurement.report.assessment.grade {
            Grade::Good => ("primary", "measured as good"),
            Grade::Fair => ("", "measured as fair"),
            Grade::Poor => ("danger", "measured as poor"),
            Grade::Unmeasured => ("", "not measured"),
        },
    };
    download_links(downloads, class, status)
}

/// What else can be done with a result, and what the passes made of the model.
pub fn extras(outcome: &Outcome, act: &Callback<Action>) -> Html {
    let Written { downloads, changes, .. } = &*outcome.written;
    let result_files: Array = downloads.iter().map(|download| &download.file).collect();
    let on_compare = act.reform(move |_| Action::Compare(files::gather(&result_files)));
    let on_save = outcome
        .measurement()
        .cloned()
        .map(|measurement| Callback::from(move |_| files::save("recipe.json", &measurement.recipe.as_str().into())));
    html! {
        <>
            <div class="actions">
                <button onclick={on_compare}>{"Show beside the source"}</button>
                if on_save.is_some() { <button onclick={on_save}>{"Save recipe"}</button> }
            </div>
            {snippets(downloads)}
            if !changes.is_empty() {
                <details class="changes">
                    <summary>{"What the passes changed"}</summary>
                    for change in changes { <p class="quiet">{change.to_string()}</p> }
                </details>
            }
        </>
    }
}

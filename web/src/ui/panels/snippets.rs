//! The few lines that load a conversion's result, in each language that has a runtime for it.

use js_sys::Array;
use tensorlathe_core::{Language, OpenOptions, Snippet};
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{GetSnippets, Open};
use web_sys::File;
use yew::prelude::*;

use crate::bridge::files::{self, Download};
use crate::bridge::{Client, Reporter, Task, settled, use_job};
use crate::widgets::{Choice, Command, radio_row};

/// The result is opened anew, so that the code is fetched only for those who ask for it.
#[derive(Clone, PartialEq)]
struct Wording {
    files: Vec<File>,
}

impl Task for Wording {
    type Output = Vec<Snippet>;

    async fn run(self, client: Client, _: Reporter<Vec<Snippet>>) -> Result<Vec<Snippet>, String> {
        let entries = settled(files::gather(&self.files.iter().collect::<Array>())).await;
        client
            .ask(&Open { files: FileEntries(entries?), options: OpenOptions::default(), edits: Default::default() })
            .await?;
        client.ask(&GetSnippets {}).await
    }
}

pub fn snippets(downloads: &[Download]) -> Html {
    html! { <Snippets task={Wording { files: downloads.iter().map(|download| download.file.clone()).collect() }} /> }
}

#[derive(PartialEq, Properties)]
struct Props {
    task: Wording,
}

#[component]
fn Snippets(Props { task }: &Props) -> Html {
    let job = use_job(Some(task));
    let is_open = use_state(|| false);
    let language = use_state(|| Language::Python);
    let is_due = *is_open && !job.is_running && job.output.is_none() && job.error.is_none();
    let start = job.start.clone();
    use_effect_with(is_due.then(|| task.clone()), move |task| {
        if let Some(task) = task {
            start.emit(task.clone());
        }
    });
    let content = match (&job.output, &job.error) {
        (Some(snippets), _) => code_of(snippets, *language, &Callback::from(move |chosen| language.set(chosen))),
        (_, Some(error)) => html! { <p class="caveat" role="alert">{error}</p> },
        _ => html! { <p class="quiet">{"Reading the result…"}</p> },
    };
    let ontoggle = {
        let is_open = is_open.clone();
        move |event: Event| is_open.set(event.target_unchecked_into::<web_sys::Element>().has_attribute("open"))
    };
    html! {
        <details class="snippets" {ontoggle}>
            <summary>{"Code that loads it"}</summary>
            if *is_open { {content} }
        </details>
    }
}

fn code_of(snippets: &[Snippet], wanted: Language, on_choose: &Callback<Language>) -> Html {
    let Some(shown) = snippets.iter().find(|snippet| snippet.language == wanted).or(snippets.first()) else {
        return html! { <p class="quiet">{"No runtime loads this file as it is. It may need fixed shapes."}</p> };
    };
    let choice = |&Snippet { language, .. }: &Snippet| {
        Choice::new(language.label(), language == shown.language, language, on_choose)
    };
    html! {
        <>
            {radio_row("Language of the code", snippets.iter().map(choice).collect())}
            <Command caption="It runs the model once, on zeros" text={shown.code.clone()} />
            <p class="quiet">{"A language is left out if its runtime refuses the file, as some do with free sizes."}</p>
        </>
    }
}

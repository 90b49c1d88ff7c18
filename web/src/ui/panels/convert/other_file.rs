//! Checks a file of the user's against the model. It is a job of its own, which leaves a conversion's result alone.

use tensorlathe_core::Check;
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{Open, Verify};
use yew::prelude::*;

use crate::bridge::{Client, Reporter, Task, files, use_job};
use crate::panels::verdict::verdict;
use crate::widgets::{error_lines, progress};

#[derive(Clone, PartialEq)]
struct FileCheck {
    opening: Open,
    files: FileEntries,
}

impl Task for FileCheck {
    type Output = Check;

    async fn run(self, client: Client, reporter: Reporter<Check>) -> Result<Check, String> {
        client.ask(&self.opening).await?;
        client.ask_with_progress(&Verify { files: Some(self.files), ..Verify::default() }, reporter.on_progress).await
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
}

#[component]
pub fn OtherFile(Props { opening }: &Props) -> Html {
    let chosen = use_state(|| None::<FileEntries>);
    let task = (*chosen).clone().map(|files| FileCheck { opening: opening.clone(), files });
    let job = use_job(task.as_ref());
    let on_files = Callback::from({
        let opening = opening.clone();
        let start = job.start.clone();
        move |files: FileEntries| {
            chosen.set(Some(files.clone()));
            start.emit(FileCheck { opening: opening.clone(), files });
        }
    });
    let has_news = job.is_running || job.output.is_some() || job.error.is_some();
    html! {
        <section aria-label="Another file">
            <label class="link">
                {"Check another file against this model…"}
                <input type="file" multiple=true onchange={files::on_pick(files::once_gathered(on_files))} />
            </label>
            if let Some(task) = task.filter(|_| has_news) {
                <p class="quiet">{format!("About {}:", files::picked_names(&task.files).join(", "))}</p>
            }
            if job.is_running { {progress("Checking", job.progress, &job.cancel)} }
            {for job.output.as_deref().map(verdict)}
            {for job.error.as_deref().map(error_lines)}
        </section>
    }
}

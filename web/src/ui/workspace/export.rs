//! Saves the picture, the IR's text or one cluster as a file. The last two are made in a worker of their own.

use tensorlathe_core::Format;
use tensorlathe_web::requests::{Convert, KeepCluster};
use web_sys::File;
use yew::Context;

use super::{Message, Workspace};
use crate::bridge::{Client, Worker, files};
use crate::state::{Export, targets};

impl Workspace {
    pub(super) fn export(&mut self, ctx: &Context<Self>, export: Export) {
        match export {
            Export::Picture(format) => {
                let name = self.sides[self.active_side].shown.overview.name.clone();
                self.canvases.export(self.active_side, name, format);
            }
            Export::Text => self.export_text(ctx),
        }
    }

    fn export_text(&mut self, ctx: &Context<Self>) {
        let opening = self.opening(ctx);
        let conversion = targets::text_of_primitives(self.overview());
        self.start(ctx, async move {
            let conversion = conversion.ok_or("no target writes the IR as text")?;
            let worker = Worker::start();
            let client = worker.client();
            client.ask(&opening).await?;
            let file = converted_file(&client, conversion).await?;
            files::save(&file.name(), &file);
            Ok(Message::Done)
        });
    }

    pub(super) fn export_cluster(&mut self, ctx: &Context<Self>, cluster: usize, to: Format) {
        let opening = self.opening(ctx);
        self.start(ctx, async move {
            let worker = Worker::start();
            let client = worker.client();
            client.ask(&opening).await?;
            client.ask(&KeepCluster { cluster, options: opening.options }).await?;
            let file = converted_file(&client, Convert::new(to)).await?;
            files::save(&cluster_file_name(&file.name(), cluster), &file);
            Ok(Message::Done)
        });
    }
}

/// Converts the open model to one file. A result that needs a second is refused, since renaming would part the two.
async fn converted_file(client: &Client, conversion: Convert) -> Result<File, String> {
    let converted = client.ask(&conversion).await?;
    if converted.files.length() > 1 {
        return Err("the result is too large for one file; cut that part out, and convert it".into());
    }
    Ok(converted.files.get(0).into())
}

/// Puts the cluster's number, counted from 1, before the extension.
fn cluster_file_name(converted_name: &str, cluster: usize) -> String {
    let name = converted_name.replace(".converted.", ".");
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    format!("{stem}.{}.{extension}", cluster + 1)
}

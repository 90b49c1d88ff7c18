//! Starts the page for a checkpoint. It is called only once this part of the UI has been fetched.

use std::pin::Pin;
use std::rc::Rc;

use serde::Serialize;
use tensorlathe_checkpoint::{Kind, counted};
use tensorlathe_web::checkpoint_requests::Describe;
use tensorlathe_web::requests::Open;
use tensorlathe_web::{FileEntries, to_js};
use yew::prelude::*;

use super::ShownCheckpoint;
use super::page::{Opened, Page};
use crate::bridge::{Client, Host, Shared};

#[derive(Serialize)]
struct Loaded<'a> {
    name: &'a str,
    format: Kind,
    inputs: &'a [String],
    outputs: &'a [String],
}

/// `client` has opened the checkpoint. `other_files` came with it, and are to be compared.
#[inline(never)]
pub fn show(
    client: Client,
    opening: Open,
    other_files: Option<FileEntries>,
) -> Pin<Box<dyn Future<Output = Result<ShownCheckpoint, String>>>> {
    Box::pin(async move {
        let description = client.ask(&Describe).await?;
        let report = &description.report;
        let tensors = counted(report.costs.tensors, "tensor");
        let title = html! { <><b>{&report.name}</b>{format!(" {} · {tensors}", report.format)}</> };
        let loaded = Loaded { name: &report.name, format: report.format, inputs: &[], outputs: &[] };
        let loaded = to_js(&loaded).unwrap_or_default();
        let opened = Shared::from(Opened { client, opening: opening.clone(), description, other_files });
        let view = Rc::new(move |load: usize, host: Host| html! { <Page key={load} opened={opened.clone()} {host} /> });
        Ok(ShownCheckpoint { opening, title, loaded, view })
    })
}

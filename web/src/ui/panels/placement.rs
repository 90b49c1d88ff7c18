//! Which nodes run on which device, the pins that change that, and each cluster as a file.

use tensorlathe_core::plan::{Cluster, Transfer};
use tensorlathe_core::{Device, Format, OpenOptions};
use tensorlathe_web::{Ask, Colouring, Placing};
use yew::prelude::*;

use crate::edits::Edit;
use crate::session::{Session, use_answer};
use crate::widgets::select;
use crate::workspace::Action;

/// No more clusters or transfers than this are listed.
const MOST_ROWS: usize = 200;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub options: OpenOptions,
    pub act: Callback<Action>,
}

#[component]
pub fn PlacementPanel(Props { session, options, act }: &Props) -> Html {
    let format = use_state(|| Format::Onnx);
    let Some(placing) = use_answer::<Placing>(session, Some(Ask::Placing)) else { return html! {} };
    let Placing { plan, device_names } = &*placing;
    let to = *format;
    let setter = format.setter();
    let node = |name: &String, text: &str| {
        let name = name.clone();
        html! { <button class="link" onclick={act.reform(move |_| Action::Visit(0, name.clone()))}>{text}</button> }
    };
    let cluster = |(at, Cluster { device, nodes, .. }): (usize, &Cluster)| {
        let count = format!("{} node{}", nodes.len(), if nodes.len() == 1 { "" } else { "s" });
        html! {
            <tr>
                <td>{format!("{}. {device}, ", at + 1)}{nodes.first().map_or(html! { {count.clone()} }, |first| node(first, &count))}</td>
                <td>
                    <button aria-label={format!("Export cluster {}", at + 1)}
                        onclick={act.reform(move |_| Action::ExportCluster(at, to))}>{"Export"}</button>
                </td>
            </tr>
        }
    };
    let transfer = |Transfer { tensor, from, to }: &Transfer| {
        html! { <tr><td>{node(from, &tensor.name)}</td><td>{tensor.type_text()}</td><td>{format!("to {to}")}</td></tr> }
    };
    let pin = |(name, device): (&String, &Device)| {
        let unpin = Action::Edit(Edit::Pin(name.clone(), None));
        html! {
            <tr>
                <td>{node(name, name)}</td>
                <td>{device.to_string()}</td>
                <td><button aria-label={format!("Unpin {name}")} onclick={act.reform(move |_| unpin.clone())}>{"Unpin"}</button></td>
            </tr>
        }
    };
    let formats = [Format::Onnx, Format::Tflite, Format::GraphDef].map(|own| (own.to_string(), own));
    html! {
        <section aria-label="Placement">
            <h2>{"Placement"}</h2>
            <p class="quiet">{"Where each node runs when there is a GPU. Select a node or a group to pin it."}</p>
            <div class="actions">
                <button onclick={act.reform(|_| Action::Colour(Colouring::Placement))}>{"Colour by placement"}</button>
                if !device_names.is_empty() {
                    <button onclick={act.reform(|_| Action::Colour(Colouring::StoredDevice))}>{"By stored device"}</button>
                }
            </div>
            <h3>{format!("Clusters ({})", plan.clusters.len())}</h3>
            <table class="costs">{for plan.clusters.iter().enumerate().take(MOST_ROWS).map(cluster)}</table>
            {select("Export as", formats.to_vec(), &to, Callback::from(move |own| setter.set(own)))}
            if !plan.transfers.is_empty() {
                <h3>{format!("Transfers ({})", plan.transfers.len())}</h3>
                <table class="costs">{for plan.transfers.iter().take(MOST_ROWS).map(transfer)}</table>
            }
            if !options.pins.is_empty() {
                <h3>{"Pins"}</h3>
                <table class="costs">{for options.pins.iter().map(pin)}</table>
            }
            for name in plan.unmet_pins.iter().take(MOST_ROWS) {
                <p class="note warning">{format!("{name} stays on the CPU: the GPU has no kernel for it.")}</p>
            }
        </section>
    }
}

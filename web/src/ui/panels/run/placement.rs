//! Which nodes run on which device, the pins that change that, and each cluster as a file.

use std::rc::Rc;

use tensorlathe_core::plan::{Cluster, Transfer};
use tensorlathe_core::{Device, Format, OpenOptions};
use tensorlathe_web::Colouring;
use tensorlathe_web::questions::{FIRST_SIDE, GetPlacing, Placing};
use tensorlathe_web::requests::Overview;
use yew::prelude::*;

use crate::bridge::{Session, use_answer};
use crate::panels::links::node_link;
use crate::state::{Action, Edit, targets};
use crate::widgets::{MOST_ROWS, select};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub overview: Rc<Overview>,
    pub options: OpenOptions,
    pub act: Callback<Action>,
}

#[component]
pub fn PlacementPanel(Props { session, overview, options, act }: &Props) -> Html {
    let target_state = use_state(|| targets::default_for_clusters(overview));
    let Some(placing) = use_answer(session, Some(GetPlacing)) else { return html! {} };
    let Placing { plan, device_names } = &*placing;
    let target = *target_state;
    let on_target = Callback::from(move |target| target_state.set(target));
    let colour_by = |colouring| act.reform(move |_| Action::Colour(colouring));
    let clusters = plan.clusters.iter().take(MOST_ROWS).enumerate();
    html! {
        <section aria-label="Placement">
            <h2>{"Placement"}</h2>
            <p class="quiet">{"Where each node runs when there is a GPU. Select a node or a group to pin it."}</p>
            <div class="actions">
                <button onclick={colour_by(Colouring::Placement)}>{"Colour by placement"}</button>
                if !device_names.is_empty() {
                    <button onclick={colour_by(Colouring::StoredDevice)}>{"By stored device"}</button>
                }
            </div>
            <h3>{format!("Clusters ({})", plan.clusters.len())}</h3>
            <table class="costs">{for clusters.map(|(index, cluster)| cluster_row(index, cluster, target, act))}</table>
            {select("Export as", targets::choices(targets::for_graphs(overview)), &target, on_target)}
            if !plan.transfers.is_empty() {
                <h3>{format!("Transfers ({})", plan.transfers.len())}</h3>
                <table class="costs">
                    {for plan.transfers.iter().take(MOST_ROWS).map(|transfer| transfer_row(transfer, act))}
                </table>
            }
            if !options.pins.is_empty() {
                <h3>{"Pins"}</h3>
                <table class="costs">{for options.pins.iter().map(|(name, device)| pin_row(name, *device, act))}</table>
            }
            for name in plan.unmet_pins.iter().take(MOST_ROWS) {
                <p class="note warning">{format!("{name} stays on the CPU: the GPU has no kernel for it.")}</p>
            }
        </section>
    }
}

fn cluster_row(index: usize, Cluster { device, nodes, .. }: &Cluster, target: Format, act: &Callback<Action>) -> Html {
    let number = index + 1;
    let node_count = format!("{} node{}", nodes.len(), if nodes.len() == 1 { "" } else { "s" });
    let node_count = match nodes.first() {
        Some(first_node) => node_link(FIRST_SIDE, first_node, &node_count, act),
        None => html! { {node_count} },
    };
    let on_export = act.reform(move |_| Action::ExportCluster { cluster: index, to: target });
    html! {
        <tr>
            <td>{format!("{number}. {device}, ")}{node_count}</td>
            <td><button aria-label={format!("Export cluster {number}")} onclick={on_export}>{"Export"}</button></td>
        </tr>
    }
}

fn transfer_row(Transfer { tensor, from: producer, to: device }: &Transfer, act: &Callback<Action>) -> Html {
    html! {
        <tr>
            <td>{node_link(FIRST_SIDE, producer, &tensor.name, act)}</td>
            <td>{tensor.type_text()}</td>
            <td>{format!("to {device}")}</td>
        </tr>
    }
}

fn pin_row(name: &str, device: Device, act: &Callback<Action>) -> Html {
    let unpin = Action::Edit(Edit::Pin { name: name.into(), device: None });
    let on_unpin = act.reform(move |_| unpin.clone());
    html! {
        <tr>
            <td>{node_link(FIRST_SIDE, name, name, act)}</td>
            <td>{device.to_string()}</td>
            <td><button aria-label={format!("Unpin {name}")} onclick={on_unpin}>{"Unpin"}</button></td>
        </tr>
    }
}

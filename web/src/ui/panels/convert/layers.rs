//! What a quantization cost by layer, and why, with the choice of layers to keep in float in the next run.

use tensorlathe_quantize::{Cause, Layer, Range, Report};
use tensorlathe_web::questions::{FIRST_SIDE, GetDetail};
use yew::prelude::*;

use super::task::{Conversion, Measurement};
use crate::bridge::{Session, Shared, use_answer, use_scoped};
use crate::panels::links::node_link;
use crate::state::Action;
use crate::widgets::{MOST_ROWS, histogram, select, short};

#[derive(PartialEq, Properties)]
pub struct Props {
    /// The conversion that was measured.
    pub conversion: Conversion,
    pub measurement: Shared<Measurement>,
    /// The nodes that are ticked to stay in float.
    pub ticked: Vec<String>,
    pub on_ticked: Callback<Vec<String>>,
    pub session: Session,
    pub selected: Option<usize>,
    pub act: Callback<Action>,
}

/// Each layer's noise, the causes of noise, and each tensor's range.
#[component]
pub fn Layers(props: &Props) -> Html {
    let report = &props.measurement.report;
    let answer = use_answer(&props.session, props.selected.map(|item| GetDetail { item: Some(item) }));
    let selected_node = answer.as_ref().and_then(|answer| answer.detail.as_ref()).map(|detail| &detail.link.name);
    let selected_layer = selected_node.and_then(|node| layer_with(report, node));

    // The range that is shown follows the selection, until the user chooses another.
    let selected_tensor =
        selected_layer.and_then(|layer| report.tensors.iter().position(|range| range.name == layer.tensor));
    let (chosen_tensor, on_tensor) = use_scoped::<_, Option<usize>>((selected_tensor, props.measurement.clone()));
    let shown_tensor = chosen_tensor.or(selected_tensor).unwrap_or(0);
    let tensor_choices = report.tensors.iter().map(|range| range.name.clone()).zip(0..).collect();

    // Runs that differ only in the layers that they keep share the first one's order, so the rows stay where they are.
    let order = use_memo(props.conversion.keeping_in_float(vec![]), |_| noisiest_first(report));
    html! {
        <>
            <h3>{"Layers, the noisiest first"}</h3>
            <p class="quiet">{"Tick layers to keep them in float, and then quantize again."}</p>
            {props.layer_table(&order)}
            if let Some(node) = selected_node { {props.selection_button(node, selected_layer)} }
            if report.causes.iter().any(|cause| cause.node.is_some()) {
                <h3>{"Known causes"}</h3>
                <div class="scroll">
                    {for report.causes.iter().filter_map(|cause| props.cause_note(cause)).take(MOST_ROWS)}
                </div>
            }
            if let Some(range) = report.tensors.get(shown_tensor) {
                <h3>{"Ranges"}</h3>
                {select("Tensor", tensor_choices, &shown_tensor, on_tensor.reform(Some))}
                {range_histogram(range)}
            }
        </>
    }
}

fn layer_with<'a>(report: &'a Report, node: &str) -> Option<&'a Layer> {
    report.layers.iter().find(|layer| layer.nodes().any(|member| member == node))
}

/// The names of the layers to list. Those that are kept in float come first, and those that were not measured last.
fn noisiest_first(report: &Report) -> Vec<String> {
    let ratio_alone = |layer: &Layer| layer.alone.unwrap_or(f64::MAX);
    let mut layers: Vec<&Layer> = report.layers.iter().collect();
    layers.sort_by(|first, second| {
        second.is_kept.cmp(&first.is_kept).then(ratio_alone(first).total_cmp(&ratio_alone(second)))
    });
    layers.into_iter().take(MOST_ROWS).map(|layer| layer.node.clone()).collect()
}

fn has_any(nodes: &[String], names: &[String]) -> bool {
    names.iter().any(|name| nodes.contains(name))
}

impl Props {
    /// Ticks the last of `names`, or unticks all of them. They are those of one layer's nodes.
    fn toggling<E: 'static>(&self, names: Vec<String>) -> Callback<E> {
        let ticked = self.ticked.clone();
        self.on_ticked.reform(move |_| {
            let mut ticked = ticked.clone();
            if has_any(&ticked, &names) {
                ticked.retain(|node| !names.contains(node));
            } else {
                ticked.extend(names.last().cloned());
            }
            ticked
        })
    }

    /// The selection may also be a group, which is no layer.
    fn selection_button(&self, node: &str, layer: Option<&Layer>) -> Html {
        let names = layer.map_or(vec![node.into()], |layer| layer.nodes().cloned().collect());
        let label = if has_any(&self.ticked, &names) { "Untick the selection" } else { "Tick the selection" };
        html! { <button onclick={self.toggling(names)}>{label}</button> }
    }

    /// Gives `None` for a cause that is of no node, which the summary shows.
    fn cause_note(&self, cause: &Cause) -> Option<Html> {
        let node = cause.node.as_ref()?;
        Some(html! { <p class="caveat">{node_link(FIRST_SIDE, node, node, &self.act)}<br />{&cause.message}</p> })
    }

    fn layer_table(&self, order: &[String]) -> Html {
        let layers = order.iter().filter_map(|node| layer_with(&self.measurement.report, node));
        html! {
            <table class="costs layers">
                <thead><tr>
                    for name in ["Node", "Alone, dB", "So far, dB", "Float"] { <th scope="col">{name}</th> }
                </tr></thead>
                <tbody>{for layers.map(|layer| self.layer_row(layer))}</tbody>
            </table>
        }
    }

    fn layer_row(&self, layer: &Layer) -> Html {
        let Layer { node, is_kept, precision, alone, accumulated, .. } = layer;
        let decibels = |ratio: Option<f64>| ratio.map_or(String::new(), |ratio| format!("{ratio:.1}"));
        let names: Vec<String> = layer.nodes().cloned().collect();
        let is_kept_by_quantizer = *is_kept && !has_any(self.conversion.kept_in_float(), &names);
        let checked = is_kept_by_quantizer || has_any(&self.ticked, &names);
        html! {
            <tr>
                <td>
                    {node_link(FIRST_SIDE, node, node, &self.act)}
                    if let Some(precision) = precision { <small class="precision">{precision.name()}</small> }
                </td>
                <td>{decibels(*alone)}</td>
                <td>{decibels(*accumulated)}</td>
                <td>
                    <input type="checkbox" aria-label={format!("Keep {node} in float")} {checked}
                        disabled={is_kept_by_quantizer} onchange={self.toggling(names)} />
                </td>
            </tr>
        }
    }
}

fn range_histogram(range: &Range) -> Html {
    let seen = range.seen.map(f64::from);
    let chosen = range.chosen.map(f64::from);
    let heights = range.histogram.iter().map(|&count| (count as f64).ln_1p()).collect();
    let span = |[low, high]: [f64; 2]| format!("{} to {}", short(low), short(high));
    html! {
        <>
            {histogram(heights, seen, Some(chosen))}
            <p class="quiet">
                {format!("Seen from {}, and kept from {}. The heights are logarithms.", span(seen), span(chosen))}
            </p>
        </>
    }
}

//! What a quantization cost: in all, by layer, and why.

use tensorlathe_quantize::{Cause, Layer, Range, Report};
use tensorlathe_web::questions::{FIRST_SIDE, GetDetail};
use yew::prelude::*;

use crate::bridge::{Session, Shared, use_answer};
use crate::panels::links::node_link;
use crate::state::Action;
use crate::widgets::{MOST_ROWS, bytes, histogram, select, short};

pub fn summary(report: &Report) -> Html {
    let sizes = format!("{} became {}", bytes(report.source_bytes as f64), bytes(report.result_bytes as f64));
    let causes_without_a_node = report.causes.iter().filter(|cause| cause.node.is_none());
    html! {
        <>
            <div class="note" role="status">
                <b>{sizes}</b>
                for (name, ratio) in &report.outputs { <p>{format!("{name}: {ratio:.1} dB of signal to noise")}</p> }
                <p class="quiet">{how_it_was_measured(report)}</p>
            </div>
            for cause in causes_without_a_node { <p class="note warning">{&cause.message}</p> }
        </>
    }
}

fn how_it_was_measured(report: &Report) -> String {
    if report.samples == 0 {
        return "No errors are measured without calibration data.".into();
    }
    let device = report.gpu.as_ref().map_or("CPU".into(), |gpu| format!("GPU ({gpu})"));
    let method = report.method.map_or(String::new(), |method| format!("; ranges by {method:?}").to_lowercase());
    format!("{} samples ran on the {device}{method}.", report.samples)
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub report: Shared<Report>,
    pub session: Session,
    pub selected: Option<usize>,
    /// The nodes that the user keeps in float.
    pub kept_by_user: Vec<String>,
    /// Is given a node that is to be kept in float, or no longer.
    pub on_toggle: Callback<String>,
    pub act: Callback<Action>,
}

/// The causes of noise, each tensor's range and each layer's noise.
#[component]
pub fn Details(props: &Props) -> Html {
    let report = &props.report;
    let answer = use_answer(&props.session, props.selected.map(|item| GetDetail { item: Some(item) }));
    let selected_node = answer.as_ref().and_then(|answer| answer.detail.as_ref()).map(|detail| &detail.link.name);
    let selected_layer = selected_node.and_then(|node| layer_with(report, node));
    // A layer goes by the name of one of its nodes, whichever of them is selected.
    let selected_name = selected_layer.map(|layer| &layer.node).or(selected_node);

    // The range that is shown follows the selection.
    let shown_tensor = use_state(|| 0);
    let on_tensor = Callback::from({
        let shown_tensor = shown_tensor.setter();
        move |index| shown_tensor.set(index)
    });
    let selected_tensor =
        selected_layer.and_then(|layer| report.tensors.iter().position(|range| range.name == layer.tensor));
    use_effect_with(selected_tensor, {
        let on_tensor = on_tensor.clone();
        move |selected_tensor| {
            if let Some(index) = *selected_tensor {
                on_tensor.emit(index);
            }
        }
    });
    let tensor_choices = report.tensors.iter().map(|range| range.name.clone()).zip(0..).collect();

    html! {
        <>
            if let Some(name) = selected_name { {props.selection_button(name)} }
            if report.causes.iter().any(|cause| cause.node.is_some()) {
                <h3>{"Known causes"}</h3>
                <div class="scroll">
                    {for report.causes.iter().filter_map(|cause| props.cause_note(cause)).take(MOST_ROWS)}
                </div>
            }
            if let Some(range) = report.tensors.get(*shown_tensor) {
                <h3>{"Ranges"}</h3>
                {select("Tensor", tensor_choices, &*shown_tensor, on_tensor)}
                {range_histogram(range)}
            }
            <h3>{"Layers, the noisiest first"}</h3>
            {props.layer_table()}
        </>
    }
}

fn layer_with<'a>(report: &'a Report, node: &str) -> Option<&'a Layer> {
    report.layers.iter().find(|layer| layer.nodes().any(|member| member == node))
}

impl Props {
    fn toggling<E: 'static>(&self, node: &str) -> Callback<E> {
        let node = node.to_string();
        self.on_toggle.reform(move |_| node.clone())
    }

    fn selection_button(&self, node: &String) -> Html {
        let is_kept = self.kept_by_user.contains(node);
        let label = if is_kept { "Quantize the selection again" } else { "Keep the selection in float" };
        html! { <button onclick={self.toggling(node)}>{label}</button> }
    }

    /// Gives `None` for a cause that is of no node, which the summary shows.
    fn cause_note(&self, cause: &Cause) -> Option<Html> {
        let node = cause.node.as_ref()?;
        Some(html! { <p class="note warning">{node_link(FIRST_SIDE, node, node, &self.act)}<br />{&cause.message}</p> })
    }

    /// The layers that are kept in float come first, and those that were not measured last.
    fn layer_table(&self) -> Html {
        let ratio_alone = |layer: &Layer| layer.alone.unwrap_or(f64::MAX);
        let mut layers: Vec<&Layer> = self.report.layers.iter().collect();
        layers.sort_by(|first, second| {
            second.is_kept.cmp(&first.is_kept).then(ratio_alone(first).total_cmp(&ratio_alone(second)))
        });
        html! {
            <table class="costs">
                <thead><tr>
                    for name in ["Node", "Alone, dB", "So far, dB", "Float"] { <th scope="col">{name}</th> }
                </tr></thead>
                <tbody>{for layers.into_iter().take(MOST_ROWS).map(|layer| self.layer_row(layer))}</tbody>
            </table>
        }
    }

    fn layer_row(&self, Layer { node, is_kept, alone, accumulated, .. }: &Layer) -> Html {
        let decibels = |ratio: Option<f64>| ratio.map_or(String::new(), |ratio| format!("{ratio:.1}"));
        let is_kept_by_quantizer = *is_kept && !self.kept_by_user.contains(node);
        html! {
            <tr>
                <td>{node_link(FIRST_SIDE, node, node, &self.act)}</td>
                <td>{decibels(*alone)}</td>
                <td>{decibels(*accumulated)}</td>
                <td>
                    <input type="checkbox" aria-label={format!("Keep {node} in float")} checked={*is_kept}
                        disabled={is_kept_by_quantizer} onchange={self.toggling(node)} />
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

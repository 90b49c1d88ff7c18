//! What a quantization cost: in all, by layer, and why.

use tensorlathe_quantize::{Cause, Layer, Range, Report};
use tensorlathe_view::{Detail, Difference};
use tensorlathe_web::Ask;
use yew::prelude::*;

use crate::session::{Session, Shared, use_answer};
use crate::widgets::{bytes, histogram, select, short};
use crate::workspace::Action;

/// No more layers or causes than this are listed.
const MOST_ROWS: usize = 200;

pub fn summary(report: &Report) -> Html {
    let device = report.gpu.as_ref().map_or("CPU".into(), |own| format!("GPU ({own})"));
    let method = report.method.map_or(String::new(), |own| format!("; ranges by {own:?}").to_lowercase());
    html! {
        <>
            <div class="note" role="status">
                <b>{format!("{} became {}", bytes(report.source_bytes as f64), bytes(report.result_bytes as f64))}</b>
                for (name, ratio) in &report.outputs { <p>{format!("{name}: {ratio:.1} dB of signal to noise")}</p> }
                <p class="quiet">{match report.samples {
                    0 => "No errors are measured without calibration data.".into(),
                    count => format!("{count} samples ran on the {device}{method}."),
                }}</p>
            </div>
            for cause in report.causes.iter().filter(|own| own.node.is_none()) { <p class="note warning">{&cause.message}</p> }
        </>
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub report: Shared<Report>,
    pub session: Session,
    pub selected: Option<usize>,
    /// The nodes that the user keeps in float.
    pub asked: Vec<String>,
    pub on_toggle: Callback<String>,
    pub act: Callback<Action>,
}

#[component]
pub fn Details(Props { report, session, selected, asked, on_toggle, act }: &Props) -> Html {
    let answer = use_answer::<(Option<Detail>, Option<Difference>)>(session, selected.map(Ask::Detail));
    let name = answer
        .as_deref()
        .and_then(|own| own.0.as_ref())
        .filter(|_| selected.is_some())
        .map(|own| own.link.name.clone());
    let chosen = use_state(|| 0);
    let of_node = report.layers.iter().find(|own| own.nodes().any(|node| Some(node) == name.as_ref()));
    let name = of_node.map(|own| own.node.clone()).or(name);
    let at = of_node.and_then(|layer| report.tensors.iter().position(|own| own.name == layer.tensor));
    let setter = chosen.setter();
    let follower = setter.clone();
    use_effect_with(at, move |at| at.iter().for_each(|&at| follower.set(at)));
    let link = |node: &String| {
        let own = node.clone();
        html! { <button class="link" onclick={act.reform(move |_| Action::Visit(0, own.clone()))}>{node}</button> }
    };
    let row = |Layer { node, is_kept, alone, accumulated, .. }: &Layer| {
        let (own, ratio) = (node.clone(), |own: &Option<f64>| own.map_or(String::new(), |own| format!("{own:.1}")));
        html! {
            <tr>
                <td>{link(node)}</td><td>{ratio(alone)}</td><td>{ratio(accumulated)}</td>
                <td>
                    <input type="checkbox" aria-label={format!("Keep {node} in float")} checked={*is_kept}
                        disabled={*is_kept && !asked.contains(node)} onchange={on_toggle.reform(move |_| own.clone())} />
                </td>
            </tr>
        }
    };
    let cause = |Cause { node, message, .. }: &Cause| {
        Some(html! { <p class="note warning">{link(node.as_ref()?)}<br />{message}</p> })
    };
    let mut layers: Vec<&Layer> = report.layers.iter().collect();
    layers.sort_by(|a, b| {
        b.is_kept.cmp(&a.is_kept).then(a.alone.unwrap_or(f64::MAX).total_cmp(&b.alone.unwrap_or(f64::MAX)))
    });
    let tensors = report.tensors.iter().map(|own| own.name.clone()).zip(0..).collect();
    html! {
        <>
            if let Some(name) = name {
                <button onclick={on_toggle.reform({ let name = name.clone(); move |_| name.clone() })}>
                    {if asked.contains(&name) { "Quantize the selection again" } else { "Keep the selection in float" }}
                </button>
            }
            if report.causes.iter().any(|own| own.node.is_some()) {
                <h3>{"Known causes"}</h3>
                <div class="scroll">{for report.causes.iter().filter_map(cause).take(MOST_ROWS)}</div>
            }
            if let Some(range) = report.tensors.get(*chosen) {
                <h3>{"Ranges"}</h3>
                {select("Tensor", tensors, &*chosen, Callback::from(move |at| setter.set(at)))}
                {spread(range)}
            }
            <h3>{"Layers, the noisiest first"}</h3>
            <table class="costs">
                <thead><tr>for name in ["Node", "Alone, dB", "So far, dB", "Float"] { <th scope="col">{name}</th> }</tr></thead>
                <tbody>{for layers.into_iter().take(MOST_ROWS).map(row)}</tbody>
            </table>
        </>
    }
}

fn spread(range: &Range) -> Html {
    let [seen, chosen] = [range.seen, range.chosen].map(|own| own.map(f64::from));
    let span = |[low, high]: [f64; 2]| format!("{} to {}", short(low), short(high));
    html! {
        <>
            {histogram(range.histogram.iter().map(|&own| (own as f64).ln_1p()).collect(), seen, Some(chosen))}
            <p class="quiet">{format!("Seen from {}, and kept from {}. The heights are logarithms.", span(seen), span(chosen))}</p>
        </>
    }
}

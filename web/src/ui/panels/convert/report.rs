//! What a quantization cost in all: a verdict in words, and its figures beside those of the run before.

use tensorlathe_quantize::{Agreement, Assessment, Grade, Report};
use yew::prelude::*;

use super::curve::curve;
use crate::widgets::{MOST_ROWS, brief, bytes};

/// The figures of an earlier run on the same model.
pub struct Previous<'a> {
    /// What it was made with, in a word or two.
    pub settings: String,
    pub report: &'a Report,
}

pub fn summary(report: &Report, previous: Option<&Previous>) -> Html {
    let Assessment { grade, sentence } = &report.assessment;
    let tone = match grade {
        Grade::Good => "passed",
        Grade::Fair | Grade::Unmeasured => "warning",
        Grade::Poor => "error",
    };
    let causes_without_a_node = report.causes.iter().filter(|cause| cause.node.is_none());
    html! {
        <>
            <p class={classes!("note", tone)} role="status"><b>{format!("{grade}.")}</b>{" "}{sentence}</p>
            for cause in causes_without_a_node { <p class="caveat">{&cause.message}</p> }
            {figures(report, previous)}
            <p class="quiet">{how_it_was_measured(report)}</p>
            {for curve(report)}
        </>
    }
}

fn figures(report: &Report, previous: Option<&Previous>) -> Html {
    let row = |name: &str, figure_of: &dyn Fn(&Report) -> Option<String>| {
        let cell = |report| html! { <td>{figure_of(report).unwrap_or("–".into())}</td> };
        html! { <tr><th scope="row">{brief(name)}</th>{cell(report)}{for previous.map(|previous| cell(previous.report))}</tr> }
    };
    let share_of_float = |report: &Report| {
        (report.float_bytes > 0)
            .then(|| format!("{:.0}%", 100.0 * report.result_bytes as f64 / report.float_bytes as f64))
    };
    let agreement =
        |report: &Report| report.top_class.as_ref().map(|Agreement { agreed, total }| format!("{agreed} of {total}"));
    let layers_in_float =
        |report: &Report| Some(report.layers.iter().filter(|layer| layer.is_kept).count().to_string());
    html! {
        <table class="figures">
            <thead><tr>
                <td /><th scope="col">{"This run"}</th>
                if let Some(previous) = previous { <th scope="col">{"Previous"}<small>{&previous.settings}</small></th> }
            </tr></thead>
            <tbody>
                {row("Size", &|report| Some(bytes(report.result_bytes as f64)))}
                if report.float_bytes > 0 {
                    {row(&format!("Of the float conversion's {}", bytes(report.float_bytes as f64)), &share_of_float)}
                }
                if report.top_class.is_some() { {row("Same top class as the source", &agreement)} }
                for name in report.outputs.keys().take(MOST_ROWS) {
                    {row(&format!("Signal to noise of {name}"), &|report| {
                        report.outputs.get(name).map(|ratio| format!("{ratio:.1} dB"))
                    })}
                }
                if report.precisions().is_some() { {row("Layers by precision", &Report::precisions)} }
                if report.max_bytes.is_none() { {row("Layers in float", &layers_in_float)} }
            </tbody>
        </table>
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

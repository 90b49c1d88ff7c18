//! What a checkpoint holds besides its tensors: totals, metadata, the globals that it names, and warnings.

use tensorlathe_checkpoint::{Global, Report, Totals};
use tensorlathe_view::Measure;
use tensorlathe_web::checkpoint_requests::Description;
use yew::prelude::*;

use crate::widgets::{Command, bytes, figure};

pub fn about(Description { report, metadata_count, global_count, .. }: &Description) -> Html {
    let type_row = |name: &str, Totals { tensors, parameters, weight_bytes }: &Totals| {
        html! {
            <tr>
                <td>{name}</td><td>{*tensors}</td>
                <td title={parameters.to_string()}>{figure(Measure::Parameters, *parameters as f64)}</td>
                <td title={weight_bytes.to_string()}>{bytes(*weight_bytes as f64)}</td>
            </tr>
        }
    };
    html! {
        <section aria-label="Checkpoint">
            <h2>{"Totals"}</h2>
            <table>
                <thead><tr><th>{"Type"}</th><th>{"Tensors"}</th><th>{"Parameters"}</th><th>{"Bytes"}</th></tr></thead>
                <tbody>
                    {for report.types.iter().map(|(dtype, totals)| type_row(dtype, totals))}
                    if report.types.len() != 1 { {type_row("All", &report.costs)} }
                </tbody>
            </table>
            <p class="quiet">{format!("On disk it takes {}. It holds no graph that can be run.", bytes(report.file_bytes as f64))}</p>
            if !report.globals.is_empty() {
                <h2>{"Globals that its pickle names"}</h2>
                <table><tbody>{for report.globals.iter().map(global_row)}</tbody></table>
                {remark_on_rest(*global_count - report.globals.len())}
            }
            if !report.metadata.is_empty() {
                <h2>{"Metadata"}</h2>
                <dl>for (key, value) in &report.metadata { <div class="stacked"><dt>{key}</dt><dd>{value}</dd></div> }</dl>
                {remark_on_rest(*metadata_count - report.metadata.len())}
            }
        </section>
    }
}

fn global_row(Global { name, risk }: &Global) -> Html {
    let (class, remark) = match risk.as_str() {
        "data" => ("quiet", "builds data"),
        "code" => ("", "runs code"),
        _ => ("differs", "dangerous"),
    };
    html! { <tr><td>{name}</td><td {class}>{remark}</td></tr> }
}

fn remark_on_rest(count: usize) -> Html {
    html! { if count > 0 { <p class="quiet">{format!("And {count} more, which the command lists with --json.")}</p> } }
}

/// A clause from the engine, as a sentence.
pub fn sentence(clause: &str) -> String {
    let (first, rest) = clause.split_at_checked(1).unwrap_or(("", clause));
    format!("{}{rest}.", first.to_ascii_uppercase())
}

/// These stand above the tree, whichever tab is open. One about a dangerous global comes first.
pub fn warning_notes(Description { report, refusal, .. }: &Description) -> Html {
    let is_dangerous = report.globals.first().is_some_and(|global| global.risk == "dangerous");
    let note = |(position, warning): (usize, &String)| {
        let tone = if is_dangerous && position == 0 { "error" } else { "warning" };
        html! { <p class={classes!("note", tone)}>{sentence(warning)}</p> }
    };
    html! {
        <div role="note">
            {for report.warnings.iter().enumerate().map(note)}
            if let Some(refusal) = refusal {
                <p class="note warning">{format!("Only its weights are shown. {refusal}. The Run tab has the way to a graph.")}</p>
            }
        </div>
    }
}

/// What Run and each target that needs a graph show.
pub fn export_advice(report: &Report) -> Html {
    html! {
        <>
            <p>{sentence(&report.export_advice)}</p>
            <Command caption="Python" text={report.export.clone()} />
        </>
    }
}

//! The model's inputs and outputs, which can be edited, and its signatures and metadata.

use std::rc::Rc;

use tensorlathe_core::{DType, Size, ValueInfo};
use tensorlathe_ir::list;
use tensorlathe_view::is_cache_port;
use tensorlathe_web::questions::GetDemands;
use tensorlathe_web::requests::Overview;
use yew::prelude::*;

use crate::bridge::{Session, use_answer, use_scoped};
use crate::state::Edit;
use crate::widgets::{EditField, MOST_ROWS, drop_down, pair, select, typed};

/// A value of the metadata is cut off after this many characters.
const MOST_METADATA_CHARACTERS: usize = 2000;

/// A value's type, and why any of its sizes are unknown.
pub fn type_of(info: &ValueInfo) -> Html {
    html! {
        <>
            {info.type_text()}
            if let Some(unknown) = &info.unknown {
                {for unknown.at_most.as_deref().map(|bounds| format!(", at most {}", list(bounds)))}
                <p class="quiet">{format!("Unknown because of \"{}\": {}.", unknown.node, unknown.reason)}</p>
            }
        </>
    }
}

#[derive(PartialEq, Properties)]
pub struct PortsProps {
    pub session: Session,
    pub overview: Rc<Overview>,
    pub on_edit: Callback<Edit>,
}

/// The model's inputs, outputs and variables.
#[component]
pub fn Ports(PortsProps { session, overview, on_edit }: &PortsProps) -> Html {
    let report = &overview.report;
    let (shape_error, on_shape_error) = use_scoped(overview.clone());
    let demands = use_answer(session, Some(GetDemands));
    let can_remove_outputs = report.outputs.len() > 1;
    html! {
        <>
            // The report lists the member that is open first.
            if let Some(open_member) = report.members.first() {
                <section aria-label="Bundle">
                    <h2>{"Bundle"}</h2>
                    {select("Model", in_order(&report.members), open_member, on_edit.reform(Edit::Member))}
                </section>
            }
            <section aria-label="Inputs">
                <h2>{"Inputs"}</h2>
                {port_list(&report.inputs, &|input| input_row(input, on_edit, on_shape_error.clone()))}
                if let Some(error) = &shape_error { <p class="note error" role="alert">{error}</p> }
                if let Some(demands) = demands {
                    for demand in demands.iter().take(MOST_ROWS) { <p class="note">{demand}</p> }
                }
                <p class="quiet">
                    {"In a shape, a number fixes a size and a name frees it. A name that inputs share is fixed in all of them. \
                      Clear a field to restore it."}
                </p>
            </section>
            if !report.optional_inputs.is_empty() {
                <section aria-label="Inputs that have a default">
                    <h2>{"Inputs that have a default"}</h2>
                    {port_list(&report.optional_inputs, &read_only_row)}
                </section>
            }
            <section aria-label="Outputs">
                <h2>{"Outputs"}</h2>
                {port_list(&report.outputs, &|output| output_row(output, can_remove_outputs, on_edit))}
            </section>
            if !report.state.is_empty() {
                <section aria-label="Variables">
                    <h2>{"Variables"}</h2>
                    {port_list(&report.state, &read_only_row)}
                    <p class="quiet">
                        {"Each run writes to these. They stay inside a TFLite file. In other targets each is an \
                          input, and an output with _next after its name."}
                    </p>
                </section>
            }
        </>
    }
}

fn port_list(ports: &[ValueInfo], row: &dyn Fn(&ValueInfo) -> Html) -> Html {
    let (cache, others): (Vec<&ValueInfo>, Vec<&ValueInfo>) = ports.iter().partition(|port| is_cache_port(&port.name));
    let rows = |ports: &[&ValueInfo]| {
        html! {
            <>
                <dl>for port in ports.iter().take(MOST_ROWS) { <div class="stacked">{row(port)}</div> }</dl>
                if ports.len() > MOST_ROWS { <p class="quiet">{format!("And {} more.", ports.len() - MOST_ROWS)}</p> }
            </>
        }
    };
    html! { <>{rows(&others)}if !cache.is_empty() { {folded_cache(cache.len(), rows(&cache))} }</> }
}

/// The rows of a language model's cache, folded away.
pub fn folded_cache(count: usize, rows: Html) -> Html {
    html! { <details><summary>{format!("The cache, in {count} tensors")}</summary>{rows}</details> }
}

fn read_only_row(port: &ValueInfo) -> Html {
    html! { <><dt>{&port.name}</dt><dd>{type_of(port)}</dd></> }
}

pub fn input_row(input: &ValueInfo, on_edit: &Callback<Edit>, on_error: Callback<Option<String>>) -> Html {
    let on_shape = Callback::from({
        let name = input.name.clone();
        let on_edit = on_edit.clone();
        move |event| match parse_shape(&typed(&event)) {
            Ok(shape) => {
                on_edit.emit(Edit::Shape { input: name.clone(), shape });
                on_error.emit(None);
            }
            Err(error) => on_error.emit(Some(error.to_string())),
        }
    });
    html! {
        <>
            <dt>{name_field(input, on_edit)}</dt>
            <dd class="editable">
                {type_list(input, on_edit)}
                <EditField placeholder="unknown" class="shape" label={format!("Shape of {}", input.name)} onchange={on_shape}
                    value={input.shape.as_deref().map(list).unwrap_or_default()} />
            </dd>
        </>
    }
}

fn type_list(input: &ValueInfo, on_edit: &Callback<Edit>) -> Html {
    let present = input.dtype.clone().unwrap_or("?".into());
    let mut names: Vec<&str> = DType::NUMERIC.map(DType::name).into();
    if !names.contains(&present.as_str()) {
        names.insert(0, &present);
    }
    let choices = names.into_iter().chain(["original"]).map(|name| (name.into(), name.to_string())).collect();
    let name = input.name.clone();
    // Any choice that is no numeric type restores the file's.
    let on_choose =
        on_edit.reform(move |choice: String| Edit::Type { input: name.clone(), dtype: DType::from_name(&choice) });
    drop_down(format!("Type of {}", input.name).into(), choices, &present, on_choose)
}

/// A blank text gives `None`, which restores the file's shape.
fn parse_shape(text: &str) -> tensorlathe_core::Result<Option<Vec<Size>>> {
    if text.trim().is_empty() { Ok(None) } else { Size::parse_shape(text).map(Some) }
}

fn output_row(output: &ValueInfo, is_removable: bool, on_edit: &Callback<Edit>) -> Html {
    let removal = Edit::RemoveOutput(output.name.clone());
    html! {
        <>
            <dt class="editable">
                {name_field(output, on_edit)}
                if is_removable {
                    <button class="bare" aria-label={format!("Remove {}", output.name)}
                        onclick={on_edit.reform(move |_| removal.clone())}>
                        {"×"}
                    </button>
                }
            </dt>
            <dd>{type_of(output)}</dd>
        </>
    }
}

fn name_field(port: &ValueInfo, on_edit: &Callback<Edit>) -> Html {
    let name = port.name.clone();
    let onchange =
        on_edit.reform(move |event| Edit::Rename { name: name.clone(), new_name: typed(&event).trim().into() });
    html! { <EditField class="name" label={format!("Name of {}", port.name)} value={port.name.clone()} {onchange} /> }
}

#[derive(PartialEq, Properties)]
pub struct AboutProps {
    pub overview: Rc<Overview>,
    pub on_edit: Callback<Edit>,
}

#[component]
pub fn About(AboutProps { overview, on_edit }: &AboutProps) -> Html {
    let report = &overview.report;
    let metadata_row = |(key, value): (&String, &String)| {
        let shortened: String = value.chars().take(MOST_METADATA_CHARACTERS).collect();
        pair(key, &if key == "labels" { shortened.replace('\n', ", ") } else { shortened })
    };
    html! {
        <section aria-label="About">
            <h2>{"About"}</h2>
            // The report lists the signature that is open first.
            if let Some(open_signature) = report.signatures.first() {
                {select("Signature", in_order(&report.signatures), open_signature, on_edit.reform(Edit::Signature))}
            }
            <dl>
                {pair("format", &report.format.to_string())}
                {for report.metadata.iter().take(MOST_ROWS).map(metadata_row)}
            </dl>
        </section>
    }
}

fn in_order(names: &[String]) -> Vec<(String, String)> {
    let mut choices: Vec<_> = names.iter().map(|name| (name.clone(), name.clone())).collect();
    choices.sort();
    choices
}

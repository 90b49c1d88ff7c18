//! The model's inputs and outputs, which can be edited, and its signatures and metadata.

use std::rc::Rc;

use tensorlathe_core::{Size, ValueInfo};
use tensorlathe_ir::list;
use tensorlathe_web::{Ask, Overview};
use yew::prelude::*;

use crate::bridge::typed;
use crate::edits::Edit;
use crate::session::{Session, use_answer};
use crate::widgets::{pair, select};

/// More ports or entries than this would make the page slow, and are only counted.
const MOST_ROWS: usize = 200;

/// A value's type, and why any of its sizes are unknown.
pub fn type_of(info: &ValueInfo) -> Html {
    html! {
        <>
            {info.type_text()}
            if let Some(unknown) = &info.unknown {
                {for unknown.at_most.as_deref().map(|most| format!(", at most {}", list(most)))}
                <p class="quiet">{format!("Unknown because of \"{}\": {}.", unknown.node, unknown.reason)}</p>
            }
        </>
    }
}

fn rows(ports: &[ValueInfo], row: impl Fn(&ValueInfo) -> Html) -> Html {
    html! {
        <>
            <dl>for port in ports.iter().take(MOST_ROWS) { <div class="stacked">{row(port)}</div> }</dl>
            if ports.len() > MOST_ROWS { <p class="quiet">{format!("And {} more.", ports.len() - MOST_ROWS)}</p> }
        </>
    }
}

#[derive(PartialEq, Properties)]
pub struct PortsProps {
    pub session: Session,
    pub overview: Rc<Overview>,
    pub on_edit: Callback<Edit>,
}

#[component]
pub fn Ports(PortsProps { session, overview, on_edit }: &PortsProps) -> Html {
    let report = &overview.report;
    let mistake = use_state(|| None::<String>);
    let demands = use_answer::<Vec<String>>(session, Some(Ask::Demands));
    let name = |port: &ValueInfo| {
        let old = port.name.clone();
        let onchange = on_edit.reform(move |event| Edit::Rename(old.clone(), typed(&event).trim().into()));
        html! { <Field class="name" label={format!("Name of {}", port.name)} value={port.name.clone()} {onchange} /> }
    };
    let input = |port: &ValueInfo| {
        let input = port.name.clone();
        let on_edit = on_edit.clone();
        let mistake = mistake.setter();
        let onchange = Callback::from(move |event| {
            let shape = Some(typed(&event))
                .filter(|text| !text.trim().is_empty())
                .map(|text| Size::parse_shape(&text))
                .transpose();
            mistake.set(
                shape.map(|shape| on_edit.emit(Edit::Shape(input.clone(), shape))).err().map(|error| error.to_string()),
            );
        });
        html! {
            <>
                <dt>{name(port)}</dt>
                <dd class="editable">
                    {port.dtype.as_deref().unwrap_or("?")}
                    <Field class="shape" label={format!("Shape of {}", port.name)} {onchange}
                        value={port.shape.as_deref().map(list).unwrap_or_default()} />
                </dd>
            </>
        }
    };
    let output = |port: &ValueInfo| {
        let removal = Edit::RemoveOutput(port.name.clone());
        html! {
            <>
                <dt class="editable">
                    {name(port)}
                    if report.outputs.len() > 1 {
                        <button class="bare" aria-label={format!("Remove {}", port.name)}
                            onclick={on_edit.reform(move |_| removal.clone())}>
                            {"×"}
                        </button>
                    }
                </dt>
                <dd>{type_of(port)}</dd>
            </>
        }
    };
    html! {
        <>
            <section aria-label="Inputs">
                <h2>{"Inputs"}</h2>
                {rows(&report.inputs, input)}
                if let Some(mistake) = &*mistake { <p class="note error" role="alert">{mistake}</p> }
                if let Some(demands) = demands {
                    for demand in demands.iter().take(MOST_ROWS) { <p class="note">{demand}</p> }
                }
                <p class="quiet">
                    {"In a shape, a number fixes a size and a name frees it. Clear a field to restore it."}
                </p>
            </section>
            if !report.optional_inputs.is_empty() {
                <section aria-label="Inputs that have a default">
                    <h2>{"Inputs that have a default"}</h2>
                    {rows(&report.optional_inputs, |input| html! { <><dt>{&input.name}</dt><dd>{type_of(input)}</dd></> })}
                </section>
            }
            <section aria-label="Outputs"><h2>{"Outputs"}</h2>{rows(&report.outputs, output)}</section>
            if !report.state.is_empty() {
                <section aria-label="Variables">
                    <h2>{"Variables"}</h2>
                    {rows(&report.state, |own| html! { <><dt>{&own.name}</dt><dd>{type_of(own)}</dd></> })}
                    <p class="quiet">
                        {"Each run writes to these. They stay inside a TFLite file. In other targets each is an \
                          input, and an output with _next after its name."}
                    </p>
                </section>
            }
        </>
    }
}

#[derive(PartialEq, Properties)]
struct FieldProps {
    class: &'static str,
    label: String,
    value: String,
    onchange: Callback<Event>,
}

/// A text field that keeps what is being typed while the page around it is redrawn, and shows `value` otherwise.
#[component]
fn Field(FieldProps { class, label, value, onchange }: &FieldProps) -> Html {
    let draft = use_state(|| None::<String>);
    let typing = draft.setter();
    let done = draft.setter();
    let onchange = onchange.clone();
    let onchange = move |event| {
        onchange.emit(event);
        done.set(None);
    };
    html! {
        <input class={*class} aria-label={label.clone()} placeholder="unknown" spellcheck="false" {onchange}
            value={draft.as_ref().unwrap_or(value).clone()}
            oninput={move |event: InputEvent| typing.set(Some(typed(&event)))} />
    }
}

#[derive(PartialEq, Properties)]
pub struct AboutProps {
    pub overview: Rc<Overview>,
    pub on_edit: Callback<Edit>,
}

#[component]
pub fn About(AboutProps { overview, on_edit }: &AboutProps) -> Html {
    let mut keys: Vec<_> = overview.report.signatures.iter().map(|key| (key.clone(), key.clone())).collect();
    keys.sort();
    let entry = |(key, value): (&String, &String)| pair(key, &value.chars().take(2000).collect::<String>());
    html! {
        <section aria-label="About">
            <h2>{"About"}</h2>
            if let Some(key) = overview.report.signatures.first() {
                {select("Signature", keys, key, on_edit.reform(Edit::Signature))}
            }
            <dl>
                {pair("format", &overview.report.format.to_string())}
                {for overview.report.metadata.iter().take(MOST_ROWS).map(entry)}
            </dl>
        </section>
    }
}

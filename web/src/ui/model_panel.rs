//! The model's inputs, outputs and problems.

use std::rc::Rc;

use tensorlathe_core::ir::list;
use tensorlathe_core::view::Picture;
use tensorlathe_core::{Diagnostic, Report, Severity, Size, ValueInfo};
use web_sys::HtmlInputElement;
use yew::prelude::*;

const MOST_PROBLEMS: usize = 100;

pub fn severity_class(severity: Severity) -> &'static str {
    if severity == Severity::Error { "error" } else { "warning" }
}

/// A value's name and type, and why any of its sizes are unknown.
pub fn value_row(info: &ValueInfo) -> Html {
    html! {
        <div class="stacked">
            <dt>{&info.name}</dt>
            <dd>
                {info.type_text()}
                if let Some(unknown) = &info.unknown {
                    {for unknown.at_most.as_deref().map(|most| format!(", at most {}", list(most)))}
                    <p class="quiet">{format!("Unknown because of \"{}\": {}.", unknown.node, unknown.reason)}</p>
                }
            </dd>
        </div>
    }
}

#[derive(PartialEq, Properties)]
pub struct PortsProps {
    pub report: Rc<Report>,
    /// An input's name, and its new shape or `None` for the file's own.
    pub on_shape: Callback<(String, Option<Vec<Size>>)>,
}

#[component]
pub fn Ports(PortsProps { report, on_shape }: &PortsProps) -> Html {
    let mistake = use_state(|| None::<String>);
    let input = |port: &ValueInfo| {
        let (name, on_shape, mistake) = (port.name.clone(), on_shape.clone(), mistake.setter());
        let onchange = move |event: Event| {
            let text = event.target_unchecked_into::<HtmlInputElement>().value();
            let shape = (!text.trim().is_empty()).then(|| Size::parse_shape(&text)).transpose();
            mistake.set(shape.map(|shape| on_shape.emit((name.clone(), shape))).err().map(|error| error.to_string()));
        };
        html! {
            <div class="stacked">
                <dt>{&port.name}</dt>
                <dd class="editable">
                    {port.dtype.as_deref().unwrap_or("?")}
                    <input aria-label={format!("Shape of {}", port.name)} placeholder="unknown rank"
                        spellcheck="false" {onchange}
                        value={port.shape.as_deref().map(list).unwrap_or_default()} />
                </dd>
            </div>
        }
    };
    html! {
        <>
            <section aria-label="Inputs">
                <h2>{"Inputs"}</h2>
                <dl>{for report.inputs.iter().map(input)}</dl>
                if let Some(mistake) = &*mistake {
                    <p class="note error" role="alert">{mistake}</p>
                }
                for demand in &report.demands {
                    <p class="note">{demand}</p>
                }
                <p class="quiet">{"Type sizes or names and press Enter. Clear a field to restore it."}</p>
            </section>
            <section aria-label="Outputs">
                <h2>{"Outputs"}</h2>
                <dl>
                    for port in &report.outputs {
                        {value_row(port)}
                    }
                </dl>
            </section>
            if !report.state.is_empty() {
                <section aria-label="Variables">
                    <h2>{"Variables"}</h2>
                    <dl>{for report.state.iter().map(value_row)}</dl>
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
pub struct ProblemsProps {
    pub report: Rc<Report>,
    pub picture: Rc<Picture>,
    pub on_jump: Callback<usize>,
}

#[component]
pub fn Problems(ProblemsProps { report, picture, on_jump }: &ProblemsProps) -> Html {
    let problem = |diagnostic: &Diagnostic| {
        let index = picture.boxes.iter().position(|node| node.severity.is_some() && node.name == diagnostic.node);
        html! {
            <p class={classes!("note", severity_class(diagnostic.severity))}>
                <button class="link" onclick={index.map(|index| on_jump.reform(move |_| index))}>{&diagnostic.node}</button>
                <br />{&diagnostic.message}
            </p>
        }
    };
    let count = report.diagnostics.len();
    html! {
        if count > 0 {
            <section aria-label="Problems">
                <h2>{format!("Problems ({count})")}</h2>
                {for report.diagnostics.iter().take(MOST_PROBLEMS).map(problem)}
                if count > MOST_PROBLEMS {
                    <p class="quiet">{format!("And {} more.", count - MOST_PROBLEMS)}</p>
                }
            </section>
        }
    }
}

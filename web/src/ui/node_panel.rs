//! The selected node.

use std::rc::Rc;

use tensorlathe_core::view::{Detail, NodeBox, Operand};
use yew::prelude::*;

use crate::model_panel::{severity_class, value_row};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub node: NodeBox,
    pub detail: Rc<Detail>,
    pub on_jump: Callback<usize>,
    pub on_close: Callback<()>,
}

fn section(title: &'static str, rows: Vec<Html>) -> Html {
    html! { if !rows.is_empty() { <h3>{title}</h3><dl>{for rows}</dl> } }
}

#[component]
pub fn NodePanel(Props { node, detail, on_jump, on_close }: &Props) -> Html {
    let input = |Operand { info, from, elements }: &Operand| {
        html! {
            <div class="stacked">
                <dt>
                    if let Some(from) = *from {
                        <button class="link" onclick={on_jump.reform(move |_| from)}>{&info.name}</button>
                    } else {
                        {&info.name}
                    }
                </dt>
                <dd>{info.type_text()}{for elements.iter().map(|elements| format!(" = {elements}"))}</dd>
            </div>
        }
    };
    let attributes = detail.attributes.iter().map(|(name, value)| html! { <div><dt>{name}</dt><dd>{value}</dd></div> });
    html! {
        <section class="node card" aria-label="Node">
            <button class="close" aria-label="Close" onclick={on_close.reform(drop)}>{"×"}</button>
            <h2>{&node.title}</h2>
            <p class="quiet">{&node.name}</p>
            for diagnostic in &detail.diagnostics {
                <p class={classes!("note", severity_class(diagnostic.severity))}>{&diagnostic.message}</p>
            }
            {section("Attributes", attributes.collect())}
            {section("Inputs", detail.inputs.iter().map(input).collect())}
            {section("Outputs", detail.outputs.iter().map(value_row).collect())}
        </section>
    }
}

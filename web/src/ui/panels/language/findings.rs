//! What the check on a text found: its figures, where the two models part, and which layers lose the most.

use tensorlathe_language::divergence::{Choice, Grade, Layer, Position, Report};
use tensorlathe_web::questions::FIRST_SIDE;
use yew::prelude::*;

use super::tokens::{Piece, percent, token_text, visible};
use crate::bridge::{Shared, use_scoped};
use crate::panels::links::node_link;
use crate::state::Action;
use crate::widgets::short;

const SIDES: [&str; 2] = ["Source", "Result"];
const MOST_LAYERS_LISTED: usize = 8;

/// The class of a link to a result of this grade, and what it says of that.
pub fn status_of(grade: Grade) -> (&'static str, &'static str) {
    match grade {
        Grade::Same => ("primary", "checked"),
        Grade::Close => ("primary", "measured as close"),
        Grade::Changed => ("", "measured as changed"),
        Grade::Damaged => ("danger", "measured as damaged"),
        Grade::Wrong => ("danger", "failed the check"),
    }
}

pub fn verdict(report: &Report) -> Html {
    let (tone, heading) = match report.grade {
        Grade::Same => ("passed", "Same."),
        Grade::Close => ("passed", "Close."),
        Grade::Changed => ("warning", "Changed."),
        Grade::Damaged => ("error", "Damaged."),
        Grade::Wrong => ("error", "Check failed."),
    };
    let [source_perplexity, result_perplexity] = report.perplexities.map(short);
    let rows = [
        ("Mean KL divergence", short(report.mean_divergence)),
        ("Its 99th percentile", short(report.divergence_99)),
        ("Same top token", percent(report.top_token_agreement)),
        ("Perplexity", format!("{source_perplexity} → {result_perplexity}")),
    ];
    html! {
        <>
            <p class={classes!("note", tone)} role="status"><b>{heading}</b>{" "}{&report.sentence}</p>
            for note in &report.notes { <p class="caveat">{note}</p> }
            <table class="figures" aria-label="Figures of the check">
                <tbody>for (name, figure) in rows { <tr><th scope="row">{name}</th><td>{figure}</td></tr> }</tbody>
            </table>
            <p class="quiet">{format!("Measured on {}.", report.text)}</p>
        </>
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub report: Shared<Report>,
}

#[component]
pub fn SideBySide(Props { report }: &Props) -> Html {
    let (chosen, on_choose) = use_scoped::<_, Option<usize>>(report.clone());
    let shown = chosen.or_else(|| report.tokens.iter().position(|position| position.parts));
    let pieces =
        report.tokens.iter().map(|position| Piece { text: &position.label, strength: f32::from(position.parts) });
    let continuation = |(side, labels): (&'static str, &Vec<String>)| {
        let (shared, parted) = labels.split_at(report.parts_at.unwrap_or(usize::MAX).min(labels.len()));
        html! {
            <figure>
                <figcaption class="quiet">{side}</figcaption>
                <p class="tokens parting" dir="auto">{shared.concat()}<span data-shade="2">{parted.concat()}</span></p>
            </figure>
        }
    };
    html! {
        <>
            <h3>{"How each goes on"}</h3>
            <blockquote dir="auto" tabindex="0">{&report.opening}</blockquote>
            <div class="sides">{for SIDES.into_iter().zip(&report.continuations).map(continuation)}</div>
            <h3>{"Where they part in the text"}</h3>
            <p class="quiet">
                {match shown {
                    Some(_) => "At a marked token, they expect different ones. Point at any, or use the arrow keys.",
                    None => "They expect the same token everywhere.",
                }}
            </p>
            <div class="parting">{token_text("Checked text", pieces, shown, &on_choose.reform(Some))}</div>
            <div aria-live="polite">{for shown.and_then(|position| report.tokens.get(position)).map(expectations)}</div>
        </>
    }
}

fn expectations(Position { label, choices, divergence, .. }: &Position) -> Html {
    let row = |(side, Choice { label, probability }): (&'static str, &Choice)| {
        html! { <tr><th scope="row">{side}{" expects"}</th><td>{visible(label)}</td><td>{percent((*probability).into())}</td></tr> }
    };
    html! {
        <table class="figures" aria-label="Expected tokens">
            <caption>{"At "}{visible(label)}{format!(", the divergence is {}", short((*divergence).into()))}</caption>
            <tbody>{for SIDES.into_iter().zip(choices).map(row)}</tbody>
        </table>
    }
}

/// The layers that lose the most. Any that cannot be measured are explained by the report's notes.
pub fn layers(report: &Report, act: &Callback<Action>) -> Html {
    if report.layers.is_empty() {
        return html! { <>for note in &report.notes { <p class="caveat">{note}</p> }</> };
    }
    let mut layers: Vec<&Layer> = report.layers.iter().collect();
    layers.sort_by(|first, second| second.share.total_cmp(&first.share));
    let row = |Layer { name, divergence, share }: &Layer| {
        html! {
            <tr><td>{node_link(FIRST_SIDE, name, name, act)}</td><td>{short(*divergence)}</td><td>{percent(*share)}</td></tr>
        }
    };
    html! {
        <>
            <table class="costs" aria-label="Loss by layer">
                <thead><tr>for name in ["Layer", "KL divergence", "Share"] { <th scope="col">{name}</th> }</tr></thead>
                <tbody>{for layers.into_iter().take(MOST_LAYERS_LISTED).map(row)}</tbody>
            </table>
            <p class="quiet">{"These lose the most. The graph is coloured by each layer's share."}</p>
        </>
    }
}

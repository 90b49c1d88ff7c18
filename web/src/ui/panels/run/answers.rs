//! Shows the answer to a question about a run.

use tensorlathe_core::Difference;
use tensorlathe_debug::{Divergence, Look, MAPS_SHOWN, Method, Start, Turn};
use tensorlathe_web::NodeFigures;
use tensorlathe_web::questions::FIRST_SIDE;
use tensorlathe_web::trial::{TrialAnswer, TrialQuestion};
use yew::prelude::*;

use super::readings::reading;
use crate::panels::links::node_link;
use crate::panels::verdict::difference_table;
use crate::panels::weight::tensor_contents;
use crate::state::Action;
use crate::widgets::{pager, text};

const SENSITIVITIES_SHOWN: usize = 12;

pub fn method_name(method: Method) -> &'static str {
    match method {
        Method::Saliency => "Saliency",
        Method::Integrated => "Integrated gradients",
        Method::GradCam => "Grad-CAM",
    }
}

/// `model_names` has the name of the model on each side.
pub fn answer(
    answer: &TrialAnswer,
    model_names: [&str; 2],
    ask: &Callback<TrialQuestion>,
    act: &Callback<Action>,
) -> Html {
    match answer {
        TrialAnswer::Look { tensor, turn, look } => tensor_view(*tensor, *turn, look, ask),
        TrialAnswer::NotComputed { name } => html! {
            <p class="note">
                <b>{name}</b>
                {" is not computed in this run. Its branch is not taken, its loop takes no turn, or nothing uses it."}
            </p>
        },
        TrialAnswer::Explained { method, overlay, gradient_warning } => html! {
            <>
                <b>{method_name(*method)}</b>
                {reading(overlay, None, &Callback::noop())}
                if let Some(warning) = gradient_warning {
                    <p class="note warning">{format!("In this model, {warning}.")}</p>
                }
            </>
        },
        TrialAnswer::Sensitivities(sensitivities) => sensitivity_table(sensitivities, act),
        TrialAnswer::FirstNotFinite(starts) => not_finite_notes(starts, act),
        TrialAnswer::Diverged { is_from_other_model, divergence } => {
            let model_count = if *is_from_other_model { 2 } else { 1 };
            divergence_note(divergence, &model_names[..model_count], act)
        }
        TrialAnswer::AgainstSaved(differences) => comparison_with_saved(differences),
        // The panel itself acts on these.
        TrialAnswer::Ran(_) | TrialAnswer::File { .. } => html! {},
    }
}

/// A tensor's feature maps and its elements, each with a pager of its own.
fn tensor_view(tensor: usize, shown_turn: Option<Turn>, look: &Look, ask: &Callback<TrialQuestion>) -> Html {
    let turn = shown_turn.map_or(0, |turn| turn.number);
    let first_map = look.maps.start;
    let first_element = look.values.start;
    let on_first_map = ask.reform(move |first_map| TrialQuestion::Look { tensor, turn, first_map, first_element });
    let on_first_element =
        ask.reform(move |first_element| TrialQuestion::Look { tensor, turn, first_map, first_element });
    // The shape may change from turn to turn, so each starts at its first page.
    let on_turn = ask.reform(move |turn| TrialQuestion::Look { tensor, turn, first_map: 0, first_element: 0 });
    let feature_map = |(offset, url): (usize, &String)| {
        let name = format!("Channel {}", first_map + offset);
        html! { <details><summary title={name.clone()}><img src={url.clone()} alt={name} /></summary></details> }
    };
    html! {
        <>
            <p><b>{&look.name}</b>{" "}<code class="quiet">{&look.type_text}</code></p>
            {for shown_turn.map(|turn| turn_choice(turn, on_turn))}
            <div class="maps">{for look.maps.entries.iter().enumerate().map(feature_map)}</div>
            {pager(&look.maps, MAPS_SHOWN, on_first_map)}
            {tensor_contents(&look.statistics, &look.values, on_first_element)}
            <button onclick={ask.reform(move |_| TrialQuestion::Npy { tensor, turn })}>{"Download .npy"}</button>
        </>
    }
}

/// Steps through the times that a tensor in a branch or a loop is computed.
fn turn_choice(Turn { number, count }: Turn, on_turn: Callback<usize>) -> Html {
    if count == 1 {
        return html! { <p class="quiet">{"It is computed once in this run."}</p> };
    }
    let last = count - 1;
    let on_typed = Callback::from({
        let on_turn = on_turn.clone();
        move |typed: String| match typed.trim().parse() {
            Ok(turn) if turn <= last => {
                on_turn.emit(turn);
                Ok(())
            }
            _ => Err(format!("Give a turn from 0 to {last}.")),
        }
    });
    html! {
        <div class="row pager turns" role="group" aria-label="Turns">
            <button disabled={number == 0} onclick={on_turn.reform(move |_| number - 1)}>{"Earlier"}</button>
            {text("Turn", number.to_string(), on_typed)}
            <span class="quiet gap">{format!("of 0 to {last}")}</span>
            <button disabled={number == last} onclick={on_turn.reform(move |_| number + 1)}>{"Later"}</button>
        </div>
    }
}

fn sensitivity_table(sensitivities: &NodeFigures, act: &Callback<Action>) -> Html {
    html! {
        <table class="costs">
            <caption>{"The output's signal to noise, if one node's result had 8 bits"}</caption>
            <tr><th scope="col">{"Node"}</th><th scope="col">{"dB"}</th></tr>
            for (node, ratio) in sensitivities.iter().take(SENSITIVITIES_SHOWN) {
                <tr><td>{node_link(FIRST_SIDE, node, node, act)}</td><td>{format!("{ratio:.1}")}</td></tr>
            }
        </table>
    }
}

fn not_finite_notes(starts: &[Start], act: &Callback<Action>) -> Html {
    if starts.is_empty() {
        return html! { <p class="note passed">{"On the CPU, every tensor is finite."}</p> };
    }
    let note = |start: &Start| {
        let link = node_link(FIRST_SIDE, &start.node, &start.node, act);
        html! { <p class="note error">{format!("On the CPU, {start}. ")}{link}</p> }
    };
    starts.iter().map(note).collect()
}

/// Names the first node that differs in each of the models.
fn divergence_note(divergence: &Divergence, model_names: &[&str], act: &Callback<Action>) -> Html {
    let (tone, heading) = if divergence.first_nodes != [None, None] {
        ("error", "The runs part ways")
    } else if divergence.drift.is_some() {
        ("warning", "No single node is to blame")
    } else {
        ("passed", "The two runs agree")
    };
    html! {
        <div class={classes!("note", tone)}>
            <b>{heading}</b>
            for (side, model_name) in model_names.iter().enumerate() {
                if let Some(node) = &divergence.first_nodes[side] {
                    <p>{format!("In {model_name}, at ")}{node_link(side, node, node, act)}</p>
                }
            }
            if !divergence.remark.is_empty() { <p>{&divergence.remark}</p> }
        </div>
    }
}

fn comparison_with_saved(differences: &[Difference]) -> Html {
    let (tone, sentence) = if differences.iter().all(|difference| difference.passed) {
        ("passed", "The outputs agree with the saved ones.")
    } else {
        ("error", "The outputs differ from the saved ones.")
    };
    html! {
        <>
            <p class={classes!("note", tone)}>{sentence}</p>
            {difference_table("Against the saved outputs".into(), differences)}
        </>
    }
}

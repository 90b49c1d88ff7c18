//! Shows the answer to a question about a run.

use tensorlathe_core::Difference;
use tensorlathe_debug::{Divergence, Look, MAPS_SHOWN, Method, Start};
use tensorlathe_web::NodeFigures;
use tensorlathe_web::questions::FIRST_SIDE;
use tensorlathe_web::trial::{TrialAnswer, TrialQuestion};
use yew::prelude::*;

use super::readings::reading;
use crate::panels::links::node_link;
use crate::panels::verdict::difference_table;
use crate::panels::weight::tensor_contents;
use crate::state::Action;
use crate::widgets::pager;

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
        TrialAnswer::Look { tensor, look } => tensor_view(*tensor, look, ask),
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
fn tensor_view(tensor: usize, look: &Look, ask: &Callback<TrialQuestion>) -> Html {
    let first_map = look.maps.start;
    let first_element = look.values.start;
    let on_first_map = ask.reform(move |first_map| TrialQuestion::Look { tensor, first_map, first_element });
    let on_first_element = ask.reform(move |first_element| TrialQuestion::Look { tensor, first_map, first_element });
    let feature_map = |(offset, url): (usize, &String)| {
        let name = format!("Channel {}", first_map + offset);
        html! { <details><summary title={name.clone()}><img src={url.clone()} alt={name} /></summary></details> }
    };
    html! {
        <>
            <p><b>{&look.name}</b>{" "}<code class="quiet">{&look.type_text}</code></p>
            <div class="maps">{for look.maps.entries.iter().enumerate().map(feature_map)}</div>
            {pager(&look.maps, MAPS_SHOWN, on_first_map)}
            {tensor_contents(&look.statistics, &look.values, on_first_element)}
            <button onclick={ask.reform(move |_| TrialQuestion::Npy { tensor })}>{"Download .npy"}</button>
        </>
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

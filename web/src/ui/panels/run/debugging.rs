//! The questions that can be put to a run: a tensor's values, what an output depends on, and where a fault begins.

use std::cell::RefCell;

use tensorlathe_debug::{Explanation, Method, Reading};
use tensorlathe_web::Readings;
use tensorlathe_web::questions::FIRST_SIDE;
use tensorlathe_web::trial::{TrialAnswer, TrialQuestion};
use yew::prelude::*;

use super::trial::{Asked, Ran, use_trial_answer};
use super::{Explained, OtherModel, answers};
use crate::bridge::{files, use_scoped};
use crate::panels::colours::use_colours;
use crate::state::Action;
use crate::widgets::{scroll_to, select};

const WHY_SAVED_OUTPUTS: &str = "A check of a conversion rests on our own reading of the source. To rule a misreading \
                                 out, compare with outputs that you saved from the model's own runtime on this input.";

#[derive(PartialEq, Properties)]
pub struct Props {
    pub ran: Option<Ran>,
    /// The page of a tensor that is shown.
    pub look: Option<TrialQuestion>,
    /// Asks for another such page, or for a tensor as a file.
    pub on_question: Callback<TrialQuestion>,
    pub explained: Explained,
    pub on_explained: Callback<Explained>,
    /// What is shown in an answer's place until it comes.
    pub running: Html,
    pub model_name: String,
    pub other: Option<OtherModel>,
    pub act: Callback<Action>,
}

#[component]
pub fn Debugging(props: &Props) -> Html {
    let (explanation, on_explanation) = use_scoped((props.ran.clone(), props.explained));
    let (fault_search, on_fault_search) = use_scoped((props.ran.clone(), props.other.clone()));
    let tensor = use_shown_answer(props, props.look.clone().map(Asked::from));
    let explanation = use_shown_answer(props, explanation);
    let fault = use_shown_answer(props, fault_search);
    html! {
        <section aria-label="Debugging">
            if let Some(ran) = &props.ran {
                <h3>{"A tensor's values"}</h3>
                if props.look.is_none() { <p class="quiet">{"Click a wire in the graph."}</p> }
                {tensor}
                <h3>{"Explain"}</h3>
                {props.explaining(ran, &on_explanation)}
                {explanation}
                <h3>{"Find a fault"}</h3>
                {props.fault_finding(ran, &on_fault_search)}
                {fault}
                <p class="quiet">{WHY_SAVED_OUTPUTS}</p>
            } else {
                <p class="quiet">{"Run the model, and then look at any tensor, explain an output, or find a fault."}</p>
            }
        </section>
    }
}

/// Asks a question, and shows its answer: in the panel, which is scrolled to it, and on the graph.
#[hook]
fn use_shown_answer(props: &Props, asked: Option<Asked>) -> Html {
    let is_asked = asked.is_some();
    let looked_at = match &asked {
        Some(Asked { question: TrialQuestion::Look { tensor, .. }, .. }) => Some(*tensor),
        _ => None,
    };
    let reply = use_trial_answer(props.ran.as_ref(), asked);
    use_colours(reply.clone().and_then(Result::ok), readings_of, &props.act);
    let place = use_node_ref();
    use_effect_with(reply.clone(), {
        let place = place.clone();
        let act = props.act.clone();
        move |reply| {
            let Some(reply) = reply else { return };
            scroll_to(&place);
            if let Ok(TrialAnswer::Diverged { divergence, .. }) = reply.as_deref()
                && let Some(name) = divergence.first_nodes[FIRST_SIDE].clone()
            {
                act.emit(Action::Visit { side: FIRST_SIDE, name });
            }
        }
    });
    // A tensor's last page stays until its next has come, so that the button which asked for it keeps the focus.
    let last_reply = use_memo((props.ran.clone(), looked_at), |_| RefCell::new(None));
    if reply.is_some() && looked_at.is_some() {
        last_reply.replace(reply.clone());
    }
    let is_outdated = reply.is_none();
    let reply = reply.or_else(|| last_reply.borrow().clone());
    let model_names = [props.model_name.as_str(), props.other.as_ref().map_or("", |other| &other.name)];
    html! {
        <div class="weight answer" ref={place} aria-live="polite" aria-busy={(is_asked && is_outdated).to_string()}>{match &reply {
            Some(Ok(answer)) => answers::answer(answer, model_names, &props.on_question, &props.act),
            Some(Err(error)) => html! { <p class="note error" role="alert">{error}</p> },
            None => html! { if is_asked { {props.running.clone()} } },
        }}</div>
    }
}

/// The figure for each node, if an answer has one.
fn readings_of(answer: &TrialAnswer) -> Option<Readings> {
    match answer {
        TrialAnswer::Diverged { divergence, .. } => Some(Readings::Errors(divergence.errors.clone())),
        TrialAnswer::Sensitivities(sensitivities) => Some(Readings::Sensitivities(sensitivities.clone())),
        _ => None,
    }
}

fn question_button(label: &str, asked: Asked, on_ask: &Callback<Option<Asked>>) -> Html {
    html! { <button onclick={on_ask.reform(move |_| Some(asked.clone()))}>{label}</button> }
}

/// The classes among an output's readings, each with the element that stands for it.
fn class_choices(readings: &[Reading]) -> Vec<(String, Option<usize>)> {
    let mut choices = vec![("The greatest".to_string(), None)];
    for reading in readings {
        let Reading::Classes(rankings) = reading else { continue };
        for ranking in rankings {
            let of = ranking.of.as_ref().map_or(String::new(), |picture| format!(", in {picture}"));
            let choice = |class| (super::readings::name_of(class) + &of, Some(class.element));
            choices.extend(ranking.classes.iter().map(choice));
        }
    }
    choices
}

impl Props {
    fn explaining(&self, ran: &Ran, on_ask: &Callback<Option<Asked>>) -> Html {
        let Explained { output, element } = self.explained;
        let outputs = &ran.summary.outputs;
        let of = outputs.get(output).map(|output| output.name.clone());
        let method_button = |method| {
            let question = TrialQuestion::Explain(Explanation { method, of: of.clone(), element, by: None });
            question_button(answers::method_name(method), question.into(), on_ask)
        };
        let output_choices: Vec<_> = outputs.iter().map(|output| output.name.clone()).zip(0..).collect();
        let on_output = self.on_explained.reform(|output| Explained { output, element: None });
        let classes = class_choices(outputs.get(output).map_or(&[], |output| &output.readings));
        let on_class = self.on_explained.reform(move |element| Explained { output, element });
        html! {
            <>
                if output_choices.len() > 1 { {select("Output", output_choices, &output, on_output)} }
                if classes.len() > 1 { {select("Class", classes, &element, on_class)} }
                <div class="actions">
                    {for [Method::Saliency, Method::Integrated, Method::GradCam].map(method_button)}
                    {question_button("Sensitivity", TrialQuestion::Sensitivities { output: of.clone() }.into(), on_ask)}
                </div>
            </>
        }
    }

    fn fault_finding(&self, ran: &Ran, on_ask: &Callback<Option<Asked>>) -> Html {
        let on_saved_outputs =
            on_ask.reform(|files| Some(Asked { question: TrialQuestion::AgainstSaved, files: Some(files) }));
        let against_other = |other: &OtherModel| {
            let asked = Asked { question: TrialQuestion::Divergence, files: Some(other.files.clone()) };
            question_button("Against the other model", asked, on_ask)
        };
        html! {
            <div class="actions">
                {question_button("First NaN", TrialQuestion::FirstNotFinite.into(), on_ask)}
                if ran.summary.gpu.is_some() {
                    {question_button("GPU against CPU", TrialQuestion::Divergence.into(), on_ask)}
                }
                {for self.other.as_ref().map(against_other)}
                <label class="button">
                    {"Against saved outputs…"}
                    <input type="file" multiple=true onchange={files::on_pick(files::once_gathered(on_saved_outputs))} />
                </label>
            </div>
        }
    }
}

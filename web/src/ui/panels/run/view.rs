//! How the Run panel is laid out: the inputs, the outputs, the questions that can be asked, and the last answer.

use tensorlathe_debug::{Explanation, Feed, Method, Output, Summary};
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::Backend;
use tensorlathe_web::trial::TrialQuestion;
use wasm_bindgen::JsValue;
use yew::prelude::*;

use super::feed::{Inputs, once_gathered};
use super::{Explained, Message, Props, RunPanel, answers, readings};
use crate::bridge::files;
use crate::widgets::{named, select, warnings};

const WHY_SAVED_OUTPUTS: &str = "A check of a conversion rests on our own reading of the source. To rule a misreading \
                                 out, compare with outputs that you saved from the model's own runtime on this input.";

impl RunPanel {
    pub(super) fn layout(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        let Props { overview, other, act, .. } = ctx.props();
        let ask = link.callback(|question| Message::Ask(question, None));
        let last_inputs = self.summary.as_ref().map(|summary| summary.inputs.clone()).unwrap_or_default();
        let model_names = [overview.name.as_str(), other.as_ref().map_or("", |other| &other.name)];
        html! {
            <section aria-label="Try it">
                <h2>{"Try it"}</h2>
                <Inputs inputs={overview.report.inputs.clone()} {last_inputs} entries={self.entries.clone()}
                    feed={self.feed.clone()} on_entries={link.callback(Message::Files)}
                    on_feed={link.callback(Message::Feed)} />
                {self.controls(ctx)}
                if let Some(summary) = &self.summary {
                    {self.results(ctx, summary, &ask)}
                    {self.explaining(ctx, summary)}
                    {fault_finding(ctx, summary)}
                }
                <div class="weight answer" ref={self.answer_box.clone()} tabindex="-1">{match &self.answer {
                    Some(Ok(answer)) => answers::answer(answer, model_names, &ask, act),
                    Some(Err(error)) => html! { <p class="note error" role="alert">{error}</p> },
                    None => html! {},
                }}</div>
            </section>
        }
    }

    fn controls(&self, ctx: &Context<Self>) -> Html {
        let link = ctx.link();
        // Running again draws other random inputs.
        let seed = if self.summary.is_some() { self.feed.seed + 1 } else { self.feed.seed };
        let next_feed = Feed { seed, ..self.feed.clone() };
        let on_run = link.callback(move |_| Message::Feed(next_feed.clone()));
        let backends = named(&[("GPU, if any", None), ("CPU", Some(Backend::Cpu))]);
        html! {
            <div class="row">
                if self.unanswered > 0 {
                    <progress aria-label="Running" value={(self.progress > 0.0).then(|| self.progress.to_string())} />
                    <button onclick={link.callback(|_| Message::Cancel)}>{"Cancel"}</button>
                } else {
                    <button class="primary" onclick={on_run}>{"Run the model"}</button>
                    {select("On the", backends, &self.backend, link.callback(Message::Backend))}
                }
            </div>
        }
    }

    fn results(&self, ctx: &Context<Self>, summary: &Summary, ask: &Callback<TrialQuestion>) -> Html {
        let where_it_ran = match &summary.gpu {
            Some(gpu) => format!("It ran on the GPU ({gpu})."),
            None => "It ran on the CPU.".into(),
        };
        let output = |(index, output): (usize, &Output)| {
            let chosen_class = if self.explained.output == index { self.explained.element } else { None };
            let on_choose =
                ctx.link().callback(move |class| Message::Choose(Explained { output: index, element: Some(class) }));
            readings::output(output, chosen_class, on_choose, ask)
        };
        html! {
            <>
                <p class="quiet" role="status">{where_it_ran}{" Click a wire to see its tensor."}</p>
                for note in &summary.notes { <p class="note warning">{note}</p> }
                {warnings(&summary.warnings)}
                {for summary.outputs.iter().enumerate().map(output)}
            </>
        }
    }

    fn explaining(&self, ctx: &Context<Self>, summary: &Summary) -> Html {
        let output_name = summary.outputs.get(self.explained.output).map(|output| output.name.clone());
        let method_button = |method| {
            let explanation =
                Explanation { method, of: output_name.clone(), element: self.explained.element, by: None };
            question_button(ctx, answers::method_name(method), TrialQuestion::Explain(explanation), None)
        };
        let sensitivities = TrialQuestion::Sensitivities { output: output_name.clone() };
        let output_choices: Vec<_> = summary.outputs.iter().map(|output| output.name.clone()).zip(0..).collect();
        let on_output = ctx.link().callback(|output| Message::Choose(Explained { output, element: None }));
        html! {
            <>
                <h3>{"Explain"}</h3>
                if output_choices.len() > 1 { {select("Output", output_choices, &self.explained.output, on_output)} }
                <div class="actions">
                    {for [Method::Saliency, Method::Integrated, Method::GradCam].map(method_button)}
                    {question_button(ctx, "Sensitivity", sensitivities, None)}
                </div>
            </>
        }
    }
}

fn fault_finding(ctx: &Context<RunPanel>, summary: &Summary) -> Html {
    let on_saved_outputs = once_gathered(ctx.link().callback(|entries: Vec<JsValue>| {
        Message::Ask(TrialQuestion::AgainstSaved, Some(FileEntries::from_entries(&entries)))
    }));
    let other_files = ctx.props().other.as_ref().map(|other| other.files.clone());
    html! {
        <>
            <h3>{"Find a fault"}</h3>
            <div class="actions">
                {question_button(ctx, "First NaN", TrialQuestion::FirstNotFinite, None)}
                if summary.gpu.is_some() { {question_button(ctx, "GPU against CPU", TrialQuestion::Divergence, None)} }
                if other_files.is_some() {
                    {question_button(ctx, "Against the other model", TrialQuestion::Divergence, other_files)}
                }
                <label class="button">
                    {"Against saved outputs…"}
                    <input type="file" multiple=true onchange={files::on_pick(on_saved_outputs)} />
                </label>
            </div>
            <p class="quiet">{WHY_SAVED_OUTPUTS}</p>
        </>
    }
}

fn question_button(ctx: &Context<RunPanel>, label: &str, question: TrialQuestion, files: Option<FileEntries>) -> Html {
    let onclick = ctx.link().callback(move |_| Message::Ask(question.clone(), files.clone()));
    html! { <button {onclick}>{label}</button> }
}

//! The Generate tab: a prompt, its settings, and the model's answer with each token's alternatives.

use tensorlathe_language::generate::{Generated, Options, Stop, Token};
use tensorlathe_web::language_requests::ReadPrompt;
use tensorlathe_web::requests::{Backend, Open};
use yew::prelude::*;

use super::ResultModel;
use super::answer::{Answer, Prompting, Stage, use_generation};
use super::attention::AttentionPanel;
use super::tokens::{Piece, percent, token_text, visible};
use crate::bridge::{Shared, default_threads, use_scoped};
use crate::panels::threads::thread_choice;
use crate::widgets::{
    Choice, error_lines, named, progress, radio_row, select, setter, switch, text, text_area, warnings,
};

const ALTERNATIVES: usize = 5;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    /// How many layers' attention can be shown.
    pub layers: usize,
    /// What the Convert tab shows, if anything.
    pub result: Option<ResultModel>,
    pub uses_result: bool,
    pub on_uses_result: Callback<bool>,
}

#[derive(Clone, PartialEq)]
struct Settings {
    options: Options,
    backend: Option<Backend>,
    threads: usize,
}

impl Default for Settings {
    fn default() -> Self {
        let options = Options { alternatives: ALTERNATIVES, ..Options::default() };
        Self { options, backend: Some(Backend::Cpu), threads: default_threads() }
    }
}

impl Settings {
    fn prompting(&self, prompt: &str) -> Prompting {
        let mut options = self.options.clone();
        options.system.take_if(|_| options.raw);
        Prompting {
            request: ReadPrompt { prompt: prompt.into(), options, backend: self.backend },
            threads: self.threads,
        }
    }
}

#[component]
pub fn GeneratePanel(props: &Props) -> Html {
    let result = props.result.as_ref().filter(|_| props.uses_result);
    let opening = result.map_or(&props.opening, |result| &result.opening);
    let (settings, on_settings) = use_scoped::<_, Settings>(());
    let (draft, on_draft) = use_scoped::<_, String>(());
    // An answer shows its prompt, and so may stay while the next one is typed.
    let (prompting, on_prompting) = use_scoped::<_, Option<Shared<Prompting>>>((opening.clone(), settings.clone()));
    let (answer, on_stop) = use_generation(opening, prompting.clone());
    let (chosen, on_choose) = use_scoped::<_, Option<usize>>(prompting.clone());

    let on_start = on_prompting.reform({
        let settings = settings.clone();
        let draft = draft.clone();
        move |()| Some(settings.prompting(&draft).into())
    });
    let onkeydown = Callback::from({
        let on_start = on_start.clone();
        move |event: KeyboardEvent| {
            if event.key() == "Enter" && (event.ctrl_key() || event.meta_key()) {
                on_start.emit(());
            }
        }
    });
    let stage = answer.as_ref().map(|answer| &answer.stage);
    let shown = prompting.as_ref().zip(answer.as_ref()).filter(|(_, answer)| !answer.tokens.is_empty());
    html! {
        <>
            <section aria-label="Generate" {onkeydown}>
                {for props.result.as_ref().map(|result| model_choice(result, props))}
                {text_area("Prompt", "Ask something, or start a text. Ctrl+Enter generates.", draft, on_draft)}
                {controls(&settings, &on_settings)}
                {match stage {
                    Some(Stage::Reading(share)) => progress("Reading the weights and the prompt", *share, &on_stop),
                    Some(Stage::Writing) => html! { <button onclick={on_stop.reform(drop)}>{"Stop"}</button> },
                    _ => html! { <button class="primary" onclick={on_start.reform(drop)}>{"Generate text"}</button> },
                }}
                if let Some(Stage::Failed(error)) = stage { {error_lines(error)} }
            </section>
            if let Some((prompting, answer)) = shown {
                {answer_section(&prompting.request.prompt, answer, chosen, &on_choose.reform(Some))}
                if props.layers > 0 && result.is_none() {
                    <AttentionPanel opening={opening.clone()} layers={props.layers}
                        text={prompting.request.prompt.clone()} options={Some(prompting.request.options.clone())} />
                }
            }
        </>
    }
}

fn model_choice(result: &ResultModel, Props { uses_result, on_uses_result, .. }: &Props) -> Html {
    let choices = [("The source", false), ("The result", true)]
        .map(|(label, is_result)| Choice::new(label, is_result == *uses_result, is_result, on_uses_result));
    html! {
        <>
            {radio_row("Model that generates", choices.into())}
            if *uses_result { <p class="quiet">{format!("This is {}, from the Convert tab.", result.name)}</p> }
        </>
    }
}

/// A field for a number, which `on_number` is given if it is such as is `wanted`.
fn number_field(label: &'static str, value: String, wanted: Wanted, on_number: Callback<f64>) -> Html {
    let on_text = move |text: String| {
        let number = text.trim().parse::<f64>().ok().filter(|number| (0.0..=f64::from(u32::MAX)).contains(number));
        match (number, wanted) {
            (Some(number), Wanted::Any) => on_number.emit(number),
            (Some(number), Wanted::Whole) if number.fract() == 0.0 => on_number.emit(number),
            (Some(number), Wanted::Count) if number.fract() == 0.0 && number > 0.0 => on_number.emit(number),
            (_, Wanted::Any) => return Err("Give a number, 0 or more.".to_string()),
            (_, Wanted::Whole) => return Err("Give a whole number, 0 or more.".into()),
            (_, Wanted::Count) => return Err("Give a whole number, 1 or more.".into()),
        }
        Ok(())
    };
    text(label, value, on_text.into())
}

/// Which numbers a field takes.
#[derive(Clone, Copy)]
enum Wanted {
    Any,
    Whole,
    Count,
}

fn controls(settings: &Settings, on_change: &Callback<Settings>) -> Html {
    let Options { raw, temperature, seed, max_tokens, system, .. } = &settings.options;
    let on_template = setter(settings, on_change, |settings, is_on: bool| settings.options.raw = !is_on);
    let on_temperature =
        setter(settings, on_change, |settings, number: f64| settings.options.temperature = number as f32);
    let on_seed = setter(settings, on_change, |settings, number: f64| settings.options.seed = number as u64);
    let on_most = setter(settings, on_change, |settings, number: f64| settings.options.max_tokens = number as usize);
    let on_system = setter(settings, on_change, |settings, message: String| {
        settings.options.system = Some(message).filter(|message| !message.trim().is_empty());
    });
    let on_system = Callback::from(move |message| {
        on_system.emit(message);
        Ok(())
    });
    let backends = named(&[("CPU", Some(Backend::Cpu)), ("GPU, if any", None)]);
    let on_backend = setter(settings, on_change, |settings, backend| settings.backend = backend);
    let on_threads = setter(settings, on_change, |settings, threads| settings.threads = threads);
    html! {
        <details class="options">
            <summary>{"Sampling and other settings"}</summary>
            <div class="fields">
                {switch("Use the chat template, if there is one", !raw, on_template)}
                if !raw { {text("System message", system.clone().unwrap_or_default(), on_system)} }
                {number_field("Temperature", temperature.to_string(), Wanted::Any, on_temperature)}
                {number_field("Seed", seed.to_string(), Wanted::Whole, on_seed)}
                {number_field("Most tokens", max_tokens.to_string(), Wanted::Count, on_most)}
                {select("Generate on the", backends, &settings.backend, on_backend)}
                {thread_choice("Threads that generate", settings.threads, on_threads)}
            </div>
            <p class="quiet">{"At a temperature of 0, the likeliest token is always taken, whatever the seed."}</p>
        </details>
    }
}

fn answer_section(
    prompt: &str,
    Answer { tokens, stage }: &Answer,
    chosen: Option<usize>,
    on_choose: &Callback<usize>,
) -> Html {
    let pieces =
        tokens.iter().map(|token| Piece { text: &token.text, strength: 1.0 - token.probability.unwrap_or(1.0) });
    html! {
        <section aria-label="Answer">
            <h2>{"Answer"}</h2>
            <blockquote dir="auto" tabindex="0">{prompt}</blockquote>
            {token_text("Generated text", pieces, chosen, on_choose)}
            <p class="quiet" role="status">
                {match stage {
                    Stage::Ended(generated) => ending(generated),
                    Stage::Stopped => format!("It was stopped after {} tokens.", tokens.len()),
                    _ => String::new(),
                }}
            </p>
            if let Stage::Ended(generated) = stage { {warnings(&generated.warnings)} }
            <div aria-live="polite">
                if let Some(token) = chosen.and_then(|position| tokens.get(position)) {
                    {alternatives(token)}
                } else {
                    <p class="quiet">
                        {"The less likely a token was, the darker it is. Point at one, or use the arrow keys in the \
                          text, to see what else might have come."}
                    </p>
                }
            </div>
        </section>
    }
}

fn ending(Generated { tokens, prompt_tokens, stop, prompt_tokens_per_s, tokens_per_s, .. }: &Generated) -> String {
    let cause = match stop {
        Some(Stop::MaxTokens) => "It reached the most tokens that the settings allow",
        Some(Stop::Context) => "It filled the model's context",
        Some(Stop::End) | None => "The model ended its text",
    };
    let speed = tokens_per_s.map_or(String::new(), |speed| format!(", at {speed:.1} a second"));
    let reading = format!("The prompt's {} were read at {prompt_tokens_per_s:.0} tokens a second", prompt_tokens.len());
    format!("{cause}, after {} tokens{speed}. {reading}.", tokens.len())
}

fn alternatives(token: &Token) -> Html {
    let row = |label: &str, probability: f32, is_taken: bool| {
        html! {
            <tr class={classes!(is_taken.then_some("taken"))}>
                <td>{visible(label)}if is_taken { {" (taken)"} }</td><td>{percent(probability.into())}</td>
            </tr>
        }
    };
    let is_among_them = token.alternatives.iter().any(|candidate| candidate.id == token.id);
    html! {
        <table aria-label="Alternatives">
            <thead><tr><th scope="col">{"Token"}</th><th scope="col">{"Probability"}</th></tr></thead>
            <tbody>
                for candidate in &token.alternatives { {row(&candidate.label, candidate.probability, candidate.id == token.id)} }
                if !is_among_them { {row(&token.label, token.probability.unwrap_or_default(), true)} }
            </tbody>
        </table>
    }
}

//! What a language model is, and the memory that it needs for a context.

use tensorlathe_language::summary::Summary;
use tensorlathe_view::Measure;
use tensorlathe_web::language_requests::Summarize;
use yew::prelude::*;

use crate::bridge::{Client, use_reply};
use crate::widgets::{bytes, figure, pair, typed};

/// The bytes of a number in the cache: in llama.cpp, and in a run here, in ONNX Runtime or in LiteRT.
const CACHE_WIDTHS: [(&str, f64); 2] = [("16-bit cache", 2.0), ("32-bit cache", 4.0)];

#[derive(PartialEq, Properties)]
pub struct Props {
    /// It reaches the engine that holds the model.
    pub client: Client,
}

#[component]
pub fn SummaryPanel(Props { client }: &Props) -> Html {
    let reply = use_reply(Some(client.clone()), |client| Box::pin(async move { client.ask(&Summarize).await }));
    let typed_context = use_state(|| None::<String>);
    let Some(Some(summary)) = reply.as_ref().and_then(|reply| reply.as_deref().ok()) else { return html! {} };
    let Summary { architecture, layers, width, heads, key_heads, vocabulary, context, .. } = summary;
    let context_text = (*typed_context).clone().unwrap_or_else(|| context.to_string());
    let oninput = move |event: InputEvent| typed_context.set(Some(typed(&event)));
    html! {
        <section aria-label="Language model">
            <h2>{"Language model"}</h2>
            <dl class="facts">
                {pair("Architecture", architecture)}
                {pair("Parameters", &figure(Measure::Parameters, summary.parameters as f64))}
                {pair("Layers", &format!("{layers}, of width {width}"))}
                {pair("Heads", &format!("{heads}, with {key_heads} for keys"))}
                {pair("Vocabulary", &format!("{vocabulary} tokens"))}
                {pair("Context", &format!("{context} tokens"))}
            </dl>
            if let Some(cached_per_token) = summary.cached_per_token {
                <label class="switch">
                    {"Tokens of context"}
                    <input type="text" inputmode="numeric" size="8" value={context_text.clone()} {oninput} />
                </label>
                {memory(summary, cached_per_token, &context_text)}
            }
        </section>
    }
}

fn memory(summary: &Summary, cached_per_token: u64, context_text: &str) -> Html {
    let Ok(tokens) = context_text.trim().replace([',', '_'], "").parse::<u32>() else {
        return html! { <p class="caveat" role="alert">{"Give a whole number of tokens."}</p> };
    };
    let weight_bytes = summary.weight_bytes as f64;
    let cached = cached_per_token as f64 * f64::from(tokens);
    let row = |name: &'static str, bytes_at: &dyn Fn(f64) -> f64| {
        html! { <tr><th scope="row">{name}</th>for (_, width) in CACHE_WIDTHS { <td>{bytes(bytes_at(width))}</td> }</tr> }
    };
    html! {
        <>
            <table class="figures" aria-live="polite">
                <thead><tr><td />for (name, _) in CACHE_WIDTHS { <th scope="col">{name}</th> }</tr></thead>
                <tbody>
                    {row("Weights, as stored", &|_| weight_bytes)}
                    {row("Cache", &|width| cached * width)}
                    {row("Together", &|width| weight_bytes + cached * width)}
                </tbody>
            </table>
            if tokens as usize > summary.context {
                <p class="caveat">{format!("The model was made for at most {} tokens.", summary.context)}</p>
            }
            <p class="quiet">
                {"llama.cpp's cache has 16 bits, and that of a run here has 32. A run also needs some working memory."}
            </p>
        </>
    }
}

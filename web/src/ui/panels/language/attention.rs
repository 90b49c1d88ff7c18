//! What each token of a text attends to in one layer, as a picture and as the shaded text.

use tensorlathe_language::generate::Options;
use tensorlathe_web::language_requests::{Attend, AttentionMap};
use tensorlathe_web::requests::Open;
use wasm_bindgen::JsCast;
use web_sys::{CanvasRenderingContext2d, HtmlCanvasElement};
use yew::prelude::*;

use super::tokens::{Piece, percent, token_text, visible};
use crate::bridge::{Shared, Worker, use_reply, use_scoped};
use crate::widgets::{error_lines, select};

/// It stands out on the light ground and on the dark one.
const INK: &str = "#4f7fe8";
/// A smaller weight would not show.
const LEAST_DRAWN: f32 = 1e-4;
const MOST_NAMED: usize = 3;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opening: Open,
    pub layers: usize,
    pub text: String,
    /// Those by which a decoder made a prompt of the text.
    #[prop_or_default]
    pub options: Option<Options>,
}

/// One head's weights, or the mean of all.
struct Map {
    heads: usize,
    labels: Vec<String>,
    weights: Vec<f32>,
}

impl Map {
    /// What one token attends to.
    fn row(&self, token: usize) -> &[f32] {
        &self.weights[token * self.labels.len()..][..self.labels.len()]
    }
}

/// It has a worker for as long as a layer is chosen.
#[component]
pub fn AttentionPanel(Props { opening, layers, text, options }: &Props) -> Html {
    let (layer, on_layer) = use_scoped::<_, Option<usize>>(());
    let (head, on_head) = use_scoped::<_, Option<usize>>(());
    let worker = use_memo(layer.map(|_| opening.clone()), |opening| opening.as_ref().map(|_| Worker::start()));
    let client = (*worker).as_ref().map(Worker::client);
    let opened = use_reply(client.clone().map(|client| (client, opening.clone())), |(client, opening)| {
        Box::pin(async move { client.ask(&opening).await })
    });
    let request = layer.map(|layer| Attend { text: text.clone(), options: options.clone(), layer, head });
    let reply = use_reply(client.filter(|_| matches!(opened, Some(Ok(_)))).zip(request), |(client, request)| {
        Box::pin(async move {
            let AttentionMap { heads, labels, weights } = client.ask(&request).await?;
            Ok(Map { heads, labels, weights: bytemuck::pod_collect_to_vec(&weights.into_bytes()) })
        })
    });
    // The list of heads stays, with the focus in it, while the next picture is on its way.
    let heads = use_mut_ref(|| 0);
    if let Some(Ok(map)) = &reply {
        heads.replace(map.heads);
    }
    let head_count = *heads.borrow();
    html! {
        <section aria-label="Attention">
            <h2>{"Attention"}</h2>
            <div class="row">
                {select("Layer", numbered("None", *layers), &layer, on_layer)}
                if layer.is_some() { {select("Head", numbered("Mean of all", head_count), &head, on_head)} }
            </div>
            {match (opened, reply) {
                (Some(Err(error)), _) | (_, Some(Err(error))) => error_lines(&error),
                (_, Some(Ok(map))) => html! { <Picture {map} /> },
                _ if layer.is_some() => html! { <div class="attention"><progress aria-label="Running the layers" /></div> },
                _ => html! { <p class="quiet">{"Choose a layer to see what each token that was given attends to."}</p> },
            }}
        </section>
    }
}

/// A choice of none, and then one for each number from 0, as the graph's layers are numbered.
fn numbered(none: &str, count: usize) -> Vec<(String, Option<usize>)> {
    [(none.to_string(), None)].into_iter().chain((0..count).map(|number| (number.to_string(), Some(number)))).collect()
}

#[derive(PartialEq, Properties)]
struct PictureProps {
    map: Shared<Map>,
}

#[component]
fn Picture(PictureProps { map }: &PictureProps) -> Html {
    let count = map.labels.len();
    let (chosen, on_choose) = use_scoped::<_, Option<usize>>(map.clone());
    let token = chosen.unwrap_or(count - 1);
    let canvas = use_node_ref();
    use_effect_with((canvas.clone(), map.clone()), |(canvas, map)| _ = draw(canvas, map));
    let onpointermove = on_choose.reform(move |event: PointerEvent| {
        let height = event.target_unchecked_into::<HtmlCanvasElement>().client_height().max(1);
        Some((event.offset_y().max(0) as usize * count / height as usize).min(count - 1))
    });
    let row = map.row(token);
    let greatest = row.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let pieces = map.labels.iter().zip(row).map(|(text, weight)| Piece { text, strength: (weight / greatest).sqrt() });
    html! {
        <>
            <div class="attention">
                <canvas ref={canvas} role="img" width={count.to_string()} height={count.to_string()} {onpointermove}
                    aria-label={format!("The weights of attention among {count} tokens")} />
                <svg viewBox={format!("0 0 {count} {count}")} aria-hidden="true">
                    <rect y={token.to_string()} width={count.to_string()} height="1" />
                </svg>
            </div>
            <p class="quiet">
                {"Each row is a token, and is strongest at the tokens that it attends to. Choose one there or below."}
            </p>
            {token_text("Tokens that attend", pieces, Some(token), &on_choose.reform(Some))}
            {strongest(map, token)}
        </>
    }
}

fn strongest(map: &Map, token: usize) -> Html {
    let mut weights = map.row(token).to_vec();
    let mut named = vec![];
    for _ in 0..MOST_NAMED {
        let greatest = weights.iter().copied().fold(0.0, f32::max);
        let Some(position) = weights.iter().position(|&weight| weight == greatest && weight > 0.0) else { break };
        let comma = if named.is_empty() { " " } else { ", " };
        named.push(html! { <>{comma}{visible(&map.labels[position])}{format!(" ({})", percent(greatest.into()))}</> });
        weights[position] = 0.0;
    }
    html! { <p class="attends" aria-live="polite">{visible(&map.labels[token])}{" attends most to"}{for named}</p> }
}

/// A pixel for each pair of tokens. The first token often takes most of the weight, so roots are drawn.
fn draw(canvas: &NodeRef, map: &Map) -> Option<()> {
    let context: CanvasRenderingContext2d =
        canvas.cast::<HtmlCanvasElement>()?.get_context("2d").ok()??.unchecked_into();
    let count = map.labels.len();
    context.clear_rect(0.0, 0.0, count as f64, count as f64);
    context.set_fill_style_str(INK);
    for (position, weight) in map.weights.iter().enumerate().filter(|(_, weight)| **weight > LEAST_DRAWN) {
        context.set_global_alpha(weight.sqrt().min(1.0).into());
        context.fill_rect((position % count) as f64, (position / count) as f64, 1.0, 1.0);
    }
    Some(())
}

//! What a result takes on a microcontroller: its memory over the run, whether it fits a board, and its C++.

use tensorlathe_core::{Footprint, StepMemory};
use tensorlathe_quantize::ByteSize;
use yew::prelude::*;

use super::curve::label;
use super::result::links_with_status;
use super::task::Outcome;
use crate::bridge::Shared;
use crate::widgets::{brief, bytes, text};

/// The sides of the area that is drawn in, in the units of a `viewBox` of 320 by 150.
const LEFT: f64 = 56.0;
const RIGHT: f64 = 314.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = 128.0;
/// The table lists this many of the nodes, those with the most in use.
const MOST_LISTED: usize = 10;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub outcome: Option<Shared<Outcome>>,
}

/// It shows nothing without such a result, but stays, so that the board's sizes outlast a conversion.
#[component]
pub fn MemoryFit(Props { outcome }: &Props) -> Html {
    let flash = use_state(String::new);
    let ram = use_state(String::new);
    let Some((outcome, firmware)) =
        outcome.as_ref().and_then(|outcome| Some((outcome, outcome.written.firmware.as_ref()?)))
    else {
        return Html::default();
    };
    let footprint = &firmware.footprint;
    let ram_size = ram.parse().ok();
    html! {
        <section class="memory" aria-label="Memory">
            <h2 class="step">{"Memory"}</h2>
            <div class="fields">
                {size_field("Flash for the model", &flash)}
                {size_field("RAM for the arena", &ram)}
            </div>
            <p class="quiet">{"Type sizes such as 256KiB or 1MiB. A kB is 1,000 bytes, and a KiB is 1,024."}</p>
            {fit("Flash", footprint.flash_bytes, flash.parse().ok())}
            {fit("RAM", footprint.arena_bytes, ram_size)}
            {chart(footprint, ram_size)}
            <p class="quiet">
                {"The arena is sized for TFLite Micro's reference kernels. Optimized ones, such as CMSIS-NN's, ask for more. \
                  The runtime's code and stack come on top."}
            </p>
            {links_with_status(&firmware.sources, &outcome.evidence)}
        </section>
    }
}

/// What is typed is kept even if it is no size, since a verdict on the size before would seem to be about it.
fn size_field(name: &'static str, kept: &UseStateHandle<String>) -> Html {
    let setter = kept.setter();
    let on_text = Callback::from(move |typed: String| {
        let checked = if typed.trim().is_empty() { Ok(()) } else { typed.parse::<ByteSize>().map(drop) };
        setter.set(typed);
        checked
    });
    text(name, kept.to_string(), on_text)
}

/// Bytes are counted exactly, since rounded figures could look equal and yet not fit.
fn fit(memory: &str, need: u64, available: Option<ByteSize>) -> Html {
    let (class, verdict) = match available {
        None => ("", String::new()),
        Some(ByteSize(room)) if need <= room => ("passed", format!(" It fits, with {} bytes to spare.", room - need)),
        Some(ByteSize(room)) => ("error", format!(" It does not fit: {} bytes are missing.", need - room)),
    };
    html! { <p class={classes!("note", class)} role="status">{format!("{memory}: {need} bytes.{verdict}")}</p> }
}

fn chart(footprint: &Footprint, ram: Option<ByteSize>) -> Option<Html> {
    let Footprint { arena_bytes, tensor_bytes, steps, .. } = footprint;
    let busiest = steps.iter().rev().max_by_key(|step| step.bytes)?;
    let lasting_bytes = arena_bytes - tensor_bytes;
    // A board with far more would flatten the run.
    let limit = ram.map(|ByteSize(room)| room).filter(|&room| room <= 2 * arena_bytes);
    let top = limit.unwrap_or(0).max(*arena_bytes);
    let y = |count: u64| BOTTOM - (BOTTOM - TOP) * count as f64 / top as f64;
    let x = |position: usize| LEFT + (RIGHT - LEFT) * position as f64 / steps.len() as f64;
    let stair = |(position, step): (usize, &StepMemory)| {
        format!("V{:.1}H{:.1}", y(lasting_bytes + step.bytes), x(position + 1))
    };
    let stairs: String = steps.iter().enumerate().map(stair).collect();
    let floor = y(lasting_bytes);
    let peak = format!("Tensors take the most, {}, at {} {}.", bytes(busiest.bytes as f64), busiest.op, busiest.node);
    Some(html! {
        <>
            <svg class="curve" role="img" viewBox="0 0 320 150" aria-label={format!("Memory over the run. {peak}")}>
                <path class="lasting" d={format!("M{LEFT} {BOTTOM}V{floor:.1}H{RIGHT}V{BOTTOM}Z")} />
                <path class="in-use" d={format!("M{LEFT} {floor:.1}{stairs}V{floor:.1}Z")} />
                <path class="grid" d={format!("M{LEFT} {:.1}H{RIGHT}", y(*arena_bytes))} />
                {label(LEFT - 6.0, y(*arena_bytes) + 4.0, "end", bytes(*arena_bytes as f64))}
                {label(LEFT - 6.0, BOTTOM + 4.0, "end", "0".into())}
                if let Some(limit) = limit {
                    <path class="limit" d={format!("M{LEFT} {:.1}H{RIGHT}", y(limit))} />
                    {label(RIGHT, y(limit) - 4.0, "end", "Your RAM".into())}
                }
                {label(LEFT, BOTTOM + 16.0, "start", "First node".into())}
                {label(RIGHT, BOTTOM + 16.0, "end", format!("Node {}", steps.len()))}
            </svg>
            <p class="quiet">
                {&peak}
                {format!(" The grey band is the {} of variables and records that stay.", bytes(lasting_bytes as f64))}
            </p>
            {busiest_steps(steps)}
        </>
    })
}

fn busiest_steps(steps: &[StepMemory]) -> Html {
    let mut by_bytes: Vec<&StepMemory> = steps.iter().collect();
    by_bytes.sort_by_key(|step| std::cmp::Reverse(step.bytes));
    let row = |StepMemory { op, node, bytes: count }: &StepMemory| {
        html! { <tr><th scope="row">{brief(&format!("{op} {node}"))}</th><td>{bytes(*count as f64)}</td></tr> }
    };
    html! {
        <details>
            <summary>{"The nodes with the most in use"}</summary>
            <table class="figures">
                <thead><tr><th scope="col">{"Node"}</th><th scope="col">{"Tensors"}</th></tr></thead>
                <tbody>{for by_bytes.into_iter().take(MOST_LISTED).map(row)}</tbody>
            </table>
        </details>
    }
}

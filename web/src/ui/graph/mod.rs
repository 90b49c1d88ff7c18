//! The graph: a canvas that is drawn outside the virtual DOM.

mod camera;
mod canvas;
mod export;
mod paint;
mod pens;

pub use canvas::{Focus, Message, Pair};
use tensorlathe_view::{MOST_DEVICE_NAMES, Picture, Trace};
use tensorlathe_web::{Ask, Colouring, Packed, Placing};
use yew::prelude::*;

use crate::session::{Session, Shared, use_answer, use_prepared};
use crate::widgets::measure_name;
use crate::workspace::Action;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub picture: Shared<Picture>,
    pub focus: (usize, Focus),
    pub selected: Vec<usize>,
    pub counterparts: Shared<Vec<u32>>,
    pub trace: Trace,
    pub colouring: Colouring,
    pub is_dark: bool,
    pub pair: Pair,
    pub act: Callback<Action>,
    pub caption: Option<String>,
}

/// One model's graph, with what the engine says of its colours and of what stands out.
#[component]
pub fn Pane(props: &Props) -> Html {
    let Props { session, selected, trace, colouring, .. } = props;
    let ask = (!selected.is_empty()).then(|| Ask::Marks(selected.clone(), *trace));
    let ask = ask.or((*colouring == Colouring::Placement).then_some(Ask::Transfers));
    let marks = use_prepared(session, ask, |parts: [Packed; 2]| parts.map(|part| part.0.to_vec()));
    let ask = (*colouring != Colouring::Family).then_some(Ask::Tints(*colouring));
    let tints = use_prepared(session, ask, |tints: Packed| tints.0.to_vec());
    let placing = use_answer::<Placing>(session, (*colouring == Colouring::StoredDevice).then_some(Ask::Placing));
    let look = paint::Look {
        picture: props.picture.clone(),
        selected: selected.iter().copied().collect(),
        marks,
        dims_the_rest: *trace != Trace::Neighbours,
        tints,
        colouring: *colouring,
        is_dark: props.is_dark,
    };
    html! {
        <div class="pane">
            <canvas::GraphCanvas side={session.side} {look} focus={props.focus}
                counterparts={props.counterparts.clone()}
                pair={props.pair.clone()} act={props.act.clone()} />
            if let Some(caption) = &props.caption { <p class="caption card">{caption}</p> }
            if session.side == 0 { {legend(*colouring, placing.as_ref().map_or(&[], |own| &own.device_names))} }
        </div>
    }
}

fn legend(colouring: Colouring, device_names: &[String]) -> Html {
    let key = |(at, name): (usize, &str)| html! { <><i class={format!("device-{at}")} />{name}</> };
    match colouring {
        Colouring::Family => html! {},
        Colouring::Cost(measure) => {
            html! { <p class="legend card">{measure_name(measure)}{": few"}<i class="ramp" />{"most"}</p> }
        }
        Colouring::Time => html! { <p class="legend card">{"Time: least"}<i class="ramp" />{"most"}</p> },
        Colouring::Error => html! { <p class="legend card">{"Relative error: 1e-6"}<i class="ramp" />{"1"}</p> },
        Colouring::Sensitivity => {
            html! { <p class="legend card">{"Signal to noise: 70 dB"}<i class="ramp" />{"20 dB"}</p> }
        }
        Colouring::Noise(_) => {
            html! { <p class="legend card">{"Signal to noise: 50 dB"}<i class="ramp" />{"0 dB"}</p> }
        }
        Colouring::Placement => html! {
            <p class="legend card">
                {for ["GPU", "CPU"].into_iter().enumerate().map(key)}<i class="mixed" />{"both"}<i class="wire" />{"transfer"}
            </p>
        },
        Colouring::StoredDevice if device_names.is_empty() => {
            html! { <p class="legend card">{"The file names no devices"}</p> }
        }
        Colouring::StoredDevice => html! {
            <p class="legend card">
                {for device_names.iter().map(String::as_str).enumerate().take(MOST_DEVICE_NAMES).map(key)}
                if device_names.len() > MOST_DEVICE_NAMES { {" and others"} }
                <i class="mixed" />{"several"}
            </p>
        },
        Colouring::Difference => html! {
            <p class="legend card">
                for status in ["changed", "removed", "added"] { <><i class={status} />{status}</> }
            </p>
        },
    }
}

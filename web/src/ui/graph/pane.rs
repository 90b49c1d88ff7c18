//! One model's graph, with what the engine says of its colours and of what stands out, and their legend.

use tensorlathe_view::{MOST_DEVICE_NAMES, Picture, Trace};
use tensorlathe_web::questions::{FIRST_SIDE, GetMarks, GetPlacing, GetTints};
use tensorlathe_web::{Colouring, Packed};
use yew::prelude::*;

use super::canvas::{Canvases, Focus, GraphCanvas};
use super::look::{Look, Marks};
use crate::bridge::{Counted, Session, Shared, use_answer, use_prepared};
use crate::state::Action;
use crate::widgets::measure_name;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub picture: Shared<Picture>,
    pub focus: Counted<Focus>,
    pub selected: Vec<usize>,
    /// Each item's counterpart on the other side, or 0.
    pub counterparts: Shared<Vec<u32>>,
    pub trace: Trace,
    pub colouring: Colouring,
    pub is_dark: bool,
    pub canvases: Canvases,
    pub act: Callback<Action>,
    pub caption: Option<String>,
}

#[component]
pub fn Pane(props: &Props) -> Html {
    let session = &props.session;
    let colouring = props.colouring;
    let marks = use_prepared(session, marks_to_ask_for(props), Marks::unpack);
    let tints =
        use_prepared(session, (colouring != Colouring::Family).then_some(GetTints(colouring)), Packed::into_bytes);
    let placing = use_answer(session, (colouring == Colouring::StoredDevice).then_some(GetPlacing));
    let device_names = placing.as_ref().map_or(&[][..], |placing| &placing.device_names);
    let look = Look {
        picture: props.picture.clone(),
        selected: props.selected.iter().copied().collect(),
        marks,
        dims_the_rest: props.trace != Trace::Neighbours,
        tints,
        colouring,
        is_dark: props.is_dark,
    };
    html! {
        <div class="pane">
            <GraphCanvas side={session.side} {look} focus={props.focus} counterparts={props.counterparts.clone()}
                canvases={props.canvases.clone()} act={props.act.clone()} />
            if let Some(caption) = &props.caption { <p class="caption card">{caption}</p> }
            if session.side == FIRST_SIDE { {legend(colouring, device_names)} }
        </div>
    }
}

/// A selection's marks take the place of those that show transfers between devices.
fn marks_to_ask_for(props: &Props) -> Option<GetMarks> {
    if !props.selected.is_empty() {
        return Some(GetMarks::Around { selected: props.selected.clone(), trace: props.trace });
    }
    (props.colouring == Colouring::Placement).then_some(GetMarks::Transfers)
}

fn legend(colouring: Colouring, device_names: &[String]) -> Html {
    let ramp = |low_end: &str, high_end: &str| html! { <>{low_end}<i class="ramp" />{high_end}</> };
    let device_key = |(index, name): (usize, &str)| html! { <><i class={format!("device-{index}")} />{name}</> };
    let keys = match colouring {
        Colouring::Family => return html! {},
        Colouring::Cost(measure) => ramp(&format!("{}: few", measure_name(measure)), "most"),
        Colouring::Time => ramp("Time: least", "most"),
        Colouring::Loss => ramp("Loss: least", "most"),
        Colouring::Error => ramp("Relative error: 1e-6", "1"),
        Colouring::Sensitivity => ramp("Signal to noise: 70 dB", "20 dB"),
        Colouring::NoiseAlone | Colouring::NoiseAccumulated => ramp("Signal to noise: 50 dB", "0 dB"),
        Colouring::Placement => html! {
            <>
                {for ["GPU", "CPU"].into_iter().enumerate().map(device_key)}
                <i class="mixed" />{"both"}
                <i class="wire" />{"transfer"}
            </>
        },
        Colouring::Fit => html! {
            <>
                {for ["taken", "left to the CPU"].into_iter().enumerate().map(device_key)}
                <i class="refused" />{"refused"}
            </>
        },
        Colouring::StoredDevice if device_names.is_empty() => html! { {"The file names no devices"} },
        Colouring::StoredDevice => html! {
            <>
                {for device_names.iter().map(String::as_str).enumerate().take(MOST_DEVICE_NAMES).map(device_key)}
                if device_names.len() > MOST_DEVICE_NAMES { {" and others"} }
                <i class="mixed" />{"several"}
            </>
        },
        Colouring::Difference => html! {
            <>for status in ["changed", "removed", "added"] { <><i class={status} />{status}</> }</>
        },
    };
    html! { <p class="legend card">{keys}</p> }
}

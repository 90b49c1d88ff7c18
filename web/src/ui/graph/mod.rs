//! The graph: a canvas that is drawn outside the virtual DOM.

mod camera;
mod canvas;
mod export;
mod paint;
mod pens;

pub use canvas::{Focus, Message, Pair};
use tensorlathe_core::view::{Picture, Trace};
use tensorlathe_web::{Ask, Colouring, Packed};
use yew::prelude::*;

use crate::session::{Session, Shared, use_prepared};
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
    let marks = use_prepared(session, ask, |parts: [Packed; 2]| parts.map(|part| part.0.to_vec()));
    let ask = (*colouring != Colouring::Family).then_some(Ask::Tints(*colouring));
    let tints = use_prepared(session, ask, |tints: Packed| tints.0.to_vec());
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
            if session.side == 0 { {legend(*colouring)} }
        </div>
    }
}

fn legend(colouring: Colouring) -> Html {
    match colouring {
        Colouring::Family => html! {},
        Colouring::Cost(measure) => {
            html! { <p class="legend card">{measure_name(measure)}{": few"}<i class="ramp" />{"most"}</p> }
        }
        Colouring::Difference => html! {
            <p class="legend card">
                for status in ["changed", "removed", "added"] { <><i class={status} />{status}</> }
            </p>
        },
    }
}

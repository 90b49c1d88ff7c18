//! The bar above the graph.

use tensorlathe_view::{Measure, Rearrangement, Style};
use tensorlathe_web::Colouring;
use wasm_bindgen::JsCast;
use web_sys::Node;
use yew::prelude::*;

use crate::state::{Action, Export, PictureFormat, Step};
use crate::widgets::{Choice, measure_name, named, radio_row, select, switch};

/// The colourings that are offered only once a panel has measured what they show.
const MEASURED_COLOURINGS: [(&str, Colouring); 7] = [
    ("Time", Colouring::Time),
    ("Noise alone", Colouring::NoiseAlone),
    ("Noise accumulated", Colouring::NoiseAccumulated),
    ("Error", Colouring::Error),
    ("Sensitivity", Colouring::Sensitivity),
    ("Loss", Colouring::Loss),
    ("On the device", Colouring::Fit),
];

#[derive(PartialEq, Properties)]
pub struct Props {
    pub style: Style,
    pub colouring: Colouring,
    pub is_comparing: bool,
    /// The colourings for which there are measurements.
    pub measured: Vec<Colouring>,
    pub can_undo: bool,
    pub can_redo: bool,
    pub act: Callback<Action>,
    /// The search box.
    pub children: Html,
}

#[component]
pub fn Toolbar(props: &Props) -> Html {
    let act = &props.act;
    let button_if = |is_enabled: bool, label: &'static str, action: Action| {
        html! { <button disabled={!is_enabled} onclick={act.reform(move |_| action.clone())}>{label}</button> }
    };
    let button = |label, action| button_if(true, label, action);

    let style = props.style;
    let restyle = |style| Action::RearrangeAll(Rearrangement::Style(style));
    let on_grouping = act.reform(move |is_grouped: bool| restyle(Style { is_flat: !is_grouped, ..style }));
    let on_hiding = act.reform(move |hides_arithmetic| restyle(Style { hides_arithmetic, ..style }));
    let on_layers = act.reform(move |shows_layers| restyle(Style { shows_layers, ..style }));
    let detail_levels = [("Layers", true), ("All ops", false)]
        .map(|(name, shows_layers)| Choice::new(name, shows_layers == style.shows_layers, shows_layers, &on_layers));
    html! {
        <div class="toolbar">
            {props.children.clone()}
            {radio_row("Level of detail", detail_levels.into())}
            <Menu title="View">
                <div class="row">
                    {button("Open all", Action::RearrangeAll(Rearrangement::OpenAll(true)))}
                    {button("Close all", Action::RearrangeAll(Rearrangement::OpenAll(false)))}
                </div>
                {switch("Group by name scope", !style.is_flat, on_grouping)}
                // The Layers view always hides it.
                if !style.shows_layers {
                    {switch("Hide shape and weight arithmetic", style.hides_arithmetic, on_hiding)}
                }
            </Menu>
            {select("Colour", colourings(props), &props.colouring, act.reform(Action::Colour))}
            <span class="gap" />
            {button_if(props.can_undo, "Undo", Action::Step(Step::Undo))}
            {button_if(props.can_redo, "Redo", Action::Step(Step::Redo))}
            <Menu title="Export">
                {button("Picture as SVG", Action::Export(Export::Picture(PictureFormat::Svg)))}
                {button("Picture as PNG", Action::Export(Export::Picture(PictureFormat::Png)))}
                {button("IR as text", Action::Export(Export::Text))}
            </Menu>
        </div>
    }
}

fn colourings(props: &Props) -> Vec<(String, Colouring)> {
    let mut choices = vec![("Kind of op", Colouring::Family)];
    choices.extend(Measure::ALL.map(|measure| (measure_name(measure), Colouring::Cost(measure))));
    choices.push(("Placement", Colouring::Placement));
    choices.push(("Stored device", Colouring::StoredDevice));
    choices.extend(MEASURED_COLOURINGS.into_iter().filter(|(_, colouring)| props.measured.contains(colouring)));
    if props.is_comparing {
        choices.push(("Differences", Colouring::Difference));
    }
    named(&choices)
}

#[derive(PartialEq, Properties)]
struct MenuProps {
    title: &'static str,
    children: Html,
}

/// It closes on Escape, and when the focus leaves it.
#[component]
fn Menu(MenuProps { title, children }: &MenuProps) -> Html {
    let state = use_state(|| false);
    let is_open = *state;
    let set_open = Callback::from(move |is_open| state.set(is_open));
    let menu = use_node_ref();
    let onfocusout = set_open.reform({
        let menu = menu.clone();
        move |event: FocusEvent| {
            let focused = event.related_target().and_then(|target| target.dyn_into::<Node>().ok());
            is_open && menu.get().is_some_and(|menu| menu.contains(focused.as_ref()))
        }
    });
    let onkeydown = set_open.reform(move |event: KeyboardEvent| is_open && event.key() != "Escape");
    html! {
        <div class="menu" ref={menu} {onfocusout} {onkeydown}>
            <button aria-expanded={is_open.to_string()} onclick={set_open.reform(move |_| !is_open)}>{*title}</button>
            if is_open { <div class="card" tabindex="-1">{children.clone()}</div> }
        </div>
    }
}

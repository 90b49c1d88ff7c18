//! The bar above the graph.

use tensorlathe_view::{Measure, Rearrangement, Style};
use tensorlathe_web::Colouring;
use yew::prelude::*;

use crate::widgets::{measure_name, select, switch};
use crate::workspace::{Action, Export};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub style: Style,
    pub colouring: Colouring,
    pub is_comparing: bool,
    pub measured: Vec<Colouring>,
    /// Whether there is an edit to undo, and one to redo.
    pub steps: [bool; 2],
    pub act: Callback<Action>,
    pub children: Html,
}

#[component]
pub fn Toolbar(props: &Props) -> Html {
    let style = props.style;
    let act = &props.act;
    let button = |label: &'static str, action: Action, is_enabled: bool| {
        html! { <button disabled={!is_enabled} onclick={act.reform(move |_| action.clone())}>{label}</button> }
    };
    let restyled = |style| Action::RearrangeAll(Rearrangement::Style(style));
    let on_grouping = act.reform(move |on: bool| restyled(Style { is_flat: !on, ..style }));
    let on_hiding = act.reform(move |on| restyled(Style { hides_arithmetic: on, ..style }));
    let mut colourings = vec![("Kind of op".to_string(), Colouring::Family)];
    colourings.extend(Measure::ALL.map(|measure| (measure_name(measure).into(), Colouring::Cost(measure))));
    colourings.extend([("Placement".into(), Colouring::Placement), ("Stored device".into(), Colouring::StoredDevice)]);
    let measured = [
        ("Time", Colouring::Time),
        ("Noise alone", Colouring::Noise(true)),
        ("Noise accumulated", Colouring::Noise(false)),
        ("Error", Colouring::Error),
        ("Sensitivity", Colouring::Sensitivity),
    ];
    colourings.extend(
        measured.into_iter().filter(|own| props.measured.contains(&own.1)).map(|(name, own)| (name.into(), own)),
    );
    colourings.extend(props.is_comparing.then(|| ("Differences".into(), Colouring::Difference)));
    html! {
        <div class="toolbar">
            {props.children.clone()}
            <Menu title="View">
                <div class="row">
                    {button("Open all", Action::RearrangeAll(Rearrangement::OpenAll(true)), true)}
                    {button("Close all", Action::RearrangeAll(Rearrangement::OpenAll(false)), true)}
                </div>
                {switch("Group by name scope", !style.is_flat, on_grouping)}
                {switch("Hide shape and weight arithmetic", style.hides_arithmetic, on_hiding)}
            </Menu>
            {select("Colour", colourings, &props.colouring, act.reform(Action::Colour))}
            <span class="gap" />
            {button("Undo", Action::Step(false), props.steps[0])}
            {button("Redo", Action::Step(true), props.steps[1])}
            <Menu title="Export">
                {button("Picture as SVG", Action::Export(Export::Svg), true)}
                {button("Picture as PNG", Action::Export(Export::Png), true)}
                {button("IR as text", Action::Export(Export::Text), true)}
            </Menu>
        </div>
    }
}

#[derive(PartialEq, Properties)]
struct MenuProps {
    title: &'static str,
    children: Html,
}

/// It closes on Escape, and when the focus leaves it.
#[component]
fn Menu(MenuProps { title, children }: &MenuProps) -> Html {
    let is_open = use_state(|| false);
    let menu = use_node_ref();
    let [toggled, left, escaped] = [(); 3].map(|()| is_open.setter());
    let own = menu.clone();
    let was_open = *is_open;
    let onfocusout = move |event: FocusEvent| {
        let next = event.related_target().and_then(|next| wasm_bindgen::JsCast::dyn_into::<web_sys::Node>(next).ok());
        left.set(was_open && own.get().is_some_and(|menu| menu.contains(next.as_ref())));
    };
    html! {
        <div class="menu" ref={menu} {onfocusout}
            onkeydown={move |event: KeyboardEvent| escaped.set(was_open && event.key() != "Escape")}>
            <button aria-expanded={was_open.to_string()} onclick={move |_| toggled.set(!was_open)}>{*title}</button>
            if was_open { <div class="card" tabindex="-1">{children.clone()}</div> }
        </div>
    }
}

//! The selected node or group.

use tensorlathe_core::Device;
use tensorlathe_view::{Detail, Difference, Link, Measure, Operand, Outcome, Trace};
use tensorlathe_web::Ask;
use yew::prelude::*;

use super::model::type_of;
use super::weight::WeightPanel;
use crate::edits::Edit;
use crate::session::{Session, use_answer};
use crate::widgets::{figure, measure_name, pair, section, severity_class};
use crate::workspace::Action;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub selected: Vec<usize>,
    pub trace: Trace,
    /// Counts the times that groups were opened or closed.
    pub arrangement: usize,
    pub can_pin: bool,
    pub act: Callback<Action>,
}

#[component]
pub fn NodePanel(props: &Props) -> Html {
    let Props { session, selected, trace, arrangement, act, .. } = props;
    let asking = Session { edition: session.edition + arrangement, ..session.clone() };
    let answer = use_answer::<(Option<Detail>, Option<Difference>)>(
        &asking,
        (selected.len() == 1).then(|| Ask::Detail(selected[0])),
    );
    let side = session.side;
    let detail = answer.as_deref().and_then(|answer| answer.0.as_ref());
    let tracer = |label: &'static str, own: Trace| {
        let next = if *trace == own { Trace::Neighbours } else { own };
        html! {
            <button aria-pressed={(*trace == own).to_string()} onclick={act.reform(move |_| Action::Trace(next))}>
                {label}
            </button>
        }
    };
    let pin = |name: &String, device: Device| {
        let action = Action::Edit(Edit::Pin(name.clone(), Some(device)));
        html! { <button onclick={act.reform(move |_| action.clone())}>{format!("Pin to {device}")}</button> }
    };
    let toggle = detail.and_then(|own| Some((own.link.item, own.is_open?)));
    html! {
        <section class="node card" aria-label="Node">
            <button class="bare close" aria-label="Close" onclick={act.reform(move |_| Action::Select(side, vec![]))}>
                {"×"}
            </button>
            <div aria-live="polite">
                if let Some(Detail { link, about, .. }) = detail {
                    <h2>{&link.title}</h2>
                    if link.name != link.title { <p class="quiet">{&link.name}</p> }
                    <p class="about">{about.as_ref().unwrap_or(&link.note)}</p>
                } else {
                    <h2>{format!("{} selected", selected.len())}</h2>
                }
            </div>
            <div class="actions">
                if let Some((item, is_open)) = toggle {
                    <button onclick={act.reform(move |_| Action::Toggle(side, item))}>
                        {if is_open { "Close group" } else { "Open group" }}
                    </button>
                }
                {tracer("Upstream", Trace::Upstream)}
                {tracer("Downstream", Trace::Downstream)}
                if side == 0 { <button onclick={act.reform(|_| Action::Extract)}>{"Extract"}</button> }
                if let Some(detail) = detail.filter(|_| props.can_pin && side == 0) {
                    for device in [Device::Cpu, Device::Gpu] { {pin(&detail.link.name, device)} }
                }
            </div>
            if let Some(difference) = answer.as_deref().and_then(|answer| answer.1.as_ref()) {
                <div class="note warning">
                    <b>{format!("{:?}", difference.status)}</b>
                    for change in &difference.changes { <p>{change}</p> }
                </div>
            }
            if let Some(detail) = detail { {body(props, detail)} }
        </section>
    }
}

fn body(Props { session, act, .. }: &Props, detail: &Detail) -> Html {
    let side = session.side;
    let jump = |link: &Link, text: &str| {
        let item = link.item;
        html! {
            <button class="link" title={link.name.clone()} onclick={act.reform(move |_| Action::Jump(side, item))}>
                {text}
            </button>
        }
    };
    let quantized =
        |text: &Option<String>| html! { if let Some(text) = text { <p class="quiet">{"Quantized: "}{text}</p> } };
    let input = |Operand { info, quantization, from, elements, weight }: &Operand| {
        html! {
            <div class="stacked">
                <dt>{from.as_ref().map_or(html! { {&info.name} }, |from| jump(from, &info.name))}</dt>
                <dd>
                    {info.type_text()}{for elements.iter().map(|elements| format!(" = {elements}"))}
                    {quantized(quantization)}
                    {for weight.map(|number| html! {
                        <WeightPanel key={format!("{side} {number}")} session={session.clone()} {number}
                            name={info.name.clone()} />
                    })}
                </dd>
            </div>
        }
    };
    let output = |Outcome { value, info, quantization, users, user_count, can_be_output }: &Outcome| {
        let exposure = Action::Edit(Edit::AddOutput(info.name.clone()));
        html! {
            <div class="stacked">
                <dt>{&info.name}</dt>
                <dd>
                    {type_of(info)}{quantized(quantization)}
                    <p class="users">
                        {for users.iter().map(|user| jump(user, &format!("→ {}", user.title)))}
                        if *user_count > users.len() {
                            <span class="quiet">{format!("and {} more", user_count - users.len())}</span>
                        }
                        if let Some(value) = value.filter(|_| side == 0) {
                            <button class="link" onclick={act.reform(move |_| Action::Look(value))}>{"Show values"}</button>
                        }
                        if *can_be_output && side == 0 {
                            <button class="link" onclick={act.reform(move |_| exposure.clone())}>
                                {"Make an output"}
                            </button>
                        }
                    </p>
                </dd>
            </div>
        }
    };
    let costs = Measure::ALL.into_iter().zip(detail.cost).filter(|(_, cost)| *cost > 0.0);
    let costs = costs.map(|(measure, cost)| pair(measure_name(measure), &figure(measure, cost)));
    html! {
        <>
            for diagnostic in &detail.diagnostics {
                <p class={classes!("note", severity_class(diagnostic.severity))}>{&diagnostic.message}</p>
            }
            {section("Attributes", detail.attributes.iter().map(|(name, value)| pair(name, value)).collect())}
            {section("Inputs", detail.inputs.iter().map(input).collect())}
            {section("Outputs", detail.outputs.iter().map(output).collect())}
            {section("Costs", costs.collect())}
            {for detail.parent.iter().map(|parent| jump(parent, &format!("In {}", parent.name)))}
        </>
    }
}

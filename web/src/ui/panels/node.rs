//! The selected node or group.

use tensorlathe_core::Device;
use tensorlathe_view::{Detail, Link, Measure, Operand, Outcome, Part, Trace};
use tensorlathe_web::questions::{FIRST_SIDE, GetDetail};
use yew::prelude::*;

use super::decision_tree::TreePanel;
use super::model::type_of;
use super::weight::WeightPanel;
use crate::bridge::{Session, use_answer};
use crate::state::{Action, Edit};
use crate::widgets::{figure, measure_name, pair, section, severity_class};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub selected: Vec<usize>,
    pub trace: Trace,
    /// Counts the times that groups were opened or closed.
    pub arrangement: usize,
    pub can_pin: bool,
    /// Whether the card shows its forms for editing, if the model can be edited.
    pub is_editing: Option<bool>,
    /// Draws those forms. It is there once their code has come.
    pub forms: Option<Callback<Detail, Html>>,
    /// The name of the node's model, if two are shown.
    pub model_name: Option<String>,
    pub act: Callback<Action>,
}

#[component]
pub fn NodePanel(props: &Props) -> Html {
    let Props { session, selected, arrangement, act, .. } = props;
    let question = match selected[..] {
        [item] => Some(GetDetail { item: Some(item) }),
        _ => None,
    };
    // A group's detail says whether it is open, so a rearrangement makes it stale as an edit does.
    let answer = use_answer(&Session { edition: session.edition + arrangement, ..session.clone() }, question);
    let detail = answer.as_ref().and_then(|answer| answer.detail.as_ref());
    let difference = answer.as_ref().and_then(|answer| answer.difference.as_ref());
    let side = session.side;
    html! {
        <section class="node" aria-label="Node">
            <button class="bare close" aria-label="Close" onclick={act.reform(move |_| Action::deselect(side))}>
                {"×"}
            </button>
            <div aria-live="polite">
                if let Some(name) = &props.model_name { <p class="quiet">{format!("In {name}")}</p> }
                if let Some(Detail { link, about, activation, .. }) = detail {
                    <h2>{&link.title}</h2>
                    if let Some(activation) = activation { <p class="about">{"Then "}<b>{activation}</b></p> }
                    if link.name != link.title { <p class="quiet">{&link.name}</p> }
                    <p class="about">{about.as_ref().unwrap_or(&link.note)}</p>
                } else {
                    <h2>{format!("{} selected", selected.len())}</h2>
                }
            </div>
            {props.actions(detail)}
            if let Some(difference) = difference {
                <div class="note warning">
                    <b>{format!("{:?}", difference.status)}</b>
                    for change in &difference.changes { <p>{change}</p> }
                </div>
            }
            if let Some(detail) = detail { {props.body(detail)} }
        </section>
    }
}

impl Props {
    /// Only the first model can be edited and run.
    fn is_of_first_model(&self) -> bool {
        self.session.side == FIRST_SIDE
    }

    fn can_edit(&self, detail: &Detail) -> bool {
        self.is_of_first_model() && detail.subject.is_some()
    }

    fn on_click(&self, action: Action) -> Callback<MouseEvent> {
        self.act.reform(move |_| action.clone())
    }

    fn actions(&self, detail: Option<&Detail>) -> Html {
        let side = self.session.side;
        let part = Part::Highlighted { selected: self.selected.clone(), trace: self.trace };
        let can_pin = self.can_pin && self.is_of_first_model();
        html! {
            <div class="actions">
                if let Some(Detail { link, is_open: Some(is_open), .. }) = detail {
                    <button onclick={self.on_click(Action::Toggle { side, item: link.item })}>
                        {if *is_open { "Close group" } else { "Open group" }}
                    </button>
                }
                if let Some(is_editing) = self.is_editing.filter(|_| detail.is_some_and(|detail| self.can_edit(detail))) {
                    <button aria-pressed={is_editing.to_string()} onclick={self.on_click(Action::ShowEditor(!is_editing))}>
                        {"Edit"}
                    </button>
                }
                {self.trace_button("Upstream", Trace::Upstream)}
                {self.trace_button("Downstream", Trace::Downstream)}
                if self.is_of_first_model() {
                    <button title="Cut the model down to what is highlighted" onclick={self.on_click(Action::Extract(part))}>
                        {"Extract"}
                    </button>
                }
                if let Some(detail) = detail.filter(|detail| can_pin && !detail.is_layer) {
                    for device in [Device::Cpu, Device::Gpu] { {self.pin_button(&detail.link, device)} }
                }
            </div>
        }
    }

    /// A second press ends the trace.
    fn trace_button(&self, label: &'static str, trace: Trace) -> Html {
        let is_pressed = self.trace == trace;
        let onclick = self.on_click(Action::Trace(if is_pressed { Trace::Neighbours } else { trace }));
        html! { <button aria-pressed={is_pressed.to_string()} {onclick}>{label}</button> }
    }

    fn pin_button(&self, node: &Link, device: Device) -> Html {
        let onclick = self.on_click(Action::Edit(Edit::Pin { name: node.name.clone(), device: Some(device) }));
        html! { <button {onclick}>{format!("Pin to {device}")}</button> }
    }

    fn jump_button(&self, link: &Link, text: &str) -> Html {
        let onclick = self.on_click(Action::Jump { side: self.session.side, item: link.item });
        html! { <button class="link" title={link.name.clone()} {onclick}>{text}</button> }
    }

    fn body(&self, detail: &Detail) -> Html {
        let forms = self.forms.as_ref().filter(|_| self.is_editing == Some(true) && self.can_edit(detail));
        let costs = Measure::ALL.into_iter().zip(detail.cost).filter(|&(_, cost)| cost > 0.0);
        let costs = costs.map(|(measure, cost)| pair(measure_name(measure), &figure(measure, cost)));
        html! {
            <>
                for diagnostic in &detail.diagnostics {
                    <p class={classes!("note", severity_class(diagnostic.severity))}>{&diagnostic.message}</p>
                }
                if detail.has_trees {
                    <TreePanel key={format!("{} {} {}", self.session.side, self.session.edition, detail.link.item)}
                        session={self.session.clone()} item={detail.link.item} />
                }
                if let Some(forms) = forms {
                    {forms.emit(detail.clone())}
                } else {
                    {section("Attributes", detail.attributes.iter().map(|(name, value)| pair(name, value)).collect())}
                    {section("Inputs", detail.inputs.iter().map(|input| self.input_row(input)).collect())}
                    {section("Outputs", detail.outputs.iter().map(|output| self.output_row(output)).collect())}
                    {section("Costs", costs.collect())}
                }
                if let Some(parent) = &detail.parent { {self.jump_button(parent, &format!("In {}", parent.name))} }
            </>
        }
    }

    fn input_row(&self, input: &Operand) -> Html {
        let Operand { info, quantization, from: producer, elements, weight, role, notes } = input;
        let name = match producer {
            Some(producer) => self.jump_button(producer, &info.name),
            None => html! { {&info.name} },
        };
        // The key gives each weight a panel of its own, which starts closed.
        let weight_panel = weight.map(|flow| {
            let key = format!("{} {flow}", self.session.side);
            html! { <WeightPanel {key} session={self.session.clone()} {flow} name={info.name.clone()} /> }
        });
        html! {
            <div class="stacked">
                <dt>{role_label(role.as_deref())}{name}</dt>
                <dd>
                    {info.type_text()}
                    {for elements.iter().map(|elements| format!(" = {elements}"))}
                    {quantization_note(quantization.as_deref())}
                    {further_notes(notes)}
                    {for weight_panel}
                </dd>
            </div>
        }
    }

    fn output_row(&self, output: &Outcome) -> Html {
        let Outcome {
            value,
            info,
            quantization,
            users: consumers,
            user_count: consumer_count,
            can_be_output,
            role,
            notes,
        } = output;
        html! {
            <div class="stacked">
                <dt>{role_label(role.as_deref())}{&info.name}</dt>
                <dd>
                    {type_of(info)}
                    {quantization_note(quantization.as_deref())}
                    {further_notes(notes)}
                    <p class="users">
                        for consumer in consumers { {self.jump_button(consumer, &format!("→ {}", consumer.title))} }
                        if *consumer_count > consumers.len() {
                            <span class="quiet">{format!("and {} more", consumer_count - consumers.len())}</span>
                        }
                        if self.is_of_first_model() {
                            if let Some(tensor) = *value {
                                <button class="link" onclick={self.on_click(Action::LookAt { tensor })}>
                                    {"Show values"}
                                </button>
                            }
                            if *can_be_output {
                                <button class="link"
                                    onclick={self.on_click(Action::Edit(Edit::AddOutput(info.name.clone())))}>
                                    {"Make an output"}
                                </button>
                            }
                        }
                    </p>
                </dd>
            </div>
        }
    }
}

fn role_label(role: Option<&str>) -> Html {
    html! { if let Some(role) = role { <b class="role">{role}</b>{" "} } }
}

fn quantization_note(quantization: Option<&str>) -> Html {
    html! { if let Some(text) = quantization { <p class="quiet">{"Quantized: "}{text}</p> } }
}

fn further_notes(notes: &[(String, String)]) -> Html {
    html! {
        if !notes.is_empty() {
            <details class="further">
                <summary>{"More"}</summary>
                <dl>for (name, value) in notes { <div class="stacked"><dt>{name}</dt><dd>{value}</dd></div> }</dl>
            </details>
        }
    }
}

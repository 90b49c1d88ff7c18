//! The forms in the card of a node, an input or an output.

use serde_json::json;
use tensorlathe_core::DType;
use tensorlathe_view::{Detail, Operand, Outcome, Subject};
use tensorlathe_web::edit_requests::{AttributeForm, Choices, DescribeNode, NodeForm};
use yew::prelude::*;

use super::fields::{
    Editing, Field, attribute, form, numbers, or_null, row, suggestions, use_choices, use_lasting_answer, with_choices,
};
use super::insert::{Insertion, OPS, TENSORS};
use super::model::order_buttons;
use crate::bridge::{Shared, use_scoped};
use crate::panels::{input_row, type_of};
use crate::state::Action;
use crate::widgets::{MOST_ROWS, drop_down};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub editing: Editing,
    pub detail: Detail,
}

#[component]
pub fn CardEditor(Props { editing, detail }: &Props) -> Html {
    let forms = |choices: Shared<Choices>| {
        let card = Card { editing: editing.clone(), detail: detail.clone(), choices: choices.clone() };
        html! {
            <>
                {match detail.subject {
                    Some(Subject::Input) => html! { <InputForms ..card /> },
                    Some(Subject::Output) => card.output_forms(),
                    _ => html! { <NodeForms ..card /> },
                }}
                <Suggestions {choices} />
            </>
        }
    };
    let choices = use_choices(&editing.session);
    html! { <div class="editor">{with_choices(choices, forms)}</div> }
}

#[derive(PartialEq, Properties)]
struct SuggestionsProps {
    choices: Shared<Choices>,
}

/// These lists are long, and so are not drawn again with the card.
#[component]
fn Suggestions(SuggestionsProps { choices }: &SuggestionsProps) -> Html {
    html! { <>{suggestions(OPS, &choices.ops)}{suggestions(TENSORS, &choices.tensors)}</> }
}

#[derive(PartialEq, Properties)]
struct Card {
    editing: Editing,
    detail: Detail,
    choices: Shared<Choices>,
}

#[component]
fn InputForms(card: &Card) -> Html {
    let Card { editing, detail, .. } = card;
    let name = detail.link.name.clone();
    let (shape_error, on_shape_error) = use_scoped::<_, Option<String>>((name.clone(), editing.session.clone()));
    let (constant, on_constant) = use_scoped::<_, String>(name.clone());
    let Some(input) = editing.overview.report.inputs.iter().find(|input| input.name == name) else { return html! {} };

    let types = DType::NUMERIC.map(|dtype| (dtype.name().to_string(), dtype.name()));
    let types = [("choose a type".into(), "")].into_iter().chain(types).collect();
    let on_cast = editing.on_edit().reform({
        let name = name.clone();
        move |dtype| json!({ "edit": "set_type", "input": name, "dtype": dtype, "cast": true })
    });
    let constant_edit = {
        let name = name.clone();
        move |value| json!({ "edit": "make_constant", "input": name, "value": value })
    };
    let edit = numbers(&constant).map(&constant_edit);
    let value_field =
        Field::new("Value of the constant", &constant).or_else("a number, or a list").in_form(on_constant);
    let title = format!("Make {name} a constant from .npy");
    let picker = editing.picker("From .npy…", title, ".npy", move |file| constant_edit(file.into()));
    html! {
        <>
            <h3>{"Name, type and shape"}</h3>
            <dl><div class="stacked">{input_row(input, &editing.act.reform(Action::Edit), on_shape_error)}</div></dl>
            if let Some(error) = shape_error { <p class="note error" role="alert">{error}</p> }
            {row("or cast from", drop_down("Take another type, and cast it".into(), types, &"", on_cast))}
            <Insertion editing={editing.clone()} after={name} />
            <h3>{"As a constant"}</h3>
            {form("Make it a constant", edit, editing.on_edit(), row("value", value_field), picker)}
        </>
    }
}

#[component]
fn NodeForms(card: &Card) -> Html {
    let Card { editing, detail, .. } = card;
    let position = if let Some(Subject::Node(position)) = detail.subject { position } else { 0 };
    let reply = use_lasting_answer(&editing.session, position, |position| DescribeNode { position });
    let (new_attribute, on_new_attribute) = use_scoped::<_, String>((position, editing.session.clone()));
    let Some(Ok(node)) = reply else { return html! {} };
    let name = detail.link.name.clone();
    let rename = move |to| json!({ "edit": "rename_node", "node": name, "to": to });
    let attributes = card.attribute_rows(&node);
    html! {
        <>
            if card.offers("rename_node") {
                {row("name", editing.field(Field::new("Name of the node", &detail.link.name), rename))}
            }
            if !attributes.is_empty() || node.op.is_none() { <h3>{"Attributes"}</h3> }
            {for attributes}
            // Nothing tells which attributes an unknown op may have.
            if node.op.is_none() {
                <div class="setting">
                    {Field::new("Name of a new attribute", &new_attribute).or_else("another").in_form(on_new_attribute)}
                    {Field::new("Value of a new attribute", "").or_else("value").view(card.on_attribute(new_attribute.trim()))}
                </div>
            }
            <h3>{"Inputs"}</h3>
            {for card.operand_rows(&node)}
            <h3>{"Outputs"}</h3>
            {for detail.outputs.iter().map(|output| card.result_rows(output))}
            <h3>{"Remove"}</h3>
            <div class="actions">{for card.removal_buttons(&node)}</div>
        </>
    }
}

impl Card {
    fn offers(&self, kind: &str) -> bool {
        self.choices.kinds.iter().any(|other| other == kind)
    }

    fn output_forms(&self) -> Html {
        let name = &self.detail.link.name;
        let outputs = &self.editing.overview.report.outputs;
        let Some(position) = outputs.iter().position(|output| output.name == *name) else { return html! {} };
        html! {
            <>
                {row("name", self.editing.name_field(name))}
                <p class="quiet">{type_of(&outputs[position])}</p>
                if outputs.len() > 1 {
                    <div class="actions">
                        {order_buttons(&self.editing, position)}
                        {self.editing.button("Remove the output", None, json!({ "edit": "remove_output", "output": name }))}
                    </div>
                }
                <Insertion editing={self.editing.clone()} after={name.clone()} />
            </>
        }
    }

    /// An empty text removes the attribute.
    fn on_attribute(&self, attribute: &str) -> Callback<String> {
        let node = self.detail.link.name.clone();
        let attribute = attribute.to_string();
        self.editing.on_edit().reform(move |text| {
            json!({ "edit": "set_attribute", "node": node, "attribute": attribute, "value": or_null(text) })
        })
    }

    /// The attributes that the op can have, or for an unknown op those that the node has.
    fn attribute_rows(&self, node: &NodeForm) -> Vec<Html> {
        let control =
            |form: &AttributeForm, value: &str| attribute(form, value, self.on_attribute(&form.name), Field::view);
        let Some(op) = &node.op else {
            let row_of = |(name, value): &(String, String)| {
                control(
                    &AttributeForm { name: name.clone(), kind: "any".into(), choices: vec![], is_required: false },
                    value,
                )
            };
            return node.attributes.iter().map(row_of).collect();
        };
        let row_of = |form: &AttributeForm| match node.attributes.iter().find(|(name, _)| *name == form.name) {
            Some((_, value)) => Some(control(form, value)),
            // An empty field would say that it is not set.
            None if form.kind == "other" || self.detail.attributes.iter().any(|(name, _)| *name == form.name) => None,
            None => Some(control(form, "")),
        };
        op.attributes.iter().filter_map(row_of).collect()
    }

    fn operand_named(&self, tensor: &str) -> Option<&Operand> {
        self.detail.inputs.iter().find(|input| input.info.name == tensor)
    }

    /// A row for each operand, and for each further one that the op may take.
    fn operand_rows(&self, node: &NodeForm) -> Vec<Html> {
        let forms = node.op.as_ref().map_or(&[][..], |op| &op.operands);
        let takes_more = node.op.is_none() || forms.last().is_some_and(|last| last.is_repeated);
        let count = forms.len().max(node.operands.len() + usize::from(takes_more));
        let row_at = |position: usize| {
            let tensor = node.operands.get(position).and_then(Option::as_deref).unwrap_or_default();
            let operand = self.operand_named(tensor);
            let role = operand.and_then(|operand| operand.role.clone());
            let role = role.or_else(|| forms.get(position).map(|form| form.name.clone()));
            let name = self.detail.link.name.clone();
            let rewire =
                move |text| json!({ "edit": "rewire", "node": name, "operand": position, "tensor": or_null(text) });
            let field = Field::new(format!("Operand {position}"), tensor).or_else("left out").among(TENSORS);
            html! {
                <div class="operand">
                    {row(&role.unwrap_or_else(|| position.to_string()), self.editing.field(field, rewire))}
                    if let Some(operand) = operand {
                        <p class="quiet">
                            {operand.info.type_text()}{for operand.elements.iter().map(|elements| format!(" = {elements}"))}
                        </p>
                        if operand.weight.is_some() { <WeightForms editing={self.editing.clone()} name={tensor.to_string()} /> }
                    }
                </div>
            }
        };
        (0..count).take(MOST_ROWS).map(row_at).collect()
    }

    fn result_rows(&self, output: &Outcome) -> Html {
        let name = &output.info.name;
        let addition = json!({ "edit": "add_output", "tensor": name });
        html! {
            if !name.is_empty() {
                <div class="operand">
                    {row(output.role.as_deref().unwrap_or("name"), self.editing.name_field(name))}
                    <div class="quiet">{type_of(&output.info)}</div>
                    if output.can_be_output { <div class="actions">{self.editing.button("Make an output", None, addition)}</div> }
                    <Insertion editing={self.editing.clone()} after={name.clone()} />
                </div>
            }
        }
    }

    /// What used the node's result gets one of its operands instead. That is seldom a weight.
    fn removal_buttons(&self, node: &NodeForm) -> Vec<Html> {
        let removal = |operand: Option<usize>| json!({ "edit": "remove_node", "node": self.detail.link.name, "operand": operand });
        let operands =
            node.operands.iter().enumerate().filter_map(|(position, tensor)| Some((position, tensor.as_ref()?)));
        let is_computed =
            |(_, tensor): &(usize, &String)| self.operand_named(tensor).is_none_or(|operand| operand.weight.is_none());
        match operands.filter(is_computed).collect::<Vec<_>>()[..] {
            [] | [_] => vec![self.editing.button("Remove the node", None, removal(None))],
            ref several => several
                .iter()
                .map(|&(position, tensor)| {
                    self.editing.button(&format!("Remove it, and pass on {tensor}"), None, removal(Some(position)))
                })
                .collect(),
        }
    }
}

#[derive(PartialEq, Properties)]
struct WeightProps {
    editing: Editing,
    name: String,
}

#[component]
fn WeightForms(WeightProps { editing, name }: &WeightProps) -> Html {
    let (values, on_values) = use_scoped::<_, String>((name.clone(), editing.session.clone()));
    let replacement = {
        let name = name.clone();
        move |value| json!({ "edit": "replace_weight", "weight": name, "value": value })
    };
    let edit = numbers(&values).map(&replacement);
    let field = Field::new(format!("New values of {name}"), &values).or_else("a number, or a list").in_form(on_values);
    let title = format!("Replace {name} from .npy");
    let picker = editing.picker("Replace from .npy…", title, ".npy", move |file| replacement(file.into()));
    let as_input = json!({ "edit": "make_input", "tensor": name });
    html! {
        <>
            <div class="actions">{picker}{editing.button("Make an input", Some(format!("Make an input: {name}")), as_input)}</div>
            <details class="further">
                <summary>{"Rename it, or type its values"}</summary>
                {row("name", editing.name_field(name))}
                {form("Replace", edit, editing.on_edit(), row("values", field), html! {})}
            </details>
        </>
    }
}

//! The form that inserts one of the format's ops after a tensor.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tensorlathe_web::edit_requests::{AttributeForm, DescribeOp, OpForm, OperandForm};
use yew::prelude::*;

use super::fields::{Editing, Field, attribute, form, numbers, or_null, row, use_lasting_answer};
use crate::bridge::use_scoped;

/// The ids of the lists that a card suggests from.
pub const OPS: &str = "ops";
pub const TENSORS: &str = "tensors";

#[derive(PartialEq, Properties)]
pub struct Props {
    pub editing: Editing,
    pub after: String,
}

/// What has been typed for an op.
#[derive(Clone, Default)]
struct Draft {
    /// By position. The first operand is the tensor that the op comes after.
    operands: BTreeMap<usize, String>,
    attributes: BTreeMap<String, String>,
}

impl Draft {
    fn operand(&self, position: usize) -> &str {
        self.operands.get(&position).map_or("", |text| text.trim())
    }

    /// The operands to ask for. One that can be repeated is asked for once more than it is given.
    fn further_operands<'a>(&self, op: &'a OpForm) -> Vec<(usize, &'a OperandForm)> {
        let mut operands: Vec<_> = op.operands.iter().enumerate().skip(1).collect();
        if let Some(last) = op.operands.last().filter(|last| last.is_repeated) {
            let given =
                self.operands.keys().rfind(|&&position| !self.operand(position).is_empty()).map_or(0, |&last| last);
            operands.extend((op.operands.len()..=given + 1).map(|position| (position, last)));
        }
        operands
    }

    fn edit(&self, op: &OpForm, after: &str) -> Value {
        let operand = |(position, _)| match numbers(self.operand(position)) {
            Some(constant) => json!({ "constant": constant }),
            None => or_null(self.operand(position).trim_matches('"').into()),
        };
        let mut operands: Vec<Value> = self.further_operands(op).into_iter().map(operand).collect();
        while operands.pop_if(|last| last.is_null()).is_some() {}
        let attributes: BTreeMap<_, _> = self.attributes.iter().filter(|(_, text)| !text.trim().is_empty()).collect();
        json!({ "edit": "insert", "op": op.name, "after": after, "operands": operands, "attributes": attributes })
    }
}

#[component]
pub fn Insertion(Props { editing, after }: &Props) -> Html {
    // The form closes once the model has changed, and keeps what was typed if the edit is refused.
    let (is_open, on_open) = use_scoped::<_, bool>((after.clone(), editing.session.clone()));
    html! {
        <>
            <div class="actions">
                <button aria-expanded={is_open.to_string()} aria-label={format!("Insert an op after it: {after}")}
                    onclick={on_open.reform(move |_| !is_open)}>{"Insert an op after it"}</button>
            </div>
            if is_open { <InsertionForm editing={editing.clone()} after={after.clone()} /> }
        </>
    }
}

#[component]
fn InsertionForm(Props { editing, after }: &Props) -> Html {
    let (typed_name, on_name) = use_scoped::<_, String>(());
    let name = typed_name.trim().to_string();
    let (draft, on_draft) = use_scoped::<_, Draft>(name.clone());
    let reply = use_lasting_answer(&editing.session, name.clone(), |name| DescribeOp { name }).and_then(Result::ok);
    let op = reply.as_deref().and_then(Option::as_ref);

    let operand_row = |(position, operand): (usize, &OperandForm)| {
        let value = draft.operands.get(&position).map_or("", String::as_str);
        let placeholder = if operand.is_optional { "left out" } else { "a tensor, or numbers" };
        let field = Field::new(format!("Operand {position} of the new op"), value).or_else(placeholder).among(TENSORS);
        let draft = draft.clone();
        let on_text = on_draft.reform(move |text| {
            let mut draft = draft.clone();
            draft.operands.insert(position, text);
            draft
        });
        row(&operand.name, field.in_form(on_text))
    };
    let attribute_row = |form: &AttributeForm| {
        let value = draft.attributes.get(&form.name).map_or("", String::as_str);
        let draft = draft.clone();
        let name = form.name.clone();
        let on_text = on_draft.reform(move |text| {
            let mut draft = draft.clone();
            draft.attributes.insert(name.clone(), text);
            draft
        });
        attribute(form, value, on_text, Field::in_form)
    };
    let fields = html! {
        <>
            {row("op", Field::new("Op to insert", &typed_name).or_else("type to search").among(OPS).in_form(on_name))}
            if let Some(op) = op {
                {for draft.further_operands(op).into_iter().map(operand_row)}
                {for op.attributes.iter().filter(|form| form.kind != "other").map(attribute_row)}
            } else if !name.is_empty() {
                <p class="quiet">{"Choose one of the ops that are suggested."}</p>
            }
        </>
    };
    html! { <div class="inset">{form("Insert", op.map(|op| draft.edit(op, after)), editing.on_edit(), fields, html! {})}</div> }
}

//! The forms in the Model tab, for edits of the model as a whole.

use serde_json::{Map, Value, json};
use tensorlathe_web::edit_requests::Choices;
use yew::prelude::*;

use super::fields::{Editing, Field, form, names, row, suggestions, use_choices, with_choices};
use crate::bridge::{Shared, use_scoped};
use crate::state::targets;
use crate::widgets::{MOST_ROWS, brief};

/// The ids of the lists that the forms suggest from.
const TENSORS: &str = "model-tensors";
const KEYS: &str = "metadata-keys";

#[component]
pub fn ModelEditor(editing: &Editing) -> Html {
    let forms = |choices: Shared<Choices>| {
        let offers = |kind: &str| choices.kinds.iter().any(|other| other == kind);
        html! {
            <>
                <p class="quiet">{"To edit a node, an input or a weight, click it in the graph. Save lists your edits."}</p>
                {batch(editing)}
                {outputs(editing, offers("reorder_outputs"))}
                <Cutting ..editing.clone() />
                if offers("set_metadata") { <Metadata ..editing.clone() /> }
                {storage(editing, &offers)}
                if offers("join") { <Joining ..editing.clone() /> }
                {suggestions(TENSORS, &choices.tensors)}
            </>
        }
    };
    with_choices(use_choices(&editing.session), forms)
}

fn batch(editing: &Editing) -> Html {
    let inputs = &editing.overview.report.inputs;
    let mut sizes = inputs.iter().filter_map(|input| input.shape.as_ref()?.first());
    let shared = sizes.next().filter(|&first| sizes.all(|size| size == first));
    let field =
        Field::new("Batch size", &shared.map(ToString::to_string).unwrap_or_default()).or_else("a number, or a name");
    let edit = |text: String| json!({ "edit": "set_batch", "size": text.parse::<i64>().map_or(Value::from(text), Value::from) });
    html! {
        <>
            <h3>{"Batch"}</h3>
            {row("size", editing.field(field, edit))}
            <p class="quiet">{"It is the first size of every input. A name frees it, and the reshapes inside follow."}</p>
        </>
    }
}

/// Buttons that move the output at `position` by one place.
pub fn order_buttons(editing: &Editing, position: usize) -> Html {
    let outputs = &editing.overview.report.outputs;
    let button = |text: &str, other: Option<usize>| {
        let mut order: Vec<&str> = outputs.iter().map(|output| output.name.as_str()).collect();
        let title = format!("{text}: {}", order[position]);
        let Some(other) = other.filter(|&other| other < order.len()) else {
            return html! { <button aria-label={title} disabled=true>{text}</button> };
        };
        order.swap(position, other);
        editing.button(text, Some(title), json!({ "edit": "reorder_outputs", "outputs": order }))
    };
    html! { <>{button("Earlier", position.checked_sub(1))}{button("Later", Some(position + 1))}</> }
}

fn outputs(editing: &Editing, can_reorder: bool) -> Html {
    let outputs = &editing.overview.report.outputs;
    let field = Field::new("Tensor to add as an output", "").or_else("a tensor").among(TENSORS);
    html! {
        <>
            <h3>{"Outputs"}</h3>
            if can_reorder && outputs.len() > 1 {
                <ol class="ordered">
                    for (position, output) in outputs.iter().enumerate().take(MOST_ROWS) {
                        <li>{brief(&output.name)}<div class="actions">{order_buttons(editing, position)}</div></li>
                    }
                </ol>
            }
            {row("add", editing.field(field, |tensor| json!({ "edit": "add_output", "tensor": tensor })))}
        </>
    }
}

#[component]
fn Cutting(editing: &Editing) -> Html {
    let (starts, on_starts) = use_scoped::<_, String>(editing.session.clone());
    let (ends, on_ends) = use_scoped::<_, String>(editing.session.clone());
    let is_complete = !(names(&starts).is_empty() && names(&ends).is_empty());
    let edit = is_complete.then(|| json!({ "edit": "cut", "inputs": names(&starts), "outputs": names(&ends) }));
    let fields = html! {
        <>
            {row("from", Field::new("Cut from the tensors", &starts).or_else("the inputs").among(TENSORS).in_form(on_starts))}
            {row("to", Field::new("Cut to the tensors", &ends).or_else("the outputs").among(TENSORS).in_form(on_ends))}
        </>
    };
    html! { <><h3>{"Cut a part out"}</h3>{form("Cut", edit, editing.on_edit(), fields, html! {})}</> }
}

#[component]
fn Metadata(editing: &Editing) -> Html {
    let metadata = &editing.overview.report.metadata;
    let (key, on_key) = use_scoped::<_, String>(editing.session.clone());
    let (typed_value, on_value) = use_scoped::<_, Option<String>>((editing.session.clone(), key.clone()));
    let value = typed_value.or_else(|| metadata.get(&key).cloned()).unwrap_or_default();
    let setting = |value: Option<&String>| json!({ "edit": "set_metadata", "key": key, "value": value });
    let fields = html! {
        <>
            {row("key", Field::new("Key of the metadata", &key).among(KEYS).in_form(on_key))}
            {row("value", Field::new("Value of the metadata", &value).in_form(on_value.reform(Some)))}
            {suggestions(KEYS, metadata.keys())}
        </>
    };
    let removal = html! { if metadata.contains_key(&key) { {editing.button("Remove the key", None, setting(None))} } };
    let edit = (!key.is_empty()).then(|| setting(Some(&value)));
    html! { <><h3>{"Metadata"}</h3>{form("Set", edit, editing.on_edit(), fields, removal)}</> }
}

fn storage(editing: &Editing, offers: &dyn Fn(&str) -> bool) -> Html {
    let mut buttons = Vec::new();
    if offers("store_shapes") {
        buttons.push(editing.button("Store the inferred shapes", None, json!({ "edit": "store_shapes" })));
    }
    if offers("move_weights") {
        buttons.push(editing.button("Move the weights out", None, json!({ "edit": "move_weights", "to": "outside" })));
        buttons.push(editing.button("Move the weights in", None, json!({ "edit": "move_weights", "to": "inside" })));
    }
    html! {
        if !buttons.is_empty() {
            <h3>{"What the file holds"}</h3>
            <div class="actions">{for buttons}</div>
        }
    }
}

#[component]
fn Joining(editing: &Editing) -> Html {
    let (typed_wires, on_wires) = use_scoped::<_, String>(editing.session.clone());
    // A wire with no `=` joins an output to the input of the same name.
    let wire = |text: &str| {
        let (output, input) = text.split_once('=').unwrap_or((text, text));
        (output.trim().to_string(), Value::from(input.trim()))
    };
    let wires: Map<String, Value> = names(&typed_wires).into_iter().map(wire).collect();
    let listing = targets::listing_of(&editing.overview, editing.overview.report.format);
    let extension = format!(".{}", listing.map_or("", |listing| &listing.extension));
    let edit = move |model| json!({ "edit": "join", "model": model, "wires": wires });
    html! {
        <>
            <h3>{"Join another model after this one"}</h3>
            {row("wires", Field::new("Wires to the other model", &typed_wires).or_else("in order, or output=input, …").in_form(on_wires))}
            <div class="actions">{editing.picker("Choose the model…", "Choose the model to join".into(), &extension, edit)}</div>
        </>
    }
}

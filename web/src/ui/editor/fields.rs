//! The controls that forms for editing are made of. Each gives its edit as the JSON that a saved list has.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::Value;
use tensorlathe_web::FileEntries;
use tensorlathe_web::edit_requests::{AttributeForm, Change, Choices, GetChoices};
use tensorlathe_web::requests::{Open, Overview, Request};
use yew::prelude::*;

use super::making::adding;
use crate::bridge::{Incidental, Reply, Session, Shared, files, use_reply};
use crate::state::{Action, Edit};
use crate::widgets::{EditField, drop_down, typed};

/// The model that is being edited.
#[derive(Clone, PartialEq, Properties)]
pub struct Editing {
    pub session: Session,
    pub opening: Open,
    pub overview: Rc<Overview>,
    pub act: Callback<Action>,
}

impl Editing {
    pub fn on_change(&self) -> Callback<Change> {
        self.act.reform(|change| Action::Edit(Edit::File(change)))
    }

    pub fn on_edit(&self) -> Callback<Value> {
        self.on_change().reform(|edit| adding(&edit))
    }

    /// `title` tells it from other buttons with the same text.
    pub fn button(&self, text: &str, title: Option<String>, edit: Value) -> Html {
        html! { <button type="button" aria-label={title} onclick={self.on_edit().reform(move |_| edit.clone())}>{text}</button> }
    }

    /// A field that makes an edit of what is entered in it.
    pub fn field(&self, field: Field, edit_of: impl Fn(String) -> Value + 'static) -> Html {
        field.view(self.on_edit().reform(edit_of))
    }

    /// A field for a tensor's name.
    pub fn name_field(&self, name: &str) -> Html {
        let old_name = name.to_string();
        let on_name = self.on_change().reform(move |new_name| Change::Rename { name: old_name.clone(), new_name });
        Field::new(format!("Name of the tensor {name}"), name).view(on_name)
    }

    /// A button that picks files. `edit_of` is given the name of the first that has the `extension`.
    pub fn picker(
        &self,
        text: &str,
        title: String,
        extension: &str,
        edit_of: impl Fn(String) -> Value + 'static,
    ) -> Html {
        let wanted = extension.to_string();
        let on_files = self.on_change().reform(move |picked: FileEntries| {
            let paths: Vec<String> = picked.entries().iter().map(files::path_of).collect();
            let path = paths.iter().find(|path| path.ends_with(&wanted)).or(paths.first());
            Change::Add { json: edit_of(path.cloned().unwrap_or_default()).to_string(), files: Some(picked) }
        });
        // Only a model has side files.
        let is_array = extension == ".npy";
        html! {
            <label class="button">
                {text}
                <input type="file" aria-label={title} accept={is_array.then_some(".npy")} multiple={!is_array}
                    onchange={files::on_pick(files::once_gathered(on_files))} />
            </label>
        }
    }
}

/// A field for one line, which is entered with Enter or by leaving it.
pub struct Field {
    label: String,
    value: String,
    placeholder: Option<AttrValue>,
    list: Option<AttrValue>,
}

impl Field {
    pub fn new(label: impl Into<String>, value: &str) -> Self {
        Self { label: label.into(), value: value.into(), placeholder: None, list: None }
    }

    pub fn or_else(self, placeholder: impl Into<AttrValue>) -> Self {
        Self { placeholder: Some(placeholder.into()), ..self }
    }

    /// It suggests what [`suggestions`] lists under this id.
    pub fn among(self, list: &'static str) -> Self {
        Self { list: Some(list.into()), ..self }
    }

    pub fn view(self, on_text: Callback<String>) -> Html {
        let Self { label, value, placeholder, list } = self;
        let onchange = on_text.reform(|event: Event| typed(&event).trim().to_string());
        html! { <EditField {label} {value} {placeholder} {list} {onchange} /> }
    }

    /// The field as a part of a form, which hears of each key, and is carried out by a button.
    pub fn in_form(self, on_text: Callback<String>) -> Html {
        let Self { label, value, placeholder, list } = self;
        let oninput = on_text.reform(|event: InputEvent| typed(&event));
        html! { <input aria-label={label} {value} {placeholder} {list} spellcheck="false" {oninput} /> }
    }
}

pub fn suggestions<'a>(id: &'static str, names: impl IntoIterator<Item = &'a String>) -> Html {
    html! { <datalist {id}>for name in names { <option value={name.clone()} /> }</datalist> }
}

/// A control after its name. The control has a label of its own for screen readers.
pub fn row(name: &str, control: Html) -> Html {
    html! { <div class="setting"><span>{name}</span>{control}</div> }
}

/// A form whose button, or Enter in any of its fields, makes the edit. Without an edit it is not complete yet.
pub fn form(label: &'static str, edit: Option<Value>, on_edit: Callback<Value>, fields: Html, further: Html) -> Html {
    let disabled = edit.is_none();
    let onsubmit = move |event: SubmitEvent| {
        event.prevent_default();
        if let Some(edit) = &edit {
            on_edit.emit(edit.clone());
        }
    };
    html! {
        <form class="fields" {onsubmit}>
            {fields}
            <div class="actions"><button type="submit" {disabled}>{label}</button>{further}</div>
        </form>
    }
}

/// The control for an attribute: a list if it is one of a few words, and else `as_field`. An empty text is no value.
pub fn attribute(
    form: &AttributeForm,
    value: &str,
    on_text: Callback<String>,
    as_field: fn(Field, Callback<String>) -> Html,
) -> Html {
    let label = format!("Attribute {}", form.name);
    let absence = if form.is_required { "required" } else { "not set" };
    let mut words = if form.kind == "bool" { vec!["false".into(), "true".into()] } else { form.choices.clone() };
    if words.is_empty() {
        return row(
            &form.name,
            as_field(Field::new(label, value).or_else(format!("{absence} ({})", form.kind)), on_text),
        );
    }
    if !value.is_empty() && !words.iter().any(|word| word == value) {
        words.push(value.into());
    }
    let choices =
        [(absence.into(), String::new())].into_iter().chain(words.into_iter().map(|word| (word.clone(), word)));
    row(&form.name, drop_down(label.into(), choices.collect(), &value.to_string(), on_text))
}

/// A text for an edit, in which an empty one is `null`.
pub fn or_null(text: String) -> Value {
    if text.is_empty() { Value::Null } else { text.into() }
}

/// The number or the list of numbers that a text is, with or without its brackets.
pub fn numbers(text: &str) -> Option<Value> {
    let value: Value = serde_json::from_str(text).or_else(|_| serde_json::from_str(&format!("[{text}]"))).ok()?;
    (!text.trim().is_empty() && (value.is_number() || value.is_boolean() || value.is_array())).then_some(value)
}

/// The names in a text, with commas between them.
pub fn names(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
}

/// The engine's answer to `request`, about the model as it is. The last answer stays until the next has come, so that
/// a form keeps its focus through an edit. It is dropped at once if `subject` changes.
#[hook]
pub fn use_lasting_answer<Subject, R>(
    session: &Session,
    subject: Subject,
    request: fn(Subject) -> R,
) -> Option<Reply<R::Answer>>
where
    Subject: Clone + PartialEq + 'static,
    R: Request + 'static,
{
    let key = (session.clone(), subject.clone(), Incidental(request));
    let reply = use_reply(Some(key), |(session, subject, request)| {
        Box::pin(async move { session.client.ask(&request.0(subject)).await })
    });
    let last = use_memo(subject, |_| RefCell::new(None));
    if reply.is_some() {
        last.replace(reply);
    }
    last.borrow().clone()
}

/// What the model's edits can be and can name.
#[hook]
pub fn use_choices(session: &Session) -> Option<Reply<Choices>> {
    use_lasting_answer(session, (), |()| GetChoices)
}

/// `forms` once the choices have come, or why the file cannot be edited.
pub fn with_choices(choices: Option<Reply<Choices>>, forms: impl FnOnce(Shared<Choices>) -> Html) -> Html {
    match choices {
        Some(Ok(choices)) => forms(choices),
        Some(Err(error)) => html! { <p class="note error" role="alert">{error}</p> },
        None => html! { <p class="quiet" role="status">{"Reading the file…"}</p> },
    }
}

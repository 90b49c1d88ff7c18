//! Keys that work wherever the focus is, unless text is being typed.

use gloo_events::{EventListener, EventListenerOptions};
use wasm_bindgen::JsCast;
use web_sys::{HtmlElement, HtmlInputElement};
use yew::prelude::*;

use crate::state::{Action, Step};

/// Handles a key that is pressed within the workspace.
pub fn on_key(search_field: NodeRef, act: Callback<Action>) -> Callback<KeyboardEvent> {
    Callback::from(move |event: KeyboardEvent| {
        let field = event.composed_path().get(0).dyn_into::<HtmlInputElement>().ok();
        let text_field = field.filter(|field| !matches!(field.type_().as_str(), "checkbox" | "radio" | "file"));
        // A field with text that is not entered yet undoes its own typing.
        let is_being_typed_in =
            |field: &HtmlInputElement| !field.has_attribute("data-settled") && !field.value().is_empty();
        let is_command = event.ctrl_key() || event.meta_key();
        let can_step = is_command && !text_field.as_ref().is_some_and(is_being_typed_in);
        match event.key().to_ascii_lowercase().as_str() {
            "/" if !is_command && text_field.is_none() => {
                if let Some(field) = search_field.cast::<HtmlElement>() {
                    field.focus().ok();
                }
            }
            "z" if can_step => act.emit(Action::Step(if event.shift_key() { Step::Redo } else { Step::Undo })),
            "y" if can_step => act.emit(Action::Step(Step::Redo)),
            _ => return,
        }
        event.prevent_default();
    })
}

/// On the site's page, hears the keys that are pressed outside the workspace too. Another's page keeps its keys.
pub fn listen_to_page(on_key: Callback<KeyboardEvent>) -> Option<EventListener> {
    let document = web_sys::window()?.document()?;
    document.query_selector("tensor-lathe[data-page]").ok()??;
    let listener = move |event: &Event| {
        if let Some(event) = event.dyn_ref::<KeyboardEvent>().filter(|event| !event.default_prevented()) {
            on_key.emit(event.clone());
        }
    };
    Some(EventListener::new_with_options(
        &document,
        "keydown",
        EventListenerOptions::enable_prevent_default(),
        listener,
    ))
}

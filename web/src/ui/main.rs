//! The page's UI. It holds no model: it asks an engine in a worker, and shows the plain data that comes back.
//!
//! Each folder uses only those below it in this list:
//!
//! - `app` and `welcome` are the frame of the page, and what it shows before a model is open.
//! - `checkpoint` is the page for weights without a graph.
//! - `workspace` holds the state of an open model, and carries out the user's actions.
//! - `editor` has the forms that edit a model's own file, and the Save tab.
//! - `panels` and `graph` show that state, and emit actions.
//! - `state` has those actions, the history of edits, and the list of targets.
//! - `widgets` has the controls that panels share.
//! - `bridge` reaches the engine, the user's files and the element around the UI.

mod app;
mod bridge;
mod checkpoint;
mod editor;
mod graph;
mod panels;
mod state;
mod welcome;
mod widgets;
mod workspace;

use js_sys::{Function, Promise};
use tensorlathe_web::FileEntries;
use wasm_bindgen::prelude::*;

use crate::app::{App, Message, Props, ScriptLoad};

/// `js/element.js` calls [`mount`], so there is nothing to start here.
fn main() {}

/// The UI inside one element.
#[wasm_bindgen]
pub struct Mounted(yew::AppHandle<App>);

/// `listener` takes each event's type and detail.
#[wasm_bindgen]
pub fn mount(root: web_sys::Element, listener: Function) -> Mounted {
    Mounted(yew::Renderer::with_root_and_props(root, Props { listener }).render())
}

#[wasm_bindgen]
impl Mounted {
    pub fn open(&self, files: Promise, options: JsValue, resolve: Function, reject: Function) {
        self.0.send_message(Message::OpenForScript { files, options, load: ScriptLoad { resolve, reject } });
    }

    pub fn configure(&self, theme: Option<String>, panels: Option<String>) {
        self.0.send_message(Message::Configure { theme, panels });
    }

    pub fn select(&self, name: String) {
        self.0.send_message(Message::Select { name });
    }

    /// The listener then hears `edited` or `error`.
    pub fn edit(&self, json: String, files: JsValue) {
        self.0.send_message(Message::Edit { json, files: files.is_object().then_some(FileEntries(files)) });
    }

    /// Closes the model, and ends the workers. One that is in use starts a new one.
    pub fn reset(&self, is_in_use: bool) {
        self.0.send_message(Message::Reset { is_in_use });
    }
}

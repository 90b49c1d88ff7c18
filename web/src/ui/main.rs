//! The page's UI. It holds no model: it asks an engine in a worker, and shows the plain data that comes back.

mod app;
mod bridge;
mod edits;
mod graph;
mod host;
mod panels;
mod search;
mod session;
mod toolbar;
mod welcome;
mod widgets;
mod workspace;

use app::{App, Message, Props, Request};
use js_sys::{Function, Promise};
use wasm_bindgen::prelude::*;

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
        self.0.send_message(Message::Open(files, Some(Request { options, resolve, reject })));
    }

    pub fn configure(&self, theme: Option<String>, panels: Option<String>) {
        self.0.send_message(Message::Configure(theme, panels));
    }

    pub fn select(&self, name: String) {
        self.0.send_message(Message::Select(name));
    }

    /// Closes the model, and ends the workers. One that is in use starts a new one.
    pub fn reset(&self, is_in_use: bool) {
        self.0.send_message(Message::Reset(is_in_use));
    }
}

//! The page's UI. It holds no model: it asks an engine in a worker, and shows the plain data that comes back.

mod app;
mod bridge;
mod edits;
mod graph;
mod panels;
mod search;
mod session;
mod toolbar;
mod welcome;
mod widgets;
mod workspace;

use app::{App, Message, Props};
use wasm_bindgen::prelude::*;

fn main() {}

/// The UI inside one element.
#[wasm_bindgen]
pub struct Mounted(yew::AppHandle<App>);

/// `base` is the URL of the site's folder.
#[wasm_bindgen]
pub fn mount(root: web_sys::Element, base: String) -> Mounted {
    Mounted(yew::Renderer::with_root_and_props(root, Props { base }).render())
}

#[wasm_bindgen]
impl Mounted {
    pub fn open(&self, source: JsValue) {
        self.0.send_message(Message::Open(bridge::gather(&source)));
    }

    pub fn unmount(self) {
        self.0.destroy();
    }
}

//! What the element around the UI sets, and what it is told.

use js_sys::Function;
use serde::Serialize;
use tensorlathe_web::{FileEntries, to_js};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::spawn_local;

use super::props::Counted;

#[derive(Clone, PartialEq)]
pub struct Host {
    /// Takes an event's type and its detail.
    pub listener: Function,
    /// The names of the panels to show, if not all, with spaces or commas between them.
    pub panels: Option<String>,
    /// The name of the node that a script last selected.
    pub selection: Counted<String>,
    /// The JSON of the edits that a script last made, and the files that they name.
    pub edit: Counted<(String, Option<FileEntries>)>,
}

impl Host {
    pub fn tell(&self, event_type: &'static str, detail: &impl Serialize) {
        self.tell_later(event_type, to_js(detail).unwrap_or_default());
    }

    /// The page's listeners run once the UI is at rest, since they may call back into it.
    fn tell_later(&self, event_type: &'static str, detail: JsValue) {
        let listener = self.listener.clone();
        spawn_local(async move { _ = listener.call2(&JsValue::NULL, &event_type.into(), &detail) });
    }

    pub fn shows(&self, panel: &str) -> bool {
        let Some(panels) = &self.panels else { return true };
        panels.split([' ', ',']).any(|name| name.eq_ignore_ascii_case(panel))
    }
}

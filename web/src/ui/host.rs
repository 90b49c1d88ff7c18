//! What the element around the UI sets, and what it is told.

use js_sys::Function;
use serde::Serialize;
use wasm_bindgen::JsValue;

#[derive(Clone, PartialEq)]
pub struct Host {
    /// Takes an event's type and its detail.
    pub listener: Function,
    /// The names of the panels to show, if not all.
    pub panels: Option<String>,
    /// How many nodes it has asked for, and the last one's name.
    pub selection: (usize, String),
}

pub fn plain(detail: &impl Serialize) -> JsValue {
    detail.serialize(&serde_wasm_bindgen::Serializer::json_compatible()).unwrap_or_default()
}

impl Host {
    /// The page's listeners run once the UI is at rest, since they may call back into it.
    pub fn tell(&self, kind: &'static str, detail: &impl Serialize) {
        let listener = self.listener.clone();
        let detail = plain(detail);
        wasm_bindgen_futures::spawn_local(async move { _ = listener.call2(&JsValue::NULL, &kind.into(), &detail) });
    }

    pub fn shows(&self, panel: &str) -> bool {
        self.panels.as_ref().is_none_or(|all| all.split([' ', ',']).any(|own| own.eq_ignore_ascii_case(panel)))
    }
}

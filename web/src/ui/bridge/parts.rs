//! Fetches the parts of the UI's own wasm, which `xtask/src/split` cuts off it.

use js_sys::Promise;
use wasm_bindgen::prelude::*;

use super::settled;

#[wasm_bindgen(raw_module = "../ui-loader.js")]
extern "C" {
    #[wasm_bindgen(js_name = loadUiPart)]
    fn fetch_part(name: &str) -> Promise;
}

/// The page must not block, so whatever calls into a part waits for this first.
pub async fn load_ui_part(name: &str) -> Result<(), String> {
    settled(fetch_part(name)).await.map(drop)
}

//! The way in for the stubs that stand for functions whose part of the wasm is not loaded yet.
//!
//! `xtask/src/split` cuts the engine and the UI into parts after they are linked, and makes those stubs.

use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "../linker.js")]
extern "C" {
    #[wasm_bindgen(js_name = linkNow)]
    fn link_now(part: u32);
}

/// Returns once the part of this number has been fetched and linked.
#[wasm_bindgen]
pub fn load_part(part: u32) {
    link_now(part);
}

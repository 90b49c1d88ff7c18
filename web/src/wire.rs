//! How messages become JavaScript values, and the parts of them that are such values already.

use js_sys::{Array, Uint8Array};
use serde::{Deserialize, Serialize};
use wasm_bindgen::JsValue;

/// A value as JSON would have it, with objects for maps and `null` for `None`.
pub fn to_js(value: &impl Serialize) -> Result<JsValue, serde_wasm_bindgen::Error> {
    value.serialize(&serde_wasm_bindgen::Serializer::json_compatible())
}

/// A JavaScript value that passes through as it is.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Raw(#[serde(with = "serde_wasm_bindgen::preserve")] pub JsValue);

/// An array of the `{ path, file, origin }` entries that `js/gather.js` makes. Only the engine reads the files.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileEntries(#[serde(with = "serde_wasm_bindgen::preserve")] pub JsValue);

impl FileEntries {
    pub fn from_entries(entries: &[JsValue]) -> Self {
        Self(entries.iter().collect::<Array>().into())
    }

    pub fn entries(&self) -> Vec<JsValue> {
        Array::from(&self.0).iter().collect()
    }
}

/// Bytes that cross as one typed array, and not as a list of numbers.
///
/// Where an answer is an array of these, `js/serve.js` hands their buffers over without a copy.
#[derive(Serialize, Deserialize)]
pub struct Packed(#[serde(with = "serde_wasm_bindgen::preserve")] pub Uint8Array);

impl Packed {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0.to_vec()
    }
}

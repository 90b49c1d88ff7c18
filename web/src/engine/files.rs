//! The browser's files as the core's, and back.

use std::sync::Arc;

use bytes::Bytes;
use js_sys::{Array, Uint8Array};
use serde::Deserialize;
use tensorlathe_core::{Blob, Error, Files, Result};
use wasm_bindgen::prelude::*;

#[derive(Deserialize)]
pub struct Entry {
    path: String,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    file: web_sys::Blob,
    /// Where it was fetched from, if it was.
    url: Option<String>,
}

#[wasm_bindgen(raw_module = "../beside.js")]
extern "C" {
    #[wasm_bindgen(js_name = fetchBeside)]
    fn fetch_beside(url: &str, path: &str) -> Option<web_sys::Blob>;
}

impl Blob for Entry {
    fn size(&self) -> u64 {
        self.file.size() as u64
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let range = self.file.slice_with_f64_and_f64(offset as f64, offset as f64 + length as f64);
        let buffer = range.and_then(|range| web_sys::FileReaderSync::new()?.read_as_array_buffer(&range));
        let buffer = buffer.map_err(|_| {
            Error::new(format!("{} cannot be read; it may have changed since it was opened", self.path))
        })?;
        Ok(Uint8Array::new(&buffer).to_vec().into())
    }
}

pub fn gather(entries: Vec<Entry>) -> Files {
    let mut files = Files::default();
    if let Some(url) = entries.iter().find_map(|entry| entry.url.clone()) {
        files.find_side_files(move |path| {
            Some(Arc::new(Entry { path: path.into(), file: fetch_beside(&url, path)?, url: None }))
        });
    }
    entries.into_iter().for_each(|entry| files.add(&entry.path.clone(), Arc::new(entry)));
    files
}

pub fn file(name: &str, bytes: &[u8]) -> Result<JsValue> {
    let file = web_sys::File::new_with_u8_array_sequence(&Array::of1(&Uint8Array::from(bytes)), name);
    file.map(JsValue::from).map_err(|_| Error::new("the browser could not hold the result"))
}

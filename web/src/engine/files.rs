//! The host's files as the core's, and back.

use std::sync::Arc;

use bytes::Bytes;
use js_sys::{Array, Reflect, Uint8Array};
use serde::Deserialize;
use tensorlathe_core::{Blob, Error, Files, Result};
use wasm_bindgen::prelude::*;

#[derive(Deserialize)]
pub struct Entry {
    path: String,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    file: JsValue,
    /// Where its side files are, if it has a place on disk or a link. Only `storage` looks into this.
    #[serde(default, with = "serde_wasm_bindgen::preserve")]
    origin: JsValue,
}

#[wasm_bindgen(raw_module = "../storage.js")]
extern "C" {
    #[wasm_bindgen(js_namespace = storage, catch)]
    fn read(file: &JsValue, start: f64, end: f64) -> std::result::Result<Uint8Array, JsValue>;

    #[wasm_bindgen(js_namespace = storage)]
    fn beside(origin: &JsValue, path: &str) -> JsValue;

    #[wasm_bindgen(js_namespace = storage)]
    fn part(bytes: &[u8]) -> JsValue;

    #[wasm_bindgen(js_namespace = storage, js_name = file)]
    fn joined(name: &str, parts: &Array) -> JsValue;
}

impl Blob for Entry {
    fn size(&self) -> u64 {
        Reflect::get(&self.file, &"size".into()).ok().and_then(|own| own.as_f64()).unwrap_or(0.0) as u64
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let bytes = read(&self.file, offset as f64, offset as f64 + length as f64).map(|own| own.to_vec()).ok();
        let changed = || {
            Error::new(format!("{} cannot be read; it may have changed since it was opened", self.path))
                .about_file(&self.path)
        };
        bytes.filter(|own| own.len() == length).map(Bytes::from).ok_or_else(changed)
    }
}

pub fn gather(entries: Vec<Entry>) -> Files {
    let mut files = Files::default();
    if let Some(origin) = entries.iter().map(|entry| entry.origin.clone()).find(JsValue::is_object) {
        files.find_side_files(move |path| {
            let file = Some(beside(&origin, path)).filter(JsValue::is_object)?;
            Some(Arc::new(Entry { path: path.into(), file, origin: JsValue::UNDEFINED }))
        });
    }
    entries.into_iter().for_each(|entry| files.add(&entry.path.clone(), Arc::new(entry)));
    files
}

pub fn file(name: &str, bytes: &[u8]) -> JsValue {
    joined(name, &Array::of1(&part(bytes)))
}

/// Files that are written a part at a time.
#[derive(Default)]
pub struct Written(Vec<(String, Array)>);

impl Written {
    pub fn append(&mut self, name: &str, bytes: &[u8]) {
        match self.0.last().filter(|own| own.0 == name) {
            Some((_, parts)) => _ = parts.push(&part(bytes)),
            None => self.0.push((name.into(), Array::of1(&part(bytes)))),
        }
    }

    pub fn files(&self) -> Array {
        self.0.iter().map(|(name, parts)| joined(name, parts)).collect()
    }
}

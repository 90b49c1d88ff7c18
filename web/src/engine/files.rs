//! The host's files as the core's, and back. The host is a browser or Node, and `js/storage.js` hides which.

use std::sync::Arc;

use bytes::Bytes;
use js_sys::{Array, Reflect, Uint8Array};
use serde::Deserialize;
use tensorlathe_core::{Blob, Error, Files, Result};
use tensorlathe_web::FileEntries;
use wasm_bindgen::prelude::*;

use crate::call::parse;

#[wasm_bindgen(raw_module = "../storage.js")]
extern "C" {
    #[wasm_bindgen(js_namespace = storage, js_name = read, catch)]
    fn read_range(file: &JsValue, start: f64, end: f64) -> std::result::Result<Uint8Array, JsValue>;

    /// The file at `path` from the folder of a model's origin, or `undefined`.
    #[wasm_bindgen(js_namespace = storage, js_name = beside)]
    fn side_file(origin: &JsValue, path: &str) -> JsValue;

    /// Copies bytes out of the engine's memory.
    #[wasm_bindgen(js_namespace = storage, js_name = part)]
    fn copy_out(bytes: &[u8]) -> JsValue;

    /// A range of a file as a part of another, with nothing read, or `undefined` if the host cannot do that.
    #[wasm_bindgen(js_namespace = storage, js_name = slice)]
    fn slice_of(file: &JsValue, start: f64, end: f64) -> JsValue;

    #[wasm_bindgen(js_namespace = storage, js_name = file)]
    fn file_of_parts(name: &str, parts: &Array) -> JsValue;
}

/// One of the host's files. Its bytes stay with the host, and are read a range at a time.
#[derive(Deserialize)]
pub struct Entry {
    pub path: String,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    file: JsValue,
    /// Where its side files are, if it has a place on disk or a link. Only `storage` looks into this.
    #[serde(default, with = "serde_wasm_bindgen::preserve")]
    origin: JsValue,
}

impl Blob for Entry {
    fn size(&self) -> u64 {
        let size = Reflect::get(&self.file, &"size".into()).unwrap_or_default();
        size.as_f64().unwrap_or(0.0) as u64
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let start = offset as f64;
        match read_range(&self.file, start, start + length as f64) {
            Ok(bytes) if bytes.length() as usize == length => Ok(bytes.to_vec().into()),
            _ => {
                let message = format!("{} cannot be read; it may have changed since it was opened", self.path);
                Err(Error::new(message).about_file(&self.path))
            }
        }
    }
}

/// The files of a request. Any other file that a reader asks for is sought beside the first that has an origin.
pub fn gather(entries: FileEntries) -> Result<Files> {
    Ok(files_of(&entries_of(entries)?))
}

pub fn entries_of(FileEntries(entries): FileEntries) -> Result<Vec<Arc<Entry>>> {
    Ok(parse::<Vec<Entry>>(entries)?.into_iter().map(Arc::new).collect())
}

/// As [`gather`].
pub fn files_of(entries: &[Arc<Entry>]) -> Files {
    let mut files = Files::default();
    if let Some(origin) = entries.iter().map(|entry| entry.origin.clone()).find(JsValue::is_object) {
        files.find_side_files(move |path| {
            let file = side_file(&origin, path);
            if !file.is_object() {
                return None;
            }
            Some(Arc::new(Entry { path: path.into(), file, origin: JsValue::UNDEFINED }))
        });
    }
    for entry in entries {
        files.add(&entry.path, entry.clone());
    }
    files
}

/// Files that are written one after the other, each a part at a time.
#[derive(Default)]
pub struct WrittenFiles {
    files: Vec<WrittenFile>,
}

struct WrittenFile {
    name: String,
    parts: Array,
}

impl WrittenFiles {
    /// Adds to the last file, or starts a new one if that has another name.
    pub fn append(&mut self, name: &str, bytes: &[u8]) {
        self.append_part(name, copy_out(bytes));
    }

    /// The same for a range of one of the host's files, which is not read. Says whether the host could do that.
    pub fn append_range(&mut self, name: &str, entry: &Entry, offset: u64, length: u64) -> bool {
        let part = slice_of(&entry.file, offset as f64, (offset + length) as f64);
        let is_sliced = !part.is_undefined();
        if is_sliced {
            self.append_part(name, part);
        }
        is_sliced
    }

    fn append_part(&mut self, name: &str, part: JsValue) {
        match self.files.last() {
            Some(last) if last.name == name => _ = last.parts.push(&part),
            _ => self.files.push(WrittenFile { name: name.into(), parts: Array::of1(&part) }),
        }
    }

    /// An array of the host's files.
    pub fn finish(self) -> Array {
        self.files.iter().map(|file| file_of_parts(&file.name, &file.parts)).collect()
    }
}

//! Files from the user and to the user, and those of the site itself.
//!
//! Gathering files may walk a folder or fetch a link, so they are handed on as a promise of their entries.

use js_sys::{Promise, Reflect};
use tensorlathe_web::FileEntries;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;
use web_sys::{File, HtmlCanvasElement, HtmlInputElement, Url};
use yew::{Callback, DragEvent, Event, TargetCast};

use super::client::settled;

#[wasm_bindgen(raw_module = "../gather.js")]
extern "C" {
    /// The files of a drop, a file list or a URL.
    pub fn gather(source: &JsValue) -> Promise;

    /// The files of each model among these.
    pub fn separate(files: &JsValue) -> Vec<JsValue>;

    /// Whether, by their names, these are inputs or labels, and no model.
    #[wasm_bindgen(js_name = areInputs)]
    pub fn are_inputs(files: &JsValue) -> bool;

    /// The dropped files, with the opened ones if they are an adapter for those.
    #[wasm_bindgen(js_name = withBase)]
    pub fn with_base(dropped: &JsValue, opened: &JsValue) -> JsValue;

    /// A text of the origin of files that came by a link, which `js/origins.js` describes.
    #[wasm_bindgen(js_name = ofLink)]
    pub fn of_link(files: &JsValue, key: &str) -> Option<String>;
}

#[wasm_bindgen(raw_module = "../origins.js")]
extern "C" {
    #[wasm_bindgen(js_name = watchDownloads)]
    fn set_watcher(files: &JsValue, watcher: &JsValue);
}

/// Tells how much of a link's weights has come, until it is dropped. It tells 1 when no more is coming.
pub struct DownloadWatch {
    files: FileEntries,
    _watcher: Closure<dyn Fn(f32)>,
}

impl DownloadWatch {
    pub fn start(files: &FileEntries, on_share: Callback<f32>) -> Self {
        let watcher = Closure::<dyn Fn(f32)>::new(move |share| on_share.emit(share));
        set_watcher(&files.0, watcher.as_ref());
        Self { files: files.clone(), _watcher: watcher }
    }
}

impl Drop for DownloadWatch {
    fn drop(&mut self) {
        set_watcher(&self.files.0, &JsValue::UNDEFINED);
    }
}

#[wasm_bindgen(raw_module = "../save.js")]
extern "C" {
    /// Starts a download of a text, of bytes or of a file.
    pub fn save(name: &str, content: &JsValue);

    /// Puts text on the clipboard. The promise is rejected if the browser does not allow that.
    pub fn copy(text: &str) -> Promise;

    #[wasm_bindgen(js_name = savePng)]
    pub fn save_png(name: &str, canvas: &HtmlCanvasElement);
}

#[wasm_bindgen(raw_module = "../assets.js")]
extern "C" {
    #[wasm_bindgen(js_name = iconUrl)]
    pub fn icon_url() -> String;

    #[wasm_bindgen(js_name = sampleUrl)]
    pub fn sample_url(name: &str) -> String;
}

/// A file that a link can point at, until this is dropped.
pub struct Download {
    pub file: File,
    pub url: String,
}

impl Download {
    pub fn of(file: File) -> Option<Self> {
        let url = Url::create_object_url_with_blob(&file).ok()?;
        Some(Self { file, url })
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        Url::revoke_object_url(&self.url).ok();
    }
}

/// The path of one of the entries that [`gather`] gives.
pub fn path_of(entry: &JsValue) -> String {
    let path = Reflect::get(entry, &"path".into()).unwrap_or_default();
    path.as_string().unwrap_or_default()
}

/// The names of the files and folders that the user picked, which these entries lie in.
pub fn picked_names(files: &FileEntries) -> Vec<String> {
    let mut names: Vec<String> = vec![];
    for path in files.entries().iter().map(path_of) {
        let name = path.split('/').next().unwrap_or_default();
        // A folder's entries come together.
        if names.last().is_none_or(|last| last != name) {
            names.push(name.into());
        }
    }
    names
}

/// Hands on the files of a drop or a file input, once they are gathered. There are none if that fails.
pub fn once_gathered(on_files: Callback<FileEntries>) -> Callback<Promise> {
    Callback::from(move |files| {
        let on_files = on_files.clone();
        spawn_local(async move {
            on_files.emit(settled(files).await.map_or_else(|_| FileEntries::from_entries(&[]), FileEntries));
        });
    })
}

pub struct TextFile {
    pub name: String,
    /// It is empty if the file could not be read.
    pub text: String,
}

/// Handles a file input's change, and lets the same file be picked again.
pub fn on_pick(on_files: Callback<Promise>) -> Callback<Event> {
    Callback::from(move |event: Event| {
        let input: HtmlInputElement = event.target_unchecked_into();
        if let Some(files) = input.files().filter(|files| files.length() > 0) {
            on_files.emit(gather(&files));
        }
        input.set_value("");
    })
}

/// Like [`on_pick`], for one file of text.
pub fn on_pick_text(on_file: Callback<TextFile>) -> Callback<Event> {
    Callback::from(move |event: Event| {
        let input: HtmlInputElement = event.target_unchecked_into();
        let Some(file) = input.files().and_then(|files| files.get(0)) else { return };
        input.set_value("");
        let on_file = on_file.clone();
        spawn_local(async move {
            let text = settled(file.text()).await.ok().and_then(|text| text.as_string());
            on_file.emit(TextFile { name: file.name(), text: text.unwrap_or_default() });
        });
    })
}

/// Handles a drop on a panel.
pub fn on_drop(on_files: Callback<Promise>) -> Callback<DragEvent> {
    Callback::from(move |event: DragEvent| {
        if let Some(files) = dropped(&event) {
            on_files.emit(files);
        }
    })
}

/// Takes a drop, so that nothing else acts on it, and gives its files if it has any.
pub fn dropped(event: &DragEvent) -> Option<Promise> {
    event.prevent_default();
    let transfer = event.data_transfer()?;
    (transfer.files()?.length() > 0).then(|| gather(&transfer))
}

/// The size of all the files together.
pub fn total_bytes(files: &FileEntries) -> u64 {
    let size_of =
        |entry: &JsValue| Reflect::get(&Reflect::get(entry, &"file".into()).ok()?, &"size".into()).ok()?.as_f64();
    files.entries().iter().filter_map(size_of).sum::<f64>() as u64
}

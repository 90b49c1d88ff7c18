//! Requests to an engine.

use js_sys::Promise;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::HtmlInputElement;
use yew::{Callback, Event, TargetCast};

#[wasm_bindgen(raw_module = "../client.js")]
extern "C" {
    #[derive(Clone, PartialEq)]
    pub type Client;

    #[wasm_bindgen(constructor)]
    fn new() -> Client;

    #[wasm_bindgen(method)]
    fn call(this: &Client, method: &str, args: &JsValue, on_progress: &JsValue) -> Promise;

    #[wasm_bindgen(method)]
    fn close(this: &Client);
}

#[wasm_bindgen(raw_module = "../gather.js")]
extern "C" {
    /// The files of a drop, a file list or a URL.
    pub fn gather(source: &JsValue) -> Promise;

    /// The files of each model among these.
    pub fn separate(files: &JsValue) -> Vec<JsValue>;
}

#[wasm_bindgen(raw_module = "../save.js")]
extern "C" {
    pub fn save(name: &str, content: &JsValue);

    #[wasm_bindgen(js_name = savePng)]
    pub fn save_png(name: &str, canvas: &web_sys::HtmlCanvasElement);
}

#[wasm_bindgen(raw_module = "../assets.js")]
extern "C" {
    #[wasm_bindgen(js_name = iconUrl)]
    pub fn icon_url() -> String;

    #[wasm_bindgen(js_name = sampleUrl)]
    pub fn sample_url(name: &str) -> String;
}

/// A value that passes through to JavaScript as it is.
#[derive(Clone, PartialEq, Serialize, serde::Deserialize)]
pub struct Raw(#[serde(with = "serde_wasm_bindgen::preserve")] pub JsValue);

/// A worker, which ends when this is dropped.
pub struct Worker(pub Client);

impl Worker {
    pub fn start() -> Self {
        Self(Client::new())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A file that a link can point at, until this is dropped.
pub struct Download {
    pub file: web_sys::File,
    pub url: String,
}

impl Download {
    pub fn of(file: web_sys::File) -> Option<Self> {
        web_sys::Url::create_object_url_with_blob(&file).ok().map(|url| Self { file, url })
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        web_sys::Url::revoke_object_url(&self.url).ok();
    }
}

/// What an engine needs to open a model.
#[derive(Clone, PartialEq, Serialize)]
pub struct Opening {
    pub files: Raw,
    pub options: tensorlathe_core::OpenOptions,
}

/// The message of something that was thrown.
pub fn message_of(thrown: &JsValue) -> String {
    let message = thrown.dyn_ref::<js_sys::Error>().map(|error| error.message().into());
    message.or_else(|| thrown.as_string()).unwrap_or_else(|| format!("{thrown:?}"))
}

pub async fn settled(promise: Promise) -> Result<JsValue, String> {
    JsFuture::from(promise).await.map_err(|thrown| message_of(&thrown))
}

impl Client {
    /// A failure is given as it was thrown, with its kind, its file and its node.
    pub async fn open(&self, opening: &Opening) -> Result<JsValue, JsValue> {
        JsFuture::from(self.call("open", &crate::host::plain(opening), &JsValue::UNDEFINED)).await
    }

    pub async fn ask<T: DeserializeOwned>(&self, method: &str, args: &impl Serialize) -> Result<T, String> {
        self.ask_with_progress(method, args, Callback::noop()).await
    }

    pub async fn ask_with_progress<T: DeserializeOwned>(
        &self,
        method: &str,
        args: &impl Serialize,
        progress: Callback<f32>,
    ) -> Result<T, String> {
        let args =
            args.serialize(&serde_wasm_bindgen::Serializer::json_compatible()).map_err(|error| error.to_string())?;
        let on_progress = Closure::<dyn Fn(f32)>::new(move |share| progress.emit(share));
        let result = settled(self.call(method, &args, on_progress.as_ref())).await?;
        serde_wasm_bindgen::from_value(result).map_err(|error| error.to_string())
    }
}

/// Handles a file input's change, and lets the same file be picked again.
pub fn on_pick(picked: Callback<Promise>) -> Callback<Event> {
    Callback::from(move |event: Event| {
        let input: HtmlInputElement = event.target_unchecked_into();
        if let Some(files) = input.files().filter(|files| files.length() > 0) {
            picked.emit(gather(&files));
        }
        input.set_value("");
    })
}

/// The same for one file of text, which it gives with its name.
pub fn on_pick_text(picked: Callback<(String, String)>) -> Callback<Event> {
    Callback::from(move |event: Event| {
        let input: HtmlInputElement = event.target_unchecked_into();
        let picked = picked.clone();
        let Some(file) = input.files().and_then(|files| files.get(0)) else { return };
        input.set_value("");
        wasm_bindgen_futures::spawn_local(async move {
            let text = settled(file.text()).await.ok().and_then(|text| text.as_string());
            picked.emit((file.name(), text.unwrap_or_default()));
        });
    })
}

/// The files of a drop, if it has any.
pub fn dropped(event: &yew::DragEvent) -> Option<Promise> {
    event.prevent_default();
    let transfer = event.data_transfer().filter(|own| own.files().is_some_and(|files| files.length() > 0))?;
    Some(gather(&transfer))
}

/// The text of the field that an event comes from.
pub fn typed(event: &Event) -> String {
    event.target_unchecked_into::<HtmlInputElement>().value()
}

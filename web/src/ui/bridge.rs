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
    #[derive(Clone)]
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

/// What an engine needs to open a model.
#[derive(Clone, PartialEq, Serialize)]
pub struct Opening {
    pub files: Raw,
    pub options: Options,
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Options {
    pub shapes: std::collections::BTreeMap<String, Vec<tensorlathe_core::Size>>,
}

pub async fn settled(promise: Promise) -> Result<JsValue, String> {
    let message =
        |error: JsValue| error.dyn_ref::<js_sys::Error>().map_or(format!("{error:?}"), |error| error.message().into());
    JsFuture::from(promise).await.map_err(message)
}

impl Client {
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

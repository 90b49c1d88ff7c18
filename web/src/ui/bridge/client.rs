//! Requests to an engine in a worker.

use js_sys::Promise;
use serde::de::DeserializeOwned;
use tensorlathe_web::requests::{Open, Request};
use tensorlathe_web::to_js;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use yew::Callback;

#[wasm_bindgen(raw_module = "../client.js")]
extern "C" {
    /// The page's end of a worker. Its clones all reach the same one.
    #[derive(Clone, PartialEq)]
    pub type Client;

    #[wasm_bindgen(constructor)]
    fn new() -> Client;

    #[wasm_bindgen(method)]
    fn call(this: &Client, method: &str, args: &JsValue, on_progress: &JsValue) -> Promise;

    /// Sets how many threads the CPU kernels may use in later requests.
    #[wasm_bindgen(method, setter)]
    pub fn set_threads(this: &Client, count: usize);

    /// Whether the page is cross-origin isolated, without which it has one thread.
    #[wasm_bindgen(js_name = isIsolated)]
    pub fn is_isolated() -> bool;

    #[wasm_bindgen(js_name = mostThreads)]
    pub fn most_threads() -> usize;

    #[wasm_bindgen(js_name = defaultThreads)]
    pub fn default_threads() -> usize;

    /// Ends the worker. Requests that are under way fail.
    #[wasm_bindgen(method)]
    pub fn close(this: &Client);
}

/// A worker, which ends when this is dropped.
pub struct Worker {
    client: Client,
}

impl Worker {
    pub fn start() -> Self {
        Self { client: Client::new() }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.client.close();
    }
}

impl Client {
    /// A failure is given as its message.
    pub async fn ask<R: Request>(&self, request: &R) -> Result<R::Answer, String> {
        parse_answer(self.send(R::METHOD, to_js(request), Callback::noop()).await?)
    }

    /// `on_progress` is told the share that is done.
    pub async fn ask_with_progress<R: Request>(
        &self,
        request: &R,
        on_progress: Callback<f32>,
    ) -> Result<R::Answer, String> {
        parse_answer(self.send(R::METHOD, to_js(request), on_progress).await?)
    }

    /// Gives whether the files have a graph. A failure is given as it was thrown, with its kind, its file and its node.
    pub async fn open_or_throw(&self, opening: &Open) -> Result<bool, JsValue> {
        let args = to_js(opening).unwrap_or_default();
        Ok(!JsFuture::from(self.call(Open::METHOD, &args, &JsValue::UNDEFINED)).await?.is_null())
    }

    /// This is not generic, so that each kind of request adds little to the code that the first paint waits for.
    async fn send(
        &self,
        method: &str,
        args: Result<JsValue, serde_wasm_bindgen::Error>,
        on_progress: Callback<f32>,
    ) -> Result<JsValue, String> {
        let args = args.map_err(|error| error.to_string())?;
        let on_progress = Closure::<dyn Fn(f32)>::new(move |share| on_progress.emit(share));
        settled(self.call(method, &args, on_progress.as_ref())).await
    }
}

pub(super) fn parse_answer<T: DeserializeOwned>(answer: JsValue) -> Result<T, String> {
    serde_wasm_bindgen::from_value(answer).map_err(|error| error.to_string())
}

/// What a promise resolves to, or the message that it is rejected with.
pub async fn settled(promise: Promise) -> Result<JsValue, String> {
    JsFuture::from(promise).await.map_err(|thrown| message_of(&thrown))
}

/// The message of something that was thrown.
pub fn message_of(thrown: &JsValue) -> String {
    match thrown.dyn_ref::<js_sys::Error>() {
        Some(error) => error.message().into(),
        None => thrown.as_string().unwrap_or_else(|| format!("{thrown:?}")),
    }
}

//! What a handler takes and gives: JavaScript values, tied by their types to one kind of request.

use std::marker::PhantomData;
use std::pin::Pin;

use serde::de::DeserializeOwned;
use tensorlathe_core::{Error, Result};
use tensorlathe_web::requests::Request;
use tensorlathe_web::to_js;
use wasm_bindgen::JsValue;

/// Takes the share of the work that is done.
pub type Progress<'a> = &'a dyn Fn(f32);

/// What an asynchronous handler gives. The box keeps the future's code out of the dispatcher's.
pub type PendingReply<'a, R> = Pin<Box<dyn Future<Output = Result<Reply<R>>> + 'a>>;

pub fn parse<T: DeserializeOwned>(args: JsValue) -> Result<T> {
    serde_wasm_bindgen::from_value(args).map_err(|error| Error::bad_option(format!("bad arguments: {error}")))
}

/// The arguments of the request `R`, not yet parsed.
pub struct Args<R>(JsValue, PhantomData<R>);

impl<R: Request> Args<R> {
    pub fn new(args: JsValue) -> Self {
        Self(args, PhantomData)
    }

    pub fn parse(self) -> Result<R> {
        parse(self.0)
    }
}

/// The serialized answer to the request `R`. It can only be made from the type that `R` names.
pub struct Reply<R>(JsValue, PhantomData<R>);

impl<R: Request> Reply<R> {
    pub fn with(answer: &R::Answer) -> Result<Self> {
        Ok(Self(to_js(answer).map_err(Error::new)?, PhantomData))
    }
}

impl<R> From<Reply<R>> for JsValue {
    fn from(Reply(answer, _): Reply<R>) -> Self {
        answer
    }
}

//! The page for weights without a graph. This is the part `checkpoint` of the UI's wasm, which no model needs.
//!
//! `entry` is all that the frame of the page calls. `page` lays out the `tree` of tensors, the `card` of one, and the
//! sheets: `about`, `convert` and `compare`.

mod about;
mod card;
mod compare;
mod convert;
mod entry;
mod page;
mod tree;

use std::rc::Rc;

pub use entry::show;
use tensorlathe_web::requests::Open;
use wasm_bindgen::JsValue;
use yew::Html;

use crate::bridge::Host;

/// What the frame of the page keeps of a checkpoint. It lies outside `entry`, so that dropping it needs no part.
pub struct ShownCheckpoint {
    pub opening: Open,
    pub title: Html,
    /// The detail of the `loaded` event.
    pub loaded: JsValue,
    /// Takes the number of the load, which gives each checkpoint a fresh page.
    pub view: Rc<dyn Fn(usize, Host) -> Html>,
}

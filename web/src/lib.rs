//! The messages between the page's UI (`ui/`) and the engine in its worker (`engine/`), which are two programs.
//!
//! Each message is a type that names the type of its answer. The UI gets that type back, and the engine's handler has
//! to give it, so the two programs cannot disagree and still compile.
//!
//! - [`requests`] has the engine's methods. Scripts call some of them too, through `js/model.js`.
//! - [`checkpoint_requests`] has those for weights without a graph.
//! - [`edit_requests`] has those that edit a model's file and save it.
//! - [`language_requests`] has those for a language model.
//! - [`questions`] has what the UI asks about a model that it shows. They all travel in one request.
//! - [`trial`] has what the UI asks about one run of a model.
//! - `colouring` has the ways to colour a graph, and the measurements that some of them need.
//! - `wire` has the values that pass to JavaScript as they are.

pub mod checkpoint_requests;
mod colouring;
pub mod edit_requests;
pub mod language_requests;
mod linker;
pub mod questions;
pub mod requests;
pub mod trial;
mod wire;

pub use colouring::{Colouring, NodeFigures, Readings};
pub use wire::{FileEntries, Packed, Raw, to_js};

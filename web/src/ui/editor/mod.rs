//! Editing a model's own file, and saving it. This is the part `edit` of the UI's wasm, and `entry` has the ways into it.
//!
//! `making` carries an edit out. `node` has the forms in a card, `insert` the one for a new op, and `model` those in the
//! Model tab. All are made of `fields`. `save` is the Save tab.

pub mod entry;
mod fields;
mod insert;
mod making;
mod model;
mod node;
mod save;

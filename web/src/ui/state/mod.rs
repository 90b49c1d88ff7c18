//! What the user can do to an open model, as plain data. Panels emit it, and the workspace acts on it.

mod action;
mod edits;
pub mod targets;

pub use action::{Action, Direction, Export, PictureFormat, Tab};
pub use edits::{Edit, Edition, History, Step};

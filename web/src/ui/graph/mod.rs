//! The graph: a canvas that is drawn outside the virtual DOM.
//!
//! `pane` asks the engine what to show, and `canvas` keeps the `camera`, which `gestures` move. `paint` draws what is
//! in view, in the colours of `look`, with one of the `pens`. `export` draws the whole picture in the same way.

mod camera;
mod canvas;
mod export;
mod gestures;
mod hit;
mod look;
mod paint;
mod pane;
mod pens;

pub use camera::FIRST_ITEM;
pub use canvas::{Canvases, Focus};
pub use pane::Pane;

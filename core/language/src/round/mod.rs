//! Rounds the matrices of a network to the blocks of any format.
//!
//! - `form` has the kinds of blocks, and rounds one weight.
//! - `text` reads a calibration's files, and cuts them into windows of tokens.
//! - `calibrator` takes those through the network a layer at a time, by running the `piece`s of its graph.

mod calibrator;
mod form;
mod piece;
mod text;

pub use calibrator::Calibrator;
pub use form::{Form, Forms, integer_forms};
pub use text::Calibration;

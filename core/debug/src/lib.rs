//! Looking inside a run: its inputs, any tensor, where it goes wrong, and what an output depends on.
//!
//! Nothing is kept of a run but its inputs. A tensor is computed again, as the output of a copy of the model.
//!
//! `feed` makes a run's inputs from what the user gives, and `trial` holds the run, whose batch `rows` takes apart.
//! `summary` shows it, with `reading` to choose a form for each tensor. `explain` and `sensitivity` use gradients to
//! tell what an output depends on, and `overlay` draws the answer. `turns` and `faults` reach into branches and loops,
//! by the `taps`.

#[macro_use]
extern crate tensorlathe_ir;

mod explain;
mod faults;
mod feed;
mod overlay;
mod reading;
mod rows;
mod sensitivity;
mod summary;
mod taps;
mod trial;
mod turns;

pub use explain::{Explained, Explanation, Method};
pub use faults::not_finite;
pub use feed::{FedInputs, Feed, Labels, arrays};
pub use reading::{Class, Detection, Look, MAPS_SHOWN, Ranking, Reading};
pub use summary::{Input, Output, Summary};
pub use tensorlathe_core::check::divergence::Divergence;
pub use tensorlathe_core::model::trace::{Start, is_finite, stored_nans};
pub use trial::Trial;
pub use turns::{Turn, Turns, turns_of};

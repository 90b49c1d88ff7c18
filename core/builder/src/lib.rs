//! Builds graphs of primitives. Lowering rules and passes both go through it.
//!
//! Each op is typed as it is added. On the way it is dropped if it does nothing, merged with the op before it if
//! the two make one, folded if its operands are known, and shared if the graph already has it.
//!
//! | Files | What they hold |
//! | --- | --- |
//! | `builder` | [`Builder`] itself. Most other files add methods to it. |
//! | `simplify`, `fold`, `fold_encoded`, `fold_scaled`, `ratio` | What happens to an op on its way into the graph |
//! | `binding` | Reading the elements of integer tensors as sizes |
//! | `math`, `normalization`, `shaping`, `indexing`, `quantized`, `stored_form` | Helpers that most formats need |
//! | `variables`, `bundle`, `list`, `complex` | Values that exist only while a graph is built |
//! | `control`, `control_regions`, `inline`, `recurrent` | Branches and loops |
//! | `transformer`, `transformer_formulas` | Attention, its cache, RMS normalisation and rotary embedding |
//! | `markers` | Hints for differentiation |
//! | The others | One family of rarer composite ops each |
//!
//! The page loads code by module path, so rarer things stay in separate modules.

#[macro_use]
extern crate tensorlathe_ir;

mod binding;
mod bits;
mod boxes;
mod builder;
mod bundle;
mod complex;
mod control;
mod control_regions;
mod distinct;
mod einsum;
mod filters;
mod fold;
mod fold_encoded;
mod fold_scaled;
mod fourier;
mod images;
mod indexing;
mod inline;
mod list;
mod lookup;
mod markers;
mod math;
mod normalization;
mod quantized;
mod ratio;
mod recurrent;
mod resample;
mod sampling;
mod search;
mod shaping;
mod shuffle;
mod simplify;
mod special;
pub mod special_functions;
mod special_matrices;
mod stored_form;
mod transformer;
pub mod transformer_formulas;
pub mod update;
mod variables;

pub use builder::Builder;
pub use complex::Complex;
pub use control::{Iteration, IterationResult, Repeated};
pub use fold::{constant_of, reshaped, transposed};
pub use fourier::{Fourier, LONGEST_BY_MATRIX};
pub use recurrent::{Lstm, RecurrentCell, Skipped};
pub use resample::{Filter, Outside};
pub use sampling::{GridInterpolation, GridPadding, GridSampling, RoiSampling};
pub use shaping::{axis_of, clamped_range};
pub use simplify::is_never_negative;
pub use stored_form::{floats_of, quantized_form};

//! Post-training quantization.
//!
//! It works on the graph that a target takes as it is, so each tensor that the file will hold gets a range. `layers`
//! says what is quantized, `calibrate` measures, `Quantizer` rounds, and `errors` tells what that costs.

#[macro_use]
extern crate tensorlathe_ir;

mod calibrate;
mod causes;
mod equalise;
mod errors;
mod layers;
mod masks;
mod positions;
mod probe;
mod quantizer;
mod ranges;
mod recipe;
mod report;
mod search;
mod sums;
mod weights;
mod work;

pub use causes::of_outputs as causes_of_outputs;
pub use errors::{MOST_SAMPLES, Noise};
pub use recipe::{Io, Method, Mode, Recipe};
pub use report::{Cause, Layer, Range, Report};
pub use work::Work;

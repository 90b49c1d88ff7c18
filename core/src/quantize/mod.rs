//! Post-training quantization.
//!
//! It works on the graph that a target takes as it is, so each tensor that the file will hold gets a range. `layers`
//! says what is quantized, `calibrate` measures, `Quantizer` rounds, and `errors` tells what that costs.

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
pub mod samples;
mod search;
mod sums;
mod weights;
mod work;

pub(crate) use causes::of_outputs as causes_of_outputs;
pub(crate) use errors::{MOST_SAMPLES, Noise};
pub use recipe::{Fit, Images, Io, Method, Mode, Recipe};
pub use report::{Cause, Layer, Range, Report};
pub(crate) use work::Work;

/// A quantized conversion.
pub struct Quantized {
    pub converted: crate::Converted,
    pub report: Report,
    /// The settings with what was measured, which give the same file again without the data.
    pub recipe: Recipe,
}

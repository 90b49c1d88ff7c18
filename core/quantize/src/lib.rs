//! Post-training quantization.
//!
//! It works on the graph that a target takes as it is, so each tensor that the file will hold gets a range. A
//! [`Recipe`] holds the settings, and [`Work`] takes the steps in order:
//!
//! 1. `prepare` rewrites ops into equal ones that quantize better, and `equalise` evens out the channels' ranges.
//! 2. `layers` says which nodes are quantized under a `scheme`, and which tensors share a scale and a zero point.
//!    `masks`, `positions` and `sums` find what must stay in float.
//! 3. `calibrate` runs the samples through a `probe` of the graph, and `ranges` chooses each tensor's range from that.
//!    A recipe that has `saved` the result needs no samples.
//! 4. `search` keeps further layers in float, if the outputs must reach a signal-to-noise ratio.
//! 5. `quantizer` rounds the tensors, and `weights` the constants.
//! 6. `errors` measures the `noise` that this adds, and `report` and `causes` tell the user of it, with the
//!    layers' names from `naming`.
//!
//! Of `transformers`, only the products are quantized, and `smooth` first moves outliers into their weights.
//! For a device, `prepare_device` leaves fewer ops, and `formulas` are not rounded inside. For a microcontroller,
//! `fixed_masks` stay on integers, and `recurrent` layers stay whole until `recurrent_integers` rounds them in step 5.
//!
//! The modes that leave activations in float take the steps of `weights_only` in place of 1 and 3. It rounds each
//! weight of an `inventory` to its `forms`, by the moments that `compensate` gathers. For a largest size, `mix` then
//! chooses a `precision` for each weight from the `frontier` of size against harm. Several signatures
//! then get `shared_blocks`.
//!
//! Before all that, `earlier` refuses a model that is already quantized. Afterwards the caller runs the written file
//! beside the source, and collects `evidence`: each output's `deviation`, and the agreement on `classes`. From that,
//! `grading` gives the `assessment`.

#[macro_use]
extern crate tensorlathe_ir;

mod assessment;
mod calibrate;
mod causes;
mod classes;
mod compensate;
mod deviation;
mod earlier;
mod equalise;
mod errors;
mod evidence;
mod fixed_masks;
mod forms;
mod formulas;
mod frontier;
mod grading;
mod inventory;
mod layers;
mod masks;
mod measured;
mod mix;
mod naming;
mod noise;
mod positions;
mod precision;
mod prepare;
mod prepare_device;
mod probe;
mod quantizer;
mod ranges;
mod recipe;
mod recurrent;
mod recurrent_integers;
mod report;
mod saved;
mod scheme;
mod search;
mod shared_blocks;
mod smooth;
mod sums;
mod transformers;
mod weights;
mod weights_only;
mod work;

pub use assessment::{Assessment, Grade};
pub use classes::{Agreement, MOST_CLASSIFIED};
pub use earlier::has_quantization;
pub use errors::MOST_SAMPLES;
pub use evidence::Evidence;
pub use grading::conclude;
pub use naming::MainNodes;
pub use precision::{ByteSize, Precision};
pub use recipe::{BLOCK_SIZES, Io, Method, Mode, Recipe, RecipeTarget};
pub use report::{Cause, Layer, Range, Report, Tradeoff};
pub use shared_blocks::SharedBlocks;
pub use work::Work;

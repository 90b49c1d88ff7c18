//! What the UI asks the engine about the models that it shows.

use js_sys::Uint8Array;
use serde::{Deserialize, Serialize};
use tensorlathe_core::plan::Plan;
use tensorlathe_core::{Format, OpenOptions, Report};
use tensorlathe_debug::{Divergence, Explanation, Feed, Look, Method, Reading, Start, Summary};
use tensorlathe_quantize::Layer;
use tensorlathe_runtime::Timing;
use tensorlathe_view::{Finding, Listing, Measure, Rearrangement, Trace};

/// A question about one of the two models. Each names the type of its answer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    /// `[Packed; 6]`, the parts of a `Picture`.
    Picture,
    /// Whether the picture has changed, and the `Style`.
    Rearrange(Rearrangement),
    /// `Option<Detail>`, and how it differs in the other model.
    Detail(usize),
    /// `[Packed; 2]`, the parts of `Marks`.
    Marks(Vec<usize>, Trace),
    /// `Packed`, with a byte for each item.
    Tints(Colouring),
    /// `Listing<Link>`.
    Search(String),
    /// What `View::members` gives, for a group and a start.
    Members(usize, usize),
    /// `Option<usize>`.
    Find(String),
    /// What `View::source_of` gives, for a flow.
    Giver(usize),
    Costs,
    Placing,
    /// `[Packed; 2]`, like `Marks`, with the flows that go from one device to the other.
    Transfers,
    /// Nothing. It keeps these for their colouring.
    Keep(Readings),
    /// `Vec<String>`.
    Demands,
    /// `Listing<Finding>`.
    Obstacles(Format),
    Weight(usize),
    /// `Listing<(String, String)>`, for a weight and a start.
    Values(usize, usize),
    /// `Packed`.
    Npy(usize),
    /// `OpenOptions`.
    Extraction(Vec<usize>, OpenOptions),
    /// `Comparison`, from this start.
    Differences(usize),
    /// `Packed`, with a `u32` for each item.
    Counterparts,
    /// Nothing. It frees the model.
    Close,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Colouring {
    #[default]
    Family,
    Cost(Measure),
    Difference,
    Placement,
    StoredDevice,
    Time,
    /// Of each quantized layer alone, or else as accumulated.
    Noise(bool),
    Error,
    Sensitivity,
}

/// What was measured of the first model's nodes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Readings {
    Times(Vec<Timing>),
    Noise(Vec<Layer>),
    /// For the second model too.
    Errors([Vec<(String, f64)>; 2]),
    Sensitivities(Vec<(String, f64)>),
}

impl Readings {
    pub fn colourings(&self) -> &'static [Colouring] {
        match self {
            Self::Times(_) => &[Colouring::Time],
            Self::Noise(_) => &[Colouring::Noise(true), Colouring::Noise(false)],
            Self::Errors(_) => &[Colouring::Error],
            Self::Sensitivities(_) => &[Colouring::Sensitivity],
        }
    }
}

/// A question about a run. Files may come with it.
#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// Makes the run that the others are about.
    Run(Feed),
    /// A tensor, and where its maps and its values start.
    Look(usize, [usize; 2]),
    Npy(usize),
    Explain(Explanation),
    Sensitivities(Option<String>),
    Starts,
    /// From the model in the files, or else from the CPU.
    Divergence,
    /// The outputs in the files.
    Against,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Ran(Summary),
    Look(usize, Look),
    File(String, Packed),
    /// With a warning about the gradients.
    Explained(Method, Reading, Option<String>),
    Sensitivities(Vec<(String, f64)>),
    Starts(Vec<Start>),
    /// With whether that is from another model.
    Diverged(bool, Divergence),
    Differences(Vec<tensorlathe_core::Difference>),
}

#[derive(Serialize, Deserialize)]
pub struct Placing {
    pub plan: Plan,
    /// Those that the file stores.
    pub device_names: Vec<String>,
}

/// Bytes that cross as they are.
#[derive(Serialize, Deserialize)]
pub struct Packed(#[serde(with = "serde_wasm_bindgen::preserve")] pub Uint8Array);

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Overview {
    pub name: String,
    /// Without values, diagnostics and demands.
    pub report: Report,
    pub problems: Listing<Finding>,
}

#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub differences: Listing<tensorlathe_view::Difference>,
    pub summary: String,
    pub is_same_format: bool,
}

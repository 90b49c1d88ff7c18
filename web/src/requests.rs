//! The engine's methods: the name, the arguments and the answer of each.
//!
//! An engine holds one model. [`Open`] comes first, and the other requests are about the model that it opened.
//! `js/model.js` makes some of these requests too, so the names of their fields are part of its protocol.

use std::collections::BTreeMap;

use js_sys::{Array, Uint8Array};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tensorlathe_core::profile::Profile;
use tensorlathe_core::{
    AppOptions, Change, Check, DType, Dialect, Fit, FloatPrecision, Format, ImageLayout, OpenOptions, PictureScaling,
    Report, Snippet, TargetListing, ValueInfo,
};
use tensorlathe_data::samples::Preview;
use tensorlathe_data::{Images, ScalingHint};
use tensorlathe_debug::Feed;
use tensorlathe_view::{Finding, Inspection, Listing, Style};

use crate::language_requests::Abilities;
use crate::questions::AnyQuestion;
use crate::trial::{TrialAnswer, TrialQuestion};
use crate::{FileEntries, Raw};

/// The arguments of one of the engine's methods.
pub trait Request: Serialize + DeserializeOwned {
    /// The method's name on the wire. `js/parts.js` decides by it which code to fetch ahead.
    const METHOD: &'static str;
    type Answer: Serialize + DeserializeOwned;
}

macro_rules! requests {
    ($($method:literal: $request:ty => $answer:ty;)*) => {
        $(impl Request for $request {
            const METHOD: &'static str = $method;
            type Answer = $answer;
        })*
    };
}
pub(crate) use requests;

requests! {
    "open": Open => Option<OpenedModel>;
    "inspect": Inspect => Inspection;
    "edit": Reedit => ();
    "cluster": KeepCluster => ();
    "show": Show => Overview;
    "compare": Compare => Overview;
    "view": AskView => Raw;
    "convert": Convert => Converted;
    "fit": GetFit => Fit;
    "convert-with": ConvertWith => Converted;
    "snippets": GetSnippets => Vec<Snippet>;
    "quantize": Quantize => Quantized;
    "previews": PreviewPictures => Vec<Preview>;
    "verify": Verify => Check;
    "run": Run => Tensors;
    "profile": TimeNodes => Profile;
    "inputs": ReadInputs => Tensors;
    "try": Try => TrialAnswer;
    "trace": TraceTensor => Tensors;
    "time": TimeOnInputs => Profile;
    "scaling": GetScaling => PictureNeeds;
}

/// Where a model runs. A request that names none takes the GPU, if the browser has one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Gpu,
    Cpu,
}

/// Opens a model. The answer is `None` for a checkpoint.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub files: FileEntries,
    /// They apply to the file as the edits leave it.
    pub options: OpenOptions,
    #[serde(default)]
    pub edits: FileEdits,
}

/// Edits of a model's own file, as [`crate::edit_requests::Amend`] gave them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FileEdits {
    /// The JSON of each.
    pub list: Vec<String>,
    /// The arrays and the models that they name.
    pub files: Option<FileEntries>,
    /// Whether they cut the model down to a part that has other inputs.
    pub is_cut: bool,
    /// A node that they have broken, and how. Inference misses some such faults, as a type that the format denies an op.
    #[serde(default)]
    pub fault: Option<(String, String)>,
}

/// What a script's requests are shaped by.
#[derive(Serialize, Deserialize)]
pub struct OpenedModel {
    /// Those that have a default come last.
    pub inputs: Vec<ValueInfo>,
    pub language: Abilities,
}

/// Asks for the whole report on the model.
#[derive(Serialize, Deserialize)]
pub struct Inspect {}

/// Gives the model these edits in place of those that it has, without opening its files again.
#[derive(Serialize, Deserialize)]
pub struct Reedit {
    pub options: OpenOptions,
    pub edits: FileEdits,
}

/// Cuts the model down to one of the clusters of its plan.
#[derive(Serialize, Deserialize)]
pub struct KeepCluster {
    pub cluster: usize,
    /// Those that the model was opened with.
    pub options: OpenOptions,
}

/// Makes the view of the model, as the first of the two that can be shown.
#[derive(Serialize, Deserialize)]
pub struct Show;

/// Opens a second model, and makes its view beside the first.
#[derive(Serialize, Deserialize)]
pub struct Compare {
    pub files: FileEntries,
}

/// What the UI needs to know of a model before it asks any question.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Overview {
    pub name: String,
    /// Without values, diagnostics and demands.
    pub report: Report,
    pub problems: Listing<Finding>,
    /// How its graph is drawn.
    pub style: Style,
    /// What it can be converted to. The UI cannot make this list, since that would link every format into it.
    pub targets: Vec<TargetListing>,
    pub language: Abilities,
    /// Whether its file can be edited, and saved in its own format.
    pub is_editable: bool,
}

/// Carries a question about a shown model. It is the question's type that names the answer's.
#[derive(Serialize, Deserialize)]
pub struct AskView {
    pub side: usize,
    pub question: AnyQuestion,
}

/// Converts the model to a target, with the options of that target.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Convert {
    pub to: Format,
    pub opset: Option<i64>,
    pub dialect: Option<Dialect>,
    pub layout: Option<ImageLayout>,
    pub profile: Option<tensorlathe_core::Profile>,
    pub fuse_lstm: Option<bool>,
    pub external_data: Option<bool>,
    pub ios: Option<u32>,
    pub precision: Option<FloatPrecision>,
}

impl Convert {
    /// A conversion with no option set.
    pub fn new(to: Format) -> Self {
        Self {
            to,
            opset: None,
            dialect: None,
            layout: None,
            profile: None,
            fuse_lstm: None,
            external_data: None,
            ios: None,
            precision: None,
        }
    }
}

/// The options of a conversion that hold texts and lists.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub app: AppOptions,
    pub bounds: BTreeMap<String, (i64, i64)>,
}

/// Like [`Convert`], with those options too.
#[derive(Serialize, Deserialize)]
pub struct ConvertWith {
    pub target: Convert,
    pub extras: Extras,
}

/// Asks for the code that loads the open model's file.
#[derive(Serialize, Deserialize)]
pub struct GetSnippets {}

#[derive(Serialize, Deserialize)]
pub struct Converted {
    /// A `File` for the model, and one for its weights if they lie outside it.
    #[serde(with = "serde_wasm_bindgen::preserve")]
    pub files: Array,
    pub changes: Vec<Change>,
    /// What the conversion dropped, inflated or assumed.
    pub warnings: Vec<String>,
    /// With a profile, what its runtime would do with the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit: Option<Fit>,
    pub firmware: Option<Firmware>,
}

/// What comes with a result for a microcontroller.
#[derive(Serialize, Deserialize)]
pub struct Firmware {
    pub footprint: tensorlathe_core::Footprint,
    /// A `File` for the C++ source that holds it, and one for its header.
    #[serde(with = "serde_wasm_bindgen::preserve")]
    pub sources: Array,
}

/// Asks what the runtime of a target's profile would do with the model.
#[derive(Serialize, Deserialize)]
pub struct GetFit {
    pub target: Convert,
}

/// Converts the model and quantizes it.
#[derive(Serialize, Deserialize)]
pub struct Quantize {
    pub target: Convert,
    #[serde(default)]
    pub extras: Extras,
    /// The recipe, as JSON.
    pub recipe: String,
    /// The samples to calibrate on.
    pub data: Option<FileEntries>,
    pub backend: Option<Backend>,
}

#[derive(Serialize, Deserialize)]
pub struct Quantized {
    pub converted: Converted,
    pub report: tensorlathe_quantize::Report,
    /// The recipe with what was measured, as JSON.
    pub recipe: String,
}

/// Asks for the first pictures among calibration data, as the model would get them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PreviewPictures {
    pub data: FileEntries,
    pub images: Images,
}

/// Checks that another model computes what this one does.
#[derive(Default, Serialize, Deserialize)]
pub struct Verify {
    /// Without files, the result of the last conversion is checked.
    pub files: Option<FileEntries>,
    pub backend: Option<Backend>,
    /// The scaling that a conversion has put into the model of those files.
    pub scaled_inside: Option<PictureScaling>,
}

/// Runs the model on a script's tensors.
#[derive(Serialize, Deserialize)]
pub struct Run {
    #[serde(default)]
    pub inputs: Vec<NamedTensor>,
    pub backend: Option<Backend>,
    pub float16: Option<bool>,
}

/// Asks for a tensor inside the model, in one turn or in all. Each of the answer's tensors is named by its position.
#[derive(Serialize, Deserialize)]
pub struct TraceTensor {
    pub name: String,
    pub turn: Option<usize>,
    pub inputs: Vec<NamedTensor>,
    pub backend: Option<Backend>,
}

/// Times the model, and each of its nodes.
#[derive(Serialize, Deserialize)]
pub struct TimeNodes {
    /// A script's tensors. Without them the inputs are seeded.
    pub inputs: Option<Vec<NamedTensor>>,
    pub backend: Option<Backend>,
    pub float16: Option<bool>,
}

/// Like [`TimeNodes`], on the user's inputs.
#[derive(Serialize, Deserialize)]
pub struct TimeOnInputs {
    pub inputs: ReadInputs,
    pub backend: Backend,
}

/// Asks what the model says of the pictures that it takes.
#[derive(Serialize, Deserialize)]
pub struct GetScaling;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct PictureNeeds {
    pub takes_pictures: bool,
    pub hint: Option<ScalingHint>,
}

/// Makes the inputs of a run from pictures, sound, tables, arrays or sentences.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReadInputs {
    pub data: FileEntries,
    pub feed: Feed,
    /// Sentences for a model with a tokenizer. If there are any, all the inputs are made of them.
    #[serde(default)]
    pub texts: Vec<String>,
}

/// `js/serve.js` knows this answer by its `tensors`, and hands their bytes over without a copy.
#[derive(Serialize, Deserialize)]
pub struct Tensors {
    pub tensors: Vec<NamedTensor>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct NamedTensor {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    pub bytes: Uint8Array,
}

/// Carries a question about a run.
#[derive(Serialize, Deserialize)]
pub struct Try {
    pub question: TrialQuestion,
    /// The files that the question needs.
    pub files: Option<FileEntries>,
    /// As in [`ReadInputs`], for the question that makes the run.
    #[serde(default)]
    pub texts: Vec<String>,
    pub backend: Option<Backend>,
}

//! The engine's methods for a language model.

use js_sys::Array;
use serde::{Deserialize, Serialize};
use tensorlathe_core::{Format, TargetListing};
use tensorlathe_language::convert::{self, Precision};
use tensorlathe_language::divergence;
use tensorlathe_language::generate::{Generated, Options, Token};
use tensorlathe_language::summary::Summary;

use crate::requests::{Backend, Convert, Request, requests};
use crate::{FileEntries, Packed};

requests! {
    "summarize": Summarize => Option<Summary>;
    "prompt": ReadPrompt => ();
    "continue": Continue => Continuation;
    "attend": Attend => AttentionMap;
    "convert-language": ConvertLanguage => ConvertedLanguage;
    "check-on-text": CheckOnText => divergence::Report;
}

/// What can be done with a model as one of language.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Abilities {
    /// It is 0 unless the model came as a network: a Hugging Face folder or a GGUF file.
    pub layers: usize,
    pub takes_text: bool,
    pub is_decoder: bool,
    /// The targets that it is converted to as a language model, and not as any graph is.
    pub targets: Vec<Format>,
}

impl Abilities {
    pub fn is_network(&self) -> bool {
        self.layers > 0
    }
}

#[derive(Serialize, Deserialize)]
pub struct Summarize;

/// Starts an answer, which ends any earlier one. The weights stay prepared from one prompt to the next.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReadPrompt {
    pub prompt: String,
    pub options: Options,
    pub backend: Option<Backend>,
}

/// Asks for the answer's next few tokens. To stop generating is to ask no more.
#[derive(Serialize, Deserialize)]
pub struct Continue {}

#[derive(Serialize, Deserialize)]
pub struct Continuation {
    pub tokens: Vec<Token>,
    /// The whole answer, once it has ended.
    pub generated: Option<Generated>,
}

/// Asks what each token of a text attends to in one layer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Attend {
    pub text: String,
    /// Those by which a decoder makes a prompt of the text. Without them the text is a sentence for an encoder.
    pub options: Option<Options>,
    pub layer: usize,
    /// Without one, the answer is the mean of all heads.
    pub head: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct AttentionMap {
    pub heads: usize,
    /// Each token, for showing.
    pub labels: Vec<String>,
    /// An `f32` for each pair of tokens. A row is what one token attends to.
    pub weights: Packed,
}

/// Converts a language model, and rounds its weights if a precision asks for that.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConvertLanguage {
    pub target: Convert,
    pub precision: Option<Precision>,
    pub block_size: Option<usize>,
    /// How many tokens a fixed cache holds.
    pub context: Option<usize>,
    /// Whether to write the folder that runtimes load, as one zip.
    pub as_folder: bool,
    /// Files of text.
    pub calibration: Option<FileEntries>,
    pub calibration_text: Option<String>,
}

impl ConvertLanguage {
    /// What the calibration text is called as a file.
    pub const TEXT_FILE: &str = "calibration.txt";

    /// Whether a target's language models may be folders.
    pub fn has_folders(target: &TargetListing) -> bool {
        target.extension == "onnx"
    }

    /// It is never the source's name.
    pub fn result_name(&self, source: &str, target: &TargetListing) -> String {
        let extension = if self.as_folder { "zip" } else { &target.extension };
        // A folder's name may have dots, and files that were picked without their folder give none.
        let stem = [".gguf", ".zip"].into_iter().find_map(|ending| source.strip_suffix(ending)).unwrap_or(source);
        let stem = if stem == "config.json" { "model" } else { stem };
        match self.precision {
            Some(precision) => format!("{stem}.{}.{extension}", precision.name()),
            None if source.ends_with(&format!(".{extension}")) => format!("{stem}.converted.{extension}"),
            None => format!("{stem}.{extension}"),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ConvertedLanguage {
    #[serde(with = "serde_wasm_bindgen::preserve")]
    pub files: Array,
    pub report: convert::Report,
}

/// Compares the predictions of another decoder with this one's.
#[derive(Serialize, Deserialize)]
pub struct CheckOnText {
    pub files: FileEntries,
    pub options: divergence::Options,
    pub backend: Option<Backend>,
}

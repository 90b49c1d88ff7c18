//! The engine's methods for a language model.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Format;
use tensorlathe_language::generate::{Generated, Options, Token};
use tensorlathe_language::summary::Summary;

use crate::Packed;
use crate::requests::{Backend, Request, requests};

requests! {
    "summarize": Summarize => Option<Summary>;
    "prompt": ReadPrompt => ();
    "continue": Continue => Continuation;
    "attend": Attend => AttentionMap;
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

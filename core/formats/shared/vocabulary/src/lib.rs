//! A language model's tokenizer, chat template and special tokens, as data. This crate tokenizes nothing.
//!
//! A [`Vocabulary`] is read from a Hugging Face folder or from GGUF's metadata, and is written as either. The two are
//! described at <https://huggingface.co/docs/tokenizers/pipeline> and
//! <https://github.com/ggml-org/ggml/blob/master/docs/gguf.md#tokenizer>.
//!
//! - `definition` is the contents of `tokenizer.json`, and `steps` makes those of the three usual kinds of tokenizer.
//! - `word_patterns` has GGUF's names for the ways to split a text into words.
//! - `pieces` turns SentencePiece's scores into merges and back.
//! - `folder_read`, `folder_write`, `gguf_read` and `gguf_write` are the four directions.
//! - `spelling` gives the bytes that each token stands for.

#[macro_use]
extern crate tensorlathe_ir;

mod definition;
mod folder_read;
mod folder_write;
mod gguf_read;
mod gguf_write;
mod pieces;
mod spelling;
mod steps;
mod word_patterns;

use std::collections::BTreeMap;

use definition::Definition;
pub use folder_read::{ReadFile, TOKENIZER_FILES, read_object};
pub use gguf_write::GgufKeys;
use serde_json::{Map, Value};
pub use spelling::Spelling;

/// What a special token is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Bos,
    Eos,
    Unknown,
    Padding,
    Class,
    Separator,
    Mask,
}

impl Role {
    pub const ALL: [Self; 7] =
        [Self::Bos, Self::Eos, Self::Unknown, Self::Padding, Self::Class, Self::Separator, Self::Mask];

    /// Its name in `tokenizer_config.json` and in chat templates.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bos => "bos_token",
            Self::Eos => "eos_token",
            Self::Unknown => "unk_token",
            Self::Padding => "pad_token",
            Self::Class => "cls_token",
            Self::Separator => "sep_token",
            Self::Mask => "mask_token",
        }
    }

    fn gguf_key(self) -> String {
        let stem = match self {
            Self::Bos => "bos",
            Self::Eos => "eos",
            Self::Unknown => "unknown",
            Self::Padding => "padding",
            Self::Class => "cls",
            // GGUF spells it so.
            Self::Separator => "seperator",
            Self::Mask => "mask",
        };
        format!("{stem}_token_id")
    }
}

/// All that turns a text into a model's tokens and back.
pub struct Vocabulary {
    definition: Definition,
    /// The contents of `tokenizer_config.json`, if it came from a folder with one.
    config: Map<String, Value>,
    /// The Jinja text that lays a conversation out.
    pub chat_template: Option<String>,
    pub special_tokens: BTreeMap<Role, u32>,
    /// The tokens with which the model ends its answer.
    pub stop_tokens: Vec<u32>,
}

impl Vocabulary {
    /// How many ids there are. A model's table may have more rows.
    pub fn size(&self) -> usize {
        self.definition.tokens.len()
    }

    /// A token as the tokenizer's file spells it. It is `None` for an id that nothing has.
    pub fn token(&self, id: u32) -> Option<&str> {
        self.definition.tokens.get(id as usize).map(String::as_str).filter(|token| !token.is_empty())
    }

    pub fn special_token(&self, role: Role) -> Option<u32> {
        self.special_tokens.get(&role).copied()
    }

    /// Whether a token steers the model, and is no part of a text.
    pub fn is_special(&self, id: u32) -> bool {
        self.definition.added.get(&id).is_some_and(|token| token.special)
    }

    /// The tokens that are found in a text before it is split, with their ids.
    pub fn added_tokens(&self) -> impl Iterator<Item = (u32, &str)> {
        self.definition.added.values().map(|token| (token.id, token.content.as_str()))
    }

    /// The tokens that are put before a text, and those after it.
    pub fn frame(&self) -> [Vec<u32>; 2] {
        self.definition.frame()
    }

    fn add_stop_tokens(&mut self, ids: impl IntoIterator<Item = u32>) {
        for id in ids {
            if !self.stop_tokens.contains(&id) {
                self.stop_tokens.push(id);
            }
        }
    }
}

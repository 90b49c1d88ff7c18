//! Turns a text into tokens, and tokens into text.

use std::fmt::Write;

use tensorlathe_core::{Error, Files, Model, Result};
use tensorlathe_vocabulary::{Spelling, TOKENIZER_FILES, Vocabulary};
use tokenizers::EncodeOptions;

use crate::folder::Folder;

/// A vocabulary that is ready to split texts.
pub struct Tokenizer {
    pub vocabulary: Vocabulary,
    spelling: Spelling,
    engine: tokenizers::Tokenizer,
}

impl Tokenizer {
    /// A model's tokenizer. [`Folder::of`] says what `files` are.
    pub fn of(model: &Model, files: &Files) -> Result<Self> {
        let Some(vocabulary) = Folder::of(model, files)?.vocabulary()? else {
            let names = TOKENIZER_FILES.join(", ");
            let error =
                invalid!("it has no tokenizer, in itself or as one of {names} beside it or in the folder above");
            return Err(error.in_file(model.name()));
        };
        Self::new(vocabulary).map_err(|error| error.in_file(model.name()))
    }

    #[inline(never)]
    pub fn new(vocabulary: Vocabulary) -> Result<Self> {
        let engine = tokenizers::from_bytes(vocabulary.tokenizer_json()?);
        let engine = engine.map_err(|error| Error::new(error).within("its tokenizer cannot be read"))?;
        // The library numbers added tokens itself, whatever ids the file gives them.
        if let Some((id, token)) = vocabulary.added_tokens().find(|&(id, token)| engine.token_to_id(token) != Some(id))
        {
            bail!("its tokenizer gives the token \"{token}\" the id {id}, which does not follow from the other ids");
        }
        Ok(Self { spelling: vocabulary.spelling(), vocabulary, engine })
    }

    /// The tokens of a whole text, with any that the model wants before and after one.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::default())
    }

    /// The tokens of just this text.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::no_specials())
    }

    #[inline(never)]
    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let mut tokens = vec![];
        let outcome = self.engine.encode_into(text, &options.without_padding().without_truncation(), &mut tokens);
        outcome.map_err(|error| Error::new(error).within("the text cannot be tokenized"))?;
        Ok(tokens.into_iter().map(|token| token.id()).collect())
    }

    /// Whether a space is put before a text, which is then no part of what the tokens say.
    pub(crate) fn adds_space(&self) -> bool {
        self.spelling == Spelling::Pieces { adds_space: true }
    }

    /// What a token adds to a text, which is nothing for a special one.
    pub(crate) fn bytes_of(&self, id: u32) -> Vec<u8> {
        if self.vocabulary.is_special(id) { vec![] } else { self.vocabulary.bytes_of(id, self.spelling) }
    }

    /// One token, to be shown by itself. A byte that is no whole character is written as in `<0xE4>`.
    pub fn label(&self, id: u32) -> String {
        if self.vocabulary.token(id).is_none() {
            return format!("<{id}>");
        }
        let mut label = String::new();
        for chunk in self.vocabulary.bytes_of(id, self.spelling).utf8_chunks() {
            label += chunk.valid();
            for byte in chunk.invalid() {
                write!(label, "<0x{byte:02X}>").ok();
            }
        }
        label
    }
}

/// Joins the bytes of tokens into whole characters.
#[derive(Default)]
pub(crate) struct Characters {
    /// The start of a character whose other bytes are still to come.
    pending: Vec<u8>,
}

impl Characters {
    /// The text that these bytes complete. Bytes that can be no character become U+FFFD.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.pending.extend(bytes);
        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let complete = self.pending.len() - if may_go_on { tail.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.pending[..complete]).into_owned();
        self.pending.drain(..complete);
        text
    }

    /// What is left at the end of a text.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.pending)).into_owned()
    }
}

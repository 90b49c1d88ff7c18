//! Tokens as SentencePiece and GGUF list them, each with a score and a type.
//!
//! SentencePiece merges whichever two neighbours make the token with the highest score. `tokenizer.json` has a list of
//! merges instead, and makes the earliest.

use std::collections::{HashMap, HashSet};

use prost::Message;
use tensorlathe_ir::{Error, Result};

use crate::definition::{AddedToken, Definition, Merge};

/// The types of tokens, by the numbers that both formats give them.
pub mod kinds {
    pub const NORMAL: i32 = 1;
    pub const UNKNOWN: i32 = 2;
    pub const CONTROL: i32 = 3;
    pub const USER_DEFINED: i32 = 4;
    pub const UNUSED: i32 = 5;
    pub const BYTE: i32 = 6;
}

/// No published token is a tenth as long, and the work of splitting one grows with the square of its length.
const MOST_MERGED_BYTES: usize = 1024;
const BPE_MODEL: i32 = 2;

/// The part of SentencePiece's `ModelProto` that matters here.
#[derive(Clone, PartialEq, Message)]
struct ModelFile {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<Trainer>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<Normalizer>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Piece {
    #[prost(string, tag = "1")]
    pub text: String,
    #[prost(float, tag = "2")]
    pub score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    pub kind: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
struct Trainer {
    #[prost(int32, tag = "3")]
    model_type: i32,
}

#[derive(Clone, PartialEq, Message)]
struct Normalizer {
    #[prost(bytes = "vec", tag = "2")]
    character_map: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    adds_space: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    removes_extra_spaces: Option<bool>,
}

/// Reads a `tokenizer.model`.
pub fn read_model_file(bytes: &[u8]) -> Result<Definition> {
    let file = ModelFile::decode(bytes).map_err(|error| Error::new(error).within("this is no SentencePiece model"))?;
    let normalizer = file.normalizer.unwrap_or_default();
    let is_bpe = file.trainer.is_some_and(|trainer| trainer.model_type == BPE_MODEL);
    if !is_bpe || !normalizer.character_map.is_empty() || normalizer.removes_extra_spaces() {
        unsupported!(
            "only a SentencePiece model of the type BPE that leaves its text as it is can be read; transformers \
             writes a tokenizer.json for any other, by AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
        );
    }
    definition_of(&file.pieces, normalizer.adds_space())
}

pub fn texts_of(pieces: &[Piece]) -> Vec<String> {
    pieces.iter().map(|piece| piece.text.clone()).collect()
}

/// The tokenizer that does what SentencePiece does with these pieces.
pub fn definition_of(pieces: &[Piece], adds_space: bool) -> Result<Definition> {
    let unknown = pieces.iter().find(|piece| piece.kind() == kinds::UNKNOWN).map(|piece| piece.text.clone());
    let mut definition = Definition::sentence_piece(texts_of(pieces), merges_of(pieces), unknown, adds_space);
    add_whole_tokens(&mut definition, pieces)?;
    Ok(definition)
}

/// Adds the pieces that are found in a text before it is split.
pub fn add_whole_tokens(definition: &mut Definition, pieces: &[Piece]) -> Result<()> {
    for (id, piece) in (0..).zip(pieces) {
        let special = matches!(piece.kind(), kinds::CONTROL | kinds::UNKNOWN);
        if special || piece.kind() == kinds::USER_DEFINED {
            let content = definition.tokens[id as usize].clone();
            definition.add(AddedToken { id, content, special, ..AddedToken::default() })?;
        }
    }
    Ok(())
}

fn merges_of(pieces: &[Piece]) -> Vec<Merge> {
    let is_text = |piece: &&Piece| matches!(piece.kind(), kinds::NORMAL | kinds::USER_DEFINED);
    let known: HashSet<&str> = pieces.iter().filter(is_text).map(|piece| piece.text.as_str()).collect();
    let mut merges = vec![];
    for piece in pieces.iter().filter(is_text).filter(|piece| piece.text.len() <= MOST_MERGED_BYTES) {
        let halves = piece.text.char_indices().skip(1).map(|(at, _)| piece.text.split_at(at));
        let halves = halves.filter(|(left, right)| known.contains(left) && known.contains(right));
        merges.extend(halves.map(|(left, right)| (piece.score, left, right)));
    }
    // Of equal scores, SentencePiece takes the leftmost. Runs of spaces have one score, and so grow from their left end.
    merges.sort_by(|first, second| second.0.total_cmp(&first.0).then(second.1.len().cmp(&first.1.len())));
    merges.into_iter().map(|(_, left, right)| Merge(left.into(), right.into())).collect()
}

/// A score for each of the first `count` ids, which falls with the first merge that makes its token.
pub fn scores_of(definition: &Definition, count: usize) -> Vec<f32> {
    let ids: HashMap<&str, usize> = definition.tokens.iter().take(count).map(String::as_str).zip(0..).collect();
    let mut scores = vec![-(definition.merges.len() as f32); count];
    for (rank, Merge(left, right)) in definition.merges.iter().enumerate().rev() {
        if let Some(&id) = ids.get(format!("{left}{right}").as_str()) {
            scores[id] = -(rank as f32);
        }
    }
    scores
}

/// The byte that a token such as `<0x0A>` stands for.
pub fn byte_of(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

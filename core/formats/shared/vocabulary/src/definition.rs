//! The contents of `tokenizer.json`. Its long lists have types of their own, since they take five times the memory as
//! JSON values.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use tensorlathe_ir::{Error, Result};

/// The largest published vocabularies have an eighth of this.
const MOST_TOKENS: u32 = 1 << 21;

/// A token that is found in a text before that is split into words.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AddedToken {
    pub id: u32,
    pub content: String,
    pub single_word: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub normalized: bool,
    pub special: bool,
}

/// Two neighbours that become one token.
#[derive(Serialize)]
pub struct Merge(pub String, pub String);

impl Merge {
    pub fn parse(line: &str) -> Result<Self> {
        let (left, right) = line.split_once(' ').ok_or_else(|| invalid!("the merge \"{line}\" is not two tokens"))?;
        Ok(Self(left.into(), right.into()))
    }
}

/// A tokenizer.
#[derive(Default)]
pub struct Definition {
    /// By id, with the added ones. An id that nothing has is empty.
    pub tokens: Vec<String>,
    /// How many of those the model knows. Only added tokens come after them.
    pub model_tokens: usize,
    /// The earlier ones are made first.
    pub merges: Vec<Merge>,
    /// A score for each token of a unigram model.
    pub scores: Vec<f64>,
    pub added: BTreeMap<u32, AddedToken>,
    /// The model's type and its other settings.
    pub model: Map<String, Value>,
    /// The normalizer, the pre-tokenizer, the post-processor and the decoder.
    pub steps: Map<String, Value>,
    /// The file, unless something has been added since it was read.
    pub file: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Layout<Added, Tokens, Merges> {
    #[serde(flatten)]
    steps: Map<String, Value>,
    added_tokens: Option<Vec<Added>>,
    model: ModelLayout<Tokens, Merges>,
}

#[derive(Serialize, Deserialize)]
struct ModelLayout<Tokens, Merges> {
    #[serde(flatten)]
    settings: Map<String, Value>,
    vocab: Tokens,
    #[serde(skip_serializing_if = "Option::is_none")]
    merges: Option<Merges>,
}

impl Definition {
    pub fn parse(file: Bytes) -> Result<Self> {
        let layout: Layout<AddedToken, TokenList, Vec<Merge>> = serde_json::from_slice(&file).map_err(Error::new)?;
        let ModelLayout { settings: mut model, vocab: TokenList { tokens, scores }, merges } = layout.model;
        // The oldest files do not name their model.
        let kind = match &merges {
            Some(_) => "BPE",
            None if !scores.is_empty() => "Unigram",
            None if model.contains_key("continuing_subword_prefix") => "WordPiece",
            None => "WordLevel",
        };
        model.entry("type").or_insert(kind.into());
        let merges = merges.unwrap_or_default();
        let mut definition = Self { merges, scores, model, steps: layout.steps, ..Self::of_tokens(tokens) };
        layout.added_tokens.into_iter().flatten().try_for_each(|token| definition.add(token))?;
        Ok(Self { file: Some(file), ..definition })
    }

    pub fn of_tokens(tokens: Vec<String>) -> Self {
        Self { model_tokens: tokens.len(), tokens, ..Self::default() }
    }

    pub fn to_json(&self) -> Result<Bytes> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        // Whoever reads the file numbers the added tokens in a row, so the model must fill any gap before one.
        let last_gap = self.tokens.iter().rposition(String::is_empty);
        let count = self.model_tokens.max(last_gap.map_or(0, |id| id + 1));
        let vocab = ModelTokens { definition: self, count };
        let merges = (self.kind() == "BPE").then_some(&self.merges);
        let model = ModelLayout { settings: self.model.clone(), vocab, merges };
        let layout = Layout { steps: self.steps.clone(), added_tokens: Some(self.added.values().collect()), model };
        serde_json::to_vec(&layout).map(Bytes::from).map_err(Error::new)
    }

    /// The model's type, such as "BPE".
    pub fn kind(&self) -> &str {
        self.model.get("type").and_then(Value::as_str).unwrap_or_default()
    }

    pub fn has_flag(&self, setting: &str) -> bool {
        self.model.get(setting).and_then(Value::as_bool).unwrap_or(false)
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.tokens.iter().position(|known| known == token).map(|id| id as u32)
    }

    /// A token, or the name that llama.cpp's script gives an id that nothing has.
    pub fn token_or_filler(&self, id: usize) -> String {
        self.tokens.get(id).filter(|token| !token.is_empty()).cloned().unwrap_or_else(|| format!("[PAD{id}]"))
    }

    /// Adds a token, unless one with its id has been added.
    pub fn add(&mut self, token: AddedToken) -> Result<()> {
        if token.content.is_empty() || self.added.contains_key(&token.id) {
            return Ok(());
        }
        put(&mut self.tokens, token.id, token.content.clone())?;
        self.added.insert(token.id, token);
        self.file = None;
        Ok(())
    }

    /// Makes a token that it has a special one.
    pub fn mark_as_special(&mut self, id: u32) -> Result<()> {
        let content = self.tokens.get(id as usize).cloned().unwrap_or_default();
        self.add(AddedToken { id, content, special: true, ..AddedToken::default() })
    }
}

fn put(tokens: &mut Vec<String>, id: u32, token: String) -> Result<()> {
    ensure_limit!(id < MOST_TOKENS, "the id {id} of the token \"{token}\" is past the limit of {MOST_TOKENS}");
    let id = id as usize;
    if tokens.len() <= id {
        tokens.resize(id + 1, String::new());
    }
    tokens[id] = token;
    Ok(())
}

/// The first tokens of a definition, to be written.
struct ModelTokens<'a> {
    definition: &'a Definition,
    count: usize,
}

impl Serialize for ModelTokens<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let Self { definition, count } = *self;
        let tokens = (0..count).map(|id| definition.token_or_filler(id));
        match definition.scores.is_empty() {
            true => serializer.collect_map(tokens.zip(0u32..)),
            false => serializer.collect_seq(tokens.zip(&definition.scores)),
        }
    }
}

/// Tokens as they are read: an object with the id of each, or a list with the score of each.
#[derive(Default)]
pub struct TokenList {
    pub tokens: Vec<String>,
    scores: Vec<f64>,
}

impl<'de> Deserialize<'de> for TokenList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for TokenList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("tokens with their ids or scores")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> std::result::Result<Self, A::Error> {
        while let Some((token, id)) = entries.next_entry()? {
            put(&mut self.tokens, id, token).map_err(de::Error::custom)?;
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> std::result::Result<Self, A::Error> {
        while let Some((token, score)) = items.next_element()? {
            self.tokens.push(token);
            self.scores.push(score);
        }
        Ok(self)
    }
}

struct MergeVisitor;

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a merge of two tokens")
    }

    fn visit_str<E: de::Error>(self, line: &str) -> std::result::Result<Merge, E> {
        Merge::parse(line).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pair: A) -> std::result::Result<Merge, A::Error> {
        let left = pair.next_element()?.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        let right = pair.next_element()?.ok_or_else(|| de::Error::invalid_length(1, &self))?;
        Ok(Merge(left, right))
    }
}

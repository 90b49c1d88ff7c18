//! Reads the tokenizer in a GGUF file's metadata. What the keys leave unsaid is as llama.cpp has it.

use std::collections::BTreeMap;

use serde_json::Map;
use tensorlathe_ir::Result;
use tensorlathe_weight_files::{Metadata, Value};

use crate::definition::{Definition, Merge};
use crate::pieces::{self, Piece, kinds};
use crate::steps::{BertNormalizer, CONTINUATION, SPACE};
use crate::word_patterns::WordPattern;
use crate::{Role, Vocabulary};

pub const PREFIX: &str = "tokenizer.ggml.";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
/// The keys that can hold a stop token besides the end of the sequence.
pub const STOP_KEYS: [&str; 2] = ["eot_token_id", "eom_token_id"];
/// llama.cpp stops at these whatever the file says, and so many files do not name them.
pub const USUAL_STOP_TOKENS: [&str; 7] =
    ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"];

/// The keys of the tokenizer, without their prefix.
struct Keys<'a>(&'a Metadata);

impl Vocabulary {
    /// It is `None` if the file has no tokenizer.
    #[inline(never)]
    pub fn of_gguf(metadata: &Metadata) -> Result<Option<Self>> {
        let keys = Keys(metadata);
        let Some(model) = keys.text("model").filter(|model| !["no_vocab", "none"].contains(model)) else {
            return Ok(None);
        };
        let pieces = keys.pieces()?;
        let id =
            |key: &str| keys.get(key)?.as_int().filter(|id| (0..pieces.len() as i64).contains(id)).map(|id| id as u32);
        let mut special_tokens: BTreeMap<Role, u32> =
            Role::ALL.into_iter().filter_map(|role| Some((role, id(&role.gguf_key())?))).collect();
        let mut definition = match model {
            "gpt2" => keys.byte_level(&pieces, &special_tokens)?,
            "llama" => keys.sentence_piece(&pieces, &mut special_tokens)?,
            "bert" => keys.word_piece(&pieces, &mut special_tokens)?,
            _ => unsupported!("its tokenizer is of the kind \"{model}\", and only gpt2, llama and bert are known"),
        };
        keys.strip_as_phi_3(&mut definition);

        let usual = definition.added.values().filter(|token| USUAL_STOP_TOKENS.contains(&token.content.as_str()));
        let named = special_tokens.get(&Role::Eos).copied().into_iter().chain(STOP_KEYS.into_iter().filter_map(id));
        let stop_tokens: Vec<u32> = named.chain(usual.map(|token| token.id)).collect();
        let chat_template = metadata.get(CHAT_TEMPLATE).and_then(Value::as_text).map(String::from);
        let mut vocabulary =
            Self { definition, config: Map::new(), chat_template, special_tokens, stop_tokens: vec![] };
        vocabulary.add_stop_tokens(stop_tokens);
        Ok(Some(vocabulary))
    }
}

/// Gives each role that the file leaves out the id that llama.cpp assumes.
fn assume(special_tokens: &mut BTreeMap<Role, u32>, usual: &[(Role, u32)], pieces: &[Piece]) {
    for &(role, id) in usual.iter().filter(|(_, id)| (*id as usize) < pieces.len()) {
        special_tokens.entry(role).or_insert(id);
    }
}

impl Keys<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(&format!("{PREFIX}{key}"))
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text()
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.as_bool()
    }

    fn list(&self, key: &str) -> &[Value] {
        self.get(key).and_then(Value::as_array).unwrap_or_default()
    }

    /// The tokens, without those at the end that only pad the list to the table's rows.
    fn pieces(&self) -> Result<Vec<Piece>> {
        let scores = self.list("scores");
        let types = self.list("token_type");
        let mut pieces = vec![];
        for (id, token) in self.list("tokens").iter().enumerate() {
            let Some(text) = token.as_text() else { bail!("{PREFIX}tokens is not a list of texts") };
            let score = scores.get(id).and_then(Value::as_float).unwrap_or(0.0) as f32;
            let kind = types.get(id).and_then(Value::as_int).map(|kind| kind as i32);
            pieces.push(Piece { text: text.into(), score, kind });
        }
        while pieces.pop_if(|piece| piece.kind() == kinds::UNUSED).is_some() {}
        ensure!(!pieces.is_empty(), "{PREFIX}tokens is missing or empty");
        Ok(pieces)
    }

    fn set_frame(&self, definition: &mut Definition, special_tokens: &BTreeMap<Role, u32>, adds_bos: bool) {
        let token = |role: Role, is_added: bool| special_tokens.get(&role).copied().filter(|_| is_added);
        let first = token(Role::Bos, self.flag("add_bos_token").unwrap_or(adds_bos));
        definition.set_frame(first, token(Role::Eos, self.flag("add_eos_token").unwrap_or(false)));
    }

    fn byte_level(&self, pieces: &[Piece], special_tokens: &BTreeMap<Role, u32>) -> Result<Definition> {
        let Some(name) = self.text("pre") else {
            unsupported!("it lacks {PREFIX}pre, which says how its tokenizer splits words; convert its source again")
        };
        let pattern = WordPattern::named(name)?;
        let merges = self.list("merges").iter().map(|merge| Merge::parse(merge.as_text().unwrap_or_default()));
        let mut definition = Definition::byte_level(pieces::texts_of(pieces), merges.collect::<Result<_>>()?, pattern);
        pieces::add_whole_tokens(&mut definition, pieces)?;
        // The added tokens at the end are spelled as they are, and not as bytes, so they are none of the model's.
        let is_made =
            |token: &str| definition.merges.iter().any(|Merge(left, right)| token.strip_prefix(left) == Some(right));
        let is_of_model = |piece: &Piece| match piece.kind() {
            kinds::CONTROL => false,
            kinds::USER_DEFINED => is_made(&piece.text),
            _ => true,
        };
        definition.model_tokens = pieces.iter().rposition(is_of_model).map_or(0, |id| id + 1);
        self.set_frame(&mut definition, special_tokens, pattern.adds_bos);
        Ok(definition)
    }

    fn sentence_piece(&self, pieces: &[Piece], special_tokens: &mut BTreeMap<Role, u32>) -> Result<Definition> {
        assume(special_tokens, &[(Role::Unknown, 0), (Role::Bos, 1), (Role::Eos, 2)], pieces);
        let mut definition = pieces::definition_of(pieces, self.flag("add_space_prefix").unwrap_or(true))?;
        self.set_frame(&mut definition, special_tokens, true);
        Ok(definition)
    }

    fn word_piece(&self, pieces: &[Piece], special_tokens: &mut BTreeMap<Role, u32>) -> Result<Definition> {
        // What BERT starts a text with is GGUF's beginning of a sequence.
        if let Some(id) = special_tokens.remove(&Role::Bos) {
            special_tokens.insert(Role::Class, id);
        }
        special_tokens.remove(&Role::Eos);
        let usual = [(Role::Padding, 0), (Role::Unknown, 100), (Role::Class, 101), (Role::Separator, 102)];
        assume(special_tokens, &usual, pieces);
        // GGUF marks the tokens that start a word, where BERT marks the others.
        let respelled = |piece: &Piece| match piece.text.strip_prefix(SPACE) {
            Some(word) => word.to_string(),
            None if piece.kind() != kinds::NORMAL => piece.text.clone(),
            None => format!("{CONTINUATION}{}", piece.text),
        };
        let tokens: Vec<String> = pieces.iter().map(respelled).collect();
        let Some(unknown) = special_tokens.get(&Role::Unknown).map(|&id| tokens[id as usize].clone()) else {
            bail!("it lacks {PREFIX}{}", Role::Unknown.gguf_key())
        };
        let normalizer = BertNormalizer {
            lowers_case: self.flag("normalizer.lowercase").unwrap_or(true),
            strips_accents: self.flag("normalizer.strip_accents"),
            splits_chinese: true,
        };
        let mut definition = Definition::word_piece(tokens, &unknown, normalizer);
        pieces::add_whole_tokens(&mut definition, pieces)?;
        definition.set_frame(special_tokens.get(&Role::Class).copied(), special_tokens.get(&Role::Separator).copied());
        Ok(definition)
    }

    /// Phi-3's special tokens swallow the spaces after them. GGUF has no key for that, so llama.cpp goes by the name.
    fn strip_as_phi_3(&self, definition: &mut Definition) {
        if self.0.get("general.name").and_then(Value::as_text).is_some_and(is_named_phi_3) {
            for token in definition.added.values_mut() {
                token.rstrip = strips_in_phi_3(&token.content);
            }
        }
    }
}

pub fn is_named_phi_3(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("phi-3") || name.contains("phi3")
}

pub fn strips_in_phi_3(token: &str) -> bool {
    !["<unk>", "<s>", "<|endoftext|>"].contains(&token)
}

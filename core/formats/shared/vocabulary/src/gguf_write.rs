//! Writes a vocabulary as GGUF's metadata. A tokenizer that llama.cpp would get wrong on most texts is refused, and
//! what it would get wrong on a few is warned of.

use serde_json::Value as Json;
use tensorlathe_ir::Result;
use tensorlathe_weight_files::Value;

use crate::definition::{Definition, Merge};
use crate::gguf_read::{CHAT_TEMPLATE, PREFIX, STOP_KEYS, USUAL_STOP_TOKENS, is_named_phi_3, strips_in_phi_3};
use crate::pieces::{self, byte_of, kinds};
use crate::steps::{CONTINUATION, SPACE, Stage, type_of};
use crate::word_patterns::WordPattern;
use crate::{Role, Spelling, Vocabulary};

/// GGUF's numbers for the types of an array's items.
const INTEGERS: u32 = 5;
const FLOATS: u32 = 6;
const TEXTS: u32 = 8;
/// A WordPiece that only a syllable which has been taken apart can give.
const KOREAN_VOWEL: &str = "##\u{1161}";

/// A vocabulary as GGUF's keys.
#[derive(Default)]
pub struct GgufKeys {
    /// `general.name`, and the keys that start with `tokenizer.`, but for the count of token types.
    pub keys: Vec<(String, Value)>,
    pub warnings: Vec<String>,
}

struct Writer<'a> {
    vocabulary: &'a Vocabulary,
    definition: &'a Definition,
    spelling: Spelling,
    rows: usize,
    written: GgufKeys,
}

impl Vocabulary {
    /// `rows` is how many the model's table of tokens has, and `name` is the model's.
    #[inline(never)]
    pub fn to_gguf(&self, rows: usize, name: &str) -> Result<GgufKeys> {
        let definition = &self.definition;
        if let Some(version) = definition.steps.get("version").filter(|version| *version != "1.0") {
            unsupported!("a tokenizer.json of version {version} cannot be written as GGUF");
        }
        let spelling = self.spelling();
        let mut writer = Writer { vocabulary: self, definition, spelling, rows, written: GgufKeys::default() };
        writer.name(name);
        match (spelling, definition.kind()) {
            (Spelling::Bytes, "BPE") => writer.byte_level()?,
            (Spelling::Pieces { adds_space }, "BPE") => writer.sentence_piece(adds_space)?,
            (Spelling::Words, _) => writer.word_piece()?,
            (_, kind) => unsupported!("a tokenizer of the type {kind} cannot be written as GGUF"),
        }
        writer.tokens()?;
        writer.special_tokens()?;
        let template = self.chat_template.clone().map(|template| (CHAT_TEMPLATE.to_string(), Value::Text(template)));
        writer.written.keys.extend(template);
        Ok(writer.written)
    }
}

fn refuse_step(step: &Json) -> Result<()> {
    unsupported!("GGUF cannot hold the tokenizer's step {step}")
}

impl Writer<'_> {
    fn set(&mut self, key: &str, value: Value) {
        self.written.keys.push((format!("{PREFIX}{key}"), value));
    }

    fn warn(&mut self, warning: impl Into<String>) {
        self.written.warnings.push(warning.into());
    }

    /// llama.cpp tells by a model's name whether its special tokens swallow spaces, as Phi-3's do.
    fn name(&mut self, name: &str) {
        let definition = self.definition;
        let mut added = definition.added.values();
        let has_its_tokens =
            ["<unk>", "<s>", "</s>", "<|endoftext|>"].iter().all(|token| definition.id_of(token).is_some());
        let is_phi_3 = has_its_tokens && added.clone().all(|token| token.rstrip == strips_in_phi_3(&token.content));
        let name = match (is_phi_3, is_named_phi_3(name)) {
            (true, false) => format!("{name} (Phi-3)"),
            (false, true) => name.replace("-3", " 3").replace("i3", "i 3").replace("I3", "I 3"),
            _ => name.into(),
        };
        self.written.keys.push(("general.name".into(), Value::Text(name)));
        if let Some(token) = added.find(|token| token.lstrip || token.single_word || (token.rstrip && !is_phi_3)) {
            self.warn(format!(
                "GGUF cannot say how tokens such as {} treat the spaces around them, so a text with one may get other tokens",
                token.content
            ));
        }
    }

    fn byte_level(&mut self) -> Result<()> {
        let definition = self.definition;
        let pattern = WordPattern::of(definition)?;
        for step in definition.steps_of(Stage::Normalizer) {
            match type_of(step) {
                "NFC" => {
                    self.warn("llama.cpp does not compose a letter with a separate accent, as this tokenizer does")
                }
                _ => refuse_step(step)?,
            }
        }
        if pattern.ignores_merges != definition.has_flag("ignore_merges") {
            self.warn("GGUF cannot hold this tokenizer's ignore_merges, so a rare word may get other tokens");
        }
        self.set("model", Value::Text("gpt2".into()));
        self.set("pre", Value::Text(pattern.name().into()));
        let merges = definition.merges.iter().map(|Merge(left, right)| Value::Text(format!("{left} {right}")));
        self.set("merges", Value::Array(TEXTS, merges.collect()));
        Ok(())
    }

    fn sentence_piece(&mut self, adds_space: bool) -> Result<()> {
        let definition = self.definition;
        if !definition.has_flag("byte_fallback") {
            unsupported!("GGUF cannot hold a tokenizer of characters that has no bytes to fall back on");
        }
        let mut marks_spaces = false;
        for step in [Stage::Normalizer, Stage::PreTokenizer].into_iter().flat_map(|stage| definition.steps_of(stage)) {
            let is_of_spaces = step["pattern"]["String"] == " ";
            let merges_words = || definition.merges.iter().any(|Merge(_, right)| right.starts_with(SPACE));
            match type_of(step) {
                "Prepend" if step["prepend"] == SPACE => {}
                "Replace" if is_of_spaces && step["content"] == SPACE => marks_spaces = true,
                // Gemma splits at spaces when there are none left.
                "Split" if is_of_spaces && marks_spaces => {}
                "Metaspace" if step["replacement"] == SPACE && (step["split"] == false || !merges_words()) => {
                    marks_spaces = true;
                    if adds_space {
                        self.warn("llama.cpp puts a space after every special token and before every text, which this tokenizer does not always do");
                    }
                }
                _ => refuse_step(step)?,
            }
        }
        if !marks_spaces {
            unsupported!("GGUF cannot hold a tokenizer of characters that does not write a space as {SPACE}");
        }
        self.set("model", Value::Text("llama".into()));
        self.set("pre", Value::Text("default".into()));
        self.set("add_space_prefix", Value::Bool(adds_space));
        let scores = pieces::scores_of(definition, self.rows);
        self.set("scores", Value::Array(FLOATS, scores.into_iter().map(Value::F32).collect()));
        Ok(())
    }

    fn word_piece(&mut self) -> Result<()> {
        let definition = self.definition;
        let steps = [definition.steps_of(Stage::Normalizer), definition.steps_of(Stage::PreTokenizer)].concat();
        let is_marked_as_usual =
            definition.model.get("continuing_subword_prefix").is_some_and(|mark| mark == CONTINUATION);
        let types: Vec<&str> = steps.iter().map(|step| type_of(step)).collect();
        if types != ["BertNormalizer", "BertPreTokenizer"] || !is_marked_as_usual {
            unsupported!("GGUF holds WordPiece only with BERT's steps, and this has [{}]", types.join(", "));
        }
        let normalizer = steps[0];
        if normalizer["handle_chinese_chars"] == false {
            self.warn("llama.cpp makes a word of each Chinese character, which this tokenizer does not");
        }
        let lowers_case = normalizer["lowercase"] != false;
        self.set("model", Value::Text("bert".into()));
        self.set("pre", Value::Text("default".into()));
        self.set("normalizer.lowercase", Value::Bool(lowers_case));
        let strips_accents = normalizer["strip_accents"].as_bool().unwrap_or(lowers_case);
        self.set("normalizer.strip_accents", Value::Bool(strips_accents));
        if strips_accents && definition.id_of(KOREAN_VOWEL).is_some() {
            self.warn("llama.cpp keeps only the first letter of each Korean syllable, where this tokenizer keeps all");
        }
        Ok(())
    }

    fn token(&self, id: usize) -> (String, i32) {
        let text = self.definition.token_or_filler(id);
        let is_pieces = matches!(self.spelling, Spelling::Pieces { .. });
        let is_unknown = self.vocabulary.special_token(Role::Unknown) == Some(id as u32);
        match self.definition.added.get(&(id as u32)) {
            _ if self.vocabulary.token(id as u32).is_none() => (text, kinds::UNUSED),
            _ if is_pieces && byte_of(&text).is_some() => (text, kinds::BYTE),
            _ if is_pieces && is_unknown => (text, kinds::UNKNOWN),
            Some(added) if added.special => (text, kinds::CONTROL),
            // llama.cpp looks for such a token before it has replaced any space.
            Some(added) if added.normalized && is_pieces => (text.replace(SPACE, " "), kinds::USER_DEFINED),
            Some(_) => (text, kinds::USER_DEFINED),
            None if self.spelling == Spelling::Words => {
                (text.strip_prefix(CONTINUATION).map_or_else(|| format!("{SPACE}{text}"), String::from), kinds::NORMAL)
            }
            None => (text, kinds::NORMAL),
        }
    }

    /// There must be a token for each row of the table.
    fn tokens(&mut self) -> Result<()> {
        let Definition { tokens, model_tokens, .. } = self.definition;
        let rows = self.rows;
        ensure!(*model_tokens <= rows, "its tokenizer has {model_tokens} tokens, and its table only {rows} rows");
        if let Some(token) = tokens.iter().skip(rows).find(|token| !token.is_empty()) {
            self.warn(format!("the tokens from {token} on are dropped, since the model has no rows for them"));
        }
        let values = (0..rows).map(|id| self.token(id)).map(|(text, kind)| (Value::Text(text), Value::I32(kind)));
        let (texts, types) = values.unzip();
        self.set("tokens", Value::Array(TEXTS, texts));
        self.set("token_type", Value::Array(INTEGERS, types));
        Ok(())
    }

    fn special_tokens(&mut self) -> Result<()> {
        let vocabulary = self.vocabulary;
        let [before, after] = vocabulary.frame();
        if before.len() > 1 || after.len() > 1 {
            unsupported!("GGUF cannot hold a tokenizer that puts several tokens before or after a text");
        }
        let is_bert = self.spelling == Spelling::Words;
        let last_role = if is_bert { Role::Separator } else { Role::Eos };
        let mut special_tokens = vocabulary.special_tokens.clone();
        special_tokens.extend(before.first().map(|&id| (Role::Bos, id)));
        special_tokens.extend(after.first().map(|&id| (last_role, id)));
        special_tokens.retain(|_, id| (*id as usize) < self.rows);
        for (role, &id) in &special_tokens {
            self.set(&role.gguf_key(), Value::U32(id));
        }
        self.set("add_bos_token", Value::Bool(!before.is_empty()));
        self.set(if is_bert { "add_sep_token" } else { "add_eos_token" }, Value::Bool(!after.is_empty()));

        let is_usual = |id: u32| vocabulary.token(id).is_some_and(|token| USUAL_STOP_TOKENS.contains(&token));
        let mut further_stops = vocabulary.stop_tokens.clone();
        further_stops.retain(|id| special_tokens.get(&Role::Eos) != Some(id) && (*id as usize) < self.rows);
        further_stops.sort_by_key(|&id| is_usual(id));
        for (key, &id) in STOP_KEYS.into_iter().zip(&further_stops) {
            self.set(key, Value::U32(id));
        }
        if let Some(id) = further_stops.get(STOP_KEYS.len()).filter(|&&id| !is_usual(id)) {
            self.warn(format!("GGUF has room for three stop tokens, so llama.cpp will not stop at the token {id}"));
        }
        Ok(())
    }
}

//! The steps around a tokenizer's model: those of the three usual kinds, and what can be told from any.

use serde_json::{Map, Value, json};

use crate::definition::{Definition, Merge};
use crate::word_patterns::WordPattern;

/// What SentencePiece writes for a space.
pub const SPACE: &str = "\u{2581}";
/// What WordPiece puts before a token that does not start a word.
pub const CONTINUATION: &str = "##";

/// A place in a tokenizer's pipeline.
#[derive(Clone, Copy)]
pub enum Stage {
    Normalizer,
    PreTokenizer,
    PostProcessor,
    Decoder,
}

impl Stage {
    /// Its key in the file, and that of the steps in a sequence there.
    fn keys(self) -> [&'static str; 2] {
        match self {
            Self::Normalizer => ["normalizer", "normalizers"],
            Self::PreTokenizer => ["pre_tokenizer", "pretokenizers"],
            Self::PostProcessor => ["post_processor", "processors"],
            Self::Decoder => ["decoder", "decoders"],
        }
    }
}

pub fn type_of(step: &Value) -> &str {
    step["type"].as_str().unwrap_or_default()
}

pub fn byte_level_step(splits_words: bool) -> Value {
    json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": splits_words })
}

pub fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

fn flatten<'a>(step: &'a Value, sequence_key: &str, steps: &mut Vec<&'a Value>) {
    match step[sequence_key].as_array() {
        Some(inner) => inner.iter().for_each(|step| flatten(step, sequence_key, steps)),
        None if step.is_null() => {}
        None => steps.push(step),
    }
}

impl Definition {
    /// The steps of a stage, taken out of any sequences.
    pub fn steps_of(&self, stage: Stage) -> Vec<&Value> {
        let [key, sequence_key] = stage.keys();
        let mut steps = vec![];
        flatten(self.steps.get(key).unwrap_or(&Value::Null), sequence_key, &mut steps);
        steps
    }

    pub fn has_step(&self, stage: Stage, kind: &str) -> bool {
        self.steps_of(stage).iter().any(|step| type_of(step) == kind)
    }

    fn set_steps(&mut self, stage: Stage, mut steps: Vec<Value>) {
        let [key, sequence_key] = stage.keys();
        let step = match steps.len() {
            0 | 1 => steps.pop().unwrap_or_default(),
            _ => json!({ "type": "Sequence", sequence_key: steps }),
        };
        self.steps.insert(key.into(), step);
    }

    fn with_model(tokens: Vec<String>, model: Value) -> Self {
        let steps = object(json!({ "version": "1.0", "truncation": null, "padding": null, "post_processor": null }));
        Self { model: object(model), steps, ..Self::of_tokens(tokens) }
    }

    /// Merges of bytes, as in GPT-2.
    pub fn byte_level(tokens: Vec<String>, merges: Vec<Merge>, pattern: &WordPattern) -> Self {
        let model = json!({ "type": "BPE", "byte_fallback": false, "ignore_merges": pattern.ignores_merges });
        let mut definition = Self { merges, ..Self::with_model(tokens, model) };
        definition.set_steps(Stage::Normalizer, Vec::from_iter(pattern.composes.then(|| json!({ "type": "NFC" }))));
        definition.set_steps(Stage::PreTokenizer, pattern.steps());
        definition.set_steps(Stage::Decoder, vec![byte_level_step(true)]);
        definition
    }

    /// Merges of characters, with bytes for those that it lacks, as in Llama 2.
    pub fn sentence_piece(tokens: Vec<String>, merges: Vec<Merge>, unknown: Option<String>, adds_space: bool) -> Self {
        let model = json!({ "type": "BPE", "unk_token": unknown, "fuse_unk": true, "byte_fallback": true });
        let replace = |from, to| json!({ "type": "Replace", "pattern": { "String": from }, "content": to });
        let mut normalizers = vec![replace(" ", SPACE)];
        let mut decoders = vec![replace(SPACE, " "), json!({ "type": "ByteFallback" }), json!({ "type": "Fuse" })];
        if adds_space {
            normalizers.insert(0, json!({ "type": "Prepend", "prepend": SPACE }));
            decoders.push(json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
        }
        let mut definition = Self { merges, ..Self::with_model(tokens, model) };
        definition.set_steps(Stage::Normalizer, normalizers);
        definition.set_steps(Stage::PreTokenizer, vec![]);
        definition.set_steps(Stage::Decoder, decoders);
        definition
    }

    /// The longest tokens that make up each word, as in BERT.
    pub fn word_piece(tokens: Vec<String>, unknown: &str, normalizer: BertNormalizer) -> Self {
        let model = json!({
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": CONTINUATION,
            "max_input_chars_per_word": 100,
        });
        let normalizer = json!({
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": normalizer.splits_chinese,
            "strip_accents": normalizer.strips_accents,
            "lowercase": normalizer.lowers_case,
        });
        let decoder = json!({ "type": "WordPiece", "prefix": CONTINUATION, "cleanup": true });
        let mut definition = Self::with_model(tokens, model);
        definition.set_steps(Stage::Normalizer, vec![normalizer]);
        definition.set_steps(Stage::PreTokenizer, vec![json!({ "type": "BertPreTokenizer" })]);
        definition.set_steps(Stage::Decoder, vec![decoder]);
        definition
    }

    /// Has these tokens put before and after each text.
    pub fn set_frame(&mut self, first: Option<u32>, last: Option<u32>) {
        let name = |id: u32| self.token_or_filler(id as usize);
        let special = |id: Option<u32>, type_id: u8| {
            id.map(|id| json!({ "SpecialToken": { "id": name(id), "type_id": type_id } }))
        };
        let text = |letter: &str, type_id: u8| Some(json!({ "Sequence": { "id": letter, "type_id": type_id } }));
        let single = [special(first, 0), text("A", 0), special(last, 0)];
        // BERT's second text follows the first one's separator.
        let second = [special(first.filter(|_| last.is_none()), 1), text("B", 1), special(last, 1)];
        let entry = |id: u32| (name(id), json!({ "id": name(id), "ids": [id], "tokens": [name(id)] }));
        let special_tokens: Map<String, Value> = first.into_iter().chain(last).map(entry).collect();
        let step = json!({
            "type": "TemplateProcessing",
            "single": Vec::from_iter(single.iter().flatten()),
            "pair": Vec::from_iter(single.iter().chain(&second).flatten()),
            "special_tokens": special_tokens,
        });
        self.set_steps(Stage::PostProcessor, vec![step]);
    }

    /// The tokens that are put before a text, and those after it.
    pub fn frame(&self) -> [Vec<u32>; 2] {
        let id_of = |id: &Value| id.as_u64().map(|id| id as u32);
        let mut frame = [vec![], vec![]];
        for step in self.steps_of(Stage::PostProcessor) {
            // BERT's and RoBERTa's processors have a token and its id under each of these keys.
            frame[0].extend(id_of(&step["cls"][1]));
            frame[1].extend(id_of(&step["sep"][1]));
            let mut side = 0;
            for piece in step["single"].as_array().into_iter().flatten() {
                let Some(name) = piece["SpecialToken"]["id"].as_str() else {
                    side = 1;
                    continue;
                };
                frame[side]
                    .extend(step["special_tokens"][name]["ids"].as_array().into_iter().flatten().filter_map(id_of));
            }
        }
        frame
    }

    /// Whether a space is put before a text, as SentencePiece does.
    pub fn adds_space(&self) -> bool {
        let prepends = |step: &&Value| {
            type_of(step) == "Metaspace" && step["prepend_scheme"] != "never" && step["add_prefix_space"] != false
        };
        self.has_step(Stage::Normalizer, "Prepend") || self.steps_of(Stage::PreTokenizer).iter().any(prepends)
    }
}

/// What BERT does to a text first.
pub struct BertNormalizer {
    pub lowers_case: bool,
    /// By default it does so if it lowers the case.
    pub strips_accents: Option<bool>,
    pub splits_chinese: bool,
}

//! The ways in which byte-level tokenizers split a text into words. GGUF holds only a name for each, as
//! `tokenizer.ggml.pre`, and llama.cpp has the expressions.

use serde_json::{Value, json};
use tensorlathe_ir::Result;

use crate::definition::Definition;
use crate::steps::{Stage, byte_level_step, type_of};

const DIGIT: &str = r"\p{N}";
const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const GPT_4: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_3_5: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT_4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// One way to split a text into words.
pub struct WordPattern {
    /// The first is the one that is written.
    names: &'static [&'static str],
    /// Regular expressions, each of which splits the pieces of the one before.
    splits: &'static [&'static str],
    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    pub ignores_merges: bool,
    /// Whether a text starts with a special token, unless the file says otherwise.
    pub adds_bos: bool,
    /// Whether the models with it were trained on text in Unicode's composed form.
    pub composes: bool,
}

const fn plain(names: &'static [&'static str], splits: &'static [&'static str]) -> WordPattern {
    WordPattern { names, splits, ignores_merges: false, adds_bos: false, composes: false }
}

const LLAMA_3_NAMES: &[&str] = &["llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral", "midm-2.0", "lfm2"];

static PATTERNS: [WordPattern; 8] = [
    plain(&["gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "mellum", "trillion"], &[GPT_2]),
    plain(&["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"], &[DIGIT, GPT_2]),
    WordPattern { ignores_merges: true, adds_bos: true, ..plain(LLAMA_3_NAMES, &[GPT_4]) },
    plain(&["smaug-bpe", "dbrx"], &[GPT_4]),
    WordPattern { composes: true, ..plain(&["qwen2", "deepseek-r1-qwen", "megrez"], &[QWEN_2]) },
    plain(&["qwen35"], &[QWEN_3_5]),
    WordPattern { ignores_merges: true, adds_bos: true, ..plain(&["tekken"], &[TEKKEN]) },
    plain(&["gpt-4o", "llama4"], &[GPT_4O]),
];

impl WordPattern {
    pub fn named(name: &str) -> Result<&'static Self> {
        match PATTERNS.iter().find(|pattern| pattern.names.contains(&name)) {
            Some(pattern) => Ok(pattern),
            None => unsupported!("its tokenizer splits words as \"{name}\", which is not one of {}", known_names()),
        }
    }

    /// The pattern that a tokenizer's steps amount to.
    pub fn of(definition: &Definition) -> Result<&'static Self> {
        let mut splits = vec![];
        for step in definition.steps_of(Stage::PreTokenizer) {
            // The expressions match every character, so keeping only the matches is the same as isolating them.
            let keeps_matches = step["behavior"] == if step["invert"] == true { "Removed" } else { "Isolated" };
            match (type_of(step), step["pattern"]["Regex"].as_str()) {
                ("Split", Some(expression)) if keeps_matches => splits.push(expression),
                ("Digits", _) if step["individual_digits"] == true => splits.push(DIGIT),
                ("ByteLevel", _) if step["add_prefix_space"] != true => {
                    splits.extend((step["use_regex"] != false).then_some(GPT_2));
                }
                _ => unsupported!("GGUF has no name for the pre-tokenizer {step}"),
            }
        }
        let ignores_merges = definition.has_flag("ignore_merges");
        let alike = PATTERNS.iter().filter(|pattern| pattern.splits == splits);
        match alike.min_by_key(|pattern| pattern.ignores_merges != ignores_merges) {
            Some(pattern) => Ok(pattern),
            None => unsupported!(
                "its tokenizer splits words by the expressions \"{}\", which are those of none of {}",
                splits.join("\" and \""),
                known_names()
            ),
        }
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// The steps of a pre-tokenizer that splits so.
    pub fn steps(&self) -> Vec<Value> {
        let step = |&expression: &&str| match expression {
            GPT_2 => None,
            DIGIT => Some(json!({ "type": "Digits", "individual_digits": true })),
            _ => Some(
                json!({ "type": "Split", "pattern": { "Regex": expression }, "behavior": "Isolated", "invert": false }),
            ),
        };
        self.splits.iter().filter_map(step).chain([byte_level_step(self.splits.contains(&GPT_2))]).collect()
    }
}

fn known_names() -> String {
    Vec::from_iter(PATTERNS.iter().map(WordPattern::name)).join(", ")
}

//! Reads the tokenizer in a Hugging Face folder.
//!
//! `tokenizer.json` is taken as it stands, since that is what the model was trained with. transformers 5 instead makes
//! the steps of some tokenizers anew, from the name of their class.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Map, Value};
use tensorlathe_ir::{Error, Result};

use crate::definition::{AddedToken, Definition, Merge, TokenList};
use crate::steps::BertNormalizer;
use crate::word_patterns::WordPattern;
use crate::{Role, Vocabulary, pieces};

/// A folder has a tokenizer if it has one of these. The first that it has is read.
pub const TOKENIZER_FILES: [&str; 4] = ["tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"];

/// The special tokens that a tokenizer without a `tokenizer.json` has, unless its settings name others.
const USUAL_TOKENS: [(Role, &[&str]); 7] = [
    (Role::Bos, &["<s>", "<bos>"]),
    (Role::Eos, &["<|endoftext|>", "</s>", "<eos>"]),
    (Role::Unknown, &["[UNK]", "<unk>"]),
    (Role::Padding, &["[PAD]"]),
    (Role::Class, &["[CLS]"]),
    (Role::Separator, &["[SEP]"]),
    (Role::Mask, &["[MASK]"]),
];

/// Gives a file of the folder by its name, or `None` if there is no such file.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<Option<Bytes>>;

/// A JSON file's object, which is empty if there is no such file.
pub fn read_object(read: ReadFile, name: &str) -> Result<Value> {
    let Some(bytes) = read(name)? else { return Ok(Map::new().into()) };
    serde_json::from_slice(&bytes).map(Value::Object).map_err(|error| Error::new(error).in_file(name))
}

fn text_of(bytes: &[u8], name: &str) -> Result<String> {
    String::from_utf8(bytes.to_vec()).map_err(|error| Error::new(error).in_file(name))
}

/// The settings that lie beside a tokenizer.
struct Folder<'a> {
    read: ReadFile<'a>,
    tokenizer_config: Value,
    model_config: Value,
}

impl Vocabulary {
    /// It is `None` if the folder has no tokenizer.
    #[inline(never)]
    pub fn of_folder(read: ReadFile) -> Result<Option<Self>> {
        for name in TOKENIZER_FILES {
            if let Some(bytes) = read(name)? {
                let tokenizer_config = read_object(read, "tokenizer_config.json")?;
                let folder = Folder { read, tokenizer_config, model_config: read_object(read, "config.json")? };
                return folder.vocabulary(name, bytes).map(Some);
            }
        }
        Ok(None)
    }
}

impl Folder<'_> {
    fn vocabulary(self, name: &str, bytes: Bytes) -> Result<Vocabulary> {
        let is_whole = name == TOKENIZER_FILES[0];
        let mut definition = self.definition(name, bytes).map_err(|error| error.in_file(name))?;
        self.add_listed_tokens(&mut definition, is_whole)?;
        let mut special_tokens = self.special_tokens(&mut definition, is_whole)?;
        if !is_whole {
            self.set_frame(&mut definition, &special_tokens);
        }

        let generation_config = read_object(self.read, "generation_config.json")?;
        let genai_config = read_object(self.read, "genai_config.json")?;
        let configs = [&generation_config, &genai_config["model"], &self.model_config];
        let ids_of = |role: Role| {
            let mut lists = configs.iter().map(|config| ids_in(&config[format!("{}_id", role.name())]));
            lists.find(|ids| !ids.is_empty()).unwrap_or_default()
        };
        for role in [Role::Bos, Role::Eos, Role::Padding] {
            if let Some(&id) = ids_of(role).first().filter(|&&id| (id as usize) < definition.tokens.len()) {
                special_tokens.entry(role).or_insert(id);
            }
        }
        let mut vocabulary = Vocabulary {
            definition,
            config: self.tokenizer_config.as_object().cloned().unwrap_or_default(),
            chat_template: self.chat_template()?,
            special_tokens,
            stop_tokens: vec![],
        };
        vocabulary.add_stop_tokens(ids_of(Role::Eos).into_iter().chain(vocabulary.special_token(Role::Eos)));
        Ok(vocabulary)
    }

    fn definition(&self, name: &str, bytes: Bytes) -> Result<Definition> {
        match name {
            "tokenizer.model" => pieces::read_model_file(&bytes),
            "vocab.json" => self.byte_level(&bytes),
            "vocab.txt" => self.word_piece(&bytes),
            _ => Definition::parse(bytes),
        }
    }

    /// `vocab.json` and `merges.txt` do not say how words are split. The tokenizer's class does.
    fn byte_level(&self, bytes: &[u8]) -> Result<Definition> {
        let class = self.tokenizer_config["tokenizer_class"].as_str().or(self.model_config["model_type"].as_str());
        let pattern = match class.unwrap_or_default() {
            "gpt2" | "GPT2Tokenizer" | "GPT2TokenizerFast" => "gpt-2",
            "qwen2" | "qwen3" | "Qwen2Tokenizer" | "Qwen2TokenizerFast" => "qwen2",
            class => unsupported!("without a tokenizer.json, it is not known how \"{class}\" splits words"),
        };
        if self.tokenizer_config["add_prefix_space"] == true {
            unsupported!("without a tokenizer.json, add_prefix_space is not supported");
        }
        let list: TokenList = serde_json::from_slice(bytes).map_err(Error::new)?;
        let Some(merges) = (self.read)("merges.txt")? else { bail!("merges.txt is missing") };
        let merges = text_of(&merges, "merges.txt")?;
        let lines = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
        let merges = lines.map(Merge::parse).collect::<Result<_>>()?;
        Ok(Definition::byte_level(list.tokens, merges, WordPattern::named(pattern)?))
    }

    fn word_piece(&self, bytes: &[u8]) -> Result<Definition> {
        let config = &self.tokenizer_config;
        let class = config["tokenizer_class"].as_str().unwrap_or("BertTokenizer");
        if !class.trim_end_matches("Fast").ends_with("BertTokenizer") {
            unsupported!("without a tokenizer.json, it is not known how \"{class}\" splits words");
        }
        let normalizer = BertNormalizer {
            lowers_case: config["do_lower_case"] != false,
            strips_accents: config["strip_accents"].as_bool(),
            splits_chinese: config["tokenize_chinese_chars"] != false,
        };
        let tokens = str::from_utf8(bytes).map_err(Error::new)?.lines().map(String::from).collect();
        Ok(Definition::word_piece(tokens, content_of(&config["unk_token"]).unwrap_or("[UNK]"), normalizer))
    }

    fn add_listed_tokens(&self, definition: &mut Definition, is_whole: bool) -> Result<()> {
        for (id, fields) in self.tokenizer_config["added_tokens_decoder"].as_object().into_iter().flatten() {
            let token = id.parse::<u32>().ok().zip(serde_json::from_value::<AddedToken>(fields.clone()).ok());
            let Some((id, token)) = token else {
                return Err(invalid!("the added token {id} is not well formed").in_file("tokenizer_config.json"));
            };
            if !is_whole {
                // These settings know more of a token than SentencePiece's file does.
                definition.added.remove(&id);
            }
            definition.add(AddedToken { id, ..token })?;
        }
        if is_whole {
            return Ok(());
        }
        for (content, id) in read_object(self.read, "added_tokens.json")?.as_object().into_iter().flatten() {
            for id in ids_in(id) {
                definition.add(AddedToken { id, content: content.clone(), ..AddedToken::default() })?;
            }
        }
        Ok(())
    }

    fn special_tokens(&self, definition: &mut Definition, is_whole: bool) -> Result<BTreeMap<Role, u32>> {
        let older_config = read_object(self.read, "special_tokens_map.json")?;
        let mut special_tokens = BTreeMap::new();
        for (role, usual) in USUAL_TOKENS {
            let named = content_of(&self.tokenizer_config[role.name()]).or(content_of(&older_config[role.name()]));
            let is_usual = !is_whole || definition.kind() == "WordPiece";
            let id = match named {
                Some(token) => definition.id_of(token),
                None => usual.iter().filter(|_| is_usual).find_map(|token| definition.id_of(token)),
            };
            if let Some(id) = id {
                definition.mark_as_special(id)?;
                special_tokens.insert(role, id);
            }
        }
        Ok(special_tokens)
    }

    fn set_frame(&self, definition: &mut Definition, special_tokens: &BTreeMap<Role, u32>) {
        let token = |role: Role| special_tokens.get(&role).copied();
        if definition.kind() == "WordPiece" {
            return definition.set_frame(token(Role::Class), token(Role::Separator));
        }
        let adds_bos = self.tokenizer_config["add_bos_token"].as_bool().unwrap_or(definition.has_flag("byte_fallback"));
        let adds_eos = self.tokenizer_config["add_eos_token"] == true;
        definition.set_frame(token(Role::Bos).filter(|_| adds_bos), token(Role::Eos).filter(|_| adds_eos));
    }

    fn chat_template(&self) -> Result<Option<String>> {
        const FILE: &str = "chat_template.jinja";
        if let Some(bytes) = (self.read)(FILE)? {
            return text_of(&bytes, FILE).map(Some);
        }
        let template = match &self.tokenizer_config["chat_template"] {
            Value::Array(named) => {
                named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"])
            }
            template => Some(template),
        };
        Ok(template.and_then(Value::as_str).filter(|text| !text.is_empty()).map(String::from))
    }
}

/// The text of a token, which may be given with its settings.
fn content_of(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// One id, or a list of them.
fn ids_in(value: &Value) -> Vec<u32> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

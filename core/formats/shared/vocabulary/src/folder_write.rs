//! Writes a vocabulary as the files of a Hugging Face folder.

use bytes::Bytes;
use serde_json::{Map, Value};
use tensorlathe_ir::Result;

use crate::{Role, Vocabulary};

impl Vocabulary {
    pub fn tokenizer_json(&self) -> Result<Bytes> {
        self.definition.to_json()
    }

    /// `tokenizer.json`, `tokenizer_config.json` with the chat template in it, and `generation_config.json`.
    #[inline(never)]
    pub fn to_folder(&self) -> Result<Vec<(&'static str, Bytes)>> {
        let file = |fields: Map<String, Value>| Bytes::from(format!("{:#}\n", Value::Object(fields)));
        Ok(vec![
            ("tokenizer.json", self.tokenizer_json()?),
            ("tokenizer_config.json", file(self.tokenizer_config())),
            ("generation_config.json", file(self.generation_config())),
        ])
    }

    fn tokenizer_config(&self) -> Map<String, Value> {
        let mut config = self.config.clone();
        // With this class, transformers takes `tokenizer.json` as it stands.
        config.entry("tokenizer_class").or_insert("PreTrainedTokenizerFast".into());
        config.entry("clean_up_tokenization_spaces").or_insert(false.into());
        for (role, &id) in &self.special_tokens {
            config.insert(role.name().into(), self.token(id).into());
        }
        // onnxruntime-genai goes by these, and not by the tokenizer's post-processor.
        let [before, after] = self.frame();
        for (key, role, side) in [("add_bos_token", Role::Bos, before), ("add_eos_token", Role::Eos, after)] {
            config.insert(key.into(), self.special_token(role).is_some_and(|id| side.contains(&id)).into());
        }
        config.extend(self.chat_template.clone().map(|template| ("chat_template".to_string(), template.into())));
        config
    }

    fn generation_config(&self) -> Map<String, Value> {
        let mut config = Map::new();
        for role in [Role::Bos, Role::Padding] {
            config.extend(self.special_token(role).map(|id| (format!("{}_id", role.name()), id.into())));
        }
        if !self.stop_tokens.is_empty() {
            config.insert("eos_token_id".into(), self.stop_tokens.clone().into());
        }
        config
    }
}

//! The JSON files that lie beside a converted network.
//!
//! They are described at <https://onnxruntime.ai/docs/genai/reference/config.html> and
//! <https://huggingface.co/docs/transformers.js/api/configs>.

use bytes::Bytes;
use serde_json::{Value, json};
use tensorlathe_architectures::{Network, Origin, Part, names};
use tensorlathe_core::Result;
use tensorlathe_vocabulary::Vocabulary;

const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";
/// The settings of sampling that transformers and onnxruntime-genai spell alike.
const SAMPLING: [&str; 5] = ["do_sample", "temperature", "top_k", "top_p", "repetition_penalty"];
/// What transformers samples from where nothing is set.
const USUAL_TOP_K: usize = 50;

/// How a folder holds its network.
pub struct Stored {
    /// transformers.js's name for its precision.
    pub dtype: &'static str,
    /// That of its file in `onnx/`.
    pub name: &'static str,
    pub data_files: usize,
    /// Whether its cache's outputs may be the very tensors that are its inputs.
    pub shares_cache: bool,
}

/// What is known of a model besides its network.
pub struct Settings<'a> {
    network: &'a Network,
    config: Value,
    generation_config: Value,
    tokenizer_files: Vec<(String, Bytes)>,
}

/// The object in a file of the source's folder. It is empty if there is no such file.
fn source_object(network: &Network, name: &str) -> Value {
    let Origin::Folder { config, files } = &network.origin else { return json!({}) };
    let file = if name == CONFIG { Ok(config.clone()) } else { files.beside(config, name) };
    object_in(&file.and_then(|file| file.read_all()).unwrap_or_default())
}

fn object_in(bytes: &[u8]) -> Value {
    let text = String::from_utf8_lossy(bytes);
    Value::Object(serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default())
}

/// The fields of `object`, with those of `changes` over them.
fn overlaid(mut object: Value, changes: &Value) -> Value {
    for (key, value) in changes.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

fn file(name: &str, contents: &Value) -> (String, Bytes) {
    (name.into(), format!("{contents:#}\n").into())
}

impl<'a> Settings<'a> {
    pub fn new(network: &'a Network, vocabulary: Option<&Vocabulary>) -> Result<Self> {
        let mut generation_config = source_object(network, GENERATION_CONFIG);
        let mut tokenizer_files = vec![];
        for (name, bytes) in vocabulary.map(Vocabulary::to_folder).transpose()?.unwrap_or_default() {
            match name {
                GENERATION_CONFIG => generation_config = overlaid(generation_config, &object_in(&bytes)),
                _ => tokenizer_files.push((name.into(), bytes)),
            }
        }
        let config = source_object(network, CONFIG);
        // Of a model that also sees pictures, only the language model is converted.
        let config = config.get("text_config").filter(|inner| inner.is_object()).unwrap_or(&config).clone();
        Ok(Self { network, config: overlaid(config, &sizes(network)), generation_config, tokenizer_files })
    }

    /// The files that any result has.
    pub fn files(self) -> Vec<(String, Bytes)> {
        let mut files = self.tokenizer_files;
        files.push(file(CONFIG, &self.config));
        files.extend(self.network.architecture.is_decoder.then(|| file(GENERATION_CONFIG, &self.generation_config)));
        files
    }

    /// Those of an ONNX folder.
    pub fn for_onnx(mut self, stored: &Stored) -> Vec<(String, Bytes)> {
        let data_files = json!({ stored.name: stored.data_files });
        self.config["transformers.js_config"] =
            json!({ "dtype": stored.dtype, "use_external_data_format": data_files });
        let is_decoder = self.network.architecture.is_decoder;
        let genai_config = is_decoder.then(|| file("genai_config.json", &self.genai_config(stored)));
        self.files().into_iter().chain(genai_config).collect()
    }

    fn token_ids(&self, key: &str) -> Vec<u64> {
        let told = [&self.generation_config[key], &self.config[key]].into_iter().find(|ids| !ids.is_null());
        let ids = told.into_iter().flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
        ids.filter_map(Value::as_u64).filter(|&id| id < self.network.settings.vocabulary as u64).collect()
    }

    fn genai_config(&self, stored: &Stored) -> Value {
        let Network { architecture, settings, .. } = self.network;
        let pattern = |name: &String| name.replace('0', "%d");
        let [past_keys, past_values] = names::past(0).each_ref().map(pattern);
        let [present_keys, present_values] = names::present(0).each_ref().map(pattern);
        let stop_tokens = self.token_ids("eos_token_id");
        let padding = self.token_ids("pad_token_id").first().or(stop_tokens.first()).copied().unwrap_or(0);
        let decoder = json!({
            "filename": format!("onnx/{}", stored.name),
            "session_options": { "provider_options": [] },
            "head_size": settings.head_width,
            "hidden_size": settings.width,
            "num_attention_heads": settings.heads,
            "num_hidden_layers": settings.layers,
            "num_key_value_heads": settings.key_heads,
            "inputs": {
                "input_ids": names::TOKENS,
                "attention_mask": names::MASK,
                "past_key_names": past_keys,
                "past_value_names": past_values,
            },
            "outputs": {
                "logits": names::LOGITS,
                "present_key_names": present_keys,
                "present_value_names": present_values,
            },
        });
        let mut search = json!({
            "max_length": settings.context,
            "past_present_share_buffer": stored.shares_cache,
            "top_k": USUAL_TOP_K.min(settings.vocabulary),
        });
        for key in SAMPLING.into_iter().filter(|&key| !self.generation_config[key].is_null()) {
            search[key] = self.generation_config[key].clone();
        }
        json!({
            "model": {
                // The runtime's own GPT-2 has a layer's keys and values in one tensor.
                "type": if architecture.has(Part::Positions) { "decoder" } else { architecture.model_type },
                "bos_token_id": self.token_ids("bos_token_id").first().copied().unwrap_or(padding),
                "eos_token_id": if stop_tokens.is_empty() { vec![padding] } else { stop_tokens },
                "pad_token_id": padding,
                "context_length": settings.context,
                "vocab_size": settings.vocabulary,
                "decoder": decoder,
            },
            "search": search,
        })
    }
}

/// What transformers.js needs to be told. A folder's file may leave some of it to defaults, and GGUF has no such file.
fn sizes(Network { architecture, settings, .. }: &Network) -> Value {
    let mut fields = json!({ "model_type": architecture.model_type });
    for (keys, size) in [
        ("vocab_size", settings.vocabulary),
        ("hidden_size n_embd", settings.width),
        ("num_hidden_layers n_layer", settings.layers),
        ("num_attention_heads n_head", settings.heads),
        ("num_key_value_heads", settings.key_heads),
        ("head_dim", settings.head_width),
        ("max_position_embeddings n_positions", settings.context),
    ] {
        for key in keys.split(' ').filter(|key| architecture.has_setting(key)) {
            fields[key] = size.into();
        }
    }
    fields
}

//! Finds what belongs to a language model besides its weights: its vocabulary, and the settings that lie beside it.

use bytes::Bytes;
use serde_json::Value;
use tensorlathe_architectures::{Network, Origin};
use tensorlathe_core::{Files, Model, Result};
use tensorlathe_files::{File, zip_in_place};
use tensorlathe_vocabulary::{TOKENIZER_FILES, Vocabulary, read_object};

/// The folder that holds a model's tokenizer.
pub struct Folder<'a> {
    model: &'a Model,
    files: Files,
    /// A file that lies in it.
    anchor: Option<File>,
}

/// The vocabulary of a folder's or a GGUF file's network, if it has one.
pub fn vocabulary_of(network: &Network) -> Result<Option<Vocabulary>> {
    match &network.origin {
        Origin::Gguf(metadata) => Vocabulary::of_gguf(metadata),
        Origin::Folder { config, files } => Vocabulary::of_folder(&|name| files.read_if_beside(config, name)),
    }
}

impl<'a> Folder<'a> {
    /// `files` are those that came with a model that is a graph, such as an ONNX file. Its tokenizer may lie beside it
    /// or in a folder above. A Hugging Face folder and a GGUF file need none.
    pub fn of(model: &'a Model, files: &Files) -> Result<Self> {
        if let Some(Network { origin: Origin::Folder { config, files }, .. }) = model.source.extras() {
            return Ok(Self { model, files: files.clone(), anchor: Some(config.clone()) });
        }
        let files = match files.all() {
            [archive] if archive.extension() == "zip" => zip_in_place(archive)?,
            _ => files.clone(),
        };
        let main = files.all().iter().find(|file| file.name() == model.name()).or(files.all().first());
        let is_above = |file: &File| main.is_some_and(|main| main.path.starts_with(file.folder()));
        let tokenizers = files.all().iter().filter(|file| TOKENIZER_FILES.contains(&file.name()));
        let anchor = tokenizers.max_by_key(|file| (is_above(file), file.path.matches('/').count())).or(main).cloned();
        Ok(Self { model, files, anchor })
    }

    fn read(&self, name: &str) -> Result<Option<Bytes>> {
        if let Some(attached) = self.model.attached_file(name) {
            return Ok(Some(attached));
        }
        self.anchor.as_ref().map_or(Ok(None), |anchor| self.files.read_if_beside(anchor, name))
    }

    /// It is `None` if no tokenizer came with the model.
    pub fn vocabulary(&self) -> Result<Option<Vocabulary>> {
        let vocabulary = match self.model.source.extras() {
            Some(network) => vocabulary_of(network),
            None => Vocabulary::of_folder(&|name| self.read(name)),
        };
        vocabulary.map_err(|error| error.in_file(self.model.name()))
    }

    /// Whether it has a tokenizer, which may yet turn out to be unreadable.
    pub fn has_tokenizer(&self) -> Result<bool> {
        if let Some(Network { origin: Origin::Gguf(metadata), .. }) = self.model.source.extras() {
            return Ok(metadata.get("tokenizer.ggml.tokens").is_some());
        }
        TOKENIZER_FILES.iter().try_fold(false, |is_found, name| Ok(is_found || self.read(name)?.is_some()))
    }

    /// The object in a JSON file, which is empty if there is no such file.
    pub(crate) fn settings(&self, name: &str) -> Result<Value> {
        read_object(&|name| self.read(name), name)
    }

    /// The most tokens that the model was made for, if that is told.
    pub(crate) fn context(&self) -> Result<Option<usize>> {
        if let Some(network) = self.model.source.extras::<Network>() {
            return Ok(Some(network.settings.context));
        }
        let config = self.settings("config.json")?;
        let genai_config = self.settings("genai_config.json")?;
        let told =
            [&config["max_position_embeddings"], &config["n_positions"], &genai_config["model"]["context_length"]];
        Ok(told.into_iter().find_map(count_in))
    }

    /// How many features a head has, for a model whose cache does not say.
    pub(crate) fn head_width(&self) -> Result<Option<usize>> {
        let config = self.settings("config.json")?;
        let genai_config = self.settings("genai_config.json")?;
        let told = [&genai_config["model"]["decoder"]["head_size"], &config["head_dim"]];
        let quotient = || Some(count_in(&config["hidden_size"])? / count_in(&config["num_attention_heads"])?);
        Ok(told.into_iter().find_map(count_in).or_else(quotient))
    }
}

/// A whole number above 0.
pub(crate) fn count_in(value: &Value) -> Option<usize> {
    value.as_u64().filter(|&count| count > 0)?.try_into().ok()
}

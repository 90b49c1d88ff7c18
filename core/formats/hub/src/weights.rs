//! Finds the tensors of a folder, and gives each its place in the network.

use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_architectures::{Network, Norm, Part, Place, Weight};
use tensorlathe_builder::transposed;
use tensorlathe_files::File;
use tensorlathe_format::ModelFiles;
use tensorlathe_ir::{Constant, Result};
use tensorlathe_pickle::Saved;
use tensorlathe_weight_files::{Entry, safetensors};

use crate::config::{Config, is_among, read_fields};

/// In the order in which transformers looks for them.
const WEIGHT_FILES: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];
/// Buffers that follow from the settings, and the pooler of a model that pools in another way.
const IDLE_TENSORS: &str = "*.inv_freq *.attn.bias *.attn.masked_bias *.position_ids *pooler.dense.*";

/// A folder's tensors by name. Each is taken out as it finds its place.
pub struct Tensors {
    entries: BTreeMap<String, Entry>,
    /// What the names of the network's body start with, such as `model.`.
    prefix: String,
}

/// What the settings say of the tensors that only some models have.
#[derive(Clone, Copy)]
pub struct Expected {
    is_tied: bool,
    has_attention_bias: bool,
    has_feed_forward_bias: bool,
}

impl Expected {
    pub fn read(config: &Config) -> Result<Self> {
        Ok(Self {
            is_tied: config.is_on("tie_word_embeddings")?,
            has_attention_bias: config.is_on("attention_bias")?,
            has_feed_forward_bias: config.is_on("mlp_bias")?,
        })
    }
}

/// The tensors of a safetensors file, or of one that `torch.save` wrote.
pub fn entries_of(file: &File) -> Result<Vec<Entry>> {
    let entries = if file.extension() == "safetensors" {
        safetensors::read(file).map(|header| header.tensors)
    } else {
        let tensors = Saved::read(file).and_then(|saved| saved.contents()).map(|contents| contents.tensors);
        tensors.and_then(|tensors| tensors.into_iter().map(|(name, stored)| Entry::of_elements(name, stored)).collect())
    };
    entries.map_err(|error| error.within(file.name()))
}

/// The files that hold the weights.
fn shards(files: &ModelFiles) -> Result<Vec<File>> {
    let Some(file) = WEIGHT_FILES.into_iter().find_map(|name| files.side_file(name).ok()) else {
        return files.side_file(WEIGHT_FILES[0]).map(|file| vec![file]);
    };
    if file.extension() != "json" {
        return Ok(vec![file]);
    }
    let index = Config::new(read_fields(&file)?, None);
    let weight_map = index.required(Config::object, "weight_map").map_err(|error| error.within(file.name()))?;
    let paths: BTreeSet<&str> = weight_map.values().filter_map(|path| path.as_str()).collect();
    paths.into_iter().map(|path| files.side_file(path)).collect()
}

/// The name of a place's module within the network's body, as in `layers.3.mlp.up_proj`.
pub fn module_name(network: &Network, place: Place, module: &str) -> String {
    match place.layer {
        Some(layer) => format!("{}.{layer}.{module}", network.architecture.layers),
        None => module.into(),
    }
}

/// A module's weight with a row for each output, as a network has it.
pub fn in_rows(network: &Network, part: Part, values: &Constant) -> Result<Option<Constant>> {
    let is_transposed = network.architecture.has_transposed_modules && part.is_in_layers() && values.shape().len() == 2;
    is_transposed.then(|| transposed(values, &[1, 0])).transpose()
}

impl Tensors {
    pub fn read(files: &ModelFiles, network: &Network) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for shard in shards(files)? {
            entries.extend(entries_of(&shard)?.into_iter().map(|entry| (entry.name.clone(), entry)));
        }
        let mut modules = network.architecture.parts();
        let table = modules.find_map(|(part, module)| (part == Part::Tokens).then(|| format!("{module}.weight")));
        let prefix =
            table.and_then(|table| entries.keys().find_map(|name| name.strip_suffix(&table)).map(String::from));
        Ok(Self { entries, prefix: prefix.unwrap_or_default() })
    }

    /// A module's tensor of one of these `kinds`. A head lies outside the body, and so under a shorter prefix.
    fn take(&mut self, module: &str, kinds: [&str; 2]) -> Result<Option<Weight>> {
        let ends = self.prefix.rmatch_indices('.').map(|(dot, _)| dot + 1).chain([0]);
        let mut names = ends.flat_map(|end| kinds.map(|kind| format!("{}{module}.{kind}", &self.prefix[..end])));
        names.find_map(|name| self.entries.remove(&name)).map(Weight::of_entry).transpose()
    }

    /// Gives the network its weights and biases.
    pub fn fill(&mut self, network: &mut Network, expected: Expected) -> Result<()> {
        let architecture = network.architecture;
        let Expected { is_tied, has_attention_bias, has_feed_forward_bias } = expected;
        let has_bias = |part: Part| match part {
            _ if part.is_norm() => architecture.norm == Norm::Layer,
            _ if architecture.biased.contains(&part) => true,
            _ if part.is_of_attention() => has_attention_bias,
            _ => has_feed_forward_bias && part.is_in_layers(),
        };
        for (place, module, is_required) in architecture.places(&network.settings) {
            let module = module_name(network, place, module);
            let prefix = if place.part == Part::Output { String::new() } else { self.prefix.clone() };
            let missing = |kind: &str| invalid!("its weights lack the tensor \"{prefix}{module}.{kind}\"");
            // The first BERT models call a norm's weight and bias gamma and beta.
            let Some(mut weight) = self.take(&module, ["weight", "gamma"])? else {
                if is_required || (place.part == Part::Output && !is_tied) {
                    return Err(missing("weight"));
                }
                continue;
            };
            if let Some(values) = in_rows(network, place.part, &weight.values)? {
                weight = weight.replaced_by(values);
            }
            network.weights.insert(place, weight);
            if has_bias(place.part) {
                network.biases.insert(place, self.take(&module, ["bias", "beta"])?.ok_or_else(|| missing("bias"))?);
            }
        }
        // A pickle names a tied table twice.
        let values_at = |part: Part| network.weights.get(&part.into()).map(|weight| &weight.values);
        if values_at(Part::Output) == values_at(Part::Tokens) {
            network.weights.remove(&Part::Output.into());
        }
        Ok(())
    }

    /// A warning of the tensors that found no place.
    pub fn left_over(&self) -> Option<String> {
        let names = Network::some_names(self.entries.keys().filter(|name| !is_among(IDLE_TENSORS, name)));
        (!names.is_empty()).then(|| format!("these tensors have no place in the network, and are left out: {names}"))
    }
}

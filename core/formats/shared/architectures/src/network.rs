//! A language model as its weights and settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorlathe_files::{File, Files};
use tensorlathe_format::source::{FormatId, Source, choose_signature, refuse_signature};
use tensorlathe_ir::{Constant, Result, list};
use tensorlathe_weight_files::{Entry, Metadata};

use crate::{Architecture, Head, Interface, Part, Place, Settings, graph, ports};

/// A decoder's entries. The first is the default.
const SIGNATURES: [(&str, Interface); 2] =
    [(Network::DEFAULT_SIGNATURE, Interface::WITH_CACHE), ("without_cache", Interface::WITHOUT_CACHE)];
const NAMES_SHOWN: usize = 4;

/// A tensor of a network.
#[derive(Clone)]
pub struct Weight {
    /// Its name in the file.
    pub name: String,
    /// Floats of any type or encoding.
    pub values: Constant,
    /// The tensor of the file, if `values` are just its elements.
    pub entry: Option<Entry>,
}

impl Weight {
    pub fn of_entry(entry: Entry) -> Result<Self> {
        Ok(Self { name: entry.name.clone(), values: entry.floats()?, entry: Some(entry) })
    }

    /// The same weight with other values.
    pub fn replaced_by(&self, values: Constant) -> Self {
        Self { name: self.name.clone(), values, entry: None }
    }
}

/// Where a network's tokenizer, chat template and other belongings are.
#[derive(Clone)]
pub enum Origin {
    /// They are `files.beside(&config, name)`.
    Folder {
        config: File,
        files: Files,
    },
    Gguf(Arc<Metadata>),
}

/// All that a graph is built from. A [`Source`] of it has it as its extras. Clones share the weights.
#[derive(Clone)]
pub struct Network {
    pub format: FormatId,
    pub architecture: &'static Architecture,
    pub settings: Settings,
    pub weights: BTreeMap<Place, Weight>,
    pub biases: BTreeMap<Place, Weight>,
    pub origin: Origin,
}

impl Architecture {
    /// The places in a model with these settings, each with its module's name and whether it must have a weight.
    pub fn places(&self, settings: &Settings) -> Vec<(Place, &'static str, bool)> {
        let mut places = vec![];
        for (part, module) in self.parts() {
            let is_required = match (part, &settings.head) {
                (Part::Output, _) | (Part::Pooler, Head::Features) => false,
                (Part::Pooler, Head::SequenceClasses(_)) => true,
                (Part::Classifier, Head::SequenceClasses(_) | Head::TokenClasses(_)) => true,
                (Part::Pooler | Part::Classifier, _) => continue,
                _ => true,
            };
            if part.is_in_layers() {
                places.extend((0..settings.layers).map(|layer| (Place { layer: Some(layer), part }, module, true)));
            } else {
                places.push((part.into(), module, is_required));
            }
        }
        places
    }
}

impl Network {
    /// The key of the entry that a decoder is opened at.
    pub const DEFAULT_SIGNATURE: &str = "with_cache";

    /// The matrix that gives the logits.
    pub fn output_weight(&self) -> Option<&Weight> {
        self.weights.get(&Part::Output.into()).or_else(|| self.weights.get(&Part::Tokens.into()))
    }

    pub fn parameters(&self) -> u64 {
        self.weights.values().chain(self.biases.values()).map(|weight| weight.values.count()).sum()
    }

    /// Refuses a weight whose shape is not the one that the settings give it.
    pub fn check_shapes(&self) -> Result<()> {
        let check = |weight: &Weight, wanted: &[u64]| {
            let shape = weight.values.shape();
            if shape.iter().map(|&size| size as u64).eq(wanted.iter().copied()) {
                return Ok(());
            }
            let error = invalid!("its shape is {}, but the model's settings make it {}", list(shape), list(wanted));
            Err(tensorlathe_weight_files::about(&weight.name, error))
        };
        for (place, weight) in &self.weights {
            check(weight, &place.part.shape(&self.settings))?;
        }
        self.biases.iter().try_for_each(|(place, bias)| check(bias, &place.part.shape(&self.settings)[..1]))
    }

    /// A graph with the inputs and outputs that `interface` asks for.
    pub fn source(&self, interface: Interface) -> Result<Source> {
        let interface = match self.architecture.is_decoder {
            true => interface,
            false => {
                Interface { has_mask: true, shown_attention: interface.shown_attention, ..Interface::WITHOUT_CACHE }
            }
        };
        Ok(Source {
            extras: Some(Arc::new(self.clone())),
            has_true_size_names: true,
            size_demands: ports::size_demands(self, interface),
            ..Source::new(self.format, graph::build(self, interface)?)
        })
    }

    /// What a reader gives: the entry that `signature` names, with a summary before the file's `metadata`.
    pub fn entry(&self, signature: Option<&str>, metadata: Vec<(String, String)>) -> Result<Source> {
        self.check_shapes()?;
        let metadata = [self.summary(), metadata].concat();
        if !self.architecture.is_decoder {
            refuse_signature(signature, self.architecture.title)?;
            return Ok(Source { metadata, ..self.source(Interface::WITHOUT_CACHE)? });
        }
        let signatures = choose_signature(SIGNATURES.map(|(key, _)| key.to_string()).into(), signature)?;
        let (_, interface) = SIGNATURES.into_iter().find(|(key, _)| *key == signatures[0]).unwrap_or(SIGNATURES[0]);
        Ok(Source { signatures, metadata, ..self.source(interface)? })
    }

    fn summary(&self) -> Vec<(String, String)> {
        let Settings { layers, width, heads, key_heads, context, .. } = self.settings;
        let title = self.architecture.title;
        let mut lines = vec![
            ("architecture", format!("{title}, with {layers} layers of width {width}")),
            ("heads", format!("{heads} for queries, and {key_heads} for keys and values")),
            ("context", format!("{context} tokens")),
        ];
        if self.architecture.is_decoder {
            lines.push(("cache", format!("{} numbers for each token", self.settings.cached_per_token())));
        }
        lines.into_iter().map(|(key, text)| (key.to_string(), text)).collect()
    }

    /// The first few names of tensors that have no place in a network, for a message.
    pub fn some_names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
        let names: Vec<&str> = names.into_iter().map(String::as_str).collect();
        match names.split_at_checked(NAMES_SHOWN) {
            Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
            _ => names.join(", "),
        }
    }
}

//! Lays out the GGUF file of a network. No weight is read until its tensor is written.

use tensorlathe_architectures::{Network, Origin, Part, Place, Weight};
use tensorlathe_format::source::Source;
use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_vocabulary::{GgufKeys, Vocabulary};
use tensorlathe_weight_files::{Metadata, Value};

use crate::tensor_names::tensor_name;
use crate::write_fitting::{Fitted, fit};
use crate::write_header::header;
use crate::write_mix::{FileType, Mix, Storage};
use crate::write_tensor::PlannedTensor;

const FILE_TYPE: &str = "general.file_type";
/// The version of the blocks' layouts.
const QUANTIZATION_VERSION: u32 = 2;
/// What says how a file was made starts so.
const PROVENANCE: &str = "quantize.";
const FINGERPRINT: &str = "quantize.calibration.fingerprint";

/// What file is wanted.
#[derive(Default)]
pub struct Request<'a> {
    /// The model's name.
    pub name: &'a str,
    /// With none, each matrix keeps its type.
    pub file_type: Option<FileType>,
    /// The hash of the text that the weights will be calibrated on, if they will be.
    pub calibration: Option<u64>,
}

/// A file is its header, and then each of its tensors.
pub struct Layout {
    /// The network that the file holds, before it is rounded.
    pub network: Network,
    pub header: Vec<u8>,
    /// They are in running order, so that each layer can be written as soon as it is calibrated.
    pub tensors: Vec<PlannedTensor>,
    pub warnings: Vec<String>,
}

/// The network of a source, or else the refusal of one that has none.
pub fn network_of(source: &Source) -> Result<&Network> {
    let Some(network) = source.extras::<Network>() else {
        unsupported!(
            "GGUF holds no graph, but only the weights of a language model whose architecture llama.cpp knows; open \
             such a model's Hugging Face folder or GGUF file"
        )
    };
    Ok(network)
}

impl Layout {
    #[inline(never)]
    pub fn new(source: &Network, request: &Request) -> Result<Self> {
        let Fitted { network, settings, mut warnings } = fit(source)?;
        let mix = Mix { network: &network, file_type: request.file_type, is_calibrated: request.calibration.is_some() };
        let mut tensors = vec![];
        for (name, divisors) in settings.divisors.tensors() {
            let values = Tensor::new(&[divisors.len()], divisors.to_vec())?.into();
            let weight = Weight { name: name.into(), values, entry: None };
            let storage = Storage::Floats(DType::F32);
            tensors.push(PlannedTensor { name: name.into(), place: None, weight, storage, interleaved_rows: None });
        }
        tensors.extend(weights_in_order(&mix));
        warnings.extend(type_warnings(&tensors, request.file_type));

        let mut keys = vec![("general.architecture".to_string(), Value::Text(network.architecture.gguf_name.into()))];
        keys.extend(file_type(&network, request).map(|number| (FILE_TYPE.into(), number)));
        keys.push(("general.quantization_version".into(), Value::U32(QUANTIZATION_VERSION)));
        keys.extend(request.calibration.map(|fingerprint| (FINGERPRINT.into(), Value::U64(fingerprint))));
        keys.extend(settings.keys.0);
        let keeps_weights = tensors.iter().all(PlannedTensor::is_copied);
        let belongings = belongings(&network, request.name, keeps_weights)?;
        warnings.extend(belongings.warnings);
        for (key, value) in belongings.keys {
            if !keys.iter().any(|(written, _)| *written == key) {
                keys.push((key, value));
            }
        }
        Ok(Self { header: header(&Metadata(keys), &tensors), network, tensors, warnings })
    }

    pub fn size(&self) -> u64 {
        self.header.len() as u64 + self.tensors.iter().map(PlannedTensor::padded_bytes).sum::<u64>()
    }
}

fn weights_in_order(mix: &Mix) -> Vec<PlannedTensor> {
    let Network { architecture, settings, weights, biases, .. } = mix.network;
    let interleaves = architecture.gguf_interleaves && settings.rotary.iter().any(|rotary| !rotary.is_interleaved);
    let planned = |place: Place, kind: &str, weight: &Weight| PlannedTensor {
        name: tensor_name(place, kind),
        place: (kind == "weight").then_some(place),
        weight: weight.clone(),
        storage: mix.storage(place, weight),
        interleaved_rows: (interleaves && matches!(place.part, Part::Query | Part::Key)).then_some(settings.head_width),
    };
    let mut in_order = Vec::from_iter(weights);
    in_order.sort_by_key(|(place, _)| place.part >= Part::FinalNorm);
    let mut tensors = vec![];
    for (&place, weight) in in_order {
        tensors.push(planned(place, "weight", weight));
        tensors.extend(biases.get(&place).map(|bias| planned(place, "bias", bias)));
    }
    tensors
}

fn type_warnings(tensors: &[PlannedTensor], file_type: Option<FileType>) -> Vec<String> {
    let is_blocks = |storage: Storage| matches!(storage, Storage::Blocks(_));
    let count =
        |is_counted: &dyn Fn(&PlannedTensor) -> bool| tensors.iter().filter(|tensor| is_counted(tensor)).count();
    let mut warnings = vec![];
    let requantized =
        count(&|tensor| is_blocks(tensor.storage) && is_blocks(Storage::of(&tensor.weight)) && !tensor.is_copied());
    if requantized > 0 {
        warnings.push(format!(
            "{requantized} tensors are quantized already, and rounding them again adds to their error; start from the \
             model's floats if you have them"
        ));
    }
    if matches!(file_type, None | Some(FileType::F32 | FileType::F16 | FileType::Bf16)) {
        return warnings;
    }
    let unrounded = count(&|tensor| tensor.storage == Storage::Floats(DType::F16));
    if unrounded > 0 {
        warnings.push(format!("{unrounded} tensors are written as F16, since their rows are not whole blocks of 32"));
    }
    let widened = count(&|tensor| matches!(tensor.storage.name(), "Q5_0" | "Q5_1"));
    if widened > 0 {
        warnings.push(format!(
            "{widened} tensors have rows that are not whole blocks of 256, and get a type with more bits, as \
             llama-quantize gives them"
        ));
    }
    warnings
}

fn file_type(network: &Network, request: &Request) -> Option<Value> {
    let of_weights = || {
        let down = network.weights.get(&Place { layer: Some(0), part: Part::Down })?;
        match down.values.dtype() {
            DType::F16 => Some(FileType::F16),
            DType::BF16 => Some(FileType::Bf16),
            _ => Some(FileType::F32),
        }
    };
    match (request.file_type, &network.origin) {
        (None, Origin::Gguf(metadata)) => metadata.get(FILE_TYPE).cloned(),
        (file_type, _) => file_type.or_else(of_weights).map(|file_type| Value::U32(file_type as u32)),
    }
}

/// The keys that are no settings: the model's name, its tokenizer, its chat template, and all else that a GGUF file has.
fn belongings(network: &Network, name: &str, keeps_weights: bool) -> Result<GgufKeys> {
    match &network.origin {
        Origin::Gguf(metadata) => {
            let settings = format!("{}.", network.architecture.gguf_name);
            let outdated = [&settings, "split.", "general.alignment"];
            let is_outdated = |key: &str| {
                outdated.iter().any(|start| key.starts_with(start)) || (key.starts_with(PROVENANCE) && !keeps_weights)
            };
            let keys = metadata.0.iter().filter(|(key, _)| !is_outdated(key)).cloned().collect();
            Ok(GgufKeys { keys, warnings: vec![] })
        }
        Origin::Folder { config, files } => match Vocabulary::of_folder(&|path| files.read_if_beside(config, path))? {
            Some(vocabulary) => vocabulary.to_gguf(network.settings.vocabulary, name),
            None => {
                let texts = [("general.name", name), ("tokenizer.ggml.model", "none")];
                let warning = "the folder has no tokenizer, so llama.cpp can give the result tokens but no text";
                let keys = texts.map(|(key, text)| (key.into(), Value::Text(text.into()))).into();
                Ok(GgufKeys { keys, warnings: vec![warning.into()] })
            }
        },
    }
}

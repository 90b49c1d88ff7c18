//! Reads a GGUF file, and any further parts of it, as a network.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorlathe_architectures::{Architecture, Network, Origin, Weight};
use tensorlathe_format::ModelFiles;
use tensorlathe_format::source::Source;
use tensorlathe_ir::Result;
use tensorlathe_weight_files::{Entry, Metadata, Value, gguf};

use crate::detect::FIRST_PART;
use crate::tensor_names::tensor_name;
use crate::{ID, settings};

#[inline(never)]
pub fn read(files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
    let gguf::Header { metadata, mut tensors } = gguf::read(&files.main)?;
    if let Some(number) = metadata.get("split.no").and_then(Value::as_int).filter(|&number| number > 0) {
        unsupported!("it is part {} of a split model; open the first part", number.saturating_add(1));
    }
    let text = |key| metadata.get(key).and_then(Value::as_text);
    let Some(name) = text("general.architecture") else { unsupported!("it names no architecture") };
    if let Some(kind) = text("general.type").filter(|kind| *kind != "model") {
        unsupported!("it is of the type \"{kind}\", and so no whole model");
    }
    let architecture = Architecture::find(name, |architecture| architecture.gguf_name)?;
    tensors.extend(further_parts(files, &metadata)?);
    let mut tensors = by_name(tensors)?;

    let from_tensors = settings::FromTensors::take(&mut tensors)?;
    let (settings, warnings) = settings::read(&metadata, architecture, from_tensors)?;
    let mut weights = BTreeMap::new();
    let mut biases = BTreeMap::new();
    for (place, _, is_required) in architecture.places(&settings) {
        let name = tensor_name(place, "weight");
        let Some(weight) = tensors.remove(&name) else {
            ensure!(!is_required, "it lacks the tensor \"{name}\"");
            continue;
        };
        weights.insert(place, Weight::of_entry(weight)?);
        if !place.part.is_table()
            && let Some(bias) = tensors.remove(&tensor_name(place, "bias"))
        {
            biases.insert(place, Weight::of_entry(bias)?);
        }
    }
    if !tensors.is_empty() {
        let names = Network::some_names(tensors.keys());
        unsupported!("these tensors have no place in the architecture {}: {names}", architecture.title);
    }
    let shown_metadata = metadata.texts();
    let origin = Origin::Gguf(Arc::new(metadata));
    let network = Network { format: ID, architecture, settings, weights, biases, origin };
    Ok(Source { warnings, ..network.entry(signature, shown_metadata)? })
}

fn by_name(tensors: Vec<Entry>) -> Result<BTreeMap<String, Entry>> {
    let mut named = BTreeMap::new();
    for entry in tensors {
        if let Some(earlier) = named.insert(entry.name.clone(), entry) {
            bail!("it has two tensors named \"{}\"", earlier.name);
        }
    }
    Ok(named)
}

/// The tensors of the other files of a model that is split.
fn further_parts(files: &ModelFiles, metadata: &Metadata) -> Result<Vec<Entry>> {
    let count = metadata.get("split.count").and_then(Value::as_int).unwrap_or(1);
    let mut tensors = vec![];
    for number in 2..=count {
        let Some((stem, ending)) = files.main.name().rsplit_once(FIRST_PART) else {
            bail!("it is one of {count} parts, and its name does not have \"{FIRST_PART}\" to find the others by")
        };
        let part = files.side_file(&format!("{stem}-{number:05}-of-{ending}"))?;
        tensors.extend(gguf::read(&part).map_err(|error| error.within(part.name()))?.tensors);
    }
    Ok(tensors)
}

//! Opens the files that hold a Keras model's configuration and its weights.

use bytes::Bytes;
use serde_json::Value as Json;
use tensorlathe_format::SideFile;
use tensorlathe_format::source::{FormatId, OpVersion, Release, Source};
use tensorlathe_ir::{Constant, Result};

use crate::assembler::Assembler;
use crate::hdf5::{damaged, open, weights_of_archive, weights_of_model};
use crate::json::parse;
use crate::weights::Weights;

pub fn read_hdf5(bytes: Bytes) -> Result<Source> {
    let file = open(&bytes)?;
    let attrs = file.root().attrs().map_err(damaged)?;
    let text = |name: &str| attrs.get(name).and_then(|attr| attr.as_str());
    let Some(config) = text("model_config") else {
        bail!("this file holds only weights; save the whole model with `model.save(\"model.keras\")`")
    };
    let version = text("keras_version").unwrap_or("2");
    assemble(&parse(config.as_bytes())?, &weights_of_model(&file)?, version, crate::ID, None)
}

/// `config` is the archive's `config.json`.
pub fn read_archive(config: Bytes, side_file: SideFile) -> Result<Source> {
    const METADATA: &str = "metadata.json";
    const WEIGHTS: &str = "model.weights.h5";
    let metadata = parse(&side_file(METADATA)?.read_all()?).map_err(|error| error.in_file(METADATA))?;
    let weights_file = open(&side_file(WEIGHTS)?.read_all()?).map_err(|error| error.in_file(WEIGHTS))?;
    let weights = weights_of_archive(&weights_file)?;
    let version = metadata["keras_version"].as_str().unwrap_or("3");
    assemble(&parse(&config)?, &weights, version, crate::ID, Some(side_file))
}

/// Reads a TF.js layers model. One that TF.js saved names no release of Keras, and counts as Keras 2.
pub fn read_layers(topology: &Json, weights: Vec<(String, Constant)>, format: FormatId) -> Result<Source> {
    let version = topology["keras_version"].as_str().filter(|version| !version.starts_with("tfjs")).unwrap_or("2");
    let model = topology.get("model_config").unwrap_or(topology);
    let weights = Weights { entries: weights, ..Weights::default() };
    assemble(model, &weights, version, format, None)
}

fn assemble(
    model: &Json,
    weights: &Weights,
    version: &str,
    format: FormatId,
    side_file: Option<SideFile>,
) -> Result<Source> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    let major = numbers.next().flatten().unwrap_or(2);
    let minor = numbers.next().flatten().unwrap_or(0);
    if major < 2 {
        unsupported!("this is a Keras 1 model; load it in Keras 2 and save it again");
    }
    let release = Release { major, minor };
    let mut assembler = Assembler::new(release, side_file);
    assembler.add_whole_model(model, weights)?;
    let metadata = vec![("producer".to_string(), format!("Keras {version}"))];
    let mut warnings = Vec::new();
    for dtype in assembler.other_floats {
        warnings.push(format!("layers that Keras computes in {dtype} take and give float32 here"));
    }
    Ok(Source {
        version: OpVersion::Release(release),
        metadata,
        warnings,
        variables: assembler.variables,
        ..Source::new(format, assembler.graph)
    })
}

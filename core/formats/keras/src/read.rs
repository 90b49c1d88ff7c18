//! Opens the files that hold a Keras model's configuration and its weights.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value as Json;
use tensorlathe_format::SideFile;
use tensorlathe_format::source::{FormatId, OpVersion, Release, Source};
use tensorlathe_ir::{Constant, Result};

use crate::graph::Assembler;
use crate::json::parse;
use crate::weights::{self, Weights, damaged};

fn open(bytes: &[u8]) -> Result<Arc<hdf5_pure::File>> {
    hdf5_pure::File::from_bytes(bytes.to_vec()).map(Arc::new).map_err(damaged)
}

pub fn read_hdf5(bytes: Bytes) -> Result<Source> {
    let file = open(&bytes)?;
    let attrs = file.root().attrs().map_err(damaged)?;
    let text = |name: &str| attrs.get(name).and_then(|attr| attr.as_str());
    let Some(config) = text("model_config") else {
        bail!("this file holds only weights; save the whole model with `model.save(\"model.keras\")`")
    };
    let version = text("keras_version").unwrap_or("2");
    assemble(&parse(config.as_bytes())?, &weights::by_name(&file)?, version, crate::ID, None)
}

/// `config` is the archive's `config.json`.
pub fn read_archive(config: Bytes, side_file: SideFile) -> Result<Source> {
    let metadata = parse(&side_file("metadata.json")?.read_all()?)?;
    let weights = weights::by_position(&open(&side_file("model.weights.h5")?.read_all()?)?)?;
    assemble(&parse(&config)?, &weights, metadata["keras_version"].as_str().unwrap_or("3"), crate::ID, Some(side_file))
}

pub fn read_layers(topology: &Json, weights: Vec<(String, Constant)>, format: FormatId) -> Result<Source> {
    let version = topology["keras_version"].as_str().filter(|version| !version.starts_with("tfjs")).unwrap_or("2");
    assemble(
        topology.get("model_config").unwrap_or(topology),
        &Weights { all: weights, ..Weights::default() },
        version,
        format,
        None,
    )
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
    assembler.whole_model(model, weights)?;
    let metadata = vec![("producer".to_string(), format!("Keras {version}"))];
    let other_floats = assembler.other_floats.iter();
    let warnings =
        other_floats.map(|dtype| format!("layers that Keras computes in {dtype} take and give float32 here"));
    let warnings = warnings.collect();
    Ok(Source {
        version: OpVersion::Release(release),
        metadata,
        warnings,
        variables: assembler.variables,
        ..Source::new(format, assembler.graph)
    })
}

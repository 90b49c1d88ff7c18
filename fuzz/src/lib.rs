//! What the fuzz targets share. `tests/slow/test_fuzz.py` gives them their seeds, and runs them.

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_core::{Files, Model, OpenOptions};

pub fn files(all: &[(&str, &[u8])]) -> Files {
    let mut files = Files::default();
    all.iter().for_each(|(name, data)| files.add(name, Arc::new(Bytes::copy_from_slice(data))));
    files
}

/// Reads a model, and infers its shapes.
pub fn open(all: &[(&str, &[u8])]) -> Option<Model> {
    Model::open(&files(all), &OpenOptions::default()).ok().inspect(|model| drop(model.overview()))
}

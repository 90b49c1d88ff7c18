//! What the fuzz targets share. `tests/slow/test_fuzz.py` gives them their seeds, and runs them.

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_core::{Files, Model, OpenOptions};

/// A set of files in memory, from the name and the bytes of each.
pub fn files(contents: &[(&str, &[u8])]) -> Files {
    let mut files = Files::default();
    for (name, bytes) in contents {
        files.add(name, Arc::new(Bytes::copy_from_slice(bytes)));
    }
    files
}

/// Reads a model, and infers its shapes. An error is a fine outcome: only a panic or a hang is a finding.
pub fn open(contents: &[(&str, &[u8])]) -> Option<Model> {
    let model = Model::open(&files(contents), &OpenOptions::default()).ok()?;
    drop(model.overview());
    Some(model)
}

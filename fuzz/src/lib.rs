//! What the fuzz targets share. `tests/slow/test_fuzz.py` gives them their seeds, and runs them.

use std::io::{Cursor, Write};
use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_checkpoint::{Checkpoint, Query, Tree, Unfolding};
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

/// Reads weights without a graph. Whatever converts to safetensors must come back the same.
pub fn open_checkpoint(name: &str, bytes: &[u8]) -> Option<()> {
    let checkpoint = Checkpoint::open(&files(&[(name, bytes)])).ok()?;
    drop(Tree::of(&checkpoint).rows(&checkpoint, "", &Unfolding::default(), 0));
    // A few bytes may stand for gigabytes of repeated elements, which only take long.
    let is_small = checkpoint.tensors.iter().map(|entry| entry.bytes).sum::<u64>() < 1 << 16;
    checkpoint.inspect(&Query { search: None, statistics: is_small }, &|_| {}).ok().filter(|_| is_small)?;
    let mut written = vec![];
    let mut sink = |bytes: &[u8]| {
        written.extend_from_slice(bytes);
        Ok(())
    };
    checkpoint.write_safetensors(&mut sink, &|_| {}).ok()?;
    let result = Checkpoint::open(&files(&[("result.safetensors", &written)])).unwrap();
    assert!(checkpoint.compare(&result, &|_| {}).unwrap().passed);
    Some(())
}

/// A zip of these entries. Random bytes would not have its checksums.
pub fn zipped(contents: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(vec![]));
    for (name, bytes) in contents {
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        writer.start_file(*name, options).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

//! Puts a package's three files into a zip, which has the package's folder as its root.

use std::io::{Cursor, Write};

use bytes::Bytes;
use tensorlathe_format::draft::Draft;
use tensorlathe_ir::{Error, Result};
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::write_value::WEIGHT_FILE;

const DATA_FOLDER: &str = "Data/com.apple.CoreML";
/// The identifiers only have to differ within the package. Fixed ones give a conversion the same bytes each time.
const MANIFEST: &str = r#"{
    "fileFormatVersion": "1.0.0",
    "itemInfoEntries": {
        "3F1C0B52-7A64-4E1D-9B07-5C2E8D41A6F0": {
            "author": "com.apple.CoreML",
            "description": "CoreML Model Specification",
            "name": "model.mlmodel",
            "path": "com.apple.CoreML/model.mlmodel"
        },
        "8D57E2A9-14C3-4B6F-A0D8-6E93F27B5C14": {
            "author": "com.apple.CoreML",
            "description": "CoreML Model Weights",
            "name": "weights",
            "path": "com.apple.CoreML/weights"
        }
    },
    "rootModelIdentifier": "3F1C0B52-7A64-4E1D-9B07-5C2E8D41A6F0"
}
"#;

/// A zip needs its files' checksums, so the draft is only their bytes: the weights, the model, and the model's length.
pub fn draft(mut weights: Draft, mut model: Vec<u8>) -> Draft {
    model.extend((model.len() as u64).to_le_bytes());
    weights.push(model, None);
    weights
}

/// The zip of a finished [`draft`]. That of no bytes tells how many a zip adds.
pub fn zipped(draft: &[u8]) -> Result<Bytes> {
    let (files, length) = draft.split_last_chunk::<8>().unwrap_or((&[], &[0; 8]));
    let (weights, model) = files.split_at(files.len().saturating_sub(u64::from_le_bytes(*length) as usize));
    let entries = [
        ("Manifest.json".into(), MANIFEST.as_bytes()),
        (format!("{DATA_FOLDER}/model.mlmodel"), model),
        (format!("{DATA_FOLDER}/{WEIGHT_FILE}"), weights),
    ];
    let write = || -> ZipResult<Vec<u8>> {
        // With room for the manifest and the headers, the weights are copied only once.
        let mut zip = ZipWriter::new(Cursor::new(Vec::with_capacity(draft.len() + 4 * MANIFEST.len())));
        for (path, bytes) in entries {
            zip.start_file(path, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
            zip.write_all(bytes)?;
        }
        Ok(zip.finish()?.into_inner())
    };
    write().map(Bytes::from).map_err(Error::new)
}

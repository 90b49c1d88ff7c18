//! Fuzzes the reader of a PyTorch program's JSON, and the rules of its ops. The archive around it has no weights.
#![no_main]

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const NO_TENSORS: &[u8] = br#"{"config": {}}"#;

fn archive(program: &[u8]) -> Vec<u8> {
    let entries = [
        ("model/data/weights/model_weights_config.json", NO_TENSORS),
        ("model/data/constants/model_constants_config.json", NO_TENSORS),
        ("model/models/model.json", program),
    ];
    let mut zip = ZipWriter::new(Cursor::new(vec![]));
    for (path, bytes) in entries {
        zip.start_file(path, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(tensorlathe_fuzz::open(&[("model.pt2", &archive(data))])));

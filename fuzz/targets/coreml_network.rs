//! Fuzzes the reader of Core ML's neural networks and pipelines, which decodes their layers by a table.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(tensorlathe_fuzz::open(&[("model.mlmodel", data)])));

//! Fuzzes the reader of TFLite's flatbuffer.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(tensorlathe_fuzz::open(&[("model.tflite", data)])));

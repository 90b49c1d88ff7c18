//! Fuzzes the ONNX reader, which steps over the weights.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(tensorlathe_fuzz::open(&[("model.onnx", data)])));

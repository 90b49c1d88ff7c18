//! Fuzzes the parser of TensorFlow's protobuf text.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(tensorlathe_fuzz::open(&[("model.pbtxt", data)])));

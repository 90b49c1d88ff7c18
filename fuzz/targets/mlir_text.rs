//! Fuzzes the parser of MLIR text in each dialect, with the expressions in its sizes.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(tensorlathe_fuzz::open(&[("model.mlir", data)])));

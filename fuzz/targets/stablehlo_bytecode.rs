//! Fuzzes the reader of StableHLO's portable bytecode.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(tensorlathe_fuzz::open(&[("model.mlirbc", data)])));

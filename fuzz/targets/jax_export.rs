//! Fuzzes the reader of the flatbuffer that `jax.export` writes.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(tensorlathe_fuzz::open(&[("model.bin", data)])));

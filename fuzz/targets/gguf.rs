//! Fuzzes the readers of GGUF files: as weights, and as a language model.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tensorlathe_fuzz::open_checkpoint("model.gguf", data);
    tensorlathe_fuzz::open(&[("model.gguf", data)]);
});

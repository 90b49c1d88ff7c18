//! Fuzzes the reader of GGUF files.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tensorlathe_fuzz::open_checkpoint("model.gguf", data);
});

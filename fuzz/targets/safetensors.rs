//! Fuzzes the readers of safetensors files and of their index.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tensorlathe_fuzz::open_checkpoint("model.safetensors", data);
    tensorlathe_fuzz::open_checkpoint("model.safetensors.index.json", data);
});

//! Fuzzes the reader of Core ML's models, and the rules of their ops.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // A seed is a model and then its weights, with the length of the model ahead of both.
    let Some((length, files)) = data.split_first_chunk::<4>() else { return };
    let (model, weights) = files.split_at(files.len().min(u32::from_le_bytes(*length) as usize));
    drop(tensorlathe_fuzz::open(&[("model.mlmodel", model), ("weights/weight.bin", weights)]));
});

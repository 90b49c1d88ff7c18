//! Fuzzes the reader of .npz files, with each input as a whole file, and as one array in it.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tensorlathe_fuzz::open_checkpoint("model.npz", data);
    tensorlathe_fuzz::open_checkpoint("model.npz", &tensorlathe_fuzz::zipped(&[("w.npy", data)]));
});

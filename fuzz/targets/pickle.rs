//! Fuzzes the reader of pickles, with each input as a whole file, and as the pickle in a zip of `torch.save`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tensorlathe_fuzz::open_checkpoint("model.pth", data);
    let zip = tensorlathe_fuzz::zipped(&[("m/data.pkl", data), ("m/data/0", &[1; 96]), ("m/data/1", &[2; 96])]);
    tensorlathe_fuzz::open_checkpoint("model.pth", &zip);
});

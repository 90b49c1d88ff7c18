//! Fuzzes the trees of ONNX, TFLite and frozen graphs, and lists of edits.
//!
//! An input is a list of edits, a zero byte, and a model.
#![no_main]

use tensorlathe_edit::{Edited, among, read_list};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.splitn(2, |&byte| byte == 0);
    let edits = read_list(&String::from_utf8_lossy(parts.next().unwrap_or_default())).unwrap_or_default();
    let files = tensorlathe_fuzz::files(&[("model", parts.next().unwrap_or_default())]);
    let Ok(mut edited) = Edited::open(&files, None) else { return };
    for edit in &edits {
        edited.apply(edit, &among(&files)).ok();
    }
    // The check before saving would run the model, which may take long.
    if let Ok(saved) = edited.save_unchecked("edited") {
        saved.files[0].pieces.stream(&mut |_| Ok(())).unwrap();
    }
});

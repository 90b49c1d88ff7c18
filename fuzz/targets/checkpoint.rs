//! The table in a checkpoint's index, beside the sample SavedModel.
#![no_main]

use std::io::{Cursor, Read};
use std::sync::LazyLock;

const NAMES: [&str; 2] = ["shapes/saved_model.pb", "shapes/variables/variables.data-00000-of-00001"];

static OTHERS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let mut archive = zip::ZipArchive::new(Cursor::new(include_bytes!("../../static/samples/shapes.zip"))).unwrap();
    NAMES.map(|name| {
        let mut bytes = vec![];
        archive.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    })
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tensorlathe_fuzz::open(&[
        (NAMES[0], &OTHERS[0]),
        (NAMES[1], &OTHERS[1]),
        ("shapes/variables/variables.index", data),
    ]);
});

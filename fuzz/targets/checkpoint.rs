//! Fuzzes the reader of the table in a checkpoint's index. The model's other files come from the sample SavedModel.
#![no_main]

use std::io::{Cursor, Read};
use std::sync::LazyLock;

const GRAPH_PATH: &str = "shapes/saved_model.pb";
const WEIGHTS_PATH: &str = "shapes/variables/variables.data-00000-of-00001";
const INDEX_PATH: &str = "shapes/variables/variables.index";

static GRAPH: LazyLock<Vec<u8>> = LazyLock::new(|| sample_file(GRAPH_PATH));
static WEIGHTS: LazyLock<Vec<u8>> = LazyLock::new(|| sample_file(WEIGHTS_PATH));

fn sample_file(path: &str) -> Vec<u8> {
    let mut archive = zip::ZipArchive::new(Cursor::new(include_bytes!("../../static/samples/shapes.zip"))).unwrap();
    let mut bytes = vec![];
    archive.by_name(path).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tensorlathe_fuzz::open(&[(GRAPH_PATH, GRAPH.as_slice()), (WEIGHTS_PATH, WEIGHTS.as_slice()), (INDEX_PATH, data)]);
});

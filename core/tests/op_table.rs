//! `docs/ops.md` lists the ops that have lowering rules. With `UPDATE_DOCS` set, this test rewrites the lists.

use tensorlathe_core::{Format, supported_ops};

const MARKER: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --test op_table -->\n";

#[test]
fn the_docs_list_the_supported_ops() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ops.md");
    let stored = std::fs::read_to_string(path).unwrap();
    let mut text = format!("{}{MARKER}", stored.split_once(MARKER).unwrap().0);
    for (title, format) in
        [("TensorFlow", Format::GraphDef), ("Keras", Format::Keras), ("TFLite", Format::Tflite), ("ONNX", Format::Onnx)]
    {
        let (ops, shapes_only) = (supported_ops(format, false), supported_ops(format, true));
        let by_letter = ops.chunk_by(|a, b| a[..1] == b[..1]).map(|run| format!("`{}`", run.join("` `")));
        text += &format!("\n## {title} ({})\n\n{}\n", ops.len(), by_letter.collect::<Vec<_>>().join("\n"));
        text += &format!("\nShapes only: `{}`\n", shapes_only.join("` `"));
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), text);
}

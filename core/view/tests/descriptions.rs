//! The page's line on what each op does.

use tensorlathe_core::{Format, supported_ops};
use tensorlathe_view::describe;

#[test]
fn every_supported_op_has_a_line() {
    let ops = [
        Format::GraphDef,
        Format::Keras,
        Format::Tflite,
        Format::Onnx,
        Format::CoreMl,
        Format::StableHlo,
        Format::PyTorch,
        Format::OpenVino,
        Format::Hub,
    ]
    .map(supported_ops)
    .concat();
    let lacking: Vec<&String> = ops.iter().filter(|op| describe(op.trim_end_matches('?')).is_none()).collect();
    assert!(lacking.is_empty(), "{lacking:?}");
}

#[test]
fn spellings_of_one_op_share_a_line_and_unknown_ops_have_none() {
    assert_eq!(["Conv2D", "CONV_2D"].map(describe), [describe("Conv"); 2]);
    assert_ne!(describe("Conv2DTranspose"), describe("Conv"));
    assert_eq!(describe("my.Swirl"), None);
}

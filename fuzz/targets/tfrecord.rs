//! Fuzzes the reader of calibration data in TFRecord files.
//!
//! Each input is tried as a whole file, and as one record with the right checksums, which random bytes would not have.
#![no_main]

use tensorlathe_core::{ConvertOptions, Format};
use tensorlathe_quantize::{Mode, Recipe};

const MODEL: &str = r#"func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> { return %x : tensor<?x4xf32> }"#;

/// TFRecord masks a checksum by rotating it, and then adding a constant.
const MASK_ROTATION: u32 = 15;
const MASK_DELTA: u32 = 0xa282_ead8;

/// `bytes`, followed by their masked CRC-32C.
fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(bytes);
    let masked = checksum.rotate_right(MASK_ROTATION).wrapping_add(MASK_DELTA);
    [bytes, &masked.to_le_bytes()].concat()
}

/// A record is the length of its payload and then the payload, each with a checksum.
fn record(payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u64).to_le_bytes();
    [with_checksum(&length), with_checksum(payload)].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let model = tensorlathe_fuzz::open(&[("model.mlir", MODEL.as_bytes())]).unwrap();
    let mut recipe = Recipe::default();
    recipe.mode = Mode::Float16;
    for file in [data, record(data).as_slice()] {
        let files = tensorlathe_fuzz::files(&[("data.tfrecord", file)]);
        let options = ConvertOptions::new(Format::Onnx);
        pollster::block_on(model.quantize(&options, &recipe, Some(&files), None, &|_| {})).ok();
    }
});

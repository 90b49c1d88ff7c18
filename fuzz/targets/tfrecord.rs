//! Calibration data as TFRecord. Each input is tried as a file, and as one record with the right checksums.
#![no_main]

use tensorlathe_core::{ConvertOptions, Format};
use tensorlathe_quantize::{Mode, Recipe};

const MODEL: &str = r#"func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> { return %x : tensor<?x4xf32> }"#;

fn checked(bytes: &[u8]) -> Vec<u8> {
    let sum = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(bytes);
    [bytes, &sum.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let model = tensorlathe_fuzz::open(&[("model.mlir", MODEL.as_bytes())]).unwrap();
    let mut recipe = Recipe::default();
    recipe.mode = Mode::Float16;
    for file in [data, &[checked(&(data.len() as u64).to_le_bytes()), checked(data)].concat()] {
        let files = tensorlathe_fuzz::files(&[("data.tfrecord", file)]);
        let options = ConvertOptions::new(Format::Onnx);
        pollster::block_on(model.quantize(&options, &recipe, Some(&files), None, &|_| {})).ok();
    }
});

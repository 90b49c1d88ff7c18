//! The layout of the sample models.

use tensorlathe_core::view::View;
use tensorlathe_core::{Files, Model, OpenOptions};

#[test]
fn boxes_do_not_overlap_and_no_wire_crosses_one() {
    for name in ["shapes.zip", "edges.pb", "denoiser.tflite", "attention.onnx"] {
        let bytes = std::fs::read(format!("{}/../static/samples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let picture =
            View::new(&Model::open(&Files::from_bytes(name, bytes), &OpenOptions::default()).unwrap()).picture();
        let touched = |[x1, y1, x2, y2]: [f32; 4]| {
            let frames = picture.boxes.iter().map(|node| node.frame);
            frames
                .filter(|&[left, top, width, height]| {
                    x1.max(x2) > left && x1.min(x2) < left + width && y2 > top && y1 < top + height
                })
                .count()
        };
        assert!(picture.boxes.len() > 5, "{name}");
        for [left, top, width, height] in picture.boxes.iter().map(|node| node.frame) {
            assert_eq!(touched([left, top, left + width, top + height]), 1, "{name}");
        }
        for wire in &picture.wires {
            assert!(wire.label.ends_with(']') && !wire.label.contains('?'), "{name}: {}", wire.label);
            assert!(wire.curves.iter().all(|&curve| touched(curve) == 0), "{name}: {wire:?}");
        }
    }
}

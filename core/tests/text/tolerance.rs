//! How far an output of `float32` may be from the one that is expected.

use tensorlathe_core::Tensor;

use crate::{function, open};

/// Whether `actual` is within the tolerance of `expected`, as the output of a model of `float32`.
fn passes(expected: &[f32], actual: &[f32]) -> bool {
    let model = open(&function("?xf32", r#"%y = unary(%x) {kind = "neg"}"#)).unwrap();
    let outputs = |values: &[f32]| [("y".to_string(), Tensor::new(&[values.len()], values.to_vec()).unwrap())];
    model.against(&outputs(actual), &outputs(expected)).is_ok_and(|differences| differences[0].passed)
}

#[test]
fn tolerance_follows_the_largest_finite_value() {
    assert!(passes(&[100.0, 0.0, f32::INFINITY], &[100.0, 0.009, f32::INFINITY]));
    assert!(!passes(&[100.0, 0.0, f32::INFINITY], &[100.0, 0.011, f32::INFINITY]));
}

#[test]
fn an_outlier_widens_only_its_own_tolerance() {
    assert!(passes(&[-1e9, 0.5, 0.25], &[-1.00001e9, 0.5, 0.25]));
    assert!(!passes(&[-1e9, -1e9, -1e9, 0.5], &[-1e9, -1e9, -1e9, 0.501]));
}

#[test]
fn nan_and_shape_must_match() {
    assert!(passes(&[f32::NAN, 1.0], &[f32::NAN, 1.0]));
    assert!(!passes(&[1.0, 1.0], &[f32::NAN, 1.0]));
    assert!(!passes(&[1.0, 1.0], &[1.0]));
}

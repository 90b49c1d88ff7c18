//! Running another model on inputs that were made for the first, as the page does.

use tensorlathe_core::check::divergence::{Divergence, divergence_on};
use tensorlathe_core::{Files, Model, OpenOptions, Tensor};

const CHANNELS_LAST: &str = "
func.func @main(%x: tensor<?x2x4x3xf32>) -> tensor<?x2x4x3xf32> {
  %0 = stablehlo.tanh %x : tensor<?x2x4x3xf32>
  return %0 : tensor<?x2x4x3xf32>
}";

/// It has another layout, and takes no batch.
const CHANNELS_FIRST: &str = "
func.func @main(%picture: tensor<1x3x2x4xf32>) -> tensor<1x3x2x4xf32> {
  %0 = stablehlo.tanh %picture : tensor<1x3x2x4xf32>
  return %0 : tensor<1x3x2x4xf32>
}";

fn divergence_on_a_batch(second: &str) -> Divergence {
    let open = |text: &str| Model::open(&Files::from_bytes("model.mlir", text.to_string()), &OpenOptions::default());
    let first = open(CHANNELS_LAST).unwrap();
    let batch = Tensor::new(&[2, 2, 4, 3], (0..48).map(|index| (index as f32).sin()).collect()).unwrap();
    let inputs = [(first.inputs()[0].name.clone(), batch)];
    pollster::block_on(divergence_on([&first, &open(second).unwrap()], &inputs, [None, None])).unwrap()
}

#[test]
fn a_model_of_another_layout_runs_on_the_first_of_a_batch() {
    let Divergence { first_nodes, drift, remark, .. } = divergence_on_a_batch(CHANNELS_FIRST);
    assert_eq!((first_nodes, drift), ([None, None], None));
    assert!(remark.contains("rearranged to [1,3,2,4]") && remark.contains("the first of the batch"), "{remark}");
}

#[test]
fn a_difference_shows_in_another_layout() {
    let divergence = divergence_on_a_batch(&CHANNELS_FIRST.replace("tanh", "sine"));
    assert!(divergence.first_nodes.iter().all(Option::is_some));
}

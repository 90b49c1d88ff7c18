//! Whole runs: what they compile, keep and survive.

use std::rc::Rc;

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_core::{Files, Model, OpenOptions};
use tensorlathe_gpu::{Gpu, Tuning};
use tensorlathe_ir::Tensor;

use super::{assert_close, random};

const LAYER: &str = r#"func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %w = "prim.const"() {value = dense<0.5> : tensor<8x8xf32>} : () -> tensor<8x8xf32>
  %0 = "prim.matmul"(%x, %w) : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %1 = "prim.binary"(%0, %x) {kind = "mul"} : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  %2 = "prim.unary"(%1) {kind = "tanh"} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %2 : tensor<?x8xf32>
}"#;

fn layer_on(gpu: &Rc<Gpu>) -> impl FnMut(usize) -> tensorlathe_core::Run {
    let model = Model::open(&Files::from_bytes("m.mlir", LAYER), &OpenOptions::default()).unwrap();
    let mut runners = [model.runner(Some(gpu.clone())), model.runner(None)];
    move |rows| {
        let inputs = [("x".into(), random(&mut Rng::with_seed(0), &[rows, 8]))];
        let [run, expected] = runners.each_mut().map(|runner| block_on(runner.run(&inputs, &|_| {})).unwrap());
        assert_close(&run.outputs[0].1, &expected.outputs[0].1, 1e-5, "the layer");
        run
    }
}

#[test]
fn another_input_size_compiles_no_shader() {
    let gpu = Rc::new(block_on(Gpu::open()).unwrap());
    let mut run = layer_on(&gpu);
    for rows in [5, 77] {
        let placement = run(rows).placement;
        assert_eq!((placement.dispatches, placement.readbacks, gpu.shader_count()), (1, 1, 1));
    }
}

#[test]
fn a_thousand_runs_take_no_more_buffers() {
    let gpu = Rc::new(block_on(Gpu::open()).unwrap());
    let mut run = layer_on(&gpu);
    let sizes: Vec<u64> = (0..1000).map(|turn| (run([40, 300, 0, 7][turn % 4]), gpu.buffer_bytes()).1).collect();
    assert!(sizes[0] > 0 && sizes[999] == sizes[20], "{} grew to {}", sizes[20], sizes[999]);
}

#[test]
fn a_tensor_past_the_binding_limit_goes_to_the_cpu_with_a_notice() {
    let gpu = Rc::new(block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap());
    let placement = layer_on(&gpu)((128 << 20) / 32 + 1).placement;
    assert_eq!((placement.gpu_ops, placement.cpu_ops, placement.left_to_cpu.len()), (0, 1, 1));
}

#[test]
fn the_cpu_takes_over_from_a_lost_device_and_the_next_run_reopens_it() {
    let gpu = Rc::new(block_on(Gpu::open()).unwrap());
    let mut run = layer_on(&gpu);
    let mut bystander = layer_on(&gpu);
    assert!(bystander(5).placement.warnings.is_empty());
    for _ in 0..3 {
        let placement = run(5).placement;
        assert_eq!((placement.gpu_ops, placement.gpu_failure), (1, None));
        gpu.destroy();
        let placement = run(5).placement;
        assert_eq!((placement.gpu_ops, placement.gpu_failure.is_some()), (0, true));
    }
    // Its weights were on the first device.
    let placement = bystander(5).placement;
    assert_eq!((placement.gpu_ops, placement.warnings.len()), (1, 1));
}

#[test]
fn a_device_that_is_lost_in_every_run_is_given_up() {
    let gpu = Rc::new(block_on(Gpu::open()).unwrap());
    let model = Model::open(&Files::from_bytes("m.mlir", LAYER), &OpenOptions::default()).unwrap();
    let mut runner = model.runner(Some(gpu.clone()));
    let inputs = [("x".into(), Tensor::new(&[1, 8], vec![0.0f32; 8]).unwrap())];
    for is_lost in [true, true, false] {
        let progress = |_| {
            if is_lost {
                gpu.destroy();
            }
        };
        let run = block_on(runner.run(&inputs, &progress)).unwrap();
        assert_eq!(run.outputs[0].1.values::<f32>().unwrap(), [0.0; 8]);
        assert_eq!((run.placement.gpu_ops, run.placement.gpu_failure.is_some()), (0, true));
    }
}

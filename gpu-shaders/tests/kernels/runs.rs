//! Whole runs: what they compile, keep and survive.

use std::rc::Rc;

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_core::{Files, Model, OpenOptions, Run};
use tensorlathe_gpu::{Gpu, Tuning};
use tensorlathe_ir::Tensor;

use crate::harness::{assert_close, random_floats};

/// WebGPU's default limit on the bytes of one storage binding.
const LARGEST_BINDING: usize = 128 << 20;

/// A matrix product and two elementwise ops, which become its epilogue.
const LAYER: &str = r#"func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %w = "prim.const"() {value = dense<0.5> : tensor<8x8xf32>} : () -> tensor<8x8xf32>
  %0 = "prim.matmul"(%x, %w) : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %1 = "prim.binary"(%0, %x) {kind = "mul"} : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  %2 = "prim.unary"(%1) {kind = "tanh"} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %2 : tensor<?x8xf32>
}"#;

fn open_layer() -> Model {
    Model::open(&Files::from_bytes("m.mlir", LAYER), &OpenOptions::default()).unwrap()
}

/// Gives a function that runs the layer on so many rows, and checks the result against the CPU's.
fn layer_on(gpu: &Rc<Gpu>) -> impl FnMut(usize) -> Run {
    let model = open_layer();
    let mut gpu_runner = model.runner(Some(gpu.clone()));
    let mut cpu_runner = model.runner(None);
    move |rows| {
        let inputs = [("x".into(), random_floats(&mut Rng::with_seed(0), &[rows, 8]))];
        let run = block_on(gpu_runner.run(&inputs, &|_| {})).unwrap();
        let cpu_run = block_on(cpu_runner.run(&inputs, &|_| {})).unwrap();
        assert_close(output_of(&run), output_of(&cpu_run), 1e-5, "the layer");
        run
    }
}

fn output_of(run: &Run) -> &Tensor {
    let (_, tensor) = &run.outputs[0];
    tensor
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
    let mut buffer_bytes = Vec::new();
    for rows in [40, 300, 0, 7].into_iter().cycle().take(1000) {
        run(rows);
        buffer_bytes.push(gpu.buffer_bytes());
    }
    let early = buffer_bytes[20];
    let last = buffer_bytes[999];
    assert!(buffer_bytes[0] > 0 && last == early, "{early} grew to {last}");
}

#[test]
fn a_tensor_past_the_binding_limit_goes_to_the_cpu_with_a_notice() {
    let gpu = Rc::new(block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap());
    let mut run = layer_on(&gpu);
    let row_bytes = 8 * size_of::<f32>();
    let placement = run(LARGEST_BINDING / row_bytes + 1).placement;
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
    // The bystander's weights were on the first device.
    let placement = bystander(5).placement;
    assert_eq!((placement.gpu_ops, placement.warnings.len()), (1, 1));
}

#[test]
fn a_device_that_is_lost_in_every_run_is_given_up() {
    let gpu = Rc::new(block_on(Gpu::open()).unwrap());
    let model = open_layer();
    let mut runner = model.runner(Some(gpu.clone()));
    let inputs = [("x".into(), Tensor::new(&[1, 8], vec![0.0f32; 8]).unwrap())];
    for is_lost in [true, true, false] {
        let progress = |_| {
            if is_lost {
                gpu.destroy();
            }
        };
        let run = block_on(runner.run(&inputs, &progress)).unwrap();
        assert_eq!(output_of(&run).values::<f32>().unwrap(), [0.0; 8]);
        assert_eq!((run.placement.gpu_ops, run.placement.gpu_failure.is_some()), (0, true));
    }
}

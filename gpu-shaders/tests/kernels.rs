//! Every kernel variant, at WebGPU's default limits and random sizes, against the CPU kernels.
//! The reference runtimes judge those; a software adapter would never choose the variants for hardware by itself.

use std::rc::Rc;

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_core::exec::Task;
use tensorlathe_core::prim::*;
use tensorlathe_core::{Accelerator, DType, Files, Model, OpenOptions, Tensor, cpu};
use tensorlathe_gpu::{Gpu, Tuning};

fn random(rng: &mut Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect::<Vec<f32>>()).unwrap()
}

fn assert_same(gpu: &Gpu, op: impl Into<Prim>, operands: &[Tensor]) {
    let op = op.into();
    let label = format!("{op:?} on {:?}", operands.iter().map(Tensor::shape).collect::<Vec<_>>());
    let expected = cpu::eval(&op, operands).expect(&label);
    let uploaded: Vec<_> = operands.iter().map(|operand| gpu.upload(operand).unwrap()).collect();
    let result = gpu.launch(&Task::Op(op), &uploaded, expected.dtype(), expected.shape()).expect(&label);
    let (actual, expected) = (block_on(gpu.download(&[result])).expect(&label)[0].to_floats(), expected.to_floats());
    let largest = expected.iter().fold(1.0, |most: f64, x| most.max(x.abs()));
    assert!(actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 2e-5 * largest), "{label}");
}

fn with_each_tuning(rounds: usize, case: impl Fn(&Gpu, &mut Rng)) {
    for tuning in [Tuning::Software, Tuning::Hardware] {
        let (gpu, mut rng) = (block_on(Gpu::open_with(Some(tuning))).unwrap(), Rng::with_seed(1));
        (0..rounds).for_each(|_| case(&gpu, &mut rng));
    }
}

/// Sizes on both sides of the kernels' vector widths and tiles.
fn size(rng: &mut Rng) -> usize {
    rng.choice([1, 3, 4, 8, 16, 19, 36, 67]).unwrap()
}

fn activation(rng: &mut Rng) -> Activation {
    rng.choice([Activation::None, Activation::Relu, Activation::Relu6]).unwrap()
}

fn window(rng: &mut Rng) -> Window {
    let mut pair = |most: i64| vec![rng.i64(1..=most), rng.i64(1..=most)];
    let (kernel, strides, dilations) = (pair(3), pair(2), pair(2));
    let explicit = Padding::Explicit(kernel.iter().map(|&size| (rng.i64(0..size), rng.i64(0..size))).collect());
    let padding = rng.choice([explicit, Padding::Same, Padding::SameLower]).unwrap();
    Window { layout: Layout::ChannelsLast, kernel, strides, dilations, padding }
}

fn image(rng: &mut Rng, channels: usize) -> Tensor {
    let shape = [rng.usize(1..3), rng.usize(5..12), rng.usize(5..12), channels];
    random(rng, &shape)
}

#[test]
fn matmul() {
    with_each_tuning(30, |gpu, rng| {
        let [m, k, n] = [(); 3].map(|()| size(rng));
        let operands = [random(rng, &[2, m, k]), random(rng, &[k, n]), random(rng, &[n])];
        assert_same(gpu, MatMul { activation: activation(rng) }, &operands);
        assert_same(gpu, MatMul::default(), &[random(rng, &[2, 1, m, k]), random(rng, &[1, 3, k, n])]);
    });
}

#[test]
fn convolution() {
    with_each_tuning(40, |gpu, rng| {
        let (groups, inputs, outputs) = match rng.usize(..4) {
            0 => (size(rng), 1, rng.usize(1..3)),
            kind => (kind.min(2), size(rng), size(rng)),
        };
        let (window, x) = (window(rng), image(rng, groups * inputs));
        let filter = random(rng, &[window.kernel[0] as usize, window.kernel[1] as usize, inputs, groups * outputs]);
        let operands = [x, filter, random(rng, &[groups * outputs])];
        let groups = groups as i64;
        if rng.usize(..4) == 0 {
            let (crop, sizes) = (vec![1.into(), 0.into()], vec![9.into(), 14.into()]);
            assert_same(gpu, ConvTranspose { window, groups, crop, sizes }, &operands);
        } else {
            assert_same(gpu, Conv { window, groups, activation: activation(rng) }, &operands[..rng.usize(2..=3)]);
        }
    });
}

#[test]
fn pooling() {
    with_each_tuning(15, |gpu, rng| {
        let kind = rng.choice([Pooling::Max, Pooling::Average, Pooling::AverageWithPadding]).unwrap();
        let (channels, window) = (size(rng), Window { dilations: vec![1, 1], ..window(rng) });
        assert_same(gpu, Pool { kind, window, ceil: rng.bool() }, &[image(rng, channels)]);
    });
}

#[test]
fn rows() {
    with_each_tuning(12, |gpu, rng| {
        let (rows, length) = (rng.usize(1..9), rng.choice([1, 7, 64, 301, 5000]).unwrap());
        let operands = [random(rng, &[rows, 2, length]), random(rng, &[length]), random(rng, &[length])];
        assert_same(gpu, LayerNorm { epsilon: Float(1e-3) }, &operands);
        assert_same(gpu, Softmax { log: rng.bool() }, &operands[..1]);
        let kind = rng.choice([Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min]).unwrap();
        assert_same(gpu, Reduce { kind, axes: rng.choice([vec![2], vec![0, 2], vec![1]]).unwrap() }, &operands[..1]);
        assert_same(gpu, ArgReduce { largest: rng.bool(), axis: 2, dtype: DType::I64 }, &operands[..1]);
    });
}

#[test]
fn more_workgroups_than_one_dimension_holds() {
    with_each_tuning(1, |gpu, rng| assert_same(gpu, Binary::Add, &[random(rng, &[2051, 1]), random(rng, &[1, 2049])]));
}

#[test]
fn another_input_size_compiles_no_shader() {
    let text = r#"func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
      %w = "prim.const"() {value = dense<0.5> : tensor<8x8xf32>} : () -> tensor<8x8xf32>
      %0 = "prim.matmul"(%x, %w) : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
      %1 = "prim.binary"(%0, %x) {kind = "mul"} : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
      %2 = "prim.unary"(%1) {kind = "tanh"} : (tensor<?x8xf32>) -> tensor<?x8xf32>
      return %2 : tensor<?x8xf32>
    }"#;
    let gpu = Rc::new(block_on(Gpu::open()).unwrap());
    let model = Model::open(&Files::from_bytes("m.mlir", text), &OpenOptions::default()).unwrap();
    let mut runner = model.runner(Some(gpu.clone()));
    for rows in [5, 77] {
        let run = block_on(runner.run(&[("x".into(), random(&mut Rng::with_seed(0), &[rows, 8]))], &|_| {})).unwrap();
        assert_eq!((run.placement.gpu_ops, gpu.shader_count()), (2, 2), "the matmul, and one fused chain");
    }
}

#[test]
fn the_cpu_takes_over_from_a_lost_device() {
    let text = r#"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = "prim.binary"(%x, %x) {kind = "mul"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      return %0 : tensor<2xf32>
    }"#;
    let gpu = Rc::new(block_on(Gpu::open()).unwrap());
    let model = Model::open(&Files::from_bytes("m.mlir", text), &OpenOptions::default()).unwrap();
    let mut runner = model.runner(Some(gpu.clone()));
    for turn in 1..4 {
        let x = turn as f32;
        let run = block_on(runner.run(&[("x".into(), Tensor::new(&[2], vec![x, -3.0]).unwrap())], &|_| {})).unwrap();
        assert_eq!(run.outputs[0].1.values::<f32>().unwrap(), [x * x, 9.0]);
        assert_eq!((run.placement.gpu_ops, run.placement.gpu_failure.is_some()), (usize::from(turn == 1), turn > 1));
        gpu.destroy();
    }
}

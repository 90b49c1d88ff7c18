//! Matrix products, convolutions and pooling, with and without an epilogue.

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_cpu as cpu;
use tensorlathe_gpu::{Gpu, Tuning};
use tensorlathe_ir::prim::{
    Activation, Binary, Conv, ConvTranspose, Layout, MatMul, Pad, PadMode, Padding, Pool, Pooling, Prim, Unary, Window,
};
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::{Argument, Instruction, Program, Task};

use crate::harness::{
    TOLERANCE, assert_close, assert_gives, assert_same_as_cpu, form_of, random_floats, random_integers, random_size,
    with_each_tuning,
};

const FLOAT16_TOLERANCE: f64 = 5e-3;

/// Checks the epilogue `tanh(residual - product)` on both backends, against the same ops one by one. The residual
/// either lacks channels, which count as zeros, or may be broadcast along an axis.
fn assert_epilogue_works(gpu: &Gpu, rng: &mut Rng, op: impl Into<Prim>, operands: &[Tensor]) {
    let op = op.into();
    let product = cpu::eval(&op, operands).unwrap();
    let last = product.shape().len() - 1;
    let channels = product.shape()[last];

    let lacks_channels = rng.bool();
    let mut residual_shape = product.shape().to_vec();
    if lacks_channels {
        residual_shape[last] = rng.usize(1..=channels);
    } else {
        let axis = rng.usize(..=last);
        residual_shape[axis] = rng.choice([1, residual_shape[axis]]).unwrap();
    }
    let residual = random_floats(rng, &residual_shape);

    let whole_residual = if lacks_channels { with_zero_channels(&residual, channels) } else { residual.clone() };
    let difference = cpu::eval(&Binary::Sub.into(), &[whole_residual, product]).unwrap();
    let expected = cpu::eval(&Unary::Tanh.into(), &[difference]).unwrap();

    let instructions = vec![
        Instruction { op: Binary::Sub.into(), arguments: vec![Argument::Operand(1), Argument::Operand(0)] },
        Instruction { op: Unary::Tanh.into(), arguments: vec![Argument::Result(0)] },
    ];
    let padded = if lacks_channels { vec![(1, channels)] } else { vec![] };
    let task = Task::WithEpilogue { op, arity: operands.len(), epilogue: Program { instructions, padded } };
    let operands = [operands, &[residual]].concat();
    let on_cpu = cpu::run_task(&task, &operands, None, &[form_of(&expected)]).unwrap();
    assert_close(&on_cpu[0], &expected, 1e-6, "the CPU's epilogue");
    assert_gives(gpu, &task, &operands, &[expected], 1e-4);
}

/// Pads the last axis with zeros, to this many channels.
fn with_zero_channels(x: &Tensor, channels: usize) -> Tensor {
    let last = x.shape().len() - 1;
    let mut pads = vec![(0.into(), 0.into()); last];
    pads.push((0.into(), (channels - x.shape()[last]).into()));
    let zero = Tensor::new(&[], vec![0.0f32]).unwrap();
    cpu::eval(&Pad { pads, mode: PadMode::Constant }.into(), &[x.clone(), zero]).unwrap()
}

fn random_activation(rng: &mut Rng) -> Activation {
    rng.choice([Activation::None, Activation::Relu, Activation::Relu6]).unwrap()
}

pub fn random_window(rng: &mut Rng) -> Window {
    let axes = rng.choice([1, 2, 2, 3]).unwrap();
    let mut for_each_axis = |choices: &[i64]| (0..axes).map(|_| *rng.choice(choices).unwrap()).collect::<Vec<_>>();
    let kernel = for_each_axis(if axes == 1 { &[3, 5, 9] } else { &[1, 2, 3] });
    let strides = for_each_axis(&[1, 2]);
    let dilations = for_each_axis(&[1, 1, 2]);
    let explicit = Padding::Explicit(kernel.iter().map(|&size| (rng.i64(0..size), rng.i64(0..size))).collect());
    let padding = rng.choice([explicit, Padding::Same, Padding::SameLower]).unwrap();
    Window { layout: Layout::ChannelsLast, kernel, strides, dilations, padding }
}

pub fn random_image_shape(rng: &mut Rng, window: &Window, channels: usize) -> Vec<usize> {
    let sides = match window.kernel.len() {
        1 => 17..40,
        2 => 5..12,
        _ => 5..7,
    };
    let batch = rng.usize(1..3);
    let mut shape = vec![batch];
    shape.extend(window.kernel.iter().map(|_| rng.usize(sides.clone())));
    shape.push(channels);
    shape
}

/// The operands of a matrix product with a bias.
fn random_dense_layer(rng: &mut Rng, input_shape: &[usize], columns: usize) -> [Tensor; 3] {
    let depth = input_shape[input_shape.len() - 1];
    [random_floats(rng, input_shape), random_floats(rng, &[depth, columns]), random_floats(rng, &[columns])]
}

#[test]
fn matmul() {
    with_each_tuning(30, |gpu, rng| {
        let rows = random_size(rng);
        let depth = random_size(rng);
        let columns = random_size(rng);
        let operands = random_dense_layer(rng, &[2, rows, depth], columns);
        assert_same_as_cpu(gpu, MatMul { activation: random_activation(rng) }, &operands);
        assert_epilogue_works(gpu, rng, MatMul::default(), &operands[..2]);

        let batches = [random_floats(rng, &[2, 1, rows, depth]), random_floats(rng, &[1, 3, depth, columns])];
        assert_same_as_cpu(gpu, MatMul::default(), &batches);
        assert_epilogue_works(gpu, rng, MatMul::default(), &batches);

        // The CPU has one kernel for what fits 16 bits, and another for the rest.
        let largest = rng.choice([255, 1 << 20]).unwrap();
        let integers = [[rows, depth], [depth, columns]].map(|shape| random_integers(rng, DType::I32, &shape, largest));
        assert_same_as_cpu(gpu, MatMul::default(), &integers);
    });
}

#[test]
fn large_tiles_and_float16() {
    let gpu = block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap();
    let rng = &mut Rng::with_seed(1);
    for [rows, depth, columns] in [[1031, 37, 515], [1024, 64, 512], [67, 70, 36]] {
        let operands = random_dense_layer(rng, &[rows, depth], columns);
        assert_epilogue_works(&gpu, rng, MatMul::default(), &operands);

        let op = Prim::from(MatMul::default());
        let expected = [cpu::eval(&op, &operands).unwrap()];
        let has_float16 = gpu.allow_float16(true);
        let tolerance = if has_float16 { FLOAT16_TOLERANCE } else { TOLERANCE };
        assert_gives(&gpu, &Task::Op(op), &operands, &expected, tolerance);
        println!("float16: {has_float16}, subgroups: {}", gpu.uses_subgroups());
        gpu.allow_float16(false);
    }
}

#[test]
fn convolution() {
    with_each_tuning(60, |gpu, rng| {
        // Two in five are depthwise.
        let (groups, group_inputs, group_outputs) = match rng.usize(..5) {
            0 | 1 => (random_size(rng), 1, rng.usize(1..3)),
            2 | 3 => (1, random_size(rng), random_size(rng)),
            _ => (2, random_size(rng), random_size(rng)),
        };
        let out_channels = groups * group_outputs;
        let window = random_window(rng);
        let axes = window.kernel.len();
        let image_shape = random_image_shape(rng, &window, groups * group_inputs);
        let mut weights_shape: Vec<usize> = window.kernel.iter().map(|&size| size as usize).collect();
        weights_shape.extend([group_inputs, out_channels]);
        let operands = [&image_shape, &weights_shape, &vec![out_channels]].map(|shape| random_floats(rng, shape));
        let conv = Conv { window, groups: groups as i64, activation: random_activation(rng) };
        match rng.usize(..4) {
            0 => {
                let crop = [1, 0, 2].map(Into::into)[..axes].to_vec();
                let sizes = [9, 14, 5].map(Into::into)[..axes].to_vec();
                let transposed = ConvTranspose { window: conv.window, groups: conv.groups, crop, sizes };
                assert_same_as_cpu(gpu, transposed, &operands);
            }
            1 => assert_epilogue_works(gpu, rng, conv, &operands),
            // With the bias or without.
            2 => assert_same_as_cpu(gpu, conv, &operands[..rng.usize(2..=3)]),
            _ => {
                let integers = [image_shape, weights_shape].map(|shape| random_integers(rng, DType::I32, &shape, 255));
                assert_same_as_cpu(gpu, Conv { activation: Activation::None, ..conv }, &integers);
            }
        }
    });
}

#[test]
fn pooling() {
    with_each_tuning(20, |gpu, rng| {
        let kind = rng.choice([Pooling::Max, Pooling::Average, Pooling::AverageWithPadding]).unwrap();
        let channels = random_size(rng);
        let mut window = random_window(rng);
        window.dilations.fill(1);
        let shape = random_image_shape(rng, &window, channels);
        assert_same_as_cpu(gpu, Pool { kind, window, ceil: rng.bool() }, &[random_floats(rng, &shape)]);
    });
}

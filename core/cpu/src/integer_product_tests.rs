//! Each set of instructions that this processor has, against sums that are added up one product at a time.

use fastrand::Rng;
use tensorlathe_ir::prim::{ByteRange, Conv, ConvTranspose, Layout, MatMul, Padding, Rescaling, Window};
use tensorlathe_ir::{Dim, Type};

use super::*;
use crate::litert::Multiplier;

fn random_dtype(rng: &mut Rng) -> DType {
    if rng.bool() { DType::I8 } else { DType::U8 }
}

/// The ends of the range are frequent, since that is where instructions saturate.
fn random_bytes(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let byte = |_| if rng.u8(..4) == 0 { [0, 127, 128, 255][rng.usize(..4)] } else { rng.u8(..) };
    Tensor::from_words(dtype, shape, (0..shape.iter().product()).map(byte).collect::<Vec<u8>>()).unwrap()
}

fn random_length(rng: &mut Rng) -> usize {
    let most = [4, 20, 70, 300][rng.usize(..4)];
    rng.usize(1..most)
}

/// An op, and the shapes of its data and weights.
type Case = (Prim, Vec<usize>, Vec<usize>);

fn random_matmul(rng: &mut Rng) -> Case {
    let [rows, depth, columns] = [(); 3].map(|()| random_length(rng));
    let op = MatMul::default().into();
    if rng.u8(..4) == 0 {
        (op, vec![2, 1, rows % 30 + 1, depth], vec![1, 3, depth, columns])
    } else {
        (op, vec![rows, depth], vec![depth, columns])
    }
}

fn random_convolution(rng: &mut Rng) -> Case {
    let rank = [1, 2, 2, 2, 3][rng.usize(..5)];
    let most = if rank == 3 { 2 } else { 5 };
    let kernel: Vec<usize> = (0..rank).map(|_| rng.usize(1..=most)).collect();
    let space: Vec<usize> = kernel.iter().map(|size| 2 * size + rng.usize(..24 / (rank * rank))).collect();
    let pads = (0..rank).map(|_| (rng.i64(0..4), rng.i64(0..3))).collect();
    let window = Window {
        layout: Layout::ChannelsLast,
        kernel: kernel.iter().map(|&size| size as i64).collect(),
        strides: (0..rank).map(|_| rng.i64(1..=3)).collect(),
        dilations: (0..rank).map(|_| rng.i64(1..=2)).collect(),
        padding: if rng.bool() { Padding::Same } else { Padding::Explicit(pads) },
    };
    let [groups, inputs, outputs] = match rng.u8(..4) {
        0 | 1 => [random_length(rng), 1, 1],
        2 => [1, rng.usize(1..20), rng.usize(1..70)],
        _ => [rng.usize(2..4), rng.usize(1..6), rng.usize(1..20)],
    };
    let op = if rng.u8(..5) == 0 {
        let sizes = space.iter().map(|&size| Dim::from(size + 3)).collect();
        ConvTranspose { window, groups: groups as i64, crop: vec![Dim::ONE; rank], sizes }.into()
    } else {
        Conv { window, groups: groups as i64, activation: Activation::None }.into()
    };
    (
        op,
        [vec![rng.usize(1..=2)], space, vec![groups * inputs]].concat(),
        [kernel, vec![inputs, groups * outputs]].concat(),
    )
}

/// The sums of the products of the operands' steps.
fn plain_sums(
    op: &Prim,
    [x, weights]: [&Tensor; 2],
    zero_point: i64,
    weight_zero_points: &[i32],
    shape: &[usize],
) -> Vec<i32> {
    let [.., run, columns] = *weights.shape() else { panic!("no matrix") };
    let data: Vec<i64> = x.to_ints().into_iter().map(|integer| integer - zero_point).collect();
    let pairs = weights.to_ints().into_iter().zip(weight_zero_points.iter().cycle());
    let steps: Vec<i64> = pairs.map(|(integer, &zero_point)| integer - i64::from(zero_point)).collect();
    let dot = |start: usize, first_row: usize, column: usize| -> i64 {
        (0..run).map(|k| data[start + k] * steps[(first_row + k) * columns + column]).sum()
    };
    let geometry = Geometry::of(op, x.shape(), shape);
    let sum = |element: usize| {
        let row = element / columns;
        let column = element % columns;
        let Some(geometry) = &geometry else {
            let [_, batches, rows, _] = *shape else { return dot(row * run, 0, column) };
            return dot((row / rows / batches * rows + row % rows) * run, row / rows % batches * run, column);
        };
        let mut sum = 0;
        geometry.each_tap(row, |tap, offset| {
            sum += dot(offset + column / (columns / geometry.groups) * run, tap * run, column)
        });
        sum
    };
    (0..shape.iter().product()).map(|element| sum(element) as i32).collect()
}

/// Multipliers near `typical` in the form that `rescaling` takes. Some are powers of two, which give many halves.
fn random_multipliers(rng: &mut Rng, rescaling: Rescaling, typical: f64, channels: usize) -> Tensor {
    let factor = |_| typical * if rng.u8(..4) == 0 { 1.0 } else { 0.3 + 2.0 * rng.f64() };
    let factors = (0..channels).map(factor).collect::<Vec<f64>>().into_iter();
    let fixed = factors.clone().map(Multiplier::of);
    match rescaling {
        Rescaling::Single => Tensor::from_floats(DType::F32, &[channels], factors),
        Rescaling::Double => Tensor::from_floats(DType::F64, &[channels], factors),
        Rescaling::FixedPoint => {
            let exponents = fixed.clone().map(|multiplier| multiplier.exponent);
            Tensor::new(&[2, channels], fixed.map(|multiplier| multiplier.significand).chain(exponents).collect())
        }
    }
    .unwrap()
}

fn plain_steps(rescaling: Rescaling, multipliers: &Tensor, channel: usize, sum: i32) -> i32 {
    match rescaling {
        Rescaling::Single => (sum as f32 * multipliers.words::<f32>()[channel]).round_ties_even() as i32,
        Rescaling::Double => (f64::from(sum) * multipliers.words::<f64>()[channel]).round() as i32,
        Rescaling::FixedPoint => {
            let words = multipliers.words();
            Multiplier { significand: words[channel], exponent: words[words.len() / 2 + channel] }.apply(sum)
        }
    }
}

fn check(seed: u64, random_op: fn(&mut Rng) -> Case) {
    let rng = &mut Rng::with_seed(seed);
    let (op, data_shape, weight_shape) = random_op(rng);
    let [data_dtype, weight_dtype, dtype] = [(); 3].map(|()| random_dtype(rng));
    let x = &random_bytes(rng, data_dtype, &data_shape);
    let weights = &random_bytes(rng, weight_dtype, &weight_shape);
    let zero_point = &random_bytes(rng, data_dtype, &[1]);
    let channels = weight_shape[weight_shape.len() - 1];
    let weight_zero_points: Vec<i32> = match rng.bool() {
        true => vec![(sign_bit(weight_dtype) ^ 0x80).into()],
        false => random_bytes(rng, weight_dtype, &[channels]).cast(DType::I32).unwrap().words().to_vec(),
    };
    let float_type = |shape: &[usize]| Type::new(DType::F32, Dim::of_shape(shape));
    let shape = op.infer(&[&float_type(&data_shape), &float_type(&weight_shape)]).unwrap()[0].shape().unwrap();
    let sums = plain_sums(&op, [x, weights], zero_point.to_ints()[0], &weight_zero_points, &shape);

    let rescaling = [Rescaling::Single, Rescaling::Double, Rescaling::FixedPoint][rng.usize(..3)];
    let largest = sums.iter().map(|sum| sum.unsigned_abs()).max().unwrap().max(1);
    let multipliers = &random_multipliers(rng, rescaling, 256.0 / f64::from(largest.next_power_of_two()), channels);
    let bias: Vec<i32> = (0..channels).map(|_| rng.i32(-500..500)).collect();
    let lowest = -i32::from(sign_bit(dtype));
    let middle = lowest + rng.i32(0..256);
    let range =
        ByteRange { dtype, zero_point: middle, low: if rng.bool() { lowest } else { middle }, high: lowest + 255 };
    let byte = |(sum, channel): (&i32, usize)| {
        (plain_steps(rescaling, multipliers, channel, sum + bias[channel]) + middle).clamp(range.low, range.high) as u8
    };
    let expected_bytes: Vec<u8> = sums.iter().zip((0..channels).cycle()).map(byte).collect();
    let expected_floats: Vec<f32> =
        sums.iter().zip(bias.iter().cycle()).map(|(&sum, &bias)| sum as f32 * 0.5 + bias as f32).collect();

    let bias = &Tensor::new(&[channels], bias).unwrap();
    let to_floats = IntegerProduct { op, weight_zero_points, to_bytes: None };
    let product = &IntegerProduct { to_bytes: Some((rescaling, range)), ..to_floats.clone() };
    for instructions in Instructions::available() {
        let weights = Weights::Plain(weights);
        let run = Product { instructions, product, x, weights, zero_point, multipliers, bias, epilogue: None };
        assert!(run.run(&shape).unwrap().bytes() == expected_bytes, "seed {seed}, {instructions:?}: {product:?}");
        let multipliers = &Tensor::new(&[1], vec![0.5f32]).unwrap();
        let floats =
            Product { product: &to_floats, multipliers, bias: &bias.cast(DType::F32).unwrap(), ..run }.run(&shape);
        assert!(floats.unwrap().words::<f32>() == expected_floats, "seed {seed}, {instructions:?}: {to_floats:?}");
    }
}

#[test]
fn matmuls_are_exact() {
    println!("{:?}", Instructions::available().collect::<Vec<_>>());
    (0..300).for_each(|seed| check(seed, random_matmul));
}

#[test]
fn convolutions_are_exact() {
    (0..400).for_each(|seed| check(seed, random_convolution));
}

//! Quantized ops on bytes, which must give the very bytes that the CPU does.

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_cpu as cpu;
use tensorlathe_gpu::Gpu;
use tensorlathe_ir::prim::{
    Activation, Arithmetic, ByteRange, Conv, ConvTranspose, Float, Integer, IntegerAverage, IntegerProduct, MatMul,
    Pool, Pooling, Prim, Reduce, Reduction, Rescaling,
};
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::{Accelerator, Task, WeightRows};

use crate::harness::{
    assert_close, assert_same_as_cpu, launch, random_floats, random_integers, random_size, upload_in_random_layout,
    with_each_tuning,
};
use crate::products::{random_image_shape, random_window};

const RESULTS: [Option<Rescaling>; 4] =
    [Some(Rescaling::Single), Some(Rescaling::Double), Some(Rescaling::FixedPoint), None];

fn byte_type(rng: &mut Rng) -> DType {
    rng.choice([DType::I8, DType::U8]).unwrap()
}

fn random_bytes(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let bytes: Vec<u8> = (0..shape.iter().product()).map(|_| rng.u8(..)).collect();
    Tensor::from_bytes(dtype, shape, bytes).unwrap()
}

fn random_range(rng: &mut Rng, dtype: DType) -> ByteRange {
    let lowest = dtype.range().0 as i32;
    ByteRange { dtype, zero_point: lowest + rng.i32(60..200), low: lowest + rng.i32(0..9), high: lowest + 255 }
}

fn multipliers_for(rescaling: Option<Rescaling>, factors: Vec<f64>) -> Tensor {
    let channels = factors.len();
    match rescaling {
        Some(Rescaling::Double) => Tensor::new(&[channels], factors).unwrap(),
        Some(Rescaling::FixedPoint) => {
            let multipliers = factors.into_iter().map(cpu::Multiplier::of);
            let (significands, exponents): (Vec<i32>, Vec<i32>) =
                multipliers.map(|it| (it.significand, it.exponent)).unzip();
            Tensor::new(&[2, channels], [significands, exponents].concat()).unwrap()
        }
        _ => Tensor::from_floats(DType::F32, &[channels], factors.into_iter()).unwrap(),
    }
}

/// Runs a product as a session does, with constant weights packed and with `float64` multipliers as words.
fn assert_same_product(gpu: &Gpu, rng: &mut Rng, product: IntegerProduct, operands: [Tensor; 5], packs_weights: bool) {
    let op = Prim::from(Integer::Product(product));
    let label = format!("{op:?} on {:?}", operands.each_ref().map(Tensor::ty));
    let forms = cpu::concrete_results(&op, &operands.each_ref().map(Tensor::ty)).unwrap();
    let task = Task::Op(op);
    let expected = cpu::run_task(&task, &operands, None, &forms).unwrap();
    let mut uploaded = Vec::new();
    for (position, operand) in operands.iter().enumerate() {
        uploaded.push(if position == 1 && packs_weights {
            block_on(gpu.upload_weights(&operand.clone().into(), WeightRows::LastAxis)).unwrap().unwrap().tensor
        } else if operand.dtype() == DType::F64 {
            gpu.upload(&Tensor::from_bytes(DType::I32, &[2 * operand.count()], operand.shared_bytes()).unwrap())
                .unwrap()
        } else {
            upload_in_random_layout(gpu, rng, operand)
        });
    }
    let results = block_on(gpu.download(&launch(gpu, &task, &uploaded, &forms))).unwrap();
    assert_close(&results[0], &expected[0], 1e-6, &label);
}

/// `depth` is how many products make a sum.
fn assert_random_product(gpu: &Gpu, rng: &mut Rng, op: Prim, shapes: [&[usize]; 2], depth: usize, packs_weights: bool) {
    let [data, weights] = shapes.map(|shape| {
        let dtype = byte_type(rng);
        random_bytes(rng, dtype, shape)
    });
    let channels = shapes[1][shapes[1].len() - 1];
    let zero_point_count = rng.choice([1, channels]).unwrap();
    let mut weight_zero_points: Vec<i32> = random_bytes(rng, weights.dtype(), &[zero_point_count])
        .to_ints()
        .into_iter()
        .map(|point| point as i32)
        .collect();
    if rng.u8(..3) == 0 {
        weight_zero_points = vec![if weights.dtype() == DType::U8 { 128 } else { 0 }];
    }
    let rescaling = rng.choice(RESULTS).unwrap();
    // Most results then lie within their range.
    let factors =
        (0..rng.choice([1, channels, channels]).unwrap()).map(|_| (0.5 + rng.f64()) / (100.0 * depth as f64)).collect();
    let bias = match rescaling {
        Some(_) => random_integers(rng, DType::I32, &[channels], 5000),
        None => random_floats(rng, &[zero_point_count]),
    };
    let to_bytes = rescaling.map(|rescaling| (rescaling, random_range(rng, data.dtype())));
    let zero_point = random_bytes(rng, data.dtype(), &[1]);
    let operands = [data, weights, zero_point, multipliers_for(rescaling, factors), bias];
    assert_same_product(gpu, rng, IntegerProduct { op, weight_zero_points, to_bytes }, operands, packs_weights);
}

#[test]
fn matmul() {
    with_each_tuning(1, |gpu, rng| {
        let op = Prim::from(MatMul { activation: Activation::None });
        for (case, [rows, depth, columns]) in
            [[1, 300, 19], [5, 37, 8], [19, 7, 3], [35, 131, 37], [40, 256, 36]].into_iter().enumerate()
        {
            assert_random_product(gpu, rng, op.clone(), [&[1, rows, depth], &[depth, columns]], depth, case != 2);
        }
        for [rows, depth, columns] in [[3, 9, 5], [17, 70, 18]] {
            assert_random_product(gpu, rng, op.clone(), [&[2, 1, rows, depth], &[1, 3, depth, columns]], depth, false);
        }
        assert_random_product(gpu, rng, op, [&[1024, 65], &[65, 515]], 65, true);
    });
}

#[test]
fn convolution() {
    with_each_tuning(1, |gpu, rng| {
        let sizes = [(1, 3, 8), (1, 67, 19), (2, 6, 5), (2, 64, 16), (8, 1, 1), (19, 1, 1), (3, 1, 2), (1, 5, 4)];
        for (case, (groups, depth, outputs)) in sizes.into_iter().enumerate() {
            let window = random_window(rng);
            let image = random_image_shape(rng, &window, groups * depth);
            let mut filter: Vec<usize> = window.kernel.iter().map(|&size| size as usize).collect();
            let terms = filter.iter().product::<usize>() * depth;
            filter.extend([depth, groups * outputs]);
            let axes = window.kernel.len();
            let op = if case == 7 {
                let crop = [1, 0, 2].map(Into::into)[..axes].to_vec();
                ConvTranspose { window, groups: 1, crop, sizes: [9, 14, 5].map(Into::into)[..axes].to_vec() }.into()
            } else {
                Conv { window, groups: groups as i64, activation: Activation::None }.into()
            };
            assert_random_product(gpu, rng, op, [&image, &filter], terms, depth > 5);
        }
    });
}

/// With weights of zero the sums are the bias, so each channel tries one sum and one multiplier.
#[test]
fn sums_next_to_a_half_are_rounded_alike() {
    const CHANNELS: usize = 20_000;
    with_each_tuning(1, |gpu, rng| {
        for rescaling in [Rescaling::Single, Rescaling::Double, Rescaling::FixedPoint] {
            let mut sums = vec![i32::MIN, i32::MAX, 0, 3];
            let mut factors = vec![2.0, 0.3, 0.5, 1e-12];
            while sums.len() < CHANNELS {
                let bits = rng.u32(1..24);
                let sum = rng.i32(1..1 << bits) * rng.choice([1, -1]).unwrap();
                let tie = (f64::from(rng.u8(..50)) + 0.5) / f64::from(sum.abs());
                sums.push(sum);
                factors.push(tie * (1.0 + rng.choice([0.0, f64::EPSILON, -f64::EPSILON, 1e-9, -1e-7]).unwrap()));
            }
            let zeros = |shape: &[usize]| Tensor::new(shape, vec![0i8; shape.iter().product()]).unwrap();
            let bias = Tensor::new(&[CHANNELS], sums).unwrap();
            let operands =
                [zeros(&[1, 4]), zeros(&[4, CHANNELS]), zeros(&[1]), multipliers_for(Some(rescaling), factors), bias];
            let to_bytes = Some((rescaling, random_range(rng, DType::I8)));
            let product = IntegerProduct { op: MatMul::default().into(), weight_zero_points: vec![0], to_bytes };
            assert_same_product(gpu, rng, product, operands, true);
        }
    });
}

#[test]
fn averages_and_maxima() {
    with_each_tuning(6, |gpu, rng| {
        let dtype = byte_type(rng);
        let mut window = random_window(rng);
        window.dilations.fill(1);
        let channels = random_size(rng);
        let shape = random_image_shape(rng, &window, channels);
        let image = [random_bytes(rng, dtype, &shape)];
        assert_same_as_cpu(gpu, Pool { kind: Pooling::Max, window: window.clone(), ceil: false }, &image);

        let pool =
            Pool { kind: rng.choice([Pooling::Average, Pooling::AverageWithPadding]).unwrap(), window, ceil: false };
        let reduce = Reduce { kind: rng.choice([Reduction::Mean, Reduction::Sum]).unwrap(), axes: vec![0, 1] };
        let arithmetic = rng.choice([Arithmetic::Float, Arithmetic::FixedPoint]).unwrap();
        for op in [Prim::from(pool), reduce.into()] {
            let output = random_range(rng, dtype);
            let input_scale = Float(rng.choice([0.1, 0.037]).unwrap());
            let average = IntegerAverage {
                op,
                input_scale,
                input_zero_point: output.zero_point,
                output_scale: Float(0.1),
                output,
                arithmetic,
            };
            assert_same_as_cpu(gpu, Integer::Average(average), &image);
        }
    });
}

#[test]
fn tables_and_rounding_away() {
    with_each_tuning(2, |gpu, rng| {
        let dtype = byte_type(rng);
        let [left, right, short_table, long_table] =
            [&[3, 1, 19][..], &[1, 5, 19], &[256], &[65_536]].map(|shape| random_bytes(rng, dtype, shape));
        assert_same_as_cpu(gpu, Integer::Table, &[left.clone(), short_table]);
        assert_same_as_cpu(gpu, Integer::Table, &[left, right, long_table]);

        let halves = Tensor::new(&[601], (-300..=300).map(|step| step as f32 * 1.5).collect()).unwrap();
        let operands = [halves, Tensor::new(&[1], vec![3.0f32]).unwrap(), random_bytes(rng, dtype, &[1])];
        assert_same_as_cpu(gpu, Integer::QuantizeAway, &operands);
    });
}

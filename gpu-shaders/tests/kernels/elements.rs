//! The kernels that compute, move, sort or count single elements.

use tensorlathe_cpu as cpu;
use tensorlathe_ir::prim::{
    Binary, Cast, Concat, Dequantize, Fused, Gather, Pad, PadMode, Prim, Quantize, Reduction, Reshape, Scatter, TopK,
};
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::Task;

use crate::harness::{
    TOLERANCE, assert_gives, assert_same_as_cpu, random_floats, random_integers, random_size, with_each_tuning,
};

#[test]
fn elementwise() {
    with_each_tuning(12, |gpu, rng| {
        let shape = [2, random_size(rng), random_size(rng)];
        let broadcast_shape = shape.map(|length| rng.choice([1, length]).unwrap());
        let dtype = rng.choice([DType::I8, DType::U8, DType::I16, DType::U16]).unwrap();
        let quantized = random_integers(rng, dtype, &shape, 200);
        let zero_point = random_integers(rng, dtype, &broadcast_shape, 200);
        let powers_of_two = (0..zero_point.count()).map(|index| 0.5f64.powi(index as i32 % 9));
        let scale = Tensor::from_floats(DType::F32, &broadcast_shape, powers_of_two).unwrap();

        let bits = 8 * dtype.size();
        assert_same_as_cpu(gpu, Quantize { bits }, &[random_floats(rng, &shape), scale.clone(), zero_point.clone()]);
        assert_same_as_cpu(gpu, Dequantize { bits }, &[quantized.clone(), scale.clone(), zero_point.clone()]);
        let integer_op = rng.choice([Binary::Mul, Binary::Sub, Binary::Max, Binary::Less]).unwrap();
        assert_same_as_cpu(gpu, integer_op, &[quantized, zero_point]);
        assert_same_as_cpu(gpu, Binary::PRelu, &[random_floats(rng, &shape), scale]);

        // Rounding to 16 bits must be exact, down to where `float16` is subnormal and then zero.
        let magnitudes = (0..shape.iter().product()).map(|_| (rng.f64() * 30.0 - 20.0).exp());
        let unrounded = [Tensor::from_floats(DType::F32, &shape, magnitudes).unwrap()];
        let cast = Cast { to: rng.choice([DType::F16, DType::BF16]).unwrap() }.into();
        let rounded = cpu::eval(&cast, &unrounded).unwrap();
        assert_gives(gpu, &Task::Op(cast), &unrounded, &[rounded], 0.0);
    });
}

#[test]
fn more_workgroups_than_one_dimension_holds() {
    with_each_tuning(1, |gpu, rng| {
        assert_same_as_cpu(gpu, Binary::Add, &[random_floats(rng, &[2051, 1]), random_floats(rng, &[1, 2049])]);
    });
}

#[test]
fn movement() {
    const MODES: [PadMode; 5] = [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap];
    with_each_tuning(12, |gpu, rng| {
        let shape = [random_size(rng).max(4), 5, random_size(rng).max(4)];
        let mode = rng.choice(MODES).unwrap();
        let mut pads = Vec::new();
        for _ in shape {
            let (before, after) = if rng.bool() { (rng.i64(0..4), rng.i64(0..4)) } else { (0, 0) };
            pads.push((before.into(), after.into()));
        }
        let x = random_floats(rng, &shape);
        let fill = random_floats(rng, &[]);
        let pad_operands = if mode == PadMode::Constant { vec![x.clone(), fill] } else { vec![x.clone()] };
        assert_same_as_cpu(gpu, Pad { pads, mode }, &pad_operands);

        let concat = Concat { axis: rng.usize(..3) };
        let parts: Vec<_> = (0..3).map(|_| random_floats(rng, &shape)).collect();
        assert_same_as_cpu(gpu, concat, &parts);

        assert_same_as_cpu(gpu, Reshape { dims: vec![(shape[0] * shape[1]).into(), shape[2].into()] }, &[x]);

        let data = random_floats(rng, &shape);
        let indices = random_integers(rng, DType::I64, &[7], 4);
        assert_same_as_cpu(gpu, Gather { axis: 1, wraps: true }, &[data, indices]);
    });
}

#[test]
fn top_k() {
    with_each_tuning(10, |gpu, rng| {
        let length = rng.choice([1, 5, 64, 65, 300, 2049]).unwrap();
        let dtype = rng.choice([DType::F32, DType::I64]).unwrap();
        let k = rng.usize(1..=length).into();
        // So few values make many ties.
        assert_same_as_cpu(gpu, TopK { k }, &[random_integers(rng, dtype, &[3, length], 40)]);
    });
}

#[test]
fn scatter() {
    with_each_tuning(10, |gpu, rng| {
        let rows = random_size(rng);
        let update_count = random_size(rng);
        let inner = random_size(rng);
        let updated_rows: Vec<i32> = (0..update_count).map(|_| rng.i32(0..rows as i32)).collect();
        let op = Scatter { combine: rng.choice([None, Some(Reduction::Sum), Some(Reduction::Max)]).unwrap() }.into();
        let data = random_floats(rng, &[rows, inner]);
        let updates = random_floats(rng, &[update_count, inner]);
        let indices = Tensor::new(&[update_count, 1], updated_rows.clone()).unwrap();
        let expected = cpu::eval(&op, &[data.clone(), indices, updates.clone()]).unwrap();

        // In place of the indices, the GPU takes each row with its update, sorted by row.
        let mut pairs: Vec<[i32; 2]> = updated_rows.iter().zip(0..).map(|(&row, update)| [row, update]).collect();
        pairs.sort_unstable();
        let pairs = Tensor::new(&[update_count, 2], pairs.into_flattened()).unwrap();
        assert_gives(gpu, &Task::Op(op), &[data, pairs, updates], &[expected], TOLERANCE);
    });
}

#[test]
fn histogram() {
    with_each_tuning(6, |gpu, rng| {
        let shape = [random_size(rng), random_size(rng), 5];
        let x = random_integers(rng, DType::F32, &shape, 40);
        // The first bin starts at -30, and each is 4 wide.
        let binning = Tensor::new(&[2], vec![-30.0f32, 0.25]).unwrap();
        assert_same_as_cpu(gpu, Prim::Fused(Fused::Histogram { bins: random_size(rng) }), &[x, binning]);
    });
}

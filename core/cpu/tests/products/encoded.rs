//! Matmuls and gathers whose weights are floats, 16-bit floats or blocks of codes.

use fastrand::Rng;
use tensorlathe_cpu::{Task, dequantize_tensor, eval, pack, run_task};
use tensorlathe_ir::prim::{Float, Gather, MatMul, Prim, Transpose};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Grid, Quantization, StoredForm, Tensor};

use crate::steps::{Case, random, random_activation, result_shape};

const ROW_COUNTS: [usize; 8] = [1, 1, 2, 3, 4, 7, 13, 210];

/// A `float32` constant that is stored in 16 bits.
pub fn stored_in(dtype: DType, floats: &Tensor) -> Constant {
    let values = Constant::from(floats.cast(dtype).unwrap());
    values.cast(DType::F32).unwrap().with_stored_form(StoredForm::plain(values))
}

fn transposed(matrix: Constant) -> Constant {
    let shape = [matrix.shape()[1], matrix.shape()[0]];
    Constant::of_op(matrix.dtype(), &shape, Transpose { perm: vec![1, 0] }.into(), vec![matrix], eval).unwrap()
}

/// Checks the product of `x`, which must be that of `effective` with the decoded weights.
fn check(rng: &mut Rng, x: &Tensor, effective: &Tensor, weights: &Constant) {
    let &[depth, columns] = weights.shape() else { unreachable!() };
    let right = weights.tensor().unwrap().to_floats();
    let mut sums = vec![0.0; x.shape()[0] * columns];
    for (row, sums) in effective.to_floats().chunks(depth).zip(sums.chunks_mut(columns)) {
        for (x, weights) in row.iter().zip(right.chunks(columns)) {
            sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += x * weight);
        }
    }
    let activation = random_activation(rng);
    Case { op: &MatMul { activation }.into(), activation, x, weights, sums: &sums }.check(rng);
}

#[test]
fn floats_of_32_and_16_bits() {
    let rng = &mut Rng::with_seed(1);
    for round in 0..72 {
        let depth = if round % 5 == 0 { rng.usize(1000..2200) } else { rng.usize(1..300) };
        let columns = rng.usize(1..150);
        // Some are so small that `float16` has them as subnormal numbers.
        let size = if round % 7 == 0 { 1e-5 } else { 1.0 };
        let mut scaled = |shape: &[usize], factor: f64| {
            Tensor::from_floats(DType::F32, shape, random(rng, shape).to_floats().iter().map(|x| x * factor)).unwrap()
        };
        let x = scaled(&[ROW_COUNTS[round % 8], depth], 1.0 / size);
        let weights = stored_in([DType::F32, DType::F16, DType::BF16][round % 3], &scaled(&[depth, columns], size));
        check(rng, &x, &x, &weights);
    }
}

#[test]
fn an_infinite_float16_weight() {
    let rng = &mut Rng::with_seed(2);
    let mut weights = random(rng, &[40, 40]).words::<f32>().to_vec();
    weights[77] = f32::INFINITY;
    let x = random(rng, &[1, 40]);
    check(rng, &x, &x, &stored_in(DType::F16, &Tensor::new(&[40, 40], weights).unwrap()));
}

/// `kind` picks the bits and the grid. The matrix is too large to be kept as plain floats.
fn random_blocks(rng: &mut Rng, kind: usize, rows: usize, block_size: usize, is_hybrid: bool) -> Constant {
    let bits = [2, 4, 8][kind % 3];
    let columns = if rng.bool() { rng.usize(64..1200) } else { block_size * 64_usize.div_ceil(block_size) };
    let blocks = columns.div_ceil(block_size);
    let mut bytes = |length: usize, most: u8| {
        Constant::from(Tensor::new(&[rows, length], (0..rows * length).map(|_| rng.u8(..=most)).collect()).unwrap())
    };
    let codes = bytes(blocks * block_size * bits / 8, u8::MAX);
    let zero_points = bytes(blocks, u8::MAX >> (8 - bits));
    let dtype = [DType::F32, DType::F16, DType::BF16][rng.usize(..3)];
    let [scales, offsets] = [(); 2].map(|()| Constant::from(random(rng, &[rows, blocks]).cast(dtype).unwrap()));
    let grid = match kind / 3 % 5 {
        0 => Grid::Symmetric,
        1 => Grid::ZeroPoints(zero_points),
        2 => Grid::Offsets(offsets),
        3 => Grid::Levels((0..1 << bits).map(|_| Float(rng.i8(..).into())).collect()),
        _ => Grid::Levels((0..1 << bits).map(|_| Float(rng.f32() - 0.5)).collect()),
    };
    Constant::of_blocks(DType::F32, BlockMatrix { columns, block_size, bits, codes, scales, grid, is_hybrid }).unwrap()
}

#[test]
fn blocks_times_floats() {
    let rng = &mut Rng::with_seed(3);
    for round in 0..120 {
        let block_size = [4, 12, 16, 20, 32, 128, 1500][rng.usize(..7)];
        let rows = rng.usize(17..140);
        let blocks = random_blocks(rng, round, rows, block_size, false);
        // A few are multiplied as they lie, with their blocks along the result's rows.
        let weights = if round % 7 == 0 { blocks } else { transposed(blocks) };
        let x = random(rng, &[ROW_COUNTS[round % 8], weights.shape()[0]]);
        check(rng, &x, &x, &weights);
    }
}

/// A matrix of 300 by 251 integers from `-range` up to `range`, with one scale or one for each index along `axis`.
fn random_quantized(rng: &mut Rng, dtype: DType, range: i64, axis: Option<usize>) -> Constant {
    let shape = [300, 251];
    let middle = if dtype == DType::U8 { range } else { 0 };
    let mut integers = |count: usize| (0..count).map(|_| middle + rng.i64(-range..range)).collect::<Vec<_>>();
    let values = Tensor::from_ints(dtype, &shape, integers(shape[0] * shape[1])).unwrap();
    let zero_points = integers(axis.map_or(1, |axis| shape[axis]));
    let scales = zero_points.iter().map(|_| 0.01 + rng.f32()).collect();
    let quantization = Quantization { dtype, scales, zero_points, axis: axis.unwrap_or(0) };
    let floats = Constant::from(dequantize_tensor(values.clone(), &quantization).unwrap());
    floats.with_stored_form(StoredForm { values: values.into(), quantization: Some(quantization), is_hybrid: false })
}

#[test]
fn integers_with_a_scale_for_each_channel() {
    let rng = &mut Rng::with_seed(7);
    for round in 0..18 {
        let dtype = [DType::I8, DType::U8][round % 2];
        let weights = random_quantized(rng, dtype, [2, 8, 128][round % 3], [None, Some(1), Some(0)][round / 6]);
        let x = random(rng, &[ROW_COUNTS[round % 7], 300]);
        check(rng, &x, &x, &weights);
    }
}

/// Rows whose blocks lie near, but not on, grids of 8 bits, and those rows rounded.
fn nearly_rounded(rng: &mut Rng, shape: [usize; 2], block_size: usize) -> [Tensor; 2] {
    let mut given = vec![];
    let mut rounded = vec![];
    for first in (0..shape[0]).flat_map(|_| (0..shape[1]).step_by(block_size)) {
        let length = block_size.min(shape[1] - first);
        let scale = if rng.usize(..10) == 0 { 0.0 } else { (rng.f32() - 0.5) / 64.0 };
        let largest = rng.usize(..length);
        for position in 0..length {
            let level = if position == largest { 127.0 } else { f32::from(rng.i8(-126..=126)) };
            let error = if position == largest { 0.0 } else { 0.8 * rng.f32() - 0.4 };
            given.push((level + error) * scale);
            rounded.push(level * scale);
        }
    }
    [given, rounded].map(|elements| Tensor::new(&shape, elements).unwrap())
}

#[test]
fn blocks_times_rounded_rows() {
    let rng = &mut Rng::with_seed(4);
    for round in 0..120 {
        let block_size = [16, 32, 48, 128, 256][rng.usize(..5)];
        let rows = rng.usize(17..140);
        let weights = transposed(random_blocks(rng, round, rows, block_size, true));
        let [x, rounded] = nearly_rounded(rng, [ROW_COUNTS[round % 8], weights.shape()[0]], block_size);
        // Only 16 levels that are bytes have an integer kernel.
        let is_rounded = round % 15 < 9 || round % 15 == 10;
        check(rng, &x, if is_rounded { &rounded } else { &x }, &weights);
    }
}

#[test]
fn rows_that_are_not_finite_are_not_rounded() {
    let rng = &mut Rng::with_seed(5);
    for odd_one in [f32::INFINITY, f32::NAN] {
        let weights = transposed(random_blocks(rng, 1, 40, 32, true));
        let shape = [3, weights.shape()[0]];
        let mut elements = random(rng, &shape).words::<f32>().to_vec();
        elements[70] = odd_one;
        let x = Tensor::new(&shape, elements).unwrap();
        check(rng, &x, &x, &weights);
    }
}

#[test]
fn rows_of_tables() {
    let rng = &mut Rng::with_seed(6);
    let mut tables: Vec<Constant> = (0..15).map(|kind| random_blocks(rng, kind, 1100, 32, false)).collect();
    tables.extend([DType::F16, DType::BF16].map(|dtype| stored_in(dtype, &random(rng, &[1100, 7, 11]))));
    tables.extend([None, Some(0), Some(1)].map(|axis| random_quantized(rng, DType::I8, 128, axis)));
    let op = &Prim::from(Gather { axis: 0, wraps: true });
    for table in tables {
        let indices = Tensor::new(&[2, 3], vec![0_i64, 299, -1, 5, 6, -300]).unwrap();
        let shape = result_shape(op, &table.tensor().unwrap(), &indices.clone().into());
        let packed = pack(op, &table).unwrap();
        assert!(packed.is_some());
        let forms = [(DType::F32, shape)];
        let run = |indices: Tensor| run_task(&Task::Op(op.clone()), &[indices], packed.as_ref(), &forms);
        assert_eq!(run(indices.clone()).unwrap(), [eval(op, &[table.tensor().unwrap(), indices]).unwrap()]);
        let error = run(Tensor::new(&[2, 3], vec![1100_i64; 6]).unwrap()).unwrap_err();
        assert!(error.to_string().contains("the index 1100 lies outside"), "{error}");
    }
}

#[test]
fn rows_of_a_table_that_is_packed_for_a_matmul() {
    let rng = &mut Rng::with_seed(8);
    let mut tables: Vec<Constant> =
        (0..15).map(|kind| random_blocks(rng, kind, 150, [12, 32][kind % 2], true)).collect();
    tables.push(random(rng, &[150, 77]).into());
    let op = &Prim::from(Gather { axis: 0, wraps: true });
    for table in tables {
        let indices = Tensor::new(&[2, 3], vec![0_i64, 149, -1, 63, 64, -150]).unwrap();
        let expected = eval(op, &[table.tensor().unwrap(), indices.clone()]).unwrap();
        let packed = pack(&MatMul::default().into(), &transposed(table)).unwrap();
        let forms = [(DType::F32, expected.shape().to_vec())];
        let run = |indices: Tensor| run_task(&Task::Op(op.clone()), &[indices], packed.as_ref(), &forms);
        for (got, wanted) in run(indices).unwrap()[0].to_floats().into_iter().zip(expected.to_floats()) {
            // An offset may be added with one rounding or two.
            assert!((got - wanted).abs() <= 2e-7 * (1.0 + wanted.abs()), "{got} is not {wanted}");
        }
        let error = run(Tensor::new(&[2, 3], vec![150_i64; 6]).unwrap()).unwrap_err();
        assert!(error.to_string().contains("the index 150 lies outside"), "{error}");
    }
}

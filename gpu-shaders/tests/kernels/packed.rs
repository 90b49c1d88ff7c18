//! Products and lookups on weights that stay packed, against the CPU's on the same weights decoded.

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_builder::floats_of;
use tensorlathe_cpu as cpu;
use tensorlathe_gpu::{Gpu, Tuning};
use tensorlathe_ir::prim::{Activation, Conv, Float, Gather, Layout, MatMul, Padding, Prim, Transpose, Window};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Grid, Packing, Quantization, StoredForm, Tensor};
use tensorlathe_runtime::{Accelerator, Task, WeightRows};

use crate::harness::{
    TOLERANCE, assert_close, form_of, launch, random_floats, upload_in_random_layout, with_each_tuning,
};

fn random_bytes(rng: &mut Rng, dtype: DType, shape: &[usize], largest: u8) -> Constant {
    let bytes: Vec<u8> = (0..shape.iter().product()).map(|_| rng.u8(..=largest)).collect();
    Tensor::from_bytes(dtype, shape, bytes).unwrap().into()
}

/// `grid` picks one of the four kinds.
fn random_blocks(rng: &mut Rng, [rows, columns]: [usize; 2], bits: usize, block_size: usize, grid: usize) -> Constant {
    let per_block = [rows, columns.div_ceil(block_size)];
    let dtype = rng.choice([DType::F32, DType::F16]).unwrap();
    let floats = |rng: &mut Rng| Constant::from(random_floats(rng, &per_block).cast(dtype).unwrap());
    let grid = match grid {
        0 => Grid::Symmetric,
        1 => Grid::ZeroPoints(random_bytes(rng, DType::U8, &per_block, u8::MAX >> (8 - bits))),
        2 => Grid::Offsets(floats(rng)),
        _ => Grid::Levels((0..1 << bits).map(|_| Float(rng.f32() - 0.5)).collect()),
    };
    let codes = random_bytes(rng, DType::U8, &[rows, per_block[1] * block_size * bits / 8], u8::MAX);
    let matrix = BlockMatrix { columns, block_size, bits, codes, scales: floats(rng), grid, is_hybrid: false };
    Constant::of_blocks(DType::F32, matrix).unwrap()
}

/// Weights that are stored as `dtype`. Integers have one scale, or one for each index of `axis`.
fn random_stored(rng: &mut Rng, dtype: DType, shape: &[usize], axis: usize) -> Constant {
    if dtype.is_float() {
        return floats_of(StoredForm::plain(random_floats(rng, shape).cast(dtype).unwrap().into())).unwrap();
    }
    let count = rng.choice([1, shape[axis]]).unwrap();
    let scales = (0..count).map(|_| 0.01 + rng.f32() / 100.0).collect();
    let zero_points = random_bytes(rng, dtype, &[count], u8::MAX).tensor().unwrap().to_ints();
    let quantization = Some(Quantization { dtype, scales, zero_points, axis });
    floats_of(StoredForm { values: random_bytes(rng, dtype, shape, u8::MAX), quantization, is_hybrid: false }).unwrap()
}

fn transposed(matrix: &Constant) -> Constant {
    let shape = [matrix.shape()[1], matrix.shape()[0]];
    Constant::of_op(matrix.dtype(), &shape, Transpose { perm: vec![1, 0] }.into(), vec![matrix.clone()], cpu::eval)
        .unwrap()
}

/// Runs `op` with packed weights among the other operands, and gives the bytes that were uploaded for those.
fn assert_decodes(gpu: &Gpu, rng: &mut Rng, op: impl Into<Prim>, weights: &Constant, others: &[Tensor]) -> u64 {
    let op = op.into();
    let is_lookup = matches!(op, Prim::Gather(_));
    let rows = if is_lookup { WeightRows::FirstAxis } else { WeightRows::LastAxis };
    let mut operands = others.to_vec();
    operands.insert(usize::from(!is_lookup), weights.tensor().unwrap());
    let expected = cpu::eval(&op, &operands).unwrap();

    let label = format!("{op:?} on {:?}", operands.iter().map(Tensor::shape).collect::<Vec<_>>());
    let packed = block_on(gpu.upload_weights(weights, rows)).unwrap().expect(&label);
    let mut uploaded: Vec<_> = others.iter().map(|x| upload_in_random_layout(gpu, rng, x)).collect();
    uploaded.insert(usize::from(!is_lookup), packed.tensor);
    let results = block_on(gpu.download(&launch(gpu, &Task::Op(op), &uploaded, &[form_of(&expected)]))).unwrap();
    assert_close(&results[0], &expected, TOLERANCE, &label);
    packed.bytes
}

fn lookup() -> Gather {
    Gather { axis: 0, wraps: true }
}

/// Uses a matrix `[outputs, depth]` as a table, and as the weights of a layer on so many rows.
fn assert_serves_both(gpu: &Gpu, rng: &mut Rng, matrix: &Constant, rows: usize) -> u64 {
    let &[outputs, depth] = matrix.shape() else { panic!("{matrix:?} is no matrix") };
    let picks = vec![0, -1, outputs as i32 / 2, -(outputs as i32), 1, 1];
    assert_decodes(gpu, rng, lookup(), matrix, &[Tensor::new(&[2, 3], picks).unwrap()]);
    let others = [random_floats(rng, &[rows, depth]), random_floats(rng, &[outputs])];
    assert_decodes(gpu, rng, MatMul { activation: Activation::Relu }, &transposed(matrix), &others)
}

/// On hardware these reach the kernel for one row, that for a few, and the shared tiles.
const ROWS: [usize; 3] = [1, 6, 35];

#[test]
fn blocks_of_each_grid() {
    let gpu = block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap();
    let rng = &mut Rng::with_seed(1);
    for (grid, (bits, block_size, rows)) in [(4, 32, 1), (2, 16, 35), (8, 4, 6), (4, 32, 35)].into_iter().enumerate() {
        let matrix = random_blocks(rng, [37, 67], bits, block_size, grid);
        assert_serves_both(&gpu, rng, &matrix, rows);
    }
}

#[test]
#[ignore = "the slow suite runs it"]
fn blocks_of_all_bits_and_grids() {
    with_each_tuning(1, |gpu, rng| {
        for case in 0..12 {
            let shape = [rng.choice([20, 37]).unwrap(), rng.choice([67, 128, 2310]).unwrap()];
            let block_size = rng.choice([4, 16, 32, 4096]).unwrap();
            let matrix = random_blocks(rng, shape, [2, 4, 8][case % 3], block_size, case % 4);
            assert_serves_both(gpu, rng, &matrix, ROWS[case / 4]);
        }
    });
}

#[test]
#[ignore = "the slow suite runs it"]
fn sixteen_bit_floats_and_scaled_bytes() {
    with_each_tuning(1, |gpu, rng| {
        for (case, dtype) in [DType::F16, DType::BF16, DType::I8, DType::U8].into_iter().enumerate() {
            let matrix = random_stored(rng, dtype, &[36, 67], 0);
            let bytes = assert_serves_both(gpu, rng, &matrix, ROWS[case % 3]);
            assert!(bytes < 36 * (67 * dtype.size() as u64 + 24), "{dtype} took {bytes} bytes");

            // These lie the other way round, as in an ONNX file.
            let weights = random_stored(rng, dtype, &[600, 19], 1);
            let x = random_floats(rng, &[ROWS[(case + 1) % 3], 600]);
            assert_decodes(gpu, rng, MatMul::default(), &weights, &[x]);
        }
    });
}

#[test]
fn types_that_are_narrower_than_a_byte_or_than_float16_stay_so() {
    let gpu = block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap();
    let rng = &mut Rng::with_seed(1);
    for (name, rows) in [("int4", 1), ("uint2", 6), ("int2", 35), ("float8_e4m3fn", 1)] {
        let packing = Packing::of(DType::Other(name)).unwrap();
        let length = packing.byte_count(20 * 128);
        // No code of this `float8` is then NaN.
        let bytes = random_bytes(rng, DType::U8, &[length as usize], 0xf0)
            .tensor()
            .unwrap()
            .bytes()
            .iter()
            .map(|byte| byte & 0xfe)
            .collect::<Vec<u8>>();
        let bytes = Tensor::new(&[bytes.len()], bytes).unwrap().into();
        let mut stored = Constant::of_packed(packing, &[20, 128], bytes).unwrap().stored_form().unwrap().clone();
        let dtype = stored.values.dtype();
        stored.quantization = (!dtype.is_float()).then(|| Quantization::single(dtype, 0.1, 1));
        let uploaded = assert_serves_both(&gpu, rng, &floats_of(stored).unwrap(), rows);
        assert!(uploaded <= length + 1024, "{name} took {uploaded} bytes");
    }
}

#[test]
fn scales_that_are_subnormal_in_float16_count() {
    let gpu = block_on(Gpu::open()).unwrap();
    let rng = &mut Rng::with_seed(1);
    let scales = Tensor::new(&[40, 1], [3e-6f32, -5e-7].repeat(20)).unwrap().cast(DType::F16).unwrap().into();
    let codes = random_bytes(rng, DType::U8, &[40, 32], u8::MAX);
    let matrix =
        BlockMatrix { columns: 32, block_size: 32, bits: 8, codes, scales, grid: Grid::Symmetric, is_hybrid: false };
    let weights = transposed(&Constant::of_blocks(DType::F32, matrix).unwrap());
    assert_decodes(&gpu, rng, MatMul::default(), &weights, &[Tensor::new(&[1, 32], vec![1e4f32; 32]).unwrap()]);
}

#[test]
fn convolution() {
    with_each_tuning(1, |gpu, rng| {
        for (dtype, groups, depth, outputs) in [(DType::F16, 1, 19, 20), (DType::I8, 2, 6, 22), (DType::U8, 2, 16, 40)]
        {
            let window = Window {
                layout: Layout::ChannelsLast,
                kernel: vec![3, 3],
                strides: vec![1, 2],
                dilations: vec![1, 1],
                padding: Padding::Same,
            };
            let weights = random_stored(rng, dtype, &[3, 3, depth, outputs], 3);
            let others = [random_floats(rng, &[2, 5, 7, groups * depth]), random_floats(rng, &[outputs])];
            assert_decodes(
                gpu,
                rng,
                Conv { window, groups: groups as i64, activation: Activation::None },
                &weights,
                &others,
            );
        }
    });
}

#[test]
fn tied_weights_are_uploaded_once() {
    let gpu = block_on(Gpu::open()).unwrap();
    let table = random_blocks(&mut Rng::with_seed(1), [64, 64], 4, 32, 0);
    let as_table = block_on(gpu.upload_weights(&table, WeightRows::FirstAxis)).unwrap().unwrap();
    let as_layer = block_on(gpu.upload_weights(&transposed(&table), WeightRows::LastAxis)).unwrap().unwrap();
    assert!((2048..=2560).contains(&as_table.bytes) && as_layer.bytes == 0);
}

/// A row of so few codes takes 16 bytes and its scale 4, so few weights fill more than a binding of 128 MiB.
#[test]
#[ignore = "the slow suite runs it"]
fn weights_past_the_binding_limit_lie_in_several_buffers() {
    let gpu = block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap();
    let rng = &mut Rng::with_seed(1);
    let rows = 6_800_003;
    let period = 1009;
    let tiled = |part: &Constant| {
        let bytes = part.tensor().unwrap().bytes().repeat(rows / period + 1);
        let length = rows * bytes.len() / (period * (rows / period + 1));
        Constant::from(Tensor::from_bytes(part.dtype(), &[rows, part.shape()[1]], bytes[..length].to_vec()).unwrap())
    };
    let codes = tiled(&random_bytes(rng, DType::U8, &[period, 2], u8::MAX));
    let scales = tiled(&random_floats(rng, &[period, 1]).into());
    let matrix =
        BlockMatrix { columns: 4, block_size: 4, bits: 4, codes, scales, grid: Grid::Symmetric, is_hybrid: false };
    let table = Constant::of_blocks(DType::F32, matrix).unwrap();
    let packed = block_on(gpu.upload_weights(&table, WeightRows::FirstAxis)).unwrap().unwrap();
    assert!(packed.bytes > 128 << 20);
    assert_serves_both(&gpu, rng, &table, 1);
}

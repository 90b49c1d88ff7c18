//! Every kernel variant, at WebGPU's default limits and random sizes, against the CPU kernels.
//! The reference runtimes judge those; a software adapter would never choose the variants for hardware by itself.

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_cpu as cpu;
use tensorlathe_gpu::{Gpu, Tuning};
use tensorlathe_ir::prim::*;
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::{Accelerator, Argument, DeviceTensor, Form, Instruction, Launch, Program, Task};

mod runs;

fn random(rng: &mut Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect::<Vec<f32>>()).unwrap()
}

fn integers(rng: &mut Rng, dtype: DType, shape: &[usize], most: i64) -> Tensor {
    Tensor::from_ints(dtype, shape, (0..shape.iter().product()).map(|_| rng.i64(-most..=most)).collect()).unwrap()
}

fn launch(gpu: &Gpu, task: &Task, operands: &[DeviceTensor], results: &[Form]) -> Vec<DeviceTensor> {
    match block_on(gpu.launch(task, operands, results)).unwrap() {
        Launch::Queued(results) => results,
        Launch::Declined => panic!("{task:?} was declined for {results:?}"),
        Launch::Refused(message) => panic!("{task:?} was refused: {message}"),
    }
}

/// Every other operand is a view: the middle of a longer tensor, or a transposed one.
fn upload(gpu: &Gpu, rng: &mut Rng, x: &Tensor) -> DeviceTensor {
    let rank = x.shape().len();
    let form = [(x.dtype(), x.shape().to_vec())];
    let (stored, op): (Tensor, Prim) = match rng.usize(..4) {
        0 if rank > 1 => {
            let mut perm: Vec<usize> = (0..rank).collect();
            rng.shuffle(&mut perm);
            let turn = Transpose { perm: inverse(&perm) }.into();
            (cpu::eval(&turn, std::slice::from_ref(x)).unwrap(), Transpose { perm }.into())
        }
        1 if rank > 0 => {
            let axis = rng.usize(..rank);
            let dims = x.ty().dims;
            let mut axes: Vec<_> = dims.iter().map(SliceAxis::whole).collect();
            axes[axis].start = dims[axis].clone();
            (cpu::eval(&Concat { axis }.into(), &[x.clone(), x.clone(), x.clone()]).unwrap(), Slice { axes }.into())
        }
        _ => return gpu.upload(x).unwrap(),
    };
    launch(gpu, &Task::Op(op), &[gpu.upload(&stored).unwrap()], &form).remove(0)
}

fn assert_close(actual: &Tensor, expected: &Tensor, share: f64, label: &str) {
    assert_eq!(actual.ty(), expected.ty(), "{label}");
    let share = if expected.dtype().is_float() { share } else { 0.0 };
    let expected = expected.to_floats();
    let largest = expected.iter().fold(1.0, |most: f64, x| most.max(x.abs()));
    assert!(actual.to_floats().iter().zip(&expected).all(|(a, b)| (a - b).abs() <= share * largest), "{label}");
}

fn assert_gives(gpu: &Gpu, task: &Task, operands: &[Tensor], expected: &[Tensor], share: f64) {
    let label = format!("{task:?} on {:?}", operands.iter().map(Tensor::shape).collect::<Vec<_>>());
    let rng = &mut Rng::with_seed(expected[0].count() as u64);
    let uploaded: Vec<_> = operands.iter().map(|operand| upload(gpu, rng, operand)).collect();
    let forms: Vec<_> = expected.iter().map(|own| (own.dtype(), own.shape().to_vec())).collect();
    let results = block_on(gpu.download(&launch(gpu, task, &uploaded, &forms))).expect(&label);
    results.iter().zip(expected).for_each(|(actual, expected)| assert_close(actual, expected, share, &label));
}

fn assert_same(gpu: &Gpu, op: impl Into<Prim>, operands: &[Tensor]) {
    let op = op.into();
    let forms = cpu::concrete_results(&op, &operands.iter().map(Tensor::ty).collect::<Vec<_>>()).unwrap();
    let task = Task::Op(op);
    assert_gives(gpu, &task, operands, &cpu::run_task(&task, operands, None, &forms).unwrap(), 2e-5);
}

/// Both backends' epilogues, against the same ops one by one. The residual may lack channels, or be repeated.
fn assert_finishes(gpu: &Gpu, rng: &mut Rng, op: impl Into<Prim>, operands: &[Tensor]) {
    let op = op.into();
    let product = cpu::eval(&op, operands).unwrap();
    let mut shape = product.shape().to_vec();
    let last = product.shape().len() - 1;
    let padded = if rng.bool() { vec![(1, shape[last])] } else { vec![] };
    let axis = if padded.is_empty() { rng.usize(..=last) } else { last };
    shape[axis] = if padded.is_empty() { rng.choice([1, shape[axis]]).unwrap() } else { rng.usize(1..=shape[last]) };
    let residual = random(rng, &shape);
    let mut pads = vec![(0.into(), 0.into()); last + 1];
    pads[last].1 = padded.first().map_or(0, |(_, length)| length - shape[last]).into();
    let zero = Tensor::new(&[], vec![0.0f32]).unwrap();
    let whole = cpu::eval(&Pad { pads, mode: PadMode::Constant }.into(), &[residual.clone(), zero]).unwrap();
    let expected =
        cpu::eval(&Unary::Tanh.into(), &[cpu::eval(&Binary::Sub.into(), &[whole, product]).unwrap()]).unwrap();
    let instructions = vec![
        Instruction { op: Binary::Sub.into(), arguments: vec![Argument::Operand(1), Argument::Operand(0)] },
        Instruction { op: Unary::Tanh.into(), arguments: vec![Argument::Result(0)] },
    ];
    let task = Task::Finished { op, arity: operands.len(), epilogue: Program { instructions, padded } };
    let operands = [operands, &[residual]].concat();
    let forms = [(DType::F32, expected.shape().to_vec())];
    assert_close(&cpu::run_task(&task, &operands, None, &forms).unwrap()[0], &expected, 1e-6, "the CPU's epilogue");
    assert_gives(gpu, &task, &operands, &[expected], 1e-4);
}

fn with_each_tuning(rounds: usize, case: impl Fn(&Gpu, &mut Rng)) {
    for tuning in [Tuning::Software, Tuning::Hardware] {
        let gpu = block_on(Gpu::open_with(Some(tuning))).unwrap();
        let mut rng = Rng::with_seed(1);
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
    let axes = rng.choice([1, 2, 2, 3]).unwrap();
    let mut each = |sizes: &[i64]| (0..axes).map(|_| *rng.choice(sizes).unwrap()).collect::<Vec<_>>();
    let kernel = each(if axes == 1 { &[3, 5, 9] } else { &[1, 2, 3] });
    let strides = each(&[1, 2]);
    let dilations = each(&[1, 1, 2]);
    let explicit = Padding::Explicit(kernel.iter().map(|&size| (rng.i64(0..size), rng.i64(0..size))).collect());
    let padding = rng.choice([explicit, Padding::Same, Padding::SameLower]).unwrap();
    Window { layout: Layout::ChannelsLast, kernel, strides, dilations, padding }
}

fn image_shape(rng: &mut Rng, window: &Window, channels: usize) -> Vec<usize> {
    let batch = rng.usize(1..3);
    let sides = [17..40, 5..12, 5..7][window.kernel.len() - 1].clone();
    [vec![batch], window.kernel.iter().map(|_| rng.usize(sides.clone())).collect(), vec![channels]].concat()
}

#[test]
fn matmul() {
    with_each_tuning(30, |gpu, rng| {
        let [m, k, n] = [(); 3].map(|()| size(rng));
        let operands = [random(rng, &[2, m, k]), random(rng, &[k, n]), random(rng, &[n])];
        assert_same(gpu, MatMul { activation: activation(rng) }, &operands);
        assert_finishes(gpu, rng, MatMul::default(), &operands[..2]);
        let batches = [random(rng, &[2, 1, m, k]), random(rng, &[1, 3, k, n])];
        assert_same(gpu, MatMul::default(), &batches);
        assert_finishes(gpu, rng, MatMul::default(), &batches);
        // The CPU has one kernel for what fits 16 bits, and another for the rest.
        let most = rng.choice([255, 1 << 20]).unwrap();
        assert_same(gpu, MatMul::default(), &[[m, k], [k, n]].map(|shape| integers(rng, DType::I32, &shape, most)));
    });
}

#[test]
fn large_tiles_and_float16() {
    let gpu = block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap();
    let rng = &mut Rng::with_seed(1);
    for [m, k, n] in [[1031, 37, 515], [1024, 64, 512], [67, 70, 36]] {
        let operands = [random(rng, &[m, k]), random(rng, &[k, n]), random(rng, &[n])];
        assert_finishes(&gpu, rng, MatMul::default(), &operands);
        let op = Prim::from(MatMul::default());
        let has_float16 = gpu.allow_float16(true);
        let expected = [cpu::eval(&op, &operands).unwrap()];
        assert_gives(&gpu, &Task::Op(op), &operands, &expected, if has_float16 { 5e-3 } else { 2e-5 });
        println!("float16: {has_float16}, subgroups: {}", gpu.uses_subgroups());
        gpu.allow_float16(false);
    }
}

#[test]
fn convolution() {
    with_each_tuning(60, |gpu, rng| {
        let (groups, inputs, outputs) = match rng.usize(..5) {
            0 | 1 => (size(rng), 1, rng.usize(1..3)),
            kind => (kind / 2, size(rng), size(rng)),
        };
        let window = window(rng);
        let taps = window.kernel.iter().map(|&size| size as usize);
        let shapes = [image_shape(rng, &window, groups * inputs), taps.chain([inputs, groups * outputs]).collect()];
        let operands = [random(rng, &shapes[0]), random(rng, &shapes[1]), random(rng, &[groups * outputs])];
        let axes = window.kernel.len();
        let conv = Conv { window, groups: groups as i64, activation: activation(rng) };
        match rng.usize(..4) {
            0 => {
                let crop = [1, 0, 2].map(Into::into)[..axes].to_vec();
                let sizes = [9, 14, 5].map(Into::into)[..axes].to_vec();
                assert_same(gpu, ConvTranspose { window: conv.window, groups: conv.groups, crop, sizes }, &operands);
            }
            1 => assert_finishes(gpu, rng, conv, &operands),
            2 => assert_same(gpu, conv, &operands[..rng.usize(2..=3)]),
            _ => {
                let operands = shapes.map(|shape| integers(rng, DType::I32, &shape, 255));
                assert_same(gpu, Conv { activation: Activation::None, ..conv }, &operands);
            }
        }
    });
}

#[test]
fn pooling() {
    with_each_tuning(20, |gpu, rng| {
        let kind = rng.choice([Pooling::Max, Pooling::Average, Pooling::AverageWithPadding]).unwrap();
        let channels = size(rng);
        let mut window = window(rng);
        window.dilations.fill(1);
        let shape = image_shape(rng, &window, channels);
        assert_same(gpu, Pool { kind, window, ceil: rng.bool() }, &[random(rng, &shape)]);
    });
}

#[test]
fn attention() {
    with_each_tuning(8, |gpu, rng| {
        let [queries, keys] = [(); 2].map(|()| size(rng));
        let [depth, width] = [(); 2].map(|()| 4 * rng.usize(1..20));
        let heads = rng.choice([1, 3]).unwrap();
        let shapes = [[2, 3, queries, depth], [2, 3, keys, depth], [2, 3, keys, width], [2, heads, queries, keys]];
        let operands = shapes.map(|shape| random(rng, &shape));
        assert_same(gpu, Prim::Fused(Fused::Attention { scale: Float(0.7) }), &operands[..rng.usize(3..=4)]);
    });
}

#[test]
fn recurrence() {
    with_each_tuning(10, |gpu, rng| {
        let [time, batch] = [(); 2].map(|()| rng.usize(1..5));
        let units = size(rng);
        let (cell, gates, last) = match rng.usize(..3) {
            0 => (Cell::Lstm { clip: Float(rng.choice([0.0, 0.4]).unwrap()) }, 4, vec![batch, units]),
            kind => (Cell::Gru { resets_after: kind == 1 }, 3, vec![units]),
        };
        let shapes = [vec![time, batch, gates * units], vec![units, gates * units], vec![batch, units], last];
        assert_same(gpu, Prim::Fused(Fused::Recurrence(cell)), &shapes.map(|shape| random(rng, &shape)));
    });
}

#[test]
fn top_k() {
    with_each_tuning(10, |gpu, rng| {
        let length = rng.choice([1, 5, 64, 65, 300, 2049]).unwrap();
        let dtype = rng.choice([DType::F32, DType::I64]).unwrap();
        // So few values make many ties.
        assert_same(gpu, TopK { k: rng.usize(1..=length).into() }, &[integers(rng, dtype, &[3, length], 40)]);
    });
}

#[test]
fn scatter() {
    with_each_tuning(10, |gpu, rng| {
        let rows = size(rng);
        let count = size(rng);
        let inner = size(rng);
        let picks: Vec<i32> = (0..count).map(|_| rng.i32(0..rows as i32)).collect();
        let mut pairs: Vec<[i32; 2]> = picks.iter().zip(0..).map(|(&row, update)| [row, update]).collect();
        pairs.sort_unstable();
        let op = Scatter { combine: rng.choice([None, Some(Reduction::Sum), Some(Reduction::Max)]).unwrap() }.into();
        let mut x =
            [random(rng, &[rows, inner]), Tensor::new(&[count, 1], picks).unwrap(), random(rng, &[count, inner])];
        let expected = [cpu::eval(&op, &x).unwrap()];
        x[1] = Tensor::new(&[count, 2], pairs.into_flattened()).unwrap();
        assert_gives(gpu, &Task::Op(op), &x, &expected, 2e-5);
    });
}

#[test]
fn histogram() {
    with_each_tuning(6, |gpu, rng| {
        let shape = [size(rng), size(rng), 5];
        let operands = [integers(rng, DType::F32, &shape, 40), Tensor::new(&[2], vec![-30.0f32, 0.25]).unwrap()];
        assert_same(gpu, Prim::Fused(Fused::Histogram { bins: size(rng) }), &operands);
    });
}

#[test]
fn elementwise() {
    with_each_tuning(12, |gpu, rng| {
        let shape = [2, size(rng), size(rng)];
        let other = shape.map(|length| rng.choice([1, length]).unwrap());
        let dtype = rng.choice([DType::I8, DType::U8, DType::I16, DType::U16]).unwrap();
        let [q, zero] = [shape, other].map(|shape| integers(rng, dtype, &shape, 200));
        let scale =
            Tensor::from_floats(DType::F32, &other, (0..zero.count()).map(|at| 0.5f64.powi(at as i32 % 9))).unwrap();
        let bits = 8 * dtype.size();
        assert_same(gpu, Quantize { bits }, &[random(rng, &shape), scale.clone(), zero.clone()]);
        assert_same(gpu, Dequantize { bits }, &[q.clone(), scale.clone(), zero.clone()]);
        assert_same(gpu, rng.choice([Binary::Mul, Binary::Sub, Binary::Max, Binary::Less]).unwrap(), &[q, zero]);
        assert_same(gpu, Binary::PRelu, &[random(rng, &shape), scale]);
        let wide = Tensor::from_floats(
            DType::F32,
            &shape,
            (0..shape.iter().product()).map(|_| (rng.f64() * 30.0 - 20.0).exp()),
        );
        let op = Cast { to: rng.choice([DType::F16, DType::BF16]).unwrap() }.into();
        let wide = [wide.unwrap()];
        let rounded = cpu::eval(&op, &wide).unwrap();
        assert_gives(gpu, &Task::Op(op), &wide, &[rounded], 0.0);
    });
}

#[test]
fn movement() {
    with_each_tuning(12, |gpu, rng| {
        let shape = [size(rng).max(4), 5, size(rng).max(4)];
        let mode = rng
            .choice([PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap])
            .unwrap();
        let pads = (0..3).map(|_| if rng.bool() { (rng.i64(0..4), rng.i64(0..4)) } else { (0, 0) });
        let pads = pads.map(|(before, after)| (before.into(), after.into())).collect();
        let operands = [random(rng, &shape), random(rng, &[])];
        assert_same(gpu, Pad { pads, mode }, &operands[..1 + usize::from(mode == PadMode::Constant)]);
        assert_same(gpu, Concat { axis: rng.usize(..3) }, &[(); 3].map(|()| random(rng, &shape)));
        assert_same(gpu, Reshape { dims: vec![(shape[0] * 5).into(), shape[2].into()] }, &operands[..1]);
        assert_same(gpu, Gather { axis: 1, wraps: true }, &[random(rng, &shape), integers(rng, DType::I64, &[7], 4)]);
    });
}

#[test]
fn rows() {
    with_each_tuning(12, |gpu, rng| {
        let rows = rng.usize(1..9);
        let length = rng.choice([1, 7, 64, 301, 5000]).unwrap();
        let operands = [random(rng, &[rows, 2, length]), random(rng, &[length]), random(rng, &[length])];
        assert_same(gpu, LayerNorm { epsilon: Float(1e-3) }, &operands);
        assert_same(gpu, Softmax { log: rng.bool() }, &operands[..1]);
        let kind = rng.choice([Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min]).unwrap();
        assert_same(gpu, Reduce { kind, axes: rng.choice([vec![2], vec![0, 2], vec![1]]).unwrap() }, &operands[..1]);
        assert_same(
            gpu,
            ArgReduce { largest: rng.bool(), axis: 2, dtype: DType::I64, nan: NanOrder::Wins },
            &operands[..1],
        );
        let whole = [integers(rng, DType::I32, &[rows, length], 1000)];
        assert_same(gpu, Reduce { kind: Reduction::Sum, axes: vec![1] }, &whole);
        assert_same(gpu, CumSum { axis: 1, exclusive: rng.bool(), reverse: rng.bool() }, &whole);
    });
}

#[test]
fn more_workgroups_than_one_dimension_holds() {
    with_each_tuning(1, |gpu, rng| assert_same(gpu, Binary::Add, &[random(rng, &[2051, 1]), random(rng, &[1, 2049])]));
}

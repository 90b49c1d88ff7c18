//! Makes random operands, runs a task on the GPU, and compares its results with the CPU's.

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_cpu as cpu;
use tensorlathe_gpu::{Gpu, Tuning};
use tensorlathe_ir::prim::{Concat, Prim, Slice, SliceAxis, Transpose, inverse};
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::{Accelerator, ConcreteType, DeviceTensor, Launch, Task};

/// The error allowed to `float32` arithmetic in another order, as a share of the largest result.
pub const TOLERANCE: f64 = 2e-5;

/// Calls `case` so many times with each tuning, on the same random numbers for both.
pub fn with_each_tuning(rounds: usize, case: impl Fn(&Gpu, &mut Rng)) {
    for tuning in [Tuning::Software, Tuning::Hardware] {
        let gpu = block_on(Gpu::open_with(Some(tuning))).unwrap();
        let mut rng = Rng::with_seed(1);
        for _ in 0..rounds {
            case(&gpu, &mut rng);
        }
    }
}

/// The sizes lie on both sides of the kernels' vector widths and tiles.
pub fn random_size(rng: &mut Rng) -> usize {
    rng.choice([1, 3, 4, 8, 16, 19, 36, 67]).unwrap()
}

/// The values lie between -1 and 1.
pub fn random_floats(rng: &mut Rng, shape: &[usize]) -> Tensor {
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect();
    Tensor::new(shape, values).unwrap()
}

pub fn random_integers(rng: &mut Rng, dtype: DType, shape: &[usize], largest: i64) -> Tensor {
    let values = (0..shape.iter().product()).map(|_| rng.i64(-largest..=largest)).collect();
    Tensor::from_ints(dtype, shape, values).unwrap()
}

pub fn form_of(tensor: &Tensor) -> ConcreteType {
    (tensor.dtype(), tensor.shape().to_vec())
}

pub fn launch(gpu: &Gpu, task: &Task, operands: &[DeviceTensor], results: &[ConcreteType]) -> Vec<DeviceTensor> {
    match block_on(gpu.launch(task, operands, results)).unwrap() {
        Launch::Queued(results) => results,
        Launch::Declined => panic!("{task:?} was declined for {results:?}"),
        Launch::Refused(message) => panic!("{task:?} was refused: {message}"),
    }
}

/// Puts a tensor on the device, about every other time as a view.
pub fn upload_in_random_layout(gpu: &Gpu, rng: &mut Rng, x: &Tensor) -> DeviceTensor {
    let rank = x.shape().len();
    let (stored, restoring_op) = match rng.usize(..4) {
        0 if rank > 1 => stored_transposed(rng, x),
        1 if rank > 0 => stored_between_copies(rng, x),
        _ => return gpu.upload(x).unwrap(),
    };
    launch(gpu, &Task::Op(restoring_op), &[gpu.upload(&stored).unwrap()], &[form_of(x)]).remove(0)
}

/// A transposed tensor, and the transpose that makes `x` of it.
fn stored_transposed(rng: &mut Rng, x: &Tensor) -> (Tensor, Prim) {
    let mut perm: Vec<usize> = (0..x.shape().len()).collect();
    rng.shuffle(&mut perm);
    let stored = cpu::eval(&Transpose { perm: inverse(&perm) }.into(), std::slice::from_ref(x)).unwrap();
    (stored, Transpose { perm }.into())
}

/// Three copies of `x` along one axis, and the slice that takes the middle one.
fn stored_between_copies(rng: &mut Rng, x: &Tensor) -> (Tensor, Prim) {
    let axis = rng.usize(..x.shape().len());
    let stored = cpu::eval(&Concat { axis }.into(), &[x.clone(), x.clone(), x.clone()]).unwrap();
    let dims = x.ty().dims;
    let mut axes: Vec<_> = dims.iter().map(SliceAxis::whole).collect();
    axes[axis].start = dims[axis].clone();
    (stored, Slice { axes }.into())
}

/// Floats may differ by `tolerance` times the largest expected magnitude, or times 1 if that is more. Others must be
/// equal.
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64, label: &str) {
    assert_eq!(actual.ty(), expected.ty(), "{label}");
    let expected_values = expected.to_floats();
    let largest = expected_values.iter().map(|value| value.abs()).fold(1.0, f64::max);
    let allowed_error = if expected.dtype().is_float() { tolerance * largest } else { 0.0 };
    for (actual, expected) in actual.to_floats().iter().zip(&expected_values) {
        assert!((actual - expected).abs() <= allowed_error, "{label}");
    }
}

pub fn assert_gives(gpu: &Gpu, task: &Task, operands: &[Tensor], expected: &[Tensor], tolerance: f64) {
    let label = format!("{task:?} on {:?}", operands.iter().map(Tensor::shape).collect::<Vec<_>>());
    let rng = &mut Rng::with_seed(expected[0].count() as u64);
    let uploaded: Vec<_> = operands.iter().map(|operand| upload_in_random_layout(gpu, rng, operand)).collect();
    let forms: Vec<_> = expected.iter().map(form_of).collect();
    let results = block_on(gpu.download(&launch(gpu, task, &uploaded, &forms))).expect(&label);
    for (actual, expected) in results.iter().zip(expected) {
        assert_close(actual, expected, tolerance, &label);
    }
}

pub fn assert_same_as_cpu(gpu: &Gpu, op: impl Into<Prim>, operands: &[Tensor]) {
    let op = op.into();
    let types: Vec<_> = operands.iter().map(Tensor::ty).collect();
    let forms = cpu::concrete_results(&op, &types).unwrap();
    let task = Task::Op(op);
    let expected = cpu::run_task(&task, operands, None, &forms).unwrap();
    assert_gives(gpu, &task, operands, &expected, TOLERANCE);
}

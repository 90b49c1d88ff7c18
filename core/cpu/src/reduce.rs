//! Reductions, scans and normalisation.

use tensorlathe_ir::prim::{ArgReduce, CumSum, NanOrder, Reduce, Reduction};
use tensorlathe_ir::{DType, Result, Tensor};

use crate::elementwise::exact_ints;
use crate::math::{self, total};
use crate::simd::{Kernel, Lanes, dispatch};
use crate::threads::each_part;
use crate::{around, reduction_stages};

/// Roughly what one element costs, in multiply-adds. That decides how many threads are worth waking.
const SOFTMAX_WORK: usize = 30;
const LAYER_NORM_WORK: usize = 10;

/// Reduces the middle axis of each stage's `[outer, length, inner]`, one stage after another.
fn fold_stages<T: Copy>(mut values: Vec<T>, stages: &[[usize; 3]], start: T, combine: impl Fn(T, T) -> T) -> Vec<T> {
    for &[outer, length, inner] in stages {
        let mut out = vec![start; outer * inner];
        for (block, out) in values.chunks((length * inner).max(1)).zip(out.chunks_mut(inner.max(1))) {
            for row in block.chunks(inner) {
                out.iter_mut().zip(row).for_each(|(partial, &x)| *partial = combine(*partial, x));
            }
        }
        values = out;
    }
    values
}

pub fn reduce(op: &Reduce, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let stages = reduction_stages(x.shape(), &op.axes);
    let divisor = if op.kind == Reduction::Mean { op.axes.iter().map(|&axis| x.shape()[axis]).product() } else { 1 };
    if x.dtype().is_float() {
        let reduced = reduce_floats(op.kind, x, &stages);
        Tensor::from_floats(x.dtype(), shape, reduced.into_iter().map(|x| x / divisor as f64))
    } else {
        let reduced = reduce_integers(op.kind, x, &stages);
        Tensor::from_ints(x.dtype(), shape, reduced.into_iter().map(|x| (x / divisor.max(1) as i128) as i64).collect())
    }
}

/// For a mean, this gives the sum. `Max` and `Min` keep NaN.
fn reduce_floats(kind: Reduction, x: &Tensor, stages: &[[usize; 3]]) -> Vec<f64> {
    let values = x.to_floats();
    match kind {
        Reduction::Sum | Reduction::Mean => fold_stages(values, stages, 0.0, |a, b| a + b),
        Reduction::Prod => fold_stages(values, stages, 1.0, |a, b| a * b),
        Reduction::Max => {
            fold_stages(values, stages, f64::NEG_INFINITY, |a, b| if a > b || a.is_nan() { a } else { b })
        }
        Reduction::Min => fold_stages(values, stages, f64::INFINITY, |a, b| if a < b || a.is_nan() { a } else { b }),
    }
}

/// For a mean, this gives the sum.
fn reduce_integers(kind: Reduction, x: &Tensor, stages: &[[usize; 3]]) -> Vec<i128> {
    let bits = 8 * x.dtype().size();
    let (least, greatest) = match x.dtype() {
        DType::Bool => (0, 1),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => (0, (1 << bits) - 1),
        _ => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
    };
    let (identity, combine): (i128, fn(i128, i128) -> i128) = match kind {
        Reduction::Sum | Reduction::Mean => (0, i128::wrapping_add),
        Reduction::Prod => (1, i128::wrapping_mul),
        Reduction::Max => (least, i128::max),
        Reduction::Min => (greatest, i128::min),
    };
    fold_stages(exact_ints(x).collect(), stages, identity, combine)
}

pub fn arg_reduce(op: &ArgReduce, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    /// For each lane along the middle axis, the position of the first element that no later one beats.
    fn positions<T: Copy>(values: &[T], [outer, length, inner]: [usize; 3], beats: impl Fn(T, T) -> bool) -> Vec<i64> {
        let best = |lane: usize| {
            let value = |position: usize| values[(lane / inner * length + position) * inner + lane % inner];
            (1..length).fold(0, |best, position| if beats(value(position), value(best)) { position } else { best })
                as i64
        };
        (0..outer * inner).map(best).collect()
    }
    let blocks = around(x.shape(), op.axis..op.axis + 1);
    if !x.dtype().is_float() {
        let beats = |a: i128, b: i128| if op.largest { a > b } else { a < b };
        return Tensor::from_ints(op.dtype, shape, positions(&exact_ints(x).collect::<Vec<_>>(), blocks, beats));
    }
    // Negated, the smallest element is the largest, so one comparison serves both searches.
    let scores: Vec<f64> = x.to_floats().into_iter().map(|x| if op.largest { x } else { -x }).collect();
    let (lowest, _) = x.dtype().range();
    let beats = |a: f64, b: f64| match op.nan {
        NanOrder::Wins => a > b || (a.is_nan() && !b.is_nan()),
        NanOrder::Loses => a > b.max(lowest),
        NanOrder::Unordered | NanOrder::Unspecified => a > b,
    };
    Tensor::from_ints(op.dtype, shape, positions(&scores, blocks, beats))
}

pub fn cumsum(op: &CumSum, x: &Tensor) -> Result<Tensor> {
    fn scan<T: Copy + Default>(op: &CumSum, shape: &[usize], mut values: Vec<T>, add: fn(T, T) -> T) -> Vec<T> {
        let [outer, length, inner] = around(shape, op.axis..op.axis + 1);
        for lane in 0..outer * inner {
            let mut sum = T::default();
            for step in 0..length {
                let position = if op.reverse { length - 1 - step } else { step };
                let slot = &mut values[(lane / inner * length + position) * inner + lane % inner];
                let next = add(sum, *slot);
                *slot = if op.exclusive { sum } else { next };
                sum = next;
            }
        }
        values
    }
    if x.dtype().is_float() {
        Tensor::from_floats(x.dtype(), x.shape(), scan(op, x.shape(), x.to_floats(), |a, b| a + b).into_iter())
    } else {
        Tensor::from_ints(x.dtype(), x.shape(), scan(op, x.shape(), x.to_ints(), i64::wrapping_add))
    }
}

/// Calls `fill` with each row along the last axis, and the same row of the result. An element costs `work`.
fn each_row(x: &Tensor, work: usize, fill: impl Fn(&[f32], &mut [f32]) + Sync) -> Vec<f32> {
    let mut out = vec![0.0; x.count()];
    let length = x.shape()[x.shape().len() - 1];
    each_part(&mut out, length, work, |first, out| {
        x.words()[first * length..].chunks(length).zip(out.chunks_mut(length)).for_each(|(row, out)| fill(row, out));
    });
    out
}

pub fn softmax(x: &Tensor, log: bool) -> Vec<f32> {
    each_row(x, SOFTMAX_WORK, |row, out| softmax_row(row, out, log))
}

/// Writes the softmax of `row` to `out`, or with `log` its logarithm.
pub fn softmax_row(row: &[f32], out: &mut [f32], log: bool) {
    // The largest element is subtracted first, so that no exponential overflows. It is sought in eight lanes at once.
    let larger = |a: f32, &b: &f32| if b > a { b } else { a };
    let (whole, rest) = row.as_chunks::<8>();
    let mut lanes = [f32::NEG_INFINITY; 8];
    whole.iter().for_each(|eight| (0..8).for_each(|lane| lanes[lane] = larger(lanes[lane], &eight[lane])));
    let largest = lanes.iter().chain(rest).fold(f32::NEG_INFINITY, larger);
    math::exp_shifted(row, out, largest);
    if log {
        // The largest element's share, 1, is left out of the sum, whose rounding would swallow tiny shares.
        if let Some(position) = row.iter().position(|&x| x == largest) {
            out[position] -= 1.0;
        }
        let log_sum = libm::log1pf(total(out, |x| x));
        out.iter_mut().zip(row).for_each(|(out, x)| *out = x - largest - log_sum);
    } else {
        let factor = 1.0 / total(out, |x| x);
        out.iter_mut().for_each(|x| *x *= factor);
    }
}

/// The operands are the data, the scale and the bias.
pub fn layer_norm(operands: &[Tensor], epsilon: f32) -> Vec<f32> {
    let scale = operands[1].words::<f32>();
    let bias = operands[2].words::<f32>();
    each_row(&operands[0], LAYER_NORM_WORK, |row, out| dispatch(Normalizing { row, scale, bias, epsilon, out }))
}

/// The layer norm of one row.
struct Normalizing<'a> {
    row: &'a [f32],
    scale: &'a [f32],
    bias: &'a [f32],
    epsilon: f32,
    out: &'a mut [f32],
}

impl Kernel for Normalizing<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes, const ROWS: usize>(self) {
        let Self { row, scale, bias, epsilon, out } = self;
        let mean = mean_of::<L>(row, None);
        let factor = 1.0 / (mean_of::<L>(row, Some(mean)) + epsilon).sqrt();
        let terms = row.iter().zip(scale.iter().zip(bias));
        for (out, (x, (scale, bias))) in out.iter_mut().zip(terms) {
            *out = (x - mean) * factor * scale + bias;
        }
    }
}

/// The mean of a row, or of its squared distances from a centre. Short runs are summed in lanes, and those sums in `f64`.
#[inline(always)]
fn mean_of<L: Lanes>(row: &[f32], centre: Option<f32>) -> f32 {
    let mut total = 0.0;
    for run in row.chunks(32 * L::WIDTH) {
        let vectors = run.chunks_exact(L::WIDTH);
        let rest = vectors.remainder().iter().map(|&x| centre.map_or(x, |centre| (x - centre) * (x - centre)));
        let mut sums = L::splat(0.0);
        for x in vectors {
            sums = match centre {
                Some(centre) => {
                    let distance = L::load(x).sub(L::splat(centre));
                    sums.add_product(distance, distance)
                }
                None => sums.add(L::load(x)),
            };
        }
        total += f64::from(sums.sum()) + rest.map(f64::from).sum::<f64>();
    }
    (total / row.len() as f64) as f32
}

//! Kernels that sort, select or place elements by their values.

use std::cmp::Ordering;
use std::collections::HashMap;

use tensorlathe_ir::prim::{GatherNd, Prim, Random, Reduction, Scatter};
use tensorlathe_ir::{DType, Dim, Result, Tensor};

use crate::elementwise::exact_ints;
use crate::gather_rows;

/// Runs an op whose results are several, or of a length that only running it tells. Gives `None` for any other op.
pub fn search(op: &Prim, operands: &[Tensor]) -> Option<Result<Vec<Tensor>>> {
    let as_count = |size: &Dim| size.known().map_or(0, |size| size.clamp(0, i32::MAX.into()) as usize);
    Some(match op {
        Prim::NonZero(_) => non_zero(&operands[0]),
        Prim::TopK(op) => top_k(&operands[0], as_count(&op.k)),
        Prim::Unique(_) => unique(&operands[0]),
        Prim::Suppress(op) => suppress(operands, as_count(&op.most)),
        _ => return None,
    })
}

fn non_zero(x: &Tensor) -> Result<Vec<Tensor>> {
    let rank = x.shape().len();
    let mut coordinates = Vec::new();
    for mut position in (0..x.count()).filter(|&position| x.bytes()[position] != 0) {
        coordinates.resize(coordinates.len() + rank, 0);
        for (coordinate, length) in coordinates.iter_mut().rev().zip(x.shape().iter().rev()) {
            *coordinate = (position % length) as i64;
            position /= length;
        }
    }
    Ok(vec![Tensor::new(&[coordinates.len() / rank, rank], coordinates)?])
}

/// The elements at `positions`, as a tensor of `shape`.
fn elements(x: &Tensor, positions: impl Iterator<Item = usize>, shape: &[usize]) -> Result<Tensor> {
    let size = x.dtype().size();
    let bytes: Vec<u8> = positions.flat_map(|position| &x.bytes()[position * size..][..size]).copied().collect();
    Tensor::from_bytes(x.dtype(), shape, bytes)
}

/// Integers that order as the elements do. The two zeros are equal.
fn keys(x: &Tensor) -> Vec<i128> {
    if !x.dtype().is_float() {
        return exact_ints(x).collect();
    }
    let key = |x: f64| i128::from(x.abs().to_bits()) * if x < 0.0 { -1 } else { 1 };
    x.to_floats().into_iter().map(key).collect()
}

fn top_k(x: &Tensor, k: usize) -> Result<Vec<Tensor>> {
    let keys = keys(x);
    let mut shape = x.shape().to_vec();
    let length = std::mem::replace(&mut shape[x.shape().len() - 1], k).max(1);
    let mut best = Vec::new();
    for first in (0..keys.len()).step_by(length) {
        let mut row: Vec<usize> = (first..first + length).collect();
        row.sort_by_key(|&position| std::cmp::Reverse(keys[position]));
        best.extend_from_slice(&row[..k]);
    }
    let positions = best.iter().map(|position| (position % length) as i32).collect();
    Ok(vec![elements(x, best.iter().copied(), &shape)?, Tensor::new(&shape, positions)?])
}

fn unique(x: &Tensor) -> Result<Vec<Tensor>> {
    let mut index_of_key = HashMap::new();
    let mut first_positions = Vec::new();
    let mut indices = Vec::with_capacity(x.count());
    for (position, key) in keys(x).into_iter().enumerate() {
        let index = index_of_key.entry(key).or_insert_with(|| {
            first_positions.push(position);
            first_positions.len() as i32 - 1
        });
        indices.push(*index);
    }
    let distinct = elements(x, first_positions.iter().copied(), &[first_positions.len()])?;
    Ok(vec![distinct, Tensor::new(x.shape(), indices)?])
}

/// Greedy non-maximum suppression: from the best score down, a box is kept unless a kept one overlaps it too much.
fn suppress(operands: &[Tensor], most: usize) -> Result<Vec<Tensor>> {
    let boxes = operands[0].words::<[f32; 4]>();
    let scores = operands[1].words::<f32>();
    let overlap_threshold = operands[2].words::<f32>()[0];
    let score_threshold = operands[3].words::<f32>()[0];
    let mut candidates: Vec<usize> = (0..scores.len()).filter(|&index| scores[index] > score_threshold).collect();
    candidates.sort_by(|&a, &b| scores[b].partial_cmp(&scores[a]).unwrap_or(Ordering::Equal));
    let mut kept: Vec<i32> = Vec::new();
    for candidate in candidates {
        let suppresses =
            |&better: &i32| intersection_over_union(boxes[candidate], boxes[better as usize]) > overlap_threshold;
        if kept.len() < most && !kept.iter().any(suppresses) {
            kept.push(candidate as i32);
        }
    }
    Ok(vec![Tensor::new(&[kept.len()], kept)?])
}

/// Each box is given by any two opposite corners.
#[inline]
fn intersection_over_union(a: [f32; 4], b: [f32; 4]) -> f32 {
    let ordered = |[y1, x1, y2, x2]: [f32; 4]| [y1.min(y2), x1.min(x2), y1.max(y2), x1.max(x2)];
    let area = |[top, left, bottom, right]: [f32; 4]| (bottom - top).max(0.0) * (right - left).max(0.0);
    let a = ordered(a);
    let b = ordered(b);
    let intersection = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if intersection > 0.0 { intersection / (area(a) + area(b) - intersection) } else { 0.0 }
}

pub fn scatter(op: &Scatter, operands: &[Tensor]) -> Result<Tensor> {
    /// Combines each run of `inner` updates with the row of `x` that `rows` names for it.
    fn apply<T: Copy>(mut x: Vec<T>, updates: &[T], rows: &[usize], inner: usize, combine: fn(T, T) -> T) -> Vec<T> {
        for (&row, updates) in rows.iter().zip(updates.chunks(inner.max(1))) {
            x[row * inner..].iter_mut().zip(updates).for_each(|(old, &new)| *old = combine(*old, new));
        }
        x
    }
    let x = &operands[0];
    let updates = &operands[2];
    let dtype = x.dtype();
    let ([_, _, inner], rows) = gather_rows(&GatherNd {}.into(), x.shape(), &operands[1])?;
    let Some(kind) = op.combine else {
        // Replacing needs no arithmetic, so it is done on bytes, whatever the type.
        let bytes = apply(x.bytes().to_vec(), updates.bytes(), &rows, inner * dtype.size(), |_, new| new);
        return Tensor::from_bytes(dtype, x.shape(), bytes);
    };
    if dtype.is_float() {
        let combine: fn(f64, f64) -> f64 = match kind {
            Reduction::Sum | Reduction::Mean => |a, b| a + b,
            Reduction::Prod => |a, b| a * b,
            Reduction::Max => |a, b| if a > b || a.is_nan() { a } else { b },
            Reduction::Min => |a, b| if a < b || a.is_nan() { a } else { b },
        };
        let values = apply(x.to_floats(), &updates.to_floats(), &rows, inner, combine);
        return Tensor::from_floats(dtype, x.shape(), values.into_iter());
    }
    let combine = match kind {
        Reduction::Sum | Reduction::Mean => i128::wrapping_add,
        Reduction::Prod => i128::wrapping_mul,
        Reduction::Max => i128::max,
        Reduction::Min => i128::min,
    };
    let values = apply(exact_ints(x).collect(), &exact_ints(updates).collect::<Vec<_>>(), &rows, inner, combine);
    Tensor::from_ints(dtype, x.shape(), values.into_iter().map(|n| n as i64).collect())
}

/// Draws `float32` noise, normal or uniform.
pub fn random(op: &Random, shape: &[usize], rng: &mut fastrand::Rng) -> Result<Tensor> {
    let mut draw = || {
        if op.normal {
            // The Box-Muller transform.
            let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
            let angle = std::f64::consts::TAU * rng.f64();
            radius * angle.cos()
        } else {
            rng.f32().into()
        }
    };
    Tensor::from_floats(DType::F32, shape, (0..shape.iter().product()).map(|_| draw()))
}

/// Counts the elements other than zero. Those outside the range count for the first or the last bin.
pub fn histogram(operands: &[Tensor], bins: usize) -> Result<Tensor> {
    let &[low, bins_per_unit] = operands[1].words::<f32>() else { bail!("needs its bins") };
    let mut counts = vec![0i32; bins];
    for x in operands[0].words::<f32>().iter().filter(|x| **x != 0.0) {
        counts[(((x - low) * bins_per_unit) as usize).min(bins - 1)] += 1;
    }
    Tensor::new(&[bins], counts)
}

//! Pairs the weights of two models by their values.
//!
//! No seeded input looks up every row of a table, or wakes every unit behind a ReLU. A fault in such a weight shows in
//! no tensor, but it does show here. Folding a batch norm scales each output channel, so kernels may differ by that.

use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Graph, Result, Tensor};

use super::recording::picked;
use super::replay::is_linear;

/// Weights are first compared at this many rows, in each of this many columns.
const SAMPLED: usize = 12;
/// A weight with no exact copy is compared with this many of its size, around its place in the order.
const MOST_CANDIDATES: usize = 48;
/// Two weights are meant to be the same if this share of their elements is.
const MOSTLY: f64 = 0.7;
/// Masks hold anything from this to infinity, to the same end.
const MASK: f64 = 1e4;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It is multiplied with, by a convolution or a matmul.
    Kernel,
    /// A run takes only some of its elements.
    Table,
    Other,
}

pub struct Weight {
    pub constant: Constant,
    pub role: Role,
    /// The nodes that use it.
    pub users: Vec<Arc<str>>,
    /// Whether the other model has it too.
    pub is_shared: bool,
}

/// A weight that the second model has with a few elements changed.
pub struct Altered {
    /// A node that uses it, in each model.
    pub nodes: [Arc<str>; 2],
    pub changed: usize,
    /// The second model's weight, and what it would be without the change.
    pub repair: (Constant, Tensor),
}

fn collect(graph: &Graph, places: &mut HashMap<Constant, usize>, weights: &mut Vec<Weight>) {
    for node in graph.nodes() {
        let regions = node.op.regions();
        regions.iter().for_each(|region| collect(region, places, weights));
        for (position, &operand) in node.operands.iter().enumerate().filter(|_| regions.is_empty()) {
            let role = match node.op {
                _ if is_linear(&node.op) && position < 2 => Role::Kernel,
                Prim::Gather(_) | Prim::GatherNd(_) | Prim::Slice(_) if position == 0 => Role::Table,
                _ => Role::Other,
            };
            let is_weight = |constant: &&Constant| {
                constant.count() > 1
                    && constant.splat_element().is_none()
                    && (constant.dtype().is_float() || role != Role::Other)
            };
            let Some(constant) = graph.constant(operand).filter(is_weight) else { continue };
            let place = *places.entry(constant.clone()).or_insert(weights.len());
            if place == weights.len() {
                weights.push(Weight { constant: constant.clone(), role, users: vec![], is_shared: false });
            }
            weights[place].users.push(node.origin.clone());
        }
    }
}

/// A weight as a matrix. Each column may have a scale of its own, if there are enough rows to tell it.
struct Matrix {
    values: Vec<f64>,
    columns: usize,
    is_scalable: bool,
    dtype: DType,
    role: Role,
}

/// How a weight of the second model compares with one of the first.
struct Likeness {
    /// The share of the elements that matter which are the same.
    share: f64,
    /// The positions of those that differ, and what they should be.
    changes: Vec<(usize, f64)>,
}

impl Weight {
    fn columns(&self) -> usize {
        let last_axis = self.constant.shape().last().filter(|_| self.role == Role::Kernel);
        last_axis.copied().unwrap_or(1)
    }

    fn matrix(&self, mut values: Vec<f64>, columns: usize) -> Matrix {
        if self.constant.dtype().is_float() && self.role != Role::Kernel {
            values.iter_mut().for_each(|value| *value = value.clamp(-MASK, MASK));
        }
        let is_scalable = self.role == Role::Kernel && values.len() >= 3 * columns;
        Matrix { values, columns, is_scalable, dtype: self.constant.dtype(), role: self.role }
    }

    fn sample(&self) -> Result<Matrix> {
        let columns = self.columns();
        let rows = self.constant.count() as usize / columns;
        let sampled_columns = columns.min(SAMPLED);
        let sampled_rows = rows.min(SAMPLED * SAMPLED / sampled_columns);
        let spread =
            |count: usize, among: usize| (0..count as u64).map(move |at| (at * among as u64 / count as u64) as usize);
        let row = |row: usize| spread(sampled_columns, columns).map(move |column| row * columns + column);
        let values = picked(&self.constant.tensor()?, spread(sampled_rows, rows).flat_map(row).collect())?;
        Ok(self.matrix(values, sampled_columns))
    }

    fn likeness(&self, other: &Weight, rounding: f64) -> Result<Likeness> {
        let ours = self.constant.tensor()?;
        let theirs = other.constant.tensor()?;
        if ours.dtype() == theirs.dtype() && ours.bytes() == theirs.bytes() {
            return Ok(Likeness { share: 1.0, changes: vec![] });
        }
        let columns = self.columns();
        Ok(self.matrix(ours.to_floats(), columns).likeness(&other.matrix(theirs.to_floats(), columns), rounding))
    }
}

impl Matrix {
    /// What most elements of a column have been multiplied by in `other`.
    fn factor(&self, other: &Matrix, column: usize) -> f64 {
        let places = (column..self.values.len()).step_by(self.columns).filter(|&at| self.values[at].abs() > 1e-30);
        let mut ratios: Vec<f64> = places.take(7).map(|at| other.values[at] / self.values[at]).collect();
        ratios.sort_by(f64::total_cmp);
        ratios.get(ratios.len() / 2).copied().unwrap_or(1.0)
    }

    fn bounds(&self) -> (f64, f64) {
        self.values.iter().fold((f64::MAX, f64::MIN), |(least, most), &value| (least.min(value), most.max(value)))
    }

    /// The scale and the offset that give `other`'s values, if one of two tables holds bytes that stand for
    /// the other's.
    fn decoding(&self, other: &Matrix) -> (f64, f64) {
        let has_bytes = self.dtype.size() == 1 || other.dtype.size() == 1;
        if self.role != Role::Table || self.dtype == other.dtype || !has_bytes {
            return (1.0, 0.0);
        }
        let (least, most) = self.bounds();
        let (other_least, other_most) = other.bounds();
        let scale = if most > least { (other_most - other_least) / (most - least) } else { 1.0 };
        (scale, other_least - scale * least)
    }

    fn likeness(&self, other: &Matrix, rounding: f64) -> Likeness {
        let (scale, offset) = self.decoding(other);
        let factor = |column: usize| if self.is_scalable { self.factor(other, column) } else { scale };
        let factors: Vec<f64> = (0..self.columns).map(factor).collect();
        let finite = other.values.iter().filter(|value| value.is_finite());
        let tolerance = rounding * finite.fold(0.0, |largest, value| value.abs().max(largest));
        let mut changes = Vec::new();
        let mut same = 0usize;
        for (at, (&value, &actual)) in self.values.iter().zip(&other.values).enumerate() {
            let expected = value * factors[at % self.columns] + offset;
            if (expected - actual).abs() <= tolerance || expected == actual || (value.is_nan() && actual.is_nan()) {
                // Any two weights that are mostly zeros have those in common.
                same += usize::from(actual.abs() > 4.0 * tolerance);
            } else {
                changes.push((at, expected));
            }
        }
        Likeness { share: same as f64 / (same + changes.len()).max(1) as f64, changes }
    }
}

/// The first model's weights, and those of them that the second has altered.
pub fn compare(graphs: [&Graph; 2], rounding: f64) -> Result<(Vec<Weight>, Vec<Altered>)> {
    let [mut ours, mut theirs] = graphs.map(|graph| {
        let mut weights = Vec::new();
        collect(graph, &mut HashMap::new(), &mut weights);
        weights
    });
    let size = |weight: &Weight| (weight.constant.count(), weight.columns());
    let bits = |sample: &Matrix| sample.values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
    let samples = theirs.iter().map(Weight::sample).collect::<Result<Vec<_>>>()?;
    let mut by_size = HashMap::<_, Vec<usize>>::new();
    let mut by_sample = HashMap::<_, Vec<usize>>::new();
    for (at, weight) in theirs.iter().enumerate() {
        by_size.entry(size(weight)).or_default().push(at);
        by_sample.entry((size(weight), bits(&samples[at]))).or_default().push(at);
    }

    let mut near_misses = Vec::new();
    let weight_count = ours.len();
    for (place, weight) in ours.iter_mut().enumerate() {
        let Some(alike) = by_size.get(&size(weight)) else { continue };
        let sample = weight.sample()?;
        let candidates = by_sample.get(&(size(weight), bits(&sample))).cloned().unwrap_or_else(|| {
            let begin = (place * alike.len() / weight_count).saturating_sub(MOST_CANDIDATES / 2);
            let window = alike.iter().skip(begin.min(alike.len().saturating_sub(MOST_CANDIDATES)));
            let is_alike = |&at: &usize| sample.likeness(&samples[at], rounding).share >= MOSTLY;
            window.take(MOST_CANDIDATES).copied().filter(is_alike).collect()
        });
        let mut near_miss = None;
        for at in candidates.into_iter().take(MOST_CANDIDATES) {
            let likeness = weight.likeness(&theirs[at], rounding)?;
            if likeness.changes.is_empty() {
                weight.is_shared = true;
                theirs[at].is_shared = true;
                break;
            }
            near_miss = near_miss.or((likeness.share >= MOSTLY).then_some((place, at, likeness.changes)));
        }
        near_misses.extend(near_miss.filter(|_| !weight.is_shared));
    }

    let mut altered = Vec::new();
    for (place, at, changes) in near_misses.into_iter().filter(|&(_, at, _)| !theirs[at].is_shared) {
        let constant = &theirs[at].constant;
        let mut values = constant.tensor()?.to_floats();
        changes.iter().for_each(|&(position, expected)| values[position] = expected);
        let repaired = Tensor::from_floats(constant.dtype(), constant.shape(), values.into_iter())?;
        let nodes = [ours[place].users[0].clone(), theirs[at].users[0].clone()];
        altered.push(Altered { nodes, changed: changes.len(), repair: (constant.clone(), repaired) });
    }
    Ok((ours, altered))
}

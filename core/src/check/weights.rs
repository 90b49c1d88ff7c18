//! Pairs the weights of two models by their values.
//!
//! No seeded input looks up every row of a table, or wakes every unit behind a ReLU. A fault in such a weight shows in
//! no tensor, but it does show here. Folding a batch norm scales each output channel, so kernels may differ by that.

use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Graph, Result, Tensor};
use tensorlathe_passes::kernels;
use tensorlathe_runtime::CpuNodes;

use super::recording::picked;
use super::replay::{Replacement, is_linear};
use super::window;

/// Weights are first compared at this many rows, in each of this many columns.
const SAMPLED: usize = 12;
/// A weight with no exact copy is compared with this many of its size, around its place in the order.
const MOST_CANDIDATES: usize = 48;
/// Two weights are meant to be the same if this share of their elements is.
const MOSTLY: f64 = 0.7;
/// Masks hold anything from this to infinity, to the same end.
const MASK: f64 = 1e4;
/// A column's factor is the median of this many ratios.
const RATIOS_FOR_A_FACTOR: usize = 7;
/// No ratio is taken of a smaller element.
const LEAST_DIVISOR: f64 = 1e-30;
/// With fewer rows than this, a factor for each column is not allowed.
const LEAST_SCALABLE_ROWS: usize = 3;

/// What a weight is used for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It is multiplied with, by a convolution or a matmul.
    Kernel,
    /// A run takes only some of its elements.
    Table,
    Other,
}

/// A constant of one model that is worth comparing.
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
    /// How many elements differ.
    pub changed: usize,
    /// The second model's weight, and what it would be without the change.
    pub repair: Replacement,
}

/// The weights of a graph and of its regions, in the order of their first use.
fn weights_of(graph: &Graph) -> Vec<Weight> {
    let mut weights = Vec::new();
    collect(graph, &mut HashMap::new(), &mut weights);
    weights
}

/// `indices` tells where in `weights` each constant is.
fn collect(graph: &Graph, indices: &mut HashMap<Constant, usize>, weights: &mut Vec<Weight>) {
    for node in graph.nodes() {
        let regions = node.op.regions();
        for region in &regions {
            collect(region, indices, weights);
        }
        if !regions.is_empty() {
            continue;
        }
        for (position, &operand) in node.operands.iter().enumerate() {
            let Some(constant) = graph.constant(operand) else { continue };
            let role = match node.op {
                _ if is_linear(&node.op) && position < 2 => Role::Kernel,
                Prim::Gather(_) | Prim::GatherNd(_) | Prim::Slice(_) if position == 0 => Role::Table,
                _ => Role::Other,
            };
            let is_varied = constant.count() > 1 && constant.splat_element().is_none();
            let is_weight = is_varied && (constant.dtype().is_float() || role != Role::Other);
            if !is_weight {
                continue;
            }
            let index = *indices.entry(constant.clone()).or_insert(weights.len());
            if index == weights.len() {
                weights.push(Weight { constant: constant.clone(), role, users: vec![], is_shared: false });
            }
            weights[index].users.push(node.origin.clone());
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
    /// A kernel has a column for each output channel. Any other weight is one column.
    fn columns(&self) -> usize {
        match self.constant.shape().last() {
            Some(&channels) if self.role == Role::Kernel => channels,
            _ => 1,
        }
    }

    /// Only weights of the same size are compared.
    fn size(&self) -> Size {
        Size { elements: self.constant.count(), columns: self.columns() }
    }

    fn matrix(&self, mut values: Vec<f64>, columns: usize) -> Matrix {
        if self.constant.dtype().is_float() && self.role != Role::Kernel {
            for value in &mut values {
                *value = value.clamp(-MASK, MASK);
            }
        }
        let is_scalable = self.role == Role::Kernel && values.len() >= LEAST_SCALABLE_ROWS * columns;
        Matrix { values, columns, is_scalable, dtype: self.constant.dtype(), role: self.role }
    }

    /// The elements at a few evenly spaced rows and columns.
    fn sample(&self) -> Result<Matrix> {
        let columns = self.columns();
        let rows = self.constant.count() as usize / columns;
        let sampled_columns = columns.min(SAMPLED);
        let sampled_rows = rows.min(SAMPLED * SAMPLED / sampled_columns);
        let mut positions = Vec::new();
        for row in evenly_spaced(sampled_rows, rows) {
            positions.extend(evenly_spaced(sampled_columns, columns).map(|column| row * columns + column));
        }
        let values = picked(&self.constant.tensor()?, positions)?;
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

    /// Whether both are kernels in blocks, and `other` only adds one number to each block. A target whose blocks have no
    /// offsets moves those into a second product, where any input shows a fault.
    fn differs_by_offsets(&self, other: &Weight, rounding: f64) -> Result<bool> {
        let block_size_of = |weight: &Weight| {
            let blocks = weight.constant.blocks().filter(|blocks| blocks.is_transposed && weight.role == Role::Kernel);
            blocks.map(|blocks| blocks.matrix.block_size)
        };
        let Some(block_size) = block_size_of(self).filter(|&size| block_size_of(other) == Some(size)) else {
            return Ok(false);
        };
        let ours = self.constant.tensor()?.to_floats();
        let tolerance = rounding * ours.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let theirs = other.constant.tensor()?.to_floats();
        let differences: Vec<f64> = ours.iter().zip(theirs).map(|(ours, theirs)| theirs - ours).collect();
        let columns = self.columns();
        let is_offset = |rows: &[f64]| {
            rows.iter()
                .enumerate()
                .all(|(position, difference)| (difference - rows[position % columns]).abs() <= tolerance)
        };
        Ok(differences.chunks(block_size * columns).all(is_offset))
    }
}

/// `count` indices below `length`, from 0 on.
fn evenly_spaced(count: usize, length: usize) -> impl Iterator<Item = usize> {
    (0..count as u64).map(move |index| (index * length as u64 / count as u64) as usize)
}

impl Matrix {
    /// What most elements of a column have been multiplied by in `other`.
    fn factor(&self, other: &Matrix, column: usize) -> f64 {
        let positions = (column..self.values.len()).step_by(self.columns);
        let divisible = positions.filter(|&position| self.values[position].abs() > LEAST_DIVISOR);
        let ratio = |position: usize| other.values[position] / self.values[position];
        let mut ratios: Vec<f64> = divisible.take(RATIOS_FOR_A_FACTOR).map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        ratios.get(ratios.len() / 2).copied().unwrap_or(1.0)
    }

    /// The least and the greatest element.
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
        for (position, (&value, &actual)) in self.values.iter().zip(&other.values).enumerate() {
            let expected = value * factors[position % self.columns] + offset;
            if (expected - actual).abs() <= tolerance || expected == actual || (value.is_nan() && actual.is_nan()) {
                // Any two weights that are mostly zeros have those in common.
                same += usize::from(actual.abs() > 4.0 * tolerance);
            } else {
                changes.push((position, expected));
            }
        }
        Likeness { share: same as f64 / (same + changes.len()).max(1) as f64, changes }
    }
}

/// How many elements a weight has, and in how many columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Size {
    elements: u64,
    columns: usize,
}

/// The second model's weights, indexed for finding those that may match one of the first's.
struct Catalog {
    weights: Vec<Weight>,
    samples: Vec<Matrix>,
    by_size: HashMap<Size, Vec<usize>>,
    by_sample: HashMap<(Size, Vec<u64>), Vec<usize>>,
}

fn bits(sample: &Matrix) -> Vec<u64> {
    sample.values.iter().map(|value| value.to_bits()).collect()
}

impl Catalog {
    fn new(weights: Vec<Weight>) -> Result<Self> {
        let samples = weights.iter().map(Weight::sample).collect::<Result<Vec<_>>>()?;
        let mut by_size = HashMap::<_, Vec<usize>>::new();
        let mut by_sample = HashMap::<_, Vec<usize>>::new();
        for (index, (weight, sample)) in weights.iter().zip(&samples).enumerate() {
            by_size.entry(weight.size()).or_default().push(index);
            by_sample.entry((weight.size(), bits(sample))).or_default().push(index);
        }
        Ok(Self { weights, samples, by_size, by_sample })
    }

    /// The weights whose sample equals that of `weight`, or else is mostly like it. `weight` is number `index` of its
    /// model's `count`, which tells where in the order to look.
    fn candidates(&self, weight: &Weight, index: usize, count: usize, rounding: f64) -> Result<Vec<usize>> {
        let Some(same_size) = self.by_size.get(&weight.size()) else { return Ok(vec![]) };
        let sample = weight.sample()?;
        if let Some(same_sample) = self.by_sample.get(&(weight.size(), bits(&sample))) {
            return Ok(same_sample.iter().copied().take(MOST_CANDIDATES).collect());
        }
        let nearby = &same_size[window(same_size.len(), index * same_size.len() / count, MOST_CANDIDATES)];
        let is_alike = |&candidate: &usize| sample.likeness(&self.samples[candidate], rounding).share >= MOSTLY;
        Ok(nearby.iter().copied().filter(is_alike).collect())
    }
}

/// A weight of the first model and one of the second that are mostly the same.
struct NearMiss {
    first: usize,
    second: usize,
    changes: Vec<(usize, f64)>,
}

impl NearMiss {
    fn into_altered(self, first: &Weight, second: &Weight) -> Result<Altered> {
        let weight = second.constant.clone();
        let mut values = weight.tensor()?.to_floats();
        for &(position, expected) in &self.changes {
            values[position] = expected;
        }
        let tensor = Tensor::from_floats(weight.dtype(), weight.shape(), values.into_iter())?;
        Ok(Altered {
            nodes: [first.users[0].clone(), second.users[0].clone()],
            changed: self.changes.len(),
            repair: Replacement { weight, tensor },
        })
    }
}

/// A model's weights once its layers are fused, which are found only if they are asked about.
///
/// A batch norm's shift with a tiny bias folded into it is mostly that shift, but has not been altered.
struct Folded<'a> {
    graph: &'a Graph,
    weights: Option<Vec<Weight>>,
}

impl Folded<'_> {
    fn has(&mut self, weight: &Weight, rounding: f64) -> Result<bool> {
        if weight.role != Role::Other {
            return Ok(false);
        }
        let weights = match &mut self.weights {
            Some(weights) => weights,
            unknown => unknown.insert(weights_of(&kernels::prepare(self.graph, true, &CpuNodes::new())?)),
        };
        for candidate in weights.iter().filter(|candidate| candidate.size() == weight.size()) {
            if candidate.likeness(weight, rounding)?.changes.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The first model's weights, and those of them that the second has altered.
pub fn compare(first: &Graph, second: &Graph, rounding: f64) -> Result<(Vec<Weight>, Vec<Altered>)> {
    let mut weights = weights_of(first);
    let mut catalog = Catalog::new(weights_of(second))?;
    let count = weights.len();
    let mut near_misses = Vec::new();
    for (index, weight) in weights.iter_mut().enumerate() {
        let mut near_miss = None;
        for candidate in catalog.candidates(weight, index, count, rounding)? {
            let Likeness { share, changes } = weight.likeness(&catalog.weights[candidate], rounding)?;
            if changes.is_empty() || weight.differs_by_offsets(&catalog.weights[candidate], rounding)? {
                weight.is_shared = true;
                catalog.weights[candidate].is_shared = true;
                break;
            }
            if near_miss.is_none() && share >= MOSTLY {
                near_miss = Some(NearMiss { first: index, second: candidate, changes });
            }
        }
        if !weight.is_shared {
            near_misses.extend(near_miss);
        }
    }

    let mut folded = [first, second].map(|graph| Folded { graph, weights: None });
    let mut altered = Vec::new();
    for near_miss in near_misses {
        let first_weight = &weights[near_miss.first];
        let second_weight = &catalog.weights[near_miss.second];
        // An exact copy of another weight has not been altered.
        if second_weight.is_shared
            || folded[0].has(second_weight, rounding)?
            || folded[1].has(first_weight, rounding)?
        {
            continue;
        }
        altered.push(near_miss.into_altered(first_weight, second_weight)?);
    }
    Ok((weights, altered))
}

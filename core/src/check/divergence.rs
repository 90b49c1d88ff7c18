//! Finds the first node at which two runs differ. Names and ops may all differ, so tensors are paired by their values.
//!
//! A tensor is *confirmed* if the other run has it too, or if it leads to one that is: what a conversion has fused or
//! spelled out differently has no twin, but its result has. The first tensor that is not confirmed is to blame.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tensorlathe_format::source::{Node, ValueId};
use tensorlathe_ir::{DType, Result, Tensor};

use super::Runtime;
use crate::model::Model;
use crate::model::trace::{self, Gpu, Inputs};

const SAMPLES: usize = 512;
/// A tensor is compared with no more than this many of its size, around its own place in the order.
const MOST_CANDIDATES: usize = 512;
/// The relative errors up to which two tensors are the same: in `float32`, in 16-bit floats, and quantized.
const SAME: [f64; 3] = [3e-5, 1e-2, 0.2];
/// Tensors that are nearer than this are no rearrangement of each other.
const NEAR: f64 = 0.3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    /// For each side, the first node whose result the other does not compute.
    pub first_nodes: [Option<String>; 2],
    /// For each side, the nodes' relative errors. One that only lacks a twin is left out.
    pub errors: [Vec<(String, f64)>; 2],
}

/// What is kept of a tensor.
struct Print {
    shape: Vec<usize>,
    dtype: DType,
    /// Elements from fixed places: as they lie, and with the second axis moved last.
    samples: [Vec<f32>; 2],
    /// Figures that do not depend on the elements' order: the least, the greatest, the mean and the root mean square.
    figures: [f64; 4],
    /// How many elements are NaN or infinite.
    odd: usize,
}

impl Print {
    fn of(tensor: &Tensor) -> Self {
        let floats = tensor.cast(DType::F32);
        let shape = tensor.shape().to_vec();
        let count = tensor.count();
        let all: &[f32] = floats.as_ref().map_or(&[], Tensor::words);
        let mut rng = fastrand::Rng::with_seed(0);
        let places: Vec<usize> = (0..all.len().min(SAMPLES))
            .map(|at| if count > SAMPLES { rng.u64(..count as u64) as usize } else { at })
            .collect();
        let channels = shape.get(1).copied().unwrap_or(1);
        let area = shape.iter().skip(2).product::<usize>();
        let turned = |at: usize| (at / (channels * area) * channels + at % channels) * area + at / channels % area;
        let samples = [places.iter().map(|&at| all[at]).collect(), places.iter().map(|&at| all[turned(at)]).collect()];
        let mut figures = [f64::MAX, f64::MIN, 0.0, 0.0];
        let mut odd = 0;
        for x in all.iter().map(|&own| f64::from(own)) {
            let [least, most, sum, squares] = figures;
            if x.is_finite() { figures = [least.min(x), most.max(x), sum + x, squares + x * x] } else { odd += 1 }
        }
        (figures[2], figures[3]) = (figures[2] / count.max(1) as f64, (figures[3] / count.max(1) as f64).sqrt());
        Self { shape, dtype: tensor.dtype(), samples, figures, odd }
    }

    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The relative error of the figures.
    fn gap(&self, other: &Self) -> f64 {
        let size = self.figures.iter().fold(f64::MIN_POSITIVE, |most, own| own.abs().max(most));
        let gaps = self.figures.iter().zip(other.figures).map(|(a, b)| (a - b).abs() / size);
        gaps.fold(if self.odd == other.odd { 0.0 } else { 1.0 }, f64::max)
    }

    /// The relative error, in the best of these pairs of layouts. A mask's huge numbers do not hide the rest.
    fn distance(&self, other: &Self, layouts: &[[usize; 2]]) -> f64 {
        let tamed = |x: &f32| if x.abs() < 1e8 { f64::from(*x) } else { 0.0 };
        let is_turned = |first: &[usize], last: &[usize]| {
            first.len() > 2 && [&first[..1], &first[2..], &first[1..2]].concat() == last
        };
        let fits = |own: &&[usize; 2]| match own {
            [1, _] => is_turned(&self.shape, &other.shape),
            [_, 1] => is_turned(&other.shape, &self.shape),
            _ => true,
        };
        let between = |&[mine, theirs]: &[usize; 2]| {
            let pairs = self.samples[mine].iter().map(tamed).zip(other.samples[theirs].iter().map(tamed));
            let (error, size) =
                pairs.fold((0.0, f64::MIN_POSITIVE), |sums, (a, b)| (sums.0 + (a - b) * (a - b), sums.1 + a * a));
            (error / size).sqrt()
        };
        layouts.iter().filter(fits).map(between).fold(1.0, f64::min).max(self.gap(other).min(1.0))
    }

    /// Whether it could hardly have its values by chance.
    fn is_telling(&self) -> bool {
        let is_round = |x: &f32| x.fract() == 0.0 || !x.is_finite();
        self.dtype.is_float()
            && (self.count() == 1 || self.figures[0] < self.figures[1])
            && !self.samples[0].iter().all(is_round)
    }
}

struct Side<'a> {
    model: &'a Model,
    tensors: Vec<(&'a Node, ValueId)>,
    /// Those of the tensors, and then of the inputs.
    prints: Vec<Print>,
}

/// How one tensor compares with those of the other side.
struct Finding {
    error: f64,
    /// Whether the other side has it in the same order.
    is_in_order: bool,
    /// Whether the other side has the same elements in another order, and whether it has them so in the same shape.
    is_rearranged: [bool; 2],
}

impl<'a> Side<'a> {
    fn new(model: &'a Model, tensors: Vec<(&'a Node, ValueId)>, mut prints: Vec<Print>, inputs: &Inputs) -> Self {
        prints.extend(inputs.iter().map(|(_, input)| Print::of(input)));
        Self { model, tensors, prints }
    }

    async fn on_our_kernels(model: &'a Model, inputs: &Inputs, gpu: &Gpu) -> Result<Self> {
        let tensors = trace::tensors(model);
        let ids: Vec<ValueId> = tensors.iter().map(|(_, id)| *id).collect();
        let prints = trace::noted(model, &ids, inputs, gpu, Print::of).await?;
        Ok(Self::new(model, tensors, prints, inputs))
    }

    /// It has only the tensors that the runtime shows.
    fn in_runtime(model: &'a Model, inputs: &Inputs, runtime: &dyn Runtime) -> Result<Self> {
        let mut tensors = trace::tensors(model);
        let ids: Vec<ValueId> = tensors.iter().map(|(_, id)| *id).collect();
        let mut found = HashMap::new();
        for batch in trace::batches(model, &ids, inputs)? {
            let names: Vec<&str> = batch.iter().map(|&id| model.source.graph[id].name.as_str()).collect();
            let mut shown: HashMap<String, Tensor> = runtime.inner_tensors(inputs, &names)?.into_iter().collect();
            for (id, name) in batch.into_iter().zip(names) {
                if let Some(tensor) = shown.remove(name) {
                    found.insert(id, Print::of(&trace::decoded(model, id, tensor)?));
                }
            }
        }
        tensors.retain(|(_, id)| found.contains_key(id));
        let prints = tensors.iter().filter_map(|(_, id)| found.remove(id)).collect();
        Ok(Self::new(model, tensors, prints, inputs))
    }

    fn findings(&self, other: &Side, same: f64) -> Vec<Finding> {
        let mut by_count = HashMap::<usize, Vec<&Print>>::new();
        other.prints.iter().for_each(|own| by_count.entry(own.count()).or_default().push(own));
        let finding = |(at, own): (usize, &Print)| {
            let all = by_count.get(&own.count()).map_or(&[][..], Vec::as_slice);
            let first = (at * all.len() / self.tensors.len()).saturating_sub(MOST_CANDIDATES / 2);
            let near = all.iter().skip(first.min(all.len().saturating_sub(MOST_CANDIDATES))).take(MOST_CANDIDATES);
            let least = |layouts| near.clone().map(|theirs| own.distance(theirs, layouts)).fold(1.0, f64::min);
            let in_order = least(&[[0, 0]]);
            let turned = least(&[[0, 1], [1, 0]]);
            let error = in_order.min(turned);
            let mut alike = near.filter(|theirs| error > NEAR && own.gap(theirs) <= same.min(SAME[1]));
            Finding {
                error,
                is_in_order: in_order <= same,
                is_rearranged: [alike.clone().next().is_some(), alike.any(|theirs| theirs.shape == own.shape)],
            }
        };
        self.prints[..self.tensors.len()].iter().enumerate().map(finding).collect()
    }

    fn blame(&self, other: &Side, same: f64) -> (Option<String>, Vec<(String, f64)>) {
        let findings = self.findings(other, same);
        let mut confirmed = HashSet::new();
        let outputs: HashSet<ValueId> = self.model.lowered.outputs.iter().map(|port| port.value).collect();
        let is_same = |at: usize| findings[at].error <= same;
        let places: HashMap<ValueId, usize> = self.tensors.iter().enumerate().map(|(at, own)| (own.1, at)).collect();
        for (at, (node, id)) in self.tensors.iter().enumerate().rev() {
            if confirmed.contains(id) || (is_same(at) && (self.prints[at].is_telling() || outputs.contains(id))) {
                confirmed.extend(node.inputs.iter().flatten().chain([id]).copied());
            }
        }
        let is_open = |at: usize| !is_same(at) && !confirmed.contains(&self.tensors[at].1);
        let open = || (0..findings.len()).filter(|&at| is_open(at));
        let first = open().find(|&at| !findings[at].is_rearranged[0]).or(open().next_back());
        // Another order is most often only another layout. It is to blame if the other side has that shape too.
        let givers = |at: usize| self.tensors[at].0.inputs.iter().flatten().filter_map(|own| places.get(own).copied());
        let culprit = |start: usize| {
            let is_copy = |at: usize, of: usize| self.prints[at].gap(&self.prints[of]) <= SAME[0];
            let moved = |&at: &usize| !findings[at].is_in_order && givers(at).any(|own| is_copy(at, own));
            let chain: Vec<usize> =
                std::iter::successors(Some(start).filter(moved), |&at| givers(at).find(moved)).collect();
            chain.last().copied().filter(|_| is_open(start) && findings[start].is_rearranged[1])
        };
        let first = first.map(|at| givers(at).chain([at]).find_map(culprit).unwrap_or(at));
        let is_shown = |&at: &usize| is_same(at) || (is_open(at) && first.is_some_and(|first| at >= first));
        let error = |at: usize| (self.tensors[at].0.name.clone(), findings[at].error);
        let errors =
            (0..findings.len()).filter(is_shown).filter(|&at| Some(at) == first || !findings[at].is_rearranged[0]);
        (first.map(|at| error(at).0), errors.map(error).collect())
    }
}

/// Each side is a model, its inputs, and the GPU that it runs on.
pub async fn divergence(runs: [(&Model, &Inputs, Gpu); 2]) -> Result<Divergence> {
    let mut sides = vec![];
    for (model, inputs, gpu) in &runs {
        sides.push(Side::on_our_kernels(model, inputs, gpu).await?);
    }
    Ok(divergence_of([&sides[0], &sides[1]]))
}

/// Also says which of the runtimes showed inner tensors. Ours stand in for those of one that did not.
pub(crate) async fn divergence_in_runtimes(
    runs: [(&Model, &Inputs, &dyn Runtime); 2],
) -> Result<(Divergence, [bool; 2])> {
    let mut sides = vec![];
    let mut is_shown = [true; 2];
    for (at, (model, inputs, runtime)) in runs.into_iter().enumerate() {
        let mut side = Side::in_runtime(model, inputs, runtime)?;
        if side.tensors.is_empty() {
            is_shown[at] = false;
            side = Side::on_our_kernels(model, inputs, &None).await?;
        }
        sides.push(side);
    }
    Ok((divergence_of([&sides[0], &sides[1]]), is_shown))
}

fn divergence_of(sides: [&Side; 2]) -> Divergence {
    let is_half = |print: &Print| print.dtype.is_float() && print.dtype.size() == 2;
    let is_narrow = sides.iter().flat_map(|side| &side.prints).any(is_half);
    let same = SAME[if sides[0].model.is_rough_beside(sides[1].model) { 2 } else { usize::from(is_narrow) }];
    let [first, second] = [0, 1].map(|at| sides[at].blame(sides[1 - at], same));
    Divergence { first_nodes: [first.0, second.0], errors: [first.1, second.1] }
}

//! Finds the first node at which two runs differ. Names and ops may all differ, so tensors are paired by their values.
//!
//! A tensor is *confirmed* if the other run has it too, or if it leads to one that is: what a conversion has fused or
//! spelled out differently has no twin, but its result has. The first tensor that is not confirmed is to blame.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tensorlathe_format::source::{Node, ValueId};
use tensorlathe_ir::{Result, Tensor};

use super::fingerprint::Fingerprint;
use super::{Runtime, window};
use crate::model::Model;
use crate::model::trace::{self, Gpu, Inputs};

/// A tensor is compared with no more than this many of its size, around its own place in the order.
const MOST_CANDIDATES: usize = 512;
/// The relative error up to which two `float32` tensors are the same.
const SAME_IN_SINGLE: f64 = 3e-5;
/// The same where a model has 16-bit floats.
const SAME_IN_HALF: f64 = 1e-2;
/// The same where a model is quantized.
const SAME_QUANTIZED: f64 = 0.2;
/// Tensors that are nearer than this are no rearrangement of each other.
const NEAR: f64 = 0.3;

/// Where two runs start to differ, and how far apart their nodes' results are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    /// For each side, the first node whose result the other does not compute.
    pub first_nodes: [Option<String>; 2],
    /// For each side, the nodes' relative errors. One that only lacks a twin is left out.
    pub errors: [Vec<(String, f64)>; 2],
}

/// One of the two runs.
struct Side<'a> {
    model: &'a Model,
    /// Its tensors in running order, each with its producer. They go by their positions here.
    tensors: Vec<(&'a Node, ValueId)>,
    /// Those of the tensors, and then of the inputs.
    fingerprints: Vec<Fingerprint>,
}

/// How one tensor compares with those of the other side.
struct Finding {
    /// The least relative error against any of them, in either layout.
    error: f64,
    /// Whether the other side has it in the same order.
    is_in_order: bool,
    /// Whether the other side has the same elements in another order.
    is_rearranged: bool,
    /// Whether it has them so in a tensor of the same shape.
    is_rearranged_in_same_shape: bool,
}

impl<'a> Side<'a> {
    fn new(
        model: &'a Model,
        tensors: Vec<(&'a Node, ValueId)>,
        mut fingerprints: Vec<Fingerprint>,
        inputs: &Inputs,
    ) -> Self {
        fingerprints.extend(inputs.iter().map(|(_, input)| Fingerprint::of(input)));
        Self { model, tensors, fingerprints }
    }

    async fn on_our_kernels(model: &'a Model, inputs: &Inputs, gpu: &Gpu) -> Result<Self> {
        let tensors = trace::tensors(model);
        let ids: Vec<ValueId> = tensors.iter().map(|(_, id)| *id).collect();
        let fingerprints = trace::noted(model, &ids, inputs, gpu, Fingerprint::of).await?;
        Ok(Self::new(model, tensors, fingerprints, inputs))
    }

    /// It has only the tensors that the runtime shows.
    fn in_runtime(model: &'a Model, inputs: &Inputs, runtime: &dyn Runtime) -> Result<Self> {
        let mut tensors = trace::tensors(model);
        let ids: Vec<ValueId> = tensors.iter().map(|(_, id)| *id).collect();
        let mut shown_fingerprints = HashMap::new();
        for batch in trace::batches(model, &ids, inputs)? {
            let names: Vec<&str> = batch.iter().map(|&id| model.source.graph[id].name.as_str()).collect();
            let mut shown: HashMap<String, Tensor> = runtime.inner_tensors(inputs, &names)?.into_iter().collect();
            for (id, name) in batch.into_iter().zip(names) {
                if let Some(tensor) = shown.remove(name) {
                    shown_fingerprints.insert(id, Fingerprint::of(&trace::decoded(model, id, tensor)?));
                }
            }
        }
        tensors.retain(|(_, id)| shown_fingerprints.contains_key(id));
        let fingerprints = tensors.iter().filter_map(|(_, id)| shown_fingerprints.remove(id)).collect();
        Ok(Self::new(model, tensors, fingerprints, inputs))
    }

    /// A finding for each tensor. `same` is the error up to which two tensors are the same.
    fn findings(&self, other: &Side, same: f64) -> Vec<Finding> {
        let mut by_count = HashMap::<usize, Vec<&Fingerprint>>::new();
        for theirs in &other.fingerprints {
            by_count.entry(theirs.count()).or_default().push(theirs);
        }
        let mut findings = Vec::new();
        for (index, ours) in self.fingerprints[..self.tensors.len()].iter().enumerate() {
            let same_count = by_count.get(&ours.count()).map_or(&[][..], Vec::as_slice);
            let middle = index * same_count.len() / self.tensors.len();
            findings.push(Finding::new(ours, &same_count[window(same_count.len(), middle, MOST_CANDIDATES)], same));
        }
        findings
    }
}

impl Finding {
    fn new(ours: &Fingerprint, candidates: &[&Fingerprint], same: f64) -> Self {
        let in_order = candidates.iter().map(|theirs| ours.distance(theirs)).fold(1.0, f64::min);
        let transposed = candidates.iter().map(|theirs| ours.transposed_distance(theirs)).fold(1.0, f64::min);
        let error = in_order.min(transposed);
        let is_rearrangement = |theirs: &Fingerprint| error > NEAR && ours.gap(theirs) <= same.min(SAME_IN_HALF);
        Self {
            error,
            is_in_order: in_order <= same,
            is_rearranged: candidates.iter().any(|theirs| is_rearrangement(theirs)),
            is_rearranged_in_same_shape: candidates
                .iter()
                .any(|theirs| is_rearrangement(theirs) && theirs.shape == ours.shape),
        }
    }
}

/// One side's tensors, held against the other side's.
struct Comparison<'a> {
    side: &'a Side<'a>,
    findings: Vec<Finding>,
    /// The error up to which two tensors are the same.
    same: f64,
    confirmed: HashSet<ValueId>,
    /// Each tensor's position in the side's list.
    indices: HashMap<ValueId, usize>,
}

impl<'a> Comparison<'a> {
    fn new(side: &'a Side<'a>, other: &Side, same: f64) -> Self {
        let findings = side.findings(other, same);
        let outputs: HashSet<ValueId> = side.model.lowered.outputs.iter().map(|port| port.value).collect();
        let mut confirmed = HashSet::new();
        for (index, (node, id)) in side.tensors.iter().enumerate().rev() {
            let has_twin = findings[index].error <= same;
            if confirmed.contains(id) || (has_twin && (side.fingerprints[index].is_telling() || outputs.contains(id))) {
                confirmed.extend(node.inputs.iter().flatten().chain([id]).copied());
            }
        }
        let indices = side.tensors.iter().enumerate().map(|(index, &(_, id))| (id, index)).collect();
        Self { side, findings, same, confirmed, indices }
    }

    fn has_twin(&self, index: usize) -> bool {
        self.findings[index].error <= self.same
    }

    /// Whether a tensor has no twin, and is not confirmed either.
    fn is_unexplained(&self, index: usize) -> bool {
        let (_, id) = self.side.tensors[index];
        !self.has_twin(index) && !self.confirmed.contains(&id)
    }

    fn node(&self, index: usize) -> &Node {
        let (producer, _) = self.side.tensors[index];
        producer
    }

    /// The tensors that a tensor is computed from.
    fn operands(&self, index: usize) -> impl Iterator<Item = usize> {
        self.node(index).inputs.iter().flatten().filter_map(|operand| self.indices.get(operand).copied())
    }

    /// Whether a tensor holds the elements of one of its operands, in an order that the other side does not have.
    fn is_moved_copy(&self, index: usize) -> bool {
        let fingerprints = &self.side.fingerprints;
        let is_copy_of = |operand: usize| fingerprints[index].gap(&fingerprints[operand]) <= SAME_IN_SINGLE;
        !self.findings[index].is_in_order && self.operands(index).any(is_copy_of)
    }

    /// If a tensor has its elements in the wrong order, the first of the chain of copies that put them so.
    ///
    /// Another order is most often only another layout. It is to blame if the other side has that shape too.
    fn wrong_rearrangement(&self, index: usize) -> Option<usize> {
        if !self.is_unexplained(index)
            || !self.findings[index].is_rearranged_in_same_shape
            || !self.is_moved_copy(index)
        {
            return None;
        }
        let mut first_copy = index;
        while let Some(earlier) = self.operands(first_copy).find(|&operand| self.is_moved_copy(operand)) {
            first_copy = earlier;
        }
        Some(first_copy)
    }

    /// The first tensor that the other side does not compute.
    fn culprit(&self) -> Option<usize> {
        let unexplained = || (0..self.findings.len()).filter(|&index| self.is_unexplained(index));
        let first = unexplained().find(|&index| !self.findings[index].is_rearranged).or(unexplained().next_back())?;
        let rearrangement = self.operands(first).chain([first]).find_map(|index| self.wrong_rearrangement(index));
        Some(rearrangement.unwrap_or(first))
    }

    /// The errors of the nodes that agree, and of the unexplained ones from the `culprit` on.
    fn errors(&self, culprit: Option<usize>) -> Vec<(String, f64)> {
        let mut errors = Vec::new();
        for (index, finding) in self.findings.iter().enumerate() {
            let is_affected = self.is_unexplained(index) && culprit.is_some_and(|culprit| index >= culprit);
            let is_only_rearranged = finding.is_rearranged && Some(index) != culprit;
            if (self.has_twin(index) || is_affected) && !is_only_rearranged {
                errors.push((self.node(index).name.clone(), finding.error));
            }
        }
        errors
    }
}

/// Finds where two runs diverge. Each run is a model, its inputs, and the GPU that it runs on.
pub async fn divergence(runs: [(&Model, &Inputs, Gpu); 2]) -> Result<Divergence> {
    let mut sides = vec![];
    for (model, inputs, gpu) in &runs {
        sides.push(Side::on_our_kernels(model, inputs, gpu).await?);
    }
    Ok(divergence_of(&sides[0], &sides[1]))
}

/// Like [`divergence`], on the tensors that other runtimes give.
///
/// It also says which of the runtimes showed inner tensors. Ours stand in for those of one that did not.
pub(crate) async fn divergence_in_runtimes(
    runs: [(&Model, &Inputs, &dyn Runtime); 2],
) -> Result<(Divergence, [bool; 2])> {
    let mut sides = vec![];
    let mut is_shown = [true; 2];
    for (index, (model, inputs, runtime)) in runs.into_iter().enumerate() {
        let mut side = Side::in_runtime(model, inputs, runtime)?;
        if side.tensors.is_empty() {
            is_shown[index] = false;
            side = Side::on_our_kernels(model, inputs, &None).await?;
        }
        sides.push(side);
    }
    Ok((divergence_of(&sides[0], &sides[1]), is_shown))
}

fn divergence_of(first: &Side, second: &Side) -> Divergence {
    let is_half = |fingerprint: &Fingerprint| fingerprint.dtype.is_float() && fingerprint.dtype.size() == 2;
    let same = if first.model.is_rough_beside(second.model) {
        SAME_QUANTIZED
    } else if first.fingerprints.iter().chain(&second.fingerprints).any(is_half) {
        SAME_IN_HALF
    } else {
        SAME_IN_SINGLE
    };
    let mut divergence = Divergence::default();
    for (position, (side, other)) in [(first, second), (second, first)].into_iter().enumerate() {
        let comparison = Comparison::new(side, other, same);
        let culprit = comparison.culprit();
        divergence.first_nodes[position] = culprit.map(|index| comparison.node(index).name.clone());
        divergence.errors[position] = comparison.errors(culprit);
    }
    divergence
}

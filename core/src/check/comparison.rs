//! Holds the tensors of two runs against each other. Names and ops may all differ, so they are paired by their values.
//!
//! A tensor is *confirmed* if the other run has it too, or if it leads to one that is: what a conversion has fused or
//! spelled out differently has no twin, but its result has. The first tensor that is not confirmed is to blame.

use std::collections::{HashMap, HashSet};

use tensorlathe_format::source::{Node, ValueId};
use tensorlathe_ir::prim::{Prim, Unary};
use tensorlathe_ir::{Result, Tensor};

use super::fingerprint::Fingerprint;
use super::pair::{input_quantization, output_quantization, quantization_of};
use super::{Runtime, window};
use crate::model::Model;
use crate::model::trace::{self, Gpu, Inputs};

/// A tensor is compared with no more than this many of its size, around its own place in the order.
const MOST_CANDIDATES: usize = 512;
/// The relative error up to which two `float32` tensors are the same.
pub const SAME_IN_SINGLE: f64 = 3e-5;
/// The same where a model has 16-bit floats.
pub const SAME_IN_HALF: f64 = 1e-2;
/// The same where a model is quantized.
pub const SAME_QUANTIZED: f64 = 0.2;
/// Tensors that are nearer than this are no rearrangement of each other.
const NEAR: f64 = 0.3;
/// Where a model is quantized, rounding errors add up. A node may give a result this many times as far off as its operands.
const AMPLIFICATION: f64 = 3.0;
/// The same for a steep function, such as a softmax.
const STEEP_AMPLIFICATION: f64 = 30.0;
/// Two tensors are each other's nearest if neither has one that is nearer by this factor.
const MUTUAL: f64 = 1.25;

/// One of the two runs.
pub struct Side<'a> {
    pub model: &'a Model,
    /// Its tensors in running order, each with its producer. They go by their positions here.
    tensors: Vec<(&'a Node, ValueId)>,
    /// Those of the tensors, and then of the inputs.
    fingerprints: Vec<Fingerprint>,
    /// The value of each input that has a fingerprint.
    inputs: Vec<ValueId>,
}

/// How one tensor compares with those of the other side.
struct Finding {
    /// The least relative error against any of them, in either layout.
    error: f64,
    /// The position of the one that has that error.
    nearest: Option<usize>,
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
        dequantize(model, &tensors, &mut fingerprints);
        let mut input_values = Vec::new();
        for (name, input) in inputs {
            let Some(port) = model.lowered.inputs.iter().find(|port| port.name == *name) else { continue };
            let mut fingerprint = Fingerprint::of(input);
            if let Some(quantization) = input_quantization(&model.lowered.graph, name) {
                fingerprint.dequantize(&quantization);
            }
            fingerprints.push(fingerprint);
            input_values.push(port.value);
        }
        Self { model, tensors, fingerprints, inputs: input_values }
    }

    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    pub fn has_halves(&self) -> bool {
        self.fingerprints.iter().any(|fingerprint| fingerprint.dtype.is_float() && fingerprint.dtype.size() == 2)
    }

    pub async fn on_our_kernels(model: &'a Model, inputs: &Inputs, gpu: &Gpu) -> Result<Self> {
        let tensors = trace::tensors(model);
        let ids: Vec<ValueId> = tensors.iter().map(|(_, id)| *id).collect();
        let fingerprints = trace::noted(model, &ids, inputs, gpu, Fingerprint::of).await?;
        Ok(Self::new(model, tensors, fingerprints, inputs))
    }

    /// It has only the tensors that the runtime shows.
    pub fn in_runtime(model: &'a Model, inputs: &Inputs, runtime: &dyn Runtime) -> Result<Self> {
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

    /// A finding for each tensor, and then for each input. `same` is the error up to which two tensors are the same.
    fn findings(&self, other: &Side, same: f64) -> Vec<Finding> {
        let mut by_count = HashMap::<usize, Vec<usize>>::new();
        // The inputs come first, as they do in a run.
        for position in (other.tensors.len()..other.fingerprints.len()).chain(0..other.tensors.len()) {
            by_count.entry(other.fingerprints[position].count()).or_default().push(position);
        }
        let mut findings = Vec::new();
        for (index, ours) in self.fingerprints.iter().enumerate() {
            let same_count = by_count.get(&ours.count()).map_or(&[][..], Vec::as_slice);
            let middle = if index < self.tensors.len() { index * same_count.len() / self.tensors.len() } else { 0 };
            let nearby = &same_count[window(same_count.len(), middle, MOST_CANDIDATES)];
            findings.push(Finding::new(ours, other, nearby, same));
        }
        findings
    }

    /// For each tensor, the error that rounding may have given it: `same`, or more if its operands are off already.
    fn drifting_tolerances(&self, findings: &[Finding], other_findings: &[Finding], same: f64) -> Vec<f64> {
        let is_steep = |op: &Prim| {
            matches!(op, Prim::Softmax(_) | Prim::Attention(_) | Prim::Unary(Unary::Sigmoid | Unary::Exp | Unary::Log))
        };
        let primitives = self.model.lowered.graph.nodes().iter();
        let steep_nodes: HashSet<&str> =
            primitives.filter(|node| is_steep(&node.op)).map(|node| &*node.origin).collect();
        let of_inputs = self.inputs.iter().zip(&findings[self.tensors.len()..]);
        let shared_inputs = of_inputs.filter(|(_, finding)| finding.nearest.is_some());
        let mut errors: HashMap<ValueId, f64> = shared_inputs.map(|(&id, finding)| (id, finding.error)).collect();
        let mut tolerances = Vec::new();
        for ((node, id), finding) in self.tensors.iter().zip(findings) {
            let operands = node.inputs.iter().flatten();
            let inherited = operands.filter_map(|operand| errors.get(operand).copied()).fold(0.0, f64::max);
            let amplification = if steep_nodes.contains(&*node.name) { STEEP_AMPLIFICATION } else { AMPLIFICATION };
            let tolerance = same.max(amplification * inherited);
            // A tensor that is fused away on the other side may be near to one by chance, which says nothing.
            let is_mutual = finding.nearest.is_some_and(|other| finding.error <= MUTUAL * other_findings[other].error);
            errors.insert(*id, if is_mutual && finding.error <= tolerance { finding.error } else { inherited });
            tolerances.push(tolerance);
        }
        tolerances
    }
}

/// Where a format keeps its scales in ops and not in tensors, has the fingerprints of integers stand for their floats.
fn dequantize(model: &Model, tensors: &[(&Node, ValueId)], fingerprints: &mut [Fingerprint]) {
    let graph = &model.lowered.graph;
    let quantizers = graph.nodes().iter().filter(|node| matches!(node.op, Prim::Quantize(_)));
    let by_origin: HashMap<&str, _> = quantizers.map(|node| (&*node.origin, node)).collect();
    for ((node, id), fingerprint) in tensors.iter().zip(fingerprints) {
        let of_node = by_origin.get(&*node.name).and_then(|quantizer| quantization_of(graph, quantizer));
        let output = model.lowered.outputs.iter().find(|port| port.value == *id);
        if let Some(quantization) = of_node.or_else(|| output_quantization(graph, &output?.name))
            && quantization.dtype == fingerprint.dtype
        {
            fingerprint.dequantize(&quantization);
        }
    }
}

impl Finding {
    /// Compares a tensor with those of `other` at `positions`.
    fn new(ours: &Fingerprint, other: &Side, positions: &[usize], same: f64) -> Self {
        let candidates: Vec<&Fingerprint> = positions.iter().map(|&position| &other.fingerprints[position]).collect();
        let mut in_order = 1f64;
        let mut error = 1.0;
        let mut nearest = None;
        for (&position, theirs) in positions.iter().zip(&candidates) {
            let distance = ours.distance(theirs);
            in_order = in_order.min(distance);
            let in_either_layout = distance.min(ours.transposed_distance(theirs));
            if in_either_layout < error {
                error = in_either_layout;
                nearest = Some(position);
            }
        }
        let is_rearrangement = |theirs: &Fingerprint| error > NEAR && ours.gap(theirs) <= same.min(SAME_IN_HALF);
        Self {
            error,
            nearest,
            is_in_order: in_order <= same,
            is_rearranged: candidates.iter().any(|theirs| is_rearrangement(theirs)),
            is_rearranged_in_same_shape: candidates
                .iter()
                .any(|theirs| is_rearrangement(theirs) && theirs.shape == ours.shape),
        }
    }
}

/// One side's tensors, held against the other side's.
pub struct Comparison<'a> {
    side: &'a Side<'a>,
    findings: Vec<Finding>,
    /// For each tensor, the error up to which it is the same as another.
    tolerances: Vec<f64>,
    confirmed: HashSet<ValueId>,
    /// Each tensor's position in the side's list.
    indices: HashMap<ValueId, usize>,
}

impl<'a> Comparison<'a> {
    /// Each side, held against the other. `same` is the error up to which two tensors are the same.
    pub fn of_both(sides: &'a [Side<'a>], same: f64) -> [Self; 2] {
        let findings = [0, 1].map(|side| sides[side].findings(&sides[1 - side], same));
        let [first_tolerances, second_tolerances] = [0, 1].map(|side| {
            if same < SAME_QUANTIZED {
                return vec![same; sides[side].tensors.len()];
            }
            sides[side].drifting_tolerances(&findings[side], &findings[1 - side], same)
        });
        let [first, second] = findings;
        [Self::new(&sides[0], first, first_tolerances), Self::new(&sides[1], second, second_tolerances)]
    }

    fn new(side: &'a Side<'a>, findings: Vec<Finding>, tolerances: Vec<f64>) -> Self {
        let outputs: HashSet<ValueId> = side.model.lowered.outputs.iter().map(|port| port.value).collect();
        let mut confirmed = HashSet::new();
        for (index, (node, id)) in side.tensors.iter().enumerate().rev() {
            let has_twin = findings[index].error <= tolerances[index];
            if confirmed.contains(id) || (has_twin && (side.fingerprints[index].is_telling() || outputs.contains(id))) {
                confirmed.extend(node.inputs.iter().flatten().chain([id]).copied());
            }
        }
        let indices = side.tensors.iter().enumerate().map(|(index, &(_, id))| (id, index)).collect();
        Self { side, findings, tolerances, confirmed, indices }
    }

    fn has_twin(&self, index: usize) -> bool {
        self.findings[index].error <= self.tolerances[index]
    }

    pub fn error(&self, index: usize) -> f64 {
        self.findings[index].error
    }

    /// The largest error of an input that the other side has at all.
    pub fn input_error(&self) -> f64 {
        let inputs = self.findings[self.side.tensors.len()..].iter().filter(|finding| finding.nearest.is_some());
        inputs.map(|finding| finding.error).fold(0.0, f64::max)
    }

    /// The largest error of an output.
    pub fn output_error(&self) -> f64 {
        let outputs = self.side.model.lowered.outputs.iter().filter_map(|port| self.indices.get(&port.value));
        outputs.map(|&index| self.error(index)).fold(0.0, f64::max)
    }

    /// The first tensor that the node of this name gives.
    pub fn result_of(&self, name: &str) -> Option<usize> {
        self.side.tensors.iter().position(|(node, _)| node.name == name)
    }

    /// Whether a tensor has no twin, and is not confirmed either.
    fn is_unexplained(&self, index: usize) -> bool {
        let (_, id) = self.side.tensors[index];
        !self.has_twin(index) && !self.confirmed.contains(&id)
    }

    pub fn node(&self, index: usize) -> &Node {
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
    pub fn culprit(&self) -> Option<usize> {
        let unexplained = || (0..self.side.tensors.len()).filter(|&index| self.is_unexplained(index));
        let first = unexplained().find(|&index| !self.findings[index].is_rearranged).or(unexplained().next_back())?;
        let rearrangement = self.operands(first).chain([first]).find_map(|index| self.wrong_rearrangement(index));
        Some(rearrangement.unwrap_or(first))
    }

    /// The errors of the nodes that agree, and of the unexplained ones from the `culprit` on.
    pub fn errors(&self, culprit: Option<usize>) -> Vec<(String, f64)> {
        let mut errors = Vec::new();
        for (index, finding) in self.findings[..self.side.tensors.len()].iter().enumerate() {
            let is_affected = self.is_unexplained(index) && culprit.is_some_and(|culprit| index >= culprit);
            let is_only_rearranged = finding.is_rearranged && Some(index) != culprit;
            if (self.has_twin(index) || is_affected) && !is_only_rearranged {
                errors.push((self.node(index).name.clone(), finding.error));
            }
        }
        errors
    }
}

//! Finds the first node at which two runs differ.
//!
//! Between floats, a `comparison` of the tensors tells. Where a model is quantized, rounding moves tensors as far as many
//! faults do. So the weights are audited first, and two copies of one model are held to the tolerance of floats.

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{Result, Tensor};

use super::audit::{Audit, Fault};
use super::comparison::{Comparison, SAME_IN_HALF, SAME_IN_SINGLE, SAME_QUANTIZED, Side};
use super::{Named, Pair, Runtime, ports};
use crate::model::Model;
use crate::model::trace::{Gpu, Inputs};

/// Two copies of a quantized model may round a few ties to different sides. That gives a smaller error than this.
const LEAST_EDIT: f64 = 0.02;

/// Where two runs start to differ, and how far apart their nodes' results are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    /// For each side, the first node whose result the other does not compute.
    pub first_nodes: [Option<String>; 2],
    /// For each side, the nodes' relative errors. One that only lacks a twin is left out.
    pub errors: [Vec<(String, f64)>; 2],
    /// The outputs' relative error, if no node is to blame and rounding errors have set them far apart all the same.
    pub drift: Option<f64>,
    /// Sentences on how the nodes differ, and on what was assumed to run the models on one input. It may be empty.
    pub remark: String,
}

/// Finds where two models diverge on inputs that are meant for the first. Each runs on its GPU, if it has one.
pub async fn divergence_on(models: [&Model; 2], inputs: &Inputs, gpus: [Gpu; 2]) -> Result<Divergence> {
    let [first, second] = models;
    let [first_gpu, second_gpu] = gpus;
    let shortened = first_of_batch(models, inputs)?;
    let pair = Pair::new(first, second, None);
    let [ours, theirs] = pair.inputs(shortened.as_deref().unwrap_or(inputs))?;
    let mut divergence = divergence([(first, &ours, first_gpu), (second, &theirs, second_gpu)]).await?;
    let mut sentences = pair.assumptions();
    if shortened.is_some() {
        sentences.push(format!("Since {} takes no batch, both ran on the first of the batch.", second.name()));
    }
    divergence.remark = format!("{} {}", divergence.remark, sentences.join(" ")).trim().into();
    Ok(divergence)
}

/// The first sample of the only input, if that is a batch which only the first model takes.
fn first_of_batch([first, second]: [&Model; 2], inputs: &Inputs) -> Result<Option<Named>> {
    let batch_of = |model: &Model| match &model.lowered.inputs[..] {
        [port] => ports::dims_of(model, port)?.first().map(|batch| batch.known()),
        _ => None,
    };
    let ([(name, tensor)], Some(None), Some(Some(1))) = (inputs, batch_of(first), batch_of(second)) else {
        return Ok(None);
    };
    let [batch @ (2..), sample_shape @ ..] = tensor.shape() else { return Ok(None) };
    let shape = [&[1], sample_shape].concat();
    let sample = match tensor.strings() {
        Some(strings) => Tensor::from_strings(&shape, &strings[..strings.len() / batch])?,
        None => {
            Tensor::from_bytes(tensor.dtype(), &shape, tensor.shared_bytes().slice(..tensor.bytes().len() / batch))?
        }
    };
    Ok(Some(vec![(name.clone(), sample)]))
}

/// Finds where two runs diverge. Each run is a model, its inputs, and the GPU that it runs on.
pub(super) async fn divergence(runs: [(&Model, &Inputs, Gpu); 2]) -> Result<Divergence> {
    let mut sides = vec![];
    for (model, inputs, gpu) in &runs {
        sides.push(Side::on_our_kernels(model, inputs, gpu).await?);
    }
    let [(_, _, first_gpu), (_, _, second_gpu)] = &runs;
    Ok(divergence_of(&sides, first_gpu.is_some() == second_gpu.is_some()))
}

/// Like [`divergence`], on the tensors that other runtimes give.
///
/// It also says which of the runtimes showed inner tensors. Ours stand in for those of one that did not.
pub(super) async fn divergence_in_runtimes(
    runs: [(&Model, &Inputs, &dyn Runtime); 2],
) -> Result<(Divergence, [bool; 2])> {
    let mut sides = vec![];
    let mut is_shown = [true; 2];
    for (index, (model, inputs, runtime)) in runs.into_iter().enumerate() {
        let mut side = Side::in_runtime(model, inputs, runtime)?;
        if side.is_empty() {
            is_shown[index] = false;
            side = Side::on_our_kernels(model, inputs, &None).await?;
        }
        sides.push(side);
    }
    Ok((divergence_of(&sides, false), is_shown))
}

/// Runs two copies of a quantized model on the CPU, and finds the node that has been edited, if one has.
pub(super) async fn edit_between_copies(models: [&Model; 2], inputs: [&Inputs; 2]) -> Option<Fault> {
    let mut sides = vec![];
    for (model, inputs) in models.into_iter().zip(inputs) {
        sides.push(Side::on_our_kernels(model, inputs, &None).await.ok()?);
    }
    edit(&sides)
}

/// The first node at which two copies do not compute the very same, unless ties could explain the difference.
fn edit(sides: &[Side]) -> Option<Fault> {
    let [first, second] = Comparison::of_both(sides, SAME_IN_SINGLE);
    let ours = first.culprit()?;
    let theirs = second.culprit()?;
    let error = first.error(ours);
    let name = &first.node(ours).name;
    (error > LEAST_EDIT && first.input_error() <= SAME_IN_SINGLE).then(|| Fault {
        nodes: [name.as_str().into(), second.node(theirs).name.as_str().into()],
        note: format!("On the same operands, the result of node \"{name}\" differs by {:.0}%.", 100.0 * error),
    })
}

/// `share_kernels` says that the same ops on the same operands give the very same results on both sides.
fn divergence_of(sides: &[Side], share_kernels: bool) -> Divergence {
    let models = [sides[0].model, sides[1].model];
    if !models[0].is_rough_beside(models[1]) && !models[1].is_rough_beside(models[0]) {
        let same = if sides.iter().any(Side::has_halves) { SAME_IN_HALF } else { SAME_IN_SINGLE };
        return by_tensors(&Comparison::of_both(sides, same));
    }
    let comparisons = Comparison::of_both(sides, SAME_QUANTIZED);
    let audit = Audit::new(models);
    let fault = audit.fault().or_else(|| if share_kernels && audit.is_of_copies() { edit(sides) } else { None });
    if let Some(Fault { nodes, note }) = fault {
        let errors = [0, 1].map(|side| comparisons[side].errors(comparisons[side].result_of(&nodes[side])));
        return Divergence { first_nodes: nodes.map(|node| Some(node.to_string())), errors, drift: None, remark: note };
    }
    let mut divergence = by_tensors(&comparisons);
    let drift = comparisons[0].output_error();
    if divergence.first_nodes == [None, None] && drift > SAME_QUANTIZED {
        divergence.drift = Some(drift);
        divergence.remark = describe_drift(drift, comparisons[0].input_error());
    }
    divergence
}

fn by_tensors(comparisons: &[Comparison; 2]) -> Divergence {
    let mut divergence = Divergence::default();
    for (side, comparison) in comparisons.iter().enumerate() {
        let culprit = comparison.culprit();
        divergence.first_nodes[side] = culprit.map(|index| comparison.node(index).name.clone());
        divergence.errors[side] = comparison.errors(culprit);
    }
    divergence
}

fn describe_drift(drift: f64, input_error: f64) -> String {
    let cause = if input_error > SAME_QUANTIZED {
        format!("Quantizing the input already changes it by {:.0}%, so its scaling may be wrong.", 100.0 * input_error)
    } else {
        "The error grows from layer to layer, as rounding errors do.".into()
    };
    let extent = if drift < 1.0 { "" } else { " or more" };
    format!("The outputs are {:.0}%{extent} apart, but no single node stands out. {cause}", 100.0 * drift)
}

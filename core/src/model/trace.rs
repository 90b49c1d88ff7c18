//! The tensors of a run, a few at a time, and where NaN and infinity start among them.

use serde::{Deserialize, Serialize};
use tensorlathe_format::lower::{Elements, Probe};
use tensorlathe_format::source::{Node, Port, Size, ValueId};
use tensorlathe_ir::{DType, Result, Tensor};

use crate::model::Model;

pub type Gpu = Option<std::rc::Rc<dyn tensorlathe_runtime::Accelerator>>;
pub type Inputs = [(String, Tensor)];

/// A trace holds no more bytes than this at once, and runs the model again for the next tensors.
const MOST_BYTES: u64 = 128 << 20;
/// What a tensor whose size depends on data is taken to need.
const GUESS: u64 = 1 << 20;

/// The main graph's tensors that depend on the inputs, in running order, each with its node.
pub fn tensors(model: &Model) -> Vec<(&Node, ValueId)> {
    let graph = &model.source.graph;
    let lowered = &model.lowered;
    let nodes = graph.order().into_iter().filter(|&at| lowered.needed[at]).map(|at| &graph.nodes[at]);
    let nodes = nodes.filter(|node| node.role.is_lowered()).collect::<Vec<_>>();
    let mut is_used = vec![false; graph.values.len()];
    let read = nodes.iter().flat_map(|node| node.inputs.iter().flatten());
    read.chain(lowered.outputs.iter().map(|port| &port.value)).for_each(|own| is_used[own.0] = true);
    lowered.inputs.iter().for_each(|port| is_used[port.value.0] = false);
    let is_plain = |value: &ValueId| {
        let own = &lowered.values[value.0];
        is_used[value.0] && own.elements.is_none() && own.holds.is_none() && own.dtype.is_some_and(DType::is_numeric)
    };
    nodes
        .into_iter()
        .flat_map(|node| node.outputs.iter().filter(|own| is_plain(own)).map(move |&own| (node, own)))
        .collect()
}

/// Some tensors, as the file has them. The ops run one by one.
pub async fn values(model: &Model, ids: &[ValueId], inputs: &Inputs, gpu: &Gpu) -> Result<Vec<Tensor>> {
    let ports = ids.iter().map(|&value| Port { name: model.source.graph[value].name.clone(), value }).collect();
    let run =
        model.probed(Probe { ports, gradient_of: None })?.literal_runner(gpu.clone()).run(inputs, &|_| {}).await?;
    Ok(run.outputs.into_iter().map(|own| own.1).collect())
}

/// The floats that a quantized tensor stands for, or else the tensor itself.
pub fn decoded(model: &Model, value: ValueId, tensor: Tensor) -> Result<Tensor> {
    match model.source.graph[value].quantization.as_ref().filter(|_| tensor.dtype().is_integer()) {
        Some(own) => {
            let quantization = own.quantization(tensor.dtype(), &sizes(&tensor))?;
            tensorlathe_cpu::dequantize_tensor(tensor, &quantization)
        }
        None => Ok(tensor),
    }
}

pub fn sizes(tensor: &Tensor) -> Vec<Size> {
    tensor.shape().iter().map(|&own| Size::Fixed(own as u64)).collect()
}

/// Splits tensors into runs that fit in memory together.
pub fn batches(model: &Model, ids: &[ValueId], inputs: &Inputs) -> Result<Vec<Vec<ValueId>>> {
    let sized = model.lower_with(inputs.iter().map(|(name, own)| (name.clone(), sizes(own))).collect())?;
    let mut batches = Vec::<Vec<ValueId>>::new();
    let mut room = 0;
    for &id in ids {
        let mut dims = sized.values[id.0].dims.iter().flatten();
        let bytes = dims.try_fold(4u64, |all, own| all.checked_mul(own.known()? as u64)).unwrap_or(GUESS);
        match batches.last_mut().filter(|_| bytes <= room) {
            Some(last) => last.push(id),
            None => (_, room) = (batches.push(vec![id]), MOST_BYTES),
        }
        room = room.saturating_sub(bytes);
    }
    Ok(batches)
}

/// What `note` makes of each tensor.
pub async fn noted<T>(
    model: &Model,
    ids: &[ValueId],
    inputs: &Inputs,
    gpu: &Gpu,
    note: fn(&Tensor) -> T,
) -> Result<Vec<T>> {
    let mut notes = vec![];
    for batch in batches(model, ids, inputs)? {
        for (tensor, &id) in values(model, &batch, inputs, gpu).await?.into_iter().zip(&batch) {
            notes.push(note(&decoded(model, id, tensor)?));
        }
    }
    Ok(notes)
}

/// Whether it holds NaN, and whether it holds infinity.
fn oddities(tensor: &Tensor) -> [bool; 2] {
    match tensor.values::<f32>() {
        Some(own) => [own.iter().any(|x| x.is_nan()), own.iter().any(|x| x.is_infinite())],
        None if tensor.dtype().is_float() => {
            [f64::is_nan, f64::is_infinite].map(|is| tensor.to_floats().into_iter().any(is))
        }
        None => [false; 2],
    }
}

pub fn is_finite(tensor: &Tensor) -> bool {
    oddities(tensor) == [false; 2]
}

/// Where the first NaN, or the first infinity, comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub is_nan: bool,
    pub node: String,
    /// `None` for an input.
    pub op: Option<String>,
    /// A weight of the node's that holds one already.
    pub weight: Option<String>,
}

impl std::fmt::Display for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the first {} comes from ", if self.is_nan { "NaN" } else { "infinity" })?;
        match &self.op {
            Some(op) => write!(f, "node \"{}\" ({op})", self.node)?,
            None => write!(f, "the input \"{}\"", self.node)?,
        }
        self.weight.iter().try_for_each(|weight| write!(f, ", whose weight \"{weight}\" holds one"))
    }
}

fn start(model: &Model, node: &Node, kind: usize) -> Start {
    let holds = |value: &&ValueId| match &model.lowered.values[value.0].elements {
        Some(Elements::Constant(own)) => own.dtype().is_float() && own.tensor().is_ok_and(|own| oddities(&own)[kind]),
        _ => false,
    };
    let weight = node.inputs.iter().flatten().find(holds).map(|&own| model.source.graph[own].name.clone());
    Start { is_nan: kind == 0, node: node.name.clone(), op: Some(node.shown_op().into()), weight }
}

/// It runs on the CPU, since a shader may take it that there is no NaN and no infinity.
pub async fn not_finite(model: &Model, inputs: &Inputs) -> Result<Vec<Start>> {
    let (nodes, ids): (Vec<_>, Vec<_>) = tensors(model).into_iter().unzip();
    let found = noted(model, &ids, inputs, &None, oddities).await?;
    let first = |kind: usize| match inputs.iter().find(|own| oddities(&own.1)[kind]) {
        Some((name, _)) => Some(Start { is_nan: kind == 0, node: name.clone(), op: None, weight: None }),
        None => Some(start(model, nodes[found.iter().position(|own| own[kind])?], kind)),
    };
    Ok((0..2).filter_map(first).collect())
}

/// The first node that has a NaN among its weights. Nothing runs.
pub fn stored_nans(model: &Model) -> Option<Start> {
    tensors(model).into_iter().map(|(node, _)| start(model, node, 0)).find(|own| own.weight.is_some())
}

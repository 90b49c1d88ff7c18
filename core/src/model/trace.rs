//! The tensors of a run, a few at a time, and where NaN and infinity start among them.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tensorlathe_cpu::dequantize_tensor;
use tensorlathe_format::lower::{Elements, Inferred, Probe, Request, Tap};
use tensorlathe_format::source::{Graph, Node, Port, Size, Value, ValueId};
use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_runtime::Accelerator;

use crate::model::Model;

/// The GPU to run on, or `None` for the CPU.
pub type Gpu = Option<Rc<dyn Accelerator>>;
/// A run's inputs, by name.
pub type Inputs = [(String, Tensor)];

/// A trace holds no more bytes than this at once, and runs the model again for the next tensors.
const MOST_BYTES: u64 = 128 << 20;
/// What a tensor whose size depends on data is taken to need.
const GUESSED_BYTES: u64 = 1 << 20;
/// Every element is counted as a `float32`.
const ELEMENT_BYTES: u64 = 4;

/// The main graph's tensors that depend on the inputs, in running order, each with its node.
pub fn tensors(model: &Model) -> Vec<(&Node, ValueId)> {
    let graph = &model.source.graph;
    let lowered = &model.lowered;
    let needed = graph.order().into_iter().filter(|&index| lowered.needed[index]).map(|index| &graph.nodes[index]);
    let nodes: Vec<&Node> = needed.filter(|node| node.role.is_lowered()).collect();

    let mut is_used = vec![false; graph.values.len()];
    for operand in nodes.iter().flat_map(|node| node.inputs.iter().flatten()) {
        is_used[operand.0] = true;
    }
    for output in &lowered.outputs {
        is_used[output.value.0] = true;
    }
    for input in &lowered.inputs {
        is_used[input.value.0] = false;
    }

    let mut tensors = Vec::new();
    for node in nodes {
        for &value in &node.outputs {
            let inferred = &lowered.values[value.0];
            let is_computed = inferred.elements.is_none();
            let is_numeric = inferred.holds.is_none() && inferred.dtype.is_some_and(DType::is_numeric);
            if is_used[value.0] && is_computed && is_numeric {
                tensors.push((node, value));
            }
        }
    }
    tensors
}

/// Some tensors, as the file has them. The ops run one by one.
pub async fn values(model: &Model, ids: &[ValueId], inputs: &Inputs, gpu: &Gpu) -> Result<Vec<Tensor>> {
    let ports = ids.iter().map(|&value| Port { name: model.source.graph[value].name.clone(), value }).collect();
    let probed = model.probed(Probe { ports, gradient_of: None })?;
    let run = probed.literal_runner(gpu.clone()).run(inputs, &|_| {}).await?;
    Ok(run.outputs.into_iter().map(|(_, tensor)| tensor).collect())
}

/// What a tap sees of the tensors inside branches and loops. The ops run one by one.
pub async fn tapped(model: &Model, tap: Arc<dyn Tap>, inputs: &Inputs, gpu: &Gpu) -> Result<Vec<Tensor>> {
    let request = Request { tap: Some(tap), ..model.request.clone() };
    let tapped = Model { pins: model.pins.clone(), ..model.relowered(request)? };
    let run = tapped.literal_runner(gpu.clone()).run(inputs, &|_| {}).await?;
    Ok(run.outputs.into_iter().map(|(_, tensor)| tensor).collect())
}

/// The floats that a quantized tensor stands for, or else the tensor itself.
pub fn decoded(model: &Model, value: ValueId, tensor: Tensor) -> Result<Tensor> {
    decoded_value(&model.source.graph[value], tensor)
}

/// The same for a value of any graph.
pub fn decoded_value(value: &Value, tensor: Tensor) -> Result<Tensor> {
    match &value.quantization {
        Some(stored) if tensor.dtype().is_integer() => {
            let quantization = stored.quantization(tensor.dtype(), &sizes(&tensor))?;
            dequantize_tensor(tensor, &quantization)
        }
        _ => Ok(tensor),
    }
}

/// A tensor's shape, as fixed sizes.
pub fn sizes(tensor: &Tensor) -> Vec<Size> {
    tensor.shape().iter().map(|&size| Size::Fixed(size as u64)).collect()
}

/// Splits tensors into runs that fit in memory together.
pub fn batches(model: &Model, ids: &[ValueId], inputs: &Inputs) -> Result<Vec<Vec<ValueId>>> {
    let sized = model.lower_with(inputs.iter().map(|(name, tensor)| (name.clone(), sizes(tensor))).collect())?;
    let mut batches = Vec::<Vec<ValueId>>::new();
    let mut room = 0;
    for &id in ids {
        let mut dims = sized.values[id.0].dims.iter().flatten();
        let bytes = dims.try_fold(ELEMENT_BYTES, |bytes, dim| bytes.checked_mul(dim.known()? as u64));
        let bytes = bytes.unwrap_or(GUESSED_BYTES);
        match batches.last_mut() {
            Some(batch) if bytes <= room => batch.push(id),
            _ => {
                batches.push(vec![id]);
                room = MOST_BYTES;
            }
        }
        room = room.saturating_sub(bytes);
    }
    Ok(batches)
}

/// Computes the tensors batch by batch, and keeps only what `note` makes of each one's decoded values.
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

/// Which kinds of value that are not finite a tensor holds.
#[derive(Clone, Copy, Default)]
struct NonFinite {
    has_nan: bool,
    has_infinity: bool,
}

impl NonFinite {
    fn of(tensor: &Tensor) -> Self {
        if let Some(values) = tensor.values::<f32>() {
            let has_nan = values.iter().any(|x| x.is_nan());
            return Self { has_nan, has_infinity: values.iter().any(|x| x.is_infinite()) };
        }
        if !tensor.dtype().is_float() {
            return Self::default();
        }
        let values = tensor.to_floats();
        Self { has_nan: values.iter().any(|x| x.is_nan()), has_infinity: values.iter().any(|x| x.is_infinite()) }
    }

    fn has(self, sought: Sought) -> bool {
        match sought {
            Sought::Nan => self.has_nan,
            Sought::Infinity => self.has_infinity,
        }
    }
}

/// A kind of value that is not finite.
#[derive(Clone, Copy, PartialEq)]
pub enum Sought {
    Nan,
    Infinity,
}

/// Whether a tensor holds neither NaN nor infinity.
pub fn is_finite(tensor: &Tensor) -> bool {
    let NonFinite { has_nan, has_infinity } = NonFinite::of(tensor);
    !has_nan && !has_infinity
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
    /// For a node in a branch or a loop, how often it had run before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<usize>,
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the first {} comes from ", if self.is_nan { "NaN" } else { "infinity" })?;
        match &self.op {
            Some(op) => write!(f, "node \"{}\" ({op})", self.node)?,
            None => write!(f, "the input \"{}\"", self.node)?,
        }
        if let Some(turn) = self.turn {
            write!(f, " in its turn {turn}")?;
        }
        if let Some(weight) = &self.weight {
            write!(f, ", whose weight \"{weight}\" holds one")?;
        }
        Ok(())
    }
}

/// Describes `node` as the place where the `sought` values start, and looks for them in its weights.
fn start_at(model: &Model, node: &Node, sought: Sought) -> Start {
    start_in(&model.source.graph, &model.lowered.values, node, sought)
}

/// The same for a node of any graph, of whose values lowering has `inferred` this.
pub fn start_in(graph: &Graph, inferred: &[Inferred], node: &Node, sought: Sought) -> Start {
    let is_tainted_weight = |value: &&ValueId| {
        let Some(Inferred { elements: Some(Elements::Constant(weight)), .. }) = inferred.get(value.0) else {
            return false;
        };
        weight.dtype().is_float() && weight.tensor().is_ok_and(|tensor| NonFinite::of(&tensor).has(sought))
    };
    let weight = node.inputs.iter().flatten().find(is_tainted_weight);
    Start {
        is_nan: sought == Sought::Nan,
        node: node.name.clone(),
        op: Some(node.shown_op().into()),
        weight: weight.map(|&value| graph[value].name.clone()),
        turn: None,
    }
}

/// Where in the main graph the first NaN and the first infinity of a run come from.
///
/// It runs on the CPU, since a shader may assume that there is no NaN and no infinity.
pub async fn not_finite(model: &Model, inputs: &Inputs) -> Result<Vec<Start>> {
    let (nodes, ids): (Vec<_>, Vec<_>) = tensors(model).into_iter().unzip();
    let contents = noted(model, &ids, inputs, &None, NonFinite::of).await?;
    let mut starts = Vec::new();
    for sought in [Sought::Nan, Sought::Infinity] {
        if let Some((name, _)) = inputs.iter().find(|(_, input)| NonFinite::of(input).has(sought)) {
            starts.push(Start {
                is_nan: sought == Sought::Nan,
                node: name.clone(),
                op: None,
                weight: None,
                turn: None,
            });
        } else if let Some(position) = contents.iter().position(|content| content.has(sought)) {
            starts.push(start_at(model, nodes[position], sought));
        }
    }
    Ok(starts)
}

/// The first node that has a NaN among its weights. Nothing runs.
pub fn stored_nans(model: &Model) -> Option<Start> {
    tensors(model).into_iter().map(|(node, _)| start_at(model, node, Sought::Nan)).find(|start| start.weight.is_some())
}

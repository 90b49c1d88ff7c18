//! Gives two models the same inputs and pairs their outputs, though layouts, names and quantization may differ.

use std::rc::Rc;

use tensorlathe_cpu::{dequantize_tensor, quantize_tensor};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Node, Port, Quantization, Result, State, Tensor};
use tensorlathe_passes::{images, quantized};
use tensorlathe_runtime::{Accelerator, Placement};

use super::Named;
use crate::model::{Model, Runner};

/// An output's name, and its value in each model.
pub type Paired = (String, Tensor, Tensor);

fn quantization_of(graph: &Graph, node: &Node) -> Option<Quantization> {
    let is_pair = matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_));
    is_pair
        .then(|| Quantization::of(graph.constant(node.operands[1])?, graph.constant(node.operands[2])?))?
        .filter(Quantization::is_single)
}

/// The grid of the first op of this kind that takes an input, or a rearranged copy of it.
fn first_quantization(graph: &Graph, name: &str, is_wanted: fn(&Prim) -> bool) -> Option<Quantization> {
    let mut copies = vec![graph.inputs.iter().find(|port| port.name == name)?.value];
    for node in graph.nodes() {
        match &node.op {
            _ if node.operands.first().is_none_or(|x| !copies.contains(x)) => {}
            op if is_wanted(op) => return quantization_of(graph, node),
            op => copies.extend(node.results.first().filter(|_| quantized::only_moves(op, None))),
        }
    }
    None
}

/// The grid that an input of integers lies on.
pub fn input_quantization(graph: &Graph, name: &str) -> Option<Quantization> {
    first_quantization(graph, name, |op| matches!(op, Prim::Dequantize(_)))
}

/// The least and the greatest value that a quantized model tells apart in an input.
pub fn input_range(graph: &Graph, name: &str) -> Option<(f64, f64)> {
    let quantization = first_quantization(graph, name, |op| matches!(op, Prim::Quantize(_) | Prim::Dequantize(_)))?;
    let real = |integer: f64| (integer - quantization.zeros[0] as f64) * f64::from(quantization.scales[0]);
    let (least, greatest) = quantization.dtype.range();
    Some((real(least), real(greatest)))
}

pub fn output_quantization(graph: &Graph, name: &str) -> Option<Quantization> {
    let mut node = graph.producer(graph.outputs.iter().find(|port| port.name == name)?.value)?;
    while quantized::only_moves(&node.op, None) {
        node = graph.producer(node.operands[0])?;
    }
    quantization_of(graph, node).filter(|_| matches!(node.op, Prim::Quantize(_)))
}

/// Two models that run on the same inputs.
pub struct Pair<'a> {
    models: [&'a Model; 2],
    runners: [Runner; 2],
    accelerator: Option<Rc<dyn Accelerator>>,
    /// The second model's last outputs. Where it takes state as an input, they hold the next.
    last_outputs: Named,
    pub(super) placement: Placement,
}

impl<'a> Pair<'a> {
    pub fn new(first: &'a Model, other: &'a Model, accelerator: Option<Rc<dyn Accelerator>>) -> Self {
        let runners = [first.literal_runner(accelerator.clone()), other.runner(accelerator.clone())];
        Self { models: [first, other], runners, accelerator, last_outputs: vec![], placement: Placement::default() }
    }

    /// A name as the second model's format spells it.
    fn spelled(&self, name: &str) -> String {
        self.models[1].format().target().map_or_else(|| name.into(), |target| target.port_name(name))
    }

    /// The position of the second model's port that has this name in the first.
    pub(super) fn counterpart(&self, ports: &[(String, Tensor)], name: &str) -> Option<usize> {
        let spelled = self.spelled(name);
        ports.iter().position(|(other, _)| *other == name || *other == spelled)
    }

    /// Whether the second model takes one of the first's variables as an input, and gives it as an output.
    fn is_shared(&self, state: &State) -> bool {
        self.models[1].lowered.inputs.iter().any(|port| port.name == self.spelled(&state.name))
    }

    /// Whether only the second model remembers earlier runs, as a fused LSTM does. Each run then starts afresh.
    pub(super) fn restarts(&self) -> bool {
        self.models[0].lowered.graph.states.is_empty() && !self.models[1].lowered.graph.states.is_empty()
    }

    /// What a model's variables hold now.
    pub(super) fn state(&self, side: usize) -> Result<Named> {
        Ok(self.runners[side].contents()?.into_iter().map(|(state, tensor)| (state.name.clone(), tensor)).collect())
    }

    /// In the next run the second model gets the first's state, and not what it gave itself.
    pub(super) fn share_state(&mut self) {
        self.last_outputs.clear();
    }

    /// Gives tensors of the first model's `ports` the other's layout.
    fn turned(&self, ports: &[Port], tensors: &[(String, Tensor)]) -> Result<Named> {
        let turn = |(name, tensor): &(String, Tensor)| match self.models[1].layout {
            Some(to) => {
                Ok((name.clone(), images::turn(&self.models[0].lowered.graph, ports, name, tensor, to.order())?))
            }
            None => Ok((name.clone(), tensor.clone())),
        };
        tensors.iter().map(turn).collect()
    }

    /// The first model's inputs, as each model takes them.
    pub fn inputs(&self, inputs: &[(String, Tensor)]) -> Result<[Named; 2]> {
        let mut theirs = self.turned(self.models[0].lowered.graph.given_inputs(), inputs)?;
        for (state, contents) in self.runners[0].contents()?.into_iter().filter(|(state, _)| self.is_shared(state)) {
            let carried = self.counterpart(&self.last_outputs, &state.next_name());
            theirs.push((state.name.clone(), carried.map_or(contents, |at| self.last_outputs[at].1.clone())));
        }
        let stored_form =
            |(name, tensor): (String, Tensor)| match input_quantization(&self.models[1].lowered.graph, &name) {
                Some(quantization) if tensor.dtype().is_float() => {
                    Ok((name, quantize_tensor(tensor.cast(DType::F32)?, &quantization)?))
                }
                _ => Ok((self.spelled(&name), tensor)),
            };
        Ok([inputs.to_vec(), theirs.into_iter().map(stored_form).collect::<Result<_>>()?])
    }

    /// The same for a first run, whatever has run since.
    pub(super) fn initial_inputs(&self, inputs: &[(String, Tensor)]) -> Result<[Named; 2]> {
        Self::new(self.models[0], self.models[1], None).inputs(inputs)
    }

    /// Runs both models, and pairs their outputs.
    pub async fn run(&mut self, inputs: &[(String, Tensor)], progress: &dyn Fn(f32)) -> Result<Vec<Paired>> {
        let given = self.inputs(inputs)?;
        let mut results = Vec::new();
        for (side, runner) in self.runners.iter_mut().enumerate() {
            let run = runner.run(&given[side], &|share| progress((side as f32 + share) / 2.0)).await?;
            self.placement += &run.placement;
            results.push(run.outputs);
        }
        // A runner draws new noise in each run, unless it is prepared anew, as only the first is for other sizes.
        let draws_noise = quantized::has(&self.models[0].lowered.graph, &|_, node| matches!(node.op, Prim::Random(_)));
        let restarts_both = draws_noise && self.models[0].lowered.graph.states.is_empty();
        if restarts_both {
            self.runners[0] = self.models[0].literal_runner(self.accelerator.clone());
        }
        if restarts_both || self.restarts() {
            self.runners[1] = self.models[1].runner(self.accelerator.clone());
        }
        self.last_outputs = results.remove(1);
        self.paired(&results[0], &self.state(0)?, &self.last_outputs)
    }

    /// Pairs the first model's outputs, and the state that it is left in, with the second model's outputs.
    /// Those may have another layout, and integers for floats.
    pub(super) fn paired(&self, expected: &Named, state: &Named, actual: &Named) -> Result<Vec<Paired>> {
        let [first, other] = self.models;
        let mut wanted = self.turned(first.lowered.graph.given_outputs(), expected)?;
        for shared in first.lowered.graph.states.iter().filter(|state| self.is_shared(state)) {
            let contents = state.iter().find(|(name, _)| *name == shared.name);
            wanted.extend(contents.map(|(_, tensor)| (shared.next_name(), tensor.clone())));
        }
        let paired = |(name, expected): (String, Tensor)| {
            let at = self.counterpart(actual, &name);
            let mut found = actual[at.ok_or_else(|| invalid!("{} has no output \"{name}\"", other.name))?].1.clone();
            if let Some(quantization) =
                output_quantization(&other.lowered.graph, &name).filter(|_| expected.dtype().is_float())
            {
                found = dequantize_tensor(found, &quantization)?.cast(expected.dtype())?;
            }
            Ok((name, expected, found))
        };
        wanted.into_iter().map(paired).collect()
    }
}

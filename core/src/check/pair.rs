//! Gives two models the same inputs and pairs their outputs, though layouts, names and quantization may differ.

use std::rc::Rc;

use tensorlathe_cpu::{dequantize_tensor, quantize_tensor};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Node, Port, Quantization, Result, State, Tensor};
use tensorlathe_passes::{any_node, images, quantized};
use tensorlathe_runtime::{Accelerator, Placement};

use super::Named;
use crate::model::{Model, Runner};

/// The position of the first model, the source, in an array that has an entry for each.
pub(super) const FIRST: usize = 0;
/// The position of the model that is checked against the first.
pub(super) const SECOND: usize = 1;

/// One output of both models.
pub struct Paired {
    pub name: String,
    /// Its value in the first model.
    pub expected: Tensor,
    /// Its value in the second.
    pub actual: Tensor,
}

/// The scale and zero point of a node that quantizes or dequantizes, if it has one of each.
fn quantization_of(graph: &Graph, node: &Node) -> Option<Quantization> {
    if !matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_)) {
        return None;
    }
    let scale = graph.constant(node.operands[1])?;
    let zero_point = graph.constant(node.operands[2])?;
    Quantization::of(scale, zero_point).filter(Quantization::is_single)
}

/// The quantization of the first op of this kind that takes an input, or a rearranged copy of it.
fn first_quantization(graph: &Graph, name: &str, is_wanted: fn(&Prim) -> bool) -> Option<Quantization> {
    let mut copies = vec![graph.inputs.iter().find(|port| port.name == name)?.value];
    for node in graph.nodes() {
        if !node.operands.first().is_some_and(|x| copies.contains(x)) {
            continue;
        }
        if is_wanted(&node.op) {
            return quantization_of(graph, node);
        }
        if quantized::only_moves(&node.op, None) {
            copies.extend(node.results.first());
        }
    }
    None
}

/// The scale and zero point of an input whose integers stand for floats.
pub fn input_quantization(graph: &Graph, name: &str) -> Option<Quantization> {
    first_quantization(graph, name, |op| matches!(op, Prim::Dequantize(_)))
}

/// The least and the greatest value that a quantized model tells apart in an input.
pub fn input_range(graph: &Graph, name: &str) -> Option<(f64, f64)> {
    let quantization = first_quantization(graph, name, |op| matches!(op, Prim::Quantize(_) | Prim::Dequantize(_)))?;
    let real = |integer: f64| (integer - quantization.zero_points[0] as f64) * f64::from(quantization.scales[0]);
    let (least, greatest) = quantization.dtype.range();
    Some((real(least), real(greatest)))
}

/// The scale and zero point of an output whose integers stand for floats.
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
    pub fn new(first: &'a Model, second: &'a Model, accelerator: Option<Rc<dyn Accelerator>>) -> Self {
        let runners = [first.literal_runner(accelerator.clone()), second.runner(accelerator.clone())];
        Self { models: [first, second], runners, accelerator, last_outputs: vec![], placement: Placement::default() }
    }

    /// A port's name as the second model's format writes it.
    fn name_in_second(&self, name: &str) -> String {
        match self.models[SECOND].format().target() {
            Some(target) => target.port_name(name),
            None => name.into(),
        }
    }

    /// The tensor among the second model's `outputs` that has this name in the first model.
    fn counterpart<'t>(&self, outputs: &'t Named, name: &str) -> Option<&'t Tensor> {
        let written_name = self.name_in_second(name);
        outputs.iter().find(|(other, _)| *other == name || *other == written_name).map(|(_, tensor)| tensor)
    }

    /// Whether the second model takes one of the first's variables as an input, and gives it as an output.
    fn is_shared(&self, state: &State) -> bool {
        self.models[SECOND].lowered.inputs.iter().any(|port| port.name == self.name_in_second(&state.name))
    }

    /// Whether only the second model remembers earlier runs, as a fused LSTM does. Each run then starts afresh.
    pub(super) fn restarts(&self) -> bool {
        self.models[FIRST].lowered.graph.states.is_empty() && !self.models[SECOND].lowered.graph.states.is_empty()
    }

    /// What a model's variables hold now.
    pub(super) fn state(&self, side: usize) -> Result<Named> {
        Ok(self.runners[side].contents()?.into_iter().map(|(state, tensor)| (state.name.clone(), tensor)).collect())
    }

    /// In the next run the second model gets the first's state, and not what it gave itself.
    pub(super) fn share_state(&mut self) {
        self.last_outputs.clear();
    }

    /// Transposes tensors of the first model's `ports` into the second model's layout.
    fn in_second_layout(&self, ports: &[Port], tensors: &[(String, Tensor)]) -> Result<Named> {
        let Some(layout) = self.models[SECOND].layout else { return Ok(tensors.to_vec()) };
        let graph = &self.models[FIRST].lowered.graph;
        let mut transposed = Vec::new();
        for (name, tensor) in tensors {
            transposed.push((name.clone(), images::transpose_for_port(graph, ports, name, tensor, layout.order())?));
        }
        Ok(transposed)
    }

    /// The first model's inputs, as each model takes them.
    pub fn inputs(&self, inputs: &[(String, Tensor)]) -> Result<[Named; 2]> {
        let mut second_inputs = self.in_second_layout(self.models[FIRST].lowered.graph.given_inputs(), inputs)?;
        for (state, contents) in self.runners[FIRST].contents()? {
            if self.is_shared(state) {
                let carried = self.counterpart(&self.last_outputs, &state.next_name());
                second_inputs.push((state.name.clone(), carried.cloned().unwrap_or(contents)));
            }
        }
        for (name, tensor) in &mut second_inputs {
            match input_quantization(&self.models[SECOND].lowered.graph, name) {
                Some(quantization) if tensor.dtype().is_float() => {
                    *tensor = quantize_tensor(tensor.cast(DType::F32)?, &quantization)?;
                }
                _ => *name = self.name_in_second(name),
            }
        }
        Ok([inputs.to_vec(), second_inputs])
    }

    /// The same for a first run, whatever has run since.
    pub(super) fn initial_inputs(&self, inputs: &[(String, Tensor)]) -> Result<[Named; 2]> {
        Self::new(self.models[FIRST], self.models[SECOND], None).inputs(inputs)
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
        let draws_noise = any_node(&self.models[FIRST].lowered.graph, &|_, node| matches!(node.op, Prim::Random(_)));
        let restarts_both = draws_noise && self.models[FIRST].lowered.graph.states.is_empty();
        if restarts_both {
            self.runners[FIRST] = self.models[FIRST].literal_runner(self.accelerator.clone());
        }
        if restarts_both || self.restarts() {
            self.runners[SECOND] = self.models[SECOND].runner(self.accelerator.clone());
        }
        self.last_outputs = results.remove(SECOND);
        self.paired(&results[FIRST], &self.state(FIRST)?, &self.last_outputs)
    }

    /// Pairs the first model's outputs, and the state that it is left in, with the second model's outputs.
    /// Those may have another layout, and integers for floats.
    pub(super) fn paired(&self, first_outputs: &Named, state: &Named, second_outputs: &Named) -> Result<Vec<Paired>> {
        let [first, second] = self.models;
        let mut expected_outputs = self.in_second_layout(first.lowered.graph.given_outputs(), first_outputs)?;
        for shared in first.lowered.graph.states.iter().filter(|state| self.is_shared(state)) {
            if let Some((_, contents)) = state.iter().find(|(name, _)| *name == shared.name) {
                expected_outputs.push((shared.next_name(), contents.clone()));
            }
        }
        let mut pairs = Vec::new();
        for (name, expected) in expected_outputs {
            let Some(mut actual) = self.counterpart(second_outputs, &name).cloned() else {
                return Err(invalid!("{} has no output \"{name}\"", second.name));
            };
            if expected.dtype().is_float()
                && let Some(quantization) = output_quantization(&second.lowered.graph, &name)
            {
                actual = dequantize_tensor(actual, &quantization)?.cast(expected.dtype())?;
            }
            pairs.push(Paired { name, expected, actual });
        }
        Ok(pairs)
    }
}

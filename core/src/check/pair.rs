//! Gives two models the same inputs and pairs their outputs, though layouts, names and quantization may differ.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tensorlathe_format::source;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Node, Port, Quantization, Result, State, Tensor, list};
use tensorlathe_passes::{any_node, images, quantized};
use tensorlathe_runtime::{Accelerator, Placement};

use super::{Named, pixels, ports};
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
pub(super) fn quantization_of(graph: &Graph, node: &Node) -> Option<Quantization> {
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
    /// A sentence for each thing that was assumed to make the models' ports fit.
    assumptions: RefCell<Vec<String>>,
    /// Whether an input had to be given in another shape. Outputs may then have another layout too.
    has_other_layout: Cell<bool>,
}

impl<'a> Pair<'a> {
    pub fn new(first: &'a Model, second: &'a Model, accelerator: Option<Rc<dyn Accelerator>>) -> Self {
        let runners = [first.literal_runner(accelerator.clone()), second.runner(accelerator.clone())];
        let runners = runners.map(Runner::for_comparing);
        Self {
            models: [first, second],
            runners,
            accelerator,
            last_outputs: vec![],
            placement: Placement::default(),
            assumptions: RefCell::default(),
            has_other_layout: Cell::new(false),
        }
    }

    /// What has been assumed so far to make the models' inputs and outputs fit, as sentences.
    pub(super) fn assumptions(&self) -> Vec<String> {
        self.assumptions.borrow().clone()
    }

    fn assume(&self, sentence: String) {
        let mut assumptions = self.assumptions.borrow_mut();
        if !assumptions.contains(&sentence) {
            assumptions.push(sentence);
        }
    }

    /// A port's name as the second model's format writes it.
    fn name_in_second(&self, name: &str) -> String {
        self.models[SECOND].written_name(name)
    }

    /// Notes that two ports were taken for each other, unless their names say so.
    fn note_names(&self, kind: &str, name: &str, other_name: &str) {
        if other_name != name && other_name != self.name_in_second(name) {
            let second = &self.models[SECOND].name;
            self.assume(format!("The {kind} \"{name}\" was taken to be \"{other_name}\" of {second}."));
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
        let [first, second] = self.models;
        let counterparts = first.inputs_in(second);
        let mut second_inputs = Vec::new();
        let unscaled = pixels::as_levels(self.models, inputs.to_vec())?;
        for (name, tensor) in self.in_second_layout(first.lowered.graph.given_inputs(), &unscaled)? {
            let position = first.lowered.inputs.iter().position(|port| port.name == name);
            second_inputs.push(match position.and_then(|position| counterparts[position]) {
                Some(port) => (port.name.clone(), self.fitted(&name, tensor, port)?),
                None => (self.name_in_second(&name), tensor),
            });
        }
        for (state, contents) in self.runners[FIRST].contents()? {
            if self.is_shared(state) {
                let carried = self.counterpart(&self.last_outputs, &state.next_name()).cloned().unwrap_or(contents);
                let name = self.name_in_second(&state.name);
                let quantization = input_quantization(&second.lowered.graph, &name);
                let dtype = carried.dtype();
                second_inputs.push((name, ports::in_type(carried, dtype, [None, quantization])?));
            }
        }
        Ok([inputs.to_vec(), second_inputs])
    }

    /// The first model's input `name`, in the shape and the type of the second model's `port`.
    fn fitted(&self, name: &str, mut tensor: Tensor, port: &source::Port) -> Result<Tensor> {
        let [first, second] = self.models;
        self.note_names("input", name, &port.name);
        if let Some(dims) = ports::dims_of(second, port) {
            let shaped = ports::in_shape(&tensor, dims)?;
            if shaped.shape() != tensor.shape() {
                self.has_other_layout.set(true);
                self.assume(format!("For {}, the input \"{name}\" was rearranged to {}.", second.name, list(dims)));
            }
            tensor = shaped;
        }
        let given = input_quantization(&first.lowered.graph, name);
        let wanted = input_quantization(&second.lowered.graph, &port.name);
        let dtype = second.lowered.values[port.value.0].dtype.unwrap_or(tensor.dtype());
        let has_scale = (given.is_some() && dtype.is_float()) || (wanted.is_some() && tensor.dtype().is_float());
        if given.is_some() && wanted.is_some() && given != wanted {
            self.assume(format!(
                "For {}, the input \"{name}\" was quantized anew, with that model's scale.",
                second.name
            ));
        } else if dtype != tensor.dtype() && !has_scale {
            self.assume(format!("For {}, the input \"{name}\" was cast to {dtype}.", second.name));
        }
        ports::in_type(tensor, dtype, [given, wanted])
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
            self.runners[FIRST] = self.models[FIRST].literal_runner(self.accelerator.clone()).for_comparing();
        }
        if restarts_both || self.restarts() {
            self.runners[SECOND] = self.models[SECOND].runner(self.accelerator.clone()).for_comparing();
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
        let names: Vec<&str> = expected_outputs.iter().map(|(name, _)| name.as_str()).collect();
        let other_names: Vec<&str> = second_outputs.iter().map(|(name, _)| name.as_str()).collect();
        let positions = ports::counterparts(&names, &other_names, &|name| self.name_in_second(name));
        let mut left: Vec<usize> = (0..other_names.len()).filter(|&other| !positions.contains(&Some(other))).collect();
        let mut pairs = Vec::new();
        for (expected, position) in expected_outputs.iter().zip(positions) {
            let (name, _) = expected;
            let position = match position {
                Some(position) => position,
                None if names.len() <= other_names.len() => {
                    left.remove(self.nearest_output(expected, second_outputs, &left)?)
                }
                None => return Err(invalid!("{} has no output \"{name}\"", second.name)),
            };
            self.note_names("output", name, other_names[position]);
            pairs.push(self.pair_outputs(expected, &second_outputs[position])?);
        }
        Ok(pairs)
    }

    /// Which of the second model's outputs at the positions `left` is nearest to `expected`. Converters number outputs
    /// in any order, so where names do not tell, values do.
    fn nearest_output(&self, expected: &(String, Tensor), outputs: &Named, left: &[usize]) -> Result<usize> {
        let mut distances = Vec::new();
        for &position in left {
            let Paired { expected, actual, .. } = self.pair_outputs(expected, &outputs[position])?;
            distances.push(ports::distance(&expected, &actual));
        }
        let nearest = (0..left.len()).min_by(|&a, &b| distances[a].total_cmp(&distances[b]));
        nearest.ok_or_else(|| invalid!("{} has no output \"{}\"", self.models[SECOND].name, expected.0))
    }

    fn pair_outputs(
        &self,
        (name, expected): &(String, Tensor),
        (other_name, actual): &(String, Tensor),
    ) -> Result<Paired> {
        let [first, second] = self.models.map(|model| &model.lowered.graph);
        let quantizations = [output_quantization(first, name), output_quantization(second, other_name)];
        let [mut expected, actual] = ports::in_common_type([expected.clone(), actual.clone()], quantizations)?;
        let actual = self.models[SECOND].in_source_type(actual, expected.dtype())?;
        if self.has_other_layout.get() {
            expected = ports::in_nearest_layout(&expected, &actual)?;
        }
        Ok(Paired { name: name.clone(), expected, actual })
    }
}

//! Checks that two models compute the same.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Model, Runner, ValueInfo};
use crate::exec::{Accelerator, Placement};
use crate::formats::tf;
use crate::ir::{DType, Graph, Grid, Node, Port, State, Tensor};
use crate::passes::{images, quantized};
use crate::prim::Prim;
use crate::source::{Format, Value};
use crate::{Result, inside};

/// The result of running two models on the same inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    pub passed: bool,
    /// The GPU that ran them, or `None` for the CPU.
    pub gpu: Option<String>,
    /// Where the ops of both models ran, over all runs.
    pub placement: Placement,
    pub runs: Vec<CheckedRun>,
    /// If the check failed, the first node of each model whose result the other does not compute.
    #[serde(default)]
    pub first_nodes: [Option<String>; 2],
    /// For each model that gave NaN or infinity, where those start.
    #[serde(default)]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckedRun {
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<Difference>,
}

/// How far apart one output is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    pub name: String,
    /// The largest absolute difference. It is infinite if the types differ, or a NaN or infinity has no match.
    pub largest: f64,
    /// The most that is allowed: 1e-4 of the first model's largest finite value; 1e-2 for 16-bit floats;
    /// 5e-2 for what is quantized; 0 for other integers.
    pub tolerance: f64,
    pub passed: bool,
}

impl Check {
    /// Where the models of these names part ways, and the notes.
    #[doc(hidden)]
    pub fn remarks(&self, names: [&str; 2]) -> Vec<String> {
        let place = |(node, name): (&Option<String>, &str)| Some(format!("node \"{}\" of {name}", node.as_ref()?));
        let places: Vec<String> = self.first_nodes.iter().zip(names).filter_map(place).collect();
        let first = (!places.is_empty()).then(|| format!("They first differ at {}.", places.join(" and ")));
        first.into_iter().chain(self.notes.clone()).collect()
    }
}

impl Model {
    /// Runs this model and `other` on the same inputs, which are [`Model::sample_inputs`] unless given.
    ///
    /// This model runs op by op as its file has it, so a faulty simplification in a conversion cannot hide.
    pub async fn compare(
        &self,
        other: &Model,
        inputs: Option<Vec<(String, Tensor)>>,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Check> {
        let mut sets = inputs.map_or_else(|| self.sample_inputs(), |given| Ok(vec![given]))?;
        let gpu = accelerator.as_ref().map(|accelerator| accelerator.name());
        let (mut pair, mut runs) = (Pair::new(self, other, accelerator.clone()), vec![]);
        let (mut first_nodes, mut notes) = ([None, None], vec![]);
        // Only a second run shows what the first wrote.
        if sets.len() == 1 && !self.state().is_empty() {
            sets.push(sets[0].clone());
        }
        let is_rough = self.is_rough_beside(other);
        for (set, inputs) in sets.iter().enumerate() {
            let found = pair.run(inputs, &|share| progress((set as f32 + share) / sets.len() as f32)).await?;
            let compare = |(name, expected, actual): &(String, Tensor, Tensor)| {
                let is_rough =
                    is_rough && (expected.dtype().is_float() || output_grid(&self.lowered.graph, name).is_some());
                difference(name, expected, actual, is_rough)
            };
            let (outputs, given): (Vec<_>, _) = (found.iter().map(compare).collect(), pair.inputs(inputs)?);
            // These only explain the verdict, so a model that cannot be looked into still gets one.
            if first_nodes == [None, None] && outputs.iter().any(|own| !own.passed) {
                let sides = [0, 1].map(|at| (pair.models[at], &given[at][..], accelerator.clone()));
                first_nodes = inside::parting(sides).await.map(|own| own.first_nodes).unwrap_or_default();
            }
            let are_finite = |at: usize| found.iter().all(|own| inside::is_finite([&own.1, &own.2][at]));
            for at in (0..2).filter(|&at| notes.is_empty() && !are_finite(at)).collect::<Vec<_>>() {
                let starts = inside::not_finite(pair.models[at], &given[at]).await.unwrap_or_default();
                notes.extend(starts.iter().map(|own| format!("In {}, {own}.", pair.models[at].name)));
            }
            let inputs = inputs.iter().map(|(name, tensor)| ValueInfo::new(name, (&tensor.ty()).into())).collect();
            runs.push(CheckedRun { inputs, outputs });
        }
        let passed = runs.iter().flat_map(|run| &run.outputs).all(|output| output.passed);
        Ok(Check { passed, gpu, placement: pair.placement, runs, first_nodes, notes })
    }

    /// Whether `other` can only come near to this model, since one of them rounds.
    pub(crate) fn is_rough_beside(&self, other: &Model) -> bool {
        self.rounds() || other.rounds() || (other.has_narrow_weights() && !self.has_narrow_weights())
    }

    /// Compares this model's outputs with some that another runtime gave.
    #[doc(hidden)]
    pub fn against(&self, ours: &[(String, Tensor)], saved: &[(String, Tensor)]) -> Result<Vec<Difference>> {
        let compare = |(name, expected): &(String, Tensor)| {
            let found = ours.iter().find(|own| own.0 == *name || (ours.len(), saved.len()) == (1, 1));
            let names = || crate::ir::list(&ours.iter().map(|own| &own.0).collect::<Vec<_>>());
            let (name, actual) = found.ok_or_else(|| invalid!("\"{name}\" is none of the outputs {}", names()))?;
            ensure!(
                expected.shape() == actual.shape(),
                "\"{name}\" is {}, and was saved as {}",
                actual.ty(),
                expected.ty()
            );
            let is_rough =
                self.rounds() && (actual.dtype().is_float() || output_grid(&self.lowered.graph, name).is_some());
            let dtype = if expected.dtype().is_float() && !actual.dtype().is_float() {
                expected.dtype()
            } else {
                actual.dtype()
            };
            Ok(difference(name, &expected.cast(dtype)?, &actual.cast(dtype)?, is_rough))
        };
        ensure!(!saved.is_empty(), "it holds no arrays");
        saved.iter().map(compare).collect()
    }

    /// Whether it quantizes what it computes. The last bit of a sum then decides a whole step.
    fn rounds(&self) -> bool {
        quantized::has(&self.lowered.graph, &|_, node| matches!(node.op, Prim::Quantize(_)))
    }

    fn has_narrow_weights(&self) -> bool {
        let is_half = |value: &Value| value.constant.as_ref().is_some_and(|own| own.dtype() == DType::F16);
        let regions = self.source.graph.all_nodes().flat_map(|node| &node.regions);
        quantized::is_quantized(&self.lowered.graph)
            || regions.chain([&self.source.graph]).any(|graph| graph.values.iter().any(is_half))
    }
}

fn grid_of(graph: &Graph, node: &Node) -> Option<Grid> {
    let is_pair = matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_));
    is_pair
        .then(|| Grid::of(graph.constant(node.operands[1])?, graph.constant(node.operands[2])?))?
        .filter(Grid::is_single)
}

pub(crate) fn input_grid(graph: &Graph, name: &str) -> Option<Grid> {
    let mut copies = vec![graph.inputs.iter().find(|port| port.name == name)?.value];
    for node in graph.nodes() {
        match &node.op {
            _ if node.operands.first().is_none_or(|x| !copies.contains(x)) => {}
            Prim::Dequantize(_) => return grid_of(graph, node),
            op => copies.extend(node.results.first().filter(|_| quantized::only_moves(op, None))),
        }
    }
    None
}

fn output_grid(graph: &Graph, name: &str) -> Option<Grid> {
    let mut node = graph.producer(graph.outputs.iter().find(|port| port.name == name)?.value)?;
    while quantized::only_moves(&node.op, None) {
        node = graph.producer(node.operands[0])?;
    }
    grid_of(graph, node).filter(|_| matches!(node.op, Prim::Quantize(_)))
}

/// Two models that run on the same inputs.
pub(crate) struct Pair<'a> {
    models: [&'a Model; 2],
    runners: [Runner; 2],
    placement: Placement,
}

impl<'a> Pair<'a> {
    pub fn new(first: &'a Model, other: &'a Model, accelerator: Option<Rc<dyn Accelerator>>) -> Self {
        let runners = [first.literal_runner(accelerator.clone()), other.runner(accelerator)];
        Self { models: [first, other], runners, placement: Placement::default() }
    }

    /// A frozen graph cannot spell every name.
    fn spelled(&self, name: &str) -> String {
        if self.models[1].format() == Format::GraphDef { tf::node_name(name) } else { name.to_string() }
    }

    /// The first model's variables that the other takes as inputs and gives as outputs, with their contents.
    fn shared_state(&self) -> Result<impl Iterator<Item = (&State, Tensor)>> {
        let is_port = |name: &str| self.models[1].lowered.inputs.iter().any(|port| port.name == self.spelled(name));
        Ok(self.runners[0].contents()?.into_iter().filter(move |(state, _)| is_port(&state.name)))
    }

    /// Gives tensors of the first model's `ports` the other's layout.
    fn turned(&self, ports: &[Port], tensors: &[(String, Tensor)]) -> Result<Vec<(String, Tensor)>> {
        let turn = |(name, tensor): &(String, Tensor)| match self.models[1].layout {
            Some(to) => {
                Ok((name.clone(), images::turn(&self.models[0].lowered.graph, ports, name, tensor, to.order())?))
            }
            None => Ok((name.clone(), tensor.clone())),
        };
        tensors.iter().map(turn).collect()
    }

    /// The first model's inputs, as each model takes them.
    pub fn inputs(&self, inputs: &[(String, Tensor)]) -> Result<[Vec<(String, Tensor)>; 2]> {
        let contents = self.shared_state()?.map(|(state, tensor)| (state.name.clone(), tensor));
        let theirs = self.turned(self.models[0].lowered.graph.given_inputs(), inputs)?.into_iter().chain(contents);
        let coded = |(name, tensor): (String, Tensor)| match input_grid(&self.models[1].lowered.graph, &name) {
            Some(grid) if tensor.dtype() == DType::F32 => Ok((name, grid.encode(tensor)?)),
            _ => Ok((self.spelled(&name), tensor)),
        };
        Ok([inputs.to_vec(), theirs.map(coded).collect::<Result<_>>()?])
    }

    /// Each output's name, and its value in each model. The second may have another layout, and integers for floats.
    pub async fn run(
        &mut self,
        inputs: &[(String, Tensor)],
        progress: &dyn Fn(f32),
    ) -> Result<Vec<(String, Tensor, Tensor)>> {
        let ([first, other], given, mut results) = (self.models, self.inputs(inputs)?, Vec::new());
        for (side, runner) in self.runners.iter_mut().enumerate() {
            let run = runner.run(&given[side], &|share| progress((side as f32 + share) / 2.0)).await?;
            self.placement += &run.placement;
            results.push(run.outputs);
        }
        let mut wanted = self.turned(first.lowered.graph.given_outputs(), &results[0])?;
        wanted.extend(self.shared_state()?.map(|(state, tensor)| (state.next_name(), tensor)));
        let paired = |(name, expected): (String, Tensor)| {
            let actual = results[1].iter().find(|(own, _)| *own == name || *own == self.spelled(&name));
            let actual = actual.ok_or_else(|| invalid!("{} has no output \"{name}\"", other.name))?.1.clone();
            match output_grid(&other.lowered.graph, &name).filter(|_| expected.dtype() == DType::F32) {
                Some(grid) => Ok((name, expected, grid.decode(actual)?)),
                None => Ok((name, expected, actual)),
            }
        };
        wanted.into_iter().map(paired).collect()
    }
}

fn difference(name: &str, expected: &Tensor, actual: &Tensor, is_rough: bool) -> Difference {
    let share = match expected.dtype() {
        _ if is_rough => 5e-2,
        DType::F16 | DType::BF16 => 1e-2,
        dtype if dtype.is_float() => 1e-4,
        _ => 0.0,
    };
    let (wanted, got) = (expected.to_floats(), actual.to_floats());
    let tolerance = share * wanted.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
    let gap = |(a, b): (&f64, &f64)| match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap,
    };
    let largest =
        if expected.ty() == actual.ty() { wanted.iter().zip(&got).map(gap).fold(0.0, f64::max) } else { f64::INFINITY };
    Difference { name: name.to_string(), largest, tolerance, passed: largest <= tolerance }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(expected: &[f32], actual: &[f32]) -> bool {
        let tensor = |values: &[f32]| Tensor::new(&[values.len()], values.to_vec()).unwrap();
        difference("y", &tensor(expected), &tensor(actual), false).passed
    }

    #[test]
    fn tolerance_follows_the_largest_finite_value() {
        assert!(passes(&[100.0, 0.0, f32::INFINITY], &[100.0, 0.009, f32::INFINITY]));
        assert!(!passes(&[100.0, 0.0, f32::INFINITY], &[100.0, 0.011, f32::INFINITY]));
    }

    #[test]
    fn nan_and_shape_must_match() {
        assert!(passes(&[f32::NAN, 1.0], &[f32::NAN, 1.0]));
        assert!(!passes(&[1.0, 1.0], &[f32::NAN, 1.0]));
        assert!(!passes(&[1.0, 1.0], &[1.0]));
    }
}

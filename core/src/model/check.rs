//! Checks that two models compute the same.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Model, ValueInfo};
use crate::Result;
use crate::exec::{Accelerator, Placement};
use crate::formats::tf;
use crate::ir::{DType, Tensor};
use crate::passes::images;
use crate::source::Format;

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
    /// The most that is allowed: 1e-4 of the first model's largest finite value; 1e-2 for 16-bit floats; 0 for integers.
    pub tolerance: f64,
    pub passed: bool,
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
        let mut runners = [self.literal_runner(accelerator.clone()), other.runner(accelerator)];
        let mut check = Check { passed: true, gpu, placement: Placement::default(), runs: vec![] };
        // Only a second run shows what the first wrote.
        if sets.len() == 1 && !self.state().is_empty() {
            sets.push(sets[0].clone());
        }
        // A frozen graph cannot spell every name.
        let spelled =
            |name: &str| if other.format() == Format::GraphDef { tf::node_name(name) } else { name.to_string() };
        let is_port = |name: &String| other.lowered.inputs.iter().any(|port| port.name == spelled(name));
        let graph = &self.lowered.graph;
        let turned = |ports, tensors: &[(String, Tensor)]| {
            let turn = |(name, tensor): &(String, Tensor)| match other.layout {
                Some(layout) => Ok((name.clone(), images::turn(graph, ports, name, tensor, layout.order())?)),
                None => Ok((name.clone(), tensor.clone())),
            };
            tensors.iter().map(turn).collect::<Result<Vec<_>>>()
        };
        for (set, inputs) in sets.iter().enumerate() {
            // The other model may take this one's variables as inputs, and give them as outputs.
            let contents = runners[0].contents()?.into_iter().map(|(state, tensor)| (state.name.clone(), tensor));
            let theirs =
                turned(graph.given_inputs(), inputs)?.into_iter().chain(contents.filter(|(name, _)| is_port(name)));
            let given = [inputs.clone(), theirs.map(|(name, tensor)| (spelled(&name), tensor)).collect()];
            let mut results = Vec::new();
            for (side, runner) in runners.iter_mut().enumerate() {
                let progress = |share| progress(((2 * set + side) as f32 + share) / (2 * sets.len()) as f32);
                let run = runner.run(&given[side], &progress).await?;
                check.placement += &run.placement;
                results.push(run.outputs);
            }
            results[0] = turned(graph.given_outputs(), &results[0])?;
            let contents = runners[0].contents()?.into_iter().filter(|(state, _)| is_port(&state.name));
            results[0].extend(contents.map(|(state, tensor)| (state.next_name(), tensor)));
            let compare = |(name, expected): &(String, Tensor)| {
                let actual = results[1].iter().find(|(own, _)| own == name || *own == spelled(name));
                Ok(difference(
                    name,
                    expected,
                    &actual.ok_or_else(|| invalid!("{} has no output \"{name}\"", other.name))?.1,
                ))
            };
            let outputs: Vec<Difference> = results[0].iter().map(compare).collect::<Result<_>>()?;
            check.passed &= outputs.iter().all(|output| output.passed);
            let inputs = inputs.iter().map(|(name, tensor)| ValueInfo::new(name, (&tensor.ty()).into())).collect();
            check.runs.push(CheckedRun { inputs, outputs });
        }
        Ok(check)
    }
}

fn difference(name: &str, expected: &Tensor, actual: &Tensor) -> Difference {
    let share = match expected.dtype() {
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
        difference("y", &tensor(expected), &tensor(actual)).passed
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

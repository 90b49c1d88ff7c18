//! One run on the user's input, and the questions that can be put to it.

use tensorlathe_core::check::divergence::{Divergence, divergence_on};
use tensorlathe_core::model::trace::{self, Gpu};
use tensorlathe_core::{Model, Run};
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::{Result, Tensor};

use crate::{FedInputs, Look};

/// A run that has been done, with the model and the inputs that it takes to do it again.
pub struct Trial {
    pub model: Model,
    pub fed: FedInputs,
    /// The first turn, which the questions are about unless they name an element of another.
    pub run: Run,
    pub(crate) later_outputs: Vec<Vec<(String, Tensor)>>,
    /// The GPU that it ran on, unless that failed.
    pub(crate) gpu: Gpu,
    /// The tensor that was last looked at, with its number.
    last_seen: Option<(usize, Tensor)>,
}

impl Trial {
    /// Runs the model, once for each turn of its inputs.
    pub async fn new(model: &Model, fed: FedInputs, gpu: Gpu, progress: &dyn Fn(f32)) -> Result<Self> {
        let turns = (1 + fed.later_turns.len()) as f32;
        let mut runner = model.runner(gpu.clone());
        let run = runner.run(&fed.inputs, &|share| progress(share / turns)).await?;
        let gpu = gpu.filter(|_| run.placement.gpu_failure.is_none());
        let mut later_outputs = Vec::new();
        for inputs in &fed.later_turns {
            // What one picture leaves in the variables must not reach the next.
            if !model.lowered.graph.states.is_empty() {
                runner = model.runner(gpu.clone());
            }
            let done = (1 + later_outputs.len()) as f32;
            later_outputs.push(runner.run(inputs, &|share| progress((done + share) / turns)).await?.outputs);
        }
        Ok(Self { model: model.clone(), fed, gpu, run, later_outputs, last_seen: None })
    }

    /// A tensor of the main graph, by its number, as the file has it.
    pub async fn tensor(&mut self, value: usize) -> Result<Tensor> {
        ensure!(value < self.model.source.graph.values.len(), "there is no such tensor");
        let output = self.model.lowered.outputs.iter().position(|port| port.value.0 == value);
        let cached = self.last_seen.take().filter(|&(number, _)| number == value);
        let tensor = if let Some(position) = output {
            self.whole_output(position)
        } else if let Some((_, tensor)) = cached {
            tensor
        } else {
            trace::values(&self.model, &[ValueId(value)], &self.fed.inputs, &self.gpu).await?.remove(0)
        };
        self.last_seen = Some((value, tensor.clone()));
        Ok(tensor)
    }

    /// A tensor's name: that of the input or output that it is, or else the one in the file.
    pub fn name_of(&self, value: usize) -> &str {
        let mut ports = self.model.lowered.inputs.iter().chain(&self.model.lowered.outputs);
        match ports.find(|port| port.value.0 == value) {
            Some(port) => &port.name,
            None => &self.model.source.graph[ValueId(value)].name,
        }
    }

    /// All that is shown of a tensor. `starts` holds the first feature map and the first element to list.
    ///
    /// A quantized tensor is shown as the floats that it stands for.
    pub async fn look(&mut self, value: usize, starts: [usize; 2]) -> Result<Look> {
        let [first_map, first_value] = starts;
        let tensor = self.tensor(value).await?;
        let decoded = trace::decoded(&self.model, ValueId(value), tensor)?;
        Look::of(&self.model, self.name_of(value), &decoded, first_map, first_value)
    }

    /// Where this run diverges from another model's, or without one from its own on the CPU.
    pub async fn divergence(&self, other: Option<&Model>) -> Result<Divergence> {
        ensure_option!(other.is_some() || self.gpu.is_some(), "the run was not on a GPU");
        let other_gpu = if other.is_some() { self.gpu.clone() } else { None };
        let other = other.unwrap_or(&self.model);
        divergence_on([&self.model, other], &self.fed.inputs, [self.gpu.clone(), other_gpu]).await
    }
}

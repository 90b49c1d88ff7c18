//! One run on the user's input, and the questions that can be put to it.

use serde::{Deserialize, Serialize};
use tensorlathe_core::check::Pair;
use tensorlathe_core::check::divergence::{Divergence, divergence};
use tensorlathe_core::model::trace::{self, Gpu};
use tensorlathe_core::{Model, Run};
use tensorlathe_format::source::{Port, ValueId};
use tensorlathe_ir::{Result, Tensor};

use crate::{FedInputs, Look, Reading};

/// A run that has been done, with the model and the inputs that it takes to do it again.
pub struct Trial {
    pub model: Model,
    pub fed: FedInputs,
    pub run: Run,
    /// The GPU that it ran on, unless that failed.
    pub(crate) gpu: Gpu,
    /// The tensor that was last looked at, with its number.
    last_seen: Option<(usize, Tensor)>,
}

/// What is shown of a run before any question is asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// The GPU that it ran on.
    pub gpu: Option<String>,
    /// What went wrong with the GPU.
    pub warnings: Vec<String>,
    /// What was skipped or assumed in reading the inputs.
    pub notes: Vec<String>,
}

/// What is shown of one input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub type_text: String,
    /// Where it comes from.
    pub origin: String,
    /// Its pictures or its sound, as the model gets them.
    pub previews: Vec<Reading>,
}

/// What is shown of one output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    /// Its number, as [`Trial::tensor`] takes it.
    pub value: usize,
    pub type_text: String,
    pub is_finite: bool,
    /// There are several for a batch of pictures.
    pub readings: Vec<Reading>,
}

impl Trial {
    /// Runs the model.
    pub async fn new(model: &Model, fed: FedInputs, gpu: Gpu, progress: &dyn Fn(f32)) -> Result<Self> {
        let run = model.runner(gpu.clone()).run(&fed.inputs, progress).await?;
        Ok(Self {
            model: model.clone(),
            fed,
            gpu: gpu.filter(|_| run.placement.gpu_failure.is_none()),
            run,
            last_seen: None,
        })
    }

    pub fn summary(&self) -> Result<Summary> {
        let mut inputs = Vec::new();
        for ((name, tensor), origin) in self.fed.inputs.iter().zip(&self.fed.origins) {
            inputs.push(Input {
                name: name.clone(),
                type_text: tensor.ty().to_string(),
                origin: origin.clone(),
                previews: vec![],
            });
        }
        let mut outputs = Vec::new();
        for ((name, tensor), port) in self.run.outputs.iter().zip(&self.model.lowered.outputs) {
            outputs.push(self.describe_output(name, tensor, port)?);
        }
        let mut warnings = self.run.placement.warnings.clone();
        if let Some(failure) = &self.run.placement.gpu_failure {
            warnings.push(format!("the model ran on the CPU, since {failure}"));
        }
        let gpu = self.gpu.as_ref().map(|gpu| gpu.name());
        Ok(Summary { inputs, outputs, gpu, warnings, notes: self.fed.notes.clone() })
    }

    fn describe_output(&self, name: &str, tensor: &Tensor, port: &Port) -> Result<Output> {
        let decoded = trace::decoded(&self.model, port.value, tensor.clone())?;
        Ok(Output {
            name: name.into(),
            value: port.value.0,
            type_text: tensor.ty().to_string(),
            is_finite: trace::is_finite(tensor),
            readings: vec![Reading::of(&self.model, name, &decoded, &self.fed.labels)?],
        })
    }

    /// A tensor of the main graph, by its number, as the file has it.
    pub async fn tensor(&mut self, value: usize) -> Result<Tensor> {
        ensure!(value < self.model.source.graph.values.len(), "there is no such tensor");
        let output = self.model.lowered.outputs.iter().position(|port| port.value.0 == value);
        let cached = self.last_seen.take().filter(|&(number, _)| number == value);
        let tensor = if let Some(position) = output {
            let (_, tensor) = &self.run.outputs[position];
            tensor.clone()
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
        let [ours, theirs] = Pair::new(&self.model, other, None).inputs(&self.fed.inputs)?;
        divergence([(&self.model, &ours, self.gpu.clone()), (other, &theirs, other_gpu)]).await
    }
}

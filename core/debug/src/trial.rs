//! One run on the user's input, and the questions that can be put to it.

use serde::{Deserialize, Serialize};
use tensorlathe_core::check::Pair;
use tensorlathe_core::check::divergence::{Divergence, divergence};
use tensorlathe_core::model::trace;
use tensorlathe_core::{Model, Run};
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::{Result, Tensor};

use crate::{Fed, Gpu, Look, Reading};

pub struct Trial {
    pub model: Model,
    pub fed: Fed,
    pub run: Run,
    pub(crate) gpu: Gpu,
    /// The tensor that was last looked at.
    held: Option<(usize, Tensor)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Each input's type, and where it comes from.
    pub inputs: Vec<[String; 2]>,
    pub outputs: Vec<Output>,
    /// The GPU that it ran on.
    pub gpu: Option<String>,
    /// What went wrong with the GPU.
    pub warnings: Vec<String>,
    /// What was skipped or assumed in reading the inputs.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub value: usize,
    pub type_text: String,
    pub is_finite: bool,
    pub reading: Reading,
}

impl Trial {
    pub async fn new(model: &Model, fed: Fed, gpu: Gpu, progress: &dyn Fn(f32)) -> Result<Self> {
        let run = model.runner(gpu.clone()).run(&fed.inputs, progress).await?;
        Ok(Self {
            model: model.clone(),
            fed,
            gpu: gpu.filter(|_| run.placement.gpu_failure.is_none()),
            run,
            held: None,
        })
    }

    pub fn summary(&self) -> Result<Summary> {
        let output = |((name, tensor), port): (&(String, Tensor), &tensorlathe_format::source::Port)| {
            let real = trace::decoded(&self.model, port.value, tensor.clone())?;
            let reading = Reading::of(&self.model, name, &real, &self.fed.labels)?;
            let is_finite = trace::is_finite(tensor);
            Ok(Output {
                name: name.clone(),
                value: port.value.0,
                type_text: tensor.ty().to_string(),
                is_finite,
                reading,
            })
        };
        let inputs = self.fed.inputs.iter().zip(&self.fed.origins);
        let failure =
            self.run.placement.gpu_failure.iter().map(|failure| format!("the model ran on the CPU, since {failure}"));
        Ok(Summary {
            inputs: inputs.map(|(own, origin)| [own.1.ty().to_string(), origin.clone()]).collect(),
            outputs: self.run.outputs.iter().zip(&self.model.lowered.outputs).map(output).collect::<Result<_>>()?,
            gpu: self.gpu.as_ref().map(|own| own.name()),
            warnings: self.run.placement.warnings.iter().cloned().chain(failure).collect(),
            notes: self.fed.notes.clone(),
        })
    }

    /// A tensor of the main graph, by its number, as the file has it.
    pub async fn tensor(&mut self, value: usize) -> Result<Tensor> {
        ensure!(value < self.model.source.graph.values.len(), "there is no such tensor");
        let output = self.model.lowered.outputs.iter().position(|port| port.value.0 == value);
        let tensor = match (output, self.held.take().filter(|own| own.0 == value)) {
            (Some(at), _) => self.run.outputs[at].1.clone(),
            (_, Some((_, tensor))) => tensor,
            _ => trace::values(&self.model, &[ValueId(value)], &self.fed.inputs, &self.gpu).await?.remove(0),
        };
        Ok(self.held.insert((value, tensor)).1.clone())
    }

    pub fn name_of(&self, value: usize) -> &str {
        let port =
            self.model.lowered.inputs.iter().chain(&self.model.lowered.outputs).find(|port| port.value.0 == value);
        port.map_or(&self.model.source.graph[ValueId(value)].name, |port| &port.name)
    }

    /// A quantized tensor is shown as the floats that it stands for.
    pub async fn look(&mut self, value: usize, starts: [usize; 2]) -> Result<Look> {
        let tensor = self.tensor(value).await?;
        let real = trace::decoded(&self.model, ValueId(value), tensor)?;
        Look::of(&self.model, self.name_of(value), &real, starts)
    }

    /// Where this run parts from another model's, or without one from its own on the CPU.
    pub async fn divergence(&self, other: Option<&Model>) -> Result<Divergence> {
        ensure_option!(other.is_some() || self.gpu.is_some(), "the run was not on a GPU");
        let gpu = other.and(self.gpu.clone());
        let other = other.unwrap_or(&self.model);
        let [ours, theirs] = Pair::new(&self.model, other, None).inputs(&self.fed.inputs)?;
        divergence([(&self.model, &ours, self.gpu.clone()), (other, &theirs, gpu)]).await
    }
}

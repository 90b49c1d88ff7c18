//! One run on the user's input, and the questions that can be put to it.

use tensorlathe_core::check::divergence::{Divergence, divergence_on};
use tensorlathe_core::model::trace::{self, Gpu};
use tensorlathe_core::{Model, Run};
use tensorlathe_ir::{Result, Tensor};

use crate::turns::Place;
use crate::{FedInputs, Look, Turn};

/// A run that has been done, with the model and the inputs that it takes to do it again.
pub struct Trial {
    pub model: Model,
    pub fed: FedInputs,
    /// The first turn, which the questions are about unless they name an element of another.
    pub run: Run,
    pub(crate) later_outputs: Vec<Vec<(String, Tensor)>>,
    /// The GPU that it ran on, unless that failed.
    pub(crate) gpu: Gpu,
    last_seen: Option<Seen>,
}

/// The tensor that was last looked at.
struct Seen {
    number: usize,
    turn: Option<Turn>,
    tensor: Tensor,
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

    /// A tensor by its number, as the file has it. There is none if the run does not compute it.
    ///
    /// A tensor in a branch or a loop comes with its turn, which is the last if it has fewer than were asked for.
    pub async fn tensor(&mut self, number: usize, turn: usize) -> Result<Option<(Tensor, Option<Turn>)>> {
        if let Some(position) = self.model.lowered.outputs.iter().position(|port| port.value.0 == number) {
            return Ok(Some((self.whole_output(position), None)));
        }
        let seen = match self.last_seen.take() {
            Some(seen) if (seen.number, seen.turn.map_or(turn, |turn| turn.number)) == (number, turn) => Some(seen),
            _ => self.compute(number, turn).await?,
        };
        self.last_seen = seen;
        Ok(self.last_seen.as_ref().map(|seen| (seen.tensor.clone(), seen.turn)))
    }

    async fn compute(&self, number: usize, mut turn: usize) -> Result<Option<Seen>> {
        let Self { model, fed, gpu, .. } = self;
        let place = Place::numbered(model, number)?;
        if !place.is_inner {
            let tensor = trace::values(model, &[place.id], &fed.inputs, gpu).await?.remove(0);
            return Ok(Some(Seen { number, turn: None, tensor }));
        }
        let mut turns = place.record(model, turn..turn.saturating_add(1), &fed.inputs, gpu).await?;
        if turns.tensors.is_empty() && turns.count > 0 {
            turn = turns.count - 1;
            turns = place.record(model, turn..turn + 1, &fed.inputs, gpu).await?;
        }
        let turn = Some(Turn { number: turn, count: turns.count });
        Ok(turns.tensors.pop().map(|tensor| Seen { number, turn, tensor }))
    }

    /// A tensor's name: that of the input or output that it is, or else the one in the file.
    pub fn name_of(&self, number: usize) -> Result<&str> {
        let mut ports = self.model.lowered.inputs.iter().chain(&self.model.lowered.outputs);
        match ports.find(|port| port.value.0 == number) {
            Some(port) => Ok(&port.name),
            None => Ok(&Place::numbered(&self.model, number)?.value().name),
        }
    }

    /// All that is shown of a tensor in a turn. `starts` holds the first feature map and the first element to list.
    ///
    /// A quantized tensor is shown as the floats that it stands for.
    pub async fn look(
        &mut self,
        number: usize,
        turn: usize,
        starts: [usize; 2],
    ) -> Result<Option<(Look, Option<Turn>)>> {
        let [first_map, first_value] = starts;
        let Some((tensor, turn)) = self.tensor(number, turn).await? else { return Ok(None) };
        let decoded = trace::decoded_value(Place::numbered(&self.model, number)?.value(), tensor)?;
        Ok(Some((Look::of(&self.model, self.name_of(number)?, &decoded, first_map, first_value)?, turn)))
    }

    /// Where this run diverges from another model's, or without one from its own on the CPU.
    pub async fn divergence(&self, other: Option<&Model>) -> Result<Divergence> {
        ensure_option!(other.is_some() || self.gpu.is_some(), "the run was not on a GPU");
        let other_gpu = if other.is_some() { self.gpu.clone() } else { None };
        let other = other.unwrap_or(&self.model);
        divergence_on([&self.model, other], &self.fed.inputs, [self.gpu.clone(), other_gpu]).await
    }
}

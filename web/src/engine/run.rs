//! Runs the model on a script's tensors, and times it.

use std::rc::Rc;

use tensorlathe_core::{Result, Tensor};
use tensorlathe_web::requests::{NamedTensor, Run, Tensors, TimeNodes};

use crate::call::{Args, PendingReply, Progress, Reply};
use crate::state::State;
use crate::{clock, tensors};

#[inline(never)]
pub fn run<'a>(state: &'a mut State, args: Args<Run>, progress: Progress<'a>) -> PendingReply<'a, Run> {
    Box::pin(async move {
        let model = state.model()?;
        let Run { inputs, backend, float16 } = args.parse()?;
        let inputs = from_script(inputs)?;
        let gpu = state.accelerator(backend, float16).await?;

        // A runner holds the prepared session and the model's variables, so it is kept while the backend is the same.
        state.runner.take_if(|(last_backend, _)| *last_backend != backend);
        let (_, runner) = state.runner.get_or_insert_with(|| (backend, model.runner(gpu)));
        let run = runner.run(&inputs, progress).await?;

        let mut warnings = run.placement.fallbacks();
        if let (None, Some(Err(error))) = (backend, &state.gpu) {
            warnings.push(format!("the model ran on the CPU, since {error}"));
        }
        Reply::with(&Tensors { tensors: run.outputs.into_iter().map(tensors::for_script).collect(), warnings })
    })
}

#[inline(never)]
pub fn time_nodes(state: &mut State, args: Args<TimeNodes>) -> PendingReply<'_, TimeNodes> {
    Box::pin(async move {
        let model = state.model()?;
        let TimeNodes { inputs, backend, float16 } = args.parse()?;
        let inputs = match inputs {
            Some(inputs) => from_script(inputs)?,
            None => model.sample_inputs()?.remove(0),
        };
        let gpu = state.accelerator(backend, float16).await?;
        Reply::with(&model.profile_on(&inputs, gpu, Rc::new(clock::now)).await?)
    })
}

fn from_script(inputs: Vec<NamedTensor>) -> Result<Vec<(String, Tensor)>> {
    inputs.into_iter().map(tensors::from_script).collect()
}

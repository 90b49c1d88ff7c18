//! Makes a model's inputs from the user's files, runs it on them, and answers the UI's questions about that run.

use std::rc::Rc;

use tensorlathe_core::{Error, Files, Model, OpenOptions, Result};
use tensorlathe_debug::{FedInputs, Feed, Trial, arrays, not_finite, turns_of};
use tensorlathe_view::{npy, npy_name};
use tensorlathe_web::Packed;
use tensorlathe_web::requests::{ReadInputs, Tensors, TimeOnInputs, TraceTensor, Try};
use tensorlathe_web::trial::{TrialAnswer, TrialQuestion};

use crate::call::{Args, PendingReply, Progress, Reply};
use crate::state::State;
use crate::{clock, files, sentences, tensors};

fn fed_inputs(state: &State, feed: &Feed, data: &Files, texts: &[String]) -> Result<FedInputs> {
    let model = state.model()?;
    if texts.is_empty() { feed.inputs(&model, data) } else { sentences::inputs_of(&model, state.files()?, texts) }
}

#[inline(never)]
pub fn read_inputs(state: &State, args: Args<ReadInputs>) -> Result<Reply<ReadInputs>> {
    let ReadInputs { data, feed, texts } = args.parse()?;
    let fed = fed_inputs(state, &feed, &files::gather(data)?, &texts)?;
    let mut warnings = fed.notes.clone();
    warnings.extend(fed.first_turn_warning());
    for ((name, _), origin) in fed.inputs.iter().zip(&fed.origins) {
        if origin == "random" {
            warnings.push(format!("no file is for the input \"{name}\", so it is random"));
        }
    }
    Reply::with(&Tensors { tensors: fed.inputs.into_iter().map(tensors::for_script).collect(), warnings })
}

#[inline(never)]
pub fn time_on_inputs(state: &mut State, args: Args<TimeOnInputs>) -> PendingReply<'_, TimeOnInputs> {
    Box::pin(async move {
        let model = state.model()?;
        let TimeOnInputs { inputs: ReadInputs { data, feed, texts }, backend } = args.parse()?;
        let fed = fed_inputs(state, &feed, &files::gather(data)?, &texts)?;
        let gpu = state.accelerator(Some(backend), None).await?;
        Reply::with(&model.profile_on(&fed.inputs, gpu, Rc::new(clock::now)).await?)
    })
}

#[inline(never)]
pub fn trace_tensor(state: &mut State, args: Args<TraceTensor>) -> PendingReply<'_, TraceTensor> {
    Box::pin(async move {
        let model = state.model()?;
        let TraceTensor { name, turn, inputs, backend } = args.parse()?;
        let inputs: Vec<_> = inputs.into_iter().map(tensors::from_script).collect::<Result<_>>()?;
        let gpu = state.accelerator(backend, None).await?;
        let turns = turns_of(&model, &name, turn, &inputs, &gpu).await?;
        let numbers = (0..).map(|number: usize| number.to_string());
        let tensors = numbers.zip(turns.tensors).map(tensors::for_script).collect();
        Reply::with(&Tensors { tensors, warnings: vec![] })
    })
}

#[inline(never)]
pub fn try_model<'a>(state: &'a mut State, args: Args<Try>, progress: Progress<'a>) -> PendingReply<'a, Try> {
    Box::pin(async move {
        let Try { question, files, texts, backend } = args.parse()?;
        let model = state.model()?;
        let gpu = state.accelerator(backend, None).await?;
        let files = files.map(files::gather).transpose()?;
        if let TrialQuestion::Run(feed) = &question {
            // If this run fails, no question may be answered from the one before.
            state.trial = None;
            let fed = fed_inputs(state, feed, &files.clone().unwrap_or_default(), &texts)?;
            state.trial = Some(Trial::new(&model, fed, gpu, progress).await?);
        }
        let trial = state.trial.as_mut().ok_or_else(|| Error::new("the model has not run"))?;
        Reply::with(&answer(&model, trial, question, files, progress).await?)
    })
}

async fn answer(
    model: &Model,
    trial: &mut Trial,
    question: TrialQuestion,
    files: Option<Files>,
    progress: Progress<'_>,
) -> Result<TrialAnswer> {
    Ok(match question {
        TrialQuestion::Run(_) => TrialAnswer::Ran(trial.summary()?),
        TrialQuestion::Look { tensor, turn, first_map, first_element } => {
            match trial.look(tensor, turn, [first_map, first_element]).await? {
                Some((look, turn)) => TrialAnswer::Look { tensor, turn, look },
                None => TrialAnswer::NotComputed { name: trial.name_of(tensor)?.into() },
            }
        }
        TrialQuestion::Npy { tensor, turn } => {
            let computed = trial.tensor(tensor, turn).await?;
            let (values, turn) = computed.ok_or_else(|| Error::new("the run does not compute this tensor"))?;
            let suffix = turn.map_or(String::new(), |turn| format!(".{}", turn.number));
            let name = npy_name(&format!("{}{suffix}", trial.name_of(tensor)?));
            TrialAnswer::File { name, bytes: Packed::new(&npy(&values)?) }
        }
        TrialQuestion::Explain(explanation) => {
            let overlay = trial.overlay(&trial.explain(&explanation, progress).await?)?;
            TrialAnswer::Explained { method: explanation.method, overlay, gradient_warning: model.gradient_warning() }
        }
        TrialQuestion::Sensitivities { output } => {
            TrialAnswer::Sensitivities(trial.sensitivities(output.as_deref(), progress).await?)
        }
        TrialQuestion::FirstNotFinite => TrialAnswer::FirstNotFinite(not_finite(model, &trial.fed.inputs).await?),
        TrialQuestion::Divergence => {
            let other = files.map(|files| Model::open(&files, &OpenOptions::default())).transpose()?;
            let divergence = trial.divergence(other.as_ref()).await?;
            TrialAnswer::Diverged { is_from_other_model: other.is_some(), divergence }
        }
        TrialQuestion::AgainstSaved => {
            let saved_outputs = arrays(&files.unwrap_or_default())?;
            TrialAnswer::AgainstSaved(model.against(&trial.run.outputs, &saved_outputs)?)
        }
    })
}

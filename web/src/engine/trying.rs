//! Answers the UI's questions about one run.

use std::rc::Rc;

use tensorlathe_core::{Accelerator, Error, Files, Model, OpenOptions, Result};
use tensorlathe_debug::{self as debug, Trial};
use tensorlathe_view as view;
use tensorlathe_web::{Answer, Packed, Question};

pub async fn answer(
    model: &Model,
    kept: &mut Option<Trial>,
    question: Question,
    files: Option<Files>,
    gpu: Option<Rc<dyn Accelerator>>,
    progress: &dyn Fn(f32),
) -> Result<Answer> {
    if let Question::Run(feed) = &question {
        *kept = None;
        let fed = feed.inputs(model, &files.clone().unwrap_or_default())?;
        *kept = Some(Trial::new(model, fed, gpu, progress).await?);
    }
    let trial = kept.as_mut().ok_or_else(|| Error::new("the model has not run"))?;
    Ok(match question {
        Question::Run(_) => Answer::Ran(trial.summary()?),
        Question::Look(value, starts) => Answer::Look(value, trial.look(value, starts).await?),
        Question::Npy(value) => {
            let bytes = view::npy(&trial.tensor(value).await?)?;
            Answer::File(view::npy_name(trial.name_of(value)), Packed(bytes[..].into()))
        }
        Question::Explain(asked) => {
            let overlay = trial.overlay(&trial.explain(&asked, progress).await?)?;
            Answer::Explained(asked.method, overlay, model.gradient_warning())
        }
        Question::Sensitivities(of) => Answer::Sensitivities(trial.sensitivities(of.as_deref(), progress).await?),
        Question::Starts => Answer::Starts(debug::not_finite(model, &trial.fed.inputs).await?),
        Question::Divergence => {
            let other = files.map(|files| Model::open(&files, &OpenOptions::default())).transpose()?;
            Answer::Diverged(other.is_some(), trial.divergence(other.as_ref()).await?)
        }
        Question::Against => {
            Answer::Differences(model.against(&trial.run.outputs, &debug::arrays(&files.unwrap_or_default())?)?)
        }
    })
}

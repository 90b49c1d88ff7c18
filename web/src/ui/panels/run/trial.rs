//! A run in a worker that stays to answer questions about it. Each answer lasts only as long as its run.

use tensorlathe_debug::Summary;
use tensorlathe_web::FileEntries;
use tensorlathe_web::requests::{Backend, Open, ReadInputs, Try};
use tensorlathe_web::trial::{TrialAnswer, TrialQuestion};
use yew::prelude::*;

use crate::bridge::{Client, Incidental, Pending, Reply, Shared, Worker, use_reply};

/// All that a run depends on.
#[derive(Clone, PartialEq)]
pub struct Trial {
    /// It reaches an engine that holds the model with its edits.
    client: Client,
    inputs: ReadInputs,
    backend: Option<Backend>,
    threads: usize,
    on_progress: Incidental<Callback<f32>>,
}

/// A run that has ended.
#[derive(Clone, PartialEq)]
pub struct Ran {
    trial: Trial,
    pub summary: Shared<Summary>,
}

/// How far a run has come.
pub enum Stage {
    Unwanted,
    Running,
    Failed(String),
    Ended(Ran),
}

/// A question, with the files that it needs.
#[derive(Clone, PartialEq)]
pub struct Asked {
    pub question: TrialQuestion,
    pub files: Option<FileEntries>,
}

impl From<TrialQuestion> for Asked {
    fn from(question: TrialQuestion) -> Self {
        Self { question, files: None }
    }
}

impl Trial {
    fn ask(self, Asked { question, files }: Asked) -> Pending<TrialAnswer> {
        let Self { client, inputs, backend, threads, on_progress: Incidental(on_progress) } = self;
        Box::pin(async move {
            on_progress.emit(0.0);
            client.set_threads(threads);
            client.ask_with_progress(&Try { question, files, texts: inputs.texts, backend }, on_progress).await
        })
    }
}

impl Ran {
    pub fn ask(&self, asked: Asked) -> Pending<TrialAnswer> {
        self.trial.clone().ask(asked)
    }
}

/// Runs the model of `opening` on `inputs`, and again whenever they change. Without an opening the worker is ended.
#[hook]
pub fn use_run(
    opening: Option<Open>,
    inputs: Option<ReadInputs>,
    backend: Option<Backend>,
    threads: usize,
    on_progress: Callback<f32>,
) -> Stage {
    let worker = use_memo(opening.clone(), |opening| opening.as_ref().map(|_| Worker::start()));
    let client = (*worker).as_ref().map(Worker::client);
    let opened =
        use_reply(client.clone().zip(opening), |(client, opening)| Box::pin(async move { client.ask(&opening).await }));
    let ready_client = client.clone().filter(|_| matches!(opened, Some(Ok(_))));
    let on_progress = Incidental(on_progress);
    let trial =
        ready_client.zip(inputs).map(|(client, inputs)| Trial { client, inputs, backend, threads, on_progress });
    let summary = use_reply(trial.clone(), |trial| {
        let ReadInputs { data, feed, .. } = trial.inputs.clone();
        let answer = trial.ask(Asked { question: TrialQuestion::Run(feed), files: Some(data) });
        Box::pin(async move {
            let TrialAnswer::Ran(summary) = answer.await? else { return Err("the model has not run".into()) };
            Ok(summary)
        })
    });
    match (opened, trial.zip(summary)) {
        (Some(Err(error)), _) | (_, Some((_, Err(error)))) => Stage::Failed(error),
        (_, Some((trial, Ok(summary)))) => Stage::Ended(Ran { trial, summary }),
        _ if client.is_some() => Stage::Running,
        _ => Stage::Unwanted,
    }
}

/// The answer to a question about a run, once there is a run, a question and an answer.
#[hook]
pub fn use_trial_answer(ran: Option<&Ran>, asked: Option<Asked>) -> Option<Reply<TrialAnswer>> {
    use_reply(ran.cloned().zip(asked), |(ran, asked)| ran.ask(asked))
}

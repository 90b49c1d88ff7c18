//! A panel's long job. Each has a worker of its own, so the graph stays live, and cancelling just ends the worker.
//!
//! A job's result is stored with the [`Task`] that made it, and [`use_job`] gives it out only for an equal task. Since a
//! task is all that its work can see, no result can outlive a change of the model, its edits or a setting.

use std::cell::RefCell;
use std::rc::Rc;

use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use super::client::{Client, Worker};
use super::props::Shared;

/// All that a job's result depends on.
pub trait Task: Clone + PartialEq + 'static {
    type Output: 'static;

    /// Does the work, in a new engine.
    async fn run(self, client: Client, reporter: Reporter<Self::Output>) -> Result<Self::Output, String>;
}

/// How a task tells of what it has done so far.
pub struct Reporter<Output> {
    /// Takes the share of the present step that is done.
    pub on_progress: Callback<f32>,
    /// Takes a result that is worth showing already. It stays if the rest fails or is cancelled.
    pub on_partial: Callback<Output>,
}

/// A task, with what it gave.
pub struct Finished<T: Task> {
    pub task: T,
    pub output: Shared<T::Output>,
}

/// What is known of the present task.
pub struct Job<T: Task> {
    pub is_running: bool,
    pub progress: Option<f32>,
    pub output: Option<Shared<T::Output>>,
    pub error: Option<String>,
    /// The last result before `output`. It may be of any other task, and must be shown as such.
    pub previous: Option<Finished<T>>,
    pub start: Callback<T>,
    pub cancel: Callback<()>,
}

/// One go at a task.
struct Attempt<T: Task> {
    task: T,
    /// It is there for as long as the work goes on.
    worker: Option<Worker>,
    progress: Option<f32>,
    output: Option<Shared<T::Output>>,
    error: Option<String>,
}

struct Attempts<T: Task> {
    latest: Option<Attempt<T>>,
    /// The last one before it that gave anything.
    earlier: Option<Attempt<T>>,
}

impl<T: Task> Attempt<T> {
    fn finished(&self) -> Option<Finished<T>> {
        Some(Finished { task: self.task.clone(), output: self.output.clone()? })
    }
}

/// A component's attempts, and the way to have it show them again.
struct Ledger<T: Task> {
    attempts: Rc<RefCell<Attempts<T>>>,
    render: UseForceUpdateHandle,
}

impl<T: Task> Ledger<T> {
    fn start(&self, task: T) {
        let worker = Worker::start();
        let client = worker.client();
        let attempt = Attempt { task: task.clone(), worker: Some(worker), progress: None, output: None, error: None };
        let mut attempts = self.attempts.borrow_mut();
        if let Some(replaced) = attempts.latest.replace(attempt).filter(|replaced| replaced.output.is_some()) {
            attempts.earlier = Some(Attempt { worker: None, ..replaced });
        }
        drop(attempts);

        let reporter = Reporter {
            on_progress: self.recorder(&client, |attempt, share| attempt.progress = Some(share)),
            on_partial: self.recorder(&client, |attempt, output: T::Output| {
                attempt.output = Some(output.into());
                attempt.progress = None;
            }),
        };
        let on_end = self.recorder(&client, |attempt, outcome: Result<T::Output, String>| {
            attempt.worker = None;
            match outcome {
                Ok(output) => attempt.output = Some(output.into()),
                Err(error) => attempt.error = Some(error),
            }
        });
        spawn_local(async move { on_end.emit(task.run(client, reporter).await) });
        self.render.force_update();
    }

    /// Records news from the worker behind `client`, unless that has been ended since.
    fn recorder<News: 'static>(&self, client: &Client, record: fn(&mut Attempt<T>, News)) -> Callback<News> {
        let attempts = self.attempts.clone();
        let render = self.render.clone();
        let client = client.clone();
        Callback::from(move |news| {
            let is_live =
                |attempt: &&mut Attempt<T>| attempt.worker.as_ref().map(Worker::client).as_ref() == Some(&client);
            if let Some(attempt) = attempts.borrow_mut().latest.as_mut().filter(is_live) {
                record(attempt, news);
            }
            render.force_update();
        })
    }

    fn stop_if(&self, is_unwanted: impl Fn(&T) -> bool) {
        if let Some(attempt) = &mut self.attempts.borrow_mut().latest
            && is_unwanted(&attempt.task)
        {
            attempt.worker = None;
        }
    }
}

/// The job for `task`. Work that is under way for any other task is cancelled.
#[hook]
pub fn use_job<T>(task: Option<&T>) -> Job<T>
where
    T: Task,
{
    let attempts = use_mut_ref(|| Attempts::<T> { latest: None, earlier: None });
    let render = use_force_update();
    let ledger = || Ledger { attempts: attempts.clone(), render: render.clone() };

    let on_change = ledger();
    use_effect_with(task.cloned(), move |task| on_change.stop_if(|running| Some(running) != task.as_ref()));
    let on_removal = ledger();
    use_effect_with((), move |()| move || on_removal.stop_if(|_| true));
    let on_start = ledger();
    let on_cancel = ledger();

    let Attempts { latest, earlier } = &*attempts.borrow();
    let present = latest.as_ref().filter(|attempt| Some(&attempt.task) == task);
    let outdated = latest.as_ref().filter(|_| present.is_none());
    Job {
        is_running: present.is_some_and(|attempt| attempt.worker.is_some()),
        progress: present.and_then(|attempt| attempt.progress),
        output: present.and_then(|attempt| attempt.output.clone()),
        error: present.and_then(|attempt| attempt.error.clone()),
        previous: outdated.and_then(Attempt::finished).or_else(|| earlier.as_ref()?.finished()),
        start: Callback::from(move |task| on_start.start(task)),
        cancel: Callback::from(move |()| {
            on_cancel.stop_if(|_| true);
            on_cancel.render.force_update();
        }),
    }
}

//! Has a worker write the answer to a prompt. The worker stays for the next prompt, since it has the weights prepared.

use std::cell::RefCell;
use std::rc::Rc;

use tensorlathe_language::generate::{Generated, Token};
use tensorlathe_web::language_requests::{Continuation, Continue, ReadPrompt};
use tensorlathe_web::requests::Open;
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use crate::bridge::{Client, Shared, Worker};

/// All that an answer depends on, besides the model.
pub struct Prompting {
    pub request: ReadPrompt,
    pub threads: usize,
}

/// How far an answer has come.
#[derive(Clone, PartialEq)]
pub enum Stage {
    /// The weights are prepared, and the prompt is read. This share of that is done.
    Reading(Option<f32>),
    Writing,
    Ended(Generated),
    Stopped,
    Failed(String),
}

#[derive(Clone)]
pub struct Answer {
    pub tokens: Rc<Vec<Token>>,
    pub stage: Stage,
}

/// One answer in the making.
#[derive(Clone)]
struct Writer {
    answer: Rc<RefCell<Answer>>,
    worker: Rc<RefCell<Option<Worker>>>,
    render: UseForceUpdateHandle,
}

impl Writer {
    fn is_at_work(&self) -> bool {
        matches!(self.answer.borrow().stage, Stage::Reading(_) | Stage::Writing)
    }

    /// An answer that has been stopped hears no more.
    fn go_on_to(&self, stage: Stage) {
        if self.is_at_work() {
            self.answer.borrow_mut().stage = stage;
            self.render.force_update();
        }
    }

    /// Reading a prompt is one long request, which only ending its worker stops.
    fn stop(&self) {
        if matches!(self.answer.borrow().stage, Stage::Reading(_)) {
            self.worker.take();
        }
        self.go_on_to(Stage::Stopped);
    }

    async fn client(&self, opening: &Open) -> Result<Client, String> {
        if let Some(worker) = &*self.worker.borrow() {
            return Ok(worker.client());
        }
        let client = self.worker.borrow_mut().insert(Worker::start()).client();
        client.ask(opening).await?;
        Ok(client)
    }

    async fn write(&self, opening: &Open, prompting: &Prompting) -> Result<(), String> {
        let client = self.client(opening).await?;
        client.set_threads(prompting.threads);
        let writer = self.clone();
        let on_progress = Callback::from(move |share| writer.go_on_to(Stage::Reading(Some(share))));
        client.ask_with_progress(&prompting.request, on_progress).await?;
        self.go_on_to(Stage::Writing);
        while self.is_at_work() {
            let Continuation { tokens, generated } = client.ask(&Continue {}).await?;
            if self.is_at_work() {
                Rc::make_mut(&mut self.answer.borrow_mut().tokens).extend(tokens);
            }
            self.go_on_to(generated.map_or(Stage::Writing, Stage::Ended));
        }
        Ok(())
    }

    fn start(self, opening: Open, prompting: Shared<Prompting>) {
        spawn_local(async move {
            if let Err(error) = self.write(&opening, &prompting).await
                && self.is_at_work()
            {
                // The failure may have been the worker's end.
                self.worker.take();
                self.go_on_to(Stage::Failed(error));
            }
        });
    }
}

/// The answer to `prompting`, and the way to stop it. An answer to anything else is stopped, and gone at once.
#[hook]
pub fn use_generation(opening: &Open, prompting: Option<Shared<Prompting>>) -> (Option<Answer>, Callback<()>) {
    let worker = use_memo(opening.clone(), |_| RefCell::new(None));
    let asked = (opening.clone(), prompting.clone());
    let answer =
        use_memo(asked.clone(), |_| RefCell::new(Answer { tokens: Rc::default(), stage: Stage::Reading(None) }));
    let render = use_force_update();
    let writer = Writer { answer: answer.clone(), worker, render };
    use_effect_with(asked, {
        let writer = writer.clone();
        move |(opening, prompting)| {
            let is_started = prompting.is_some();
            if let Some(prompting) = prompting {
                writer.clone().start(opening.clone(), prompting.clone());
            }
            move || {
                if is_started {
                    writer.stop();
                }
            }
        }
    });
    let shown = prompting.map(|_| answer.borrow().clone());
    (shown, Callback::from(move |()| writer.stop()))
}

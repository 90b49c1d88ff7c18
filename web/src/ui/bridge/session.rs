//! The line to the engine that holds the shown models, and hooks that keep an answer current.

use std::rc::Rc;

use tensorlathe_view::{Detail, Picture};
use tensorlathe_web::questions::{AnyQuestion, GetDetail, GetPicture, Question};
use tensorlathe_web::requests::AskView;
use tensorlathe_web::{Packed, Raw};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use super::client::{Client, parse_answer};
use super::props::Shared;

/// One of the two models, as it is after some number of edits.
#[derive(Clone, PartialEq)]
pub struct Session {
    pub client: Client,
    pub side: usize,
    /// The hooks below ask again whenever this changes.
    pub edition: usize,
}

impl Session {
    pub async fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer, String> {
        parse_answer(self.send(question.into()).await?)
    }

    /// This is not generic, so that each kind of question adds little code.
    async fn send(&self, question: AnyQuestion) -> Result<JsValue, String> {
        let Raw(answer) = self.client.ask(&AskView { side: self.side, question }).await?;
        Ok(answer)
    }

    pub async fn picture(&self) -> Result<Shared<Picture>, String> {
        let parts = self.ask(GetPicture).await?;
        Ok(Picture::from_parts(parts.map(Packed::into_bytes)).into())
    }

    pub async fn detail(&self, item: Option<usize>) -> Result<Option<Detail>, String> {
        Ok(self.ask(GetDetail { item }).await?.detail)
    }
}

/// The answer to `question`, if there is one. The last answer stays until the next has come.
#[hook]
pub fn use_answer<Q>(session: &Session, question: Option<Q>) -> Option<Shared<Q::Answer>>
where
    Q: Question + 'static,
{
    use_prepared(session, question, |answer| answer)
}

/// Like [`use_answer`], with each answer made ready by `prepare` once, and not at each render.
#[hook]
pub fn use_prepared<Q, T>(session: &Session, question: Option<Q>, prepare: fn(Q::Answer) -> T) -> Option<Shared<T>>
where
    Q: Question + 'static,
    T: 'static,
{
    let prepared = use_state(|| None);
    let is_asked = question.is_some();
    let setter = prepared.setter();
    let on_answer = Callback::from(move |answer: Option<JsValue>| {
        let answer = answer.and_then(|answer| parse_answer(answer).ok());
        setter.set(answer.map(prepare).map(Shared::from));
    });
    use_asking(session.clone(), question.map(Into::into), on_answer);
    if is_asked { (*prepared).clone() } else { None }
}

/// Asks again whenever the session or the question changes. `on_answer` gets `None` for no question or a failure.
#[hook]
fn use_asking(session: Session, question: Option<AnyQuestion>, on_answer: Callback<Option<JsValue>>) {
    use_effect_with((session, question), move |(session, question)| {
        let session = session.clone();
        let question = question.clone();
        // The effect's clean-up drops the callback, so an answer that comes after the next question is not shown.
        let on_answer = Rc::new(on_answer);
        let if_still_wanted = Rc::downgrade(&on_answer);
        spawn_local(async move {
            let answer = match question {
                Some(question) => session.send(question).await.ok(),
                None => None,
            };
            if let Some(on_answer) = if_still_wanted.upgrade() {
                on_answer.emit(answer);
            }
        });
        move || drop(on_answer)
    });
}

//! The line to the engine that holds the shown models, and a hook that keeps an answer current.

use std::rc::Rc;

use serde::de::DeserializeOwned;
use tensorlathe_view::Picture;
use tensorlathe_web::{Ask, Packed};
use yew::prelude::*;

use crate::bridge::Client;

/// One of the two models, as it is after some number of edits.
#[derive(Clone, PartialEq)]
pub struct Session {
    pub client: Client,
    pub side: usize,
    pub edition: usize,
}

/// A shared value that equals only itself, so that large ones are not compared.
pub struct Shared<T>(pub Rc<T>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> std::ops::Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Rc::new(value))
    }
}

impl Session {
    pub async fn ask<T: DeserializeOwned>(&self, ask: Ask) -> Result<T, String> {
        self.client.ask("view", &(self.side, ask)).await
    }

    pub async fn picture(&self) -> Result<Shared<Picture>, String> {
        Ok(Picture::from_parts(self.ask::<[Packed; 6]>(Ask::Picture).await?.map(|part| part.0.to_vec())).into())
    }
}

/// The answer to `ask`, made ready by `prepare`. The last one stays until the next has come.
#[hook]
pub fn use_prepared<T, U>(session: &Session, ask: Option<Ask>, prepare: fn(T) -> U) -> Option<Shared<U>>
where
    T: DeserializeOwned + 'static,
    U: 'static,
{
    let answer = use_state(|| None);
    let setter = answer.setter();
    use_effect_with((session.clone(), ask.clone()), move |(session, ask)| {
        let session = session.clone();
        let ask = ask.clone();
        let is_wanted = Rc::new(());
        let wanted = Rc::downgrade(&is_wanted);
        wasm_bindgen_futures::spawn_local(async move {
            let answer = if let Some(ask) = ask { session.ask(ask).await.ok() } else { None };
            if wanted.strong_count() > 0 {
                setter.set(answer.map(prepare).map(Shared::from));
            }
        });
        move || drop(is_wanted)
    });
    ask.and((*answer).clone())
}

#[hook]
pub fn use_answer<T>(session: &Session, ask: Option<Ask>) -> Option<Shared<T>>
where
    T: DeserializeOwned + 'static,
{
    use_prepared(session, ask, |answer| answer)
}

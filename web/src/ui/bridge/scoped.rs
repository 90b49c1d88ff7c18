//! State and answers that last only as long as the value that they are about, so that nothing has to reset them.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;

use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use super::props::Shared;

/// A state and its setter. The state is back at its default whenever `scope` changes.
#[hook]
pub fn use_scoped<Scope, T>(scope: Scope) -> (T, Callback<T>)
where
    Scope: PartialEq + 'static,
    T: Clone + Default + 'static,
{
    // A setter from an earlier scope writes to that scope's cell, which nothing reads any more.
    let cell = use_memo(scope, |_| RefCell::new(T::default()));
    let render = use_force_update();
    let state = cell.borrow().clone();
    let set = Callback::from(move |state| {
        cell.replace(state);
        render.force_update();
    });
    (state, set)
}

/// An answer that is on its way.
pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T, String>>>>;

/// An answer that has come, or why there is none.
pub type Reply<T> = Result<Shared<T>, String>;

/// What `fetch` gives for `key`, once that has come. An answer for any earlier key is gone at once.
#[hook]
pub fn use_reply<Key, T>(key: Option<Key>, fetch: fn(Key) -> Pending<T>) -> Option<Reply<T>>
where
    Key: Clone + PartialEq + 'static,
    T: 'static,
{
    let cell = use_memo(key.clone(), |_| RefCell::new(None));
    let render = use_force_update();
    let if_still_wanted = Rc::downgrade(&cell);
    use_effect_with(Shared::of_rc(cell.clone()), move |_| {
        let Some(key) = key else { return };
        spawn_local(async move {
            let reply = fetch(key).await.map(Shared::from);
            if let Some(cell) = if_still_wanted.upgrade() {
                cell.replace(Some(reply));
                render.force_update();
            }
        });
    });
    cell.borrow().clone()
}

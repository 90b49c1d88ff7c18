//! Finds nodes by name, op, shape or type.

use tensorlathe_view::{Link, Listing};
use tensorlathe_web::Ask;
use yew::prelude::*;

use crate::bridge::typed;
use crate::session::{Session, use_answer};
use crate::widgets::entry;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub field: NodeRef,
    pub on_jump: Callback<usize>,
}

#[component]
pub fn Search(Props { session, field, on_jump }: &Props) -> Html {
    let query = use_state(String::new);
    let ask = (!query.trim().is_empty()).then(|| Ask::Search((*query).clone()));
    let found = use_answer::<Listing<Link>>(session, ask);
    let setter = query.setter();
    let own = on_jump.clone();
    let on_jump = Callback::from(move |item| {
        setter.set(String::new());
        own.emit(item);
    });
    let setter = query.setter();
    let session = session.clone();
    let first = on_jump.clone();
    // Enter may come before the list does, so it asks for itself.
    let onkeydown = move |event: KeyboardEvent| match (event.key().as_str(), typed(&event)) {
        ("Escape", _) => setter.set(String::new()),
        ("Enter", query) if !query.trim().is_empty() => {
            let session = session.clone();
            let first = first.clone();
            wasm_bindgen_futures::spawn_local(async move {
                let found = session.ask::<Listing<Link>>(Ask::Search(query)).await;
                found.iter().filter_map(|found| found.entries.first()).for_each(|link| first.emit(link.item));
            });
        }
        _ => {}
    };
    let setter = query.setter();
    html! {
        <div class="search">
            <input ref={field.clone()} type="search" placeholder="Find a node, op or shape" aria-label="Find a node"
                value={(*query).clone()} oninput={move |event: InputEvent| setter.set(typed(&event))} {onkeydown} />
            if let Some(found) = found {
                <div class="card">
                    <p class="quiet" role="status">{match found.total {
                        0 => "No node matches.".to_string(),
                        1 => "1 match".to_string(),
                        total => format!("{total} matches"),
                    }}</p>
                    <ul>for link in &found.entries { <li>{entry(link, &on_jump)}</li> }</ul>
                </div>
            }
        </div>
    }
}

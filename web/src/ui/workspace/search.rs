//! Finds nodes by name, op, shape or type.

use tensorlathe_web::questions::Search;
use wasm_bindgen::JsCast;
use wasm_bindgen_futures::spawn_local;
use web_sys::{Element, HtmlElement};
use yew::prelude::*;

use crate::bridge::{Session, use_answer};
use crate::widgets::{entry, typed};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    /// The workspace holds this, so that a shortcut can focus the field.
    pub field: NodeRef,
    pub on_jump: Callback<usize>,
}

/// A blank query is no search.
fn search_for(query: &str) -> Option<Search> {
    (!query.trim().is_empty()).then(|| Search { query: query.into() })
}

#[component]
pub fn SearchBox(Props { session, field, on_jump }: &Props) -> Html {
    let query = use_state(String::new);
    let matches = use_answer(session, search_for(&query));
    let on_choose = Callback::from({
        let query = query.setter();
        let on_jump = on_jump.clone();
        move |item| {
            query.set(String::new());
            on_jump.emit(item);
        }
    });
    let oninput = {
        let query = query.setter();
        move |event: InputEvent| query.set(typed(&event))
    };
    let onkeydown = {
        let query = query.setter();
        let session = session.clone();
        let field = field.clone();
        let on_choose = on_choose.clone();
        move |event: KeyboardEvent| match event.key().as_str() {
            "Escape" => {
                query.set(String::new());
                focus(field.cast());
            }
            "Enter" if is_in_field(&event, &field) => {
                spawn_local(choose_first_match(session.clone(), typed(&event), on_choose.clone()));
            }
            "ArrowDown" | "ArrowUp" => {
                event.prevent_default();
                focus(next_in_line(&event, &field));
            }
            _ => {}
        }
    };
    html! {
        <div class="search" {onkeydown}>
            <input ref={field.clone()} type="search" placeholder="Find a node, op or shape" aria-label="Find a node"
                value={(*query).clone()} {oninput} />
            if let Some(matches) = matches {
                <div class="card">
                    <p class="quiet" role="status">{match matches.total {
                        0 => "No node matches.".to_string(),
                        1 => "1 match".to_string(),
                        total => format!("{total} matches"),
                    }}</p>
                    <ul>for link in &matches.entries { <li>{entry(link, &on_choose)}</li> }</ul>
                </div>
            }
        </div>
    }
}

fn is_in_field(event: &KeyboardEvent, field: &NodeRef) -> bool {
    event.target_dyn_into::<Element>() == field.cast()
}

/// Where an arrow key leads. The field stands above the first match.
fn next_in_line(event: &KeyboardEvent, field: &NodeRef) -> Option<Element> {
    let is_down = event.key() == "ArrowDown";
    let holder = event.target_dyn_into::<Element>()?.parent_element()?;
    if is_in_field(event, field) {
        return holder.query_selector("li button").ok()?.filter(|_| is_down);
    }
    let row = if is_down { holder.next_element_sibling() } else { holder.previous_element_sibling() };
    match row {
        Some(row) => row.first_element_child(),
        None => field.cast().filter(|_| !is_down),
    }
}

fn focus(element: Option<Element>) {
    if let Some(element) = element {
        element.unchecked_into::<HtmlElement>().focus().ok();
    }
}

/// Enter may be pressed before the list of matches has come, so this makes a search of its own.
async fn choose_first_match(session: Session, query: String, on_choose: Callback<usize>) {
    let Some(search) = search_for(&query) else { return };
    if let Ok(matches) = session.ask(search).await
        && let Some(first) = matches.entries.first()
    {
        on_choose.emit(first.item);
    }
}

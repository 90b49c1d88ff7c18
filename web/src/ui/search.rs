//! Finds nodes by name, op or type. It is also the way to reach them without a pointer.

use std::rc::Rc;

use tensorlathe_core::view::{NodeBox, Picture};
use web_sys::HtmlInputElement;
use yew::prelude::*;

const MOST_RESULTS: usize = 50;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub picture: Rc<Picture>,
    pub on_jump: Callback<usize>,
}

#[component]
pub fn Search(Props { picture, on_jump }: &Props) -> Html {
    let query = use_state(String::new);
    let wanted = query.trim().to_lowercase();
    let matches = |(_, node): &(usize, &NodeBox)| {
        [&node.title, &node.name, &node.result].iter().any(|text| text.to_lowercase().contains(&wanted))
    };
    let most = if wanted.is_empty() { 0 } else { MOST_RESULTS };
    let found: Vec<_> = picture.boxes.iter().enumerate().filter(matches).take(most).collect();
    let result = |(index, node): (usize, &NodeBox)| {
        let (on_jump, query) = (on_jump.clone(), query.clone());
        let onclick = move |_| {
            query.set(String::new());
            on_jump.emit(index);
        };
        html! {
            <li>
                <button {onclick}><b>{&node.title}</b><code>{&node.result}</code><span>{&node.name}</span></button>
            </li>
        }
    };
    let setter = query.setter();
    let oninput = move |event: InputEvent| setter.set(event.target_unchecked_into::<HtmlInputElement>().value());
    html! {
        <div class="search card">
            <input type="search" placeholder="Find a node, op or shape" aria-label="Find a node"
                value={(*query).clone()} {oninput} />
            if !found.is_empty() {
                <ul>{for found.into_iter().map(result)}</ul>
            } else if !wanted.is_empty() {
                <p class="quiet">{"No node matches."}</p>
            }
        </div>
    }
}

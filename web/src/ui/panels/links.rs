//! Links to nodes by name. A result from another worker names its nodes, since only the view has numbers for them.

use yew::prelude::*;

use crate::state::Action;

/// Handles a click by jumping to the node of this name.
pub fn on_visit(side: usize, name: &str, act: &Callback<Action>) -> Callback<MouseEvent> {
    let action = Action::Visit { side, name: name.into() };
    act.reform(move |_| action.clone())
}

/// A button that shows `text`, and jumps to the node of this name.
pub fn node_link(side: usize, name: &str, text: &str, act: &Callback<Action>) -> Html {
    html! { <button class="link" onclick={on_visit(side, name, act)}>{text}</button> }
}

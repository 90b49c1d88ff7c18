//! Links to nodes by name. A result from another worker names its nodes, since only the view has numbers for them.

use yew::prelude::*;

use crate::state::Action;

/// A button that shows `text`, and jumps to the node of this name.
pub fn node_link(side: usize, name: &str, text: &str, act: &Callback<Action>) -> Html {
    let action = Action::Visit { side, name: name.into() };
    html! { <button class="link" title={name.to_string()} onclick={act.reform(move |_| action.clone())}><bdi>{text}</bdi></button> }
}

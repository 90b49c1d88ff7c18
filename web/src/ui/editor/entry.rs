//! The ways into the part `edit`. Each is called only once that has come, and none is inlined into its caller.

use std::rc::Rc;

use tensorlathe_view::Detail;
use tensorlathe_web::requests::Overview;
use yew::prelude::*;

pub use super::fields::Editing;
use super::making::{self, Made};
use super::model::ModelEditor;
use super::node::CardEditor;
use super::save::SavePanel;
use crate::bridge::{Client, Pending};
use crate::state::{Edit, Edition};

/// The edition that follows from an edit. `overview` is of the model that the client's engine holds, at `edition`.
#[inline(never)]
pub fn make(client: Client, edition: Edition, overview: Rc<Overview>, edit: Edit) -> Pending<Made> {
    Box::pin(making::make(client, edition, overview, edit))
}

#[inline(never)]
pub fn node(editing: Editing, detail: Detail) -> Html {
    html! { <CardEditor {editing} {detail} /> }
}

#[inline(never)]
pub fn model(editing: Editing) -> Html {
    html! { <ModelEditor ..editing /> }
}

#[inline(never)]
pub fn save(editing: Editing) -> Html {
    html! { <SavePanel ..editing /> }
}

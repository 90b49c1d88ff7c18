//! The card of the selected node. This is the part `card` of the UI's wasm, which is fetched at the first selection.

use yew::prelude::*;

use super::Workspace;
use crate::editor::entry;
use crate::panels::NodePanel;
use crate::state::{Action, Tab};

impl Workspace {
    /// If this were inlined, the card would be downloaded with its caller.
    #[inline(never)]
    pub(super) fn node_card(&self, ctx: &Context<Self>, act: &Callback<Action>) -> Html {
        let active = &self.sides[self.active_side];
        let is_editing = self.can_edit(ctx).then_some(self.is_editing);
        let editing = self.editing(ctx, act);
        let forms = editing.map(|editing| Callback::from(move |detail| entry::node(editing.clone(), detail)));
        html! {
            <NodePanel {is_editing} {forms} session={self.session(ctx, self.active_side)} selected={active.selected.clone()}
                trace={self.trace} arrangement={active.focus.count} can_pin={self.tab == Tab::Run}
                model_name={self.is_comparing().then(|| active.shown.overview.name.clone())} act={act.clone()} />
        }
    }
}

//! The sheets of all tabs but the first. Their code is a part of the UI's wasm that is fetched when one is first opened.

use tensorlathe_web::questions::{FIRST_SIDE, SECOND_SIDE};
use yew::prelude::*;

use super::Workspace;
use crate::panels::{
    ComparePanel, CostPanel, NodeList, OtherModel, PlacementPanel, ProfilePanel, QuantizePanel, RunPanel,
};
use crate::state::{Action, Tab};

impl Workspace {
    /// If this were inlined, the panels would be downloaded with its caller.
    #[inline(never)]
    pub(super) fn further_sheets(&self, ctx: &Context<Self>, open_tab: Tab, act: &Callback<Action>) -> Html {
        html! {
            <>
                // These two stay mounted while they are hidden, since each may have a job under way.
                {self.quantize_sheet(ctx, open_tab == Tab::Quantize, act)}
                {self.run_sheet(ctx, open_tab == Tab::Run, act)}
                {self.shared_sheet(ctx, open_tab, act)}
            </>
        }
    }

    fn quantize_sheet(&self, ctx: &Context<Self>, is_open: bool, act: &Callback<Action>) -> Html {
        let selected = if is_open { self.sides[FIRST_SIDE].first_selected() } else { None };
        html! {
            <div class="sheet" hidden={!is_open}>
                <QuantizePanel opening={self.opening(ctx)} overview={self.overview().clone()}
                    session={self.session(ctx, FIRST_SIDE)} {selected} act={act.clone()} />
            </div>
        }
    }

    fn run_sheet(&self, ctx: &Context<Self>, is_open: bool, act: &Callback<Action>) -> Html {
        let other = self.other_name().zip(self.other_files.clone()).map(|(name, files)| OtherModel { name, files });
        html! {
            <div class="sheet" hidden={!is_open}>
                <RunPanel opening={self.opening(ctx)} overview={self.overview().clone()} looked_at={self.looked_at}
                    {other} act={act.clone()} />
                if is_open {
                    <PlacementPanel session={self.session(ctx, FIRST_SIDE)} overview={self.overview().clone()}
                        options={self.history.now.options.clone()} act={act.clone()} />
                }
                <ProfilePanel opening={self.opening(ctx)} act={act.clone()} />
            </div>
        }
    }

    /// The sheet of the panels that are mounted only while their tab is open.
    fn shared_sheet(&self, ctx: &Context<Self>, open_tab: Tab, act: &Callback<Action>) -> Html {
        let act = act.clone();
        let session = self.session(ctx, self.active_side);
        let panel = match open_tab {
            Tab::Model | Tab::Quantize | Tab::Run => None,
            Tab::Costs => Some(html! { <CostPanel {session} {act} /> }),
            // The key starts the list at the top again for another model or edition.
            Tab::Nodes => {
                let key = format!("{} {}", self.active_side, self.edition);
                Some(html! { <NodeList {key} {session} {act} /> })
            }
            Tab::Compare => {
                let session = self.session(ctx, FIRST_SIDE);
                Some(html! { <ComparePanel {session} other_name={self.other_name()} {act} /> })
            }
        };
        let hidden = panel.is_none();
        html! { <div class="sheet" {hidden}>{panel.unwrap_or_default()}</div> }
    }

    fn other_name(&self) -> Option<String> {
        self.sides.get(SECOND_SIDE).map(|side| side.shown.overview.name.clone())
    }
}

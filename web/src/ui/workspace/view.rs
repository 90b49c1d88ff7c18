//! How the workspace is laid out on the page.

use tensorlathe_web::questions::{FIRST_SIDE, SECOND_SIDE};
use wasm_bindgen::JsCast;
use web_sys::{HtmlElement, HtmlInputElement};
use yew::prelude::*;

use super::search::SearchBox;
use super::toolbar::Toolbar;
use super::{Message, Workspace};
use crate::graph::Pane;
use crate::panels::{
    About, ComparePanel, ConvertPanel, CostPanel, NodeList, NodePanel, OtherModel, PlacementPanel, Ports, ProfilePanel,
    QuantizePanel, RunPanel,
};
use crate::state::{Action, Step, Tab};
use crate::widgets::findings;

const TABS: [(Tab, &str); 6] = [
    (Tab::Model, "Model"),
    (Tab::Quantize, "Quantize"),
    (Tab::Costs, "Costs"),
    (Tab::Run, "Run"),
    (Tab::Nodes, "Nodes"),
    (Tab::Compare, "Compare"),
];

/// Keys that work anywhere but in a text field.
fn shortcuts(search_field: NodeRef, act: Callback<Action>) -> impl Fn(KeyboardEvent) {
    move |event| {
        if event.composed_path().get(0).has_type::<HtmlInputElement>() {
            return;
        }
        let is_command = event.ctrl_key() || event.meta_key();
        match event.key().to_lowercase().as_str() {
            "/" if !is_command => {
                if let Some(field) = search_field.cast::<HtmlElement>() {
                    field.focus().ok();
                }
            }
            "z" if is_command => act.emit(Action::Step(if event.shift_key() { Step::Redo } else { Step::Undo })),
            "y" if is_command => act.emit(Action::Step(Step::Redo)),
            _ => return,
        }
        event.prevent_default();
    }
}

impl Workspace {
    pub(super) fn layout(&self, ctx: &Context<Self>) -> Html {
        let act = ctx.link().callback(Message::Act);
        let side = self.active_side;
        let is_comparing = self.is_comparing();
        html! {
            <div class={classes!("workspace", is_comparing.then_some("comparing"))}
                aria-busy={(self.running_tasks > 0).to_string()}
                onkeydown={shortcuts(self.search_field.clone(), act.clone())}>
                <Toolbar style={self.style} colouring={self.colouring} {is_comparing} measured={self.measured.clone()}
                    can_undo={self.history.can_undo()} can_redo={self.history.can_redo()} act={act.clone()}>
                    <SearchBox session={self.session(ctx, side)} field={self.search_field.clone()}
                        on_jump={act.reform(move |item| Action::Jump { side, item })} />
                </Toolbar>
                <div class="stage">{for (0..self.sides.len()).map(|side| self.pane(ctx, side, &act))}</div>
                <div class="overlay">{self.node_panel(ctx, &act)}</div>
                {self.aside(ctx, &act)}
            </div>
        }
    }

    fn pane(&self, ctx: &Context<Self>, side: usize, act: &Callback<Action>) -> Html {
        let model = &self.sides[side];
        html! {
            <Pane key={side} session={self.session(ctx, side)} picture={model.shown.picture.clone()} focus={model.focus}
                selected={model.selected.clone()} counterparts={model.counterparts.clone()} trace={self.trace}
                colouring={self.colouring} is_dark={ctx.props().is_dark} canvases={self.canvases.clone()}
                act={act.clone()} caption={self.is_comparing().then(|| model.shown.overview.name.clone())} />
        }
    }

    fn node_panel(&self, ctx: &Context<Self>, act: &Callback<Action>) -> Html {
        let active = &self.sides[self.active_side];
        html! {
            if !active.selected.is_empty() {
                <NodePanel session={self.session(ctx, self.active_side)} selected={active.selected.clone()}
                    trace={self.trace} arrangement={active.focus.count} can_pin={self.tab == Tab::Run}
                    act={act.clone()} />
            }
        }
    }

    /// The tabs that the host allows, and their sheets.
    fn aside(&self, ctx: &Context<Self>, act: &Callback<Action>) -> Html {
        let tabs: Vec<_> = TABS.into_iter().filter(|(_, name)| ctx.props().host.shows(name)).collect();
        let open_tab = tabs.iter().find(|(tab, _)| *tab == self.tab).or(tabs.first());
        let Some(&(open_tab, _)) = open_tab else { return html! {} };
        let tab_button = |(tab, name): (Tab, &'static str)| {
            let onclick = act.reform(move |_| Action::ShowTab(tab));
            html! { <button aria-pressed={(tab == open_tab).to_string()} {onclick}>{name}</button> }
        };
        html! {
            <aside aria-label="Panels">
                <nav class="tabs" aria-label="Panels">{for tabs.into_iter().map(tab_button)}</nav>
                // These three stay mounted while they are hidden, since each may have a job under way.
                {self.model_sheet(ctx, open_tab == Tab::Model, act)}
                {self.quantize_sheet(ctx, open_tab == Tab::Quantize, act)}
                {self.run_sheet(ctx, open_tab == Tab::Run, act)}
                {self.shared_sheet(ctx, open_tab, act)}
            </aside>
        }
    }

    fn model_sheet(&self, ctx: &Context<Self>, is_open: bool, act: &Callback<Action>) -> Html {
        let overview = self.overview();
        let on_edit = act.reform(Action::Edit);
        let on_jump = act.reform(|item| Action::Jump { side: FIRST_SIDE, item });
        html! {
            <div class="sheet" hidden={!is_open}>
                <Ports session={self.session(ctx, FIRST_SIDE)} overview={overview.clone()} on_edit={on_edit.clone()} />
                <ConvertPanel opening={self.opening(ctx)} edition={self.history.now.clone()} overview={overview.clone()}
                    act={act.clone()} />
                if overview.problems.total > 0 {
                    <section aria-label="Problems">
                        <h2>{format!("Problems ({})", overview.problems.total)}</h2>
                        {findings(&overview.problems, "note", &on_jump)}
                    </section>
                }
                <About overview={overview.clone()} {on_edit} />
            </div>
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

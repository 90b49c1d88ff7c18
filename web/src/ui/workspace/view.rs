//! How the workspace is laid out on the page.

use tensorlathe_web::questions::FIRST_SIDE;
use wasm_bindgen::JsCast;
use web_sys::{HtmlElement, HtmlInputElement};
use yew::prelude::*;

use super::search::SearchBox;
use super::toolbar::Toolbar;
use super::{Message, SheetsCode, Workspace};
use crate::graph::Pane;
use crate::panels::{About, ConvertPanel, NodePanel, Ports};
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

    /// The tabs that the host allows.
    fn tabs(ctx: &Context<Self>) -> Vec<(Tab, &'static str)> {
        TABS.into_iter().filter(|(_, name)| ctx.props().host.shows(name)).collect()
    }

    /// The chosen tab if the host allows it, and else the first that it does.
    pub(super) fn open_tab(&self, ctx: &Context<Self>) -> Option<Tab> {
        let tabs = Self::tabs(ctx);
        tabs.iter().find(|(tab, _)| *tab == self.tab).or(tabs.first()).map(|(tab, _)| *tab)
    }

    fn aside(&self, ctx: &Context<Self>, act: &Callback<Action>) -> Html {
        let Some(open_tab) = self.open_tab(ctx) else { return html! {} };
        let tab_button = |(tab, name): (Tab, &'static str)| {
            let onclick = act.reform(move |_| Action::ShowTab(tab));
            html! { <button aria-pressed={(tab == open_tab).to_string()} {onclick}>{name}</button> }
        };
        html! {
            <aside aria-label="Panels">
                <nav class="tabs" aria-label="Panels">{for Self::tabs(ctx).into_iter().map(tab_button)}</nav>
                // It stays mounted while it is hidden, since it may have a job under way.
                {self.model_sheet(ctx, open_tab == Tab::Model, act)}
                if self.sheets_code == SheetsCode::Loaded {
                    {self.further_sheets(ctx, open_tab, act)}
                }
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
}

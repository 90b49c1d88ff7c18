//! How the workspace is laid out on the page.

use tensorlathe_core::ValueInfo;
use tensorlathe_view::Finding;
use tensorlathe_web::questions::FIRST_SIDE;
use wasm_bindgen::JsCast;
use web_sys::Element;
use yew::prelude::*;

use super::resizer::Resizer;
use super::search::SearchBox;
use super::toolbar::Toolbar;
use super::{CONVERT_SHEET, EDITOR, FURTHER_SHEETS, LANGUAGE_PANELS, Message, NODE_CARD, Workspace, shortcuts};
use crate::bridge::files;
use crate::editor::entry::{self as editor, Editing};
use crate::graph::Pane;
use crate::panels::{About, Ports, language};
use crate::state::{Action, Step, Tab};
use crate::widgets::findings;

/// Each tab with its title, and the names by which a host asks for it.
const TABS: [(Tab, &str, &[&str]); 8] = [
    (Tab::Model, "Model", &["model"]),
    (Tab::Convert, "Convert", &["convert", "model", "quantize"]),
    (Tab::Save, "Save", &["save"]),
    (Tab::Generate, "Generate", &["generate", "run"]),
    (Tab::Run, "Run", &["run"]),
    (Tab::Costs, "Costs", &["costs"]),
    (Tab::Nodes, "Nodes", &["nodes"]),
    (Tab::Compare, "Compare", &["compare"]),
];

/// Takes a drop that no panel has taken, and notes whether it fell on the side panel.
fn on_drop(act: Callback<Action>) -> impl Fn(DragEvent) {
    move |event| {
        if event.default_prevented() {
            return;
        }
        let target = event.composed_path().get(0).dyn_into::<Element>().ok();
        let is_on_panel = target.is_some_and(|target| matches!(target.closest("aside"), Ok(Some(_))));
        if let Some(dropped) = files::dropped(&event) {
            files::once_gathered(act.reform(move |files| Action::Drop { files, is_on_panel })).emit(dropped);
        }
    }
}

/// The first few of some ports' names.
fn names_of(ports: &[ValueInfo]) -> String {
    match ports {
        [] => "nothing".into(),
        [only] => only.name.clone(),
        [first, others @ ..] => format!("{} and {} more", first.name, others.len()),
    }
}

impl Workspace {
    pub(super) fn layout(&self, ctx: &Context<Self>) -> Html {
        let act = ctx.link().callback(Message::Act);
        let side = self.active_side;
        let is_comparing = self.is_comparing();
        html! {
            <div class={classes!("workspace", is_comparing.then_some("comparing"))} ref={self.root.clone()}
                aria-busy={(self.running_tasks > 0).to_string()} tabindex="-1" ondrop={on_drop(act.clone())}
                onkeydown={shortcuts::on_key(self.search_field.clone(), act.clone())}>
                <div class="desk">
                    <Toolbar style={self.style} colouring={self.shown_colouring()} {is_comparing}
                        measured={self.measured.clone()} can_undo={self.history.can_undo()}
                        can_redo={self.history.can_redo()} act={act.clone()}>
                        <SearchBox session={self.session(ctx, side)} field={self.search_field.clone()}
                            on_jump={act.reform(move |item| Action::Jump { side, item })} />
                    </Toolbar>
                    if self.history.now.is_part() { {self.part_banner(ctx, &act)} }
                    {for self.breakage(ctx).map(|error| self.breakage_banner(&error, &act))}
                    // The node's card takes its room from the graph, and so never covers anything.
                    <div class="dock">
                        <div class="stage">{for (0..self.sides.len()).map(|side| self.pane(ctx, side, &act))}</div>
                        if self.has_selection() && self.has_part(NODE_CARD) {
                            {self.node_card(ctx, &act)}
                        } else if self.has_selection() {
                            // Its room is taken at once, so that the node is centred in what remains.
                            <div class="node" />
                        }
                    </div>
                </div>
                {self.aside(ctx, &act)}
            </div>
        }
    }

    fn part_banner(&self, ctx: &Context<Self>, act: &Callback<Action>) -> Html {
        let overview = self.overview();
        let span = format!("from {} to {}", names_of(&overview.report.inputs), names_of(&overview.report.outputs));
        let can_convert = self.tabs(ctx).iter().any(|(tab, _)| *tab == Tab::Convert);
        html! {
            <div class="part" role="region" aria-label="Part">
                <p title={span.clone()}><b>{format!("This is a part of {}", overview.name)}</b>{", "}{span}{"."}</p>
                if can_convert { <button onclick={act.reform(|_| Action::ConvertNow)}>{"Download this part"}</button> }
                <button onclick={act.reform(|_| Action::RestoreWhole)}>{"Back to the whole model"}</button>
            </div>
        }
    }

    fn breakage_banner(&self, error: &Finding, act: &Callback<Action>) -> Html {
        let to_node = match error.item {
            Some(item) => Action::Jump { side: FIRST_SIDE, item },
            None => Action::Visit { side: FIRST_SIDE, name: error.node.clone() },
        };
        html! {
            <div class="part broken" role="region" aria-label="Broken edit">
                <p role="status" title={error.message.clone()}>
                    <b>{format!("The edits break {}", error.node)}</b>{": "}{&error.message}
                </p>
                <button onclick={act.reform(move |_| to_node.clone())}>{"Show the node"}</button>
                if self.history.can_undo() {
                    <button onclick={act.reform(|_| Action::Step(Step::Undo))}>{"Undo the last edit"}</button>
                }
            </div>
        }
    }

    /// Whether the model's file can be edited, and the host allows that.
    pub(super) fn can_edit(&self, ctx: &Context<Self>) -> bool {
        self.tabs(ctx).iter().any(|(tab, _)| *tab == Tab::Save)
    }

    /// What the forms for editing are made from, once their code has come.
    pub(super) fn editing(&self, ctx: &Context<Self>, act: &Callback<Action>) -> Option<Editing> {
        (self.has_part(EDITOR) && self.can_edit(ctx)).then(|| Editing {
            session: self.session(ctx, FIRST_SIDE),
            opening: self.opening(ctx),
            overview: self.overview().clone(),
            act: act.clone(),
        })
    }

    fn pane(&self, ctx: &Context<Self>, side: usize, act: &Callback<Action>) -> Html {
        let model = &self.sides[side];
        html! {
            <Pane key={side} session={self.session(ctx, side)} picture={model.shown.picture.clone()} focus={model.focus}
                selected={model.selected.clone()} counterparts={model.counterparts.clone()} trace={self.trace}
                colouring={self.shown_colouring()} is_dark={ctx.props().is_dark} canvases={self.canvases.clone()}
                act={act.clone()} caption={self.is_comparing().then(|| model.shown.overview.name.clone())} />
        }
    }

    /// The tabs that the host allows, and that the model has a use for.
    pub(super) fn tabs(&self, ctx: &Context<Self>) -> Vec<(Tab, &'static str)> {
        let allowed = TABS.into_iter().filter(|(.., names)| names.iter().any(|name| ctx.props().host.shows(name)));
        let of_use = allowed.filter(|(tab, ..)| match tab {
            Tab::Generate => self.overview().language.is_decoder,
            Tab::Save => self.overview().is_editable,
            _ => true,
        });
        of_use.map(|(tab, title, _)| (tab, title)).collect()
    }

    /// The chosen tab if the host allows it, and else the first that it does.
    pub(super) fn open_tab(&self, ctx: &Context<Self>) -> Option<Tab> {
        let tabs = self.tabs(ctx);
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
                <Resizer workspace={self.root.clone()} />
                <nav class="tabs" aria-label="Panels">{for self.tabs(ctx).into_iter().map(tab_button)}</nav>
                {for self.subject_of(open_tab).map(|name| html! { <p class="subject quiet brief">{"About "}<b>{name}</b></p> })}
                {self.model_sheet(ctx, open_tab == Tab::Model, act)}
                if let Some(editing) = self.editing(ctx, act).filter(|_| open_tab == Tab::Save) {
                    <div class="sheet">{editor::save(editing)}</div>
                }
                if self.has_part(CONVERT_SHEET) || self.has_part(FURTHER_SHEETS) {
                    {self.later_sheets(ctx, open_tab, act)}
                }
            </aside>
        }
    }

    /// The name of the model that a tab describes, if that is one of two.
    fn subject_of(&self, tab: Tab) -> Option<&str> {
        let side = match tab {
            Tab::Model | Tab::Convert | Tab::Save | Tab::Generate | Tab::Run => FIRST_SIDE,
            Tab::Costs | Tab::Nodes => self.active_side,
            Tab::Compare => return None,
        };
        self.is_comparing().then_some(&self.sides[side].shown.overview.name)
    }

    fn model_sheet(&self, ctx: &Context<Self>, is_open: bool, act: &Callback<Action>) -> Html {
        let overview = self.overview();
        let on_edit = act.reform(Action::Edit);
        let on_jump = act.reform(|item| Action::Jump { side: FIRST_SIDE, item });
        let is_editing = self.is_editing;
        html! {
            <div class="sheet" hidden={!is_open}>
                if self.has_part(LANGUAGE_PANELS) { {language::entry::summary(ctx.props().opened.client.clone())} }
                <Ports session={self.session(ctx, FIRST_SIDE)} overview={overview.clone()} on_edit={on_edit.clone()} />
                if self.can_edit(ctx) {
                    <section class="editor" aria-label="More edits">
                        <button aria-expanded={is_editing.to_string()} onclick={act.reform(move |_| Action::ShowEditor(!is_editing))}>
                            {"More edits"}
                        </button>
                        if let Some(editing) = self.editing(ctx, act).filter(|_| is_editing && is_open) {
                            {editor::model(editing)}
                        }
                    </section>
                }
                if overview.problems.total > 0 {
                    <section aria-label="Problems">
                        <h2>{format!("Problems ({})", overview.problems.total)}</h2>
                        {findings(&overview.problems, "note", &on_jump, &|_| html! {})}
                    </section>
                }
                <About overview={overview.clone()} {on_edit} />
            </div>
        }
    }
}

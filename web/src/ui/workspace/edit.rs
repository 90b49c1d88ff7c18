//! Edits the first model, and undoes and redoes that. The history moves only once the engine has made the change.

use std::rc::Rc;

use tensorlathe_core::Severity;
use tensorlathe_view::{Finding, Part, Trace};
use tensorlathe_web::questions::{FIRST_SIDE, FindItem, GetExtraction};
use tensorlathe_web::requests::{Open, Overview, Reedit, Show};
use yew::Context;

use super::{EDITOR, Message, Shown, Workspace};
use crate::bridge::{Client, load_ui_part};
use crate::editor::entry;
use crate::graph::Focus;
use crate::state::{Action, Edit, Edition, History, Step};

/// How a change is to reach the engine.
enum Move {
    By(Edit),
    To(History),
}

/// Brings the engine's model, which was opened as `before`, to an edition.
async fn reedit(client: &Client, before: Open, Edition { options, edits, .. }: Edition) -> Result<(), String> {
    if options.signature == before.options.signature {
        client.ask(&Reedit { options, edits }).await
    } else {
        client.ask(&Open { files: before.files, options, edits }).await.map(drop)
    }
}

/// The first error that the model did not have when it was opened.
fn new_error<'a>(overview: &'a Overview, opened: &Overview) -> Option<&'a Finding> {
    let is_error = |finding: &&Finding| finding.severity == Severity::Error;
    // A node may have been renamed, and a message may list types that have changed.
    let is_new = |error: &&Finding| {
        !opened
            .problems
            .entries
            .iter()
            .filter(is_error)
            .any(|old| old.node == error.node || old.message == error.message)
    };
    overview.problems.entries.iter().filter(is_error).find(is_new)
}

impl Workspace {
    pub(super) fn edit(&mut self, ctx: &Context<Self>, edit: Edit) {
        self.follow(ctx, Move::By(edit));
    }

    pub(super) fn step(&mut self, ctx: &Context<Self>, step: Step) {
        if let Some(history) = self.history.stepped(step) {
            self.follow(ctx, Move::To(history));
        }
    }

    pub(super) fn restore_whole(&mut self, ctx: &Context<Self>) {
        self.follow(ctx, Move::To(self.history.followed_by(self.history.last_whole())));
    }

    pub(super) fn extract(&mut self, ctx: &Context<Self>, part: Part) {
        let session = self.session(ctx, FIRST_SIDE);
        let options = self.history.now.options.clone();
        self.start(ctx, async move {
            let cut_options = session.ask(GetExtraction { part, options }).await?;
            Ok(Message::Act(Action::Edit(Edit::Cut(cut_options))))
        });
    }

    /// What the edits have broken, if anything.
    pub(super) fn breakage(&self, ctx: &Context<Self>) -> Option<Finding> {
        new_error(self.overview(), &ctx.props().opened.shown.overview).cloned().or_else(|| {
            let (node, message) = self.history.now.edits.fault.clone()?;
            Some(Finding { item: None, severity: Severity::Error, node, message })
        })
    }

    /// Changes the engine's model, and then asks for what it has become.
    fn follow(&mut self, ctx: &Context<Self>, wanted: Move) {
        let session = self.session(ctx, FIRST_SIDE);
        let before = self.opening(ctx);
        let old_history = self.history.clone();
        let old_overview = self.overview().clone();
        let old_selected = self.sides[FIRST_SIDE].first_selected();
        self.waiting_edits.get_or_insert_default();
        self.start(ctx, async move {
            let client = &session.client;
            // An edit may renumber the items, so the selection is carried over by its name.
            let old_link = session.detail(old_selected).await?.map(|detail| detail.link);
            let history = match wanted {
                Move::To(history) => {
                    reedit(client, before, history.now.clone()).await?;
                    history
                }
                Move::By(edit) => {
                    load_ui_part(EDITOR).await?;
                    let made = entry::make(client.clone(), old_history.now.clone(), old_overview.clone(), edit).await?;
                    if made.edition == old_history.now {
                        return Ok(Message::Unedited);
                    }
                    if !made.has_reached_engine {
                        reedit(client, before, made.edition.clone()).await?;
                    }
                    old_history.followed_by(made.edition)
                }
            };
            let overview = Rc::new(client.ask(&Show).await?);
            let mut selected = match old_link {
                Some(link) => session.ask(FindItem { name: link.name }).await?,
                None => None,
            };
            // If the name has gone and nothing else has, the item was renamed.
            let counts = |Overview { report, .. }: &Overview| [report.inputs.len(), report.outputs.len()];
            if overview.report.ops == old_overview.report.ops && counts(&overview) == counts(&old_overview) {
                selected = selected.or(old_selected);
            }
            let shown = Shown { overview, picture: session.picture().await? };
            Ok(Message::Edited { history, shown, selected })
        });
    }

    pub(super) fn show_edited(&mut self, ctx: &Context<Self>, history: History, shown: Shown, selected: Option<usize>) {
        let old = &self.history.now.options;
        let new = &history.now.options;
        let is_another_graph = old.inputs != new.inputs
            || old.outputs != new.outputs
            || old.signature != new.signature
            || self.history.now.is_part() != history.now.is_part()
            || (history.now.is_part() && self.overview().report.ops != shown.overview.report.ops);
        let was_broken = self.breakage(ctx).is_some();
        let side = &mut self.sides[FIRST_SIDE];
        if is_another_graph {
            side.focus.set(selected.map_or(Focus::Start, Focus::Centre));
            self.trace = Trace::Neighbours;
        } else if let Some(item) = selected.filter(|_| side.shown.overview.report.ops != shown.overview.report.ops) {
            // Nodes have come or gone, so the others have moved.
            side.focus.set(Focus::Centre(item));
        }
        self.style = shown.overview.style;
        side.shown = shown;
        side.selected = Vec::from_iter(selected);
        self.history = history;
        self.edition += 1;

        match self.breakage(ctx).filter(|_| !was_broken) {
            Some(Finding { item: Some(item), .. }) => self.reveal(ctx, FIRST_SIDE, item),
            // The graph does not mark this node, so it is selected.
            Some(Finding { node, .. }) => self.visit(ctx, FIRST_SIDE, node),
            None => {}
        }
        self.link_sides(ctx);
        self.finish_edit(ctx);
    }

    pub(super) fn finish_edit(&mut self, ctx: &Context<Self>) {
        ctx.props().on_error.emit(None);
        ctx.props().on_edited.emit((self.opening(ctx), self.overview().clone()));
        self.resume_edits(ctx);
    }

    /// Starts the first of the waiting edits. The others then wait for that one.
    pub(super) fn resume_edits(&mut self, ctx: &Context<Self>) {
        for action in self.waiting_edits.take().unwrap_or_default() {
            self.act(ctx, action);
        }
    }
}

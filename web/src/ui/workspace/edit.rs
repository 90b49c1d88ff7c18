//! Edits the first model, and undoes and redoes that. The history moves only once the engine has made the change.

use std::rc::Rc;

use tensorlathe_view::{Part, Trace};
use tensorlathe_web::questions::{FIRST_SIDE, FindItem, GetExtraction};
use tensorlathe_web::requests::{Open, Reedit, Show};
use yew::Context;

use super::{Message, Shown, Workspace};
use crate::graph::Focus;
use crate::state::{Action, Edit, History, Step};

impl Workspace {
    pub(super) fn edit(&mut self, ctx: &Context<Self>, edit: Edit) {
        let edition = self.history.now.after(edit, &self.overview().report);
        if edition != self.history.now {
            self.follow(ctx, self.history.followed_by(edition));
        }
    }

    pub(super) fn step(&mut self, ctx: &Context<Self>, step: Step) {
        if let Some(history) = self.history.stepped(step) {
            self.follow(ctx, history);
        }
    }

    pub(super) fn restore_whole(&mut self, ctx: &Context<Self>) {
        self.follow(ctx, self.history.followed_by(self.history.last_whole()));
    }

    pub(super) fn extract(&mut self, ctx: &Context<Self>, part: Part) {
        let session = self.session(ctx, FIRST_SIDE);
        let options = self.history.now.options.clone();
        self.start(ctx, async move {
            let cut_options = session.ask(GetExtraction { part, options }).await?;
            Ok(Message::Act(Action::Edit(Edit::Cut(cut_options))))
        });
    }

    /// Brings the engine's model to the present edition of `history`.
    fn follow(&mut self, ctx: &Context<Self>, history: History) {
        let session = self.session(ctx, FIRST_SIDE);
        let before = self.opening(ctx);
        let selected = self.sides[FIRST_SIDE].first_selected();
        self.waiting_edits.get_or_insert_default();
        self.start(ctx, async move {
            // An edit may renumber the items, so the selection is carried over by its name.
            let selected_name = session.detail(selected).await?.map(|detail| detail.link.name);
            let options = history.now.options.clone();
            if options.signature == before.options.signature {
                session.client.ask(&Reedit { options }).await?;
            } else {
                session.client.ask(&Open { files: before.files, options }).await?;
            }
            let overview = Rc::new(session.client.ask(&Show).await?);
            let shown = Shown { overview, picture: session.picture().await? };
            let selected = match selected_name {
                Some(name) => session.ask(FindItem { name }).await?,
                None => None,
            };
            Ok(Message::Edited { history, shown, selected })
        });
    }

    pub(super) fn show_edited(&mut self, ctx: &Context<Self>, history: History, shown: Shown, selected: Option<usize>) {
        let old = &self.history.now.options;
        let new = &history.now.options;
        let is_another_graph = old.inputs != new.inputs || old.outputs != new.outputs || old.signature != new.signature;
        let side = &mut self.sides[FIRST_SIDE];
        if is_another_graph {
            side.focus.set(selected.map_or(Focus::Start, Focus::Centre));
            self.trace = Trace::Neighbours;
        }
        self.style = shown.overview.style;
        side.shown = shown;
        side.selected = Vec::from_iter(selected);
        self.history = history;
        self.edition += 1;

        ctx.props().on_error.emit(None);
        ctx.props().on_edited.emit(self.opening(ctx));
        self.link_sides(ctx);
        self.resume_edits(ctx);
    }

    /// Starts the first of the waiting edits. The others then wait for that one.
    pub(super) fn resume_edits(&mut self, ctx: &Context<Self>) {
        for action in self.waiting_edits.take().unwrap_or_default() {
            self.act(ctx, action);
        }
    }
}

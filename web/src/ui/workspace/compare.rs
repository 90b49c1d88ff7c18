//! Shows a second model beside the first, with each node linked to its counterpart.

use std::rc::Rc;

use js_sys::Promise;
use tensorlathe_web::questions::{Close, FIRST_SIDE, GetCounterparts, SECOND_SIDE};
use tensorlathe_web::requests::Compare;
use tensorlathe_web::{Colouring, FileEntries};
use yew::Context;

use super::{Message, Shown, Side, Workspace};
use crate::bridge::settled;
use crate::graph::Focus;
use crate::state::Tab;

impl Workspace {
    pub(super) fn compare(&mut self, ctx: &Context<Self>, files: Promise) {
        let session = self.session(ctx, SECOND_SIDE);
        ctx.props().on_error.emit(None);
        self.start(ctx, async move {
            let files = FileEntries(settled(files).await?);
            let overview = Rc::new(session.client.ask(&Compare { files: files.clone() }).await?);
            let shown = Shown { overview, picture: session.picture().await? };
            Ok(Message::Compared { shown, files })
        });
    }

    pub(super) fn show_compared(&mut self, ctx: &Context<Self>, shown: Shown, files: FileEntries) {
        self.other_files = Some(files);
        self.sides.truncate(1);
        self.sides.push(Side::new(shown));
        self.sides[FIRST_SIDE].focus.set(Focus::Start);
        self.tab = Tab::Compare;
        self.colouring = Colouring::Difference;
        self.edition += 1;
        self.link_sides(ctx);
    }

    pub(super) fn stop_comparing(&mut self, ctx: &Context<Self>) {
        let session = self.session(ctx, SECOND_SIDE);
        self.sides.truncate(1);
        self.sides[FIRST_SIDE].counterparts = vec![].into();
        self.active_side = FIRST_SIDE;
        self.edition += 1;
        self.start(ctx, async move { session.ask(Close).await.map(|()| Message::Done) });
    }

    /// Fetches the counterparts of each side's items, if there are two sides.
    pub(super) fn link_sides(&mut self, ctx: &Context<Self>) {
        if !self.is_comparing() {
            return;
        }
        for side in [FIRST_SIDE, SECOND_SIDE] {
            let session = self.session(ctx, side);
            self.start(ctx, async move {
                let bytes = session.ask(GetCounterparts).await?.into_bytes();
                Ok(Message::Linked { side, counterparts: bytemuck::pod_collect_to_vec(&bytes) })
            });
        }
    }
}

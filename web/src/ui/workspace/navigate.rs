//! Selecting nodes, moving between them, and opening and closing groups.

use std::collections::BTreeMap;

use tensorlathe_view::{Detail, Link, Rearrangement, Style, Trace};
use tensorlathe_web::questions::{FIRST_SIDE, FindItem, GetProducer, Rearrange, Rearranged};
use wasm_bindgen_futures::spawn_local;
use yew::Context;

use super::{Message, Workspace};
use crate::graph::{FIRST_ITEM, Focus};
use crate::state::{Action, Direction, Tab};

impl Workspace {
    /// Selects items, and their counterparts on the other side.
    pub(super) fn select(&mut self, ctx: &Context<Self>, side: usize, items: Vec<usize>) {
        self.select_counterparts(ctx, side, &items);
        self.tell_of_selection(ctx, side, items.first().copied());
        if items.is_empty() {
            self.trace = Trace::Neighbours;
        }
        self.sides[side].selected = items;
        self.active_side = side;
        self.asked_parts.clear();
    }

    fn select_counterparts(&mut self, ctx: &Context<Self>, side: usize, items: &[usize]) {
        let counterparts: Vec<usize> = items
            .iter()
            .filter_map(|&item| self.sides[side].counterparts.get(item))
            .map(|&counterpart| counterpart as usize)
            .filter(|&counterpart| counterpart > 0)
            .collect();
        let other_side = 1 - side;
        if let Some(&first) = counterparts.first() {
            self.reveal(ctx, other_side, first);
        }
        if let Some(other) = self.sides.get_mut(other_side) {
            other.selected = counterparts;
        }
    }

    /// Sends the `selected` event. An empty selection goes by the engine too, so that the events keep their order.
    fn tell_of_selection(&self, ctx: &Context<Self>, side: usize, item: Option<usize>) {
        let session = self.session(ctx, side);
        let host = ctx.props().host.clone();
        spawn_local(async move {
            let detail = session.detail(item).await.ok().flatten();
            let (name, op) = detail.map(|detail| (detail.link.name, detail.link.title)).unzip();
            host.tell("selected", &BTreeMap::from([("name", name), ("op", op)]));
        });
    }

    /// Jumps to the node of this name. If there is none, nothing is selected.
    pub(super) fn visit(&mut self, ctx: &Context<Self>, side: usize, name: String) {
        let session = self.session(ctx, side);
        self.start(ctx, async move {
            Ok(Message::Act(match session.ask(FindItem { name }).await? {
                Some(item) => Action::Jump { side, item },
                None => Action::deselect(side),
            }))
        });
    }

    /// At the end of the graph the selection stays, and without a selection the walk starts at the first item.
    pub(super) fn walk(&mut self, ctx: &Context<Self>, side: usize, direction: Direction) {
        let session = self.session(ctx, side);
        let selected = self.sides[side].first_selected();
        self.start(ctx, async move {
            let neighbour = session.detail(selected).await?.and_then(|detail| first_neighbour(detail, direction));
            let item = neighbour.map(|link| link.item).or(selected).unwrap_or(FIRST_ITEM);
            Ok(Message::Act(Action::Jump { side, item }))
        });
    }

    pub(super) fn trace_wire(&mut self, ctx: &Context<Self>, side: usize, flow: usize) {
        let session = self.session(ctx, side);
        self.start(ctx, async move {
            let (producer, tensor) = session.ask(GetProducer { flow }).await?.unzip();
            Ok(Message::WireTraced { side, producer, tensor: tensor.flatten() })
        });
    }

    pub(super) fn show_wire(
        &mut self,
        ctx: &Context<Self>,
        side: usize,
        producer: Option<usize>,
        tensor: Option<usize>,
    ) {
        self.act(ctx, Action::Select { side, items: Vec::from_iter(producer) });
        let shows_values = side == FIRST_SIDE && (self.has_run || self.tab == Tab::Run);
        if shows_values && let Some(tensor) = tensor {
            self.act(ctx, Action::LookAt { tensor });
        }
    }

    /// Opens the groups around an item, and centres it.
    pub(super) fn reveal(&mut self, ctx: &Context<Self>, side: usize, item: usize) {
        self.rearrange(ctx, side, Rearrangement::Reveal(item), Focus::Centre(item));
    }

    /// Which groups there are depends on the style, and so do lists, searches and details.
    pub(super) fn set_style(&mut self, style: Style) {
        if std::mem::replace(&mut self.style, style) != style {
            self.edition += 1;
        }
    }

    pub(super) fn rearrange_all(&mut self, ctx: &Context<Self>, change: Rearrangement) {
        if let Rearrangement::Style(style) = change {
            self.set_style(style);
        }
        for side in 0..self.sides.len() {
            let focus = self.sides[side].first_selected().map_or(Focus::Start, Focus::Centre);
            self.rearrange(ctx, side, change, focus);
        }
    }

    pub(super) fn rearrange(&mut self, ctx: &Context<Self>, side: usize, change: Rearrangement, focus: Focus) {
        let session = self.session(ctx, side);
        self.start(ctx, async move {
            let Rearranged { has_new_picture, style } = session.ask(Rearrange(change)).await?;
            let picture = if has_new_picture { Some(session.picture().await?) } else { None };
            Ok(Message::Rearranged { side, picture, style, focus })
        });
    }
}

fn first_neighbour(detail: Detail, direction: Direction) -> Option<Link> {
    match direction {
        Direction::Upstream => detail.inputs.into_iter().find_map(|input| input.from),
        Direction::Downstream => detail.outputs.into_iter().flat_map(|output| output.users).next(),
    }
}

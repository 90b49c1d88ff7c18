//! Draws one wire, once every block and waypoint has its place.

use bytemuck::{Pod, Zeroable};

use super::cells::{ABOVE, Cell, Trunk, Trunks};
use super::{Block, ENTRY_GAP, End, Role, Span, Wire};

/// How far a curve's control points lie from its start and from its end, as shares of its height.
const START_BEND: f32 = 0.7;
const END_BEND: f32 = 0.55;
/// How far a wire bends out of a layer in order to turn round.
const TURN: f32 = ENTRY_GAP;
/// How far from a block's centre a wire may arrive, as a share of its width.
const MOST_OFF_CENTRE: f32 = 0.3;

/// A cubic curve from `[x1, y1]` to `[x2, y2]`. Its control points lie `bends` below those.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Curve {
    pub ends: [f32; 4],
    pub bends: [f32; 2],
    pub flow: u32,
    pub has_arrow: u32,
}

type Point = [f32; 2];

pub(super) struct Router<'a> {
    pub blocks: &'a [Block],
    pub cells: &'a [Cell],
    /// One for each layer.
    pub spans: &'a [Span],
    /// The height of the whole group.
    pub height: f32,
    pub curves: &'a mut Vec<Curve>,
    pub wire: &'a Wire,
}

impl Router<'_> {
    pub fn route(&mut self, trunks: &Trunks) {
        let from = self.wire.from;
        let source = &self.blocks[from.block];
        let layer = self.cells[from.block].layer;

        // The wire runs straight down to the bottom of its source's layer, and spreads from there.
        let x = source.centre + from.offset.unwrap_or(0.0);
        let source_bottom = if source.role == Role::Entry { 0.0 } else { source.top + source.size.height };
        let start = [x, self.spans[layer].bottom];
        self.add_plain([x, source_bottom], start);

        self.follow(&trunks.down, Some(start));
        self.follow(&trunks.up, None);
        if let Some(cell) = trunks.up.cell_in(layer) {
            self.add(start, self.bottom_of(cell), TURN, false);
        }
        for &end in &self.wire.to {
            self.branch_off(trunks, start, end);
        }
    }

    /// Draws a trunk from top to bottom, joined to the point before it if there is one.
    fn follow(&mut self, trunk: &Trunk, mut previous: Option<Point>) {
        for cell in trunk.cells.clone() {
            if let Some(previous) = previous {
                self.add_plain(previous, self.top_of(cell));
            }
            self.add_plain(self.top_of(cell), self.bottom_of(cell));
            previous = Some(self.bottom_of(cell));
        }
    }

    /// Draws the last stretch to one consumer: from a trunk, or else from the wire's `start`.
    fn branch_off(&mut self, trunks: &Trunks, start: Point, end: End) {
        let target = &self.blocks[end.block];
        let layer = self.cells[end.block].layer;
        let goes_down = layer > self.cells[self.wire.from.block].layer;
        let on_trunk = if goes_down {
            trunks.down.cell_in(layer - 1).map(|cell| self.bottom_of(cell))
        } else {
            trunks.up.cell_in(layer).map(|cell| self.top_of(cell))
        };
        let branch = on_trunk.unwrap_or(start);

        // A wire from the side arrives off centre, so that two into one block stay apart.
        let shares_target = self.cells[end.block].links[ABOVE].len() > 1 || !goes_down;
        let reach = if shares_target { target.size.width * MOST_OFF_CENTRE } else { 0.0 };
        let x = match end.offset {
            Some(offset) => target.centre + offset,
            None => branch[0].clamp(target.centre - reach, target.centre + reach),
        };
        self.add(branch, [x, target.top], -TURN, end.offset.is_none());
        if target.role == Role::Exit {
            self.add_plain([x, target.top], [x, self.height]);
        }
    }

    fn top_of(&self, cell: usize) -> Point {
        [self.cells[cell].x, self.spans[self.cells[cell].layer].top]
    }

    fn bottom_of(&self, cell: usize) -> Point {
        [self.cells[cell].x, self.spans[self.cells[cell].layer].bottom]
    }

    /// Adds a curve with no turn and no arrow.
    fn add_plain(&mut self, from: Point, to: Point) {
        self.add(from, to, 0.0, false);
    }

    /// Adds a curve. A level one turns round, by bending `turn` down.
    fn add(&mut self, [x1, y1]: Point, [x2, y2]: Point, turn: f32, has_arrow: bool) {
        if [x1, y1] == [x2, y2] {
            return;
        }
        let flow = self.wire.flow as u32;
        // A vertical line that carries on from another only lengthens that one.
        if x1 == x2
            && let Some(last) = self.curves.last_mut()
            && last.flow == flow
            && last.has_arrow == 0
            && last.ends == [x1, last.ends[1], x1, y1]
        {
            last.ends[3] = y2;
            last.has_arrow = has_arrow.into();
            return;
        }
        let bends = if y1 == y2 { [turn; 2] } else { [(y2 - y1) * START_BEND, (y1 - y2) * END_BEND] };
        self.curves.push(Curve { ends: [x1, y1, x2, y2], bends, flow, has_arrow: has_arrow.into() });
    }
}

//! Draws one wire, once every block and waypoint has its place.

use super::{Block, Cell, Curve, ENTRY_GAP, Role, Trunk, Wire};

pub(super) struct Router<'a> {
    pub blocks: &'a [Block],
    pub cells: &'a [Cell],
    /// The top and bottom of each layer.
    pub spans: &'a [[f32; 2]],
    pub height: f32,
    pub curves: &'a mut Vec<Curve>,
    pub wire: &'a Wire,
}

impl Router<'_> {
    /// A level curve turns round, by bending `turn` down.
    fn add(&mut self, [x1, y1]: [f32; 2], [x2, y2]: [f32; 2], turn: f32, has_arrow: bool) {
        let bends = if y1 == y2 { [turn; 2] } else { [(y2 - y1) * 0.7, (y1 - y2) * 0.55] };
        let curve = Curve { ends: [x1, y1, x2, y2], bends, flow: self.wire.flow as u32, has_arrow: has_arrow.into() };
        let goes_on =
            |last: &&mut Curve| (last.flow, last.has_arrow, last.ends) == (curve.flow, 0, [x1, last.ends[1], x1, y1]);
        match self.curves.last_mut().filter(goes_on) {
            _ if [x1, y1] == [x2, y2] => {}
            Some(last) if x1 == x2 => (last.ends[3], last.has_arrow) = (y2, curve.has_arrow),
            _ => self.curves.push(curve),
        }
    }

    fn edge(&self, cell: usize, side: usize) -> [f32; 2] {
        [self.cells[cell].x, self.spans[self.cells[cell].layer][side]]
    }

    fn follow(&mut self, trunk: &Trunk, mut last: Option<[f32; 2]>) {
        for cell in trunk.cells.clone() {
            last.into_iter().for_each(|last| self.add(last, self.edge(cell, 0), 0.0, false));
            self.add(self.edge(cell, 0), self.edge(cell, 1), 0.0, false);
            last = Some(self.edge(cell, 1));
        }
    }

    pub fn route(&mut self, [down, up]: &[Trunk; 2]) {
        let (from, offset) = self.wire.from;
        let turn = ENTRY_GAP;
        let source = &self.blocks[from];
        let layer = self.cells[from].layer;
        let start = [source.at[0] + offset.unwrap_or(0.0), self.spans[layer][1]];
        self.add(
            [start[0], if source.role == Role::Entry { 0.0 } else { source.at[1] + source.size[1] }],
            start,
            0.0,
            false,
        );
        self.follow(down, Some(start));
        self.follow(up, None);
        up.at(layer).into_iter().for_each(|cell| self.add(start, self.edge(cell, 1), turn, false));
        for &(to, offset) in &self.wire.to {
            let Block { role, size, at: [x, y], .. } = self.blocks[to].clone();
            let own = self.cells[to].layer;
            let branch = if own > layer {
                down.at(own - 1).map(|cell| self.edge(cell, 1))
            } else {
                up.at(own).map(|cell| self.edge(cell, 0))
            };
            let branch = branch.unwrap_or(start);
            // A wire from the side arrives off centre, so that two into one block stay apart.
            let reach = if self.cells[to].links[1].len() > 1 || own <= layer { size[0] * 0.3 } else { 0.0 };
            let end = [offset.map_or(branch[0].clamp(x - reach, x + reach), |offset| x + offset), y];
            self.add(branch, end, -turn, offset.is_none());
            if role == Role::Exit {
                self.add(end, [end[0], self.height], 0.0, false);
            }
        }
    }
}

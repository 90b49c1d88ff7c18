//! The graph that is laid out. Its cells are the blocks, at their own indices, and then the wires' waypoints. Each
//! link joins cells of neighbouring layers.

use std::ops::Range;

use super::{Block, End, Role, Wire};

const BLOCK_GAP: f32 = 22.0;
const TRUNK_GAP: f32 = 10.0;
/// Past this many waypoints, further wires go straight to their ends.
const MOST_WAYPOINTS: usize = 2_000_000;

/// The two sides of a cell, as indices into its `links`.
pub const BELOW: usize = 0;
pub const ABOVE: usize = 1;

#[derive(Clone, Copy)]
pub struct Link {
    /// The neighbour.
    pub cell: usize,
    /// How far from the neighbour's centre this cell's centre is, if the wire between them is straight.
    pub offset: f32,
}

/// A block or a waypoint.
#[derive(Clone, Default)]
pub struct Cell {
    pub role: Role,
    pub layer: usize,
    /// With the gap to its neighbours in the layer.
    pub width: f32,
    /// As a `Block`'s.
    pub axis: f32,
    /// The position in its layer while ordering, and then its centre.
    pub x: f32,
    /// Those `BELOW`, and those `ABOVE`.
    pub links: [Vec<Link>; 2],
}

impl Cell {
    pub fn of_block(block: &Block) -> Self {
        let gap = if block.role == Role::Member { BLOCK_GAP } else { TRUNK_GAP };
        Self { role: block.role, width: block.room.width + gap, axis: block.axis, ..Self::default() }
    }
}

/// A wire's waypoints, one for each layer from `first_layer` on.
pub struct Trunk {
    first_layer: usize,
    pub cells: Range<usize>,
}

impl Trunk {
    fn new(cells: &mut Vec<Cell>, layers: Range<usize>) -> Self {
        let first_layer = layers.start;
        let first_cell = cells.len();
        if first_cell < MOST_WAYPOINTS {
            for layer in layers {
                let cell = cells.len();
                cells.push(Cell { role: Role::Waypoint, layer, width: TRUNK_GAP, ..Cell::default() });
                if cell > first_cell {
                    link(cells, waypoint(cell - 1), waypoint(cell));
                }
            }
        }
        Self { first_layer, cells: first_cell..cells.len() }
    }

    pub fn cell_in(&self, layer: usize) -> Option<usize> {
        self.cells.clone().nth(layer.checked_sub(self.first_layer)?)
    }
}

pub struct Trunks {
    /// To the consumers that lie below the wire's source.
    pub down: Trunk,
    /// To the others, with which the wire closes a cycle.
    pub up: Trunk,
}

/// Adds a wire's waypoints, and links its cells.
pub fn connect(wire: &Wire, cells: &mut Vec<Cell>) -> Trunks {
    let source_layer = cells[wire.from.block].layer;
    let target_layers = || wire.to.iter().map(|end| cells[end.block].layer);
    let highest = target_layers().min().unwrap_or(0);
    let lowest = target_layers().max().unwrap_or(0);
    let down = Trunk::new(cells, source_layer + 1..lowest);
    let up = Trunk::new(cells, highest..source_layer + 1);

    if let Some(first) = down.cell_in(source_layer + 1) {
        link(cells, wire.from, waypoint(first));
    }
    for &end in &wire.to {
        let layer = cells[end.block].layer;
        if layer == source_layer + 1 {
            link(cells, wire.from, end);
        } else if layer > source_layer {
            if let Some(branch) = down.cell_in(layer - 1) {
                link(cells, waypoint(branch), end);
            }
        } else if let Some(cell) = up.cell_in(layer + 1) {
            // The trunk up is drawn towards the block that it ends beside.
            cells[cell].links[ABOVE].push(Link { cell: end.block, offset: 0.0 });
        }
    }
    if let Some(cell) = source_layer.checked_sub(1).and_then(|layer| up.cell_in(layer)) {
        cells[cell].links[BELOW].push(Link { cell: wire.from.block, offset: 0.0 });
    }
    Trunks { down, up }
}

fn waypoint(cell: usize) -> End {
    End { block: cell, offset: None }
}

fn link(cells: &mut [Cell], upper: End, lower: End) {
    let offset = upper.offset.unwrap_or(0.0) - lower.offset.unwrap_or(0.0);
    cells[upper.block].links[BELOW].push(Link { cell: lower.block, offset: -offset });
    cells[lower.block].links[ABOVE].push(Link { cell: upper.block, offset });
}

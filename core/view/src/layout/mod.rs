//! A layered layout of one group's members, top to bottom. It knows only blocks and wires, and nothing of models.
//!
//! 1. `layering` gives each block a layer, by longest path.
//! 2. `cells` gives a wire that skips layers one trunk of waypoints, which all its consumers branch from, so an input
//!    that feeds hundreds of nodes stays one line. A wire that closes a cycle gets waypoints too, and runs up them.
//! 3. `order` orders each layer by barycentre sweeps.
//! 4. `place` puts each cell as near to its neighbours as that order allows.
//! 5. `route` draws the wires. They bend only between layers, so they cross no block.

mod cells;
mod layering;
mod order;
mod place;
mod route;
mod sort;

use cells::{BELOW, Cell, Trunks};
pub use route::Curve;
use route::Router;
pub use sort::sort_indices;

/// The gap after the points where wires enter a group.
const ENTRY_GAP: f32 = 18.0;
/// A gap grows by this share of how far wires go sideways in it.
const STEEPNESS: f32 = 0.07;
const WIDEST_GAP: f32 = 150.0;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Member,
    /// The point where a wire enters the group.
    Entry,
    /// The point where a wire leaves it.
    Exit,
    Waypoint,
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub width: f32,
    pub height: f32,
}

#[derive(Clone, Default)]
pub struct Block {
    pub role: Role,
    pub size: Size,
    /// The size that it needs with its labels.
    pub room: Size,
    /// Where its main path leaves it, from its centre. Blocks in a chain line up on that.
    pub axis: f32,
    /// `arrange` sets this and `top`.
    pub centre: f32,
    pub top: f32,
}

/// Where a wire starts or ends.
#[derive(Clone, Copy)]
pub struct End {
    pub block: usize,
    /// Where the wire meets the block, from its centre. Without one, the wire ends in an arrow, wherever suits it.
    pub offset: Option<f32>,
}

pub struct Wire {
    pub flow: usize,
    pub from: End,
    pub to: Vec<End>,
}

pub struct Margins {
    pub side: f32,
    pub top: f32,
    pub bottom: f32,
}

/// The heights between which a layer lies.
#[derive(Clone, Copy)]
struct Span {
    top: f32,
    bottom: f32,
}

/// Places the blocks, in layers at least `gap` apart. Gives the size of the whole, and the wires' curves.
pub fn arrange(
    blocks: &mut [Block],
    wires: &[Wire],
    margins: &Margins,
    least_width: f32,
    gap: f32,
) -> (Size, Vec<Curve>) {
    let mut cells: Vec<Cell> = blocks.iter().map(Cell::of_block).collect();
    layering::assign_layers(wires, &mut cells);
    let trunks: Vec<Trunks> = wires.iter().map(|wire| cells::connect(wire, &mut cells)).collect();
    let layers = order::order_layers(&mut cells);
    place::place_cells(&layers, &mut cells);

    let width = centre_in_frame(&mut cells, margins.side, least_width);
    let spans = stack_layers(&layers, blocks, &cells, margins.top, gap);
    let height = spans.last().map_or(margins.top, |span| span.bottom) + margins.bottom;
    for (block, cell) in blocks.iter_mut().zip(&cells) {
        block.centre = cell.x;
        block.top = spans[cell.layer].top;
    }

    let mut curves = Vec::new();
    for (wire, trunks) in wires.iter().zip(&trunks) {
        Router { blocks, cells: &cells, spans: &spans, height, curves: &mut curves, wire }.route(trunks);
    }
    (Size { width, height }, curves)
}

/// Shifts the cells into the middle of a frame whose left edge is at 0, and gives that frame's width.
fn centre_in_frame(cells: &mut [Cell], margin: f32, least_width: f32) -> f32 {
    let left = cells.iter().map(|cell| cell.x - cell.width / 2.0).reduce(f32::min).unwrap_or(0.0);
    let used = cells.iter().map(|cell| cell.x + cell.width / 2.0 - left).fold(0.0, f32::max);
    let width = (used + 2.0 * margin).max(least_width).ceil();
    for cell in cells {
        cell.x = (cell.x - left + (width - used) / 2.0).round();
    }
    width
}

/// Puts the layers below one another, from `top` down.
fn stack_layers(layers: &[Vec<usize>], blocks: &[Block], cells: &[Cell], mut top: f32, gap: f32) -> Vec<Span> {
    let mut spans = Vec::new();
    for layer in layers {
        let mut height: f32 = 0.0;
        let mut sideways: f32 = 0.0;
        for &cell in layer {
            if let Some(block) = blocks.get(cell) {
                height = height.max(block.room.height);
            }
            for link in &cells[cell].links[BELOW] {
                sideways = sideways.max((cells[link.cell].x + link.offset - cells[cell].x).abs());
            }
        }
        spans.push(Span { top, bottom: top + height });
        let least_gap = if height > 0.0 { gap } else { ENTRY_GAP };
        top += height + (least_gap + sideways * STEEPNESS).min(WIDEST_GAP).round();
    }
    spans
}

//! A layered layout of one group's members, top to bottom.
//!
//! Blocks get layers by longest path. A wire that skips layers gets one trunk of waypoints, which all its users
//! branch from, so an input that feeds hundreds of nodes stays one line. A wire that closes a cycle gets waypoints
//! too, and runs up through them. Layers are ordered by barycentre sweeps, and each is then placed as near to its
//! neighbours as its order allows. Wires bend only between layers, so they cross no block.

mod route;

use std::collections::BTreeSet;

use route::Router;

use crate::picture::Curve;

const LAYER_GAP: f32 = 44.0;
/// The gap after the points where wires enter a group.
const ENTRY_GAP: f32 = 18.0;
/// A gap grows by this share of how far wires go sideways in it.
const STEEPNESS: f32 = 0.07;
const WIDEST_GAP: f32 = 150.0;
const BLOCK_GAP: f32 = 22.0;
const TRUNK_GAP: f32 = 10.0;
const SWEEPS: usize = 8;
/// Past this many waypoints, further wires go straight to their ends.
const MOST_WAYPOINTS: usize = 2_000_000;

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

#[derive(Clone, Default)]
pub struct Block {
    pub role: Role,
    pub size: [f32; 2],
    /// The width and height that it needs with its labels.
    pub room: [f32; 2],
    /// Where its main path leaves it, from its centre. Blocks in a chain line up on that.
    pub axis: f32,
    /// Its centre and its top, once it is placed.
    pub at: [f32; 2],
}

/// A block, and where a wire meets it, from its centre. Without a place, the wire ends in an arrow.
pub type End = (usize, Option<f32>);

pub struct Wire {
    pub flow: usize,
    pub from: End,
    pub to: Vec<End>,
}

/// A neighbour, and how far from that one's centre this cell's centre is if the wire between them is straight.
type Link = (usize, f32);

/// A block or a waypoint.
#[derive(Clone, Default)]
struct Cell {
    role: Role,
    layer: usize,
    width: f32,
    axis: f32,
    /// The position in its layer while ordering, and then its centre.
    x: f32,
    /// Those below, and those above.
    links: [Vec<Link>; 2],
}

/// A wire's waypoints, one for each layer from `first` on.
#[derive(Default)]
struct Trunk {
    first: usize,
    cells: std::ops::Range<usize>,
}

/// Places the blocks, with `margins` at the sides, top and bottom. Gives the whole size, and the wires' curves.
pub fn arrange(
    blocks: &mut [Block],
    wires: &[Wire],
    [side, top, bottom]: [f32; 3],
    least_width: f32,
) -> ([f32; 2], Vec<Curve>) {
    let cell = |block: &Block| {
        let gap = if block.role == Role::Member { BLOCK_GAP } else { TRUNK_GAP };
        Cell { role: block.role, width: block.room[0] + gap, axis: block.axis, ..Cell::default() }
    };
    let mut cells: Vec<Cell> = blocks.iter().map(cell).collect();
    assign_layers(wires, &mut cells);
    let trunks: Vec<[Trunk; 2]> = wires.iter().map(|wire| connect(wire, &mut cells)).collect();
    let layers = order(&mut cells);
    place(&layers, &mut cells);

    let left = cells.iter().map(|cell| cell.x - cell.width / 2.0).reduce(f32::min).unwrap_or(0.0);
    let used = cells.iter().map(|cell| cell.x + cell.width / 2.0 - left).fold(0.0, f32::max);
    let width = (used + 2.0 * side).max(least_width).ceil();
    cells.iter_mut().for_each(|cell| cell.x = (cell.x - left + (width - used) / 2.0).round());
    let mut spans = Vec::new();
    let mut y = top;
    for layer in &layers {
        let height = layer.iter().filter_map(|&at| Some(blocks.get(at)?.room[1])).fold(0.0, f32::max);
        let sideways = layer.iter().flat_map(|&at| cells[at].links[0].iter().map(move |link| (at, link)));
        let sideways = sideways.map(|(at, &(other, by))| (cells[other].x + by - cells[at].x).abs()).fold(0.0, f32::max);
        spans.push([y, y + height]);
        y += height
            + ((if height > 0.0 { LAYER_GAP } else { ENTRY_GAP }) + sideways * STEEPNESS).min(WIDEST_GAP).round();
    }
    blocks.iter_mut().zip(&cells).for_each(|(block, cell)| block.at = [cell.x, spans[cell.layer][0]]);
    let height = spans.last().map_or(top, |span| span[1]) + bottom;
    let mut curves = Vec::new();
    for (wire, trunks) in wires.iter().zip(&trunks) {
        Router { blocks, cells: &cells, spans: &spans, height, curves: &mut curves, wire }.route(trunks);
    }
    ([width, height], curves)
}

/// The cells with each before those that it feeds. A cycle is broken at its earliest cell.
fn running_order(after: &[Vec<usize>]) -> Vec<usize> {
    let mut waiting = vec![0; after.len()];
    after.iter().flatten().for_each(|&to| waiting[to] += 1);
    let mut ready: BTreeSet<usize> = (0..after.len()).filter(|&at| waiting[at] == 0).collect();
    let mut order = Vec::new();
    let mut is_done = vec![false; after.len()];
    let mut all = 0..after.len();
    while let Some(at) = ready.pop_first().or_else(|| all.find(|&at| !is_done[at])) {
        is_done[at] = true;
        order.push(at);
        for &to in &after[at] {
            waiting[to] -= 1;
            ready.extend((waiting[to] == 0 && !is_done[to]).then_some(to));
        }
    }
    order
}

fn assign_layers(wires: &[Wire], cells: &mut [Cell]) {
    let mut after = vec![vec![]; cells.len()];
    wires.iter().for_each(|wire| after[wire.from.0].extend(wire.to.iter().map(|end| end.0)));
    let order = running_order(&after);
    let mut before = vec![0; cells.len()];
    let ranks = tensorlathe_ir::prim::inverse(&order);
    let first = usize::from(cells.iter().any(|cell| cell.role == Role::Entry));
    for &at in &order {
        cells[at].layer = if cells[at].role == Role::Entry { 0 } else { cells[at].layer.max(first) };
        after[at].retain(|&to| ranks[to] > ranks[at]);
        for &to in &after[at] {
            cells[to].layer = cells[to].layer.max(cells[at].layer + 1);
            before[to] = before[to] + 1;
        }
    }
    let last = cells.iter().filter(|cell| cell.role != Role::Exit).map(|cell| cell.layer + 1).max().unwrap_or(0);
    // A block with no more wires in than out sinks to its first user, which shortens the wires on the whole.
    for &at in order.iter().rev() {
        match (cells[at].role, after[at].iter().map(|&to| cells[to].layer).min()) {
            (Role::Exit, _) => cells[at].layer = last,
            (Role::Member, Some(first_user)) if before[at] <= after[at].len() => cells[at].layer = first_user - 1,
            _ => {}
        }
    }
}

fn link(cells: &mut [Cell], (upper, from): End, (lower, to): End) {
    let by = from.unwrap_or(0.0) - to.unwrap_or(0.0);
    cells[upper].links[0].push((lower, -by));
    cells[lower].links[1].push((upper, by));
}

fn trunk(cells: &mut Vec<Cell>, layers: std::ops::Range<usize>) -> Trunk {
    let start = cells.len();
    for layer in layers.clone().take(if start < MOST_WAYPOINTS { usize::MAX } else { 0 }) {
        cells.push(Cell { role: Role::Waypoint, layer, width: TRUNK_GAP, ..Cell::default() });
        if let at @ 1.. = cells.len() - 1 - start {
            link(cells, (start + at - 1, None), (start + at, None));
        }
    }
    Trunk { first: layers.start, cells: start..cells.len() }
}

impl Trunk {
    fn at(&self, layer: usize) -> Option<usize> {
        self.cells.clone().nth(layer.checked_sub(self.first)?)
    }
}

/// Links a wire's cells. Gives its trunk down, and its trunk up.
fn connect(wire: &Wire, cells: &mut Vec<Cell>) -> [Trunk; 2] {
    let source = cells[wire.from.0].layer;
    let layers = || wire.to.iter().map(|end| cells[end.0].layer);
    let highest = layers().min().unwrap_or(0);
    let lowest = layers().max().unwrap_or(0);
    let down = trunk(cells, source + 1..lowest);
    let up = trunk(cells, highest..source + 1);
    down.at(source + 1).into_iter().for_each(|first| link(cells, wire.from, (first, None)));
    for &end in &wire.to {
        match cells[end.0].layer {
            layer if layer == source + 1 => link(cells, wire.from, end),
            layer if layer > source => down.at(layer - 1).into_iter().for_each(|at| link(cells, (at, None), end)),
            // The trunk up is drawn towards the block that it ends beside.
            layer => up.at(layer + 1).into_iter().for_each(|at| cells[at].links[1].push((end.0, 0.0))),
        }
    }
    if let Some(at) = source.checked_sub(1).and_then(|layer| up.at(layer)) {
        cells[at].links[0].push((wire.from.0, 0.0));
    }
    [down, up]
}

/// Each layer in turn, up and then down, with the side whose links it follows.
fn sweeps(layers: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..SWEEPS).flat_map(move |sweep| {
        (0..layers).map(move |step| if sweep % 2 == 1 { (step, 1) } else { (layers - 1 - step, 0) })
    })
}

fn order(cells: &mut [Cell]) -> Vec<Vec<usize>> {
    let mut layers = vec![vec![]; cells.iter().map(|cell| cell.layer + 1).max().unwrap_or(0)];
    // A depth-first walk keeps each branch together to begin with.
    let mut seen = vec![false; cells.len()];
    let mut stack = (0..cells.len()).rev().collect::<Vec<_>>();
    while let Some(at) = stack.pop() {
        if !std::mem::replace(&mut seen[at], true) {
            cells[at].x = layers[cells[at].layer].len() as f32;
            layers[cells[at].layer].push(at);
            stack.extend(cells[at].links[1].iter().chain(cells[at].links[0].iter().rev()).map(|link| link.0));
        }
    }
    let mut keyed = Vec::new();
    for (layer, side) in sweeps(layers.len()) {
        let pull = |&(other, by): &Link| cells[other].x + (by / cells[other].width).clamp(-0.45, 0.45);
        let centre = |at: usize| match &cells[at].links[side][..] {
            [] => cells[at].x,
            links => links.iter().map(pull).sum::<f32>() / links.len() as f32,
        };
        keyed.extend(layers[layer].iter().map(|&at| (centre(at), at)));
        keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (position, (_, at)) in keyed.drain(..).enumerate() {
            layers[layer][position] = at;
            cells[at].x = position as f32;
        }
    }
    layers
}

/// For each block, how many blocks lie on the longest unbroken chain through it.
fn chain_lengths(layers: &[Vec<usize>], cells: &[Cell]) -> Vec<usize> {
    let mut reaches = [vec![0; cells.len()], vec![0; cells.len()]];
    for (layer, side) in sweeps(layers.len()).take(2 * layers.len()) {
        for &at in layers[layer].iter().filter(|&&at| cells[at].role == Role::Member) {
            reaches[side][at] = 1 + cells[at].links[side].iter().map(|link| reaches[side][link.0]).max().unwrap_or(0);
        }
    }
    reaches[0].iter().zip(&reaches[1]).map(|(down, up)| down + up).collect()
}

/// Blocks follow the neighbours on their longest chain, and waypoints follow waypoints, which keeps both main paths
/// and trunks straight. Where two want one place, the main path has it.
fn place(layers: &[Vec<usize>], cells: &mut [Cell]) {
    cells.iter_mut().for_each(|cell| cell.x = 0.0);
    let chains = chain_lengths(layers, cells);
    let mut xs = Vec::new();
    for (layer, side) in sweeps(layers.len()) {
        let longest = layers[layer].iter().map(|&at| chains[at]).max().unwrap_or(0);
        let wish = |&at: &usize| {
            let Cell { x, width, axis, links, .. } = &cells[at];
            let is_block = chains[at] > 0;
            let liking = |link: &Link| if is_block { chains[link.0] } else { usize::from(chains[link.0] == 0) };
            let best = links[side].iter().map(liking).max().unwrap_or(0);
            xs.clear();
            let aligned =
                |&(other, by): &Link| cells[other].x + if is_block && best > 0 { cells[other].axis - axis } else { by };
            xs.extend(links[side].iter().filter(|link| liking(link) == best).map(aligned));
            xs.sort_by(f32::total_cmp);
            let median = if xs.is_empty() { *x } else { (xs[xs.len() / 2] + xs[(xs.len() - 1) / 2]) / 2.0 };
            let weight = match best {
                0 => 1e-2,
                _ if !is_block => 1.0,
                _ if chains[at] < best.max(longest) => 30.0,
                _ => 1e6,
            };
            (median, weight, *width)
        };
        let centres = nearest_in_order(layers[layer].iter().map(wish));
        layers[layer].iter().zip(centres).for_each(|(&at, x)| cells[at].x = x);
    }
}

/// For `(wished centre, weight, width)` in order, the centres that do not overlap and are nearest in least squares.
fn nearest_in_order(wishes: impl Iterator<Item = (f32, f32, f32)>) -> Vec<f32> {
    let mut centres = Vec::new();
    let mut end = 0.0;
    // Runs that touch, as (position, weight, length). A run that would overlap the one before merges with it.
    let mut runs: Vec<(f32, f32, usize)> = Vec::new();
    for (wish, weight, width) in wishes {
        centres.push(end + width / 2.0);
        let mut run = (wish - end - width / 2.0, weight, 1);
        end += width;
        while let Some(before) = runs.pop_if(|before| before.0 > run.0) {
            let weight = before.1 + run.1;
            run = (before.0 + (run.0 - before.0) * run.1 / weight, weight, before.2 + run.2);
        }
        runs.push(run);
    }
    let positions = runs.into_iter().flat_map(|(position, _, length)| std::iter::repeat_n(position, length));
    centres.iter_mut().zip(positions).for_each(|(centre, position)| *centre += position);
    centres
}

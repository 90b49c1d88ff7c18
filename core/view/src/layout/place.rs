//! Gives each cell its centre, once the layers are in order.
//!
//! Blocks follow the neighbours on their longest chain, and waypoints follow waypoints, which keeps both main paths
//! and trunks straight. Where two want one place, the main path has it.

use super::cells::{ABOVE, BELOW, Cell, Link};
use super::order::sweeps;
use super::{Role, sort_indices};

// How much a cell's wish counts against the others in its layer.
const MAIN_PATH_WEIGHT: f32 = 1e6;
const SIDE_PATH_WEIGHT: f32 = 30.0;
const TRUNK_WEIGHT: f32 = 1.0;
/// For a cell that has no neighbour of its own kind to follow.
const LOOSE_WEIGHT: f32 = 1e-2;

/// Where a cell would like to be.
struct Wish {
    centre: f32,
    weight: f32,
    width: f32,
}

pub fn place_cells(layers: &[Vec<usize>], cells: &mut [Cell]) {
    for cell in cells.iter_mut() {
        cell.x = 0.0;
    }
    let chains = chain_lengths(layers, cells);
    for (layer, side) in sweeps(layers.len()) {
        let layer = &layers[layer];
        let longest_chain = layer.iter().map(|&cell| chains[cell]).max().unwrap_or(0);
        let centres = nearest_in_order(layer.iter().map(|&cell| wish(cells, &chains, cell, side, longest_chain)));
        for (&cell, centre) in layer.iter().zip(centres) {
            cells[cell].x = centre;
        }
    }
}

/// For each member, a measure of the longest unbroken chain of members through it. Other cells have 0.
fn chain_lengths(layers: &[Vec<usize>], cells: &[Cell]) -> Vec<usize> {
    // How many members the longest chain from each cell has, on each side. A sweep each way finds them.
    let mut lengths = [vec![0; cells.len()], vec![0; cells.len()]];
    for (layer, side) in sweeps(layers.len()).take(2 * layers.len()) {
        for &cell in layers[layer].iter().filter(|&&cell| cells[cell].role == Role::Member) {
            let beyond = cells[cell].links[side].iter().map(|link| lengths[side][link.cell]).max().unwrap_or(0);
            lengths[side][cell] = 1 + beyond;
        }
    }
    lengths[BELOW].iter().zip(&lengths[ABOVE]).map(|(below, above)| below + above).collect()
}

/// A cell wishes to line up with the median of the neighbours on one side that it likes best.
fn wish(cells: &[Cell], chains: &[usize], index: usize, side: usize, longest_in_layer: usize) -> Wish {
    let cell = &cells[index];
    let is_member = chains[index] > 0;
    let liking = |link: &Link| if is_member { chains[link.cell] } else { usize::from(chains[link.cell] == 0) };
    let best_liking = cell.links[side].iter().map(liking).max().unwrap_or(0);
    let follows_member = is_member && best_liking > 0;
    let aligned_centre = |link: &Link| {
        let neighbour = &cells[link.cell];
        neighbour.x + if follows_member { neighbour.axis - cell.axis } else { link.offset }
    };
    let centre = match &cell.links[side][..] {
        [] => cell.x,
        [link] => aligned_centre(link),
        links => {
            median(&links.iter().filter(|link| liking(link) == best_liking).map(aligned_centre).collect::<Vec<_>>())
        }
    };
    let weight = if best_liking == 0 {
        LOOSE_WEIGHT
    } else if !is_member {
        TRUNK_WEIGHT
    } else if chains[index] < best_liking.max(longest_in_layer) {
        SIDE_PATH_WEIGHT
    } else {
        MAIN_PATH_WEIGHT
    };
    Wish { centre, weight, width: cell.width }
}

/// There must be at least one value.
fn median(values: &[f32]) -> f32 {
    let count = values.len();
    let mut order: Vec<usize> = (0..count).collect();
    sort_indices(&mut order, &|a, b| values[a].total_cmp(&values[b]));
    (values[order[count / 2]] + values[order[(count - 1) / 2]]) / 2.0
}

/// Cells that touch, and so move as one.
struct Run {
    /// How far they lie from where they would if the whole layer were packed from 0.
    shift: f32,
    weight: f32,
    length: usize,
}

/// The centres that keep the order, do not overlap, and are nearest to the wishes in weighted least squares.
///
/// This is isotonic regression of the shifts, by pooling adjacent violators.
fn nearest_in_order(wishes: impl Iterator<Item = Wish>) -> Vec<f32> {
    let mut centres = Vec::new();
    let mut packed_width = 0.0;
    let mut runs: Vec<Run> = Vec::new();
    for Wish { centre, weight, width } in wishes {
        centres.push(packed_width + width / 2.0);
        let mut run = Run { shift: centre - packed_width - width / 2.0, weight, length: 1 };
        packed_width += width;
        // A run that would overlap the one before merges with it.
        while let Some(before) = runs.pop_if(|before| before.shift > run.shift) {
            let weight = before.weight + run.weight;
            let shift = before.shift + (run.shift - before.shift) * run.weight / weight;
            run = Run { shift, weight, length: before.length + run.length };
        }
        runs.push(run);
    }
    let shifts = runs.into_iter().flat_map(|run| std::iter::repeat_n(run.shift, run.length));
    for (centre, shift) in centres.iter_mut().zip(shifts) {
        *centre += shift;
    }
    centres
}

//! Orders the cells of each layer from left to right, so that few wires cross.

use super::cells::{ABOVE, BELOW, Cell, Link};
use super::sort_indices;

const SWEEPS: usize = 8;
/// Where a wire meets a neighbour moves its pull by less than half a position, so never past the next cell's.
const MOST_PULL: f32 = 0.45;

/// Each layer in turn, going up and down by turns, with the side whose links it follows: the one just swept.
pub fn sweeps(layer_count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..SWEEPS).flat_map(move |sweep| {
        let goes_down = sweep % 2 == 1;
        (0..layer_count).map(move |step| if goes_down { (step, ABOVE) } else { (layer_count - 1 - step, BELOW) })
    })
}

/// Gives each layer's cells in order. Each sweep sorts them by the mean position of their neighbours.
pub fn order_layers(cells: &mut [Cell]) -> Vec<Vec<usize>> {
    let mut layers = depth_first_order(cells);
    let mut barycentres = vec![0.0; cells.len()];
    for (layer, side) in sweeps(layers.len()) {
        let layer = &mut layers[layer];
        for &cell in layer.iter() {
            barycentres[cell] = barycentre(cells, &cells[cell], side);
        }
        sort_indices(layer, &|a, b| barycentres[a].total_cmp(&barycentres[b]));
        for (position, &cell) in layer.iter().enumerate() {
            cells[cell].x = position as f32;
        }
    }
    layers
}

/// A depth-first walk keeps each branch together to begin with.
fn depth_first_order(cells: &mut [Cell]) -> Vec<Vec<usize>> {
    let layer_count = cells.iter().map(|cell| cell.layer + 1).max().unwrap_or(0);
    let mut layers = vec![vec![]; layer_count];
    let mut is_visited = vec![false; cells.len()];
    let mut stack: Vec<usize> = (0..cells.len()).rev().collect();
    while let Some(index) = stack.pop() {
        if is_visited[index] {
            continue;
        }
        is_visited[index] = true;
        let cell = &mut cells[index];
        cell.x = layers[cell.layer].len() as f32;
        layers[cell.layer].push(index);
        stack.extend(cell.links[ABOVE].iter().chain(cell.links[BELOW].iter().rev()).map(|link| link.cell));
    }
    layers
}

/// The mean position of a cell's neighbours on one side. A cell that has none stays where it is.
fn barycentre(cells: &[Cell], cell: &Cell, side: usize) -> f32 {
    let links = &cell.links[side];
    if links.is_empty() {
        return cell.x;
    }
    let pull = |link: &Link| {
        let neighbour = &cells[link.cell];
        neighbour.x + (link.offset / neighbour.width).clamp(-MOST_PULL, MOST_PULL)
    };
    links.iter().map(pull).sum::<f32>() / links.len() as f32
}

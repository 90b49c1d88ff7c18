//! Gives each block a layer, so that wires run downwards, but for those that close a cycle.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tensorlathe_ir::prim::inverse;

use super::cells::Cell;
use super::{Role, Wire};

pub fn assign_layers(wires: &[Wire], cells: &mut [Cell]) {
    let mut successors = vec![vec![]; cells.len()];
    for wire in wires {
        successors[wire.from.block].extend(wire.to.iter().map(|end| end.block));
    }
    let order = topological_order(&successors);
    let ranks = inverse(&order);

    // Each block lies one layer below its lowest predecessor. Entries have the first layer to themselves.
    let first_layer = usize::from(cells.iter().any(|cell| cell.role == Role::Entry));
    let mut predecessor_counts = vec![0; cells.len()];
    for &cell in &order {
        let layer = if cells[cell].role == Role::Entry { 0 } else { cells[cell].layer.max(first_layer) };
        cells[cell].layer = layer;
        // The wires that close cycles have no say.
        successors[cell].retain(|&successor| ranks[successor] > ranks[cell]);
        for &successor in &successors[cell] {
            cells[successor].layer = cells[successor].layer.max(layer + 1);
            predecessor_counts[successor] += 1;
        }
    }

    let exit_layer = cells.iter().filter(|cell| cell.role != Role::Exit).map(|cell| cell.layer + 1).max().unwrap_or(0);
    for &cell in order.iter().rev() {
        if cells[cell].role == Role::Exit {
            cells[cell].layer = exit_layer;
        } else if cells[cell].role == Role::Member
            && predecessor_counts[cell] <= successors[cell].len()
            && let Some(first_use) = successors[cell].iter().map(|&successor| cells[successor].layer).min()
        {
            // A block with no more wires in than out sinks to its first consumer, which shortens them on the whole.
            cells[cell].layer = first_use - 1;
        }
    }
}

/// The cells with each before those that it feeds, and otherwise by index. A cycle is broken at its earliest cell.
fn topological_order(successors: &[Vec<usize>]) -> Vec<usize> {
    let count = successors.len();
    let mut predecessors_left = vec![0; count];
    for &successor in successors.iter().flatten() {
        predecessors_left[successor] += 1;
    }
    let mut ready: BinaryHeap<_> = (0..count).filter(|&cell| predecessors_left[cell] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    let mut is_ordered = vec![false; count];
    let mut cycle_breakers = 0..count;
    while let Some(Reverse(cell)) = ready.pop().or_else(|| cycle_breakers.find(|&cell| !is_ordered[cell]).map(Reverse))
    {
        is_ordered[cell] = true;
        order.push(cell);
        for &successor in &successors[cell] {
            predecessors_left[successor] -= 1;
            if predecessors_left[successor] == 0 && !is_ordered[successor] {
                ready.push(Reverse(successor));
            }
        }
    }
    order
}

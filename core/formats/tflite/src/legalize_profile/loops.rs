//! Unrolls the loops whose number of turns is known. No delegate takes a loop, and the quantizer does not look into one.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use tensorlathe_ir::prim::{Prim, While};
use tensorlathe_ir::{Graph, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, rewrite, rewrite_all};

/// A loop that would take all the unrolled ones past this many nodes stays a loop.
const MOST_NODES: usize = 30_000;
/// How deeply loops and branches inside an unrolled loop are followed.
const MOST_DEPTH: usize = 3;

pub fn unroll(graph: &Graph) -> Result<Graph> {
    let mut graph = graph.clone();
    let nodes_left = Cell::new(MOST_NODES);
    for _ in 0..MOST_DEPTH {
        let has_changed = Cell::new(false);
        graph = rewrite_all(&graph, |r, node, operands| {
            let results = match &node.op {
                // Later nodes may use the symbols of sizes that change, which nothing would then define.
                Prim::While(op) if op.stacks == 0 && op.symbols.is_empty() => {
                    turn_by_turn(r, op, operands, &nodes_left)?
                }
                Prim::If(op) if op.symbols.is_empty() => match truth_of(r, operands[0]) {
                    Some(is_true) => Some(r.inline(&op.branches[usize::from(!is_true)].0, &operands[1..])?),
                    None => None,
                },
                _ => None,
            };
            has_changed.set(has_changed.get() || results.is_some());
            Ok(results)
        })?;
        if !has_changed.get() {
            break;
        }
    }
    join_written_rows(&graph)
}

fn truth_of(r: &Rewriter, condition: ValueId) -> Option<bool> {
    Some(r.known_size(condition)?.known()? != 0)
}

/// The loop's results, if it is known before each turn whether there will be one.
fn turn_by_turn(
    r: &Rewriter,
    op: &While,
    operands: &[ValueId],
    nodes_left: &Cell<usize>,
) -> Result<Option<Vec<ValueId>>> {
    let body = &op.body.0;
    let mut goes_on = operands[0];
    let mut arguments = operands[1..].to_vec();
    let body_size = body.live_nodes().len().max(1);
    for turns in 0..=nodes_left.get() / body_size {
        match truth_of(r, goes_on) {
            Some(true) => {}
            Some(false) => {
                nodes_left.set(nodes_left.get() - turns * body_size);
                return Ok(Some(arguments[..op.carried()].to_vec()));
            }
            None => break,
        }
        let results = r.inline(body, &arguments)?;
        goes_on = results[0];
        arguments[..op.carried()].copy_from_slice(&results[1..]);
    }
    Ok(None)
}

/// A write to a list selects between the new row and all the old ones. Once the row is known, the list is a concatenation.
fn join_written_rows(graph: &Graph) -> Result<Graph> {
    let rows_of_lists = RefCell::new(HashMap::<ValueId, Vec<ValueId>>::new());
    rewrite(graph, |r, node, operands| {
        let (Prim::Select(_), &[mask, row, list]) = (&node.op, operands) else { return Ok(None) };
        let result = graph.ty(node.results[0]);
        if let Some(is_true) = r.splat(mask) {
            return r.broadcast_to(if is_true != 0.0 { row } else { list }, result.dims.clone()).map(Some);
        }
        let Some((position, length)) = written_position(r, [mask, row, list], result)? else { return Ok(None) };
        let mut rows_of_lists = rows_of_lists.borrow_mut();
        let mut rows = match rows_of_lists.remove(&list) {
            Some(rows) => rows,
            None => (0..length).map(|index| r.narrow(list, 0, index, 1)).collect::<Result<_>>()?,
        };
        rows[position] = row;
        let written = r.concat(&rows, 0)?;
        rows_of_lists.insert(written, rows);
        Ok(Some(written))
    })
}

/// Which row a select replaces, and how many there are, if a constant mask picks just one.
fn written_position(r: &Rewriter, [mask, row, list]: [ValueId; 3], result: &Type) -> Result<Option<(usize, usize)>> {
    let (Some(mask), Some(shape)) = (r.as_constant(mask), result.shape()) else { return Ok(None) };
    let Some(&length) = shape.first() else { return Ok(None) };
    let row_dims = r.dims(row);
    let is_along_rows = mask.shape()[0] == length && mask.count() == length as u64 && length <= MOST_NODES;
    if !is_along_rows || r.dims(list) != result.dims || !row_dims[0].is(1) || row_dims[1..] != result.dims[1..] {
        return Ok(None);
    }
    let flags = mask.tensor()?.to_ints();
    let mut picked = (0..length).filter(|&position| flags[position] != 0);
    Ok(picked.next().filter(|_| picked.next().is_none()).map(|position| (position, length)))
}

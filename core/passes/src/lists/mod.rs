//! Makes loops that fill a list take time in proportion to their turns.
//!
//! A list is one tensor, so a turn that writes one element copies all the others. Where a loop only writes to a list,
//! and never reads it, this pass takes the list out of the loop. The loop collects what each turn would have written,
//! in the way that suits the target, and the list is put together once, afterwards. Carried values that nothing
//! needs are dropped on the way.

mod blocks;
mod counting;
mod empty;
mod writes;

use std::cell::RefCell;
use std::collections::HashMap;

use counting::{Progression, Turns};
use tensorlathe_builder::{Builder, Repeated, Turned};
use tensorlathe_ir::prim::{Binary, Prim, While};
use tensorlathe_ir::{DType, Dim, Graph, Node, Port, Result, Symbol, ValueId};
use writes::{Place, Write};

use crate::rewrite_all;

pub use empty::carry_no_empty_tensors;

/// How a runtime can collect one tensor from each turn of a loop without copying the earlier ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Collecting {
    /// Its loops stack them, as ONNX's do with scan outputs.
    Stacked,
    /// It writes a row of a carried tensor in place. No size may depend on data, so loops whose turns do are left alone.
    InPlace,
    /// It copies a carried tensor at every turn, so only small blocks of rows may be carried.
    InBlocks { carries_empty_tensors: bool },
}

pub fn run(graph: &Graph, collecting: Collecting) -> Result<Graph> {
    let uses = graph.use_counts();
    rebuild_loops(graph, |builder, node, op, operands| {
        let is_used = |position: usize| uses[node.results[position].index()] > 0;
        Loop { builder, op, starts: operands[0], args: &operands[1..] }.without_lists(collecting, &is_used)
    })
}

pub fn has_loop(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| matches!(node.op, Prim::While(_)))
}

/// Lets `rule` replace loops. The sizes that a replaced loop found become those of its new results.
fn rebuild_loops(
    graph: &Graph,
    rule: impl Fn(&Builder, &Node, &While, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
) -> Result<Graph> {
    let sizes = RefCell::new(HashMap::<Symbol, Dim>::new());
    rewrite_all(graph, |builder, node, operands| {
        let op = node.op.substitute_with_types(&|symbol| sizes.borrow().get(symbol).cloned());
        if let Prim::While(op) = &op
            && op.stacks == 0
            && builder.splat(operands[0]) != Some(0.0)
            && let Some(results) = rule(builder, node, op, operands)?
        {
            for (ty, &result) in op.types.iter().zip(&results) {
                let pairs = ty.dims.iter().zip(builder.dims(result));
                let found = pairs.filter_map(|(declared, size)| Some((declared.symbol()?.clone(), size)));
                sizes.borrow_mut().extend(found.filter(|(symbol, _)| op.symbols.contains(symbol)));
            }
            return Ok(Some(results));
        }
        builder.emit_all(op, operands).map(Some)
    })
}

/// A loop of the old graph, with its operands in the new one.
struct Loop<'a> {
    builder: &'a Builder,
    op: &'a While,
    starts: ValueId,
    /// One for each input of the body: the first carried values, and then what the body uses from outside.
    args: &'a [ValueId],
}

/// A list that is taken out of its loop.
struct List {
    write: Write,
    /// The row that each turn writes, unless the turns append.
    rows: Option<Progression>,
}

impl Loop<'_> {
    fn body(&self) -> &Graph {
        &self.op.body.0
    }

    /// The body, with other outputs.
    fn body_giving(&self, values: impl IntoIterator<Item = ValueId>) -> Graph {
        let mut body = self.body().clone();
        body.outputs = values.into_iter().map(|value| Port { name: String::new(), value }).collect();
        body
    }

    fn goes_on(&self) -> ValueId {
        self.body().outputs[0].value
    }

    fn next(&self, position: usize) -> ValueId {
        self.body().outputs[1 + position].value
    }

    fn without_lists(&self, collecting: Collecting, is_used: &dyn Fn(usize) -> bool) -> Result<Option<Vec<ValueId>>> {
        let mut writes = self.writes();
        if collecting != Collecting::Stacked {
            writes.retain(|write| !self.gathers_blocks(write));
        }
        let (lists, turns) = self.lists_and_turns(writes, collecting)?;
        let kept = self.still_needed(&lists, is_used);
        if kept.len() == self.op.types.len() {
            return Ok(None);
        }

        let builder = self.builder;
        let given = [self.goes_on()].into_iter().chain(kept.iter().map(|&position| self.next(position)));
        let body = self.body_giving(given.chain(lists.iter().map(|list| list.write.item)));
        let turn = |state: &[ValueId]| {
            let mut args = self.args.to_vec();
            kept.iter().zip(state).for_each(|(&position, &value)| args[position] = value);
            let mut outputs = builder.inline(&body, &args)?;
            let written = outputs.split_off(1 + kept.len());
            let items = lists.iter().zip(written).map(|(list, item)| self.element(&list.write, item));
            Ok(Turned { again: outputs.remove(0), next: outputs, items: items.collect::<Result<_>>()? })
        };
        let start: Vec<ValueId> = kept.iter().map(|&position| self.args[position]).collect();
        let Repeated { last, stacks } = if collecting == Collecting::Stacked || lists.is_empty() {
            builder.repeat(self.starts, &start, turns.as_ref(), &turn)?
        } else {
            blocks::repeat(builder, self.starts, &start, turns.as_ref(), &turn, collecting)?
        };

        // Nothing uses the other results, so their first values stand in.
        let mut results = self.args[..self.op.types.len()].to_vec();
        kept.iter().zip(last).for_each(|(&position, value)| results[position] = value);
        for (list, stack) in lists.iter().zip(stacks) {
            results[list.write.position] = assembled(builder, list, self.args[list.write.position], stack)?;
        }
        Ok(Some(results))
    }

    /// The lists that can be taken out, and the number of turns if it is known before the loop.
    fn lists_and_turns(&self, writes: Vec<Write>, collecting: Collecting) -> Result<(Vec<List>, Option<Dim>)> {
        if writes.is_empty() {
            return Ok((vec![], None));
        }
        let turns = match self.count_turns()? {
            Turns::Known(turns) => Some(turns),
            _ if collecting == Collecting::InPlace => return Ok((vec![], None)),
            Turns::FromData(turns) => Some(turns),
            Turns::Uncounted => None,
        };
        Ok((self.ordered(writes, turns.as_ref())?, turns))
    }

    /// A written item in the shape that it has in its list.
    fn element(&self, write: &Write, item: ValueId) -> Result<ValueId> {
        let Place::Row { .. } = write.place else { return Ok(item) };
        let element = &self.op.types[write.position].dims[1..];
        self.builder.reshape(self.builder.broadcast_to(item, [&[Dim::ONE], element].concat())?, element.to_vec())
    }

    /// The positions of the carried values that are used after the loop, or by a later turn.
    fn still_needed(&self, lists: &[List], is_used: &dyn Fn(usize) -> bool) -> Vec<usize> {
        let is_list = |position: usize| lists.iter().any(|list| list.write.position == position);
        let carried = || (0..self.op.types.len()).filter(|&position| !is_list(position));
        let mut kept: Vec<usize> =
            carried().filter(|&position| is_used(position) || !self.changing_sizes(position).is_empty()).collect();
        loop {
            let items = lists.iter().map(|list| list.write.item);
            let roots = kept.iter().map(|&position| self.next(position)).chain(items).chain([self.goes_on()]);
            let reads = self.reads(&roots.collect::<Vec<_>>());
            let read: Vec<usize> = carried().filter(|position| reads[*position] || kept.contains(position)).collect();
            if read.len() == kept.len() {
                return kept;
            }
            kept = read;
        }
    }
}

/// The list that results from writing the slices of `stack`, one for each turn, to the list `initial`.
fn assembled(builder: &Builder, list: &List, initial: ValueId, stack: ValueId) -> Result<ValueId> {
    let turns = builder.dims(stack).remove(0);
    let (rows, grows) = match (&list.write.place, &list.rows) {
        (Place::Row { grows, .. }, Some(rows)) => (rows, *grows),
        (Place::End { axis }, _) => {
            let mut dims = builder.dims(stack).split_off(1);
            dims[*axis] = &dims[*axis] * turns;
            let joined = builder.reshape(builder.move_axis(stack, 0, *axis)?, dims)?;
            return builder.concat(&[initial, joined], *axis as i64);
        }
        _ => bail!("the rows that the loop writes are not known"),
    };
    let length = builder.dims(initial).remove(0);
    if rows.is_from_zero() {
        let overwritten = turns.least(&length);
        let written = if grows { stack } else { builder.narrow(stack, 0, 0, &overwritten)? };
        return builder.concat(&[written, builder.narrow(initial, 0, &overwritten, &length - &overwritten)?], 0);
    }
    if rows.step == -1 && rows.first == &length - 1 && turns == length {
        return builder.reverse(stack, &[0]);
    }
    let size = |size: &Dim| builder.sizes(DType::I32, &[], vec![size.clone()]);
    let distances = builder.sub(builder.iota(DType::I32, length)?, size(&rows.first)?)?;
    let writers = builder.mul(distances, rows.step as f64)?;
    let is_written =
        builder.binary(Binary::And, builder.less(-1.0, writers)?, builder.less(writers, size(&turns)?)?)?;
    // A spare slice gives the other rows something to pick, even if there was no turn.
    let padded = builder.fit(stack, 0, &(&turns + 1))?;
    let picked = builder.gather(padded, builder.clamp(writers, 0.0, size(&turns)?)?, 0, 0)?;
    builder.select(builder.lay_along(is_written, 0, builder.rank(initial))?, picked, initial)
}

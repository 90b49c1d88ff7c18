//! Makes loops that fill a list take time in proportion to their iterations.
//!
//! A list is one tensor, so an iteration that writes one element copies all the others. Where a loop only writes to a
//! list, and never reads it, this pass takes the list out of the loop. The loop collects what each iteration would have
//! written, in the way that suits the target, and the list is put together once, afterwards. Carried values that
//! nothing needs are dropped on the way.
//!
//! `writes` finds such lists. `counting` works out how often the loop runs and which rows it writes, by the analysis in
//! `trial`. `blocks` collects items for runtimes that cannot stack them, and `assemble` puts a list together.

mod assemble;
mod blocks;
mod counting;
mod empty;
mod trial;
mod writes;

use std::cell::RefCell;
use std::collections::HashMap;

use tensorlathe_builder::{Builder, IterationResult, Repeated};
use tensorlathe_ir::prim::{Prim, While};
use tensorlathe_ir::{Dim, Graph, Node, Port, Result, Symbol, ValueId};

use crate::rewriting::{Matcher, rewrite_all};
use assemble::assemble;
use counting::TripCount;
use trial::Progression;
use writes::{Place, Write};

pub use empty::carry_no_empty_tensors;

/// How a runtime can collect one tensor from each iteration of a loop without copying the earlier ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Collecting {
    /// Its loops stack them, as ONNX's do with scan outputs.
    Stacked,
    /// It writes a row of a carried tensor in place. No size may depend on data, so a loop whose trip count does is
    /// left alone.
    InPlace,
    /// It copies a carried tensor at every iteration, so only small blocks of rows may be carried.
    InBlocks { carries_empty_tensors: bool },
}

pub fn run(graph: &Graph, collecting: Collecting) -> Result<Graph> {
    let use_counts = graph.use_counts();
    rebuild_loops(graph, |b, node, op, operands| {
        let is_used = |position: usize| use_counts[node.results[position].index()] > 0;
        Loop { b, op, starts: operands[0], arguments: &operands[1..] }.without_lists(collecting, &is_used)
    })
}

pub fn has_loop(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| matches!(node.op, Prim::While(_)))
}

/// Lets `rule` replace the loops that may start and that stack nothing yet.
///
/// A loop defines symbols for the sizes of its results that change as it runs. Once it is replaced, later ops get the
/// sizes of the new results for those.
fn rebuild_loops(
    graph: &Graph,
    rule: impl Fn(&Builder, &Node, &While, &[ValueId]) -> Result<Option<Vec<ValueId>>>,
) -> Result<Graph> {
    let new_sizes = RefCell::new(HashMap::<Symbol, Dim>::new());
    rewrite_all(graph, |r, node, operands| {
        let op = node.op.substitute_with_types(&|symbol| new_sizes.borrow().get(symbol).cloned());
        if let Prim::While(op) = &op
            && op.stacks == 0
            && r.match_splat(operands[0]) != Some(0.0)
            && let Some(results) = rule(r, node, op, operands)?
        {
            note_new_sizes(r, op, &results, &mut new_sizes.borrow_mut());
            return Ok(Some(results));
        }
        r.emit_all(op, operands).map(Some)
    })
}

/// Maps each symbol that the loop defined to the size that its replacement's `results` have there.
fn note_new_sizes(b: &Builder, op: &While, results: &[ValueId], new_sizes: &mut HashMap<Symbol, Dim>) {
    for (ty, &result) in op.types.iter().zip(results) {
        for (old_size, new_size) in ty.dims.iter().zip(b.dims(result)) {
            if let Some(symbol) = old_size.symbol()
                && op.symbols.contains(symbol)
            {
                new_sizes.insert(symbol.clone(), new_size);
            }
        }
    }
}

/// A loop of the old graph, with its operands in the new one.
struct Loop<'a> {
    b: &'a Builder,
    op: &'a While,
    /// Whether there is a first iteration.
    starts: ValueId,
    /// One for each input of the body: the initial carried values, and then what the body captures.
    arguments: &'a [ValueId],
}

/// A list that is taken out of its loop.
struct List {
    write: Write,
    /// The row that each iteration writes, unless the iterations append.
    rows: Option<Progression>,
}

impl Loop<'_> {
    fn body(&self) -> &Graph {
        &self.op.body.0
    }

    /// A copy of the body, with other outputs.
    fn body_with_outputs(&self, outputs: Vec<ValueId>) -> Graph {
        let mut body = self.body().clone();
        body.outputs = outputs.into_iter().map(|value| Port { name: String::new(), value }).collect();
        body
    }

    fn carried_count(&self) -> usize {
        self.op.types.len()
    }

    /// The body's value that says whether there is another iteration.
    fn condition(&self) -> ValueId {
        self.body().outputs[0].value
    }

    /// The body's value for a carried value at the end of an iteration.
    fn next(&self, position: usize) -> ValueId {
        self.body().outputs[1 + position].value
    }

    /// The results of the loop, from one that carries less. It is `None` if every carried value has to stay.
    fn without_lists(&self, collecting: Collecting, is_used: &dyn Fn(usize) -> bool) -> Result<Option<Vec<ValueId>>> {
        let (lists, trip_count) = self.lists_and_trip_count(collecting)?;
        let kept_positions = self.positions_to_keep(&lists, is_used);
        if kept_positions.len() == self.carried_count() {
            return Ok(None);
        }
        let Repeated { last, stacks } = self.repeat(&kept_positions, &lists, trip_count.as_ref(), collecting)?;

        // Nothing uses the results that are neither kept nor lists, so their initial values stand in.
        let mut results = self.arguments[..self.carried_count()].to_vec();
        for (&position, value) in kept_positions.iter().zip(last) {
            results[position] = value;
        }
        for (list, stack) in lists.iter().zip(stacks) {
            let position = list.write.position;
            results[position] = assemble(self.b, list, self.arguments[position], stack)?;
        }
        Ok(Some(results))
    }

    /// The lists that can be taken out, and the number of iterations if it is known before the loop.
    fn lists_and_trip_count(&self, collecting: Collecting) -> Result<(Vec<List>, Option<Dim>)> {
        let mut writes = self.writes_to_unread_lists();
        if collecting != Collecting::Stacked {
            writes.retain(|write| !self.gathers_blocks(write));
        }
        if writes.is_empty() {
            return Ok((vec![], None));
        }
        let trip_count = match self.trip_count()? {
            TripCount::FromSizes(count) => Some(count),
            _ if collecting == Collecting::InPlace => return Ok((vec![], None)),
            TripCount::FromData(count) => Some(count),
            TripCount::Unknown => None,
        };
        Ok((self.lists_written_in_order(writes, trip_count.as_ref())?, trip_count))
    }

    /// The positions of the carried values, other than lists, that are used after the loop or by a later iteration.
    fn positions_to_keep(&self, lists: &[List], is_used: &dyn Fn(usize) -> bool) -> Vec<usize> {
        let is_list = |position: usize| lists.iter().any(|list| list.write.position == position);
        let candidates = || (0..self.carried_count()).filter(|&position| !is_list(position));
        let is_needed_afterwards = |&position: &usize| is_used(position) || !self.changing_sizes(position).is_empty();
        let mut kept: Vec<usize> = candidates().filter(is_needed_afterwards).collect();
        // What a kept value is computed from must be kept too, until that adds nothing.
        loop {
            let is_read = self.carried_values_read_by(&self.outputs_to_keep(&kept, lists));
            let needed: Vec<usize> =
                candidates().filter(|position| is_read[*position] || kept.contains(position)).collect();
            if needed.len() == kept.len() {
                return kept;
            }
            kept = needed;
        }
    }

    /// What the new loop needs of the body: the condition, the next of each kept value, and the item of each list.
    fn outputs_to_keep(&self, kept_positions: &[usize], lists: &[List]) -> Vec<ValueId> {
        let mut outputs = vec![self.condition()];
        outputs.extend(kept_positions.iter().map(|&position| self.next(position)));
        outputs.extend(lists.iter().map(|list| list.write.item));
        outputs
    }

    /// Builds the loop that carries only the values at `kept_positions`, and collects the items of `lists`.
    fn repeat(
        &self,
        kept_positions: &[usize],
        lists: &[List],
        trip_count: Option<&Dim>,
        collecting: Collecting,
    ) -> Result<Repeated> {
        let b = self.b;
        let body = self.body_with_outputs(self.outputs_to_keep(kept_positions, lists));
        let iteration = |state: &[ValueId]| {
            let mut arguments = self.arguments.to_vec();
            for (&position, &value) in kept_positions.iter().zip(state) {
                arguments[position] = value;
            }
            let outputs = b.inline(&body, &arguments)?;
            let (next, items) = outputs[1..].split_at(kept_positions.len());
            let items = lists.iter().zip(items).map(|(list, &item)| self.as_element(&list.write, item));
            Ok(IterationResult { again: outputs[0], next: next.to_vec(), items: items.collect::<Result<_>>()? })
        };
        let initial: Vec<ValueId> = kept_positions.iter().map(|&position| self.arguments[position]).collect();
        if collecting == Collecting::Stacked || lists.is_empty() {
            b.repeat(self.starts, &initial, trip_count, &iteration)
        } else {
            blocks::repeat(b, self.starts, &initial, trip_count, &iteration, collecting)
        }
    }

    /// A written item in the shape that it has in its list.
    fn as_element(&self, write: &Write, item: ValueId) -> Result<ValueId> {
        let Place::Row { .. } = write.place else { return Ok(item) };
        let element_dims = &self.op.types[write.position].dims[1..];
        let row = self.b.broadcast_to(item, [&[Dim::ONE], element_dims].concat())?;
        self.b.reshape(row, element_dims.to_vec())
    }
}

//! Finds the carried values that a loop's body writes to and never reads.

use std::collections::HashSet;

use tensorlathe_ir::prim::{Prim, While};
use tensorlathe_ir::{Dim, Mark, Node, Symbol, ValueId};

use super::Loop;
use super::blocks::BLOCK;
use crate::rewriting::Matcher;

/// The one write that each iteration makes to a list. Its values are the body's.
pub struct Write {
    /// Which of the carried values the list is.
    pub position: usize,
    pub item: ValueId,
    pub place: Place,
}

/// Where in its list an item is written.
pub enum Place {
    /// The item replaces the row at which `mask` holds. A list that `grows` is padded first, to have that row.
    Row { mask: ValueId, grows: bool },
    /// The item is joined to the end of an axis.
    End { axis: usize },
}

impl Place {
    /// The axis along which such a write makes the list longer.
    fn growing_axis(&self) -> Option<usize> {
        match *self {
            Self::Row { grows, .. } => grows.then_some(0),
            Self::End { axis } => Some(axis),
        }
    }
}

impl Loop<'_> {
    pub(super) fn writes_to_unread_lists(&self) -> Vec<Write> {
        let writes = (0..self.carried_count()).filter_map(|position| self.match_write(position));
        writes.filter(|write| !self.reads_list_of(write)).collect()
    }

    /// Whether anything but the write itself depends on its list.
    fn reads_list_of(&self, write: &Write) -> bool {
        let other_positions = (0..self.carried_count()).filter(|&position| position != write.position);
        let mut roots: Vec<ValueId> = other_positions.map(|position| self.next(position)).collect();
        roots.extend([self.condition(), write.item]);
        self.carried_values_read_by(&roots)[write.position]
    }

    /// The write by which an iteration gives the carried value at `position`, if that is all that it does to it.
    fn match_write(&self, position: usize) -> Option<Write> {
        let body = self.body();
        let list = body.inputs[position].value;
        let producer = body.producer(self.next(position))?;
        let (item, place) = match (&producer.op, &producer.operands[..]) {
            (Prim::Concat(concat), &[head, item]) if head == list && self.has_invariant_shape(item) => {
                (item, Place::End { axis: concat.axis })
            }
            (Prim::Select(_), &[mask, item, unwritten]) if body.ty(item).dims.first()?.is(1) => {
                let grows = unwritten != list;
                if grows && !self.is_with_more_rows(unwritten, list) {
                    return None;
                }
                (item, Place::Row { mask, grows })
            }
            _ => return None,
        };
        let changing_axes = self.changing_sizes(position).into_iter().map(|(axis, _)| axis);
        changing_axes.eq(place.growing_axis()).then_some(Write { position, item, place })
    }

    /// Whether `value` is `list` with rows of zeros after it.
    fn is_with_more_rows(&self, value: ValueId, list: ValueId) -> bool {
        let Some((pad, unpadded)) = self.body().match_zero_pad(value) else { return false };
        let [(rows_before, _), other_pads @ ..] = &pad.pads[..] else { return false };
        unpadded == list && rows_before.is(0) && other_pads.iter().all(|(before, after)| before.is(0) && after.is(0))
    }

    /// Whether a value of the body has the same shape at every iteration.
    fn has_invariant_shape(&self, value: ValueId) -> bool {
        let body = self.body();
        let captured = &body.inputs[self.carried_count()..];
        let binds_captured =
            |node: &Node| matches!(node.op, Prim::Bind(_)) && captured.iter().any(|port| node.operands == [port.value]);
        // Any size that the body defines may change, unless it is read from a captured tensor.
        let defining_nodes = body.nodes().iter().filter(|node| !binds_captured(node));
        let mut changing: HashSet<Symbol> = defining_nodes.flat_map(|node| node.op.defined_symbols()).collect();
        for position in 0..self.carried_count() {
            changing.extend(self.changing_sizes(position).into_iter().map(|(_, symbol)| symbol));
        }
        body.ty(value).dims.iter().flat_map(Dim::symbols).all(|symbol| !changing.contains(&symbol))
    }

    /// The axes along which a carried value changes size, each with the body's symbol for that size.
    pub(super) fn changing_sizes(&self, position: usize) -> Vec<(usize, Symbol)> {
        let body = self.body();
        let dims_in_body = &body.ty(body.inputs[position].value).dims;
        let mut changing = Vec::new();
        for (axis, final_size) in self.op.types[position].dims.iter().enumerate() {
            if final_size.symbol().is_some_and(|symbol| self.op.symbols.contains(symbol))
                && let Some(symbol) = dims_in_body[axis].symbol()
            {
                changing.push((axis, symbol.clone()));
            }
        }
        changing
    }

    /// For each carried value, whether the body's `roots` depend on its elements or on a size of it that changes.
    pub(super) fn carried_values_read_by(&self, roots: &[ValueId]) -> Vec<bool> {
        let body = self.body();
        let nodes = body.needed_since(Mark::default(), roots);
        let values: HashSet<ValueId> = nodes.iter().flat_map(|node| &node.operands).chain(roots).copied().collect();
        let symbols: HashSet<Symbol> = nodes.iter().flat_map(|node| body.symbols_of(node)).collect();
        let is_read = |position: usize| {
            values.contains(&body.inputs[position].value)
                || self.changing_sizes(position).iter().any(|(_, symbol)| symbols.contains(symbol))
        };
        (0..self.carried_count()).map(is_read).collect()
    }

    /// Whether the item is a block of rows from an inner loop. Such a list was made by this pass, and is left as it is,
    /// so that converting a result again nests its loops no deeper.
    pub(super) fn gathers_blocks(&self, write: &Write) -> bool {
        let mut value = write.item;
        while let Some(producer) = self.body().producer(value) {
            match &producer.op {
                Prim::Reshape(_) => value = producer.operands[0],
                Prim::While(inner_loop) if inner_loop.stacks == 0 => {
                    let position = producer.results.iter().position(|&result| result == value).unwrap_or_default();
                    return fills_block(inner_loop, position);
                }
                _ => break,
            }
        }
        false
    }
}

/// Whether the loop's carried value at `position` is a block, to which each iteration writes.
fn fills_block(op: &While, position: usize) -> bool {
    let body = &op.body.0;
    let Some(write) = body.producer(body.outputs[1 + position].value) else { return false };
    matches!(&op.types[position].dims[..], [rows, _] if rows.is(BLOCK))
        && matches!(write.op, Prim::Scatter(_) | Prim::Select(_))
        && write.operands.contains(&body.inputs[position].value)
}

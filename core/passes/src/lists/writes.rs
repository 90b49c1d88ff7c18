//! Finds the carried values that a loop's body writes to and never reads.

use std::collections::HashSet;

use tensorlathe_ir::prim::{PadMode, Prim};
use tensorlathe_ir::{Dim, Mark, Symbol, ValueId};

use super::Loop;

/// The one write that each turn makes to a list. Its values are the body's.
pub struct Write {
    /// Which of the carried values the list is.
    pub position: usize,
    pub item: ValueId,
    pub place: Place,
}

pub enum Place {
    /// The item replaces the row at which `mask` holds. A list that `grows` is padded first, to have that row.
    Row { mask: ValueId, grows: bool },
    /// The item is joined to the end of an axis.
    End { axis: usize },
}

impl Loop<'_> {
    pub(super) fn writes(&self) -> Vec<Write> {
        let is_never_read = |write: &Write| {
            let others = (0..self.op.types.len()).filter(|&position| position != write.position);
            let roots = others.map(|position| self.next(position)).chain([self.goes_on(), write.item]);
            !self.reads(&roots.collect::<Vec<_>>())[write.position]
        };
        (0..self.op.types.len()).filter_map(|position| self.write_to(position)).filter(is_never_read).collect()
    }

    fn write_to(&self, position: usize) -> Option<Write> {
        let body = self.body();
        let list = body.inputs[position].value;
        let node = body.producer(self.next(position))?;
        let (item, place, growing_axis) = match (&node.op, &node.operands[..]) {
            (Prim::Concat(concat), &[before, item]) if before == list && self.has_steady_shape(item) => {
                (item, Place::End { axis: concat.axis }, Some(concat.axis))
            }
            (Prim::Select(_), &[mask, item, rest]) if body.ty(item).dims.first()?.is(1) => {
                let grows = rest != list;
                (!grows || self.is_lengthened(rest, list)).then_some(())?;
                (item, Place::Row { mask, grows }, grows.then_some(0))
            }
            _ => return None,
        };
        let changes_as_expected = self.changing_sizes(position).iter().map(|(axis, _)| *axis).eq(growing_axis);
        changes_as_expected.then_some(Write { position, item, place })
    }

    /// Whether `value` is `list` with rows of zeros after it.
    fn is_lengthened(&self, value: ValueId, list: ValueId) -> bool {
        let Some(node) = self.body().producer(value) else { return false };
        let Prim::Pad(pad) = &node.op else { return false };
        let pads_only_the_end =
            pad.pads[0].0.is(0) && pad.pads[1..].iter().all(|(before, after)| before.is(0) && after.is(0));
        pad.mode == PadMode::Constant
            && pads_only_the_end
            && node.operands[0] == list
            && self.body().splat(node.operands[1]) == Some(0.0)
    }

    /// Whether a value of the body has the same shape at every turn.
    fn has_steady_shape(&self, value: ValueId) -> bool {
        let body = self.body();
        let is_given = |node: &&tensorlathe_ir::Node| {
            let is_outer = |port: &tensorlathe_ir::Port| node.operands == [port.value];
            matches!(node.op, Prim::Bind(_)) && body.inputs[self.op.types.len()..].iter().any(is_outer)
        };
        let found = body.nodes().iter().filter(|node| !is_given(node)).flat_map(|node| node.op.defined_symbols());
        let carried = (0..self.op.types.len()).flat_map(|position| self.changing_sizes(position));
        let changing: HashSet<Symbol> = found.chain(carried.map(|(_, symbol)| symbol)).collect();
        body.ty(value).dims.iter().flat_map(Dim::symbols).all(|symbol| !changing.contains(&symbol))
    }

    /// The axes along which a carried value changes size, each with the body's symbol for that size.
    pub(super) fn changing_sizes(&self, position: usize) -> Vec<(usize, Symbol)> {
        let inside = &self.body().ty(self.body().inputs[position].value).dims;
        let changes = |size: &Dim| size.symbol().is_some_and(|symbol| self.op.symbols.contains(symbol));
        let axes = self.op.types[position].dims.iter().enumerate().filter(|(_, size)| changes(size));
        axes.filter_map(|(axis, _)| Some((axis, inside[axis].symbol()?.clone()))).collect()
    }

    /// For each carried value, whether the body's `roots` depend on its elements or on a size of it that changes.
    pub(super) fn reads(&self, roots: &[ValueId]) -> Vec<bool> {
        let body = self.body();
        let nodes = body.needed_since(Mark::default(), roots);
        let values: HashSet<ValueId> = nodes.iter().flat_map(|node| &node.operands).chain(roots).copied().collect();
        let symbols: HashSet<Symbol> = nodes.iter().flat_map(|node| body.symbols_of(node)).collect();
        let is_read = |position: usize| {
            values.contains(&body.inputs[position].value)
                || self.changing_sizes(position).iter().any(|(_, symbol)| symbols.contains(symbol))
        };
        (0..self.op.types.len()).map(is_read).collect()
    }

    /// Whether the item is a block of rows from an inner loop. Such a list was made by this pass, and is left as it is,
    /// so that converting a result again nests its loops no deeper.
    pub(super) fn gathers_blocks(&self, write: &Write) -> bool {
        let mut value = write.item;
        while let Some(node) = self.body().producer(value) {
            match &node.op {
                Prim::Reshape(_) => value = node.operands[0],
                Prim::While(inner) if inner.stacks == 0 => {
                    let position = node.results.iter().position(|&result| result == value).unwrap_or_default();
                    let dims = &inner.types[position].dims;
                    let is_block = matches!(&dims[..], [rows, _] if rows.is(super::blocks::BLOCK));
                    let body = &inner.body.0;
                    let is_written = body.producer(body.outputs[1 + position].value).is_some_and(|write| {
                        matches!(write.op, Prim::Scatter(_) | Prim::Select(_))
                            && write.operands.contains(&body.inputs[position].value)
                    });
                    return is_block && is_written;
                }
                _ => break,
            }
        }
        false
    }
}

//! Reads the elements of integer tensors as sizes. Those that depend on data get symbols.

use tensorlathe_ir::prim::{Bind, Prim};
use tensorlathe_ir::{DType, Dim, Result, Symbol, ValueId, limits};

use crate::Builder;
use crate::simplify::{holds_all_of, is_never_negative};

/// How many ops that only move an element are looked through.
const MOST_MOVES: usize = 8;
/// The elements of a longer vector are not followed one by one.
const MOST_FOLLOWED: usize = 4 * limits::RANK;

impl Builder {
    /// The elements of an integer tensor as expressions.
    pub fn read_values(&self, value: ValueId) -> Result<Vec<Dim>> {
        self.read_elements(value, Symbol::value)
    }

    /// Like `read_values`, for elements that must not be negative.
    pub fn read_sizes(&self, value: ValueId) -> Result<Vec<Dim>> {
        self.read_elements(value, Symbol::size)
    }

    /// A symbol that stands for a size whose expression is not worth carrying.
    pub fn abbreviate(&self, size: &Dim) -> Result<Dim> {
        Ok(self.bind(self.sizes(DType::I64, &[1], vec![size.clone()])?, Symbol::size)?.remove(0))
    }

    /// Each element is traced to its source, so what is known stays known where it was joined with integers from data.
    fn read_elements(&self, value: ValueId, make_symbol: fn(usize) -> Symbol) -> Result<Vec<Dim>> {
        if let Some(sizes) = self.known_sizes(value) {
            return Ok(sizes);
        }
        let Some(count) = self.ty(value).count().filter(|&count| count <= MOST_FOLLOWED as u64) else {
            return self.read_untraced(value, make_symbol);
        };
        let mut elements = Vec::new();
        for index in 0..count as usize {
            let (source, position) = self.source_of(value, index, MOST_MOVES).unwrap_or((value, index));
            elements.push(self.read_untraced(source, make_symbol)?.swap_remove(position));
        }
        Ok(elements)
    }

    /// The elements if they are all known, and otherwise a symbol for each.
    fn read_untraced(&self, value: ValueId, make_symbol: fn(usize) -> Symbol) -> Result<Vec<Dim>> {
        if let Some(sizes) = self.known_sizes(value) {
            return Ok(sizes);
        }
        let is_size = is_never_negative(&self.graph.borrow(), value);
        self.bind(value, if is_size { Symbol::size } else { make_symbol })
    }

    /// The part of a concatenation along the first axis that holds the element at `index`, and its position there.
    fn part_holding(&self, parts: &[ValueId], index: usize) -> Option<(ValueId, usize)> {
        let mut position = index;
        for &part in parts {
            let length = self.ty(part).count()? as usize;
            if position < length {
                return Some((part, position));
            }
            position -= length;
        }
        None
    }

    /// The earlier tensor that an element was moved from, and its position there.
    fn source_of(&self, value: ValueId, index: usize, moves_left: usize) -> Option<(ValueId, usize)> {
        let moves_left = moves_left.checked_sub(1)?;
        let (op, operands) = self.producer(value)?;
        let length = |value: ValueId| self.ty(value).count().map(|count| count as usize);
        let (source, position) = match &op {
            Prim::Reshape(_) => (operands[0], index),
            Prim::Cast(cast) if holds_all_of(cast.to, self.dtype(operands[0])) => (operands[0], index),
            Prim::Concat(concat) if concat.axis == 0 => self.part_holding(&operands, index)?,
            Prim::Slice(slice) if self.rank(value) == 1 && slice.axes[0].step == 1 => {
                let position = usize::try_from(slice.axes[0].start.known()?).ok()? + index;
                // The rest of a longer vector need not be sizes at all.
                let (source, position) = self.source_of(operands[0], position, moves_left)?;
                let is_usable = length(source) == Some(1) || self.known_sizes(source).is_some();
                return is_usable.then_some((source, position));
            }
            _ => return None,
        };
        if position >= length(source)? {
            return None;
        }
        Some(self.source_of(source, position, moves_left).unwrap_or((source, position)))
    }

    /// Gives each element a symbol. A vector that was bound before, to the same kind of symbol, keeps its symbols.
    fn bind(&self, value: ValueId, make_symbol: fn(usize) -> Symbol) -> Result<Vec<Dim>> {
        let ty = self.ty(value);
        let Some(count) = ty.count().filter(|&count| count <= limits::RESULTS as u64) else {
            unsupported!("takes sizes from {ty}, whose own length is not fixed")
        };
        let vector = self.reshape(value, vec![(count as usize).into()])?;
        let is_signed = make_symbol(0).admits(-1);
        let is_same_kind = |symbols: &&Vec<Symbol>| symbols.iter().all(|earlier| earlier.admits(-1) == is_signed);
        if let Some(symbols) = self.bound_symbols.borrow().get(&vector).filter(is_same_kind) {
            return Ok(symbols.iter().cloned().map(Dim::from).collect());
        }
        let symbols: Vec<Symbol> = (0..count).map(|_| self.fresh(make_symbol)).collect();
        self.emit_all(Bind { symbols: symbols.clone() }.into(), &[vector])?;
        Ok(symbols.into_iter().map(Dim::from).collect())
    }
}

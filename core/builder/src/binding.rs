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

    /// What is known stays known, also where it has been joined with integers from data.
    fn read_elements(&self, value: ValueId, symbol: fn(usize) -> Symbol) -> Result<Vec<Dim>> {
        let read = |value: ValueId| {
            let symbol = if is_never_negative(&self.graph.borrow(), value) { Symbol::size } else { symbol };
            self.known_sizes(value).map_or_else(|| self.bind(value, symbol), Ok)
        };
        let count = self.ty(value).count().filter(|&count| count <= MOST_FOLLOWED as u64);
        let (Some(count), None) = (count, self.known_sizes(value)) else { return read(value) };
        let element = |at: usize| {
            let (source, position) = self.source_of(value, at, MOST_MOVES).unwrap_or((value, at));
            Ok(read(source)?.swap_remove(position))
        };
        (0..count as usize).map(element).collect()
    }

    /// The earlier tensor that an element was moved from, and its position there.
    fn source_of(&self, value: ValueId, at: usize, moves_left: usize) -> Option<(ValueId, usize)> {
        let moves_left = moves_left.checked_sub(1)?;
        let (op, operands) = self.producer(value)?;
        let length = |value: ValueId| self.ty(value).count().map(|count| count as usize);
        let (source, position) = match &op {
            Prim::Reshape(_) => (operands[0], at),
            Prim::Cast(cast) if holds_all_of(cast.to, self.dtype(operands[0])) => (operands[0], at),
            Prim::Concat(concat) if concat.axis == 0 => {
                let mut position = at;
                let mut parts = operands.iter().copied();
                loop {
                    let part = parts.next()?;
                    match position.checked_sub(length(part)?) {
                        Some(rest) => position = rest,
                        None => break (part, position),
                    }
                }
            }
            Prim::Slice(slice) if self.rank(value) == 1 && slice.axes[0].step == 1 => {
                let position = usize::try_from(slice.axes[0].start.known()?).ok()? + at;
                // The rest of a longer vector need not be sizes at all.
                let found = self.source_of(operands[0], position, moves_left);
                return found.filter(|&(source, _)| length(source) == Some(1) || self.known_sizes(source).is_some());
            }
            _ => return None,
        };
        length(source).filter(|&length| position < length)?;
        Some(self.source_of(source, position, moves_left).unwrap_or((source, position)))
    }

    fn bind(&self, value: ValueId, symbol: fn(usize) -> Symbol) -> Result<Vec<Dim>> {
        let ty = self.ty(value);
        let Some(count) = ty.count().filter(|&count| count <= limits::RESULTS as u64) else {
            unsupported!("takes sizes from {ty}, whose own length is not fixed")
        };
        let vector = self.reshape(value, vec![(count as usize).into()])?;
        let is_signed = symbol(0).admits(-1);
        let is_same_kind = |symbols: &&Vec<Symbol>| symbols.iter().all(|earlier| earlier.admits(-1) == is_signed);
        if let Some(symbols) = self.bound.borrow().get(&vector).filter(is_same_kind) {
            return Ok(symbols.iter().cloned().map(Dim::from).collect());
        }
        let symbols: Vec<Symbol> = (0..count).map(|_| self.fresh(symbol)).collect();
        self.emit_all(Bind { symbols: symbols.clone() }.into(), &[vector])?;
        Ok(symbols.into_iter().map(Dim::from).collect())
    }
}

//! Computes size expressions at run time, from tensors' shapes and values.

use super::Emitter;
use crate::Result;
use crate::ir::{Atom, Dim, Symbol, Type};
use crate::prim::{Binary, Concat, Slice, SliceAxis};
use crate::source::ValueId;

#[derive(Clone, Copy)]
pub(super) enum Origin {
    Axis(ValueId, usize),
    Element(ValueId, usize),
}

impl Emitter<'_> {
    pub(super) fn define_sizes_of(&self, tensor: ValueId) {
        for (axis, size) in self.ty(tensor).dims.iter().enumerate() {
            if let Some(symbol) = size.symbol() {
                self.state.borrow_mut().symbols.entry(symbol.clone()).or_insert(Origin::Axis(tensor, axis));
            }
        }
    }

    pub fn define_elements(&self, symbols: &[Symbol], vector: ValueId) {
        let origins = symbols.iter().enumerate().map(|(at, symbol)| (symbol.clone(), Origin::Element(vector, at)));
        self.state.borrow_mut().symbols.extend(origins);
    }

    /// A vector of the target's type for sizes.
    pub fn sizes(&self, dims: &[Dim]) -> Result<ValueId> {
        if let Some(known) = dims.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
            return self.ints(known);
        }
        if let Some(&made) = self.state.borrow().sizes.get(dims) {
            return Ok(made);
        }
        let value = match dims {
            [dim] => self.sum(dim)?,
            _ => {
                let runs = dims.chunk_by(|a, b| a.known().and(b.known()).is_some()).map(|run| self.sizes(run));
                self.emit(Concat { axis: 0 }, &runs.collect::<Result<Vec<_>>>()?)?
            }
        };
        self.state.borrow_mut().sizes.insert(dims.to_vec(), value);
        Ok(value)
    }

    /// The shape operand of a reshape. Where it can, -1 stands for a size that would otherwise be computed.
    pub fn reshape_target(&self, mut dims: Vec<Dim>) -> Result<ValueId> {
        let hardest =
            (0..dims.len()).filter(|&axis| dims[axis].known().is_none()).max_by_key(|&axis| dims[axis].weight());
        let is_safe = |at: &usize| dims.iter().enumerate().all(|(axis, size)| axis == *at || size.at_least(1));
        if let Some(at) = hardest.filter(is_safe) {
            dims[at] = (-1).into();
        }
        self.sizes(&dims)
    }

    pub fn scalar_size(&self, dim: &Dim) -> Result<ValueId> {
        self.reshape(self.size(dim)?, vec![])
    }

    fn size(&self, dim: &Dim) -> Result<ValueId> {
        self.sizes(std::slice::from_ref(dim))
    }

    fn combined(&self, op: Binary, a: &Dim, b: &Dim) -> Result<ValueId> {
        self.emit(op, &[self.size(a)?, self.size(b)?])
    }

    fn sum(&self, dim: &Dim) -> Result<ValueId> {
        let mut terms = dim.terms();
        let Some((mut atoms, times)) = terms.pop() else { return self.ints([0]) };
        match (terms.is_empty(), times, atoms.pop()) {
            (true, 1, Some(atom)) if atoms.is_empty() => self.atom(&atom),
            (true, _, Some(atom)) => self.combined(Binary::Mul, &Dim::from_terms([(atoms, times)]), &atom.into()),
            _ => self.combined(Binary::Add, &(dim - Dim::from_terms(terms.clone())), &Dim::from_terms(terms)),
        }
    }

    fn atom(&self, atom: &Atom) -> Result<ValueId> {
        match atom {
            Atom::Symbol(symbol) => self.symbol(symbol),
            Atom::Group(sum) => self.size(sum),
            Atom::Min(a, b) => self.combined(Binary::Min, a, b),
            Atom::Max(a, b) => self.combined(Binary::Max, a, b),
            Atom::Div(a, b) => {
                self.combined(if a.at_least(0) && b.at_least(0) { Binary::Div } else { Binary::FloorDiv }, a, b)
            }
            Atom::Broadcast(sizes) => {
                // The largest of them, unless one is 0.
                let largest = sizes.iter().fold(Dim::ZERO, |all, size| all.greatest(size));
                self.size(&(largest * sizes.iter().fold(Dim::ONE, |all, size| all.least(size))))
            }
        }
    }

    fn symbol(&self, symbol: &Symbol) -> Result<ValueId> {
        let origin = self.state.borrow().symbols.get(symbol).copied();
        let (vector, at) = match origin.ok_or_else(|| invalid!("the size {} is not defined", symbol.name()))? {
            Origin::Element(vector, at) => (self.saturated(vector)?, at),
            Origin::Axis(tensor, axis) => {
                let ty = Type::new(self.target.size_dtype, vec![self.ty(tensor).rank().into()]);
                let made = self.state.borrow().shapes.get(&tensor).copied();
                let shape = made.unwrap_or_else(|| (self.target.shape_op)(self, tensor, &ty));
                self.state.borrow_mut().shapes.insert(tensor, shape);
                (shape, axis)
            }
        };
        self.emit(Slice { axes: vec![SliceAxis { start: at.into(), size: Dim::ONE, step: 1 }] }, &[vector])
    }

    /// Casts integers from data to the type for sizes. Formats spell "to the end" as a huge number, which must not wrap.
    fn saturated(&self, mut vector: ValueId) -> Result<ValueId> {
        let (own, to) = (self.ty(vector).dtype, self.target.size_dtype);
        if own.size() > to.size() {
            for (op, bound) in [(Binary::Min, 1 << 30), (Binary::Max, -(1 << 30))] {
                vector = self.emit(op, &[vector, self.cast(self.ints([bound])?, own)?])?;
            }
        }
        self.cast(vector, to)
    }
}

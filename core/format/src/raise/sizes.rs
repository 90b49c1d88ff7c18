//! Computes size expressions at run time, from tensors' shapes and values.

use std::collections::HashMap;

use tensorlathe_ir::prim::{Binary, Concat, Prim, Slice, SliceAxis};
use tensorlathe_ir::{Atom, Dim, Graph, Node, Result, Symbol, Type};

use super::Emitter;
use crate::source::ValueId;

/// A heavier expression, such as `(h+1)/2`, is read from the shape of a tensor that has it, if there is one.
const HEAVIEST_COMPUTED: usize = 3;

/// An integer from data is clamped to this, either side of 0, before it is cast to a narrower type for sizes.
const SATURATION_BOUND: i64 = 1 << 30;

/// Where a symbol's value is read at run time.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The size of an axis of a tensor.
    Axis(ValueId, usize),
    /// An element of a vector of integers.
    Element(ValueId, usize),
}

/// What the symbols that only shorten an expression stand for.
pub(super) struct Abbreviations(HashMap<Symbol, Dim>);

impl Abbreviations {
    pub fn of(graph: &Graph) -> Self {
        let mut meanings = HashMap::new();
        for node in graph.nodes() {
            if let Prim::Bind(bind) = &node.op
                && let Some(Node { op: Prim::Sizes(sizes), .. }) = graph.producer(node.operands[0])
            {
                meanings.extend(bind.symbols.iter().cloned().zip(sizes.values.iter().cloned()));
            }
        }
        Self(meanings)
    }

    /// Whether a node is a reshape that only puts such symbols in place of their expressions.
    pub fn are_all_that_changes(&self, graph: &Graph, node: &Node) -> bool {
        let Prim::Reshape(reshape) = &node.op else { return false };
        let dims = &graph.ty(node.operands[0]).dims;
        let is_same =
            |(new, old): (&Dim, &Dim)| new == old || new.symbol().and_then(|name| self.0.get(name)) == Some(old);
        reshape.dims.len() == dims.len() && reshape.dims.iter().zip(dims).all(is_same)
    }
}

impl Emitter<'_> {
    /// Notes the sizes that can from now on be read from this tensor's shape.
    pub(super) fn define_sizes_of(&self, tensor: ValueId) {
        let ty = self.ty(tensor);
        let state = &mut *self.state.borrow_mut();
        for (axis, size) in ty.dims.iter().enumerate() {
            if let Some(symbol) = size.symbol() {
                state.symbols.entry(symbol.clone()).or_insert(Origin::Axis(tensor, axis));
            } else if size.weight() > HEAVIEST_COMPUTED {
                // The latest tensor is likely an operand of the op that needs the size. But the floats around a
                // quantized op may not be kept, and a shape that has been read is free.
                let is_better = |holder: &ValueId| {
                    let dtype = state.types[holder.0].dtype;
                    (dtype.is_integer() && dtype.size() <= 2) || state.shapes.contains_key(holder)
                };
                if !state.holders.get(size).is_some_and(is_better) {
                    state.holders.insert(size.clone(), tensor);
                }
            }
        }
    }

    /// Says that the `symbols` stand for the elements of `vector`.
    pub fn define_elements(&self, symbols: &[Symbol], vector: ValueId) {
        let origins =
            symbols.iter().enumerate().map(|(index, symbol)| (symbol.clone(), Origin::Element(vector, index)));
        self.state.borrow_mut().symbols.extend(origins);
    }

    /// A vector of the target's type for sizes.
    pub fn sizes(&self, dims: &[Dim]) -> Result<ValueId> {
        if let Some(fixed) = dims.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
            return self.ints(fixed);
        }
        if let Some(&vector) = self.state.borrow().sizes.get(dims) {
            return Ok(vector);
        }
        // Constants that are neighbours make one vector, and so do neighbouring axes of one tensor.
        let is_one_run = |a: &Dim, b: &Dim| match (self.axis_with(a), self.axis_with(b)) {
            (Some((tensor, axis)), next) => next == Some((tensor, axis + 1)),
            _ => a.known().and(b.known()).is_some(),
        };
        let runs: Vec<&[Dim]> = dims.chunk_by(is_one_run).collect();
        let value = if runs.len() > 1 {
            let parts = runs.into_iter().map(|run| self.sizes(run)).collect::<Result<Vec<_>>>()?;
            self.emit(Concat { axis: 0 }, &parts)?
        } else if let Some((tensor, axis)) = self.axis_with(&dims[0]) {
            self.elements(self.shape(tensor), axis, dims.len())?
        } else {
            self.sum(&dims[0])?
        };
        self.state.borrow_mut().sizes.insert(dims.to_vec(), value);
        Ok(value)
    }

    /// The shape operand of a reshape. Where it can, -1 stands for a size that would otherwise be computed.
    pub fn reshape_target(&self, mut dims: Vec<Dim>) -> Result<ValueId> {
        if let Some(axis) = inferable_axis(&dims, |_| true) {
            dims[axis] = (-1).into();
        }
        self.reshape_sizes(&dims)
    }

    /// Like `sizes`, but a size from data passes a `max` with 0. That shows a reader of the result that it is not -1,
    /// who would otherwise add the arithmetic for that case with each conversion.
    pub fn reshape_sizes(&self, dims: &[Dim]) -> Result<ValueId> {
        let is_from_data = |symbol: &Symbol| {
            !symbol.is_input() && matches!(self.state.borrow().symbols.get(symbol), Some(Origin::Element(..)))
        };
        let may_look_negative = |dim: &Dim| {
            let is_floored = dim.symbol().is_some_and(|symbol| self.state.borrow().floored.contains(symbol));
            !is_floored && dim.symbols().iter().any(is_from_data)
        };
        if !dims.iter().any(may_look_negative) {
            return self.sizes(dims);
        }
        let part = |run: &[Dim]| match run {
            [dim] if may_look_negative(dim) => self.combined(Binary::Max, dim, &Dim::ZERO),
            _ => self.sizes(run),
        };
        let parts = dims.chunk_by(|a, b| !may_look_negative(a) && !may_look_negative(b)).map(part);
        self.emit(Concat { axis: 0 }, &parts.collect::<Result<Vec<_>>>()?)
    }

    /// A size, as a tensor of rank 0.
    pub fn scalar_size(&self, dim: &Dim) -> Result<ValueId> {
        self.reshape(self.size(dim)?, vec![])
    }

    /// A size, as a vector of one element.
    fn size(&self, dim: &Dim) -> Result<ValueId> {
        self.sizes(std::slice::from_ref(dim))
    }

    fn combined(&self, op: Binary, a: &Dim, b: &Dim) -> Result<ValueId> {
        self.emit(op, &[self.size(a)?, self.size(b)?])
    }

    /// Computes an expression, which is a sum of products of atoms.
    fn sum(&self, dim: &Dim) -> Result<ValueId> {
        let mut terms = dim.terms();
        if let [(atoms, coefficient)] = &terms[..]
            && let Some((last, others)) = atoms.split_last()
        {
            let factor = Dim::from_terms([(others.to_vec(), *coefficient)]);
            return if factor.is(1) {
                self.atom(last)
            } else {
                self.combined(Binary::Mul, &factor, &last.clone().into())
            };
        }
        // Positive terms come first, so that the others can be subtracted.
        terms.sort_by_key(|(atoms, coefficient)| (*coefficient < 0, atoms.is_empty()));
        let mut terms = terms.into_iter();
        let first = self.size(&Dim::from_terms(terms.next()))?;
        terms.try_fold(first, |sum, (atoms, coefficient)| {
            let op = if coefficient < 0 { Binary::Sub } else { Binary::Add };
            self.emit(op, &[sum, self.size(&Dim::from_terms([(atoms, coefficient.saturating_abs())]))?])
        })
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
                let largest = sizes.iter().fold(Dim::ZERO, |largest, size| largest.greatest(size));
                let one_unless_empty = sizes.iter().fold(Dim::ONE, |least, size| least.least(size));
                self.size(&(largest * one_unless_empty))
            }
        }
    }

    fn symbol(&self, symbol: &Symbol) -> Result<ValueId> {
        let origin = self.state.borrow().symbols.get(symbol).copied();
        match origin.ok_or_else(|| invalid!("the size {} is not defined", symbol.name()))? {
            Origin::Element(vector, index) => self.elements(self.saturated(vector)?, index, 1),
            Origin::Axis(tensor, axis) => self.elements(self.shape(tensor), axis, 1),
        }
    }

    /// A tensor, and the axis of it from which a size is to be read.
    fn axis_with(&self, size: &Dim) -> Option<(ValueId, usize)> {
        let state = self.state.borrow();
        if let Some(&Origin::Axis(tensor, axis)) = size.symbol().and_then(|symbol| state.symbols.get(symbol)) {
            return Some((tensor, axis));
        }
        let holder = *state.holders.get(size)?;
        Some((holder, state.types[holder.0].dims.iter().position(|dim| dim == size)?))
    }

    fn shape(&self, tensor: ValueId) -> ValueId {
        let ty = Type::new(self.target.size_dtype, vec![self.ty(tensor).rank().into()]);
        let cached = self.state.borrow().shapes.get(&tensor).copied();
        let shape = cached.unwrap_or_else(|| (self.target.shape_op)(self, tensor, &ty));
        let state = &mut *self.state.borrow_mut();
        state.shapes.insert(tensor, shape);
        // No later op may now change the tensor's axes.
        state.single_use.remove(&tensor);
        shape
    }

    fn elements(&self, vector: ValueId, start: usize, count: usize) -> Result<ValueId> {
        self.emit(Slice { axes: vec![SliceAxis { start: start.into(), size: count.into(), step: 1 }] }, &[vector])
    }

    /// Casts integers from data to the type for sizes. Formats spell "to the end" as a huge number, which must
    /// not wrap.
    fn saturated(&self, mut vector: ValueId) -> Result<ValueId> {
        let from = self.ty(vector).dtype;
        let to = self.target.size_dtype;
        if from.size() > to.size() {
            for (op, bound) in [(Binary::Min, SATURATION_BOUND), (Binary::Max, -SATURATION_BOUND)] {
                vector = self.emit(op, &[vector, self.cast(self.ints([bound])?, from)?])?;
            }
        }
        self.cast(vector, to)
    }
}

/// The axis of a reshape's result, among those `allowed`, whose size is best written as -1.
///
/// Beside a size of 0, runtimes refuse -1 or guess it. That is no loss only if computing it would divide by 0.
pub fn inferable_axis(dims: &[Dim], allowed: impl Fn(usize) -> bool) -> Option<usize> {
    let is_safe = |inferred: usize| {
        dims[inferred].may_divide_by_zero() || (0..dims.len()).all(|axis| axis == inferred || dims[axis].at_least(1))
    };
    let candidates = (0..dims.len()).filter(|&axis| dims[axis].known().is_none() && allowed(axis) && is_safe(axis));
    candidates.max_by_key(|&axis| dims[axis].weight())
}

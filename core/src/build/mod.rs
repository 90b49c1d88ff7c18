//! Builds graphs of primitives. Lowering rules and passes both go through it.
//!
//! Each op is typed as it is added. On the way it is dropped if it does nothing, merged with the op before it if
//! the two make one, folded if its operands are known, and shared if the graph already has it.

mod bits;
mod boxes;
mod bundle;
mod control;
mod einsum;
mod fold;
mod fourier;
mod images;
mod list;
mod markers;
mod math;
mod quantized;
mod ratio;
mod recurrent;
mod search;
mod shaping;
mod simplify;
mod special;
mod variables;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

pub use fourier::{Complex, Fourier};
pub use recurrent::{Lstm, RecurrentCell, Skipped};
pub use shaping::{axis_of, clamped_range};

use crate::ir::{Constant, DType, Dim, Graph, Mark, Port, Symbol, Tensor, Type, ValueId};
use crate::prim::{Bind, Opaque, Prim, Sizes};
use crate::{Result, limits};

/// An op and its operands.
type Application = (Prim, Vec<ValueId>);

/// Its methods take `&self`, so that expressions can nest.
#[derive(Default)]
pub struct Builder {
    graph: RefCell<Graph>,
    existing: RefCell<HashMap<Application, Vec<ValueId>>>,
    origin: RefCell<Arc<str>>,
    variables: RefCell<variables::Variables>,
    /// The element types that blank lists turned out to have.
    learnt: RefCell<HashMap<ValueId, Type>>,
    /// The elements of the lists that were made of single tensors.
    items: RefCell<HashMap<ValueId, Vec<ValueId>>>,
    /// The most that sizes from data can be, in terms of the inputs' sizes.
    limits: RefCell<HashMap<Symbol, Dim>>,
    /// The symbols of the tensors whose elements have been read as sizes.
    bound: RefCell<HashMap<ValueId, Vec<Symbol>>>,
    /// If gradients are wanted, how many values have been watched.
    markers: Cell<Option<usize>>,
}

impl Builder {
    /// A builder whose fresh symbols do not clash with those of `graph`.
    pub fn after(graph: &Graph) -> Self {
        let builder = Self::default();
        builder.graph.borrow_mut().symbols_issued = graph.symbols_issued;
        builder
    }

    pub fn finish(&self, outputs: Vec<Port>) -> Graph {
        let mut graph = self.graph.take();
        graph.outputs = outputs;
        graph
    }

    /// Names the source node that the next ops come from.
    pub fn set_origin(&self, origin: Arc<str>) {
        self.origin.replace(origin);
    }

    pub fn origin(&self) -> Arc<str> {
        self.origin.borrow().clone()
    }

    pub fn input(&self, name: &str, ty: Type) -> ValueId {
        self.graph.borrow_mut().add_input(name, ty)
    }

    /// Adds an op that has one result.
    pub fn emit(&self, op: impl Into<Prim>, operands: &[ValueId]) -> Result<ValueId> {
        let results = self.emit_all(op.into(), operands)?;
        results.first().copied().ok_or_else(|| invalid!("the op has no result"))
    }

    pub fn emit_all(&self, op: Prim, operands: &[ValueId]) -> Result<Vec<ValueId>> {
        if let Some(moved) = self.complex_moved(&op, operands)? {
            return Ok(vec![moved]);
        }
        let types = op.infer(&self.graph.borrow().types(operands))?;
        ensure!(self.graph.borrow().nodes().len() < 8 * limits::NODES, "the graph is past the limit on nodes");
        if let [ty] = types.as_slice() {
            if let Some(value) = self.simplified(&op, operands, ty)? {
                return Ok(vec![value]);
            }
            if let Some(value) = self.folded(&op, operands, ty)? {
                return Ok(vec![value]);
            }
        }
        Ok(self.append(op, operands, types))
    }

    fn append(&self, op: Prim, operands: &[ValueId], types: Vec<Type>) -> Vec<ValueId> {
        let mut existing = self.existing.borrow_mut();
        let add = || self.graph.borrow_mut().add_node(op.clone(), operands, types, self.origin.borrow().clone());
        if matches!(op, Prim::Opaque(_) | Prim::Random(_)) {
            return add();
        }
        existing.entry((op.clone(), operands.to_vec())).or_insert_with(add).clone()
    }

    /// A value of which only the type is known.
    pub fn opaque(&self, ty: Type) -> ValueId {
        self.append(Prim::Opaque(Opaque { types: vec![ty.clone()], symbols: vec![] }), &[], vec![ty])[0]
    }

    pub fn mark(&self) -> Mark {
        self.graph.borrow().mark()
    }

    /// Removes all that was added since `mark`.
    pub fn undo(&self, mark: Mark) {
        let removed = self.graph.borrow_mut().truncate(mark);
        self.items.borrow_mut().retain(|&list, items| mark.had(list) && items.iter().all(|&item| mark.had(item)));
        for node in removed {
            if let Prim::Bind(bind) = &node.op {
                self.bound.borrow_mut().retain(|_, symbols| *symbols != bind.symbols);
            }
            for result in &node.results {
                self.learnt.borrow_mut().remove(result);
            }
            self.existing.borrow_mut().remove(&(node.op, node.operands));
        }
    }

    /// A `float32` value of the same shape, for working out the shapes of ops on types that are not supported.
    pub fn float_like(&self, value: ValueId) -> ValueId {
        self.opaque(Type::new(DType::F32, self.dims(value)))
    }

    pub fn constant(&self, constant: impl Into<Constant>) -> ValueId {
        let constant = constant.into();
        let ty = constant.ty();
        self.append(Prim::Const(constant), &[], vec![ty])[0]
    }

    pub fn scalar(&self, dtype: DType, value: f64) -> Result<ValueId> {
        if !dtype.is_numeric() {
            return Ok(self.constant(Constant::unreadable(dtype, &[])?));
        }
        Ok(self.constant(Tensor::from_floats(dtype, &[], std::iter::once(value))?))
    }

    /// A tensor of `shape` that holds size expressions.
    pub fn sizes(&self, dtype: DType, shape: &[usize], values: Vec<Dim>) -> Result<ValueId> {
        self.emit(Sizes { dtype, shape: shape.to_vec(), values }, &[])
    }

    pub fn ty(&self, value: ValueId) -> Type {
        self.graph.borrow().ty(value).clone()
    }

    pub fn dims(&self, value: ValueId) -> Vec<Dim> {
        self.ty(value).dims
    }

    pub fn rank(&self, value: ValueId) -> usize {
        self.graph.borrow().ty(value).rank()
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.graph.borrow().ty(value).dtype
    }

    pub fn producer(&self, value: ValueId) -> Option<(Prim, Vec<ValueId>)> {
        self.graph.borrow().producer(value).map(|node| (node.op.clone(), node.operands.clone()))
    }

    pub fn as_constant(&self, value: ValueId) -> Option<Constant> {
        self.graph.borrow().constant(value).cloned()
    }

    /// The number that fills a small constant.
    pub fn splat(&self, value: ValueId) -> Option<f64> {
        self.graph.borrow().splat(value)
    }

    /// Whether a constant of any size is known to hold only `number`.
    pub fn is_filled_with(&self, value: ValueId, number: f64) -> bool {
        let filling = self.as_constant(value).and_then(|own| Some(own.filling()?.to_floats()[0]));
        self.splat(value).or(filling) == Some(number)
    }

    /// The elements of a small integer or bool tensor, if they are known as expressions.
    pub fn known_sizes(&self, value: ValueId) -> Option<Vec<Dim>> {
        match &self.graph.borrow().producer(value)?.op {
            Prim::Sizes(sizes) => Some(sizes.values.clone()),
            Prim::Const(constant) if constant.dtype().is_integer() || constant.dtype() == DType::Bool => {
                Some(constant.small()?.to_ints().into_iter().map(Dim::Known).collect())
            }
            _ => None,
        }
    }

    /// The elements of an integer tensor as expressions. Those that depend on data get symbols.
    pub fn read_values(&self, value: ValueId) -> Result<Vec<Dim>> {
        self.known_sizes(value).map_or_else(|| self.bind(value, Symbol::value), Ok)
    }

    /// Like `read_values`, for elements that must not be negative.
    pub fn read_sizes(&self, value: ValueId) -> Result<Vec<Dim>> {
        self.known_sizes(value).map_or_else(|| self.bind(value, Symbol::size), Ok)
    }

    /// A symbol that stands for a size whose expression is not worth carrying.
    pub fn abbreviate(&self, size: &Dim) -> Result<Dim> {
        Ok(self.bind(self.sizes(DType::I64, &[1], vec![size.clone()])?, Symbol::size)?.remove(0))
    }

    /// A size that nothing computes, for the type of an opaque value.
    pub fn fresh_size(&self) -> Dim {
        let symbol = self.fresh(Symbol::size);
        self.append(Prim::Opaque(Opaque { types: vec![], symbols: vec![symbol.clone()] }), &[], vec![]);
        symbol.into()
    }

    /// Notes the most that a size from data can be.
    pub fn limit(&self, symbol: &Symbol, bound: &Dim) {
        let bound = self.upper_bound(bound).filter(|bound| !bound.is_unwieldy());
        self.limits.borrow_mut().extend(bound.map(|bound| (symbol.clone(), bound)));
    }

    /// The most that a size can be, in terms of the inputs' sizes.
    pub fn upper_bound(&self, size: &Dim) -> Option<Dim> {
        size.upper_bound(&|symbol| self.limits.borrow().get(symbol).cloned())
    }

    pub fn fresh(&self, symbol: fn(usize) -> Symbol) -> Symbol {
        let mut graph = self.graph.borrow_mut();
        graph.symbols_issued += 1;
        symbol(graph.symbols_issued)
    }

    fn bind(&self, value: ValueId, symbol: fn(usize) -> Symbol) -> Result<Vec<Dim>> {
        let is_same_kind = |symbols: &&Vec<Symbol>| symbols.iter().all(|own| own.admits(-1) == symbol(0).admits(-1));
        if let Some(symbols) = self.bound.borrow().get(&value).filter(is_same_kind) {
            return Ok(symbols.iter().cloned().map(Dim::from).collect());
        }
        let ty = self.ty(value);
        let Some(count) = ty.count().filter(|&count| count <= limits::RESULTS as u64) else {
            unsupported!("takes sizes from {ty}, whose own length is not fixed")
        };
        let symbols: Vec<Symbol> = (0..count).map(|_| self.fresh(symbol)).collect();
        let vector = self.reshape(value, vec![symbols.len().into()])?;
        self.emit_all(Bind { symbols: symbols.clone() }.into(), &[vector])?;
        self.bound.borrow_mut().insert(value, symbols.clone());
        Ok(symbols.into_iter().map(Dim::from).collect())
    }
}

//! The builder's state, the way an op gets into the graph, and what can be asked about the values so far.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_ir::prim::{Fused, Opaque, Prim, Sizes, TargetOp};
use tensorlathe_ir::{
    Constant, DType, Dim, Graph, Mark, Port, Result, Symbol, Tensor, Type, ValueId, interrupt, limits,
};

use crate::variables::Variables;

/// The most primitives in a graph. One source node may become several.
const MOST_NODES: usize = 8 * limits::NODES;

/// An op and its operands.
type Application = (Prim, Vec<ValueId>);

/// A graph of primitives that is being built. Its methods take `&self`, so that expressions can nest.
#[derive(Default)]
pub struct Builder {
    pub(crate) graph: RefCell<Graph>,
    /// The results of each op so far, so that an equal op on the same operands shares them.
    emitted: RefCell<HashMap<Application, Vec<ValueId>>>,
    /// The name of the source node that the next ops come from.
    origin: RefCell<Arc<str>>,
    pub(crate) variables: RefCell<Variables>,
    /// The element types that blank lists turned out to have.
    pub(crate) blank_element_types: RefCell<HashMap<ValueId, Type>>,
    /// The elements of the lists that were made of single tensors.
    pub(crate) list_items: RefCell<HashMap<ValueId, Vec<ValueId>>>,
    /// The most that sizes from data can be, in terms of the inputs' sizes.
    size_limits: RefCell<HashMap<Symbol, Dim>>,
    /// The symbols of the vectors whose elements have been read as sizes.
    pub(crate) bound_symbols: RefCell<HashMap<ValueId, Vec<Symbol>>>,
    /// If gradients are wanted, how many values have been watched.
    pub(crate) watch_count: Cell<Option<usize>>,
}

impl Builder {
    /// A builder whose fresh symbols do not clash with those of `graph`.
    pub fn after(graph: &Graph) -> Self {
        let builder = Self::default();
        builder.graph.borrow_mut().symbols_issued = graph.symbols_issued;
        builder
    }

    /// Takes the graph out of the builder.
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

    /// Adds an op and gives its results. They may be earlier values, if the op is simplified, folded or shared.
    pub fn emit_all(&self, op: Prim, operands: &[ValueId]) -> Result<Vec<ValueId>> {
        interrupt::poll();
        if let Some(result) = self.on_complex(&op, operands)? {
            return Ok(vec![result]);
        }
        let types = op.infer(&self.graph.borrow().types(operands))?;
        ensure_limit!(self.graph.borrow().nodes().len() < MOST_NODES, "the graph is past the limit on nodes");
        if let Prim::Bind(bind) = &op {
            self.bound_symbols.borrow_mut().insert(operands[0], bind.symbols.clone());
        }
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

    /// Adds a node as it is, or shares an equal one. Opaque and random ops are never shared.
    pub(crate) fn append(&self, op: Prim, operands: &[ValueId], types: Vec<Type>) -> Vec<ValueId> {
        let add_node = || self.graph.borrow_mut().add_node(op.clone(), operands, types, self.origin());
        if matches!(op, Prim::Opaque(_) | Prim::Random(_)) {
            return add_node();
        }
        self.emitted.borrow_mut().entry((op.clone(), operands.to_vec())).or_insert_with(add_node).clone()
    }

    /// Adds one of a target's ops, whose results have these `types`. An input that is left out is `None`.
    pub fn target_op(&self, op: TargetOp, inputs: &[Option<ValueId>], types: Vec<Type>) -> Result<Vec<ValueId>> {
        let count = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let is_given = inputs[..count].iter().map(Option::is_some).collect();
        let operands: Vec<ValueId> = inputs.iter().flatten().copied().collect();
        self.emit_all(Prim::Fused(Fused::Target(Box::new(TargetOp { is_given, types, ..op }))), &operands)
    }

    /// A value of which only the type is known.
    pub fn opaque(&self, ty: Type) -> ValueId {
        self.append(Prim::Opaque(Opaque { types: vec![ty.clone()], symbols: vec![] }), &[], vec![ty])[0]
    }

    /// The present end of the graph, for [`Self::undo`].
    pub fn mark(&self) -> Mark {
        self.graph.borrow().mark()
    }

    /// Removes all that was added since `mark`.
    pub fn undo(&self, mark: Mark) {
        let removed = self.graph.borrow_mut().truncate(mark);
        self.list_items.borrow_mut().retain(|&list, items| mark.had(list) && items.iter().all(|&item| mark.had(item)));
        for node in removed {
            if let Prim::Bind(bind) = &node.op {
                self.bound_symbols.borrow_mut().retain(|_, symbols| *symbols != bind.symbols);
            }
            for result in &node.results {
                self.blank_element_types.borrow_mut().remove(result);
            }
            self.emitted.borrow_mut().remove(&(node.op, node.operands));
        }
    }

    /// A `float32` value of the same shape, for working out the shapes of ops on types that are not supported.
    pub fn float_like(&self, value: ValueId) -> ValueId {
        self.opaque(Type::new(DType::F32, self.dims(value)))
    }

    pub fn constant(&self, constant: impl Into<Constant>) -> ValueId {
        let constant = constant.into();
        if let Some(pairs) = constant.pairs()
            && let Ok(complex) = self.complex_constant(pairs)
        {
            return complex;
        }
        let ty = constant.ty();
        self.append(Prim::Const(constant), &[], vec![ty])[0]
    }

    pub fn scalar(&self, dtype: DType, value: f64) -> Result<ValueId> {
        if let Some(part) = dtype.complex_part() {
            return self.complex((self.scalar(part, value)?, None));
        }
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

    /// The op that gives a value, and its operands. An input has none.
    pub fn producer(&self, value: ValueId) -> Option<(Prim, Vec<ValueId>)> {
        self.graph.borrow().producer(value).map(|node| (node.op.clone(), node.operands.clone()))
    }

    /// The name of the source node that a value comes from. An input has none.
    pub fn origin_of(&self, value: ValueId) -> Option<Arc<str>> {
        self.graph.borrow().producer(value).map(|node| node.origin.clone())
    }

    /// What a value is a reshape of, or else the value itself.
    pub fn before_reshape(&self, value: ValueId) -> ValueId {
        match self.producer(value) {
            Some((Prim::Reshape(_), operands)) => operands[0],
            _ => value,
        }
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
        let filling = self.as_constant(value).and_then(|constant| Some(constant.splat_element()?.to_floats()[0]));
        self.splat(value).or(filling) == Some(number)
    }

    /// The only element of an integer tensor, if it is known as an expression.
    pub fn known_size(&self, value: ValueId) -> Option<Dim> {
        self.known_sizes(value).filter(|sizes| sizes.len() == 1)?.pop()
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

    /// A size that nothing computes, for the type of an opaque value.
    pub fn fresh_size(&self) -> Dim {
        let symbol = self.fresh(Symbol::size);
        self.append(Prim::Opaque(Opaque { types: vec![], symbols: vec![symbol.clone()] }), &[], vec![]);
        symbol.into()
    }

    /// Notes the most that a size from data can be.
    pub fn limit(&self, symbol: &Symbol, bound: &Dim) {
        if let Some(bound) = self.upper_bound(bound)
            && !bound.is_unwieldy()
        {
            self.size_limits.borrow_mut().insert(symbol.clone(), bound);
        }
    }

    /// The most that a size can be, in terms of the inputs' sizes.
    pub fn upper_bound(&self, size: &Dim) -> Option<Dim> {
        size.upper_bound(&|symbol| self.size_limits.borrow().get(symbol).cloned())
    }

    /// A symbol that the graph does not have yet. `make_symbol` is `Symbol::size` or `Symbol::value`.
    pub fn fresh(&self, make_symbol: fn(usize) -> Symbol) -> Symbol {
        let mut graph = self.graph.borrow_mut();
        graph.symbols_issued += 1;
        make_symbol(graph.symbols_issued)
    }
}

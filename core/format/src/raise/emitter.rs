//! What a raising rule sees: the graph of the target's ops so far, and ways to append to it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Cast, Prim, Reshape, Transpose};
use tensorlathe_ir::{self as ir, Constant, DType, Dim, Result, Symbol, Tensor, Type};

use super::{Raised, RaisingRules, names, sizes};
use crate::source::{Attr, Graph, Node, Stored, ValueId};

/// Builds one graph in a target's ops. Its methods take `&self`, so that a rule can nest calls to them.
pub struct Emitter<'a> {
    pub(super) target: &'a RaisingRules<'a>,
    pub(super) state: RefCell<Emitted>,
}

#[derive(Default)]
pub(super) struct Emitted {
    pub graph: Graph,
    /// The type of each of the graph's values.
    pub types: Vec<Type>,
    pub regions: Vec<Raised>,
    /// The name of the source node that is being raised, which new values take.
    pub origin: Arc<str>,
    /// The position of the node that gives each value.
    pub producers: HashMap<ValueId, usize>,
    /// Values whose only consumer is still to come.
    pub single_use: HashSet<ValueId>,
    constants: HashMap<Constant, ValueId>,
    /// Where each symbol's value can be had: an element of a vector, or the size of a tensor's axis.
    pub symbols: HashMap<Symbol, sizes::Origin>,
    /// The vectors of sizes that have been computed.
    pub sizes: HashMap<Vec<Dim>, ValueId>,
    /// The shape of each tensor whose shape has been read.
    pub shapes: HashMap<ValueId, ValueId>,
    /// For a size that would take several ops to compute, a tensor that has an axis of that size.
    pub holders: HashMap<Dim, ValueId>,
    /// The symbols of data that has passed a `max` with 0.
    pub floored: HashSet<Symbol>,
    /// The `int32` values that `int64` ones were cast from.
    widened: HashMap<ValueId, ValueId>,
}

impl Emitter<'_> {
    /// The result types of a loop that gives back all its `operands`: the condition, the `carried` values, and
    /// the rest.
    /// Its body's types will not do, since they are in the region's symbols.
    pub fn passed_through_loop(&self, operands: &[ValueId], carried: &[Type]) -> Vec<Type> {
        let mut types: Vec<Type> = operands.iter().map(|&operand| self.ty(operand)).collect();
        types[1..=carried.len()].clone_from_slice(carried);
        types
    }

    /// Emits a primitive whose one result is known to have the type `ty`.
    pub(super) fn emit_typed(&self, op: &Prim, operands: &[ValueId], ty: &Type) -> Result<ValueId> {
        match op {
            Prim::Const(constant) => Ok(self.constant(constant.clone())),
            Prim::Sizes(sizes) => {
                let vector = self.sizes(&sizes.values)?;
                self.reshape(self.cast(vector, ty.dtype)?, ty.dims.clone())
            }
            _ => (self.target.raise)(self, op, operands, ty),
        }
    }

    /// Emits a primitive on values that are already raised. On constants, it is folded.
    pub fn emit(&self, op: impl Into<Prim>, operands: &[ValueId]) -> Result<ValueId> {
        let op = op.into();
        // A scratch builder infers the result's type, folds constants, and drops an op that changes nothing.
        let b = Builder::default();
        let stand_in = |&value: &ValueId| match self.as_constant(value) {
            Some(constant) => b.constant(constant),
            None => b.opaque(self.ty(value)),
        };
        let stand_ins: Vec<ir::ValueId> = operands.iter().map(stand_in).collect();
        let result = b.emit(op.clone(), &stand_ins)?;
        if let Some(position) = stand_ins.iter().position(|&operand| operand == result) {
            return Ok(operands[position]);
        }
        match b.as_constant(result) {
            Some(constant) => Ok(self.constant(constant)),
            None => self.emit_typed(&op, operands, &b.ty(result)),
        }
    }

    pub fn reshape(&self, x: ValueId, dims: Vec<Dim>) -> Result<ValueId> {
        self.emit(Reshape { dims }, &[x])
    }

    pub fn transpose(&self, x: ValueId, perm: Vec<usize>) -> Result<ValueId> {
        self.emit(Transpose { perm }, &[x])
    }

    pub fn cast(&self, x: ValueId, to: DType) -> Result<ValueId> {
        // ONNX Runtime drops a cast and its undoing, and then misses the result if only a subgraph uses it.
        let narrow = self.state.borrow().widened.get(&x).copied();
        if let Some(narrow) = narrow.filter(|&narrow| self.ty(narrow).dtype == to) {
            return Ok(narrow);
        }
        let cast = self.emit(Cast { to }, &[x])?;
        if (self.ty(x).dtype, to) == (DType::I32, DType::I64) {
            self.state.borrow_mut().widened.insert(cast, x);
        }
        Ok(cast)
    }

    /// Runs `raise` with `x`, and the first of its results, in `dtype`.
    pub fn in_dtype(
        &self,
        dtype: DType,
        x: ValueId,
        types: &[Type],
        raise: impl Fn(ValueId, &[Type]) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let mut inner_types = types.to_vec();
        inner_types[0].dtype = dtype;
        let mut results = raise(self.cast(x, dtype)?, &inner_types)?;
        results[0] = self.cast(results[0], types[0].dtype)?;
        Ok(results)
    }

    /// Adds a value that has no producer yet.
    pub(super) fn value(&self, ty: &Type) -> ValueId {
        let state = &mut *self.state.borrow_mut();
        state.types.push(ty.clone());
        state.graph.add_value(&*state.origin, Stored::from(ty))
    }

    /// A value that nothing gives, in which an op keeps its state.
    pub fn variable(&self, ty: &Type) -> ValueId {
        self.value(ty)
    }

    /// Appends one of the target's ops.
    pub fn node(&self, op: &str, inputs: &[ValueId], attrs: &[(&str, Attr)], ty: &Type) -> ValueId {
        self.node_with_gaps(op, inputs.iter().copied().map(Some).collect(), attrs, ty)
    }

    /// Like [`Self::node`], with `None` for each optional input that is left out.
    pub fn node_with_gaps(&self, op: &str, inputs: Vec<Option<ValueId>>, attrs: &[(&str, Attr)], ty: &Type) -> ValueId {
        self.node_with_results(op, inputs, attrs, std::slice::from_ref(ty))[0]
    }

    /// Like [`Self::node_with_gaps`], for an op that has a result of each of the `types`.
    pub fn node_with_results(
        &self,
        op: &str,
        inputs: Vec<Option<ValueId>>,
        attrs: &[(&str, Attr)],
        types: &[Type],
    ) -> Vec<ValueId> {
        let outputs: Vec<ValueId> = types.iter().map(|ty| self.value(ty)).collect();
        let state = &mut *self.state.borrow_mut();
        let attrs = attrs.iter().map(|(name, attr)| (name.to_string(), attr.clone())).collect();
        state.producers.extend(outputs.iter().map(|&output| (output, state.graph.nodes.len())));
        state.graph.nodes.push(Node { op: op.to_string(), attrs, inputs, outputs: outputs.clone(), ..Node::default() });
        outputs
    }

    /// Changes an attribute of the node that gives `x` from `from` to `to`, which gives `x` the type `ty`.
    /// Declines unless the op being raised is the only user of `x`.
    pub fn absorb(&self, x: ValueId, name: &str, from: &Attr, to: Attr, ty: &Type) -> Option<ValueId> {
        let state = &mut *self.state.borrow_mut();
        if !state.single_use.contains(&x) {
            return None;
        }
        let producer = &mut state.graph.nodes[*state.producers.get(&x)?];
        let (_, attr) = producer.attrs.iter_mut().find(|(key, attr)| key == name && attr == from)?;
        *attr = to;
        state.types[x.0] = ty.clone();
        state.graph[x].stored = ty.into();
        Some(x)
    }

    /// Gives `x` an equal type, whose sizes are written in other symbols.
    pub(super) fn retyped(&self, x: ValueId, ty: &Type) -> ValueId {
        self.state.borrow_mut().types[x.0] = ty.clone();
        x
    }

    /// Tells the user of a way in which the result falls short of the source.
    pub fn warn(&self, text: &str) {
        self.target.pipeline.warn(text);
    }

    /// The node that gives `x`.
    pub fn producer(&self, x: ValueId) -> Option<Node> {
        let state = self.state.borrow();
        Some(state.graph.nodes[*state.producers.get(&x)?].clone())
    }

    /// Whether `x` is a reduction that keeps its axes, and `dims` is its shape without them.
    pub fn squeezes(&self, x: ValueId, axes: &[i64], dims: &[Dim]) -> bool {
        (0..).zip(&self.ty(x).dims).filter(|(axis, _)| !axes.contains(axis)).map(|(_, size)| size).eq(dims)
    }

    /// The value of a constant. Equal constants share one.
    pub fn constant(&self, constant: impl Into<Constant>) -> ValueId {
        let constant: Constant = constant.into();
        if let Some(&value) = self.state.borrow().constants.get(&constant) {
            return value;
        }
        let value = self.value(&constant.ty());
        let state = &mut *self.state.borrow_mut();
        state.graph[value].constant = Some(constant.clone());
        names::mark_as_constant(&mut state.graph[value].name);
        state.constants.insert(constant, value);
        value
    }

    pub fn scalar(&self, dtype: DType, value: f64) -> Result<ValueId> {
        Ok(self.constant(Tensor::from_floats(dtype, &[], std::iter::once(value))?))
    }

    /// A constant vector of the target's type for sizes.
    pub fn ints(&self, values: impl IntoIterator<Item = i64>) -> Result<ValueId> {
        let values: Vec<i64> = values.into_iter().collect();
        let is_narrow = self.target.size_dtype == DType::I32;
        ensure!(!is_narrow || values.iter().all(|&n| i32::try_from(n).is_ok()), "a size does not fit 32 bits");
        Ok(self.constant(Tensor::from_ints(self.target.size_dtype, &[values.len()], values)?))
    }

    /// Like [`Self::ints`], for axes.
    pub fn axes(&self, axes: &[usize]) -> Result<ValueId> {
        self.ints(axes.iter().map(|&axis| axis as i64))
    }

    pub fn ty(&self, value: ValueId) -> Type {
        self.state.borrow().types[value.0].clone()
    }

    pub fn as_constant(&self, value: ValueId) -> Option<Constant> {
        self.state.borrow().graph[value].constant.clone()
    }

    /// The integers of a constant.
    pub fn as_ints(&self, value: ValueId) -> Option<Vec<i64>> {
        Some(self.as_constant(value)?.small()?.to_ints())
    }
}

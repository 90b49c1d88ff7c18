//! What a lowering rule sees: one source node, its lowered inputs, and the builder.

use std::cell::Cell;

use super::Scope;
use crate::Result;
use crate::build::{Builder, axis_of};
use crate::ir::{DType, Dim, ValueId};
use crate::prim::{Binary, Unary};
use crate::source::{Attr, Node, Stored};

pub struct Cx<'a> {
    builder: &'a Builder,
    scope: Scope<'a>,
    pub node: &'a Node,
    inputs: Vec<Option<ValueId>>,
    read: Vec<Cell<bool>>,
}

impl std::ops::Deref for Cx<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl<'a> Cx<'a> {
    pub(super) fn new(builder: &'a Builder, scope: Scope<'a>, node: &'a Node, inputs: Vec<Option<ValueId>>) -> Self {
        Self { builder, scope, node, inputs, read: vec![Cell::new(false); node.attrs.len()] }
    }

    pub(super) fn unread_attrs(&self) -> impl Iterator<Item = &str> {
        self.node.attrs.iter().zip(&self.read).filter(|(_, read)| !read.get()).map(|((name, _), _)| name.as_str())
    }

    pub fn opset(&self) -> i64 {
        self.scope.source.opset
    }

    pub fn is(&self, op: &str) -> bool {
        self.node.op == op
    }

    /// What the file says of the first output's type.
    pub fn stored(&self) -> Stored {
        self.node.outputs.first().map(|&value| self.scope.graph[value].stored.clone()).unwrap_or_default()
    }

    /// For each named size of the file's inputs, what that size is in the lowered graph.
    pub fn input_sizes(&self) -> Vec<(String, Dim)> {
        let graph = self.scope.graph;
        let pairs = graph
            .inputs
            .iter()
            .flat_map(|port| graph[port.value].stored.shape.iter().flatten().zip(self.input_dims(&port.name)));
        pairs.map(|(stored, size)| (stored.to_string(), size)).collect()
    }

    /// Lowers one of the node's regions on `args`.
    pub fn region(&self, index: usize, args: &[ValueId]) -> Result<Vec<ValueId>> {
        let graph = self.node.regions.get(index).ok_or_else(|| invalid!("its region {index} is missing"))?;
        super::lower_region(Scope { graph, ..self.scope }, self.builder, args)
    }

    /// A branch as every format has it: two regions, which take the inputs after the condition.
    pub fn two_way_branch(&self) -> Result<Vec<ValueId>> {
        let (condition, args) = (self.x()?, self.args());
        self.branch(condition, &|| self.region(0, &args[1..]), &|| self.region(1, &args[1..]))
    }

    pub fn optional(&self, position: usize) -> Option<ValueId> {
        self.inputs.get(position).copied().flatten()
    }

    pub fn arg(&self, position: usize) -> Result<ValueId> {
        self.optional(position).ok_or_else(|| invalid!("its input {position} is missing"))
    }

    pub fn x(&self) -> Result<ValueId> {
        self.arg(0)
    }

    pub fn args(&self) -> Vec<ValueId> {
        self.inputs.iter().flatten().copied().collect()
    }

    /// `op` of the first input.
    pub fn apply(&self, op: Unary) -> Result<ValueId> {
        self.unary(op, self.x()?)
    }

    /// `op` of the first two inputs.
    pub fn apply_binary(&self, op: Binary) -> Result<ValueId> {
        self.binary(op, self.x()?, self.arg(1)?)
    }

    /// `op` of the second input and the first.
    pub fn apply_swapped(&self, op: Binary) -> Result<ValueId> {
        self.binary(op, self.arg(1)?, self.x()?)
    }

    /// An input's integers, as expressions.
    pub fn values_at(&self, position: usize) -> Result<Vec<Dim>> {
        self.read_values(self.arg(position)?)
    }

    /// An input's integers, which must not be negative, as expressions.
    pub fn sizes_at(&self, position: usize) -> Result<Vec<Dim>> {
        self.read_sizes(self.arg(position)?)
    }

    /// An input's integers, which must be constant.
    pub fn ints_at(&self, position: usize) -> Result<Vec<i64>> {
        let known = self.known_sizes(self.arg(position)?).and_then(|dims| dims.iter().map(Dim::known).collect());
        let Some(known) = known else { unsupported!("its input {position} must be a constant") };
        Ok(known)
    }

    pub fn int_at(&self, position: usize) -> Result<i64> {
        only(self.ints_at(position)?)
    }

    pub fn floats_at(&self, position: usize) -> Result<Vec<f64>> {
        let Some(constant) = self.as_constant(self.arg(position)?) else {
            unsupported!("its input {position} must be a constant")
        };
        Ok(constant.tensor()?.to_floats())
    }

    pub fn axis(&self, x: ValueId, axis: i64) -> Result<usize> {
        axis_of(axis, self.rank(x))
    }

    pub fn attr(&self, name: &str) -> Option<&'a Attr> {
        let position = self.node.attrs.iter().position(|(own, _)| own == name)?;
        self.read[position].set(true);
        Some(&self.node.attrs[position].1)
    }

    fn typed<T>(&self, name: &str, kind: &str, convert: impl Fn(&'a Attr) -> Option<T>) -> Result<Option<T>> {
        self.attr(name)
            .map(|attr| convert(attr).ok_or_else(|| invalid!("its attribute {name} must be {kind}, not {attr}")))
            .transpose()
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.typed(name, "an integer", Attr::as_int)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.typed(name, "an integer", Attr::as_int)?.ok_or_else(|| invalid!("its attribute {name} is missing"))
    }

    /// A switch that is off by default.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name, 0)? != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.typed(name, "a float", Attr::as_float)?.unwrap_or(default).into())
    }

    pub fn text(&self, name: &str, default: &'a str) -> Result<&'a str> {
        Ok(self.typed(name, "text", Attr::as_text)?.unwrap_or(default))
    }

    pub fn dtype_attr(&self, name: &str, default: DType) -> Result<DType> {
        Ok(self.typed(name, "an element type", Attr::as_dtype)?.unwrap_or(default))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        self.typed(name, "a list of integers", |attr| attr.as_list()?.iter().map(Attr::as_int).collect())
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        self.typed(name, "a list of floats", |attr| attr.as_list()?.iter().map(Attr::as_float).collect())
    }
}

/// The one element of an input that must be a scalar.
pub fn only<T>(mut values: Vec<T>) -> Result<T> {
    ensure!(values.len() == 1, "expects one number where it is given {}", values.len());
    Ok(values.remove(0))
}
